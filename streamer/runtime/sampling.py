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
from streamer.runtime.delivered import Delivered

_FEW_CHUNKS = 256


class Sampler:
    """One raster channel, on the game's thread."""

    def __init__(
        self, channel: Raster, block_size: float, delivered: Delivered, is_known_empty: Callable[[Array, Array], Mask]
    ) -> None:
        self._channel = channel
        self._side = chunk_side(channel)
        self._size = block_size * channel.chunk_blocks
        self._spacing = block_size / channel.samples
        self._delivered, self._loaded = delivered, delivered.chunk
        self._is_known_empty = is_known_empty
        self._fill = np.array(channel.fill, channel.dtype).astype(float)

    def sample(self, x: ArrayLike, z: ArrayLike, method: Method, max_level: float) -> Any:
        interpolation.check_method(method)
        if isinstance(x, float | int) and isinstance(z, float | int) and self._channel.bands == 1:
            value = self._one(checks.number(x, "x"), checks.number(z, "z"), method, max_level)
            if value == value:
                return value
        values = self._many(*checks.points(x, z), method, max_level)
        return values if values.ndim else float(values)

    def _one(self, x: float, z: float, method: Method, max_level: float) -> float:
        """The usual call of a frame, without numpy's set-up. NaN leaves the answer to the general path."""
        size, spacing = self._size, self._spacing
        cx, cz = int(x // size), int(z // size)
        if x >= (cx + 1) * size or z >= (cz + 1) * size:
            return math.nan
        key = ChunkKey(self._channel.name, cx, cz)
        if (chunk := self._loaded(key)) is None:
            if (chunk := self._delivered.chunk_over(key)) is None or chunk.key.level > max_level:
                return math.nan
            spacing *= 2**chunk.key.level
        u, v = (x - chunk.origin[0]) / spacing, (z - chunk.origin[1]) / spacing
        column, row, border = int(u), int(v), self._channel.border
        end = self._side if border else self._side - 1
        if column >= end or row >= end:
            return math.nan
        at, i, j = chunk.padded.item, row + border, column + border
        a, b, c, d = at(i, j), at(i, j + 1), at(i + 1, j), at(i + 1, j + 1)
        if a == b == c == d:
            return float(a)
        w00, w01, w10, w11 = interpolation.weights(u - column, v - row, method)
        return float(w00 * a + w01 * b + w10 * c + w11 * d)

    def _many(self, x: Array, z: Array, method: Method, max_level: float) -> Array:
        bands, name = self._channel.bands, self._channel.name
        shape = x.shape if bands == 1 else (*x.shape, bands)
        x, z = x.ravel(), z.ravel()
        values, left = np.full((len(x), bands), math.nan), np.arange(len(x))
        for level, loaded in self._levels(x, z).items():
            size, spacing, is_found = self._size * 2**level, self._spacing * 2**level, np.zeros(len(left), bool)
            (cx, u), (cz, v) = (interpolation.locate(each[left], size, spacing, self._side) for each in (x, z))
            tried = np.arange(len(left)) if loaded is None else np.isin(cx + 1j * cz, loaded).nonzero()[0]
            for cell, places in interpolation.by_chunk(cx[tried], cz[tried]):
                if (chunk := self._loaded(ChunkKey(name, *cell, level))) is not None:
                    is_found[points := tried[places]] = True
                    if level <= max_level:
                        square = self._with_far_edges(chunk)
                        values[left[points]] = interpolation.within(square, self._side, u[points], v[points], method)
            if not len(left := left[~is_found]):
                break
        if len(left):
            values[left[self._is_known_empty(x[left], z[left])]] = self._fill
        return values.reshape(shape)

    def _levels(self, x: Array, z: Array) -> dict[int, list[complex] | None]:
        """Those to look in. If the points are many and far apart, each with the chunks that are loaded there."""
        if len(x) <= _FEW_CHUNKS or (np.ptp(x) + self._size) * (np.ptp(z) + self._size) <= _FEW_CHUNKS * self._size**2:
            return dict.fromkeys(range(self._delivered.top_level(self._channel.name) + 1))
        levels: dict[int, Any] = {}
        for key in self._delivered.tickets:
            if type(key) is ChunkKey and key.channel == self._channel.name:
                levels.setdefault(key.level, []).append(complex(key.cx, key.cz))
        return levels

    def _with_far_edges(self, chunk: Chunk) -> Array:
        """The chunk and one more row and column: from its border, else neighbours of its level, else its edge."""
        if border := self._channel.border:
            return chunk.padded[border:, border:]
        key, steps = chunk.key, ((1, 0), (0, 1), (1, 1))
        beyond = (self._loaded(ChunkKey(key.channel, key.cx + dx, key.cz + dz, key.level)) for dx, dz in steps)
        return interpolation.with_far_edges(chunk.data, *(None if each is None else each.data for each in beyond))
