"""Reading a built map: for each field a small head, and tiles of many chunks with their border already around them."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, StreamerError
from streamer.formats import built, chunk_codec, field, tile_codec
from streamer.formats.built import BuiltLayer
from streamer.maps import assembly
from streamer.maps.outcomes import Outcomes, checked
from streamer.maps.store import Contents, MountStore, check_layout
from streamer.model import grid, limits
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask
from streamer.storage.recent import Recent
from streamer.vfs.files import MountFiles
from streamer.vfs.volume import Entry

_T = TypeVar("_T")
_RECENT_BYTES = 4 * limits.MIB
_KEPT_TILES = 4  # A larger read is not one that a tool repeats block by block.
_DECODE_BYTES = 2 * limits.MIB


class _Layer(Struct, frozen=True, eq=False):
    stored: BuiltLayer
    contents: Contents
    masks: Mask
    """[row, column, z, x]: each chunk's written blocks."""
    tiles: list[Cell]
    """Those that are not empty."""


class _Tile(Struct, frozen=True, eq=False):
    field: Cell
    place: Cell
    """In the field."""
    layer: _Layer
    chunks: list[Cell]
    """Those of its chunks that are asked for and are not empty."""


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
        mask, side = field.decode_mask(stored.present), field_chunks(channel)
        masks = grid.split_squares(mask, channel.chunk_blocks)
        if side % stored.tile_chunks or (isinstance(channel, Records) and len(stored.chunk_bytes) != 4 * side * side):
            raise CorruptDataError(f"{entry.location} is damaged: it does not fit its channel")
        if isinstance(channel, Records):
            chunk_bytes: Array = np.ndarray((side, side), "<u4", stored.chunk_bytes).astype(np.int64)
        else:
            chunk_bytes = np.where(masks.any(axis=(2, 3)), chunk_codec.raster_bytes(channel), 0)
        layer = _Layer(stored, Contents(mask, chunk_bytes), masks, built.tiles_in(chunk_bytes, stored.tile_chunks))
        return self._recent.put(key, layer, mask.size + chunk_bytes.nbytes)

    def _load(self, channel: Stored, chunks: Sequence[Cell], border: int) -> Outcomes[Blocks]:
        side = field_chunks(channel)
        groups = grid.by_square(chunks, side)
        found: Outcomes[Blocks] = {}
        tiles = []
        for cell, layer in self._layers(channel, list(groups)).items():
            if isinstance(layer, StreamerError):
                found |= dict.fromkeys(groups[cell], layer)
                continue
            if border and isinstance(channel, Raster) and not _is_built_for(layer.stored, channel, border):
                raise _OtherSettings
            sizes, per_field, held = layer.contents.chunk_bytes, side // layer.stored.tile_chunks, groups[cell]
            if not sizes.all():
                held = [chunk for chunk in held if sizes.item(chunk[1] % side, chunk[0] % side)]
            if held and per_field == 1:
                tiles.append(_Tile(cell, (0, 0), layer, held))
                continue
            for (tx, tz), part in grid.by_square(held, layer.stored.tile_chunks).items():
                tiles.append(_Tile(cell, (tx % per_field, tz % per_field), layer, part))
        self._prefetch(channel, tiles)
        for tile, data in zip(tiles, self._read_tiles(channel, tiles), strict=True):
            if isinstance(data, StreamerError):
                found |= dict.fromkeys(tile.chunks, data)
            elif isinstance(channel, Records):
                found |= self._cut_records(channel, tile, data)
            else:
                found |= _cut_squares(channel, tile, data, border)
        return found

    def _read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        field_side = FIELD_BLOCKS * channel.samples
        tiles = []
        for cell, layer in checked(
            self._layers(channel, list(grid.cells_under(sx, sz, width, depth, field_side)))
        ).items():
            if not _is_built_for(layer.stored, channel, 0):
                raise _OtherSettings
            side = layer.stored.tile_chunks * chunk_side(channel)
            (rows, columns), _ = grid.overlap(cell, field_side, sx, sz, width, depth)
            tiles += [
                _Tile(cell, (tx, tz), layer, [])
                for tx, tz in layer.tiles
                if tx * side < columns.stop and columns.start < (tx + 1) * side
                if tz * side < rows.stop and rows.start < (tz + 1) * side
            ]
        self._prefetch(channel, tiles)
        samples = assembly.filled(channel, depth, width)
        step = _DECODE_BYTES // tile_codec.TILE_BYTES
        for start in range(0, len(tiles), step):
            self._place(channel, tiles[start : start + step], samples, sx, sz, keep=len(tiles) <= _KEPT_TILES)
        return samples

    def _place(self, channel: Raster, tiles: list[_Tile], samples: Array, sx: int, sz: int, *, keep: bool) -> None:
        for tile, square in zip(tiles, self._read_tiles(channel, tiles, keep=keep), strict=True):
            if isinstance(square, StreamerError):
                raise square
            stored, (fx, fz), (tx, tz) = tile.layer.stored, tile.field, tile.place
            side, per_field = stored.tile_chunks * chunk_side(channel), field_chunks(channel) // stored.tile_chunks
            cell = fx * per_field + tx, fz * per_field + tz
            in_tile, in_samples = grid.overlap(cell, side, sx, sz, samples.shape[1], samples.shape[0])
            samples[in_samples] = square[stored.border :, stored.border :][in_tile]

    def _prefetch(self, channel: Stored, tiles: list[_Tile]) -> None:
        self._files.prefetch(built.tile_path(tile.field, channel.name, tile.place) for tile in tiles)

    def _read_tiles(self, channel: Stored, tiles: list[_Tile], *, keep: bool = True) -> list[Any]:
        """For each tile: a raster's square, the bytes of its records, or an error."""
        results: list[Any] = []
        to_decode: dict[tuple[int, ...], list[tuple[int, Hashable]]] = {}
        for tile in tiles:
            try:
                entry = self._tile_entry(channel, tile)
                key = entry.stamp, channel.name, tile.layer.stored.border
                if (result := self._recent.get(key)) is not None:
                    pass
                elif isinstance(channel, Records):
                    result = self._recent.put(key, self._files.read(entry, limits.CHUNK_BYTES), entry.size_bytes)
                else:
                    side = tile.layer.stored.tile_chunks * chunk_side(channel) + 2 * tile.layer.stored.border
                    shape = shape_of(channel, side, side)
                    result = self._files.read(
                        entry, min(tile_codec.largest_bytes(channel.dtype, shape), 2 * limits.CHUNK_BYTES)
                    )
                    tile_codec.check(result, channel.dtype, shape, entry.location)
                    to_decode.setdefault(shape, []).append((len(results), key))
            except StreamerError as error:
                result = _about(error, channel, tile)
            results.append(result)
        for shape, waiting in to_decode.items():
            squares = tile_codec.decode([results[number] for number, _ in waiting], channel.dtype, shape)
            for (number, kept_as), square in zip(waiting, squares, strict=True):
                results[number] = self._recent.put(kept_as, square, square.nbytes) if keep else square
        return results

    def _tile_entry(self, channel: Stored, tile: _Tile) -> Entry:
        path = built.tile_path(tile.field, channel.name, tile.place)
        if (entry := self._files.find(path)) is None:
            raise CorruptDataError(f"{self._files.name} is damaged: {path} is missing")
        return entry

    def _cut_records(self, channel: Records, tile: _Tile, data: bytes) -> Outcomes[Blocks]:
        count, side = tile.layer.stored.tile_chunks, field_chunks(channel)
        sizes = grid.split_squares(tile.layer.contents.chunk_bytes, count)[tile.place[1], tile.place[0]]
        ends = np.cumsum(sizes).reshape(sizes.shape)
        found: Outcomes[Blocks] = {}
        for cx, cz in tile.chunks:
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


def _cut_squares(channel: Raster, tile: _Tile, square: Array, border: int) -> Outcomes[Blocks]:
    stored, side, per_field = tile.layer.stored, chunk_side(channel), field_chunks(channel)
    count, masks, wide = stored.tile_chunks, tile.layer.masks, side + 2 * border
    spans = [slice(start, start + wide) for start in range(stored.border - border, len(square), side)]
    found: Outcomes[Blocks] = {
        (cx, cz): Blocks(masks[cz % per_field, cx % per_field], square[spans[cz % count], spans[cx % count]])
        for cx, cz in tile.chunks
    }
    if stored.fill != built.fill_of(channel):
        for cell, blocks in checked(found).items():
            chunk_codec.fill_absent((data := blocks.data.copy())[None], blocks.present[None], channel.fill)
            found[cell] = Blocks(blocks.present, data)
    return found


def _about(error: StreamerError, channel: Stored, tile: _Tile) -> StreamerError:
    error = copy.copy(error)  # One failed request is the cause for many tiles.
    error.args = (f'{error} (channel "{channel.name}", field {tile.field[0]},{tile.field[1]})',)
    return error
