"""Looking a path up in a stack of volumes, from the top down. Paths given to it are already clean."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from streamer.errors import NotFoundError, StreamerError
from streamer.files.net.addresses import is_url
from streamer.files.net.messages import Forbidden
from streamer.files.vfs.archives import Archives, Place
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.volume import Entry, Volume
from streamer.files.vfs.web_volumes import WebFolder
from streamer.files.vfs.wrapped import Unwrapped, unwrapped
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.model import limits, paths
from streamer.model.paths import PathText


class Layer:
    """A volume at a path. Its names are private because `Mount`, which is public, has them too."""

    def __init__(self, volume: Volume, at: str, inside: Archives) -> None:
        self._volume = volume
        self._at = at
        self._archives = inside
        self._file = self._file_now()

    def _follow_replacement(self) -> None:
        """A new build takes the place of the file that we hold open. The old one closes with its last reader."""
        if (now := self._file_now()) != self._file:
            self._volume, self._file = self._reopened(), now

    def _reopened(self) -> Volume:
        return self._archives.open_location(self._volume.name)

    def _file_now(self) -> tuple[int, int] | None:
        if isinstance(self._volume, Folder) or is_url(self._volume.name):
            return None
        status = os.stat(self._volume.name)
        return status.st_ino, status.st_mtime_ns if isinstance(self._volume, ZipVolume | Unwrapped) else 0

    def _places(self, path: str, *, as_folder: bool = False) -> Iterator[Place]:
        inner = paths.below(self._at, path)
        if inner or (as_folder and inner is not None):
            yield from self._archives.places(Place(self._volume, inner, self._at), as_folder=as_folder)


class ZipInWorld(Layer):
    """A mounted zip as a world sees it. Through the VFS's own calls it stays as it is stored."""

    def __init__(self, archive: ZipVolume, at: str, inside: Archives, *, is_lowest: bool) -> None:
        super().__init__(unwrapped(archive, is_lowest=is_lowest), at, inside)
        self._is_lowest = is_lowest

    def _reopened(self) -> Volume:
        volume = super()._reopened()
        return unwrapped(volume, is_lowest=self._is_lowest) if isinstance(volume, ZipVolume) else volume


class Layers:
    def __init__(self, stack: tuple[Layer, ...]) -> None:
        self.stack = stack
        """Topmost first."""

    def describe(self) -> str:
        return ", ".join(layer._volume.name for layer in reversed(self.stack)) or "an empty VFS"

    def places(self, path: str, *, as_folder: bool = False) -> Iterator[Place]:
        for layer in self.stack:
            yield from layer._places(path, as_folder=as_folder)

    def locate(self, path: str, download_bytes: int = limits.DOWNLOAD_BYTES) -> tuple[Place, Entry] | None:
        """Finding a loose file on a server downloads it, up to `download_bytes`. With 0, none is looked for."""
        for place in self.places(path):
            if not isinstance(place.volume, WebFolder):
                entry = place.find()
            else:
                entry = place.volume.find(place.inner, download_bytes) if download_bytes else None
            if entry is not None:
                return place, entry
        return None

    def find(self, path: str, download_bytes: int = limits.DOWNLOAD_BYTES) -> Entry | None:
        """Its path is the stored spelling from the root."""
        if (found := self.locate(path, download_bytes)) is None:
            return None
        place, entry = found
        return replace(entry, path=paths.join(place.prefix, entry.path)) if place.prefix else entry

    def refusal(self, path: str) -> StreamerError | None:
        """For a file that is needed and that no layer gave: a server's 403, which then is an error after all."""
        remote = (layer for layer in self.stack if layer._volume.is_remote)
        return next(filter(None, (at.volume.refusal(at.inner) for each in remote for at in each._places(path))), None)

    def missing(self, path: PathText) -> NoReturn:
        asked = any(isinstance(layer._volume, WebFolder) for layer in self.stack)
        raise self.refusal(paths.clean(path)) or NotFoundError(
            f'there is no file "{path}" in {self.describe()}' + " (404)" * asked
        )

    def exists(self, path: str) -> bool:
        if not path or self.locate(path) or any(paths.below(path, layer._at) is not None for layer in self.stack):
            return True
        return any(place.volume.has_folder(place.inner) for place in self.places(path, as_folder=True))

    def listdir(self, folder: str) -> list[str]:
        listings = [place.listdir() for place in self.places(folder, as_folder=True)]
        listings += [[rest.partition("/")[0]] for layer in self.stack if (rest := paths.below(folder, layer._at))]
        if folder and all(listing is None for listing in listings):
            raise NotFoundError(f'there is no folder "{folder}" in {self.describe()}')
        return sorted({paths.fold(name): name for listing in reversed(listings) for name in listing or ()}.values())

    def prefetch(self, wanted: Sequence[str], *, contents: bool) -> None:
        with suppress(StreamerError):  # Reading will report it.
            for number, layer in enumerate(self.stack, 1):
                places = {path: place for path in wanted if (place := next(layer._places(path), None))}
                for volume in {place.volume for place in places.values()}:
                    volume.prefetch(
                        [each.inner for each in places.values() if each.volume is volume], contents=contents
                    )
                if contents and number < len(self.stack):
                    wanted = [path for path in wanted if not (path in places and places[path].find())]

    def keep(self, path: str) -> None:
        for place in self.places(path):
            with suppress(Forbidden):
                place.volume.keep(place.inner)
            if place.find() is not None:
                return
        if refusal := self.refusal(path):
            raise refusal
