"""An editable map in a mount, read while someone else may be committing to it, with no lock.

A reader takes the headers of the fields that it needs, then the journal, then the headers again. If none moved,
they held at the moment of the journal, and with the journal's previous headers laid over them they are one commit.
"""

import time
from collections.abc import Sequence
from contextlib import closing

from streamer.errors import NotFoundError, StreamerError
from streamer.files.storage.blobs import Blob, read_whole
from streamer.files.vfs.files import MountFiles
from streamer.formats import field, journal, manifest
from streamer.maps.field_reader import PATIENCE_S, FieldReader, Headers, same_headers
from streamer.maps.store import MountStore
from streamer.model import limits
from streamer.model.grid import Cell

_KNOWN_HEADERS = 4096
_UNKNOWN = b"unknown"


class FieldStore(FieldReader, MountStore):
    def __init__(self, files: MountFiles) -> None:
        super().__init__(files.name)
        self._files = files
        self._committed: dict[Cell, bytes | StreamerError | None] = {}

    def has_map(self) -> bool:
        return self._files.has_folder(field.FOLDER)

    def has_field(self, cell: Cell) -> bool:
        return bool(self.committed_headers([cell]))

    def manifest(self) -> manifest.Manifest | None:
        """None if there is no world.json."""
        while True:
            data = self._manifest_bytes()
            committed = self.journal().manifest_over(data) if data else data
            if data == self._manifest_bytes():
                data = committed
                return None if data is None else manifest.decode(data, f"{self._files.name}: {manifest.PATH}")

    def journal(self) -> journal.Journal:
        blob = None if self._files.volume.is_remote else self._files.open(journal.PATH)
        return journal.decode(read_whole(blob, limits.CHUNK_BYTES), blob.name) if blob else journal.Journal()

    def fields(self) -> list[Cell]:
        return sorted(filter(None, map(field.field_named, self._files.listdir(field.FOLDER))))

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
                if (blob := self._files.open(field.path_of(cell))) is not None:
                    with closing(blob):
                        headers[cell] = blob.read(0, field.HEADER_BYTES)
            except StreamerError as error:
                headers[cell] = error
        return headers

    def _open(self, cell: Cell) -> Blob:
        if (blob := self._files.open(field.path_of(cell))) is None:
            raise NotFoundError(f"{self._name}: {field.path_of(cell)} was removed while it was being read")
        return blob

    def _manifest_bytes(self) -> bytes | None:
        blob = self._files.open(manifest.PATH)
        return read_whole(blob, limits.MANIFEST_BYTES) if blob else None
