"""One world's view of a VFS: read-only, with limits, and counted."""

import threading
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from streamer.errors import NotFoundError, StreamerError
from streamer.files.storage.blobs import Blob, read_whole
from streamer.files.vfs.layers import Layer, Layers
from streamer.files.vfs.mounts import VFS
from streamer.files.vfs.volume import Entry, Volume
from streamer.formats import lfs
from streamer.model import limits, paths


class Files:
    """Safe across threads. Paths given to it are already clean."""

    def __init__(self, vfs: VFS) -> None:
        self.reads = 0
        self.bytes_read = 0
        self._vfs = vfs
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._layers.describe()

    def mounts(self) -> tuple[Layer, ...]:
        """Topmost first. It is the same tuple until something is mounted or unmounted."""
        return self._layers.stack

    def is_remote(self) -> bool:
        return any(mount._volume.is_remote for mount in self.mounts())

    def find(self, path: str, *, may_download: bool = True, limit_bytes: int = limits.DOWNLOAD_BYTES) -> Entry | None:
        """Nothing is known of a loose file on a server until it is downloaded."""
        return self._layers.find(path, limit_bytes if may_download else 0)

    def stamp(self, path: str) -> Hashable:
        """Changes when the file does, or comes from somewhere else. Servers are not asked."""
        try:
            entry = self._layers.find(path, 0)
        except StreamerError as error:
            return str(error)
        return None if entry is None else (entry.location, entry.stamp)

    def prefetch(self, wanted: Iterable[str], *, contents: bool = True) -> None:
        if self.is_remote():
            self._layers.prefetch(list(wanted), contents=contents)

    def read(self, path: str, limit_bytes: int) -> bytes:
        entry = self.find(path, limit_bytes=limit_bytes) or self._layers.missing(path)
        return lfs.checked(read_whole(self.open(entry), limit_bytes), entry.location)

    def refusal(self, path: str) -> StreamerError | None:
        """For a file that is needed and was not found: the error, if a server may only have withheld it."""
        return self._layers.refusal(path)

    def keep(self, wanted: Iterable[str]) -> None:
        """Bring files into the cache in idle time. Returns when it has them, and all that was kept or opened before."""
        for path in wanted:
            self._layers.keep(path)
        self._vfs._web.keeper.check()

    def open(self, entry: Entry) -> Blob:
        return _Counted(entry, self)

    def count(self, size_bytes: int) -> None:
        with self._lock:
            self.reads += 1
            self.bytes_read += size_bytes

    @property
    def _layers(self) -> Layers:
        return self._vfs._world_layers


class MountFiles:
    """One mount's own files. A map is read mount by mount, because a journal or a build speaks only for its own."""

    def __init__(self, files: Files, mount: Layer) -> None:
        self.volume: Volume = mount._volume
        self.name = self.volume.name
        self._files = files
        self._at = mount._at

    def find(self, path: str) -> Entry | None:
        inner = paths.below(self._at, path)
        return self.volume.find(inner) if inner else None

    def find_all(self, wanted: Sequence[str]) -> Sequence[Entry | StreamerError | None]:
        """Files that are about to be read. A server is asked for them together."""
        self.prefetch(wanted)
        if not self._at:
            with suppress(StreamerError):  # Then one by one, to see which of them it concerns.
                return self.volume.find_all(wanted)
        found: list[Entry | StreamerError | None] = []
        for path in wanted:
            try:
                found.append(self.find(path))
            except StreamerError as error:
                found.append(error)
        return found

    def prefetch(self, wanted: Iterable[str]) -> None:
        if self.volume.is_remote:
            self.volume.prefetch([inner for path in wanted if (inner := paths.below(self._at, path))], contents=True)

    def has_folder(self, path: str) -> bool:
        return (inner := paths.below(self._at, path)) is not None and self.volume.has_folder(inner)

    def listdir(self, path: str) -> list[str]:
        return ((inner := paths.below(self._at, path)) is not None and self.volume.listdir(inner)) or []

    def open(self, path: str) -> Blob | None:
        entry = self.find(path)
        try:
            return None if entry is None else self._files.open(entry)
        except NotFoundError:  # Removed since it was found.
            return None

    def read(self, entry: Entry, limit_bytes: int) -> bytes:
        data = read_whole(entry.open(), limit_bytes)
        self._files.count(entry.stored_bytes)
        return data


class _Counted:
    """Counts bytes as they are stored, which in an archive is fewer than are read."""

    def __init__(self, entry: Entry, files: Files) -> None:
        self._blob = entry.open()
        self.name = self._blob.name
        self._share = entry.stored_bytes / entry.size_bytes if entry.size_bytes else 1
        self._files = files

    def size_bytes(self) -> int:
        return self._blob.size_bytes()

    def read(self, offset: int, length: int) -> bytes:
        data = self._blob.read(offset, length)
        self._files.count(round(len(data) * self._share))
        return data

    def close(self) -> None:
        self._blob.close()
