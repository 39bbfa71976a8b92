"""Replacing what the game holds with a newer version. Rule 7 is kept here."""

from collections import defaultdict

import numpy as np

from streamer.core.backlog import Backlog
from streamer.core.items import ASSET, CHUNK, NO_SLOTS, NODE, Items
from streamer.core.memory import Memory
from streamer.core.messages import CHANGES, Run
from streamer.core.outbox import Offer, Outbox
from streamer.core.stages import READY
from streamer.model.grid import Array


class Swaps:
    def __init__(self, items: Items, backlog: Backlog, memory: Memory, outbox: Outbox) -> None:
        self.may_swap_nodes = False
        self._items, self._backlog, self._memory, self._outbox = items, backlog, memory, outbox

    def offer(self, credit: int, *, is_in_doubt: bool) -> None:
        items, slots = self._items, self._backlog.slots
        slots = slots[(items.stage[slots] == READY) & (items.ticket[slots] != items.shown[slots])]
        # An asset that has recovered is no swap itself, but its nodes are.
        is_known = (items.shown[slots] > 0) | (items.reported[slots] > 0)
        is_coming = bool(((items.kind[slots] >= ASSET) & is_known).any())
        self.may_swap_nodes |= is_coming
        slots = slots[(items.shown[slots] > 0) & (items.offered[slots] == 0)]
        slots = slots[(items.keeps[slots] > 0) | items.is_pinned[slots]]
        if not (len(slots) or self.may_swap_nodes) or self._outbox.under_way(CHANGES):
            return
        slots = slots[items.are_first(slots) & (items.held[slots] >= items.size[slots]) & ~items.is_refused[slots]]
        self._swap_chunks(slots[items.kind[slots] == CHUNK][:credit])
        self._swap_assets(slots[items.kind[slots] == ASSET])
        if self.may_swap_nodes:
            self.may_swap_nodes = self._swap_nodes(credit, is_in_doubt=is_in_doubt) or is_coming or is_in_doubt

    def _swap_chunks(self, slots: Array) -> None:
        if len(slots):
            old, run = self._items.shown[slots], Run(0, CHANGES, [])
            self._outbox.show(slots, run)
            run.tickets = np.stack([-old, self._items.shown[slots]], axis=1).ravel().tolist()
            run.joined, run.replaced = frozenset(range(1, len(run.tickets), 2)), frozenset(run.tickets[::2])
            self._send(run, Offer(CHANGES, slots, old, outdated=old))

    def _swap_assets(self, slots: Array) -> None:
        """The new revision loads beside the old one, which leaves with its last node."""
        if len(slots):
            self._outbox.may_unload(np.array([self._items.retire(slot) for slot in slots.tolist()]))
            self._memory.count(slots, self._items.size[slots])
            self._outbox.show(slots, run := Run(0, CHANGES, self._items.ticket[slots].tolist()))
            self._send(run, Offer(CHANGES, slots, NO_SLOTS))

    def _swap_nodes(self, credit: int, *, is_in_doubt: bool) -> bool:
        """Returns whether any is behind. One that is leaving counts, since a window may come back for it."""
        items = self._items
        shown = ((items.kind == NODE) & (items.shown > 0)).nonzero()[0]
        assets, held = items.asset[shown], items.shown_asset[shown]
        has_changed, has_other_asset = items.ticket[shown] != items.shown[shown], held != assets
        is_behind = has_changed | (has_other_asset & (items.reported[assets] == 0))
        is_retired = (held > 0) & (items.ticket[held] == 0) & (items.keeps[held] == 0)
        has_other_asset &= (items.shown[assets] > 0) | (assets == 0) | (is_retired & (items.wants[assets] == 0))
        outdated = shown[(items.keeps[shown] > 0) & (has_changed | has_other_asset)]
        children: defaultdict[int, list[int]] = defaultdict(list)
        for slot in shown[items.shown_parent[shown] > 0].tolist() if len(outdated) else ():
            children[items.shown_parent.item(slot)].append(slot)
        waiting, run, offer = set(outdated.tolist()), Run(0, CHANGES, []), Offer(CHANGES, NO_SLOTS, NO_SLOTS)
        joined, replaced, members, left, disused = (list[int]() for _ in range(5))
        for top in outdated.tolist():
            above = top
            while (above := items.shown_parent.item(above)) and above not in waiting:
                pass
            if above or len(members) >= credit:
                continue
            family = [top]
            for slot in family:
                family += () if items.offered[slot] else children[slot]
            if (back := self._returning(family, is_in_doubt=is_in_doubt)) is None:
                continue
            start, old = len(run.tickets), {slot: -items.shown.item(slot) for slot in family}
            disused += [*items.shown_parent[back], *items.shown_asset[back]]
            self._outbox.show(np.array(back, np.intp), run)
            run.tickets += [*reversed(old.values()), *items.shown[back].tolist()]
            joined += range(start + 1, len(run.tickets))
            replaced += map(old.__getitem__, back)
            members += family
            left += set(family) - set(back)
            items.offered[family] = CHANGES
            for slot in back:
                children[items.parent.item(slot)].append(slot)
        if members:
            run.joined, run.replaced = frozenset(joined), frozenset(replaced)
            offer.slots, offer.left, offer.disused = (np.array(each, np.intp) for each in (members, left, disused))
            self._send(run, offer)
        return bool(len(outdated) or is_behind.any())

    def _returning(self, family: list[int], *, is_in_doubt: bool) -> list[int] | None:
        """Those of a node and its descendants that load again, parents first. None if the change must wait."""
        items, members = self._items, set(family)
        if items.offered[family].any() or (is_in_doubt and not items.keeps[family].all()):
            return None
        fates: dict[int, bool] = {}
        back: list[int] = []

        def returns(slot: int) -> bool | None:
            """For a member, or for something outside the family that a member needs."""
            if slot not in members:
                if not slot or ((items.shown[slot] or items.reported[slot]) and not items.offered[slot]):
                    return True
                # Nothing loads the new asset or parent of a node that is only kept, so that has to just go.
                return None if items.offered[slot] or (items.wants[slot] and not items.is_refused[slot]) else False
            if slot not in fates:
                is_kept = items.keeps[slot] > 0 and not items.is_refused[slot] and items.stage[slot] == READY
                supports = [returns(items.parent.item(slot)), returns(items.asset.item(slot))] if is_kept else [False]
                if None in supports and False not in supports:
                    return None
                fates[slot] = all(supports)
                back.extend([slot] * fates[slot])
            return fates[slot]

        return None if None in map(returns, family) else back

    def _send(self, run: Run, offer: Offer) -> None:
        run.number = self._items.new_ticket()
        self._items.offered[offer.slots] = CHANGES
        self._outbox.send(run, offer)
