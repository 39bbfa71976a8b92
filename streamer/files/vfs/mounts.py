"""The virtual file system: an ordered list of mounts, searched from the last to the first."""

import io
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NoReturn, Self, TypeAlias, TypeVar

from msgspec.structs import replace

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.files.net import addresses
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import Web
from streamer.files.packs.reader import Replaced
from streamer.files.storage import blobs, disk
from streamer.files.storage.disk import Location
from streamer.files.vfs.archives import Archives, Place
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.volume import Entry, Volume
from streamer.files.vfs.web_volumes import WebFolder
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats.cipher import checked_key
from streamer.model import limits, paths
from streamer.model.paths import PathText

_T = TypeVar("_T")


class Mount:
    """One source inside a `VFS`."""

    def __init__(self, vfs: "VFS", volume: Volume, at: str, inside: Archives) -> None:
        self._vfs = vfs
        self._volume = volume
        self._at = at
        self._archives = inside
        self._file = self._file_now()

    def close(self) -> None:
        """Unmount. Closing twice is harmless."""
        with self._vfs._lock:
            self._vfs._mounts = tuple(mount for mount in self._vfs._mounts if mount is not self)
            self._vfs._unmounts += 1
        self._archives.close()
        self._volume.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Mount {self._volume.name!r} at {self._at!r}>"

    def _follow_replacement(self) -> None:
        """A new build takes the place of the file that we hold open. The old one closes with its last reader."""
        if (now := self._file_now()) != self._file:
            self._volume, self._file = open_volume(self._volume.name, self._archives), now

    def _file_now(self) -> tuple[int, int] | None:
        if isinstance(self._volume, Folder) or self._volume.is_remote:
            return None
        status = os.stat(self._volume.name)
        return status.st_ino, status.st_mtime_ns if isinstance(self._volume, ZipVolume) else 0

    def _places(self, path: str, *, as_folder: bool = False) -> Iterator[Place]:
        inner = paths.below(self._at, path)
        if inner or (as_folder and inner is not None):
            yield from self._archives.places(Place(self._volume, inner, self._at), as_folder=as_folder)


