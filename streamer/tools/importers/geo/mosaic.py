"""The values of many files on one grid of the world.

Heights are interpolated between the centres of pixels. Where tiles meet, a sample's four pixels lie in different files,
so each file adds what it has, with its weight. Once the weights come to one, the sum is just what a single file of all
the tiles would have given. GDAL's warper takes each file alone, and leaves a step there.
"""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from streamer.model import interpolation
from streamer.model.grid import Array, Mask
from streamer.tools.importers import voids
from streamer.tools.importers.geo import readers
from streamer.tools.importers.geo.projection import Placement

_Part: TypeAlias = tuple[slice, slice]

_STRIDES = (32, 8)  # Only every Nth point is projected, if straight lines between them are good enough.
_TOLERANCE_PIXELS = 0.004
_SLACK = 0.01  # Of a pixel or of a weight: more than the tolerance, so that no sample falls between two files.
_MOST_POINTS, _MOST_PIXELS = 2**16, 2**20  # At a time.
_MOST_TAPS = 7


class Grid(Struct, frozen=True):
    """A rectangle of points. The first stands at (sx, sz) × `spacing`."""

    crs: str
    spacing: float
    sx: int
    sz: int
    width: int
    depth: int

    def part(self, part: _Part) -> "Grid":
        z, x = part
        return Grid(self.crs, self.spacing, self.sx + x.start, self.sz + z.start, x.stop - x.start, z.stop - z.start)

    def under(self, box: tuple[float, float, float, float]) -> _Part:
        x0, z0, x1, z1 = (math.ceil(edge / self.spacing) for edge in box)
        return (
            slice(max(z0 - self.sz, 0), min(z1 - self.sz, self.depth)),
            slice(max(x0 - self.sx, 0), min(x1 - self.sx, self.width)),
        )


class Mosaic(Struct, frozen=True):
    values: Array
    """[band, z, x]. Blended values are float32, and NaN where they are not known."""
    is_sure: Mask
    """All the pixels that the value comes from were there. Beside an edge or a void, it is a guess."""
    is_reached: Mask
    """Some file lies here, if only with a void."""

    @classmethod
    def empty(cls, bands: int, depth: int, width: int, fill: Array | None = None) -> "Mosaic":
        values = np.full((bands, depth, width), np.float32(math.nan) if fill is None else fill)
        return cls(values, np.zeros((depth, width), bool), np.zeros((depth, width), bool))

    def __getitem__(self, part: _Part) -> "Mosaic":
        return Mosaic(self.values[:, *part], self.is_sure[part], self.is_reached[part])

    def __setitem__(self, part: _Part, other: "Mosaic") -> None:
        self.values[:, *part], self.is_sure[part], self.is_reached[part] = other.values, other.is_sure, other.is_reached


class _Patch(Struct, frozen=True):
    """A window of one file, and where some points of the grid stand in it."""

    part: _Part
    values: Array
    is_void: Mask
    u: Array
    v: Array
    """Columns and rows, with whole numbers at the centres of pixels."""

    def is_within(self, margin: float) -> Mask:
        """How far past the centres of the outermost pixels."""
        depth, width = self.is_void.shape
        u, v = self.u, self.v
        return np.asarray((u >= -margin) & (u <= width - 1 + margin) & (v >= -margin) & (v <= depth - 1 + margin))


def nearest(placements: Sequence[Placement], grid: Grid, bands: int, fill: Array) -> Mosaic:
    """Each point takes the pixel under it, from the first file that has one."""
    mosaic = Mosaic.empty(bands, grid.depth, grid.width, fill)
    for placement in placements:
        for patch in _patches(placement, grid, mosaic.is_sure):
            into, (depth, width) = mosaic[patch.part], patch.is_void.shape
            # A point on the line between two pixels goes the same way whatever the rounding.
            columns, rows = (
                (at + (0.5 + _SLACK / 2)).clip(0, size - 1).astype(np.intp)
                for at, size in ((patch.u, width), (patch.v, depth))
            )
            under = rows * width + columns
            is_new = patch.is_within(0.5 + _SLACK) & ~patch.is_void.take(under) & ~into.is_sure
            np.copyto(into.values, patch.values.reshape(bands, -1).take(under, axis=1), "unsafe", is_new)
            into.is_sure[is_new] = into.is_reached[is_new] = True
    return mosaic


