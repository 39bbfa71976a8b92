"""Static Bullet bodies for the ground and the nodes near the bodies that a game names.

The ground comes in *tiles* that are read through `world.sample`. So a tile is small whatever the size of a chunk,
needs no decoder, and is the surface that the game's own code sees.
"""

import math
from typing import Any

import numpy as np
from msgspec import Struct
from panda3d import bullet, core

from streamer.engines.panda3d import shapes
from streamer.engines.panda3d.bodies import Body
from streamer.engines.panda3d.obstacles import Obstacles, cells
from streamer.engines.panda3d.stage import Stage
from streamer.errors import InvalidInputError
from streamer.model import channels, checks
from streamer.model.events import ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.grid import Array, Cell
from streamer.model.keys import NodeKey
from streamer.model.transforms import Vector
from streamer.runtime.world import AsyncWorld, World

_TILE_M, _MOST_SQUARES, _MOST_TILES = 16, 64, 4096
_MOST_RADIUS_M = 500
_SLACK_M = 2  # Colliders reach this much further than asked, and are chosen anew when a body has gone half of it.


class _Placed(Struct):
    path: core.NodePath
    position: Vector
    """In the world."""


class Colliders:
    """Keeps `physics`, a `BulletWorld`, solid around the bodies that it follows. On the game's thread.

    `channel` is the height raster, or None. `nodes` is the shape of a node with no `Collider` key: "mesh", "box",
    "hull" or None.
    """

    def __init__(
        self,
        stage: Stage,
        world: World | AsyncWorld,
        physics: bullet.BulletWorld,
        *,
        channel: str | None = "height",
        nodes: str | None = "mesh",
        friction: float = 0.8,
    ) -> None:
        if not isinstance(physics, bullet.BulletWorld):
            raise InvalidInputError(f"physics must be a BulletWorld, not {physics!r}")
        if nodes not in (*shapes.KINDS, None):
            raise InvalidInputError(f'nodes must be "mesh", "box", "hull" or None, not {nodes!r}')
        self._spacing, self._squares = 1.0, _TILE_M
        if channel is not None:
            if (raster := channels.find_raster(world.channels, channel)).bands != 1:
                raise InvalidInputError(f'colliders need a raster of one band, and "{channel}" has {raster.bands}')
            self._spacing = world.block_size / raster.samples
            self._squares = _tile_squares(channels.chunk_side(raster), self._spacing)
        self._stage, self._world, self._physics, self._channel = stage, world, physics, channel
        self._friction = checks.number(friction, "friction", 0)
        self._tile_m = self._squares * self._spacing
        self._obstacles = Obstacles(nodes)
        self._bodies: dict[int, Body] = {}
        self._chosen_at: dict[Body, tuple[float, float]] = {}
        self._placed: dict[Cell | NodeKey, _Placed] = {}
        self._solid_nodes: set[NodeKey] = set()
        self._heights: dict[Cell, Array] = {}
        self._owners: dict[Cell, Body] = {}
        """For each tile, a body whose window holds all of it."""
        self._stale: set[Cell] = set()
        self._unsure: set[Cell] = set()
        """Tiles with gaps that may yet turn out to be empty ground, once their owner's window is ready."""
        self._is_due = False
        self._origin = stage.origin
        if stage._origin is not None:
            stage._origin.before_moving.append(self._show_true_places)

    def follow(self, body: core.NodePath, radius: float = 8, *, keep_above: bool = True) -> None:
        """Keep the world loaded and solid within `radius` of a rigid body or a character controller.

        It is held still while its ground is not loaded. With `keep_above`, it is put on top whenever it sinks in.
        """
        kinds = bullet.BulletRigidBodyNode, bullet.BulletCharacterControllerNode
        if not (isinstance(body, core.NodePath) and body and isinstance(body.node(), kinds)):
            raise InvalidInputError(f"a body is the NodePath of a rigid body or a character controller, not {body!r}")
        most = min(_MOST_RADIUS_M, self._tile_m * math.sqrt(_MOST_TILES) / 2)
        followed = Body(body, self._physics, checks.number(radius, "radius", 1, max(most, 8)), keep_above)
        (x, _, z), world, reach = self._stage.to_world(body), self._world, followed.radius + 2 * _SLACK_M
        followed.watch(world, [self._channel] if self._channel else [], x, z, reach + self._tile_m + self._spacing)
        scenes = [name for name, each in world.channels.items() if isinstance(each, channels.Scene)]
        followed.watch(world, scenes, x, z, reach)
        self.unfollow(body)
        self._bodies[body.node().this] = followed

    def unfollow(self, body: core.NodePath) -> None:
        """Doing it twice is harmless. A body that is taken out of the scene is let go by itself."""
        if body and (followed := self._bodies.pop(body.node().this, None)) is not None:
            followed.close()
            self._chosen_at.pop(followed, None)
            self._is_due = True

    def is_held(self, body: core.NodePath) -> bool:
        """Whether the last `update` kept a followed body waiting for its ground."""
        followed = self._bodies.get(body.node().this)
        return followed is not None and followed.is_held

    def handle(self, event: Event) -> None:
        """Give it every event."""
        if type(event) is NodeLoaded:
            self._is_due |= self._obstacles.add(event)
        elif type(event) is NodeUnloaded:
            self._drop_node(event.key)
            self._obstacles.remove(event.key)
        elif isinstance(event, ChunkLoaded | ChunkUnloaded) and event.key.channel == self._channel:
            self._note_change(event)

    def update(self) -> None:
        """Call it every frame, after the events and the game's own moves, and before `do_physics`."""
        stage = self._stage
        if self._origin != stage.origin:  # They moved with it, but one that was placed far away was rounded.
            self._origin = stage.origin
            for placed in self._placed.values():
                placed.path.set_pos(stage.from_world(*placed.position))
        for body in [each for each in self._bodies.values() if not each.path.has_parent()]:
            self.unfollow(body.path)
        for body in self._bodies.values():
            x, _, z = stage.to_world(body.path)
            body.move_to(x, z)
            if math.dist((x, z), self._chosen_at.get(body, (math.inf, 0))) > _SLACK_M / 2:
                self._chosen_at[body], self._is_due = (x, z), True
        if self._is_due:
            self._choose()
        self._stale.update(cell for cell in self._unsure if self._owners[cell].is_ready)
        if self._stale:
            self._build_tiles()
        for body in self._bodies.values():
            self._guard(body)

    def close(self) -> None:
        """Let go of all bodies, and take all colliders out of the physics."""
        for body in list(self._bodies.values()):
            self.unfollow(body.path)
        self._choose()
        self._obstacles = Obstacles(None)
        if self._stage._origin is not None and self._show_true_places in self._stage._origin.before_moving:
            self._stage._origin.before_moving.remove(self._show_true_places)

    def _show_true_places(self) -> None:
        """A body's path lags up to a step behind Bullet, and moving the path would send the body back there."""
        self._physics.do_physics(0, 0)

    def _note_change(self, event: ChunkLoaded | ChunkUnloaded) -> None:
        # With no border, a chunk's far edges come from its neighbours.
        (x, z), size, side = event.chunk.origin, event.chunk.size + self._spacing / 2, self._tile_m
        left, near = (math.floor((each - self._spacing / 2) / side) for each in (x, z))
        right, far = (math.floor((each + size) / side) for each in (x, z))
        self._stale.update(cell for cell in self._heights if left <= cell[0] <= right and near <= cell[1] <= far)

    def _choose(self) -> None:
        tiles: dict[Cell, Body] = {}
        nodes: set[NodeKey] = set()
        for body, (x, z) in self._chosen_at.items():
            nodes.update(self._obstacles.near(x, z, reach := body.radius + _SLACK_M))
            tiles.update(dict.fromkeys(cells(x, z, reach, self._tile_m) if self._channel else (), body))
        for cell in self._heights.keys() - tiles.keys():
            self._remove(cell)
            del self._heights[cell]
        self._stale = (self._stale & tiles.keys()) | (tiles.keys() - self._heights.keys())
        self._owners, self._unsure = tiles, self._unsure & tiles.keys()
        for key in self._solid_nodes - nodes:
            self._drop_node(key)
        for key in sorted(nodes - self._solid_nodes):
            self._add_node(key)
        self._is_due = False

    def _build_tiles(self) -> None:
        """Those that have changed or are within a body's radius, or else one. A whole new row at once would show."""
        due = self._stale & self._heights.keys()
        for body in self._bodies.values():
            x, _, z = self._stage.to_world(body.path)
            due |= self._stale.intersection(cells(x, z, body.radius, self._tile_m))
        for cell in sorted(due) or [min(self._stale)]:
            self._stale.remove(cell)
            self._build_tile(cell)

    def _build_tile(self, cell: Cell) -> None:
        assert self._channel is not None
        # From just inside the tile: where a chunk meets empty ground, the two sides of the edge differ.
        steps = np.arange(self._squares + 1).clip(0.25, self._squares - 0.25)
        x, z = ((each * self._squares + steps) * self._spacing for each in cell)
        heights = self._world.sample(self._channel, x, z[:, None], method="nearest", max_level=0)
        before = self._heights.get(cell)
        self._unsure.discard(cell)
        if not self._owners[cell].is_ready and (is_missing := np.isnan(heights)).any():
            self._unsure.add(cell)
            heights = heights if before is None else np.where(is_missing, before, heights)
        self._heights[cell] = heights
        if before is None or not np.array_equal(before, heights, equal_nan=True):
            self._remove(cell)
            if (shape := shapes.of_heights(heights, self._spacing)) is not None:
                self._add(cell, self._channel, shape, (cell[0] * self._tile_m, 0, cell[1] * self._tile_m))

    def _add_node(self, key: NodeKey) -> None:
        self._solid_nodes.add(key)
        if (found := self._obstacles.take_shape(key)) is not None:
            pose = self._obstacles.by_key[key].pose
            (east, north, height), (x, y, z, w) = pose.position, pose.quaternion
            dx, dy, up = (turn := core.LQuaternion(w, x, y, z)).xform(found[1])
            self._add(key, key.name, found[0], (east + dx, height + up, north + dy), turn)

    def _drop_node(self, key: NodeKey) -> None:
        if key in self._solid_nodes:
            self._solid_nodes.remove(key)
            self._obstacles.drop_shape(key)
            self._remove(key)

    def _add(self, key: Cell | NodeKey, name: str, shape: Any, position: Vector, turn: Any = None) -> None:
        node = bullet.BulletRigidBodyNode(name)
        node.add_shape(shape)
        node.friction = self._friction
        node.set_python_tag("key", key if isinstance(key, NodeKey) else None)
        path = self._stage.parent.attach_new_node(node)
        path.set_pos_quat(self._stage.from_world(*position), turn or core.LQuaternion.ident_quat())
        self._physics.attach(node)
        self._placed[key] = _Placed(path, position)

    def _remove(self, key: Cell | NodeKey) -> None:
        if (placed := self._placed.pop(key, None)) is None:
            return
        self._physics.remove(placed.path.node())
        placed.path.detach_node()
        # What slept on it would hang in the air.
        x, _, z = placed.position
        reach = self._obstacles.by_key[key].reach if isinstance(key, NodeKey) else 1.5 * self._tile_m
        for body, place in self._chosen_at.items():
            if math.dist((x, z), place) < 2 * reach + body.radius + _SLACK_M:
                body.wake()

    def _guard(self, body: Body) -> None:
        stage = self._stage
        x, _, z = stage.to_world(body.path)
        east, height, north = stage.to_world(body.middle(stage.parent))
        ground = self._world.sample(self._channel, east, north, max_level=0) if self._channel else math.nan
        if body.has_outrun_its_ground(x, z) or (math.isnan(ground) and body.lacks_ground()):
            body.hold()
            return
        body.release()
        if body.keep_above and math.isfinite(ground):
            body.rest_on(stage.parent, height - ground)


def _tile_squares(chunk_side: int, spacing: float) -> int:
    """Squares along a tile's side. No tile lies in two chunks."""
    fitting = (count for count in range(1, _MOST_SQUARES + 1) if not chunk_side % count)
    return min(fitting, key=lambda count: abs(math.log(count * spacing / _TILE_M)))
