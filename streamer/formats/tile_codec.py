"""A built raster's tiles: many chunks and their border, filtered so that the pack's compression can do well.

Small frames pay mostly for set-up, so a tile is as large as stays quick to decode. Both filters start from *rises*:
each sample's bits less those of the row before. They are cheap to undo, since numpy adds whole rows at a time.

Neighbouring rises are alike, so their differences compress better still, but numpy sums along a row one number at a
time. So where rises fit in a byte, they are differenced only within each 64-bit word, and one multiplication sums all
eight. Elsewhere whole rows are differenced, as in the editable map, and stored column by column.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError
from streamer.formats import differences
from streamer.model.grid import Array

TILE_BYTES = 2**17
CUT_BYTES = 1024
"""Fewer bytes than this do not pay for a table."""

_RAW, _NARROW, _PLANES, _WORDS = range(4)
_START = struct.Struct("<BI")
_PLACE, _WORD = np.dtype("<u4"), np.dtype("<u8")
_EACH_BYTE = np.uint64(0x0101_0101_0101_0101)
_RUN_ROWS = 16
_BATCH_BYTES = 4 * TILE_BYTES  # Within the processor's cache.


class Encoded(Struct, frozen=True, gc=False):
    """A tile's bytes, which have been checked against its shape."""

    data: bytes
    side: int
    bands: int


class Part(Struct, frozen=True, gc=False):
    """A rectangle of a tile, and the column where it starts in a strip of tiles."""

    tile: Encoded
    rows: slice
    columns: slice
    left: int


class Form(Struct, frozen=True, gc=False):
    """One way to store a tile, and what a compressor should know of it."""

    data: bytes
    cuts: Sequence[int] = ()
    """Where bytes of another kind begin, which do better with an entropy table of their own."""
    is_noise: bool = False


def forms(samples: Array, suffix: bytes = b"", *, may_cut: bool = False) -> Iterator[Form]:
    """Cutting saves a few percent, and makes the frame a tenth slower to inflate."""
    for data in candidates(samples):
        cuts = range(_START.size + samples.size, len(data), samples.size) if may_cut and data[0] == _PLANES else ()
        is_noise = data[0] in (_NARROW, _WORDS) or (data[0] == _PLANES and samples.itemsize == 2)
        yield Form(data + suffix, cuts if samples.size >= CUT_BYTES else (), is_noise)


def candidates(samples: Array) -> Iterator[bytes]:
    """The ways worth trying to store a [z, x] or [z, x, band] square, the quickest to decode first."""
    square = samples.reshape(*samples.shape[:2], -1).astype(samples.dtype.newbyteorder("<"))
    # Encoded ids and masks are labels, not heights, and differences only scramble them.
    yield _START.pack(_RAW, 0) + square.tobytes()
    rows = square.reshape(len(square), -1).view(f"<i{square.itemsize}")
    if narrowed := _narrowed(np.pad(np.diff(rows, axis=0), [(1, 0), (0, -rows.shape[1] % 8)]).ravel()):
        narrow, count, wide = narrowed
        words = np.frombuffer(narrow, _WORD)
        stored = (words - (words << 8)).astype(_WORD)
        yield _START.pack(_WORDS, count).ljust(8, b"\0") + stored.tobytes() + rows[0].tobytes() + wide
    residuals = np.ascontiguousarray(differences.of(square[None])[0].transpose(1, 2, 0)).ravel()
    if narrowed := _narrowed(residuals):
        narrow, count, wide = narrowed
        yield _START.pack(_NARROW, count) + narrow + wide
    else:
        yield _START.pack(_PLANES, 0) + differences.to_planes(residuals[None]).tobytes()


def largest_bytes(dtype: np.dtype[Any], side: int, bands: int) -> int:
    return 8 + side * (side * bands + 8) * (dtype.itemsize + 1)


def checked(data: bytes, dtype: np.dtype[Any], side: int, bands: int, what: str) -> Encoded:
    mode, wide = _START.unpack_from(data) if len(data) >= _START.size else (-1, 0)
    row, wide_bytes = side * bands, wide * (_PLACE.itemsize + dtype.itemsize)
    count = side * (row + -row % 8 if mode == _WORDS else row)
    if mode == _WORDS:
        expected = 8 + count + row * dtype.itemsize + wide_bytes
    elif mode == _NARROW:
        expected = _START.size + count + wide_bytes
    else:
        expected = _START.size + count * dtype.itemsize if mode in (_RAW, _PLANES) and not wide else -1
    if len(data) != expected:
        raise CorruptDataError(f"{what} is damaged: it is not a tile of this channel")
    if wide and max(struct.unpack_from(f"<{wide}I", data, len(data) - wide_bytes)) >= count:
        raise CorruptDataError(f"{what} is damaged: it names a sample outside the tile")
    return Encoded(data, side, bands)


