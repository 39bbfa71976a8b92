"""Which bytes of a pack are in use, and where new ones can go."""

import numpy as np

from streamer.errors import CorruptDataError
from streamer.files.packs.reader import PackReader, Snapshot
from streamer.formats import pack
from streamer.formats.pack import Extent, Record
from streamer.model import limits
from streamer.model.grid import Array


class Layout:
    """All that one commit refers to."""

    def __init__(self, reader: PackReader, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        rows = np.concatenate([np.empty(0, pack.ROW), *(reader.leaf(extent).rows() for extent in snapshot.leaves)])
        self.index = [*snapshot.leaves, snapshot.header.root] if snapshot.leaves else []
        _check_apart(rows, self.index, reader.name)
        rows = rows[rows["stored_bytes"] > 0]
        self._rows = rows[np.unique(rows["offset"], return_index=True)[1]]
        self.offsets: Array = self._rows["offset"].astype(np.int64)
        """Of each distinct content, ascending."""
        self.sizes: Array = self._rows["stored_bytes"].astype(np.int64)
        self.data_end = int((self.offsets + self.sizes).max(initial=pack.DATA_START))
        self.end = max([self.data_end, *(each.offset + each.size_bytes for each in self.index)])
        self.live_bytes = pack.DATA_START + int(self.sizes.sum()) + sum(each.size_bytes for each in self.index)
        self._by_id = np.argsort(self._rows["id_low"])
        self._ids = self._rows["id_low"][self._by_id]

    def holding(self, path: str, content_id: bytes) -> Record | None:
        """A record for `path` that shares contents which are already stored."""
        low, high = int.from_bytes(content_id[:8], "little"), int.from_bytes(content_id[8:], "little")
        place = int(self._ids.searchsorted(np.uint64(low))) if len(self._ids) else 0
        if place == len(self._ids) or self._ids.item(place) != low:
            return None
        offset, stored_bytes, digest, size_bytes, _, found_high, _ = self._rows.item(self._by_id.item(place))
        return Record(path, offset, stored_bytes, digest, size_bytes, content_id) if found_high == high else None

    def free_space(self) -> "Space":
        starts = np.concatenate([self.offsets, np.array([each.offset for each in self.index], np.int64)])
        ends = starts + np.concatenate([self.sizes, np.array([each.size_bytes for each in self.index], np.int64)])
        order = np.argsort(starts)
        after = np.maximum.accumulate(np.concatenate([[pack.DATA_START], ends[order]]))[:-1]
        gaps = starts[order] - after
        return Space(after[gaps > 0], gaps[gaps > 0], self.end)


class Space:
    """Hands out the lowest hole that fits, else the end of the file."""

    def __init__(self, starts: Array, sizes: Array, end: int) -> None:
        self.end = end
        self._starts = starts
        self._sizes = sizes
        self._no_hole_of = int(sizes.max(initial=0)) + 1

    def take(self, size_bytes: int) -> int:
        offset = self.take_below(size_bytes, self.end)
        return self.extend(size_bytes) if offset is None else offset

    def extend(self, size_bytes: int) -> int:
        self.end += size_bytes
        return self.end - size_bytes

    def take_below(self, size_bytes: int, limit: int) -> int | None:
        if size_bytes >= self._no_hole_of:
            return None
        place = int((self._sizes >= size_bytes).argmax())
        if self._sizes[place] < size_bytes:
            self._no_hole_of = size_bytes
            return None
        offset = int(self._starts[place])
        if offset >= limit:
            return None
        self._starts[place] += size_bytes
        self._sizes[place] -= size_bytes
        return offset

    def keep_above(self, floor: int) -> None:
        """Hand out nothing below `floor` from now on."""
        cut = np.clip(floor - self._starts, 0, self._sizes)
        self._starts, self._sizes, self.end = self._starts + cut, self._sizes - cut, max(self.end, floor)


def _check_apart(rows: Array, index: list[Extent], name: str) -> None:
    """A reader can shrug off an index that is impossible, but a writer that believed it would destroy sound entries."""
    is_empty = rows["stored_bytes"] == 0
    starts = np.concatenate([rows["offset"][~is_empty], np.array([each.offset for each in index], np.uint64)])
    sizes = np.concatenate([rows["stored_bytes"][~is_empty], np.array([each.size_bytes for each in index], np.uint64)])
    order = np.argsort(starts)
    starts, ends = starts[order], (starts + sizes)[order]
    is_shared = (starts[1:] == starts[:-1]) & (ends[1:] == ends[:-1])
    is_sound = (starts >= pack.DATA_START).all() and (starts < ends).all() and (ends < limits.FILE_BYTES).all()
    if rows["offset"][is_empty].any() or not (is_sound and (is_shared | (starts[1:] >= ends[:-1])).all()):
        raise CorruptDataError(f"{name}: the index is damaged: its entries overlap, or lie in impossible places")
