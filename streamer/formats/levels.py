"""Levels of detail as bytes: where a pack keeps them, their tiles, and their index. docs/formats.md has the tables."""

import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct
from xxhash import xxh3_128_intdigest

from streamer.errors import CorruptDataError
from streamer.formats import built, field, frames, tile_codec
from streamer.formats.tile_codec import Form
from streamer.model import limits
from streamer.model.channels import Raster, Records, Stored, chunk_side
from streamer.model.grid import Array, Cell, Mask

HIGHEST = 62  # Blocks are counted in 64 bits.
TILE_LIMIT_BYTES = 8 * limits.CHUNK_BYTES

_INDEX = frames.Signature("index of levels", b"\x89WSLVL\r\n")
_COUNT, _PLACE = np.dtype("<u4"), np.dtype("<i8")
_MASK_SIZE = struct.Struct("<I")


class Area(Struct, frozen=True, gc=False):
    """The square of chunks that a tile covers, in the coordinates of its level."""

    level: int
    cx: int
    cz: int
    count: int


class RasterTile(Struct, frozen=True, gc=False):
    samples: Array
    """With no border, and zeros where nothing is written. So it depends on no setting that a mod may change."""
    written: Mask | None
    """Which samples lie in a written block of level 0. None if all do."""

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes + (0 if self.written is None else self.written.nbytes)


class RecordTile(Struct, frozen=True, gc=False):
    """Ordered by chunk, by cell, and by block of level 0, each row by row, and then as they lie in that block."""

    rows: Array
    """The bytes of each record."""
    blocks: Array
    """Its (bx, bz) at level 0."""
    ranks: Array
    """They cannot be worked out again once some of a block's copies of a record are gone."""

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.blocks.nbytes + self.ranks.nbytes


Tile: TypeAlias = RasterTile | RecordTile


class Index(Struct, frozen=True):
    top: int
    """The coarsest level that is stored."""
    checksum: int
    """The `checksum_with` of all the map's and levels' entries, as they were built."""
    fields: list[Cell]
    """Of level 0, sorted."""


class _StoredIndex(Struct, frozen=True, array_like=True):
    top: Annotated[int, Meta(ge=1, le=HIGHEST)]
    checksum: Annotated[bytes, Meta(min_length=16, max_length=16)]
    fields: bytes


def checksum_with(checksum: int, path: str, content_id: bytes) -> int:
    """A sum, so that entries may come in any order. Those that are not of the map or its levels add nothing."""
    if not path.startswith((f"{built.MAP_FOLDER}/", f"{built.LEVELS_FOLDER}/")) or path == built.LEVELS_INDEX:
        return checksum
    return (checksum + xxh3_128_intdigest(path.encode() + content_id)) % 2**128


def encode_index(index: Index) -> bytes:
    steps = np.diff(np.array(index.fields, _PLACE).reshape(-1, 2), axis=0, prepend=0).astype(_PLACE)
    stored = _StoredIndex(index.top, index.checksum.to_bytes(16, "little"), steps.tobytes())
    return _INDEX.seal(msgspec.msgpack.encode(stored))


def decode_index(data: bytes, name: str) -> Index:
    stored = frames.unpack(_INDEX.unseal(data, name), _StoredIndex, name)
    if len(stored.fields) % (2 * _PLACE.itemsize):
        raise CorruptDataError(f"{name} is damaged: it is not a whole number of fields")
    fx, fz = np.frombuffer(stored.fields, _PLACE).reshape(-1, 2).cumsum(axis=0).T.tolist()
    return Index(stored.top, int.from_bytes(stored.checksum, "little"), list(zip(fx, fz, strict=True)))


def forms(channel: Stored, area: Area, tile: Tile) -> Iterator[Form]:
    """The ways worth trying to store it."""
    if isinstance(tile, RecordTile):
        return iter([_records_form(channel, area, tile)])
    mask = b"" if tile.written is None else field.encode_mask(tile.written)
    return tile_codec.forms(tile.samples, mask + _MASK_SIZE.pack(len(mask)), may_cut=True)


