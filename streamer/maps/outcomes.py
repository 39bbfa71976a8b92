"""Results by field or chunk, each of which may be an error."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

from streamer.errors import StreamerError
from streamer.model.grid import Cell

_T = TypeVar("_T")

Outcomes: TypeAlias = dict[Cell, _T | StreamerError]
"""Empty fields and chunks are left out."""


def checked(outcomes: Mapping[Cell, _T | StreamerError]) -> dict[Cell, _T]:
    """For callers that want all or nothing: raises the first problem."""
    values = {}
    for cell, outcome in outcomes.items():
        if isinstance(outcome, StreamerError):
            raise outcome
        values[cell] = outcome
    return values
