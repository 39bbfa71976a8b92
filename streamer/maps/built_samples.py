"""Any rectangle of a built raster, decoded a strip of tiles at a time."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.files.vfs.volume import Entry
from streamer.formats import tile_codec
from streamer.formats.tile_codec import Part
from streamer.maps import assembly
from streamer.maps.built_tiles import Layer, Tile, Tiles
from streamer.model.channels import Raster, chunk_side, shape_of
from streamer.model.grid import Array, Cell

_KEPT_TILES = 4  # A larger read is not one that a tool repeats block by block.


class _Piece(Struct, frozen=True, gc=False):
    """The rectangle of a tile that a read takes, and its place in the result."""

    tile: Tile
    rows: slice
    columns: slice
    left: int
    right: int
    near: int
    far: int


def read(
    tiles: Tiles, channel: Raster, layers: Mapping[Cell, Layer], sx: int, sz: int, width: int, depth: int
) -> Array:
    """`layers` are those under the rectangle, row by row."""
    pieces = {piece.tile: piece for piece in _pieces(channel, layers, sx, sz, width, depth)}
    if sum((each.right - each.left) * (each.far - each.near) for each in pieces.values()) == width * depth:
        samples = np.empty(shape_of(channel, depth, width), channel.dtype)
    else:
        samples = assembly.filled(channel, depth, width)
    (_place_strips if len(pieces) > _KEPT_TILES else _place_kept)(tiles, channel, pieces, samples)
    return samples


def _place_kept(tiles: Tiles, channel: Raster, pieces: dict[Tile, _Piece], samples: Array) -> None:
    for tile, square in tiles.read(channel, list(pieces)):
        if isinstance(square, StreamerError):
            raise square
        piece = pieces[tile]
        samples[piece.near : piece.far, piece.left : piece.right] = square[piece.rows, piece.columns]


def _place_strips(tiles: Tiles, channel: Raster, pieces: dict[Tile, _Piece], samples: Array) -> None:
    strips: dict[tuple[int, int], list[tuple[_Piece, Entry]]] = {}
    for piece, entry in zip(pieces.values(), tiles.find(channel, list(pieces)), strict=True):
        if isinstance(entry, StreamerError):
            raise entry
        strips.setdefault((piece.near, piece.far), []).append((piece, entry))
    for (near, far), strip in strips.items():
        parts = (Part(tiles.encoded(channel, each.tile, at), each.rows, each.columns, each.left) for each, at in strip)
        tile_codec.decode_strip(parts, samples[near:far])


def _pieces(
    channel: Raster, layers: Mapping[Cell, Layer], sx: int, sz: int, width: int, depth: int
) -> Iterator[_Piece]:
    for (fx, fz), layer in layers.items():
        side, across, border = layer.stored.tile_chunks * chunk_side(channel), layer.tiles_across, layer.stored.border
        for tx, tz in layer.tiles:
            x, z = (fx * across + tx) * side - sx, (fz * across + tz) * side - sz
            left, right, near, far = max(x, 0), min(x + side, width), max(z, 0), min(z + side, depth)
            if left < right and near < far:
                rows, columns = slice(near - z + border, far - z + border), slice(left - x + border, right - x + border)
                yield _Piece(Tile((fx, fz), (tx, tz), layer), rows, columns, left, right, near, far)
