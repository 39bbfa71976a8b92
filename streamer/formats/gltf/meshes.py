"""Primitives laid out for a graphics card: interleaved, with z up, and with all that their materials need."""

import numpy as np
from msgspec.structs import replace

from streamer.formats.gltf import baked, geometry, rigs, schema
from streamer.formats.gltf.document import Document
from streamer.formats.gltf.geometry import Geometry
from streamer.formats.gltf.materials import Material, Materials
from streamer.model.grid import Array

_GAMMA = 2.2
_VECTORS = ("POSITION", "NORMAL", "TANGENT")
_PRIMITIVE_BYTES = 4096
# Panda3D sorts a table of blends afresh whenever it doubles, under the GIL. So a mesh with many comes in pieces.
_MOST_BLENDS, _PIECE_FACES = 4096, 4096


def bake_primitive(
    document: Document, materials: Materials, skin: rigs.Skin | None, scale: float, pbr: bool, given: schema.Primitive
) -> list[baked.Primitive]:
    """Positions are multiplied by `scale`."""
    document.spend(_PRIMITIVE_BYTES * (1 + len(given.targets)))
    if (shape := geometry.read(document, given)) is None:
        return []
    material = materials.get(given.material)
    columns = {name: each for name, each in shape.attributes.items() if not name.startswith(("JOINTS_", "WEIGHTS_"))}
    count = len(columns["POSITION"])
    document.spend(32 * count)
    for slot in material.slots.values():
        if slot.uv_name not in columns:
            document.warn(f"a mesh has no {slot.uv_name} for its texture, so it takes one colour from it")
            columns[slot.uv_name] = np.zeros((count, 2), np.float32)
    is_lit = "NORMAL" in columns and not material.is_unlit
    if not (pbr and is_lit):
        columns.pop("TANGENT", None)
        columns["COLOR_0"] = _painted(columns.get("COLOR_0"), material, count, pbr)
    elif "TANGENT" not in columns or not columns["TANGENT"][:, :3].any(axis=1).all():
        columns["TANGENT"] = geometry.tangents(shape, _normal_map_uvs(columns, material))
    for name, values in columns.items():
        if name.startswith("TEXCOORD_"):
            columns[name] = values * (1, -1) + (0, 1)
        elif name.startswith("COLOR_") and values.dtype != np.uint8:
            columns[name] = _with_alpha(values.clip(0, 1))

    vertices, blends = _interleaved(columns, scale), rigs.blends(shape.attributes, skin) if skin else None
    corners = shape.corners.astype(np.uint16 if count < 2**16 else np.uint32)
    morphs = _morphs(shape, columns, scale)
    whole = baked.Primitive(vertices, corners, _extremes(vertices), material, is_lit, blends, morphs)
    if blends is None or len(blends.joints) <= _MOST_BLENDS:
        return [whole]
    return [_piece(document, whole, blends, start) for start in range(0, len(corners), _PIECE_FACES)]


def _piece(document: Document, whole: baked.Primitive, blends: baked.Blends, start: int) -> baked.Primitive:
    faces = whole.corners[start : start + _PIECE_FACES]
    used, corners = np.unique(faces.ravel(), return_inverse=True)
    rows, of_vertex = np.unique(blends.of_vertex[used], return_inverse=True)
    document.spend(len(used) * sum(each.itemsize for each in (whole.vertices, *(m.deltas for m in whole.morphs))))
    return replace(
        whole,
        vertices=(vertices := whole.vertices[used]),
        corners=corners.reshape(faces.shape).astype(np.uint16),
        extremes=_extremes(vertices),
        blends=baked.Blends(blends.joints[rows], blends.weights[rows], of_vertex),
        morphs=[
            baked.Morph(each.slider, each.deltas[used], moved)
            for each in whole.morphs
            if (moved := range(*np.searchsorted(used, [each.rows.start, each.rows.stop]).tolist()))
        ],
    )


def _extremes(vertices: Array) -> Array:
    return np.concatenate([vertices["POSITION"].argmin(axis=0), vertices["POSITION"].argmax(axis=0)])


def _painted(own: Array | None, material: Material, count: int, pbr: bool) -> Array:
    """The material's colour goes into the vertices, which needs no shader and lets unlike models be merged."""
    colours = np.multiply(material.colour, np.ones((1, 4)) if own is None else _with_alpha(own.clip(0, 1)))
    if material.alpha_mode not in ("MASK", "BLEND"):
        colours[:, 3] = 1
    if not pbr:  # glTF's colours are linear, and screens are not.
        colours = (colours ** (1 / _GAMMA, 1 / _GAMMA, 1 / _GAMMA, 1) * 255 + 0.5).astype(np.uint8)
    return np.broadcast_to(colours, (count, 4))


def _with_alpha(colours: Array) -> Array:
    return np.pad(colours, [(0, 0), (0, 4 - colours.shape[1])], constant_values=1)


def _normal_map_uvs(columns: dict[str, Array], material: Material) -> Array | None:
    if (slot := material.slots.get("normal")) is None:
        return columns.get("TEXCOORD_0")
    uvs = columns[slot.uv_name]
    return uvs if slot.uv_matrix is None else uvs @ slot.uv_matrix[:2, :2]


def _morphs(shape: Geometry, columns: dict[str, Array], scale: float) -> list[baked.Morph]:
    morphs = []
    for slider, target in enumerate(shape.targets):
        if deltas := {name: values for name, values in target.items() if name in columns and values.any()}:
            moved = np.flatnonzero(np.hstack(list(deltas.values())).any(axis=1))
            morphs.append(baked.Morph(slider, _interleaved(deltas, scale), range(moved[0], moved[-1] + 1)))
    return morphs


def _interleaved(columns: dict[str, Array], scale: float) -> Array:
    """In one order whatever the file's, so that like meshes have one layout."""
    names = sorted(columns, key=lambda name: (_VECTORS.index(name) if name in _VECTORS else len(_VECTORS), name))
    layout = [(name, "u1" if columns[name].dtype == np.uint8 else "f4", columns[name].shape[1:]) for name in names]
    rows = np.empty(len(columns[names[0]]), layout)
    for name in names:
        rows[name] = columns[name]
        if name in _VECTORS:
            rows[name][:, 1], rows[name][:, 2] = -columns[name][:, 2], columns[name][:, 1]
    if scale != 1 and "POSITION" in names:
        rows["POSITION"] *= scale
    return rows
