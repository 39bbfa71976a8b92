"""A raster or record channel, as the pages and chunks that the plan asks for."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamer.errors import StreamerError
from streamer.maps.store import Contents, Store
from streamer.model.channels import Raster, Stored, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks, Chunk
from streamer.model.grid import Cell, Mask
from streamer.model.keys import ChunkKey
from streamer.planning.requests import Answer, Content, ItemKey, Listing, Survey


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
        listings = dict(zip(found, self._listings(list(found), list(found.values())), strict=True)) if found else {}
        return list(map(listings.get, fields))

    def chunks(self, keys: Sequence[ChunkKey]) -> Sequence[Answer]:
        cells = [(key.cx, key.cz) for key in keys]
        found = self._store.load_padded(self._channel, cells)
        return [
            self._maker.from_blocks(key, each) if isinstance(each, Blocks) else each
            for key, each in zip(keys, map(found.get, cells), strict=True)
        ]

    def _listings(self, fields: list[Cell], contents: list[Contents | StreamerError]) -> Iterator[Listing]:
        side = field_chunks(self._channel)
        # With no index we cannot tell which chunks exist. Listing them all lets each one say why it is missing.
        unknown = np.ones((side, side), np.int64)
        by_field = np.array([each.chunk_bytes if isinstance(each, Contents) else unknown for each in contents])
        numbers, rows, columns = np.nonzero(by_field)
        cx, cz = np.array(fields)[numbers].T * side + (columns, rows)
        keys: list[ItemKey] = list(map(ChunkKey, itertools.repeat(self._channel.name), cx.tolist(), cz.tolist()))
        boxes, places = np.array([cx, cz, cx + 1, cz + 1], float), np.arange(side * side)
        sizes = np.full(len(keys), self._maker.raster_bytes) if self._maker.raster_bytes else by_field[by_field != 0]
        for start, end in itertools.pairwise(np.searchsorted(numbers, range(len(fields) + 1)).tolist()):
            # The plan keeps the boxes, and a view of them would keep the whole batch's alive.
            yield Listing(keys[start:end], boxes[:, start:end].copy(), places[: end - start], sizes[start:end])
