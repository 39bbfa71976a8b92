"""What to read next, and what to do with the answers. First loads and reloads are not told apart."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.core import invalidation, pages
from streamer.core.backlog import Backlog
from streamer.core.companions import Companions
from streamer.core.failures import Failures
from streamer.core.items import ASSET, CHUNK, NODE, PAGE, SMALLEST_BYTES, Items
from streamer.core.lanes import DOWNLOAD
from streamer.core.memory import Memory
from streamer.core.selection import Selection
from streamer.core.stages import ABSENT, READ, READY, Happened
from streamer.errors import StreamerError
from streamer.model import limits
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey
from streamer.sources.requests import Answer, AssetData, ChunkData, Key, Link, Listing, PageKey, Survey

# Each limit leaves room for other channels, so that one that is stuck or flooding holds up only itself.
_STREAMS_AT_ONCE, _STREAMS_A_TURN = 4, 16
_KINDS = 4
_BATCH_BYTES = 2 * limits.MIB
_PAGES, _CHUNKS = 64, 128
_LOCAL_CHUNKS, _LOCAL_FIRST_CHUNKS, _LOCAL_SCENE_PAGES = 1024, 16, 3
_LOCAL_PATIENCE_S = 0.25
_LANES_A_BATCH = 64  # Those sizes are for so many. A step's cost grows with the crowd, so the steps must not.


class Batch(Struct, eq=False):
    """Items of one kind and stream, to be read in one hop."""

    number: int
    stream: int
    slots: Array
    keys: list[Key]
    has_disk_until: float
    """Local reads take turns: threads that trade the GIL at every system call take over twice the time."""
    is_nearest: bool
    companions: dict[ChunkKey, tuple[int, int]]
    """They end `keys`."""


class Loader:
    def __init__(
        self,
        items: Items,
        selection: Selection,
        backlog: Backlog,
        memory: Memory,
        failures: Failures,
        companions: Companions,
        link: Link,
        has_decoder: Callable[[Any], bool],
    ) -> None:
        self.contents: dict[int, ChunkData | AssetData] = {}
        """By ticket, on their way to the game's process."""
        self.batches: dict[Batch, None] = {}
        self._items, self._selection, self._backlog = items, selection, backlog
        self._memory, self._failures = memory, failures
        self._companions, self._link = companions, link
        self._has_decoder = has_decoder
        self._served_at = np.zeros(len(memory.bytes_by_stream) * _KINDS, np.int64)

    def next_time(self, now: float) -> float | None:
        """When a read that may have hung stops holding up the others."""
        return min((batch.has_disk_until for batch in self.batches if batch.has_disk_until > now), default=None)

    def cancel_unwanted(self) -> list[Batch]:
        unwanted = [batch for batch in self.batches if not self._items.is_claimed(batch.slots).any()]
        for batch in unwanted:
            del self.batches[batch]
            self._memory.discard(batch.slots)
        return unwanted

    def admit_grown(self) -> bool:
        """Find room for what proved larger than expected. Returns whether all of it has room."""
        items, slots = self._items, self._backlog.slots
        stage = items.stage[slots]
        has_grown = ((stage == READ) | (stage == READY)) & (items.held[slots] < items.size[slots])
        grown = slots[self._backlog.to_fetch(has_grown.nonzero()[0])]
        grown = grown[~items.is_refused[grown] & items.are_first(grown)]
        return not len(grown) or len(self._memory.admit(grown)) == len(grown)

    def start_reads(self, now: float) -> list[Batch]:
        items, slots = self._items, self._backlog.slots
        if not len(rows := self._backlog.at_stage(ABSENT)):
            return []
        is_node = items.kind[slots[rows]] == NODE
        if is_node.any():
            nodes, rows = self._memory.admit(slots[rows[is_node]]), rows[~is_node]
            items.advance(nodes, Happened.FINISHED)
            items.give_tickets(nodes)
        started = []
        while len(rows) and self._has_a_turn(now):
            streams, is_full = (
                self._selection.streams[self._backlog.lanes],
                np.zeros(len(self._memory.bytes_by_stream), bool),
            )
            for stream, count in Counter(batch.stream for batch in self.batches).items():
                is_full[stream] = count >= self._link.batches
            # A farther batch would share the line with the ground underfoot, and might overtake it.
            is_full[[batch.stream for batch in self.batches if batch.is_nearest]] = True
            if not len(rows := rows[~is_full[streams[rows]] & (items.stage[slots[rows]] == ABSENT)]):
                break
            first = self._backlog.in_first_tier(rows)
            turns = streams[first] * _KINDS + items.kind[slots[first]]
            turn = turns[self._served_at[turns].argmin()].item()  # Among equals, each stream and kind has its turn.
            if (batch := self._start(turn, first[turns == turn], now)) is not None:
                started.append(batch)
            else:
                rows = rows[streams[rows] * _KINDS + items.kind[slots[rows]] != turn]
        return started

    def finish(self, batch: Batch, answers: Sequence[Answer], now: float) -> None:
        if self.batches.pop(batch, True):
            return
        items, slots = self._items, batch.slots
        if batch.companions:
            self._companions.check(batch.companions, answers[len(slots) :])
            answers = answers[: len(slots)]
        is_page = items.kind[slots[0]] == PAGE
        is_wanted = np.full(len(slots), True) if is_page else items.is_claimed(slots) & ~items.is_refused[slots]
        if not is_wanted.all():
            self._memory.discard(slots[~is_wanted])
            slots, answers = slots[is_wanted], list(itertools.compress(answers, is_wanted.tolist()))
        if not {ChunkData, AssetData}.issuperset(map(type, answers)):
            by_slot = dict(zip(slots.tolist(), answers, strict=True))
            errors = {slot: each for slot, each in by_slot.items() if isinstance(each, StreamerError)}
            self._failures.add(errors, now)
            found = {slot: each for slot, each in by_slot.items() if slot not in errors}
            if is_page:
                return self._store_pages(batch, found)
            empty = np.array([slot for slot, each in found.items() if each is None], np.intp)
            self._memory.discard(empty, Happened.FOUND_EMPTY)
            self._memory.must_ration = True
            found = {slot: each for slot, each in found.items() if each is not None}
            slots, answers = np.array(list(found), np.intp), list(found.values())
        if len(slots):
            self._store(slots, answers)

    def _has_a_turn(self, now: float) -> bool:
        """A step's cost grows with the channels, so with scores of them it must start more than one batch."""
        turns = 1 + len(self._memory.bytes_by_stream) // _STREAMS_A_TURN
        is_disk_free = sum(batch.has_disk_until > now for batch in self.batches) < turns
        return is_disk_free and len(self.batches) < turns * _STREAMS_AT_ONCE * self._link.batches

    def _start(self, turn: int, rows: Array, now: float) -> Batch | None:
        items, backlog, link = self._items, self._backlog, self._link
        lane = self._selection.lanes[backlog.lanes[rows[0]]]
        assert lane is not None
        slots, (stream, kind) = backlog.slots[rows], divmod(turn, _KINDS)
        x0, z0, x1, z1 = backlog.boxes[:, rows[0]].tolist()
        is_underfoot = x0 <= lane.centre[0] <= x1 and z0 <= lane.centre[1] <= z1 and kind == CHUNK
        waiting = int(np.count_nonzero(np.bincount(backlog.lanes[rows])))
        crowd = 1 + waiting // _LANES_A_BATCH
        if lane.role == DOWNLOAD:
            count = 1
        elif kind == ASSET:
            count = link.assets_per_batch * (1 if link.is_remote else crowd)
        elif kind == PAGE:  # Each batch of pages means choosing afresh, so a vast window takes them in a few strides.
            is_slow = not link.is_remote and lane.source.prefix is None and type(items.keys[slots[0]]) is PageKey
            count = max((_LOCAL_SCENE_PAGES if is_slow else _PAGES) * crowd, len(slots) // 8)
        elif backlog.ranks[rows[0]] < 0:  # The few that cover all the ground must not wait for any others.
            count, is_underfoot = min(int((backlog.ranks[rows] < 0).sum()), _CHUNKS * crowd), False
        elif link.is_remote or lane.source.is_generated:
            count = _CHUNKS * crowd
        elif is_underfoot and len(slots) > _CHUNKS:  # Each player waits for the first.
            count = min(_LOCAL_FIRST_CHUNKS * waiting, _LOCAL_CHUNKS * crowd)
        else:  # A batch's hops between threads cost as much as a hundred chunks.
            count = _LOCAL_CHUNKS * crowd
        slots = self._within_reload_allowance(slots[:count])
        slots = self._memory.admit(slots[: items.size[slots].cumsum().searchsorted(_BATCH_BYTES * crowd) + 1])
        if not len(slots):
            return None
        items.advance(slots, Happened.READ_STARTED)
        is_local = not link.is_remote and not (lane.source.is_generated and (kind == CHUNK or lane.source.grid is None))
        companions, has_disk_until = self._companions.to_check(slots), (now + _LOCAL_PATIENCE_S) * is_local
        keys = [*map(items.keys.__getitem__, slots.tolist()), *companions]
        batch = Batch(items.new_ticket(), stream, slots, keys, has_disk_until, is_underfoot, companions)
        self.batches[batch], self._served_at[turn] = None, batch.number
        return batch

    def _within_reload_allowance(self, slots: Array) -> Array:
        """A new version counts only once the old one has gone, so a game that does not poll must not pile them up."""
        items, waiting = self._items, self._backlog.slots
        if not (is_reload := items.shown[slots] > 0).any():
            return slots
        waiting = waiting[(items.shown[waiting] > 0) & (items.kind[waiting] != NODE)]
        is_doubled = (items.stage[waiting] > ABSENT) & (items.stage[waiting] <= READY) & (items.offered[waiting] <= 0)
        is_doubled &= items.ticket[waiting] != items.shown[waiting]
        sizes = items.size[slots] * is_reload
        before = items.size[waiting[is_doubled]].sum() + sizes.cumsum() - sizes
        allowed: Array = slots[~is_reload | (before <= self._memory.limit_bytes // 16)]
        return allowed

    def _store(self, slots: Array, answers: Sequence[Any]) -> None:
        items = self._items
        digests = items.digest[slots] = np.array([each.digest for each in answers], np.int64)
        sizes = np.maximum([each.size_bytes for each in answers], SMALLEST_BYTES)
        deciding = answers if items.kind[slots[0]] == ASSET else answers[:1]  # Chunks are all of one channel.
        items.is_decoded[slots] = [self._has_decoder(each.key) for each in deciding]
        if (is_same := (items.shown[slots] > 0) & (items.shown_digest[slots] == digests)).any():
            items.ticket[slots[is_same]] = items.shown[slots[is_same]]
            items.advance(slots[is_same], Happened.FINISHED)
            # The game's side learns from these which of its changes they include.
            confirmed = zip(
                items.shown[slots[is_same]].tolist(), itertools.compress(answers, is_same.tolist()), strict=True
            )
            self.contents.update((ticket, each) for ticket, each in confirmed if getattr(each, "last_change", 0))
            slots, sizes = slots[~is_same], sizes[~is_same]
            answers = list(itertools.compress(answers, (~is_same).tolist()))
        is_decoded = items.is_decoded[slots]
        items.give_tickets(slots)
        items.advance(slots[is_decoded], Happened.READ_FOR_DECODER)
        items.advance(slots[~is_decoded], Happened.FINISHED)
        items.input_size[slots] = sizes
        self._memory.resize(slots, np.where(is_decoded, np.maximum(sizes, items.size[slots]), sizes))
        self.contents.update(zip(items.ticket[slots].tolist(), answers, strict=True))

    def _store_pages(self, batch: Batch, answers: dict[int, Any]) -> None:
        items = self._items
        for slot, answer in answers.items():
            if isinstance(answer, Survey) and isinstance(old := items.contents[slot], Survey):
                self._forget_pages(items.keys[slot], old, answer)
            is_listing = isinstance(answer, Listing)
            items.contents[slot] = pages.listed(items, answer, batch.stream, batch.number) if is_listing else answer
        slots = np.array(list(answers), np.intp)
        items.advance(slots, Happened.FINISHED)
        self._memory.must_ration = True
        for is_change in (False, True):
            self._selection.notice_pages(slots[items.is_changed[slots] == is_change].tolist(), is_change=is_change)

    def _forget_pages(self, root: Any, old: Survey, new: Survey) -> None:
        """Those that a scene no longer has. Should one come back, its nodes will have been told otherwise."""
        items = self._items
        for id_ in set(map(tuple, old.ids.tolist())) - set(map(tuple, new.ids.tolist())):
            if (slot := items.slots.get(root.page(id_))) is not None:
                items.contents[slot] = None
                invalidation.make_stale(items, np.array([slot]))
