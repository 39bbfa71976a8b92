"""Meshes from the chunks of a height raster.

A chunk of n × n samples is drawn as n × n squares, so its last row and column of vertices are its neighbours' first.
Both sides must agree on their heights and normals, and how they do depends on the channel's border:

    2 or more   each side sees all the samples around those vertices, and takes central differences
    1           each side sees the sample before, but only one sees the sample after, so both take backward differences
    0           neither sees the other, so the stage copies the vertices across once both are loaded

Blocks that hold only `fill` are no ground, and count as holes. Beside a hole, the slope comes from the other side.
This runs under the game's GIL for every chunk, so what chunks have in common is made once, in a `_Grid`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.errors import InvalidInputError
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask

Colours: TypeAlias = Callable[[Array, Array, Array, Array], ArrayLike]

_GRASS = (0.42, 0.6, 0.3)
# Chunks with transforms of their own round a shared vertex differently, which leaves pinholes along the seam. With
# none at all, distant ground would lose its precision. So all chunks in a square of this size share one.
_ANCHOR_M = 4096
# A `meshes.VERTEX` as seven 32-bit words, which numpy copies far faster than it does fields.
_X, _Y, _HEIGHT, _EAST, _NORTH, _UP, _COLOUR = range(_WORDS := 7)


def terrain_decoder(
    colours: Colours | ArrayLike = _GRASS, *, written_only: bool = False
) -> Callable[[Chunk], meshes.Model]:
    """A chunk decoder that makes the surface that `world.sample` describes. NaN samples are holes.

    `colours` is RGB or RGBA from 0 to 1, or a function of the arrays (x, y, z, slope) that gives one for each vertex.
    The surface ends at the last block that was written or generated. With `written_only`, generated blocks are left
    out too.
    """
    return partial(_decode, palette=_Palette(colours), written_only=written_only)


class Borderless(meshes.Built):
    """Terrain whose far edges are a guess until `stitch` is given its neighbours."""

    def __init__(self, path: core.NodePath, nbytes: int, vertices: Array, patch: "_Patch") -> None:
        self._words, self._patch = vertices.view(np.uint32), patch
        super().__init__(path, nbytes + vertices.nbytes, patch.show(path, vertices))

    def stitch(self, right: "Borderless | None", far: "Borderless | None", corner: "Borderless | None") -> None:
        """On the game's thread. It follows the rule of `world.sample` for neighbours that are absent."""
        if not self.node().get_num_geoms():
            return
        own, stored = self._words, self.node().get_geom(0).get_vertex_data().get_array(0)
        drawn = np.ndarray(own.shape, np.uint32, memoryview(stored).cast("B")).copy()
        _copy_upright(drawn[:-1, -1], own[:-1, -1], right._words[:-1, 0] if right else None)
        _copy_upright(drawn[-1, :-1], own[-1, :-1], far._words[0, :-1] if far else None)
        beside = drawn[-1, -2] if far else drawn[-2, -1]
        _copy_upright(drawn[-1, -1], own[-1, -1], corner._words[0, 0] if corner else beside)
        self._keep(self._patch.show(self, drawn.view(np.float32)))


def _copy_upright(drawn: Array, own: Array, theirs: Array | None) -> None:
    """Take all but the place on the ground plane, which they may count from another anchor. A hole has no normal."""
    chosen = own if theirs is None else np.where(theirs[..., _UP, None], theirs, own)
    drawn[..., _HEIGHT:] = chosen[..., _HEIGHT:]


