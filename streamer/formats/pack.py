"""The pack's header and index. docs/formats.md is the specification.

A header names the root, the root names the leaves, and a leaf names its entries' bytes, each by offset and checksum.
Entries are ordered by the hash of their folder and then of their name. So one look-up reads one leaf, and a folder's
entries lie together, which makes listing it, or fetching many of its files from a server, a short run of leaves.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_digest

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.formats import frames
from streamer.model import paths
from streamer.model.grid import Array

SIGNATURE = frames.Signature("pack", b"\x89WSPAK\r\n")
SLOT_BYTES = 512
DATA_START = 2 * SLOT_BYTES
LEAF_ENTRIES = 128
KEY_BYTES = 16
FOLDER_ID = bytes(16)
MAX_INDEX_BYTES = 64 * 2**20

_HEADER = struct.Struct("<QQQQ16s")
_COUNT = struct.Struct("<I")
_BRANCH = struct.Struct("<16sQQQ")
_ROW = struct.Struct("<QQQQ16sII")
ROW = np.dtype(
    [(name, "<u8") for name in ("offset", "stored_bytes", "digest", "size_bytes", "id_low", "id_high", "name")]
)


class Extent(Struct, frozen=True, gc=False):
    offset: int
    size_bytes: int
    digest: int


class Header(Struct, frozen=True):
    generation: int
    root: Extent
    """Of no size in an empty pack."""
    key_check: bytes


class Record(Struct, frozen=True, gc=False):
    """A file or a folder."""

    path: str
    offset: int = 0
    stored_bytes: int = 0
    digest: int = 0
    size_bytes: int = 0
    content_id: bytes = FOLDER_ID

    @property
    def is_folder(self) -> bool:
        return self.content_id == FOLDER_ID


def folder_key(folder: str) -> bytes:
    """What the keys of a folder's entries start with."""
    return xxh3_64_digest(paths.fold(folder).encode())


def key_of(path: str) -> bytes:
    folder, _, name = paths.fold(path).encode().rpartition(b"/")
    return xxh3_64_digest(folder) + xxh3_64_digest(name)


def is_pack(start: bytes) -> bool:
    return any(start[offset:].startswith(SIGNATURE.magic) for offset in (0, SLOT_BYTES))


def encode_header(header: Header) -> bytes:
    root = header.root
    body = _HEADER.pack(header.generation, root.offset, root.size_bytes, root.digest, header.key_check)
    return SIGNATURE.seal(body).ljust(SLOT_BYTES, b"\0")


def decode_slot(data: bytes, slot: int, name: str) -> Header:
    body = SIGNATURE.unseal(data[slot * SLOT_BYTES :][: frames.SEAL_BYTES + _HEADER.size], name)
    if len(body) != _HEADER.size:
        raise CorruptDataError(f"{name}: the header is damaged: the file ends too early")
    generation, offset, size_bytes, digest, key_check = _HEADER.unpack(body)
    return Header(generation, Extent(offset, size_bytes, digest), key_check)


def newest_header(data: bytes, name: str) -> Header:
    """Both slots hold the same header, except in the middle of a commit."""
    headers = []
    for slot in (0, 1) if data[:SLOT_BYTES] != data[SLOT_BYTES:] else ():
        with suppress(CorruptDataError):
            headers.append(decode_slot(data, slot, name))
    return max(headers, key=lambda header: header.generation) if headers else decode_slot(data, 0, name)


def encode_root(branches: Sequence[tuple[bytes, Extent]]) -> bytes:
    return b"".join(_BRANCH.pack(key, leaf.offset, leaf.size_bytes, leaf.digest) for key, leaf in branches)


def decode_root(data: bytes, what: str) -> tuple[list[bytes], list[Extent]]:
    """Each leaf's first key, and where it lies."""
    if not data or len(data) % _BRANCH.size:
        raise CorruptDataError(f"{what} is damaged: it is not a whole number of entries")
    keys, *columns = zip(*_BRANCH.iter_unpack(data), strict=True)
    return list(keys), list(map(Extent, *columns))


def encode_leaves(keys: list[bytes], record_at: Callable[[bytes], Record]) -> Iterator[tuple[bytes, bytes]]:
    """As few leaves as will hold these sorted keys, equally full, each with its first key."""
    count = -(-len(keys) // LEAF_ENTRIES)
    for number in range(count):
        part = keys[len(keys) * number // count : len(keys) * (number + 1) // count]
        chosen = list(map(record_at, part))
        names = [record.path.encode() for record in chosen]
        rows = [
            _ROW.pack(each.offset, each.stored_bytes, each.digest, each.size_bytes, each.content_id, start, len(name))
            for each, name, start in zip(chosen, names, itertools.accumulate(map(len, names), initial=0), strict=False)
        ]
        yield part[0], b"".join([_COUNT.pack(len(part)), *part, *rows, *names])


class Leaf:
    """Searched as it lies in the file. Parsing it all would cost more than the read that it is wanted for."""

    __slots__ = ("_count", "_names", "_rows", "_what", "data")

    def __init__(self, data: bytes, what: str) -> None:
        self.data, self._what = data, what
        self._count = int.from_bytes(data[: _COUNT.size], "little")
        self._rows = _COUNT.size + self._count * KEY_BYTES
        self._names = self._rows + self._count * _ROW.size
        if not self._count or self._names > len(data):
            raise CorruptDataError(f"{what} is damaged: it is shorter than its entries")

    def find(self, key: bytes) -> Record | None:
        at = self.data.find(key, _COUNT.size, self._rows)
        while at >= 0 and at % KEY_BYTES != _COUNT.size:
            at = self.data.find(key, at + 1, self._rows)
        return None if at < 0 else self._record(at // KEY_BYTES)

    def items(self, prefix: bytes = b"") -> Iterator[tuple[bytes, Record]]:
        """The entries whose keys start so. Their paths are checked, since callers will make files of them."""
        for number, at in enumerate(range(_COUNT.size, self._rows, KEY_BYTES)):
            if (key := self.data[at : at + KEY_BYTES]).startswith(prefix):
                record = self._record(number)
                with suppress(InvalidInputError):
                    if paths.file_path(record.path) == record.path and key_of(record.path) == key:
                        yield key, record
                        continue
                raise CorruptDataError(f"{self._what} is damaged: it holds the impossible path {record.path!r}")

    def rows(self) -> Array:
        return np.frombuffer(self.data, ROW, self._count, self._rows)

    def with_offsets(self, offsets: Array) -> bytes:
        rows = self.rows().copy()
        rows["offset"] = offsets
        return self.data[: self._rows] + rows.tobytes() + self.data[self._names :]

    def _record(self, number: int) -> Record:
        offset, stored, digest, size, content_id, start, length = _ROW.unpack_from(
            self.data, self._rows + number * _ROW.size
        )
        start += self._names
        return Record(
            self.data[start : start + length].decode(errors="replace"), offset, stored, digest, size, content_id
        )
