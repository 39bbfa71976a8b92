"""Replacing what the game already holds. Rule 7 of the event contract is kept here."""

import numpy as np

from streamer.model.grid import Array
from streamer.planning.handover import Handover
from streamer.planning.plan import Plan
from streamer.planning.table import LOADED


class Changes:
    def __init__(self, plan: Plan, handover: Handover) -> None:
        self._table = plan.table
        self._handover = handover
        self._nodes: dict[int, None] = {}

    def notice_asset(self, slot: int) -> None:
        """It has recovered, so the nodes that were loaded without it change."""
        table = self._table
        self._nodes |= dict.fromkeys(np.flatnonzero((table.asset == slot) & (table.told == LOADED)).tolist())

    def has_one(self) -> bool:
        table = self._table
        while self._nodes:
            node = next(iter(self._nodes))
            asset = table.asset[node]
            if table.told[node] == table.told[asset] == LOADED and table.shown_asset[node] != asset:
                return True
            del self._nodes[node]
        return False

    def send_one(self) -> None:
        """A node and its loaded descendants, out from the leaves and back in from the root."""
        handover, family = self._handover, self._family(next(iter(self._nodes)))
        events = handover.unloads(family[::-1], replaced=True)
        handover.count_users(family, -1)
        handover.mark_loaded(family)
        handover.send_whole(events + handover.loads(family))

    def _family(self, slot: int) -> Array:
        table, generations = self._table, [np.array([slot])]
        while table.users[generations[-1]].any():
            generations.append(np.flatnonzero(np.isin(table.shown_parent, generations[-1]) & (table.told == LOADED)))
        return np.concatenate(generations)
