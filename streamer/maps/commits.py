"""Changing many field files all or nothing.

1. The journal goes to disk, naming each field's previous header. From now on readers use those headers.
2. Each field gets its new clusters and header. The previous header's clusters are not touched.
   Then world.json and the head of the undo history are replaced, if they change.
3. The journal is removed. That is the commit.

After a crash anywhere before 3, readers still see the old world without writing, and the next editor restores it.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import zstandard
from msgspec import Struct

from streamer.errors import LockedError, StreamerError, passing
from streamer.files.storage import disk
from streamer.files.vfs.folder import Folder
from streamer.formats import chunk_codec, field, frames, history, journal, manifest
from streamer.formats.field import Frame, LayerChange, Rewrite
from streamer.maps.edits import EditedStore
from streamer.maps.field_reader import FieldReader, FieldState, layer_of
from streamer.maps.field_store import FieldStore
from streamer.maps.outcomes import checked
from streamer.model import grid, limits
from streamer.model.channels import Channel, Scene, Stored, check_bytes, field_chunks
from streamer.model.grid import FIELD_BLOCKS, Cell

_TIDYING_PASSES = 3


class FieldWrite(Struct, frozen=True):
    previous_header: bytes | None
    rewrite: Rewrite
    changes: Mapping[str, LayerChange] = {}


def prepare(store: FieldReader, edited: EditedStore, channels: Mapping[str, Channel]) -> dict[Cell, FieldWrite]:
    """What the edits would do to each field. Fields that they leave as they were are left out."""
    touched: dict[Cell, dict[Stored, list[Cell]]] = {}
    for name, edits in edited.edits.items():
        channel = channels[name]
        assert not isinstance(channel, Scene)
        for cell, chunks in grid.by_square(edits, field_chunks(channel)).items():
            touched.setdefault(cell, {})[channel] = chunks
    writes = {}
    for cell, layers in sorted(touched.items()):
        state = checked(store.states([cell])).get(cell)
        changes = {channel.name: _layer_change(edited, state, channel, chunks) for channel, chunks in layers.items()}
        if changes := {name: change for name, change in changes.items() if change.frames}:
            rewrite = field.rewrite(cell, state.header if state else None, state.index if state else {}, changes)
            writes[cell] = FieldWrite(state.header_bytes if state else None, rewrite, changes)
    return writes


def commit(
    folder: Folder, writes: Mapping[Cell, FieldWrite], new_manifest: bytes | None, new_head: bytes | None = None
) -> None:
    """Write the fields, and world.json and the undo history's head if they are given. On failure, call `recover`."""
    head = _head_location(folder)
    previous = journal.Journal(
        fields=[(*cell, write.previous_header) for cell, write in writes.items()],
        manifest=disk.read(folder.locate(manifest.PATH)) if new_manifest else None,
        new_headers={cell: write.rewrite.header for cell, write in writes.items()},
        new_manifest_digest=frames.digest(new_manifest) if new_manifest else None,
        history=(disk.read_if_there(head), new_head) if new_head else None,
    )
    locations = {cell: folder.locate(field.path_of(cell)) for cell in writes}
    folder.write(journal.PATH, journal.encode(previous))
    for cell, write in writes.items():
        _write_field(locations[cell], write)
    for parent in {locations[cell].parent for cell, write in writes.items() if write.previous_header is None}:
        disk.sync_folder(parent)
    if new_manifest:
        folder.write(manifest.PATH, new_manifest)
    if new_head:
        disk.write_whole(head, new_head)
    folder.remove(journal.PATH)
    for cell, write in writes.items():
        with suppress(StreamerError):  # The commit stands. A file that stays longer than it need be is harmless.
            _trim(locations[cell], write.rewrite)


def tidy(folder: Folder, store: FieldStore, writes: Mapping[Cell, FieldWrite]) -> None:
    """Shrink the fields that a commit left loose, by commits that change no block. On failure, call `recover`."""
    for cell, write in writes.items():
        for _ in range(_TIDYING_PASSES):
            if not write.rewrite.is_loose or (state := checked(store.states([cell])).get(cell)) is None:
                break
            with disk.File.open(folder.locate(field.path_of(cell))) as file:
                if state.header_bytes != write.rewrite.header or file.size_bytes() < write.rewrite.end_bytes:
                    break  # Replaced or damaged.
                write = FieldWrite(state.header_bytes, field.tidy(state.header, state.index, file.read))
            commit(folder, {cell: write}, None)


