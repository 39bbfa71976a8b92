"""The field file: 64×64 blocks of every channel, in clusters. docs/formats.md is the specification.

Cluster 0 holds the header, the header names the index, and the index names each chunk's runs of clusters. A
rewrite puts new bytes only in clusters that the old index does not name, so the old header stays true until the
new one replaces it.
"""

import itertools
import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from streamer.errors import CorruptDataError, StreamerError
from streamer.formats import frames
from streamer.model import limits
from streamer.model.grid import FIELD_BLOCKS, Cell, Mask

FOLDER = "fields"
CLUSTER_BYTES = 128
_LOOSE_RATIO = 1.5  # A tidy field must gain half its size in holes before it costs another tidying.

_SIGNATURE = frames.Signature("field file", b"\x89WSFLD\r\n")
_HEADER = struct.Struct("<qqQIIQ")
HEADER_BYTES = frames.SEAL_BYTES + _HEADER.size
_NAME = re.compile(r"(0|-?[1-9][0-9]*)_(0|-?[1-9][0-9]*)\.field", re.IGNORECASE)
_MASK_BYTES = FIELD_BLOCKS**2 // 8

MaskBytes: TypeAlias = Annotated[bytes, Meta(min_length=_MASK_BYTES, max_length=_MASK_BYTES)]
_Count: TypeAlias = Annotated[int, Meta(ge=1, lt=2**32)]
Run: TypeAlias = tuple[_Count, _Count]
"""A first cluster and a number of clusters."""


class Header(Struct, frozen=True):
    fx: int
    fz: int
    generation: int
    index_cluster: int
    index_bytes: int
    index_digest: int


class Extent(Struct, frozen=True, array_like=True, gc=False):
    """Where one chunk's zstd frame lies."""

    size_bytes: Annotated[int, Meta(ge=1, le=2 * limits.CHUNK_BYTES)]
    plain_bytes: Annotated[int, Meta(ge=1, le=limits.CHUNK_BYTES)]
    digest: int
    runs: tuple[Run, ...]


class Layer(Struct, frozen=True, array_like=True):
    """One channel's part of a field. Chunks are numbered row by row."""

    layout: str
    present: MaskBytes
    chunks: dict[int, Extent]

    def mask(self) -> Mask:
        return decode_mask(self.present)

    def content_id(self) -> bytes:
        """The same for the same blocks, wherever in the file they lie."""
        digests = [(number, extent.digest) for number, extent in self.chunks.items()]
        return xxh3_128_digest(msgspec.msgpack.encode((self.layout, self.present, digests)))


Index: TypeAlias = dict[str, Layer]


class Frame(Struct, frozen=True):
    """One chunk, compressed."""

    data: bytes
    plain_bytes: int


class LayerChange(Struct, frozen=True):
    layout: str
    mask: Mask
    frames: Mapping[int, Frame | None]
    """The chunks to replace; None removes one."""


class Rewrite(Struct, frozen=True):
    """What to do to the file: the writes, then the header. Once committed, it may be cut to `end_bytes`."""

    writes: list[tuple[int, bytes]]
    header: bytes
    end_bytes: int
    is_empty: bool
    is_loose: bool = False
    """Whether it leaves holes enough to be worth a `tidy`."""

    def applied_to(self, data: bytes) -> bytes:
        """The new file, for a field that is held in memory."""
        result = bytearray(data[: self.end_bytes].ljust(self.end_bytes, b"\0"))
        for offset, piece in [*self.writes, (0, self.header)]:
            result[offset : offset + len(piece)] = piece
        return bytes(result)


def path_of(field: Cell) -> str:
    return f"{FOLDER}/{field[0]}_{field[1]}.field"


def field_named(file_name: str) -> Cell | None:
    match = _NAME.fullmatch(file_name)
    return (int(match[1]), int(match[2])) if match else None


