"""Panda3D's objects from a baked glTF model. All is checked by now, and the arrays are only copied."""

import logging
import math
import weakref

import numpy as np
from panda3d import core

from streamer.engines.panda3d import gil, materials, meshes
from streamer.engines.panda3d.characters import Skeleton
from streamer.formats.gltf import baked
from streamer.model.grid import Array

_log = logging.getLogger("streamer")

_NUMERIC_TYPES = {
    "f4": core.Geom.NT_float32,
    "u1": core.Geom.NT_uint8,
    "u2": core.Geom.NT_uint16,
    "u4": core.Geom.NT_uint32,
}
_CONTENTS = {
    "POSITION": core.Geom.C_point,
    "NORMAL": core.Geom.C_normal,
    "TEXCOORD": core.Geom.C_texcoord,
    "COLOR": core.Geom.C_color,
}
_LIGHTS = {"point": core.PointLight, "directional": core.DirectionalLight, "spot": core.Spotlight}
# Where a shader does the skinning, as simplepbr's can, Panda3D drops morphs and draws a mesh with no skin as nothing.
_POSED_IN_SOFTWARE = core.RenderState.make(
    core.ShaderAttrib.make().set_flag(core.ShaderAttrib.F_hardware_skinning, False)
)
_LUMENS_PER_WATT = 683  # Blender's figure, so that a lamp is as bright under simplepbr as it was there.


class Lit(meshes.Built):
    """A model that carries lights."""


def finish(model: baked.Model) -> meshes.Model:
    """On any thread."""
    for warning in model.warnings:
        _log.warning("%s: %s", model.path, warning)
    return _Builder(model).build()


class _Builder:
    def __init__(self, model: baked.Model) -> None:
        self._model = model
        self._states = materials.States(model.is_pbr)
        self._skeleton = Skeleton(model.scene_name, model.rig) if model.rig else None
        self._meshes: dict[baked.Mesh, core.GeomNode] = {}
        self._surfaces: list[meshes.Surface] = []
        self._lights: list[core.NodePath] = []
        self._nbytes = meshes.NODE_BYTES * (1 + len(model.nodes))

    def build(self) -> meshes.Model:
        root, skeleton = core.NodePath(core.ModelRoot(self._model.path)), self._skeleton
        # A glTF model faces +z, which is -y with z up, but the world's +z is +y. An `Actor` keeps its character's turn.
        top = root.attach_new_node(skeleton.character if skeleton else core.ModelRoot(self._model.scene_name))
        top.set_mat(core.LMatrix4.scale_mat(-1, -1, 1))  # Not `set_h`, whose axis a game may configure.
        paths: list[core.NodePath] = []
        for node in gil.in_turns(self._model.nodes):
            paths.append(self._add_node(node, top if node.parent is None else paths[node.parent]))
        if skeleton:
            skeleton.add_clips()
        gil.find_bounds(root)
        nbytes = self._nbytes + self._states.nbytes + (skeleton.nbytes if skeleton else 0)
        if not self._lights:
            return meshes.Built(root, nbytes, self._surfaces)
        for light in self._lights:
            top.set_light(light)
        model = Lit(root, nbytes, self._surfaces)
        weakref.finalize(model, top.clear_light).atexit = False  # A node lit from below it would never be freed.
        return model

    def _add_node(self, node: baked.Node, parent: core.NodePath) -> core.NodePath:
        path = parent.attach_new_node(node.name)
        path.set_mat(core.LMatrix4(*node.matrix))
        if node.is_mirrored:
            path.set_attrib(core.CullFaceAttrib.make_reverse())
        if node.is_hidden:
            path.hide()
        for key, value in node.tags:
            path.set_tag(key, value)
        if node.mesh:
            path.node().add_child(self._geom_node(node.mesh))
        if self._skeleton and node.joint is not None:
            self._skeleton.joints[node.joint].add_local_transform(path.node())
        for each in node.fittings:
            if isinstance(each, baked.Camera):
                path.attach_new_node(_camera(each))
            else:
                self._lights.append(path.attach_new_node(_light(each)))
        return path

    def _geom_node(self, mesh: baked.Mesh) -> core.GeomNode:
        if mesh not in self._meshes:
            node = self._meshes[mesh] = core.GeomNode(mesh.name)
            for part in gil.in_turns(mesh.primitives):
                state = self._states.get(part.material, part.is_lit)
                node.add_geom(self._geom(mesh, part), state.compose(_POSED_IN_SOFTWARE) if part.morphs else state)
        return self._meshes[mesh]

    def _geom(self, mesh: baked.Mesh, part: baked.Primitive) -> core.Geom:
        self._nbytes += meshes.NODE_BYTES + part.vertices.nbytes + part.corners.nbytes
        primitive = meshes.primitive_of(part.corners, len(part.vertices))
        layout = core.GeomVertexFormat()
        layout.add_array(_array_format(part.vertices))
        if self._skeleton and (part.blends or part.morphs):
            geom = core.Geom(self._animated(self._skeleton, mesh, part, layout))
            geom.add_primitive(primitive)
            return geom
        layout = core.GeomVertexFormat.register_format(layout)
        self._surfaces.append(meshes.Surface(mesh.name, layout, part.vertices, primitive, part.extremes.tolist()))
        return self._surfaces[-1].geom

    def _animated(
        self, skeleton: Skeleton, mesh: baked.Mesh, part: baked.Primitive, layout: core.GeomVertexFormat
    ) -> core.GeomVertexData:
        arrays, group = [part.vertices], mesh.slider_group or 0
        for morph in gil.in_turns(part.morphs):
            arrays.append(morph.deltas)
            layout.add_array(_array_format(morph.deltas, skeleton.slider_name(group, morph)))
        if part.blends:
            table, rows = skeleton.blend_table(part.blends)
            arrays.append(rows)
            column = core.InternalName.get_transform_blend(), 1, _numeric_type(rows.dtype), core.Geom.C_index
            index_format = core.GeomVertexArrayFormat()
            index_format.add_column(*column, 0, rows.itemsize)
            layout.add_array(index_format)
        animation = core.GeomVertexAnimationSpec()
        animation.set_panda()
        layout.set_animation(animation)
        layout = core.GeomVertexFormat.register_format(layout)
        data = core.GeomVertexData(mesh.name, layout, core.Geom.UH_static)
        for index, each in enumerate(gil.in_turns(arrays)):
            data.set_array(index, meshes.array_of(layout.get_array(index), each))
        if part.morphs:
            data.set_slider_table(skeleton.slider_table(group, part.morphs))
        if part.blends:
            data.set_transform_blend_table(table)
        self._nbytes += sum(each.nbytes for each in arrays)  # The vertices count twice: there is a posed copy.
        return data