class VFS:
    """One tree of files over any number of sources. Any thread may call it; calls wait for the disk or the server.

    Downloads are kept in the folder `cache`, by default the user's cache folder.
    """

    def __init__(self, *, cache: Location | None = None, cache_limit_bytes: float = DEFAULT_LIMIT_BYTES) -> None:
        self._web = Web(cache, cache_limit_bytes)
        # Topmost first. Replaced and never changed, so that reads need no lock.
        self._mounts: tuple[Mount, ...] = ()
        self._unmounts = 0
        self._is_closed = False
        self._lock = threading.Lock()
        self._write_lock = threading.Lock()

    def mount(
        self,
        source: Location,
        *,
        at: PathText = "",
        encryption_key: bytes | None = None,
        name_encoding: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Mount:
        """Show a folder, pack, zip or URL at the path `at`. Later mounts win.

        The key, and the encoding of zip names that do not say they are UTF-8, also serve the archives inside it.
        `headers` go with each request to a URL's own server, and to no other.
        """
        self._check_open()
        at, inside = paths.clean(at), Archives(checked_key(encryption_key), _checked_encoding(name_encoding))
        if addresses.is_url(source):
            volume = inside.open_url(self._web, addresses.parse(str(source), headers))
        else:
            volume = open_volume(source, inside)
        mount = Mount(self, volume, at, inside)
        with self._lock:
            self._mounts = (mount, *self._mounts)
        return mount

    def read(self, path: PathText) -> bytes:
        return self._steadily(lambda: blobs.read_whole(self._require(path).open(), limits.ASSET_BYTES))

    def open(self, path: PathText) -> BinaryIO:
        """A seekable file that reads only what is asked of it."""
        return io.BufferedReader(blobs.BlobStream(self._steadily(lambda: self._require(path).open())))

    def write(self, path: PathText, data: bytes) -> None:
        """Replace a file atomically: where it now lives, else in the top writable mount."""
        path = paths.file_path(path)
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f'"{path}": data must be bytes, not {type(data).__name__}')
        with self._writing():
            place = self._steadily(lambda: self._place_to_write(path))
            place.volume.write(place.inner, bytes(data))

    def remove(self, path: PathText) -> None:
        """Remove a file from where it now lives. A lower mount's copy then shows."""
        with self._writing():
            place, _ = self._steadily(lambda: self._locate(paths.clean(path))) or self._missing(path)
            if not place.volume.is_writable():
                raise InvalidInputError(f'cannot remove "{path}": {place.volume.name} is read-only')
            place.volume.remove(place.inner)

    def exists(self, path: PathText) -> bool:
        """Whether there is such a file or folder."""
        try:
            cleaned = paths.clean(path)
        except InvalidInputError:
            return False
        return self._steadily(lambda: self._exists(cleaned))

    def listdir(self, path: PathText = "") -> list[str]:
        """The names in a folder across all mounts and archives, sorted, as they are stored."""
        return self._steadily(lambda: self._listdir(paths.clean(path)))

    def which(self, path: PathText) -> str:
        """Where `read` would take the file from."""
        return self._steadily(lambda: self._require(path)).location

    def close(self) -> None:
        self._is_closed = True
        self._web.close()
        for mount in self._mounts:
            mount.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise InvalidInputError("this VFS is closed")

    def _steadily(self, look: Callable[[], _T]) -> _T:
        """Look again if a patch replaced an entry, or another thread closed a mount, in the middle of it."""
        while True:
            self._check_open()
            unmounts = self._unmounts
            try:
                return look()
            except Replaced:
                continue
            except StreamerError:
                if unmounts == self._unmounts:
                    raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._write_lock:  # A pack has one writer, and our own threads should wait rather than be refused.
            for mount in self._mounts:
                with suppress(FileNotFoundError):  # A write goes to the file of that name, so reads must too.
                    mount._follow_replacement()
            yield

    def _exists(self, path: str) -> bool:
        if not path or self._locate(path) or any(paths.below(path, mount._at) is not None for mount in self._mounts):
            return True
        return any(place.volume.has_folder(place.inner) for place in self._places(path, as_folder=True))

    def _listdir(self, folder: str) -> list[str]:
        listings = [place.listdir() for place in self._places(folder, as_folder=True)]
        listings += [[rest.partition("/")[0]] for mount in self._mounts if (rest := paths.below(folder, mount._at))]
        if folder and all(listing is None for listing in listings):
            raise NotFoundError(f'there is no folder "{folder}" in {self._describe()}')
        return sorted({paths.fold(name): name for listing in reversed(listings) for name in listing or ()}.values())

    def _places(self, path: str, *, as_folder: bool = False) -> Iterator[Place]:
        for mount in self._mounts:
            yield from mount._places(path, as_folder=as_folder)

    def _prefetch(self, wanted: Sequence[str], *, contents: bool) -> None:
        mounts = self._mounts
        with suppress(StreamerError):  # Reading will report it.
            for number, mount in enumerate(mounts, 1):
                places = {path: place for path in wanted if (place := next(mount._places(path), None))}
                for volume in {place.volume for place in places.values()}:
                    volume.prefetch(
                        [each.inner for each in places.values() if each.volume is volume], contents=contents
                    )
                if contents and number < len(mounts):
                    wanted = [path for path in wanted if not (path in places and places[path].find())]

    def _locate(self, path: str, *, may_download: bool = True) -> tuple[Place, Entry] | None:
        for place in self._places(path):
            if not may_download and isinstance(place.volume, WebFolder):
                continue
            if (entry := place.find()) is not None:
                return place, entry
        return None

    def _find(self, path: str, *, may_download: bool = True) -> Entry | None:
        """Its path is the stored spelling from the root of the VFS."""
        if (found := self._locate(path, may_download=may_download)) is None:
            return None
        place, entry = found
        return replace(entry, path=paths.join(place.prefix, entry.path)) if place.prefix else entry

    def _require(self, path: PathText) -> Entry:
        return self._find(paths.clean(path)) or self._missing(path)

    def _missing(self, path: PathText) -> NoReturn:
        asked = any(isinstance(mount._volume, WebFolder) for mount in self._mounts)
        raise NotFoundError(f'there is no file "{path}" in {self._describe()}' + " (404)" * asked)

    def _place_to_write(self, path: str) -> Place:
        found = self._locate(path)
        if found is not None and found[0].volume.is_writable():
            return found[0]
        for mount in self._mounts:
            places = list(mount._places(path))
            if (
                places
                and (place := next((each for each in places if each.is_outright), places[0])).volume.is_writable()
            ):
                return place
            if found is not None and found[0] in places:  # It would hide whatever we wrote lower down.
                break
        raise InvalidInputError(f'cannot write "{path}": it would be read-only; mount a writable folder on top')

    def _describe(self) -> str:
        return ", ".join(mount._volume.name for mount in reversed(self._mounts)) or "an empty VFS"


Source: TypeAlias = Location | Sequence[Location] | VFS


def mounted(source: Source, cleanup: ExitStack, key: bytes | None = None, web: Web | None = None) -> VFS:
    """The VFS that a `source` argument stands for. One that we make is closed by `cleanup`; the caller's is not."""
    if isinstance(source, VFS):
        return source
    vfs = cleanup.enter_context(VFS())
    vfs._web = web or vfs._web
    for each in listed(source):
        vfs.mount(each, encryption_key=key)
    return vfs


def listed(source: Location | Sequence[Location]) -> Sequence[Location]:
    return source if isinstance(source, Sequence) and not isinstance(source, str | bytes) else [source]


def open_volume(source: Location, inside: Archives) -> Volume:
    location = os.path.abspath(disk.checked_location(source))
    if disk.is_file(location):
        return inside.open(disk.File.open(location))
    if disk.is_folder(location):
        return Folder(location)
    raise NotFoundError(f"{source}: there is no such folder or file")


def _checked_encoding(name: str | None) -> str | None:
    try:
        if name is not None:
            b"a".decode(name, "ignore")
    except (LookupError, TypeError, ValueError):
        raise InvalidInputError(f"name_encoding: there is no text encoding {name!r}") from None
    return name