def is_path(folded: str) -> bool:
    """Whether a folded path from a world's root is that of a field."""
    folder, _, name = folded.rpartition("/")
    return folder == FOLDER and field_named(name) is not None


def encode_mask(mask: Mask) -> bytes:
    return np.packbits(mask, bitorder="little").tobytes()


def decode_mask(data: bytes, side: int = FIELD_BLOCKS) -> Mask:
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=side * side, bitorder="little")
    return bits.view(bool).reshape(side, side)


def decode_header(data: bytes, field: Cell, name: str) -> Header:
    body = _SIGNATURE.unseal(data, name)
    if len(body) != _HEADER.size:
        raise CorruptDataError(f"{name}: the header is damaged: the file ends too early")
    header = Header(*_HEADER.unpack(body))
    if (header.fx, header.fz) != field:
        raise CorruptDataError(f"{name}: this file belongs to field {header.fx},{header.fz}; was it renamed?")
    return header


def field_in(data: bytes) -> Cell | None:
    """The field that a file's header names, or None if it has no sound header."""
    try:
        fx, fz, *_ = _HEADER.unpack(_SIGNATURE.unseal(data[:HEADER_BYTES], ""))
    except (StreamerError, struct.error):
        return None
    return fx, fz


def decode_index(data: bytes, header: Header, name: str) -> Index:
    frames.check(data, header.index_bytes, header.index_digest, f"{name}: the index")
    return frames.unpack(data, dict[str, Layer], f"{name}: the index")


def end_bytes(header: Header, index: Index) -> int:
    """How long the file must be to hold all that they name."""
    return CLUSTER_BYTES * max(first + count for first, count in _live_runs(header, index))


