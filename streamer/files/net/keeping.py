"""Making "all is on disk" true, though the cache may be emptied, or cut back by another game, in mid-download.

Looking at every kept file after each new one would be quadratic. So one marker is written before them all and never
used again. The cache drops the least recently used first: while the marker is there, so is all that was kept since.
"""

import secrets
import threading
import weakref
from typing import Protocol

from streamer.errors import DiskError, LimitError, StreamerError
from streamer.files.net.cache import Cache


class Holder(Protocol):
    name: str

    def kept_bytes(self) -> int: ...

    def keep_again(self) -> None:
        """Put into the cache whatever it has lost, of what was kept and of what opening the source needs."""


class Keeper:
    """Safe across threads."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._holders = weakref.WeakSet[Holder]()
        self._marker = f"marker {secrets.token_hex(16)}"
        self._holders_lock, self._check_lock = threading.Lock(), threading.Lock()

    def add(self, holder: Holder) -> None:
        with self._holders_lock:
            self._holders.add(holder)
        self.forget()

    def remove(self, holder: Holder) -> None:
        with self._holders_lock:
            self._holders.discard(holder)

    def check(self) -> None:
        """Return only when the cache has all that was kept so far."""
        with self._check_lock:
            with self._holders_lock:
                holders = list(self._holders)
            if not holders or self._cache.peek(self._marker):
                return
            names = ", ".join(sorted({each.name for each in holders}))
            if (total_bytes := sum(each.kept_bytes() for each in holders)) > self._cache.room_bytes:
                raise LimitError(f"{names}: at least {total_bytes:,} bytes to keep; raise cache_limit_bytes")
            self._cache.write_record(self._marker, b"")
            try:
                for holder in holders:
                    holder.keep_again()
            except StreamerError:
                self.forget()
                raise
            if not self._cache.peek(self._marker):
                raise not_kept(names, self._cache)

    def forget(self) -> None:
        self._cache.discard(self._marker)


def not_kept(what: object, cache: Cache) -> DiskError:
    return DiskError(f"{what} cannot be kept: {cache.folder} is full or read-only")
