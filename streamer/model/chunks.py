"""A square of blocks, as a game receives it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.grid import Array, Mask
from streamer.model.keys import ChunkKey


class Companions:
    """A chunk's way to the other channels, for as long as its decoder runs. A copy of it leads nowhere."""

    def __init__(self, read: Callable[[str], "Chunk | None"] | None = None) -> None:
        self.read = read

    def __reduce__(self) -> tuple[Any, ...]:
        return Companions, ()


class Chunk(Struct, frozen=True, eq=False, gc=False):
    """One chunk of a raster or record channel. Its arrays are read-only, so any thread may use them."""

    key: ChunkKey
    origin: tuple[float, float]
    """The (x, z) of its lowest corner, in metres."""
    size: float
    """Its side in metres."""
    data: Array
    """The whole [z, x] square of a raster, or all its records, block after block."""
    padded: Array
    """`data` with the channel's `border` more samples on each side."""
    present: Mask
    """A [z, x] mask of the blocks that were written, or above level 0 of the cells under which any was."""
    _counts: Array | None = None
    _bare: Mask | None = None
    """Of the blocks under `padded`, as [z, x]: those that are neither written nor generated. None if none is."""
    _record_blocks: Array | None = None
    _companions: Companions | None = None

    def read(self, channel: str) -> "Chunk | None":
        """Inside a decoder: another channel's chunk at the same place and level, or None if it is empty. Waits for it.

        That channel needs the same `chunk_blocks`. If its chunk changes, this one is decoded again.
        """
        if self._companions is None or (read := self._companions.read) is None:
            raise InvalidInputError("chunk.read works only inside the decoder that was given the chunk")
        found = read(channel)
        return found and replace(found, _companions=self._companions)

    @property
    def record_origins(self) -> Array:
        """For records: an (n, 2) array with the (x, z) of the lowest corner of each one's block, in metres."""
        if self._counts is None:
            raise InvalidInputError(f'channel "{self.key.channel}" has no records: it is a Raster')
        side, blocks = len(self.present), self._record_blocks
        if blocks is None:
            rows, columns = np.divmod(np.arange(side * side).repeat(self._counts.ravel()), side)
            blocks = np.stack([columns + self.key.cx * side, rows + self.key.cz * side], axis=1)
        origins: Array = blocks * (self.size / (side << self.key.level))
        return origins

    def block(self, bx: int, bz: int) -> Array | None:
        """One block, by its coordinates in the world, or None if it was never written. Only at level 0."""
        if self.key.level:
            raise InvalidInputError(f"{self.key} has no whole blocks; only level 0 has")
        side = len(self.present)
        left, near = self.key.cx * side, self.key.cz * side
        column = checks.whole(bx, f"bx in {self.key}", left, left + side - 1) - left
        row = checks.whole(bz, f"bz in {self.key}", near, near + side - 1) - near
        return Blocks(self.present, self.data, self._counts).block(column, row)

    def __repr__(self) -> str:
        level = f" level {self.key.level}" * bool(self.key.level)
        return f"<Chunk {self.key.channel!r} ({self.key.cx}, {self.key.cz}){level} {self.data.dtype} {self.data.shape}>"


class Blocks(Struct, frozen=True, eq=False, gc=False):
    """What a chunk stores, wherever it lies. At level L its "blocks" are *cells* of 2^L × 2^L blocks."""

    present: Mask
    data: Array
    """A raster's square with `fill` in its absent blocks, or the records of all blocks, row by row."""
    counts: Array | None = None
    """For records: how many each block has, as [z, x]."""
    bare: Mask | None = None
    """For a padded raster, as in `Chunk`. Above level 0, a cell is bare if any of its samples is not `written`."""
    written: Mask | None = None
    """For a raster above level 0: the [z, x] samples of `data` that lie in a written block. None if all do."""
    record_blocks: Array | None = None
    """For records above level 0: the (bx, bz) of each one's block. Within a cell, blocks come row by row."""

    def block(self, column: int, row: int) -> Array | None:
        if not self.present[row, column]:
            return None
        if self.counts is None:
            samples = len(self.data) // len(self.present)
            return self.data[row * samples : (row + 1) * samples, column * samples : (column + 1) * samples]
        start = int(self.counts.ravel()[: row * len(self.present) + column].sum())
        return self.data[start : start + int(self.counts[row, column])]
