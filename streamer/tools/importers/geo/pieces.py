"""Making one square of the world. A job carries all that it needs, so it may run wherever the files can be read."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.model import grid, limits
from streamer.model.channels import Raster
from streamer.model.grid import Array, Cell, Mask
from streamer.tools.importers import gdal
from streamer.tools.importers.geo import filling, lakes, layout, mosaic
from streamer.tools.importers.geo.filling import CELL, HALO
from streamer.tools.importers.geo.mosaic import Grid, Mosaic
from streamer.tools.importers.geo.projection import Placement

_MOST_CACHE_BYTES = 320 * limits.MIB
_CORE = slice(HALO, -HALO), slice(HALO, -HALO)


class Plan(Struct, frozen=True):
    """What all jobs of an import share."""

    crs: str
    spacing: float
    channel: Raster
    is_categories: bool
    cache_bytes: int

    @property
    def side(self) -> int:
        """Of a piece, in samples."""
        return layout.piece_blocks(self.channel) * self.channel.samples


class Job(Struct, frozen=True):
    plan: Plan
    piece: Cell
    placements: list[Placement]
    """The files that reach it or its halo. The first has the last word."""
    lakes: Array | None = None
    """At the second attempt: their levels in the cells of `grid` and of its halo."""

    @property
    def grid(self) -> Grid:
        """The piece, less the blocks and cells that no file comes near. It may be empty."""
        plan, boxes = self.plan, np.array([each.box for each in self.placements])
        step, start = math.lcm(plan.channel.samples, CELL), np.multiply(self.piece, plan.side)
        low = (np.floor((boxes[:, :2].min(axis=0) / plan.spacing - 1) / step) * step).clip(start, start + plan.side)
        high = (np.ceil((boxes[:, 2:].max(axis=0) / plan.spacing + 1) / step) * step).clip(start, start + plan.side)
        return Grid(plan.crs, plan.spacing, *map(int, low), *map(int, high - low))


class Ground(Struct, frozen=True):
    values: Array
    blocks: Mask
    """Those to write."""
    is_sure: Mask | None
    """None if all are."""
    voids: int
    """How many samples were filled."""


def cache_bytes(placements: Sequence[Placement], spacing: float) -> int:
    """A file that is stored in whole rows would be decoded again for each piece along them, unless they are kept."""
    rows_m = (layout.PIECE_SAMPLES + 2 * HALO) * spacing * 1.5
    most = max(each.source.row_bytes * min(rows_m / each.pixel_m, each.source.height) for each in placements)
    return min(max(gdal.CACHE_BYTES, int(most)), _MOST_CACHE_BYTES)


def jobs(plan: Plan, placements: Sequence[Placement]) -> list[Job]:
    """File by file and row by row. Where files overlap, the finer wins, and of equals the later."""
    side, reached = plan.side, dict[Cell, list[Placement]]()
    for placement in _by_rank(placements):
        x0, z0, x1, z1 = (int(edge // plan.spacing) for edge in placement.box)
        for piece in grid.cells_under(x0 - HALO, z0 - HALO, x1 - x0 + 2 * HALO + 1, z1 - z0 + 2 * HALO + 1, side):
            reached.setdefault(piece, []).append(placement)
    return [Job(plan, piece, near) for piece, near in reached.items()]


def _by_rank(placements: Sequence[Placement]) -> Iterator[Placement]:
    left = list(reversed(placements))
    while left:
        alike_m = 1.4 * min(each.pixel_m for each in left)  # The tiles of one survey differ a little.
        yield from (each for each in left if each.pixel_m <= alike_m)
        left = [each for each in left if each.pixel_m > alike_m]


def make(job: Job) -> Ground | lakes.Cells | None:
    """None if there is nothing to write, and the piece's cells if it must first be told which voids are lakes."""
    plan, channel, square = job.plan, job.plan.channel, job.grid
    if not (square.width and square.depth):
        return None
    with gdal.offline(plan.cache_bytes):
        if plan.is_categories:
            fill = np.array(channel.fill, channel.dtype).reshape(-1, 1, 1)
            found = mosaic.nearest(job.placements, square, channel.bands, fill)
            return _ground(job, found, grid.any_in(found.is_sure, channel.samples), 0)
        found = mosaic.blended(job.placements, square, channel.bands)
        if not found.is_sure.all():
            return _filled(job, _with_halo(job, square, found))
    return _ground(job, found, grid.any_in(found.is_sure, channel.samples), 0)


