"""Geometry: from numpy arrays into Panda3D, what it weighs, and off the graphics card again."""

import numpy as np
from panda3d import core

from streamer.model.grid import Array

VERTEX = np.dtype([("position", "f4", 3), ("normal", "f4", 3), ("colour", "u1", 4)])
"""The layout of `GeomVertexFormat.get_v3n3c4()`."""

_NODE_BYTES = 1024


class Model(core.NodePath):
    """A finished `NodePath` with its `nbytes`, so that the memory limit counts it. Any thread may make one."""

    def __init__(self, path: core.NodePath) -> None:
        super().__init__(path)
        self.nbytes = _NODE_BYTES + sum(each.estimate_texture_memory() for each in self.find_all_textures())
        for node in geom_nodes(self):
            for geom in node.get_geoms():
                self.nbytes += _NODE_BYTES + geom.get_num_bytes() + geom.get_vertex_data().get_num_bytes()
        self.get_bounds()  # Or the first frame that shows it would walk its vertices.


def mesh(name: str, vertices: Array, triangles: Array | None = None) -> core.NodePath:
    """`triangles` holds the numbers of their corners, anticlockwise. Without it, every three vertices are one."""
    node = core.GeomNode(name)
    corners = np.arange(vertices.size) if triangles is None else triangles
    if corners.size:
        data = core.GeomVertexData(name, core.GeomVertexFormat.get_v3n3c4(), core.Geom.UH_static)
        data.modify_array_handle(0).copy_data_from(vertices.tobytes())
        primitive, is_small = core.GeomTriangles(core.Geom.UH_static), vertices.size < 2**16
        primitive.set_index_type(core.Geom.NT_uint16 if is_small else core.Geom.NT_uint32)
        primitive.modify_vertices().modify_handle().copy_data_from(corners.astype("u2" if is_small else "u4").tobytes())
        geom = core.Geom(data)
        geom.add_primitive(primitive)
        # Quicker to find than a sphere, and far tighter on flat ground.
        geom.set_bounds_type(core.BoundingVolume.BT_box)
        node.add_geom(geom, core.RenderState.make(core.ColorAttrib.make_vertex()))
    return core.NodePath(node)


def geom_nodes(path: core.NodePath) -> list[core.GeomNode]:
    below = [each.node() for each in path.find_all_matches("**/+GeomNode") if each != path]
    return [path.node(), *below] if path.node().is_geom_node() else below


def release_buffers(path: core.NodePath) -> None:
    """Free the graphics card's copy of the geometry. Drawing it again uploads it again."""
    for node in geom_nodes(path):
        for geom in node.modify_geoms():
            data = geom.modify_vertex_data()
            for index in range(data.get_num_arrays()):
                data.modify_array(index).release_all()
            for index in range(geom.get_num_primitives()):
                # A primitive frees its buffer only when it dies. The copy shares its indices.
                geom.set_primitive(index, geom.get_primitive(index).make_copy())
