"""Calling off work that waits on another thread.

Storage is synchronous, so a read that has become pointless cannot be interrupted from outside. Instead it runs as a
`CancellableCall`, and whatever it waits for, such as a server, asks to be told if that call is cancelled.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

from streamer.errors import StreamerError, passing

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")

_current: ContextVar["CancellableCall | None"] = ContextVar("call", default=None)


class CancellableCall:
    def __init__(self, *, is_retried: bool = False) -> None:
        self.is_retried = is_retried
        """Whoever ordered it will try again, so it should not."""
        self.is_cancelled = False
        self.failures: dict[Hashable, StreamerError] = {}
        """By source. A batch that has timed out on a file should not wait again for each item in it."""
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], object]] = []

    def run(self, work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        token = _current.set(self)
        try:
            return work(*arguments)
        finally:
            _current.reset(token)

    def cancel(self) -> None:
        """From any thread."""
        with self._lock:
            self.is_cancelled, listeners, self._listeners = True, self._listeners, []
        for listener in listeners:
            listener()

    @contextmanager
    def on_cancel(self, listener: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._listeners.append(listener)
        if self.is_cancelled:
            self.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._listeners = [each for each in self._listeners if each is not listener]


def current() -> CancellableCall:
    """A tool's blocking call is a call that nobody will cancel or try again."""
    return _current.get() or CancellableCall()


def stop_if_cancelled() -> None:
    """For long work that waits on nothing."""
    if current().is_cancelled:
        raise passing(StreamerError("the read was called off"))