def blended(placements: Sequence[Placement], grid: Grid, bands: int) -> Mosaic:
    """Interpolated, from the first file that can. Where pixels are much finer than the grid, it is their mean."""
    finest_m = min((each.pixel_m for each in placements), default=grid.spacing)
    taps = min(int(grid.spacing / finest_m / 2 + 0.1) * 2 + 1, _MOST_TAPS)  # Odd, so that one is at the point itself.
    if taps == 1:
        return _interpolated(placements, grid, bands)
    mosaic, side = Mosaic.empty(bands, grid.depth, grid.width), 512 // taps
    for top in range(0, grid.depth, side):
        for left in range(0, grid.width, side):
            part = slice(top, min(top + side, grid.depth)), slice(left, min(left + side, grid.width))
            near = grid.part(part)
            sx, sz = near.sx * taps - taps // 2, near.sz * taps - taps // 2
            finer = Grid(grid.crs, grid.spacing / taps, sx, sz, near.width * taps, near.depth * taps)
            fine = _interpolated(placements, finer, bands)
            mosaic[part] = fine[(slice(taps // 2, None, taps),) * 2]
            rows = fine.values.reshape(bands, near.depth, taps, -1).sum(axis=2, dtype=float)
            means = sum(rows[..., tap::taps] for tap in range(taps)) / taps**2
            # A mean of only some of them would lean to one side.
            np.copyto(mosaic[part].values, means, "same_kind", ~np.isnan(means))
    return mosaic


def _interpolated(placements: Sequence[Placement], grid: Grid, bands: int) -> Mosaic:
    mosaic = Mosaic.empty(bands, grid.depth, grid.width)
    seams = _Seams(mosaic)
    for placement in placements:
        for patch in _patches(placement, grid, mosaic.is_sure):
            into, pixels = mosaic[patch.part], _metres(placement, patch)
            values = _bilinear(pixels, patch.u, patch.v)
            is_new = patch.is_within(0) & ~np.isnan(values[0]) & ~into.is_sure
            np.copyto(into.values, values, where=is_new)
            np.logical_or(into.is_sure, is_new, into.is_sure)
            np.logical_or(into.is_reached, is_new if is_new.all() else patch.is_within(0.5 + _SLACK), into.is_reached)
            if not (into.is_sure.all() or patch.is_void.all()):
                rows, columns = rim = np.nonzero(patch.is_within(1) & ~into.is_sure)
                points = (rows + patch.part[0].start) * grid.width + columns + patch.part[1].start
                u, v = patch.u[rim], patch.v[rim]
                seams.add(points, *_corners(pixels, u, v), _extrapolated(pixels, u, v))
    return mosaic


class _Seams:
    """The points of a mosaic for which no one file has all four pixels."""

    def __init__(self, mosaic: Mosaic) -> None:
        self._values, self._is_sure = mosaic.values.reshape(len(mosaic.values), -1), mosaic.is_sure.reshape(-1)
        self._totals = np.zeros(self._values.shape, np.float32)
        self._weights, self._heaviest = np.zeros((2, len(self._is_sure)), np.float32)
        self._is_counted = np.zeros((4, len(self._is_sure)), bool)

    def add(self, points: Array, corners: Array, weights: Array, extrapolated: Array) -> None:
        """What one file has. Until the weights come to one, the file with the most of them makes a guess.

        Past an edge it carries its slope on, since that is the seam if the next tile comes in a later import.
        """
        weight = weights.sum(axis=0)
        means = (corners * weights).sum(axis=1) / np.maximum(weight, _SLACK)
        is_best = weight > np.maximum(self._heaviest[points], _SLACK)
        self._values[:, points[is_best]] = np.where(np.isnan(extrapolated), means, extrapolated)[:, is_best]
        self._heaviest[points[is_best]] = weight[is_best]

        fresh = np.where(self._is_counted[:, points], 0, weights)  # Tiles may share a row of pixels.
        self._is_counted[:, points] |= fresh > 0
        self._totals[:, points] += (corners * fresh).sum(axis=1)
        self._weights[points] += fresh.sum(axis=0)
        whole = points[self._weights[points] >= 1 - _SLACK]
        self._values[:, whole], self._is_sure[whole] = self._totals[:, whole] / self._weights[whole], True


def _metres(placement: Placement, patch: _Patch) -> Array:
    """With NaN in every band of a void."""
    bands = placement.source.bands
    np.logical_or(patch.is_void, voids.find(patch.values).any(axis=0), patch.is_void)
    with np.errstate(over="ignore", invalid="ignore"):
        if bands.is_scaled:
            scales, offsets = np.array([bands.scales, bands.offsets])[..., None, None]
            pixels: Array = (patch.values * scales + offsets).astype(np.float32)
        else:
            pixels = patch.values.astype(np.float32)
    np.copyto(pixels, math.nan, where=patch.is_void)
    return pixels


def _bilinear(pixels: Array, u: Array, v: Array) -> Array:
    """Past the outermost centres it extrapolates. It is NaN if any of the four pixels is."""
    bands, depth, width = pixels.shape
    columns, rows = np.floor(u).clip(0, max(width - 2, 0)), np.floor(v).clip(0, max(depth - 2, 0))
    first, across, down = (rows * width + columns).astype(np.intp), u - columns, v - rows
    right, below = int(width > 1), width * (depth > 1)
    values = np.empty((bands, *u.shape), np.float32)
    for flat, into in zip(pixels.reshape(bands, -1), values, strict=True):
        a, b, c, d = (flat[offset:].take(first) for offset in (0, right, below, below + right))
        a += (b - a) * across
        c += (d - c) * across
        np.add(a, (c - a) * down, into)
    return values


def _extrapolated(pixels: Array, u: Array, v: Array) -> Array:
    """Past an edge, by the gentler of the last two slopes, and level if they disagree: noise must not make a spike."""
    _, depth, width = pixels.shape
    edge_u, edge_v = u.clip(0, width - 1), v.clip(0, depth - 1)
    back_u, back_v = 2 * np.sign(u - edge_u), 2 * np.sign(v - edge_v)
    edge = _bilinear(pixels, edge_u, edge_v)
    last = _bilinear(pixels, u, v) - edge
    before = _bilinear(pixels, u - back_u, v - back_v) - _bilinear(pixels, edge_u - back_u, edge_v - back_v)
    return np.asarray(edge + last.clip(np.minimum(before, 0), np.maximum(before, 0)))


def _corners(pixels: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """The four pixels around each point, as [band, corner, point], and their weights. Both are 0 for absent ones."""
    _, depth, width = pixels.shape
    left, top = np.floor(u), np.floor(v)
    columns, rows = (
        (left + np.array([[0], [1], [0], [1]])).astype(int),
        (top + np.array([[0], [0], [1], [1]])).astype(int),
    )
    corners = pixels[:, rows.clip(0, depth - 1), columns.clip(0, width - 1)]
    is_there = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < depth) & ~np.isnan(corners[0])
    weights = np.array(interpolation.weights(u - left, v - top, "linear")) * is_there
    return np.where(is_there, corners, 0), weights


def _patches(placement: Placement, grid: Grid, is_done: Mask) -> Iterator[_Patch]:
    """The parts of the grid that a file may reach, each small enough to stay in the processor's cache."""
    source, parts = placement.source, [grid.under(placement.box)]
    while parts:
        near = grid.part(part := parts.pop())
        if near.width <= 0 or near.depth <= 0 or is_done[part].all():
            continue
        if near.width * near.depth > _MOST_POINTS:
            parts += _halves(part)
            continue
        stride, lattice = _lattice(placement, near)
        size = np.array([source.width, source.height])
        # Lines between the points of a lattice may cross the file, but a single point that misses it is of no account.
        spots = lattice.reshape(2, -1)
        spots = spots if stride > 1 else spots[:, ((spots > -1) & (spots < size[:, None])).all(axis=0)]
        if not spots.size or (spots.max(axis=1) <= -1).any() or (spots.min(axis=1) >= size).any():
            continue
        left, top = low = (np.floor(spots.min(axis=1)) - 2).clip(0, np.maximum(size - 3, 0)).astype(int)
        right, bottom = (np.floor(spots.max(axis=1)) + 4).clip(0, size).astype(int)
        if (right - left) * (bottom - top) > _MOST_PIXELS:
            parts += _halves(part)
            continue
        values, is_void = readers.read(source, ((top, bottom), (left, right)))
        u, v = (_spread(each.astype(np.float32), stride, near) for each in lattice - low[:, None, None])
        yield _Patch(part, values, is_void, u, v)


def _halves(part: _Part) -> list[_Part]:
    z, x = part
    if z.stop - z.start >= x.stop - x.start:
        return [(slice(middle := (z.start + z.stop) // 2, z.stop), x), (slice(z.start, middle), x)]
    return [(z, slice(middle := (x.start + x.stop) // 2, x.stop)), (z, slice(x.start, middle))]


def _lattice(placement: Placement, grid: Grid) -> tuple[int, Array]:
    """The widest stride that will do, and the columns and rows in the file at every such point."""

    def every(stride: int) -> Array:
        xs, zs = (
            (first + stride * np.arange(count if stride == 1 else max(-(-count // stride) + 1, 3))) * grid.spacing
            for first, count in ((grid.sx, grid.width), (grid.sz, grid.depth))
        )
        return np.nan_to_num(placement.pixels(grid.crs, *np.meshgrid(xs, zs)), nan=-9, posinf=-9, neginf=-9)

    for stride in _STRIDES:
        if max(grid.width, grid.depth) > stride:
            lattice = every(stride)
            if sum(np.abs(np.diff(lattice, 2, axis)).max() for axis in (1, 2)) / 8 <= _TOLERANCE_PIXELS:
                return stride, lattice
    return 1, every(1)


def _spread(lattice: Array, stride: int, grid: Grid) -> Array:
    if stride == 1:
        return lattice
    shares = np.arange(stride, dtype=np.float32) / stride
    rows = (lattice[:, :-1, None] + np.diff(lattice)[..., None] * shares).reshape(len(lattice), -1)[:, : grid.width]
    points: Array = rows[:-1, None] + np.diff(rows, axis=0)[:, None] * shares[:, None]
    return points.reshape(-1, grid.width)[: grid.depth]
