"""Reading a pack while another process may be patching or compacting it, with no lock.

Each operation starts by reading the header, so it sees the newest commit. A later commit may reuse the bytes under
it; a checksum then fails, and if the header has moved on the operation starts again. Otherwise it is damage.
"""

import bisect
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from msgspec import Struct

from streamer.errors import CorruptDataError, LockedError, StreamerError, passing
from streamer.files.storage.blobs import Blob
from streamer.formats import cipher, frames, lfs, pack, segments
from streamer.formats.pack import Extent, Header, Leaf, Record
from streamer.formats.segments import SEGMENT_BYTES, Packed
from streamer.model import limits, paths
from streamer.model.channels import check_bytes

_T = TypeVar("_T")
_CACHED_LEAVES = 1024
_SEGMENTS_AHEAD = 4
_LEAVES_AHEAD = 128


class Snapshot(Struct, frozen=True):
    """One commit."""

    slots: bytes
    header: Header
    first_keys: list[bytes]
    leaves: list[Extent]

    def leaf_for(self, key: bytes) -> int:
        return bisect.bisect_right(self.first_keys, key, 1) - 1


class Distant(Protocol):
    """Where a pack's pieces come from when each costs a round trip."""

    def piece(self, extent: Extent, what: str) -> bytes:
        """Already checked."""

    def prefetch(self, extents: Iterable[Extent]) -> None: ...


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.inflater = frames.Inflater()


class PackReader:
    """Safe across threads. Paths given to it are already clean."""

    def __init__(
        self, blob: Blob, key: bytes | None, distant: Distant | None = None, cached_leaves: int = _CACHED_LEAVES
    ) -> None:
        self._cached_leaves = cached_leaves
        self.name = blob.name
        self._distant = distant
        self.blob = blob
        slots = lfs.checked(self._slots(), self.name)
        self.cipher = cipher.for_pack(pack.newest_header(slots, self.name).key_check, key, self.name)
        self._index_name = f"{self.name}: the index"
        self._snapshot: Snapshot | None = None
        self._leaves: dict[int, Leaf] = {}
        self._thread = _PerThread()
        self.snapshot()

    def snapshot(self) -> Snapshot:
        return self.at_newest(lambda snapshot: snapshot)

    def at_newest(self, operation: Callable[[Snapshot], _T]) -> _T:
        slots = self._slots()
        while True:
            try:
                snapshot = self._snapshot
                if snapshot is None or snapshot.slots != slots:
                    snapshot = self._snapshot = self._load(slots)
                return operation(snapshot)
            except CorruptDataError:
                slots, tried = self._slots(), slots
                if slots == tried:
                    raise

    def find(self, snapshot: Snapshot, path: str) -> Record | None:
        key = pack.key_of(path)
        record = self.leaf(snapshot.leaves[snapshot.leaf_for(key)]).find(key) if snapshot.leaves else None
        if record is None or record.path == path:
            return record
        return record if paths.fold(record.path) == paths.fold(path) else None

    def items(self, snapshot: Snapshot, prefix: bytes = b"") -> Iterator[tuple[bytes, Record]]:
        """Files and folders in the order of their keys: all of them, or those of one `pack.folder_key`."""
        first, last = snapshot.leaf_for(prefix), snapshot.leaf_for(prefix.ljust(pack.KEY_BYTES, b"\xff"))
        for number, extent in enumerate(snapshot.leaves[first : last + 1], first):
            if self._distant is not None and extent.digest not in self._leaves:
                self._distant.prefetch(snapshot.leaves[number : min(number + _LEAVES_AHEAD, last + 1)])
            yield from self.leaf(extent).items(prefix)

    def files(self) -> list[Record]:
        """Every file of one commit, by path."""
        records = self.at_newest(lambda snapshot: [each for _, each in self.items(snapshot) if not each.is_folder])
        return sorted(records, key=lambda record: record.path)

    def prefetch(self, wanted: Sequence[str], *, contents: bool) -> None:
        """Have many paths' leaves, and then their contents, come together."""
        assert self._distant is not None
        snapshot, extents = self.snapshot(), []
        leaves = {snapshot.leaves[snapshot.leaf_for(pack.key_of(path))] for path in wanted if snapshot.leaves}
        self._distant.prefetch(leaf for leaf in leaves if leaf.digest not in self._leaves)
        for path in wanted if contents else ():
            with suppress(StreamerError):
                if (record := self.find(snapshot, path)) is not None and record.size_bytes:
                    extents.append(segments.head_of(record, self.cipher, path))
        self._distant.prefetch(extents)

    def leaf(self, extent: Extent) -> Leaf:
        leaf = self._leaves.get(extent.digest)
        if leaf is None:
            if len(self._leaves) >= self._cached_leaves:
                self._leaves = {}
            leaf = self._leaves[extent.digest] = Leaf(self._index_piece(extent, b"leaf"), self._index_name)
        return leaf

    def contents(self, record: Record) -> bytes:
        what = f'{self.name}: "{record.path}"'
        if record.size_bytes > SEGMENT_BYTES:
            check_bytes(what, record.size_bytes, limits.ASSET_BYTES)
            table = self.table(record)
            return b"".join([self.segment(record, table, number) for number in range(len(table))])
        if not record.size_bytes:
            return b""
        squeezed = self._squeezed(segments.head_of(record, self.cipher, what), what)
        return segments.inflated(squeezed, record.size_bytes, self._thread.inflater, what)

    def packed(self, record: Record) -> Packed:
        """Checked and decrypted, but still compressed."""
        table = self.table(record) if record.size_bytes else []
        return Packed(record.content_id, record.size_bytes, tuple(self.squeezed(record, each) for each in table))

    def squeezed(self, record: Record, segment: Extent) -> bytes:
        return self._squeezed(segment, f'{self.name}: "{record.path}"')

    def verify(self, record: Record) -> None:
        """Read all of an entry, a segment at a time, and check it against its id."""
        total, table = hashlib.sha256(), self.table(record) if record.size_bytes else []
        for number in range(len(table)):
            total.update(self.segment(record, table, number))
        if total.digest()[:16] != record.content_id:
            raise CorruptDataError(f'{self.name}: "{record.path}" is damaged: it is not the contents that it should be')

    def table(self, record: Record) -> list[Extent]:
        """Where each segment lies."""
        what = f'{self.name}: "{record.path}"'
        head = segments.head_of(record, self.cipher, what)
        if record.size_bytes <= SEGMENT_BYTES:
            return [head]
        return segments.decode_table(self._fetch(head, what), record.offset, self.cipher, what)

    def segment(self, record: Record, table: list[Extent], number: int) -> bytes:
        what = f'{self.name}: "{record.path}"'
        if self._distant is not None and len(table) > 1 and not number % _SEGMENTS_AHEAD:
            self._distant.prefetch(table[number : number + _SEGMENTS_AHEAD])
        size_bytes = min(SEGMENT_BYTES, record.size_bytes - number * SEGMENT_BYTES)
        return segments.inflated(self._squeezed(table[number], what), size_bytes, self._thread.inflater, what)

    def _squeezed(self, segment: Extent, what: str) -> bytes:
        return self.cipher.decrypt(self._fetch(segment, what), b"segment", what)

    def _slots(self) -> bytes:
        return self.blob.read(0, pack.DATA_START)

    def _load(self, slots: bytes) -> Snapshot:
        header = pack.newest_header(slots, self.name)
        if not header.root.size_bytes:
            return Snapshot(slots, header, [], [])
        return Snapshot(slots, header, *pack.decode_root(self._index_piece(header.root, b"root"), self._index_name))

    def _index_piece(self, extent: Extent, purpose: bytes) -> bytes:
        if extent.size_bytes > pack.MAX_INDEX_BYTES:
            raise CorruptDataError(f"{self._index_name} is damaged: its sizes are impossible")
        return self.cipher.decrypt(self._fetch(extent, self._index_name), purpose, self._index_name)

    def _fetch(self, extent: Extent, what: str) -> bytes:
        if self._distant is not None:
            return self._distant.piece(extent, what)
        data = self.blob.read(extent.offset, extent.size_bytes) if extent.offset < limits.FILE_BYTES else b""
        frames.check(data, extent.size_bytes, extent.digest, what)
        return data


