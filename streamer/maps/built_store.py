"""Reading a built map: for each field a small head, and tiles of many chunks with their border already around them."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, StreamerError
from streamer.formats import built, chunk_codec, field, tile_codec
from streamer.formats.built import BuiltLayer
from streamer.maps import assembly
from streamer.maps.outcomes import Outcomes, checked
from streamer.maps.store import Contents, MountStore, check_layout
from streamer.model import grid, limits
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask
from streamer.storage.recent import Recent
from streamer.vfs.files import MountFiles
from streamer.vfs.volume import Entry

_T = TypeVar("_T")
_RECENT_BYTES = 4 * limits.MIB
_KEPT_TILES = 4  # A larger read is not one that a tool repeats block by block.


class _Layer:
    """One channel's part of a field's head. Each reader works out only what it needs."""

    def __init__(self, channel: Stored, stored: BuiltLayer) -> None:
        self.stored = stored
        self.tiles_across = field_chunks(channel) // stored.tile_chunks
        self._channel = channel

    @cached_property
    def contents(self) -> Contents:
        mask, channel, side = field.decode_mask(self.stored.present), self._channel, field_chunks(self._channel)
        if isinstance(channel, Records):
            return Contents(mask, np.ndarray((side, side), "<u4", self.stored.chunk_bytes).astype(np.int64))
        is_written = mask.reshape(side, -1, FIELD_BLOCKS).any(axis=1).reshape(side, side, -1).any(axis=2)
        return Contents(mask, np.where(is_written, chunk_codec.raster_bytes(channel), 0))

    @cached_property
    def masks(self) -> Mask:
        """[row, column, z, x]: each chunk's written blocks."""
        return grid.split_squares(self.contents.blocks, self._channel.chunk_blocks)

    @cached_property
    def tiles(self) -> list[Cell]:
        """Those that are not empty, row by row."""
        if not self.stored.present.strip(b"\xff"):
            return list(grid.cells_under(0, 0, self.tiles_across, self.tiles_across, 1))
        return built.tiles_in(self.contents.chunk_bytes, self.stored.tile_chunks)


class _Tile(Struct, frozen=True):
    field: Cell
    place: Cell
    """In the field."""
    layer: _Layer


class _Piece(Struct, frozen=True):
    """The rectangle of a tile that a read takes, and the columns where it goes."""

    tile: _Tile
    rows: slice
    columns: slice
    target: slice


