"""The pictures of one layer, drawn in Tiled's order.

Tiled draws a layer line by line across the whole map. Chunks that lie side by side share their lines, so where their
pictures overlap, neither is wholly in front. Such a *seam* is an upright band of the screen, a tile or two wide, and is
drawn tile by tile. Between seams, whole pictures give the same result.

On an isometric map, a tile no wider than its cell can only be covered from later columns and rows. Its chunks need no
seams then; one with a wider tile is all seam.
"""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pygame

from streamer.engines.pygame.baking import Baked, Baker
from streamer.engines.pygame.tilesets import Picture
from streamer.formats.tile_map import Layer, Pair
from streamer.model.keys import ChunkKey, NodeKey

_LEAST_ZOOM_FOR_SEAMS = 0.25
"""Further out there are too many tiles to draw one by one, and too few pixels to show their order."""


class Canvas:
    """The game's thread calls it."""

    def __init__(self, layer: Layer, baker: Baker, *, is_isometric: bool) -> None:
        self.layer, self.baker, self._is_isometric = layer, baker, is_isometric
        self._shown: dict[ChunkKey | NodeKey | None, tuple[Pair, Picture]] = {}
        """Each after its place in the order of drawing."""
        self._plan: tuple[list[Picture], list[tuple[int, int]]] | None = None
        """The pictures in order, and the left and right of each seam."""
        self._zoom = 1.0
        self._shrunk: dict[pygame.Surface, pygame.Surface] = {}
        self._tiles: dict[int, pygame.Surface] = {}

    def show(self, key: ChunkKey | NodeKey | None, precedence: Pair, picture: Picture) -> None:
        self._shown[key], self._plan = (precedence, picture), None

    def drop(self, key: ChunkKey | NodeKey) -> None:
        if gone := self._shown.pop(key, None):
            self._shrunk.pop(gone[1].surface, None)
            self._plan = None
        if not self._shown:
            self._tiles.clear()

    def draw(self, target: pygame.Surface, left: int, top: int, zoom: float) -> None:
        """(`left`, `top`) is the target's corner among the map's pixels, zoomed by 1 or less."""
        if zoom != self._zoom:
            self._zoom, self._shrunk, self._tiles = zoom, {}, {}
        if self._plan is None:
            ordered = sorted(self._shown.values(), key=lambda shown: shown[0])
            self._plan = [picture for _, picture in ordered], _joined(self._overlaps(ordered))
        pictures, seams = self._plan
        clip = target.get_clip()
        blits, start = list(self._blits(pictures, clip, left, top)), clip.left
        try:
            for seam in seams if zoom >= _LEAST_ZOOM_FOR_SEAMS else ():
                x0 = max(math.floor(seam[0] * zoom) - left, start)
                x1 = min(math.ceil(seam[1] * zoom) - left, clip.right)
                if x0 < x1:
                    target.set_clip((start, clip.top, x0 - start, clip.height))
                    target.fblits(blits)
                    target.set_clip((x0, clip.top, x1 - x0, clip.height))
                    self._draw_tiles(target, pictures, left, top)
                    start = x1
            target.set_clip((start, clip.top, clip.right - start, clip.height))
            target.fblits(blits)
        finally:
            target.set_clip(clip)

    def _overlaps(self, ordered: list[tuple[Pair, Picture]]) -> Iterator[tuple[int, int]]:
        chunks = [(precedence[0], picture) for precedence, picture in ordered if isinstance(picture, Baked)]
        if self._is_isometric:
            yield from (_span_of(baked) for _, baked in chunks if baked.is_wide)
            return
        for _, row in groupby(chunks, key=lambda chunk: chunk[0]):
            (_, reached), *rest = sorted(_span_of(baked) for _, baked in row)
            for start, end in rest:
                if start < reached:
                    yield start, min(end, reached)
                reached = max(reached, end)

    def _blits(
        self, pictures: list[Picture], clip: pygame.Rect, left: int, top: int
    ) -> Iterator[tuple[pygame.Surface, tuple[int, int]]]:
        zoom, repeat = self._zoom, self.layer.repeat
        for picture in pictures:
            # Each edge is rounded by itself, so that neighbours meet at any zoom.
            x, y = round(picture.left * zoom), round(picture.top * zoom)
            w = round((picture.left + picture.surface.get_width()) * zoom) - x
            h = round((picture.top + picture.surface.get_height()) * zoom) - y
            for px in _visible(x - left, w, clip.right, repeat[0]):
                for py in _visible(y - top, h, clip.bottom, repeat[1]):
                    yield self._at_size(picture.surface, (w, h)), (px, py)

    def _draw_tiles(self, target: pygame.Surface, pictures: list[Picture], left: int, top: int) -> None:
        clip, zoom = target.get_clip(), self._zoom
        x0, y0 = (clip.left + left) / zoom, (clip.top + top) / zoom
        x1, y1 = (clip.right + left + 1) / zoom, (clip.bottom + top + 1) / zoom
        near = [
            each.tiles
            for each in pictures
            if isinstance(each, Baked)
            and x0 - each.surface.get_width() < each.left < x1
            and y0 - each.surface.get_height() < each.top < y1
        ]
        if not near:
            return
        _, lefts, tops, rights, bottoms, lines, turns = tiles = np.hstack(near)
        seen = np.flatnonzero((lefts < x1) & (rights > x0) & (tops < y1) & (bottoms > y0))
        seen = seen[np.lexsort((turns[seen], lines[seen]))]
        kinds = tiles[0, seen].tolist()
        for kind in set(kinds) - self._tiles.keys():
            tile = self.baker.tile(kind).surface
            self._tiles[kind] = pygame.transform.scale(tile, [math.ceil(side * zoom) for side in tile.get_size()])
        xs, ys = (np.floor(tiles[1:3, seen] * zoom).astype(np.int64) - [[left], [top]]).tolist()
        target.fblits(zip(map(self._tiles.__getitem__, kinds), zip(xs, ys, strict=True), strict=True))

    def _at_size(self, surface: pygame.Surface, size: tuple[int, int]) -> pygame.Surface:
        if size == surface.get_size():
            return surface
        if surface not in self._shrunk:
            self._shrunk[surface] = pygame.transform.scale(surface, size)
        return self._shrunk[surface]


def _span_of(picture: Picture) -> tuple[int, int]:
    return picture.left, picture.left + picture.surface.get_width()


def _joined(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def _visible(start: int, length: int, screen_length: int, repeats: bool) -> Iterator[int]:
    """Where along one axis of the screen a picture is to be drawn."""
    if length and repeats:
        yield from range(-(-start % length), screen_length, length)
    elif length and -length < start < screen_length:
        yield start
