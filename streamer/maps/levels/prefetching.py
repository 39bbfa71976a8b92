"""Having a server send many heads or tiles together, whatever their channels and levels.

Nothing here fails or is needed: reading each part afterwards tells what went wrong with it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.formats import built
from streamer.maps.built_store import BuiltStore
from streamer.maps.built_tiles import Layer
from streamer.maps.levels import halving
from streamer.maps.levels.census import Census
from streamer.model import grid
from streamer.model.channels import Stored, field_chunks
from streamer.model.grid import Cell

Wanted: TypeAlias = Mapping[tuple[Stored, int], Collection[Cell]]
"""Fields or chunks, by channel and level."""

_LEVELS_AHEAD = 3  # A tile of level 3 is made from 64 of level 0: a few megabytes.


class _Part(Struct, frozen=True):
    """A stored node that something wanted is made from."""

    store: BuiltStore
    channel: Stored
    level: int
    cell: Cell
    wanted_level: int

    def path(self, place: Cell | None = None) -> str:
        if self.level:
            return built.level_path(self.level, self.cell, self.channel.name, place)
        return built.head_path(self.cell) if place is None else built.tile_path(self.cell, self.channel.name, place)

    def head(self) -> Layer | None:
        with suppress(StreamerError):
            if self.level and (levels := self.store.levels()):
                return levels.head(self.channel, self.level, self.cell)
            if isinstance(layer := self.store.tiles.layers(self.channel, [self.cell]).get(self.cell), Layer):
                return layer
        return None


def heads(census: Census, fields: Wanted) -> None:
    _fetch((part, None) for part in _parts(census, fields))


def tiles(census: Census, chunks: Wanted) -> None:
    if not census.is_remote:
        return
    fields = {key: grid.by_square(cells, field_chunks(key[0])) for key, cells in chunks.items()}
    parts, wanted = list(_parts(census, fields)), {key: set(cells) for key, cells in chunks.items()}
    _fetch((part, None) for part in parts)
    _fetch((part, place) for part in parts for place in _places(part, wanted[part.channel, part.wanted_level]))


def _parts(census: Census, fields: Wanted) -> Iterator[_Part]:
    for (channel, wanted_level), cells in fields.items() if census.is_remote else ():
        for (level, cell), source in census.inputs(wanted_level, cells):
            is_soon_read = level or source.levels or wanted_level <= _LEVELS_AHEAD
            if is_soon_read and isinstance(source.store, BuiltStore) and source.store.files.volume.is_remote:
                yield _Part(source.store, channel, level, cell, wanted_level)


def _places(part: _Part, chunks: set[Cell]) -> Iterator[Cell]:
    if (layer := part.head()) is not None:
        for place in layer.tiles:
            area = halving.area_of(part.level, part.cell, layer, place)
            above = grid.cells_under(area.cx, area.cz, area.count, area.count, 2 ** (part.wanted_level - part.level))
            if not chunks.isdisjoint(above):
                yield place


def _fetch(wanted: Iterable[tuple[_Part, Cell | None]]) -> None:
    paths = defaultdict[BuiltStore, list[str]](list)
    for part, place in wanted:
        paths[part.store].append(part.path(place))
    for store, own in paths.items():
        with suppress(StreamerError):
            store.files.prefetch(own)