class BuiltStore(MountStore):
    def __init__(self, files: MountFiles) -> None:
        self._files = files
        self._recent = Recent(_RECENT_BYTES)  # A window comes to a tile's chunks over several batches.

    def has_map(self) -> bool:
        return self._files.has_folder(built.MAP_FOLDER)

    def has_field(self, cell: Cell) -> bool:
        return self._files.find(built.head_path(cell)) is not None

    def fields(self) -> list[Cell]:
        regions = [f"{built.MAP_FOLDER}/{name}" for name in self._files.listdir(built.MAP_FOLDER)]
        return sorted(filter(None, (built.field_named(name) for each in regions for name in self._files.listdir(each))))

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        layers = self._at_one_commit(lambda: self._layers(channel, self.fields() if fields is None else fields))
        return {cell: each.contents if isinstance(each, _Layer) else each for cell, each in layers.items()}

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        return self._at_one_commit(partial(self._load, channel, chunks, 0))

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        border = channel.border if isinstance(channel, Raster) else 0
        try:
            return self._at_one_commit(partial(self._load, channel, chunks, border))
        except _OtherSettings:
            return super().load_padded(channel, chunks)

    def read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        try:
            return self._at_one_commit(partial(self._read_samples, channel, sx, sz, width, depth))
        except _OtherSettings:
            return super().read_samples(channel, sx, sz, width, depth)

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

    def _layers(self, channel: Stored, fields: Sequence[Cell]) -> Outcomes[_Layer]:
        layers: Outcomes[_Layer] = {}
        self._files.prefetch(map(built.head_path, fields))
        for cell in fields:
            try:
                if (entry := self._files.find(built.head_path(cell))) is not None:
                    key = entry.stamp, channel.name
                    if (layer := self._recent.get(key) or self._read_layer(channel, entry, key)) is not None:
                        check_layout(layer.stored.layout, channel, entry.location)
                        layers[cell] = layer
            except StreamerError as error:
                layers[cell] = error
        return layers

    def _read_layer(self, channel: Stored, entry: Entry, key: Hashable) -> _Layer | None:
        stored = built.decode_head(self._files.read(entry, limits.CHUNK_BYTES), entry.location).get(channel.name)
        if stored is None:
            return None
        check_layout(stored.layout, channel, entry.location)
        side = field_chunks(channel)
        if side % stored.tile_chunks or (isinstance(channel, Records) and len(stored.chunk_bytes) != 4 * side * side):
            raise CorruptDataError(f"{entry.location} is damaged: it does not fit its channel")
        return self._recent.put(key, _Layer(channel, stored), FIELD_BLOCKS**2 + 8 * side * side)

    def _load(self, channel: Stored, chunks: Sequence[Cell], border: int) -> Outcomes[Blocks]:
        side = field_chunks(channel)
        groups = grid.by_square(chunks, side)
        found: Outcomes[Blocks] = {}
        wanted: dict[_Tile, list[Cell]] = {}
        for cell, layer in self._layers(channel, list(groups)).items():
            if isinstance(layer, StreamerError):
                found |= dict.fromkeys(groups[cell], layer)
                continue
            if border and isinstance(channel, Raster) and not _is_built_for(layer.stored, channel, border):
                raise _OtherSettings
            sizes, held = layer.contents.chunk_bytes, groups[cell]
            if not sizes.all():
                held = [chunk for chunk in held if sizes.item(chunk[1] % side, chunk[0] % side)]
            if held and layer.tiles_across == 1:
                wanted[_Tile(cell, (0, 0), layer)] = held
                continue
            for (tx, tz), part in grid.by_square(held, layer.stored.tile_chunks).items():
                wanted[_Tile(cell, (tx % layer.tiles_across, tz % layer.tiles_across), layer)] = part
        self._prefetch(channel, wanted)
        for tile, part in wanted.items():
            try:
                with _naming(channel, tile):
                    if isinstance(channel, Records):
                        found |= self._cut_records(channel, tile, part)
                    else:
                        found |= _cut_squares(channel, tile.layer, self._square(channel, tile), part, border)
            except StreamerError as error:
                found |= dict.fromkeys(part, error)
        return found

    def _read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        fields = list(grid.cells_under(sx, sz, width, depth, FIELD_BLOCKS * channel.samples))
        strips: dict[tuple[int, int], list[_Piece]] = {}
        for (fx, fz), layer in checked(self._layers(channel, fields)).items():
            if not _is_built_for(layer.stored, channel, 0):
                raise _OtherSettings
            side, across, border = (
                layer.stored.tile_chunks * chunk_side(channel),
                layer.tiles_across,
                layer.stored.border,
            )
            for tx, tz in layer.tiles:
                cell = fx * across + tx, fz * across + tz
                in_tile, (rows, columns) = grid.overlap(cell, side, sx, sz, width, depth)
                if rows.start < rows.stop and columns.start < columns.stop:
                    down, along = (slice(each.start + border, each.stop + border) for each in in_tile)
                    piece = _Piece(_Tile((fx, fz), (tx, tz), layer), down, along, columns)
                    strips.setdefault((rows.start, rows.stop), []).append(piece)
        self._prefetch(channel, (piece.tile for pieces in strips.values() for piece in pieces))
        samples, is_small = assembly.filled(channel, depth, width), sum(map(len, strips.values())) <= _KEPT_TILES
        for (near, far), pieces in strips.items():
            if is_small:
                for piece in pieces:
                    with _naming(channel, piece.tile):
                        samples[near:far, piece.target] = self._square(channel, piece.tile)[piece.rows, piece.columns]
            else:
                tile_codec.decode_strip(map(partial(self._part, channel), pieces), samples[near:far])
        return samples

    def _prefetch(self, channel: Stored, tiles: Iterable[_Tile]) -> None:
        self._files.prefetch(built.tile_path(tile.field, channel.name, tile.place) for tile in tiles)

    def _entry(self, channel: Stored, tile: _Tile) -> Entry:
        path = built.tile_path(tile.field, channel.name, tile.place)
        if (entry := self._files.find(path)) is None:
            raise CorruptDataError(f"{self._files.name} is damaged: {path} is missing")
        return entry

    def _square(self, channel: Raster, tile: _Tile) -> Array:
        """A whole tile with its border."""
        entry = self._entry(channel, tile)
        key = entry.stamp, channel.name, tile.layer.stored.border
        square: Array | None = self._recent.get(key)
        if square is None:
            square = tile_codec.decode(self._encoded(channel, tile, entry), channel.dtype)
            self._recent.put(key, square, square.nbytes)
        return square

    def _part(self, channel: Raster, piece: _Piece) -> tile_codec.Part:
        with _naming(channel, piece.tile):
            encoded = self._encoded(channel, piece.tile, self._entry(channel, piece.tile))
        return tile_codec.Part(encoded, piece.rows, piece.columns, piece.target)

    def _encoded(self, channel: Raster, tile: _Tile, entry: Entry) -> tile_codec.Tile:
        side = tile.layer.stored.tile_chunks * chunk_side(channel) + 2 * tile.layer.stored.border
        limit_bytes = min(tile_codec.largest_bytes(channel.dtype, side, channel.bands), 2 * limits.CHUNK_BYTES)
        data = self._files.read(entry, limit_bytes)
        return tile_codec.checked(data, channel.dtype, side, channel.bands, entry.location)

    def _cut_records(self, channel: Records, tile: _Tile, chunks: list[Cell]) -> Outcomes[Blocks]:
        entry = self._entry(channel, tile)
        if (data := self._recent.get(entry.stamp)) is None:
            data = self._recent.put(entry.stamp, self._files.read(entry, limits.CHUNK_BYTES), entry.size_bytes)
        count, side = tile.layer.stored.tile_chunks, field_chunks(channel)
        sizes = grid.split_squares(tile.layer.contents.chunk_bytes, count)[tile.place[1], tile.place[0]]
        ends = np.cumsum(sizes).reshape(sizes.shape)
        found: Outcomes[Blocks] = {}
        for cx, cz in chunks:
            end = ends.item(cz % count, cx % count)
            plain, present = (
                data[end - sizes.item(cz % count, cx % count) : end],
                tile.layer.masks[cz % side, cx % side],
            )
            try:
                what = f'{self._files.name}: chunk ({cx}, {cz}) of "{channel.name}"'
                found[cx, cz] = chunk_codec.decode_records(channel, plain, present, what)
            except CorruptDataError as error:
                found[cx, cz] = error
        return found


