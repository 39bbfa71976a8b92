"""Gids to surfaces, cut, scaled, flipped and turned as Tiled does it.

SDL keeps the state of a blit in its source surface, so two threads must never draw from the same one. Tilesets are
therefore kept as read-only arrays, and each caller gets a surface of its own. Nothing takes a lock.
"""

import bisect
import io
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import PIL.Image
import pygame
from msgspec import Struct
from pygame import Vector2

from streamer.errors import CorruptDataError, LimitError
from streamer.files.vfs.files import Files
from streamer.formats.tile_map import (
    FLIP_DIAGONAL,
    FLIP_X,
    FLIP_Y,
    TILE_ID,
    TURN_120,
    Image,
    Index,
    Object,
    Pair,
    Rgba,
    Tile,
    Tileset,
)
from streamer.model import limits, paths
from streamer.model.grid import Array

_SURFACE_PIXELS = 2**26
_EXPECTED_SIDE = 512
"""A game may put any tile on a layer. One that is longer than this, and that the map puts on none, is a backdrop."""
_WHITE = (255, 255, 255, 255)


class Picture(Struct, frozen=True):
    """A surface, and the place of its top left."""

    surface: pygame.Surface
    left: int
    top: int


class _Pose(Struct):
    """Pixels in the plane: where their middle lies, and the steps from one to the next across and down."""

    pixels: Array
    middle: Vector2
    across: Vector2
    down: Vector2

    def placed(self, points: Sequence[Pair]) -> list[Pair]:
        """Points that count from the top left of the pixels."""
        columns, rows = _size_of(self.pixels)
        moved = (self.middle + self.across * (u - columns / 2) + self.down * (v - rows / 2) for u, v in points)
        return [(point.x, point.y) for point in moved]


