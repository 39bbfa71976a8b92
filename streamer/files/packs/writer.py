"""Adding, replacing and removing a pack's entries."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from streamer.errors import CorruptDataError, InvalidInputError, LockedError, NotFoundError, WrongKeyError
from streamer.files.packs import commits, overwriting
from streamer.files.packs.commits import Branch, Commit
from streamer.files.packs.pending import Pending
from streamer.files.packs.reader import PackReader
from streamer.files.storage import disk
from streamer.formats import pack, segments
from streamer.formats.cipher import Cipher
from streamer.formats.pack import Record
from streamer.formats.segments import SEGMENT_BYTES, Packed

Earlier: TypeAlias = Callable[[str, int, bytes], bytes | None]
"""Given a path, a segment's number and its bytes: that segment compressed, if that has been done before."""


class _Changes:
    """What is not yet committed."""

    def __init__(self, commit: Commit) -> None:
        self.commit = commit
        self.records = Pending()
        self.children: Counter[bytes] = Counter()
        """By folder key: how many of `records` are there."""
        self.maybe_empty: set[str] = set()
        self.folders: set[str] = set()
        self.has_failed = False

    def set(self, path: str, record: Record | None) -> None:
        key = pack.key_of(path)
        self.children[key[:8]] += (record is not None) - (self.records.set(key, record) is not None)


class PackWriter:
    """For one thread. Paths given to it are already clean."""

    def __init__(self, file: disk.File, key: bytes | None) -> None:
        self.file = file
        self.reader = PackReader(file, key)
        if key is not None and not self.reader.cipher.overhead_bytes:
            raise WrongKeyError(f"{file.name} is not encrypted, so what is written to it would not be; give no key")
        self._packer = segments.Packer()
        self._pending: _Changes | None = None

    def find(self, path: str) -> Record | None:
        if self._pending is None:
            return self.reader.find(self.reader.snapshot(), path)
        key = pack.key_of(path)
        if key in self._pending.records:
            return self._pending.records.get(key)
        return self.reader.find(self._pending.commit.base.snapshot, path)

    def files(self) -> list[Record]:
        records = dict[bytes, Record | None](self.reader.items(self.reader.snapshot()))
        records |= {key: self._pending.records.get(key) for key in self._pending.records} if self._pending else {}
        return sorted((each for each in records.values() if each and not each.is_folder), key=lambda each: each.path)

    def flush(self) -> None:
        """Make what was written readable."""
        if self._pending is not None:
            self._pending.commit.flush()

    def write(self, path: str, data: bytes) -> None:
        if len(data) > SEGMENT_BYTES:
            self.write_pieces(path, (data[at : at + SEGMENT_BYTES] for at in range(0, len(data), SEGMENT_BYTES)))
        else:
            self.write_packed(path, self._packer.pack(data))

    def write_packed(self, path: str, packed: Packed) -> None:
        path, cipher = self._claim(path), self.reader.cipher
        stored = [cipher.encrypt(segment, b"segment") for segment in packed.segments]
        record = self._holding(path, packed.content_id, lambda: segments.digest_of(stored, cipher))
        if record is None:
            offset, stored_bytes, digest = self._store(iter(stored))
            record = Record(path, offset, stored_bytes, digest, packed.size_bytes, packed.content_id)
        self._add(record)

    def write_pieces(self, path: str, pieces: Iterable[bytes], earlier: Earlier | None = None) -> bytes:
        """Contents that need not fit in memory. Returns their id."""
        path = self._claim(path)
        total, size_bytes = hashlib.sha256(), 0

        def stored() -> Iterator[bytes]:
            nonlocal size_bytes
            for number, segment in enumerate(_resliced(pieces)):
                total.update(segment)
                size_bytes += len(segment)
                squeezed = (earlier(path, number, segment) if earlier else None) or self._packer.squeeze(segment)
                yield self.reader.cipher.encrypt(squeezed, b"segment")

        space = self._changes().commit.space
        end = space.end
        offset, stored_bytes, digest = self._store(stored())
        record = Record(path, offset, stored_bytes, digest, size_bytes, total.digest()[:16])
        if (shared := self._holding(path, record.content_id, lambda: digest)) is not None:
            record, space.end = shared, end
        self._add(record)
        return record.content_id

    def link(self, path: str, content_id: bytes) -> bool:
        """Give a path to contents that the pack has, or had at the last commit. Returns whether it has them."""
        record = self._holding(self._claim(path), content_id)
        if record is not None:
            self._add(record)
        return record is not None

    def remove(self, path: str) -> None:
        record = self.find(path)
        if record is None or record.is_folder:
            raise NotFoundError(f'there is no file "{path}" in {self.file.name}')
        self._changes().set(path, None)
        self._changes().maybe_empty.add(path.rpartition("/")[0])

    def commit(self) -> None:
        """If it raises, the pack has all the changes or none, and they are here to be committed again."""
        if (changes := self._pending) is None:
            return
        try:
            self._prune()
            if changes.has_failed:
                self._write_again(changes)
            if changes.records:
                changes.commit.publish(self._branches(changes))
        except BaseException:
            changes.has_failed = True
            changes.records.forget_contents()  # What may not have reached the disk is not for new entries to share.
            raise
        self.rollback()

    def rollback(self) -> None:
        if self._pending is not None:
            self._pending = None
            commits.trim(self.file, self.reader)

    def _changes(self) -> _Changes:
        if self._pending is None:
            self._pending = _Changes(Commit(self.file, self.reader))
        return self._pending

    def _write_again(self, changes: _Changes) -> None:
        """After a failed sync the system may drop what it could not write, and report success at the next."""
        changes.commit.flush()
        for record in sorted(filter(None, map(changes.records.get, changes.records)), key=lambda each: each.offset):
            if record.stored_bytes:
                end = record.offset + record.stored_bytes
                for offset in range(record.offset, end, SEGMENT_BYTES):
                    self.file.write(offset, self.file.read(offset, min(SEGMENT_BYTES, end - offset)))
                self.reader.verify(record)

    def _claim(self, path: str) -> str:
        """Check that a file can go there. Returns the spelling to store, which is the old one if there is one."""
        changes = self._changes()
        self._prune()
        folder = path.rpartition("/")[0]
        while folder and folder not in changes.folders:
            if (above := self.find(folder)) is not None and not above.is_folder:
                raise InvalidInputError(f'{self.file.name}: cannot write "{path}": "{above.path}" is a file')
            folder = folder.rpartition("/")[0]
        if (existing := self.find(path)) is None:
            return path
        if existing.is_folder:
            raise InvalidInputError(f'{self.file.name}: cannot write "{path}": it is a folder')
        if existing.path != path and not self.reader.find(changes.commit.base.snapshot, path):
            raise InvalidInputError(f'{self.file.name}: "{existing.path}" and "{path}" differ only in case')
        return existing.path

    def _holding(self, path: str, content_id: bytes, digest: Callable[[], int] | None = None) -> Record | None:
        """Within a commit, an entry is stored in the way that it was given, whatever came before it.

        A build can then copy it from its last output, and be sure of the same bytes.
        """
        changes = self._changes()
        if content_id == segments.EMPTY_ID:
            return Record(path, content_id=content_id)
        if (record := changes.records.holding(content_id)) is not None and (not digest or digest() == record.digest):
            return replace(record, path=path)
        if (record := changes.commit.base.holding(path, content_id)) is not None:
            try:
                self.reader.verify(record)
            except CorruptDataError:  # Writing the same contents again is how a user repairs them.
                return None
        return record

    def _store(self, stored: Iterator[bytes]) -> tuple[int, int, int]:
        """Returns the offset, the stored size and the checksum."""
        commit, cipher = self._changes().commit, self.reader.cipher
        first = list(itertools.islice(stored, 2))
        if len(first) < 2:
            extent = commit.put(first[0]) if first else pack.Extent(0, 0, 0)
            return extent.offset, extent.size_bytes, extent.digest
        # Only the end of the file is sure to have room for an entry whose size is not yet known.
        start, table = commit.space.end, []
        for segment in itertools.chain(first, stored):
            table.append(commit.put(segment, commit.space.extend(len(segment))))
        encoded = segments.encode_table(table, cipher)
        digest = commit.put(encoded, commit.space.extend(len(encoded))).digest
        return start, commit.space.end - start, digest

    def _add(self, record: Record) -> None:
        changes = self._changes()
        changes.set(record.path, record)
        folder = record.path.rpartition("/")[0]
        while folder and folder not in changes.folders:
            changes.folders.add(folder)
            if self.find(folder) is None:
                changes.set(folder, Record(folder))
            folder = folder.rpartition("/")[0]

    def _prune(self) -> None:
        """A folder exists only while something is in it."""
        changes = self._changes()
        while changes.maybe_empty:
            folder = changes.maybe_empty.pop()
            prefix = pack.folder_key(folder)
            stored = self.reader.items(changes.commit.base.snapshot, prefix)
            if folder and not changes.children[prefix] and all(key in changes.records for key, _ in stored):
                changes.set(folder, None)
                changes.maybe_empty.add(folder.rpartition("/")[0])
                changes.folders.clear()

    def _branches(self, changes: _Changes) -> Iterator[Branch]:
        snapshot = changes.commit.base.snapshot
        touched = {number: list(keys) for number, keys in itertools.groupby(sorted(changes.records), snapshot.leaf_for)}
        for number in range(max(len(snapshot.leaves), 1)):
            if number not in touched:
                yield snapshot.first_keys[number], snapshot.leaves[number]
                continue
            records = dict(self.reader.leaf(snapshot.leaves[number]).items()) if snapshot.leaves else {}
            yield from _leaves(records, touched[number], changes.records)


