"""What a URL mounts as: a pack read by ranges, a zip downloaded whole, or a folder of loose files."""

import threading
from collections.abc import Sequence
from functools import partial

from streamer.errors import NetworkError, NotFoundError, StreamerError
from streamer.files.net import messages, remote_pack
from streamer.files.net.addresses import Address
from streamer.files.net.loose_files import LooseFiles
from streamer.files.net.messages import Forbidden, Silence
from streamer.files.net.web import Web
from streamer.files.storage.blobs import Blob, BytesBlob
from streamer.files.vfs.pack_volume import PackVolume
from streamer.files.vfs.volume import Entry, Volume, is_archive
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats import manifest, segments
from streamer.model import limits


class WebPack(PackVolume):
    is_remote = True

    def __init__(self, web: Web, address: Address, key: bytes | None) -> None:
        reader, self.remote = remote_pack.open_pack(web, address, key)
        super().__init__(reader, key)

    def prefetch(self, paths: Sequence[str], *, contents: bool) -> None:
        self.reader.prefetch(paths, contents=contents)

    def keep(self, path: str) -> None:
        if (record := self.reader.find(self.reader.snapshot(), path)) is not None and record.size_bytes:
            self.remote.keep([*self.reader.table(record), segments.head_of(record, self.reader.cipher, path)])


class WebZip(ZipVolume):
    def __init__(self, web: Web, address: Address, name_encoding: str | None) -> None:
        self._download = LooseFiles(web, str(address))
        super().__init__(_downloaded(self._download, address), name_encoding)


class WebFolder(Volume):
    """Files are fetched as spelled, and cannot be listed. A 403 finds nothing; who needs the file asks `refusal`."""

    is_remote = True

    def __init__(self, web: Web, address: Address, key: bytes | None, name_encoding: str | None) -> None:
        self.name = str(address)
        self._address = address
        self._keeper = web.keeper
        self._files = LooseFiles(web, self.name)
        self._open_archive = partial(_open_archive, web, key=key, name_encoding=name_encoding)
        self._lock = threading.Lock()
        self._archives: dict[str, Volume] = {}

    def find(self, path: str, limit_bytes: int = limits.DOWNLOAD_BYTES) -> Entry | None:
        address = self._address.below(path)
        if not (
            copy := self._files.find(address, limits.MANIFEST_BYTES if path == manifest.PATH else limit_bytes)
        ).exists:
            return None
        return Entry(path, str(address), copy.size_bytes, copy.size_bytes, copy.digest, partial(self._open, address))

    def refusal(self, path: str) -> StreamerError | None:
        address = self._address.below(path)
        return messages.forbidden_error(address) if self._files.is_forbidden(address) else None

    def listdir(self, path: str) -> list[str] | None:
        return None

    def prefetch(self, paths: Sequence[str], *, contents: bool) -> None:
        if contents:
            self._files.refresh(list(map(self._address.below, paths)))

    def keep(self, path: str) -> None:
        self._files.keep(self._address.below(path))
        self._keeper.check()
        if refusal := self.refusal(path):
            raise refusal

    def archive(self, path: str) -> Volume | None:
        with self._lock:
            if path not in self._archives:
                try:
                    self._archives[path] = self._open_archive(self._address.below(path))
                except (NotFoundError, Forbidden):
                    return None
            return self._archives[path]

    def close(self) -> None:
        for volume in list(self._archives.values()):
            volume.close()
        self._keeper.remove(self._files)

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
            if other.start.startswith(remote_pack.ZIP_START):
                return WebZip(web, address, name_encoding)
        except Silence:
            raise
        except NetworkError:
            pass  # Hosts refuse to list folders in many ways. If the fault is real, the first file will report it.
    return WebFolder(web, address, key, name_encoding)


def _open_archive(web: Web, address: Address, key: bytes | None, name_encoding: str | None) -> Volume:
    try:
        if address.path.lower().endswith(".pak"):
            return WebPack(web, address, key)
    except remote_pack.NotAPack as other:
        if other.status == 404:
            raise _not_found(address) from None
    return WebZip(web, address, name_encoding)


def _downloaded(files: LooseFiles, address: Address) -> Blob:
    if (data := files.read(address)) is None:
        raise messages.forbidden_error(address) if files.is_forbidden(address) else _not_found(address)
    return BytesBlob(str(address), data)


def _not_found(address: Address) -> NotFoundError:
    return NotFoundError(f"{address}: the server answered 404: there is no such file")
