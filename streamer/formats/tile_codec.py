"""A built raster's tiles: many chunks and their border, filtered so that the pack's compression can do well.

Small frames pay mostly for set-up, so a tile is as large as stays quick to decode. Both filters start from *rises*:
each sample's bits less those of the row before. They are cheap to undo, since numpy adds whole rows at a time.

Neighbouring rises are alike, so their differences compress better still, but numpy sums along a row one number at a
time. So where rises fit in a byte, they are differenced only within each 64-bit word, and one multiplication sums all
eight. Elsewhere whole rows are differenced, as in the editable map, and stored column by column.
"""

import itertools
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError
from streamer.formats import differences
from streamer.model.grid import Array

TILE_BYTES = 2**17

_RAW, _NARROW, _PLANES, _WORDS = range(4)
_START = struct.Struct("<BI")
_PLACE, _WORD = np.dtype("<u4"), np.dtype("<u8")
_EACH_BYTE = np.uint64(0x0101_0101_0101_0101)
_RUN_ROWS, _LONG_ROW_BYTES = 16, 4096


class Tile(Struct, frozen=True, gc=False):
    """Stored bytes that have been checked against their shape."""

    data: bytes
    side: int
    bands: int


class Part(Struct, frozen=True, gc=False):
    """A rectangle of a tile, and the columns that it takes in a strip of tiles."""

    tile: Tile
    rows: slice
    columns: slice
    target: slice


def candidates(samples: Array) -> Iterator[bytes]:
    """The ways worth trying to store a [z, x] or [z, x, band] square, the quickest to decode first."""
    square = samples.reshape(*samples.shape[:2], -1).astype(samples.dtype.newbyteorder("<"))
    # Tile ids and masks are labels, not heights, and differences only scramble them.
    yield _START.pack(_RAW, 0) + square.tobytes()
    rows = square.view(f"<i{square.itemsize}").swapaxes(1, 2)
    if narrowed := _narrowed(np.diff(rows, axis=0).ravel()):
        narrow, count, wide = narrowed
        words = np.frombuffer(narrow + bytes(-len(narrow) % _WORD.itemsize), _WORD)
        stored, first = (words - (words << 8)).astype(_WORD), differences.of(square[None, :1])
        yield _START.pack(_WORDS, count).ljust(_WORD.itemsize, b"\0") + stored.tobytes() + first.tobytes() + wide
    residuals = np.ascontiguousarray(differences.of(square[None])[0].transpose(1, 2, 0)).ravel()
    if narrowed := _narrowed(residuals):
        narrow, count, wide = narrowed
        yield _START.pack(_NARROW, count) + narrow + wide
    else:
        yield _START.pack(_PLANES, 0) + differences.to_planes(residuals[None]).tobytes()


def largest_bytes(dtype: np.dtype[Any], side: int, bands: int) -> int:
    return 2 * _WORD.itemsize + side * side * bands * (dtype.itemsize + 1)


def checked(data: bytes, dtype: np.dtype[Any], side: int, bands: int, what: str) -> Tile:
    mode, wide = _START.unpack_from(data) if len(data) >= _START.size else (-1, 0)
    count, wide_bytes = side * side * bands, wide * (_PLACE.itemsize + dtype.itemsize)
    if mode == _WORDS:
        count -= side * bands
        expected = (1 + math.ceil(count / _WORD.itemsize)) * _WORD.itemsize + side * bands * dtype.itemsize + wide_bytes
    elif mode == _NARROW:
        expected = _START.size + count + wide_bytes
    else:
        expected = _START.size + count * dtype.itemsize if mode in (_RAW, _PLANES) and not wide else -1
    if len(data) != expected:
        raise CorruptDataError(f"{what} is damaged: it is not a tile of this channel")
    if wide and max(struct.unpack_from(f"<{wide}I", data, len(data) - wide_bytes)) >= count:
        raise CorruptDataError(f"{what} is damaged: it names a sample outside the tile")
    return Tile(data, side, bands)


def decode(tile: Tile, dtype: np.dtype[Any]) -> Array:
    """The whole [z, x] or [z, x, band] square."""
    square, whole = np.empty((tile.side, tile.side, tile.bands), dtype), slice(0, tile.side)
    decode_strip([Part(tile, whole, whole, whole)], square)
    return square if tile.bands > 1 else square[:, :, 0]


