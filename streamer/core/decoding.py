"""Which items the game's side should decode next. It has the bytes already, and answers with the size of the value."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from streamer.core.backlog import Backlog
from streamer.core.failures import Failures
from streamer.core.items import ASSET, SMALLEST_BYTES, Items
from streamer.core.lanes import AHEAD
from streamer.core.memory import Memory
from streamer.core.messages import Decode, Decoded
from streamer.core.selection import Selection
from streamer.core.stages import DECODING, READ, Happened
from streamer.errors import StreamerError
from streamer.model import paths
from streamer.model.grid import Array

# A stream has about this much work queued: enough to hide a round trip, and little enough to follow a window.
_QUEUED_S, _FEWEST_JOBS, _MOST_JOBS = 0.02, 2, 128
# Decoders take the GIL from the game, and a strip of new ground would take it for a whole frame. So work that no window
# waits for yet goes in slices of this much processor time, one in each period.
_SLICE_S, _PERIOD_S = 0.0015, 0.008


class _Record:
    """What a decoder's results have taken, to tell whether its next one should fit."""

    def __init__(self) -> None:
        self.input_bytes = self.output_bytes = self.largest_bytes = 0

    def note(self, input_bytes: int, output_bytes: int) -> None:
        self.input_bytes += input_bytes
        self.output_bytes += output_bytes
        self.largest_bytes = max(self.largest_bytes, output_bytes)

    def guess(self, input_bytes: int) -> int:
        return min(input_bytes * self.output_bytes // max(self.input_bytes, 1), self.largest_bytes)


class Decoding:
    def __init__(
        self, items: Items, selection: Selection, backlog: Backlog, memory: Memory, failures: Failures
    ) -> None:
        self.files_read: dict[Any, set[str]] = {}
        """By asset: the other files that its decoder asked for, folded."""
        self._items, self._selection, self._backlog = items, selection, backlog
        self._memory, self._failures = memory, failures
        self._jobs: dict[int, tuple[int, int]] = {}
        """By ticket: the slot and the stream."""
        self._cancelled: set[int] = set()
        self._records: defaultdict[object, _Record] = defaultdict(_Record)
        self._seconds: dict[int, float] = {}
        self._busy_s: dict[int, float] = {}
        """These two are by stream, for one job: on the clock, and on a processor."""
        self._next_slice = 0.0

    def is_busy(self) -> bool:
        return bool(self._jobs)

    def next_time(self, now: float) -> float | None:
        return self._next_slice if self._next_slice > now else None

    def note_file(self, ticket: int, path: str) -> None:
        if ticket in self._jobs:
            self.files_read.setdefault(self._items.keys[self._jobs[ticket][0]], set()).add(paths.fold(path))

    def cancel_unwanted(self) -> list[int]:
        """One that has begun runs on, and its result is kept if a window has come back by then."""
        if not self._jobs:
            return []
        tickets, slots = np.array(list(self._jobs)), np.array([slot for slot, _ in self._jobs.values()])
        unwanted = set(tickets[~self._items.is_claimed(slots)].tolist()) - self._cancelled
        self._cancelled |= unwanted
        return sorted(unwanted)

    def start(self, now: float) -> list[Decode]:
        items, memory, slots = self._items, self._memory, self._backlog.slots
        if not len(rows := self._backlog.at_stage(READ)):
            return []
        rows, slice_s = self._paced(rows, now)
        streams, busy = self._selection.streams[self._backlog.lanes[rows]], Counter(s for _, s in self._jobs.values())
        jobs = []
        for stream in dict.fromkeys(streams[np.sort(np.unique(streams, return_index=True)[1])].tolist()):
            depth = min(_FEWEST_JOBS + math.ceil(_QUEUED_S / self._seconds.get(stream, math.inf)), _MOST_JOBS)
            if not len(chosen := slots[rows[streams == stream][: max(depth - busy[stream], 0)]]):
                continue
            guesses = [self._record(slot).guess(items.input_size.item(slot)) for slot in chosen.tolist()]
            memory.resize(chosen, np.maximum(items.size[chosen], np.where(items.is_measured[chosen], 0, guesses)))
            chosen = memory.admit(chosen)
            items.advance(chosen, Happened.DECODE_STARTED)
            spare_bytes = max(memory.limit_bytes - memory.held_bytes, 0) // depth
            for slot in chosen.tolist():
                self._jobs[items.ticket.item(slot)] = slot, stream
                self.files_read.pop(items.keys[slot], None)
                jobs.append(Decode(items.ticket.item(slot), stream, items.held.item(slot) * 9 // 8 + spare_bytes))
        if jobs and slice_s:
            self._next_slice = now + slice_s / _SLICE_S * _PERIOD_S
        return jobs

    def finish(self, results: list[Decoded], now: float) -> None:
        items, memory = self._items, self._memory
        skipped, errors, sizes = [], {}, {}
        for result in results:
            ticket, outcome = result.ticket, result.outcome
            slot, stream = self._jobs.pop(ticket, (0, 0))
            self._cancelled.discard(ticket)
            if items.ticket[slot] != ticket or items.stage[slot] != DECODING:
                memory.forget_result(ticket, stream, outcome if isinstance(outcome, int) else 0)
            elif outcome is None:
                skipped.append(slot)
            elif isinstance(outcome, StreamerError):
                errors[slot] = outcome
            else:
                sizes[slot] = max(outcome, SMALLEST_BYTES)
                self._record(slot).note(items.input_size.item(slot), outcome)
                for means, seconds in (self._seconds, result.seconds), (self._busy_s, result.busy_s):
                    means[stream] = 0.75 * means.get(stream, seconds) + 0.25 * seconds + 1e-6
        items.advance(np.array(skipped, np.intp), Happened.DECODE_SKIPPED)
        self._failures.add(errors, now)
        slots = np.array(list(sizes), np.intp)
        items.advance(slots, Happened.FINISHED)
        items.is_measured[slots] = True
        memory.resize(slots, np.array(list(sizes.values()), np.int64))
        memory.discard(slots[~items.is_claimed(slots)])

    def _paced(self, rows: Array, now: float) -> tuple[Array, float]:
        """Those that a window waits for, then a slice of the others if one is due. Also what that slice should take."""
        lanes = self._backlog.lanes[rows]
        count, slice_s = int(np.count_nonzero(self._selection.roles[lanes] != AHEAD)), 0.0
        for stream in self._selection.streams[lanes[count:][:_MOST_JOBS]].tolist() if now >= self._next_slice else ():
            job_s = self._busy_s.get(stream, _SLICE_S)
            if slice_s and slice_s + job_s > _SLICE_S:
                break
            count, slice_s = count + 1, slice_s + job_s
        return rows[:count], slice_s

    def _record(self, slot: int) -> _Record:
        key = self._items.keys[slot]
        return self._records[
            paths.fold(key.path).rpartition(".")[1:] if self._items.kind[slot] == ASSET else key.channel
        ]
