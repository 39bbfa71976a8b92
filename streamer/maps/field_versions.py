"""What each field of an editable map holds now, at the price of one `stat` if its file has not been touched.

A coarse level stands on thousands of fields, and each read of it must know that none of them has changed.
"""

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.files.storage import calls
from streamer.files.vfs.files import MountFiles
from streamer.files.vfs.folder import Folder, has_settled
from streamer.formats import field
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Moved, Version
from streamer.model.grid import Cell

if TYPE_CHECKING:
    from streamer.maps.field_store import FieldStore

_BATCH = 64


class _Known(Struct, frozen=True, gc=False):
    location: str
    stamp: Hashable
    header: bytes
    content_ids: dict[str, bytes]


class FieldVersions:
    """Safe across threads."""

    def __init__(self, files: MountFiles) -> None:
        self._files = files
        self._is_folder = isinstance(files.volume, Folder)
        self._known: dict[Cell, _Known] = {}

    def of(self, store: "FieldStore", channel: str, fields: Sequence[Cell]) -> Outcomes[Version]:
        """Files that are still as they were when last read were all so when this began, and so are one commit."""
        found: Outcomes[_Known] = {}
        stale = []
        for cell in fields:
            if (known := self._known.get(cell)) and known.stamp and known.stamp == self._stamp(cell, known.location):
                found[cell] = known
            else:
                stale.append(cell)
        for start in range(0, len(stale), _BATCH):
            calls.stop_if_cancelled()
            found |= self._read(store, stale[start : start + _BATCH])
        if stale and len(fields) > 1 and self._have_moved(store, found):
            raise Moved
        return {
            cell: each if isinstance(each, StreamerError) else Version(each.content_ids[channel], each.header)
            for cell, each in found.items()
            if isinstance(each, StreamerError) or channel in each.content_ids
        }

    def _have_moved(self, store: "FieldStore", found: Outcomes[_Known]) -> bool:
        known = {cell: each for cell, each in found.items() if isinstance(each, _Known)}
        unsure = [c for c, each in known.items() if not each.stamp or each.stamp != self._stamp(c, each.location)]
        headers = store.committed_headers(unsure) if unsure else {}
        return any(headers.get(cell) != known[cell].header for cell in unsure)

    def _read(self, store: "FieldStore", fields: list[Cell]) -> Outcomes[_Known]:
        locations = dict.fromkeys(fields, "")
        for cell in fields:
            with suppress(StreamerError):  # Reading it will say why.
                if (entry := self._files.find(field.path_of(cell))) is not None:
                    locations[cell] = entry.location
        stamps = {cell: self._stamp(cell, location) for cell, location in locations.items()}
        # A field that a journal names changes when the journal goes, with nothing written to its own file.
        stamps |= dict.fromkeys(store.journal().headers())
        found: Outcomes[_Known] = {}
        for cell, state in store.states(fields).items():
            if isinstance(state, StreamerError):
                found[cell] = state
            else:
                ids = {name: layer.content_id() for name, layer in state.index.items()}
                found[cell] = self._known[cell] = _Known(locations[cell], stamps[cell], state.header_bytes, ids)
        return found

    def _stamp(self, cell: Cell, location: str) -> Hashable:
        """None if it cannot be relied on to change when the file does."""
        with suppress(OSError, StreamerError):
            if not self._is_folder:
                return (entry := self._files.find(field.path_of(cell))) and entry.stamp
            status = os.stat(location)
            if has_settled(max(status.st_mtime_ns, status.st_ctime_ns)):
                return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return None
