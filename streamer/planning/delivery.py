"""What the game may be told next. Rules 1 and 4 of the event contract are kept here."""

import itertools
from typing import Any

import numpy as np

from streamer.errors import LimitError
from streamer.model.events import LoadFailed
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, SceneKey
from streamer.planning.changes import Changes
from streamer.planning.handover import Handover
from streamer.planning.lane import Lane, Role
from streamer.planning.plan import Plan
from streamer.planning.requests import HoldKey, PageKey, SurveyKey
from streamer.planning.rota import Rota
from streamer.planning.table import (
    ABSENT,
    BROKEN,
    FAILING,
    FAILURE,
    GOING,
    LOADED,
    NO_SLOTS,
    NOTHING,
    READY,
    RESTING,
    SILENT,
)
from streamer.planning.view import View

_DUE_AT_A_TIME, _LENT_AHEAD = 256, 96
_RUN_EVENTS, _RUN_LANES = 96, 4


class Delivery:
    def __init__(self, plan: Plan) -> None:
        self.views: dict[View, None] = {}
        self.handover = Handover(plan)
        self.changes = Changes(plan, self.handover)
        self._plan = plan
        self._table = plan.table
        self._view_of: dict[Lane, View] = {}
        self._rota = Rota()
        self._unloads_first = False
        self._short: dict[View, None] = {}
        self._abandoned: list[Array] = []
        self._reports: dict[int, LoadFailed] = {}

    def add(self, view: View) -> None:
        self.views[view] = None
        self._view_of.update(dict.fromkeys(view.lanes, view))

    def remove(self, view: View) -> None:
        del self.views[view]
        self._short.pop(view, None)
        for lane in view.lanes:
            del self._view_of[lane]
            if lane.role is Role.DELIVER:
                self._abandoned.append(lane.wanted[self._table.told[lane.wanted] != LOADED])
        view.close()

    def failures(self, view: View) -> list[LoadFailed]:
        view.is_ready()
        table = self._table
        failures: dict[int, LoadFailed] = {}
        for lane in view.lanes:
            failed = lane.wanted[table.told[lane.wanted] == FAILURE]
            failed = failed[~table.refused[failed]]  # No second attempt will come, and the shortfall covers them.
            if lane.role is Role.PRELOAD:  # No Loaded will come to clear them.
                failed = failed[table.stage[failed] != READY]
            failures |= {slot: self._reports[slot] for slot in failed.tolist()}
        for key, failure in self.changes.failures.items():
            slot = table.slots.get(key, -1)
            if any(slot in lane.wanted for lane in view.lanes) and table.stage[slot] in (READY, SILENT):
                failures[slot] = failure
        distinct = {id(failure): failure for failure in failures.values()}
        return [*distinct.values(), *filter(None, [view.shortfall])]

    def catch_up(self) -> None:
        """For the game's thread: plan the steps that were put off, and have `take` find the next events itself."""
        self.handover.commit()
        self._plan.refresh_windows()
        self._plan.is_calm = False

    def has_event(self) -> bool:
        """For the game's thread."""
        self.catch_up()
        is_due = self.handover.unsent or self.changes.has_one() or self._next_lane()
        return bool(is_due or self._has_leaver() or self._next_short())

    def is_routine(self) -> bool:
        """Whether there is nothing that only `take` can deliver. It needs no lock."""
        return not (self._plan.is_urgent or self._plan.memory.is_tight or self._short or self.changes.may_have_one())

    def prepare(self) -> bool:
        """Lend a run ahead of time, so that the game's thread need not. Returns whether to call again."""
        handover = self.handover
        handover.commit()
        if (
            (self._plan.hurry and not self._plan.is_calm)
            or not self.is_routine()
            or len(handover.unsent) > (0 if handover.is_whole else _LENT_AHEAD)
        ):
            return False
        if self._send_run(_RUN_EVENTS, plain_only=True):
            return True
        if self._plan.is_calm and not handover.is_under_way():
            self._rest()
        return False

    def take(self, *, has_time: bool = False) -> None:
        """For the game's thread, once `handover.unsent` is empty: refill it, unless nothing is due."""
        plan, handover = self._plan, self.handover
        handover.commit()
        if plan.is_urgent or plan.memory.is_tight:
            plan.refresh(())
        if self.changes.has_one():
            self.changes.send_one()
        elif not self._send_run(_DUE_AT_A_TIME if has_time else _RUN_EVENTS, plain_only=False):
            if (view := self._next_short()) is not None:
                handover.send_whole([self._report_shortfall(view)])
            else:
                self._rest()

    def _send_run(self, most: int, *, plain_only: bool) -> bool:
        # Unloads and loads take turns: the first free memory, but after a teleport the ground cannot wait for them.
        self._unloads_first = not self._unloads_first
        if not (self._unloads_first and self._has_leaver()) and (lane := self._next_lane()) is not None:
            if plain_only and lane.due.item(0) in self._table.errors:
                self._plan.is_calm = False
                return False
            self._announce(lane, most)
        elif self._has_leaver():
            self.handover.send_unloads(self._leavers(most))
        else:
            return False
        return True

    def _rest(self) -> None:
        self._drop_abandoned()
        self._plan.news, self._plan.is_calm = False, True

    def _next_lane(self) -> Lane | None:
        """The lane whose turn it is. All of its `due` can be delivered."""
        self._admit_arrivals()
        while (lane := self._rota.first()) is not None and not self._has_due(lane):
            pass
        return lane

    def _has_due(self, lane: Lane) -> bool:
        """If not, it leaves the rota."""
        if len(lane.due):  # Some may have been delivered since they were found.
            lane.due = lane.due[self._are_due(lane, lane.due)]
        if not len(lane.due):
            self._search(lane)
        return bool(len(lane.due))

    def _admit_arrivals(self) -> None:
        if self._plan.has_arrivals:
            self._plan.has_arrivals = False
            self._rota.add(self._plan.busy)

    def _search(self, lane: Lane) -> None:
        lane.due = NO_SLOTS if lane.role is Role.AHEAD else self._find_due(lane)
        if not len(lane.due):
            self._rota.discard(lane)
            self._review(lane)

    def _find_due(self, lane: Lane) -> Array:
        table = self._table
        slots = lane.wanted[table.told[lane.wanted] != LOADED]
        slots = slots[self._are_due(lane, slots) & ~table.refused[slots]]
        if lane.is_download:
            return self._first_failure(lane, slots)
        supported = (table.told[table.parent[slots]] == LOADED) & (table.told[table.asset[slots]] != NOTHING)
        if self.handover.is_under_way():
            supported &= (table.lent[table.parent[slots]] != GOING) & (table.lent[table.asset[slots]] != GOING)
        # A few at a time, so that what has become due since, a near child say, need not wait for all that is far.
        nearest: Array = slots[supported][: max(_DUE_AT_A_TIME, len(lane.wanted) // 16)]
        return nearest

    def _first_failure(self, download: Lane, failed: Array) -> Array:
        """A download is one item to the game, however many of its parcels an outage stops."""
        table = self._table
        reported = download.wanted[table.told[download.wanted] == FAILURE]
        if not (len(failed) and len(reported)):
            return failed[:1]
        table.told[failed] = FAILURE
        table.version += 1
        self._reports |= dict.fromkeys(failed.tolist(), self._reports[reported.item(0)])
        return NO_SLOTS

    def _are_due(self, lane: Lane, slots: Array) -> Mask:
        stage, told = self._table.stage[slots], self._table.told[slots]
        due: Mask = (stage == READY) & (told != LOADED) if lane.role is Role.DELIVER else np.zeros(len(slots), bool)
        if self._table.errors:
            due |= ((stage == FAILING) | (stage == BROKEN)) & (told == NOTHING)
        return due

    def _review(self, lane: Lane) -> None:
        if lane.is_finished():
            self._plan.busy.pop(lane, None)
        if (view := self._view_of.get(lane)) is not None and (self._plan.memory.is_tight or view.shortfall):
            self._short[view] = None

    def _announce(self, lane: Lane, most: int) -> None:
        """Equal lanes take turns within a run. What it does not reach stays in their `due`."""
        table, lanes = self._table, [lane, *filter(self._has_due, self._rota.equals(_RUN_LANES)[1:])]
        dues = [each.due[: most // len(lanes)].tolist() for each in lanes]
        run = list(dict.fromkeys(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*dues)))))
        if table.errors:  # A failure, or a recovery from one, goes alone.
            run = run[: next((max(place, 1) for place, slot in enumerate(run) if slot in table.errors), None)]
        slots, first = np.array(run), run[0]
        self._rota.served(lane)
        if first not in table.errors:
            self.handover.send_loads(slots)
        elif table.stage[first] == READY:
            self._clear_failure(first)
            self.changes.notice_asset(first)
            self.handover.mark_loaded(slots)
            self.handover.send_whole(self.handover.loads(slots))
        else:
            key = self._view_of[lane].owner if lane.is_download else _public(table.labels[first])
            table.told[first] = FAILURE
            self._reports[first] = LoadFailed(key, table.errors[first], bool(table.stage[first] == FAILING))
            self.handover.send_whole([self._reports[first]])

    def _leavers(self, most: int) -> Array:
        """The first of `leaving`, and those right behind it that can go too."""
        table, leaving = self._table, self._plan.leaving
        slots = np.array(list(dict.fromkeys([leaving.popleft() for _ in range(min(len(leaving), most))])))
        is_free = (table.users[slots] == 0) & ((table.keeps[slots] == 0) | table.refused[slots])
        is_free &= table.lent[slots] == 0
        is_loaded = table.told[slots] == LOADED
        leaving.extendleft(slots[is_free & ~is_loaded].tolist())
        going: Array = slots[is_free & is_loaded]
        return going

    def _has_leaver(self) -> bool:
        """Whether the first of `leaving` is to be unloaded, after settling those before it that are not."""
        table, leaving = self._table, self._plan.leaving
        while leaving:
            slot = leaving[0]
            # One that is still in use, or lent, comes back when it no longer is.
            if not (table.users.item(slot) or table.lent.item(slot)) and (
                not table.keeps.item(slot) or table.refused.item(slot)
            ):
                if table.told.item(slot) == LOADED:
                    return True
                if slot in table.errors and not table.wants[slot]:  # A later visit tries afresh.
                    self._clear_failure(slot)
                    table.told[slot] = NOTHING
                    if table.stage[slot] in (RESTING, FAILING, BROKEN):
                        table.stage[slot] = ABSENT
            leaving.popleft()
        return False

    def _clear_failure(self, slot: int) -> None:
        self._table.forget_failure(slot)
        self._reports.pop(slot, None)

    def _next_short(self) -> View | None:
        """A view that has all it is going to get, and has not yet been told why."""
        while self._short:
            view = next(iter(self._short))
            if not view.is_ready() and view.is_settled():
                return view
            del self._short[view]
        return None

    def _report_shortfall(self, view: View) -> LoadFailed:
        table = self._table
        refused = np.unique(np.concatenate([lane.wanted[table.refused[lane.wanted]] for lane in view.lanes]))
        error = LimitError(
            f"{view.owner} does not fit in memory_limit_bytes={self._plan.memory.limit_bytes:,}: {len(refused):,} "
            f"items of at least {table.size[refused].sum():,} bytes are left out; raise the limit or ask for less"
        )
        view.shortfall = LoadFailed(view.owner, error, True)
        return view.shortfall

    def _drop_abandoned(self) -> None:
        """What a closed window never collected is not worth caching. By now another could have claimed it."""
        memory = self._plan.memory
        while self._abandoned:
            slots = self._abandoned.pop()
            memory.drop(slots[memory.is_droppable(slots) & (self._table.wants[slots] == 0)])


def _public(key: Any) -> Any:
    if isinstance(key, HoldKey):
        return AssetKey(key.path)
    return SceneKey(key.channel) if isinstance(key, SurveyKey | PageKey) else key
