"""Undo and redo.

A *step* holds the blocks that one commit changed, as they were before it and after. Undoing is an ordinary commit of
the one side, allowed only while the map still holds the other. Comparing blocks, not files, is what lets the history
outlive a git pull, and what stops it from writing over one.

Steps are numbered files that never change. The *head* says which of them count, and it changes inside the map's own
commit, under the same journal, so no crash can part the two. A new step's number may still belong to a step that
could be redone, so it is *staged* under another name until its commit stands. Nothing here lists the steps or keeps
them in memory: a commit costs the same however many there are.
"""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamer.errors import CorruptDataError, InvalidInputError, NotFoundError, os_errors
from streamer.formats import field, history, manifest
from streamer.formats.field import LayerChange
from streamer.formats.history import Head, Layer, Side, Step
from streamer.maps import commits, edits
from streamer.maps.commits import FieldWrite
from streamer.maps.edits import Edit, EditedStore
from streamer.maps.outcomes import checked
from streamer.maps.store import Store
from streamer.model import grid, limits
from streamer.model.channels import Channel, Scene, Stored, field_chunks, find_stored
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Cell, Mask
from streamer.storage import disk

LIMIT_BYTES = 256 * limits.MIB
_SMALLEST_FILE_BYTES = 4096


class History:
    """The history's files. For the holder of the editor's lock, when there is no journal."""

    def __init__(self, world: Path) -> None:
        self._folder = world / history.FOLDER

    def neighbour(self, *, forwards: bool) -> tuple[Step, Head] | None:
        """The step to redo, or the one to undo turned backwards, and the head to commit with it."""
        try:
            head = self.settle()
            number = head.cursor if forwards else head.cursor - 1
            if not head.first <= number < head.end:
                return None
            location = self._step(number)
            if not location.is_file():
                raise CorruptDataError(f"{location}: the undo history is damaged: this step is missing")
            step = history.decode_step(commits.read(location), number, str(location))
        except CorruptDataError as error:
            raise CorruptDataError(f"{error}. The map is unharmed, and new commits can be undone") from None
        return (
            (step, replace(head, cursor=number + 1)) if forwards else (step.backwards(), replace(head, cursor=number))
        )

    def stage(self, step: Step | None) -> Head:
        """Write a new step, and return the head to commit with it. None is a commit that cannot be undone."""
        try:
            head = self.settle()
        except (CorruptDataError, InvalidInputError):
            head = self._start_again()
        disk.make_folder(self._folder)
        data = None if step is None else history.encode_step(head.cursor, step)
        if data is None or len(data) > LIMIT_BYTES:
            # Skipping just this step would make the next undo take back an older commit from under it.
            return Head(head.end, head.end, head.end, 0, head.serial)
        with disk.File.create(self._staged(head.serial + 1)) as file:
            file.write(0, data)
            file.sync()  # Its name is synced with the head's, in the same folder.
        first, kept_bytes = head.first, head.size_bytes - sum(map(self._size_bytes, range(head.cursor, head.end)))
        new_bytes = max(len(data), _SMALLEST_FILE_BYTES)
        while first < head.cursor and kept_bytes + new_bytes > LIMIT_BYTES:
            first, kept_bytes = first + 1, kept_bytes - self._size_bytes(first)
        if first == head.cursor or kept_bytes < 0:  # Damage to a file's size would otherwise skew the sum for ever.
            kept_bytes = 0
        return Head(first, head.cursor + 1, head.cursor + 1, kept_bytes + new_bytes, head.serial + 1)

    def settle(self) -> Head:
        """Bring the files into line with the head. If this is cut short, the next call goes on."""
        head = self._head()
        if (staged := self._staged(head.serial)).is_file():
            with os_errors(staged):
                disk.system.replace(staged, self._step(head.end - 1))
        if (abandoned := self._staged(head.serial + 1)).is_file():
            disk.remove(abandoned)
        for outwards in (itertools.count(head.first - 1, -1), itertools.count(head.end)):
            # The farthest goes first, so that those that are left can always be found from the head.
            for location in reversed(list(itertools.takewhile(Path.is_file, map(self._step, outwards)))):
                disk.remove(location)
        return head

    def _head(self) -> Head:
        location = self._folder / history.HEAD_NAME
        with suppress(NotFoundError):
            return history.decode_head(commits.read(location), str(location))
        if self._folder.is_file() or any(self._folder.glob(f"*{history.STEP_SUFFIX}")):
            raise CorruptDataError(f"{location}: the undo history is damaged: its head is missing")
        return Head()

    def _start_again(self) -> Head:
        with os_errors(self._folder):
            for location in list(self._folder.iterdir()) if self._folder.is_dir() else [self._folder]:
                if location.is_file():
                    disk.remove(location)
        return Head()

    def _size_bytes(self, number: int) -> int:
        with suppress(OSError):
            return max(self._step(number).stat().st_size, _SMALLEST_FILE_BYTES)
        return _SMALLEST_FILE_BYTES

    def _step(self, number: int) -> Path:
        return self._folder / f"{number}{history.STEP_SUFFIX}"

    def _staged(self, serial: int) -> Path:
        return self._folder / f"{serial}{history.STAGED_SUFFIX}"


