"""Heads and tiles that have been read or worked out: a few in memory, and the costly ones in the cache folder.

A key names contents, so nothing here is ever out of date, and nothing is lost if it goes.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from streamer.errors import StreamerError
from streamer.files.net.cache import Cache
from streamer.files.storage import blobs, calls
from streamer.files.storage.recent import Recent
from streamer.formats import frames, levels, segments
from streamer.formats.cipher import Cipher
from streamer.model import limits

_LEVEL_BYTES = 3 * limits.MIB // 2
_WAIT_S = 0.02
_SIZE_BYTES = 8
_RECORD = frames.Signature("cached level", b"\x89WSLVC\r\n")


class Memo:
    """Safe across threads."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        # By level, so that the many fine tiles that make a coarse one do not push its neighbours out.
        self._recent = defaultdict[int, Recent](lambda: Recent(_LEVEL_BYTES))
        self._lock = threading.Lock()
        self._making: dict[bytes, threading.Event] = {}

    def get(self, level: int, key: bytes) -> Any:
        return self._recent[level].get(key)

    def put(self, level: int, key: bytes, value: object, size_bytes: int) -> None:
        if size_bytes <= _LEVEL_BYTES:
            self._recent[level].put(key, value, size_bytes)

    def read(self, key: bytes, cipher: Cipher) -> bytes | None:
        if self._cache is not None and (file := self._cache.open(name := _name(key, cipher))) is not None:
            with suppress(StreamerError):
                sealed = cipher.decrypt(blobs.read_whole(file, levels.TILE_LIMIT_BYTES), b"level", name)
                body = _RECORD.unseal(sealed, name)
                size_bytes, stored = int.from_bytes(body[:_SIZE_BYTES], "little"), body[_SIZE_BYTES + len(key) :]
                if body.startswith(key, _SIZE_BYTES) and size_bytes <= levels.TILE_LIMIT_BYTES:
                    return segments.inflated(stored, size_bytes, frames.Inflater(), name)
        return None

    def write(self, key: bytes, cipher: Cipher, data: bytes) -> None:
        if self._cache is not None:
            body = len(data).to_bytes(_SIZE_BYTES, "little") + key + segments.Packer(1).squeeze(data)
            stored = cipher.encrypt(_RECORD.seal(body), b"level")
            self._cache.write(_name(key, cipher), [stored], len(stored))

    @contextmanager
    def turn(self, key: bytes) -> Iterator[None]:
        """One thread at a time for each key. Every level needs all below it, and that work should be done once."""
        done = threading.Event()
        while True:
            calls.stop_if_cancelled()
            with self._lock:
                if (other := self._making.setdefault(key, done)) is done:
                    break
            other.wait(_WAIT_S)
        try:
            yield
        finally:
            with self._lock:
                del self._making[key]
            done.set()


def _name(key: bytes, cipher: Cipher) -> str:
    return f"level {cipher.key_check.hex()} {key.hex()}"
