"""Windows and things as the plan sees them: footprints and boxes on the ground plane, in metres.

*Boxes* are an array with rows of x0, z0, x1 and z1, and a column for each box.
"""

import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from streamer.model.grid import Array

# Ground within this many chunks of a footprint is kept, or a player pacing along an edge would reload the same row at
# every step. The player may stand half a chunk off the footprint on each axis, and 1.28 + 0.71 stays within rule 2.
KEEP_MARGIN = 1.28
STRIDE_MARGIN = 0.58  # The player may stand a whole chunk off a stride on each axis, and 0.58 + 1.42 is still 2.

FAR_AWAY = 1e50
"""Where assets lie, which have no place of their own."""


class Footprint(Struct, frozen=True, gc=False):
    """All ground within `radius` of a rectangle."""

    x0: float
    z0: float
    x1: float
    z1: float
    radius: float = 0

    def shifted(self, dx: float, dz: float) -> "Footprint":
        return Footprint(self.x0 + dx, self.z0 + dz, self.x1 + dx, self.z1 + dz, self.radius)

    def grown(self, margin: float) -> "Footprint":
        return Footprint(self.x0, self.z0, self.x1, self.z1, self.radius + margin)

    def contains(self, other: "Footprint") -> bool:
        """It may say no for a close fit."""
        dx, dz = max(self.x0 - other.x0, other.x1 - self.x1), max(self.z0 - other.z0, other.z1 - self.z1)
        as_rounded = math.hypot(max(dx, 0), max(dz, 0)) + other.radius
        as_square = math.hypot(max(dx + other.radius, 0), max(dz + other.radius, 0))
        return min(as_rounded, as_square) <= self.radius


EVERYWHERE = Footprint(0, 0, 0, 0, math.inf)
NOWHERE = Footprint(FAR_AWAY, FAR_AWAY, FAR_AWAY, FAR_AWAY)


def stacked(footprints: Iterable[Footprint]) -> Array:
    return np.array(list(map(astuple, footprints)), float).reshape(-1, 5, 1)


def distances(footprints: Array, boxes: Array) -> Array:
    """How far outside each of the `stacked` footprints (rows) each box (columns) lies. Not above 0 if it is touched."""
    gaps = boxes[:2] - footprints[:, 2:4]
    np.maximum(gaps, footprints[:, :2] - boxes[2:], out=gaps)
    np.maximum(gaps, 0.0, out=gaps)
    gaps *= gaps
    outside: Array = np.sqrt(gaps[:, 0] + gaps[:, 1]) - footprints[:, 4]
    return outside


def nearest(footprints: Iterable[Footprint], packed_boxes: bytes) -> Array:
    """The same for `packed` boxes, to the nearest of the footprints."""
    least: Array = distances(stacked(footprints), np.frombuffer(packed_boxes).reshape(-1, 4).T).min(axis=0)
    return least


def packed(boxes: Array) -> bytes:
    """For a message, most of whose boxes nobody will look at."""
    return boxes.T.tobytes()
