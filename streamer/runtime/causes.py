"""What the game's own functions raise. An exception may hold anything, so only its number goes to the core."""

import copy
import itertools
import traceback

from streamer.errors import DecodeError, StreamerError, is_passing, passing

_KEPT = 16_384


class Causes:
    """Safe across threads."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._causes: dict[int, BaseException] = {}

    def error(self, what: str, cause: BaseException) -> DecodeError:
        error = DecodeError(f"{what} {type(cause).__name__}: {_text_of(cause)}")
        error._cause_number = number = next(self._numbers)
        traceback.clear_frames(cause.__traceback__)  # Its lines are worth keeping, and their buffers are not.
        self._causes[number] = cause
        self._causes.pop(number - _KEPT, None)
        if is_passing(cause):
            passing(error)
        return error

    def restored(self, error: StreamerError) -> StreamerError:
        if error._cause_number:
            error = copy.copy(error)
            error.__cause__ = self._causes.get(error._cause_number)
        return error

    def clear(self) -> None:
        self._causes.clear()


def _text_of(cause: BaseException) -> str:
    try:
        return str(cause)
    except Exception:
        return "(it cannot be printed)"
