"""What plays while its node is loaded: a model's clip, or a sound."""

import logging
import reprlib
from typing import Any

from panda3d import core

from streamer.engines.panda3d.assets import Sound
from streamer.model.nodes import Node

_log = logging.getLogger("streamer")


def scene_key(node: Node, name: str) -> Any:
    """In any letter case, like the scene format's own keys. None if it is absent."""
    return next((value for key, value in node.properties.items() if key.lower() == name.lower()), None)


def ignore(node: Node, name: str, value: Any, needed: str) -> None:
    """Older scenes may use the name for something else, so this is no error."""
    _log.warning('node "%s": %s must be %s, so %s is ignored', node.name, name, needed, reprlib.repr(value))


def is_animated(model: core.NodePath) -> bool:
    return bool(model.find("**/+Character"))


def make_actor(model: core.NodePath) -> Any:
    """It has its own joints and posed vertices. The meshes, textures and clips stay the model's."""
    from direct.actor.Actor import Actor  # Slow to import, and many games have none.

    return Actor(core.NodePath(model))


def clip_of(node: Node, model: core.NodePath) -> str | None:
    """The clip that the node asks for, if its model has it."""
    if (clip := scene_key(node, "Animation")) is None:
        return None
    clips = [each.node().get_bundle().name for each in model.find_all_matches("**/+AnimBundleNode")]
    if clip in clips and is_animated(model):
        return str(clip)
    ignore(node, "Animation", clip, f"one of the clips of {node.source} ({', '.join(sorted(clips)) or 'it has none'})")
    return None


def start_clip(node: Node, actor: Any, clip: str) -> None:
    actor.set_play_rate(_number(node, "PlayRate", 1), clip)
    (actor.loop if _loops(node) else actor.play)(clip)


def start_sound(node: Node, asset: Sound, path: core.NodePath, audio: Any) -> core.AudioSound:
    """`audio` is an `Audio3DManager`."""
    sound = audio.audio_manager.get_sound(asset.source(), True)
    sound.set_loop(_loops(node))
    sound.set_volume(_number(node, "Volume", 1))
    sound.set_play_rate(_number(node, "PlayRate", 1))
    sound.set_3d_min_distance(_number(node, "MinDistance", 1))
    sound.set_3d_attributes(*path.get_pos(audio.root), 0, 0, 0)  # Or it would begin at the scene's zero.
    audio.attach_sound_to_object(sound, path)
    sound.play()
    return sound


def _loops(node: Node) -> bool:
    if not isinstance(value := scene_key(node, "Loop"), bool | None):
        ignore(node, "Loop", value, "true or false")
    return value is not False


def _number(node: Node, name: str, default: float) -> float:
    value = scene_key(node, name)
    if type(value) in (int, float) and 0 <= value <= 1e6:
        return float(value)
    if value is not None:
        ignore(node, name, value, "a number from 0 to 1,000,000")
    return default
