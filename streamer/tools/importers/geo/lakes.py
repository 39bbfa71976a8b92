"""Voids too wide for one piece to judge.

A *lake* has ground all round it, and is filled. A void that opens onto the edge of the files is the sea, or the margin
around a survey, and stays unwritten, unless it is a mere notch in that edge. Pieces that meet a wide void describe it
cell by cell, and are made again once it is known which it is.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from streamer.model import grid
from streamer.model.grid import Array, Cell, Mask
from streamer.tools.importers.geo import filling
from streamer.tools.importers.geo.filling import CELL, HALO
from streamer.tools.importers.geo.mosaic import Grid

OUTSIDE, VOID, GROUND = range(3)

_NOTCH_CELLS = 64
_INNER = slice(1, -1)
_BESIDE = {(-1, 0): np.s_[1:-1, :-2], (1, 0): np.s_[1:-1, 2:], (0, -1): np.s_[:-2, 1:-1], (0, 1): np.s_[2:, 1:-1]}


class Cells(Struct, frozen=True):
    """A piece's cells, and one more on each side."""

    kinds: Array
    means: Array | None
    """[band, z, x], with NaN where there is no ground. None if there is none at all."""


class Lakes:
    def __init__(self, pieces: Mapping[Cell, Cells]) -> None:
        self._pieces = pieces
        self._levels: dict[Cell, Array] = {}
        for members in self._voids():
            if self._is_lake(members):
                self._fill(members)

    def around(self, area: Grid, bands: int) -> Array:
        """The [band, z, x] levels of lakes in the cells of an area and of its halo, and NaN elsewhere."""
        side = len(next(iter(self._pieces.values())).kinds) - 2
        x, z = ((start - HALO) // CELL for start in (area.sx, area.sz))
        width, depth = ((length + 2 * HALO) // CELL for length in (area.width, area.depth))
        levels = np.full((bands, depth, width), math.nan, np.float32)
        for other in self._levels.keys() & grid.cells_under(x, z, width, depth, side):
            in_other, in_levels = grid.overlap(other, side, x, z, width, depth)
            levels[:, *in_levels] = self._levels[other][:, *in_other]
        return levels

    def _voids(self) -> Iterator[dict[Cell, Mask]]:
        """Each connected void, as its cells in each piece."""
        left = {piece: cells.kinds[_INNER, _INNER] == VOID for piece, cells in self._pieces.items()}
        for start, unclaimed in left.items():
            while unclaimed.any():
                members: dict[Cell, Mask] = {}
                seeds = [(start, (np.arange(unclaimed.size) == unclaimed.argmax()).reshape(unclaimed.shape))]
                while seeds:
                    (px, pz), seed = seeds.pop()
                    if (px, pz) not in left or not (seed := seed & left[px, pz]).any():
                        continue
                    found = _flooded(seed, left[px, pz])
                    left[px, pz] &= ~found
                    members[px, pz] = found | members.get((px, pz), False)
                    for dx, dz in _BESIDE:
                        seeds.append(((px + dx, pz + dz), _across(found, dx, dz)))
                yield members

    def _is_lake(self, members: Mapping[Cell, Mask]) -> bool:
        rim = sum(
            np.bincount(self._pieces[piece].kinds[beside][mask], minlength=3)
            for piece, mask in members.items()
            for beside in _BESIDE.values()
        )
        assert isinstance(rim, np.ndarray)
        is_small = sum(int(mask.sum()) for mask in members.values()) <= _NOTCH_CELLS
        return bool(rim[GROUND] > rim[OUTSIDE] and (is_small or not rim[OUTSIDE]))

    def _fill(self, members: Mapping[Cell, Mask]) -> None:
        side = len(next(iter(members.values())))
        low = np.min(list(members), axis=0)
        width, depth = (np.ptp(list(members), axis=0) + 1) * side + 2
        corners = {piece: (np.array(piece) - low)[::-1] * side for piece in members}
        shores = {piece: means for piece in members if (means := self._pieces[piece].means) is not None}
        bands, top = len(next(iter(shores.values()))), 2 ** max(int(math.log2(min(width, depth))) - 2, 1)
        levels = np.full((bands, depth + -depth % top, width + -width % top), math.nan, np.float32)
        for piece, means in shores.items():
            z, x = corners[piece]
            levels[:, z : z + side + 2, x : x + side + 2] = means
        pyramid = filling.pyramid(levels, top)
        filling.fill(pyramid, np.ones(pyramid[-1].shape[1:], bool))
        for piece, mask in members.items():
            z, x = corners[piece] + 1
            own = self._levels.setdefault(piece, np.full((bands, side, side), math.nan, np.float32))
            np.copyto(own, levels[:, z : z + side, x : x + side], where=mask)


def grown(mask: Mask) -> Mask:
    """With each cell's four neighbours."""
    padded = np.pad(mask, 1)
    return np.asarray(np.logical_or.reduce([mask, *(padded[beside] for beside in _BESIDE.values())]))


def _flooded(seed: Mask, within: Mask) -> Mask:
    if within.all():
        return within.copy()
    while ((wider := grown(seed) & within) != seed).any():
        seed = wider
    return seed


def _across(mask: Mask, dx: int, dz: int) -> Mask:
    """The cells of the next piece that touch these."""
    ends: dict[int, tuple[int | slice, int | slice]] = {-1: (0, -1), 0: (slice(None), slice(None)), 1: (-1, 0)}
    (from_z, to_z), (from_x, to_x) = ends[dz], ends[dx]
    touched = np.zeros_like(mask)
    touched[to_z, to_x] = mask[from_z, from_x]
    return touched
