"""Events on their way to the game.

Whatever is done for each event is done inside the game's frame. So events are *lent* in runs, if possible ahead of time
by a background thread, and the game's thread only takes them from `unsent`, with no lock. `commit` later writes what it
has taken into the table. `recall` takes back the rest, for when the game has changed its mind.
"""

from collections import deque

import numpy as np

from streamer.model.events import (
    AssetLoaded,
    AssetUnloaded,
    ChunkLoaded,
    ChunkUnloaded,
    Event,
    NodeLoaded,
    NodeUnloaded,
)
from streamer.model.grid import Array
from streamer.planning.plan import Plan
from streamer.planning.table import CHUNK, COMING, GOING, LOADED, NO_SLOTS, NODE, NOTHING


class Handover:
    def __init__(self, plan: Plan) -> None:
        self.unsent: deque[Event] = deque()
        self.is_whole = False
        """Whether `unsent` is one change, which can be neither cut short nor taken back."""
        self._plan = plan
        self._table = plan.table
        self._runs: deque[Array] = deque()
        self._lent = 0

    def is_under_way(self) -> bool:
        return bool(self._lent)

    def send_whole(self, events: list[Event]) -> None:
        self.unsent += events
        self.is_whole = True
        self._table.version += 1

    def send_loads(self, slots: Array) -> None:
        self.mark_loaded(slots)  # Now, so that none of them is evicted.
        self._lend(slots, COMING, self.loads(slots))

    def send_unloads(self, slots: Array) -> None:
        self._lend(slots, GOING, self.unloads(slots, replaced=False))

    def commit(self) -> None:
        """From any thread."""
        taken = self._lent - len(self.unsent) if self._lent else 0
        while taken:
            run = self._runs.popleft()
            if len(run) > taken:
                self._runs.appendleft(run[taken:])
            self._conclude(run := run[:taken])
            taken, self._lent = taken - len(run), self._lent - len(run)

    def recall(self) -> None:
        """From the game's thread."""
        self.commit()
        table, plan = self._table, self._plan
        if self._lent:
            self.unsent.clear()
            for lane in plan.busy:
                lane.due = NO_SLOTS
            plan.notice_arrival()
        while self._runs:
            run = self._runs.pop()
            if table.lent[run[0]] == COMING:
                table.told[run] = NOTHING
                self.count_users(run, -1)
            else:
                plan.leaving.extendleft(run[::-1].tolist())
            table.lent[run], self._lent = 0, 0

    def close(self) -> None:
        self._runs.clear()
        self.unsent.clear()
        self._lent = 0

    def mark_loaded(self, slots: Array) -> None:
        table = self._table
        table.told[slots] = LOADED
        if len(nodes := slots[table.kind[slots] == NODE]):
            for slot in nodes[table.outdated[nodes]].tolist() if table.has_versions else ():
                table.contents[slot], table.outdated[slot] = None, False
            assets = table.asset[nodes]
            table.shown_parent[nodes] = table.parent[nodes]
            table.shown_asset[nodes] = np.where(table.told[assets] == LOADED, assets, 0)
            self.count_users(nodes, 1)
            self._make_nodes(nodes)

    def count_users(self, slots: Array, step: int) -> None:
        table = self._table
        used = np.concatenate([table.shown_asset[slots], table.shown_parent[slots]])
        if len(used := used[used > 0]):
            np.add.at(table.users, used, np.int32(step))
            if step < 0:  # What was only staying for its users can go now.
                idle = used[(table.users[used] == 0) & ((table.keeps[used] == 0) | table.refused[used])]
                self._plan.leaving.extendleft(set(idle.tolist()))

    def _make_nodes(self, slots: Array) -> None:
        keys, contents, homes = self._table.keys, self._table.contents, self._table.homes
        for slot, row in zip(slots.tolist(), self._table.row[slots].tolist(), strict=True):
            if contents[slot] is None and (home := homes[slot]) is not None:
                contents[slot] = home.node(keys[slot], row)

    def loads(self, slots: Array) -> list[Event]:
        keys, contents, values = self._table.labels, self._table.contents, self._table.values
        return [
            NodeLoaded(keys[slot], contents[slot], values[asset], keys[asset])
            if kind == NODE
            else ChunkLoaded(keys[slot], contents[slot], values[slot])
            if kind == CHUNK
            else AssetLoaded(keys[slot], values[slot])
            for slot, kind, asset in self._rows(slots)
        ]

    def unloads(self, slots: Array, *, replaced: bool) -> list[Event]:
        keys, contents, values = self._table.labels, self._table.contents, self._table.values
        return [
            NodeUnloaded(keys[slot], contents[slot], values[asset], keys[asset], replaced)
            if kind == NODE
            else ChunkUnloaded(keys[slot], contents[slot], values[slot], replaced)
            if kind == CHUNK
            else AssetUnloaded(keys[slot], values[slot], replaced)
            for slot, kind, asset in self._rows(slots)
        ]

    def _rows(self, slots: Array) -> "zip[tuple[int, int, int]]":
        table = self._table
        return zip(slots.tolist(), table.kind[slots].tolist(), table.shown_asset[slots].tolist(), strict=True)

    def _lend(self, slots: Array, way: int, events: list[Event]) -> None:
        self._table.lent[slots] = way
        self._runs.append(slots)
        self.is_whole, self._lent = False, self._lent + len(events)
        self.unsent += events

    def _conclude(self, slots: Array) -> None:
        table, plan = self._table, self._plan
        way, table.lent[slots] = table.lent[slots[0]], 0
        if way == COMING:
            plan.leaving += slots[(table.keeps[slots] == 0) | table.refused[slots]].tolist()
        else:
            table.told[slots] = NOTHING
            self.count_users(slots, -1)
            if len(useless := slots[table.outdated[slots]]):
                plan.memory.drop(useless)
        table.version += 1
        plan.news = True
        plan.has_arrivals |= bool(way == COMING or table.wants[slots].any())
