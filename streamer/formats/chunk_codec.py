"""A chunk's blocks as the bytes that a field compresses.

A raster is stored as the difference between each sample and the plane through its three earlier neighbours, which
on terrain is small. The arithmetic wraps around on the samples' raw bits, so it is exact for every dtype, NaN
included. Rasters are filtered many chunks at a time: on one small chunk numpy would mostly pay for set-up.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamer.errors import CorruptDataError
from streamer.model.channels import Raster, Records, Stored, chunk_side, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Mask

_COUNT = np.dtype("<u4")


def raster_bytes(channel: Raster) -> int:
    return chunk_side(channel) ** 2 * channel.bands * channel.dtype.itemsize


def encode(channel: Stored, chunks: Sequence[Blocks]) -> list[bytes]:
    if isinstance(channel, Records):
        return [_encode_records(blocks) for blocks in chunks]
    squares = stack(channel, [blocks.data for blocks in chunks]).copy()
    # Zeros, not `fill`, so that what is stored does not depend on a setting that users may change.
    fill_absent(squares, np.array([blocks.present for blocks in chunks]), 0)
    return [planes.tobytes() for planes in _filter(squares)]


def decode_rasters(channel: Raster, plain: Sequence[bytes], present: Mask) -> Array:
    """A stack of squares from their bytes and a stack of their masks."""
    side = chunk_side(channel)
    planes = np.frombuffer(b"".join(plain), np.uint8).reshape(len(plain), channel.dtype.itemsize, -1)
    squares = _unfilter(planes, channel.dtype, (len(plain), *shape_of(channel, side, side)))
    fill_absent(squares, present, channel.fill)
    return squares


def decode_records(channel: Records, plain: bytes, present: Mask, what: str) -> Blocks:
    start = present.size * _COUNT.itemsize
    if len(plain) >= start:
        counts = np.ndarray(present.shape, _COUNT, plain)
        if int(counts.sum()) * channel.dtype.itemsize == len(plain) - start:
            return Blocks(present, np.frombuffer(plain, channel.dtype, offset=start), counts)
    raise CorruptDataError(f"{what} is damaged: its record counts do not match its size")


def stack(channel: Raster, squares: Sequence[Array]) -> Array:
    """Like `np.stack` and read-only, but without giving up the GIL, and waiting to get it back, for each square."""
    side = chunk_side(channel)
    joined = b"".join([square.tobytes() for square in squares])
    return np.ndarray((len(squares), *shape_of(channel, side, side)), channel.dtype, joined)


def fill_absent(squares: Array, present: Mask, fill: object) -> None:
    if not present.all():
        count, blocks, _ = present.shape
        samples = squares.shape[1] // blocks
        squares.reshape(count, blocks, samples, blocks, samples, -1).swapaxes(2, 3)[~present] = fill


def _encode_records(blocks: Blocks) -> bytes:
    assert blocks.counts is not None
    return blocks.counts.astype(_COUNT).tobytes() + blocks.data.tobytes()


def _filter(squares: Array) -> Array:
    """[chunk, z, x, ...] samples to [chunk, byte, sample] planes, low bytes first."""
    width = squares.dtype.itemsize
    bits = squares.astype(squares.dtype.newbyteorder("<")).view(f"<i{width}")
    bits[:, 1:] -= bits[:, :-1].copy()
    bits[:, :, 1:] -= bits[:, :, :-1].copy()
    # Zigzag: small numbers of either sign get zero high bytes.
    zigzag = (bits << 1) ^ (bits >> (8 * width - 1))
    planes: Array = zigzag.view(np.uint8).reshape(len(squares), -1, width).swapaxes(1, 2)
    return planes


def _unfilter(planes: Array, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
    width = dtype.itemsize
    interleaved = np.empty((shape[0], math.prod(shape[1:]), width), np.uint8)
    for byte in range(width):
        interleaved[:, :, byte] = planes[:, byte]
    zigzag = interleaved.view(f"<u{width}").reshape(shape)
    bits: Array = (zigzag >> 1) ^ -(zigzag & 1)
    np.cumsum(bits, axis=2, dtype=bits.dtype, out=bits)
    np.cumsum(bits, axis=1, dtype=bits.dtype, out=bits)
    return bits.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
