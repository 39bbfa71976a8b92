"""Every lane's unfinished claims, as the rows of one queue. So a step costs the same few numpy calls for any number."""

import itertools

import numpy as np

from streamer.core.items import ASSET, NO_SLOTS, PAGE, Items
from streamer.core.lanes import AHEAD, DELIVER, DOWNLOAD, Lane
from streamer.core.selection import Selection
from streamer.core.stages import EMPTY, FAILING, READY
from streamer.model import footprints
from streamer.model.grid import Array, Mask

ITEMS_PER_PAGE = 32  # A guess, for `progress`.


class Backlog:
    """In order of priority, then of nearness. A lane's row for an item comes after those for what it depends on."""

    def __init__(self, items: Items, selection: Selection) -> None:
        self.slots = self.lanes = NO_SLOTS
        self.is_awaited: Mask = np.empty(0, bool)
        """Whether its window cannot be ready without it."""
        self.boxes: Array = np.empty((4, 0))
        """The ground that it is wanted for."""
        self.holes: dict[int, bytes] = {}
        """By lane: the cells in its margin that are not whole."""
        self.totals: dict[int, float] = {}
        """By lane: an estimate of all its work, done or not."""
        self.ranks: Array = np.empty(0)
        self._items = items
        self._selection = selection

    def roles(self) -> Array:
        roles: Array = self._selection.roles[self.lanes]
        return roles

    def at_stage(self, stage: int) -> Array:
        """The first row of each item at that stage that there is room for."""
        items, slots = self._items, self.slots
        rows: Array = (items.stage[slots] == stage).nonzero()[0]
        if len(rows := self.to_fetch(rows)):
            rows = rows[~items.is_refused[slots[rows]] & items.is_claimed(slots[rows]) & items.are_first(slots[rows])]
        return rows

    def to_fetch(self, rows: Array) -> Array:
        """Those of these rows that the levels of detail do not hold back."""
        if not (self._selection.roots and len(rows)):
            return rows
        items, slots = self._items, self.slots[rows]
        is_due = ~self._are_spare(slots, self._selection.roles[self.lanes[rows]])
        if len(items.first):
            is_due &= (items.kind[slots] == PAGE) | (items.places_in(slots, items.first) >= 0)
        due: Array = rows[is_due]
        return due

    def requeue(self, due: dict[Lane, bool]) -> None:
        """Replace the rows of lanes that have chosen again, each with whether that was because the world changed."""
        items, lanes = self._items, list(due)
        numbers, counts = np.array([lane.number for lane in lanes]), [len(lane.near) for lane in lanes]
        starts = list(itertools.accumulate((len(lane.distances) for lane in lanes), initial=0))
        slots, owners = np.concatenate([lane.near for lane in lanes]), np.arange(len(lanes)).repeat(counts)
        cells = np.concatenate([lane.cell_of for lane in lanes]) + np.repeat(starts[:-1], counts)
        boxes = np.concatenate([lane.boxes for lane in lanes], axis=1)
        is_touched = np.concatenate([lane.is_touched for lane in lanes])[cells]
        roles, kinds = self._selection.roles[numbers][owners], items.kind[slots]
        is_done = self._are_done(slots, roles)

        items.is_changed[slots[is_done & (roles == DELIVER)]] = False

        weights = np.where(
            kinds == PAGE, (~is_done | (roles == DOWNLOAD)) * ITEMS_PER_PAGE, (kinds != ASSET) & ~items.is_idle[slots]
        )
        self.totals.update(zip(numbers.tolist(), np.bincount(owners, weights * is_touched, len(lanes)), strict=True))
        self._note_holes(lanes, boxes, starts, cells[~is_done & ~is_touched])

        rows = (~is_done).nonzero()[0]
        slots, owners, cells, is_touched = slots[rows], owners[rows], cells[rows], is_touched[rows]
        is_held, is_page, is_awaited = items.shown[slots] > 0, kinds[rows] == PAGE, is_touched
        if any(due.values()):
            # A page in the margin is read too, or the nodes that have moved to it would be unloaded.
            is_change = np.array(list(due.values()))[owners]
            is_new = is_touched & (items.places_in(slots, self.slots) < 0)
            items.is_changed[slots[is_change & (is_new | is_held | is_page)]] = True
            # A window that is ready stays so while a change is on its way.
            is_excused = is_change & np.array([lane.is_settled for lane in lanes])[owners] & ~items.is_refused[slots]
            is_awaited = is_touched & ~(is_excused & (items.places_in(slots, self.slots[self.is_awaited]) < 0))
        rows = (is_touched | is_held | (is_page & items.is_changed[slots])).nonzero()[0]

        stays = np.ones(len(self._selection.lanes), bool)
        stays[numbers] = False
        self._keep(stays[self.lanes])
        ranks = np.concatenate([lane.ranks for lane in lanes])[cells[rows]]
        self._add(slots[rows], numbers[owners[rows]], is_awaited[rows], boxes[:, cells[rows]], ranks)

    def prune(self) -> Array:
        """Drop the rows that are finished. Returns the slots that now have none."""
        items, slots = self._items, self.slots
        is_done = self._are_done(slots, self.roles()) | ~items.is_claimed(slots)
        if items.errors:
            items.is_changed[slots[(items.stage[slots] >= FAILING) & (items.reported[slots] > 0)]] = False
        if not is_done.any():
            return NO_SLOTS
        self._keep(~is_done)
        finished: Array = slots[is_done][items.places_in(slots[is_done], self.slots) < 0]
        items.is_changed[finished] = False
        return finished

    def lanes_in_doubt(self) -> Array:
        """Those that wait for a page of a scene that has changed. Until it comes, any node may be anywhere."""
        items, slots = self._items, self.slots
        rows = (items.is_changed[slots] & (items.kind[slots] == PAGE) & (items.stage[slots] < FAILING)).nonzero()[0]
        lanes: Array = self.lanes[rows[self._selection.roles[self.lanes[rows]] == DELIVER]]
        return lanes

    def _are_done(self, slots: Array, roles: Array) -> Mask:
        items = self._items
        stage, shown = items.stage[slots], items.shown[slots]
        is_delivered = (shown == items.ticket[slots]) & (items.offered[slots] == 0)
        is_enough = np.where(roles == DELIVER, is_delivered, items.held[slots] >= items.size[slots])
        is_done: Mask = np.where(stage == READY, is_enough, (stage == EMPTY) & (shown == 0))
        is_done &= (items.stale[slots] == 0) & ~items.is_refused[slots]
        return is_done | self._are_spare(slots, roles) if self._selection.roots else is_done

    def _are_spare(self, slots: Array, roles: Array) -> Mask:
        items = self._items
        are_spare: Mask = items.is_spare[slots] & (roles == DELIVER) & (items.shown[slots] == 0)
        return are_spare

    def _note_holes(self, lanes: list[Lane], boxes: Array, starts: list[int], cells: Array) -> None:
        is_hole = np.zeros(starts[-1], bool)
        is_hole[cells] = True
        holes = is_hole.nonzero()[0]
        packed, ends = footprints.packed(boxes[:, holes]), (holes.searchsorted(starts) * 32).tolist()
        for lane, (start, end) in zip(lanes, itertools.pairwise(ends), strict=True):
            self.holes[lane.number] = packed[start:end]

    def _add(self, slots: Array, lanes: Array, is_awaited: Mask, boxes: Array, ranks: Array) -> None:
        if not len(slots):
            return
        self.slots, self.lanes = np.concatenate([self.slots, slots]), np.concatenate([self.lanes, lanes])
        self.is_awaited = np.concatenate([self.is_awaited, is_awaited])
        self.boxes = np.concatenate([self.boxes, boxes], axis=1)
        self.ranks = np.concatenate([self.ranks, ranks])
        # A row in the margin may be nearer than one that is touched, and must not stand in for it.
        order = np.lexsort((self.ranks, ~self.is_awaited, -self._selection.priorities[self.lanes], self._class()))
        if (self._items.kind[slots] >= ASSET).any():  # Cells repeat what they share.
            claims = self.lanes[order] * len(self._items.keys) + self.slots[order]
            order = order[np.sort(np.unique(claims, return_index=True)[1])]
        self._keep(order)

    def _class(self) -> Array:
        return np.maximum(self.roles(), AHEAD - 1)

    def in_first_tier(self, rows: Array) -> Array:
        """Those of some rows, in order, that have the same priority as the first."""
        lanes = self.lanes[rows]
        classes, priorities = np.maximum(self._selection.roles[lanes], AHEAD - 1), self._selection.priorities[lanes]
        first: Array = rows[(classes == classes[0]) & (priorities == priorities[0])]
        return first

    def _keep(self, rows: Array) -> None:
        self.slots, self.lanes, self.is_awaited = self.slots[rows], self.lanes[rows], self.is_awaited[rows]
        self.boxes, self.ranks = self.boxes[:, rows], self.ranks[rows]
