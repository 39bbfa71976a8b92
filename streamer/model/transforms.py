"""Positions, rotations and scales. Scenes use Unity's axes: left-handed, y up."""

import math
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.model.grid import Array

Vector: TypeAlias = tuple[float, float, float]
Quaternion: TypeAlias = tuple[float, float, float, float]
Box: TypeAlias = tuple[float, float, float, float, float, float]
Axes: TypeAlias = Literal["unity", "gltf", "panda3d"]

_AXES = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


class Transform(Struct, frozen=True, gc=False):
    """Scale, then rotate by `quaternion` (x, y, z, w), then move to `position`."""

    position: Vector
    quaternion: Quaternion
    scale: Vector


Frame: TypeAlias = tuple[Transform, ...]
"""A matrix as the product of at most two transforms, which keeps its shear. The second only turns and mirrors."""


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
    return place_box((transform,), box)


def combine(outer: Transform, inner: Transform) -> Transform:
    """`inner`, placed relative to `outer`: the product of their matrices.

    An uneven scale that is not along `inner`'s axes shears it, which a `Transform` cannot say. The shear is then left
    out: the position is exact, `inner` is turned as if the scale were even, and each of its axes is stretched by as
    much as the product stretches along that axis.
    """
    turn = _mirrored(inner.quaternion, outer.scale)
    (ax, ay, az), (bx, by, bz) = _along_axes(outer.scale, turn), inner.scale
    return Transform(apply(outer, inner.position), _multiply(outer.quaternion, turn), (ax * bx, ay * by, az * bz))


def relative(outer: Transform, placed: Transform) -> Transform:
    """The `inner` for which `combine(outer, inner)` is `placed`."""
    undo = _inverse(outer.quaternion)
    (ox, oy, oz), (px, py, pz) = outer.position, placed.position
    offset, turn = _rotate(undo, (px - ox, py - oy, pz - oz)), _multiply(undo, placed.quaternion)
    scale = _divide(placed.scale, _along_axes(outer.scale, turn))
    return Transform(_divide(offset, outer.scale), _mirrored(turn, outer.scale), scale)


def frame_inside(frame: Frame, transform: Transform) -> Frame:
    """The frame of what is placed relative to `transform`, which itself stands in `frame`."""
    if not frame:
        return (transform,)
    outer, inner = frame[0], place(frame[1:], transform)
    placed = combine(outer, inner)
    if _is_even(outer.scale):
        return (placed,)
    product = _matrix(outer.quaternion) * outer.scale @ (_matrix(inner.quaternion) * inner.scale)
    if np.abs(product - _matrix(placed.quaternion) * placed.scale).max() <= 1e-12 * np.abs(product).max():
        return (placed,)
    # Any matrix is a turn, a stretch and another turn. The mirroring is taken out first, so that it keeps its axes.
    signs = _signs(placed.scale)
    left, stretch, right = np.linalg.svd(product * signs)
    left[:, 2] *= np.linalg.det(left)
    right[2] *= np.linalg.det(right)
    return Transform(placed.position, _quaternion(left), tuple(stretch.tolist())), Transform(
        (0, 0, 0), _quaternion(right), signs
    )


def place(frame: Frame, transform: Transform) -> Transform:
    for outer in reversed(frame):
        transform = combine(outer, transform)
    return transform


def place_box(frame: Frame, box: Box) -> Box:
    """The smallest upright box around a transformed one."""
    corners = [(x, y, z) for x in box[0::3] for y in box[1::3] for z in box[2::3]]
    for outer in reversed(frame):
        corners = [apply(outer, corner) for corner in corners]
    xs, ys, zs = zip(*corners, strict=True)
    return min(xs), min(ys), min(zs), max(xs), max(ys), max(zs)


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


def _signs(scale: Vector) -> Vector:
    return math.copysign(1, scale[0]), math.copysign(1, scale[1]), math.copysign(1, scale[2])


def _is_even(scale: Vector) -> bool:
    return abs(scale[0]) == abs(scale[1]) == abs(scale[2])


def _mirrored(quaternion: Quaternion, scale: Vector) -> Quaternion:
    """A turn as it looks in the mirrors that a scale's negative numbers are."""
    if min(scale) > 0:
        return quaternion
    (x, y, z, w), (sx, sy, sz) = quaternion, _signs(scale)
    return x * sy * sz, y * sx * sz, z * sx * sy, w


def _along_axes(scale: Vector, turn: Quaternion) -> Vector:
    """How much a scale stretches along each of the turned axes. The signs stay where they are."""
    if _is_even(scale):
        return scale
    (sx, sy, sz), axes = map(abs, scale), (_rotate(turn, axis) for axis in _AXES)
    a, b, c = (sx * x * x + sy * y * y + sz * z * z for x, y, z in axes)
    return math.copysign(a, scale[0]), math.copysign(b, scale[1]), math.copysign(c, scale[2])


def _matrix(quaternion: Quaternion) -> Array:
    return np.array([_rotate(quaternion, axis) for axis in _AXES]).T


def _quaternion(matrix: Array) -> Quaternion:
    """Each row of the table is the answer times one of its own components, so the longest row is the most exact."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix.tolist()
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    length, (x, y, z, w) = max((math.hypot(*row), row) for row in rows)
    return x / length, y / length, z / length, w / length


def _inverse(quaternion: Quaternion) -> Quaternion:
    x, y, z, w = quaternion
    return -x, -y, -z, w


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
