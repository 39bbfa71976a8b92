"""Telling each window how far it has come, and why it is no further."""

import logging
import math
import operator

import numpy as np

from streamer.core import stages
from streamer.core.backlog import ITEMS_PER_PAGE, Backlog
from streamer.core.failures import Failures
from streamer.core.items import NODE, PAGE, Items
from streamer.core.lanes import AHEAD, ALL_GROUND, DELIVER, DOWNLOAD, Lane
from streamer.core.memory import Memory
from streamer.core.messages import UNLOADS, Failure, Readiness, Run, Status
from streamer.core.outbox import Outbox
from streamer.core.selection import Selection
from streamer.core.views import View, WindowView
from streamer.errors import LimitError, StreamerError
from streamer.model import footprints
from streamer.model.footprints import EVERYWHERE, NOWHERE
from streamer.model.grid import Array

# What a row of the backlog waits for. Its window can be ready with those from _OFFERED on.
_PAGE, _READING, _DECODING, _MEMORY, _RETRY, _DEPENDENCY, _POLL, _OFFERED, _REFUSED, _FAILED, _NOTHING = range(11)
_NAMES = "reading", "reading", "decoding", "memory", "retry", None, "poll", "poll", "memory"
_WORK_LEFT = ITEMS_PER_PAGE, 1, 0.75, 1, 1, 0.5, 0.5, 0.5, 0, 0, 0
_NO_COUNTS = (0,) * len(_WORK_LEFT)
_BY_STAGE = np.array([_READING, _READING, _DECODING, _DECODING, _POLL, _POLL, _RETRY, _POLL, _POLL], np.intp)

_log = logging.getLogger("streamer")


