"""Filling the holes in measured terrain."""

from collections.abc import Sequence

import numpy as np

from streamer.model.grid import Array, Mask

_CUSTOMARY = -32768


def find(heights: Array, declared: Sequence[float | None]) -> Mask:
    is_float = heights.dtype.kind == "f"
    voids: Mask = heights == _CUSTOMARY
    if is_float:
        voids |= ~np.isfinite(heights)
    for value in declared:
        if value is not None and is_float and abs(value) > 1e38:  # The lowest float, rounded in many ways as text.
            voids |= np.sign(value) * heights > 1e38
        elif value is not None:
            voids |= heights == value
    return voids


def fill(heights: Array, voids: Mask) -> None:
    """Grow the known ground into the voids, a ring at a time, each sample the mean of its known neighbours."""
    depth, width = heights.shape
    known = ~voids
    rim = np.zeros_like(voids)
    rim[1:] |= known[:-1]
    rim[:-1] |= known[1:]
    rim[:, 1:] |= known[:, :-1]
    rim[:, :-1] |= known[:, 1:]
    rows, columns = np.nonzero(rim & voids)
    while len(rows):
        near_rows = np.clip(rows + np.array([[-1], [1], [0], [0]]), 0, depth - 1)
        near_columns = np.clip(columns + np.array([[0], [0], [-1], [1]]), 0, width - 1)
        usable = known[near_rows, near_columns]
        means = np.where(usable, heights[near_rows, near_columns], 0).sum(axis=0, dtype=float) / usable.sum(axis=0)
        heights[rows, columns] = means if heights.dtype.kind == "f" else np.rint(means)
        known[rows, columns] = True
        still_void = ~known[near_rows, near_columns]
        rows, columns = np.divmod(np.unique((near_rows * width + near_columns)[still_void]), width)
