"""Joins the tiles of one channel, so that no crack opens between them and no line shows in the light.

A vertex on a tile's rim belongs to the coarsest tile that touches it. The finer ones take its height, normal and colour
from that tile's edge, however many levels lie between. Among equals with no border, it belongs to the tile that holds
its sample. Tiles with a border that lie among their equals agree as they are, and cost nothing here.

A *cell* is the (level, cx, cz) of a place for a tile, and a *way* is the (dx, dz) to the next.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from streamer.engines.panda3d.grids import EAST, HEIGHT, NORTH, SOUTH, UP, WEST
from streamer.engines.panda3d.tiles import Tile
from streamer.model.grid import Array

Cell: TypeAlias = tuple[int, int, int]
Way: TypeAlias = tuple[int, int]

_TOP_LEVEL = 48
_SIDES = {(0, -1): SOUTH, (0, 1): NORTH, (-1, 0): WEST, (1, 0): EAST}
_CORNERS = [(-1, -1), (1, -1), (-1, 1), (1, 1)]
_WAYS = [*_SIDES, *_CORNERS]
_HALVES = {-1: (1,), 0: (0, 1), 1: (0,)}
"""Of a cell that lies that way along an axis: the halves that touch us."""


class Seams:
    """On the game's thread."""

    def __init__(self) -> None:
        self._tiles: dict[Cell, Tile] = {}
        self._children: Counter[Cell] = Counter()
        """For each cell with finer tiles in it: how many of its quarters have any."""
        self._owners: dict[Cell, dict[Way, Cell]] = {}
        self._borrowers: defaultdict[Cell, set[Cell]] = defaultdict(set)
        self._stale: set[Cell] = set()
        self._has_levels = False

    def add(self, cell: Cell, tile: Tile) -> None:
        self._tiles[cell] = tile
        self._count(cell, 1)
        self._has_levels |= cell[0] > 0
        if self._has_levels or tile.is_altered or not tile.has_border:
            self._stale.add(cell)
            level, cx, cz = cell
            for dx, dz in _WAYS:
                if (beside := (level, cx + dx, cz + dz)) in self._children:
                    self._stale.update(self._touching(beside, dx, dz))
                elif not tile.has_border and beside in self._tiles:
                    self._stale.add(beside)

    def remove(self, cell: Cell) -> None:
        if self._tiles.pop(cell, None) is not None:
            self._count(cell, -1)
            self._set_owners(cell, {})
            for borrower in self._borrowers.pop(cell, ()):
                self._owners[borrower] = {way: each for way, each in self._owners[borrower].items() if each != cell}
                self._stale.add(borrower)
            self._stale.discard(cell)

    def mend(self) -> None:
        """Coarsest first, since a corner that moves takes the finer tiles along its edges with it."""
        while self._stale:
            level = max(self._stale)[0]
            for cell in [each for each in self._stale if each[0] == level]:
                self._stale.remove(cell)
                if self._join(cell):
                    self._stale.update(each for each in self._borrowers.get(cell, ()) if each[0] < level)

    def _count(self, cell: Cell, change: int) -> None:
        level, cx, cz = cell
        while level < _TOP_LEVEL:
            level, cx, cz = above = level + 1, cx >> 1, cz >> 1
            self._children[above] = count = self._children[above] + change
            if not count:
                del self._children[above]
            elif count - change:
                return

    def _touching(self, cell: Cell, dx: int, dz: int) -> Iterator[Cell]:
        level, cx, cz = cell
        for child in ((level - 1, 2 * cx + x, 2 * cz + z) for x in _HALVES[dx] for z in _HALVES[dz]):
            if child in self._tiles:
                yield child
            elif child in self._children:
                yield from self._touching(child, dx, dz)

    def _covering(self, level: int, cx: int, cz: int) -> Cell | None:
        while level < _TOP_LEVEL and (cell := (level, cx, cz)) not in self._children:
            if cell in self._tiles:
                return cell
            level, cx, cz = level + 1, cx >> 1, cz >> 1
        return None

    def _find_owners(self, cell: Cell) -> dict[Way, Cell]:
        level, cx, cz = cell
        has_border, owners = self._tiles[cell].has_border, {}
        for dx, dz in _WAYS:
            if (other := self._covering(level, cx + dx, cz + dz)) is None:
                continue
            # At level 0 it keeps to the rule of `world.sample`, which looks only east and north.
            is_ahead = (dz, dx) > (0, 0) and (level > 0 or dx >= 0)
            if other[0] > level or (is_ahead and not has_border):
                owners[dx, dz] = other
        return owners

    def _set_owners(self, cell: Cell, owners: dict[Way, Cell]) -> None:
        for each in set(self._owners.pop(cell, {}).values()):
            self._borrowers[each].discard(cell)
        for each in owners.values():
            self._borrowers[each].add(cell)
        if owners:
            self._owners[cell] = owners

    def _join(self, cell: Cell) -> bool:
        """Returns whether a corner moved."""
        tile, owners = self._tiles[cell], self._find_owners(cell)
        self._set_owners(cell, owners)
        if not owners and not tile.is_altered:
            return False
        before, rim = tile.rim, self._rim(cell, owners) if owners else tile.own_rim
        is_beside_coarser = any(each[0] > cell[0] for each in owners.values())
        if is_beside_coarser == tile.is_beside_coarser and np.array_equal(rim, before):
            return False
        tile.set_rim(rim, is_beside_coarser)
        last = rim.shape[1] - 1
        return not np.array_equal(rim[:2, ::last], before[:2, ::last])

    def _rim(self, cell: Cell, owners: dict[Way, Cell]) -> Array:
        level, cx, cz = cell
        rim = self._tiles[cell].own_rim.copy()
        for way, side in _SIDES.items():
            if (owner := owners.get(way)) is not None:
                other, gap = self._tiles[owner], owner[0] - level
                edge = (other.rim if gap else other.own_rim)[side ^ 1]
                low, high, share = _stretch(len(edge) - 1, gap, (cz if way[0] else cx) % (1 << gap))
                first, second = edge[low], edge[high]
                # A hole has no normal, and nothing to lend.
                is_solid = (first * second)[:, UP - HEIGHT, None] > 0 if other.has_holes else True
                np.copyto(rim[side], first + (second - first) * share, where=is_solid)
        for dx, dz in _CORNERS:
            across, along = (_SIDES[0, dz], -(dx > 0)), (_SIDES[dx, 0], -(dz > 0))
            ways = [way for way in ((0, dz), (dx, 0), (dx, dz)) if way in owners]
            if not ways:
                continue
            way = max(ways, key=lambda way: (owners[way][0], owners[way][2], owners[way][1]))
            if way in _SIDES:
                rim[across] = rim[along] = rim[along if way[0] else across]
            else:  # It touches us with its corner alone.
                other = self._tiles[owners[way]]
                corner = (other.rim if owners[way][0] > level else other.own_rim)[across[0] ^ 1, -1 - across[1]]
                rim[across] = rim[along] = corner if corner[UP - HEIGHT] else rim[across]
        return rim


@lru_cache(maxsize=256)
def _stretch(side: int, gap: int, place: int) -> tuple[Array, Array, Array]:
    """Where the vertices of an edge lie on one that is `gap` levels coarser: between which two, and how far along."""
    at = (place * side + np.arange(side + 1)) / 2**gap
    low = at.astype(int)
    return low, np.ceil(at).astype(int), (at - low).astype(np.float32)[:, None]
