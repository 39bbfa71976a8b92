"""Building fields. A job carries all that it needs, so it may run in any process that can see the world's folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from streamer.files.storage import disk
from streamer.files.storage.blobs import Blob
from streamer.formats import built, chunk_codec, manifest, tile_codec
from streamer.formats.segments import Packed
from streamer.formats.tile_codec import Form
from streamer.formats.tile_packer import PRICE_OF_SPEED, TilePacker
from streamer.maps.built_tiles import Layer, layer_for
from streamer.maps.field_reader import FieldReader, Headers
from streamer.maps.outcomes import checked
from streamer.model import grid, limits
from streamer.model.channels import Raster, Records, Scene, Stored, chunk_side, field_chunks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell

Entries: TypeAlias = list[tuple[str, Packed]]
"""A head, and then its tiles."""

_MOSAIC_BYTES = 8 * limits.MIB


class Job(Struct, frozen=True):
    cells: list[Cell]
    """Neighbours, so that what lies under their borders is decoded once."""
    manifest: bytes
    around: dict[Cell, tuple[str, bytes]]
    """The location and header of these fields and of those that their borders reach, all at one commit."""


class _PinnedFields(FieldReader):
    def __init__(self, job: Job) -> None:
        super().__init__(job.around[job.cells[0]][0])
        self._around = job.around

    def fields(self) -> list[Cell]:
        return list(self._around)

    def committed_headers(self, fields: Sequence[Cell] | None) -> Headers:
        return {cell: self._around[cell][1] for cell in fields or () if cell in self._around}

    def _open(self, cell: Cell) -> Blob:
        return disk.File.open(self._around[cell][0])


def build_fields(job: Job) -> dict[Cell, Entries]:
    store, packer = _PinnedFields(job), TilePacker()
    heads: dict[Cell, built.Head] = {cell: {} for cell in job.cells}
    tiles: dict[Cell, Entries] = {cell: [] for cell in job.cells}
    for channel in manifest.decode(job.manifest, manifest.PATH).channels.values():
        if isinstance(channel, Scene) or not (contents := checked(store.contents(channel, job.cells))):
            continue
        forms = _forms(store, channel, list(contents))
        for cell, own in contents.items():
            layer = Layer(channel, layer_for(channel, own, is_padded=True))
            heads[cell][channel.name], count = layer.stored, layer.stored.tile_chunks
            for place in layer.tiles_in_order:
                cx, cz = (cell[axis] * field_chunks(channel) + place[axis] * count for axis in (0, 1))
                packed = packer.pack(forms(cx, cz, count), PRICE_OF_SPEED)
                tiles[cell].append((built.tile_path(cell, channel.name, place), packed))
    return {
        cell: [(built.head_path(cell), packer.pack([Form(built.encode_head(head))])), *tiles[cell]]
        for cell, head in heads.items()
    }


def _forms(store: FieldReader, channel: Stored, cells: list[Cell]) -> Callable[[int, int, int], Iterator[Form]]:
    """By a tile's first chunk and its number of chunks across."""
    if isinstance(channel, Records):
        return partial(_record_forms, store, channel)
    read, side, border = _mosaic(store, channel, cells), chunk_side(channel), channel.border
    return lambda cx, cz, count: tile_codec.forms(
        read(cx * side - border, cz * side - border, count * side + 2 * border, count * side + 2 * border)
    )


def _record_forms(store: FieldReader, channel: Records, cx: int, cz: int, count: int) -> Iterator[Form]:
    cells = list(grid.cells_under(cx, cz, count, count, 1))
    chunks = checked(store.load(channel, cells))
    yield Form(b"".join(chunk_codec.encode(channel, [chunks[cell] for cell in cells if cell in chunks])))


def _mosaic(store: FieldReader, channel: Raster, cells: list[Cell]) -> Callable[[int, int, int, int], Array]:
    """Reads samples of these fields and their borders, from one array if that is small."""
    side, border = FIELD_BLOCKS * channel.samples, channel.border
    (left, near), (width, depth) = (
        (np.min(cells, axis=0) * side - border).tolist(),
        (np.ptp(cells, axis=0) * side + side + 2 * border).tolist(),
    )
    if width * depth * channel.bands * channel.dtype.itemsize > _MOSAIC_BYTES:
        return partial(store.read_samples, channel)
    whole = store.read_samples(channel, left, near, width, depth)
    return lambda sx, sz, wide, deep: whole[sz - near : sz - near + deep, sx - left : sx - left + wide]