def decode_strip(parts: Iterable[Part], strip: Array) -> None:
    """Decode parts of equal depth, from left to right, straight into their places. Gaps between them are left alone."""
    bits = strip.reshape(*strip.shape[:2], -1).view(f"i{strip.itemsize}")
    spans: list[tuple[bool, int, int]] = []
    for part in parts:
        is_filtered, start = part.tile.data[0] != _RAW, part.target.start
        (_place_rises if is_filtered else _place_samples)(part, bits[:, part.target])
        # Neighbours are summed together, so that each numpy call has a long row to work on.
        if spans and spans[-1][::2] == (is_filtered, start):
            start = spans.pop()[1]
        spans.append((is_filtered, start, part.target.stop))
    for is_filtered, start, stop in spans:
        if is_filtered:
            _sum_down(bits[:, start:stop])
        if not strip.dtype.isnative:
            bits[:, start:stop].byteswap(inplace=True)


def _narrowed(values: Array) -> tuple[bytes, int, bytes] | None:
    """A byte for each value, how many did not fit, and their places and values. None if too many did not."""
    narrow = values.astype(np.int8)
    (places,) = np.nonzero(narrow != values)
    if len(places) > len(values) // 32:
        return None
    narrow[places] = 0
    wide = places.astype(_PLACE).tobytes() + values[places].astype(values.dtype.newbyteorder("<")).tobytes()
    return narrow.tobytes(), len(places), wide


def _widened(narrow: Array, data: bytes, count: int, bits: np.dtype[Any]) -> Array:
    values, end = narrow.astype(bits), len(data) - count * bits.itemsize
    values[np.frombuffer(data, _PLACE, count, end - count * _PLACE.itemsize)] = np.frombuffer(data, bits, count, end)
    return values


def _place_samples(part: Part, into: Array) -> None:
    shape = part.tile.side, part.tile.side, part.tile.bands
    into[:] = np.ndarray(shape, f"<i{into.itemsize}", part.tile.data, _START.size)[part.rows, part.columns]


def _place_rises(part: Part, into: Array) -> None:
    """The part's first row of samples, and then its rises."""
    first, rises = _rises(part.tile, np.dtype(f"<i{into.itemsize}"))
    into[0] = first[part.columns]
    if part.rows.start:
        into[0] += rises[: part.rows.start, part.columns].sum(axis=0, dtype=first.dtype.type)
    into[1:] = rises[part.rows.start : part.rows.stop - 1, part.columns]


def _rises(tile: Tile, bits: np.dtype[Any]) -> tuple[Array, Array]:
    """The first row of samples, and the [z, x, band] rises from each row to the next."""
    data, side, bands = tile.data, tile.side, tile.bands
    mode, wide = _START.unpack_from(data)
    if mode == _WORDS:
        count = (side - 1) * bands * side
        words = np.frombuffer(data, _WORD, math.ceil(count / _WORD.itemsize), _WORD.itemsize) * _EACH_BYTE
        rises: Array = words.astype(_WORD, copy=False).view(np.int8)[:count]
        if wide:
            rises = _widened(rises, data, wide, bits)
        first = np.ndarray((side, bands), bits, data, _WORD.itemsize + words.nbytes)
        return np.add.accumulate(first, dtype=bits.type), rises.reshape(side - 1, bands, side).swapaxes(1, 2)
    if mode == _NARROW:
        residuals = _widened(np.frombuffer(data, np.int8, side * bands * side, _START.size), data, wide, bits)
    else:
        residuals = differences.from_planes(
            np.frombuffer(data, np.uint8, -1, _START.size).reshape(1, bits.itemsize, -1)
        )
    _sum_down(by_x := residuals.reshape(side, bands, side))
    return by_x[:, :, 0], by_x.transpose(2, 0, 1)[1:]


def _sum_down(values: Array) -> None:
    """`np.cumsum` down the first axis, in place and several times faster."""
    rows, whole = values.reshape(len(values), -1), len(values) // _RUN_ROWS * _RUN_ROWS
    if whole > _RUN_ROWS and rows[0].nbytes < _LONG_ROW_BYTES:
        # Calls would cost more than sums, so go within runs of rows, then across them.
        runs = rows[:whole].reshape(-1, _RUN_ROWS, rows.shape[1])
        with np.errstate():
            np.setbufsize(16)  # Or numpy would copy short rows into a buffer before it added them.
            _add_each_to_next(runs.swapaxes(0, 1))
            _add_each_to_next(carried := runs[:-1, -1].copy())
            runs[1:] += carried[:, None]
        rows = rows[whole - 1 :]
    _add_each_to_next(rows)


def _add_each_to_next(rows: Array) -> None:
    for before, row in itertools.pairwise(rows):
        np.add(row, before, row)
