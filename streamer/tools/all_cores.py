"""An executor for a command whose work may take a moment or an hour."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from streamer.errors import StreamerError

_T = TypeVar("_T")
_ALONE_S = 3.0  # A process takes a second or more to start, and slows the caller meanwhile.
_MOST = 16  # One process writes the results, and more would wait for it.


class _LatePool(Executor):
    """Jobs run in the caller until they have shown that processes are worth starting, and until one has started."""

    def __init__(self, count: int) -> None:
        self._count, self._spent_s = count, 0.0
        self._pool: ProcessPoolExecutor | None = None
        self._starts: list[Future[int]] = []
        self._running: deque[Future[Any]] = deque()

    def submit(self, work: Callable[..., _T], /, *arguments: Any, **keywords: Any) -> Future[_T]:
        if self._pool is None and self._spent_s >= _ALONE_S and self._count > 1:
            self._pool = process_pool(self._count)
            self._starts = [self._pool.submit(os.getpid) for _ in range(self._count)]
        if self._pool is not None and self._starts[0].done():
            if len(self._running) >= 2 * self._count:  # More would only hold their input in memory.
                self._running.popleft().exception()
            self._running.append(future := self._pool.submit(work, *arguments, **keywords))
            return future
        done, started = Future[_T](), time.process_time()
        done.set_result(work(*arguments, **keywords))
        self._spent_s += time.process_time() - started
        return done

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait, cancel_futures=cancel_futures)


@contextmanager
def executor() -> Iterator[Executor]:
    try:
        with _LatePool(min(count(), _MOST)) as pool:
            yield pool
    except BrokenExecutor:
        raise StreamerError("a worker process was lost; it may have run out of memory") from None


def count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def process_pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)


def _follow_parent() -> None:
    """In a worker: Ctrl-C is for the parent to handle, and if that is killed, the worker ends too."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
