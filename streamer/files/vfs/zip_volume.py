"""A zip or pk3 as a read-only volume."""

import io
import logging
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from streamer.errors import CorruptDataError, InvalidInputError, LimitError, StreamerError
from streamer.files.storage.blobs import Blob, BlobStream
from streamer.files.vfs import zip_links
from streamer.files.vfs.volume import Entry, Volume, twins_error
from streamer.files.vfs.zip_links import BrokenLink
from streamer.files.vfs.zip_member import ZipMember
from streamer.formats import lfs
from streamer.model import limits, paths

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
        self.left_out: list[str] = []
        for info in _directory(blob):
            name = _name_of(info, name_encoding or "utf-8", self.name)
            is_folder = name.endswith(("/", "\\")) or (zip_links.kind_of(info) == stat.S_IFDIR and not info.file_size)
            try:
                self._add(paths.clean(name), None if is_folder else info)
            except InvalidInputError as error:
                self._leave_out(f"{self.name}: {error}")
        self._targets: dict[str, str] = {}
        """What each link holds, by its folded path."""
        self._read_links(name_encoding or "utf-8")

    def find(self, path: str) -> Entry | None:
        if (folded := self.identity(path)) not in self._files:
            return None
        stored, info = self._files[folded]
        if folded in self._twins:
            raise twins_error(self.name, self._twins[folded], stored)
        location = f"{self.name}/{stored}"
        opening = partial(ZipMember, self._blob, info, location)
        spelled = self._spelled(path) if self._targets and folded != paths.fold(path) else stored
        return Entry(spelled, location, info.file_size, info.compress_size, (info.CRC, info.file_size), opening)

    def listdir(self, path: str) -> list[str] | None:
        names = self._folders.get(folder := self.identity(path))
        for folded in self._twins.keys() & {paths.join(folder, name) for name in names or ()}:
            self.find(folded)
        return None if names is None else list(names.values())

    def folders_in(self, path: str) -> list[str]:
        """Links to folders do not count."""
        folded = paths.fold(path)
        return [name for each, name in self._folders[folded].items() if paths.join(folded, each) in self._folders]

    def files_in(self, path: str) -> list[str]:
        folded = paths.fold(path)
        return [name for each, name in self._folders[folded].items() if paths.join(folded, each) in self._files]

    def identity(self, folder: str) -> str:
        try:
            return zip_links.followed(paths.fold(folder), self._targets) if self._targets else paths.fold(folder)
        except BrokenLink as how:
            raise InvalidInputError(f'{self.name}: "{folder}" is a link that {how}') from None

    def walk(self, skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
        """A few links to folders can make billions of paths."""
        budget = iter(range(limits.ZIP_BOMB_RATIO * (len(self._files) + len(self._folders))))

        def counted(path: str) -> bool:
            if next(budget, None) is None:
                raise LimitError(
                    f"{self.name}: its links multiply it over {limits.ZIP_BOMB_RATIO} times, like a zip bomb"
                )
            return skip(path)

        return super().walk(counted)

    def close(self) -> None:
        self._blob.close()

    def _read_links(self, encoding: str) -> None:
        for folded, (stored, info) in self._files.items():
            if zip_links.kind_of(info) == stat.S_IFLNK:
                held = ZipMember(self._blob, info, f"{self.name}/{stored}").read(0, limits.NAME_CHARACTERS)
                self._targets[folded] = held.decode("utf-8" if info.flag_bits & _UTF8_FLAG else encoding, "replace")
        for folded in self._targets:
            try:
                if (
                    target := self.identity(stored := self._files[folded][0])
                ) in self._files or target in self._folders:
                    continue
                self._leave_out(f'{self.name}: "{stored}" is a link that leads to nothing')
            except InvalidInputError as error:
                self._leave_out(str(error))
            parent, _, name = folded.rpartition("/")
            del self._folders[parent][name]

    def _spelled(self, path: str) -> str:
        spelled = ""
        for name in path.split("/"):
            spelled = paths.join(spelled, self._folders.get(self.identity(spelled), {}).get(paths.fold(name), name))
        return spelled

    def _leave_out(self, problem: str) -> None:
        self.left_out.append(warning := f"{problem}; it is left out")
        _log.warning("%r", warning)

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
        lfs.checked(blob.read(0, lfs.POINTER_BYTES), blob.name)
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