class _Patch:
    """Some or all of the triangles of a chunk."""

    def __init__(self, triangles: Array, side: int) -> None:
        self._primitive = meshes.primitive_of(triangles.reshape(-1, 3), (side + 1) ** 2)
        self.nbytes = self._primitive.get_num_bytes()
        is_used = np.zeros((side + 1) ** 2, bool)
        is_used[triangles] = True
        used = np.flatnonzero(is_used)
        columns = used % (side + 1)
        self._used = None if is_used.all() else used
        self._rim = [int(used[at]) for at in (0, -1, int(columns.argmin()), int(columns.argmax()))] if len(used) else []

    def show(self, path: core.NodePath, vertices: Array) -> list[meshes.Surface]:
        """Make them the node's one geom, if there are any."""
        if not self._rim:
            return []
        heights = vertices.reshape(-1, _WORDS)[slice(None) if self._used is None else self._used, _HEIGHT]
        ends = [heights.argmin(), heights.argmax()]
        extremes = [*self._rim, *map(int, ends if self._used is None else self._used[ends])]
        surface = meshes.Surface((node := path.node()).name, meshes.FORMAT, vertices, self._primitive, extremes)
        if node.get_num_geoms():
            node.set_geom(0, surface.geom)
        else:
            node.add_geom(surface.geom, meshes.PAINTED)
        return [surface]


class _Grid:
    """What all chunks of one shape have in common."""

    def __init__(self, side: int, border: int) -> None:
        row, wide = side + 1, side + 2 * border
        lowest = np.arange(side)[:, None] * row + np.arange(side)
        self.triangles = (lowest[..., None, None] + np.array([[0, 1, row + 1], [0, row + 1, row]])).astype(np.uint32)
        """[z, x, half, corner]. Each square splits from its lowest corner to its highest, as `world.sample` does."""
        self.whole = _Patch(self.triangles, side)
        self.steps = np.arange(row, dtype=float)
        self._is_backward = border == 1
        here = np.minimum(np.arange(row) + border, wide - 1)
        before, after = np.maximum(here - 1, 0), np.minimum(here + 1, wide - 1)
        pairs = (here, here), (here, before), (before, here), (here, after), (after, here)
        self._stencil = np.array([z[:, None] * wide + x for z, x in pairs])
        """For each vertex: its sample, those behind it along x and z, and those ahead. Itself, where there is none."""
        self._has_behind, self._has_ahead = np.split(self._stencil[1:] != self._stencil[0], 2)
        self._runs = _runs(self._has_behind, self._has_ahead & (not self._is_backward))

    def surface(self, samples: Array, spacing: float, has_holes: bool) -> tuple[Array, Array]:
        """Each vertex's height, and its rises for a metre along x and along z."""
        around = samples.take(self._stencil)
        heights, behind, ahead = around[0], around[1:3], around[3:]
        if not has_holes:
            return heights, ((heights if self._is_backward else ahead) - behind) / (self._runs * spacing)
        has_behind = self._has_behind & ~np.isnan(behind)
        has_ahead = self._has_ahead & ~np.isnan(ahead) & ~(has_behind & self._is_backward)
        rises = np.where(has_ahead, ahead, heights) - np.where(has_behind, behind, heights)
        rises[np.isnan(rises)] = 0
        return heights, rises / (_runs(has_behind, has_ahead) * spacing)


def _runs(has_behind: Mask, has_ahead: Mask) -> Array:
    """How many samples each difference spans."""
    return (has_behind & has_ahead) + np.float32(1)


_grid = lru_cache(maxsize=8)(_Grid)


class _Palette:
    def __init__(self, colours: Colours | ArrayLike) -> None:
        self._colours = colours
        self._fixed: tuple[Array, bool] | None = None

    def paint(self, vertices: Array, x: Array, z: Array, heights: Array, slopes: Array) -> bool:
        """Returns whether the colours have alpha."""
        if callable(self._colours):
            x, z = x[None].repeat(len(z), axis=0), z[:, None].repeat(len(x), axis=1)
            words, has_alpha = _packed(self._colours(x, heights, z, slopes), heights.shape)
        else:
            words, has_alpha = self._fixed or _packed(self._colours, heights.shape)
            self._fixed = None if words.ndim else (words, has_alpha)
        vertices.view(np.uint32)[..., _COLOUR] = words
        return has_alpha


