"""glTF files for tests: a box whose layout and colours are chosen by the caller, and a way to write any other."""

import base64
import io
import itertools
import json
import struct

import numpy as np
from PIL import Image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
QUAD = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], "f4")
_COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
_CORNERS = [0, 1, 3, 0, 3, 2, 4, 6, 7, 4, 7, 5, 0, 4, 5, 0, 5, 1, 2, 3, 7, 2, 7, 6, 0, 2, 6, 0, 6, 4, 1, 5, 7, 1, 7, 3]


def png(*rows):
    Image.fromarray(np.array(rows, "u1")).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def box(low=(-0.5, 0, -0.5), high=(0.5, 1, 0.5), colour=(255, 255, 255), texture=None):
    """A document and its buffer, with interleaved attributes and normalised texture coordinates, as optimisers write.

    Seen from above, the texture's first row lies at the box's lowest z.
    """
    vertices = np.zeros(8, [("position", "<f4", 3), ("uv", "<u2", 2)])
    vertices["position"] = list(itertools.product(*zip(low, high, strict=True)))
    vertices["uv"] = (vertices["position"][:, ::2] == np.float32(high)[::2]) * 65535
    surface = {"baseColorFactor": [*(each / 255 for each in colour), 1]}
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": surface}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 8, "type": "VEC3"},
            {"bufferView": 0, "byteOffset": 12, "componentType": 5123, "normalized": True, "count": 8, "type": "VEC2"},
            {"bufferView": 1, "componentType": 5121, "count": 36, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": 128, "byteStride": 16},
            {"buffer": 0, "byteOffset": 128, "byteLength": 36},
        ],
        "buffers": [{"byteLength": 164}],
    }
    if texture:
        surface["baseColorTexture"] = {"index": 0}
        document.update(textures=[{"source": 0, "sampler": 0}], images=[{"uri": texture}])
        document.update(samplers=[{"magFilter": 9728, "minFilter": 9728}])
    return document, vertices.tobytes() + bytes(_CORNERS)


def glb(document, buffer):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(buffer), b"BIN\0") + buffer
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def gltf(document, buffer, uri=None):
    document["buffers"][0]["uri"] = uri or "data:application/octet-stream;base64," + base64.b64encode(buffer).decode()
    return json.dumps(document).encode()


class Draft:
    """A .glb in the making. Unless it is given scenes, its one scene has every node that has no parent."""

    def __init__(self, **tree):
        self.tree, self.buffer = {"asset": {"version": "2.0"}, "buffers": [{}], **tree}, b""

    def put(self, kind, /, **members):
        (items := self.tree.setdefault(kind, [])).append(members)
        return len(items) - 1

    def view(self, data):
        start, self.buffer = len(self.buffer), self.buffer + data + bytes(-len(data) % 4)
        return self.put("bufferViews", buffer=0, byteOffset=start, byteLength=len(data))

    def rows(self, values, **members):
        """An accessor. Lists are stored as floats, and arrays of whole numbers as they are."""
        is_whole = isinstance(values, np.ndarray) and values.dtype.kind != "f"
        array = (values if is_whole else np.array(values, "f4")).reshape(len(values), -1)
        kind = {1: "SCALAR", 16: "MAT4"}.get(width := array.shape[1], f"VEC{width}")
        stored = {"bufferView": self.view(array.tobytes()), "componentType": _COMPONENT_TYPES[array.dtype.str[1:]]}
        return self.put("accessors", **stored, type=kind, count=len(array), **members)

    def mesh(self, corners=(0, 1, 2, 0, 2, 3), *, material=None, mode=4, targets=(), **attributes):
        """A unit square that faces +z, but for what is given. None leaves a thing out."""
        flat = np.array(attributes.get("POSITION", QUAD), "f4")
        given = {"POSITION": flat, "NORMAL": [(0, 0, 1)] * len(flat), "TEXCOORD_0": flat[:, :2] * (1, -1) + (0, 1)}
        primitive = {"attributes": self._accessors(given | attributes), "mode": mode}
        primitive["targets"] = [self._accessors(each) for each in targets]
        if corners is not None:
            primitive["indices"] = self.rows(np.array(corners, "u4"))
        if material is not None:
            primitive["material"] = self.put("materials", **material)
        return self.put("meshes", primitives=[primitive])

    def node(self, **members):
        return self.put("nodes", **members)

    def texture(self, image, **members):
        return {"index": self.put("textures", source=self.put("images", bufferView=self.view(image)), **members)}

    def animate(self, node, path, times, values, interpolation="LINEAR", name="act"):
        sampler = {"input": self.rows(times), "output": self.rows(values), "interpolation": interpolation}
        if name not in [each["name"] for each in self.tree.get("animations", [])]:
            self.put("animations", name=name, channels=[], samplers=[])
        animation = self.tree["animations"][-1]
        animation["channels"].append({"sampler": len(animation["samplers"]), "target": {"node": node, "path": path}})
        animation["samplers"].append(sampler)

    def glb(self):
        nodes = self.tree.get("nodes", [])
        children = {child for each in nodes for child in each.get("children", [])}
        scenes = [{"nodes": [index for index in range(len(nodes)) if index not in children]}]
        return glb({"scenes": scenes} | self.tree, self.buffer)

    def _accessors(self, attributes):
        return {k: v if isinstance(v, int) else self.rows(v) for k, v in attributes.items() if v is not None}


def coloured(colour, alpha=1, **members):
    return {"pbrMetallicRoughness": {"baseColorFactor": [*(each / 255 for each in colour), alpha]}, **members}


def textured(info, **members):
    return {"pbrMetallicRoughness": {"baseColorTexture": info}, **members}
