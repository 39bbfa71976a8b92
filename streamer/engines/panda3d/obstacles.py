"""The loaded nodes that bodies can run into, by place, and the shapes that they share."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from msgspec import Struct
from panda3d import core

from streamer.engines.panda3d import playback, shapes
from streamer.model.events import NodeLoaded
from streamer.model.grid import Cell
from streamer.model.keys import NodeKey
from streamer.model.transforms import Transform

Square: TypeAlias = tuple[int, int, int]
"""Its side is `_SIDE_M` times two to the power of the last number. A node lies in four at most, however large."""

_SIDE_M = 8


class Obstacle(Struct, frozen=True):
    model: core.NodePath
    pose: Transform
    """In Panda3D's axes."""
    kind: str
    reach: float
    """Metres from its position, within which all of it lies."""
    squares: list[Square]


class Obstacles:
    """On the game's thread."""

    def __init__(self, default_kind: str | None) -> None:
        self.by_key: dict[NodeKey, Obstacle] = {}
        self._default_kind = default_kind
        self._by_square: dict[Square, set[NodeKey]] = {}
        self._sizes: set[int] = set()
        self._shapes: dict[Any, Any] = {}
        self._users: Counter[Any] = Counter()

    def add(self, event: NodeLoaded) -> bool:
        """Returns whether the node is solid."""
        model, node = event.asset, event.node
        if not isinstance(model, core.NodePath) or (kind := self._kind_of(event)) is None or not all(node.scale):
            return False
        if (bounds := model.get_bounds()).is_empty() or bounds.is_infinite():
            return False
        low, high = bounds.get_min(), bounds.get_max()
        reach = math.hypot(*(max(-a, b) for a, b in zip(low, high, strict=True))) * max(map(abs, node.scale))
        size, (x, _, z) = max(0, math.frexp(2 * reach / _SIDE_M)[1]), node.position
        squares = [(*cell, size) for cell in cells(x, z, reach, _SIDE_M * 2.0**size)]
        self.by_key[event.key] = Obstacle(model, node.transform("panda3d"), kind, reach, squares)
        self._sizes.add(size)
        for square in squares:
            self._by_square.setdefault(square, set()).add(event.key)
        return True

    def remove(self, key: NodeKey) -> None:
        if (obstacle := self.by_key.pop(key, None)) is not None:
            for square in obstacle.squares:
                self._by_square[square].remove(key)
                if not self._by_square[square]:
                    del self._by_square[square]

    def near(self, x: float, z: float, reach: float) -> Iterator[NodeKey]:
        for size in self._sizes:
            for cell in cells(x, z, reach, _SIDE_M * 2.0**size):
                yield from self._by_square.get((*cell, size), ())

    def take_shape(self, key: NodeKey) -> tuple[Any, core.LPoint3] | None:
        """As `shapes.of_model`. It is kept until each node that took it has dropped it."""
        obstacle = self.by_key[key]
        if (name := _shape_name(obstacle)) not in self._shapes:
            self._shapes[name] = shapes.of_model(obstacle.model, obstacle.pose.scale, obstacle.kind)
        self._users[name] += 1
        return self._shapes[name]  # type: ignore[no-any-return]

    def drop_shape(self, key: NodeKey) -> None:
        self._users[name := _shape_name(self.by_key[key])] -= 1
        if not self._users[name]:
            del self._users[name], self._shapes[name]

    def _kind_of(self, event: NodeLoaded) -> str | None:
        kind = playback.scene_key(event.node, "Collider") if event.node._properties_json else None
        if kind is False or kind in shapes.KINDS:
            return kind or None
        if kind is not None:
            playback.ignore(event.node, "Collider", kind, '"mesh", "box", "hull" or false')
        return self._default_kind


def cells(x: float, z: float, reach: float, side: float) -> Iterator[Cell]:
    """Of a grid: those that a square around (x, z) touches."""
    xs, zs = (range(math.floor((at - reach) / side), math.floor((at + reach) / side) + 1) for at in (x, z))
    return itertools.product(xs, zs)


def _shape_name(obstacle: Obstacle) -> Any:
    return id(obstacle.model), obstacle.pose.scale, obstacle.kind
