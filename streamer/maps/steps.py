"""What one step of the undo history holds, and how it is played back.

A *step* holds the blocks that one commit changed, as they were before it and after. Undoing is an ordinary commit of
the one side, allowed only while the map still holds the other. Comparing blocks, not files, is what lets the history
outlive a git pull, and what stops it from writing over one.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.formats import field, history, manifest
from streamer.formats.field import LayerChange
from streamer.formats.history import Layer, Side, Step
from streamer.maps.commits import FieldWrite
from streamer.maps.edits import Edit, EditedStore
from streamer.maps.outcomes import checked
from streamer.maps.store import Store
from streamer.model import grid
from streamer.model.channels import Channel, Raster, Scene, Stored, field_chunks, find_stored
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask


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
            changed = _differing(channel, old, new)
            for kept, blocks in ((before, old), (after, new)):
                if (part := _only(blocks, changed)) is not None:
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
            changed = _presence(channel, expected) | _presence(channel, wanted)
            self._refuse_any(channel, cell, changed & _differing(channel, stored.get(cell), expected))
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


def _presence(channel: Stored, blocks: Blocks | None) -> Mask:
    return np.zeros((channel.chunk_blocks,) * 2, bool) if blocks is None else blocks.present


def _differing(channel: Stored, these: Blocks | None, those: Blocks | None) -> Mask:
    """The blocks in which two states of a chunk differ. It goes by bits, so NaN equals itself and -0 is not 0."""
    changed: Mask = _presence(channel, these) ^ _presence(channel, those)
    if these is None or those is None:
        return changed
    both = these.present & those.present
    if isinstance(channel, Raster):
        unequal = (_bytes_of(these.data) != _bytes_of(those.data)).reshape(len(both), channel.samples, len(both), -1)
        changed[both] = unequal.any(axis=(1, 3))[both]
        return changed
    assert these.counts is not None and those.counts is not None
    changed |= these.counts != those.counts
    if (alike := ~changed & (these.counts > 0)).any():
        sizes = these.counts[alike].astype(np.int64) * channel.dtype.itemsize
        unequal = _record_bytes(these, alike) != _record_bytes(those, alike)
        changed[alike] = np.logical_or.reduceat(unequal, np.cumsum(sizes) - sizes)
    return changed


def _only(blocks: Blocks | None, wanted: Mask) -> Blocks | None:
    """The chunk less all other blocks, to be encoded. None if that leaves nothing."""
    if blocks is None or not (present := blocks.present & wanted).any():
        return None
    if blocks.counts is None:
        return Blocks(present, blocks.data)
    return Blocks(present, _record_bytes(blocks, present).view(blocks.data.dtype), blocks.counts * present)


def _record_bytes(blocks: Blocks, wanted: Mask) -> Array:
    """Picked out as bytes, because numpy does not copy the padding of structured records."""
    assert blocks.counts is not None
    sizes = blocks.counts.ravel().astype(np.int64) * blocks.data.itemsize
    picked: Array = _bytes_of(blocks.data)[np.repeat(wanted.ravel(), sizes)]
    return picked


def _bytes_of(array: Array) -> Array:
    return np.frombuffer(array.tobytes(), np.uint8)
