"""One world's view of a VFS: read-only, with limits, and counted."""

import threading
from collections.abc import Callable
from contextlib import closing

from streamer.errors import NotFoundError
from streamer.model.channels import check_bytes
from streamer.vfs.blobs import Blob
from streamer.vfs.mounts import VFS, Found


class Files:
    """Safe across threads. Paths given to it are already clean."""

    def __init__(self, vfs: VFS, pause: Callable[[], None] | None = None) -> None:
        """`pause` is called before each look-up, and may hold it back."""
        self._pause = pause
        self._vfs = vfs
        self._lock = threading.Lock()
        self.reads = 0
        self.bytes_read = 0

    @property
    def name(self) -> str:
        return self._vfs._describe()

    def find(self, path: str) -> Found | None:
        if self._pause is not None:
            self._pause()
        return self._vfs._find(path)

    def listdir(self, path: str) -> list[str]:
        return self._vfs._list(path) or []

    def open(self, path: str) -> Blob:
        return _Counted((self.find(path) or self._vfs._require(path)).entry.open(), self)

    def open_if_present(self, path: str) -> Blob | None:
        found = self.find(path)
        try:
            return _Counted(found.entry.open(), self) if found else None
        except NotFoundError:  # Removed since it was found.
            return None

    def read(self, path: str, limit_bytes: int) -> bytes:
        return read_whole(self.open(path), limit_bytes)

    def count(self, size_bytes: int) -> None:
        with self._lock:
            self.reads += 1
            self.bytes_read += size_bytes


def read_whole(blob: Blob, limit_bytes: int) -> bytes:
    """Read a blob and close it."""
    with closing(blob):
        size_bytes = blob.size_bytes()
        check_bytes(blob.name, size_bytes, limit_bytes)
        return blob.read(0, size_bytes)


class _Counted:
    def __init__(self, blob: Blob, files: Files) -> None:
        self.name = blob.name
        self._blob = blob
        self._files = files

    def size_bytes(self) -> int:
        return self._blob.size_bytes()

    def read(self, offset: int, length: int) -> bytes:
        data = self._blob.read(offset, length)
        self._files.count(len(data))
        return data

    def close(self) -> None:
        self._blob.close()
