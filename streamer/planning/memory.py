"""The memory limit: who gets room when not everyone can, and which cached items make way."""

from collections.abc import Collection

import numpy as np

from streamer.model.grid import Array, Mask
from streamer.planning.lane import Lane, Role
from streamer.planning.table import ABSENT, BROKEN, LOADED, PAGE, READ, READY, Table


class Memory:
    def __init__(self, table: Table, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.held_bytes = 0
        self.is_tight = False
        """Whether anything is refused."""
        self._table = table

    def make_room(self, size_bytes: int) -> int:
        """Evict, oldest first, until that many bytes are free or nothing more can go. Returns the free bytes."""
        missing = self.held_bytes + size_bytes - self.limit_bytes
        if missing > 0:
            table = self._table
            idle = np.flatnonzero(((table.wants == 0) | table.refused) & self.is_droppable(slice(None)))
            idle = idle[np.argsort(table.last_wanted[idle], kind="stable")]
            # A little more than is needed, so that a full cache does not search the table for every item.
            enough = np.searchsorted(np.cumsum(table.size[idle]), missing + self.limit_bytes // 64) + 1
            self.drop(idle[:enough])
        return self.limit_bytes - self.held_bytes

    def is_droppable(self, slots: Array | slice) -> Mask:
        """In memory, and in the hands of neither a worker nor the game."""
        stage = self._table.stage[slots]
        droppable: Mask = ((stage == READ) | (stage == READY)) & (self._table.told[slots] != LOADED)
        return droppable

    def take(self, slots: Array, stage: int) -> Array:
        """Reserve room for as many of these as fit, in order, and move them to `stage`."""
        totals = np.cumsum(self._table.size[slots])
        count = np.searchsorted(totals, max(self.make_room(int(totals[-1])), 0), side="right")
        if count:
            self.held_bytes += int(totals[count - 1])
            self._table.stage[slots[:count]] = stage
        return slots[:count]

    def resize(self, slot: int, size_bytes: int) -> None:
        """Correct the size of an item that is held."""
        self.held_bytes += size_bytes - self._table.size.item(slot)
        self._table.size[slot] = size_bytes

    def drop(self, slots: Array) -> None:
        table = self._table
        self.held_bytes -= int(table.size[slots].sum())
        table.stage[slots], table.outdated[slots] = ABSENT, False
        for slot in slots.tolist():
            table.contents[slot] = table.values[slot] = None

    def ration(self, lanes: Collection[Lane]) -> bool:
        """Refuse whatever comes last by priority and nearness until the rest fits. Returns whether that changed."""
        table = self._table
        claimed = (table.wants > 0) | ((table.keeps > 0) & (table.told == LOADED))
        fits = table.size[claimed].sum() <= self.limit_bytes
        if fits and not self.is_tight:
            return False
        refused = np.zeros_like(table.refused)
        if not fits:
            queue = self._queue(lanes)
            sizes = np.where(table.stage[queue] >= BROKEN, 0, table.size[queue])
            # One giant asset must not shut out everything behind it.
            refused[queue[sizes > self.limit_bytes]] = True
            sizes[self._with_dependants(refused, queue)] = 0
            refused[queue[(np.cumsum(sizes) > self.limit_bytes) & (sizes > 0)]] = True
            self._with_dependants(refused, queue)
        changed = not np.array_equal(refused, table.refused)
        table.refused[:], self.is_tight = refused, bool(refused.any())
        return changed

    def _queue(self, lanes: Collection[Lane]) -> Array:
        """All claims on memory, the strongest first, each item once."""
        table = self._table
        claims: list[tuple[tuple[int, float, int], Array, Array]] = []
        for lane in lanes:
            # What is loaded counts as a chunk nearer, or pacing would swap items at the edge of what fits.
            metres = (np.sqrt(lane.ranks) - (table.told[lane.wanted] == LOADED)) * lane.source.chunk_size
            claims.append(((2 * (lane.role is Role.AHEAD), -lane.priority, lane.role), lane.wanted, metres))
            margin = lane.kept[table.told[lane.kept] == LOADED]
            claims.append(((1, -lane.priority, 0), margin, np.zeros(len(margin))))
        tiers = {tier: number for number, tier in enumerate(sorted({tier for tier, _, _ in claims}))}
        numbers = np.repeat([tiers[tier] for tier, _, _ in claims], [len(slots) for _, slots, _ in claims])
        order = np.lexsort((np.concatenate([metres for _, _, metres in claims]), numbers))
        queue = np.concatenate([slots for _, slots, _ in claims])[order]
        queue = queue[np.sort(np.unique(queue, return_index=True)[1])]
        items: Array = queue[table.kind[queue] != PAGE]
        return items

    def _with_dependants(self, refused: Mask, queue: Array) -> Mask:
        """Refuse the nodes whose parent or asset is refused. Returns which of `queue` are refused."""
        parents, assets = self._table.parent[queue], self._table.asset[queue]
        while (more := (refused[parents] | refused[assets]) & ~refused[queue]).any():
            refused[queue[more]] = True
        return refused[queue]
