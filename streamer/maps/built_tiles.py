"""Finding and reading a built map's parts: for each field a small head, and tiles of many chunks."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, StreamerError
from streamer.files.storage.recent import Recent
from streamer.files.vfs.files import MountFiles
from streamer.files.vfs.volume import Entry
from streamer.formats import built, chunk_codec, field, manifest, tile_codec
from streamer.formats.built import BuiltLayer
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, check_layout
from streamer.model import grid, limits
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.grid import FIELD_BLOCKS, Cell, Mask

_RECENT_BYTES = 4 * limits.MIB
_DECODED_TOGETHER = 4


class Layer:
    """One channel's part of a field's head. Each reader works out only what it needs."""

    def __init__(self, channel: Stored, stored: BuiltLayer) -> None:
        self.stored = stored
        self.tiles_across = field_chunks(channel) // stored.tile_chunks
        self.is_whole = not stored.present.strip(b"\xff")
        self.has_same_fill = isinstance(channel, Records) or stored.fill == built.fill_of(channel)
        """A mod's world.json may give the channel another fill than its tiles were built with."""
        self._channel = channel

    @cached_property
    def contents(self) -> Contents:
        mask, channel, side = field.decode_mask(self.stored.present), self._channel, field_chunks(self._channel)
        if isinstance(channel, Records):
            return Contents(mask, np.ndarray((side, side), "<u4", self.stored.chunk_bytes).astype(np.int64))
        is_written = mask.reshape(side, -1, FIELD_BLOCKS).any(axis=1).reshape(side, side, -1).any(axis=2)
        return Contents(mask, np.where(is_written, chunk_codec.raster_bytes(channel), 0))

    @cached_property
    def masks(self) -> Mask | list[list[Mask]]:
        """By row and column: each chunk's written blocks."""
        squares = np.ascontiguousarray(grid.split_squares(self.contents.blocks, self._channel.chunk_blocks))
        return [[squares[0, 0]] * len(squares)] * len(squares) if self.is_whole else squares

    @cached_property
    def tiles(self) -> list[Cell]:
        """Those that are not empty, row by row."""
        if self.is_whole:
            return list(grid.cells_under(0, 0, self.tiles_across, self.tiles_across, 1))
        return built.tiles_in(self.contents.chunk_bytes, self.stored.tile_chunks)


class Tile(Struct, frozen=True, gc=False):
    field: Cell
    place: Cell
    """In the field."""
    layer: Layer


class Tiles:
    """Safe across threads."""

    def __init__(self, files: MountFiles) -> None:
        self._files = files
        self._recent = Recent(_RECENT_BYTES)  # A window comes to a tile's chunks over several batches.

    def layers(self, channel: Stored, fields: Sequence[Cell]) -> Outcomes[Layer]:
        layers: Outcomes[Layer] = {}
        settings = channel.name, manifest.layout_of(channel), isinstance(channel, Raster) and built.fill_of(channel)
        for cell, entry in zip(fields, self._files.find_all(list(map(built.head_path, fields))), strict=True):
            try:
                if isinstance(entry, StreamerError):
                    layers[cell] = entry
                elif entry is not None:
                    key = entry.stamp, settings
                    if (layer := self._recent.get(key) or self._read_layer(channel, entry, key)) is not None:
                        layers[cell] = layer
            except StreamerError as error:
                layers[cell] = error
        return layers

    def find(self, channel: Stored, tiles: Sequence[Tile]) -> list[Entry | StreamerError]:
        wanted = [built.tile_path(tile.field, channel.name, tile.place) for tile in tiles]
        found = (
            entry or CorruptDataError(f"{self._files.name} is damaged: {path} is missing")
            for path, entry in zip(wanted, self._files.find_all(wanted), strict=True)
        )
        return [
            each if isinstance(each, Entry) else _about(each, channel, tile)
            for each, tile in zip(found, tiles, strict=True)
        ]

    def read(self, channel: Stored, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, Any]]:
        """In any order, each with its error, the bytes of its records, or its square of samples and border."""
        waiting: list[tuple[Tile, Hashable, tile_codec.Encoded]] = []
        for tile, entry in zip(tiles, self.find(channel, tiles), strict=True):
            try:
                if isinstance(entry, StreamerError):
                    yield tile, entry
                elif (
                    kept := self._recent.get(key := (entry.stamp, channel.name, tile.layer.stored.border))
                ) is not None:
                    yield tile, kept
                elif isinstance(channel, Records):
                    data = self._read(channel, tile, entry, limits.CHUNK_BYTES)
                    yield tile, self._recent.put(key, data, len(data))
                else:
                    encoded = self.encoded(channel, tile, entry)
                    if waiting and (len(waiting) == _DECODED_TOGETHER or encoded.side != waiting[0][2].side):
                        yield from self._decode(channel, waiting)
                    waiting.append((tile, key, encoded))
            except StreamerError as error:
                yield tile, error
        yield from self._decode(channel, waiting)

    def encoded(self, channel: Raster, tile: Tile, entry: Entry) -> tile_codec.Encoded:
        side = tile.layer.stored.tile_chunks * chunk_side(channel) + 2 * tile.layer.stored.border
        limit_bytes = min(tile_codec.largest_bytes(channel.dtype, side, channel.bands), 2 * limits.CHUNK_BYTES)
        data = self._read(channel, tile, entry, limit_bytes)
        return tile_codec.checked(data, channel.dtype, side, channel.bands, entry.location)

    def _decode(self, channel: Stored, waiting: list[tuple[Tile, Hashable, tile_codec.Encoded]]) -> Iterator[Any]:
        squares = tile_codec.decode([encoded for _, _, encoded in waiting], channel.dtype) if waiting else []
        for (tile, key, _), square in zip(waiting, squares, strict=True):
            yield tile, self._recent.put(key, square, square.nbytes)
        waiting.clear()

    def _read_layer(self, channel: Stored, entry: Entry, key: Hashable) -> Layer | None:
        stored = built.decode_head(self._files.read(entry, limits.CHUNK_BYTES), entry.location).get(channel.name)
        if stored is None:
            return None
        check_layout(stored.layout, channel, entry.location)
        side = field_chunks(channel)
        if side % stored.tile_chunks or (isinstance(channel, Records) and len(stored.chunk_bytes) != 4 * side * side):
            raise CorruptDataError(f"{entry.location} is damaged: it does not fit its channel")
        return self._recent.put(key, Layer(channel, stored), 2 * FIELD_BLOCKS**2 + 8 * side * side)

    def _read(self, channel: Stored, tile: Tile, entry: Entry, limit_bytes: int) -> bytes:
        try:
            return self._files.read(entry, limit_bytes)
        except StreamerError as error:
            raise _about(error, channel, tile) from error.__cause__


def _about(error: StreamerError, channel: Stored, tile: Tile) -> StreamerError:
    error = copy.copy(error)  # One failed request is the cause for many tiles.
    error.args = (f'{error} (channel "{channel.name}", field {tile.field[0]},{tile.field[1]})',)
    return error
