"""Downloads on disk, one file each, which any number of games may share with no lock.

A file appears by renaming, and its reader checks it against a digest, so a killed game or a power cut leaves nothing
that can be misread. The cache is never needed: when it cannot be read or written, the game downloads.
"""

import hashlib
import os
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from streamer.errors import StreamerError
from streamer.files.storage import disk
from streamer.formats import frames

DEFAULT_LIMIT_BYTES = 8 * 2**30

_RECORD = frames.Signature("cache record", b"\x89WSCAC\r\n")
_OURS = re.compile(rf"[0-9a-f]{{30}}|\.[0-9a-f]+{re.escape(disk.TEMPORARY_SUFFIX)}")


class Cache:
    """Safe across threads. A `name` is any text."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder = folder
        self.room_bytes = limit_bytes * 9 // 10
        """What is sure to stay: a full cache is cut back to this."""
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        self._unchecked_bytes = 0
        """How much more may be written before looking at what all games have put there."""

    def has(self, name: str, size_bytes: int) -> bool:
        with suppress(OSError):
            os.utime(location := self._location(name))
            return location.stat().st_size == size_bytes
        return False

    def peek(self, name: str) -> bool:
        """Whether it is there, without counting that as a use."""
        return os.path.exists(self._location(name))

    def open(self, name: str) -> disk.File | None:
        with suppress(OSError):
            os.utime(self._location(name))
        try:
            return disk.File.open(self._location(name))
        except StreamerError:
            return None

    def read(self, name: str, size_bytes: int, digest: int) -> bytes | None:
        if (data := self._read(name, size_bytes + 1)) is None or frames.digest(data) == digest:
            return data
        self.discard(name)
        return None

    def write(self, name: str, pieces: Iterable[bytes], size_bytes: int) -> bool:
        """Returns whether it was written."""
        location = self._location(name)
        with suppress(OSError, StreamerError):
            if size_bytes <= self.room_bytes:
                self._make_room(size_bytes)
                location.parent.mkdir(parents=True, exist_ok=True)
                with disk.replacing(location, durably=False) as file:
                    file.fill(pieces)
                return True
        return False

    def read_record(self, name: str) -> bytes | None:
        """A record is small, and carries its own checksum."""
        with suppress(StreamerError):
            return _RECORD.unseal(self._read(name, 2**16) or b"", name)
        return None

    def write_record(self, name: str, body: bytes) -> bool:
        """Returns whether the cache now has it."""
        return self.read_record(name) == body or self.write(name, [sealed := _RECORD.seal(body)], len(sealed))

    def discard(self, name: str) -> None:
        with suppress(OSError):
            self._location(name).unlink()

    def _read(self, name: str, length: int) -> bytes | None:
        if (file := self.open(name)) is not None:
            with file, suppress(StreamerError):
                return file.read(0, length)
        return None

    def _location(self, name: str) -> Path:
        hashed = hashlib.sha256(name.encode(errors="replace")).hexdigest()
        return self.folder / f"downloads/{hashed[:2]}/{hashed[2:32]}"

    def _make_room(self, size_bytes: int) -> None:
        with self._lock:
            self._unchecked_bytes -= size_bytes
            if self._unchecked_bytes >= 0:
                return
            files = sorted(self._files(), reverse=True)
            total = size_bytes + sum(size for _, size, _ in files)
            while files and total > self.room_bytes:
                _, size, location = files.pop()
                total -= size
                with suppress(OSError):
                    os.unlink(location)
            self._unchecked_bytes = (self._limit_bytes - self.room_bytes) // 2

    def _files(self) -> Iterable[tuple[int, int, Path]]:
        for location in self.folder.glob("downloads/??/*"):
            with suppress(OSError):
                if _OURS.fullmatch(location.name):
                    status = location.stat()
                    yield status.st_mtime_ns, status.st_size, location
