"""A glTF primitive as a plain list of points, lines or triangles, with the normals that it needs."""

import re

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, LimitError
from streamer.formats.gltf import schema
from streamer.formats.gltf.document import Document, item, unsupported
from streamer.model import limits
from streamer.model.grid import Array

_POINTS, _LINES, _LINE_LOOP, _LINE_STRIP, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = range(7)
_DRACO = "KHR_draco_mesh_compression"
_NAME = re.compile(r"POSITION|NORMAL|TANGENT|(TEXCOORD|COLOR|JOINTS|WEIGHTS)_(?:0|[1-9]\d?)|(_)\w+", re.ASCII)
_WIDTHS = {
    "POSITION": [3],
    "NORMAL": [3],
    "TANGENT": [4],
    "TEXCOORD": [2],
    "COLOR": [3, 4],
    "JOINTS": [4],
    "WEIGHTS": [4],
    "_": [1, 2, 3, 4],
}
_MORPHED = ("POSITION", "NORMAL", "TANGENT")


class Geometry(Struct, frozen=True):
    """Every vertex is used, and every value is a finite float."""

    attributes: dict[str, Array]
    targets: list[dict[str, Array]]
    """What each morph target adds."""
    corners: Array
    """A row of vertex numbers for each point, line or triangle."""


def read(document: Document, primitive: schema.Primitive) -> Geometry | None:
    """None if it has nothing to draw."""
    if "POSITION" not in primitive.attributes:
        document.warn("a primitive with no POSITION is left out")
        return None
    count = _count_vertices(document, primitive)
    corners = _listed(document, _indices(document, primitive, count), primitive.mode)
    if not corners.size:
        return None
    is_flat = corners.shape[1] == 3 and "NORMAL" not in primitive.attributes
    if is_flat:
        chosen, numbers = corners.ravel(), np.arange(corners.size)
    else:  # Primitives often share one long list of vertices, and each uses a part.
        chosen, numbers = np.unique(corners.ravel(), return_inverse=True)
    corners = numbers.reshape(corners.shape)

    attributes = _attributes(document, primitive.attributes, count, chosen)
    if is_flat:
        attributes.pop("TANGENT", None)
        attributes["NORMAL"] = _vertex_normals(attributes["POSITION"], corners)
    elif "NORMAL" in attributes:
        attributes["NORMAL"] = _mended(attributes["NORMAL"], attributes["POSITION"], corners)
    targets = [_target(document, each, attributes, count, chosen) for each in primitive.targets]
    for target in targets if is_flat else ():
        if "POSITION" in target:
            moved = attributes["POSITION"] + target["POSITION"]
            target["NORMAL"] = _vertex_normals(moved, corners) - attributes["NORMAL"]
    return Geometry(attributes, targets, corners)


def has_vertices(document: Document, primitive: schema.Primitive) -> bool:
    if (positions := primitive.attributes.get("POSITION")) is None:
        return False
    corners = positions if primitive.indices is None else primitive.indices
    return item(document.root.accessors, corners, "accessor").count > 0


def used_vertices(document: Document, primitive: schema.Primitive) -> tuple[Array, Array]:
    """The numbers of the vertices that it uses, and its indices into those."""
    count = _count_vertices(document, primitive)
    for given in (primitive.attributes, *primitive.targets):
        for name, index in given.items():
            if (found := item(document.root.accessors, index, "accessor").count) != count:
                raise InvalidInputError(f"a mesh has {count} positions but {found} of {name}")
    return np.unique(_indices(document, primitive, count), return_inverse=True)


def tangents(geometry: Geometry, uvs: Array | None) -> Array:
    """Along the texture's u. Their w is signed so that the bitangent points up the image, as normal maps expect."""
    normals, corners = geometry.attributes["NORMAL"], geometry.corners
    along, up = np.zeros((2, *normals.shape))
    if uvs is not None and corners.shape[1] == 3:
        first, second = _edges(geometry.attributes["POSITION"], corners)
        (u1, v1), (u2, v2) = (each.T[..., None] for each in _edges(uvs, corners))
        sign = np.sign(u1 * v2 - u2 * v1)
        along = _summed(unit((first * v2 - second * v1) * sign), corners, len(normals))
        up = _summed(unit((first * u2 - second * u1) * sign), corners, len(normals))
    along = unit(along - normals * (normals * along).sum(axis=1, keepdims=True))
    # A shader divides by the tangent's length even where it has no use for it.
    is_unknown = ~along.any(axis=1)
    along[is_unknown] = unit(np.cross(normals[is_unknown], np.eye(3)[np.abs(normals[is_unknown]).argmin(axis=1)]))
    handedness = np.where((np.cross(normals, along) * up).sum(axis=1) < 0, -1, 1)
    return np.column_stack([along, handedness]).astype(np.float32)


def unit(vectors: Array) -> Array:
    """Those of no length stay so."""
    lengths = np.linalg.norm(vectors.astype(float, copy=False), axis=1, keepdims=True)
    scaled: Array = vectors / np.where(lengths, lengths, 1)
    return scaled


