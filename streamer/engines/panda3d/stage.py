"""The part of the scene graph that follows a world's events."""

from collections.abc import Callable, Mapping
from typing import Any

from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.ground import Ground
from streamer.engines.panda3d.models import Lit
from streamer.model import transforms
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.keys import ChunkKey, NodeKey
from streamer.model.transforms import Transform

_UNSCALED = (1.0, 1.0, 1.0)
_ONE = core.LVecBase3(1, 1, 1)


class Stage:
    """Shows loaded chunks and nodes under `parent`, on the game's thread. `shown` has the `NodePath` of each key."""

    def __init__(self, parent: core.NodePath) -> None:
        self._parent = parent
        self._paths: dict[ChunkKey | NodeKey, core.NodePath] = {}
        self._poses: dict[NodeKey, Transform] = {}
        self._ground = Ground()
        self._lit: dict[NodeKey, core.NodePath] = {}
        self.shown: Mapping[ChunkKey | NodeKey, core.NodePath] = self._paths

    def handle(self, event: Event) -> core.NodePath | None:
        """Give it every event. Returns the `NodePath` that the event added to the scene, if it added one."""
        handler = _HANDLERS.get(type(event))
        return handler(self, event) if handler else None

    def clear(self) -> None:
        """Take everything out of the scene, for when the world is closed and no unloads will come."""
        for path in filter(None, self._paths.values()):
            path.detach_node()
        for holder in self._lit.values():
            holder.clear_light()
        self._lit.clear()
        self._paths.clear()
        self._poses.clear()
        self._ground.clear()

    def _show_chunk(self, event: ChunkLoaded) -> core.NodePath | None:
        if (path := self._ground.show(event, self._parent)) is not None:
            self._paths[event.key] = path
        return path

    def _hide_chunk(self, event: ChunkUnloaded) -> None:
        if (path := self._paths.pop(event.key, None)) is not None:
            self._ground.hide(event, path)

    def _show_node(self, event: NodeLoaded) -> core.NodePath:
        # Scale goes on the model alone. Inherited, an uneven one would shear the children and a zero would lose them.
        node, asset, parent = event.node, event.asset, self._parent
        pose = whole = self._poses[event.key] = node.transform("panda3d")
        if node.parent is not None and (above := self._poses.get(node.parent)) is not None:
            unscaled = Transform(above.position, above.quaternion, _UNSCALED)
            parent, pose = self._paths[node.parent], transforms.relative(unscaled, whole)
        path = self._paths[event.key] = parent.attach_new_node(event.key.name)
        x, y, z, w = pose.quaternion
        path.set_pos_quat_scale(core.LVecBase3(*pose.position), core.LQuaternion(w, x, y, z), _ONE)
        wide, deep, high = whole.scale
        if isinstance(asset, core.NodePath) and (volume := wide * deep * high):
            holder = path.attach_new_node("model")
            if whole.scale != _UNSCALED:
                holder.set_scale(wide, deep, high)
            if volume < 0:
                holder.set_attrib(core.CullFaceAttrib.make_reverse())
            instance = asset.instance_to(holder)
            if isinstance(asset, Lit):  # The priority overrules the model's own setting, whose lights stand nowhere.
                for light in instance.find_all_matches("**/+Light"):
                    holder.set_light(light, 1)
                self._lit[event.key] = holder
        return path

    def _hide_node(self, event: NodeUnloaded) -> None:
        if (path := self._paths.pop(event.key, None)) is None:
            return
        del self._poses[event.key]
        if self._lit and (holder := self._lit.pop(event.key, None)) is not None:
            holder.clear_light()  # A node lit from below it would never be freed.
        if path:  # The game may have removed it already.
            path.node().remove_all_children()  # Or a game that still holds the path would hold the shared model too.
            path.detach_node()

    def _release_asset(self, event: AssetUnloaded) -> None:
        if isinstance(event.value, core.NodePath):
            meshes.release_buffers(event.value)
            for texture in event.value.find_all_textures():
                texture.release_all()
        elif isinstance(event.value, core.Texture):
            event.value.release_all()


_HANDLERS: dict[type, Callable[[Stage, Any], core.NodePath | None]] = {
    ChunkLoaded: Stage._show_chunk,
    ChunkUnloaded: Stage._hide_chunk,
    NodeLoaded: Stage._show_node,
    NodeUnloaded: Stage._hide_node,
    AssetUnloaded: Stage._release_asset,
}
