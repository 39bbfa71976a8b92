"""The exception tree."""

from collections.abc import Iterator
from contextlib import contextmanager


class StreamerError(Exception):
    """The base of every error that this package raises on purpose."""

    _passing = False
    _cause_number = 0
    """Stands for a `__cause__` that stayed in the game's process."""

    def __reduce__(self) -> tuple[object, ...]:
        # Without this, an OSError's number would not cross to another process.
        return type(self), self.args, vars(self) | ({"errno": self.errno} if isinstance(self, OSError) else {})


class NotFoundError(StreamerError, FileNotFoundError):
    """There is no such file. Damage is never reported this way."""


class InvalidInputError(StreamerError, ValueError):
    """An argument, or a file that a person wrote, cannot be used as it is."""


class CorruptDataError(StreamerError):
    """Stored bytes are not the ones that were written."""


class WrongKeyError(StreamerError):
    """The pack is encrypted, and the key is missing or is another one."""


class LockedError(StreamerError):
    """Someone else is writing."""


class NetworkError(StreamerError):
    """A server could not be reached, refused, or sent something else than what was asked for."""


class LimitError(StreamerError):
    """The input is past a stated limit, or a window does not fit in memory."""


class DecodeError(StreamerError):
    """One of the game's decoders or generators failed. `__cause__` is what it raised."""


class DiskError(StreamerError, OSError):
    """The operating system refused a read or a write."""

    _passing = True


def is_passing(error: BaseException) -> bool:
    """Whether the same request may succeed later with nobody repairing anything."""
    if isinstance(error, DecodeError) and error.__cause__ is not None:
        return is_passing(error.__cause__)
    return isinstance(error, StreamerError) and error._passing


def passing(error: StreamerError) -> StreamerError:
    """Mark one error as worth another attempt."""
    error._passing = True
    return error


def detached(error: StreamerError) -> StreamerError:
    """Make an error fit to keep: its traceback would hold on to every buffer in every frame."""
    error.__context__ = None
    return error.with_traceback(None)


def from_os(error: OSError, name: object) -> StreamerError:
    """Our error for a failed system call on the file `name`."""
    if isinstance(error, StreamerError):
        return error
    kind = NotFoundError if isinstance(error, FileNotFoundError | NotADirectoryError) else DiskError
    ours = kind(f"{name}: {error.strerror or error}")
    ours.errno = error.errno
    return ours


@contextmanager
def os_errors(name: object) -> Iterator[None]:
    """Raise the system's errors as ours, naming the file."""
    try:
        yield
    except StreamerError:
        raise
    except OSError as error:
        raise from_os(error, name) from error
