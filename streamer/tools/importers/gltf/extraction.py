"""One model as a .glb of its own.

Its bytes depend on what it shows and on nothing else in the file: not on the order of things there, how their buffers
are laid out, or what the object is called. So copies share an asset, and an export leaves alone what did not change.
"""

import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.formats import glb
from streamer.formats.gltf import geometry, schema
from streamer.formats.gltf.document import Document, converted, item
from streamer.model.grid import Array
from streamer.tools.importers.gltf.hierarchy import Hierarchy
from streamer.tools.importers.gltf.models import Model
from streamer.tools.importers.gltf.source import image_suffix

_VERTICES, _INDICES = 34962, 34963
_QUANTIZED, _VISIBILITY, _WEBP = "KHR_mesh_quantization", "KHR_node_visibility", "EXT_texture_webp"
_LIGHTS, _TRANSFORM = "KHR_lights_punctual", "KHR_texture_transform"
_KEPT = (_QUANTIZED, _VISIBILITY, _WEBP, _LIGHTS, _TRANSFORM, "KHR_materials_", "EXT_materials_")
_WIDTHS = (1, 2, 3, 4, 16)
_AT_REST = schema.Node()


class Texture(Struct, frozen=True):
    data: bytes
    stem: str
    suffix: str


def is_kept(extension: str) -> bool:
    """Any other may refer to parts of the file in ways that we cannot follow."""
    return extension.startswith(_KEPT) and extension != "KHR_materials_variants"


class Library:
    """What the models of one file share."""

    def __init__(self, tree: Hierarchy) -> None:
        self.tree, self.document = tree, tree.document
        self.channels: defaultdict[int | None, list[tuple[int, schema.Channel]]] = defaultdict(list)
        """By the index of their node, each after the index of its animation."""
        for number, animation in enumerate(self.document.root.animations):
            for channel in animation.channels:
                self.channels[channel.target.node].append((number, channel))
        self.kept_channels: set[tuple[int, schema.Channel]] = set()
        self._plain: dict[tuple[int | None, bool], bytes] = {}

    def textures(self, models: list[Model]) -> dict[int, Texture]:
        """Those that the models use, by the index of their image."""
        meshes = {self.tree.nodes[place].mesh: self.tree.mesh(place) for each in models for place in each.meshes}
        materials = {each.material for mesh in meshes.values() for each in mesh.primitives if each.material is not None}
        images = {
            source
            for material in materials
            for use in _texture_uses(_material(self.document, material))
            for source in _sources(item(self.document.root.textures, use["index"], "texture"))
            if source is not None
        }
        return {index: self._texture(index) for index in sorted(images)}

    def extract(self, model: Model, uris: Mapping[int, str]) -> bytes:
        """`uris` has the way from the asset to each image."""
        node = self.tree.nodes[place := model.frame]
        if model.meshes != [place] or model.bones or node.weights or self.tree.indices[place] in self.channels:
            return _Asset(self, model, uris).finish()
        if (key := (node.mesh, self.tree.is_hidden[place])) not in self._plain:
            self._plain[key] = _Asset(self, model, uris).finish()
        return self._plain[key]

    def _texture(self, index: int) -> Texture:
        data, image = self.document.image(index), self.document.root.images[index]
        is_file = image.uri is not None and not image.uri.lower().startswith("data:")
        name = posixpath.basename(unquote(image.uri or "").replace("\\", "/")) if is_file else image.name or "image"
        if (suffix := image_suffix(data)) is None:
            raise InvalidInputError(f'its image {index}, "{name}", is not a whole PNG, JPEG, WebP, BMP or TGA image')
        self.document.spend(0 if is_file else len(data))
        return Texture(data, posixpath.splitext(name)[0] if is_file else name.removesuffix(suffix), suffix)