def recover(folder: Folder, store: FieldStore) -> None:
    """Undo a commit that did not finish, if there is one. Only the holder of the editor's lock may call this."""
    if folder.find(journal.PATH) is None:
        return
    previous = store.journal()
    entries = {cell: folder.find(field.path_of(cell)) for cell in previous.headers()}
    locations = {cell: Path(entry.location) for cell, entry in entries.items() if entry is not None}
    found = {cell: disk.read(location, field.HEADER_BYTES) for cell, location in locations.items()}
    for cell, header in previous.headers_over(found).items():
        if header is None:
            disk.remove(locations[cell])
            disk.sync_folder(locations[cell].parent)
        elif found[cell] != header:  # A read-only field may be why the commit failed.
            with disk.File.open(locations[cell], writable=True) as file:
                file.write(0, header)
                file.sync()
    if previous.manifest is not None:
        current = disk.read_if_there(folder.locate(manifest.PATH))
        if current is not None and previous.manifest_over(current) != current:
            folder.write(manifest.PATH, previous.manifest)
    if previous.history is not None:
        _restore_head(_head_location(folder), *previous.history)
    folder.remove(journal.PATH)


def _layer_change(edited: EditedStore, state: FieldState | None, channel: Stored, chunks: list[Cell]) -> LayerChange:
    layer = layer_of(state, channel) if state else None
    mask = layer.mask() if layer else np.zeros((FIELD_BLOCKS, FIELD_BLOCKS), bool)
    masks, side = grid.split_squares(mask, channel.chunk_blocks), field_chunks(channel)
    after = checked(edited.load(channel, chunks))
    encoded = dict(zip(after, chunk_codec.encode(channel, list(after.values())) if after else (), strict=True))
    compressor = zstandard.ZstdCompressor()
    changed: dict[int, Frame | None] = {}
    unchanged: dict[Cell, Frame] = {}
    for cx, cz in chunks:
        column, row = cx % side, cz % side
        old = layer.chunks.get(row * side + column) if layer else None
        if (plain := encoded.get((cx, cz))) is not None:
            check_bytes(f'chunk ({cx}, {cz}) of "{channel.name}"', len(plain), limits.CHUNK_BYTES)
            frame, present = Frame(compressor.compress(plain), len(plain)), after[cx, cz].present
            if old and old.digest == frames.digest(frame.data) and (masks[row, column] == present).all():
                unchanged[cx, cz] = frame
            else:
                changed[row * side + column], masks[row, column] = frame, present
        elif old is not None:
            changed[row * side + column], masks[row, column] = None, False
    # Writing what the index already promises is no change, unless the stored copy is damaged.
    for (cx, cz), stored in edited.base.load(channel, list(unchanged)).items() if unchanged else ():
        if isinstance(stored, StreamerError):
            changed[cz % side * side + cx % side] = unchanged[cx, cz]
    return LayerChange(manifest.layout_of(channel), mask, changed)


def _write_field(location: Path, write: FieldWrite) -> None:
    is_new = write.previous_header is None
    if is_new:
        disk.make_folder(location.parent)
    with disk.File.create(location) if is_new else disk.File.open(location, writable=True) as file:
        if not is_new and file.read(0, field.HEADER_BYTES) != write.previous_header:
            raise passing(LockedError(f"{location} was replaced during the commit, as by git; try again"))
        for offset, data in write.rewrite.writes:
            file.write(offset, data)
        file.write(0, write.rewrite.header)
        file.sync()


def _trim(location: Path, rewrite: Rewrite) -> None:
    with disk.File.open(location, writable=True) as file:
        if file.read(0, field.HEADER_BYTES) != rewrite.header:  # Already replaced.
            return
        if not rewrite.is_empty and file.size_bytes() > rewrite.end_bytes:
            file.truncate(rewrite.end_bytes)
    if rewrite.is_empty:
        disk.remove(location)


def _restore_head(location: Path, previous: bytes | None, new: bytes) -> None:
    if disk.read_if_there(location) != new:  # It was not reached, or the journal came here from another checkout.
        return
    if previous is None:
        disk.remove(location)
        disk.sync_folder(location.parent)
    else:
        disk.write_whole(location, previous)


def _head_location(folder: Folder) -> Path:
    # Not through `Folder`, which would list every step to find it.
    return Path(folder.name, history.FOLDER, history.HEAD_NAME)
