"""A window's area, snapped to a lattice so that most frames change nothing.

A footprint covers the area at every position within one step. What it wants is a pure function of that step, so ground
that was paced once holds no surprises the second time. A window that keeps going one way takes a *stride* instead: one
footprint for the next few steps, since planning costs about the same for one step as for four.
"""

import itertools
import math
from collections import deque
from typing import TypeAlias

from streamer.model.areas import Area, Circle, Rect, centre_of
from streamer.model.footprints import EVERYWHERE, Footprint

_STEPS_PER_CHUNK = 4
_STRIDE_STEPS = 3
_RUN_UP_STEPS = 6  # More than any pacing covers.

Spot: TypeAlias = tuple[int, ...]
"""Where an area is on the lattice: a circle's centre, or a rectangle's edges."""


class Lattice:
    def __init__(self, area: Area, chunk_size: float, *, has_eye: bool = False) -> None:
        self._area = area
        self._home = centre_of(area)
        self._is_endless = isinstance(area, Circle) and math.isinf(area.radius)
        # An endless window wants the same from anywhere. Only its order changes, and sorting a world is not cheap.
        self._step = chunk_size * 2 if self._is_endless and not has_eye else chunk_size / _STEPS_PER_CHUNK
        self._trail: deque[Spot] = deque(maxlen=2 * _RUN_UP_STEPS + 1)  # On a diagonal, the axes take turns.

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

    def stride(self, spot: Spot, *, is_jump: bool) -> tuple[tuple[Spot, ...], Footprint] | None:
        """Note a step. If the window is under way, returns the spots that it should reach next, and their footprint."""
        trail = self._trail
        if type(self._area) is not Circle or self._is_endless:
            return None
        if is_jump or (
            len(trail) > 1 and (_turns_back(trail[0], trail[-1], spot) or _turns_back(trail[-2], trail[-1], spot))
        ):
            trail.clear()
        trail.append(spot)
        while len(trail) > 2 and _steps_between(trail[1], spot) >= _RUN_UP_STEPS:
            trail.popleft()
        if (longest := _steps_between(trail[0], spot)) < _RUN_UP_STEPS:
            return None
        heading = spot[0] - trail[0][0], spot[1] - trail[0][1]
        ends = (
            at + int(math.copysign(math.ceil(abs(d) / longest * _STRIDE_STEPS), d))
            for at, d in zip(spot, heading, strict=True)
        )
        xs, zs = (range(min(pair), max(pair) + 1) for pair in zip(spot, ends, strict=True))
        low, high = self.footprint((xs[0], zs[0])), self.footprint((xs[-1], zs[-1]))
        return tuple(itertools.product(xs, zs)), Footprint(low.x0, low.z0, high.x1, high.z1, low.radius)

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

    def eye(self, spot: Spot, footprint: Footprint) -> Footprint:
        """Where the centre of the area may be."""
        if self._is_endless or isinstance(self._area, Rect):
            x, z = (sum(spot[axis::2]) / len(spot) * 2 for axis in (0, 1))
            return Footprint(*(each * self._step for each in (x - 0.5, z - 0.5, x + 0.5, z + 0.5)))
        return footprint.grown(-footprint.radius)


def _steps_between(this: Spot, that: Spot) -> int:
    return max(abs(this[0] - that[0]), abs(this[1] - that[1]))


def _turns_back(start: Spot, corner: Spot, end: Spot) -> bool:
    return (end[0] - corner[0]) * (corner[0] - start[0]) + (end[1] - corner[1]) * (corner[1] - start[1]) < 0


def adjoins(this: Spot, that: Spot) -> bool:
    return all(-1 <= a - b <= 1 for a, b in zip(this, that, strict=True))
