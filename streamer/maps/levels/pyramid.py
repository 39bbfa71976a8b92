"""One channel's heads and tiles at any level, for the length of one call.

Damage goes up the levels as the list of chunks of level 0 that could not be read, less those that no longer show. What
it touches is never remembered, since the next read may succeed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xxhash import xxh3_128_digest

from streamer.errors import CorruptDataError, StreamerError
from streamer.files.storage.calls import stop_if_cancelled
from streamer.formats import built, chunk_codec, levels, manifest
from streamer.formats.levels import Area, Tile
from streamer.maps import assembly
from streamer.maps.built_tiles import Layer, layer_for, layer_in
from streamer.maps.levels import halving, prefetching
from streamer.maps.levels.census import Census, Node, Source
from streamer.maps.levels.memo import Memo
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, Moved, Version
from streamer.model import grid
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Cell

_T = TypeVar("_T", Layer, Tile)
_R = TypeVar("_R")
Damage: TypeAlias = dict[Cell, StreamerError]


class Pyramid:
    """For one thread."""

    def __init__(self, channel: Stored, census: Census, memo: Memo, level: int, fields: list[Cell]) -> None:
        """It answers for these fields of a level, and all that is under them."""
        self.channel = channel
        self.census = census
        self._memo = memo
        self._salt = repr((channel.name, manifest.layout_of(channel))).encode()
        self._ids: dict[Node, bytes | None] = {}
        self._unsure: dict[Node, tuple[Layer, Damage]] = {}
        self._versions: Outcomes[Version] = {}
        inputs = [(cell, source) for (_, cell), source in census.inputs(level, fields) if source.levels is None]
        for source in census.sources:
            if cells := [cell for cell, owner in inputs if owner is source]:
                self._versions |= source.store.versions(channel, cells)

    def head(self, level: int, cell: Cell, *, may_repair: bool = True) -> tuple[Layer | None, Damage]:
        """A field that cannot be read counts as all written, so that its chunks are asked for and say why.

        With `may_repair`, a stored node that is damaged is made from its children.
        """
        if (name := self._id(level, cell)) is None:
            return None, {}
        if (layer := self._memo.get(level, name)) is not None:
            return layer, {}
        if (level, cell) in self._unsure:
            return self._unsure[level, cell]
        stop_if_cancelled()
        if (holder := self.census.holder(level, cell)) is not None:
            try:
                return self._note(level, name, holder.is_current, lambda: holder.head(self.channel, level, cell)), {}
            except CorruptDataError:
                if not may_repair:
                    raise
        found, damage = self._derive_head(level, cell, name) if level else self._read_head(cell, name)
        if found is not None and damage:
            self._unsure[level, cell] = found, damage
        return found, damage

    def tile(self, area: Area, cell: Cell, layer: Layer, *, may_repair: bool = True) -> tuple[Tile, Damage]:
        level, channel = area.level, self.channel
        if not level:
            return self._read_tile(area, cell, layer)
        name = xxh3_128_digest(repr((self._id(level, cell), area.cx, area.cz, area.count)).encode())
        if (tile := self._memo.get(level, name)) is not None:
            return tile, {}
        stop_if_cancelled()
        if (holder := self.census.holder(level, cell)) is not None:
            place = area.cx // area.count % layer.tiles_across, area.cz // area.count % layer.tiles_across
            try:
                return self._note(level, name, holder.is_current, lambda: holder.tile(channel, area, cell, place)), {}
            except CorruptDataError:
                if not may_repair:
                    raise
        return self._remembered(
            (level, cell),
            name,
            lambda: self._make_tile(area, cell),
            lambda tile: [*levels.forms(channel, area, tile)][-1].data,
            lambda data: levels.decode(channel, area, data, "a cached level"),
        )

    def _id(self, level: int, cell: Cell) -> bytes | None:
        """Names a node by what is under it. None if nothing is, though a pack with levels is not asked."""
        if (level, cell) not in self._ids:
            owners = self.census.owners(level)
            parts: list[object] = []
            if (owner := owners.get(cell)) and owner.levels and level <= owner.levels.index.top:
                parts = [owner.levels.index.checksum]
            elif level and cell in owners:
                parts = list(filter(None, (self._id(level - 1, child) for child in halving.children(cell))))
            elif not level and (version := self._versions.get(cell)) is not None:
                parts = [version.content_id if isinstance(version, Version) else None]
            name = xxh3_128_digest(self._salt + repr((level, cell, parts)).encode()) if parts else None
            self._ids[level, cell] = name
        return self._ids[level, cell]

    def _below(self, level: int, cell: Cell) -> tuple[dict[Cell, Layer], Damage]:
        heads = {child: self.head(level - 1, child) for child in self.census.children(level, cell)}
        damage = next((damage for _, damage in heads.values() if damage), {})
        return {child: layer for child, (layer, _) in heads.items() if layer is not None}, damage

    def _derive_head(self, level: int, cell: Cell, name: bytes) -> tuple[Layer | None, Damage]:
        def make() -> tuple[Any, Damage]:
            below, damage = self._below(level, cell)
            return halving.head(self.channel, level, below) if below else None, damage

        return self._remembered(
            (level, cell),
            name,
            make,
            lambda layer: built.encode_head({self.channel.name: layer.stored}),
            lambda data: layer_in(data, self.channel, "a cached level"),
        )

    def _make_tile(self, area: Area, cell: Cell) -> tuple[Tile, Damage]:
        damage: Damage = {}

        def parts(below: Mapping[Cell, Layer]) -> Iterator[tuple[Area, Tile]]:
            for child, place in halving.tiles_under(area, below):
                inner = halving.area_of(area.level - 1, child, below[child], place)
                part, lost = self.tile(inner, child, below[child])
                damage.update(_showing(self.channel, area, lost))
                yield inner, part

        if self.census.is_remote:
            chunks = list(grid.cells_under(area.cx, area.cz, area.count, area.count, 1))
            prefetching.tiles(self.census, {(self.channel, area.level): chunks})
        return halving.tile(self.channel, area, parts(self._below(area.level, cell)[0])), damage

    def _remembered(
        self,
        node: Node,
        name: bytes,
        make: Callable[[], tuple[_T, Damage]],
        encode: Callable[[_T], bytes],
        decode: Callable[[bytes], Any],
    ) -> tuple[_T, Damage]:
        level, is_costly = node[0], len(self.census.children(*node)) > 1  # An only child is as quick to read.
        with self._memo.turn(name):
            if (value := self._memo.get(level, name)) is not None:
                return value, {}
            if is_costly and (data := self._memo.read(name, self.census.cipher)) is not None:
                value = decode(data)
            else:
                value, damage = make()
                if damage or value is None:
                    return value, damage
                if is_costly:
                    self._memo.write(name, self.census.cipher, encode(value))
            self._memo.put(level, name, value, value.nbytes)
            return value, {}

    def _note(self, level: int, name: bytes, is_current: Callable[[], bool], read: Callable[[], Any]) -> Any:
        if (value := _steadily(is_current, read)) is not None:
            self._memo.put(level, name, value, value.nbytes)
        return value

    def _read_head(self, cell: Cell, name: bytes) -> tuple[Layer | None, Damage]:
        channel, source = self.channel, self._owner(cell)

        def read() -> Layer | None:
            if isinstance(contents := source.store.contents(channel, [cell]).get(cell), StreamerError):
                raise contents
            return None if contents is None else Layer(channel, layer_for(channel, contents, is_padded=False))

        try:
            if isinstance(version := self._versions.get(cell), StreamerError):
                raise version
            return self._note(0, name, lambda: self._is_current(cell), read), {}
        except StreamerError as error:
            size_bytes = chunk_codec.raster_bytes(channel) if isinstance(channel, Raster) else 1
            sizes = np.full((field_chunks(channel),) * 2, size_bytes)
            unknown = Contents(np.ones((FIELD_BLOCKS, FIELD_BLOCKS), bool), sizes)
            return Layer(channel, layer_for(channel, unknown, is_padded=False)), {cell: error}

    def _read_tile(self, area: Area, cell: Cell, layer: Layer) -> tuple[Tile, Damage]:
        channel, store = self.channel, self._owner(cell).store
        chunks = list(grid.cells_under(area.cx, area.cz, area.count, area.count, 1))

        def of_chunks(found: Outcomes[Blocks]) -> tuple[Tile, Damage]:
            good = {chunk: each for chunk, each in found.items() if isinstance(each, Blocks)}
            damage = {chunk: each for chunk, each in found.items() if isinstance(each, StreamerError)}
            if isinstance(channel, Records):
                return halving.of_records(channel, area, good), damage
            samples = assembly.read_samples(lambda *_: dict(good), channel, *_rectangle(channel, area))
            return halving.of_samples(channel, area, layer, samples), damage

        def read() -> tuple[Tile, Damage]:
            if isinstance(channel, Raster):
                try:
                    samples = store.read_samples(channel, *_rectangle(channel, area))
                    return halving.of_samples(channel, area, layer, samples), {}
                except StreamerError:
                    stop_if_cancelled()  # Otherwise chunk by chunk, to see which of them it concerns.
            return of_chunks(store.load(channel, chunks))

        stop_if_cancelled()
        if (0, cell) in self._unsure:
            return of_chunks(dict.fromkeys(chunks, self._unsure[0, cell][1][cell]))
        return _steadily(lambda: self._is_current(cell), read)

    def _owner(self, cell: Cell) -> Source:
        owner = self.census.owners(0)[cell]
        assert owner is not None
        return owner

    def _is_current(self, cell: Cell) -> bool:
        if (source := self._owner(cell)).levels is not None:
            return source.levels.is_current()
        return source.store.versions(self.channel, [cell]).get(cell) == self._versions[cell]


def _steadily(is_current: Callable[[], bool], read: Callable[[], _R]) -> _R:
    try:
        value = read()
    except StreamerError:
        if is_current():
            raise
        raise Moved from None
    if not is_current():
        raise Moved
    return value


def _rectangle(channel: Raster, area: Area) -> tuple[int, int, int, int]:
    side = chunk_side(channel)
    return area.cx * side, area.cz * side, area.count * side, area.count * side


def _showing(channel: Stored, area: Area, damage: Damage) -> Iterable[tuple[Cell, StreamerError]]:
    """What of it a tile depends on. That is any chunk of records under it, so one will do for each of its own."""
    level = area.level
    inside = [
        ((cx, cz), error)
        for (cx, cz), error in damage.items()
        if 0 <= (cx >> level) - area.cx < area.count and 0 <= (cz >> level) - area.cz < area.count
    ]
    if isinstance(channel, Records):
        return {(cx >> level, cz >> level): ((cx, cz), error) for (cx, cz), error in inside}.values()
    side = chunk_side(channel)
    return [(chunk, error) for chunk, error in inside if all(-each * side % 2**level < side for each in chunk)]
