"""One writer at a time, across threads and processes. The system frees a lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import LockedError, os_errors


@contextmanager
def exclusive(location: Path, refusal: str, wait_s: float = 0) -> Iterator[None]:
    import filelock  # It brings asyncio and sqlite3 with it, which a game that only reads should not pay for.

    lock = filelock.FileLock(location, thread_local=False)
    with os_errors(location):
        try:
            lock.acquire(wait_s, poll_interval=0.01)
        except filelock.Timeout:
            raise LockedError(refusal) from None
    try:
        yield
    finally:
        lock.release()
