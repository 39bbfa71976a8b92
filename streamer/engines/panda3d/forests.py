"""Records drawn as many copies of a few models. A tree is a row of an array, and never an object."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.shaders import Shaders, usable
from streamer.engines.panda3d.species import INSTANCE, Species, joined
from streamer.errors import InvalidInputError, LimitError
from streamer.model import interpolation, thinning
from streamer.model.chunks import Chunk
from streamer.model.grid import Array

Models: TypeAlias = Mapping[Any, core.NodePath | None] | Sequence[core.NodePath | None]
Fields: TypeAlias = Callable[[Chunk], Mapping[str, ArrayLike]]

_DEFAULTS = {"x": None, "z": None, "y": 0.0, "scale": 1.0, "heading": 0.0}
_MOST_BATCHED_VERTICES = 2**23


def forest_decoder(
    models: Models, *, shaders: Shaders | None = None, ground: str | None = None, fields: Fields | None = None
) -> Callable[[Chunk], meshes.Model]:
    """A chunk decoder that draws `models[kind]` for each record. A model of None draws nothing.

    It reads the fields `x` and `z` in metres and, where records have them, `y`, `kind`, `scale` and `heading` in
    degrees. `fields(chunk)` may give any of those instead, as arrays. With `ground`, the name of a height raster, `y`
    counts from its surface. `models` is first read when a chunk needs it, so it may be filled after `open`.

    With `shaders` the graphics card repeats each model. Without, a chunk is one batch for each texture.
    """
    if not isinstance(models, Mapping | Sequence) or isinstance(models, str):
        raise InvalidInputError(f"models must be a dict or a list of NodePaths, by kind, not {models!r}")
    return _Planter(models, usable(shaders), ground, fields).decode


class _Instanced(meshes.Built):
    def __init__(self, path: core.NodePath, nbytes: int, arrays: list[core.GeomVertexArrayData]) -> None:
        super().__init__(path, nbytes, ())
        self._arrays = arrays

    def release_buffers(self) -> None:
        for each in self._arrays:  # The models' own serve other chunks too.
            each.release_all()


class _Planter:
    def __init__(self, models: Models, shaders: Shaders | None, ground: str | None, fields: Fields | None) -> None:
        self._models, self._shaders, self._ground, self._fields = models, shaders, ground, fields
        self._species: dict[Any, Species] = {}
        self._lock = threading.Lock()

    def decode(self, chunk: Chunk) -> meshes.Model:
        columns: dict[str, Any] = {name: chunk.data[name] for name in chunk.data.dtype.names or ()}
        columns |= self._fields(chunk) if self._fields else {}
        path = core.NodePath(core.GeomNode(meshes.name_of(chunk)))
        instances = self._instances(chunk, columns, meshes.anchor(path, chunk))
        kinds = _column(chunk, columns, "kind", 0)
        has_ground, stands = np.isfinite(instances["place"][:, 2]), []
        for kind in np.unique(kinds).tolist():
            is_kind = kinds == kind
            species = self._species_of(kind, chunk, columns, int(is_kind.argmax()))
            if species and species.parts and len(chosen := instances.compress(is_kind & has_ground)):
                stands.append((species, chosen))
        if self._shaders:
            return _instanced(path, stands, self._shaders._attrib("tree", chunk.size / 2**chunk.key.level))
        return _batched(path, stands)

    def _instances(self, chunk: Chunk, columns: Mapping[str, Any], anchor: tuple[int, int]) -> Array:
        x, z, y, scale, heading = _numbers(chunk, columns)
        own, parents = _heights(chunk.read(self._ground), x, z) if self._ground else (0, 0)
        instances = np.empty(len(x), INSTANCE)
        sides = np.where(_ranks(chunk, columns) > chunk.key.level, chunk.size, -chunk.size) if self._shaders else 0
        turn = np.radians(heading)
        values = x - anchor[0], z - anchor[1], y + own, y + parents, np.cos(turn), np.sin(turn), scale, sides
        for column, each in zip(instances.view(np.float32).reshape(-1, len(values)).T, values, strict=True):
            column[:] = each
        return instances

    def _species_of(self, kind: Any, chunk: Chunk, columns: Mapping[str, Any], first: int) -> Species | None:
        models = self._models
        if kind not in (known := models if isinstance(models, Mapping) else range(len(models))):
            x, z = (float(_column(chunk, columns, name, None)[first]) for name in "xz")
            raise InvalidInputError(
                f'"{chunk.key.channel}" has a record of kind {kind!r} at ({x:g}, {z:g}), but the forest has models '
                f"for the kinds {list(known)}"
            )
        if (model := models[kind if known is models else int(kind)]) is None:
            return None
        if not isinstance(model, core.NodePath):
            raise InvalidInputError(f"the model for kind {kind!r} must be a NodePath, not a {type(model).__name__}")
        with self._lock:
            if kind not in self._species:
                self._species[kind] = Species(model, is_shaded=self._shaders is not None)
            return self._species[kind]


def _column(chunk: Chunk, columns: Mapping[str, Any], name: str, default: float | None) -> Array:
    if (given := columns.get(name, default)) is None:
        raise InvalidInputError(f'a forest needs the field "{name}", which "{chunk.key.channel}" lacks; give fields=')
    if (values := np.asarray(given)).shape not in ((), chunk.data.shape[:1]):
        raise InvalidInputError(f'"{name}" needs one value for each of {len(chunk.data)} records, not {values.shape}')
    return values if values.ndim else np.full(len(chunk.data), values)


def _numbers(chunk: Chunk, columns: Mapping[str, Any]) -> Array:
    """A row for each of `_DEFAULTS`."""
    values = np.array([_column(chunk, columns, *each) for each in _DEFAULTS.items()], float)
    if not (is_finite := np.isfinite(values)).all():
        row, column = np.argwhere(~is_finite)[0]
        name, value = [*_DEFAULTS][row], values[row, column]
        raise InvalidInputError(f'"{chunk.key.channel}" has a record whose "{name}" is {value}')
    return values


def _ranks(chunk: Chunk, columns: Mapping[str, Any]) -> Array:
    """The highest level that keeps each record. Only a generator knows that of its own."""
    if "last_level" in columns:
        return _column(chunk, columns, "last_level", None)
    block_m = chunk.size / (len(chunk.present) << chunk.key.level)
    return thinning.ranks(chunk.data, np.rint(chunk.record_origins / block_m))


def _heights(ground: Chunk | None, x: Array, z: Array) -> tuple[Array, Array]:
    """Of the surface that is drawn at the chunk's level, and at the next. NaN where there is none."""
    if ground is None or not len(x):
        return (np.full(len(x), np.nan),) * 2
    if ground.data.ndim != 2:
        raise InvalidInputError(f'ground must be a raster of one band, which "{ground.key.channel}" is not')
    side, square = len(ground.data), meshes.square_of(ground).astype(float)
    if (is_bare := meshes.bare_samples(ground)) is not None:
        square[meshes.square_of(ground, is_bare)] = np.nan
    u, v = (
        ((each - start) * side / ground.size).clip(0, side) for each, start in zip((x, z), ground.origin, strict=True)
    )
    own = interpolation.within(square, side, u, v, "triangle")[:, 0]
    if side % 2:
        return own, own
    parents = interpolation.within(square[::2, ::2], side // 2, u / 2, v / 2, "triangle")[:, 0]
    return own, np.where(np.isfinite(parents), parents, own)


def _instanced(path: core.NodePath, stands: list[tuple[Species, Array]], attrib: core.ShaderAttrib) -> meshes.Model:
    node, arrays, nbytes = path.node(), [], meshes.NODE_BYTES
    node.set_into_collide_mask(0)  # A ray would find one model at the node's origin.
    for species, instances in stands:
        arrays.append(species.parts[0].array_of(instances))
        places, size = instances["place"], np.abs(instances["pose"][:, 2]).max()
        low, high = places.min(axis=0).tolist(), places.max(axis=0).tolist()
        ends = np.array([(*low[:2], min(low[2:])), (*high[:2], max(high[2:]))]) + species.box * size
        box = core.BoundingBox(*map(tuple, ends.tolist()))
        repeating = attrib.set_instance_count(len(instances))
        for part in species.parts:
            geom = part.instanced(arrays[-1])
            geom.set_bounds(box)
            node.add_geom(geom, part.state.set_attrib(repeating))
        nbytes += instances.nbytes + meshes.NODE_BYTES * len(species.parts)
    node.set_bounds_type(core.BoundingVolume.BT_box)
    return _Instanced(path, nbytes, arrays)


def _batched(path: core.NodePath, stands: list[tuple[Species, Array]]) -> meshes.Model:
    count = sum(len(instances) * part.count for species, instances in stands for part in species.parts)
    if count > _MOST_BATCHED_VERTICES:
        raise LimitError(
            f"this chunk's forest has {count:,} vertices, and a batch at most {_MOST_BATCHED_VERTICES:,}; "
            "use shaders=, simpler models or smaller chunks"
        )
    batches: dict[tuple[core.RenderState, core.GeomVertexFormat], list[tuple[Array, Array]]] = defaultdict(list)
    for species, instances in stands:
        for part in species.parts:
            batches[part.state, part.layout].append(part.copied(instances))
    surfaces, nbytes = [], meshes.NODE_BYTES
    for (state, layout), pieces in batches.items():
        vertices, triangles = joined(pieces)
        primitive, points = meshes.primitive_of(triangles, len(vertices)), vertices["position"]
        extremes = [*points.argmin(axis=0).tolist(), *points.argmax(axis=0).tolist()]
        surfaces.append(meshes.Surface(path.name, layout, vertices, primitive, extremes))
        path.node().add_geom(surfaces[-1].geom, state)
        nbytes += meshes.NODE_BYTES + vertices.nbytes + primitive.get_num_bytes()
    return meshes.Built(path, nbytes, surfaces)
