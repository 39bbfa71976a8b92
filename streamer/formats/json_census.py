"""Counting a JSON text's list items without parsing it, which would take twenty times the text in memory.

The text is taken a piece at a time, and boiled down to its brackets and commas. Sorted by depth, each comma comes after
the bracket that it belongs to. The brackets that are still open go on to the next piece.
"""

import re
from collections.abc import Iterator

import numpy as np

from streamer.model.grid import Array

_PIECE_CHARACTERS = 2**18
_DEEPEST = 30_000  # No parser gets this far.
_COMMA, _CLOSE, _OPEN, _WANTED = 1, 2, 3, 4
_KINDS = np.zeros(256, np.int8)
_KINDS[list(b",]}[{")] = _COMMA, _CLOSE, _CLOSE, _OPEN, _OPEN


def has_more_items(text: str, key: str, limit: int) -> bool:
    """Whether the lists under `key`, in any letter case and at any depth, have over `limit` items between them."""
    if text.count(",") + text.count("[") <= limit:
        return False
    count, still_open = 0, np.empty(0, np.int8)
    for found in _tokens(text, key):
        tokens = np.concatenate([still_open, found])
        depths = np.cumsum((tokens >= _OPEN).astype(np.int32) - (tokens == _CLOSE))
        if not len(found):
            continue
        if depths.min() < 0 or depths.max() > _DEEPEST:
            break
        order = np.argsort(depths.astype(np.int16), kind="stable")
        ordered = tokens[order]
        owners = ordered[np.maximum.accumulate(np.where(ordered >= _OPEN, np.arange(len(ordered)), 0))]
        count += int(np.count_nonzero((ordered == _COMMA) & (owners == _WANTED)) + np.count_nonzero(found == _WANTED))
        if count > limit:
            return True
        still_open = tokens[(tokens >= _OPEN) & (depths <= np.minimum.accumulate(depths[::-1])[::-1])]
    return False


def _tokens(text: str, key: str) -> Iterator[Array]:
    """The brackets and commas outside strings. `_WANTED` opens a list under `key` that is not empty."""
    starts = (each.end() - 1 for each in re.finditer(rf'"(?<!\\")\s*{key}\s*"\s*:\s*\[(?!\s*\])', text, re.IGNORECASE))
    start, is_in_string, is_escaped = next(starts, len(text)), False, False
    for offset in range(0, len(text), _PIECE_CHARACTERS):
        piece = text[offset : offset + _PIECE_CHARACTERS].encode("ascii", "replace")
        piece = (b"_" + piece[1:] if is_escaped else piece).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        codes, is_escaped = np.frombuffer(piece, np.uint8), piece.endswith(b"\\")
        kinds = _KINDS[codes]
        while start < offset + len(piece):
            kinds[start - offset], start = _WANTED, next(starts, len(text))
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ is_in_string
        is_in_string = bool(in_string[-1])
        yield kinds[(kinds > 0) & ~in_string]