class Statuses:
    def __init__(
        self, items: Items, selection: Selection, backlog: Backlog, memory: Memory, failures: Failures, outbox: Outbox
    ) -> None:
        self.is_settled = True
        """Whether no window waits for anything."""
        self._items, self._selection, self._backlog = items, selection, backlog
        self._memory, self._failures, self._outbox = memory, failures, outbox
        self._counts = np.zeros((0, _NOTHING + 1), np.intp)
        """By lane and reason."""
        self._reasons = self._by_lane = self._starts = np.empty(0, np.intp)

    def update(self, views: dict[int, View], due: set[int]) -> dict[int, Status]:
        """For the views that are `due`, and those whose counts have changed."""
        lanes, backlog = self._selection.lanes, self._backlog
        self._reasons = self._find_reasons()
        before, width = self._counts, _NOTHING + 1
        counts = np.bincount(backlog.lanes * width + self._reasons, minlength=len(lanes) * width).reshape(-1, width)
        counts[:, _NOTHING], self._counts = 0, counts
        if len(before) != len(counts):
            before = np.concatenate([before, np.zeros((len(counts) - len(before), width), np.intp)])
        others = np.concatenate([np.flatnonzero(counts != before) // width, backlog.lanes[self._reasons == _FAILED]])
        self.is_settled = not (self._reasons < _REFUSED).any()
        due = due | {lane.view for number in set(others.tolist()) if (lane := lanes[number])}
        if due:
            self._by_lane = backlog.lanes.argsort(kind="stable")
            self._starts = backlog.lanes[self._by_lane].searchsorted(np.arange(len(lanes) + 1))
        statuses = {number: self._status(views[number]) for number in sorted(due) if number in views}
        return {number: status for number, status in statuses.items() if isinstance(views[number], WindowView)}

    def _find_reasons(self) -> Array:
        items, backlog, slots = self._items, self._backlog, self._backlog.slots
        stage, kind, offered, roles = items.stage[slots], items.kind[slots], items.offered[slots], backlog.roles()
        reasons: Array = _BY_STAGE[stage]
        reasons[(kind == PAGE) & (reasons == _READING)] = _PAGE
        if self._memory.is_starved:
            reasons[(items.held[slots] < items.size[slots]) & (stage <= stages.READY)] = _MEMORY
        reasons[
            (kind == NODE) & (stage == stages.READY) & (items.shown[items.asset[slots]] == 0) & (items.asset[slots] > 0)
        ] = _DEPENDENCY
        reasons[(items.shown[slots] > 0) & (offered != UNLOADS) & (roles == DELIVER)] = _NOTHING
        is_told = (items.reported[slots] > 0) | ((stage >= stages.FAILING) & (roles == DOWNLOAD))
        if items.errors:
            is_told |= (items.attempts[slots] > 4) & (roles == DOWNLOAD)
        reasons[(offered > 0) & ((roles == DELIVER) | is_told)] = _OFFERED
        reasons[items.is_refused[slots]] = _REFUSED
        reasons[~backlog.is_awaited] = _NOTHING
        # A refused item has no second attempt coming, and the shortfall covers it.
        reasons[is_told & (reasons != _OFFERED) & ~items.is_refused[slots] & (items.wants[slots] > 0)] = _FAILED
        reasons[roles == AHEAD] = _NOTHING
        return reasons

    def _status(self, view: View) -> Status:
        listed: list[int] = list(
            map(sum, zip(_NO_COUNTS, *(self._counts[a.number].tolist() for a in view.lanes), strict=True))
        )
        is_complete = not any(listed[:_OFFERED])
        for lane in view.lanes:
            lane.is_settled = is_complete
        is_short = bool(listed[_REFUSED]) or any(lane.is_clipped for lane in view.lanes)
        awaited: list[int] = []
        failures: list[int] = []
        if listed[_OFFERED] or listed[_FAILED] or view.failures or is_short:
            awaited, failures = self._tickets(view, is_complete=is_complete, is_short=is_short)
        waiting_for: dict[str, int] = {}
        for name, count in zip(_NAMES, listed, strict=False):
            if name and count:
                waiting_for[name] = waiting_for.get(name, 0) + count
        left, total = (
            sum(map(operator.mul, listed, _WORK_LEFT)),
            sum(self._backlog.totals.get(each.number, 0) for each in view.lanes),
        )
        readiness = self._readiness(view, awaited, has_gaps=bool(failures)) if is_complete else None
        cover = _cover(view) if self._selection.roots else None
        return Status(view.serial, readiness, float(1 - left / max(total, left, 1)), waiting_for, failures, cover)

    def _tickets(self, view: View, *, is_complete: bool, is_short: bool) -> tuple[list[int], list[int]]:
        """Those that it must take to be ready, and those of its failures. It is told of its own failures here."""
        items, backlog = self._items, self._backlog
        rows = np.concatenate([self._by_lane[self._starts[a.number] : self._starts[a.number + 1]] for a in view.lanes])
        slots, reasons = backlog.slots[rows], self._reasons[rows]
        offered = slots[reasons == _OFFERED]
        awaited = np.where(items.shown[offered] > 0, items.shown[offered], items.reported[offered]).tolist()
        if not (items.errors or view.failures or is_short):
            return awaited, []
        failed = slots[(reasons == _FAILED) | (reasons == _OFFERED)]
        failures = items.reported[failed][items.reported[failed] > 0].tolist()
        parcels = slots[(reasons == _FAILED) & (self._selection.roles[backlog.lanes[rows]] == DOWNLOAD)]
        if len(parcels):  # A download is one item to the game, however many of its parcels an outage stops.
            self._fail(view, "download", items.errors[parcels.item(0)], bool(items.stage[parcels[0]] != stages.BROKEN))
        else:
            self._failures.recovered += filter(None, [view.failures.pop("download", 0)])
        if is_complete and is_short:
            self._fail(view, "memory", self._shortfall(slots[reasons == _REFUSED]), True)
        elif is_complete:
            self._failures.recovered += filter(None, [view.failures.pop("memory", 0)])
        return [*awaited, *view.failures.values()], [*failures, *view.failures.values()]

    def _shortfall(self, refused: Array) -> LimitError:
        left_out = f"{len(refused):,} items of at least {self._items.size[refused].sum():,} bytes are left out"
        return LimitError(
            f"does not fit in memory_limit_bytes={self._memory.limit_bytes:,}: "
            f"{left_out if len(refused) else 'its far ground is left out'}; raise the limit or ask for less"
        )

    def _fail(self, view: View, cause: str, error: StreamerError, will_retry: bool) -> None:
        if cause not in view.failures:
            ticket, lane = self._items.new_ticket(), view.lanes[0]
            view.failures[cause], failures = ticket, {ticket: Failure(view.number, error, will_retry)}
            self._outbox.runs.append(
                Run(ticket, lane.number, [ticket], b"", view.number, lane.priority, failures=failures)
            )

    def _readiness(self, view: View, awaited: list[int], *, has_gaps: bool) -> Readiness:
        lanes = [lane for lane in view.lanes if lane.footprints]
        region = lanes[0].footprints[0].grown(min(lane.margin for lane in lanes)) if lanes else EVERYWHERE
        holes = b"".join([lane.branches.edge if lane.branches else self._backlog.holes[lane.number] for lane in lanes])
        if lanes and lanes[0].eye is not None:  # Nearly every step of an eye wants something new.
            region, holes = NOWHERE, b""
        grids = [lane for lane in view.lanes if lane.source.grid is not None and (has_gaps or lane.role != DELIVER)]
        return Readiness(awaited, region, holes, {lane.source.grid or "": self._gaps(lane) for lane in grids})

    def _gaps(self, lane: Lane) -> bytes:
        items, slots = self._items, lane.near
        if lane.is_clipped or not lane.footprints:
            return footprints.packed(ALL_GROUND)
        if lane.branches is not None:
            slots = lane.branches.slots[~lane.branches.is_split]
            return footprints.packed(
                items.boxes[:, slots[~items.is_unlisted[slots] & (items.stage[slots] != stages.EMPTY)]]
            )
        is_void = items.stage[slots] == np.where(items.kind[slots] == PAGE, stages.READY, stages.EMPTY)
        return footprints.packed(lane.boxes[:, lane.cell_of[~is_void]])


def _cover(view: View) -> Readiness | None:
    grids = [lane for lane in view.lanes if lane.source.grid is not None]
    if not grids or not all(lane.branches and lane.is_covered and lane.role == DELIVER for lane in grids):
        return None
    parts = [lane.branches for lane in grids if lane.branches]
    if math.isinf(grids[0].footprints[0].radius):
        return Readiness([], EVERYWHERE, b"", {})
    if not all(lane.is_whole for lane in grids):
        return Readiness([], NOWHERE, b"", {})
    region = min((part.region for part in parts), key=lambda region: region.radius)
    return Readiness([], region, b"".join(part.edge for part in parts), {})
