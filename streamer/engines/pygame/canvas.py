"""The pictures of one layer, drawn in Tiled's order.

Tiled draws a layer line by line across the whole map. Chunks that lie side by side share their lines, so where their
pictures overlap, neither is wholly in front. Such a *seam* is an upright band of the screen, a tile or two wide, and is
drawn tile by tile. Between seams, whole pictures give the same result.

On an isometric map, a tile no wider than its cell can only be covered from later columns and rows. Its chunks need no
seams then; one with a wider tile is all seam.

The band around a chunk's animated tiles is a seam too, so a picture never has to be baked again.
"""

import math
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import TypeAlias

import numpy as np
import pygame
from msgspec import Struct

from streamer.engines.pygame.baking import Baked, Baker, Coarse
from streamer.engines.pygame.tilesets import Picture, in_box_of
from streamer.formats.tile_map import Layer, Pair
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey, NodeKey

LEAST_ZOOM_FOR_TILES = 0.25
"""Further out there are too many tiles to draw one by one, and too few pixels to show their order."""
_LEAST_ZOOM_FOR_ANIMATION = 0.5
_REPEATED_PIXELS = 128
"""A repeating image is laid out at least this long, or a small one would take a blit for every few pixels."""

Blit: TypeAlias = tuple[pygame.Surface, tuple[int, int]]


class TileObject(Picture, frozen=True):
    gid: int
    foot: float
    """The y that it is sorted by."""
    frame: Callable[[int], pygame.Surface]
    """By number, from 1."""


class Shot(Struct, frozen=True):
    """What the camera sees of a layer."""

    left: int
    top: int
    """The target's corner among the map's pixels, zoomed."""
    zoom: float
    """1 or less."""
    time_ms: float


class Pieces(Struct, frozen=True):
    """Tiles, objects or sprites, in the order that they have unless they are sorted."""

    blits: list[Blit]
    feet: Array
    """The y of each among the map's pixels."""


class _Plan(Struct, frozen=True):
    pictures: list[Picture]
    """In order."""
    boxes: Array
    """Its rows are each one's left, top, right and bottom."""
    seams: list[tuple[int, int]]
    """The left and right of each."""
    animated_seams: list[tuple[int, int]]
    """The same, while time runs."""


class Canvas:
    """The game's thread calls it."""

    def __init__(self, layer: Layer, baker: Baker, *, is_isometric: bool) -> None:
        self.layer, self.baker, self._is_isometric = layer, baker, is_isometric
        self._shown: dict[ChunkKey | NodeKey | None, tuple[Pair, Picture]] = {}
        """Each after its place in the order of drawing."""
        self._plan: _Plan | None = None
        self._zoom, self._time_ms = 1.0, 0.0
        self._shrunk: dict[pygame.Surface, pygame.Surface] = {}
        self._tiles: dict[tuple[int, int], pygame.Surface] = {}
        """By kind and frame."""

    def show(self, key: ChunkKey | NodeKey | None, precedence: Pair, picture: Picture) -> None:
        self._shown[key], self._plan = (precedence, picture), None

    def drop(self, key: ChunkKey | NodeKey) -> None:
        if gone := self._shown.pop(key, None):
            self._shrunk.pop(gone[1].surface, None)
            self._plan = None
        if not self._shown:
            self._tiles.clear()

    def draw(self, target: pygame.Surface, shot: Shot) -> None:
        plan, clip = self._prepare(shot), target.get_clip()
        seen, start = _seen(plan, clip, shot, is_all=any(self.layer.repeat)), clip.left
        blits = self._blits(seen, clip, shot)
        seams = plan.animated_seams if self._time_ms else plan.seams
        if shot.zoom < LEAST_ZOOM_FOR_TILES or not seams:
            target.fblits(blits)
            return
        coarse = self._blits([each for each in seen if isinstance(each, Coarse)], clip, shot)
        try:
            for seam in seams:
                x0 = max(math.floor(seam[0] * shot.zoom) - shot.left, start)
                x1 = min(math.ceil(seam[1] * shot.zoom) - shot.left, clip.right)
                if x0 < x1:
                    target.set_clip((start, clip.top, x0 - start, clip.height))
                    target.fblits(blits)
                    target.set_clip(band := pygame.Rect(x0, clip.top, x1 - x0, clip.height))
                    target.fblits(coarse)
                    target.fblits(self._tiles_in(_seen(plan, band, shot), band, shot)[0])
                    start = x1
            target.set_clip((start, clip.top, clip.right - start, clip.height))
            target.fblits(blits)
        finally:
            target.set_clip(clip)

    def pieces(self, clip: pygame.Rect, shot: Shot) -> Iterator[Pieces]:
        """What `draw` would draw. Pictures that cannot be taken apart lie behind all else."""
        seen = _seen(self._prepare(shot), clip, shot, is_all=any(self.layer.repeat))
        is_whole = Picture if shot.zoom < LEAST_ZOOM_FOR_TILES else Coarse
        for picture in seen:
            if isinstance(picture, is_whole) or not isinstance(picture, Baked):
                blits = self._blits([picture], clip, shot)
                yield Pieces(blits, np.full(len(blits), picture.foot if isinstance(picture, TileObject) else -math.inf))
        if shot.zoom >= LEAST_ZOOM_FOR_TILES:
            tiles, feet = self._tiles_in(seen, clip, shot)
            yield Pieces(list(tiles), feet)

    def _prepare(self, shot: Shot) -> _Plan:
        if shot.zoom != self._zoom:
            self._zoom, self._shrunk, self._tiles = shot.zoom, {}, {}
        self._time_ms = shot.time_ms if shot.zoom >= _LEAST_ZOOM_FOR_ANIMATION else 0
        if self._plan is None:
            ordered = sorted(self._shown.values(), key=lambda shown: shown[0])
            pictures, seams = [picture for _, picture in ordered], list(self._overlaps(ordered))
            moving = [each.animated for each in pictures if isinstance(each, Baked) and each.animated]
            boxes = np.array(list(map(_box_of, pictures)), float).reshape(-1, 4).T
            self._plan = _Plan(pictures, boxes, _joined(seams), _joined(seams + moving))
        return self._plan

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

    def _blits(self, pictures: list[Picture], clip: pygame.Rect, shot: Shot) -> list[Blit]:
        blits, repeat = list[Blit](), self.layer.repeat
        for picture in pictures:
            # Each edge is rounded by itself, so that neighbours meet at any zoom.
            x, y, right, bottom = (round(edge * shot.zoom) for edge in _box_of(picture))
            size, x, y = (right - x, bottom - y), x - shot.left, y - shot.top
            if isinstance(picture, Coarse) and picture.scale * shot.zoom > 1:
                blits += _enlarged(picture.surface, (x, y), size, clip)
                continue
            surface = self._at_size(picture, size)
            for px in _visible(x, surface.get_width(), clip.right, repeat[0]):
                blits += ((surface, (px, py)) for py in _visible(y, surface.get_height(), clip.bottom, repeat[1]))
        return blits

    def _tiles_in(self, pictures: list[Picture], clip: pygame.Rect, shot: Shot) -> tuple[Iterator[Blit], Array]:
        """In Tiled's order, and the y that each is sorted by."""
        if not (near := [each.tiles for each in pictures if isinstance(each, Baked)]):
            return iter(()), np.empty(0)
        tiles = np.hstack([each[:, _touching(each[1:5], clip, shot)] for each in near])
        tiles = tiles[:, np.lexsort((tiles[6], tiles[5]))]
        kinds = tiles[0].tolist()
        surfaces = {kind: self._tile(kind) for kind in set(kinds)}
        xs, ys = (np.floor(tiles[1:3] * shot.zoom).astype(np.int64) - [[shot.left], [shot.top]]).tolist()
        return zip(map(surfaces.__getitem__, kinds), zip(xs, ys, strict=True), strict=True), tiles[7]

    def _tile(self, kind: int) -> pygame.Surface:
        if (key := (kind, self.baker.tilesets.frame_at(kind, self._time_ms))) not in self._tiles:
            tile = in_box_of(self.baker.tile(kind), self.baker.tile(*key))
            self._tiles[key] = pygame.transform.scale(tile, [math.ceil(side * self._zoom) for side in tile.get_size()])
        return self._tiles[key]

    def _at_size(self, picture: Picture, size: tuple[int, int]) -> pygame.Surface:
        surface, repeat = picture.surface, self.layer.repeat
        if isinstance(picture, TileObject) and (frame := self.baker.tilesets.frame_at(picture.gid, self._time_ms)):
            return picture.frame(frame) if self._zoom == 1 else pygame.transform.scale(picture.frame(frame), size)
        if size == surface.get_size() and not any(repeat):
            return surface
        if surface not in self._shrunk:
            self._shrunk[surface] = _repeated(surface, size, repeat)
        return self._shrunk[surface]


