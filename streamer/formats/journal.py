"""The journal of a commit in progress: the world as it was before. While the file exists, that is the world."""

import msgspec
from msgspec import Struct

from streamer.formats import frames
from streamer.model.grid import Cell

PATH = "world.journal"
_SIGNATURE = frames.Signature("journal", b"\x89WSJNL\r\n")


class Journal(Struct, frozen=True):
    fields: list[tuple[int, int, bytes | None]] = []
    """Each changing field's fx, fz and previous header; None if the file is new."""
    manifest: bytes | None = None
    """The previous world.json, if it is changing."""

    def headers(self) -> dict[Cell, bytes | None]:
        return {(fx, fz): header for fx, fz, header in self.fields}


def encode(journal: Journal) -> bytes:
    return _SIGNATURE.seal(msgspec.msgpack.encode(journal))


def decode(data: bytes, name: str) -> Journal:
    return frames.unpack(_SIGNATURE.unseal(data, name), Journal, f"{name}: the journal")
