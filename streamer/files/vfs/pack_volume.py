"""A pack as a volume."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from streamer.files.packs import writer
from streamer.files.packs.reader import EntryBlob, PackReader, Snapshot
from streamer.files.storage import disk
from streamer.files.vfs.volume import Entry, Volume
from streamer.formats import pack
from streamer.formats.pack import Record


class PackVolume(Volume):
    def __init__(self, reader: PackReader, key: bytes | None) -> None:
        self.name = reader.name
        self.reader = reader
        self._key = key if self.reader.cipher.overhead_bytes else None
        self._location = reader.name if isinstance(reader.blob, disk.File) else None

    def find(self, path: str) -> Entry | None:
        return self.find_all([path])[0]

    def find_all(self, paths: Sequence[str]) -> list[Entry | None]:
        return self.reader.at_newest(lambda snapshot: [self._entry(self.reader.find(snapshot, each)) for each in paths])

    def has_folder(self, path: str) -> bool:
        record = self.reader.at_newest(lambda snapshot: self.reader.find(snapshot, path)) if path else Record("")
        return record is not None and record.is_folder

    def listdir(self, path: str) -> list[str] | None:
        def names(snapshot: Snapshot) -> list[str]:
            return [record.path.rpartition("/")[2] for _, record in self.reader.items(snapshot, pack.folder_key(path))]

        return self.reader.at_newest(names) or (None if path else [])

    def generation(self) -> Hashable:
        return self.reader.snapshot().header

    def is_writable(self) -> bool:
        return self._location is not None and disk.is_writable(self._location)

    def write(self, path: str, data: bytes) -> None:
        if not self.is_writable():
            return super().write(path, data)
        with self.writing() as changes:
            changes.write(path, data)

    def remove(self, path: str) -> None:
        if not self.is_writable():
            return super().remove(path)
        with self.writing() as changes:
            changes.remove(path)

    @contextmanager
    def writing(self) -> Iterator[writer.PackWriter]:
        """The lock is held for one change, so that a mounted pack keeps no patcher out."""
        assert self._location is not None
        with writer.opened(Path(self._location), self._key) as changes:
            yield changes
            changes.commit()

    def close(self) -> None:
        self.reader.blob.close()

    def _entry(self, record: Record | None) -> Entry | None:
        if record is None or record.is_folder:
            return None
        opening = partial(EntryBlob, self.reader, record)
        location = f"{self.name}/{record.path}"
        return Entry(record.path, location, record.size_bytes, record.stored_bytes, record.content_id, opening)
