"""A map's tilesets, and the images that come into the world with them."""

import io
import itertools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from PIL import Image

from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.formats import tile_map
from streamer.formats.tile_map import FOLDER, TILE_ID
from streamer.model import paths
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.schema import Map, Point, Tile, Tileset, TilesetUse, rgba

_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TGA", "TIFF")


class _Entry(Struct, frozen=True):
    first_gid: int
    tileset: Tileset
    tiles: dict[int, Tile]
    file: Path
    """The file that it is written in, which its images count from."""


class Artwork:
    def __init__(self, tiled: Map, file: Path, warn: Callable[[str], None]) -> None:
        self.files: dict[str, bytes] = {}
        """The images, by their paths in the world."""
        self._is_isometric = tiled.orientation == "isometric"
        self._warn = warn
        self._images: dict[Path, str | None] = {}
        self._taken: set[str] = set()
        self._entries: list[_Entry] = []
        for number, written in enumerate(tiled.tilesets, 1):
            with documents.blaming(f"tileset {number}"):
                use = documents.checked(written, TilesetUse)
                if use.source is None:
                    self._add(use.firstgid, written, file)
                else:
                    self._add_file(use.firstgid, documents.referred_to(file, use.source))

    def gid_in_map(self, gid: int, use: TilesetUse, template: Path) -> int:
        """A template numbers tiles by its own tileset, which the map has under another number, or not at all."""
        if use.source is None or gid & TILE_ID < use.firstgid:
            raise ValueError(f"its tile {gid} is not in an external tileset")
        file = documents.referred_to(template, use.source)
        entry = next((each for each in self._entries if each.file == file), None)
        return gid - use.firstgid + (entry or self._add_file(self._first_free_gid(), file)).first_gid

    def tile(self, gid: int) -> Tile | None:
        entry = self._entry_of(gid)
        return entry.tiles.get((gid & TILE_ID) - entry.first_gid) if entry else None

    def anchor(self, gid: int) -> tile_map.Pair:
        """Where in its picture a tile object's position lies, as shares of its width and height."""
        entry = self._entry_of(gid)
        alignment: str = entry.tileset.objectalignment if entry else "unspecified"
        if alignment == "unspecified":
            alignment = "bottom" if self._is_isometric else "bottomleft"
        return (
            0 if "left" in alignment else 1 if "right" in alignment else 0.5,
            0 if "top" in alignment else 1 if "bottom" in alignment else 0.5,
        )

    def tilesets(self) -> list[tile_map.Tileset]:
        return [self._describe(entry) for entry in self._entries]

    def image(self, file: Path, reference: str | None, transparent: str | None) -> tile_map.Image | None:
        """Brings an image in, once however often it is named."""
        if not reference:
            return None
        location = documents.referred_to(file, reference)
        if location not in self._images:
            self._images[location] = self._bring_in(location)
        path = self._images[location]
        return tile_map.Image(path, rgba(transparent)[:3] if transparent else None) if path else None

    def _add_file(self, first_gid: int, file: Path) -> _Entry:
        written = documents.read(file, "tileset")
        with documents.blaming(file):
            return self._add(first_gid, written, file)

    def _add(self, first_gid: int, written: dict[str, Any], file: Path) -> _Entry:
        tileset = documents.checked(written, Tileset)
        if tileset.image == "":
            self._warn(f'the image of the tileset "{tileset.name}" is not a file; its tiles will be plain colours')
        self._entries.append(entry := _Entry(first_gid, tileset, {tile.id: tile for tile in tileset.tiles}, file))
        self._entries.sort(key=lambda each: each.first_gid)
        return entry

    def _entry_of(self, gid: int) -> _Entry | None:
        return next((each for each in reversed(self._entries) if each.first_gid <= gid & TILE_ID), None)

    def _first_free_gid(self) -> int:
        if not self._entries:
            return 1
        last = self._entries[-1]
        # Old files give no count of their tiles, so leave more room than a sheet can fill.
        return last.first_gid + max(last.tileset.tilecount or 2**20, max(last.tiles, default=0) + 1)

    def _describe(self, entry: _Entry) -> tile_map.Tileset:
        tileset, offset = entry.tileset, entry.tileset.tileoffset or Point()
        return tile_map.Tileset(
            name=tileset.name,
            first_gid=entry.first_gid,
            tile_size=(tileset.tilewidth, tileset.tileheight),
            margin=tileset.margin,
            spacing=tileset.spacing,
            offset=(offset.x, offset.y),
            fits_grid=tileset.tilerendersize == "grid",
            image=self.image(entry.file, tileset.image, tileset.transparentcolor),
            properties=documents.values_of(tileset.properties),
            tiles={tile.id: self._describe_tile(tile, entry.file) for tile in tileset.tiles},
        )

    def _describe_tile(self, tile: Tile, file: Path) -> tile_map.Tile:
        return tile_map.Tile(
            kind=tile.kind or tile.type,
            properties=documents.values_of(tile.properties),
            image=self.image(file, tile.image, None),
            area=(tile.x, tile.y, tile.width, tile.height),
            animation=[(frame.tileid, frame.duration) for frame in tile.animation],
        )

    def _bring_in(self, location: Path) -> str | None:
        if not disk.is_file(location):
            self._warn(f"the image {location} was not found; put it there and import again")
            return None
        data = read_whole(disk.File.open(location), documents.FILE_BYTES)
        # A map can name any file on the disk, and only pictures should end up in a pack that is shipped.
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS).load()
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            self._warn(f"the image {location} was left out: it has over {Image.MAX_IMAGE_PIXELS:,} pixels")
            return None
        except (OSError, ValueError, SyntaxError):
            self._warn(f"the image {location} was left out: it is damaged, or none of {', '.join(_IMAGE_FORMATS)}")
            return None
        name = portable(location.name)
        choices = (f"{FOLDER}/images/{f'{number}-' if number > 1 else ''}{name}" for number in itertools.count(1))
        path = next(each for each in choices if paths.fold(each) not in self._taken)
        self._taken.add(paths.fold(path))
        self.files[path] = data
        return path


def portable(name: str) -> str:
    """A file name that every system and locale takes, and that a build does not leave out as hidden."""
    return re.sub(r"^\.|\.$|[^\w.-]|^(?=(con|prn|aux|nul|com\d|lpt\d)\b)", "_", name[-60:], flags=re.I | re.ASCII)
