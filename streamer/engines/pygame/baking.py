"""A chunk of a tile layer as one picture, made off the game's thread."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import PIL.Image
import pygame

from streamer.engines.pygame.tilesets import Picture, Tilesets, checked_size
from streamer.formats.tile_map import Index, Layer, Part
from streamer.model.chunks import Chunk
from streamer.model.grid import Array


class Baked(Picture, frozen=True):
    """Just large enough for its tiles, those that stick out of the chunk included."""

    tiles: Array
    """For the seams, where they are drawn one by one. Its rows are each one's kind, left, top, right, bottom, line and
    turn. A kind is a gid and, above its 32 bits, the number of a look. Tiled draws line by line, and each in turn."""
    is_wide: bool
    """Some tile sticks out at the side of its cell."""

    @property
    def nbytes(self) -> int:
        return self.surface.get_pitch() * self.surface.get_height() + self.tiles.nbytes


class Baker:
    """For one layer. Any thread may call it."""

    def __init__(self, index: Index, layer: Layer, tilesets: Tilesets) -> None:
        self._index, self._tilesets = index, tilesets
        self._looks: list[Layer | Part] = [layer, *layer.parts]
        self._offsets = np.array([look.offset for look in self._looks], float)
        self._is_shown = np.array([True, *(part.visible for part in layer.parts)])
        areas = [(*area, number) for number, part in enumerate(layer.parts, 1) for area in part.areas]
        self._areas = np.array(areas, np.int64).reshape(-1, 5)

    def bake(self, chunk: Chunk) -> Baked | None:
        """None if it has no tiles."""
        sx, sz = map(round, chunk.origin)
        looks = self._looks_in(sx, sz, len(chunk.data))
        rows, columns = np.nonzero(chunk.data * self._is_shown[looks])
        if not len(rows):
            return None
        looks = looks[rows, columns]
        kinds = looks << 32 | chunk.data[rows, columns]
        distinct, which = np.unique(kinds, return_inverse=True)
        width, height = self._index.tile_size
        checked_size(width * len(distinct), height)  # Before any is made.
        pictures = [self.tile(kind) for kind in distinct.tolist()]
        dx, dy, widths, heights = np.array([(each.left, each.top, *each.surface.get_size()) for each in pictures])[
            which
        ].T
        x, y = self._index.projection.box_of(columns + sx, rows + sz)
        lefts, tops = np.floor(np.stack([x + dx, y + height + dy]) + self._offsets[looks].T + 0.5).astype(np.int64)
        lines, turns = self.precedence(columns + sx, rows + sz) if self._index.has_render_order else (2 * y, 2 * x)
        tiles = np.stack(
            [kinds, lefts, tops, lefts + widths, tops + heights, lines, turns], dtype="i8", casting="unsafe"
        )

        left, top, order = int(lefts.min()), int(tops.min()), np.lexsort((turns, lines))
        size = checked_size(int((lefts + widths).max()) - left, int((tops + heights).max()) - top)
        places = zip((lefts[order] - left).tolist(), (tops[order] - top).tolist(), strict=True)
        surface = _stacked(size, [each.surface for each in pictures], which[order], places)
        starts = lefts - x - self._offsets[0, 0]
        return Baked(
            surface, left, top, tiles, is_wide=bool(starts.min() <= -1 or (starts + widths).max() >= width + 1)
        )

    def tile(self, kind: int) -> Picture:
        return self._tilesets.on_grid(kind & 0xFFFFFFFF, self._looks[kind >> 32].tint)

    def precedence(self, column: Any, row: Any) -> tuple[Any, Any]:
        """Sorts cells, or chunks, by the map's render order."""
        order = self._index.render_order if self._index.has_render_order else "right-down"
        return -row if order.endswith("up") else row, -column if order.startswith("left") else column

    def _looks_in(self, sx: int, sz: int, side: int) -> Array:
        """The number of each cell's look."""
        looks, areas = np.zeros((side, side), np.int64), self._areas - (sx, sz, sx, sz, 0)
        touching = areas[(areas[:, :2] < side).all(axis=1) & (areas[:, 2:4] > 0).all(axis=1)]
        for x0, z0, x1, z1, number in touching.clip(0).tolist():
            looks[z0:z1, x0:x1] = number
        return looks


def _stacked(
    size: tuple[int, int], tiles: list[pygame.Surface], which: Array, places: Iterable[tuple[int, int]]
) -> pygame.Surface:
    surface = pygame.Surface(size, pygame.SRCALPHA, 32)
    # pygame's plain blit takes what lies below for opaque, so it gets two translucent pixels wrong.
    is_translucent = any(map(_is_translucent, tiles))
    if is_translucent:
        tiles = [tile.premul_alpha() for tile in tiles]
    blits = zip(map(tiles.__getitem__, which.tolist()), places, strict=True)
    surface.fblits(blits, pygame.BLEND_PREMULTIPLIED if is_translucent else 0)
    if not is_translucent:
        return surface
    straight = PIL.Image.frombytes("RGBa", size, surface.get_buffer().raw).convert("RGBA")
    return pygame.image.frombytes(straight.tobytes(), size, "BGRA")


def _is_translucent(tile: pygame.Surface) -> bool:
    return bool(tile.get_buffer().raw[3::4].translate(None, b"\x00\xff"))