@contextmanager
def opened(location: Path, key: bytes | None) -> Iterator[PackWriter]:
    """The pack's only writer. Whatever is not committed by the end is dropped."""
    with disk.File.open(location, writable=True) as file:
        if not file.try_lock():
            raise LockedError(f"{location} is being written by someone else")
        writer = PackWriter(file, key)
        try:
            yield writer
        finally:
            writer.rollback()


@contextmanager
def replacing(location: Path, key: bytes | None, generation: int = 1) -> Iterator[PackWriter]:
    """A new pack that appears at `location` whole, or not at all."""
    disk.remove_abandoned(location.parent)
    with disk.replacing(location, if_held=partial(overwriting.overwrite, location, key)) as file:
        commits.start_pack(file, Cipher(key), generation - 1)
        writer = PackWriter(file, key)
        yield writer
        writer.commit()


def _leaves(old: dict[bytes, Record], changed: list[bytes], pending: Pending) -> Iterator[Branch]:
    """What takes the place of one leaf. In a new pack that is the whole index, so its records are made as they go."""
    keys = sorted([*old.keys() - changed, *filter(pending.get, changed)])
    return pack.encode_leaves(keys, lambda key: pending.get(key) or old[key])


def _resliced(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= SEGMENT_BYTES:
            yield bytes(held[:SEGMENT_BYTES])
            del held[:SEGMENT_BYTES]
    if held:
        yield bytes(held)
