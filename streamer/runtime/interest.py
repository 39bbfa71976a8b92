"""Interest management: what lies in each cell of a grid, and which clients are looking at it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.model import footprints
from streamer.model.areas import Area
from streamer.model.footprints import KEEP_MARGIN, Footprint
from streamer.model.grid import Cell
from streamer.model.keys import ChunkKey
from streamer.runtime.lattice import Lattice, Spot

_MOST_CELLS = 16_384
"""A window that is wider is *vast*: it follows everything, and sorts it out by distance."""
_MOST_CELLS_A_THING = 16
"""A thing that is wider is in no cell, and every window looks at it whenever it moves."""
_PARTS = 1024
"""Of a cell's side. Every edge on the lattice is a whole number of them."""


class Place(Struct, gc=False):
    """The first and the last cell that something lies in."""

    x0: int
    z0: int
    x1: int
    z1: int
    cells: tuple[Cell, ...]
    """All of them, or none if it is wide."""
    point: tuple[float, float]
    """The middle of the first, in metres."""


class Due(dict[Any, None]):
    """The keys that may need an event for one client."""

    __slots__ = ("has_grown",)

    def __init__(self) -> None:
        self.has_grown = False


class Grid:
    """For all channels with one size of chunk, which is that of its cells."""

    def __init__(self, size: float, channels: Iterable[str]) -> None:
        self.size, self.channels = size, frozenset(channels)
        self.things: dict[Cell, dict[Any, None]] = {}
        self.wide: dict[Any, None] = {}
        self.watchers: defaultdict[Cell, set[Sight]] = defaultdict(set)
        self.vast: set[Sight] = set()
        self.sights: set[Sight] = set()

    def add(self, key: Any, x0: int, z0: int, x1: int, z1: int) -> Place:
        if x0 == x1 and z0 == z1:
            cells: tuple[Cell, ...] = ((x0, z0),)
        elif (x1 - x0 + 1) * (z1 - z0 + 1) <= _MOST_CELLS_A_THING:
            cells = tuple(itertools.product(range(x0, x1 + 1), range(z0, z1 + 1)))
        else:
            cells, self.wide[key] = (), None
        for cell in cells:
            self.things.setdefault(cell, {})[key] = None
        for sight in self._watching(cells):
            if key.channel in sight.channels:
                sight.due[key], sight.due.has_grown = None, True
        return Place(x0, z0, x1, z1, cells, ((x0 + 0.5) * self.size, (z0 + 0.5) * self.size))

    def remove(self, key: Any, place: Place) -> None:
        if not place.cells:
            del self.wide[key]
        for cell in place.cells:
            del (things := self.things[cell])[key]
            if not things:
                del self.things[cell]
        for sight in self._watching(place.cells):
            if key in sight.shown:
                sight.due[key], sight.due.has_grown = None, True
            else:  # It came and went, so a client that is not polled has nothing piling up.
                sight.due.pop(key, None)

    def _watching(self, cells: tuple[Cell, ...]) -> Iterable["Sight"]:
        if len(cells) == 1 and not self.vast:
            return self.watchers.get(cells[0], ())
        return self.vast.union(*(self.watchers.get(cell, ()) for cell in cells)) if cells else self.sights


