"""The part of the scene graph that follows a world's events."""

from collections.abc import Callable, Mapping
from typing import Any

from panda3d import core

from streamer.engines.panda3d import meshes, playback
from streamer.engines.panda3d.assets import Sound
from streamer.engines.panda3d.ground import Ground
from streamer.engines.panda3d.models import Lit
from streamer.engines.panda3d.origin import STEP_M, Origin
from streamer.errors import InvalidInputError
from streamer.model import transforms
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.keys import ChunkKey, NodeKey
from streamer.model.nodes import Node
from streamer.model.transforms import Transform, Vector

KEY_TAG = "streamer key"

_PICKABLE = core.BitMask32.bit(29)
_UNSCALED = (1.0, 1.0, 1.0)
_ONE = core.LVecBase3(1, 1, 1)


class Stage:
    """Shows loaded chunks and nodes under `parent`, on the game's thread. `shown` has the `NodePath` of each key.

    With `floating_origin`, the scene's zero can follow the player. With `audio`, an `Audio3DManager`, a node whose
    asset is a sound plays it, and `sounds` has its `AudioSound`.
    """

    def __init__(self, parent: core.NodePath, *, floating_origin: bool = False, audio: Any = None) -> None:
        if audio is not None and not hasattr(audio, "attach_sound_to_object"):
            raise InvalidInputError(f"audio must be an Audio3DManager, not {audio!r}")
        self.parent = parent
        self._paths: dict[ChunkKey | NodeKey, core.NodePath] = {}
        self._poses: dict[NodeKey, Transform] = {}
        self._ground = Ground()
        self._origin = Origin(parent) if floating_origin else None
        self._homes: dict[ChunkKey, core.TransformState] = {}
        self._models: dict[NodeKey, core.NodePath] = {}
        self._lit: dict[NodeKey, core.NodePath] = {}
        self._actors: dict[NodeKey, Any] = {}
        self._audio = audio
        self._sounds: dict[NodeKey, core.AudioSound] = {}
        self._is_picked = False
        self.shown: Mapping[ChunkKey | NodeKey, core.NodePath] = self._paths
        self.sounds: Mapping[NodeKey, core.AudioSound] = self._sounds

    def handle(self, event: Event) -> core.NodePath | None:
        """Give it every event. Returns the `NodePath` that the event added to the scene, if it added one."""
        handler = _HANDLERS.get(type(event))
        return handler(self, event) if handler else None

    def clear(self) -> None:
        """Take everything out of the scene, for when the world is closed and no unloads will come."""
        for key, path in self._paths.items():
            if isinstance(key, NodeKey):
                self._stop(key)
            elif path and key in self._homes:
                path.set_transform(self._homes[key])
            if path:
                path.detach_node()
            if self._origin:
                self._origin.release(key)
        for each in self._paths, self._poses, self._homes, self._models, self._ground:
            each.clear()

    def actor(self, key: NodeKey) -> Any:
        """The `Actor` of a loaded node with an animated model. It is made when first needed, and ends with the node."""
        if (actor := self._actors.get(key)) is None:
            path, model = self._paths.get(key), self._models.get(key)
            if not path or model is None or not playback.is_animated(model):
                raise InvalidInputError(f"{key} has no Actor: it {'has no animated model' if path else 'is not shown'}")
            (holder := path.find("model")).node().remove_child(model.node())
            (actor := playback.make_actor(model)).reparent_to(holder)
            self._actors[key] = actor
            if key in self._lit:
                self._light(key, holder, actor)
        return actor

    @property
    def origin(self) -> tuple[float, float]:
        """The world's (x, z) at the scene's zero."""
        return (self._origin.x, self._origin.y) if self._origin else (0, 0)

    def to_world(self, where: Any) -> Vector:
        """The world's (x, y, z) of a `NodePath`, or of a point under `parent`."""
        x, y, height = where.get_pos(self.parent) if isinstance(where, core.NodePath) else where
        east, north = self.origin
        return x + east, height, y + north

    def from_world(self, x: float, y: float, z: float) -> core.LPoint3:
        """The point under `parent` for the world's (x, y, z)."""
        east, north = self.origin
        return core.LPoint3(x - east, z - north, y)

    def move_origin(self, x: float, z: float) -> None:
        """Put the scene's zero near the world's (x, z). All children of `parent` stay put in the world."""
        self._floating().move_to(x, z)

    def recenter(self, path: core.NodePath) -> bool:
        """Call it every frame. Moves the origin to `path` if that has strayed from it, and says whether it did."""
        origin, (x, _, z) = self._floating(), self.to_world(path)
        if has_strayed := max(abs(x - origin.x), abs(z - origin.y)) > STEP_M:
            origin.move_to(x, z)
        return has_strayed

    def _floating(self) -> Origin:
        if self._origin is None:
            raise InvalidInputError("this stage's origin is fixed; make it with Stage(parent, floating_origin=True)")
        return self._origin

    def _pick_mask(self) -> core.BitMask32:
        """The bit that nodes' meshes have and the ground's lack. A game that never picks never pays for it."""
        if not self._is_picked:
            self._is_picked = True
            for key in self._models:
                self._make_pickable(key)
        return _PICKABLE

    def _make_pickable(self, key: NodeKey) -> None:
        if (path := self._paths[key]) and (holder := path.find("model")):
            holder.set_python_tag(KEY_TAG, key)
            holder.set_collide_mask(_PICKABLE, _PICKABLE, core.GeomNode.get_class_type())

    def _show_chunk(self, event: ChunkLoaded) -> core.NodePath | None:
        if (path := self._ground.show(event, self.parent)) is not None:
            self._paths[event.key] = path
            if self._origin:
                self._homes[event.key], (x, y, height) = path.get_transform(), path.get_pos()
                anchor, x, y = self._origin.anchor(event.key, x, y)
                path.reparent_to(anchor)
                path.set_pos(x, y, height)
        return path

    def _hide_chunk(self, event: ChunkUnloaded) -> None:
        if (path := self._paths.pop(event.key, None)) is not None:
            if (home := self._homes.pop(event.key, None)) is not None:
                path.set_transform(home)  # The value may come back from the cache.
            self._ground.hide(event, path)
            if self._origin:
                self._origin.release(event.key)

    def _show_node(self, event: NodeLoaded) -> core.NodePath:
        # Scale goes on the model alone. Inherited, an uneven one would shear the children and a zero would lose them.
        key, node, asset, parent = event.key, event.node, event.asset, self.parent
        pose = whole = self._poses[key] = node.transform("panda3d")
        east, north, height = whole.position
        if node.parent is not None and (above := self._poses.get(node.parent)) is not None:
            unscaled = Transform(above.position, above.quaternion, _UNSCALED)
            parent, pose = self._paths[node.parent], transforms.relative(unscaled, whole)
            east, north, height = pose.position
        elif self._origin:
            parent, east, north = self._origin.anchor(key, east, north)
        path = self._paths[key] = parent.attach_new_node(key.name)
        x, y, z, w = pose.quaternion
        path.set_pos_quat_scale(core.LVecBase3(east, north, height), core.LQuaternion(w, x, y, z), _ONE)
        if isinstance(asset, core.NodePath):
            self._show_model(node, asset, path, whole.scale)
        elif self._audio is not None and isinstance(asset, Sound):
            self._sounds[key] = playback.start_sound(node, asset, path, self._audio)
        return path

    def _show_model(self, node: Node, model: core.NodePath, path: core.NodePath, scale: Vector) -> None:
        if not (volume := scale[0] * scale[1] * scale[2]):
            return
        key, holder = node.key, path.attach_new_node("model")
        if scale != _UNSCALED:
            holder.set_scale(*scale)
        if volume < 0:
            holder.set_attrib(core.CullFaceAttrib.make_reverse())
        instance, self._models[key] = model.instance_to(holder), model
        if isinstance(model, Lit):
            self._light(key, holder, instance)
        if self._is_picked:
            self._make_pickable(key)
        if node._properties_json and (clip := playback.clip_of(node, model)) is not None:
            playback.start_clip(node, self.actor(key), clip)

    def _light(self, key: NodeKey, holder: core.NodePath, model: core.NodePath) -> None:
        holder.clear_light()
        for light in model.find_all_matches("**/+Light"):
            holder.set_light(light, 1)  # The priority overrules the model's own setting, whose lights stand nowhere.
        self._lit[key] = holder

    def _hide_node(self, event: NodeUnloaded) -> None:
        if (path := self._paths.pop(key := event.key, None)) is None:
            return
        del self._poses[key]
        self._models.pop(key, None)
        if self._lit or self._actors or self._sounds:
            self._stop(key)
        if path:  # The game may have removed it already.
            path.node().remove_all_children()  # Or a game that still holds the path would hold the shared model too.
            path.detach_node()
        if self._origin:
            self._origin.release(key)

    def _stop(self, key: NodeKey) -> None:
        if (holder := self._lit.pop(key, None)) is not None:
            holder.clear_light()  # A node lit from below it would never be freed.
        if (actor := self._actors.pop(key, None)) is not None:
            actor.cleanup()
        if (sound := self._sounds.pop(key, None)) is not None:
            sound.stop()
            self._audio.detach_sound(sound)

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
