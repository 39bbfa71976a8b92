"""The editable map."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.files.storage import disk, locks
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.folder import Folder
from streamer.formats import built, field, manifest
from streamer.formats.history import Head, Step, encode_head
from streamer.maps import checkouts, commits, edits, history, private, steps
from streamer.maps.commits import FieldWrite
from streamer.maps.field_store import FieldStore
from streamer.maps.map import Map, sample_origin, written_blocks
from streamer.model import channels as channel_model
from streamer.model import checks, grid, interpolation, limits
from streamer.model.channels import Channel, Raster, Records, Scene, Stored
from streamer.model.grid import Array, Cell, Mask

_Action: TypeAlias = Literal["commit", "undo", "redo"]


class Editor(Map):
    """A map that can be changed, by one thread of one editor at a time.

    Changes stay in memory, where this editor's own reads see them, until `commit`. Leaving `with` commits; leaving
    it by an exception rolls back. Changes lie over whatever is on disk at the time, so git may replace files meanwhile.
    """

    def __init__(self, folder: Folder, cleanup: ExitStack) -> None:
        """`cleanup` holds the editor's lock."""
        self._folder, self._location = folder, Path(folder.name)
        self._lock = cleanup.enter_context(cleanup.pop_all())
        self._has_lock = True
        self._records_steps = True
        self._unconfirmed: tuple[_Action, Head | None] | None = None
        """A write that raised. If only its last sync failed, it stands, though a power cut could take it back."""
        self._history = history.History(self._location)
        files = Files(mounts.mounted(folder.name, cleanup))
        self._fields = FieldStore(MountFiles(files, files.mounts()[0]))
        commits.recover(folder, self._fields)
        super().__init__(files, cleanup)
        self._committed_manifest = self._manifest
        self._added: dict[str, Channel] = {}
        self._store = self._edited = edits.EditedStore(self._fields)

    def add_channel(self, channel: Channel) -> None:
        self._check_open()
        self._refresh()
        self._manifest = manifest.make(self.block_size, [*self._manifest.channels.values(), channel])
        self._added[channel.name] = channel

    def write_block(self, channel: str, bx: int, bz: int, data: ArrayLike | bytes) -> None:
        """Replace one block: a raster's (samples, samples), or any number of records."""
        stored = channel_model.find_stored(self._channels_with(channel), channel)
        self._edited.write_block(stored, checks.whole(bx, "bx"), checks.whole(bz, "bz"), edits.as_block(stored, data))

    def delete_block(self, channel: str, bx: int, bz: int) -> None:
        """Make a block unwritten again. It is no error if it already is."""
        stored = channel_model.find_stored(self._channels_with(channel), channel)
        self._edited.write_block(stored, checks.whole(bx, "bx"), checks.whole(bz, "bz"), None)

    def write_samples(self, channel: str, sx: int, sz: int, data: ArrayLike) -> None:
        """Write a [z, x] array with its first sample at (sx, sz). It need not line up with blocks."""
        raster = channel_model.find_raster(self._channels_with(channel), channel)
        self._edited.write_samples(raster, *sample_origin(raster, sx, sz), edits.as_samples(raster, data))

    def add_records(self, channel: str, x: ArrayLike, z: ArrayLike, records: ArrayLike | bytes) -> None:
        """Add each record to the block under its (x, z), after those that are there. One point may serve for all."""
        stored = channel_model.find_stored(self._channels_with(channel), channel)
        if not isinstance(stored, Records):
            raise InvalidInputError(f'channel "{channel}" has no records: it is a Raster; use write_samples')
        added, (xs, zs) = edits.as_records(stored, records), checks.points(x, z)
        if xs.shape not in ((), added.shape):
            raise InvalidInputError(f"{len(added):,} records need as many x and z, not an array of shape {xs.shape}")
        blocks = interpolation.squares_at(np.array([xs, zs]).reshape(2, -1), self.block_size)
        if np.abs(blocks).max(initial=0) > limits.BLOCK_COORDINATE:
            raise InvalidInputError(f"x and z must lie within {limits.BLOCK_COORDINATE:,} blocks of the origin")
        bx, bz = np.broadcast_to(blocks.astype(np.int64), (2, len(added)))
        self._edited.add_records(stored, bx, bz, added)

    def commit(self, label: str = "") -> None:
        """Put all changes on disk as one undo step, or none. If it raises, they are here to be committed again."""
        self._check_open()
        checks.text(label, "label")
        with self._turn():
            if self._has_changes():
                self._commit(label)
            self._unconfirmed = None

    def rollback(self) -> None:
        """Forget all changes since the last commit."""
        self._manifest = self._committed_manifest
        self._added.clear()
        self._edited.edits.clear()

    def undo(self) -> bool:
        """Take back the last commit, on disk and all or nothing. False if there is none to take back.

        Raises `InvalidInputError`, and changes nothing, while there are uncommitted changes or if a block of that
        commit has since been changed from elsewhere.
        """
        return self._replay("undo")

    def redo(self) -> bool:
        """Make the last undone commit again. False if there is none, as after a new commit. Refuses as `undo` does."""
        return self._replay("redo")

    def close(self) -> None:
        """Commit, and let the next editor in. To discard the changes instead, call `rollback` first.

        If the commit raises, the editor stays open with its changes.
        """
        try:
            if self._cleanup is not None:
                self.commit()
        finally:
            if not self._has_changes():
                super().close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self.close()
            else:
                self.rollback()
                super().close()
        finally:
            # After a failed commit the caller may try again or may never come back, so keep the changes but no lock.
            self._has_lock = False
            self._lock.close()

    def _refresh(self) -> None:
        """Git may have replaced world.json. Channels with uncommitted changes stay as this editor knows them."""
        if self._cleanup is not None:
            self._committed_manifest = stored = self._mounted.require_manifest()
            own = {name: self._manifest.channels[name] for name in (*self._added, *self._edited.edits)}
            self._manifest = manifest.make(stored.block_size, {**stored.channels, **own}.values())

    def _has_changes(self) -> bool:
        return bool(self._added or self._edited.edits)

    def _commit(self, label: str) -> None:
        self._refresh()
        new_manifest = self._manifest_to_commit()
        writes = commits.prepare(self._fields, self._edited, self._manifest.channels)
        if writes or new_manifest:
            checkouts.require_checked_out(self._location, writes)
            self._write("commit", writes, new_manifest, self._stage_step(label, writes, new_manifest))
        if new_manifest:
            self._committed_manifest = manifest.decode(new_manifest, manifest.PATH)
        self.rollback()

    def _manifest_to_commit(self) -> bytes | None:
        """The world.json on disk with this editor's new channels, or None if it lacks none."""
        stored = self._committed_manifest
        for name in (*self._added, *self._edited.edits):
            ours = self._manifest.channels[name]
            if not _is_stored_alike(ours, stored.channels.get(name, self._added.get(name))):
                raise InvalidInputError(
                    f'{self._location}: {manifest.PATH} was changed from elsewhere, and its channel "{name}" is not '
                    "the one that these changes are for; put that channel back and commit again, or roll back"
                )
        new = [channel for name, channel in self._added.items() if name not in stored.channels]
        return manifest.encode(manifest.make(stored.block_size, [*stored.channels.values(), *new])) if new else None

    def _stage_step(self, label: str, writes: Mapping[Cell, FieldWrite], new_manifest: bytes | None) -> Head | None:
        layers = steps.record(self._edited, self._manifest.channels, writes) if self._records_steps else None
        if layers is None:
            return self._history.stage(None)
        manifests = (self._read_manifest(), new_manifest) if new_manifest else None
        # Another version of zstd may write the same blocks as other bytes. That is no step.
        return self._history.stage(Step(label, layers, manifests)) if layers or manifests else None

    def _replay(self, verb: Literal["undo", "redo"]) -> bool:
        self._check_open()
        if self._has_changes():
            raise InvalidInputError(f"cannot {verb} while there are uncommitted changes; commit or roll back first")
        with self._turn():
            unconfirmed, self._unconfirmed = self._unconfirmed, None
            if unconfirmed is not None and unconfirmed == (verb, self._history.settle()):
                self._refresh()
                return True  # This is another try at a step that was taken, not a call for the next one.
            if (found := self._history.neighbour(forwards=verb == "redo")) is None:
                return False
            step, head = found
            replay = steps.Replay(step, verb, self._fields, self._location, self._read_manifest())
            writes = commits.prepare(self._fields, replay.edited, replay.channels)
            checkouts.require_checked_out(self._location, writes)
            self._write(verb, writes, replay.new_manifest, head)
        self._manifest = self._committed_manifest = replay.manifest
        return True

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Alone with the files, and with nothing left over from a write that failed."""
        with ExitStack() as turn:
            if not self._has_lock:
                _lock(self._location, turn)
            turn.enter_context(private.changing_fields(self._location))
            commits.recover(self._folder, self._fields)
            if self._unconfirmed is not None:
                disk.sync_folder(self._location)
            yield

    def _write(
        self, action: _Action, writes: Mapping[Cell, FieldWrite], new_manifest: bytes | None, head: Head | None
    ) -> None:
        self._unconfirmed = action, head
        with self._recovering():
            commits.commit(self._folder, writes, new_manifest, None if head is None else encode_head(head))
        self._unconfirmed = None
        # The commit stands. The rest only gives space back, and a later commit will do it if this one cannot.
        with suppress(StreamerError), self._recovering():
            self._history.settle()
            commits.tidy(self._folder, self._fields, writes)

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(StreamerError):  # The journal stays in force until a later attempt succeeds.
                commits.recover(self._folder, self._fields)
            raise

    def _read_manifest(self) -> bytes:
        return disk.read(self._folder.locate(manifest.PATH))


def create(folder: disk.Location, channels: Iterable[Channel], *, block_size: float = 4.0) -> Editor:
    """Start a world in a folder, which may already hold scenes and assets but not another world."""
    new = manifest.make(block_size, channels)
    location = disk.location_of(folder)
    if disk.exists(location) and not disk.is_folder(location):
        raise InvalidInputError(f"{location} is a file, not a folder")
    disk.make_folder(location)
    with ExitStack() as cleanup:
        volume = _lock(location, cleanup)
        if volume.find(manifest.PATH) or any(map(field.field_named, volume.listdir(field.FOLDER) or ())):
            raise InvalidInputError(f"{location} already holds a world; open it with edit()")
        volume.write(manifest.PATH, manifest.encode(new))
        return Editor(volume, cleanup)


def edit(folder: disk.Location) -> Editor:
    """Open a world's folder for changes. Raises `LockedError` if another editor has it."""
    with ExitStack() as cleanup:
        return Editor(_lock(editable_folder(folder), cleanup), cleanup)


