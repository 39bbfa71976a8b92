"""Chunks in the scene graph, for a `Stage`.

Each chunk is one `NodePath` whose own position says where it lies in the world. The stage subtracts its origin from
that position once `show` has returned, and puts it back before `hide`. So a chunk is as steady far out as at zero if
its position is exact in 32 bits (whole metres are), all below it is small, and nothing here moves it afterwards.
"""

from collections.abc import Iterator

from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.terrain import Borderless
from streamer.model.events import ChunkLoaded, ChunkUnloaded
from streamer.model.keys import ChunkKey


class Ground:
    """On the game's thread."""

    def __init__(self) -> None:
        self._borderless: dict[ChunkKey, Borderless] = {}

    def show(self, event: ChunkLoaded, parent: core.NodePath) -> core.NodePath | None:
        """Returns a new child of `parent`, or None if the chunk is nothing to draw."""
        if not isinstance(value := event.value, core.NodePath):
            return None
        path = value.instance_to(parent)
        if isinstance(value, Borderless):
            self._borderless[event.key] = value
            self._stitch_around(event.key)
        value.get_bounds()  # They may be stale. Found now, they count against poll's budget.
        return path

    def hide(self, event: ChunkUnloaded, path: core.NodePath) -> None:
        """`path` is what `show` returned."""
        path.detach_node()
        if self._borderless.pop(event.key, None) is not None and not event.replaced:
            self._stitch_around(event.key)
        meshes.release_buffers(event.value)

    def clear(self) -> None:
        """The stage has detached every path."""
        self._borderless.clear()

    def _stitch_around(self, key: ChunkKey) -> None:
        for each in _square(key, -1):
            if (chunk := self._borderless.get(each)) is not None:
                _, right, far, corner = map(self._borderless.get, _square(each, 1))
                chunk.stitch(right, far, corner)


def _square(key: ChunkKey, step: int) -> Iterator[ChunkKey]:
    return (ChunkKey(key.channel, key.cx + dx, key.cz + dz) for dz in (0, step) for dx in (0, step))
