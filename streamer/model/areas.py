"""The shapes of windows, in metres on the ground plane."""

import math
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, force_setattr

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
    """What a generator is asked for: a raster's samples, or the blocks of one chunk of records or of a scene."""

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


def packed(area: Area | None) -> tuple[float, ...]:
    return () if area is None else astuple(area)


def unpacked(numbers: tuple[float, ...]) -> Area:
    return Rect(*numbers) if len(numbers) == 4 else Circle(*numbers or (0, 0, math.inf))


def bounds_of(area: Area) -> tuple[float, float, float, float]:
    if isinstance(area, Circle):
        return area.x - area.radius, area.z - area.radius, area.x + area.radius, area.z + area.radius
    return area.x0, area.z0, area.x1, area.z1


def touches(area: Area, x0: Array, z0: Array, x1: Array, z1: Array) -> Mask:
    """Which of these rectangles, less their upper ends, have a point in it."""
    if isinstance(area, Circle):
        return contains(area, np.clip(area.x, x0, np.nextafter(x1, x0)), np.clip(area.z, z0, np.nextafter(z1, z0)))
    touched: Mask = (np.maximum(x0, area.x0) < np.minimum(x1, area.x1)) & (
        np.maximum(z0, area.z0) < np.minimum(z1, area.z1)
    )
    return touched


def contains(area: Area, x: Array, z: Array) -> Mask:
    inside: Mask
    if isinstance(area, Circle):
        inside = (x - area.x) ** 2 + (z - area.z) ** 2 <= area.radius * area.radius
    else:
        inside = (area.x0 <= x) & (x < area.x1) & (area.z0 <= z) & (z < area.z1)
    return inside
