"""The filter that makes terrain compress: each sample less the plane through its three earlier neighbours.

The arithmetic wraps around on the samples' raw bits, so it is exact for every dtype, NaN included.
"""

import numpy as np

from streamer.model.grid import Array


def of(squares: Array) -> Array:
    """The residuals of [square, z, x, ...] samples, as signed integers of the same width."""
    bits: Array = squares.astype(squares.dtype.newbyteorder("<"), order="C").view(f"<i{squares.itemsize}")
    bits[:, 1:] -= bits[:, :-1].copy()
    bits[:, :, 1:] -= bits[:, :, :-1].copy()
    return bits


def to_planes(residuals: Array) -> Array:
    """[square, ...] to [square, byte, sample], low bytes first. Zigzag gives small negatives zero high bytes too."""
    zigzag = (residuals << 1) ^ (residuals >> (8 * residuals.itemsize - 1))
    planes: Array = zigzag.view(np.uint8).reshape(len(residuals), -1, residuals.itemsize).swapaxes(1, 2)
    return planes


def from_planes(planes: Array) -> Array:
    squares, width, count = planes.shape
    interleaved = np.empty((squares, count, width), np.uint8)
    for byte in range(width):
        interleaved[:, :, byte] = planes[:, byte]
    zigzag = interleaved.view(f"<u{width}").reshape(squares, count)
    residuals: Array = ((zigzag >> 1) ^ -(zigzag & 1)).view(f"<i{width}")
    return residuals
