"""Values for voids: a smooth sheet stretched from the ground around them.

The ground is averaged into ever larger squares, up to *cells*, in which most voids have vanished. On the way back
down, each level starts from the one above and is relaxed towards its known neighbours. A sample then owes all but
nothing to ground more than `HALO` away, so two pieces that share a void fill it alike.
"""

import math

import numpy as np

from streamer.model import grid
from streamer.model.grid import Array, Mask
from streamer.tools.importers import voids

CELL = 16
HALO = 4 * CELL

_RELAXATIONS = 8


def pyramid(values: Array, cell: int = CELL) -> list[Array]:
    """[band, z, x] values with NaN for voids, then the means of their known samples in squares of 2, 4 … `cell`."""
    is_known = ~np.isnan(values[:1])
    levels, sums, counts = [values], np.where(is_known, values, 0), is_known.astype(np.float32)
    for _ in range(int(math.log2(cell))):
        sums, counts = _halved(sums), _halved(counts)
        with np.errstate(invalid="ignore"):
            levels.append(sums / counts)
    return levels


def fill(levels: list[Array], is_wanted: Mask) -> None:
    """Fill, in place, the cells that have a value at the top level, and any others that are wanted."""
    is_empty = np.isnan(levels[-1][0])
    if (is_empty & is_wanted).any():
        for band in levels[-1]:
            voids.fill(band, is_empty)
    is_active = is_wanted | ~is_empty
    for coarse, fine in zip(levels[:0:-1], levels[-2::-1], strict=True):
        depth, width = fine.shape[1:]
        free = np.flatnonzero(np.isnan(fine[0]) & grid.enlarged(is_active, depth // len(is_wanted)))
        rows, columns = np.divmod(free, width)
        flat = fine.reshape(len(fine), -1)
        flat[:, free] = _from_above(coarse, rows, columns)
        around = np.array([free - (columns > 0), free + (columns < width - 1), free - width * (rows > 0)])
        around = np.vstack([around, free + width * (rows < depth - 1)])
        around = np.where(np.isnan(flat[0, around]), free, around)
        for _ in range(_RELAXATIONS):
            flat[:, free] = (flat[:, free] + flat.take(around, axis=1).sum(axis=1)) / 5


def _halved(plane: Array) -> Array:
    rows = plane[:, ::2] + plane[:, 1::2]
    return np.asarray(rows[..., ::2] + rows[..., 1::2])


def _from_above(coarse: Array, rows: Array, columns: Array) -> Array:
    """Bilinear, from each point's own square and the three nearest. Its own stands in for any that has no value."""
    z, x = rows // 2, columns // 2
    next_z, next_x = (
        (z + rows % 2 * 2 - 1).clip(0, coarse.shape[1] - 1),
        (x + columns % 2 * 2 - 1).clip(0, coarse.shape[2] - 1),
    )
    own, others = coarse[:, z, x], np.array([coarse[:, z, next_x], coarse[:, next_z, x], coarse[:, next_z, next_x]])
    beside, beyond, corner = np.where(np.isnan(others), own, others) - own
    return np.asarray(own + (3 * (beside + beyond) + corner) / 16)