class Sight:
    """What a client sees of one grid: the cells that it has touched, and has not left far behind."""

    __slots__ = ("_grid", "_lattice", "_shape", "_spot", "_vast", "cells", "channels", "due", "shown")

    def __init__(self, grid: Grid, channels: frozenset[str], shown: dict[Any, Any], due: Due) -> None:
        self.channels, self.shown, self.due = channels, shown, due
        self.cells: set[Cell] = set()
        self._grid = grid
        self._shape: Area | None = None
        self._spot: Spot = ()
        self._vast: Footprint | None = None

    def look(self, shape: Area | None, x: float, z: float) -> None:
        """With no shape, it sees nothing."""
        if shape is None:
            self._move(None)
        else:
            if shape is not self._shape:
                self._lattice, self._spot = Lattice(shape, self._grid.size), ()
            if (spot := self._lattice.spot(x, z)) != self._spot:
                self._move(self._lattice.footprint(spot))
                self._spot = spot
        self._shape = shape

    def sees(self, key: Any, place: Place) -> bool:
        if (here := self._vast) is None and place.cells:
            return not self.cells.isdisjoint(place.cells)
        x0, z0, x1, z1 = place.x0, place.z0, place.x1, place.z1
        if here is None:
            return any(x0 <= x <= x1 and z0 <= z <= z1 for x, z in self.cells)
        size = self._grid.size
        dx = max(x0 * size - here.x1, here.x0 - (x1 + 1) * size, 0)
        dz = max(z0 * size - here.z1, here.z0 - (z1 + 1) * size, 0)
        margin = KEEP_MARGIN * size * (x1 - x0 + 1 if type(key) is ChunkKey else 1) if key in self.shown else 0
        return math.hypot(dx, dz) <= here.radius + margin

    def _move(self, here: Footprint | None) -> None:
        grid, was_vast = self._grid, self._vast is not None
        is_vast = here is not None and _extent(here) > _MOST_CELLS * grid.size**2
        cells = set[Cell]() if here is None or is_vast else self._cells_from(here)
        entered, left = cells - self.cells, self.cells - cells
        self.cells, self._vast = cells, here if is_vast else None
        for cell in entered:
            grid.watchers[cell].add(self)
        for cell in left:
            (watchers := grid.watchers[cell]).discard(self)
            if not watchers:
                del grid.watchers[cell]
        (grid.vast.add if is_vast else grid.vast.discard)(self)
        (grid.sights.discard if here is None else grid.sights.add)(self)
        if was_vast or is_vast:
            self._review(grid.things)
        elif entered or left:
            self._review(entered | left)

    def _review(self, cells: Collection[Cell]) -> None:
        grid, due = self._grid, self.due
        for keys in filter(None, (grid.wide, *map(grid.things.get, cells))):
            due.update(
                keys if grid.channels <= self.channels else {k: None for k in keys if k.channel in self.channels}
            )
            due.has_grown = True

    def _cells_from(self, here: Footprint) -> set[Cell]:
        size = self._grid.size
        cx, cz = math.floor(here.x0 / size), math.floor(here.z0 / size)
        edges = here.x0 / size - cx, here.z0 / size - cz, here.x1 / size - cx, here.z1 / size - cz
        touched, margin = _pattern(*[round(each * _PARTS) for each in edges], here.radius / size)
        cells = self.cells.intersection([(cx + dx, cz + dz) for dx, dz in margin])
        cells.update([(cx + dx, cz + dz) for dx, dz in touched])
        return cells


def _extent(footprint: Footprint) -> float:
    return (footprint.x1 - footprint.x0 + 2 * footprint.radius) * (footprint.z1 - footprint.z0 + 2 * footprint.radius)


@lru_cache(256)
def _pattern(x0: int, z0: int, x1: int, z1: int, radius: float) -> tuple[list[Cell], list[Cell]]:
    """The cells that a footprint near the origin touches, and those in its margin. Its edges are in `_PARTS`."""
    here = Footprint(x0 / _PARTS, z0 / _PARTS, x1 / _PARTS, z1 / _PARTS, radius)
    reach = math.ceil(radius + KEEP_MARGIN) + 1
    x, z = np.mgrid[-reach : math.ceil(here.x1) + reach, -reach : math.ceil(here.z1) + reach].reshape(2, -1)
    (outside,) = footprints.distances(footprints.stacked([here]), np.array([x, z, x + 1, z + 1]))
    touched, margin = (
        list(zip(x[each].tolist(), z[each].tolist(), strict=True))
        for each in (outside <= 0, (outside > 0) & (outside <= KEEP_MARGIN))
    )
    return touched, margin
