"""The shapes of windows, in metres on the ground plane."""

import math
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.grid import Array, Mask


class Circle(Struct, frozen=True):
    """All ground within `radius` of (x, z). A radius of `math.inf` covers all stored data."""

    x: float
    z: float
    radius: float

    def __post_init__(self) -> None:
        force_setattr(self, "x", checks.number(self.x, "x"))
        force_setattr(self, "z", checks.number(self.z, "z"))
        force_setattr(self, "radius", checks.number(self.radius, "radius", 0, math.inf))


class Rect(Struct, frozen=True):
    """The ground from (x0, z0) up to, but not including, (x1, z1)."""

    x0: float
    z0: float
    x1: float
    z1: float

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            force_setattr(self, name, checks.number(getattr(self, name), name))
        if self.x1 < self.x0 or self.z1 < self.z0:
            raise InvalidInputError(f"{self} is inside out: it needs x0 <= x1 and z0 <= z1")


Area: TypeAlias = Circle | Rect


class Region(Struct, frozen=True):
    """The samples that a generator is asked for. It returns them as a [z, x] array of (depth, width)."""

    sx: int
    sz: int
    width: int
    depth: int


def centre_of(area: Area) -> tuple[float, float]:
    if isinstance(area, Circle):
        return area.x, area.z
    return (area.x0 + area.x1) / 2, (area.z0 + area.z1) / 2


def moved(area: Area, x: float, z: float) -> Area:
    """The same shape, centred on (x, z)."""
    old_x, old_z = centre_of(area)
    if (x, z) == (old_x, old_z):
        return area
    if isinstance(area, Circle):
        return Circle(x, z, area.radius)
    dx, dz = x - old_x, z - old_z
    return Rect(area.x0 + dx, area.z0 + dz, area.x1 + dx, area.z1 + dz)


def contains(area: Area, x: Array, z: Array) -> Mask:
    inside: Mask
    if isinstance(area, Circle):
        inside = (x - area.x) ** 2 + (z - area.z) ** 2 <= area.radius * area.radius
    else:
        inside = (area.x0 <= x) & (x < area.x1) & (area.z0 <= z) & (z < area.z1)
    return inside
