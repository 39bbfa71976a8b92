"""The entries of a commit that is still being made.

A continent is hundreds of thousands of them, and as objects in dictionaries they would be most of a build's memory.
So they lie as rows of bytes, and are found through two hash tables of row numbers.
"""

import struct
from array import array
from collections.abc import Iterator

from streamer.formats.pack import KEY_BYTES, Record

_ROW = struct.Struct("<16s16sQQQQQI")
_KEY, _CONTENT_ID = 0, KEY_BYTES


class Pending:
    """By key: a record, or None for an entry that is removed."""

    def __init__(self) -> None:
        self._rows, self._paths = bytearray(), bytearray()
        self._by_key, self._by_content = _Table(self._rows, _KEY), _Table(self._rows, _CONTENT_ID)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __contains__(self, key: bytes) -> bool:
        return self._by_key.find(key) >= 0

    def __iter__(self) -> Iterator[bytes]:
        return self._by_key.values()

    def get(self, key: bytes) -> Record | None:
        return self._record(self._by_key.find(key))

    def set(self, key: bytes, record: Record | None) -> Record | None:
        """Returns what was there."""
        row, each = len(self._rows) // _ROW.size, record or Record("")
        numbers, path = (each.offset, each.stored_bytes, each.digest, each.size_bytes), each.path.encode()
        self._rows += _ROW.pack(key, each.content_id, *numbers, len(self._paths), len(path))
        self._paths += path
        if not each.is_folder and self._by_content.find(each.content_id) < 0:
            self._by_content.put(each.content_id, row)
        return self._record(self._by_key.put(key, row))

    def holding(self, content_id: bytes) -> Record | None:
        """The first that had these contents, even if it has been replaced since."""
        return self._record(self._by_content.find(content_id))

    def forget_contents(self) -> None:
        self._by_content = _Table(self._rows, _CONTENT_ID)

    def _record(self, row: int) -> Record | None:
        if row < 0:
            return None
        _, content_id, offset, stored, digest, size, start, length = _ROW.unpack_from(self._rows, row * _ROW.size)
        path = self._paths[start : start + length].decode()
        return Record(path, offset, stored, digest, size, content_id) if path else None


class _Table:
    """Open addressing, over one column of 16 bytes."""

    def __init__(self, rows: bytearray, column: int) -> None:
        self._rows, self._column = rows, column
        self._slots, self._count = array("i", [-1]) * 1024, 0

    def find(self, value: bytes) -> int:
        """Its row, or -1."""
        return self._slots[self._slot_of(value)]

    def put(self, value: bytes, row: int) -> int:
        """Returns the row that it had, or -1."""
        slot = self._slot_of(value)
        before, self._slots[slot] = self._slots[slot], row
        self._count += before < 0
        if 2 * self._count > len(self._slots):
            old, self._slots = self._slots, array("i", [-1]) * (4 * len(self._slots))
            for each in old:
                if each >= 0:
                    self._slots[self._slot_of(self._value(each))] = each
        return before

    def values(self) -> Iterator[bytes]:
        return (self._value(row) for row in self._slots if row >= 0)

    def _value(self, row: int) -> bytes:
        start = row * _ROW.size + self._column
        return bytes(self._rows[start : start + KEY_BYTES])

    def _slot_of(self, value: bytes) -> int:
        slots = self._slots
        slot = hash(value) % len(slots)
        while (row := slots[slot]) >= 0 and not self._rows.startswith(value, row * _ROW.size + self._column):
            slot = (slot + 1) % len(slots)
        return slot
