"""All lanes' claims on the table, and the queues of work that follow from them."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from streamer.model.grid import Array
from streamer.planning.footprint import Footprint
from streamer.planning.lane import Lane, Role
from streamer.planning.memory import Memory
from streamer.planning.rota import Rota
from streamer.planning.table import (
    ABSENT,
    ASSET,
    BROKEN,
    CHUNK,
    DECODING,
    LOADED,
    NO_SLOTS,
    NOTHING,
    PAGE,
    READING,
    READY,
    SILENT,
    Page,
    Table,
)

_IDLE_SLOTS = 8192  # Of pages that nothing needs, kept in case a window comes back.
_STEPS_BEHIND, _HURRIED_BATCHES = 6, 16
_SWEEP_SLOTS = 1024  # At a time, to stay within a frame.
_PAGE_SLOTS = 8  # What a page itself counts as, so that empty ones are bounded too.


class Plan:
    def __init__(self, memory_limit_bytes: int) -> None:
        self.table = Table()
        self.memory = Memory(self.table, memory_limit_bytes)
        self.lanes: dict[Lane, None] = {}
        self.busy: dict[Lane, None] = {}
        """Lanes that may have something unfinished. The rest cost nothing until they move."""
        self.to_read, self.to_decode = Rota(), Rota()
        self.leaving: deque[int] = deque()
        """Items that may have to be unloaded, or their failure forgotten."""
        self.news = False
        """Whether there may be an event to deliver. Read without the lock, on every frame."""
        self.has_arrivals = False
        self.hurry = 0
        """After a jump, for how many more batches the background does nothing but read the ground."""
        self.is_calm = False
        """Whether the game has caught up, and can leave it to the background to find its next events."""
        self.is_urgent = False
        """Whether a lane has changed so much that nothing may be delivered before `refresh`."""
        self._stale_lanes: dict[Lane, int] = {}
        """Those that must choose again, and how many steps they have made since they last did."""
        self._ration_due = False
        self._clock = 0
        self._sweep_at = 2 * _IDLE_SLOTS

    def aim(
        self, lane: Lane, footprints: Sequence[Footprint], x: float = 0, z: float = 0, *, can_wait: bool = False
    ) -> None:
        """With no footprints, the lane lets go of everything. `can_wait`: its old claims are still fit to deliver."""
        lane.aim(footprints, x, z)
        steps = self._stale_lanes[lane] = self._stale_lanes.get(lane, 0) + 1
        if lane.role is not Role.AHEAD and (not can_wait or steps > _STEPS_BEHIND):
            self.is_urgent, self.news, self.is_calm = True, True, False
            self.hurry = _HURRIED_BATCHES

    def refresh(self, only: Sequence[Lane] | None = None) -> None:
        """Bring claims up to date. It is put off until now so that a frame's moves count as one."""
        if self._stale_lanes:
            if only is not None and self.is_urgent:
                only = self._stale_windows()
            for lane in list(self._stale_lanes if only is None else filter(self._stale_lanes.__contains__, only)):
                del self._stale_lanes[lane]
                self._reclaim(lane)
            self.is_urgent = False
        if self.memory.is_tight:
            self.ration()

    def refresh_windows(self) -> None:
        """All but the lanes that read ahead, on which no event depends."""
        self.refresh(self._stale_windows())

    def is_stale(self, lane: Lane | None = None) -> bool:
        return bool(self._stale_lanes) if lane is None else lane in self._stale_lanes

    def refresh_one(self) -> bool:
        """A part of `refresh`, for when time is short. Returns whether there was any to do."""
        if not self._stale_lanes:
            return False
        self.refresh([min(self._stale_lanes, key=lambda lane: lane.turn_order)])  # The first of equals waited longest.
        return True

    def ration(self) -> None:
        if self._ration_due:
            self._ration_due = False
            if self.memory.ration(self.lanes):
                self.leaving.extend(np.flatnonzero(self.table.refused & (self.table.told == LOADED)).tolist())
                self.stir()

    def stir(self) -> None:
        """Have every lane look again."""
        for lane in self.lanes:
            lane.reconsider()
        self._wake(self.lanes)

    def notice_arrival(self) -> None:
        self.table.version += 1
        self.news = self.has_arrivals = True

    def notice_sizes(self) -> None:
        self._ration_due = True

    def notice_pages(self, slots: set[int], *, at_once: bool = False) -> None:
        for lane in self.lanes:
            if lane.notice_pages(slots) or (at_once and not slots.isdisjoint(lane.candidates.pages)):
                self._stale_lanes.setdefault(lane, 0)
        self.is_urgent |= at_once and bool(self._stale_lanes)
        self.news |= at_once

    def outdate(self, slots: Array) -> None:
        """Forget what was read of these, or is being read. The game holds none of them."""
        table = self.table
        stage, kind = table.stage[slots], table.kind[slots]
        for slot in slots[(kind == ASSET) & (stage == READY)].tolist():
            table.revise(slot)
        table.outdated[slots[(stage == READING) | (stage == DECODING)]] = True
        self.memory.drop(slots[self.memory.is_droppable(slots)])
        finished = slots[stage > READY]
        table.stage[finished], table.measured[slots] = ABSENT, False
        table.told[finished[table.kind[finished] != CHUNK]] = NOTHING  # Its own file changed, so a failure is news.
        for slot in finished.tolist():
            table.contents[slot] = None
        if (stage != ABSENT).any():
            self.stir()

    def sweep(self) -> bool:
        """Free the slots of ground left long ago, so that the table does not grow with the length of a flight.

        Returns whether there are more to free.
        """
        table = self.table
        if len(table.slots) < self._sweep_at:
            return False
        needed = ((table.stage >= READING) & (table.stage <= READY)) | (table.told != NOTHING)
        in_memory = needed.copy()
        for lane in self.lanes:
            needed[lane.candidates.slots] = True
        pages = np.flatnonzero((table.kind == PAGE) & (table.stage == SILENT))
        spare = _IDLE_SLOTS
        for slot in pages[np.argsort(-table.last_wanted[pages])].tolist():
            page = table.contents[slot]
            items, leaves = (page.slots, page.leaves) if isinstance(page, Page) else (NO_SLOTS, NO_SLOTS)
            if needed[slot] or in_memory[leaves].any() or (spare := spare - len(items) - _PAGE_SLOTS) > 0:
                needed[slot] = needed[items] = True
        idle = np.flatnonzero(table.in_use() & ~needed)
        idle = idle[np.argsort(table.kind[idle], kind="stable")]  # Pages first: none may outlive its items.
        count = max(_SWEEP_SLOTS, int(np.count_nonzero(table.kind[idle] == PAGE)))
        table.free(idle[:count])
        self._sweep_at = 0 if len(idle) > count else len(table.slots) * 5 // 4 + _IDLE_SLOTS // 2
        return len(idle) > count

    def release(self) -> None:
        """Let go of everything for good, though the game may keep its windows around."""
        self.table.clear()
        self.memory.held_bytes = 0
        for lane in self.lanes:
            lane.reconsider()

    def _stale_windows(self) -> list[Lane]:
        return [lane for lane in self._stale_lanes if lane.role is not Role.AHEAD]

    def _reclaim(self, lane: Lane) -> None:
        table, was_wanted, was_kept = self.table, lane.wanted, lane.kept
        lane.choose()
        table.wants[lane.wanted] += 1
        table.keeps[lane.kept] += 1
        table.wants[was_wanted] -= 1
        table.keeps[was_kept] -= 1
        self._clock += 1
        table.last_wanted[was_wanted] = self._clock
        self._leave(was_kept if len(was_kept) else was_wanted)
        self._ration_due = True
        if len(lane.candidates.slots):
            self.lanes[lane] = None
            self._wake([lane])
        else:
            self.lanes.pop(lane, None)
            self.busy.pop(lane, None)

    def _leave(self, slots: Array) -> None:
        table = self.table
        slots = slots[table.keeps[slots] == 0]
        self.leaving.extend(slots[(table.told[slots] != NOTHING) | (table.stage[slots] == BROKEN)].tolist())

    def _wake(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            self.busy[lane] = None
            self.to_read.add([lane])
            self.to_decode.add([lane])
        self.news = self.has_arrivals = True
