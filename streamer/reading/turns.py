"""Reads from a local disk take turns on one thread.

Threads that trade the GIL at every system call take over twice the time of the same work done in turn. And the
allocator keeps a heap for each thread: spread over several, a long flight leaves each as large as it ever was.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_PATIENCE_S = 0.25


class Turns:
    """Safe across threads. Not a `ThreadPoolExecutor`, since a program cannot exit while one of those is stuck."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="streamer disk", daemon=True).start()

    def take(self, work: Callable[[], _T]) -> _T:
        """If the turn is long in coming, a read may have hung, and the work is done on the caller's thread."""
        outcome: Future[_T] = Future()
        self._waiting.put((work, outcome))
        with suppress(TimeoutError):
            return outcome.result(_PATIENCE_S)
        return work() if outcome.cancel() else outcome.result()

    def close(self) -> None:
        self._waiting.put(None)

    def _serve(self) -> None:
        while self._serve_next():
            pass

    def _serve_next(self) -> bool:
        if (job := self._waiting.get()) is None:
            return False
        work, outcome = job
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
        return True
