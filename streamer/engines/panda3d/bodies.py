"""A body that colliders are kept around: the ground that it needs, and what keeps it from falling through."""

import math

from panda3d import bullet, core

from streamer.model.areas import Rect
from streamer.model.keys import ChunkKey
from streamer.runtime.window import Window
from streamer.runtime.world import AsyncWorld, World

_PRIORITY = 100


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

    def middle(self, parent: core.NodePath) -> tuple[core.LPoint3, float]:
        """And the radius of a ball around all of it."""
        is_rigid = isinstance(self._node, bullet.BulletRigidBodyNode)
        bounds = (self._node if is_rigid else self._node.shape).get_shape_bounds()
        return parent.get_relative_point(self.path, bounds.center), bounds.radius

    def lift(self, parent: core.NodePath, metres: float) -> None:
        self.path.set_z(parent, self.path.get_z(parent) + metres)
        if isinstance(node := self._node, bullet.BulletRigidBodyNode):
            east, north, up = node.linear_velocity
            node.linear_velocity = core.LVector3(east, north, max(up, 0))
            self.wake()

    def close(self) -> None:
        self.release()
        for window in self._windows:
            window.close()
