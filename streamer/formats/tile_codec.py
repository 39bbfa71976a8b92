"""A built raster's tiles: many chunks and their border, filtered so that the pack's compression can do well.

Small frames pay mostly for set-up, so a tile is as large as stays quick to decode. The filter is the editable map's
2-D difference, stored column by column. numpy can only sum quickly down the first axis; this way the decoder sums
along x, transposes once, and sums along z.
"""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamer.errors import CorruptDataError
from streamer.formats import differences
from streamer.model.grid import Array

TILE_BYTES = 2**17

_RAW, _NARROW, _PLANES = range(3)
_START = struct.Struct("<BI")
_RUN = 16
_GAP_BYTES, _LONG_ROW_BYTES = 64, 3072


def candidates(samples: Array) -> Iterator[bytes]:
    """The ways worth trying to store a [z, x] or [z, x, band] square. The caller keeps what compresses best."""
    square = samples.reshape(*samples.shape[:2], -1)
    residuals = np.ascontiguousarray(differences.of(square[None])[0].transpose(1, 2, 0)).ravel()
    narrow = residuals.astype(np.int8)
    (wide,) = np.nonzero(narrow != residuals)
    if len(wide) <= len(residuals) // 32:
        narrow[wide] = 0
        yield (
            _START.pack(_NARROW, len(wide))
            + narrow.tobytes()
            + wide.astype("<u4").tobytes()
            + residuals[wide].tobytes()
        )
    else:
        yield _START.pack(_PLANES, 0) + differences.to_planes(residuals[None]).tobytes()
    # Tile ids and masks are labels, not heights, and differences only scramble them.
    yield _START.pack(_RAW, 0) + square.astype(samples.dtype.newbyteorder("<")).tobytes()


def largest_bytes(dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    return _START.size + math.prod(shape) * (dtype.itemsize + 1)


def check(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], what: str) -> None:
    count = math.prod(shape)
    mode, wide = _START.unpack_from(data) if len(data) >= _START.size else (-1, 0)
    expected = count + wide * (4 + dtype.itemsize) if mode == _NARROW else count * dtype.itemsize
    if mode not in (_RAW, _NARROW, _PLANES) or len(data) != _START.size + expected:
        raise CorruptDataError(f"{what} is damaged: it is not a tile of this channel")
    if mode == _NARROW and wide and max(struct.unpack_from(f"<{wide}I", data, _START.size + count)) >= count:
        raise CorruptDataError(f"{what} is damaged: it names a sample outside the tile")


def decode(tiles: Sequence[bytes], dtype: np.dtype[Any], shape: tuple[int, ...]) -> list[Array]:
    """Checked tiles of one shape. They are summed side by side, so that each numpy call has a long row to work on."""
    little, bits = dtype.newbyteorder("<"), np.dtype(f"<i{dtype.itemsize}")
    side, bands = shape[0], math.prod(shape[2:])
    filtered = [data for data in tiles if data[0] != _RAW]
    by_x = _rows(side, (len(filtered), bands, side), bits)
    for number, data in enumerate(filtered):
        _read_residuals(data, by_x[:side, number])
    _sum_down(by_x)
    # Each tile is turned where it lies, since fresh memory costs more than a copy through the processor's cache.
    by_z, turned = by_x.reshape(len(by_x), len(filtered), side, bands), np.empty((side, side, bands), bits)
    for number in range(len(filtered)):
        turned[:] = by_x[:side, number].transpose(2, 0, 1)
        by_z[:side, number] = turned
    _sum_down(by_z)
    summed = iter(by_z[:side].view(little).swapaxes(0, 1))
    squares = (np.frombuffer(data, little, offset=_START.size) if data[0] == _RAW else next(summed) for data in tiles)
    return [square.reshape(shape).astype(dtype, copy=False) for square in squares]


def _read_residuals(data: bytes, into: Array) -> None:
    mode, wide = _START.unpack_from(data)
    if mode == _PLANES:
        planes = np.frombuffer(data, np.uint8, offset=_START.size).reshape(1, into.itemsize, -1)
        into[:] = differences.from_planes(planes).reshape(into.shape)
        return
    into[:] = np.ndarray(into.shape, np.int8, data, _START.size)
    if wide:
        places = np.frombuffer(data, "<u4", wide, _START.size + into.size)
        into.flat[places] = np.frombuffer(data, into.dtype, wide, len(data) - wide * into.itemsize)


def _rows(count: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Whole runs of rows, with a gap after each: at a stride of a power of two, a column would thrash the cache."""
    count, length = -(-count // _RUN) * _RUN, math.prod(shape)
    return np.empty((count, length + _GAP_BYTES // dtype.itemsize), dtype)[:, :length].reshape(count, *shape)


def _sum_down(values: Array) -> None:
    """`np.cumsum` down the first axis, in place and several times faster."""
    rows = values.reshape(len(values), -1)
    if rows[0].nbytes >= _LONG_ROW_BYTES:
        _add_each_to_next(rows)
    elif rows.size:  # Calls would cost more than sums, so go within runs of rows, then across them.
        runs = rows.reshape(len(rows) // _RUN, _RUN, -1)
        _add_each_to_next(runs.swapaxes(0, 1))
        _add_each_to_next(runs[:, -1])
        runs[1:, :-1] += runs[:-1, -1:]


def _add_each_to_next(rows: Array) -> None:
    for before, row in itertools.pairwise(rows):
        np.add(row, before, row)
