"""A window's area, snapped to a lattice so that most frames change nothing.

A footprint covers the area at every position within one step. What it wants is a pure function of that step, so ground
that was paced once holds no surprises the second time.
"""

import math
from typing import TypeAlias

from streamer.model.areas import Area, Circle, Rect, centre_of
from streamer.model.footprints import EVERYWHERE, Footprint

_STEPS_PER_CHUNK = 4

Spot: TypeAlias = tuple[int, ...]
"""Where an area is on the lattice: a circle's centre, or a rectangle's edges."""


class Lattice:
    def __init__(self, area: Area, chunk_size: float) -> None:
        self._area = area
        self._home = centre_of(area)
        self._is_endless = isinstance(area, Circle) and math.isinf(area.radius)
        # An endless window wants the same from anywhere. Only its order changes, and sorting a world is not cheap.
        self._step = chunk_size * 2 if self._is_endless else chunk_size / _STEPS_PER_CHUNK

    def spot(self, x: float, z: float) -> Spot:
        """Runs on every `move_to`."""
        area, step = self._area, self._step
        if type(area) is not Rect:
            return math.floor(x / step + 0.5), math.floor(z / step + 0.5)
        dx, dz = x - self._home[0], z - self._home[1]
        # With a little tolerance, so that an edge that lies on a chunk's edge does not take in the next one.
        return (
            math.floor((area.x0 + dx) / step + 1e-9),
            math.floor((area.z0 + dz) / step + 1e-9),
            math.ceil((area.x1 + dx) / step - 1e-9),
            math.ceil((area.z1 + dz) / step - 1e-9),
        )

    def footprint(self, spot: Spot) -> Footprint:
        step = self._step
        if self._is_endless:
            return EVERYWHERE
        if isinstance(self._area, Circle):
            x, z = spot
            return Footprint((x - 0.5) * step, (z - 0.5) * step, (x + 0.5) * step, (z + 0.5) * step, self._area.radius)
        inset = 1 / 64  # A rectangle leaves out what it only borders on.
        x0, z0, x1, z1 = spot
        return Footprint((x0 + inset) * step, (z0 + inset) * step, (x1 - inset) * step, (z1 - inset) * step)


def adjoins(this: Spot, that: Spot) -> bool:
    return all(-1 <= a - b <= 1 for a, b in zip(this, that, strict=True))
