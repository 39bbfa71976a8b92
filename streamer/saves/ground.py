"""What the player has changed in one chunk. It never holds anything of the world's, so it still fits after a patch."""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Self, TypeAlias

import msgspec
import numpy as np
import zstandard
from msgspec import Struct

from streamer.formats import saves
from streamer.formats.saves import GroundEdit
from streamer.model import areas, grid
from streamer.model.channels import Raster, Records, Stored, chunk_side
from streamer.model.grid import Array, Cell, Mask

_FAR = 2**41


class _Zstd(threading.local):
    """To make a context costs more than to use it on one chunk's changes."""

    def __init__(self) -> None:
        self.compress, self.decompress = zstandard.ZstdCompressor(1).compress, zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class _Changes:
    def __init__(self, channel: Stored, cell: Cell, block_size: float) -> None:
        self.cell = cell
        self.deleted: Mask = np.zeros((channel.chunk_blocks,) * 2, bool)
        """The blocks in which the world's own is gone."""
        self.lost: Mask = self.deleted.copy()
        """The blocks whose contents are not known, until they are written whole."""
        self._block_size = block_size

    def blocks_of(self, edit: GroundEdit) -> Mask:
        """Those that a reset, or an edit of one block, touches."""
        side = len(self.deleted)
        touched = np.zeros((side, side), bool)
        if isinstance(edit, saves.ResetGround):
            x, z = (np.arange(at * side, (at + 1) * side + 1) * self._block_size for at in self.cell)
            touched |= areas.touches(areas.unpacked(edit.area), x[:-1], z[:-1, None], x[1:], z[1:, None])
        elif not isinstance(edit, saves.WriteSamples):
            touched[edit.bz % side, edit.bx % side] = True
        return touched


