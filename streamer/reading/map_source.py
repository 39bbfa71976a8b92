"""A raster or record channel, as the pages and chunks that the plan asks for."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from streamer.errors import StreamerError
from streamer.maps.store import Contents, Store
from streamer.model.channels import Raster, Stored, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks, Chunk
from streamer.model.grid import Cell, Mask
from streamer.model.keys import ChunkKey
from streamer.planning.requests import Answer, Content, Listing, Survey


class ChunkMaker:
    """Arrays over their own bytes are read-only for good, and do not keep the rest of their batch alive."""

    def __init__(self, channel: Stored, block_size: float) -> None:
        self._dtype = channel.dtype
        self._size = block_size * channel.chunk_blocks
        self._blocks = channel.chunk_blocks, channel.chunk_blocks
        self._all_written = b"\1" * channel.chunk_blocks**2
        self._all_present: Mask = np.ndarray(self._blocks, bool, self._all_written)
        self.raster_bytes = 0
        if isinstance(channel, Raster):
            side, border = chunk_side(channel), channel.border
            self._shape = shape_of(channel, side + 2 * border, side + 2 * border)
            self._inner = (slice(border, border + side),) * 2 if border else None
            self.raster_bytes = math.prod(self._shape) * channel.dtype.itemsize

    def from_blocks(self, key: ChunkKey, blocks: Blocks) -> Content:
        counts = None if blocks.counts is None else blocks.counts.astype("<u4", copy=False).tobytes()
        return self.from_bytes(key, blocks.data.tobytes(), blocks.present.tobytes(), counts)

    def from_bytes(self, key: ChunkKey, data: bytes, present: bytes, counts: bytes | None) -> Content:
        origin, mask = (key.cx * self._size, key.cz * self._size), self._all_present
        if present != self._all_written:
            mask = np.ndarray(self._blocks, bool, present)
        if counts is not None:
            records = np.ndarray(len(data) // self._dtype.itemsize, self._dtype, data)
            chunk = Chunk(key, origin, self._size, records, records, mask, np.ndarray(self._blocks, "<u4", counts))
            return Content(chunk, len(data) + len(counts))
        padded = np.ndarray(self._shape, self._dtype, data)
        inner = padded[self._inner] if self._inner else padded
        return Content(Chunk(key, origin, self._size, inner, padded, mask), len(data))


class MapSource:
    def __init__(self, store: Store, channel: Stored, block_size: float) -> None:
        self._store = store
        self._channel = channel
        self._maker = ChunkMaker(channel, block_size)

    def survey(self) -> Survey:
        fields = np.array(self._store.fields(), np.int64).reshape(-1, 2)
        side = float(field_chunks(self._channel))
        return Survey(fields, np.concatenate([fields.T, fields.T + 1]) * side)

    def listings(self, ids: Sequence[tuple[int, ...]]) -> Sequence[Answer]:
        fields = [(fx, fz) for fx, fz in ids]
        try:
            found = self._store.contents(self._channel, fields)
        except StreamerError as error:
            found = dict.fromkeys(fields, error)
        return [self._listing(field, found[field]) if field in found else None for field in fields]

    def chunks(self, keys: Sequence[ChunkKey]) -> Sequence[Answer]:
        cells = [(key.cx, key.cz) for key in keys]
        found = self._store.load_padded(self._channel, cells)
        return [
            self._maker.from_blocks(key, each) if isinstance(each, Blocks) else each
            for key, each in zip(keys, map(found.get, cells), strict=True)
        ]

    def _listing(self, field: Cell, contents: Contents | StreamerError) -> Listing:
        side = field_chunks(self._channel)
        # With no index we cannot tell which chunks exist. Listing them all lets each one say why it is missing.
        sizes = contents.chunk_bytes if isinstance(contents, Contents) else np.ones((side, side), np.int64)
        rows, columns = np.nonzero(sizes)
        cx, cz = columns + field[0] * side, rows + field[1] * side
        return Listing(
            list(map(ChunkKey, itertools.repeat(self._channel.name), cx.tolist(), cz.tolist())),
            np.array([cx, cz, cx + 1, cz + 1], float),
            np.arange(len(rows)),
            np.full(len(rows), self._maker.raster_bytes) if self._maker.raster_bytes else sizes[rows, columns],
        )