class Tilesets:
    """Any thread may call it."""

    def __init__(self, index: Index, files: Files) -> None:
        self._index = index
        self._first_gids = [tileset.first_gid for tileset in index.tilesets]
        files.prefetch(paths.file_path(image.path) for image in index.images())
        self._pixels = {image: _load(image, files) for image in index.images()}
        self.described = {
            tileset.first_gid + number: tile
            for tileset in index.tilesets
            for number, tile in tileset.tiles.items()
            if self.find(tileset.first_gid + number)[0] is tileset
        }
        """By gid, less its flips: the tiles of which the index has more to say."""
        self._frame_ends = {gid: _ends_of(tile) for gid, tile in self.described.items() if tile.animation[1:]}

    def is_animated(self, gid: int) -> bool:
        return gid & TILE_ID in self._frame_ends

    def frame_at(self, gid: int, time_ms: float) -> int:
        """As in Tiled, a frame includes the moment at which it ends."""
        if not time_ms or (ends := self._frame_ends.get(gid & TILE_ID)) is None:
            return 0
        return bisect.bisect_left(ends, time_ms % ends[-1] or ends[-1])

    def y_sort_origin(self, gid: int) -> float:
        """How much further down the screen than it lies a tile is sorted."""
        given = tile.properties.get("y_sort_origin") if (tile := self.described.get(gid & TILE_ID)) else None
        return given if isinstance(given, int | float) and abs(given) < 2**31 else 0

    def find(self, gid: int) -> tuple[Tileset | None, int]:
        """A gid's tileset, and the tile's number in it."""
        if not (place := bisect.bisect_right(self._first_gids, gid & TILE_ID)):
            return None, 0
        tileset = self._index.tilesets[place - 1]
        return tileset, (gid & TILE_ID) - tileset.first_gid

    def reach(self) -> tuple[float, ...]:
        """How far a tile may stick out of the box around its cell: to the left, up, to the right and down."""
        width, height = self._index.tile_size
        reaches: list[tuple[float, ...]] = [(0, 0, 0, 0)]
        for tileset in self._index.tilesets:
            for size in self._sizes_in(tileset):
                if tileset.fits_grid or max(size) <= max(self._index.longest_tile, _EXPECTED_SIDE):
                    drawn = self._index.tile_size if tileset.fits_grid else size
                    x, y = Vector2(tileset.offset).elementwise() * Vector2(tileset.scale_of(size, drawn))
                    side = max(drawn)  # It may be turned.
                    reaches.append((-x, side - y - height, side + x - width, y))
        return tuple(map(max, zip(*reaches, strict=True)))

    def on_grid(self, gid: int, tint: Rgba, frame: int = 0) -> Picture:
        """Placed from the bottom left of the box around its cell."""
        return _rendered(self._posed(gid, None, (0, 1), frame), tint)

    def of_object(self, facts: Object, tint: Rgba, position: Pair, degrees: float, frame: int = 0) -> Picture:
        """It turns clockwise about its position."""
        pose = self._object_posed(facts, position, degrees, frame)
        return _rendered(pose, (*tint[:3], round(tint[3] * facts.opacity)))

    def points_on_grid(self, gid: int, points: Sequence[Pair]) -> list[Pair]:
        """Where `on_grid` puts points of the tile's picture."""
        return self._posed(gid, None, (0, 1), None).placed(points)

    def points_of_object(self, facts: Object, position: Pair, degrees: float, points: Sequence[Pair]) -> list[Pair]:
        return self._object_posed(facts, position, degrees, None).placed(points)

    def whole(self, image: Image, tint: Rgba) -> pygame.Surface:
        return _surface(self._pixels[image], tint)

    def _object_posed(self, facts: Object, position: Pair, degrees: float, frame: int | None) -> _Pose:
        size = Vector2(facts.size).elementwise() * Vector2(self._index.tile_size)
        pose = self._posed(facts.gid, size, facts.anchor, frame)
        for vector in (pose.middle, pose.across, pose.down):
            vector.rotate_ip(degrees)
        pose.middle += position
        return pose

    def _posed(self, gid: int, wanted: Vector2 | None, anchor: Pair, frame: int | None) -> _Pose:
        """With its anchor on (0, 0). A wanted length of 0 is the tile's own, and so is the picture of no frame."""
        tileset, number = self.find(gid)
        own = None if tileset is None else self._cut(tileset, number)
        if tileset is None or own is None:
            tileset, own = None, self._stand_in(gid)
        pixels, size = own, Vector2(_size_of(own))
        if wanted is not None:
            size = Vector2(wanted.x or size.x, wanted.y or size.y)
        elif tileset and tileset.fits_grid:
            size = Vector2(self._index.tile_size)
        middle = (Vector2(0.5) - anchor).elementwise() * size
        if tileset is None:
            scale = size.elementwise() / Vector2(_size_of(pixels))
        else:
            if frame is not None and (tile := tileset.tiles.get(number)) and tile.animation:
                shown = self._cut(tileset, tile.animation[frame][0])
                pixels = own if shown is None else shown
            scale = Vector2(tileset.scale_of(_size_of(pixels), (size.x, size.y)))
            middle += scale.elementwise() * Vector2(tileset.offset)
        across = Vector2(-scale.x if gid & FLIP_X else scale.x, 0)
        down = Vector2(0, -scale.y if gid & FLIP_Y else scale.y)
        if self._index.orientation == "hexagonal":
            degrees = (60 if gid & FLIP_DIAGONAL else 0) + (120 if gid & TURN_120 else 0)
            across, down = across.rotate(degrees), down.rotate(degrees)
        elif gid & FLIP_DIAGONAL:  # This flip comes before the other two, and keeps the bottom left where it was.
            across = Vector2(0, -scale.x if gid & FLIP_Y else scale.x)
            down = Vector2(-scale.y if gid & FLIP_X else scale.y, 0)
            middle += Vector2((size.y - size.x) / 2)
        return _Pose(pixels, middle, across, down)

    def _cut(self, tileset: Tileset, number: int) -> Array | None:
        if (tile := tileset.tiles.get(number)) and tile.image:
            left, top, width, height = tile.area
            pixels = self._pixels[tile.image][top:, left:][: height or None, : width or None]
            return pixels if pixels.size else None
        if tileset.image is None:
            return None
        sheet, (width, height) = self._pixels[tileset.image], tileset.tile_size
        columns, rows = tileset.grid_of(_size_of(sheet))
        if number >= columns * rows:
            return None
        row, column = divmod(number, columns)
        left = tileset.margin + column * (width + tileset.spacing)
        top = tileset.margin + row * (height + tileset.spacing)
        return sheet[top : top + height, left : left + width]

    def _sizes_in(self, tileset: Tileset) -> Iterator[tuple[int, int]]:
        if tileset.image:
            yield tileset.tile_size
        for number, tile in tileset.tiles.items():
            if tile.image and (pixels := self._cut(tileset, number)) is not None:
                yield _size_of(pixels)

    def _stand_in(self, gid: int) -> Array:
        """A plain colour for a tile with no image, so that the map can still be read."""
        width, height = checked_size(*self._index.tile_size)
        red, green, blue, alpha = pygame.Color.from_hsva((gid & TILE_ID) * 137.5 % 360, 45, 75, 100)
        return np.broadcast_to(np.array([blue, green, red, alpha], np.uint8), (height, width, 4))


