"""The part of the scene graph that follows a world's events."""

from collections.abc import Iterator, Mapping

from panda3d import core

from streamer.engines.panda3d import meshes
from streamer.engines.panda3d.terrain import Borderless
from streamer.model import transforms
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.keys import ChunkKey, NodeKey
from streamer.model.nodes import Node
from streamer.model.transforms import Transform

_UNSCALED = (1.0, 1.0, 1.0)


class Stage:
    """Shows loaded chunks and nodes under `parent`, on the game's thread. `shown` has the `NodePath` of each key."""

    def __init__(self, parent: core.NodePath) -> None:
        self._parent = parent
        self._paths: dict[ChunkKey | NodeKey, core.NodePath] = {}
        self._poses: dict[NodeKey, Transform] = {}
        self._borderless: dict[ChunkKey, Borderless] = {}
        self.shown: Mapping[ChunkKey | NodeKey, core.NodePath] = self._paths

    def handle(self, event: Event) -> core.NodePath | None:
        """Give it every event. Returns the `NodePath` that the event added to the scene, if it added one."""
        match event:
            case ChunkLoaded(value=core.NodePath()):
                self._paths[event.key] = event.value.instance_to(self._parent)
                if isinstance(event.value, Borderless):
                    self._borderless[event.key] = event.value
                    self._stitch_around(event.key)
                event.value.get_bounds()  # Stale if it was shown before. Found now, they count against poll's budget.
                return self._paths[event.key]
            case NodeLoaded():
                self._paths[event.key] = self._place(event.node, event.asset)
                return self._paths[event.key]
            case ChunkUnloaded() if event.key in self._paths:
                self._paths.pop(event.key).detach_node()
                if self._borderless.pop(event.key, None) is not None and not event.replaced:
                    self._stitch_around(event.key)
                meshes.release_buffers(event.value)
            case NodeUnloaded() if event.key in self._paths:
                del self._poses[event.key]
                _take_down(self._paths.pop(event.key))
            case AssetUnloaded(value=core.NodePath()):
                meshes.release_buffers(event.value)
                for texture in event.value.find_all_textures():
                    texture.release_all()
            case AssetUnloaded(value=core.Texture()):
                event.value.release_all()
        return None

    def clear(self) -> None:
        """Take everything out of the scene, for when the world is closed and no unloads will come."""
        for path in filter(None, self._paths.values()):
            path.detach_node()
        self._paths.clear()
        self._poses.clear()
        self._borderless.clear()

    def _place(self, node: Node, asset: object) -> core.NodePath:
        # Scale goes on the model alone. Inherited, an uneven one would shear the children and a zero would lose them.
        whole = node.transform("panda3d")
        pose = self._poses[node.key] = Transform(whole.position, whole.quaternion, _UNSCALED)
        parent = self._parent
        if node.parent in self._poses:
            parent, pose = self._paths[node.parent], transforms.relative(self._poses[node.parent], pose)
        path = parent.attach_new_node(node.name)
        x, y, z, w = pose.quaternion
        path.set_pos_quat(pose.position, core.LQuaternion(w, x, y, z))
        if isinstance(asset, core.NodePath) and (volume := whole.scale[0] * whole.scale[1] * whole.scale[2]):
            holder = path.attach_new_node("model")
            holder.set_scale(whole.scale)
            if volume < 0:
                holder.set_attrib(core.CullFaceAttrib.make_reverse())
            asset.instance_to(holder)
        return path

    def _stitch_around(self, key: ChunkKey) -> None:
        for each in _square(key, -1):
            if (chunk := self._borderless.get(each)) is not None:
                _, right, far, corner = map(self._borderless.get, _square(each, 1))
                chunk.stitch(right, far, corner)


def _square(key: ChunkKey, step: int) -> Iterator[ChunkKey]:
    return (ChunkKey(key.channel, key.cx + dx, key.cz + dz) for dz in (0, step) for dx in (0, step))


def _take_down(path: core.NodePath) -> None:
    if path:  # The game may have removed it already.
        # Or a game that still holds the path would hold the shared model too.
        path.node().remove_all_children()
        path.detach_node()