class _OtherSettings(Exception):
    """A mod's world.json gives the channel another fill or a wider border than the tiles were built with."""


def _is_built_for(stored: BuiltLayer, channel: Raster, border: int) -> bool:
    return border <= stored.border and stored.fill == built.fill_of(channel)


def _cut_squares(channel: Raster, layer: _Layer, square: Array, chunks: list[Cell], border: int) -> Outcomes[Blocks]:
    stored, side, per_field = layer.stored, chunk_side(channel), field_chunks(channel)
    count, masks, wide = stored.tile_chunks, layer.masks, side + 2 * border
    spans = [slice(start, start + wide) for start in range(stored.border - border, len(square), side)]
    found: Outcomes[Blocks] = {
        (cx, cz): Blocks(masks[cz % per_field, cx % per_field], square[spans[cz % count], spans[cx % count]])
        for cx, cz in chunks
    }
    if stored.fill != built.fill_of(channel):
        for cell, blocks in checked(found).items():
            chunk_codec.fill_absent((data := blocks.data.copy())[None], blocks.present[None], channel.fill)
            found[cell] = Blocks(blocks.present, data)
    return found


@contextmanager
def _naming(channel: Stored, tile: _Tile) -> Iterator[None]:
    """A tile's path says little, so errors get its place."""
    try:
        yield
    except StreamerError as error:
        named = copy.copy(error)  # One failed request is the cause for many tiles.
        named.args = (f'{error} (channel "{channel.name}", field {tile.field[0]},{tile.field[1]})',)
        raise named from error.__cause__
