"""An entry's contents as a pack stores them: in segments, each compressed and checked alone, so that it can seek."""

import hashlib
import itertools
import struct
from collections.abc import Sequence

import zstandard
from msgspec import Struct

from streamer.errors import CorruptDataError
from streamer.formats import frames
from streamer.formats.cipher import Cipher
from streamer.formats.pack import Extent, Record

SEGMENT_BYTES = 2**20
MAX_ENTRY_BYTES = 2**42

_SEGMENT = struct.Struct("<IQ")
_TOO_SMALL_BYTES = 64


class Packed(Struct, frozen=True):
    """Contents that are ready to store but for encryption, which stays with whoever holds the key."""

    content_id: bytes
    size_bytes: int
    segments: list[bytes]


class Packer:
    """For one thread. It keeps the smallest result of its `levels`: on filtered terrain the fastest often wins."""

    def __init__(self, levels: Sequence[int] = (3,)) -> None:
        self._compressors = [zstandard.ZstdCompressor(level) for level in levels]

    def pack(self, data: bytes) -> Packed:
        starts = range(0, len(data), SEGMENT_BYTES)
        return Packed(content_id(data), len(data), [self.squeeze(data[at : at + SEGMENT_BYTES]) for at in starts])

    def squeeze(self, segment: bytes) -> bytes:
        """Compressed if that saves a thirty-second. A reader tells by the length."""
        if len(segment) < _TOO_SMALL_BYTES:
            return segment
        frame = min([compressor.compress(segment) for compressor in self._compressors], key=len)
        return frame if len(frame) < len(segment) - len(segment) // 32 else segment


def content_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


EMPTY_ID = content_id(b"")


def unpack(stored: bytes, size_bytes: int, cipher: Cipher, inflater: frames.Inflater, what: str) -> bytes:
    data = cipher.decrypt(stored, b"segment", what)
    return data if len(data) == size_bytes else inflater.inflate(data, size_bytes, what)


def encode_table(segments: Sequence[Extent], cipher: Cipher) -> bytes:
    return cipher.encrypt(b"".join(_SEGMENT.pack(each.size_bytes, each.digest) for each in segments), b"table")


def head_of(record: Record, cipher: Cipher, what: str) -> Extent:
    """The piece that a record's own checksum covers: its only segment, or the table behind its segments."""
    if record.size_bytes <= SEGMENT_BYTES:
        size_bytes, is_sound = record.stored_bytes, record.stored_bytes <= record.size_bytes + cipher.overhead_bytes
    else:
        size_bytes = -(-record.size_bytes // SEGMENT_BYTES) * _SEGMENT.size + cipher.overhead_bytes
        is_sound = size_bytes <= record.stored_bytes and record.size_bytes <= MAX_ENTRY_BYTES
    if not is_sound:
        raise CorruptDataError(f"{what} is damaged: its sizes are impossible")
    return Extent(record.offset + record.stored_bytes - size_bytes, size_bytes, record.digest)


def decode_table(stored: bytes, start: int, cipher: Cipher, what: str) -> list[Extent]:
    """It holds sizes and not offsets, so that it stays true when compaction moves the entry."""
    sizes, digests = zip(*_SEGMENT.iter_unpack(cipher.decrypt(stored, b"table", what)), strict=True)
    if max(sizes) > SEGMENT_BYTES + cipher.overhead_bytes:
        raise CorruptDataError(f"{what} is damaged: its sizes are impossible")
    return list(map(Extent, itertools.accumulate(sizes, initial=start), sizes, digests))
