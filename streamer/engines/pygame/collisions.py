"""The shapes of the loaded tiles and objects, by where they lie. Lengths are in the map's pixels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pygame
from msgspec import Struct
from msgspec.structs import replace
from pygame.typing import RectLike

from streamer.engines.pygame.baking import Baker
from streamer.engines.pygame.tilesets import Tilesets
from streamer.errors import InvalidInputError
from streamer.formats import tile_map, tile_shapes
from streamer.formats.tile_map import OBJECT_KEY, TILE_ID, Index, Object, Pair
from streamer.model.chunks import Chunk
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey, NodeKey
from streamer.model.nodes import Node

_MIRRORED = tile_map.FLIP_X | tile_map.FLIP_Y

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Shape(Struct, frozen=True, kw_only=True, eq=False):
    """A collision shape in the map's pixels. It has a `rect`, so pygame takes it wherever it takes a rectangle."""

    rect: pygame.FRect
    """Its bounds."""
    points: Sequence[Pair]
    """Its outline, with any flips and turns. Only a polyline's is open."""
    shape: str
    """As in Tiled: "rectangle", "ellipse", "capsule", "polygon", "polyline" or "point"."""
    name: str
    type: str
    """Its class in Tiled."""
    properties: Mapping[str, Any]
    """Its own, over those of its tile and its object."""
    layer: str
    gid: int
    """Of its tile, or 0."""
    cell: tuple[int, int] | None
    """The column and row of its tile, on a tile layer."""
    node: Node | None
    """Its object, on an object layer."""

    def colliderect(self, rect: RectLike) -> bool:
        """Whether the shape itself overlaps a rectangle. As in pygame, touching is not overlapping."""
        box, points = box_of(rect), self.points
        is_closed = self.shape != "polyline"
        edges = list(itertools.pairwise([*points, points[0] if is_closed else points[-1]]))
        if any(_enters(box, *edge) for edge in edges):
            return True
        # No edge enters it, so it is wholly inside or wholly outside.
        x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        crossings = (x < ax + (y - ay) * (bx - ax) / (by - ay) for (ax, ay), (bx, by) in edges if (ay > y) != (by > y))
        return is_closed and sum(crossings) % 2 == 1


class _Square(Struct):
    """A chunk's tiles. The rest is filled in when it is first asked for."""

    gids: Array
    looks: Array | None = None
    """The number of each cell's look, or -1 where it has no shapes."""
    reach: Box | None = None
    """Around their shapes, from their samples."""


