"""Geometry: from numpy arrays into Panda3D, what it weighs, and off the graphics card again."""

from collections.abc import Iterable, Mapping

import numpy as np
from panda3d import core

from streamer.engines.panda3d import gil
from streamer.model import interpolation
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask

VERTEX = np.dtype([("position", "f4", 3), ("normal", "f4", 3), ("colour", "u1", 4)])
"""The layout of `FORMAT`."""
FORMAT = core.GeomVertexFormat.get_v3n3c4()
PAINTED = core.RenderState.make(core.ColorAttrib.make_vertex())
NODE_BYTES = 1024

_STATIC = core.Geom.UH_static
_PRIMITIVES = {1: core.GeomPoints, 2: core.GeomLines, 3: core.GeomTriangles}
_QUICK_COPY_BYTES = 2**17
# Chunks with transforms of their own round a shared vertex differently, which leaves pinholes along the seam. With
# none at all, distant ground would lose its precision. So all chunks in a square of this size share one.
_ANCHOR_M = 4096


class Model(core.NodePath):
    """A finished `NodePath` with its `nbytes`, so that the memory limit counts it. Any thread may make one."""

    def __init__(self, path: core.NodePath) -> None:
        super().__init__(path)
        self.nbytes = NODE_BYTES + sum(each.estimate_texture_memory() for each in self.find_all_textures())
        for node in geom_nodes(self):
            for geom in node.get_geoms():
                self.nbytes += NODE_BYTES + geom.get_num_bytes() + geom.get_vertex_data().get_num_bytes()
        self.get_bounds()  # Or the first frame that shows it would walk its vertices.


class Surface:
    """A `Geom` whose bounds cost nothing to find.

    Panda3D finds them by reading every corner, under the GIL: 18 ms for 100,000 triangles. So it is shown only the
    vertices that touch the bounding box, and the primitive is filled in behind its back. Unlike `set_bounds`, that
    leaves it to find them again if the game flattens or edits the mesh.
    """

    def __init__(
        self,
        name: str,
        layout: core.GeomVertexFormat,
        vertices: Array,
        primitive: core.GeomPrimitive,
        extremes: Iterable[int],
    ) -> None:
        self._array = array_of(layout.get_array(0), vertices)
        self._primitive = primitive
        self._outline = type(primitive)(_STATIC)
        self._outline.make_indexed()
        for vertex in extremes:
            self._outline.add_vertex(vertex)
        data = core.GeomVertexData(name, layout, _STATIC)
        data.set_array(0, self._array)
        self.geom = core.Geom(data)
        self.geom.set_bounds_type(core.BoundingVolume.BT_box)
        self._attach()

    def release_buffers(self) -> None:
        self._array.release_all()
        self.geom.clear_primitives()  # A primitive frees its buffer only when it dies.
        self._attach()

    def _attach(self) -> None:
        self.geom.add_primitive(attached := self._outline.make_copy())
        self.geom.get_bounds()
        attached.assign(self._primitive)  # They share their indices.


class Built(Model):
    """A model whose maker knows its size, and so need not walk it."""

    def __init__(self, path: core.NodePath, nbytes: int, surfaces: Iterable[Surface]) -> None:
        core.NodePath.__init__(self, path)
        self.nbytes = nbytes
        self._keep(surfaces)
        self.get_bounds()

    def _keep(self, surfaces: Iterable[Surface]) -> None:
        self._surfaces = {each.geom.this: each for each in surfaces}

    def release_buffers(self) -> None:
        _release(self, self._surfaces)


def name_of(chunk: Chunk) -> str:
    key = chunk.key
    return f"{key.channel} {key.cx} {key.cz}" + f" level {key.level}" * bool(key.level)


def anchor(path: core.NodePath, chunk: Chunk) -> tuple[int, int]:
    """Put a chunk's node near it. Returns the (x, z) that its vertices count from."""
    x, z = (round(each / _ANCHOR_M) * _ANCHOR_M for each in chunk.origin)
    if x or z:
        path.set_pos(x, z, 0)
    return x, z


def square_of(chunk: Chunk, padded: Array | None = None) -> Array:
    """A raster's samples, or a mask of them, with its far edges. With no border, the last ones stand in for those."""
    side, padded = len(chunk.data), chunk.padded if padded is None else padded
    if border := (len(padded) - side) // 2:
        return padded[border : border + side + 1, border : border + side + 1]
    return interpolation.with_far_edges(padded, None, None, None)