def _packed(given: ArrayLike, shape: tuple[int, ...]) -> tuple[Array, bool]:
    colours = np.asarray(given)
    if colours.shape[-1:] not in ((3,), (4,)) or colours.shape[:-1] not in ((), shape):
        raise InvalidInputError(f"colours must be RGB or RGBA, once or for each vertex, not of shape {colours.shape}")
    levels, rgba = (colours.clip(0, 1) * 255 + 0.5).astype(np.uint8), np.full((*colours.shape[:-1], 4), 255, np.uint8)
    for channel in range(colours.shape[-1]):  # numpy is slow along a short last axis.
        rgba[..., channel] = levels[..., channel]
    return rgba.view(np.uint32)[..., 0], colours.shape[-1] == 4


def _decode(chunk: Chunk, palette: _Palette, written_only: bool) -> meshes.Model:
    if chunk.data.ndim != 2:
        raise InvalidInputError(f'terrain needs a raster of one band, which "{chunk.key.channel}" is not')
    side, path = len(chunk.data), core.NodePath(core.GeomNode(f"{chunk.key.channel} {chunk.key.cx} {chunk.key.cz}"))
    border, spacing = (len(chunk.padded) - side) // 2, chunk.size / side
    grid, (samples, has_holes) = _grid(side, border), _samples(chunk, border)
    heights, (east, north) = grid.surface(samples, spacing, has_holes)
    is_solid = np.isfinite(heights) if has_holes else None
    if is_solid is not None:
        if not is_solid.any():
            return meshes.Model(path)
        heights = np.where(is_solid, heights, heights[is_solid].mean())

    vertices, steps = np.empty((side + 1, side + 1, _WORDS), np.float32), grid.steps * spacing
    x, z = steps + chunk.origin[0], steps + chunk.origin[1]
    anchor_x, anchor_z = [round(each / _ANCHOR_M) * _ANCHOR_M for each in chunk.origin]
    vertices[..., _X], vertices[..., _Y], vertices[..., _HEIGHT] = x - anchor_x, (z - anchor_z)[:, None], heights
    slopes = np.hypot(east, north)
    down = (-1 if is_solid is None else -is_solid.astype(np.float32)) / np.hypot(slopes, 1)
    vertices[..., _EAST], vertices[..., _NORTH], vertices[..., _UP] = east * down, north * down, np.abs(down)
    if palette.paint(vertices, x, z, heights, slopes):
        path.set_transparency(core.TransparencyAttrib.M_alpha)
    if anchor_x or anchor_z:
        path.set_pos(anchor_x, anchor_z, 0)
    patch = _patch(grid, is_solid, chunk.present if written_only else None)
    nbytes = 2 * meshes.NODE_BYTES + vertices.nbytes + patch.nbytes
    if not border:
        return Borderless(path, nbytes, vertices, patch)
    return meshes.Built(path, nbytes, patch.show(path, vertices))


def _samples(chunk: Chunk, border: int) -> tuple[Array, bool]:
    """With NaN wherever there is no ground, and whether there is any such place."""
    samples = chunk.padded.astype(np.float32, copy=False)
    if chunk._bare is None and (chunk.padded.dtype.kind != "f" or np.isfinite(samples).all()):
        return samples, False
    samples = np.where(np.isinf(samples), np.nan, samples)
    if chunk._bare is not None:
        block = len(chunk.data) // len(chunk.present)
        blocks = (np.arange(len(samples)) + -border % block) // block
        samples[chunk._bare[blocks[:, None], blocks]] = np.nan
    return samples, True


def _patch(grid: _Grid, is_solid: Mask | None, is_written: Mask | None) -> _Patch:
    if is_solid is None and (is_written is None or is_written.all()):
        return grid.whole
    side = len(grid.triangles)
    is_drawn = np.ones((side, side, 2), bool) if is_solid is None else is_solid.ravel()[grid.triangles].all(axis=-1)
    if is_written is not None:
        blocks = np.arange(side) * len(is_written) // side
        is_drawn &= is_written[blocks[:, None], blocks, None]
    return _Patch(grid.triangles[is_drawn], side)
