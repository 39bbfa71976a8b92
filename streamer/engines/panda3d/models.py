"""glTF models, through panda3d-gltf."""

from typing import Any

import numpy as np
from gltf import GltfSettings
from gltf._converter import Converter  # `gltf.load_model` reads only from the real disk.
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.gltf_file import Document
from streamer.runtime.asset_file import AssetFile

_GAMMA = 2.2


def decode(file: AssetFile, pbr: bool) -> meshes.Model:
    document = Document(file)
    _default_materials(document)
    if not pbr:
        _simplify_materials(document)
    for index in {each["source"] for each in document.tree.get("textures", ()) if "source" in each}:
        document.embed_image(index)
    converter = _Converter(document, pbr)
    converter.update(document.tree)

    root = core.NodePath(core.ModelRoot(file.path))
    converter.active_scene.reparent_to(root)
    converter.active_scene.set_h(180)  # A glTF model faces +z. The converter makes that -y, but the world's +z is +y.
    if not pbr:
        for node in meshes.geom_nodes(root):
            for index, state in enumerate(node.get_geom_states()):
                plain = state.remove_attrib(core.MaterialAttrib).set_attrib(core.ColorAttrib.make_vertex())
                node.set_geom_state(index, plain)
    return meshes.Model(root)


class _Converter(Converter):
    def __init__(self, document: Document, pbr: bool) -> None:
        super().__init__(core.Filename(), GltfSettings(legacy_materials=not pbr, no_srgb=not pbr))
        self.buffers = dict(enumerate(document.buffers))
        self._has_normal_maps = any("normalTexture" in each for each in document.tree["materials"])

    def calculate_tangents(self, geom: core.Geom) -> None:
        if self._has_normal_maps:  # It is most of the time that a model takes, all of it in Python.
            super().calculate_tangents(geom)


def _default_materials(document: Document) -> None:
    """The converter prints a warning for each primitive that has none."""
    materials = document.tree.setdefault("materials", [])
    materials.append({"pbrMetallicRoughness": {}})
    for primitive in document.primitives():
        primitive.setdefault("material", len(materials) - 1)


def _simplify_materials(document: Document) -> None:
    """Leave what draws without shaders: the colour texture, and the material's colour multiplied into the vertices.

    A `Material` would hide the vertices' own colours, and keep models that differ only in colour from being merged.
    """
    tree = document.tree
    for primitive in document.primitives():
        attributes = primitive["attributes"]
        colours = np.ones((tree["accessors"][attributes["POSITION"]]["count"], 4))
        if "COLOR_0" in attributes:
            own = document.read(attributes["COLOR_0"])
            colours[:, : own.shape[1]] = own
        colours *= _surface(tree["materials"][primitive["material"]]).get("baseColorFactor", 1)
        colours = colours.clip(0, 1) ** (1 / _GAMMA, 1 / _GAMMA, 1 / _GAMMA, 1)  # glTF's are linear; screens are not.
        attributes["COLOR_0"] = document.add((colours * 255 + 0.5).astype("u1"))
    used: list[Any] = []
    for material in tree["materials"]:
        material.pop("normalTexture", None)
        if (slot := _surface(material).get("baseColorTexture")) is not None:
            if (texture := tree["textures"][slot["index"]]) not in used:
                used.append(texture)
            slot["index"] = used.index(texture)
    tree["textures"] = used
    for node in tree.get("nodes", ()):  # Lights in physical units would burn everything white.
        node.get("extensions", {}).pop("KHR_lights_punctual", None)


def _surface(material: dict[str, Any]) -> dict[str, Any]:
    return dict(material.get("pbrMetallicRoughness", {}))
