"""Checked against rotation matrices, which share no code with the quaternions under test."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streamer.model import transforms
from streamer.model.transforms import Transform

angles = st.tuples(*[st.floats(-360, 360)] * 3)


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


@given(angles, angles)
def test_relative_undoes_combine(first, second):
    outer = Transform((1, 2, 3), transforms.from_euler(first), (2, 3, 4))
    inner = Transform((-4, 5, 6), transforms.from_euler(second), (1, 0.5, 2))
    back = transforms.relative(outer, transforms.combine(outer, inner))
    assert np.allclose(back.position + back.quaternion + back.scale, inner.position + inner.quaternion + inner.scale)
