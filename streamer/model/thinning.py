"""Which records show at which level. Packs and saves rely on every bit of this, so it never changes.

A record's *rank* is the highest level that keeps it. It comes from a hash of the record's bytes and its block, so it
does not depend on what else the block holds, or in what order. Only equal records in one block are told apart, as the
first copy, the second and so on. Otherwise a block of 1,000 equal bytes would keep all of them or none.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.model.grid import Array

_WORD = np.dtype("<u8")
_GOLDEN = np.uint64(0x9E37_79B9_7F4A_7C15)
_BOUNDS = np.uint64(1) << np.arange(2, 64, 2, dtype=np.uint64)


def ranks(records: Array, blocks: ArrayLike) -> Array:
    """A u8 for each record: it shows at level L if that is L or more, as about one in 4^L are.

    `blocks` is the (bx, bz) of each record, or one for them all. Copies are counted within the call, so a block's
    records must come together.
    """
    bx, bz = np.asarray(blocks, np.int64).view(np.uint64).reshape(-1, 2).T
    words = _words(records)
    salts = np.arange(1, words.shape[1] + 1, dtype=np.uint64) * _GOLDEN
    own = _mixed(_mixed(_mixed(bx + _GOLDEN) + bz) + _mixed(words + salts).sum(axis=1, dtype=np.uint64))
    hashes = _mixed(own + _copy_numbers(own) * _GOLDEN)
    return (len(_BOUNDS) - np.searchsorted(_BOUNDS, hashes, "right")).astype(np.uint8)


def bytes_of(records: Array) -> Array:
    """A row for each record. Unlike the records themselves, numpy copies these whole, with any padding."""
    opaque = records.view(f"V{records.itemsize}")
    return np.ascontiguousarray(opaque).view(np.uint8).reshape(len(records), records.itemsize)


def _words(records: Array) -> Array:
    padded = np.zeros((len(records), records.itemsize + -records.itemsize % _WORD.itemsize), np.uint8)
    np.multiply(bytes_of(records), _used_bytes(records.dtype), out=padded[:, : records.itemsize])
    return padded.view(_WORD)


def _used_bytes(dtype: np.dtype[Any]) -> Array:
    """The gaps between a structure's fields hold whatever was in memory."""
    if dtype.subdtype is not None:
        return np.resize(_used_bytes(dtype.base), dtype.itemsize)
    used = np.full(dtype.itemsize, dtype.fields is None)
    for inner, offset, *_ in (dtype.fields or {}).values():
        used[offset : offset + inner.itemsize] = _used_bytes(inner)
    return used


def _copy_numbers(values: Array) -> Array:
    """How many equal ones come before each."""
    numbers, ascending = np.zeros(len(values), np.uint64), np.sort(values)
    if (is_repeat := ascending[1:] == ascending[:-1]).any():
        places = np.arange(1, len(values))
        numbers[np.argsort(values, kind="stable")[1:]] = places - np.maximum.accumulate(places * ~is_repeat)
    return numbers


def _mixed(values: Array) -> Array:
    """The last step of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58_476D_1CE4_E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D0_49BB_1331_11EB)
    mixed: Array = values ^ values >> np.uint64(31)
    return mixed
