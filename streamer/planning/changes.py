"""Replacing what the game already holds. Rule 7 of the event contract is kept here."""

from collections import deque
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.model.events import LoadFailed
from streamer.model.grid import Array
from streamer.planning.handover import Handover
from streamer.planning.plan import Plan
from streamer.planning.requests import Key
from streamer.planning.table import ASSET, LOADED, NODE, NOTHING, READY, SILENT, counted


class Replacement(Struct, frozen=True):
    """A chunk or an asset that was read again. A chunk with no `content` is gone."""

    key: Key
    content: Any = None
    value: Any = None
    size_bytes: int = 0


class Changes:
    def __init__(self, plan: Plan, handover: Handover) -> None:
        self.is_expected = False
        """Something is being read again, so the world has not settled."""
        self.waiting_bytes = 0
        self.failures: dict[Key, LoadFailed] = {}
        """Of reloads, each of which left the old value standing."""
        self._plan = plan
        self._table = plan.table
        self._handover = handover
        self._offers: deque[Replacement | LoadFailed] = deque()
        self._nodes: deque[int] = deque()
        self._held_up: list[int] = []
        """Nodes whose new parent or asset has not loaded yet."""
        self._held_up_at = -1

    def offer(self, replacement: Replacement) -> None:
        self._offers.append(replacement)
        self.waiting_bytes += replacement.size_bytes
        self._plan.news = True

    def has_offer_for(self, key: Key) -> bool:
        return any(offer.key == key for offer in self._offers)

    def fail(self, key: Key, failure: LoadFailed) -> None:
        if key not in self.failures or str(self.failures[key].error) != str(failure.error):
            self.failures[key] = failure
            self._offers.append(failure)
            self._plan.news = True

    def notice_asset(self, slot: int) -> None:
        """It has recovered or has a new revision, so its nodes change."""
        table = self._table
        self._nodes += np.flatnonzero((table.asset == slot) & (table.told == LOADED)).tolist()

    def is_one_coming(self) -> bool:
        """A chunk that was broken and has changed is read again like any other, though its window stays ready."""
        table = self._table
        broken = np.array(list(table.errors.keys() - table.attempts.keys()), np.intp)
        is_due = (table.wants[broken] > 0) & (table.keeps[broken] > 0) & ~table.refused[broken]
        return self.is_expected or bool((table.stage[broken[is_due]] < READY).any())

    def may_have_one(self) -> bool:
        return bool(self._offers or self._nodes or self._held_up or self._table.changed_nodes)

    def has_one(self) -> bool:
        return self._has_offer() or self._next_family() is not None

    def send_one(self) -> None:
        if not self._has_offer():
            return self._replace_nodes(self._next_family())
        offer = self._offers.popleft()
        if isinstance(offer, LoadFailed):
            return self._handover.send_whole([offer])
        self.waiting_bytes -= offer.size_bytes
        slot = self._table.slots[offer.key]
        (self._replace_asset if self._table.kind[slot] == ASSET else self._replace_chunk)(slot, offer)
        self._plan.memory.make_room(0)
        self._plan.notice_sizes()

    def close(self) -> None:
        self._offers.clear()

    def _has_offer(self) -> bool:
        while self._offers and isinstance(offer := self._offers[0], Replacement):
            slot = self._table.slots.get(offer.key, 0)
            if slot and self._table.told[slot] == LOADED:
                break
            self._offers.popleft()
            self.waiting_bytes -= offer.size_bytes
            self._plan.outdate(np.array([slot] if slot else [], np.intp))  # It was unloaded meanwhile.
        return bool(self._offers)

    def _replace_chunk(self, slot: int, new: Replacement) -> None:
        table, slots, remains = self._table, np.array([slot]), new.content is not None
        events = self._handover.unloads(slots, replaced=remains)
        self._plan.memory.resize(slot, counted(new.size_bytes) if remains else 0)
        table.contents[slot], table.values[slot] = new.content, new.value
        if not remains:
            table.told[slot], table.stage[slot] = NOTHING, SILENT
        self._handover.send_whole(events + self._handover.loads(slots) * remains)

    def _replace_asset(self, slot: int, new: Replacement) -> None:
        """The old revision moves to a slot that nobody wants, and so leaves with its last node."""
        former = self._table.retire(slot)
        self._plan.memory.resize(slot, counted(new.size_bytes))
        self._table.values[slot] = new.value
        self._plan.leaving.append(former)
        self.notice_asset(slot)
        self._handover.send_whole(self._handover.loads(np.array([slot])))

    def _next_family(self) -> Array | None:
        """A node that can change now, and its loaded descendants."""
        table = self._table
        if table.changed_nodes:
            self._nodes += table.changed_nodes
            table.changed_nodes = []
        if self._held_up and not self._nodes and self._held_up_at != table.version:
            held_up = np.unique(self._held_up)
            can_go = self._can_load(held_up) | (table.told[held_up] != LOADED) | (table.wants[held_up] == 0)
            self._held_up, self._held_up_at = held_up[~can_go].tolist(), table.version
            self._nodes += held_up[can_go].tolist()
        while self._nodes:
            if self._needs_change(top := self._nodes[0]):
                above = top
                while above := table.shown_parent.item(above):
                    top = above if self._needs_change(above) else top
                family = self._family(top)
                # Nothing loads the new asset or parent of a node that is only kept, so it may have to just go.
                if table.keeps[top] and self._can_load(family[table.wants[family] > 0]).all():
                    return family
                self._held_up.append(self._nodes[0])
            self._nodes.popleft()
        return None

    def _needs_change(self, slot: int) -> bool:
        table, asset = self._table, self._table.asset.item(slot)
        has_other_asset = table.told.item(asset) == LOADED and table.shown_asset.item(slot) != asset
        return bool(
            table.told[slot] == LOADED and table.kind[slot] == NODE and (table.outdated[slot] or has_other_asset)
        )

    def _can_load(self, nodes: Array) -> Array:
        table = self._table
        can: Array = (table.told[table.parent[nodes]] == LOADED) & (table.told[table.asset[nodes]] != NOTHING)
        return can

    def _family(self, slot: int) -> Array:
        table, generations = self._table, [np.array([slot])]
        while table.users[generations[-1]].any():
            generations.append(np.flatnonzero(np.isin(table.shown_parent, generations[-1]) & (table.told == LOADED)))
        return np.concatenate(generations)

    def _replace_nodes(self, family: Array | None) -> None:
        """Out from the leaves, and back in from the root, less those that nobody keeps any more."""
        assert family is not None
        table, handover = self._table, self._handover
        unloads = handover.unloads(family[::-1], replaced=True)
        handover.count_users(family, -1)
        table.told[family] = NOTHING
        out, loads = family, []
        while (back := self._can_load(out) & (table.keeps[out] > 0) & ~table.refused[out]).any():
            handover.mark_loaded(out[back])
            loads += handover.loads(out[back])
            out = out[~back]
        if gone := {table.keys[slot] for slot in out.tolist()}:
            unloads = [replace(event, replaced=event.key not in gone) for event in unloads]
            self._plan.stir()
        handover.send_whole(unloads + loads)
