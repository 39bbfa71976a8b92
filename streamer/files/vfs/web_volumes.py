"""What a URL mounts as: a pack read by ranges, a zip downloaded whole, or a folder of loose files."""

import threading
from collections.abc import Sequence
from functools import partial

from streamer.errors import DiskError, NetworkError, NotFoundError
from streamer.files.net import messages, remote_pack
from streamer.files.net.addresses import Address
from streamer.files.net.loose_files import LooseFiles
from streamer.files.net.web import Web
from streamer.files.storage.blobs import Blob, BytesBlob
from streamer.files.vfs.pack_volume import PackVolume
from streamer.files.vfs.volume import Entry, Volume, is_archive
from streamer.files.vfs.zip_volume import ZipVolume


class WebPack(PackVolume):
    is_remote = True

    def __init__(self, web: Web, address: Address, key: bytes | None) -> None:
        reader, self.remote = remote_pack.open_pack(web, address, key)
        super().__init__(reader, key)

    def prefetch(self, paths: Sequence[str], *, contents: bool) -> None:
        self.reader.prefetch(paths, contents=contents)


class WebFolder(Volume):
    """Files are fetched as spelled, and cannot be listed."""

    is_remote = True

    def __init__(self, web: Web, address: Address, key: bytes | None, name_encoding: str | None) -> None:
        self.name = str(address)
        self._address = address
        self._files = LooseFiles(web)
        self._open_archive = partial(_open_archive, web, key=key, name_encoding=name_encoding)
        self._lock = threading.Lock()
        self._archives: dict[str, Volume] = {}

    def find(self, path: str) -> Entry | None:
        address = self._address.below(path)
        if (copy := self._files.find(address)) is None:
            return None
        return Entry(path, str(address), copy.size_bytes, copy.size_bytes, copy.digest, partial(self._open, address))

    def listdir(self, path: str) -> list[str] | None:
        return None

    def prefetch(self, paths: Sequence[str], *, contents: bool) -> None:
        if contents:
            self._files.refresh(list(map(self._address.below, paths)))

    def keep(self, path: str) -> None:
        """Bring a file into the cache, in the line's idle time."""
        for error in self._files.refresh([address := self._address.below(path)], when_idle=True):
            raise error
        if not self._files.is_kept(address):
            raise DiskError(f"{address} cannot be kept: the cache is full or read-only")

    def archive(self, path: str) -> Volume | None:
        with self._lock:
            if path not in self._archives:
                try:
                    self._archives[path] = self._open_archive(self._address.below(path))
                except NotFoundError:
                    return None
            return self._archives[path]

    def close(self) -> None:
        for volume in list(self._archives.values()):
            volume.close()

    def _open(self, address: Address) -> Blob:
        return _downloaded(self._files, address)


def open_url(web: Web, address: Address, key: bytes | None, name_encoding: str | None) -> Volume:
    """A URL that ends with neither a slash nor an archive's suffix is a folder unless it turns out to be an archive."""
    if is_archive(address.path):
        return _open_archive(web, address, key, name_encoding)
    if not address.path.endswith("/"):
        try:
            return WebPack(web, address, key)
        except remote_pack.NotAPack as other:
            if other.reply.body.startswith(b"PK\3\4"):
                return ZipVolume(_downloaded(LooseFiles(web), address), name_encoding)
        except NetworkError:
            pass  # Hosts refuse to list folders in many ways. If the fault is real, the first file will report it.
    return WebFolder(web, address, key, name_encoding)


def _open_archive(web: Web, address: Address, key: bytes | None, name_encoding: str | None) -> Volume:
    try:
        if address.path.lower().endswith(".pak"):
            return WebPack(web, address, key)
    except remote_pack.NotAPack as other:
        if other.reply.status == 404:
            raise NotFoundError(f"{address}: the server answered 404: there is no such file") from None
        if messages.is_web_page(other.reply):
            raise messages.web_page_error(address) from None
    return ZipVolume(_downloaded(LooseFiles(web), address), name_encoding)


def _downloaded(files: LooseFiles, address: Address) -> Blob:
    if (data := files.read(address)) is None:
        raise NotFoundError(f"{address}: the server answered 404: there is no such file")
    return BytesBlob(str(address), data)
