"""What the game is offered next, and what follows from its taking it or not. Rules 1 and 4 are kept here.

Each lane has an outbox of its own, and the game takes from them in turn. So a run may count on an earlier run of its
outbox, but on anything else only once the game has said that it took it.
"""

import itertools
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.core import pages
from streamer.core.backlog import Backlog
from streamer.core.items import NO_SLOTS, NODE, PAGE, Items
from streamer.core.lanes import DELIVER, PRELOAD
from streamer.core.memory import Memory
from streamer.core.messages import CHANGES, UNLOADS, Failure, Run
from streamer.core.selection import Selection
from streamer.core.stages import ABSENT, EMPTY, FAILING, READY
from streamer.model import footprints
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, SceneKey
from streamer.sources.requests import HoldKey, PageKey, SurveyKey

CREDIT = 2048
"""The events that an outbox may have under way, unless the game has asked for all."""


class Offer(Struct):
    """What a run stands for."""

    outbox: int
    slots: Array
    tickets: Array
    left: Array = NO_SLOTS
    """In a change: the nodes that do not come back."""
    outdated: Array = NO_SLOTS
    """In a change: the tickets that it replaces."""
    disused: Array = NO_SLOTS
    """In a change: the parents and assets that its nodes had."""


class Outbox:
    def __init__(self, items: Items, selection: Selection, backlog: Backlog, memory: Memory) -> None:
        self.runs: list[Run] = []
        """On their way to the game's process."""
        self.offers: dict[int, Offer] = {}
        self.leaving = NO_SLOTS
        """What the game holds and should not."""
        self._items, self._selection, self._backlog, self._memory = items, selection, backlog, memory

    def send(self, run: Run, offer: Offer) -> None:
        self.runs.append(run)
        self.offers[run.number] = offer

    def under_way(self, outbox: int) -> int:
        return sum(len(offer.slots) for offer in self.offers.values() if offer.outbox == outbox)

    def offer_loads(self, credit: int, lanes_in_doubt: Array) -> None:
        items, backlog, slots = self._items, self._backlog, self._backlog.slots
        stage, roles = items.stage[slots], backlog.roles()
        is_due = (stage == READY) & (roles == DELIVER) & (items.shown[slots] == 0) & (items.kind[slots] != PAGE)
        is_due &= (items.held[slots] >= items.size[slots]) & ~items.is_in_tree[slots]
        if items.errors:
            is_due |= (stage >= FAILING) & (roles <= PRELOAD) & (items.reported[slots] == 0)
        if len(lanes_in_doubt):
            is_due &= ~((items.kind[slots] == NODE) & np.isin(backlog.lanes, lanes_in_doubt))
        rows = (is_due & (items.offered[slots] == 0) & ~items.is_refused[slots]).nonzero()[0]
        if len(rows):
            rows = rows[items.are_first(slots[rows])]
            rows = rows[backlog.lanes[rows].argsort(kind="stable")]
            rows = rows[self._are_supported(slots[rows], backlog.lanes[rows])]
            rows = rows[self._are_within(credit, backlog.lanes[rows])]
        if len(rows):
            self._send_loads(slots[rows], backlog.lanes[rows], backlog.boxes[:, rows])

    def may_unload(self, slots: Array) -> None:
        """These may have lost their last claim, their room or their contents. Only such items are looked at."""
        if len(slots):
            self.leaving = np.concatenate([self.leaving, slots])

    def offer_unloads(self, credit: int, *, is_in_doubt: bool) -> None:
        if not len(self.leaving):
            return
        items = self._items
        slots = self.leaving[items.shown[self.leaving] > 0]
        is_over = ((items.keeps[slots] == 0) | items.is_refused[slots]) & ~items.is_pinned[slots]
        slots = self.leaving = slots[(is_over | (items.stage[slots] == EMPTY)) & items.are_first(slots)]
        slots = slots[(items.users[slots] == 0) & (items.offered[slots] == 0)]
        if is_in_doubt:
            slots = slots[items.is_refused[slots]]
        self.unload(slots[: max(credit - self.under_way(UNLOADS), 0)])

    def unload(self, slots: Array) -> None:
        items = self._items
        if len(slots):
            items.offered[slots], tickets = UNLOADS, -items.shown[slots]
            run = Run(items.new_ticket(), UNLOADS, tickets.tolist(), footprints.packed(items.boxes[:, slots]))
            self.send(run, Offer(UNLOADS, slots, tickets))

    def conclude(self, runs: dict[int, list[int]]) -> None:
        """The game has taken these, but for the tickets that it declined."""
        items, gone, over = self._items, [NO_SLOTS], [NO_SLOTS]
        for number, declined in runs.items():
            if (offer := self.offers.pop(number, None)) is None:
                continue
            over.append(offer.slots)
            is_declined = np.isin(offer.tickets, declined) if declined else None
            if offer.outbox == CHANGES:
                gone.append(offer.left)
                self._conclude_change(offer)
                continue
            if offer.outbox == UNLOADS or self._selection.roots:
                gone.append(offer.slots[(offer.tickets < 0) & (True if is_declined is None else ~is_declined)])
            if is_declined is not None and offer.outbox != UNLOADS:
                slots, tickets = offer.slots[is_declined], offer.tickets[is_declined]
                items.reported[slots[items.reported[slots] == tickets]] = 0
                gone.append(slots[items.shown[slots] == tickets])
        items.offered[np.concatenate(over)] = 0
        if len(slots := np.concatenate(gone)):
            self._unshow(slots)

    def show(self, slots: Array, run: Run) -> None:
        """Count these as the game's, and put the nodes among them in the run."""
        items = self._items
        items.shown[slots], items.shown_digest[slots] = items.ticket[slots], items.digest[slots]
        if not len(nodes := slots[items.kind[slots] == NODE]):
            return
        assets = items.asset[nodes] * (items.shown[items.asset[nodes]] > 0)
        items.shown_parent[nodes], items.shown_asset[nodes] = items.parent[nodes], assets
        np.add.at(items.users, np.concatenate([items.parent[nodes], assets]), np.int32(1))
        tickets = items.ticket[nodes].tolist()
        run.nodes.update(zip(tickets, map(pages.packed_node, itertools.repeat(items), nodes.tolist()), strict=True))
        run.assets.update(zip(tickets, items.shown[assets].tolist(), strict=True))

    def _are_supported(self, slots: Array, lanes: Array) -> Mask:
        """Which will find their parent and asset in the game's hands, or the asset's failure."""
        items, is_supported = self._items, np.ones(len(slots), bool)
        if not (items.kind[slots] == NODE).any():
            return is_supported
        needed = np.stack([items.parent[slots], items.asset[slots]])
        is_told = (items.shown[needed] > 0) | (items.reported[needed] > 0)
        is_there = (needed == 0) | (is_told & ((items.offered[needed] == 0) | (items.offered[needed] == lanes)))
        places = items.places_in(needed, slots)
        is_earlier = (places >= 0) & (places < np.arange(len(slots))) & (lanes[places] == lanes)
        is_there &= places < 0  # An asset that has just recovered comes first.
        while not np.array_equal(is_supported, still := (is_there | (is_earlier & is_supported[places])).all(axis=0)):
            is_supported = still
        return is_supported

    def _are_within(self, credit: int, lanes: Array) -> Mask:
        under_way = np.zeros(len(self._selection.lanes), np.int64)
        for offer in self.offers.values():
            under_way[max(offer.outbox, 0)] += len(offer.slots)
        is_within: Mask = np.arange(len(lanes)) - lanes.searchsorted(lanes) + under_way[lanes] < credit
        return is_within

    def _send_loads(self, slots: Array, lanes: Array, boxes: Array) -> None:
        items = self._items
        needed = np.stack([items.parent[slots], items.asset[slots]], axis=1)
        needs = np.where(items.shown[needed] > 0, items.shown[needed], items.reported[needed]) * (
            items.offered[needed] > 0
        )
        has_needs, is_failure = bool(needs.any()), items.stage[slots] >= FAILING
        shared = Run(0, 0, [])  # A pickle holds these tables once, however many runs refer to them.
        shared.failures = {self._report(slot): self._failure_of(slot) for slot in slots[is_failure].tolist()}
        self.show(slots[~is_failure], shared)
        items.offered[slots] = lanes
        tickets = np.where(is_failure, items.reported[slots], items.shown[slots])
        listed, packed = tickets.tolist(), footprints.packed(boxes)
        for start, end in itertools.pairwise([0, *(np.diff(lanes).nonzero()[0] + 1).tolist(), len(lanes)]):
            lane, own = self._selection.lanes[lanes.item(start)], listed[start:end]
            assert lane is not None
            run = Run(items.new_ticket(), lane.number, own, packed[start * 32 : end * 32], lane.view, lane.priority)
            run.nodes, run.assets, run.failures = shared.nodes, shared.assets, shared.failures
            if has_needs:
                run.needs = list(set(needs[start:end].ravel().tolist()) - {0})
            self.send(run, Offer(lane.number, slots[start:end], tickets[start:end]))

    def _report(self, slot: int) -> int:
        ticket = self._items.reported[slot] = self._items.new_ticket()
        return ticket

    def _failure_of(self, slot: int) -> Failure:
        items = self._items
        return Failure(_public(items.keys[slot]), items.errors[slot], bool(items.stage[slot] == FAILING))

    def _conclude_change(self, offer: Offer) -> None:
        items = self._items
        self._memory.forget(offer.outdated)
        np.subtract.at(items.users, offer.disused, np.int32(1))
        current = offer.slots[items.ticket[offer.slots] == items.shown[offer.slots]]
        self._memory.count(current, items.size[current])

    def _unshow(self, slots: Array) -> None:
        items = self._items
        np.subtract.at(items.users, np.concatenate([items.shown_parent[slots], items.shown_asset[slots]]), np.int32(1))
        tickets, shown = items.ticket[slots], items.shown[slots]
        self._memory.forget(shown[(tickets != shown) & (items.kind[slots] != NODE)])
        items.shown[slots] = items.shown_parent[slots] = items.shown_asset[slots] = 0
        items.is_changed[slots[items.wants[slots] == 0]] = False
        unread = slots[(items.stage[slots] == ABSENT) | (items.stage[slots] >= EMPTY)]
        self._memory.release(unread, items.is_decoded[unread])


def _public(key: Any) -> Any:
    if isinstance(key, HoldKey):
        return AssetKey(key.path)
    return SceneKey(key.channel) if isinstance(key, SurveyKey | PageKey) else key
