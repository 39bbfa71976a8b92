"""A body that colliders are kept around: the ground that it needs, and what keeps it from falling through."""

import math

from panda3d import bullet, core

from streamer.model.areas import Rect
from streamer.model.keys import ChunkKey
from streamer.runtime.window import Window
from streamer.runtime.world import AsyncWorld, World

_PRIORITY = 100
_PLAIN = bullet.BulletSphereShape, bullet.BulletCapsuleShape, bullet.BulletBoxShape, bullet.BulletCylinderShape
_SUNK_SHARE, _TOUCH_M = 0.25, 0.005


class Body:
    """On the game's thread."""

    def __init__(self, path: core.NodePath, physics: bullet.BulletWorld, radius: float, keep_above: bool) -> None:
        self.path = core.NodePath(path)  # Its own, which the game's `remove_node` does not empty.
        self.radius = radius
        self.keep_above = keep_above
        self.is_ready = self.is_held = False
        self._node = path.node()
        self._physics = physics
        self._windows: list[Window] = []
        self._ready_at = math.inf, math.inf
        self._is_ball, self._halves = False, None
        if (shape := _only_shape(self._node)) is not None:
            self._is_ball, self._halves = isinstance(shape, bullet.BulletSphereShape), _half_extents(shape)
        self._motion: tuple[core.LVector3, ...] = ()

    def watch(self, world: World | AsyncWorld, channels: list[str], x: float, z: float, reach: float) -> None:
        if channels:
            area = Rect(x - reach, z - reach, x + reach, z + reach)
            self._windows.append(world.add_window(area, channels=channels, priority=_PRIORITY))

    def move_to(self, x: float, z: float) -> None:
        for window in self._windows:
            window.move_to(x, z)
        self.is_ready = all(window.ready for window in self._windows)
        if self.is_ready:
            self._ready_at = x, z

    def has_outrun_its_ground(self, x: float, z: float) -> bool:
        return math.dist((x, z), self._ready_at) > self.radius / 2

    def lacks_ground(self) -> bool:
        """Whether a chunk near it failed to load, or does not fit in memory."""
        return any(isinstance(each.key, ChunkKey | Window) for window in self._windows for each in window.failures)

    def hold(self) -> None:
        """Every frame, since the game may go on pushing it."""
        node = self._node
        if isinstance(node, bullet.BulletRigidBodyNode):
            if not self.is_held:
                motion = node.linear_factor, node.angular_factor, node.linear_velocity, node.angular_velocity
                self._motion = tuple(map(core.LVector3, motion))
            node.linear_factor = node.angular_factor = node.linear_velocity = node.angular_velocity = core.LVector3()
        elif not self.is_held:
            self._physics.remove(node)
        self.is_held = True

    def release(self) -> None:
        if not self.is_held:
            return
        node, self.is_held = self._node, False
        if isinstance(node, bullet.BulletRigidBodyNode):
            node.linear_factor, node.angular_factor, node.linear_velocity, node.angular_velocity = self._motion
            self.wake()
        elif self.path.has_parent():
            self._physics.attach(node)

    def wake(self) -> None:
        if isinstance(self._node, bullet.BulletRigidBodyNode):
            self._node.set_active(True)

    def middle(self, parent: core.NodePath) -> core.LPoint3:
        return parent.get_relative_point(self.path, self._bounds().center)

    def rest_on(self, parent: core.NodePath, depth: float) -> None:
        """Lift it if it has sunk into ground that lies `depth` under its middle. Bullet would leave it stuck there."""
        if depth >= (radius := self._bounds().radius):
            return
        least, is_exact = self._underside(parent)
        if depth > least * (1 - _SUNK_SHARE):
            return
        # Left touching, it keeps its speed and Bullet gives it its bounce. From higher, it would pass through.
        self.path.set_z(parent, self.path.get_z(parent) - depth + (least - _TOUCH_M if is_exact else radius))
        if not is_exact and isinstance(self._node, bullet.BulletRigidBodyNode):
            east, north, up = self._node.linear_velocity
            self._node.linear_velocity = core.LVector3(east, north, max(up, 0))
        self.wake()

    def _underside(self, parent: core.NodePath) -> tuple[float, bool]:
        """How far it reaches under its middle at the least, and whether that is exact."""
        if self._halves is None:
            return 0, False
        tilts = [abs(axis.z) for axis in self.path.get_mat(parent).get_upper_3().rows]
        up = max(range(3), key=tilts.__getitem__)
        if self._is_ball or tilts[up] > 0.999 * math.hypot(*tilts):
            return self._halves[up], True
        return min(self._halves), False

    def _bounds(self) -> core.BoundingSphere:
        is_rigid = isinstance(self._node, bullet.BulletRigidBodyNode)
        return (self._node if is_rigid else self._node.shape).get_shape_bounds()

    def close(self) -> None:
        self.release()
        for window in self._windows:
            window.close()


def _only_shape(node: core.PandaNode) -> bullet.BulletShape | None:
    """If it has just one, which is not turned and reaches equally far both ways along each axis."""
    if not isinstance(node, bullet.BulletRigidBodyNode):
        shape = node.shape
    elif len(node.shapes) == 1 and node.get_shape_mat(0).get_upper_3().almost_equal(core.LMatrix3.ident_mat()):
        shape = node.shapes[0]
    else:
        return None
    return shape if isinstance(shape, _PLAIN) else None


def _half_extents(shape: bullet.BulletShape) -> list[float]:
    """Panda3D tells neither a capsule's axis nor its scale, only the middle of the box around several shapes."""
    corner, pair = 2 * shape.get_shape_bounds().radius, bullet.BulletGhostNode()
    pair.add_shape(shape, core.TransformState.make_pos((corner, corner, corner)))
    pair.add_shape(bullet.BulletSphereShape(1e-4), core.TransformState.make_pos((-corner, -corner, -corner)))
    return [2 * each for each in pair.get_shape_bounds().center]
