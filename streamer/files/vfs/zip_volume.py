"""A zip or pk3 as a read-only volume."""

import io
import logging
import struct
import zipfile
import zlib
from functools import partial

from streamer.errors import CorruptDataError, InvalidInputError, StreamerError
from streamer.files.storage.blobs import Blob, BlobStream
from streamer.files.vfs.volume import Entry, Volume, twins_error
from streamer.files.vfs.zip_member import ZipMember
from streamer.model import paths

_UTF8_FLAG = 1 << 11
_EXTRA = struct.Struct("<HH")
_UNICODE_PATH = 0x7075

_log = logging.getLogger("streamer")


class ZipVolume(Volume):
    def __init__(self, blob: Blob, name_encoding: str | None) -> None:
        self.name = blob.name
        self._blob = blob
        self._files: dict[str, tuple[str, zipfile.ZipInfo]] = {}
        self._twins: dict[str, str] = {}
        self._folders: dict[str, dict[str, str]] = {"": {}}
        for info in _directory(blob):
            name = _name_of(info, name_encoding or "utf-8", self.name)
            try:
                self._add(paths.clean(name), None if name.endswith(("/", "\\")) else info)
            except InvalidInputError as error:
                _log.warning("%s: left out an entry: %r", self.name, str(error))

    def find(self, path: str) -> Entry | None:
        folded = paths.fold(path)
        if folded not in self._files:
            return None
        stored, info = self._files[folded]
        if folded in self._twins:
            raise twins_error(self.name, self._twins[folded], stored)
        location = f"{self.name}/{stored}"
        opening = partial(ZipMember, self._blob, info, location)
        return Entry(stored, location, info.file_size, info.compress_size, (info.CRC, info.file_size), opening)

    def listdir(self, path: str) -> list[str] | None:
        names = self._folders.get(paths.fold(path))
        for folded in self._twins.keys() & {paths.join(paths.fold(path), name) for name in names or ()}:
            self.find(folded)
        return None if names is None else list(names.values())

    def close(self) -> None:
        self._blob.close()

    def _add(self, path: str, info: zipfile.ZipInfo | None) -> None:
        folded = paths.fold(path)
        if info is None:
            self._folders.setdefault(folded, {})
        elif path:
            if folded in self._files and self._files[folded][0] != path:
                self._twins[folded] = self._files[folded][0]
            self._files[folded] = path, info  # Appending to a zip is how tools replace a file, so the last one wins.
        while path:  # Many zips have no entries for their folders.
            path, _, name = path.rpartition("/")
            siblings = self._folders.setdefault(paths.fold(path), {})
            if paths.fold(name) in siblings:
                break
            siblings[paths.fold(name)] = name


def _directory(blob: Blob) -> list[zipfile.ZipInfo]:
    stream = BlobStream(blob, closes_blob=False)
    try:
        with zipfile.ZipFile(io.BufferedReader(stream)) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error, OverflowError) as error:
        # zipfile calls any failure to read "not a zip file".
        if isinstance(cause := error.__context__, StreamerError) and not isinstance(cause, InvalidInputError):
            raise cause from None
        raise CorruptDataError(f"{blob.name}: damaged, or neither a pack nor a zip: {error}") from None


def _name_of(info: zipfile.ZipInfo, encoding: str, archive: str) -> str:
    if info.flag_bits & _UTF8_FLAG:
        return info.orig_filename
    raw = info.orig_filename.encode("cp437")  # Which is how zipfile decoded it, and loses nothing.
    extra = info.extra
    while len(extra) >= _EXTRA.size:
        kind, length = _EXTRA.unpack_from(extra)
        field, extra = extra[_EXTRA.size : _EXTRA.size + length], extra[_EXTRA.size + length :]
        # WinZip keeps the true name here. The CRC shows that no other tool has renamed the entry since.
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(raw)) and field[5:]:
            raw, encoding = field[5:], "utf-8"
            break
    try:
        return raw.decode(encoding)
    except UnicodeError:
        raise InvalidInputError(
            f"{archive}: the name {raw!r} is not {encoding}, and the zip does not say which encoding it is; "
            'mount it with name_encoding, such as "cp437", "cp866", "gbk" or "shift_jis"'
        ) from None