def _seen(plan: _Plan, clip: pygame.Rect, shot: Shot, *, is_all: bool = False) -> list[Picture]:
    return plan.pictures if is_all else [plan.pictures[at] for at in _touching(plan.boxes, clip, shot).tolist()]


def _touching(boxes: Array, clip: pygame.Rect, shot: Shot) -> Array:
    x0, y0 = (clip.left + shot.left - 1) / shot.zoom, (clip.top + shot.top - 1) / shot.zoom
    x1, y1 = (clip.right + shot.left + 1) / shot.zoom, (clip.bottom + shot.top + 1) / shot.zoom
    return np.flatnonzero((boxes[0] < x1) & (boxes[2] > x0) & (boxes[1] < y1) & (boxes[3] > y0))


def _repeated(surface: pygame.Surface, size: tuple[int, int], repeat: tuple[bool, bool]) -> pygame.Surface:
    """At that size, and several times over along each axis that repeats."""
    if not any(repeat):
        return pygame.transform.scale(surface, size)
    width, height = (max(side, 1) for side in size)
    copies = [max(1, _REPEATED_PIXELS * repeats // side) for side, repeats in zip((width, height), repeat, strict=True)]
    pixels = np.tile(pygame.surfarray.array2d(pygame.transform.scale(surface, (width, height))), copies)
    return pygame.image.frombytes(pixels.T.tobytes(), pixels.shape, "BGRA")


def _enlarged(surface: pygame.Surface, corner: tuple[int, int], size: tuple[int, int], clip: pygame.Rect) -> list[Blit]:
    """Only the part in view. Until finer ground has come, the whole may be many screens wide."""
    spans = []
    for start, length, own, low, high in zip(corner, size, surface.size, clip.topleft, clip.bottomright, strict=True):
        first, last = max((low - start) * own // length, 0), min(-((start - high) * own // length), own)
        if first >= last:
            return []
        near, far = start + first * length // own, start + last * length // own
        spans.append((first, last - first, near := max(near, low - 64), min(far, high + 64) - near))
    origin, part, place, wanted = zip(*spans, strict=True)
    return [(pygame.transform.scale(surface.subsurface(origin, part), wanted), place)]


def _box_of(picture: Picture) -> tuple[int, int, int, int]:
    (width, height), scale = picture.surface.get_size(), picture.scale if isinstance(picture, Coarse) else 1
    return picture.left, picture.top, picture.left + width * scale, picture.top + height * scale


def _span_of(picture: Picture) -> tuple[int, int]:
    return picture.left, picture.left + picture.surface.get_width()


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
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
