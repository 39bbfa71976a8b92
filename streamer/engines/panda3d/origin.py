"""A floating origin. Panda3D and Bullet count in 32 bits, so what is near the player must stay near their zero.

What a stage shows hangs under *anchors*, on a grid, and is placed from its anchor in 64 bits. The origin lies on the
same grid, so moving it moves only the anchors, and exactly: nothing drifts however often it moves.
"""

from collections.abc import Callable

from panda3d import core

from streamer.model import checks
from streamer.model.grid import Cell
from streamer.model.keys import ChunkKey, NodeKey

STEP_M = 512


class Origin:
    """On the game's thread. Its x and y are Panda3D's."""

    def __init__(self, parent: core.NodePath) -> None:
        self.x = self.y = 0
        self.before_moving: list[Callable[[], None]] = []
        self._parent = parent
        self._anchors: dict[Cell, core.NodePath] = {}
        self._cells: dict[ChunkKey | NodeKey, Cell] = {}

    def anchor(self, key: ChunkKey | NodeKey, x: float, y: float) -> tuple[core.NodePath, float, float]:
        """The parent for a thing at (x, y) in the world, and its place from there."""
        cell = self._cells[key] = _snapped(x), _snapped(y)
        if (anchor := self._anchors.get(cell)) is None:
            anchor = self._anchors[cell] = self._parent.attach_new_node("anchor")
            anchor.set_pos(cell[0] - self.x, cell[1] - self.y, 0)
        return anchor, x - cell[0], y - cell[1]

    def release(self, key: ChunkKey | NodeKey) -> None:
        """Once the thing is detached."""
        cell = self._cells.pop(key, None)
        if cell in self._anchors and not self._anchors[cell].get_num_children():
            self._anchors.pop(cell).detach_node()

    def move_to(self, x: float, z: float) -> None:
        x, y = _snapped(checks.number(x, "x")), _snapped(checks.number(z, "z"))
        if (x, y) == (self.x, self.y):
            return
        for call in self.before_moving:
            call()
        shift = core.LVector3(self.x - x, self.y - y, 0)
        self.x, self.y = x, y
        for child in self._parent.get_children():
            child.set_pos(child.get_pos() + shift)
        for cell, anchor in self._anchors.items():
            anchor.set_pos(cell[0] - x, cell[1] - y, 0)


def _snapped(metres: float) -> int:
    return round(metres / STEP_M) * STEP_M
