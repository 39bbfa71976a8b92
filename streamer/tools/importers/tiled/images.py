"""The images that come into the world with the maps."""

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.formats import tile_map
from streamer.model import paths
from streamer.tools.importers.names import portable
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.references import References
from streamer.tools.importers.tiled.schema import rgba

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TGA", "TIFF")


class Images:
    def __init__(self, references: References, warn: Callable[[str], None]) -> None:
        self.files: dict[str, bytes] = {}
        self.sizes: dict[str, tuple[int, int]] = {}
        """Both are by path in the world."""
        self._references, self._warn = references, warn
        self._paths: dict[Path | str, str | None] = {}
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = {}

    def named(self, file: Path, reference: str | None, transparent: str | None = None) -> tile_map.Image | None:
        """Brings an image in, once however often it is named."""
        if not reference:
            return None
        source = reference if reference.startswith("data:") else self._references.resolve(file, reference)
        if source not in self._paths:
            self._paths[source] = self._from_file(source) if isinstance(source, Path) else self._embedded(source, file)
        path = self._paths[source]
        return tile_map.Image(path, rgba(transparent)[:3] if transparent else None) if path else None

    def _from_file(self, location: Path) -> str | None:
        if not disk.is_file(location):
            self._warn(f"the image {location} was not found; put it there and import again")
            return None
        data = read_whole(disk.File.open(location), documents.FILE_BYTES)
        return self._bring_in(data, location.name, f"the image {location}")

    def _embedded(self, url: str, file: Path) -> str | None:
        return self._bring_in(base64.b64decode(url.partition(",")[2]), "embedded", f"an image inside {file}")

    def _bring_in(self, data: bytes, name: str, subject: str) -> str | None:
        # A map can name any file on the disk, and only pictures should end up in a pack that is shipped.
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                (image := Image.open(io.BytesIO(data), formats=_FORMATS)).load()
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            self._warn(f"{subject} was left out: it has over {Image.MAX_IMAGE_PIXELS:,} pixels")
            return None
        except (OSError, ValueError, SyntaxError):
            self._warn(f"{subject} was left out: it is damaged, or none of {', '.join(_FORMATS)}")
            return None
        name = portable(name)
        numbers = self._numbers.setdefault(name, itertools.count(1))
        choices = (f"{tile_map.FOLDER}/images/{f'{number}-' if number > 1 else ''}{name}" for number in numbers)
        path = next(each for each in choices if paths.fold(each) not in self._taken)
        self._taken.add(paths.fold(path))
        self.files[path], self.sizes[path] = data, image.size
        return path
