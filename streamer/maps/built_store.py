"""A built map as a store. Its tiles already have their border around them, so a chunk is one cut from one tile."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_128_digest

from streamer.errors import StreamerError
from streamer.files.storage import calls
from streamer.files.vfs.files import MountFiles
from streamer.files.vfs.web_volumes import WebPack
from streamer.formats import built, chunk_codec
from streamer.maps import built_samples, edges
from streamer.maps.built_tiles import Layer, Tile, Tiles, by_tile, cut_records
from streamer.maps.levels import stored
from streamer.maps.outcomes import Outcomes, checked
from streamer.maps.store import Contents, MountStore, Moved, Version
from streamer.model import grid
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask

_T = TypeVar("_T")
_BATCH = 1024
_FEW_LEAVES = 64  # Up to about here, a remote index is fetched whole.


class BuiltStore(MountStore):
    def __init__(self, files: MountFiles) -> None:
        self.files = files
        self.tiles = Tiles(files)
        self._known: tuple[Hashable, dict[Hashable, Any]] = None, {}

    def has_map(self) -> bool:
        return self.files.has_folder(built.MAP_FOLDER)

    def has_field(self, cell: Cell) -> bool:
        return self.files.find(built.head_path(cell)) is not None

    def fields(self) -> list[Cell]:
        if self._is_slow_to_list() and (levels := self.levels()) is not None:
            return levels.index.fields.copy()
        return self._once("fields", self._list).copy()

    def levels(self) -> stored.StoredLevels | None:
        return self._once("levels", partial(stored.usable, self.files))

    def versions(self, channel: Stored, fields: Sequence[Cell]) -> Outcomes[Version]:
        generation, known = self.files.volume.generation(), self._once(channel, dict[Cell, Version | None])
        found: Outcomes[Version] = {}
        missing = [cell for cell in fields if cell not in known]
        for batch in (missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)):
            calls.stop_if_cancelled()
            layers = self.tiles.layers(channel, batch)
            for cell in batch:
                try:
                    known[cell] = self._version(channel, cell, layers.get(cell), generation)
                except StreamerError as error:
                    found[cell] = error
        if self.files.volume.generation() != generation:
            raise Moved
        return found | {cell: version for cell in fields if (version := known.get(cell))}

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        layers = self._at_one_commit(lambda: self.tiles.layers(channel, self.fields() if fields is None else fields))
        return {cell: each.contents if isinstance(each, Layer) else each for cell, each in layers.items()}

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        return self._at_one_commit(partial(self._load, channel, chunks, 0))

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        border = channel.border if isinstance(channel, Raster) else 0
        try:
            found = self._at_one_commit(partial(self._load, channel, chunks, border))
        except _OtherSettings:
            return super().load_padded(channel, chunks)
        return edges.marked(found, channel, FIELD_BLOCKS, partial(self._written, channel))

    def read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        try:
            return self._at_one_commit(partial(self._read_samples, channel, sx, sz, width, depth))
        except _OtherSettings:
            return super().read_samples(channel, sx, sz, width, depth)

    def _once(self, key: Hashable, find: Callable[[], _T]) -> _T:
        """What only a commit can change. A map that has been extracted from its pack has no commits to go by."""
        generation, known = self.files.volume.generation(), self._known
        if generation is None or generation != known[0]:
            known = self._known = generation, {}
        found: _T = known[1][key] if key in known[1] else known[1].setdefault(key, find())
        return found

    def _is_slow_to_list(self) -> bool:
        volume = self.files.volume
        return isinstance(volume, WebPack) and len(volume.reader.snapshot().leaves) > _FEW_LEAVES

    def _list(self) -> list[Cell]:
        regions = [f"{built.MAP_FOLDER}/{name}" for name in self.files.listdir(built.MAP_FOLDER)]
        return sorted(filter(None, (built.field_named(name) for each in regions for name in self.files.listdir(each))))

    def _version(
        self, channel: Stored, cell: Cell, layer: Layer | StreamerError | None, commit: Hashable
    ) -> Version | None:
        if layer is None:
            return None
        if isinstance(layer, StreamerError):
            raise layer
        entries = [self.files.find(built.tile_path(cell, channel.name, place)) for place in layer.tiles]
        # Only in a pack is a stamp a content id.
        stamps = [each and (each.stamp if commit else (each.location, each.stamp)) for each in entries]
        return Version(xxh3_128_digest(repr((layer.stored.present, stamps)).encode()), commit)

    def _written(self, channel: Stored, fields: list[Cell]) -> dict[Cell, Mask]:
        unknown = np.ones((FIELD_BLOCKS, FIELD_BLOCKS), bool)  # A field that cannot be read reports itself.
        layers = self.tiles.layers(channel, fields)
        return {cell: each.contents.blocks if isinstance(each, Layer) else unknown for cell, each in layers.items()}

    def _at_one_commit(self, read: Callable[[], _T]) -> _T:
        """A patch may land between a head and its tiles."""
        while True:
            generation = self.files.volume.generation()
            try:
                result = read()
                if self.files.volume.generation() == generation:
                    return result
            except StreamerError:
                if self.files.volume.generation() == generation:
                    raise

    def _load(self, channel: Stored, chunks: Sequence[Cell], border: int) -> Outcomes[Blocks]:
        groups = grid.by_square(chunks, field_chunks(channel))
        found: Outcomes[Blocks] = {}
        wanted: dict[Tile, list[Cell]] = {}
        for cell, layer in self.tiles.layers(channel, list(groups)).items():
            if isinstance(layer, StreamerError):
                found |= dict.fromkeys(groups[cell], layer)
            elif border and (border > layer.stored.border or not layer.has_same_fill):
                raise _OtherSettings
            else:
                wanted |= {Tile(cell, place, layer): part for place, part in by_tile(layer, groups[cell]).items()}
        for tile, data in self.tiles.read(channel, list(wanted)):
            if isinstance(data, StreamerError):
                found |= dict.fromkeys(wanted[tile], data)
            elif isinstance(channel, Records):
                found |= cut_records(channel, tile, data, wanted[tile], self.files.name)
            else:
                found |= _cut_squares(channel, tile.layer, data, wanted[tile], border)
        return found

    def _read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        fields = list(grid.cells_under(sx, sz, width, depth, FIELD_BLOCKS * channel.samples))
        layers = checked(self.tiles.layers(channel, fields))
        if not all(layer.has_same_fill for layer in layers.values()):
            raise _OtherSettings
        return built_samples.read(self.tiles, channel, layers, sx, sz, width, depth)


class _OtherSettings(Exception):
    """A mod's world.json gives the channel another fill or a wider border than the tiles were built with."""


def _cut_squares(channel: Raster, layer: Layer, square: Array, chunks: list[Cell], border: int) -> Outcomes[Blocks]:
    side, count, across = chunk_side(channel), layer.stored.tile_chunks, field_chunks(channel)
    spans = [slice(at, at + side + 2 * border) for at in range(layer.stored.border - border, len(square), side)]
    masks = layer.masks
    found: Outcomes[Blocks] = {
        (cx, cz): Blocks(masks[cz % across][cx % across], square[spans[cz % count], spans[cx % count]])
        for cx, cz in chunks
    }
    for cell, blocks in () if layer.has_same_fill else checked(found).items():
        chunk_codec.fill_absent((data := blocks.data.copy())[None], blocks.present[None], channel.fill)
        found[cell] = Blocks(blocks.present, data)
    return found
