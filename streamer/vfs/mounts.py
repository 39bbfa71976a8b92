"""The virtual file system: an ordered list of mounts, searched from the last to the first."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias

from msgspec import Struct

from streamer.errors import InvalidInputError, NotFoundError
from streamer.model import paths
from streamer.model.paths import PathText
from streamer.vfs import blobs
from streamer.vfs.folder import Folder
from streamer.vfs.volume import Entry, Volume

Location: TypeAlias = str | os.PathLike[str]


class Mount:
    """One source inside a `VFS`."""

    def __init__(self, vfs: "VFS", volume: Volume, at: str) -> None:
        self._vfs = vfs
        self._volume = volume
        self._at = at

    def close(self) -> None:
        """Unmount. Closing twice is harmless."""
        with self._vfs._lock:
            self._vfs._mounts = tuple(mount for mount in self._vfs._mounts if mount is not self)
        self._volume.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Mount {self._volume.name!r} at {self._at!r}>"


class Found(Struct, frozen=True):
    path: str
    """The stored spelling, from the root of the VFS."""
    entry: Entry
    volume: Volume


class VFS:
    """One tree of files over any number of sources. Any thread may call it; calls wait for the disk."""

    def __init__(self) -> None:
        # Topmost first. Replaced and never changed, so that reads need no lock.
        self._mounts: tuple[Mount, ...] = ()
        self._lock = threading.Lock()

    def mount(self, source: Location, *, at: PathText = "") -> Mount:
        """Show a folder at the path `at`. Later mounts win."""
        at = paths.clean(at)
        mount = Mount(self, _open_volume(source), at)
        with self._lock:
            self._mounts = (mount, *self._mounts)
        return mount

    def read(self, path: PathText) -> bytes:
        with closing(self._require(path).entry.open()) as blob:
            return blobs.read_all(blob)

    def open(self, path: PathText) -> BinaryIO:
        """A seekable file that reads only what is asked of it."""
        return io.BufferedReader(blobs.BlobStream(self._require(path).entry.open()))

    def write(self, path: PathText, data: bytes) -> None:
        """Replace a file atomically: where it now lives, else in the top writable mount."""
        path = paths.file_path(path)
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f'"{path}": data must be bytes, not {type(data).__name__}')
        if (found := self._find(path)) is not None and found.volume.writable:
            return found.volume.write(found.entry.path, bytes(data))
        for volume, inner in self._volumes_over(path):
            if volume.writable:
                return volume.write(inner, bytes(data))
            if volume.find(inner) is not None:  # It would hide whatever we wrote lower down.
                break
        raise InvalidInputError(f'cannot write "{path}": no writable mount would show it; mount a folder on top')

    def remove(self, path: PathText) -> None:
        """Remove a file from the mount where it now lives. A lower mount's copy then shows."""
        found = self._require(path)
        found.volume.remove(found.entry.path)

    def exists(self, path: PathText) -> bool:
        """Whether there is such a file or folder."""
        try:
            path = paths.clean(path)
        except InvalidInputError:
            return False
        return self._find(path) is not None or self._list(path) is not None

    def listdir(self, path: PathText = "") -> list[str]:
        """The names in a folder across all mounts, sorted, as they are stored."""
        names = self._list(paths.clean(path))
        if names is None:
            raise NotFoundError(f'there is no folder "{path}" in {self._describe()}')
        return names

    def which(self, path: PathText) -> str:
        """Where `read` would take the file from."""
        return self._require(path).entry.location

    def close(self) -> None:
        for mount in self._mounts:
            mount.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self, path: str) -> Found | None:
        for mount in self._mounts:
            inner = paths.below(mount._at, path)
            if inner and (entry := mount._volume.find(inner)) is not None:
                return Found(paths.join(mount._at, entry.path), entry, mount._volume)
        return None

    def _require(self, path: PathText) -> Found:
        found = self._find(paths.clean(path))
        if found is None:
            raise NotFoundError(f'there is no file "{path}" in {self._describe()}')
        return found

    def _list(self, path: str) -> list[str] | None:
        listings = []
        for mount in reversed(self._mounts):
            if (inner := paths.below(mount._at, path)) is not None:
                listings.append(mount._volume.listdir(inner))
            elif deeper := paths.below(path, mount._at):
                listings.append([deeper.partition("/")[0]])
        if path and all(listing is None for listing in listings):
            return None
        return sorted({paths.fold(name): name for listing in listings for name in listing or ()}.values())

    def _volumes_over(self, path: str) -> Iterator[tuple[Volume, str]]:
        for mount in self._mounts:
            if inner := paths.below(mount._at, path):
                yield mount._volume, inner

    def _describe(self) -> str:
        return ", ".join(mount._volume.name for mount in reversed(self._mounts)) or "an empty VFS"


Source: TypeAlias = Location | Sequence[Location] | VFS


def mounted(source: Source, cleanup: ExitStack) -> VFS:
    """The VFS that a `source` argument stands for. One that we make is closed by `cleanup`; the caller's is not."""
    if isinstance(source, VFS):
        return source
    vfs = cleanup.enter_context(VFS())
    for each in source if isinstance(source, Sequence) and not isinstance(source, str | bytes) else [source]:
        vfs.mount(each)
    return vfs


def location_of(source: Location) -> Path:
    if not isinstance(source, str | os.PathLike) or "\0" in os.fspath(source):
        raise InvalidInputError(f"a path is needed, not {source!r}")
    return Path(source)


def _open_volume(source: Location) -> Volume:
    location = location_of(source)
    if os.path.isdir(location):
        return Folder(location)
    if os.path.exists(location):
        raise InvalidInputError(f"{location} is not a folder")
    raise NotFoundError(f"{location}: there is no such folder")
