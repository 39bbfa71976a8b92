"""All that has been read or decoded, by ticket. It lives in the game's process, and the core says when it goes."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.core.messages import Eviction
from streamer.model.channels import Channel, Raster, Scene, Stored, chunk_side, shape_of
from streamer.model.chunks import Chunk, Companions
from streamer.model.grid import Array, Mask
from streamer.sources.requests import AssetData, ChunkData


class Value(Struct):
    """What a decoder returned."""

    value: Any
    chunk: Chunk | None
    size_bytes: int
    digest: int
    """Of all that it was made from, or 0 if that is not only the item's own bytes."""
    fingerprint: int
    companions: dict[str, int] = {}
    """For a chunk: the digest of what its decoder read of each other channel."""


class ChunkMaker:
    """Arrays over bytes are read-only for good, so any thread may use them."""

    def __init__(self, channel: Stored, block_size: float) -> None:
        self.top_level = 0
        self._raising = threading.Lock()
        self._dtype = channel.dtype
        self._size = block_size * channel.chunk_blocks
        self._blocks = channel.chunk_blocks, channel.chunk_blocks
        self._all_present: Mask = np.ndarray(self._blocks, bool, b"\1" * channel.chunk_blocks**2)
        if isinstance(channel, Raster):
            side, border = chunk_side(channel), channel.border
            self._shape = shape_of(channel, side + 2 * border, side + 2 * border)
            self._inner = (slice(border, border + side),) * 2 if border else None

    def make(self, read: ChunkData, companions: Companions | None = None) -> Chunk:
        key, size = read.key, self._size
        if key.level:
            size *= 2**key.level
            with self._raising:
                self.top_level = max(self.top_level, key.level)
        origin = key.cx * size, key.cz * size
        present = self._all_present if read.present is None else np.ndarray(self._blocks, bool, read.present)
        if read.counts is None:
            padded = np.ndarray(self._shape, self._dtype, read.data)
            bare = None if read.bare is None else np.ndarray((math.isqrt(len(read.bare)),) * 2, bool, read.bare)
            data = padded[self._inner] if self._inner else padded
            return Chunk(key, origin, size, data, padded, present, None, bare, None, companions)
        records = np.ndarray(len(read.data) // self._dtype.itemsize, self._dtype, read.data)
        counts: Array = np.ndarray(self._blocks, "<u4", read.counts)
        blocks = None if read.record_blocks is None else np.frombuffer(read.record_blocks, "<i8").reshape(-1, 2)
        return Chunk(key, origin, size, records, records, present, counts, None, blocks, companions)


class Contents:
    def __init__(self, on_evict: Callable[[Any], object] | None) -> None:
        self.read: dict[int, ChunkData | AssetData] = {}
        self.values: dict[int, Value] = {}
        self.channels: Mapping[str, Channel] = {}
        self.makers: dict[str, ChunkMaker] = {}
        self.dying: deque[Eviction] = deque()
        """Of values, which only the game's thread may free."""
        self.freed: list[int] = []
        """The numbers of evictions that are over, for the next receipt."""
        self._on_evict = on_evict

    def describe(self, channels: Mapping[str, Channel], block_size: float) -> None:
        self.channels = channels
        self.makers = {name: ChunkMaker(c, block_size) for name, c in channels.items() if not isinstance(c, Scene)}

    def evict(self, eviction: Eviction) -> None:
        """From any thread."""
        for ticket in eviction.tickets:
            self.read.pop(ticket, None)
        values = list(filter(self.values.__contains__, eviction.tickets))
        if values or eviction.number:
            self.dying.append(Eviction(eviction.number, values))

    def free_one(self) -> None:
        """On the game's thread, while there are any `dying`. If `on_evict` raises, that value is gone all the same."""
        eviction = self.dying[0]
        if eviction.tickets:
            self._free(eviction.tickets[-1])
            del eviction.tickets[-1:]
        if not eviction.tickets and self.dying and self.dying[0] is eviction:
            self.freed.append(eviction.number)
            self.dying.popleft()

    def close(self) -> None:
        """On the game's thread. Every value gets its turn before the first error is raised."""
        self.read.clear()
        self.dying.clear()
        errors = []
        for ticket in list(self.values):
            try:
                self._free(ticket)
            except Exception as error:
                errors.append(error)
        for error_ in errors:
            raise error_

    def _free(self, ticket: int) -> None:
        if (decoded := self.values.pop(ticket, None)) is not None and self._on_evict is not None:
            self._on_evict(decoded.value)
