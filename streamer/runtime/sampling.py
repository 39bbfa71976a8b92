"""Values between the samples of the chunks that a game has been given."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError
from streamer.model import checks, limits
from streamer.model.channels import Raster, chunk_side
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask
from streamer.model.keys import ChunkKey

Method: TypeAlias = Literal["triangle", "linear", "nearest"]

_DOWN, _ACROSS = np.array([[0], [0], [1], [1]]), np.array([[0], [1], [0], [1]])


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
        if method not in ("triangle", "linear", "nearest"):
            raise InvalidInputError(f'method must be "triangle", "linear" or "nearest", not {method!r}')
        if isinstance(x, float | int) and isinstance(z, float | int) and self._channel.bands == 1:
            value = self._one(checks.number(x, "x"), checks.number(z, "z"), method)
            if value == value:
                return value
        values = self._many(*_positions(x, z), method)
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
        w00, w01, w10, w11 = _weights(u - column, v - row, method)
        return float(w00 * a + w01 * b + w10 * c + w11 * d)

    def _many(self, x: Array, z: Array, method: Method) -> Array:
        bands = self._channel.bands
        shape = x.shape if bands == 1 else (*x.shape, bands)
        x, z = x.ravel(), z.ravel()
        values = np.full((len(x), bands), math.nan)
        (cx, u), (cz, v) = self._locate(x), self._locate(z)
        order = np.lexsort((cx, cz))
        starts = np.flatnonzero((np.diff(cx[order]) != 0) | (np.diff(cz[order]) != 0)) + 1
        for points in np.split(order, starts) if len(x) else ():
            key = ChunkKey(self._channel.name, int(cx[points[0]]), int(cz[points[0]]))
            if (chunk := self._loaded(key)) is not None:
                values[points] = self._within(chunk, u[points], v[points], method)
            else:
                values[points[self._is_known_empty(key, x[points], z[points])]] = self._fill
        return values.reshape(shape)

    def _locate(self, metres: Array) -> tuple[Array, Array]:
        """Chunks along one axis, and samples into each. A chunk begins at its `origin`, however that was rounded."""
        chunks = metres // self._size
        chunks += metres >= (chunks + 1) * self._size
        return chunks, np.minimum((metres - chunks * self._size) / self._spacing, self._side)

    def _within(self, chunk: Chunk, u: Array, v: Array, method: Method) -> Array:
        square = self._with_far_edges(chunk)
        columns, rows = (np.minimum(each.astype(int), self._side - 1) for each in (u, v))
        corners = square[rows + _DOWN, columns + _ACROSS].reshape(4, len(u), self._channel.bands)
        weights = np.array(_weights(u - columns, v - rows, method))[..., None]
        # A NaN next door must not spoil a point that it has no say in, nor rounding make level ground uneven.
        total = (weights * np.where(weights != 0, corners, 0)).sum(axis=0)
        values: Array = np.where((corners == corners[0]).all(axis=0), corners[0], total)
        return values

    def _with_far_edges(self, chunk: Chunk) -> Array:
        """The chunk and one more row and column: from its border, else loaded neighbours, else its own edge."""
        if border := self._channel.border:
            return chunk.padded[border:, border:]
        key, side = chunk.key, self._side
        right, far, corner = (
            self._loaded(ChunkKey(key.channel, key.cx + dx, key.cz + dz)) for dx, dz in ((1, 0), (0, 1), (1, 1))
        )
        square = np.empty((side + 1, side + 1, *chunk.data.shape[2:]), chunk.data.dtype)
        square[:side, :side] = chunk.data
        square[:side, side] = chunk.data[:, -1] if right is None else right.data[:, 0]
        square[side, :side] = chunk.data[-1] if far is None else far.data[0]
        beside = square[side - 1, side] if far is None else square[side, side - 1]
        square[side, side] = beside if corner is None else corner.data[0, 0]
        return square


def _weights(fx: Any, fz: Any, method: Method) -> tuple[Any, Any, Any, Any]:
    """Of the corners [0, 0], [0, 1], [1, 0] and [1, 1]. Plain arithmetic, so it serves floats and arrays alike."""
    if method == "triangle":
        across, down = (fx - fz) * (fx > fz), (fz - fx) * (fz > fx)
        return 1 - fz - across, across, down, fx - across
    if method == "nearest":
        fx, fz = (fx >= 0.5) * 1.0, (fz >= 0.5) * 1.0
    return (1 - fx) * (1 - fz), fx * (1 - fz), (1 - fx) * fz, fx * fz


def _positions(x: ArrayLike, z: ArrayLike) -> tuple[Array, Array]:
    xs, zs = checks.fitted(x, np.dtype(float), "x"), checks.fitted(z, np.dtype(float), "z")
    if not ((np.abs(xs) <= limits.COORDINATE_M).all() and (np.abs(zs) <= limits.COORDINATE_M).all()):
        raise InvalidInputError(f"x and z must be numbers within ±{limits.COORDINATE_M:g}, and not NaN")
    try:
        xs, zs = np.broadcast_arrays(xs, zs)
    except ValueError:
        raise InvalidInputError(f"x and z must have the same shape, not {xs.shape} and {zs.shape}") from None
    return xs, zs
