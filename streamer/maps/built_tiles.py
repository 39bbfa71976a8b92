"""Finding and reading a built map's parts: for each field a small head, and tiles of many chunks."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Sequence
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
from streamer.model.chunks import Blocks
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
        self.nbytes = 2 * FIELD_BLOCKS**2 + 8 * field_chunks(channel) ** 2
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

    @cached_property
    def tiles_in_order(self) -> list[Cell]:
        """As they lie in a pack."""
        return sorted(self.tiles, key=grid.hilbert_index)

    @cached_property
    def places(self) -> frozenset[Cell]:
        return frozenset(self.tiles)


def layer_for(channel: Stored, contents: Contents, *, is_padded: bool) -> BuiltLayer:
    """With the largest tiles that stay quick to decode."""
    sizes, tile_chunks = contents.chunk_bytes, field_chunks(channel)
    if isinstance(channel, Raster):
        while tile_chunks > 1 and tile_chunks**2 * chunk_codec.raster_bytes(channel) > tile_codec.TILE_BYTES:
            tile_chunks //= 2
        settings = (channel.border, built.fill_of(channel)) if is_padded else (0, b"")
        return BuiltLayer(manifest.layout_of(channel), field.encode_mask(contents.blocks), tile_chunks, *settings)
    while tile_chunks > 1 and grid.split_squares(sizes, tile_chunks).sum(axis=(2, 3)).max() > tile_codec.TILE_BYTES:
        tile_chunks //= 2
    present, chunk_bytes = field.encode_mask(contents.blocks), sizes.astype("<u4").tobytes()
    return BuiltLayer(manifest.layout_of(channel), present, tile_chunks, chunk_bytes=chunk_bytes)


def layer_in(head: bytes, channel: Stored, name: str) -> Layer | None:
    if (stored := built.decode_head(head, name).get(channel.name)) is None:
        return None
    check_layout(stored.layout, channel, name)
    side = field_chunks(channel)
    if side % stored.tile_chunks or (isinstance(channel, Records) and len(stored.chunk_bytes) != 4 * side * side):
        raise CorruptDataError(f"{name} is damaged: it does not fit its channel")
    return Layer(channel, stored)


def by_tile(layer: Layer, chunks: list[Cell]) -> dict[Cell, list[Cell]]:
    """Those of a field's chunks that are not empty, by the place of their tile."""
    sizes, across = layer.contents.chunk_bytes, layer.tiles_across
    if not layer.is_whole:
        chunks = [(cx, cz) for cx, cz in chunks if sizes.item(cz % len(sizes), cx % len(sizes))]
    groups = {(0, 0): chunks} if chunks and across == 1 else grid.by_square(chunks, layer.stored.tile_chunks)
    return {(tx % across, tz % across): part for (tx, tz), part in groups.items()}


def cut_records(channel: Records, tile: "Tile", data: bytes, chunks: Iterable[Cell], name: str) -> Outcomes[Blocks]:
    count, side = tile.layer.stored.tile_chunks, field_chunks(channel)
    sizes = grid.split_squares(tile.layer.contents.chunk_bytes, count)[tile.place[1], tile.place[0]]
    ends = np.cumsum(sizes).reshape(sizes.shape)
    found: Outcomes[Blocks] = {}
    for cx, cz in chunks:
        end = ends.item(cz % count, cx % count)
        plain, present = data[end - sizes.item(cz % count, cx % count) : end], tile.layer.masks[cz % side][cx % side]
        try:
            what = f'{name}: chunk ({cx}, {cz}) of "{channel.name}"'
            found[cx, cz] = chunk_codec.decode_records(channel, plain, present, what)
        except CorruptDataError as error:
            found[cx, cz] = error
    return found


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
        layer = layer_in(self._files.read(entry, limits.CHUNK_BYTES), channel, entry.location)
        return layer and self._recent.put(key, layer, layer.nbytes)

    def _read(self, channel: Stored, tile: Tile, entry: Entry, limit_bytes: int) -> bytes:
        try:
            return self._files.read(entry, limit_bytes)
        except StreamerError as error:
            raise _about(error, channel, tile) from error.__cause__


def _about(error: StreamerError, channel: Stored, tile: Tile) -> StreamerError:
    error = copy.copy(error)  # One failed request is the cause for many tiles.
    error.args = (f'{error} (channel "{channel.name}", field {tile.field[0]},{tile.field[1]})',)
    return error