def _array_format(rows: Array, slider: core.InternalName | None = None) -> core.GeomVertexArrayFormat:
    """With `slider`, the rows are what it adds."""
    layout = core.GeomVertexArrayFormat()
    for attribute, (kind, offset, *_) in (rows.dtype.fields or {}).items():
        name = core.InternalName.make(materials.column_name(attribute))
        contents = _CONTENTS.get(attribute.partition("_")[0], core.Geom.C_other)
        if slider is not None:
            name, contents = core.InternalName.get_morph(name, slider.get_name()), core.Geom.C_morph_delta
        layout.add_column(name, kind.shape[0], _numeric_type(kind.base), contents, offset)
    return layout


def _numeric_type(dtype: np.dtype[np.generic]) -> int:
    return int(_NUMERIC_TYPES[dtype.str[1:]])


def _camera(given: baked.Camera) -> core.Camera:
    lens = core.OrthographicLens() if given.is_orthographic else core.PerspectiveLens()
    aspect_ratio = given.aspect_ratio or lens.get_aspect_ratio()
    if given.is_orthographic:
        lens.set_film_size(given.height * aspect_ratio, given.height)
    else:
        width = 2 * math.atan(aspect_ratio * math.tan(math.radians(given.height) / 2))
        lens.set_fov(math.degrees(width), given.height)
    lens.set_near_far(given.near, given.far)
    return core.Camera(given.name, lens)


def _light(given: baked.Light) -> core.PandaNode:
    light, watts = _LIGHTS[given.kind](given.name), 1 / _LUMENS_PER_WATT
    if given.kind != "directional":
        watts *= 4 * math.pi
        light.attenuation, light.max_distance = (1, 0, 1), given.range_m
    light.color = (*(each * watts for each in given.colour), 1)
    if given.kind == "spot":
        inner, outer = given.cone_radians
        light.get_lens().set_fov(2 * math.degrees(outer), 2 * math.degrees(outer))
        # Panda3D's spots fade as a power of the cosine. This one is at half strength half way through glTF's fade.
        light.exponent = (
            min(math.log(0.5) / math.log(math.cos((max(inner, 0) + outer) / 2)), 128) if inner < outer else 0
        )
    return light
