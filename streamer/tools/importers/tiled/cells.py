"""The gids of a tile layer, in every encoding."""

import binascii
import zlib
from collections.abc import Iterable

import msgspec
import numpy as np
import zstandard

from streamer.errors import LimitError
from streamer.model.grid import Array
from streamer.tools.importers.tiled.schema import Gid, Layer, Piece

MAP_TILES = 2**27
_SMALLEST_SIDE = 16
_WINDOW_BITS = {"zlib": zlib.MAX_WBITS, "gzip": zlib.MAX_WBITS | 16}


def pieces_of(layer: Layer, is_infinite: bool) -> list[Piece]:
    if layer.chunks is not None and not layer.data:
        return layer.chunks
    if is_infinite and layer.data in ("", []):
        return []
    if layer.data is None or layer.chunks:
        raise ValueError("a tile layer needs either data or chunks")
    return [Piece(layer.x, layer.y, layer.width, layer.height, layer.data)]


def checked_total(before: int, pieces: Iterable[Piece]) -> int:
    """Goes by what the file claims, before any of it is unpacked. A sliver costs as much as the chunks it crosses."""
    tiles = before + sum(max(each.width, _SMALLEST_SIDE) * max(each.height, _SMALLEST_SIDE) for each in pieces)
    if tiles > MAP_TILES:
        raise LimitError(f"its layers bring the tiles to {tiles:,}; the limit is {MAP_TILES:,}")
    return tiles


def decode(layer: Layer, piece: Piece) -> Array:
    """A [row, column] array."""
    count = piece.width * piece.height
    if isinstance(piece.data, list):
        gids = np.array(piece.data, np.uint32)
    elif layer.encoding == "csv":
        gids = _from_csv(piece.data)
    else:
        gids = _from_base64(piece.data, layer.compression, count)
    if len(gids) != count:
        place = f" at ({piece.x}, {piece.y})" if layer.chunks else ""
        raise ValueError(f"{piece.width}×{piece.height} tiles{place} need {count:,} numbers, found {len(gids):,}")
    return gids.reshape(piece.height, piece.width)


def _from_csv(text: str) -> Array:
    try:
        # As JSON, because numpy's own parsers wrap numbers that are too large, or stop at the first bad one.
        return np.array(msgspec.json.decode(f"[{text.strip().removesuffix(',')}]", type=list[Gid]), np.uint32)
    except msgspec.MsgspecError as error:
        raise ValueError(f"its tiles are not 32-bit numbers between commas ({error})") from None


def _from_base64(text: str, compression: str, count: int) -> Array:
    size_bytes = 4 * count
    try:
        data = binascii.a2b_base64("".join(text.split()), strict_mode=True)
        # One byte more than is due shows that there is too much, without unpacking a bomb.
        if compression == "zstd":
            data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(size_bytes + 1)
        elif compression:
            stream = zlib.decompressobj(_WINDOW_BITS[compression])
            data = stream.decompress(data, size_bytes + 1)
            if len(data) <= size_bytes and not stream.eof:
                raise ValueError("it ends too early")
    except (ValueError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(f"its {compression or 'base64'} data is damaged: {error}") from None
    if len(data) > size_bytes:
        raise ValueError(f"its data holds more than the {count:,} tiles that its size allows")
    return np.frombuffer(data, "<u4", len(data) // 4)
