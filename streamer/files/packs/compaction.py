"""Closing a pack's holes, a little at a time. Every step is an ordinary commit, so it may stop anywhere.

The cheap way is to move the last contents of the file into holes and cut the file short. When the last one fits in no
hole, the contents just behind the first hole are moved to the end. That joins the holes between them into one, they
come back packed tight, and the hole moves up the file, growing, until the last contents do fit.
"""

from collections.abc import Callable

import numpy as np

from streamer.files.packs import commits
from streamer.files.packs.commits import Branch, Commit
from streamer.files.packs.reader import PackReader
from streamer.files.packs.space import Layout
from streamer.files.storage import disk
from streamer.formats import pack
from streamer.formats.pack import Extent

_STEP_BYTES = 32 * 2**20
_COPY_BYTES = 2**20


def wasted_bytes(reader: PackReader) -> int:
    return max(0, reader.at_newest(lambda snapshot: reader.blob.size_bytes() - Layout(reader, snapshot).live_bytes))


class Compaction:
    """For the holder of the pack's lock. `on_moved` hears of each piece that is copied, and may raise to stop."""

    def __init__(self, file: disk.File, reader: PackReader, on_moved: Callable[[int], None] | None = None) -> None:
        self._file = file
        self._reader = reader
        self._on_moved = on_moved

    def run(self, budget_bytes: float) -> None:
        try:
            while budget_bytes > 0:
                commit = Commit(self._file, self._reader)
                if pack.DATA_START + commit.base.sizes.sum() >= commit.base.data_end:
                    break
                step_bytes = int(min(budget_bytes, _STEP_BYTES))
                moved_bytes = self._fill_holes(commit, step_bytes)
                if not moved_bytes:
                    moved_bytes = self._make_room(commit, step_bytes // 2)
                    moved_bytes += self._fill_holes(Commit(self._file, self._reader), max(moved_bytes, 1))
                budget_bytes -= max(moved_bytes, 1)
            self._settle_index()
        finally:
            commits.trim(self._file, self._reader)

    def _fill_holes(self, commit: Commit, budget_bytes: int) -> int:
        base, moves, moved_bytes = commit.base, dict[int, int](), 0
        for number in range(len(base.offsets) - 1, -1, -1):
            size_bytes = int(base.sizes[number])
            if moved_bytes >= budget_bytes:
                break
            if (target := commit.space.take_below(size_bytes, int(base.offsets[number]))) is None:
                break
            moves[number], moved_bytes = target, moved_bytes + size_bytes
        if moves:
            # Placing them last first would reverse them. If they fit in their own order, neighbours stay neighbours.
            space = base.free_space()
            in_order = {n: space.take_below(int(base.sizes[n]), int(base.offsets[n])) for n in sorted(moves)}
            if len(placed := {n: target for n, target in in_order.items() if target is not None}) == len(moves):
                moves, commit.space = placed, space
            self._move(commit, moves, lambda leaf: False)
        return moved_bytes

    def _make_room(self, commit: Commit, budget_bytes: int) -> int:
        base = commit.base
        packed_starts = pack.DATA_START + np.cumsum(base.sizes) - base.sizes
        first = int((base.offsets > packed_starts).argmax())
        start = int(packed_starts[first])
        last = first + int(np.searchsorted(np.cumsum(base.sizes[first:]), budget_bytes))
        end = int(base.offsets[min(last, len(base.offsets) - 1)] + base.sizes[min(last, len(base.offsets) - 1)])
        numbers = range(first, int(np.searchsorted(base.offsets, end)))
        commit.space.keep_above(base.end)
        moves = {number: commit.space.take(int(base.sizes[number])) for number in numbers}
        self._move(commit, moves, lambda leaf: start <= leaf.offset < end)
        return int(base.sizes[numbers].sum())

    def _move(self, commit: Commit, moves: dict[int, int], is_in_the_way: Callable[[Extent], bool]) -> None:
        base = commit.base
        targets = base.offsets.copy()
        for number, target in sorted(moves.items()):
            targets[number] = target
            for start in range(0, int(base.sizes[number]), _COPY_BYTES):
                length = min(_COPY_BYTES, int(base.sizes[number]) - start)
                commit.put(self._file.read(int(base.offsets[number]) + start, length), target + start)
                if self._on_moved is not None:
                    self._on_moved(length)
        branches: list[Branch] = []
        for key, extent in zip(base.snapshot.first_keys, base.snapshot.leaves, strict=True):
            leaf = self._reader.leaf(extent)
            old = leaf.rows()["offset"].astype(np.int64)
            new = np.where(leaf.rows()["stored_bytes"] > 0, targets[np.searchsorted(base.offsets, old)], old)
            branches.append((key, leaf.with_offsets(new) if is_in_the_way(extent) or (new != old).any() else extent))
        # The index stays behind the contents, or it would keep taking the holes that were made for them.
        commit.space.keep_above(int((targets + base.sizes).max()))
        commit.publish(branches)

    def _settle_index(self) -> None:
        """Bring the part of the index that lies behind the contents up against them."""
        for _ in range(2):
            commit = Commit(self._file, self._reader)
            base, snapshot = commit.base, commit.base.snapshot
            behind = [each for each in base.index if each.offset >= base.data_end]
            if base.data_end + sum(each.size_bytes for each in behind) == base.end:
                return
            size_bytes = sum(each.size_bytes for each in {*behind, snapshot.header.root})
            has_room = base.data_end + size_bytes <= min(each.offset for each in behind)
            branches: list[Branch] = [
                (key, self._reader.leaf(extent).data if extent.offset >= base.data_end else extent)
                for key, extent in zip(snapshot.first_keys, snapshot.leaves, strict=True)
            ]
            commit.publish(branches, base.data_end if has_room else max(base.end, base.data_end + size_bytes))