def decode(tiles: Sequence[Encoded], dtype: np.dtype[Any]) -> list[Array]:
    """Whole tiles of one shape, as [z, x] or [z, x, band] squares that lie side by side."""
    side, bands, whole = tiles[0].side, tiles[0].bands, slice(0, tiles[0].side)
    strip = np.empty((side, len(tiles), side, bands) if bands > 1 else (side, len(tiles), side), dtype)
    decode_strip((Part(tile, whole, whole, number * side) for number, tile in enumerate(tiles)), strip)
    return list(strip.swapaxes(0, 1))


def decode_strip(parts: Iterable[Part], strip: Array) -> None:
    """Decode parts of equal depth, from left to right, into their places. Gaps between them are left alone."""
    bits = strip.reshape(len(strip), -1).view(np.dtype(f"i{strip.itemsize}").newbyteorder(strip.dtype.byteorder))
    stored, most = np.dtype(f"<i{strip.itemsize}"), _BATCH_BYTES // (len(strip) * strip.itemsize)
    batch: list[tuple[Part, slice]] = []  # Neighbours go together, so that each numpy call has a long row to work on.
    left = right = 0
    for part in parts:
        tile = part.tile
        columns = slice(part.columns.start * tile.bands, part.columns.stop * tile.bands)
        start, width = part.left * tile.bands, columns.stop - columns.start
        if tile.data[0] == _RAW:
            square = np.ndarray((tile.side, tile.side * tile.bands), stored, tile.data, _START.size)
            bits[:, start : start + width] = square[part.rows, columns]
            continue
        if start != right or right - left >= most:
            _sum_rises(batch, stored, bits[:, left:right])
            batch, left = [], start
        batch.append((part, columns))
        right = start + width
    _sum_rises(batch, stored, bits[:, left:right])


def _sum_rises(batch: list[tuple[Part, slice]], stored: np.dtype[Any], into: Array) -> None:
    """`np.cumsum` goes a number at a time, and a call for each row would cost more than its sum.

    So rows are summed within runs, and then across them. They are dealt out with the Nth of every run together, since
    numpy is several times faster on one contiguous block.
    """
    if not batch:
        return
    (whole, rest), left = divmod(len(into), _RUN_ROWS), 0
    dealt = np.empty((_RUN_ROWS, whole + bool(rest), into.shape[1]), stored)
    runs = dealt.swapaxes(0, 1)
    for part, columns in batch:
        first, rises = _rises(part.tile, stored)
        place = slice(left, left := left + columns.stop - columns.start)
        _copy_to_runs(rises[part.rows, columns], runs[:, :, place])
        dealt[0, 0, place] = first[columns]
        if part.rows.start:
            dealt[0, 0, place] += rises[1 : part.rows.start + 1, columns].sum(axis=0, dtype=stored.type)
    _add_each_to_next(dealt)
    _add_each_to_next(ends := dealt[-1].copy())
    into[:_RUN_ROWS] = runs[0, : len(into)]
    later = into[_RUN_ROWS : whole * _RUN_ROWS].reshape(-1, _RUN_ROWS, into.shape[1]).swapaxes(0, 1)
    np.add(dealt[:, 1:whole], ends[: later.shape[1]], later)
    if whole and rest:
        np.add(runs[-1, :rest], ends[-2], into[-rest:])


def _copy_to_runs(rows: Array, runs: Array) -> None:
    whole, rest = divmod(len(rows), _RUN_ROWS)
    if rest:
        runs[whole, :rest], rows, runs = rows[-rest:], rows[:-rest], runs[:whole]
    runs[:] = rows.reshape(runs.shape)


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
    values.put(np.frombuffer(data, _PLACE, count, end - count * _PLACE.itemsize), np.frombuffer(data, bits, count, end))
    return values


def _rises(tile: Encoded, bits: np.dtype[Any]) -> tuple[Array, Array]:
    """The first row, and all rises, of which the first row's mean nothing. A row is flat, as [x, band]."""
    data, side, row = tile.data, tile.side, tile.side * tile.bands
    mode, wide = _START.unpack_from(data)
    if mode == _WORDS:
        words = np.ndarray((side, -(-row // 8)), _WORD, data, 8) * _EACH_BYTE
        rises = words.astype(_WORD, copy=False).view(np.int8)
        return np.ndarray(row, bits, data, 8 + rises.size), _widened(rises, data, wide, bits) if wide else rises
    if mode == _NARROW:
        residuals = _widened(np.frombuffer(data, np.int8, side * row, _START.size), data, wide, bits)
    else:
        residuals = differences.from_planes(np.frombuffer(data, np.uint8, -1, _START.size).reshape(1, -1, side * row))
    by_x = residuals.reshape(side, row)
    by_z = np.add.accumulate(by_x, dtype=bits.type, out=by_x).reshape(row, side).T
    return by_z[0], by_z


def _add_each_to_next(rows: Array) -> None:
    for before, row in itertools.pairwise(rows):
        np.add(row, before, row)
