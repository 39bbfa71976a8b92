"""What a build will make of a map: its fields and nodes in the order of the pack, each with an id.

Equal ids mean equal entries. They come from the checksums in the fields' indexes, so no sample is read for them, and
they do not depend on the edits that led there.
"""

import itertools
import struct
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec import Struct

from streamer.formats import built, field, frames, manifest
from streamer.maps.field_store import FieldStore
from streamer.model import grid
from streamer.model.channels import Raster, Scene, Stored, border_chunks, field_chunks
from streamer.model.grid import Cell

_ID = struct.Struct("<Q")


class _Field(Struct, frozen=True, gc=False):
    plain_bytes: int
    ids: bytes
    """Of each channel, or 0; then of what each neighbour's border takes from it. Packed, since there are many."""


class MapPlan:
    def __init__(self, store: FieldStore, world: manifest.Manifest, headers: Mapping[Cell, bytes]) -> None:
        self.channels = [each for each in world.channels.values() if not isinstance(each, Scene)]
        self._settings = [_id(each.name, manifest.layout_of(each), _padding(each)) for each in self.channels]
        self._rims = _rims(self.channels)
        self._fields: dict[Cell, _Field] = {}
        for cell, header in headers.items():
            index = store.state_at(cell, header).index
            if any(channel.name in index for channel in self.channels):
                self._fields[cell] = self._summary(index)
        self.fields = sorted(self._fields, key=grid.hilbert_index)

    def around(self, cell: Cell) -> list[Cell]:
        """The fields that its borders reach."""
        return [other for dx, dz in self._rims if (other := (cell[0] - dx, cell[1] - dz)) in self._fields]

    def plain_bytes(self, cell: Cell) -> int:
        return self._fields[cell].plain_bytes

    def field_id(self, cell: Cell) -> int:
        count = len(self.channels)
        own = [self._id_at(cell, number) for number in range(count)]
        rims = [self._id_at((cell[0] - dx, cell[1] - dz), number) for number, (dx, dz) in enumerate(self._rims, count)]
        return _id(cell, [pair for pair in zip(self._settings, own, strict=True) if pair[1]], rims)

    def top_level(self) -> int:
        """The first whose fields are as wide as the world. Above it there is next to nothing left to merge."""
        span = max(max(each) - min(each) for each in zip(*self.fields, strict=True))
        return max(span.bit_length(), 1)

    def nodes(self, channel: Stored) -> Iterator[dict[Cell, int]]:
        """The ids of a channel's nodes, a level at a time from level 1."""
        number = self.channels.index(channel)
        below = ((cell, own) for cell in self.fields if (own := self._id_at(cell, number)))
        for level in range(1, self.top_level() + 1):
            ids: dict[Cell, int] = {}
            for (fx, fz), own in below:  # Along the curve, so the parents come in its order too.
                ids[fx >> 1, fz >> 1] = _id(ids.get((fx >> 1, fz >> 1), channel.name), level, fx, fz, own)
            yield ids
            below = (each for each in ids.items())

    def ids(self, nodes: Mapping[Stored, list[dict[Cell, int]]]) -> bytes:
        """Of all fields and of these nodes, for the next build."""
        of_nodes = (each for by_level in nodes.values() for ids in by_level for each in ids.values())
        return np.sort(np.fromiter(itertools.chain(map(self.field_id, self.fields), of_nodes), "<u8")).tobytes()

    def _summary(self, index: field.Index) -> _Field:
        layers = {channel.name: layer for channel in self.channels if (layer := index.get(channel.name))}
        ids = [frames.digest(layers[each.name].content_id()) if each.name in layers else 0 for each in self.channels]
        digests = {name: {n: each.digest for n, each in layer.chunks.items()} for name, layer in layers.items()}
        for seen in self._rims.values():
            names = [name for name in seen if name in layers]
            rim = [(name, layers[name].present, list(map(digests[name].get, seen[name]))) for name in names]
            ids.append(_id(rim) if rim else 0)
        plain_bytes = sum(extent.plain_bytes for layer in layers.values() for extent in layer.chunks.values())
        return _Field(plain_bytes, struct.pack(f"<{len(ids)}Q", *ids))

    def _id_at(self, cell: Cell, number: int) -> int:
        own = self._fields.get(cell)
        return int(_ID.unpack_from(own.ids, number * _ID.size)[0]) if own else 0


def _rims(channels: list[Stored]) -> dict[Cell, dict[str, list[int]]]:
    """By the step from a field to a neighbour, and by channel: the field's chunks under that neighbour's border."""
    rims: dict[Cell, dict[str, list[int]]] = {}
    for channel in channels:
        side, reach = field_chunks(channel), border_chunks(channel)
        for dx, dz in grid.cells_under(-reach, -reach, side + 2 * reach, side + 2 * reach, side):
            xs, zs = (range(max(d * side - reach, 0), min((d + 1) * side + reach, side)) for d in (dx, dz))
            if dx or dz:
                rims.setdefault((dx, dz), {})[channel.name] = [z * side + x for z in zs for x in xs]
    return rims


def _padding(channel: Stored) -> object:
    return (channel.border, built.fill_of(channel)) if isinstance(channel, Raster) else None


def _id(*parts: object) -> int:
    return frames.digest(msgspec.msgpack.encode(parts))
