"""A window's area, snapped to a lattice so that most frames change nothing. Lengths here are in chunks.

A footprint covers the area at every position within one step of the lattice. What it wants is a pure function of
that step, so ground that was paced once holds no surprises the second time.
"""

import itertools
import math
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from streamer.model.areas import Area, Circle, Rect, centre_of
from streamer.model.grid import Array

STEPS = 4

# Ground within this much more is kept, or a player pacing along an edge would reload the same row at every step.
# The player may stand half a chunk off the footprint on each axis, and 1.28 + 0.71 stays within the promised 2.
KEEP_MARGIN = 1.28

_STRIDE_STEPS = 3
_STRIDE_MARGIN = 0.58  # The player may stand a whole chunk off on each axis, and 0.58 + 1.42 is still 2.

Spot: TypeAlias = tuple[int, ...]
"""Where an area is on the lattice: a circle's centre, or a rectangle's edges."""


class Footprint(Struct, frozen=True):
    """All ground within `radius` of a box."""

    x0: float
    z0: float
    x1: float
    z1: float
    radius: float
    keep_margin: float = KEEP_MARGIN

    def excess(self, boxes: Array) -> Array:
        """How far outside each box lies. Not above 0 if it is touched."""
        dx = np.maximum(boxes[0] - self.x1, self.x0 - boxes[2])
        dz = np.maximum(boxes[1] - self.z1, self.z0 - boxes[3])
        np.maximum(dx, 0, out=dx)
        np.maximum(dz, 0, out=dz)
        excess: Array = np.sqrt(dx * dx + dz * dz) - self.radius
        return excess

    def shifted(self, dx: float, dz: float) -> "Footprint":
        return Footprint(self.x0 + dx, self.z0 + dz, self.x1 + dx, self.z1 + dz, self.radius)


EVERYWHERE = Footprint(0, 0, 0, 0, math.inf)


class Lattice:
    """One window's area against one size of chunk."""

    def __init__(self, area: Area, chunk_size: float) -> None:
        self._area = area
        self._chunk_size = chunk_size
        self._home = centre_of(area)
        self._is_endless = isinstance(area, Circle) and math.isinf(area.radius)
        # An endless window wants the same from anywhere. Only its order changes, and sorting a world is not cheap.
        self._steps_per_m = (0.5 if self._is_endless else STEPS) / chunk_size

    def spot(self, x: float, z: float) -> Spot:
        """Runs on every `move_to`."""
        area, scale = self._area, self._steps_per_m
        if not isinstance(area, Rect):
            return math.floor(x * scale + 0.5), math.floor(z * scale + 0.5)
        dx, dz, step = x - self._home[0], z - self._home[1], self._chunk_size / STEPS
        # Dividing, with a little tolerance, so that an edge that lies on a chunk's edge does not take in the next one.
        return (
            math.floor((area.x0 + dx) / step + 1e-9),
            math.floor((area.z0 + dz) / step + 1e-9),
            math.ceil((area.x1 + dx) / step - 1e-9),
            math.ceil((area.z1 + dz) / step - 1e-9),
        )

    def stride(self, spot: Spot, dx: float, dz: float) -> tuple[tuple[Spot, ...], Footprint]:
        """A circle's spots for a chunk's length in one direction, and one footprint for them all."""
        longest = max(abs(dx), abs(dz))
        ends = [
            at + int(math.copysign(math.ceil(abs(d) / longest * _STRIDE_STEPS), d))
            for at, d in zip(spot, (dx, dz), strict=True)
        ]
        xs, zs = (range(min(pair), max(pair) + 1) for pair in zip(spot, ends, strict=True))
        low, high = self.footprint((xs[0], zs[0])), self.footprint((xs[-1], zs[-1]))
        return tuple(itertools.product(xs, zs)), Footprint(low.x0, low.z0, high.x1, high.z1, low.radius, _STRIDE_MARGIN)

    def footprint(self, spot: Spot) -> Footprint:
        if self._is_endless:
            return EVERYWHERE
        if isinstance(self._area, Circle):
            x, z, half = spot[0] / STEPS, spot[1] / STEPS, 0.5 / STEPS
            return Footprint(x - half, z - half, x + half, z + half, self._area.radius / self._chunk_size)
        x0, z0, x1, z1 = (edge / STEPS for edge in spot)
        inset = 1 / 256  # A rectangle leaves out what it only borders on.
        return Footprint(x0 + inset, z0 + inset, x1 - inset, z1 - inset, 0)


def adjoins(this: Spot, that: Spot) -> bool:
    return all(abs(a - b) <= 1 for a, b in zip(this, that, strict=True))
