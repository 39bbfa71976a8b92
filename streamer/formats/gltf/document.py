"""A glTF file and the bytes that it names."""

import base64
import re
from collections.abc import Container, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote, unquote_to_bytes

import msgspec
import numpy as np

from streamer.errors import InvalidInputError, LimitError
from streamer.formats import glb, json_text
from streamer.formats.asset_file import File
from streamer.formats.gltf import schema
from streamer.model import limits
from streamer.model.grid import Array

_T = TypeVar("_T")

_DTYPES = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5124: "<i4", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]")
_MOST_WARNINGS = 32

_UNDERSTOOD = {
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_materials_emissive_strength",
    "KHR_materials_ior",
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
    "KHR_node_visibility",
    "KHR_texture_transform",
    "KHR_xmp",
    "KHR_xmp_json_ld",
}


class Document:
    """Other files are read only when they are needed, and only through `file`."""

    def __init__(self, file: File) -> None:
        self.warnings: list[str] = []
        self._file = file
        self._buffers: dict[int, memoryview] = {}
        self._accessors: dict[int, Array] = {}
        self._spent_bytes = 0
        text, self._own_buffer = glb.split(file.data)
        tree = json_text.parse(text, "its JSON")
        self._check(converted(tree, schema.Header))
        self.root = converted(tree, schema.Root)
        self.written: dict[str, Any] = tree
        """With all that `root` passes over."""

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(message)

    def spend(self, size_bytes: int) -> None:
        """Call it before making something. A small file can ask for any amount, by naming one thing many times."""
        self._spent_bytes += size_bytes
        if self._spent_bytes > limits.MODEL_BYTES:
            raise LimitError(f"it unpacks to more than the limit of {limits.MODEL_BYTES // limits.MIB} MiB")

    def rows(self, index: int, widths: Container[int], use: str) -> Array:
        """An accessor as it is stored, not to be written to."""
        accessor = item(self.root.accessors, index, "accessor")
        if _WIDTHS.get(accessor.type) not in widths or accessor.component_type not in _DTYPES:
            kind = f"{accessor.type} of component type {accessor.component_type}"
            raise InvalidInputError(f"accessor {index} is {kind}, which {use} cannot be")
        if index not in self._accessors:
            self._accessors[index] = self._read(accessor, index)
        return self._accessors[index]

    def floats(self, index: int, widths: Container[int], use: str, chosen: Array | None = None) -> Array:
        """A new array of the values that an accessor's rows stand for, or its `chosen` rows."""
        rows = self.rows(index, widths, use)
        self.spend(4 * rows.shape[1] * len(rows if chosen is None else chosen))
        values: Array = (rows if chosen is None else rows[chosen]).astype(np.float32)
        # Exporters forget the flag on colours, which can be nothing else.
        if rows.dtype.kind != "f" and (self.root.accessors[index].normalized or use.startswith("COLOR_")):
            values = np.maximum(values / np.float32(np.iinfo(rows.dtype).max), -1)
        return values

    def bounded(self, index: int, widths: Container[int], use: str, chosen: Array | None = None) -> Array:
        """As `floats`, for what places geometry."""
        values = self.floats(index, widths, use, chosen)
        if not (np.abs(values) <= limits.COORDINATE_M).all():
            raise InvalidInputError(f"accessor {index} ({use}) holds NaN, or numbers beyond ±{limits.COORDINATE_M:g}")
        return values

    def image(self, index: int) -> bytes:
        image = item(self.root.images, index, "image")
        if image.buffer_view is not None:
            return bytes(self._view(image.buffer_view))
        if image.uri is None:
            raise InvalidInputError(f"image {index} has neither a uri nor a buffer view")
        return self._fetch(image.uri)

    def _check(self, header: schema.Header) -> None:
        if str(header.asset.version).partition(".")[0] != "2":
            raise InvalidInputError(f"it is glTF {header.asset.version}; export the model as glTF 2")
        if header.asset.min_version != "2.0":
            raise InvalidInputError(f"it needs a reader of glTF {header.asset.min_version}; export it as glTF 2.0")
        for name in header.extensions_required:
            if name not in _UNDERSTOOD and not name.startswith("KHR_materials_"):  # Its shape would still be right.
                raise unsupported(name)
        for name in (*header.extensions_required, *header.extensions_used):
            if name not in _UNDERSTOOD:
                self.warn(f"the glTF extension {name} is not supported, so the model is drawn without it")

    def _read(self, accessor: schema.Accessor, index: int) -> Array:
        dtype, width, sparse = np.dtype(_DTYPES[accessor.component_type]), _WIDTHS[accessor.type], accessor.sparse
        if accessor.count > limits.ACCESSOR_ROWS:
            raise LimitError(f"accessor {index} has {accessor.count:,} rows; the limit is {limits.ACCESSOR_ROWS:,}")
        if accessor.buffer_view is None:
            rows = np.broadcast_to(np.zeros((), dtype), (accessor.count, width))
        else:
            rows = self._strided(accessor.buffer_view, accessor.byte_offset, dtype, accessor.count, width)
        if sparse is None or not sparse.count:
            return rows
        where, values = sparse.indices, sparse.values
        changed = self._strided(where.buffer_view, where.byte_offset, _DTYPES[where.component_type], sparse.count, 1)
        if sparse.count > len(rows) or changed.max() >= len(rows):
            raise InvalidInputError(f"accessor {index} has sparse values outside its {len(rows)} rows")
        self.spend(rows.nbytes)
        rows = rows.copy()
        rows[changed[:, 0]] = self._strided(values.buffer_view, values.byte_offset, dtype, sparse.count, width)
        return rows

    def _strided(self, view: int, offset: int, dtype: Any, count: int, width: int) -> Array:
        data, size = self._view(view)[offset:], np.dtype(dtype).itemsize
        stride = self.root.buffer_views[view].byte_stride or width * size
        if not count:
            return np.empty((0, width), dtype)
        if stride < width * size:
            raise InvalidInputError(f"buffer view {view} has a stride of {stride} bytes, for rows of {width * size}")
        if (count - 1) * stride + width * size > len(data):
            raise InvalidInputError(f"buffer view {view} is too short for its {count} rows")
        return np.ndarray((count, width), dtype, data, 0, (stride, size))

    def _view(self, index: int) -> memoryview:
        view = item(self.root.buffer_views, index, "buffer view")
        if view.buffer not in self._buffers:
            uri = item(self.root.buffers, view.buffer, "buffer").uri
            if uri is None and (view.buffer or not self._own_buffer):
                raise InvalidInputError(f"buffer {view.buffer} has no uri, and is not in the file")
            self._buffers[view.buffer] = self._own_buffer if uri is None else memoryview(self._fetch(uri))
        return self._buffers[view.buffer][view.byte_offset :][: view.byte_length]

    def _fetch(self, uri: str) -> bytes:
        if uri[:5].lower() == "data:":
            header, _, text = uri.partition(",")
            try:
                data = unquote_to_bytes(text)
                return base64.b64decode(data + b"==") if header.lower().endswith(";base64") else data
            except ValueError:
                raise InvalidInputError(f'the data of "{uri[:40]}…" is damaged') from None
        if _ABSOLUTE.match(uri):
            raise InvalidInputError(f'it names "{uri}", but may only name files by relative paths')
        data = self._file.read(unquote(uri))
        self.spend(len(data))
        return data


def item(items: Sequence[_T], index: int, kind: str) -> _T:
    if index >= len(items):
        raise InvalidInputError(f"it refers to {kind} {index}, but has only {len(items)}")
    return items[index]


def name_of(named: schema.Named, default: str) -> str:
    return printable(named.name) if named.name else default


def unused_name(name: str, taken: Container[str], number: int) -> str:
    while name in taken:
        name = f"{name}.{number}"
    return name


def printable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def unsupported(extension: str) -> InvalidInputError:
    return InvalidInputError(f"the glTF extension {extension} is not supported; export the model without it")


def converted(tree: Any, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(tree, kind, strict=False)  # A whole number may be written as 1.0.
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInputError(f"it is not valid glTF: {error}") from None