class EntryBlob:
    """One entry, read a segment at a time. It follows the entry when compaction moves it."""

    def __init__(self, reader: PackReader, record: Record) -> None:
        self.name = f"{reader.name}/{record.path}"
        self._reader = reader
        self._record = record
        self._table: list[Extent] | None = None
        self._latest = (-1, b"")

    def size_bytes(self) -> int:
        return self._record.size_bytes

    def read(self, offset: int, length: int) -> bytes:
        if not offset and 0 < self._record.size_bytes <= min(length, SEGMENT_BYTES):
            with suppress(CorruptDataError):  # The usual case. If it has moved, the long way follows it.
                return self._reader.contents(self._record)
        end = min(offset + length, self._record.size_bytes)
        parts = []
        while offset < end:
            number, start = divmod(offset, SEGMENT_BYTES)
            parts.append(self._segment(number)[start : start + end - offset])
            offset += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self._latest = (-1, b"")

    def _segment(self, number: int) -> bytes:
        latest = self._latest
        if latest[0] != number:
            try:
                data = self._read_segment(number)
            except CorruptDataError:
                data = self._reader.at_newest(lambda snapshot: self._follow(snapshot, number))
            latest = self._latest = number, data
        return latest[1]

    def _read_segment(self, number: int) -> bytes:
        record, table = self._record, self._table
        if table is None or table[0].offset != record.offset:
            table = self._table = self._reader.table(record)
        return self._reader.segment(record, table, number)

    def _follow(self, snapshot: Snapshot, number: int) -> bytes:
        record = self._reader.find(snapshot, self._record.path)
        if record is None or record.content_id != self._record.content_id:
            raise passing(Replaced(f"{self.name} was replaced or removed while it was open; open it again"))
        self._record, self._table = record, None
        return self._read_segment(number)


class Replaced(LockedError):
    """An open entry's old contents are gone."""


def identity(records: Iterable[Record]) -> bytes:
    """Names a pack by its paths and contents, wherever they lie and however they are stored."""
    total = hashlib.sha256()
    for path, content_id in sorted((record.path.encode(), record.content_id) for record in records):
        total.update(path + b"\0" + content_id)
    return total.digest()
