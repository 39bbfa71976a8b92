"""Meshes from the chunks of a height raster. Blocks that hold only `fill` are no ground, and count as holes."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from panda3d import core

from streamer.engines.panda3d import grids, meshes, paints
from streamer.engines.panda3d.grids import COLOUR, HEIGHT, PARENT, PARENT_COLOUR, SIDE, UP, X, Y
from streamer.engines.panda3d.shaders import Shaders, usable
from streamer.engines.panda3d.tiles import Tile
from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask

Colours: TypeAlias = Callable[[Array, Array, Array, Array], ArrayLike]

_GRASS = (0.42, 0.6, 0.3)
_SPLAT_M = 4


def terrain_decoder(
    colours: Colours | ArrayLike = _GRASS,
    *,
    written_only: bool = False,
    shaders: Shaders | None = None,
    paint: paints.Paint | None = None,
    uv_m: float | None = None,
) -> Callable[[Chunk], meshes.Model]:
    """A chunk decoder that makes the surface that `world.sample` describes. NaN samples are holes.

    `colours` is RGB or RGBA from 0 to 1, or a function of the arrays (x, y, z, slope) that gives one for each vertex.
    The surface ends at the last block that was written or generated. With `written_only`, generated blocks are left
    out too.

    With `shaders`, each level blends into the next. `paint` is an `Imagery`, `Cover` or `Splat`, which colours the
    ground from another channel. With `uv_m`, texture coordinates repeat every so many metres, across all chunks.
    """
    if paint is not None and not isinstance(paint, paints.Paint):
        raise InvalidInputError(f"paint must be an Imagery, a Cover or a Splat, not {paint!r}")
    if uv_m is not None or isinstance(paint, paints.Splat):
        uv_m = checks.number(_SPLAT_M if uv_m is None else uv_m, "uv_m", 1e-6)
    return _Mesher(_Palette(colours), written_only, usable(shaders), paint, uv_m).decode


class _Palette:
    def __init__(self, colours: Colours | ArrayLike) -> None:
        self._colours, self.is_function = colours, callable(colours)
        self._fixed: tuple[Array, bool] | None = None

    def words(self, x: Array, z: Array, heights: Array, slopes: Array) -> tuple[Array, bool]:
        """One for all vertices or one for each, and whether they have alpha."""
        if callable(self._colours):
            x, z = x[None].repeat(len(z), axis=0), z[:, None].repeat(len(x), axis=1)
            return _packed(self._colours(x, heights, z, slopes), heights.shape)
        words, has_alpha = self._fixed or _packed(self._colours, heights.shape)
        self._fixed = None if words.ndim else (words, has_alpha)
        return words, has_alpha


def _packed(given: ArrayLike, shape: tuple[int, ...]) -> tuple[Array, bool]:
    colours = np.asarray(given)
    if colours.shape[-1:] not in ((3,), (4,)) or colours.shape[:-1] not in ((), shape):
        raise InvalidInputError(f"colours must be RGB or RGBA, once or for each vertex, not of shape {colours.shape}")
    levels, rgba = (colours.clip(0, 1) * 255 + 0.5).astype(np.uint8), np.full((*colours.shape[:-1], 4), 255, np.uint8)
    for channel in range(colours.shape[-1]):  # numpy is slow along a short last axis.
        rgba[..., channel] = levels[..., channel]
    return rgba.view(np.uint32)[..., 0], colours.shape[-1] == 4


class _Relief:
    """The heights of a chunk, with NaN wherever there is no ground."""

    def __init__(self, chunk: Chunk) -> None:
        self.side = len(chunk.data)
        self.spacing, self._border = chunk.size / self.side, (len(chunk.padded) - self.side) // 2
        self._samples, self._is_coarse = chunk.padded.astype(np.float32, copy=False), chunk.key.level > 0
        is_bare = meshes.bare_samples(chunk)
        is_finite = chunk.padded.dtype.kind != "f" or np.isfinite(self._samples).all()
        self.has_holes = is_bare is not None or not is_finite
        if self.has_holes:
            self._samples = np.where(np.isinf(self._samples) | (is_bare is not None and is_bare), np.nan, self._samples)

    def fill(self, columns: Array, step: int) -> tuple[Array, Array, Mask | None]:
        """Put each `step`-th vertex's height and normal in `columns`. Returns heights, slopes and what is solid."""
        samples = self._samples
        if not self._border and (self._is_coarse or step > 1) and self.side > 1:
            # A finer neighbour takes this edge from us, and a level edge would be a terrace in every hillside.
            for _ in range(2):
                onward = 2 * samples[-1] - samples[-2]
                samples = np.vstack([samples, np.where(np.isnan(onward), samples[-1], onward)]).T
        stencil = grids.stencil_of(self.side, self._border, len(samples), step)
        heights, (east, north) = stencil.surface(samples, self.spacing, self.has_holes)
        is_solid = np.isfinite(heights) if self.has_holes else None
        if is_solid is not None:
            heights = np.where(is_solid, heights, heights[is_solid].mean() if is_solid.any() else 0)
        slopes = np.hypot(east, north)
        down = (-1 if is_solid is None else -is_solid.astype(np.float32)) / np.hypot(slopes, 1)
        for index, values in enumerate((heights, east * down, north * down, np.abs(down))):
            columns[..., index] = values
        return heights, slopes, is_solid