def _with_halo(job: Job, square: Grid, found: Mosaic) -> Mosaic:
    bands, wider = len(found.values), Mosaic.empty(len(found.values), square.depth + 2 * HALO, square.width + 2 * HALO)
    wider[_CORE] = found
    before, rows, columns = slice(-HALO, 0), slice(0, square.depth), slice(-HALO, square.width + HALO)
    north, east = (slice(length, length + HALO) for length in (square.depth, square.width))
    for z, x in (before, columns), (north, columns), (rows, before), (rows, east):
        strip = mosaic.blended(job.placements, square.part((z, x)), bands)
        wider[slice(z.start + HALO, z.stop + HALO), slice(x.start + HALO, x.stop + HALO)] = strip
    return wider


def _filled(job: Job, wider: Mosaic) -> Ground | lakes.Cells | None:
    """With values for its voids, and for the rest of its last blocks, which would otherwise end in a cliff."""
    if not wider.is_reached.any():
        return None
    channel, levels, halo = job.plan.channel, filling.pyramid(wider.values), HALO // CELL
    is_known = ~np.isnan(wider.values[0])
    # A sample more all round, or the last ground between two samples would slope down to `fill`.
    is_needed = (is_known & wider.is_reached) | _widened(wider.is_sure)
    is_void = (wider.is_reached & ~is_known)[_CORE]
    is_ground = ~np.isnan(levels[-1][0])
    is_wide = grid.any_in(wider.is_reached, CELL) & ~is_ground
    if is_wide.any() and not is_known[_CORE].all():
        if job.lakes is None:
            kinds = (is_ground * lakes.GROUND + is_wide * lakes.VOID).astype(np.uint8)
            near = np.s_[..., halo - 1 : 1 - halo, halo - 1 : 1 - halo]
            return _cells(job, kinds[near], levels[-1][near])
        is_lake = is_wide & ~np.isnan(job.lakes[0])
        np.copyto(levels[-1], job.lakes, where=is_lake)
        is_coast = lakes.grown(lakes.grown(is_wide & ~is_lake)) & ~is_lake
        is_inner = is_void & ~grid.enlarged(is_coast[halo:-halo, halo:-halo], CELL)
    else:
        is_inner = is_void
    blocks = grid.any_in(is_needed[_CORE] | is_inner, channel.samples)
    if blocks.any() and not is_known[_CORE].all():
        filling.fill(levels, np.pad(_cells_under(blocks, channel), halo))
    return _ground(job, wider[_CORE], blocks, int(is_inner.sum()))


def _widened(mask: Mask) -> Mask:
    rows = mask | np.roll(mask, 1, 0) | np.roll(mask, -1, 0)
    return rows | np.roll(rows, 1, 1) | np.roll(rows, -1, 1)


def _cells(job: Job, kinds: Array, means: Array) -> lakes.Cells:
    """Those of the whole piece, from those of its grid."""
    square, side = job.grid, job.plan.side
    spans = (square.sz % side, square.depth), (square.sx % side, square.width)
    margins = [(start // CELL, (side - start - length) // CELL) for start, length in spans]
    padded = np.pad(means, [(0, 0), *margins], constant_values=math.nan)
    return lakes.Cells(np.pad(kinds, margins, constant_values=lakes.OUTSIDE), None if np.isnan(means).all() else padded)


def _cells_under(blocks: Mask, channel: Raster) -> Mask:
    return grid.any_in(grid.enlarged(blocks, channel.samples), CELL)


def _ground(job: Job, found: Mosaic, blocks: Mask, voids: int) -> Ground | None:
    if not blocks.any():
        return None
    channel, values = job.plan.channel, found.values
    if not job.plan.is_categories and channel.dtype.kind in "iu":
        values, bounds = np.rint(values), np.iinfo(channel.dtype)
        is_beyond = (values < bounds.min) | (values > bounds.max)
        if (is_beyond & found.is_sure).any():
            raise InvalidInputError(
                f"{job.placements[0].source.name}: the value {values[is_beyond & found.is_sure][0]:g} does not fit "
                f'the {channel.dtype} of the channel "{channel.name}"; choose another name with --channel'
            )
        values = values.clip(bounds.min, bounds.max)
    with np.errstate(invalid="ignore"):  # NaN is left only in blocks that are not written.
        samples = (values[0] if channel.bands == 1 else np.moveaxis(values, 0, -1)).astype(channel.dtype, order="C")
    return Ground(samples, blocks, None if found.is_sure.all() else found.is_sure.copy(), voids)
