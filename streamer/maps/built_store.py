"""A built map as a store. Its tiles already have their border around them, so a chunk is one cut from one tile."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from streamer.errors import CorruptDataError, StreamerError
from streamer.files.vfs.files import MountFiles
from streamer.formats import built, chunk_codec
from streamer.maps import built_samples, edges
from streamer.maps.built_tiles import Layer, Tile, Tiles
from streamer.maps.outcomes import Outcomes, checked
from streamer.maps.store import Contents, MountStore
from streamer.model import grid
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask

_T = TypeVar("_T")


class BuiltStore(MountStore):
    def __init__(self, files: MountFiles) -> None:
        self._files = files
        self._tiles = Tiles(files)

    def has_map(self) -> bool:
        return self._files.has_folder(built.MAP_FOLDER)

    def has_field(self, cell: Cell) -> bool:
        return self._files.find(built.head_path(cell)) is not None

    def fields(self) -> list[Cell]:
        regions = [f"{built.MAP_FOLDER}/{name}" for name in self._files.listdir(built.MAP_FOLDER)]
        return sorted(filter(None, (built.field_named(name) for each in regions for name in self._files.listdir(each))))

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        layers = self._at_one_commit(lambda: self._tiles.layers(channel, self.fields() if fields is None else fields))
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

    def _written(self, channel: Stored, fields: list[Cell]) -> dict[Cell, Mask]:
        unknown = np.ones((FIELD_BLOCKS, FIELD_BLOCKS), bool)  # A field that cannot be read reports itself.
        layers = self._tiles.layers(channel, fields)
        return {cell: each.contents.blocks if isinstance(each, Layer) else unknown for cell, each in layers.items()}

    def _at_one_commit(self, read: Callable[[], _T]) -> _T:
        """A patch may land between a head and its tiles."""
        while True:
            generation = self._files.volume.generation()
            try:
                result = read()
                if self._files.volume.generation() == generation:
                    return result
            except StreamerError:
                if self._files.volume.generation() == generation:
                    raise

    def _load(self, channel: Stored, chunks: Sequence[Cell], border: int) -> Outcomes[Blocks]:
        groups = grid.by_square(chunks, field_chunks(channel))
        found: Outcomes[Blocks] = {}
        wanted: dict[Tile, list[Cell]] = {}
        for cell, layer in self._tiles.layers(channel, list(groups)).items():
            if isinstance(layer, StreamerError):
                found |= dict.fromkeys(groups[cell], layer)
            elif border and (border > layer.stored.border or not layer.has_same_fill):
                raise _OtherSettings
            else:
                wanted |= _by_tile(cell, layer, groups[cell])
        for tile, data in self._tiles.read(channel, list(wanted)):
            if isinstance(data, StreamerError):
                found |= dict.fromkeys(wanted[tile], data)
            elif isinstance(channel, Records):
                found |= self._cut_records(channel, tile, data, wanted[tile])
            else:
                found |= _cut_squares(channel, tile.layer, data, wanted[tile], border)
        return found

    def _read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        fields = list(grid.cells_under(sx, sz, width, depth, FIELD_BLOCKS * channel.samples))
        layers = checked(self._tiles.layers(channel, fields))
        if not all(layer.has_same_fill for layer in layers.values()):
            raise _OtherSettings
        return built_samples.read(self._tiles, channel, layers, sx, sz, width, depth)

    def _cut_records(self, channel: Records, tile: Tile, data: bytes, chunks: list[Cell]) -> Outcomes[Blocks]:
        count, side = tile.layer.stored.tile_chunks, field_chunks(channel)
        sizes = grid.split_squares(tile.layer.contents.chunk_bytes, count)[tile.place[1], tile.place[0]]
        ends = np.cumsum(sizes).reshape(sizes.shape)
        found: Outcomes[Blocks] = {}
        for cx, cz in chunks:
            end = ends.item(cz % count, cx % count)
            plain, present = (
                data[end - sizes.item(cz % count, cx % count) : end],
                tile.layer.masks[cz % side][cx % side],
            )
            try:
                what = f'{self._files.name}: chunk ({cx}, {cz}) of "{channel.name}"'
                found[cx, cz] = chunk_codec.decode_records(channel, plain, present, what)
            except CorruptDataError as error:
                found[cx, cz] = error
        return found


class _OtherSettings(Exception):
    """A mod's world.json gives the channel another fill or a wider border than the tiles were built with."""


def _by_tile(field: Cell, layer: Layer, chunks: list[Cell]) -> dict[Tile, list[Cell]]:
    """Those of a field's chunks that are not empty."""
    sizes, across = layer.contents.chunk_bytes, layer.tiles_across
    if not layer.is_whole:
        chunks = [(cx, cz) for cx, cz in chunks if sizes.item(cz % len(sizes), cx % len(sizes))]
    groups = {(0, 0): chunks} if chunks and across == 1 else grid.by_square(chunks, layer.stored.tile_chunks)
    return {Tile(field, (tx % across, tz % across), layer): part for (tx, tz), part in groups.items()}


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
