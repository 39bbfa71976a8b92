"""A raster or record channel, as the pages and chunks that the plan asks for."""

import itertools
from collections.abc import Sequence

import numpy as np

from streamer.errors import StreamerError
from streamer.maps.store import Contents, Store
from streamer.model.channels import Raster, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks, Chunk
from streamer.model.grid import Cell
from streamer.model.keys import ChunkKey
from streamer.planning.requests import Answer, Content, Listing, Survey


class MapSource:
    def __init__(self, store: Store, channel: Stored, block_size: float) -> None:
        self._store = store
        self._channel = channel
        self._chunk_size = block_size * channel.chunk_blocks
        self._raster_bytes = 0
        if isinstance(channel, Raster):
            side = chunk_side(channel)
            self._raster_bytes = (side + 2 * channel.border) ** 2 * channel.bands * channel.dtype.itemsize
            self._inner = (slice(channel.border, channel.border + side),) * 2 if channel.border else None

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
            self._content(key, each) if isinstance(each, Blocks) else each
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
            np.full(len(rows), self._raster_bytes) if self._raster_bytes else sizes[rows, columns],
        )

    def _content(self, key: ChunkKey, blocks: Blocks) -> Content:
        # Arrays over their own bytes are read-only for good, and do not keep the rest of their batch alive.
        present = np.ndarray(blocks.present.shape, bool, blocks.present.tobytes())
        origin = key.cx * self._chunk_size, key.cz * self._chunk_size
        if blocks.counts is not None:
            chunk = Chunk(key, origin, self._chunk_size, blocks.data, blocks.data, present, blocks.counts)
            return Content(chunk, blocks.data.nbytes + blocks.counts.nbytes)
        padded = np.ndarray(blocks.data.shape, blocks.data.dtype, blocks.data.tobytes())
        data = padded[self._inner] if self._inner else padded
        return Content(Chunk(key, origin, self._chunk_size, data, padded, present), self._raster_bytes)
