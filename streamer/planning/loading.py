"""What to read and decode next, and what to do with the results."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import QUICK_WAITS_S, StreamerError, is_passing
from streamer.model import limits
from streamer.model.grid import Array, Mask
from streamer.planning.lane import Lane, Role
from streamer.planning.plan import Plan
from streamer.planning.requests import Answer, Content, Key, Link, Listing
from streamer.planning.table import (
    ABSENT,
    BROKEN,
    CHUNK,
    DECODING,
    FAILING,
    NO_SLOTS,
    NODE,
    NOTHING,
    PAGE,
    READ,
    READING,
    READY,
    RESTING,
    SILENT,
    counted,
)

_SLOW_WAITS_S = (1.0, 2.0, 4.0, 8.0)

_GENTLE_ITEMS = 8
_PAGES, _CHUNKS = 64, 128
_GENTLE_FIELDS, _GENTLE_SCENE_PAGES = 6, 2
_LOCAL_BATCHES = 8
_GROUND_WORTH = 4  # In batches of `Plan.hurry`.
_BATCH_BYTES = 2 * limits.MIB
# Each limit leaves room for other channels, so that one that is stuck or flooding holds up only itself.
_STREAMS_READING = 4
_DECODES, _DECODES_PER_STREAM = 6, 2


class Batch(Struct, eq=False):
    """Items of one kind and channel, to be read in one hop."""

    stream: Hashable
    slots: Array
    keys: list[Key]


class Decode(Struct, eq=False):
    stream: Hashable
    slot: int
    key: Key
    content: Content
    decoder: Hashable


class _Appetite:
    """How much memory a decoder's results have taken, to tell whether its next one should fit."""

    def __init__(self) -> None:
        self.input_bytes = self.output_bytes = self.largest_bytes = 0

    def note(self, input_bytes: int, output_bytes: int) -> None:
        self.input_bytes += input_bytes
        self.output_bytes += output_bytes
        self.largest_bytes = max(self.largest_bytes, output_bytes)

    def guess(self, input_bytes: int) -> int:
        return min(input_bytes * self.output_bytes // max(self.input_bytes, 1), self.largest_bytes)


class Loading:
    def __init__(self, plan: Plan, decoder_for: Callable[[Key], Hashable | None], link: Link) -> None:
        self.is_starved = False
        """Whether reading waits for the game to let go of something."""
        self._plan = plan
        self._table = plan.table
        self._decoder_for = decoder_for
        self._link = link
        self._reads: Counter[Hashable] = Counter()
        self._decodes: Counter[Hashable] = Counter()
        self._appetites: dict[Hashable, _Appetite] = {}
        self._retries: list[tuple[float, int]] = []

    def next_retry_time(self) -> float | None:
        return self._retries[0][0] if self._retries else None

    def prepare(self, now: float, *, gently: bool = False) -> None:
        """Catch up with moves and with the clock. Call it before a round of `next_batch`.

        `gently`: the caller refreshes and sweeps the plan itself, in short steps.
        """
        plan, table = self._plan, self._table
        due = False
        while self._retries and self._retries[0][0] <= now:
            if table.stage[slot := heapq.heappop(self._retries)[1]] in (RESTING, FAILING):
                table.stage[slot], due = ABSENT, True
        if due:
            plan.stir()
        plan.refresh(() if gently else None)
        plan.ration()
        while not gently and plan.sweep():
            pass
        self.is_starved = False

    def next_batch(self, *, gently: bool = False) -> Batch | None:
        """`gently`: work comes in short turns, so the first batches after a jump are small, and arrive soon."""
        if self._reads.total() >= _STREAMS_READING * self._link.batches:
            return None
        lanes = self._plan.to_read.in_order()
        for place, lane in enumerate(lanes):
            if self._reads[lane.stream] < self._link.batches and len(slots := self._unread(lane)):
                # Pages first saves round trips. But in short turns a moving window may never run out of them.
                kind = int(self._table.kind[slots[0]] if gently else self._table.kind[slots].min())
                if kind == PAGE and self._plan.is_stale(lane):  # The last page may have listed something nearer.
                    continue
                if kind == CHUNK and not gently and self._reads[lane.stream] and self._is_reading_nearest(lane):
                    continue  # A farther batch would share its line, and might overtake it.
                if gently and self._plan.hurry and not lane.source.is_grid and self._has_ground_to_read():
                    continue
                room = self._batch_size(lane, kind, len(lane.wanted) - len(slots), gently=gently)
                taken = [self._take(lane, slots, kind, room)]
                room = max(0, room - len(taken[0]))
                # Many small windows, as on a server, share one hop.
                for other in lanes[place + 1 :] if len(taken[0]) else ():
                    if room and (other.stream, other.turn_order) == (lane.stream, lane.turn_order):
                        taken.append(self._take(other, self._unread(other), kind, room))
                        room -= len(taken[-1])
                if len(slots := np.concatenate(taken)):
                    self._reads[lane.stream] += 1
                    return Batch(lane.stream, slots, [self._table.keys[slot] for slot in slots.tolist()])
        if self._plan.hurry and not (self._reads.total() or self._plan.is_stale()):
            self._plan.hurry = 0  # There is no ground to read, so the scenes need not wait for it.
            return self.next_batch(gently=gently)
        return None

    def is_wanted(self, batch: Batch) -> bool:
        return bool(self._table.wants[batch.slots].any())

    def abandon(self, batch: Batch) -> None:
        self._reads[batch.stream] -= 1
        self._give_up(batch.slots)

    def finish_batch(self, batch: Batch, answers: Sequence[Answer], now: float) -> None:
        plan, table = self._plan, self._table
        self._reads[batch.stream] -= 1
        plan.refresh(())
        is_page = table.kind[batch.slots[0]] == PAGE
        wanted = ~table.outdated[batch.slots]
        if not is_page:
            wanted &= (table.wants[batch.slots] > 0) & ~table.refused[batch.slots]
        if not wanted.all():
            self._give_up(batch.slots[~wanted])
        is_ground = table.kind[batch.slots[0]] == CHUNK
        plan.hurry = max(plan.hurry - (_GROUND_WORTH if is_ground and table.keeps[batch.slots].any() else 1), 0)
        if is_ground and self._decoder_for(batch.keys[0]) is None:
            wanted &= ~self._store_as_expected(batch.slots, answers, wanted)
        for slot, key, answer, is_wanted in zip(
            batch.slots.tolist(), batch.keys, answers, wanted.tolist(), strict=True
        ):
            if not is_wanted:
                continue
            if isinstance(answer, Content):
                self._store(slot, answer, self._decoder_for(key) is not None)
            elif isinstance(answer, StreamerError):
                self._fail(slot, answer, now)
            else:
                self._finish_silently(slot, table.add_page(answer) if isinstance(answer, Listing) else answer)
        if is_page:
            plan.notice_pages(set(batch.slots.tolist()))
        plan.to_decode.add(plan.busy)
        plan.notice_arrival()

    def next_decode(self) -> Decode | None:
        """The nearest item that waits for a decoder, in its lane's turn."""
        plan, table = self._plan, self._table
        plan.refresh(())
        for lane in plan.to_decode.in_order() if self._decodes.total() < _DECODES else ():
            while self._decodes[lane.stream] < _DECODES_PER_STREAM:
                if not len(slots := lane.at_stage(READ)):
                    plan.to_decode.discard(lane)
                    break
                slot = slots.item(0)
                content, decoder = table.contents[slot], self._decoder_for(table.keys[slot])
                table.stage[slot] = DECODING
                guess = self._appetites.setdefault(decoder, _Appetite()).guess(content.size_bytes)
                if table.measured[slot] or self._fit(slot, max(table.size.item(slot), guess)):
                    self._decodes[lane.stream] += 1
                    plan.to_decode.served(lane)
                    return Decode(lane.stream, slot, table.keys[slot], content, decoder)
        return None

    def finish_decode(self, job: Decode, result: Content | StreamerError, now: float) -> None:
        """The size of `result` is that of all that the item now holds."""
        plan, table, slot = self._plan, self._table, job.slot
        self._decodes[job.stream] -= 1
        plan.refresh(())
        if not table.wants[slot] or table.outdated[slot]:
            self._give_up(np.array([slot]))
        elif isinstance(result, StreamerError):
            self._fail(slot, result, now)
        else:
            self._appetites[job.decoder].note(job.content.size_bytes, result.size_bytes)
            table.measured[slot] = True
            if self._fit(slot, counted(result.size_bytes)):
                self._make_ready(slot, job.content.value, result.value)
        plan.notice_arrival()

    def _is_reading_nearest(self, lane: Lane) -> bool:
        return bool(self._table.stage[lane.wanted[self._table.kind[lane.wanted] == CHUNK][0]] == READING)

    def _has_ground_to_read(self) -> bool:
        return any(lane.source.is_grid and lane.role is Role.DELIVER for lane in self._plan.to_read.in_order())

    def _batch_size(self, lane: Lane, kind: int, done: int, *, gently: bool) -> int:
        """`done` is how much of the lane is read already. A small first batch brings the nearest sooner."""
        if lane.is_download:
            return 1
        if kind == PAGE and gently:
            return min(_GENTLE_FIELDS, 2 + done) if lane.source.is_grid else _GENTLE_SCENE_PAGES
        if kind == PAGE:  # Each batch of pages means choosing afresh, so a vast window takes them in a few strides.
            return max(_PAGES, len(lane.candidates.pages) // 8)
        size = _CHUNKS if kind == CHUNK else self._link.assets_per_batch
        if gently:
            return min(-(-size // 2), _GENTLE_ITEMS + done)
        # From a disk, a batch's hops between threads cost as much as a hundred chunks.
        return size * _LOCAL_BATCHES if not self._link.is_remote and (kind == CHUNK or done >= size) else size

    def _unread(self, lane: Lane) -> Array:
        """What the lane has yet to read. Its nodes came with their page, and only need room."""
        plan = self._plan
        slots: Array = lane.at_stage(ABSENT)
        if not len(slots):
            plan.to_read.discard(lane)
        elif (is_node := self._table.kind[slots] == NODE).any():
            nodes, slots = slots[is_node], slots[~is_node]
            admitted = len(plan.memory.take(nodes, READY))
            self.is_starved |= admitted < len(nodes)
            if admitted:
                plan.notice_arrival()
        return slots

    def _take(self, lane: Lane, slots: Array, kind: int, count: int) -> Array:
        slots = slots[self._table.kind[slots] == kind]
        if not len(slots):
            return NO_SLOTS
        slots = slots[:count]
        slots = slots[: np.searchsorted(np.cumsum(self._table.size[slots]), _BATCH_BYTES) + 1]
        taken = self._plan.memory.take(slots, READING)
        self.is_starved |= len(taken) < len(slots)
        self._plan.to_read.served(lane)
        return taken

    def _store_as_expected(self, slots: Array, answers: Sequence[Any], wanted: Mask) -> Mask:
        """The usual batch all at once: chunks that need no decoder and are the size that their page said."""
        table = self._table
        sizes = np.array([answer.size_bytes if type(answer) is Content else -1 for answer in answers])
        plain: Mask = wanted & (sizes == table.size[slots])
        for slot, answer in itertools.compress(zip(slots.tolist(), answers, strict=True), plain.tolist()):
            table.contents[slot], table.values[slot] = answer.value, answer.value.data
        table.stage[slots[plain]] = READY
        return plain

    def _store(self, slot: int, content: Content, needs_decoding: bool) -> None:
        table = self._table
        reserved, size_bytes = table.size.item(slot), counted(content.size_bytes)
        if not needs_decoding:
            if reserved == size_bytes or self._fit(slot, size_bytes):
                self._make_ready(slot, content.value, None)
        elif reserved >= size_bytes or self._fit(slot, size_bytes):
            table.contents[slot], table.stage[slot] = content, READ

    def _make_ready(self, slot: int, read: Any, decoded: Any) -> None:
        table = self._table
        was_decoded = table.stage[slot] == DECODING
        if table.kind[slot] == CHUNK:
            table.contents[slot], table.values[slot] = read, decoded if was_decoded else read.data
        else:
            table.contents[slot], table.values[slot] = None, decoded if was_decoded else read
        table.stage[slot] = READY

    def _finish_silently(self, slot: int, content: Any) -> None:
        plan, table = self._plan, self._table
        plan.memory.resize(slot, 0)
        table.contents[slot], table.stage[slot], table.told[slot] = content, SILENT, NOTHING
        table.forget_failure(slot)
        plan.notice_sizes()

    def _fit(self, slot: int, size_bytes: int) -> bool:
        """Give an item that is being worked on a new size. If there is no room for that, it is dropped."""
        plan, memory = self._plan, self._plan.memory
        if size_bytes != self._table.size[slot]:
            memory.resize(slot, size_bytes)
            plan.notice_sizes()
        if memory.make_room(0) < 0:
            plan.ration()
            if self._table.refused[slot] or memory.make_room(0) < 0:
                self._give_up(np.array([slot]))
                return False
        return True

    def _give_up(self, slots: Array) -> None:
        self._plan.memory.drop(slots)
        self._plan.to_read.add(self._plan.busy)

    def _fail(self, slot: int, error: StreamerError, now: float) -> None:
        table = self._table
        self._plan.memory.drop(np.array([slot]))
        self._plan.notice_sizes()
        table.errors[slot], table.stage[slot] = error, BROKEN
        if is_passing(error):
            attempts = table.attempts[slot] = table.attempts.get(slot, 0) + 1
            waits = QUICK_WAITS_S + _SLOW_WAITS_S
            table.stage[slot] = RESTING if attempts <= len(QUICK_WAITS_S) else FAILING
            heapq.heappush(self._retries, (now + waits[min(attempts, len(waits)) - 1], slot))
