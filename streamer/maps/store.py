"""What every form of a map answers. Problems come back as values, so that one bad chunk spoils no other."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.channels import Stored
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell, Mask

_T = TypeVar("_T")

Outcomes: TypeAlias = dict[Cell, _T | StreamerError]
"""What was found, by field or chunk. Empty ones are left out."""


class Contents(Struct, frozen=True):
    """What one field holds of one channel."""

    blocks: Mask
    """Which of its 64×64 blocks are written."""
    chunk_bytes: Array
    """Each chunk's decoded size as [z, x], and 0 where it is empty."""


class Store(Protocol):
    """Safe across threads. Each call sees one commit."""

    def fields(self) -> list[Cell]:
        """The fields that may hold anything."""

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        """What these fields hold; with None, all fields."""

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]: ...


def checked(outcomes: Mapping[Cell, _T | StreamerError]) -> dict[Cell, _T]:
    """For callers that want all or nothing: raises the first problem."""
    values = {}
    for cell, outcome in outcomes.items():
        if isinstance(outcome, StreamerError):
            raise outcome
        values[cell] = outcome
    return values
