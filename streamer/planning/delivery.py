"""What the game may be told next. Rules 1, 4 and 7 of the event contract are kept here."""

from collections import deque
from typing import Any

import numpy as np

from streamer.errors import LimitError
from streamer.model.events import (
    AssetLoaded,
    AssetUnloaded,
    ChunkLoaded,
    ChunkUnloaded,
    Event,
    LoadFailed,
    NodeLoaded,
    NodeUnloaded,
)
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, SceneKey
from streamer.planning.lane import Lane, Role
from streamer.planning.plan import Plan
from streamer.planning.requests import HoldKey, PageKey, SurveyKey
from streamer.planning.rota import Rota
from streamer.planning.table import (
    ABSENT,
    ASSET,
    BROKEN,
    CHUNK,
    FAILING,
    FAILURE,
    LOADED,
    NODE,
    NOTHING,
    READY,
    RESTING,
)
from streamer.planning.view import View

_DUE_AT_A_TIME = 64


class Delivery:
    def __init__(self, plan: Plan) -> None:
        self.views: dict[View, None] = {}
        self._plan = plan
        self._table = plan.table
        self._view_of: dict[Lane, View] = {}
        self._rota = Rota()
        self._unloads_first = False
        self._short: dict[View, None] = {}
        self._bare: set[int] = set()
        """Loaded nodes whose asset had failed."""
        self._changes: deque[int] = deque()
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
        return [*failures.values(), view.shortfall] if view.shortfall else [*failures.values()]

    def has_event(self) -> bool:
        self._plan.refresh()
        return bool(self._next_change() or self._next_lane() or self._has_leaver() or self._next_short())

    def prepare(self) -> None:
        """Search for what is due ahead of time, so that `take` has less to do on the game's thread."""
        self._admit_arrivals()
        for lane in self._rota.in_order():
            if not lane.due:
                self._search(lane)

    def take(self) -> list[Event]:
        """The next event, or all the events of one change. Empty if nothing is due."""
        plan = self._plan
        if plan.is_urgent or plan.memory.is_tight:
            plan.refresh(())
        if self._changes and self._next_change():
            return self._replace(self._changes.popleft())
        # Unloads and loads take turns: the first free memory, but after a teleport the ground cannot wait for them.
        self._unloads_first = not self._unloads_first
        if self._unloads_first and plan.leaving and self._has_leaver():
            return [self._unload(plan.leaving.popleft())]
        if (lane := self._next_lane()) is not None:
            self._rota.served(lane)
            return [self._announce(lane.due.pop(), lane)]
        if self._has_leaver():
            return [self._unload(plan.leaving.popleft())]
        if (view := self._next_short()) is not None:
            return [self._report_shortfall(view)]
        self._drop_abandoned()
        plan.news = False
        return []

    def _next_lane(self) -> Lane | None:
        """The lane whose turn it is, with a deliverable item at the end of its `due`."""
        self._admit_arrivals()
        while (lane := self._rota.first()) is not None:
            while lane.due:
                if self._is_due(lane.due[-1]):
                    return lane
                lane.due.pop()
            if lane.may_have_more or self._plan.memory.is_tight:
                self._search(lane)
            else:
                self._rota.discard(lane)
        return None

    def _admit_arrivals(self) -> None:
        if self._plan.has_arrivals:
            self._plan.has_arrivals = False
            self._rota.add(self._plan.busy)
            for lane in self._plan.busy:
                lane.may_have_more = True

    def _search(self, lane: Lane) -> None:
        lane.due = [] if lane.role is Role.AHEAD else self._find_due(lane)
        if not lane.due:
            self._rota.discard(lane)
            self._review(lane)

    def _find_due(self, lane: Lane) -> list[int]:
        table = self._table
        slots = lane.wanted[table.told[lane.wanted] != LOADED]
        stage = table.stage[slots]
        due = ((stage == FAILING) | (stage == BROKEN)) & (table.told[slots] == NOTHING)
        if lane.role is Role.DELIVER:
            due |= stage == READY
        slots = slots[due & ~table.refused[slots]]
        supported = (table.told[table.parent[slots]] == LOADED) & (table.told[table.asset[slots]] != NOTHING)
        # A few at a time, so that what has become due since, a near child say, need not wait for all that is far.
        nearest: list[int] = slots[supported][: max(_DUE_AT_A_TIME, len(lane.wanted) // 16)][::-1].tolist()
        lane.may_have_more = len(nearest) < len(slots)
        return nearest

    def _is_due(self, slot: int) -> bool:
        """Another lane may have delivered it since it was found."""
        stage, told = self._table.stage.item(slot), self._table.told.item(slot)
        return bool(told != LOADED if stage == READY else told == NOTHING and stage in (FAILING, BROKEN))

    def _review(self, lane: Lane) -> None:
        if lane.is_finished():
            self._plan.busy.pop(lane, None)
        if (view := self._view_of.get(lane)) is not None and (self._plan.memory.is_tight or view.shortfall):
            self._short[view] = None

    def _announce(self, slot: int, lane: Lane) -> Event:
        table = self._table
        table.version += 1
        if table.stage.item(slot) != READY:
            table.told[slot] = FAILURE
            key = self._view_of[lane].owner if lane.is_download else _public(table.keys[slot])
            failed = LoadFailed(key, table.errors[slot], bool(table.stage[slot] == FAILING))
            self._reports[slot] = failed
            return failed
        if slot in table.errors:
            self._clear_failure(slot)
            self._changes.extend(node for node in self._bare if table.asset[node] == slot)
        table.told[slot] = LOADED
        if table.kind.item(slot) == NODE:
            table.users[table.parent.item(slot)] += 1
            table.users[table.asset.item(slot)] += 1
        return self._loaded(slot)

    def _loaded(self, slot: int) -> Event:
        table = self._table
        key, kind = table.keys[slot], table.kind.item(slot)
        if kind == CHUNK:
            return ChunkLoaded(key, table.contents[slot], table.values[slot])
        if kind == ASSET:
            return AssetLoaded(key, table.values[slot])
        if table.contents[slot] is None and (home := table.homes[slot]) is not None:
            table.contents[slot] = home.node(key, table.row.item(slot))
        if table.told.item(table.asset.item(slot)) != LOADED:
            self._bare.add(slot)
        return NodeLoaded(key, table.contents[slot], *self._asset_of(slot))

    def _unloaded(self, slot: int, *, replaced: bool) -> Event:
        table = self._table
        key, kind = table.keys[slot], table.kind.item(slot)
        if kind == CHUNK:
            return ChunkUnloaded(key, table.contents[slot], table.values[slot], replaced)
        if kind == ASSET:
            return AssetUnloaded(key, table.values[slot], replaced)
        event = NodeUnloaded(key, table.contents[slot], *self._asset_of(slot), replaced)
        self._bare.discard(slot)
        return event

    def _asset_of(self, node: int) -> tuple[Any, AssetKey | None]:
        asset = 0 if node in self._bare else self._table.asset.item(node)
        return self._table.values[asset], self._table.keys[asset]

    def _has_leaver(self) -> bool:
        """Whether the first of `leaving` is to be unloaded, after settling those before it that are not."""
        table, leaving = self._table, self._plan.leaving
        while leaving:
            slot = leaving[0]
            # One that is still in use comes back when its last user goes.
            if not table.users.item(slot) and (not table.keeps.item(slot) or table.refused.item(slot)):
                if table.told.item(slot) == LOADED:
                    return True
                if slot in table.errors and not table.wants[slot]:  # A later visit tries afresh.
                    self._clear_failure(slot)
                    table.told[slot] = NOTHING
                    if table.stage[slot] in (RESTING, FAILING, BROKEN):
                        table.stage[slot] = ABSENT
            leaving.popleft()
        return False

    def _unload(self, slot: int) -> Event:
        table = self._table
        table.told[slot] = NOTHING
        if table.kind.item(slot) == NODE:
            for used in (table.asset.item(slot), table.parent.item(slot)):
                table.users[used] -= 1
                if used and not table.users.item(used):
                    self._plan.leaving.appendleft(used)
        return self._unloaded(slot, replaced=False)

    def _clear_failure(self, slot: int) -> None:
        self._table.forget_failure(slot)
        self._reports.pop(slot, None)

    def _next_change(self) -> bool:
        table, changes = self._table, self._changes
        while changes and not (changes[0] in self._bare and table.told[table.asset[changes[0]]] == LOADED):
            changes.popleft()
        return bool(changes)

    def _replace(self, slot: int) -> list[Event]:
        """A node and its loaded descendants, out from the leaves and back in from the root."""
        table = self._table
        family, generation = [slot], np.array([slot])
        while table.users[generation].any():
            generation = np.flatnonzero(np.isin(table.parent, generation) & (table.told == LOADED))
            family += generation.tolist()
        return [self._unloaded(each, replaced=True) for each in reversed(family)] + list(map(self._loaded, family))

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
