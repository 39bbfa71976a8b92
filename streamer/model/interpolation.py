"""Values between a raster's samples. A game and a tool share this, so both find the same surface."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from streamer.errors import InvalidInputError
from streamer.model.grid import Array, Cell

Method: TypeAlias = Literal["triangle", "linear", "nearest"]

_DOWN, _ACROSS = np.array([[0], [0], [1], [1]]), np.array([[0], [1], [0], [1]])


def check_method(method: Method) -> None:
    if method not in ("triangle", "linear", "nearest"):
        raise InvalidInputError(f'method must be "triangle", "linear" or "nearest", not {method!r}')


def locate(metres: Array, size: float, spacing: float, side: int) -> tuple[Array, Array]:
    """Chunks along one axis, and samples into each. A chunk begins at its `origin`, however that was rounded."""
    chunks = squares_at(metres, size)
    return chunks, np.minimum((metres - chunks * size) / spacing, side)


def squares_at(metres: Array, size: float) -> Array:
    squares: Array = metres // size
    squares += metres >= (squares + 1) * size
    return squares


def by_chunk(cx: Array, cz: Array) -> Iterator[tuple[Cell, Array]]:
    """Each chunk, row by row, with the indices of its points in rising order."""
    order = np.lexsort((cx, cz))
    starts = np.flatnonzero((np.diff(cx[order]) != 0) | (np.diff(cz[order]) != 0)) + 1
    for points in np.split(order, starts) if len(order) else ():
        yield (int(cx[points[0]]), int(cz[points[0]])), points


def with_far_edges(data: Array, right: Array | None, far: Array | None, corner: Array | None) -> Array:
    """A chunk's square and one more row and column: from those neighbours that are there, else its own edge."""
    side = len(data)
    square = np.empty((side + 1, side + 1, *data.shape[2:]), data.dtype)
    square[:side, :side] = data
    square[:side, side] = data[:, -1] if right is None else right[:, 0]
    square[side, :side] = data[-1] if far is None else far[0]
    beside = square[side - 1, side] if far is None else square[side, side - 1]
    square[side, side] = beside if corner is None else corner[0, 0]
    return square


def within(square: Array, side: int, u: Array, v: Array, method: Method) -> Array:
    """[point, band] values, in a chunk of `side` samples whose `square` has its far edges too."""
    columns, rows = (np.minimum(each.astype(int), side - 1) for each in (u, v))
    corners = square[rows + _DOWN, columns + _ACROSS].reshape(4, len(u), -1)
    shares = np.array(weights(u - columns, v - rows, method))[..., None]
    # A NaN next door must not spoil a point that it has no say in, nor rounding make level ground uneven.
    total = (shares * np.where(shares != 0, corners, 0)).sum(axis=0)
    values: Array = np.where((corners == corners[0]).all(axis=0), corners[0], total)
    return values


def weights(fx: Any, fz: Any, method: Method) -> tuple[Any, Any, Any, Any]:
    """Of the corners [0, 0], [0, 1], [1, 0] and [1, 1]. Plain arithmetic, so it serves floats and arrays alike."""
    if method == "triangle":
        across, down = (fx - fz) * (fx > fz), (fz - fx) * (fz > fx)
        return 1 - fz - across, across, down, fx - across
    if method == "nearest":
        fx, fz = (fx >= 0.5) * 1.0, (fz >= 0.5) * 1.0
    return (1 - fx) * (1 - fz), fx * (1 - fz), (1 - fx) * fz, fx * fz