class RasterChanges(_Changes):
    def __init__(self, channel: Raster, cell: Cell, block_size: float) -> None:
        super().__init__(channel, cell, block_size)
        self.channel = channel
        shape = chunk_side(channel), chunk_side(channel), channel.bands
        self.values = np.zeros(shape, channel.dtype)
        self.written: Mask = np.zeros(shape, bool)

    def apply(self, edit: GroundEdit) -> None:
        samples = self.channel.samples
        if isinstance(edit, saves.WriteBlock) and edit.data is not None:
            edit = saves.WriteSamples("", edit.bx * samples, edit.bz * samples, samples, samples, None, edit.data)
        if isinstance(edit, saves.WriteSamples):
            own, given = grid.overlap(self.cell, len(self.values), edit.sx, edit.sz, edit.width, edit.depth)
            index = *own, slice(None) if edit.band is None else slice(edit.band, edit.band + 1)
            self.values[index] = np.frombuffer(edit.data, self.channel.dtype).reshape(edit.depth, edit.width, -1)[given]
            self.written[index] = True
        else:
            blocks = self.blocks_of(edit)
            grid.split_squares(self.values, samples)[blocks] = grid.split_squares(self.written, samples)[blocks] = 0
            self.deleted[blocks], self.lost[blocks] = isinstance(edit, saves.WriteBlock), False

    def unknown(self) -> Mask:
        if not self.lost.any():
            return self.lost
        unknown: Mask = self.lost & ~grid.split_squares(self.written, self.channel.samples).all(axis=(2, 3, 4))
        return unknown

    def is_empty(self) -> bool:
        return not (self.written.any() or self.deleted.any() or self.lost.any())

    def encode(self) -> bytes:
        masks = np.packbits(np.concatenate([self.deleted, self.unknown(), self.written], axis=None))
        return _zstd.compress(masks.tobytes() + self.values[self.written].tobytes())

    def decoded(self, data: bytes) -> Self:
        blocks, bits = self.deleted.size, 2 * self.deleted.size + self.written.size
        plain = _zstd.decompress(data)
        masks = np.unpackbits(np.frombuffer(plain, np.uint8, -(-bits // 8)), count=bits).view(bool)
        self.deleted, self.lost = masks[: 2 * blocks].reshape(2, *self.deleted.shape)
        self.written = masks[2 * blocks :].reshape(self.written.shape)
        self.values[self.written] = np.frombuffer(plain, self.channel.dtype, offset=-(-bits // 8))
        return self


class BlockChanges(Struct, array_like=True):
    """What the player has done to one block of records."""

    replaces: bool = False
    """Whether `added` takes the place of the world's records, or joins them."""
    added: bytes = b""
    removed: bytes = b""


class RecordChanges(_Changes):
    def __init__(self, channel: Records, cell: Cell, block_size: float) -> None:
        super().__init__(channel, cell, block_size)
        self.channel = channel
        self.blocks: dict[Cell, BlockChanges] = {}
        """By column and row."""

    def apply(self, edit: GroundEdit) -> None:
        assert not isinstance(edit, saves.WriteSamples)
        if isinstance(edit, saves.ResetGround | saves.WriteBlock):
            touched = self.blocks_of(edit)
            self.blocks = {(x, z): each for (x, z), each in self.blocks.items() if not touched[z, x]}
            self.deleted[touched], self.lost[touched] = isinstance(edit, saves.WriteBlock) and edit.data is None, False
        if isinstance(edit, saves.ResetGround) or edit.data is None:
            return
        side = len(self.deleted)
        block = self.blocks.setdefault((edit.bx % side, edit.bz % side), BlockChanges())
        if isinstance(edit, saves.RemoveRecords):  # The player's own go first.
            block.added, unmatched = without(block.added, edit.data, self.channel.dtype.itemsize)
            block.removed += b"" if block.replaces else unmatched
        else:
            block.replaces |= isinstance(edit, saves.WriteBlock)
            block.added += edit.data

    def over(self, column: int, row: int, below: Array | None) -> Array | None:
        block, dtype = self.blocks[column, row], self.channel.dtype
        if below is None and not (block.replaces or block.added):
            return None
        kept = b"" if below is None or block.replaces else without(below.tobytes(), block.removed, dtype.itemsize)[0]
        return np.frombuffer(kept + block.added, dtype)

    def unknown(self) -> Mask:
        return self.lost

    def is_empty(self) -> bool:
        return not (any(each != BlockChanges() for each in self.blocks.values()) or (self.deleted | self.lost).any())

    def encode(self) -> bytes:
        parts = self.deleted.tobytes(), self.lost.tobytes(), list(self.blocks.items())
        return _zstd.compress(saves.encode(parts))

    def decoded(self, data: bytes) -> Self:
        kind = tuple[bytes, bytes, list[tuple[Cell, BlockChanges]]]
        deleted, lost, blocks = msgspec.msgpack.decode(_zstd.decompress(data), type=kind)
        self.deleted, self.lost = (
            np.frombuffer(each, bool).reshape(self.lost.shape).copy() for each in (deleted, lost)
        )
        self.blocks = dict(blocks)
        return self


ChunkChanges: TypeAlias = RasterChanges | RecordChanges


def unchanged(channel: Stored, cell: Cell, block_size: float) -> ChunkChanges:
    if isinstance(channel, Raster):
        return RasterChanges(channel, cell, block_size)
    return RecordChanges(channel, cell, block_size)


def chunks_of(edit: GroundEdit, channel: Stored, block_size: float, border: int = 0) -> tuple[int, int, int, int]:
    """The range of chunks that it may touch, with that many samples around it."""
    samples = channel.samples if isinstance(channel, Raster) else 1
    if isinstance(edit, saves.WriteSamples):
        x0, z0, x1, z1 = edit.sx, edit.sz, edit.sx + edit.width, edit.sz + edit.depth
    elif isinstance(edit, saves.ResetGround):
        bounds = (max(-_FAR, min(each / block_size, _FAR)) for each in areas.bounds_of(areas.unpacked(edit.area)))
        x0, z0, x1, z1 = (samples * (math.floor(each) + (place > 1)) for place, each in enumerate(bounds))
    else:
        x0, z0, x1, z1 = edit.bx * samples, edit.bz * samples, (edit.bx + 1) * samples, (edit.bz + 1) * samples
    side = samples * channel.chunk_blocks
    return (x0 - border) // side, (z0 - border) // side, -(-(x1 + border) // side), -(-(z1 + border) // side)


def without(records: bytes, removed: bytes, width: int) -> tuple[bytes, bytes]:
    """One record less for each of `removed` that matches it. Returns the rest of both."""
    if not (records and removed):
        return records, removed
    left, kept = Counter(_split(removed, width)), []
    for record in _split(records, width):
        if left[record]:
            left[record] -= 1
        else:
            kept.append(record)
    return b"".join(kept), b"".join(left.elements())


def _split(records: bytes, width: int) -> Iterator[bytes]:
    return (records[start : start + width] for start in range(0, len(records), width))
