"""Tilesets: read once for all maps, and numbered by each."""

import bisect
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats import tile_map
from streamer.formats.tile_map import TILE_ID
from streamer.tools.importers.tiled import collisions, documents
from streamer.tools.importers.tiled.classes import Classes
from streamer.tools.importers.tiled.images import Images
from streamer.tools.importers.tiled.references import References
from streamer.tools.importers.tiled.schema import Point, Tile, Tileset, TilesetUse


class Art(Struct, frozen=True, eq=False):
    """A tileset, whatever its gids."""

    written: Tileset
    tiles: dict[int, Tile]
    described: tile_map.Tileset
    count: int
    sizes: dict[int, tuple[int, int]]
    """Of the tiles that have their own images."""

    def size_of(self, number: int) -> tuple[int, int] | None:
        """None if it has no image."""
        return self.sizes.get(number, self.described.tile_size if self.described.image else None)


class Library:
    """What the maps of one import share."""

    def __init__(self, references: References, classes: Classes, warn: Callable[[str], None]) -> None:
        self.references, self.classes, self.warn = references, classes, warn
        self.images = Images(references, warn)
        self._external: dict[Path, Art] = {}
        self._embedded: dict[bytes, Art] = {}

    def external(self, file: Path) -> Art:
        if file not in self._external:
            written = documents.read(file, "tileset")
            with documents.blaming(file):
                self._external[file] = self._read(written, file, file.stem.encode(errors="replace").decode())
        return self._external[file]

    def embedded(self, written: dict[str, Any], file: Path) -> Art:
        """Maps that embed the same tileset share one."""
        art = self._read(written, file, None)
        return self._embedded.setdefault(msgspec.json.encode([art.described, art.written.objectalignment]), art)

    def _read(self, written: dict[str, Any], file: Path, source: str | None) -> Art:
        tileset = documents.checked(written | {"tiles": _listed_tiles(written)}, Tileset)
        if tileset.image == "":
            self.warn(f'the image of the tileset "{tileset.name}" is not a file; its tiles will be plain colours')
        offset = tileset.tileoffset or Point()
        image = self.images.named(file, tileset.image, tileset.transparentcolor)
        described = tile_map.Tileset(
            name=tileset.name,
            first_gid=0,
            tile_size=(tileset.tilewidth, tileset.tileheight),
            margin=tileset.margin,
            spacing=tileset.spacing,
            offset=(offset.x, offset.y),
            fits_grid=tileset.tilerendersize == "grid",
            image=image,
            properties=self.classes.defaults(tileset.kind, "tileset") | self.classes.values_of(tileset.properties),
            tiles={tile.id: self._describe(tile, tileset, file) for tile in tileset.tiles},
            keeps_aspect=tileset.fillmode == "preserve-aspect-fit",
            source=source or f"{tileset.name}:{image.path.rpartition('/')[2] if image else ''}",
        )
        in_sheet = math.prod(described.grid_of(self.images.sizes[image.path])) if image else 0
        count = max(tileset.tilecount, in_sheet, max(described.tiles, default=0) + 1)
        sizes = {number: size for number, tile in described.tiles.items() if (size := self._size_of(tile))}
        return Art(tileset, {tile.id: tile for tile in tileset.tiles}, described, count, sizes)

    def _describe(self, tile: Tile, tileset: Tileset, file: Path) -> tile_map.Tile:
        kind = tile.kind or tile.type
        described = tile_map.Tile(
            kind=kind,
            properties=self.classes.defaults(kind, "tile") | self.classes.values_of(tile.properties),
            image=self.images.named(file, tile.image),
            area=(tile.x, tile.y, tile.width, tile.height),
            animation=[(frame.tileid, frame.duration) for frame in tile.animation],
        )
        _, height = self._size_of(described) or (0, tileset.tileheight)
        return replace(described, shapes=list(collisions.shapes_of(tile, height, tileset, self.classes, self.warn)))

    def _size_of(self, tile: tile_map.Tile) -> tuple[int, int] | None:
        if tile.image is None:
            return None
        (left, top, width, height), whole = tile.area, self.images.sizes[tile.image.path]
        size = min(width or whole[0], whole[0] - left), min(height or whole[1], whole[1] - top)
        return size if min(size) > 0 else None


class Artwork:
    """One map's tilesets."""

    def __init__(self, tilesets: Sequence[dict[str, Any]], file: Path, library: Library) -> None:
        self._library = library
        self.uses: list[tuple[int, Art]] = []
        """Each after its first gid, and in their order."""
        for number, written in enumerate(tilesets, 1):
            with documents.blaming(f"tileset {number}"):
                use = documents.checked(written, TilesetUse)
                if use.source:
                    self.uses.append((use.firstgid, library.external(library.references.resolve(file, use.source))))
                else:
                    self.uses.append((use.firstgid, library.embedded(written, file)))
        self.uses.sort(key=lambda use: use[0])

    def find(self, gid: int) -> tuple[Art | None, int]:
        """A gid's tileset, and the tile's number in it."""
        if not (place := bisect.bisect_right(self.uses, gid & TILE_ID, key=lambda use: use[0])):
            return None, 0
        first_gid, art = self.uses[place - 1]
        return art, (gid & TILE_ID) - first_gid

    def gid_in_map(self, gid: int, use: TilesetUse, template: Path) -> int:
        """A template numbers tiles by its own tileset, which the map has under another number, or not at all."""
        if use.source is None or gid & TILE_ID < use.firstgid:
            raise ValueError(f"its tile {gid} is not in an external tileset")
        art = self._library.external(self._library.references.resolve(template, use.source))
        if (first_gid := next((first for first, each in self.uses if each is art), None)) is None:
            self.uses.append((first_gid := self._first_free_gid(), art))
        return gid - use.firstgid + first_gid

    def _first_free_gid(self) -> int:
        if not self.uses:
            return 1
        first_gid, last = self.uses[-1]
        # Old files give no count of their tiles, so leave more room than a sheet can fill.
        return first_gid + max(last.written.tilecount or 2**20, last.count)


def _listed_tiles(tileset: dict[str, Any]) -> Any:
    """Before Tiled 1.2, JSON had the tiles by number, and their properties apart."""
    tiles = tileset.get("tiles", {})
    if not isinstance(tiles, dict):
        return tiles
    tiles, properties = (
        documents.checked(each, dict[str, dict[str, Any]]) for each in (tiles, tileset.get("tileproperties", {}))
    )
    return [tiles.get(key, {}) | {"id": key, "properties": properties.get(key, {})} for key in tiles | properties]
