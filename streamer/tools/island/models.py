"""Small flat-shaded glTF models, made of tapered prisms."""

import json
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.formats import glb
from streamer.model.grid import Array

_WOOD, _PLASTER, _TILES, _STONE = (0.45, 0.3, 0.18), (0.96, 0.91, 0.8), (0.8, 0.3, 0.2), (0.7, 0.68, 0.64)
_GLASS = (0.25, 0.36, 0.46)
_FLOAT, _VERTICES = 5126, 34962
_GAMMA = 2.2  # Our colours are as a screen shows them, and glTF's are linear.


class Part(Struct, frozen=True):
    """A prism that stands on `at`. Its half-widths in x and z go from `foot` to `head`."""

    colour: tuple[float, float, float]
    at: tuple[float, float, float]
    height: float
    foot: tuple[float, float]
    head: tuple[float, float] | None = None
    sides: int = 4

    def facets(self) -> tuple[Array, Array]:
        """Positions and normals, three for each triangle."""
        angles = (np.arange(self.sides) + 0.5) * 2 * np.pi / self.sides
        ring = np.column_stack([np.sin(angles), np.zeros(self.sides), np.cos(angles)]) / np.cos(np.pi / self.sides)
        head = self.head or self.foot
        low = ring * (self.foot[0], 0, self.foot[1]) + self.at
        high = ring * (head[0], 0, head[1]) + self.at + (0, self.height, 0)
        low_next, high_next = np.roll(low, -1, axis=0), np.roll(high, -1, axis=0)
        bottom, top = (np.broadcast_to(each.mean(axis=0), each.shape) for each in (low, high))
        corners = [(low, low_next, high_next), (low, high_next, high), (top, high, high_next), (bottom, low_next, low)]
        triangles = np.concatenate([np.stack(each, axis=1) for each in corners])
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        has_area = lengths[:, 0] > 1e-9
        return triangles[has_area].reshape(-1, 3), np.repeat(normals[has_area] / lengths[has_area], 3, axis=0)


def catalogue() -> dict[str, bytes]:
    return {name: _glb(parts) for name, parts in shapes().items()}


def shapes() -> dict[str, list[Part]]:
    leaves, needles, point = (0.42, 0.6, 0.2), (0.18, 0.43, 0.27), (0.0, 0.0)
    trunk = Part(_WOOD, (0, -0.5, 0), 2.8, (0.25, 0.25), sides=5)
    return {
        "house": [
            Part(_PLASTER, (0, -1, 0), 4, (3, 2.4)),
            Part(_TILES, (0, 3, 0), 2.2, (3.4, 2.9), (2.6, 0)),
            Part(_WOOD, (-1, 0, 2.4), 2, (0.5, 0.06)),
            *(Part(_GLASS, (x, 1.1, 0), 1, (0.45, 2.44)) for x in (0.6, 2)),
            Part(_STONE, (1.6, 3.5, -0.8), 2.2, (0.3, 0.3)),
        ],
        "table": [Part(_WOOD, (0, 0, 0), 0.72, (0.1, 0.1)), Part(_WOOD, (0, 0.72, 0), 0.08, (0.6, 0.6), sides=8)],
        "lamp": [
            Part(_STONE, (0, 0, 0), 0.25, (0.07, 0.07), (0.02, 0.02), 6),
            Part((1, 0.85, 0.4), (0, 0.25, 0), 0.2, (0.16, 0.16), (0.08, 0.08), 6),
        ],
        "tower": [
            Part(_STONE, (0, -1, 0), 13, (2.6, 2.6), (2, 2), 8),
            Part(_TILES, (0, 12, 0), 5, (2.8, 2.8), point, 8),
        ],
        "ship": [
            Part(_WOOD, (0, -1, 0), 3, (1.5, 7), (3, 10), 6),
            Part(_WOOD, (0, 2, 0), 12, (0.15, 0.15)),
            Part(_PLASTER, (0, 4, 0.3), 9, (4, 0.06), (2.4, 0.06)),
        ],
        "oak": [
            trunk,
            Part(leaves, (0, 2, 0), 1.4, (1, 1), (2.2, 2.2), 6),
            Part(leaves, (0, 3.4, 0), 2, (2.2, 2.2), (0.8, 0.8), 6),
        ],
        "pine": [trunk, *(Part(needles, (0, y, 0), 3.4, (r, r), point, 6) for y, r in ((1.5, 2), (3.4, 1.5), (5, 1)))],
    }


def _glb(parts: list[Part]) -> bytes:
    accessors: list[dict[str, Any]] = []
    data = b""
    for part in parts:
        for vectors in part.facets():
            floats = vectors.astype("<f4")
            place = {"bufferView": 0, "byteOffset": len(data), "count": len(floats)}
            limits = {"min": floats.min(axis=0).tolist(), "max": floats.max(axis=0).tolist()}
            accessors.append({**place, **limits, "componentType": _FLOAT, "type": "VEC3"})
            data += floats.tobytes()
    primitives = [{"attributes": {"POSITION": 2 * n, "NORMAL": 2 * n + 1}, "material": n} for n in range(len(parts))]
    document = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": primitives}],
        "materials": [
            {
                "pbrMetallicRoughness": {
                    "baseColorFactor": [*(each**_GAMMA for each in p.colour), 1],
                    "metallicFactor": 0,
                }
            }
            for p in parts
        ],
        "accessors": accessors,
        "bufferViews": [{"buffer": 0, "byteLength": len(data), "byteStride": 12, "target": _VERTICES}],
        "buffers": [{"byteLength": len(data)}],
    }
    return glb.join(json.dumps(document).encode(), data)
