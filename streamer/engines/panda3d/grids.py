"""What all terrain chunks of one shape have in common. Decoding runs under the game's GIL, so it is made once.

A chunk of n × n samples is drawn as n × n squares, so its last row and column of vertices are its neighbours' first.
Both sides must agree on their heights and normals, and how they do depends on the channel's border:

    2 or more   each side sees all the samples around those vertices, and takes central differences
    1           each side sees the sample before, but only one sees the sample after, so both take backward differences
    0           neither sees the other, so the stage copies the vertices across once both are loaded

Beside a hole, the slope comes from the other side.
"""

from functools import cached_property, lru_cache

import numpy as np
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.model.grid import Array, Mask

SOUTH, NORTH, WEST, EAST = range(4)
"""The sides of a chunk. `side ^ 1` is the opposite one."""
X, Y, HEIGHT, UP, COLOUR = 0, 1, 2, 5, 6
PARENT, SIDE, PARENT_COLOUR = 7, 11, 12
"""Where things begin in a vertex, in 32-bit words, which numpy copies far faster than it does fields."""


class Layout:
    """A `meshes.VERTEX`, then what the ground's shader blends towards, then pairs of texture coordinates."""

    def __init__(self, is_blended: bool, uv_names: tuple[str, ...]) -> None:
        rows, geom = core.GeomVertexArrayFormat(meshes.FORMAT.get_array(0)), core.Geom
        self._floats, colours = [*range(HEIGHT, COLOUR)], [COLOUR]
        if is_blended:
            rows.add_column("parent", 4, geom.NT_float32, geom.C_other)
            rows.add_column("side", 1, geom.NT_float32, geom.C_other)
            rows.add_column("parent_colour", 4, geom.NT_uint8, geom.C_color)
            self._floats, colours = [*self._floats, *range(PARENT, PARENT_COLOUR)], [COLOUR, PARENT_COLOUR]
        self._bytes = [4 * word + byte for word in colours for byte in range(4)]
        self.heights = [HEIGHT, PARENT] if is_blended else [HEIGHT]
        self.uvs = {name: rows.get_stride() // 4 + 2 * number for number, name in enumerate(uv_names)}
        for name in uv_names:
            rows.add_column(name, 2, geom.NT_float32, geom.C_texcoord)
        self.words = rows.get_stride() // 4
        self.format = core.GeomVertexFormat.register_format(rows)

    def unpack(self, vertices: Array) -> Array:
        """All that neighbours share, as numbers that can be interpolated. They may count x and y from other anchors."""
        return np.concatenate([vertices[..., self._floats], vertices.view(np.uint8)[..., self._bytes]], axis=-1)

    def pack(self, shared: Array, vertices: Array) -> None:
        vertices[..., self._floats] = shared[..., : len(self._floats)]
        vertices.view(np.uint8)[..., self._bytes] = shared[..., len(self._floats) :] + 0.5


class Patch:
    """Some or all of the triangles of a chunk. `is_drawn` is indexed as `grid.triangles` is."""

    def __init__(self, grid: "Grid", is_drawn: Mask, has_skirt: bool = False) -> None:
        self.grid, self._is_drawn, row = grid, is_drawn, len(is_drawn) + 1
        triangles, count = grid.triangles[is_drawn], row**2
        is_used = np.zeros(count + has_skirt * grid.rim.size, bool)
        is_used[triangles] = True
        used = np.flatnonzero(is_used)
        columns = used % row
        self._outermost = [int(used[at]) for at in (0, -1, columns.argmin(), columns.argmax())] if len(used) else []
        if has_skirt:
            along = np.array([is_drawn[0, :, 0], is_drawn[-1, :, 1], is_drawn[:, 0, 1], is_drawn[:, -1, 0]])
            triangles = np.concatenate([triangles, grid.skirt[along].reshape(-1, 3)])
            is_used[triangles] = True
        self._used = None if is_used.all() else np.flatnonzero(is_used)
        self._primitive = meshes.primitive_of(triangles, len(is_used))
        self.nbytes = self._primitive.get_num_bytes()

    @cached_property
    def skirted(self) -> "Patch":
        """With a wall that hangs from its rim, whose vertices follow the others."""
        return Patch(self.grid, self._is_drawn, has_skirt=True)

    def show(self, path: core.NodePath, layout: Layout, vertices: Array) -> list[meshes.Surface]:
        """Make them the node's one geom, if there are any."""
        if not self._outermost:
            return []
        heights = vertices[slice(None) if self._used is None else self._used, HEIGHT]
        ends = [heights.argmin(), heights.argmax()]
        extremes = [*self._outermost, *map(int, ends if self._used is None else self._used[ends])]
        surface = meshes.Surface((node := path.node()).name, layout.format, vertices, self._primitive, extremes)
        if node.get_num_geoms():
            node.set_geom(0, surface.geom)
        else:
            node.add_geom(surface.geom, meshes.PAINTED)
        return [surface]


class Grid:
    def __init__(self, side: int) -> None:
        row = side + 1
        numbers = np.arange(row**2, dtype=np.uint32).reshape(row, row)
        self.triangles = numbers[:-1, :-1, None, None] + np.array([[0, 1, row + 1], [0, row + 1, row]], np.uint32)
        """[z, x, half, corner]. Each square splits from its lowest corner to its highest, as `world.sample` does."""
        self.rim = np.array([numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]], np.intp)
        """[side, vertex], by rising x or z."""
        top, foot = self.rim, row**2 + np.arange(self.rim.size).reshape(self.rim.shape)
        walls = [(top[:, :-1], foot[:, :-1], foot[:, 1:]), (top[:, :-1], foot[:, 1:], top[:, 1:])]
        self.skirt = np.array(walls, np.uint32).transpose(2, 3, 0, 1)
        """[side, square, half, corner], facing outwards."""
        self.skirt[[NORTH, WEST]] = self.skirt[[NORTH, WEST], ..., ::-1]
        self.steps = np.arange(row, dtype=float)
        halves = np.arange(row) // 2, (np.arange(row) + 1) // 2
        self.between = [each[:, None] * (side // 2 + 1) + each for each in halves]
        """For each vertex, the two of the next level's that it lies half way between. They may be one."""
        self.whole = Patch(self, np.ones((side, side, 2), bool))

    def patch(self, is_solid: Mask | None, is_written: Mask | None) -> Patch:
        """By vertex and by block. None means all."""
        if is_solid is None and (is_written is None or is_written.all()):
            return self.whole
        side = len(self.triangles)
        is_drawn = np.ones((side, side, 2), bool)
        if is_solid is not None:
            is_drawn &= is_solid.ravel()[self.triangles].all(axis=-1)
        if is_written is not None:
            blocks = np.arange(side) * len(is_written) // side
            is_drawn &= is_written[blocks[:, None], blocks, None]
        return Patch(self, is_drawn)


class Stencil:
    """Finds the surface at every `step`-th vertex, in a square of `wide` samples."""

    def __init__(self, side: int, border: int, wide: int, step: int) -> None:
        here = np.minimum(np.arange(0, side + 1, step) + border, wide - 1)
        back, ahead = np.minimum(step, here), np.minimum(step, wide - 1 - here)
        if border and step > 1:  # On an edge, reach no further than the neighbour can.
            back[-1], ahead[0] = back[0], ahead[-1]
        self._is_backward = border == 1
        pairs = (here, here), (here, here - back), (here - back, here), (here, here + ahead), (here + ahead, here)
        self._around = np.array([z[:, None] * wide + x for z, x in pairs])
        """For each vertex: its sample, those behind it along x and z, and those ahead. Itself, where there is none."""
        self._back, self._ahead = (np.array(np.meshgrid(each, each), np.float32) for each in (back, ahead))
        self._runs = np.maximum(self._back + self._ahead * (not self._is_backward), 1)

    def surface(self, samples: Array, spacing: float, has_holes: bool) -> tuple[Array, Array]:
        """Each vertex's height, and its rises for a metre along x and along z."""
        around = samples.take(self._around)
        heights, behind, ahead = around[0], around[1:3], around[3:]
        if not has_holes:
            return heights, ((heights if self._is_backward else ahead) - behind) / (self._runs * spacing)
        has_behind = (self._back > 0) & ~np.isnan(behind)
        has_ahead = ~np.isnan(ahead) & ~(has_behind & self._is_backward)
        rises = np.where(has_ahead, ahead, heights) - np.where(has_behind, behind, heights)
        rises[np.isnan(rises)] = 0
        return heights, rises / (np.maximum(self._back * has_behind + self._ahead * has_ahead, 1) * spacing)


grid_of = lru_cache(maxsize=8)(Grid)
stencil_of = lru_cache(maxsize=32)(Stencil)
