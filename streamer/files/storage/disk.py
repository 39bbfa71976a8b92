"""Real files. Every write, sync, truncate, rename and removal in the package goes through `system`.

That one narrow door is what lets the tests fail each of them in turn, and lose power in between.
"""

import errno
import os
import secrets
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeAlias, TypeVar

from streamer.errors import InvalidInputError, NotFoundError, from_os, os_errors
from streamer.formats.frames import Bytes

_T = TypeVar("_T")
TEMPORARY_SUFFIX = ".streamer-tmp"
_LOCKED_BYTE = 2**43
_UNCLAIMED_S = 0.1  # A writer has no lock for a moment after it makes its file, and again as it renames it.

Location: TypeAlias = str | os.PathLike[str]


class System:
    """The calls that change a disk. Each raises a plain `OSError`."""

    def create(self, location: Path) -> int:
        return _open(location, os.O_RDWR | os.O_CREAT | os.O_EXCL)

    def write(self, descriptor: int, offset: int, data: Bytes) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest[: 2**30]) :]

    def truncate(self, descriptor: int, size_bytes: int) -> None:
        os.ftruncate(descriptor, size_bytes)

    def sync(self, descriptor: int) -> None:
        if sys.platform == "darwin":
            import fcntl

            # macOS's fsync stops at the drive's cache. Network volumes refuse the full kind.
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)

    def sync_folder(self, location: Path) -> None:
        if sys.platform != "win32":  # Windows cannot open a folder, and NTFS journals its names.
            descriptor = os.open(location, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have nothing to sync.
                    raise
            finally:
                os.close(descriptor)

    def replace(self, source: Path, target: Path) -> None:
        _patiently(lambda: os.replace(source, target))

    def remove(self, location: Path) -> None:
        _patiently(lambda: os.unlink(location))


system = System()


class File:
    """An open file, used by position. Safe across threads."""

    def __init__(self, location: Path | str, descriptor: int) -> None:
        self.name = str(location)
        self._descriptor = descriptor
        self._position_lock = threading.Lock()

    @classmethod
    def open(cls, location: Path | str, *, writable: bool = False) -> Self:
        try:
            return cls(location, _open(location, os.O_RDWR if writable else os.O_RDONLY))
        except OSError as error:
            raise from_os(error, location) from error

    @classmethod
    def create(cls, location: Path) -> Self:
        with os_errors(location):
            return cls(location, system.create(location))

    def size_bytes(self) -> int:
        with os_errors(self.name):
            return os.fstat(self._descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        """Short only at the end of the file."""
        parts: list[bytes] = []
        try:
            while length > 0 and (part := self._read_some(offset, min(length, 2**30))):
                if len(part) == length and not parts:
                    return part
                parts.append(part)
                offset, length = offset + len(part), length - len(part)
        except OSError as error:
            raise from_os(error, self.name) from error
        return b"".join(parts)

    def write(self, offset: int, data: Bytes) -> None:
        with os_errors(self.name), self._position_lock:
            system.write(self._descriptor, offset, data)

    def fill(self, pieces: Iterable[Bytes], offset: int = 0) -> None:
        """Write them one after another."""
        for piece in pieces:
            self.write(offset, piece)
            offset += len(piece)

    def truncate(self, size_bytes: int) -> None:
        with os_errors(self.name), self._position_lock:
            system.truncate(self._descriptor, size_bytes)

    def sync(self) -> None:
        with os_errors(self.name):
            system.sync(self._descriptor)

    def try_lock(self) -> bool:
        """Become the file's one writer until it is closed. Readers are not held up, and no lock file is left behind."""
        try:
            if sys.platform == "win32":
                import msvcrt

                # Windows' locks bar readers too, so lock a byte that no file reaches.
                with self._position_lock:
                    os.lseek(self._descriptor, _LOCKED_BYTE, os.SEEK_SET)
                    msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            raise from_os(error, self.name) from error
        return True

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_some(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self._descriptor, length, offset)
        with self._position_lock:
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.read(self._descriptor, length)


@contextmanager
def replacing(location: Path, *, durably: bool = True, if_held: Callable[[File], None] | None = None) -> Iterator[File]:
    """A new file that takes the place of `location`, whole, if the block ends well.

    If Windows refuses because the old one is open, `if_held` is given the new one, to put in place some other way.
    """
    if is_folder(location):
        raise InvalidInputError(f"{location} is a folder; name a file to write")
    temporary = location.with_name(f".{secrets.token_hex(6)}{TEMPORARY_SUFFIX}")
    try:
        with os_errors(location):
            with _claimed(File(location, system.create(temporary))) as file:
                yield file
                if durably:
                    file.sync()
            try:
                system.replace(temporary, location)
            except PermissionError:
                if if_held is None or not is_file(location):
                    raise
                with _claimed(File.open(temporary, writable=True)) as file:
                    if_held(file)
                system.remove(temporary)
    except BaseException:
        with suppress(OSError):
            system.remove(temporary)
        raise
    if durably:
        sync_folder(location.parent)


def remove_abandoned(folder: Path) -> None:
    """Remove what `replacing` left in a folder when its process was killed. A writer that lives holds a lock."""
    with suppress(OSError):
        found = [folder / name for name in os.listdir(folder) if name.endswith(TEMPORARY_SUFFIX)]
        if abandoned := list(filter(_is_unclaimed, found)):
            time.sleep(_UNCLAIMED_S)
            for location in filter(_is_unclaimed, abandoned):
                with suppress(OSError):
                    system.remove(location)


def read(location: Path, length: int | None = None) -> bytes:
    """All of a file, or its first bytes."""
    with File.open(location) as file:
        return file.read(0, file.size_bytes() if length is None else length)


def read_if_there(location: Path) -> bytes | None:
    with suppress(NotFoundError):
        return read(location)
    return None


def write_whole(location: Path, data: Bytes) -> None:
    with replacing(location) as file:
        file.write(0, data)


def remove(location: Path) -> None:
    """Remove a file, if it is there. It stays gone only after `sync_folder`."""
    with os_errors(location), suppress(FileNotFoundError):
        system.remove(location)


def sync_folder(location: Path) -> None:
    with os_errors(location):
        system.sync_folder(location)


def make_folder(location: Path) -> None:
    if not is_folder(location):
        make_folder(location.parent)
        with os_errors(location):
            location.mkdir(exist_ok=True)
        sync_folder(location.parent)


def exists(location: Location) -> bool:
    return _kind_of(location) is not None


def is_file(location: Location) -> bool:
    return _kind_of(location) == stat.S_IFREG


def is_folder(location: Location) -> bool:
    return _kind_of(location) == stat.S_IFDIR


def is_writable(location: Path | str) -> bool:
    """A read-only mark is respected even by a user who could ignore it."""
    return os.access(location, os.W_OK) and bool(os.stat(location).st_mode & 0o222)


def location_of(source: Location) -> Path:
    return Path(checked_location(source))


def checked_location(source: Location) -> Location:
    if not isinstance(source, str | os.PathLike) or "\0" in os.fspath(source):
        raise InvalidInputError(f"a path is needed, not {source!r}")
    return source


def _kind_of(location: Location) -> int | None:
    """A place that we may not look into is not one that is absent, though pathlib says so from Python 3.14."""
    try:
        return stat.S_IFMT(os.stat(location).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os(error, location) from error


def _claimed(file: File) -> File:
    with suppress(OSError):  # Where there are no locks, nothing is taken for abandoned either.
        file.try_lock()
    return file


def _is_unclaimed(location: Path) -> bool:
    with suppress(OSError), File.open(location, writable=True) as file:
        return file.try_lock()
    return False


def _open(location: Path | str, flags: int) -> int:
    return os.open(location, flags | getattr(os, "O_BINARY", 0), 0o666)


def _patiently(change: Callable[[], _T]) -> _T:
    """Windows refuses to replace or remove an open file. Our readers hold theirs only for a moment."""
    for wait_s in (0.001, 0.01, 0.05, 0.1, 0.2, 0.4):
        with suppress(PermissionError):
            return change()
        time.sleep(wait_s)
    return change()
