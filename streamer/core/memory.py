"""The memory limit: who gets room when not everyone can, and which cached items make way."""

import logging

import numpy as np

from streamer.core.items import NO_SLOTS, NODE, PAGE, Items
from streamer.core.lanes import AHEAD, DELIVER, Lane
from streamer.core.messages import Eviction
from streamer.core.stages import BROKEN, DECODING, EMPTY, READ, READY, Happened
from streamer.model.grid import Array, Mask

_log = logging.getLogger("streamer")


class Memory:
    def __init__(self, items: Items, limit_bytes: int, streams: int) -> None:
        self.limit_bytes = limit_bytes
        self.held_bytes = 0
        self.bytes_by_stream = np.zeros(streams, np.int64)
        self.is_starved = False
        """Whether something has had to wait for room in this step."""
        self.must_ration = False
        self.has_room = True
        """Whether twice as much could be claimed."""
        self._items = items
        self._is_tight = False
        self._forgotten: list[int] = []
        self._evicted_bytes = np.zeros(streams, np.int64)
        self._dying: dict[int, Array] = {}
        """By eviction and stream: the bytes of values that only the game's thread may free."""

    def admit(self, slots: Array) -> Array:
        """Count the full size of as many of these as fit, in order."""
        items = self._items
        needs = np.maximum(items.size[slots] - items.held[slots], 0)
        totals = needs.cumsum()
        count = totals.searchsorted(max(self._make_room(int(totals[-1])), 0), side="right") if len(slots) else 0
        self.is_starved |= bool(count < len(slots))
        self.count(slots[:count], items.held[slots[:count]] + needs[:count])
        return slots[:count]

    def count(self, slots: Array, held: Array | int) -> None:
        growth = held - self._items.held[slots]
        self._items.held[slots] += growth
        self._add(self._items.stream[slots], growth)

    def resize(self, slots: Array, sizes: Array) -> None:
        """What has shrunk gives its room back now. What has grown must be admitted again."""
        items = self._items
        if (is_other := items.size[slots] != sizes).any():
            items.size[slots] = sizes
            items.recount(slots)
            slots = slots[is_other & (items.shown[slots] == 0)]
            self.count(slots, np.minimum(items.held[slots], items.size[slots]))
            self.must_ration = True

    def discard(self, slots: Array, happened: Happened = Happened.DISCARDED) -> None:
        """Let go of what was read or is being read, except a version that the game holds."""
        items = self._items
        tickets, shown = items.ticket[slots], items.shown[slots]
        has_value = (items.stage[slots] == READY) & items.is_decoded[slots]
        self.forget(tickets[(tickets != shown) & (items.kind[slots] != NODE)])
        items.ticket[slots] = 0
        items.advance(slots, happened)
        self.release(slots[shown == 0], has_value[shown == 0])

    def release(self, slots: Array, has_value: Mask) -> None:
        dying = slots[has_value]
        if len(dying):
            np.add.at(self._evicted_bytes, self._items.stream[dying], self._items.held[dying])
            self._items.held[dying] = 0
        self.count(slots, 0)

    def forget(self, tickets: Array) -> None:
        self._forgotten += tickets[tickets > 0].tolist()

    def forget_result(self, ticket: int, stream: int, size_bytes: int) -> None:
        """Of a decode that nobody waits for any more. It counts as far as there is room."""
        size_bytes = max(0, min(size_bytes, self.limit_bytes - self.held_bytes))
        self._forgotten.append(ticket)
        self._evicted_bytes[stream] += size_bytes
        self._add(np.array([stream]), np.array([size_bytes]))

    def take_evictions(self) -> list[Eviction]:
        if not self._forgotten:
            return []
        eviction = Eviction(self._items.new_ticket() if self._evicted_bytes.any() else 0, self._forgotten)
        if eviction.number:
            self._dying[eviction.number], self._evicted_bytes = self._evicted_bytes, np.zeros_like(self._evicted_bytes)
        self._forgotten = []
        return [eviction]

    def finish_eviction(self, number: int) -> None:
        if (freed := self._dying.pop(number, None)) is not None:
            self._add(np.arange(len(freed)), -freed)

    def is_evicting(self) -> bool:
        return bool(self._dying or self._evicted_bytes.any())

    def is_cached(self, slots: Array | slice) -> Mask:
        """In memory, and in the hands of neither a worker nor the game."""
        items = self._items
        is_idle = (items.stage[slots] == READ) | (items.stage[slots] == READY)
        cached: Mask = is_idle & (items.kind[slots] != PAGE) & (items.shown[slots] == 0) & (items.offered[slots] == 0)
        return cached

    def ration(self, lanes: list[Lane | None]) -> Array:
        """Refuse whatever comes last by priority and nearness until the rest fits. Returns what is newly refused."""
        items, self.must_ration = self._items, False
        fits, self.has_room = items.claimed_bytes <= self.limit_bytes, 2 * items.claimed_bytes <= self.limit_bytes
        if fits and not self._is_tight:
            return NO_SLOTS
        is_refused = np.zeros_like(items.is_refused)
        if not fits:
            queue = self._in_order(list(filter(None, lanes)))
            is_void = (items.stage[queue] == EMPTY) | (items.stage[queue] == BROKEN)
            sizes = np.maximum(items.size[queue] * ~is_void, items.held[queue])
            # One giant asset must not shut out everything behind it.
            is_refused[queue[sizes > self.limit_bytes]] = True
            sizes[self._with_dependants(is_refused, queue)] = 0
            is_refused[queue[(sizes.cumsum() > self.limit_bytes) & (sizes > 0)]] = True
            self._with_dependants(is_refused, queue)
        refused = (is_refused & ~items.is_refused).nonzero()[0]
        if len(refused) and not self._is_tight:
            _log.info("memory is full at %s bytes, so what is farthest is left out", f"{self.limit_bytes:,}")
        items.is_refused[:], self._is_tight = is_refused, bool(is_refused.any())
        self.discard(refused[items.stage[refused] == DECODING])
        return refused

    def _add(self, streams: Array, growth: Array) -> None:
        np.add.at(self.bytes_by_stream, streams, growth)
        self.held_bytes += int(growth.sum())

    def _make_room(self, size_bytes: int) -> int:
        """Evict, oldest first, until that many bytes will be free or nothing more can go. Returns the free bytes."""
        if (missing := self.held_bytes + size_bytes - self.limit_bytes) > 0:
            missing -= int(sum(self._dying.values(), self._evicted_bytes).sum())
        if missing > 0:
            items = self._items
            is_unwanted = (items.wants == 0) | items.is_refused | items.is_idle
            idle = ((is_unwanted | bool(len(items.first))) & self.is_cached(slice(None))).nonzero()[0]
            idle = idle[items.places_in(idle, items.first) < 0]
            idle = idle[
                np.lexsort((items.last_wanted[idle], items.level[idle] * ~is_unwanted[idle], ~is_unwanted[idle]))
            ]
            # A little more than is needed, so that a full cache does not search the table for every item.
            self.discard(idle[: items.held[idle].cumsum().searchsorted(missing + self.limit_bytes // 64) + 1])
        return self.limit_bytes - self.held_bytes

    def _in_order(self, lanes: list[Lane]) -> Array:
        """All claims on memory, the strongest first, each item once."""
        items, counts = self._items, [len(lane.near) for lane in lanes]
        slots = np.concatenate([lane.near for lane in lanes])
        roles, priorities, chunk_sizes = np.array(
            [(a.role, a.priority, 0 if a.branches else a.source.chunk_size) for a in lanes]
        ).T
        is_touched = np.concatenate([lane.is_touched[lane.cell_of] for lane in lanes])
        metres = np.concatenate([lane.distances[lane.cell_of] for lane in lanes])
        is_touched &= ~(items.is_idle[slots] & (items.shown[slots] == 0) & (roles.repeat(counts) == DELIVER))
        # What is loaded counts as a chunk nearer, or pacing would swap items at the edge of what fits. With levels the
        # trail sees to that, and the order must keep quarters together, after their parent.
        metres -= (items.shown[slots] > 0) * chunk_sizes.repeat(counts)
        classes = np.where(roles.repeat(counts) == AHEAD, 2, ~is_touched)
        order = np.lexsort((metres, roles.repeat(counts) != DELIVER, -priorities.repeat(counts), classes))
        queue = slots[order[((is_touched | (items.shown[slots] > 0)) & (items.kind[slots] != PAGE))[order]]]
        distinct: Array = queue[items.are_first(queue)]
        return distinct

    def _with_dependants(self, is_refused: Mask, queue: Array) -> Mask:
        """Refuse the nodes whose parent or asset is refused. Returns which of `queue` are refused."""
        parents, assets = self._items.parent[queue], self._items.asset[queue]
        while (more := (is_refused[parents] | is_refused[assets]) & ~is_refused[queue]).any():
            is_refused[queue[more]] = True
        return is_refused[queue]
