"""A chunk's blocks as the bytes that a field compresses.

Rasters are filtered many chunks at a time: on one small chunk numpy would mostly pay for set-up.
"""

from collections.abc import Sequence

import numpy as np

from streamer.errors import CorruptDataError
from streamer.formats import differences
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
    return [planes.tobytes() for planes in differences.to_planes(differences.of(squares))]


def decode_rasters(channel: Raster, plain: Sequence[bytes], present: Mask) -> Array:
    """A stack of squares from their bytes and a stack of their masks."""
    side = chunk_side(channel)
    planes = np.frombuffer(b"".join(plain), np.uint8).reshape(len(plain), channel.dtype.itemsize, -1)
    bits = differences.from_planes(planes).reshape(len(plain), *shape_of(channel, side, side))
    np.cumsum(bits, axis=2, dtype=bits.dtype, out=bits)
    np.cumsum(bits, axis=1, dtype=bits.dtype, out=bits)
    squares = bits.view(channel.dtype.newbyteorder("<")).astype(channel.dtype, copy=False)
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
