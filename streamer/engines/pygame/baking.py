"""Gids to surfaces.

SDL keeps the state of a blit in its source surface, so two threads must never draw from the same one. Tilesets are
therefore kept as read-only arrays, and each bake makes the few small surfaces that it needs. Nothing takes a lock.
"""

import bisect
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import pygame
from msgspec import Struct

from streamer.errors import CorruptDataError, LimitError
from streamer.files.vfs.files import Files
from streamer.formats.tile_map import (
    FLIP_DIAGONAL,
    FLIP_X,
    FLIP_Y,
    TILE_ID,
    Image,
    Index,
    Layer,
    Object,
    Pair,
    Rgba,
    Tileset,
)
from streamer.model import limits, paths
from streamer.model.chunks import Chunk
from streamer.model.grid import Array

_SURFACE_PIXELS = 2**26
_WHITE = (255, 255, 255, 255)


class Baked(Struct, frozen=True):
    """A picture, and the place of its top left among the map's pixels."""

    surface: pygame.Surface
    left: int
    top: int

    @property
    def nbytes(self) -> int:
        return self.surface.get_pitch() * self.surface.get_height()


class Baker:
    """Any thread may call it."""

    def __init__(self, index: Index, files: Files) -> None:
        self._index = index
        self._first_gids = [tileset.first_gid for tileset in index.tilesets]
        files.prefetch(paths.file_path(image.path) for image in index.images())
        self._pixels = {image: _load(image, files) for image in index.images()}

    def find(self, gid: int) -> tuple[Tileset | None, int]:
        """A gid's tileset, and the tile's number in it."""
        if not (place := bisect.bisect_right(self._first_gids, gid & TILE_ID)):
            return None, 0
        tileset = self._index.tilesets[place - 1]
        return tileset, (gid & TILE_ID) - tileset.first_gid

    def chunk(self, layer: Layer, chunk: Chunk) -> Baked | None:
        """Just large enough for its tiles, those that stick out of the chunk included. None if it has none."""
        rows, columns = np.nonzero(chunk.data)
        if not len(rows):
            return None
        gids, which = np.unique(chunk.data[rows, columns], return_inverse=True)
        _checked_size((self._index.tile_size[0] * len(gids), self._index.tile_size[1]))  # Before any is made.
        tiles, offsets = zip(*(self._tile(gid, on_grid=True) for gid in gids.tolist()), strict=True)
        sizes = np.array([tile.get_size() for tile in tiles])[which]
        x, y = self._index.projection.box_of(columns + round(chunk.origin[0]), rows + round(chunk.origin[1]))
        places = np.floor(np.column_stack([x, y]) + np.array(offsets)[which] + layer.offset).astype(np.int64)
        places[:, 1] += self._index.tile_size[1] - sizes[:, 1]  # A tall tile stands on the foot of its box.
        corner = places.min(axis=0)
        surface = pygame.Surface(_checked_size((places + sizes).max(axis=0) - corner), pygame.SRCALPHA, 32)
        order = np.lexsort(self.precedence(x, y)[::-1])
        surface.fblits(
            zip(map(tiles.__getitem__, which[order].tolist()), (places[order] - corner).tolist(), strict=True)
        )
        return Baked(_tinted(surface, layer.tint), *corner.tolist())

    def precedence(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Sorts tiles, or chunks, into the order in which Tiled draws them."""
        order = self._index.render_order
        return -y if order.endswith("up") else y, -x if order.startswith("left") else x

    def sprite(self, layer: Layer, facts: Object, degrees: float) -> Baked:
        """A tile object, placed as if its position were pixel (0, 0). It turns clockwise about that position."""
        tile, offset = self._tile(facts.gid, on_grid=False)
        natural = pygame.Vector2(tile.get_size())
        wanted = pygame.Vector2(
            [abs(n * px) or own for n, px, own in zip(facts.size, self._index.tile_size, natural, strict=True)]
        )
        surface = pygame.transform.scale(tile, _checked_size(wanted))
        shares = pygame.Vector2(0.5) - facts.anchor + pygame.Vector2(offset).elementwise() / natural
        middle = shares.elementwise() * wanted
        if degrees:
            _checked_size([wanted.length()] * 2)
            surface, middle = pygame.transform.rotate(surface, -degrees), middle.rotate(degrees)
        left, top = middle - pygame.Vector2(surface.get_size()) / 2
        tint = *layer.tint[:3], round(layer.tint[3] * facts.opacity)
        return Baked(_tinted(surface, tint), round(left), round(top))

    def backdrop(self, layer: Layer, image: Image) -> Baked:
        surface = _tinted(_surface(self._pixels[image]), layer.tint)
        return Baked(surface, round(layer.offset[0]), round(layer.offset[1]))

    def _tile(self, gid: int, *, on_grid: bool) -> tuple[pygame.Surface, Pair]:
        tileset, number = self.find(gid)
        pixels = None if tileset is None else self._cut(tileset, number)
        if tileset is None or pixels is None or not pixels.size:
            return self._stand_in(gid), (0, 0)
        if gid & FLIP_DIAGONAL:  # Tiled applies this one first.
            pixels = pixels.swapaxes(0, 1)
        tile = _surface(pixels[:: -1 if gid & FLIP_Y else 1, :: -1 if gid & FLIP_X else 1])
        if on_grid and tileset.fits_grid:
            tile = pygame.transform.scale(tile, self._index.tile_size)
        return tile, tileset.offset

    def _cut(self, tileset: Tileset, number: int) -> Array | None:
        if (tile := tileset.tiles.get(number)) and tile.image:
            left, top, width, height = tile.area
            return self._pixels[tile.image][top:, left:][: height or None, : width or None]
        if tileset.image is None:
            return None
        sheet, (width, height) = self._pixels[tileset.image], tileset.tile_size
        # As in Tiled, the image decides how many columns there are, whatever the file said when it was saved.
        columns = (sheet.shape[1] - tileset.margin + tileset.spacing) // (width + tileset.spacing)
        row, column = divmod(number, max(columns, 1))
        left, top = (
            tileset.margin + column * (width + tileset.spacing),
            tileset.margin + row * (height + tileset.spacing),
        )
        return sheet[top : top + height, left : left + width]

    def _stand_in(self, gid: int) -> pygame.Surface:
        """A plain colour for a tile with no image, so that the map can still be read."""
        tile = pygame.Surface(_checked_size(self._index.tile_size), pygame.SRCALPHA, 32)
        tile.fill(pygame.Color.from_hsva((gid & TILE_ID) * 137.5 % 360, 45, 75, 100))
        return tile


def _load(image: Image, files: Files) -> Array:
    """As blue, green, red and alpha, which SDL blits fastest."""
    data = files.read(paths.file_path(image.path), limits.ASSET_BYTES)
    try:
        rgba = np.array(PIL.Image.open(io.BytesIO(data)).convert("RGBA"))
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        raise CorruptDataError(f"{files.name}: {image.path} cannot be read as an image; import the map again") from None
    if image.transparent:
        rgba[(rgba[..., :3] == image.transparent).all(axis=2)] = 0
    return np.ascontiguousarray(rgba[..., [2, 1, 0, 3]])


def _surface(pixels: Array) -> pygame.Surface:
    return pygame.image.frombytes(pixels.tobytes(), (pixels.shape[1], pixels.shape[0]), "BGRA")


def _tinted(surface: pygame.Surface, tint: Rgba) -> pygame.Surface:
    if tint != _WHITE:
        surface.fill(tint, special_flags=pygame.BLEND_RGBA_MULT)
    return surface


def _checked_size(size: Sequence[float] | Array | pygame.Vector2) -> tuple[int, int]:
    width, height = (max(1, round(float(each))) for each in size)
    if width * height > _SURFACE_PIXELS:
        raise LimitError(f"a picture of {width:,}×{height:,} pixels is past the limit of {_SURFACE_PIXELS:,} pixels")
    return width, height