def ranges_of(runs: tuple[Run, ...], size_bytes: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each piece of a frame."""
    for first, count in runs:
        length = min(count * CLUSTER_BYTES, size_bytes)
        yield first * CLUSTER_BYTES, length
        size_bytes -= length


def rewrite(field: Cell, header: Header | None, index: Index, changes: Mapping[str, LayerChange]) -> Rewrite:
    """Lay changes out around the live clusters of a field. `header` is None for a new one."""
    free = _FreeSpace(_live_runs(header, index))
    writes: list[tuple[int, bytes]] = []
    index = dict(index)
    for name, change in sorted(changes.items()):
        chunks = dict(index.pop(name).chunks) if name in index else {}
        for number, frame in sorted(change.frames.items()):
            chunks.pop(number, None)
            if frame is not None:
                runs = free.take(_clusters(len(frame.data)))
                chunks[number] = Extent(len(frame.data), frame.plain_bytes, frames.digest(frame.data), runs)
                writes += _pieces(frame.data, runs)
        if chunks:
            index[name] = Layer(change.layout, encode_mask(change.mask), dict(sorted(chunks.items())))
    encoded = msgspec.msgpack.encode(dict(sorted(index.items())))
    first, _ = free.take_together(_clusters(len(encoded)))
    new = Header(*field, _next_generation(header), first, len(encoded), frames.digest(encoded))
    return _finish(new, index, encoded, writes)


def tidy(header: Header, index: Index, read: Callable[[int, int], bytes]) -> Rewrite:
    """Move a field's last clusters into its holes. `read` takes an offset and a length in the file.

    The result may still be loose, if no hole would take the index. The next call finds room for it.
    """
    # The index gets the first pick, since it cannot be split. But its size depends on how the rest is.
    for reserved in itertools.count(_clusters(header.index_bytes)):
        free = _FreeSpace(_live_runs(header, index))
        index_cluster, _ = free.take_together(reserved)
        moves = {run: free.take_below(*run) for run in sorted(_live_runs(None, index), reverse=True)}
        moved = {
            name: replace(layer, chunks={number: _moved(extent, moves) for number, extent in layer.chunks.items()})
            for name, layer in index.items()
        }
        if _clusters(len(encoded := msgspec.msgpack.encode(moved))) <= reserved:
            break
    writes: list[tuple[int, bytes]] = []
    for (first, count), runs in moves.items():
        if tail := _total(runs):
            writes += _pieces(read((first + count - tail) * CLUSTER_BYTES, tail * CLUSTER_BYTES), runs)
    new = Header(header.fx, header.fz, _next_generation(header), index_cluster, len(encoded), frames.digest(encoded))
    return _finish(new, moved, encoded, writes)


def _next_generation(header: Header | None) -> int:
    return (header.generation + 1) % 2**64 if header else 1


def _moved(extent: Extent, moves: Mapping[Run, tuple[Run, ...]]) -> Extent:
    """The extent once the tail of each run has gone where `moves` says."""
    runs: list[Run] = []
    for first, count in extent.runs:
        tail = moves[first, count]
        runs += [(first, kept), *tail] if (kept := count - _total(tail)) else tail
    return replace(extent, runs=tuple(runs))


def _finish(header: Header, index: Index, encoded_index: bytes, writes: list[tuple[int, bytes]]) -> Rewrite:
    writes = [*writes, *_pieces(encoded_index, ((header.index_cluster, _clusters(header.index_bytes)),))]
    end, live_bytes = end_bytes(header, index), CLUSTER_BYTES * (1 + _total(_live_runs(header, index)))
    sealed = _SIGNATURE.seal(_HEADER.pack(*msgspec.structs.astuple(header)))
    return Rewrite(_joined(writes), sealed, end, not index, is_loose=bool(index) and end > _LOOSE_RATIO * live_bytes)


class _FreeSpace:
    """Hands out the lowest free clusters, which keeps the file short."""

    def __init__(self, live: list[Run]) -> None:
        self._holes: deque[Run] = deque()
        self._end = 1
        for first, count in sorted(live):
            if first > self._end:
                self._holes.append((self._end, first - self._end))
            self._end = max(self._end, first + count)

    def take(self, count: int) -> tuple[Run, ...]:
        runs = self.take_below(self._end, count)
        return (*runs, self.take_together(rest)) if (rest := count - _total(runs)) else runs

    def take_below(self, limit: int, count: int) -> tuple[Run, ...]:
        """Up to `count` clusters, from the holes that lie before the cluster `limit`."""
        runs = []
        while count and self._holes and self._holes[0][0] < limit:
            runs.append(self._cut(0, min(count, self._holes[0][1])))
            count -= runs[-1][1]
        return tuple(runs)

    def take_together(self, count: int) -> Run:
        for place, (_, size) in enumerate(self._holes):
            if size >= count:
                return self._cut(place, count)
        self._end += count
        return self._end - count, count

    def _cut(self, place: int, count: int) -> Run:
        first, size = self._holes[place]
        if size == count:
            del self._holes[place]
        else:
            self._holes[place] = (first + count, size - count)
        return first, count


def _clusters(size_bytes: int) -> int:
    return -(-size_bytes // CLUSTER_BYTES)


def _total(runs: Iterable[Run]) -> int:
    return sum(count for _, count in runs)


def _live_runs(header: Header | None, index: Index) -> list[Run]:
    runs = [run for layer in index.values() for extent in layer.chunks.values() for run in extent.runs]
    return [*runs, (header.index_cluster, _clusters(header.index_bytes))] if header else runs


def _pieces(data: bytes, runs: tuple[Run, ...]) -> Iterator[tuple[int, bytes]]:
    start = 0
    for first, count in runs:
        length = count * CLUSTER_BYTES
        yield first * CLUSTER_BYTES, data[start : start + length].ljust(length, b"\0")
        start += length


def _joined(writes: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    groups: list[tuple[int, list[bytes]]] = []
    end = -1
    for offset, data in sorted(writes):
        if offset != end:
            groups.append((offset, []))
        groups[-1][1].append(data)
        end = offset + len(data)
    return [(offset, b"".join(parts)) for offset, parts in groups]
