"""Positions, rotations and scales. Scenes use Unity's axes: left-handed, y up."""

import math
from typing import Literal, TypeAlias

from msgspec import Struct

from streamer.errors import InvalidInputError

Vector: TypeAlias = tuple[float, float, float]
Quaternion: TypeAlias = tuple[float, float, float, float]
Box: TypeAlias = tuple[float, float, float, float, float, float]
Axes: TypeAlias = Literal["unity", "gltf", "panda3d"]


class Transform(Struct, frozen=True, gc=False):
    """Scale, then rotate by `quaternion` (x, y, z, w), then move to `position`."""

    position: Vector
    quaternion: Quaternion
    scale: Vector


def from_euler(degrees: Vector) -> Quaternion:
    """Rotate about z, then x, then y."""
    x, y, z = math.radians(degrees[0]) / 2, math.radians(degrees[1]) / 2, math.radians(degrees[2]) / 2
    sx, cx, sy, cy, sz, cz = math.sin(x), math.cos(x), math.sin(y), math.cos(y), math.sin(z), math.cos(z)
    return (
        cy * sx * cz + sy * cx * sz,
        sy * cx * cz - cy * sx * sz,
        cy * cx * sz - sy * sx * cz,
        cy * cx * cz + sy * sx * sz,
    )


def to_euler(quaternion: Quaternion) -> Vector:
    x, y, z, w = quaternion
    # Half the sum and half the difference of the y and z angles stay exact when looking straight up or down,
    # where each angle alone does not.
    half_sum, half_difference = math.atan2(y + z, w - x), math.atan2(y - z, w + x)
    pitch = 2 * math.atan2(math.hypot(w + x, y - z), math.hypot(w - x, y + z)) - math.pi / 2
    return _degrees(pitch), _degrees(half_sum + half_difference), _degrees(half_sum - half_difference)


def apply(transform: Transform, point: Vector) -> Vector:
    (px, py, pz), (sx, sy, sz) = transform.position, transform.scale
    x, y, z = _rotate(transform.quaternion, (point[0] * sx, point[1] * sy, point[2] * sz))
    return px + x, py + y, pz + z


def apply_to_box(transform: Transform, box: Box) -> Box:
    """The smallest upright box around a transformed one."""
    corners = [apply(transform, (x, y, z)) for x in box[0::3] for y in box[1::3] for z in box[2::3]]
    xs, ys, zs = zip(*corners, strict=True)
    return min(xs), min(ys), min(zs), max(xs), max(ys), max(zs)


def combine(outer: Transform, inner: Transform) -> Transform:
    """`inner`, placed relative to `outer`. Scales multiply axis by axis, so nothing is ever sheared."""
    (ax, ay, az), (bx, by, bz) = outer.scale, inner.scale
    quaternion = _multiply(outer.quaternion, inner.quaternion)
    return Transform(apply(outer, inner.position), quaternion, (ax * bx, ay * by, az * bz))


def relative(outer: Transform, placed: Transform) -> Transform:
    """The `inner` for which `combine(outer, inner)` is `placed`."""
    x, y, z, w = outer.quaternion
    undo = (-x, -y, -z, w)
    (ox, oy, oz), (px, py, pz) = outer.position, placed.position
    offset = _rotate(undo, (px - ox, py - oy, pz - oz))
    quaternion = _multiply(undo, placed.quaternion)
    return Transform(_divide(offset, outer.scale), quaternion, _divide(placed.scale, outer.scale))


def in_axes(transform: Transform, axes: Axes) -> Transform:
    (px, py, pz), (x, y, z, w), (sx, sy, sz) = transform.position, transform.quaternion, transform.scale
    match axes:
        case "unity":
            return transform
        case "gltf":
            return Transform((-px, py, pz), (x, -y, -z, w), transform.scale)
        case "panda3d":
            return Transform((px, pz, py), (-x, -z, -y, w), (sx, sz, sy))
    raise InvalidInputError(f'axes must be "unity", "gltf" or "panda3d", not {axes!r}')


def _degrees(radians: float) -> float:
    return round(math.remainder(math.degrees(radians), 360), 10) + 0.0


def _multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    (ax, ay, az, aw), (bx, by, bz, bw) = a, b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def _rotate(quaternion: Quaternion, vector: Vector) -> Vector:
    (x, y, z, w), (vx, vy, vz) = quaternion, vector
    tx, ty, tz = 2 * (y * vz - z * vy), 2 * (z * vx - x * vz), 2 * (x * vy - y * vx)
    return vx + w * tx + y * tz - z * ty, vy + w * ty + z * tx - x * tz, vz + w * tz + x * ty - y * tx


def _divide(vector: Vector, scale: Vector) -> Vector:
    # A parent scaled to nothing flattens its children whatever we answer, so any finite answer will do.
    return vector[0] / (scale[0] or 1), vector[1] / (scale[1] or 1), vector[2] / (scale[2] or 1)