def record(
    edited: EditedStore, channels: Mapping[str, Channel], writes: Mapping[Cell, FieldWrite]
) -> dict[str, Layer] | None:
    """The blocks that these writes change. None if they replace a damaged chunk, which nothing can bring back."""
    layers: dict[str, Layer] = {}
    for cell, write in writes.items():
        for name, change in write.changes.items():
            layer = layers.setdefault(name, Layer(change.layout, {}, {}))
            try:
                _record_field(layer, edited, find_stored(channels, name), cell, change)
            except CorruptDataError:
                return None
    return {name: layer for name, layer in layers.items() if layer.before or layer.after}


def _record_field(layer: Layer, edited: EditedStore, channel: Stored, cell: Cell, change: LayerChange) -> None:
    side, masks = field_chunks(channel), grid.split_squares(change.mask, channel.chunk_blocks)
    frames = {(cell[0] * side + n % side, cell[1] * side + n // side): frame for n, frame in change.frames.items()}
    stored = checked(edited.base.load(channel, list(frames)))
    before: dict[Cell, Blocks] = {}
    after: dict[Cell, Blocks] = {}
    for (cx, cz), frame in frames.items():
        if (old := stored.get((cx, cz))) is not None:
            new = edited.edits[channel.name][cx, cz].over(old)
            changed = edits.differing(channel, old, new)
            for kept, blocks in ((before, old), (after, new)):
                if (part := edits.only(blocks, changed)) is not None:
                    kept[cx, cz] = part
        elif frame is not None:
            # On empty ground the change is the whole chunk, so an import compresses nothing twice.
            layer.after[cx, cz] = Side(field.encode_mask(masks[cz % side, cx % side]), frame.plain_bytes, frame.data)
    layer.before.update(history.encode_sides(channel, before))
    layer.after.update(history.encode_sides(channel, after))


class Replay:
    """What takes a map from a step's `before` to its `after`. Refuses if that would lose a change from elsewhere."""

    def __init__(self, step: Step, verb: str, store: Store, world: Path, current_manifest: bytes) -> None:
        self._world = world
        self._action = f'{verb} "{step.label}"' if step.label else verb
        current = self._decode(current_manifest)
        self.new_manifest = self._new_manifest(*step.manifests, current_manifest) if step.manifests else None
        self.manifest = self._decode(self.new_manifest) if self.new_manifest else current
        self.channels = {**current.channels, **self.manifest.channels}
        """Those that are coming or going too."""
        self.edited = EditedStore(store)
        for name, layer in step.layers.items():
            channel = self.channels.get(name)
            if channel is None or isinstance(channel, Scene) or manifest.layout_of(channel) != layer.layout:
                raise self._refusal(f'channel "{name}"')
            for chunks in grid.by_square(layer.before | layer.after, field_chunks(channel)).values():
                self._edit_field(channel, layer, chunks)
        for name, channel in current.channels.items():
            if name not in self.manifest.channels and not isinstance(channel, Scene):
                # A channel that goes must be left empty: any other block in it is someone else's.
                for cell, contents in checked(self.edited.contents(channel, None)).items():
                    self._refuse_any(channel, cell, contents.blocks)

    def _new_manifest(self, before: bytes, after: bytes, current: bytes) -> bytes:
        if current == before:
            return after
        # Someone has changed the file. Their changes stay, unless they are to this step's own channels.
        now = self._decode(current)
        old, new, channels = self._decode(before).channels, self._decode(after).channels, dict(now.channels)
        for name in [name for name in (*old, *new) if (name in old) != (name in new)]:
            if channels.pop(name, None) != old.get(name):
                raise self._refusal(f'channel "{name}"')
            if name in new:
                channels[name] = new[name]
        return manifest.encode(manifest.make(now.block_size, channels.values()))

    def _edit_field(self, channel: Stored, layer: Layer, chunks: list[Cell]) -> None:
        stored = checked(self.edited.base.load(channel, chunks))
        before, after = (
            history.decode_sides(channel, {cell: sides[cell] for cell in chunks if cell in sides})
            for sides in (layer.before, layer.after)
        )
        for cell in chunks:
            expected, wanted = before.get(cell), after.get(cell)
            changed = edits.presence(channel, expected) | edits.presence(channel, wanted)
            self._refuse_any(channel, cell, changed & edits.differing(channel, stored.get(cell), expected))
            self.edited.edits.setdefault(channel.name, {})[cell] = Edit.setting(channel, changed, wanted)

    def _refuse_any(self, channel: Stored, square: Cell, foreign: Mask) -> None:
        if foreign.any():
            row, column = np.argwhere(foreign)[0].tolist()
            bx, bz = square[0] * len(foreign) + column, square[1] * len(foreign) + row
            path = field.path_of((bx // FIELD_BLOCKS, bz // FIELD_BLOCKS))
            raise self._refusal(f'block ({bx}, {bz}) of "{channel.name}" in {path}')

    def _refusal(self, what: str) -> InvalidInputError:
        return InvalidInputError(
            f"{self._world}: cannot {self._action}: {what} has since been changed from elsewhere, as by a git pull, "
            "and that change would be lost"
        )

    def _decode(self, data: bytes) -> manifest.Manifest:
        return manifest.decode(data, f"{self._world}: {manifest.PATH}")