def bare_samples(chunk: Chunk) -> Mask | None:
    """Those of `padded` that are neither written nor generated. None if none is."""
    if chunk._bare is None:
        return None
    side, wide = len(chunk.data), len(chunk.padded)
    block = side // len(chunk.present)
    blocks = (np.arange(wide) + -((wide - side) // 2) % block) // block
    is_bare: Mask = chunk._bare[blocks[:, None], blocks]
    if chunk.key.level and not chunk.present.all():
        # A coarse cell is bare if any of it is, and may hold a whole island. An empty cell shows what `fill` is.
        row, column = np.argwhere(~chunk.present)[0] * block
        is_bare &= (chunk.padded == chunk.data[row, column]).reshape(wide, wide, -1).all(axis=-1)
    return is_bare


def mesh(name: str, vertices: Array, triangles: Array | None = None) -> core.NodePath:
    """`triangles` holds the numbers of their corners, anticlockwise. Without it, every three vertices are one."""
    node = core.GeomNode(name)
    corners = np.arange(vertices.size) if triangles is None else triangles
    if corners.size:
        data = core.GeomVertexData(name, FORMAT, _STATIC)
        data.set_array(0, array_of(FORMAT.get_array(0), np.ascontiguousarray(vertices)))
        geom = core.Geom(data)
        geom.add_primitive(primitive_of(corners.reshape(-1, 3), vertices.size))
        # Quicker to find than a sphere, and far tighter on flat ground.
        geom.set_bounds_type(core.BoundingVolume.BT_box)
        node.add_geom(geom, PAINTED)
    return core.NodePath(node)


def array_of(layout: core.GeomVertexArrayFormat, rows: Array) -> core.GeomVertexArrayData:
    array = core.GeomVertexArrayData(layout, _STATIC)
    if rows.nbytes <= _QUICK_COPY_BYTES:
        array.modify_handle().copy_data_from(rows.reshape(-1).view(np.uint8))
    else:
        array.unclean_set_num_rows(rows.nbytes // layout.get_stride())
        gil.copy_into(array, rows)
    return array


def primitive_of(corners: Array, vertices: int) -> core.GeomPrimitive:
    """Points, lines or triangles, by the width of `corners`, whose numbers are all below `vertices`."""
    primitive, is_small = _PRIMITIVES[corners.shape[1]](_STATIC), vertices < 2**16
    primitive.set_index_type(core.Geom.NT_uint16 if is_small else core.Geom.NT_uint32)
    primitive.make_indexed()
    numbers = np.ascontiguousarray(corners, "u2" if is_small else "u4")
    primitive.set_vertices(indices := array_of(primitive.get_vertices().get_array_format(), numbers))
    # Or it would read them all to find out. The two tables are for strips, and are not used.
    primitive.set_minmax(0, vertices - 1, indices, indices)
    return primitive


def geom_nodes(path: core.NodePath) -> list[core.GeomNode]:
    """Each one once, however many instances it has."""
    found, waiting = {}, [path.node()]
    while waiting:  # `find_all_matches` takes time as the square of a node's instances.
        if (node := waiting.pop()).this not in found:
            found[node.this] = node
            waiting += map(node.get_child, range(node.get_num_children()))
    return [each for each in found.values() if each.is_geom_node()]


def release_buffers(path: core.NodePath) -> None:
    """Free the graphics card's copy of the geometry. Drawing it again uploads it again."""
    if isinstance(path, Built):
        path.release_buffers()
    else:
        _release(path, {})


def _release(path: core.NodePath, surfaces: Mapping[int, Surface]) -> None:
    for node in geom_nodes(path):
        for index in range(node.get_num_geoms()):
            # A game that has changed a geom has a copy of it, since Panda3D copies what another holds and has read.
            if (surface := surfaces.get(node.get_geom(index).this)) is not None:
                surface.release_buffers()
            else:
                _release_any(node.modify_geom(index))


def _release_any(geom: core.Geom) -> None:
    data = geom.modify_vertex_data()
    for index in range(data.get_num_arrays()):
        data.modify_array(index).release_all()
    for index in range(geom.get_num_primitives()):
        geom.set_primitive(index, geom.get_primitive(index).make_copy())
