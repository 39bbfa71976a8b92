"""An editable map in a mount, read while someone else may be committing to it, with no lock.

A reader takes the headers of the fields that it needs, then the journal, then the headers again. If none moved,
they held at the moment of the journal, and with the journal's previous headers laid over them they are one commit.
"""

import os
import time
from collections.abc import Sequence
from contextlib import closing

from streamer.errors import NotFoundError, StreamerError
from streamer.files.storage import disk
from streamer.files.storage.blobs import Blob, read_whole
from streamer.files.vfs.files import MountFiles
from streamer.formats import field, journal, manifest
from streamer.maps.field_reader import PATIENCE_S, FieldReader, Headers, same_headers
from streamer.maps.field_versions import FieldVersions
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import MountStore, Version
from streamer.model import limits
from streamer.model.channels import Stored
from streamer.model.grid import Cell

_KNOWN_HEADERS = 4096
_UNKNOWN = b"unknown"


class FieldStore(FieldReader, MountStore):
    def __init__(self, files: MountFiles) -> None:
        super().__init__(files.name)
        self.files = files
        self._committed: dict[Cell, bytes | StreamerError | None] = {}
        self._listed: tuple[list[str], list[Cell]] = [], []
        self._versions = FieldVersions(files)

    def has_map(self) -> bool:
        return self.files.has_folder(field.FOLDER)

    def has_field(self, cell: Cell) -> bool:
        return bool(self.committed_headers([cell]))

    def manifest(self) -> manifest.Manifest | None:
        """None if there is no world.json."""
        while True:
            data = self._manifest_bytes()
            committed = self.journal().manifest_over(data) if data else data
            if data == self._manifest_bytes():
                data = committed
                return None if data is None else manifest.decode(data, f"{self.files.name}: {manifest.PATH}")

    def journal(self) -> journal.Journal:
        blob = None if self.files.volume.is_remote else self.files.open(journal.PATH)
        return journal.decode(read_whole(blob, limits.CHUNK_BYTES), blob.name) if blob else journal.Journal()

    def fields(self) -> list[Cell]:
        names, listed = self.files.listdir(field.FOLDER), self._listed
        if names != listed[0]:
            listed = self._listed = names, sorted(filter(None, map(field.field_named, names)))
        return listed[1].copy()

    def committed_fields(self) -> list[Cell]:
        """Less those that a commit has begun to add."""
        fields = self.fields()
        if added := {cell for cell, previous in self.journal().headers().items() if previous is None}:
            return [cell for cell in fields if cell not in added or self.has_field(cell)]
        return fields

    def versions(self, channel: Stored, fields: Sequence[Cell]) -> Outcomes[Version]:
        return self._versions.of(self, channel.name, fields)

    def committed_headers(self, fields: Sequence[Cell] | None) -> Headers:
        known = [self._committed.get(cell, _UNKNOWN) for cell in fields or ()]
        headers = self._headers(fields)
        # Headers that were committed before this call began, and are still there, all held when it began.
        if fields is not None and known == list(map(headers.get, fields)):
            return headers
        deadline = time.monotonic() + PATIENCE_S
        while True:
            previous = self.journal()
            headers, before = self._headers(fields), headers
            if same_headers(headers, before):
                break
            self._check_deadline(deadline)
        for cell, header in previous.headers_over(headers).items():
            if header is None:
                del headers[cell]
            else:
                headers[cell] = header
        if len(self._committed) > _KNOWN_HEADERS:
            self._committed = {}
        self._committed.update({cell: headers.get(cell) for cell in fields or ()})
        return headers

    def _headers(self, fields: Sequence[Cell] | None) -> Headers:
        headers: Headers = {}
        for cell in self.fields() if fields is None else fields:
            try:
                if (blob := self._find(cell)) is not None:
                    with closing(blob):
                        headers[cell] = blob.read(0, field.HEADER_BYTES)
            except StreamerError as error:
                headers[cell] = error
        return headers

    def _find(self, cell: Cell) -> Blob | None:
        return self.files.open(field.path_of(cell))

    def _open(self, cell: Cell) -> Blob:
        if (blob := self._find(cell)) is None:
            raise NotFoundError(f"{self._name}: {field.path_of(cell)} was removed while it was being read")
        return blob

    def _manifest_bytes(self) -> bytes | None:
        blob = self.files.open(manifest.PATH)
        return read_whole(blob, limits.MANIFEST_BYTES) if blob else None


class LocatedFields(FieldStore):
    """A real folder's map, for one short job that opens every field several times. Each is looked up only once."""

    def __init__(self, files: MountFiles) -> None:
        super().__init__(files)
        self._locations: dict[Cell, str | None] = {}
        """None for the usual spelling, which saves a continent some megabytes."""

    def location(self, cell: Cell) -> str:
        return self._locations.get(cell) or f"{self.files.name}{os.sep}{field.path_of(cell).replace('/', os.sep)}"

    def _find(self, cell: Cell) -> Blob | None:
        if cell not in self._locations:
            if (entry := self.files.find(field.path_of(cell))) is None:
                return None
            self._locations[cell] = None if entry.location == self.location(cell) else entry.location
        try:
            return disk.File.open(self.location(cell))
        except NotFoundError:
            return None
