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
    segments: tuple[bytes, ...]


class Packer:
    """For one thread."""

    def __init__(self, level: int = 3) -> None:
        self._compressor = zstandard.ZstdCompressor(level)

    def pack(self, data: bytes) -> Packed:
        squeezed = (self.squeeze(data[at : at + SEGMENT_BYTES]) for at in range(0, len(data), SEGMENT_BYTES))
        return Packed(content_id(data), len(data), tuple(squeezed))

    def squeeze(self, segment: bytes) -> bytes:
        return segment if len(segment) < _TOO_SMALL_BYTES else shorter(segment, self._compressor.compress(segment))


def shorter(segment: bytes, frame: bytes) -> bytes:
    """The frame, if it saves a thirty-second. A reader tells by the length."""
    return frame if len(frame) < len(segment) - len(segment) // 32 else segment


def content_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


EMPTY_ID = content_id(b"")


def inflated(squeezed: bytes, size_bytes: int, inflater: frames.Inflater, what: str) -> bytes:
    return squeezed if len(squeezed) == size_bytes else inflater.inflate(squeezed, size_bytes, what)


def plain(packed: Packed) -> bytes:
    inflater, sizes = frames.Inflater(), range(packed.size_bytes, 0, -SEGMENT_BYTES)
    pairs = zip(packed.segments, sizes, strict=True)
    return b"".join([inflated(each, min(size, SEGMENT_BYTES), inflater, "an entry") for each, size in pairs])


def digest_of(stored: Sequence[bytes], cipher: Cipher) -> int:
    """What a record of these encrypted segments has as its checksum."""
    if len(stored) == 1:
        return frames.digest(stored[0])
    return frames.digest(encode_table([Extent(0, len(each), frames.digest(each)) for each in stored], cipher))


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
