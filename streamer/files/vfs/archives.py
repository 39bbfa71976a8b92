"""Paths that walk into packs and zips by themselves.

`data/texture/a.dds` is looked for loose, then as `a.dds` in `data/texture.pak`, then as `texture/a.dds` in `data.pak`,
with `.zip` and `.pk3` after `.pak` at each place. Inside an archive the same search starts again.
"""

import os
import threading
from collections.abc import Hashable, Iterator

from msgspec import Struct

from streamer.errors import LimitError, NotFoundError
from streamer.files.net.addresses import Address
from streamer.files.net.web import Web
from streamer.files.packs.reader import PackReader
from streamer.files.storage import disk
from streamer.files.storage.blobs import Blob
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.pack_volume import PackVolume
from streamer.files.vfs.volume import SUFFIXES, Entry, Volume, is_archive
from streamer.files.vfs.web_volumes import WebFolder, open_url
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats import pack
from streamer.model import limits, paths

_OPEN_ARCHIVES = 64


class Place(Struct, frozen=True):
    """Somewhere that a path may lead."""

    volume: Volume
    inner: str
    prefix: str = ""
    """The stored spelling of the part of the path that led to the volume."""
    is_outright: bool = False
    """The path gave the archive's whole name."""

    def find(self) -> Entry | None:
        return self.volume.find(self.inner)

    def listdir(self) -> list[str] | None:
        """An archive is listed as its file and as the folder that it stands for."""
        if (names := self.volume.listdir(self.inner)) is None:
            return None
        inside = [name for name in names if is_archive(name) and self.volume.find(paths.join(self.inner, name))]
        return [name[:-4] for name in inside if name[:-4].strip(".")] + names


class Archives:
    """Opens the archives under one mount, with its key and encoding, and keeps the latest ones open."""

    def __init__(self, key: bytes | None, name_encoding: str | None) -> None:
        self._key = key
        self._name_encoding = name_encoding
        self._lock = threading.Lock()
        self._open: dict[str, tuple[Hashable, Volume]] = {}

    def open(self, blob: Blob) -> Volume:
        """By what the file holds, since many games call a zip ".pak". It takes the blob over."""
        try:
            if pack.is_pack(blob.read(0, pack.DATA_START)):
                return PackVolume(PackReader(blob, self._key), self._key)
            return ZipVolume(blob, self._name_encoding)
        except BaseException:
            blob.close()
            raise

    def open_location(self, source: disk.Location) -> Volume:
        location = os.path.abspath(disk.checked_location(source))
        if disk.is_file(location):
            return self.open(disk.File.open(location))
        if disk.is_folder(location):
            return Folder(location)
        raise NotFoundError(f"{source}: there is no such folder or file")

    def open_url(self, web: Web, address: Address) -> Volume:
        return open_url(web, address, self._key, self._name_encoding)

    def places(self, place: Place, *, as_folder: bool = False, depth: int = 0) -> Iterator[Place]:
        """Where to look, in order. An archive is opened only when the search gets as far as it."""
        parts = place.inner.split("/") if place.inner else []
        if isinstance(place.volume, WebFolder):  # Each guess would be a request, so only a named archive is entered.
            for cut in range(1, len(parts) + as_folder):
                if is_archive(head := "/".join(parts[:cut])) and (volume := place.volume.archive(head)) is not None:
                    inside = Place(volume, "/".join(parts[cut:]), paths.join(place.prefix, head), True)
                    yield from self.places(inside, as_folder=as_folder, depth=depth + 1)
                    return
            yield place
            return
        yield place
        for cut in range(len(parts) - (not as_folder), 0, -1):
            head, rest = "/".join(parts[:cut]), "/".join(parts[cut:])
            for suffix in ("", *SUFFIXES) if is_archive(head) else SUFFIXES:
                if (entry := place.volume.find(head + suffix)) is not None:
                    if depth == limits.ARCHIVE_NESTING:
                        raise LimitError(f"{entry.location}: archives are nested past the limit of {depth}")
                    prefix = paths.join(place.prefix, entry.path[: len(entry.path) - len(suffix)])
                    inside = Place(self._volume(entry), rest, prefix, place.is_outright or not suffix)
                    yield from self.places(inside, as_folder=as_folder, depth=depth + 1)

    def close(self) -> None:
        with self._lock:
            volumes, self._open = self._open, {}
        for _, volume in volumes.values():
            volume.close()

    def _volume(self, entry: Entry) -> Volume:
        with self._lock:
            stamp, volume = self._open.get(entry.location, (None, None))
        if volume is None or stamp != entry.stamp:
            volume = self.open(entry.open())
        with self._lock:
            # One that is dropped is not closed, since a reader may be inside it. It closes with its last user.
            self._open.pop(entry.location, None)
            self._open[entry.location] = entry.stamp, volume
            if len(self._open) > _OPEN_ARCHIVES:
                del self._open[next(iter(self._open))]
        return volume
