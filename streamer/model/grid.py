"""Blocks, chunks and fields as squares of one signed grid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FIELD_BLOCKS = 64
_HILBERT_ORIGIN = 0x5555_5555_5555_5540  # Away from the curve's great seams, since worlds lie around (0, 0).

Cell: TypeAlias = tuple[int, int]
"""The (x, z) of a block, chunk or field."""

Box: TypeAlias = tuple[int, int, int, int]
"""The x0, z0, x1 and z1 around some cells."""
Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]


def cells_under(x: int, z: int, width: int, depth: int, side: int) -> Iterator[Cell]:
    """The squares of `side` units that a rectangle touches, row by row."""
    if width > 0 and depth > 0:
        columns = range(x // side, (x + width - 1) // side + 1)
        for row in range(z // side, (z + depth - 1) // side + 1):
            for column in columns:
                yield column, row


def overlap(
    cell: Cell, side: int, x: int, z: int, width: int, depth: int
) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Where a square and a rectangle meet: as a [z, x] index into the square, and into the rectangle."""
    left, near = cell[0] * side, cell[1] * side
    x0, x1 = max(x, left), min(x + width, left + side)
    z0, z1 = max(z, near), min(z + depth, near + side)
    in_square = slice(z0 - near, z1 - near), slice(x0 - left, x1 - left)
    return in_square, (slice(z0 - z, z1 - z), slice(x0 - x, x1 - x))


def enclosing(boxes: Iterable[Box]) -> Box | None:
    """The box around them all, or None if there are none."""
    if not (listed := list(boxes)):
        return None
    x0, z0, x1, z1 = zip(*listed, strict=True)
    return min(x0), min(z0), max(x1), max(z1)


def by_square(cells: Iterable[Cell], side: int) -> dict[Cell, list[Cell]]:
    """Group cells by the larger square, `side` cells wide, that holds them."""
    groups: defaultdict[Cell, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[cell[0] // side, cell[1] // side].append(cell)
    return dict(groups)


def hilbert_index(cell: Sequence[int]) -> int:
    """A cell's place along a curve that keeps neighbours close."""
    x, z, index = cell[0] + _HILBERT_ORIGIN, cell[1] + _HILBERT_ORIGIN, 0
    for bit in range(63, -1, -1):
        right, far = x >> bit & 1, z >> bit & 1
        index = index << 2 | (3 * right ^ far)
        if not far:
            x, z = (~z, ~x) if right else (z, x)
    return index


def split_squares(plane: Array, side: int) -> Array:
    """View a [z, x, ...] array as [row, column, z, x, ...] squares."""
    depth, width, *rest = plane.shape
    return plane.reshape(depth // side, side, width // side, side, *rest).swapaxes(1, 2)


def enlarged(squares: Array, side: int) -> Array:
    """A [z, x] array with each value repeated over a square."""
    return squares.repeat(side, axis=1).repeat(side, axis=0)


def any_in(mask: Mask, side: int) -> Mask:
    """For each square of a [z, x] mask, whether any of it is set."""
    rows = mask.reshape(-1, side, mask.shape[1]).any(axis=1)
    return np.asarray(rows.reshape(len(mask) // side, -1, side).any(axis=2))
