"""Filling the holes in measured terrain."""

import math

import numpy as np

from streamer.model.grid import Array, Mask

_CUSTOMARY = -32768
_HUGE = np.float32(1e38)


def find(heights: Array) -> Mask:
    """Those that need no declaring."""
    voids: Mask = heights == _CUSTOMARY
    if heights.dtype.kind == "f":
        voids |= ~((heights > -_HUGE) & (heights < _HUGE))
    return voids


def equal_to(heights: Array, nodata: float | None) -> Mask:
    if nodata is None:
        return np.zeros(heights.shape, bool)
    if heights.dtype.kind == "f" and abs(nodata) > float(_HUGE):  # The lowest float, rounded in many ways as text.
        return np.asarray(heights > _HUGE if nodata > 0 else heights < -_HUGE)
    return np.asarray(np.isnan(heights) if math.isnan(nodata) else heights == nodata)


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
