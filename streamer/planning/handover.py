"""Events on their way to the game.

Whatever is done for each event is done inside the game's frame. So events go out in runs: the table is updated once
for a run, and the game's thread takes from `unsent` with no lock. Before it does anything else with the plan it calls
`settle`, which takes back what it has not reached. So the plan never believes more than the game has been told.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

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
from streamer.planning.table import CHUNK, LOADED, NODE, NOTHING


class Handover:
    def __init__(self, plan: Plan) -> None:
        self.unsent: deque[Event] = deque()
        self.is_whole = False
        """Whether `unsent` is one change, which can be neither cut short nor taken back."""
        self._plan = plan
        self._table = plan.table
        self._finish: Callable[[int], None] | None = None
        self._count = 0

    def is_under_way(self) -> bool:
        return self._finish is not None

    def send_whole(self, events: list[Event]) -> None:
        self.unsent += events
        self.is_whole = True
        self._table.version += 1

    def send_loads(self, slots: Array) -> None:
        self.mark_loaded(slots)  # Now, so that none of them is evicted.
        self._send(self.loads(slots), partial(self._finish_loads, slots))

    def send_unloads(self, slots: Array) -> None:
        self._send(self.unloads(slots, replaced=False), partial(self._finish_unloads, slots))

    def settle(self) -> None:
        if (finish := self._finish) is not None:
            sent, self._finish = self._count - len(self.unsent), None
            self.unsent.clear()
            finish(sent)
            self._table.version += 1

    def close(self) -> None:
        self._finish = None
        self.unsent.clear()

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
            self.make_nodes(nodes)

    def count_users(self, slots: Array, step: int) -> None:
        table = self._table
        used = np.concatenate([table.shown_asset[slots], table.shown_parent[slots]])
        if len(used := used[used > 0]):
            np.add.at(table.users, used, np.int32(step))
            if step < 0:  # What was only staying for its users can go now.
                idle = used[(table.users[used] == 0) & ((table.keeps[used] == 0) | table.refused[used])]
                self._plan.leaving.extendleft(set(idle.tolist()))

    def make_nodes(self, slots: Array, limit: int | None = None) -> bool:
        """Returns whether any were missing."""
        keys, contents, homes, rows = self._table.keys, self._table.contents, self._table.homes, self._table.row
        missing = [(slot, home) for slot in slots.tolist() if contents[slot] is None and (home := homes[slot])]
        for slot, home in missing[:limit]:
            contents[slot] = home.node(keys[slot], rows.item(slot))
        return bool(missing)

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

    def _send(self, events: list[Event], finish: Callable[[int], None]) -> None:
        self.unsent += events
        self.is_whole, self._finish, self._count = False, finish, len(events)

    def _finish_loads(self, slots: Array, sent: int) -> None:
        if len(rest := slots[sent:]):
            self._table.told[rest] = NOTHING
            self.count_users(rest, -1)

    def _finish_unloads(self, slots: Array, sent: int) -> None:
        table, gone = self._table, slots[:sent]
        self._plan.leaving.extendleft(slots[sent:][::-1].tolist())
        table.told[gone] = NOTHING
        self.count_users(gone, -1)
        if len(useless := gone[table.outdated[gone]]):
            self._plan.memory.drop(useless)
