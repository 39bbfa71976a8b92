"""Reads and decodes that failed, and when each is tried again."""

import heapq
import logging

import numpy as np

from streamer import retries
from streamer.core.items import Items
from streamer.core.memory import Memory
from streamer.core.stages import EMPTY, FAILING, READY, RESTING, Happened
from streamer.errors import StreamerError
from streamer.model.grid import Array

_log = logging.getLogger("streamer")


class Failures:
    def __init__(self, items: Items, memory: Memory) -> None:
        self.recovered: list[int] = []
        """Tickets, on their way to the game's process."""
        self._items = items
        self._memory = memory
        self._rests: list[tuple[float, list[int]]] = []

    def next_time(self) -> float | None:
        return self._rests[0][0] if self._rests else None

    def add(self, errors: dict[int, StreamerError], now: float) -> None:
        """By slot. A batch that fails together is tried again together."""
        items = self._items
        groups: dict[tuple[Happened, float | None], list[int]] = {}
        for slot, error in errors.items():
            if items.is_changed[slot] and str(error) != str(items.errors.get(slot, error)):
                self.forget(np.array([slot]))  # It was mended, and is broken in another way.
            attempts = items.attempts[slot] = min(items.attempts.item(slot) + 1, 255)
            items.errors[slot], wait_s = error, retries.wait_s(error, attempts)
            if retries.quick_wait_s(error, attempts) is not None:
                happened = Happened.FAILED_BRIEFLY
            else:
                happened = Happened.FAILED_FOR_GOOD if wait_s is None else Happened.FAILED_FOR_NOW
            groups.setdefault((happened, wait_s), []).append(slot)
        for (happened, wait_s), slots in groups.items():
            self._memory.discard(np.array(slots), happened)
            self._memory.must_ration = True
            if wait_s is not None:
                _log.info("trying %d items again in %g s: %s", len(slots), wait_s, errors[slots[0]])
                heapq.heappush(self._rests, (now + wait_s, slots))

    def wake(self, now: float) -> None:
        items = self._items
        while self._rests and self._rests[0][0] <= now:
            slots = np.array(heapq.heappop(self._rests)[1])
            items.advance(slots[(items.stage[slots] == RESTING) | (items.stage[slots] == FAILING)], Happened.RESTED)

    def review(self, finished: Array, *, is_in_doubt: bool) -> None:
        """Forget those that have recovered, or that nobody is near."""
        items = self._items
        if items.errors:
            self.forget(finished[(items.attempts[finished] > 0) & np.isin(items.stage[finished], (READY, EMPTY))])
        if items.errors and not is_in_doubt:
            left = ((items.attempts > 0) & (items.wants == 0) & (items.keeps == 0) & (items.offered == 0)).nonzero()[0]
            self.forget(left)
            self._memory.discard(left[items.stage[left] >= RESTING])  # A later visit tries afresh.

    def forget(self, slots: Array) -> None:
        items = self._items
        self.recovered += filter(None, items.reported[slots].tolist())
        items.reported[slots] = items.attempts[slots] = 0
        for slot in slots.tolist():
            items.errors.pop(slot, None)
