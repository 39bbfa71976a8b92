"""glTF files for tests: a box whose layout and colours are chosen by the caller."""

import base64
import io
import itertools
import json
import struct

import numpy as np
from PIL import Image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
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
