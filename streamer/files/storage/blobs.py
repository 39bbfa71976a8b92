"""Bytes by position, wherever they are kept. Everything that parses a file reads it through a `Blob`."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Protocol

from streamer.errors import InvalidInputError
from streamer.model.channels import check_bytes

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Blob(Protocol):
    """An open file. Safe across threads."""

    name: str
    """Where it is, for messages."""

    def size_bytes(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes:
        """Short only at the end of the file."""

    def close(self) -> None: ...


class BytesBlob:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self._data = data

    def size_bytes(self) -> int:
        return len(self._data)

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]

    def close(self) -> None:
        pass


def read_whole(blob: Blob, limit_bytes: int) -> bytes:
    """Read a blob and close it."""
    try:
        check_bytes(blob.name, size_bytes := blob.size_bytes(), limit_bytes)
        return blob.read(0, size_bytes)
    finally:
        blob.close()


def start_of(blob: Blob, length: int) -> bytes:
    """Read a blob's first bytes and close it."""
    with closing(blob):
        return blob.read(0, length)


def pieces_of(blob: Blob, piece_bytes: int = 2**20) -> Iterator[bytes]:
    """Read a blob that need not fit in memory, and close it."""
    with closing(blob):
        for offset in range(0, blob.size_bytes(), piece_bytes):
            yield blob.read(offset, piece_bytes)


def read_ranges(blob: Blob, ranges: Sequence[tuple[int, int]], gap_bytes: int) -> list[bytes]:
    """The bytes at each (offset, length), with one read for ranges that lie within `gap_bytes` of each other."""
    groups: list[list[int]] = []
    ends: list[int] = []
    for place in sorted(range(len(ranges)), key=ranges.__getitem__):
        offset, length = ranges[place]
        if not groups or offset > ends[-1] + gap_bytes:
            groups.append([])
            ends.append(0)
        groups[-1].append(place)
        ends[-1] = max(ends[-1], offset + length)
    results = [b""] * len(ranges)
    for group, end in zip(groups, ends, strict=True):
        start = ranges[group[0]][0]
        data = blob.read(start, end - start)
        for place in group:
            offset, length = ranges[place]
            results[place] = data[offset - start : offset - start + length]
    return results


class BlobStream(io.RawIOBase):
    """A blob as a seekable Python file."""

    def __init__(self, blob: Blob, *, closes_blob: bool = True) -> None:
        self._blob = blob
        self._closes_blob = closes_blob
        self._position = 0
        self.name = blob.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = self._blob.size_bytes() if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0
        if start + offset < 0:
            raise _BadSeek(f"{self.name}: cannot seek before the start of the file")
        self._position = start + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        data = self._take(len(target))
        target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._blob.size_bytes() - self._position)

    def close(self) -> None:
        if self._closes_blob:
            self._blob.close()
        super().close()

    def _take(self, length: int) -> bytes:
        data = self._blob.read(self._position, max(length, 0))
        self._position += len(data)
        return data


class _BadSeek(InvalidInputError, OSError):
    """A real file raises `OSError`, and parsers such as `zipfile` count on it."""
