"""A patch: a pack that holds a recipe, and the new contents as differences from the old."""

import struct
from collections.abc import Callable, Iterator
from typing import Annotated, TypeAlias

import msgspec
import zstandard
from msgspec import Meta, Struct

from streamer.errors import CorruptDataError
from streamer.formats import frames, segments

RECIPE_PATH = ".patch/recipe"

_SIGNATURE = frames.Signature("patch", b"\x89WSPCH\r\n")
_LENGTH = struct.Struct("<I")
_PIECE_BYTES = 8 * 2**20
_MARGIN_BYTES = 2 * 2**20  # How far contents may have shifted between pieces and still be found.

Read: TypeAlias = Callable[[int, int], bytes]
"""Bytes by offset and length; short at the end."""


class Step(Struct, frozen=True, array_like=True):
    path: str
    content_id: bytes
    size_bytes: Annotated[int, Meta(ge=0, le=segments.MAX_ENTRY_BYTES)]
    has_difference: bool
    """Otherwise the base, or an earlier step, already has these contents."""


class Recipe(Struct, frozen=True):
    base: bytes
    result: bytes
    removals: list[str]
    steps: list[Step]


def encode_recipe(recipe: Recipe) -> bytes:
    return _SIGNATURE.seal(msgspec.msgpack.encode(recipe))


def decode_recipe(data: bytes, name: str) -> Recipe:
    return frames.unpack(_SIGNATURE.unseal(data, name), Recipe, f"{name}: the patch")


def difference_path(content_id: bytes) -> str:
    return f".patch/{content_id.hex()}"


def difference(old: Read, new: Read, size_bytes: int) -> Iterator[bytes]:
    """Each piece of the new contents, compressed with the old contents around it as the dictionary."""
    for start in range(0, size_bytes, _PIECE_BYTES):
        piece, before = new(start, _PIECE_BYTES), _around(old, start)
        # The usual tables are too small to remember where everything in a large dictionary lies.
        bits = max(10, (len(piece) + len(before)).bit_length())
        settings = zstandard.ZstdCompressionParameters.from_level(
            3, window_log=bits, hash_log=bits - 1, chain_log=bits - 1
        )
        frame = zstandard.ZstdCompressor(dict_data=_dictionary(before), compression_params=settings).compress(piece)
        yield _LENGTH.pack(len(frame)) + frame


def restore(old: Read, stored: Read, size_bytes: int, what: str) -> Iterator[bytes]:
    offset = 0
    for start in range(0, size_bytes, _PIECE_BYTES):
        length = int.from_bytes(stored(offset, _LENGTH.size), "little")
        if length > 2 * _PIECE_BYTES:
            raise CorruptDataError(f"{what} is damaged: its sizes are impossible")
        frame, offset = stored(offset + _LENGTH.size, length), offset + _LENGTH.size + length
        inflater = frames.Inflater(_dictionary(_around(old, start)))
        yield inflater.inflate(frame, min(_PIECE_BYTES, size_bytes - start), what)


def _around(old: Read, start: int) -> bytes:
    first = max(0, start - _MARGIN_BYTES)
    return old(first, start + _PIECE_BYTES + _MARGIN_BYTES - first)


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT) if len(data) >= 8 else None
