"""The virtual file system: an ordered list of mounts, searched from the last to the first."""

import io
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, Self, TypeAlias, TypeVar

from streamer.errors import InvalidInputError, StreamerError
from streamer.files.net import addresses
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import Web
from streamer.files.packs.reader import Replaced
from streamer.files.storage import blobs
from streamer.files.storage.disk import Location
from streamer.files.vfs.archives import Archives, Place
from streamer.files.vfs.layers import Layer, Layers, ZipInWorld
from streamer.files.vfs.volume import Entry, Volume
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats.cipher import checked_key
from streamer.model import limits, paths
from streamer.model.paths import PathText

_T = TypeVar("_T")


class Mount(Layer):
    """One source inside a `VFS`."""

    def __init__(self, vfs: "VFS", volume: Volume, at: str, inside: Archives) -> None:
        super().__init__(volume, at, inside)
        self._vfs = vfs
        self._zip = ZipInWorld(volume, at, inside, is_lowest=not vfs._mounts) if isinstance(volume, ZipVolume) else None

    def close(self) -> None:
        """Unmount. Closing twice is harmless."""
        with self._vfs._lock:
            self._vfs._set_mounts(tuple(mount for mount in self._vfs._mounts if mount is not self))
            self._vfs._unmounts += 1
        self._archives.close()
        for layer in filter(None, (self, self._zip)):
            layer._volume.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Mount {self._volume.name!r} at {self._at!r}>"


class VFS:
    """One tree of files over any number of sources. Any thread may call it; calls wait for the disk or the server.

    Downloads are kept in the folder `cache`, by default the user's cache folder.
    """

    def __init__(self, *, cache: Location | None = None, cache_limit_bytes: float = DEFAULT_LIMIT_BYTES) -> None:
        self._web = Web(cache, cache_limit_bytes)
        self._set_mounts(())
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
            volume = inside.open_location(source)
        mount = Mount(self, volume, at, inside)
        with self._lock:
            self._set_mounts((mount, *self._mounts))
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
            place, _ = self._steadily(lambda: self._layers.locate(paths.clean(path))) or self._layers.missing(path)
            if not place.volume.is_writable():
                raise InvalidInputError(f'cannot remove "{path}": {place.volume.name} is read-only')
            place.volume.remove(place.inner)

    def exists(self, path: PathText) -> bool:
        """Whether there is such a file or folder."""
        try:
            cleaned = paths.clean(path)
        except InvalidInputError:
            return False
        return self._steadily(lambda: self._layers.exists(cleaned))

    def listdir(self, path: PathText = "") -> list[str]:
        """The names in a folder across all mounts and archives, sorted, as they are stored."""
        return self._steadily(lambda: self._layers.listdir(paths.clean(path)))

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

    def _set_mounts(self, mounts: tuple[Mount, ...]) -> None:
        """Topmost first. They are replaced and never changed, so that reads need no lock."""
        self._mounts, self._layers = mounts, Layers(mounts)
        self._world_layers = Layers(tuple(mount._zip or mount for mount in mounts))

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
                    for layer in filter(None, (mount, mount._zip)):
                        layer._follow_replacement()
            yield

    def _require(self, path: PathText) -> Entry:
        layers = self._layers
        return layers.find(paths.clean(path)) or layers.missing(path)

    def _place_to_write(self, path: str) -> Place:
        found = self._layers.locate(path)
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


def _checked_encoding(name: str | None) -> str | None:
    try:
        if name is not None:
            b"a".decode(name, "ignore")
    except (LookupError, TypeError, ValueError):
        raise InvalidInputError(f"name_encoding: there is no text encoding {name!r}") from None
    return name