def clear_channel(editor: Editor, channel: Stored) -> None:
    """Delete all its blocks, as an uncommitted change."""
    editor._edited.clear(channel)


def write_ground(
    editor: Editor, channel: Raster, bx: int, bz: int, data: Array, blocks: Mask, is_sure: Mask | None
) -> Array:
    """Of a rectangle of whole blocks, write those in the mask. Returns all that the rectangle then holds.

    Samples that are not sure are padding or guesses, so a block that is already written keeps its own there.
    """
    samples, (depth, width) = channel.samples, blocks.shape
    is_kept = grid.enlarged(~blocks, samples)
    if is_sure is not None:
        is_kept |= grid.enlarged(written_blocks(editor, channel, bx, bz, width, depth), samples) & ~is_sure
    if is_kept.any():
        earlier = editor.read_samples(channel.name, bx * samples, bz * samples, width * samples, depth * samples)
        data = np.where(is_kept if channel.bands == 1 else is_kept[..., None], earlier, data)
    editor._edited.write_blocks(channel, bx, bz, data, blocks)
    return data


def keep_no_history(editor: Editor) -> None:
    """For commits that make a world: steps to undo them would only double its size."""
    editor._records_steps = False


def editable_folder(folder: disk.Location) -> Path:
    location = disk.location_of(folder)
    if disk.is_file(location) or disk.exists(location / built.FOLDER):
        raise InvalidInputError(f"{location} is not an editable world; use the folder that it was built from")
    if not disk.is_folder(location) or Folder(location).find(manifest.PATH) is None:
        raise NotFoundError(f"{location} is not a world: it has no {manifest.PATH}")
    return location


def _is_stored_alike(ours: Channel, theirs: Channel | None) -> bool:
    if theirs is None or isinstance(ours, Scene) or isinstance(theirs, Scene):
        return ours == theirs
    return manifest.layout_of(ours) == manifest.layout_of(theirs)


def _lock(location: Path, cleanup: ExitStack) -> Folder:
    lock = private.file(location.absolute(), "editor.lock")
    cleanup.enter_context(locks.exclusive(lock, f"{location} is open in another editor"))
    return Folder(location)
