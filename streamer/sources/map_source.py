"""A raster or record channel, as the pages and chunks that the plan asks for."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from streamer.errors import StreamerError
from streamer.formats import frames
from streamer.maps.outcomes import Outcomes
from streamer.model.channels import Raster, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell
from streamer.model.keys import ChunkKey
from streamer.sources.layered_map import LayeredMap
from streamer.sources.requests import Answer, ChunkData, ItemKey, Listing, Survey, page_id


class MapSource:
    def __init__(self, store: LayeredMap, channel: Stored, block_size: float) -> None:
        self._store = store
        self._channel = channel
        self._chunk_size = block_size * channel.chunk_blocks
        self._raster_bytes = 0
        if isinstance(channel, Raster):
            self._raster_bytes = (
                (chunk_side(channel) + 2 * channel.border) ** 2 * channel.bands * channel.dtype.itemsize
            )

    def survey(self, part: int) -> Survey:
        fields = np.array(self._store.fields(self._channel), np.int64).reshape(-1, 2)
        return Survey(
            fields, np.concatenate([fields.T, fields.T + 1]) * (field_chunks(self._channel) * self._chunk_size)
        )

    def listings(self, ids: Sequence[tuple[int, ...]]) -> Sequence[Answer]:
        by_level, listings = _by_level([(*id_, 0)[:3] for id_ in ids]), dict[tuple[int, ...], Listing]()
        self._store.prefetch(self._channel, fields=by_level)
        for level, fields in by_level.items():
            try:
                found = self._store.chunk_bytes(self._channel, fields, level)
            except StreamerError as error:
                found = dict.fromkeys(fields, error)
            if found:
                own = self._listings(list(found), list(found.values()), level)
                listings.update(zip((page_id(*field, level) for field in found), own, strict=True))
        return list(map(listings.get, ids))

    def chunks(self, keys: Sequence[ChunkKey]) -> Sequence[Answer]:
        places = [(key.cx, key.cz, key.level) for key in keys]
        by_level, loaded = _by_level(places), dict[int, tuple[int, Outcomes[Blocks]]]()
        self._store.prefetch(self._channel, chunks=by_level)
        for level, cells in by_level.items():
            try:
                loaded[level] = self._store.load(self._channel, cells, level)
            except StreamerError as error:
                loaded[level] = 0, dict.fromkeys(cells, error)
        return [
            _packed(key, each, loaded[level][0]) if isinstance(each := loaded[level][1].get((x, z)), Blocks) else each
            for key, (x, z, level) in zip(keys, places, strict=True)
        ]

    def _listings(self, fields: list[Cell], contents: list[Array | StreamerError], level: int) -> Iterator[Listing]:
        side = field_chunks(self._channel)
        # With no index we cannot tell which chunks exist. Listing them all lets each one say why it is missing.
        unknown = np.ones((side, side), np.int64)
        by_field = np.array([unknown if isinstance(each, StreamerError) else each for each in contents])
        numbers, rows, columns = np.nonzero(by_field)
        cx, cz = np.array(fields)[numbers].T * side + (columns, rows)
        names, levels = itertools.repeat(self._channel.name), itertools.repeat(level)
        keys: list[ItemKey] = list(map(ChunkKey, names, cx.tolist(), cz.tolist(), levels))
        boxes, places = np.array([cx, cz, cx + 1, cz + 1]) * (self._chunk_size * 2**level), np.arange(side * side)
        sizes = np.full(len(keys), self._raster_bytes) if self._raster_bytes else by_field[by_field != 0]
        for start, end in itertools.pairwise(np.searchsorted(numbers, range(len(fields) + 1)).tolist()):
            # The plan keeps the boxes, and a view of them would keep the whole batch's alive.
            own = boxes[:, start:end].copy()
            yield Listing(keys[start:end], own, places[: end - start], sizes[start:end], level=level)


def _by_level(places: Sequence[tuple[int, ...]]) -> dict[int, list[Cell]]:
    groups: dict[int, list[Cell]] = {}
    for x, z, level in places:
        groups.setdefault(level, []).append((x, z))
    return groups


def _packed(key: ChunkKey, blocks: Blocks, last_change: int) -> ChunkData:
    """Bytes of its own, which do not keep the rest of its batch alive."""
    data, present = blocks.data.tobytes(), blocks.present.tobytes()
    if blocks.counts is None and blocks.bare is None and 0 not in present:
        return ChunkData(key, data, None, None, len(data), frames.digest(data) >> 1, last_change)
    counts = None if blocks.counts is None else blocks.counts.astype("<u4", copy=False).tobytes()
    bare = None if blocks.bare is None else blocks.bare.tobytes()
    origins = None if blocks.record_blocks is None else blocks.record_blocks.astype("<i8", copy=False).tobytes()
    digest = frames.digest(data + present + (counts or bare or b"") + (origins or b"")) >> 1
    size_bytes = len(data) + len(counts or b"") + len(origins or b"")
    return ChunkData(key, data, present, counts, size_bytes, digest, last_change, bare, origins)
