"""The journal of a commit in progress: the world as it was before. While the file exists, that is the world.

A journal can outlive its commit by days, and git may replace files meanwhile. So it also says what the commit was
writing, and speaks only for the files that hold that.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.formats import field, frames
from streamer.model.grid import Cell

PATH = "world.journal"
_SIGNATURE = frames.Signature("journal", b"\x89WSJNL\r\n")


class Journal(Struct, frozen=True):
    fields: list[tuple[int, int, bytes | None]] = []
    """Each changing field's fx, fz and previous header; None if the file is new."""
    manifest: bytes | None = None
    """The previous world.json, if it is changing."""
    new_headers: dict[Cell, bytes] = {}
    new_manifest_digest: int | None = None
    history: tuple[bytes | None, bytes] | None = None
    """The undo history's head before and after, if it is changing."""

    def headers(self) -> dict[Cell, bytes | None]:
        return {(fx, fz): header for fx, fz, header in self.fields}

    def headers_over(self, found: Mapping[Cell, object]) -> dict[Cell, bytes | None]:
        """The previous headers that take the place of those found in the files."""
        return {
            cell: previous
            for cell, previous in self.headers().items()
            if cell in found and not self._is_replaced(cell, previous, found[cell])
        }

    def manifest_over(self, found: bytes) -> bytes:
        """The world.json that is in force, given the one in the folder."""
        is_ours = self.new_manifest_digest in (None, frames.digest(found))
        return self.manifest if self.manifest is not None and is_ours else found

    def _is_replaced(self, cell: Cell, previous: bytes | None, found: object) -> bool:
        if not isinstance(found, bytes) or found == previous:
            return False
        try:
            generation = field.decode_header(found, cell, PATH).generation
        except CorruptDataError:  # Torn by the crash.
            return False
        except InvalidInputError:  # From a later release.
            return True
        if cell in self.new_headers:
            return found != self.new_headers[cell]
        # The earliest journals name no new headers.
        return generation != 1 + (field.decode_header(previous, cell, PATH).generation if previous else 0)


def encode(journal: Journal) -> bytes:
    return _SIGNATURE.seal(msgspec.msgpack.encode(journal))


def decode(data: bytes, name: str) -> Journal:
    return frames.unpack(_SIGNATURE.unseal(data, name), Journal, f"{name}: the journal")
