"""Values between the samples of the chunks that a game has been given."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.model import checks, interpolation
from streamer.model.channels import Raster, chunk_side
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask
from streamer.model.interpolation import Method
from streamer.model.keys import ChunkKey


class Sampler:
    """One raster channel, on the game's thread."""

    def __init__(
        self,
        channel: Raster,
        block_size: float,
        loaded: Callable[[ChunkKey], Chunk | None],
        is_known_empty: Callable[[ChunkKey, Array, Array], Mask],
    ) -> None:
        self._channel = channel
        self._side = chunk_side(channel)
        self._size = block_size * channel.chunk_blocks
        self._spacing = block_size / channel.samples
        self._loaded = loaded
        self._is_known_empty = is_known_empty
        self._fill = np.array(channel.fill, channel.dtype).astype(float)

    def sample(self, x: ArrayLike, z: ArrayLike, method: Method) -> Any:
        interpolation.check_method(method)
        if isinstance(x, float | int) and isinstance(z, float | int) and self._channel.bands == 1:
            value = self._one(checks.number(x, "x"), checks.number(z, "z"), method)
            if value == value:
                return value
        values = self._many(*checks.points(x, z), method)
        return values if values.ndim else float(values)

    def _one(self, x: float, z: float, method: Method) -> float:
        """The usual call of a frame, without numpy's set-up. NaN leaves the answer to the general path."""
        cx, cz = int(x // self._size), int(z // self._size)
        u, v = (x - cx * self._size) / self._spacing, (z - cz * self._size) / self._spacing
        chunk = self._loaded(ChunkKey(self._channel.name, cx, cz))
        column, row, border = int(u), int(v), self._channel.border
        end = self._side if border else self._side - 1
        if chunk is None or column >= end or row >= end or x >= (cx + 1) * self._size or z >= (cz + 1) * self._size:
            return math.nan
        at, i, j = chunk.padded.item, row + border, column + border
        a, b, c, d = at(i, j), at(i, j + 1), at(i + 1, j), at(i + 1, j + 1)
        if a == b == c == d:
            return float(a)
        w00, w01, w10, w11 = interpolation.weights(u - column, v - row, method)
        return float(w00 * a + w01 * b + w10 * c + w11 * d)

    def _many(self, x: Array, z: Array, method: Method) -> Array:
        bands = self._channel.bands
        shape = x.shape if bands == 1 else (*x.shape, bands)
        x, z = x.ravel(), z.ravel()
        values = np.full((len(x), bands), math.nan)
        (cx, u), (cz, v) = (interpolation.locate(each, self._size, self._spacing, self._side) for each in (x, z))
        for cell, points in interpolation.by_chunk(cx, cz):
            key = ChunkKey(self._channel.name, *cell)
            if (chunk := self._loaded(key)) is not None:
                square = self._with_far_edges(chunk)
                values[points] = interpolation.within(square, self._side, u[points], v[points], method)
            else:
                values[points[self._is_known_empty(key, x[points], z[points])]] = self._fill
        return values.reshape(shape)

    def _with_far_edges(self, chunk: Chunk) -> Array:
        """The chunk and one more row and column: from its border, else loaded neighbours, else its own edge."""
        if border := self._channel.border:
            return chunk.padded[border:, border:]
        key = chunk.key
        beyond = (self._loaded(ChunkKey(key.channel, key.cx + dx, key.cz + dz)) for dx, dz in ((1, 0), (0, 1), (1, 1)))
        return interpolation.with_far_edges(chunk.data, *(None if each is None else each.data for each in beyond))
