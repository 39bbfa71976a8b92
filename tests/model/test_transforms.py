"""Checked against rotation matrices, which share no code with the quaternions under test."""

import functools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streamer.model import transforms
from streamer.model.transforms import Transform

angles = st.tuples(*[st.floats(-360, 360)] * 3)
quarter_turns = st.tuples(*[st.sampled_from([0, 90, 180, 270])] * 3)
scales = st.tuples(*[st.sampled_from([1, -1, 0.5, -2, 3, 0])] * 3)
mirrors = st.tuples(*[st.sampled_from([2, -2])] * 3)


def euler_matrix(degrees):
    (cx, cy, cz), (sx, sy, sz) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    return about_y @ about_x @ np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])


def matrix(quaternion):
    *axis, w = quaternion
    cross = np.cross(np.eye(3), axis)
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


@given(angles)
@example((90, 30, 10))
@example((-90, 30, 10))
def test_euler_angles_apply_z_then_x_then_y_and_come_back(degrees):
    quaternion = transforms.from_euler(degrees)
    assert np.allclose(matrix(quaternion), euler_matrix(degrees))
    assert np.allclose(euler_matrix(transforms.to_euler(quaternion)), euler_matrix(degrees))


@pytest.mark.parametrize(("axes", "change"), [("gltf", np.diag([-1, 1, 1])), ("panda3d", np.eye(3)[[0, 2, 1]])])
@given(angles)
def test_other_axes_put_a_point_in_the_same_place(axes, change, degrees):
    def place(transform, point):
        return matrix(transform.quaternion) @ (point * transform.scale) + transform.position

    unity, point = Transform((1, 2, 3), transforms.from_euler(degrees), (2, 3, 4)), np.array([5, 6, 7])
    assert np.allclose(place(transforms.in_axes(unity, axes), change @ point), change @ place(unity, point))


def full_matrix(transform):
    return np.vstack(
        [np.column_stack([matrix(transform.quaternion) * transform.scale, transform.position]), [0, 0, 0, 1]]
    )


def turned(degrees, scale=(1, 1, 1)):
    return Transform((1, 2, 3), transforms.from_euler(degrees), scale)


@given(angles, st.one_of(st.tuples(scales, quarter_turns), st.tuples(mirrors, angles)), scales)
@example((0, 0, 0), ((3, -1, 3), (0, 40, 0)), (1, 2, 3))
def test_a_product_without_shear_is_met_exactly(degrees, unsheared, scale):
    outer, inner = turned(degrees, unsheared[0]), turned(unsheared[1], scale)
    assert np.allclose(full_matrix(transforms.combine(outer, inner)), full_matrix(outer) @ full_matrix(inner))


@given(angles, angles)
def test_a_sheared_product_keeps_its_position_and_the_nearest_rotation(first, second):
    outer, inner = turned(first, (3, 1, 2)), turned(second)
    product, placed = full_matrix(outer) @ full_matrix(inner), transforms.combine(outer, inner)
    left, _, right = np.linalg.svd(product[:3, :3])
    assert np.allclose(placed.position, product[:3, 3]) and np.allclose(matrix(placed.quaternion), left @ right)
    assert np.allclose(placed.scale, np.diag((left @ right).T @ product[:3, :3]))


@given(st.lists(st.builds(turned, angles, scales), min_size=1, max_size=4))
def test_a_frame_keeps_the_shear_of_any_number_of_transforms(chain):
    frame = functools.reduce(transforms.frame_inside, chain, ())
    product, kept = (functools.reduce(np.matmul, map(full_matrix, each)) for each in (chain, frame))
    assert len(frame) <= 2 and np.allclose(kept, product)


@given(angles, angles, scales.filter(all))
def test_relative_undoes_combine(first, second, scale):
    outer = turned(first, scale)
    inner = Transform((-4, 5, 6), transforms.from_euler(second), (1, 0.5, 2))
    back = transforms.relative(outer, transforms.combine(outer, inner))
    assert np.allclose(back.position + back.quaternion + back.scale, inner.position + inner.quaternion + inner.scale)
