"""Making a level from the one below. A build and a game both do it here, so they cannot disagree."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from streamer.formats import chunk_codec, levels
from streamer.formats.levels import Area, RasterTile, RecordTile, Tile
from streamer.maps.built_tiles import Layer, layer_for
from streamer.maps.store import Contents
from streamer.model import grid, thinning
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell

_COUNT_BYTES, _BLOCK_BYTES = 4, 16


def children(cell: Cell) -> list[Cell]:
    return list(grid.cells_under(2 * cell[0], 2 * cell[1], 2, 2, 1))


def head(channel: Stored, level: int, below: Mapping[Cell, Layer]) -> Layer:
    """A node's head from those of its children. It takes no look at records, so their sizes are an estimate."""
    side, table_bytes = field_chunks(channel), _COUNT_BYTES * channel.chunk_blocks**2
    record_bytes = channel.dtype.itemsize + _BLOCK_BYTES
    blocks, sizes = np.zeros((2, FIELD_BLOCKS, 2, FIELD_BLOCKS), bool), np.zeros((2, side, 2, side), np.int64)
    for (fx, fz), layer in below.items():
        blocks[fz % 2, :, fx % 2], sizes[fz % 2, :, fx % 2] = layer.contents.blocks, layer.contents.chunk_bytes
    if isinstance(channel, Raster):
        chunk_bytes = (_pooled(sizes) > 0) * chunk_codec.raster_bytes(channel)
    else:
        counts = np.maximum(sizes - table_bytes, 0) // (record_bytes if level > 1 else channel.dtype.itemsize)
        estimates = table_bytes + -(-_pooled(counts) // 4) * record_bytes
        chunk_bytes = (_pooled(sizes) > 0) * np.minimum(estimates, 2**32 - 1)
    return Layer(channel, layer_for(channel, Contents(_pooled(blocks), chunk_bytes), is_padded=False))


def area_of(level: int, cell: Cell, layer: Layer, place: Cell) -> Area:
    """Of the tile at a place in a node."""
    count, across = layer.stored.tile_chunks, layer.tiles_across
    return Area(level, (cell[0] * across + place[0]) * count, (cell[1] * across + place[1]) * count, count)


def tiles_under(area: Area, below: Mapping[Cell, Layer]) -> Iterator[tuple[Cell, Cell]]:
    """The child and place of each tile that a tile is made from."""
    for cell, layer in below.items():
        across, width = layer.tiles_across, 2 * area.count
        for tx, tz in grid.cells_under(2 * area.cx, 2 * area.cz, width, width, layer.stored.tile_chunks):
            if (tx // across, tz // across) == cell and (place := (tx % across, tz % across)) in layer.places:
                yield cell, place


def tile(channel: Stored, area: Area, parts: Iterable[tuple[Area, Tile]]) -> Tile:
    """A tile from those under it, of which one is held at a time."""
    return _decimated(channel, area, parts) if isinstance(channel, Raster) else _thinned(channel, area, parts)


def of_samples(channel: Raster, area: Area, layer: Layer, samples: Array) -> RasterTile:
    """A square of level 0 as a tile."""
    x, z = (each * channel.chunk_blocks % FIELD_BLOCKS for each in (area.cx, area.cz))
    width = area.count * channel.chunk_blocks
    if layer.is_whole or (present := layer.contents.blocks[z : z + width, x : x + width]).all():
        return RasterTile(samples, None)
    written = grid.enlarged(present, channel.samples)
    (samples := samples.copy())[~written] = 0
    return RasterTile(samples, written)


def of_records(channel: Records, area: Area, chunks: Mapping[Cell, Blocks]) -> RecordTile:
    """Chunks of level 0 as a tile."""
    counts = np.zeros((area.count, area.count, channel.chunk_blocks, channel.chunk_blocks), np.int64)
    rows = [np.empty((0, channel.dtype.itemsize), np.uint8)]
    for cx, cz in sorted(chunks, key=lambda cell: cell[::-1]):
        counts[cz - area.cz, cx - area.cx] = np.asarray(chunks[cx, cz].counts)
        rows.append(thinning.bytes_of(chunks[cx, cz].data))
    joined, blocks = np.concatenate(rows), levels.cell_corners(channel, area, counts)
    return RecordTile(joined, blocks, _ranks(joined.reshape(-1).view(channel.dtype), blocks, counts.ravel()))


def _ranks(records: Array, blocks: Array, counts: Array) -> Array:
    """A few whole blocks at a time, since hashing takes many times the memory of small records."""
    ends = np.cumsum(counts)
    cuts = [0, *ends[np.flatnonzero(np.diff(ends >> 16))].tolist(), len(records)]
    return np.concatenate([thinning.ranks(records[a:b], blocks[a:b]) for a, b in itertools.pairwise(cuts)])


def _decimated(channel: Raster, area: Area, parts: Iterable[tuple[Area, Tile]]) -> RasterTile:
    chunk = chunk_side(channel)
    side = area.count * chunk
    samples, written = np.zeros(shape_of(channel, side, side), channel.dtype), np.zeros((side, side), bool)
    for inner, part in parts:
        assert isinstance(part, RasterTile)
        (rows, to_rows), (columns, to_columns) = (
            _even((start - 2 * origin) * chunk, inner.count * chunk, side)
            for start, origin in ((inner.cz, area.cz), (inner.cx, area.cx))
        )
        samples[to_rows, to_columns] = part.samples[rows, columns]
        written[to_rows, to_columns] = True if part.written is None else part.written[rows, columns]
    return RasterTile(samples, None if written.all() else written)


def _even(start: int, length: int, side: int) -> tuple[slice, slice]:
    """Of a run of samples, those at even places from 0 up to twice `side`: where they are in it, and where they go."""
    first, end = max(-(-start // 2), 0), min(-(-(start + length) // 2), side)
    return slice(2 * first - start, 2 * end - start, 2), slice(first, end)


def _thinned(channel: Records, area: Area, parts: Iterable[tuple[Area, Tile]]) -> RecordTile:
    kept = [(np.empty((0, channel.dtype.itemsize), np.uint8), np.empty((0, 2), np.int64), np.empty(0, np.uint8))]
    for _, part in parts:
        assert isinstance(part, RecordTile)
        (chosen,) = np.nonzero(part.ranks >= area.level)
        chunks = (part.blocks[chosen] >> area.level) // channel.chunk_blocks - (area.cx, area.cz)
        chosen = chosen[((chunks >= 0) & (chunks < area.count)).all(axis=1)]
        kept.append((part.rows[chosen], part.blocks[chosen], part.ranks[chosen]))
    rows, blocks, ranks = map(np.concatenate, zip(*kept, strict=True))
    order = np.lexsort((blocks[:, 0], blocks[:, 1], levels.cell_numbers(channel, area, blocks)))
    return RecordTile(rows[order], blocks[order], ranks[order])


def _pooled(quarters: Array) -> Array:
    """Four [row, z, column, x] squares as one of the same side, by adding each 2×2 of them together."""
    whole = quarters.reshape(2 * quarters.shape[1], -1)
    rows = whole[::2] + whole[1::2]
    pooled: Array = rows[:, ::2] + rows[:, 1::2]
    return pooled
