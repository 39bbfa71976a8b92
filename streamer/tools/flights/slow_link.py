"""A source made slower, to see how a world would stream from a worse disk or line."""

import threading
import time
from collections.abc import Sequence

from streamer.sources.reader import Reader
from streamer.sources.requests import Answer, Key


class SlowLink:
    """Each batch of reads waits one latency, and all bytes queue for one line."""

    def __init__(self, reader: Reader, latency_ms: float, bandwidth_mbit: float) -> None:
        self.manifest, self.link = reader.manifest, reader.link
        self._reader = reader
        self._latency_s = latency_ms / 1000
        self._bytes_per_s = bandwidth_mbit * 1e6 / 8
        self._lock = threading.Lock()
        self._carried_bytes = 0
        self._free_at = 0.0
        self._wait()  # For world.json.

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        answers = self._reader.answer(keys)
        self._wait()
        return answers

    def open_save(self) -> object:
        return self._reader.open_save()

    def counts(self) -> tuple[int, int]:
        return self._reader.counts()

    def _wait(self) -> None:
        with self._lock:
            _, bytes_read = self._reader.counts()
            now = time.monotonic()
            self._free_at = max(self._free_at, now + self._latency_s)
            self._free_at += (bytes_read - self._carried_bytes) / self._bytes_per_s
            self._carried_bytes, wait_s = bytes_read, self._free_at - now
        time.sleep(wait_s)
