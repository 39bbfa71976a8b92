"""A level above 0 as a store."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from streamer.errors import CorruptDataError, LockedError, StreamerError, passing
from streamer.files.net.cache import Cache
from streamer.files.storage import calls
from streamer.formats import levels
from streamer.formats.levels import Area, RasterTile, RecordTile
from streamer.maps import assembly
from streamer.maps.built_tiles import Layer, by_tile
from streamer.maps.field_reader import PATIENCE_S
from streamer.maps.levels import halving, prefetching
from streamer.maps.levels.census import Census, Source
from streamer.maps.levels.memo import Memo
from streamer.maps.levels.pyramid import Pyramid
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, Moved, Store
from streamer.model import grid
from streamer.model.channels import Raster, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Cell

_T = TypeVar("_T")


class Levels:
    """What all levels of one map share. Safe across threads."""

    def __init__(self, sources: Callable[[], list[Source]], cache: Cache | None) -> None:
        self._sources = sources
        self._memo = Memo(cache)
        self._census = Census([])
        self._lock = threading.Lock()

    def census(self) -> Census:
        sources = self._sources()
        with self._lock:
            if sources != self._census.sources:
                self._census = Census(sources)
            return self._census

    def at_one_commit(self, channel: Stored, level: int, fields: list[Cell], read: Callable[[Pyramid], _T]) -> _T:
        """What was worked out before a commit got in the way is remembered, so each attempt has less to do."""
        deadline = None
        while True:
            with suppress(Moved):
                pyramid = Pyramid(channel, census := self.census(), self._memo, level, fields)
                if self.census() is census:
                    found = read(pyramid)
                    calls.stop_if_cancelled()
                    return found
            if time.monotonic() > (deadline := deadline or time.monotonic() + PATIENCE_S):
                raise passing(LockedError(f'channel "{channel.name}" keeps changing faster than it can be read'))


class LevelStore(Store):
    """A call that is cancelled raises a passing error."""

    is_coarse = True

    def __init__(self, shared: Levels, level: int) -> None:
        self._levels = shared
        self._level = level

    def fields(self) -> list[Cell]:
        return sorted(self._levels.census().owners(self._level))

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        cells = self.fields() if fields is None else list(fields)

        def read(pyramid: Pyramid) -> Outcomes[Contents]:
            prefetching.heads(pyramid.census, {(channel, self._level): cells})
            found: Outcomes[Contents] = {}
            for cell in cells:
                try:
                    if (layer := pyramid.head(self._level, cell, may_repair=False)[0]) is not None:
                        found[cell] = layer.contents
                except StreamerError as error:
                    found[cell] = error
            return found

        return self._levels.at_one_commit(channel, self._level, cells, read)

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        return self._load(set(chunks), channel, chunks)

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        return assembly.load_padded(partial(self._load, set(chunks)), channel, chunks, is_coarse=True)

    def _load(self, asked: set[Cell], channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        """The rest of `chunks` only lend a border, which a damaged stored tile should not spoil."""
        groups = grid.by_square(chunks, field_chunks(channel))

        def read(pyramid: Pyramid) -> Outcomes[Blocks]:
            prefetching.tiles(pyramid.census, {(channel, self._level): chunks})
            found: Outcomes[Blocks] = {}
            for cell, group in groups.items():
                found |= self._chunks(pyramid, cell, group, may_repair=False)
                if spoilt := [c for c in group if c not in asked and isinstance(found.get(c), CorruptDataError)]:
                    found = {chunk: found[chunk] for chunk in found.keys() - spoilt}
                    found |= self._chunks(pyramid, cell, spoilt, may_repair=True)
            return found

        return self._levels.at_one_commit(channel, self._level, list(groups), read)

    def _chunks(self, pyramid: Pyramid, cell: Cell, chunks: list[Cell], *, may_repair: bool) -> Outcomes[Blocks]:
        level, channel = self._level, pyramid.channel
        try:
            layer, _ = pyramid.head(level, cell, may_repair=may_repair)
        except StreamerError as error:
            return dict.fromkeys(chunks, error)
        found: Outcomes[Blocks] = {}
        for place, wanted in by_tile(layer, chunks).items() if layer else ():
            assert layer is not None
            area = halving.area_of(level, cell, layer, place)
            try:
                tile, damage = pyramid.tile(area, cell, layer, may_repair=may_repair)
            except StreamerError as error:
                found |= dict.fromkeys(wanted, error)
                continue
            if isinstance(tile, RecordTile):
                found |= _cut_records(channel, layer, area, tile, wanted)
            elif isinstance(channel, Raster):
                found |= _cut_squares(channel, layer, area, tile, wanted)
            errors = {(cx >> level, cz >> level): error for (cx, cz), error in damage.items()}
            found |= {chunk: errors[chunk] for chunk in errors.keys() & wanted}
        return found


def _cut_squares(channel: Raster, layer: Layer, area: Area, tile: RasterTile, chunks: list[Cell]) -> Outcomes[Blocks]:
    side, across = chunk_side(channel), field_chunks(channel)
    found: Outcomes[Blocks] = {}
    for cx, cz in chunks:
        x, z = (cx - area.cx) * side, (cz - area.cz) * side
        data, present = tile.samples[z : z + side, x : x + side], layer.masks[cz % across][cx % across]
        if tile.written is None or (written := tile.written[z : z + side, x : x + side]).all():
            found[cx, cz] = Blocks(present, data)
        else:
            (data := data.copy())[~written] = np.array(channel.fill, channel.dtype)
            found[cx, cz] = Blocks(present, data, written=written)
    return found


def _cut_records(channel: Stored, layer: Layer, area: Area, tile: RecordTile, chunks: list[Cell]) -> Outcomes[Blocks]:
    side, across = channel.chunk_blocks, field_chunks(channel)
    counts = np.bincount(levels.cell_numbers(channel, area, tile.blocks), minlength=(area.count * side) ** 2)
    counts = counts.astype("<u4").reshape(-1, side, side)
    starts, records = [0, *counts.sum(axis=(1, 2)).cumsum().tolist()], tile.rows.reshape(-1).view(channel.dtype)
    found: Outcomes[Blocks] = {}
    for cx, cz in chunks:
        number = (cz - area.cz) * area.count + cx - area.cx
        own, present = slice(starts[number], starts[number + 1]), layer.masks[cz % across][cx % across]
        found[cx, cz] = Blocks(present, records[own], counts[number], record_blocks=tile.blocks[own])
    return found