class Colliders:
    """The game's thread calls it."""

    def __init__(self, index: Index, tilesets: Tilesets, bakers: Mapping[str, Baker]) -> None:
        self._index, self._tilesets, self._bakers = index, tilesets, bakers
        self._chunks: defaultdict[str, dict[tuple[int, int], _Square]] = defaultdict(dict)
        self._objects: dict[NodeKey, list[Shape]] = {}
        self._bounds: defaultdict[str, dict[NodeKey, pygame.FRect]] = defaultdict(dict)
        """Somewhat too large, for pygame to search."""
        self._on_grid: dict[int, list[tuple[tile_map.Shape, list[Pair]]]] = {}
        self._reach = self._reach_of_tiles()
        self._shifts = {name: float(np.abs(baker.offsets).max()) for name, baker in bakers.items()}

    def add_chunk(self, chunk: Chunk) -> None:
        if self._reach and not chunk.key.level:
            self._chunks[chunk.key.channel][chunk.key.cx, chunk.key.cz] = _Square(chunk.data)

    def add_object(self, node: Node, facts: Object) -> None:
        if shapes := list(self._shapes_of(node, facts)):
            bounds = shapes[0].rect.unionall([each.rect for each in shapes[1:]])
            slack = 2 + 1e-6 * (abs(bounds.x) + abs(bounds.y))  # An FRect has 24 bits.
            self._objects[node.key], self._bounds[node.key.channel][node.key] = shapes, bounds.inflate(slack, slack)

    def drop(self, key: ChunkKey | NodeKey) -> None:
        if isinstance(key, NodeKey):
            self._objects.pop(key, None)
            self._bounds[key.channel].pop(key, None)
        elif not key.level:
            self._chunks[key.channel].pop((key.cx, key.cz), None)

    def near(self, box: Box, layer: str) -> Iterator[Shape]:
        yield from self._of_tiles(box, layer)
        if not self._bounds[layer]:
            return
        rough = pygame.FRect(box[0], box[1], box[2] - box[0], box[3] - box[1]).inflate(2, 2)
        for key in sorted(key for key, _ in rough.collidedictall(self._bounds[layer], True)):
            yield from (shape for shape in self._objects[key] if _overlap(_around(shape.points), box))

    def _of_tiles(self, box: Box, layer: str) -> Iterator[Shape]:
        if not (chunks := self._chunks[layer]):
            return
        side, reach = len(next(iter(chunks.values())).gids), self._reach + self._shifts[layer]
        x0, z0, x1, z1 = self._cells(box, (-reach, -reach, reach, reach))
        across, down = range(x0 // side, x1 // side + 1), range(z0 // side, z1 // side + 1)
        is_small = (across.stop - across.start) * (down.stop - down.start) < len(chunks)
        for cx, cz in itertools.product(across, down) if is_small else sorted(chunks):
            if cx in across and cz in down and (square := chunks.get((cx, cz))):
                yield from self._in_square(square, cx * side, cz * side, box, layer)

    def _in_square(self, square: _Square, sx: int, sz: int, box: Box, layer: str) -> Iterator[Shape]:
        baker, projection, (_, height) = self._bakers[layer], self._index.projection, self._index.tile_size
        if square.looks is None:
            self._survey(square, sx, sz, baker)
        if square.looks is None or square.reach is None:
            return
        x0, z0, x1, z1 = self._cells(box, square.reach)
        near = slice(max(z0 - sz, 0), max(z1 + 1 - sz, 0)), slice(max(x0 - sx, 0), max(x1 + 1 - sx, 0))
        for row, column in zip(*(each.tolist() for each in np.nonzero(square.looks[near] >= 0)), strict=True):
            row, column = row + near[0].start, column + near[1].start
            gid, (dx, dy) = square.gids.item(row, column), baker.offsets[square.looks[row, column]].tolist()
            x, y = projection.box_of(*(cell := (sx + column, sz + row)))
            for written, outline in self._outlines(gid):
                points = [(x + dx + u, y + dy + height + v) for u, v in outline]
                if _overlap(_around(points), box):
                    yield self._shape(written, points, layer, gid, cell=cell)

    def _survey(self, square: _Square, sx: int, sz: int, baker: Baker) -> None:
        shaped = list(filter(self._outlines, np.unique(square.gids).tolist()))
        looks = baker.looks_in(sx, sz, len(square.gids))
        square.looks = np.where(np.isin(square.gids, shaped), looks, -1).astype(np.int32)
        if shaped:
            points = np.array([point for gid in shaped for _, outline in self._outlines(gid) for point in outline])
            projection, offsets = self._index.projection, baker.offsets[np.unique(looks)]
            odd = np.array([(0, 0), projection.odd_row, projection.odd_column]) + projection.corner
            low, high = (
                end(points, 0) + end(offsets, 0) + end(odd, 0) + (0, self._index.tile_size[1])
                for end in (np.min, np.max)
            )
            square.reach = (*low.tolist(), *high.tolist())

    def _cells(self, box: Box, reach: Box) -> tuple[int, int, int, int]:
        """The first and last column and row from whose samples something with that reach may touch the box."""
        xs, ys = (box[0] - reach[2], box[2] - reach[0]), (box[1] - reach[3], box[3] - reach[1])
        x0, z0, x1, z1 = _around([self._index.projection.to_metres(x, y) for x in xs for y in ys])
        return math.ceil(x0), math.ceil(z0), math.floor(x1), math.floor(z1)

    def _outlines(self, gid: int) -> list[tuple[tile_map.Shape, list[Pair]]]:
        """From the bottom left of the box around its cell."""
        if gid not in self._on_grid:
            shapes = tile.shapes if (tile := self._tilesets.described.get(gid & TILE_ID)) else []
            self._on_grid[gid] = [(each, self._tilesets.points_on_grid(gid, each.points)) for each in shapes]
        return self._on_grid[gid]

    def _reach_of_tiles(self) -> float:
        """How far from its sample a tile's shapes may lie, however it is turned. 0 if none has any."""
        radii = []
        for gid, tile in self._tilesets.described.items():
            if tile.shapes:
                # Flips and turns are about the middle of its picture, which a diagonal flip also moves.
                (corner,), (opposite,) = (
                    self._tilesets.points_on_grid(gid | each, [(0, 0)]) for each in (0, _MIRRORED)
                )
                middle = (corner[0] + opposite[0]) / 2, (corner[1] + opposite[1]) / 2
                furthest = max(math.dist(point, middle) for _, outline in self._outlines(gid) for point in outline)
                radii.append(math.hypot(*middle) + math.dist(corner, middle) + furthest)
        projection = self._index.projection
        shift = sum(map(abs, (*projection.corner, *projection.odd_row, *projection.odd_column)))
        return max(radii) + self._index.tile_size[1] + shift if radii else 0

    def _shapes_of(self, node: Node, facts: Object) -> Iterator[Shape]:
        projection, place, degrees = self._index.projection, (node.position[0], node.position[2]), -node.rotation[1]
        if facts.gid:
            for each in tile.shapes if (tile := self._tilesets.described.get(facts.gid & TILE_ID)) else ():
                points = self._tilesets.points_of_object(facts, projection.to_pixels(*place), degrees, each.points)
                yield self._shape(
                    replace(each, kind=each.kind or facts.kind), points, node.key.channel, facts.gid, node=node
                )
        elif facts.shape != "text":
            points = tile_shapes.outline(facts.shape, facts.size, facts.points, projection, place, degrees)
            own = tile_map.Shape(shape=facts.shape, points=points, name=facts.name, kind=facts.kind, properties={})
            yield self._shape(own, points, node.key.channel, 0, node=node)

    def _shape(
        self,
        written: tile_map.Shape,
        points: list[Pair],
        layer: str,
        gid: int,
        cell: tuple[int, int] | None = None,
        node: Node | None = None,
    ) -> Shape:
        # Rounded, so that walls which meet in Tiled still meet after their trip through metres.
        points = [(round(x, 5), round(y, 5)) for x, y in points]
        (left, top, right, bottom), tile = _around(points), self._tilesets.described.get(gid & TILE_ID)
        of_node = {key: value for key, value in node.properties.items() if key != OBJECT_KEY} if node else {}
        return Shape(
            rect=pygame.FRect(left, top, right - left, bottom - top),
            points=points,
            shape=written.shape,
            name=written.name,
            type=written.kind or (tile.kind if tile else ""),
            properties=(tile.properties if tile else {}) | of_node | written.properties,
            layer=layer,
            gid=gid,
            cell=cell,
            node=node,
        )


def box_of(rect: RectLike) -> Box:
    """A Rect or a tuple keeps the precision that an FRect would lose."""
    given: Any = getattr(rect, "rect", rect)
    try:
        x, y, width, height = map(float, given if len(given) == 4 else itertools.chain(*given))
    except (TypeError, ValueError):
        x = y = width = height = math.nan
    if not math.isfinite(x + y + width + height):
        raise InvalidInputError(f"a rectangle is a Rect, an FRect or (left, top, width, height), not {rect!r}")
    return _around([(x, y), (x + width, y + height)])


def _around(points: Sequence[Pair]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _enters(box: Box, start: Pair, end: Pair) -> bool:
    """Whether some of a line lies strictly inside a box."""
    first, last = 0.0, 1.0
    for origin, step, low, high in (
        (start[0], end[0] - start[0], box[0], box[2]),
        (start[1], end[1] - start[1], box[1], box[3]),
    ):
        if step:
            enter, leave = sorted(((low - origin) / step, (high - origin) / step))
            first, last = max(first, enter), min(last, leave)
        elif not low < origin < high:
            return False
    return first < last
