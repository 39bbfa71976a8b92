"""Chunks in the scene graph, for a `Stage`.

Each chunk is one `NodePath` whose own position says where it lies in the world. The stage subtracts its origin from
that position once `show` has returned, and puts it back before `hide`. So a chunk is as steady far out as at zero if
its position is exact in 32 bits (whole metres are), all below it is small, and nothing here moves it afterwards.
"""

from collections import defaultdict

from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.seams import Seams
from streamer.engines.panda3d.tiles import Tile
from streamer.model.events import ChunkLoaded, ChunkUnloaded


class Ground:
    """On the game's thread."""

    def __init__(self) -> None:
        self._seams: defaultdict[str, Seams] = defaultdict(Seams)

    def show(self, event: ChunkLoaded, parent: core.NodePath) -> core.NodePath | None:
        """Returns a new child of `parent`, or None if the chunk is nothing to draw."""
        key, value, seams = event.key, event.value, self._seams[event.key.channel]
        if isinstance(value, Tile) and value.is_as_decoded:
            seams.add((key.level, key.cx, key.cz), value)
        seams.mend()
        if not isinstance(value, core.NodePath):
            return None
        path = value.instance_to(parent)
        value.get_bounds()  # They may be stale. Found now, they count against poll's budget.
        return path

    def hide(self, event: ChunkUnloaded, path: core.NodePath) -> None:
        """`path` is what `show` returned."""
        path.detach_node()
        key, seams = event.key, self._seams[event.key.channel]
        seams.remove((key.level, key.cx, key.cz))
        if not event.replaced:  # Else its neighbours wait for what follows.
            seams.mend()
        meshes.release_buffers(event.value)

    def clear(self) -> None:
        """The stage has detached every path."""
        self._seams.clear()
