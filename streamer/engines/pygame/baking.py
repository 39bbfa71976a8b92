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
    """For where they are drawn one by one. Its rows are each one's kind, left, top, right, bottom, line, turn and the
    y that it is sorted by. A kind is a gid and, above its 32 bits, the number of a look. Tiled draws line by line, and
    each in turn."""
    is_wide: bool
    """Some tile sticks out at the side of its cell."""
    animated: tuple[int, int] | None
    """The left and right of its animated tiles."""

    @property
    def nbytes(self) -> int:
        return self.surface.get_pitch() * self.surface.get_height() + self.tiles.nbytes


class Coarse(Picture, frozen=True):
    """A chunk above level 0. Each of its tiles is drawn as large as all those that it stands for."""

    scale: int
    """The map's pixels along one of its own."""

    @property
    def nbytes(self) -> int:
        return self.surface.get_pitch() * self.surface.get_height()


class Baker:
    """For one layer. Any thread may call it."""

    def __init__(self, index: Index, layer: Layer, tilesets: Tilesets) -> None:
        self._index, self.tilesets = index, tilesets
        self._looks: list[Layer | Part] = [layer, *layer.parts]
        self.offsets = np.array([look.offset for look in self._looks], float)
        """By the number of a look."""
        self._is_shown = np.array([True, *(part.visible for part in layer.parts)])
        areas = [(*area, number) for number, part in enumerate(layer.parts, 1) for area in part.areas]
        self._areas = np.array(areas, np.int64).reshape(-1, 5)

    def bake(self, chunk: Chunk) -> Baked | Coarse | None:
        """None if it has no tiles."""
        step = 1 << chunk.key.level
        baked = self._bake(chunk.data, round(chunk.origin[0] / step), round(chunk.origin[1] / step), step)
        if baked is None or step == 1:
            return baked
        # A level is first wanted where its tiles are half their size on the screen, so keep every other pixel.
        x, y = baked.left % 2, baked.top % 2
        if not (pixels := pygame.surfarray.pixels2d(baked.surface).T[y::2, x::2]).size:
            return None
        surface = pygame.image.frombytes(pixels.tobytes(), (pixels.shape[1], pixels.shape[0]), "BGRA")
        return Coarse(surface, (baked.left + x) * step, (baked.top + y) * step, 2 * step)

    def _bake(self, gids: Array, sx: int, sz: int, step: int) -> Baked | None:
        """Cells and pixels are counted in those of a map that is `step` times as coarse."""
        looks = self.looks_in(sx, sz, len(gids), step)
        rows, columns = np.nonzero(gids * self._is_shown[looks])
        if not len(rows):
            return None
        looks = looks[rows, columns]
        kinds = looks << 32 | gids[rows, columns]
        distinct, which = np.unique(kinds, return_inverse=True)
        width, height = self._index.tile_size
        checked_size(width * len(distinct), height)  # Before any is made.
        pictures = [self.tile(kind) for kind in distinct.tolist()]
        facts = [
            (each.left, each.top, *each.surface.size, self.tilesets.y_sort_origin(gid), self.tilesets.is_animated(gid))
            for each, gid in zip(pictures, distinct.tolist(), strict=True)
        ]
        dx, dy, widths, heights, origins, is_animated = np.array(facts, np.int64)[which].T
        (x, y), offsets = self._index.projection.box_of(columns + sx, rows + sz), self.offsets[looks].T / step
        lefts, tops = np.floor(np.stack([x + dx, y + height + dy]) + offsets + 0.5).astype(np.int64)
        lines, turns = self.precedence(columns + sx, rows + sz) if self._index.has_render_order else (2 * y, 2 * x)
        # A sprite beside either lower edge of a diamond or a hexagon is in front of it.
        feet = y + (height if self._index.has_render_order else height / 2) + offsets[1] + origins
        rights = lefts + widths
        tiles = np.stack([kinds, lefts, tops, rights, tops + heights, lines, turns, feet], dtype="i8", casting="unsafe")

        left, top, order = int(lefts.min()), int(tops.min()), np.lexsort((turns, lines))
        size = checked_size(int(rights.max()) - left, int((tops + heights).max()) - top)
        places = zip((lefts[order] - left).tolist(), (tops[order] - top).tolist(), strict=True)
        surface = _stacked(size, [each.surface for each in pictures], which[order], places)
        starts, moving = lefts - x - self.offsets[0, 0], np.flatnonzero(is_animated)
        is_wide = bool(starts.min() <= -1 or (starts + widths).max() >= width + 1)
        animated = (int(lefts[moving].min()), int(rights[moving].max())) if len(moving) else None
        return Baked(surface, left, top, tiles, is_wide, animated)

    def tile(self, kind: int, frame: int = 0) -> Picture:
        return self.tilesets.on_grid(kind & 0xFFFFFFFF, self._looks[kind >> 32].tint, frame)

    def precedence(self, column: Any, row: Any) -> tuple[Any, Any]:
        """Sorts cells, or chunks, by the map's render order."""
        order = self._index.render_order if self._index.has_render_order else "right-down"
        return -row if order.endswith("up") else row, -column if order.startswith("left") else column

    def looks_in(self, sx: int, sz: int, side: int, step: int = 1) -> Array:
        """The number of each cell's look."""
        looks, areas = np.zeros((side, side), np.int64), self._areas.copy()
        areas[:, :4] = -(-areas[:, :4] // step) - (sx, sz, sx, sz)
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