class _Mesher:
    def __init__(
        self,
        palette: _Palette,
        written_only: bool,
        shaders: Shaders | None,
        paint: paints.Paint | None,
        uv_m: float | None,
    ) -> None:
        self._palette, self._written_only, self._shaders = palette, written_only, shaders
        self._paint, self._uv_m = paint, uv_m
        self._layout = grids.Layout(shaders is not None, ("texcoord",) * bool(uv_m) + ("map",) * bool(paint))

    def decode(self, chunk: Chunk) -> meshes.Model:
        if chunk.data.ndim != 2:
            raise InvalidInputError(f'terrain needs a raster of one band, which "{chunk.key.channel}" is not')
        relief, path = _Relief(chunk), core.NodePath(core.GeomNode(meshes.name_of(chunk)))
        grid, row = grids.grid_of(relief.side), relief.side + 1
        vertices = np.empty((row, row, self._layout.words), np.float32)
        heights, slopes, is_solid = relief.fill(vertices[..., HEIGHT:COLOUR], 1)
        patch = grid.patch(is_solid, chunk.present if self._written_only else None)
        if not patch.nbytes:
            return meshes.Model(path)
        x, z = (grid.steps * relief.spacing + each for each in chunk.origin)
        anchor = meshes.anchor(path, chunk)
        vertices[..., X], vertices[..., Y] = x - anchor[0], (z - anchor[1])[:, None]
        colours, has_alpha = self._palette.words(x, z, heights, slopes)
        if has_alpha:
            path.set_transparency(core.TransparencyAttrib.M_alpha)
        vertices.view(np.uint32)[..., COLOUR] = colours
        if self._uv_m:
            u, v = x / self._uv_m, z / self._uv_m
            self._set_uvs(vertices, "texcoord", u - u[0] // 1, v - v[0] // 1)
        painting = self._lay_paint(self._paint, path, chunk, vertices) if self._paint else None
        if self._shaders:
            self._add_parent(vertices, relief, x, z)
            vertices[..., SIDE] = chunk.size
            program, inputs = self._paint._program(painting) if self._paint else ("ground", {})
            path.set_attrib(self._shaders._attrib(program, chunk.size / 2**chunk.key.level, **inputs))
        return Tile(path, chunk, self._layout, vertices, patch, relief.has_holes, painting)

    def _set_uvs(self, vertices: Array, name: str, u: Array, v: Array) -> None:
        first = self._layout.uvs[name]
        vertices[..., first], vertices[..., first + 1] = u, v[:, None]

    def _lay_paint(self, paint: paints.Paint, path: core.NodePath, chunk: Chunk, vertices: Array) -> core.Texture:
        """The vertices' colours go into the painting, where the channel has nothing, and they turn white."""
        colours = vertices.view(np.uint8)[..., 4 * COLOUR : 4 * COLOUR + 3]
        painting = paint._painting(chunk, colours, is_shaded=self._shaders is not None)
        colours[:] = 255
        # The outermost texels stand on the chunk's edges, so that neighbours agree there.
        across = np.linspace(0.5, painting.x_size - 0.5, len(vertices)) / painting.x_size
        self._set_uvs(vertices, "map", across, across)
        if not self._shaders:
            path.set_texture(paints.STAGE, painting)
        return painting

    def _add_parent(self, vertices: Array, relief: _Relief, x: Array, z: Array) -> None:
        """What the next level has at each vertex's place: it is made of every other sample."""
        words, own = vertices.view(np.uint32), vertices[..., HEIGHT:COLOUR]
        words[..., PARENT_COLOUR] = words[..., COLOUR]
        if relief.side % 2:
            vertices[..., PARENT:SIDE] = own
            return
        coarse = np.empty((half := relief.side // 2 + 1, half, 4), np.float32)
        heights, slopes, is_solid = relief.fill(coarse, 2)
        between = grids.grid_of(relief.side).between
        first, second = (coarse.reshape(-1, 4).take(each, axis=0) for each in between)
        is_known = True if is_solid is None else (first * second)[..., UP - HEIGHT] > 0
        vertices[..., PARENT:SIDE] = (first + second) / 2
        if is_solid is not None:
            np.copyto(vertices[..., PARENT:SIDE], own, where=~np.asarray(is_known)[..., None])
        if self._palette.is_function and not self._paint:
            colours = np.broadcast_to(self._palette.words(x[::2], z[::2], heights, slopes)[0], heights.shape)
            one, other = (colours.take(each) for each in between)
            mean = (one & other) + (((one ^ other) & np.uint32(0xFEFE_FEFE)) >> 1)  # Of four bytes at once.
            np.copyto(words[..., PARENT_COLOUR], mean, where=is_known)
