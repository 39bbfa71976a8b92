"""`world.changes`: what the player does to the world."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError
from streamer.formats import scene_file
from streamer.formats.saves import NodeChange
from streamer.maps import edits
from streamer.maps.map import sample_origin
from streamer.model import channels, checks
from streamer.model.channels import Raster, Scene, Stored
from streamer.model.grid import Array
from streamer.model.keys import NodeKey
from streamer.model.nodes import Node
from streamer.runtime import threads
from streamer.runtime.save import Save
from streamer.runtime.session import Session
from streamer.sources.requests import Notice


class _Changes:
    """For the thread that polls. Each change shows as events, and is saved in the background within seconds."""

    def __init__(self, session: Session, save: Save) -> None:
        self._session = session
        self._channels = session.manifest.channels
        self._save = save

    def write_samples(self, channel: str, sx: int, sz: int, data: ArrayLike) -> None:
        """Write a [z, x] array with its first sample at (sx, sz). The samples around it still follow the world."""
        raster = channels.find_raster(self._channels, channel)
        (sx, sz), samples = sample_origin(raster, sx, sz), edits.as_samples(raster, data).copy()
        self._check_open()
        self._save.write_samples(raster, sx, sz, samples)
        self._notice_samples(raster, sx, sz, samples.shape[1], samples.shape[0])

    def write_block(self, channel: str, bx: int, bz: int, data: ArrayLike | bytes) -> None:
        stored = channels.find_stored(self._channels, channel)
        self._put(stored, bx, bz, edits.as_block(stored, data))

    def delete_block(self, channel: str, bx: int, bz: int) -> None:
        """Make a block unwritten, whatever the world has there."""
        self._put(channels.find_stored(self._channels, channel), bx, bz, None)

    def add_node(self, channel: str, spec: Mapping[str, Any]) -> NodeKey:
        """Add a node, and any children, as a scene file would give it."""
        scene = self._scene(channel)
        try:
            text = json.dumps({"AssetList": [spec]}, default=_plain).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"add_node: a node must be JSON: {error}") from None
        specs = scene_file.parse(text, "add_node")
        if not specs:
            raise InvalidInputError("add_node needs a node, not None")
        top = specs[0].name
        for each in specs:
            if self._exists(NodeKey(channel, each.name)):
                raise InvalidInputError(f'add_node: "{channel}" already has a node named "{each.name}"')
        changes = {each.name: NodeChange(True, top, text if each is specs[0] else None) for each in specs}
        if prefixes := tuple(f"{each.name}/" for each in specs if each.is_include):
            # What was done inside an earlier scene of the same name does not carry over.
            earlier = self._save.node_changes(channel).items()
            changes = {n: NodeChange() for n, old in earlier if n.startswith(prefixes) and not old.added_with} | changes
        self._change(scene, changes)
        return NodeKey(channel, top)

    def move_node(self, key: NodeKey, position: ArrayLike, rotation: ArrayLike | None = None) -> None:
        """Put a node at a place in the world. Descendants go with it, except those that were moved themselves."""
        scene, change = self._scene(_checked(key).channel), self._save.node_change(key.channel, key.name)
        if change is not None and change.hides and change.added_with is None:
            raise InvalidInputError(f'move_node: "{key.name}" was removed')
        spec = {"Name": key.name, "Position": position if position is not None else [], "Rotation": rotation}
        try:
            text = json.dumps({"AssetList": [spec]}, default=_plain).encode()
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"move_node: position and rotation must be numbers: {error}") from None
        (placed,) = scene_file.parse(text, "move_node")
        change = replace(change or NodeChange(), position=placed.transform.position)
        if rotation is not None:
            change = replace(change, rotation=(placed.rotation, placed.transform.quaternion))
        self._change(scene, {key.name: change})

    def remove_node(self, key: NodeKey) -> None:
        """Remove a node and its descendants, loaded or not."""
        self._change(self._scene(_checked(key).channel), {key.name: NodeChange(hides=True)})

    def _put(self, channel: Stored, bx: int, bz: int, block: Array | None) -> None:
        bx, bz = checks.whole(bx, "bx"), checks.whole(bz, "bz")
        self._check_open()
        self._save.write_block(channel, bx, bz, block)
        side = channel.samples if isinstance(channel, Raster) else 1
        self._notice_samples(channel, bx * side, bz * side, side, side)

    def _notice_samples(self, channel: Stored, sx: int, sz: int, width: int, depth: int) -> None:
        side, border = (
            (channels.chunk_side(channel), channel.border) if isinstance(channel, Raster) else (channel.chunk_blocks, 0)
        )
        x1, z1 = (-(-(end + border) // side) for end in (sx + width, sz + depth))
        self._notice(Notice([(channel.name, (sx - border) // side, (sz - border) // side, x1, z1)]))

    def _change(self, scene: Scene, changes: dict[str, NodeChange]) -> None:
        self._check_open()
        self._save.change_nodes(scene, changes)
        self._notice(Notice(scenes=[scene.name]))

    def _exists(self, key: NodeKey) -> bool:
        """As far as can be told without waiting."""
        change = self._save.node_change(key.channel, key.name)
        if change is None or not change.hides:
            return key in self._session.delivered.tickets and not self._is_under_removed(self._node(key))
        top = None if change.added_with is None else self._save.node_change(key.channel, change.added_with)
        standing: list[str | None] = []
        for each in scene_file.parse(top.spec, "an added node") if top and top.spec else ():
            own = self._save.node_change(key.channel, each.name)
            stands = own and own.added_with == change.added_with and (each.parent < 0 or standing[each.parent])
            standing.append(each.name if stands else None)
        return key.name in standing

    def _is_under_removed(self, node: Node) -> bool:
        """It is still loaded, but only until the next poll."""
        while node.parent is not None:
            change = self._save.node_change(node.parent.channel, node.parent.name)
            if change is not None and change.hides:
                return change.added_with is None
            node = self._node(node.parent)
        return False

    def _scene(self, name: str) -> Scene:
        if not isinstance(channel := channels.find(self._channels, name), Scene):
            raise InvalidInputError(f'channel "{name}" has no nodes: it is a {type(channel).__name__}, not a Scene')
        return channel

    def _check_open(self) -> None:
        self._session.check_open()

    def _notice(self, notice: Notice) -> None:
        self._session.views.last_change = self._session.command(notice)

    def _node(self, key: NodeKey) -> Node:
        node: Node = self._session.delivered.events[self._session.delivered.tickets[key]].node
        return node


class Changes(_Changes):
    def flush(self) -> None:
        """Wait until all earlier changes are safely on disk. If it raises, they are kept for the next attempt."""
        self._save.flush()


class AsyncChanges(_Changes):
    async def flush(self) -> None:
        """Wait until all earlier changes are safely on disk. If it raises, they are kept for the next attempt."""
        await threads.result_of(threads.start(self._save.flush))


def _checked(key: NodeKey) -> NodeKey:
    if not isinstance(key, NodeKey):
        raise InvalidInputError(f"a NodeKey is needed, not {key!r}")
    checks.text(key.name, "a node's name")
    return key


def _plain(value: object) -> object:
    """For arrays and the engines' own vectors."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, bytes):
        return [value[place] for place in range(len(value))]
    raise TypeError(f"a {type(value).__name__} cannot be saved")
