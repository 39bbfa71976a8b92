"""A saved game's folder: an editable map of its own, whose channels hold only what the player changed.

Each of the world's channels has the player's values, and beside them a mark on each sample that says whether it was
written or deleted. So a write never has to read the world, and it still means the same after the world is patched.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from streamer.errors import InvalidInputError, StreamerError, is_passing
from streamer.files.storage import disk, locks
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.folder import Folder
from streamer.formats import frames, manifest, saves
from streamer.formats.manifest import Manifest
from streamer.formats.saves import NodeChange
from streamer.maps import commits
from streamer.maps.edits import EditedStore
from streamer.maps.field_store import FieldStore
from streamer.maps.outcomes import checked
from streamer.model import grid
from streamer.model.channels import Raster, Scene, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell

_AUTOSAVE_S = 1.0


class Save:
    """The game's thread only queues changes. Whoever reads or flushes next applies them."""

    def __init__(self, location: Path, world: Manifest, cleanup: ExitStack) -> None:
        if disk.exists(location) and not disk.is_folder(location):
            raise InvalidInputError(f"{location} is a file; save= needs a folder")
        disk.make_folder(location)
        self._folder = Folder(location)
        files = Files(mounts.mounted(location, cleanup))
        self._fields = FieldStore(MountFiles(files, files.mounts()[0]))
        saves.manifest_for(
            world, self._fields.manifest(), str(location)
        )  # Before a lock file goes into a wrong folder.
        cleanup.enter_context(locks.exclusive(location / "save.lock", f"{location} is in use by another game"))
        commits.recover(self._folder, self._fields)
        self._manifest = saves.manifest_for(world, stored := self._fields.manifest(), str(location))
        if self._manifest != stored:
            self._folder.write(manifest.PATH, manifest.encode(self._manifest))
        self.nodes = {name: self._read_nodes(each) for name, each in world.channels.items() if isinstance(each, Scene)}
        """Changed only by the game's thread."""
        self.chunks = {n: self._marked(each) for n, each in world.channels.items() if not isinstance(each, Scene)}
        """Those with any change. Added to only by the game's thread."""
        self._queue: deque[Callable[[EditedStore], None]] = deque()
        self._edited = EditedStore(self._fields)
        self._lost: StreamerError | None = None
        self._lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._is_closed = False
        self._wanted, self._closing = threading.Event(), threading.Event()
        threading.Thread(target=self._autosave, name="streamer save", daemon=True).start()
        cleanup.callback(self._stop)

    def write_block(self, channel: Stored, bx: int, bz: int, block: Array | None) -> None:
        values, marks = saves.values_of(channel), saves.marks_of(channel)

        def write(edited: EditedStore) -> None:
            edited.write_block(values, bx, bz, block)
            edited.write_block(marks, bx, bz, np.array(saves.DELETED if block is None else saves.WRITTEN))

        self.chunks[channel.name].add((bx // channel.chunk_blocks, bz // channel.chunk_blocks))
        self._enqueue(write)

    def write_samples(self, channel: Raster, sx: int, sz: int, data: Array) -> None:
        values, (depth, width) = saves.values_of(channel), data.shape[:2]
        assert isinstance(values, Raster)

        def write(edited: EditedStore) -> None:
            edited.write_samples(values, sx, sz, data)
            edited.write_samples(saves.marks_of(channel), sx, sz, np.broadcast_to(saves.WRITTEN, (depth, width)))

        self.chunks[channel.name].update(grid.cells_under(sx, sz, width, depth, channel.samples * channel.chunk_blocks))
        self._enqueue(write)

    def change_nodes(self, channel: Scene, changes: dict[str, NodeChange]) -> None:
        blocks = self.nodes[channel.name]
        for cell in {saves.block_of(name) for name in changes}:
            # Replaced and never changed, so that readers need no lock.
            blocks[cell] = blocks.get(cell, {}) | {n: each for n, each in changes.items() if saves.block_of(n) == cell}
        changed = {cell: blocks[cell] for cell in map(saves.block_of, changes)}

        def write(edited: EditedStore) -> None:
            for cell, block in changed.items():
                edited.write_block(saves.nodes_of(channel), *cell, np.frombuffer(msgspec.msgpack.encode(block), "u1"))

        self._enqueue(write)

    def node_change(self, channel: str, name: str) -> NodeChange | None:
        return self.nodes[channel].get(saves.block_of(name), {}).get(name)

    def node_changes(self, channel: str) -> dict[str, NodeChange]:
        return {name: each for block in list(self.nodes[channel].values()) for name, each in block.items()}

    def saved(self, channel: Stored, chunks: list[Cell]) -> dict[Cell, tuple[Array, Blocks | StreamerError | None]]:
        saved: dict[Cell, tuple[Array, Blocks | StreamerError | None]] = {}
        chunks = [cell for cell in chunks if cell in self.chunks[channel.name]]
        with self.reading() as store:
            values = store.load(saves.values_of(channel), chunks)
            for cell, marks in store.load(saves.marks_of(channel), chunks).items():
                own = marks if isinstance(marks, StreamerError) else values.get(cell)
                if isinstance(own, Blocks):  # Copies, because the next change writes into these.
                    own = Blocks(own.present, own.data.copy(), own.counts)
                side = chunk_side(saves.marks_of(channel))
                saved[cell] = np.zeros((side, side)) if isinstance(marks, StreamerError) else marks.data.copy(), own
        return saved

    @contextmanager
    def reading(self) -> Iterator[EditedStore]:
        """With every change so far in it."""
        with self._lock:
            while self._queue:
                try:
                    self._queue[0](self._edited)
                except StreamerError as error:
                    if is_passing(error):
                        raise
                    self._lost = error
                self._queue.popleft()
            yield self._edited

    def flush(self) -> None:
        """If it raises, the changes are still here for the next one."""
        with self._flush_lock:
            # New changes gather on top while these go to disk, so a slow disk holds up no read.
            while not self._is_closed:
                with self.reading() as edited:
                    is_fresh = edited.base is self._fields
                    if is_fresh and edited.edits:
                        self._edited = EditedStore(edited)
                    frozen = self._edited.base
                if isinstance(frozen, EditedStore):
                    commits.recover(self._folder, self._fields)
                    if writes := commits.prepare(self._fields, frozen, self._manifest.channels):
                        commits.commit(self._folder, writes, None)
                        with suppress(StreamerError):  # The commit stands, and a later one can give the space back.
                            commits.tidy(self._folder, self._fields, writes)
                    with self._lock:
                        self._edited.base = self._fields
                if is_fresh:
                    break
            lost, self._lost = self._lost, None
        if lost is not None:
            raise lost

    def _enqueue(self, change: Callable[[EditedStore], None]) -> None:
        self._queue.append(change)
        self._wanted.set()

    def _autosave(self) -> None:
        while self._wanted.wait() and not self._closing.wait(_AUTOSAVE_S):
            self._wanted.clear()
            try:
                self.flush()
            except StreamerError as error:
                self._lost = self._lost if is_passing(error) else error
                self._wanted.set()

    def _stop(self) -> None:
        self._closing.set()
        self._wanted.set()
        with self._flush_lock:
            self._is_closed = True

    def _marked(self, channel: Stored) -> set[Cell]:
        side, cells = field_chunks(channel), set[Cell]()
        for (fx, fz), contents in self._fields.contents(saves.marks_of(channel), None).items():
            # Of a damaged field, all: each chunk will then report it.
            sizes = np.ones((side, side)) if isinstance(contents, StreamerError) else contents.chunk_bytes
            cells.update((fx * side + x, fz * side + z) for z, x in np.argwhere(sizes).tolist())
        return cells

    def _read_nodes(self, channel: Scene) -> dict[Cell, dict[str, NodeChange]]:
        blocks = checked(self._fields.load(saves.nodes_of(channel), saves.NODE_BLOCKS))
        what = f'{self._folder.name}: the nodes of "{channel.name}"'
        return {cell: frames.unpack(each.data.tobytes(), dict[str, NodeChange], what) for cell, each in blocks.items()}
