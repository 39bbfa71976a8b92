"""A glTF file on a disk, and the files around it that it may name."""

import io
import posixpath
import warnings
from pathlib import Path

from PIL import Image

from streamer.errors import InvalidInputError, NotFoundError
from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.files.vfs.folder import Folder
from streamer.formats import lfs
from streamer.model import limits, paths

_FOLDERS_ABOVE = 2
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TGA")


class Source:
    """Whatever it reads ends up in a pack that is shipped, and any bytes can pass for a buffer. So only images may lie
    outside the file's own folder."""

    def __init__(self, file: Path) -> None:
        self.path = str(file)
        self.data = lfs.checked(read_whole(disk.File.open(file), limits.MODEL_BYTES), "it")
        own = file.absolute().parent.resolve()
        self._folders = [Folder(each) for each in (own, *own.parents[:_FOLDERS_ABOVE])]

    def read(self, relative_path: str) -> bytes:
        parts = posixpath.normpath(relative_path.replace("\\", "/")).split("/")
        if (climbs := parts.count("..")) >= len(self._folders) or not parts[0]:
            raise InvalidInputError(f'it names "{relative_path}", which is too far from its folder; export it as .glb')
        entry = self._folders[climbs].find(paths.file_path("/".join(parts[climbs:])))
        if entry is None:
            raise NotFoundError(f'it names "{relative_path}", which was not found')
        data = lfs.checked(read_whole(entry.open(), limits.MODEL_BYTES), entry.location)
        if climbs and image_suffix(data) is None:
            raise InvalidInputError(f'it names "{relative_path}", but only images may lie outside its folder')
        return data


def image_suffix(data: bytes) -> str | None:
    """None if it is no image."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image:
            image.verify()
            return ".jpg" if image.format in ("JPEG", "MPO") else f".{image.format}".lower()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