def checked_size(width: int, height: int) -> tuple[int, int]:
    if width * height > _SURFACE_PIXELS:
        raise LimitError(f"a picture of {width:,}×{height:,} pixels is past the limit of {_SURFACE_PIXELS:,} pixels")
    return width, height


def _ends_of(tile: Tile) -> list[float]:
    """When each frame ends. One with no duration stops the animation."""
    return list(itertools.accumulate(duration_ms or math.inf for _, duration_ms in tile.animation))


def in_box_of(first: Picture, frame: Picture) -> pygame.Surface:
    """A later frame, in the place that was kept for the first. They differ only if their images differ in size."""
    if (frame.left, frame.top, frame.surface.size) == (first.left, first.top, first.surface.size):
        return frame.surface
    surface = pygame.Surface(first.surface.size, pygame.SRCALPHA, 32)
    surface.blit(frame.surface, (frame.left - first.left, frame.top - first.top))
    return surface


def _rendered(pose: _Pose, tint: Rgba) -> Picture:
    """Each pixel of the result takes the colour that lies under its centre."""
    pixels, (x, y), (a, b), (c, d) = pose.pixels, pose.middle, pose.across, pose.down
    columns, rows = _size_of(pixels)
    width, height = abs(a) * columns + abs(c) * rows, abs(b) * columns + abs(d) * rows
    left, top = nearest(x - width / 2), nearest(y - height / 2)
    steps = abs(a), abs(b), abs(c), abs(d)
    if steps in ((1, 0, 0, 1), (0, 1, 1, 0)):
        pixels = pixels[:: int(c + d), :: int(a + b)]
        return Picture(_surface(pixels.swapaxes(0, 1) if b else pixels, tint), left, top)
    size = checked_size(nearest(x + width / 2) - left, nearest(y + height / 2) - top)
    if not all(size) or not (area := a * d - b * c):
        return Picture(pygame.Surface((0, 0)), left, top)
    a, b, c, d, x, y = d / area, -b / area, -c / area, a / area, left - x, top - y
    inverse = a, c, a * x + c * y + columns / 2, b, d, b * x + d * y + rows / 2
    turned = PIL.Image.fromarray(pixels).transform(size, PIL.Image.Transform.AFFINE, inverse)
    return Picture(_surface(np.asarray(turned), tint), left, top)


def nearest(pixels: float) -> int:
    """Halves go up, wherever they lie. A place that was kept in metres comes back a hair off, either way."""
    return math.floor(pixels + 0.5 + 1e-6)


def _load(image: Image, files: Files) -> Array:
    """As blue, green, red and alpha, which SDL blits fastest."""
    data = files.read(paths.file_path(image.path), limits.ASSET_BYTES)
    try:
        opened: PIL.Image.Image = PIL.Image.open(io.BytesIO(data))
        if opened.mode.startswith("I;16"):  # Pillow would clip these greys, not scale them.
            opened = PIL.Image.fromarray((np.asarray(opened) >> 8).astype(np.uint8))
        rgba = np.array(opened.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        raise CorruptDataError(f"{files.name}: {image.path} cannot be read as an image; import the map again") from None
    if image.transparent:
        rgba[(rgba[..., :3] == image.transparent).all(axis=2)] = 0
    return np.ascontiguousarray(rgba[..., [2, 1, 0, 3]])


def _size_of(pixels: Array) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def _surface(pixels: Array, tint: Rgba) -> pygame.Surface:
    surface = pygame.image.frombytes(pixels.tobytes(), _size_of(pixels), "BGRA")
    if tint != _WHITE:
        surface.fill(tint, special_flags=pygame.BLEND_RGBA_MULT)
    return surface
