"""What a build can take over from the output that it replaces.

A pack lists an id for each part of its map, made from all that decides that part's bytes. A part whose id is listed is
copied as it is stored, past its checksums. Whatever is missing or damaged is built again, so nothing here ever fails.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import zstandard

from streamer.errors import StreamerError
from streamer.files.packs.reader import PackReader
from streamer.files.storage import disk
from streamer.formats import built, frames, segments
from streamer.formats.pack import Record
from streamer.formats.segments import SEGMENT_BYTES
from streamer.maps.field_builder import Entries

BUILDER = f"3, zstd {zstandard.ZSTD_VERSION}"
"""Raise the number with any change to the bytes that a build makes of the same input."""

_CACHED_LEAVES = 32  # It is read a region at a time, and a region is about one leaf.


class EarlierBuild:
    def __init__(self, reader: PackReader | None = None) -> None:
        self.inputs = built.Inputs(BUILDER)
        self._reader, self._inflater = reader, frames.Inflater()
        self._table = functools.lru_cache(1)(PackReader.table)
        self._snapshot = reader and reader.snapshot()
        if reader and (record := self._find(built.INPUTS_PATH)):
            self.inputs = built.decode_inputs(reader.contents(record), reader.name)
        self._ids = np.frombuffer(self.inputs.ids, "<u8", len(self.inputs.ids) // 8)

    def has(self, part_id: int) -> bool:
        place = self._ids.searchsorted(np.uint64(part_id))
        return bool(place < len(self._ids) and self._ids.item(place) == part_id)

    def entries(self, paths: Iterable[str]) -> Entries | None:
        """All of them or none."""
        entries = []
        try:
            for path in paths:
                if self._reader is None or (record := self._find(path)) is None:
                    return None
                entries.append((path, self._reader.packed(record)))
        except StreamerError:
            return None
        return entries

    def segment(self, path: str, number: int, data: bytes) -> bytes | None:
        """One segment of a loose file as it was compressed, if it is the same. Checking is the cheaper by far."""
        with suppress(StreamerError):
            if self._reader and (record := self._find(path)) and number * SEGMENT_BYTES < record.size_bytes:
                stored = self._reader.squeezed(record, self._table(self._reader, record)[number])
                is_as_long = len(data) == min(SEGMENT_BYTES, record.size_bytes - number * SEGMENT_BYTES)
                if is_as_long and segments.inflated(stored, len(data), self._inflater, path) == data:
                    return stored
        return None

    def _find(self, path: str) -> Record | None:
        return self._reader.find(self._snapshot, path) if self._reader and self._snapshot else None


@contextmanager
def opened(location: Path, key: bytes | None) -> Iterator[EarlierBuild]:
    """A pack that has had a commit since its build is of no use: a patch compresses what it writes in another way."""
    earlier, file = EarlierBuild(), None
    with suppress(StreamerError):
        if disk.is_file(location):
            reader = PackReader(file := disk.File.open(location), key, cached_leaves=_CACHED_LEAVES)
            found = EarlierBuild(reader)
            if reader.snapshot().header.generation == built.GENERATION and found.inputs.builder == BUILDER:
                earlier = found
    try:
        yield earlier
    finally:
        if file is not None:
            file.close()
