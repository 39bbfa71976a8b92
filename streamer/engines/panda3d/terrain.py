"""Meshes from the chunks of a height raster.

A chunk of n × n samples is drawn as n × n squares, so its last row and column of vertices are its neighbours' first.
Both sides must agree on their heights and normals, and how they do depends on the channel's border:

    2 or more   each side sees all the samples around those vertices, and takes central differences
    1           each side sees the sample before, but only one sees the sample after, so both take backward differences
    0           neither sees the other, so the stage copies the vertices across once both are loaded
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
from streamer.model.grid import Array

Colours: TypeAlias = Callable[[Array, Array, Array, Array], ArrayLike]

_GRASS = (0.42, 0.6, 0.3)
# Chunks with transforms of their own round a shared vertex differently, which leaves pinholes along the seam. With
# none at all, distant ground would lose its precision. So all chunks in a square of this size share one.
_ANCHOR_M = 4096


def terrain_decoder(
    colours: Colours | ArrayLike = _GRASS, *, written_only: bool = False
) -> Callable[[Chunk], meshes.Model]:
    """A chunk decoder that makes the surface that `world.sample` describes. NaN samples are holes.

    `colours` is RGB or RGBA from 0 to 1, or a function of the arrays (x, y, z, slope) that gives one for each vertex.
    With `written_only`, blocks that were never written are left out, generated ones included.
    """
    return partial(_decode, colours=colours, written_only=written_only)


class Borderless(meshes.Model):
    """Terrain whose far edges are a guess until `stitch` is given its neighbours."""

    def __init__(self, path: core.NodePath, vertices: Array) -> None:
        super().__init__(path)
        self._vertices = vertices
        self.nbytes += vertices.nbytes

    def stitch(self, right: "Borderless | None", far: "Borderless | None", corner: "Borderless | None") -> None:
        """On the game's thread. It follows the rule of `world.sample` for neighbours that are absent."""
        if not self.node().get_num_geoms():
            return
        own = self._vertices
        array = self.node().modify_geom(0).modify_vertex_data().modify_array(0)
        drawn = np.frombuffer(memoryview(array).cast("B"), meshes.VERTEX).reshape(own.shape)
        _copy_upright(drawn[:-1, -1], own[:-1, -1], right._vertices[:-1, 0] if right else own[:-1, -1])
        _copy_upright(drawn[-1, :-1], own[-1, :-1], far._vertices[0, :-1] if far else own[-1, :-1])
        beside = drawn[-1, -2:-1] if far else drawn[-2, -1:]
        _copy_upright(drawn[-1, -1:], own[-1, -1:], corner._vertices[0, :1] if corner else beside)


def _copy_upright(drawn: Array, own: Array, theirs: Array) -> None:
    """Take all but the place on the ground plane, which they may count from another anchor."""
    drawn[...] = np.where(theirs["normal"][:, 2] > 0, theirs, own)
    drawn["position"][:, :2] = own["position"][:, :2]


def _decode(chunk: Chunk, colours: Colours | ArrayLike, written_only: bool) -> meshes.Model:
    if chunk.data.ndim != 2:
        raise InvalidInputError(f'terrain needs a raster of one band, which "{chunk.key.channel}" is not')
    side = len(chunk.data)
    border, spacing = (len(chunk.padded) - side) // 2, chunk.size / side
    heights, east, north = _surface(chunk.padded, border, spacing)
    is_solid = np.isfinite(heights)
    name, is_whole = f"{chunk.key.channel} {chunk.key.cx} {chunk.key.cz}", is_solid.all()
    if not is_solid.any():
        return meshes.Model(core.NodePath(name))
    if not is_whole:
        heights = np.where(is_solid, heights, heights[is_solid].mean())
    steps = np.arange(side + 1) * spacing
    slopes = np.hypot(east, north)

    vertices = np.empty(heights.shape, meshes.VERTEX)
    position, normal = vertices["position"], vertices["normal"]
    anchor = [round(each / _ANCHOR_M) * _ANCHOR_M for each in chunk.origin]
    x, z = steps + chunk.origin[0], steps[:, None] + chunk.origin[1]
    position[..., 0], position[..., 1], position[..., 2] = x - anchor[0], z - anchor[1], heights
    up = is_solid / np.hypot(slopes, 1)  # A hole has no normal, which is how `stitch` knows it.
    normal[..., 0], normal[..., 1], normal[..., 2] = -east * up, -north * up, up
    if callable(colours):
        x, z = np.broadcast_arrays(x, z)
        colours = colours(x, heights, z, slopes)
    has_alpha = _paint(vertices, np.asarray(colours))

    triangles = _triangles(side)
    is_drawn = np.ones((side, side, 2), bool) if is_whole else is_solid.ravel()[triangles].all(axis=-1)
    if written_only and not chunk.present.all():
        blocks = np.arange(side) * len(chunk.present) // side
        is_drawn &= chunk.present[blocks[:, None], blocks, None]
    path = meshes.mesh(name, vertices, triangles if is_drawn.all() else triangles[is_drawn])
    path.set_pos(*anchor, 0)
    if has_alpha:
        path.set_transparency(core.TransparencyAttrib.M_alpha)
    return meshes.Model(path) if border else Borderless(path, vertices)


def _surface(padded: Array, border: int, spacing: float) -> tuple[Array, Array, Array]:
    """Each vertex's height, and its rise for a metre along x and along z."""
    samples = padded.astype(np.float32)
    samples[np.isinf(samples)] = np.nan
    if not border:
        rises = np.nan_to_num(np.gradient(samples, spacing)) if len(samples) > 1 else np.zeros((2, 1, 1))
        heights, north, east = np.pad([samples, *rises], ((0, 0), (0, 1), (0, 1)), "edge")
        return heights, east, north
    count = len(padded) - 2 * border + 1
    before, here = slice(border - 1, border - 1 + count), slice(border, border + count)
    after, run = (slice(border + 1, border + 1 + count), 2 * spacing) if border > 1 else (here, spacing)
    east, north = samples[here, after] - samples[here, before], samples[after, here] - samples[before, here]
    east[np.isnan(east)], north[np.isnan(north)] = 0, 0
    return samples[here, here], east / run, north / run


def _paint(vertices: Array, colours: Array) -> bool:
    """Returns whether they have alpha."""
    if colours.shape[-1:] not in ((3,), (4,)) or colours.shape[:-1] not in ((), vertices.shape):
        raise InvalidInputError(f"colours must be RGB or RGBA, once or for each vertex, not of shape {colours.shape}")
    vertices["colour"][..., 3] = 255
    vertices["colour"][..., : colours.shape[-1]] = colours.clip(0, 1) * 255 + 0.5
    return bool(colours.shape[-1] == 4)


@lru_cache(maxsize=8)
def _triangles(side: int) -> Array:
    """[z, x, half, corner]. Each square splits from its lowest corner to its highest, as `world.sample` does."""
    row = side + 1
    lowest = np.arange(side)[:, None] * row + np.arange(side)
    corners: Array = lowest[..., None, None] + np.array([[0, 1, row + 1], [0, row + 1, row]])
    return corners.astype(np.uint32)