class _Asset:
    def __init__(self, library: Library, model: Model, uris: Mapping[int, str]) -> None:
        self._library, self._tree, self._document = library, library.tree, library.document
        self._model, self._uris = model, uris
        self._lists: defaultdict[str, list[Any]] = defaultdict(list)
        self._known: dict[tuple[str, str | bytes], int] = {}
        self._buffer = bytearray()
        self._extensions: set[str] = set()
        self._roots: list[int] = []
        self._numbers: dict[int, int] = {}
        """Of the node that each place became."""

    def finish(self) -> bytes:
        for place in self._model.bones:
            self._add_bone(place)
        for place in self._model.meshes:
            self._add_mesh(place)
        self._add_animations()
        written: dict[str, Any] = {"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": self._roots}]}
        if lights := self._lists.pop("lights", None):
            written["extensions"] = {_LIGHTS: {"lights": lights}}
        written["buffers"] = [{"byteLength": len(self._buffer)}] if self._buffer else []
        written["extensionsUsed"] = sorted(self._extensions)
        written["extensionsRequired"] = sorted(self._extensions.intersection(self._document.root.extensions_required))
        text = _text(_given(written | self._lists)).encode()
        self._document.spend(len(text))
        return glb.join(text, bytes(self._buffer))

    def _add_node(self, written: dict[str, Any], parent: int | None = None) -> int:
        number = len(nodes := self._lists["nodes"])
        nodes.append(_given(written))
        (self._roots if parent is None else nodes[parent].setdefault("children", [])).append(number)
        return number

    def _add_bone(self, place: int) -> None:
        """Animations replace its own transform, so the way from the model's origin to its parent is a node apart."""
        tree, node = self._tree, self._tree.nodes[place]
        parent = self._numbers.get(-1 if (outer := tree.parents[place]) is None else outer)
        if parent is None and (matrix := self._matrix(outer)):
            parent = self._add_node({"matrix": matrix})
        pose = ("matrix",) if node.matrix else ("translation", "rotation", "scale")
        written = {key: getattr(node, key) for key in pose if getattr(node, key) != getattr(_AT_REST, key)}
        written |= {"name": node.name, "extras": node.extras}
        if node.camera is not None:
            written["camera"] = self._put("cameras", camera_of(self._document, node))
        if node.extensions.lighting.light is not None:
            written["extensions"] = {_LIGHTS: {"light": self._put("lights", light_of(self._document, node))}}
            self._extensions.add(_LIGHTS)
        self._numbers[place] = self._add_node(written, parent)

    def _add_mesh(self, place: int) -> None:
        tree, node, joints = self._tree, self._tree.nodes[place], self._tree.joints(place)
        if place not in self._numbers:
            # Copies of a character have objects of other names, but the same meshes.
            name = tree.mesh(place).name or node.name if len(self._model.meshes) > 1 else None
            self._numbers[place] = self._add_node({"name": name, "matrix": None if joints else self._matrix(place)})
        written = self._lists["nodes"][self._numbers[place]]
        written |= _given({"mesh": self._mesh(place), "weights": node.weights})
        if joints:
            inverses = self._document.root.skins[node.skin or 0].inverse_bind_matrices
            skin = {"joints": [self._numbers[each] for each in joints], "inverseBindMatrices": self._copy(inverses)}
            written["skin"] = self._put("skins", _given(skin))
        if tree.is_hidden[place]:
            written.setdefault("extensions", {})[_VISIBILITY] = {"visible": False}
            self._extensions.add(_VISIBILITY)

    def _add_animations(self) -> None:
        bones, moves = set(self._model.bones), defaultdict(list)
        for place, node in self._numbers.items():
            for number, channel in self._library.channels.get(self._tree.indices[place], ()):
                if place in bones or channel.target.path == "weights":
                    self._library.kept_channels.add((number, channel))
                    moves[number].append((node, channel))
        for number in sorted(moves):
            animation, channels, samplers = self._document.root.animations[number], [], list[Any]()
            for node, channel in moves[number]:
                given = item(animation.samplers, channel.sampler, "sampler")
                channels.append({"sampler": len(samplers), "target": {"node": node, "path": channel.target.path}})
                keys = {"input": self._copy(given.input, has_range=True), "output": self._copy(given.output)}
                samplers.append(keys | {"interpolation": given.interpolation})
            written = {"name": animation.name, "extras": animation.extras, "channels": channels, "samplers": samplers}
            self._lists["animations"].append(_given(written))

    def _matrix(self, place: int | None) -> list[float] | None:
        """None if the place is the model's origin. It is rounded, so that copies agree wherever they stand."""
        matrix = self._tree.relative(place, self._model.frame)
        if np.allclose(matrix, np.eye(4), rtol=0, atol=1e-5):
            return None
        matrix[:3] = matrix[:3].round(6 - int(np.log10(np.abs(matrix[:3]).max() or 1)))
        return [each + 0.0 for each in (*matrix[:3].ravel().tolist(), *matrix[3].round(5).tolist())]

    def _mesh(self, place: int) -> int:
        mesh, primitives = self._tree.mesh(place), list(map(self._primitive, self._tree.primitives(place)))
        return self._put("meshes", _given({"primitives": primitives, "weights": mesh.weights, "extras": mesh.extras}))

    def _primitive(self, primitive: schema.Primitive) -> dict[str, Any]:
        """With only the vertices that it uses: optimisers give many meshes one long list."""
        used, indices = geometry.used_vertices(self._document, primitive)
        attributes, *targets = (
            {name: self._copy(given[name], used, has_range=name == "POSITION") for name in sorted(given)}
            for given in (primitive.attributes, *primitive.targets)
        )
        written: dict[str, Any] = {"attributes": attributes, "targets": targets, "mode": primitive.mode}
        if primitive.indices is not None:
            kind, dtype = (5123, "<u2") if len(used) < 2**16 else (5125, "<u4")
            written["indices"] = self._accessor(indices.astype(dtype)[:, None], _INDICES, componentType=kind)
        if primitive.material is not None:
            written["material"] = self._material(primitive.material)
        if _QUANTIZED in self._document.root.extensions_used:
            self._extensions.add(_QUANTIZED)
        return _given(written)

    def _material(self, index: int) -> int:
        written = _material(self._document, index, self._extensions.add)
        for use in _texture_uses(written):
            given = self._document.root.textures[use["index"]]
            plain, webp = (
                None if each is None else self._put("images", {"uri": quote(self._uris[each])})
                for each in _sources(given)
            )
            texture: dict[str, Any] = {"source": plain}
            if webp is not None:
                texture["extensions"] = {_WEBP: {"source": webp}}
                self._extensions.add(_WEBP)
            if given.sampler is not None:
                sampler = item(self._document.written.get("samplers", ()), given.sampler, "sampler")
                texture["sampler"] = self._put("samplers", _plain(sampler, self._extensions.add))
            use["index"] = self._put("textures", _given(texture))
        return self._put("materials", written)

    def _copy(self, index: int | None, vertices: Array | None = None, *, has_range: bool = False) -> int | None:
        if index is None:
            return None
        rows, given = self._document.rows(index, _WIDTHS, "copied"), self._document.root.accessors[index]
        members: dict[str, Any] = {"componentType": given.component_type, "normalized": given.normalized or None}
        rows = rows if vertices is None else rows[vertices]
        if has_range and len(rows):
            members |= {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
        return self._accessor(rows, None if vertices is None else _VERTICES, **members)

    def _accessor(self, rows: Array, target: int | None, **members: Any) -> int:
        (count, width), size = rows.shape, rows.itemsize
        self._document.spend(rows.nbytes)
        stride = None
        if target == _VERTICES and (spare := -width * size % 4):  # Each vertex must start on a multiple of four bytes.
            rows, stride = np.pad(rows, [(0, 0), (0, spare // size)]), width * size + spare
        data = rows.tobytes()
        if (key := (f"{target} {stride}", data)) not in self._known:
            view = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": len(data), "byteStride": stride}
            self._known[key] = self._put("bufferViews", _given(view | {"target": target}))
            self._buffer += data + bytes(-len(data) % 4)
        kind = {1: "SCALAR", 16: "MAT4"}.get(width, f"VEC{width}")
        return self._put("accessors", _given({"bufferView": self._known[key], "type": kind, "count": count} | members))

    def _put(self, kind: str, written: Any) -> int:
        """The index of an item in one of the file's lists. Equal ones are there once."""
        if (key := (kind, _text(written))) not in self._known:
            self._known[key] = len(self._lists[kind])
            self._lists[kind].append(written)
        self._document.spend(len(key[1]))
        return self._known[key]


def camera_of(document: Document, node: schema.Node) -> Any:
    return None if node.camera is None else item(document.written.get("cameras", ()), node.camera, "camera")


def light_of(document: Document, node: schema.Node) -> Any:
    if (index := node.extensions.lighting.light) is None:
        return None
    item(document.root.extensions.lighting.lights, index, "light")
    return document.written["extensions"][_LIGHTS]["lights"][index]


def _material(document: Document, index: int, on_extension: Callable[[str], None] = lambda name: None) -> Any:
    written = _plain(item(document.written.get("materials", ()), index, "material"), on_extension)
    for use in _texture_uses(written):
        use["index"] = converted(use, schema.TextureInfo).index
    return written


def _plain(written: Any, on_extension: Callable[[str], None]) -> Any:
    """A copy, in one order, less the extensions that we cannot keep."""
    if not isinstance(written, dict):
        return written
    copy = {key: value if key == "extras" else _plain(value, on_extension) for key, value in sorted(written.items())}
    if isinstance(extensions := copy.pop("extensions", None), dict):
        for name in filter(is_kept, extensions):
            copy.setdefault("extensions", {})[name] = extensions[name]
            on_extension(name)
    return copy


def _texture_uses(written: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Materials and all their extensions end the name of such a member in the same word."""
    for key, value in written.items():
        if isinstance(value, dict) and key != "extras":
            yield from [value] if key.endswith("Texture") else _texture_uses(value)


def _sources(texture: schema.Texture) -> tuple[int | None, int | None]:
    return texture.source, texture.extensions.webp.source


def _given(members: Mapping[str, Any]) -> dict[str, Any]:
    """glTF allows neither nulls nor empty lists."""
    return {key: value for key, value in members.items() if value is not None and value != []}


def _text(written: Any) -> str:
    return json.dumps(written, sort_keys=True, separators=(",", ":"))
