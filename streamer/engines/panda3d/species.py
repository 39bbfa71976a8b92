"""One kind of tree, or of anything else that a forest repeats: its model, ready to be drawn many times."""

from collections import defaultdict

import numpy as np
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.model.grid import Array

INSTANCE = np.dtype([("place", "f4", 4), ("pose", "f4", 4)])
"""As the tree shader reads it."""

_VERTEX = np.dtype([*meshes.VERTEX.descr, ("uv", "f4", 2)])
_FLOAT = core.Geom.NT_float32


class Part:
    """All of a model's triangles that share a render state."""

    def __init__(self, state: core.RenderState, uv_name: str, vertices: Array, triangles: Array) -> None:
        self.state, self._vertices, self._triangles = state, vertices, triangles
        self.count, self.layout, each = len(vertices), _layout(uv_name), core.GeomVertexArrayFormat()
        for name in INSTANCE.names or ():
            each.add_column(name, 4, _FLOAT, core.Geom.C_other)
        each.set_divisor(1)
        both = core.GeomVertexFormat(self.layout)
        both.add_array(each)
        self._instanced = core.GeomVertexFormat.register_format(both)
        self._array = meshes.array_of(self.layout.get_array(0), vertices)
        self._primitive = meshes.primitive_of(triangles, len(vertices))

    def array_of(self, instances: Array) -> core.GeomVertexArrayData:
        return meshes.array_of(self._instanced.get_array(1), instances)

    def instanced(self, instances: core.GeomVertexArrayData) -> core.Geom:
        """It shares the model's buffers with every other chunk."""
        data = core.GeomVertexData("forest", self._instanced, core.Geom.UH_static)
        data.set_array(0, self._array)
        data.set_array(1, instances)
        geom = core.Geom(data)
        geom.add_primitive(self._primitive)
        return geom

    def copied(self, instances: Array) -> tuple[Array, Array]:
        """Vertices and triangles for them all."""
        copies = np.tile(self._vertices.view(np.uint32), len(instances)).view(_VERTEX).reshape(len(instances), -1)
        cosines, sines, scales = instances["pose"].T[:3, :, None]
        for column, sizes in (("normal", 1), ("position", scales)):
            x, y, z = self._vertices[column].T
            for axis, values in enumerate((cosines * x - sines * y, sines * x + cosines * y, z)):
                copies[column][..., axis] = values * sizes
        copies["position"] += instances["place"][:, None, :3]
        triangles = self._triangles + len(self._vertices) * np.arange(len(instances))[:, None, None]
        return copies.ravel(), triangles.reshape(-1, 3)


class Species:
    """`is_shaded` is for our shader, which knows colours but no materials."""

    def __init__(self, model: core.NodePath, is_shaded: bool) -> None:
        groups: dict[tuple[core.RenderState, str], list[tuple[Array, Array]]] = defaultdict(list)
        top = core.NodePath("species")
        model.copy_to(top)
        for path in top.find_all_matches("**/+GeomNode"):
            node = path.node()
            for geom, own in zip(node.get_geoms(), node.get_geom_states(), strict=True):
                if geom.get_primitive_type() == core.Geom.PT_polygons and not path.is_hidden():
                    state = path.get_net_state().compose(own)
                    uv_name = _uv_name(state)
                    vertices, triangles = _posed(geom, uv_name, path.get_net_transform().get_mat())
                    groups[_without_colours(vertices, state, is_shaded), uv_name].append((vertices, triangles))
        self.parts = [Part(*key, *joined(pieces)) for key, pieces in groups.items()]
        points = np.concatenate([np.zeros((1, 3)), *(v["position"] for each in groups.values() for v, _ in each)])
        radius = np.hypot(points[:, 0], points[:, 1]).max()
        self.box = np.array([(-radius, -radius, points[:, 2].min()), (radius, radius, points[:, 2].max())])
        """Its lowest and highest corner, however it is turned."""


def joined(pieces: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    if len(pieces) == 1:
        return pieces[0]
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in pieces)])
    triangles = np.concatenate([each + start for (_, each), start in zip(pieces, starts, strict=False)])
    return np.concatenate([vertices.view(np.uint32) for vertices, _ in pieces]).view(_VERTEX), triangles


def _layout(uv_name: str) -> core.GeomVertexFormat:
    rows = core.GeomVertexArrayFormat(meshes.FORMAT.get_array(0))
    rows.add_column(core.InternalName.make(uv_name), 2, _FLOAT, core.Geom.C_texcoord)
    return core.GeomVertexFormat.register_format(rows)


def _uv_name(state: core.RenderState) -> str:
    textures = state.get_attrib(core.TextureAttrib)
    return textures.get_on_stage(0).get_texcoord_name().name if textures and textures.on_stages else "texcoord"


def _posed(geom: core.Geom, uv_name: str, matrix: core.LMatrix4) -> tuple[Array, Array]:
    given = geom.get_animated_vertex_data(True)
    data = core.GeomVertexData(given.convert_to(_layout(uv_name)))
    data.transform_vertices(matrix)
    vertices = np.frombuffer(data.get_array(0).get_handle().get_data(), _VERTEX).copy()
    if not given.has_column("normal"):
        vertices["normal"] = 0, 0, 1
    if not given.has_column("color"):
        vertices["colour"] = 255
    lists = [each.decompose().get_vertex_list() for each in geom.get_primitives()]
    return vertices, np.array([corner for each in lists for corner in each], np.uint32).reshape(-1, 3)


def _without_colours(vertices: Array, state: core.RenderState, is_shaded: bool) -> core.RenderState:
    """Moves them into the vertices, so that parts which differ only in colour are drawn together."""
    colours = vertices["colour"] / 255
    if (flat := state.get_attrib(core.ColorAttrib)) and flat.color_type == core.ColorAttrib.T_flat:
        colours[:] = tuple(flat.color)
    if scale := state.get_attrib(core.ColorScaleAttrib):
        colours *= tuple(scale.get_scale())
    if is_shaded:
        material = attrib.get_material() if (attrib := state.get_attrib(core.MaterialAttrib)) else None
        if material is not None and (material.has_base_color() or material.has_diffuse()):
            colours *= tuple(material.base_color if material.has_base_color() else material.diffuse)
        state = state.remove_attrib(core.MaterialAttrib).remove_attrib(core.ShaderAttrib)
    vertices["colour"] = colours.clip(0, 1) * 255 + 0.5
    return state.remove_attrib(core.ColorScaleAttrib).compose(meshes.PAINTED).get_unique()
