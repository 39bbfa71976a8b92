"""A glTF file and all that it names, as one document in memory and in the plainest layout that the format allows.

panda3d-gltf would open other files on the real disk. It also misreads sparse, normalised and some shared accessors,
and copies strided ones a vertex at a time. So each vertex attribute is read here, and given a buffer of its own.
"""

import base64
import io
import json
import re
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from streamer.errors import InvalidInputError
from streamer.formats import glb
from streamer.model.grid import Array
from streamer.runtime.asset_file import AssetFile

_DTYPES = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_TYPES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_UNDERSTOOD = ("KHR_materials_", "KHR_texture_transform", "KHR_mesh_quantization", "KHR_lights_punctual")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]")
_MOST_ROWS = 2**24


class Document:
    def __init__(self, file: AssetFile) -> None:
        self._file = file
        text, binary = glb.split(file.data)
        self.tree: dict[str, Any] = json.loads(text)
        for name in self.tree.get("extensionsRequired", ()):
            if not name.startswith(_UNDERSTOOD):
                raise InvalidInputError(f"the glTF extension {name} is not supported; export the model without it")
        stored = self.tree.pop("buffers", ())
        self.buffers = [self._fetch(each["uri"]) if "uri" in each else binary for each in stored]
        for scene in self.tree.get("scenes", ()):
            scene.setdefault("nodes", [])
        for primitive in self.primitives():
            self._unpack(primitive)

    def primitives(self) -> list[dict[str, Any]]:
        return [primitive for mesh in self.tree.get("meshes", ()) for primitive in mesh["primitives"]]

    def embed_image(self, index: int) -> None:
        image = self.tree["images"][index]
        data = self._fetch(image.pop("uri")) if "uri" in image else bytes(self._view(image["bufferView"]))
        try:
            with Image.open(io.BytesIO(data), formats=["PNG", "JPEG"]) as picture:
                picture.load()  # Panda3D would draw a damaged one as white, and say nothing.
                image.update(
                    bufferView=self._add_view(data), mimeType=f"image/{'png' if picture.format == 'PNG' else 'jpeg'}"
                )
        except OSError:
            raise InvalidInputError(f"its image {index} is not a whole PNG or JPEG") from None

    def read(self, index: int) -> Array:
        """An accessor's rows."""
        accessor = self.tree["accessors"][index]
        dtype, width = np.dtype(_DTYPES[accessor["componentType"]]), _WIDTHS[accessor["type"]]
        if not 0 <= (count := accessor["count"]) <= _MOST_ROWS:
            raise InvalidInputError(f"accessor {index} has {count} rows; the most is {_MOST_ROWS}")
        rows = (
            self._rows(accessor, dtype, count, width) if "bufferView" in accessor else np.zeros((count, width), dtype)
        )
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            changed = self._rows(sparse["indices"], index_dtype, sparse["count"], 1)[:, 0]
            rows[changed] = self._rows(sparse["values"], dtype, sparse["count"], width)
        return np.maximum(rows / np.iinfo(dtype).max, -1) if accessor.get("normalized") else rows

    def add(self, rows: Array) -> int:
        """A new accessor."""
        kind = next(name for name, width in _WIDTHS.items() if width == rows.shape[1])
        view, component_type = self._add_view(rows.tobytes()), _COMPONENT_TYPES[rows.dtype]
        accessors = self.tree["accessors"]
        accessors.append({"bufferView": view, "componentType": component_type, "count": len(rows), "type": kind})
        return len(accessors) - 1

    def _unpack(self, primitive: dict[str, Any]) -> None:
        count = self.tree["accessors"][primitive["attributes"]["POSITION"]]["count"]
        for attributes in (primitive["attributes"], *primitive.get("targets", ())):
            for name, index in attributes.items():
                if len(rows := self.read(index)) != count:
                    raise InvalidInputError(f"a mesh has {count} positions but {len(rows)} of {name}")
                attributes[name] = self.add(rows if name.startswith("JOINTS") else rows.astype("<f4"))
        if "indices" in primitive:
            corners = self.read(primitive["indices"])
            if corners.size and not 0 <= corners.min() <= corners.max() < count:
                raise InvalidInputError(f"a mesh has {count} vertices but uses number {corners.max()}")
            primitive["indices"] = self.add(corners.astype("<u2" if count < 2**16 else "<u4"))

    def _rows(self, place: dict[str, Any], dtype: np.dtype[Any], count: int, width: int) -> Array:
        data, offset = self._view(place["bufferView"]), place.get("byteOffset", 0)
        stride = self.tree["bufferViews"][place["bufferView"]].get("byteStride") or width * dtype.itemsize
        if min(offset, stride) < 0 or offset + (count - 1) * stride + width * dtype.itemsize > len(data):
            raise InvalidInputError(f"buffer view {place['bufferView']} is too short for its {count} rows")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize)).copy()

    def _view(self, index: int) -> memoryview:
        view = self.tree["bufferViews"][index]
        return memoryview(self.buffers[view["buffer"]])[view.get("byteOffset", 0) :][: view["byteLength"]]

    def _add_view(self, data: bytes) -> int:
        views = self.tree.setdefault("bufferViews", [])
        views.append({"buffer": len(self.buffers), "byteLength": len(data)})
        self.buffers.append(data)
        return len(views) - 1

    def _fetch(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        if _SCHEME.match(uri):
            raise InvalidInputError(f'it names "{uri}", but may only name files of the world, by relative paths')
        return self._file.read(unquote(uri))
