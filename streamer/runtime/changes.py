"""`world.changes`: what the player does to the world."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from streamer.core.messages import Changed
from streamer.errors import InvalidInputError
from streamer.files.storage.disk import Location, location_of
from streamer.formats import saves, scene_file
from streamer.formats.saves import Edit, NodeChange
from streamer.maps import assembly, edits
from streamer.maps.map import sample_origin
from streamer.model import areas, channels, checks, grid, limits
from streamer.model.areas import Area
from streamer.model.channels import Records, Scene
from streamer.model.grid import Array
from streamer.model.keys import NodeKey
from streamer.model.nodes import Node
from streamer.runtime import node_changes, threads
from streamer.runtime.session import Session
from streamer.runtime.undelivered import Undelivered
from streamer.runtime.window import checked_area
from streamer.saves import nodes
from streamer.saves.writer import Save

_RECENT = 1024


class _Changes:
    """For the thread that polls. Each change shows as events, and is on disk within two seconds.

    A call that makes a change waits only if changes have outrun the disk.
    """

    def __init__(self, session: Session, save: Save) -> None:
        self._session, self._save = session, save
        self._channels = session.manifest.channels
        self._undelivered = Undelivered(session)
        self._batch: list[Edit] | None = None
        self._batch_bytes = 0
        self._undos: list[Callable[[], object]] = []
        self._recent: dict[Any, tuple[int, Any]] = {}
        """What the save's tables may not have yet, each with the number of its change.

        By a name, the game's value. By a `NodeKey`, its `NodeChange`. By a `Scene`, nothing: it was reset then.
        """
        self._prune_at = _RECENT
        for number, data in save.unfolded:
            for edit in saves.decode_edits(data):
                self._remember(number, edit)
        save.unfolded = []

    @property
    def pending(self) -> bool:
        """Whether the events of some change are still to come."""
        self._session.catch_up()
        return self._session.is_changing()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Changes inside it are saved all or none. An exception undoes them, and no event shows them. It may nest."""
        self._session.check_open()
        if is_outermost := self._batch is None:
            self._undelivered.tidy()
        gathered = self._batch = self._batch if self._batch is not None else []
        edits_before, undos_before, bytes_before = len(gathered), len(self._undos), self._batch_bytes
        try:
            yield
            self._session.check_open()
        except BaseException:
            while len(self._undos) > undos_before:
                self._undos.pop()()
            del gathered[edits_before:]
            self._batch_bytes = bytes_before
            raise
        finally:
            if is_outermost:
                self._batch, self._undos, self._batch_bytes = None, [], 0
        if is_outermost and gathered:
            self._commit(gathered)

    def put(self, name: str, value: Any) -> None:
        """Keep some of the game's own state with the save: bytes, or anything that JSON can hold. None deletes it."""
        name, data = checks.text(name, "a name"), None
        if isinstance(value, bytes | bytearray | memoryview):
            data = b"b" + bytes(value)
        elif value is not None:
            try:
                data = b"j" + json.dumps(value, default=scene_file.plain).encode()
            except (TypeError, ValueError, RecursionError) as error:
                raise InvalidInputError(f'put: "{name}" must be bytes or JSON: {error}') from None
        self._make(saves.Put(name, data), len(data or b""))

    def get(self, name: str, default: Any = None) -> Any:
        """What was last `put` under that name, as JSON gives it back."""
        self._session.check_open()
        recent = self._recent.get(checks.text(name, "a name"))
        data = self._save.stored_value(name) if recent is None else recent[1]
        return default if data is None else data[1:] if data.startswith(b"b") else json.loads(data[1:])

    def write_samples(self, channel: str, sx: int, sz: int, data: ArrayLike, band: int | None = None) -> None:
        """Write a [z, x] array with its first sample at (sx, sz). Other samples and bands still follow the world."""
        raster = channels.find_raster(self._channels, channel)
        sx, sz = sample_origin(raster, sx, sz)
        if band is None:
            samples = edits.as_samples(raster, data)
        else:
            band, samples = checks.whole(band, "band", 0, raster.bands - 1), checks.fitted(data, raster.dtype, channel)
            if samples.ndim != 2:
                raise InvalidInputError(f'channel "{channel}": a band has shape (depth, width), found {samples.shape}')
        if samples.size:
            depth, width = samples.shape[:2]
            self._make(saves.WriteSamples(channel, sx, sz, width, depth, band, samples.tobytes()), samples.nbytes)

    def write_block(self, channel: str, bx: int, bz: int, data: ArrayLike | bytes) -> None:
        block = edits.as_block(channels.find_stored(self._channels, channel), data)
        self._make(saves.WriteBlock(channel, *_block(bx, bz), block.tobytes()), block.nbytes)

    def delete_block(self, channel: str, bx: int, bz: int) -> None:
        """Make a block unwritten, whatever the world has there."""
        self._make(saves.WriteBlock(channels.find_stored(self._channels, channel).name, *_block(bx, bz), None))

    def add_records(self, channel: str, bx: int, bz: int, records: ArrayLike | bytes) -> None:
        """They join the world's own records in that block, which still follow a patch."""
        if data := self._records(channel, records):
            self._make(saves.AddRecords(channel, *_block(bx, bz), data), len(data))

    def remove_records(self, channel: str, bx: int, bz: int, records: ArrayLike | bytes) -> None:
        """Remove from a block one equal record for each of these. The others still follow a patch."""
        if data := self._records(channel, records):
            self._make(saves.RemoveRecords(channel, *_block(bx, bz), data), len(data))

    def read_samples(self, channel: str, sx: int, sz: int, width: int, depth: int) -> Array:
        """Loaded ground, with every change so far. Raises `InvalidInputError` for ground that is not loaded."""
        raster = channels.find_raster(self._channels, channel)
        (sx, sz), side = sample_origin(raster, sx, sz), channels.chunk_side(raster)
        width, depth = checks.whole(width, "width", 0), checks.whole(depth, "depth", 0)
        self._prepare_to_read()
        pieces = []
        for cell in grid.cells_under(sx, sz, width, depth, side):
            (z, x), in_result = grid.overlap(cell, side, sx, sz, width, depth)
            rows, columns = (slice(span.start // raster.samples, -(-span.stop // raster.samples)) for span in (z, x))
            if (blocks := self._undelivered.read(raster, *cell, (rows, columns))) is not None:
                pieces.append((in_result, blocks.data[z, x]))
        samples = assembly.filled(raster, depth, width)
        for in_result, piece in pieces:
            samples[in_result] = piece
        return samples

    def read_block(self, channel: str, bx: int, bz: int) -> Array | None:
        """Like `read_samples`, for one block of either kind. None if it is unwritten, and nothing generates it."""
        stored, (bx, bz) = channels.find_stored(self._channels, channel), _block(bx, bz)
        (cx, column), (cz, row) = divmod(bx, stored.chunk_blocks), divmod(bz, stored.chunk_blocks)
        self._prepare_to_read()
        blocks = self._undelivered.read(stored, cx, cz, (slice(row, row + 1), slice(column, column + 1)))
        if blocks is not None and blocks.counts is None and self._session.is_generated(channel):
            blocks = replace(blocks, present=np.ones_like(blocks.present))
        block = blocks.block(column, row) if blocks else None
        return None if block is None else block.copy()

    def add_node(self, channel: str, spec: Mapping[str, Any]) -> NodeKey:
        """Add a node, and any children, as a scene file would give it."""
        scene, edit = self._scene(channel), node_changes.added(channel, spec)
        self._session.check_open()
        # What a reset has taken away is loaded until its events come.
        loaded = partial(self._loaded, channel) if scene not in self._recent or not self.pending else lambda name: None
        for name in edit.names:
            if node_changes.exists(NodeKey(channel, name), partial(self._change_of, scene), loaded):
                raise InvalidInputError(f'add_node: "{channel}" already has a node named "{name}"')
        self._make(edit, len(edit.spec))
        return NodeKey(channel, edit.names[0])

    def move_node(self, key: NodeKey, position: ArrayLike, rotation: ArrayLike | None = None) -> None:
        """Put a node at a place in the world. Descendants go with it, except those that were moved themselves."""
        spec = {"Position": [] if position is None else position} | ({} if rotation is None else {"Rotation": rotation})
        self._update("move_node", key, spec)

    def update_node(self, key: NodeKey, spec: Mapping[str, Any]) -> None:
        """Change some of a node's scene keys and properties. None removes one. The rest still follow a patch."""
        self._update("update_node", key, spec)

    def remove_node(self, key: NodeKey) -> None:
        """Remove a node and its descendants, loaded or not."""
        node = self._loaded(self._scene(_checked(key).channel).name, key.name)
        self._make(saves.ChangeNode(key.channel, key.name, NodeChange(hides=True, seen_at=_ground_of(node))))

    def reset(self, channel: str, area: Area | None = None) -> None:
        """Forget the changes to the blocks that an area touches, or to the nodes that stand in it, or to all."""
        kind = saves.ResetNodes if isinstance(channels.find(self._channels, channel), Scene) else saves.ResetGround
        self._make(kind(channel, areas.packed(None if area is None else checked_area(area))))

    def _update(self, call: str, key: NodeKey, spec: Mapping[str, Any]) -> None:
        scene = self._scene(_checked(key).channel)
        self._session.check_open()
        old, node = self._change_of(scene, key.name) or NodeChange(), self._loaded(key.channel, key.name)
        if old.hides and old.added_with is None:
            raise InvalidInputError(f'{call}: "{key.name}" was removed')
        change = node_changes.updated(call, key.name, spec, old.position or (node.position if node else None))
        self._make(saves.ChangeNode(key.channel, key.name, replace(change, seen_at=_ground_of(node))))

    def _make(self, edit: Edit, size_bytes: int = 0) -> None:
        self._session.check_open()
        channels.check_bytes("a change or a batch", self._batch_bytes + size_bytes, limits.CHANGE_BYTES)
        if self._batch is None:
            self._undelivered.tidy()
            self._remember(self._save.last + 1, edit)
            self._commit([edit])
        else:
            self._remember(self._save.last + 1, edit)
            self._batch.append(edit)
            self._batch_bytes += size_bytes

    def _commit(self, gathered: list[Edit]) -> None:
        data = saves.encode(gathered)
        self._session.views.last_change = self._session.command(Changed(self._save.append(data), data))
        if len(self._recent) > self._prune_at:
            self._recent = {key: each for key, each in self._recent.items() if each[0] > self._save.folded}
            self._prune_at = _RECENT + 2 * len(self._recent)
        self._session.catch_up()
        self._save.keep_pace()

    def _remember(self, number: int, edit: Edit) -> None:
        channel = None if isinstance(edit, saves.Put) else self._channels.get(edit.channel)
        if isinstance(edit, saves.Put):
            self._note(edit.name, number, edit.value)
        elif isinstance(edit, saves.NodeEdit) and isinstance(channel, Scene):
            self._remember_nodes(number, edit, channel)
        elif (
            isinstance(edit, saves.GroundEdit)
            and channel
            and not isinstance(channel, Scene)
            and number > self._save.last
        ):
            undo = self._undelivered.add(number, edit, channel)
            if self._batch is not None:
                self._undos.append(undo)

    def _remember_nodes(self, number: int, edit: saves.NodeEdit, scene: Scene) -> None:
        if isinstance(edit, saves.ResetNodes):  # Only the core can tell which nodes it concerns.
            for key in [key for key in self._recent if type(key) is NodeKey and key.channel == scene.name]:
                self._note(key, number, None)
            self._note(scene, number, None)
        elif isinstance(edit, saves.AddNodes):
            for name in edit.names:
                spec = edit.spec if name == edit.names[0] else None
                self._note(NodeKey(scene.name, name), number, NodeChange(True, edit.names[0], spec))
        else:
            self._note(
                NodeKey(scene.name, edit.name), number, nodes.merged(self._change_of(scene, edit.name), edit.change)
            )

    def _note(self, key: Any, number: int, value: Any) -> None:
        if self._batch is not None:
            old = self._recent.get(key)
            self._undos.append(
                partial(self._recent.pop, key) if old is None else partial(self._recent.update, {key: old})
            )
        self._recent[key] = number, value

    def _change_of(self, scene: Scene, name: str) -> NodeChange | None:
        """None also if a reset has made it uncertain."""
        recent, reset = self._recent.get(NodeKey(scene.name, name)), self._recent.get(scene)
        if recent is not None and (recent[0] > self._save.folded or reset is None):
            change: NodeChange | None = recent[1]
            return change
        return None if reset and reset[0] > self._save.folded else self._save.stored_change(scene.name, name)

    def _loaded(self, channel: str, name: str) -> Node | None:
        ticket = self._session.delivered.tickets.get(NodeKey(channel, name))
        return None if ticket is None else self._session.delivered.events[ticket].node

    def _prepare_to_read(self) -> None:
        self._session.check_open()
        if self._batch is None:
            self._undelivered.tidy()

    def _records(self, channel: str, records: ArrayLike | bytes) -> bytes:
        if not isinstance(stored := channels.find_stored(self._channels, channel), Records):
            raise InvalidInputError(f'channel "{channel}" has no records: it is a Raster')
        return edits.as_block(stored, records.reshape(1) if isinstance(records, np.void) else records).tobytes()

    def _scene(self, name: str) -> Scene:
        if not isinstance(channel := channels.find(self._channels, name), Scene):
            raise InvalidInputError(f'channel "{name}" has no nodes: it is a {type(channel).__name__}, not a Scene')
        return channel

    def _backup(self, folder: Location) -> Callable[[], None]:
        self._session.check_open()
        return partial(self._save.backup, location_of(folder).absolute())


class Changes(_Changes):
    def flush(self) -> None:
        """Wait until all earlier changes are safely on disk. If it raises, they are kept for the next attempt."""
        self._save.flush()

    def backup(self, folder: Location) -> None:
        """Flush, and copy the save to a folder, which then opens as one. A save that is there is replaced."""
        self._backup(folder)()


class AsyncChanges(_Changes):
    async def flush(self) -> None:
        """Wait until all earlier changes are safely on disk. If it raises, they are kept for the next attempt."""
        await threads.result_of(threads.start(self._save.flush))

    async def backup(self, folder: Location) -> None:
        """Flush, and copy the save to a folder, which then opens as one. A save that is there is replaced."""
        await threads.result_of(threads.start(self._backup(folder)), shield=True)


def _block(bx: int, bz: int) -> tuple[int, int]:
    return checks.whole(bx, "bx"), checks.whole(bz, "bz")


def _ground_of(node: Node | None) -> tuple[float, float] | None:
    return node.position[::2] if node else None


def _checked(key: NodeKey) -> NodeKey:
    if not isinstance(key, NodeKey):
        raise InvalidInputError(f"a NodeKey is needed, not {key!r}")
    if not checks.text(key.name, "a node's name"):
        raise InvalidInputError("a node's name cannot be empty")
    return key