def decode(channel: Stored, area: Area, data: bytes, what: str) -> Tile:
    if isinstance(channel, Records):
        return _decode_records(channel, area, data, what)
    return _decode_raster(channel, area, data, what)


def cell_numbers(channel: Stored, area: Area, blocks: Array) -> Array:
    """For blocks of level 0: the cell of a tile that each lies in, counted chunk after chunk."""
    side = channel.chunk_blocks
    (cx, x), (cz, z) = (np.divmod(blocks[:, axis] >> area.level, side) for axis in (0, 1))
    numbers: Array = (((cz - area.cz) * area.count + cx - area.cx) * side + z) * side + x
    return numbers


def cell_corners(channel: Stored, area: Area, counts: Array) -> Array:
    """The first block of level 0 in each record's cell, given how many records each cell has."""
    side = channel.chunk_blocks
    cz, cx, z, x = np.unravel_index(np.arange(counts.size), (area.count, area.count, side, side))
    cells = np.column_stack([(area.cx + cx) * side + x, (area.cz + cz) * side + z]).astype(np.int64)
    return np.repeat(cells << area.level, counts.ravel(), axis=0)


def _decode_raster(channel: Raster, area: Area, data: bytes, what: str) -> RasterTile:
    side, mask_bytes = area.count * chunk_side(channel), int.from_bytes(data[-_MASK_SIZE.size :], "little")
    end = len(data) - _MASK_SIZE.size - mask_bytes
    if end < 0 or mask_bytes not in (0, -(-side * side // 8)):
        raise _misfit(what)
    encoded = tile_codec.checked(data[:end], channel.dtype, side, channel.bands, what)
    (samples,) = tile_codec.decode([encoded], channel.dtype)
    return RasterTile(samples, field.decode_mask(data[end : end + mask_bytes], side) if mask_bytes else None)


def _records_form(channel: Stored, area: Area, tile: RecordTile) -> Form:
    cells = (area.count * channel.chunk_blocks) ** 2
    counts = np.bincount(cell_numbers(channel, area, tile.blocks), minlength=cells).astype(_COUNT)
    inside = (tile.blocks & (2**area.level - 1)).astype(_PLACE).view(np.uint8).reshape(-1, 2, _PLACE.itemsize)
    columns: Sequence[Array] = (
        counts.view(np.uint8).reshape(cells, -1),
        tile.ranks,
        inside[:, :, : _place_bytes(area)],
        tile.rows,
    )
    data, count = b"".join(each.tobytes("F") for each in columns), len(tile.ranks)
    return Form(data, range(counts.nbytes, len(data), count) if count >= tile_codec.CUT_BYTES else ())


def _decode_records(channel: Records, area: Area, data: bytes, what: str) -> RecordTile:
    cells, place_bytes = (area.count * channel.chunk_blocks) ** 2, _place_bytes(area)
    start, width = cells * _COUNT.itemsize, 1 + 2 * place_bytes + channel.dtype.itemsize
    if len(data) < start:
        raise _misfit(what)
    counts = np.ndarray((_COUNT.itemsize, cells), np.uint8, data).T.copy().view(_COUNT)
    if (count := int(counts.sum())) * width != len(data) - start:
        raise _misfit(what)
    columns = np.frombuffer(data, np.uint8, offset=start).reshape(width, count)
    inside = np.zeros((count, 2, _PLACE.itemsize), np.uint8)
    inside[:, :, :place_bytes] = columns[1 : 1 + 2 * place_bytes].reshape(place_bytes, 2, count).T
    blocks = cell_corners(channel, area, counts) + (inside.view(_PLACE)[:, :, 0] & (2**area.level - 1))
    tile = RecordTile(columns[1 + 2 * place_bytes :].T.copy(), blocks, columns[0].copy())
    if (cell_numbers(channel, area, blocks) != np.repeat(np.arange(cells), counts.ravel())).any():
        raise _misfit(what)  # Records in a cell so far away that its blocks have no numbers.
    return tile


def _place_bytes(area: Area) -> int:
    return -(-area.level // 8)


def _misfit(what: str) -> CorruptDataError:
    return CorruptDataError(f"{what} is damaged: it is not a tile of this channel")