def _count_vertices(document: Document, primitive: schema.Primitive) -> int:
    positions = item(document.root.accessors, primitive.attributes["POSITION"], "accessor")
    if positions.buffer_view is None and _DRACO in (primitive.extensions or ()):
        raise unsupported(_DRACO)
    if len(primitive.attributes) > limits.MESH_ATTRIBUTES:
        raise LimitError(f"a mesh has more than the limit of {limits.MESH_ATTRIBUTES} attributes")
    return len(document.rows(primitive.attributes["POSITION"], [3], "POSITION"))


def _indices(document: Document, primitive: schema.Primitive, count: int) -> Array:
    if primitive.indices is None:
        document.spend(4 * count)
        return np.arange(count, dtype=np.uint32)
    indices = document.rows(primitive.indices, [1], "indices")[:, 0]
    if indices.dtype.kind == "f":
        raise InvalidInputError(f"accessor {primitive.indices} holds floats, which indices cannot be")
    document.spend(4 * len(indices))
    for number in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= int(number) < count:
            raise InvalidInputError(f"a mesh has {count} vertices but uses number {number}")
    return indices.astype(np.uint32)


def _listed(document: Document, indices: Array, mode: int) -> Array:
    width = 1 if mode == _POINTS else 2 if mode < _TRIANGLES else 3
    is_list = mode in (_POINTS, _LINES, _TRIANGLES)
    if len(indices) < width or (is_list and len(indices) % width):
        document.warn(f"a primitive of mode {mode} has {len(indices)} indices, so those left over are not drawn")
    if is_list or len(indices) < width:
        return indices[: len(indices) // width * width].reshape(-1, width)
    document.spend(indices.nbytes * (width - 1))
    if mode == _LINE_LOOP:
        return np.column_stack([indices, np.roll(indices, -1)])
    if mode == _LINE_STRIP:
        return np.column_stack([indices[:-1], indices[1:]])
    if mode == _TRIANGLE_FAN:
        return np.column_stack([indices[1:-1], indices[2:], np.full(len(indices) - 2, indices[0])])
    triangles = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    triangles[1::2] = triangles[1::2][:, [0, 2, 1]]
    # Strips are joined by triangles that repeat a vertex.
    whole: Array = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    return whole


def _attributes(document: Document, given: schema.Attributes, count: int, chosen: Array) -> dict[str, Array]:
    attributes = {}
    for name, index in given.items():
        if (match := _NAME.fullmatch(name)) is None:
            document.warn(f"the attribute {name} is not one of glTF's, and is left out")
            continue
        try:
            attributes[name] = _column(document, name, index, _WIDTHS[match[1] or match[2] or name], count, chosen)
        except InvalidInputError as error:
            if not match[2]:
                raise
            document.warn(f"the attribute {name} is left out: {error}")
    return attributes


def _target(
    document: Document, given: schema.Attributes, base: dict[str, Array], count: int, chosen: Array
) -> dict[str, Array]:
    for name in sorted(given.keys() - set(_MORPHED)):
        document.warn(f"morph targets that change {name} are not supported, so it stays as it is")
    names = [name for name in _MORPHED if name in given and name in base]
    deltas = {name: _column(document, name, given[name], [3, 4], count, chosen)[:, :3] for name in names}
    # Two unit vectors differ by no more than 2, and a vast normal crashes Panda3D's software renderer.
    return {name: each if name == "POSITION" else each.clip(-2, 2) for name, each in deltas.items()}


def _column(document: Document, name: str, index: int, widths: list[int], count: int, chosen: Array) -> Array:
    if (found := len(document.rows(index, widths, name))) != count:
        raise InvalidInputError(f"a mesh has {count} positions but {found} of {name}")
    if name == "POSITION":
        return document.bounded(index, widths, name, chosen)
    values = document.floats(index, widths, name, chosen)
    if not (is_sound := np.abs(values) <= limits.COORDINATE_M).all():
        document.warn(f"the attribute {name} holds NaN or vast numbers, which are taken for zero")
        values[~is_sound] = 0
    return values


def _mended(normals: Array, positions: Array, corners: Array) -> Array:
    """Of unit length, with those that had none taken from their triangles."""
    normals = unit(normals).astype(np.float32)
    if (is_lost := ~normals.any(axis=1)).any():
        normals[is_lost] = _vertex_normals(positions, corners)[is_lost] if corners.shape[1] == 3 else (0, 1, 0)
    return normals


def _vertex_normals(positions: Array, triangles: Array) -> Array:
    normals = unit(_summed(np.cross(*_edges(positions, triangles)), triangles, len(positions)))
    normals[~normals.any(axis=1)] = 0, 1, 0
    return normals.astype(np.float32)


def _edges(values: Array, triangles: Array) -> tuple[Array, Array]:
    start = values[triangles[:, 0]].astype(float)
    return values[triangles[:, 1]] - start, values[triangles[:, 2]] - start


def _summed(by_triangle: Array, triangles: Array, count: int) -> Array:
    """For each vertex, over the triangles that use it."""
    return np.column_stack([np.bincount(triangles.ravel(), axis.repeat(3), count) for axis in by_triangle.T])
