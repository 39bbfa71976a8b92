"""The player's changes as they show at each level of detail. They are worked out when first needed, and not stored."""

import threading
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from streamer.files.storage.recent import Recent
from streamer.model import grid, limits, thinning
from streamer.model.channels import Raster, Records, Stored, chunk_side
from streamer.model.grid import Array, Cell, Mask
from streamer.saves.ground import ChunkChanges, RasterChanges
from streamer.saves.store import SaveStore

_KEPT_BYTES = 64 * limits.MIB
_KEPT_FROM_LEVEL = 2  # The two below would take fifteen times the memory.
NO_BLOCKS = np.empty((0, 2), np.int64)


class CoarseRaster(Struct, frozen=True):
    cells: Mask
    """Those under which it writes any block."""
    deleted_blocks: Array
    """A row of (bx, bz) for each."""
    values: Array
    written: Mask
    """These two are [z, x, band]."""
    deleted: Mask
    """By sample."""


class CoarseRecords(Struct, frozen=True):
    cells: Mask
    deleted_blocks: Array
    replaced_blocks: Array
    added: Array
    """The bytes of each record that shows at this level."""
    added_blocks: Array
    ranks: Array
    removed: dict[Cell, bytes]
    """By block."""


Coarse: TypeAlias = CoarseRaster | CoarseRecords


class Pyramid:
    """Of one channel. Each chunk is made from the four below it, so an edit costs one chunk a level. Thread-safe."""

    def __init__(self, store: SaveStore, channel: Stored) -> None:
        self._store, self._channel = store, channel
        self._lock = threading.Lock()
        self._made = Recent(_KEPT_BYTES)
        self._changed: list[set[Cell]] = []
        """By level: the chunks that have, or had, any change under them."""

    def chunks_in(self, level: int, fields: Sequence[Cell], side: int) -> set[Cell]:
        with self._lock:
            self._catch_up(level)
            under = (grid.cells_under(fx * side, fz * side, side, side, 1) for fx, fz in fields)
            return set[Cell]().union(*map(self._changed[level].intersection, under))

    def load(self, level: int, chunks: Sequence[Cell]) -> tuple[int, dict[Cell, Coarse]]:
        """With the number of the last change that is sure to be included."""
        with self._lock:
            last = self._catch_up(level)
            return last, {cell: self._coarse(level, cell) for cell in chunks if cell in self._changed[level]}

    def _catch_up(self, level: int) -> int:
        last, cells = self._store.edited_chunks(self._channel)
        self._changed = self._changed or [set()]
        for number, changed in enumerate(self._changed):
            changed |= cells
            for cell in cells if number >= _KEPT_FROM_LEVEL else ():
                self._made.forget((number, cell))
            cells = _parents(cells)
        while len(self._changed) <= level:
            self._changed.append(_parents(self._changed[-1]))
        return last

    def _coarse(self, level: int, cell: Cell) -> Coarse:
        made: Coarse | None = self._made.get((level, cell))
        if made is None:
            below = [
                each for each in grid.cells_under(2 * cell[0], 2 * cell[1], 2, 2, 1) if each in self._changed[level - 1]
            ]
            if level > 1:
                parts = {each: self._coarse(level - 1, each) for each in below}
            else:  # A damaged chunk is left out here, and fails at level 0.
                parts = {at: _whole(each) for at, each in self._store.load(self._channel, below)[1].items()}
            made = _halved(self._channel, level, parts)
            if level >= _KEPT_FROM_LEVEL:
                self._made.put((level, cell), made, 1024 + sum(map(_size_of, astuple(made))))
        return made


def _size_of(part: Any) -> int:
    return 128 * len(part) if isinstance(part, dict) else int(part.nbytes)


def _parents(cells: set[Cell]) -> set[Cell]:
    return {(x >> 1, z >> 1) for x, z in cells}


def _whole(changes: ChunkChanges) -> Coarse:
    side = len(changes.deleted)
    corner = np.array(changes.cell) * side
    deleted_blocks = np.argwhere(changes.deleted.T) + corner
    if isinstance(changes, RasterChanges):
        samples = changes.channel.samples
        cells: Any = changes.written.reshape(side, samples, -1).any(axis=1).reshape(side, side, -1).any(axis=2)
        deleted = changes.deleted.repeat(samples, axis=0).repeat(samples, axis=1)
        return CoarseRaster(cells, deleted_blocks, changes.values, changes.written, deleted)
    places, own = np.array(list(changes.blocks), np.int64).reshape(-1, 2), changes.blocks.values()
    added = np.frombuffer(b"".join(each.added for each in own), changes.channel.dtype)
    counts = np.array([len(each.added) // added.itemsize for each in own], np.intp)
    replaces, cells = np.array([each.replaces for each in own], bool), np.zeros((side, side), bool)
    cells[tuple(places[replaces | (counts > 0)].T[::-1])] = True
    blocks = places + corner
    removed = {(x, z): each.removed for (x, z), each in zip(blocks.tolist(), own, strict=True) if each.removed}
    added_blocks = blocks.repeat(counts, axis=0)
    ranks = thinning.ranks(added, added_blocks)
    return CoarseRecords(
        cells, deleted_blocks, blocks[replaces], thinning.bytes_of(added), added_blocks, ranks, removed
    )


def _halved(channel: Stored, level: int, parts: dict[Cell, Any]) -> Coarse:
    def tiled(name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        side = shape[0]
        square = np.zeros((2 * side, 2 * side, *shape[2:]), dtype)
        for (cx, cz), part in parts.items():
            square[cz % 2 * side :, cx % 2 * side :][:side, :side] = getattr(part, name)
        return square

    def joined(name: str, empty: Array) -> Array:
        return np.concatenate([empty, *(getattr(part, name) for part in parts.values())])

    count = channel.chunk_blocks
    cells: Any = tiled("cells", (count, count), bool).reshape(count, 2, count, 2).any(axis=(1, 3))
    deleted_blocks = joined("deleted_blocks", NO_BLOCKS)
    if isinstance(channel, Raster):
        shape = chunk_side(channel), chunk_side(channel), channel.bands
        planes = tiled("values", shape, channel.dtype), tiled("written", shape, bool), tiled("deleted", shape[:2], bool)
        return CoarseRaster(cells, deleted_blocks, *(plane[::2, ::2].copy() for plane in planes))
    assert isinstance(channel, Records)
    shows = (ranks := joined("ranks", np.empty(0, np.uint8))) >= level
    added = joined("added", np.empty((0, channel.dtype.itemsize), np.uint8))[shows]
    removed = {block: data for part in parts.values() for block, data in part.removed.items()}
    replaced, added_blocks = joined("replaced_blocks", NO_BLOCKS), joined("added_blocks", NO_BLOCKS)[shows]
    return CoarseRecords(cells, deleted_blocks, replaced, added, added_blocks, ranks[shows], removed)
