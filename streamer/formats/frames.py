"""Compression, checksums and the stamp that opens each binary file."""

import struct
from typing import TypeAlias, TypeVar

import msgspec
import xxhash
import zstandard

from streamer.errors import CorruptDataError, InvalidInputError

Bytes: TypeAlias = bytes | bytearray | memoryview
_T = TypeVar("_T")

_STAMP = struct.Struct("<8sHH")
_CHECKSUM = struct.Struct("<Q")
SEAL_BYTES = _STAMP.size + _CHECKSUM.size

digest = xxhash.xxh3_64_intdigest


class Signature(msgspec.Struct, frozen=True):
    """A kind of file, and the version of it that this release writes."""

    noun: str
    magic: bytes
    version: int = 1

    def seal(self, body: bytes) -> bytes:
        """Magic, version, required features, the body, and a checksum of them all."""
        stamped = _STAMP.pack(self.magic, self.version, 0) + body
        return stamped + _CHECKSUM.pack(digest(stamped))

    def unseal(self, data: bytes, name: str) -> bytes:
        if not data.startswith(self.magic):
            raise CorruptDataError(f"{name}: damaged, or not a {self.noun}: it starts with {data[:24]!r}")
        stamped, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        if len(data) < SEAL_BYTES or checksum != _CHECKSUM.pack(digest(stamped)):
            raise CorruptDataError(f"{name}: the {self.noun} is damaged: its header fails its checksum")
        _, version, features = _STAMP.unpack_from(data)
        if version != self.version or features:
            raise InvalidInputError(f"{name}: a later release wrote this {self.noun}; upgrade world-streamer")
        return stamped[_STAMP.size :]


def check(data: Bytes, size_bytes: int, expected_digest: int, what: str) -> None:
    if len(data) != size_bytes:
        raise CorruptDataError(f"{what} is damaged: the file ends too early")
    if digest(data) != expected_digest:
        raise CorruptDataError(f"{what} is damaged: it fails its checksum")


def unpack(data: Bytes, kind: type[_T], what: str) -> _T:
    """Decode MessagePack."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise CorruptDataError(f"{what} is damaged: {error}") from None


class Inflater:
    """Decompresses zstd frames whose size is known. For one thread."""

    def __init__(self, dictionary: zstandard.ZstdCompressionDict | None = None) -> None:
        self._context = zstandard.ZstdDecompressor(dictionary)

    def inflate(self, frame: Bytes, size_bytes: int, what: str) -> bytes:
        try:
            # zstandard allocates whatever size the frame claims, and ignores max_output_size when it claims one.
            if zstandard.frame_content_size(frame) != size_bytes:
                raise CorruptDataError(f"{what} is damaged: it does not hold the {size_bytes:,} bytes that it should")
            return self._context.decompress(frame)
        except zstandard.ZstdError as error:
            raise CorruptDataError(f"{what} is damaged: {error}") from None
