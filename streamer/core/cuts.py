"""Which level of each piece of ground the game should hold, and the changes that take it there. Rule 11 is kept here.

A *cut* through a quadtree is a set of chunks that do not overlap. The *target* is the cut that the lanes want, made
coarser wherever a quarter has failed or has no room. The game's own cut moves towards it by three kinds of change:
*cover* bare ground with the coarsest chunk there, *split* a chunk, or *merge* several. Ground is never made coarser
just because something finer is late.
"""

import itertools

import numpy as np

from streamer.core.forest import Forest
from streamer.core.items import NO_SLOTS, Items
from streamer.core.lanes import DELIVER, Lane
from streamer.core.memory import Memory
from streamer.core.messages import CHANGES, REPLACED, Run
from streamer.core.outbox import CREDIT, Offer, Outbox
from streamer.core.selection import Selection
from streamer.core.stages import EMPTY, FAILING, READY
from streamer.model import footprints
from streamer.model.grid import Array, Mask

_LEVELS_A_SPLIT = 2  # A change cannot be spread over frames.
_COVER, _SPLIT, _MERGE = range(3)


class Cuts:
    def __init__(self, items: Items, selection: Selection, memory: Memory, outbox: Outbox) -> None:
        self.forest: Forest | None = None
        self._items, self._selection, self._memory, self._outbox = items, selection, memory, outbox

    def replant(self) -> None:
        """After lanes have chosen again."""
        items, selection = self._items, self._selection
        old = NO_SLOTS if self.forest is None else self.forest.slots
        lanes = [lane for lane in selection.open_lanes() if lane.role == DELIVER and lane.branches]
        self.forest = forest = Forest(items, lanes, selection.roots) if selection.roots else None
        slots = NO_SLOTS if forest is None else forest.slots[:-1]
        left = old[items.places_in(old, slots) < 0]
        items.is_in_tree[left] = items.is_spare[left] = items.is_idle[left] = items.is_pinned[left] = False
        items.is_in_tree[slots] = True
        self._outbox.may_unload(left)
        if forest is None:
            items.first = NO_SLOTS
        else:
            items.is_idle[slots] = ~forest.is_touched[:-1]

    def plan(self) -> tuple[Array, list[Lane]]:
        """Find the target. Returns the chunks that are no longer spare, and the lanes whose cover changed."""
        items, forest = self._items, self.forest
        assert forest is not None
        slots, stage = forest.slots, items.stage[forest.slots]
        self._is_shown = is_shown = items.shown[slots] > 0
        is_void, is_refused = items.is_unlisted[slots] | (stage == EMPTY), items.is_refused[slots]
        has_failed = (stage >= FAILING) | ((items.reported[slots] > 0) & (stage != READY))
        self._is_open = is_open = forest.is_split & ~forest.over(forest.is_claimed)  # Its pages are still to come.
        is_end = ((forest.is_touched & ~forest.is_split) | is_open) & ~is_void
        is_needed = is_end | forest.over(is_end) | (is_shown & forest.is_split)
        is_able = (is_shown | (forest.is_touched & ~has_failed)) & ~is_refused & ~is_void

        would_leave_hole = forest.exposed(is_end & ~is_able & ~is_open, is_able)
        is_passed = is_needed & forest.is_split & ~(is_able & would_leave_hole)
        is_blocked = forest.under(is_needed & ~is_passed)
        self._is_passed = is_passed = is_passed & ~is_blocked
        self._is_target = is_target = is_needed & ~is_passed & ~is_blocked
        self._is_able, is_stuck = is_able, is_target & ~is_able

        self._holds = holds = forest.over(is_shown)
        is_pinned = ((is_needed | forest.is_kept) & ~is_refused) | forest.under((is_target | is_open) & ~is_refused)
        items.is_pinned[slots] = is_pinned & is_shown
        self._outbox.may_unload(slots[is_shown > is_pinned])

        offered = items.offered[slots]
        is_in_change = is_shown & ((offered > 0) | (offered == REPLACED))
        # The game may or may not have taken a split or a merge. It has the finer side's ground either way.
        is_there = (is_shown & ((offered == 0) | (offered == CHANGES))) | (is_in_change & forest.under(is_in_change))
        is_done = (
            is_there | (is_void & ~forest.has_children) | (is_stuck & (offered == 0) & (items.reported[slots] > 0))
        )
        has_gap = ~forest.has_children & ~is_done & (is_needed | is_blocked)
        has_gap = (has_gap | forest.exposed(has_gap, is_done)) & ~is_done
        is_due = is_target | (is_passed & forest.is_touched & (~holds | (forest.is_leaf & has_gap)))
        is_spare = is_shown | ~(is_due | (is_blocked & is_needed & forest.is_touched & (has_failed | is_refused)))
        woken = slots[items.is_spare[slots] > is_spare]
        items.is_spare[slots[:-1]] = is_spare[:-1]

        self._put_merges_first()
        is_covered = ~forest.lanes_over(has_gap & ~forest.under(is_there))
        is_whole = ~forest.lanes_over(forest.over(forest.is_claimed & ~is_needed & ~is_void & ~forest.has_children))
        changed = []
        for lane, *now in zip(forest.lanes, is_covered.tolist(), is_whole.tolist(), strict=True):
            changed += [lane] * (now != [lane.is_covered, lane.is_whole])
            lane.is_covered, lane.is_whole = now
        return woken, changed

    def offer(self, credit: int, *, is_stalled: bool) -> None:
        """`is_stalled`: memory is full, and nothing that is under way would free any."""
        items, forest = self._items, self.forest
        assert forest is not None
        slots, is_shown, is_target, is_passed = forest.slots, self._is_shown, self._is_target, self._is_passed
        if is_stalled and len(items.first):  # A hole for a moment, or this ground for ever.
            self._outbox.unload(slots[forest.under(slots == items.first[0]) & is_shown])
            return
        is_free = items.offered[slots] == 0
        is_ready = (items.stage[slots] == READY) & (items.held[slots] >= items.size[slots]) & is_free & ~is_shown
        is_ready &= self._is_able & (is_target | is_passed)
        is_late = ((is_target & self._is_able) | (is_passed & self._is_open)) & ~is_ready
        has_quarters = is_passed & ~self._is_open & ~forest.exposed(is_late, is_ready)

        is_beneath = forest.under(is_shown)
        is_bare = (is_target | is_passed) & self._is_able & ~is_shown & ~self._holds & ~is_beneath
        is_bare &= ~forest.under(is_bare)
        covers = is_bare & (is_ready | has_quarters)
        splits = is_shown & is_free & has_quarters & ~self._holds & ~is_beneath
        if splits.any() and len(bare := slots[is_bare & ~covers & (items.level[slots] > 0)]):
            is_close = forest.over(is_target & (items.level[slots] == 0))
            splits &= is_close | ~np.isin(items.stream[slots], items.stream[bare])
        merges = is_target & is_ready & self._holds & ~is_beneath & ~forest.over(is_shown & ~is_free)
        if not (is_head := covers | splits | merges).any():
            return

        members = (is_head | forest.under(is_head)).nonzero()[0]
        heads = forest.heads_of(members, is_head)
        depths = items.level[slots[heads]].astype(int) - items.level[slots[members]]
        is_deep = ~splits[heads] | ((depths >= _LEVELS_A_SPLIT) & (credit <= CREDIT))
        stops = np.zeros(len(slots), bool)
        stops[members] = is_ready[members] & (is_deep | ~has_quarters[members])
        is_beyond = forest.under(stops)
        comes, goes = (stops & ~is_beyond)[members], is_shown[members]
        is_left_out = splits[heads] & ~(is_target | is_passed | is_beyond | items.is_unlisted[slots])[members]
        kinds = np.select([splits, merges], [_SPLIT, _MERGE], _COVER)
        is_event = comes | goes
        self._send(members[is_event], heads[is_event], kinds, members[is_left_out], heads[is_left_out], credit)

    def _put_merges_first(self) -> None:
        """Ground that is finer than wanted holds memory that no lane has claimed, and only a merge frees it."""
        items, forest = self._items, self.forest
        assert forest is not None
        slots, is_merging = forest.slots, self._is_target & self._is_able & self._holds & ~self._is_shown
        is_late = is_merging & ((items.stage[slots] != READY) | (items.held[slots] < items.size[slots]))
        late = slots[is_late & (items.size[slots] > 0)]
        surplus = int(items.held[slots[forest.under(is_merging) & self._is_shown]].sum()) if len(late) else 0
        items.first = late if items.claimed_bytes + surplus > self._memory.limit_bytes else NO_SLOTS

    def _send(self, nodes: Array, heads: Array, kinds: Array, left_out: Array, their_heads: Array, credit: int) -> None:
        """A run for each lane and kind of change, nearest first."""
        items, forest = self._items, self.forest
        assert forest is not None
        comes, ranks = ~self._is_shown[nodes], np.full(len(forest.slots), np.inf)
        np.minimum.at(ranks, heads[comes], forest.ranks[nodes[comes]])
        runs = forest.owners[heads] * 3 + kinds[heads]
        order = np.lexsort((comes, heads, ranks[heads], runs))
        nodes, heads, runs, comes = nodes[order], heads[order], runs[order], comes[order]
        for start, end in itertools.pairwise([0, *(np.diff(runs).nonzero()[0] + 1).tolist(), len(runs)]):
            owner, kind = divmod(runs.item(start), 3)
            lane, own = forest.lanes[owner], heads[start:end]
            is_first = np.diff(own, prepend=-1) != 0 if kind != _COVER else np.ones(len(own), bool)
            firsts = np.append(is_first.nonzero()[0], len(own))
            if count := firsts[:-1].searchsorted(credit - self._outbox.under_way(lane.number)):
                taken = slice(start, start + firsts[count])
                run = self._run(lane, nodes[taken], heads[taken], comes[taken], is_first[: firsts[count]])
                if kind == _MERGE:
                    run.merged = footprints.packed(items.boxes[:, forest.slots[heads[taken]]])
                for place in firsts[:count][np.isin(own[firsts[:count]], their_heads)].tolist():
                    quarters = forest.slots[left_out[their_heads == own[place]]]
                    run.uncovered[place] = footprints.packed(items.boxes[:, quarters])

    def _run(self, lane: Lane, nodes: Array, heads: Array, comes: Mask, is_first: Mask) -> Run:
        items, forest = self._items, self.forest
        assert forest is not None
        slots, boxes = forest.slots[nodes], footprints.packed(forest.wanted_for[:, heads])
        run = Run(items.new_ticket(), lane.number, [], boxes, lane.view, lane.priority)
        self._outbox.show(slots[comes], run)
        tickets = np.where(comes, items.shown[slots], -items.shown[slots])
        items.offered[slots] = np.where(comes, lane.number, REPLACED)
        run.tickets, run.joined = tickets.tolist(), frozenset((~is_first).nonzero()[0].tolist())
        run.replaced = frozenset(tickets[~comes & np.isin(heads, heads[comes])].tolist())
        self._outbox.send(run, Offer(lane.number, slots, tickets))
        return run
