"""The core's side of a save: the tables as they are on disk, with the edits since then laid over them."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec import Struct

from streamer.errors import CorruptDataError, StreamerError
from streamer.formats import saves
from streamer.formats.saves import Edit, GroundEdit
from streamer.model import grid
from streamer.model.channels import Scene, Stored
from streamer.model.grid import FIELD_BLOCKS, Cell
from streamer.saves import folder, ground
from streamer.saves.database import Database, place_of, sealed
from streamer.saves.ground import ChunkChanges
from streamer.saves.node_index import NodeIndex

Inbox: TypeAlias = deque[tuple[int, list[Edit]]]
"""Each change or batch, with its number."""

_Key: TypeAlias = tuple[str, int, int]

# A fold costs about the same for one edit of a chunk as for a hundred, so it waits for a lull, or for enough of them.
_TICK_S, _LULL_S, _OLDEST_S, _MOST_CHUNKS, _MOST_EDITS = 0.02, 0.5, 3.0, 8192, 6000
_REMEMBERED_EDITS = 8
_LAST_FOLD_S = 0.65

_log = logging.getLogger("streamer")


class _Unfolded(Struct):
    chunks: defaultdict[_Key, list[GroundEdit]] = msgspec.field(default_factory=lambda: defaultdict(list))
    by_field: defaultdict[_Key, set[Cell]] = msgspec.field(default_factory=lambda: defaultdict(set))
    state: dict[str, bytes | None] = {}
    edits: int = 0
    since_s: float = 0


def logged(database: Database) -> list[tuple[int, bytes]]:
    """The changes and batches that have not been folded, each with its number."""
    rows = database.rows("SELECT last, data FROM log ORDER BY last")
    parts = [(last, msgspec.msgpack.decode(database.unsealed(data, "log", last))) for last, data in rows]
    found = [numbered for last, listed in parts for numbered in enumerate(listed, last + 1 - len(listed))]
    if [number for number, _ in found] != list(range(first := database.meta("folded") + 1, first + len(found))):
        raise CorruptDataError(f"{database.name} is damaged: a part of its log is missing")
    return found


class SaveStore:
    """Safe across threads."""

    def __init__(self, database: Database, inbox: Inbox) -> None:
        self._database, self._inbox = database, inbox
        self._lock = threading.RLock()
        self._older, self._newer = _Unfolded(), _Unfolded()
        """The older is being folded."""
        self._remembered: dict[_Key, tuple[int, bytes]] = {}
        """For chunks that are edited and read again and again: how many edits are in this encoded state."""
        self._indexes: dict[str, NodeIndex] = {}
        self._edited: dict[str, set[Cell]] = {}
        """For the channels whose `edited_chunks` have been asked for."""
        self._closing = threading.Event()
        self._edited_at = 0.0
        with database.transaction("DEFERRED"):
            self.manifest = folder.described(database)
            self._owner, self._folded, earlier = database.meta("owner"), database.meta("folded"), logged(database)
        self._last = self._folded
        for number, data in earlier:
            self._take(number, saves.decode_edits(data))

    def nodes(self, channel: str) -> NodeIndex:
        """It has been handed all the edits so far."""
        with self._lock:
            self._drain()
            return self._index(channel)

    def changed_chunks(self, channel: Stored, squares: Iterable[Cell] | None, side: int) -> set[Cell]:
        """Those with any change, in some aligned squares of `side` chunks, or anywhere."""
        with self._lock:
            self._drain()
            return self._changed_chunks(channel, squares, side)

    def edited_chunks(self, channel: Stored) -> tuple[int, set[Cell]]:
        """The number of the last change, and the chunks edited since the last call; at the first, all with a change."""
        with self._lock:
            self._drain()
            edited = self._edited.get(channel.name)
            edited = self._changed_chunks(channel, None, 1) if edited is None else edited
            self._edited[channel.name] = set()
            return self._last, edited

    def load(self, channel: Stored, cells: Sequence[Cell]) -> tuple[int, dict[Cell, ChunkChanges]]:
        """The number of the last change that is included, and the changes to those of these chunks that have any."""
        with self._lock:
            self._drain()
            stored, found = self._stored(self._database, channel.name, cells), {}
            for cell in cells:
                key = channel.name, *cell
                edits = [*self._older.chunks.get(key, ()), *self._newer.chunks.get(key, ())]
                if edits or cell in stored:
                    count, data = self._remembered.get(key, (0, stored.get(cell)))
                    changes = found[cell] = self._changed(key, data, edits[count:])
                    if len(edits) - count >= _REMEMBERED_EDITS:
                        self._remembered[key] = len(edits), sealed(changes.encode(), "chunk", *key)
            return self._last, found

    def keep_folding(self, location: Path, cleanup: ExitStack) -> None:
        thread = threading.Thread(target=self._run, args=(location,), name="streamer fold", daemon=True)
        thread.start()
        cleanup.callback(thread.join, _LAST_FOLD_S)
        cleanup.callback(self._closing.set)

    def _drain(self) -> None:
        while self._inbox:
            number, edits = self._inbox[0]
            if number > self._last:  # A new core may find in the log what it is also told.
                self._take(number, edits)
            self._inbox.popleft()

    def _take(self, number: int, edits: list[Edit]) -> None:
        unfolded, self._edited_at = self._newer, time.monotonic()
        for edit in edits:
            if isinstance(edit, saves.Put):
                unfolded.state[edit.name] = edit.value
            elif isinstance(edit, saves.NodeEdit):
                self._index(edit.channel).edits.append((number, edit))
            else:
                channel = self.manifest.channels[edit.channel]
                assert not isinstance(channel, Scene)
                x0, z0, x1, z1 = ground.chunks_of(edit, channel, self.manifest.block_size)
                cells: Iterable[Cell] = grid.cells_under(x0, z0, x1 - x0, z1 - z0, 1)
                if isinstance(edit, saves.ResetGround):
                    side = 1 << max(x1 - x0, z1 - z0).bit_length()
                    squares = grid.cells_under(x0, z0, x1 - x0, z1 - z0, side) if side < 2**40 else None
                    cells = [
                        (x, z) for x, z in self._changed_chunks(channel, squares, side) if x0 <= x < x1 and z0 <= z < z1
                    ]
                side = FIELD_BLOCKS // channel.chunk_blocks
                edited = self._edited.get(edit.channel, set())
                for cx, cz in cells:
                    edited.add((cx, cz))
                    unfolded.chunks[edit.channel, cx, cz].append(edit)
                    unfolded.by_field[edit.channel, cx // side, cz // side].add((cx, cz))
        unfolded.edits, unfolded.since_s, self._last = (
            unfolded.edits + len(edits),
            unfolded.since_s or self._edited_at,
            number,
        )

    def _index(self, channel: str) -> NodeIndex:
        if channel not in self._indexes:
            self._indexes[channel] = NodeIndex(self._database, channel, FIELD_BLOCKS * self.manifest.block_size)
        return self._indexes[channel]

    def _changed_chunks(self, channel: Stored, squares: Iterable[Cell] | None, side: int) -> set[Cell]:
        statement, found = "SELECT cx, cz FROM chunks WHERE channel = ?", set[Cell]()
        wanted, field = None if squares is None else set(squares), FIELD_BLOCKS // channel.chunk_blocks
        if wanted is None:
            found.update(self._database.rows(statement, channel.name))
        for x, z in wanted or ():
            first, last = place_of(x * side, z * side), place_of((x + 1) * side - 1, (z + 1) * side - 1)
            found.update(self._database.rows(f"{statement} AND place BETWEEN ? AND ?", channel.name, first, last))
        for by_field in (self._older.by_field, self._newer.by_field):
            if wanted is not None and side == field:
                found.update(*(by_field.get((channel.name, *square), ()) for square in wanted))
            else:
                cells = (cell for key, cells in by_field.items() if key[0] == channel.name for cell in cells)
                found.update(cell for cell in cells if wanted is None or (cell[0] // side, cell[1] // side) in wanted)
        return found

    def _stored(self, database: Database, channel: str, cells: Iterable[Cell]) -> dict[Cell, bytes]:
        statement = "SELECT cx, cz, data FROM chunks WHERE channel = ? AND place IN (%s)"
        return {(cx, cz): data for cx, cz, data in database.rows_in(statement, channel, [place_of(*c) for c in cells])}

    def _changed(self, key: _Key, data: bytes | None, edits: list[GroundEdit]) -> ChunkChanges:
        channel = self.manifest.channels[key[0]]
        assert not isinstance(channel, Scene)
        changes = ground.unchanged(channel, key[1:], self.manifest.block_size)
        try:
            if data is not None:
                changes.decoded(self._database.unsealed(data, "chunk", *key))
        except CorruptDataError:  # Later edits are kept all the same, and can mend it block by block.
            changes.lost[:] = True
        for edit in edits:
            changes.apply(edit)
        return changes

    def _run(self, location: Path) -> None:
        wait_s, writer = _TICK_S, None
        with ExitStack() as cleanup:
            while True:
                is_last = self._closing.wait(wait_s)
                try:
                    if self._is_fold_due() or (is_last and (self._newer.edits or self._older.edits)):
                        writer = writer or cleanup.enter_context(_writer(location))
                        self._fold(writer)
                    wait_s = _TICK_S
                except StreamerError as error:  # The log has it all, so nothing is lost.
                    wait_s = min(max(2 * wait_s, 1), 30)
                    _log.warning("the save's log cannot be tidied, and grows meanwhile: %s", error)
                if is_last:
                    return

    def _is_fold_due(self) -> bool:
        with self._lock:
            self._drain()
            unfolded, now = self._newer, time.monotonic()
            if self._older.edits or unfolded.edits >= _MOST_EDITS or len(unfolded.chunks) >= _MOST_CHUNKS:
                return True
            has_any = unfolded.edits or any(index.unsaved for index in self._indexes.values())
            return bool(has_any) and (now - self._edited_at > _LULL_S or 0 < unfolded.since_s < now - _OLDEST_S)

    def _fold(self, writer: Database) -> None:
        with ExitStack() as locks:
            indexes = list(self._indexes.values())
            for index in indexes:
                locks.enter_context(index.lock)
            with self._lock:
                if len(indexes) < len(self._indexes):
                    return
                last, folding = self._last, _joined(self._older, self._newer)
                self._older, self._newer = folding, _Unfolded()
            for index in indexes:
                index.catch_up(last)
            entries = [index.unsaved.copy() for index in indexes]
        chunks, emptied, damaged = self._encoded(writer, folding)
        # The tables must never be ahead of the log, or a kill could keep a later change and lose an earlier one.
        while (writer.rows("SELECT max(last) FROM log")[0][0] or self._folded) < last:
            if self._closing.wait(_TICK_S):
                return
        with writer.transaction():
            if (writer.meta("owner"), writer.meta("folded")) != (self._owner, self._folded):
                return self._closing.set()  # Our game is gone, and another has opened the save.
            writer.insert("chunks", chunks)
            writer.insert("damaged", damaged)
            for channel, places in emptied.items():
                writer.rows_in("DELETE FROM chunks WHERE channel = ? AND place IN (%s)", channel, places)
            gone = [name for name, value in folding.state.items() if value is None]
            writer.rows_in("DELETE FROM state WHERE ? AND name IN (%s)", 1, gone)
            writer.insert("state", [(n, sealed(v, "state", n)) for n, v in folding.state.items() if v is not None])
            for index, written in zip(indexes, entries, strict=True):
                index.write(writer, written)
            _trim_log(writer, last)
            with self._lock:
                writer.rows("COMMIT")
                self._older, self._remembered, self._folded = _Unfolded(), {}, last
        for index, written in zip(indexes, entries, strict=True):
            with index.lock:
                index.note_written(written)
        writer.rows("PRAGMA wal_checkpoint(PASSIVE)")

    def _encoded(
        self, writer: Database, folding: _Unfolded
    ) -> tuple[list[tuple[object, ...]], dict[str, list[bytes]], list[tuple[str, bytes]]]:
        """Rows for the chunks, the places of those with no change left, and rows that keep what proved damaged."""
        chunks: list[tuple[object, ...]] = []
        emptied, damaged, by_channel = defaultdict[str, list[bytes]](list), [], defaultdict[str, list[Cell]](list)
        for channel, cx, cz in folding.chunks:
            by_channel[channel].append((cx, cz))
        for channel, cells in by_channel.items():
            stored = self._stored(writer, channel, cells)
            for cell in cells:
                key, old = (channel, *cell), stored.get(cell)
                if old is not None and old[:8] != sealed(old[8:], "chunk", *key)[:8]:
                    damaged.append((f"chunk {key}", old))
                if (changes := self._changed(key, old, folding.chunks[key])).is_empty():
                    emptied[channel].append(place_of(*cell))
                else:
                    chunks.append((channel, place_of(*cell), *cell, sealed(changes.encode(), "chunk", *key)))
        return chunks, emptied, damaged


def _writer(location: Path) -> Database:
    writer = Database(location, is_writable=True)
    writer.rows("PRAGMA synchronous = NORMAL")  # A fold that is lost leaves its edits in the log.
    writer.rows("PRAGMA wal_autocheckpoint = 0")  # It would come while reads wait for our commit.
    return writer


def _joined(older: _Unfolded, newer: _Unfolded) -> _Unfolded:
    """After a fold that failed."""
    if not older.edits:
        return newer
    for key, edits in newer.chunks.items():
        older.chunks[key] += edits
    for key, cells in newer.by_field.items():
        older.by_field[key] |= cells
    older.state, older.edits = older.state | newer.state, older.edits + newer.edits
    return older


def _trim_log(writer: Database, last: int) -> None:
    """A row of the log may hold changes from both sides of `last`."""
    writer.rows("DELETE FROM log WHERE last <= ?", last)
    for end, data in writer.rows("SELECT last, data FROM log ORDER BY last LIMIT 1"):
        rest = msgspec.msgpack.decode(writer.unsealed(data, "log", end))[last - end :]
        writer.insert("log", [(end, sealed(saves.encode(rest), "log", end))])
    writer.insert("meta", [("folded", last)])
