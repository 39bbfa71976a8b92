"""The quadtrees of all channels with levels, in one set of arrays: what the lanes claim, and what the game holds."""

import itertools
from collections.abc import Mapping

import numpy as np

from streamer.core.items import CHUNK, NO_SLOTS, Items
from streamer.core.lanes import NO_BOXES, Branches, Lane
from streamer.core.quadtree import QUARTERS
from streamer.model import footprints
from streamer.model.grid import Array, Mask
from streamer.model.keys import ChunkKey

_NONE = np.empty(0, bool)


class Forest:
    """Its last node stands for "no parent". That has slot 0, and no flag is ever true of it."""

    def __init__(self, items: Items, lanes: list[Lane], roots: Mapping[int, int]) -> None:
        """`roots` has the level of each stream's."""
        self.lanes = lanes
        parts = [lane.branches for lane in lanes if lane.branches]

        def joined(name: str, empty: Array) -> Array:
            return np.concatenate([empty, *(getattr(part, name) for part in parts)], axis=-1)

        claims, ranks = joined("slots", NO_SLOTS), joined("ranks", np.empty(0))
        is_touched, is_split = joined("is_touched", _NONE), joined("is_split", _NONE)
        owners = np.repeat(np.arange(len(lanes)), [len(part.slots) for part in parts])
        order = np.lexsort((ranks, ~is_touched, -np.array([lane.priority for lane in lanes])[owners]))
        firsts = order[items.are_first(claims[order])]
        relics, relic_parents = _relics(items, claims[firsts], roots)
        self.slots = slots = np.concatenate([claims[firsts], relics, [0]])
        self.owners, self.ranks = owners[firsts], ranks[firsts]
        self.wanted_for = joined("boxes", NO_BOXES)[:, firsts]
        """These three are of the strongest claim on each node that has any. Those nodes come first."""

        parents = items.places_in(np.concatenate([joined("parents", NO_SLOTS)[firsts], relic_parents, [0]]), slots)
        paths = [parents.astype(np.intp)]
        while (paths[-1] < len(slots) - 1).any():
            paths.append(paths[0][paths[-1]])
        self._paths = np.array(paths)
        """Each column has a node's ancestors, nearest first."""
        self.parents = paths[0]

        nodes = items.places_in(claims, slots)
        is_leaf = is_touched & ~is_split
        self.is_touched, self.is_split = self._marked(nodes[is_touched]), self._marked(nodes[is_split])
        self.is_leaf = self._marked(nodes[is_leaf])
        """For some lane, even if another splits it."""
        self.has_children = self._marked(self.parents)
        self.is_claimed = self._marked(nodes)
        is_end = is_leaf | (is_split & ~self.has_children[nodes])
        self._ends, self._end_owners = nodes[is_end], owners[is_end]
        self.is_kept = self._marked(NO_SLOTS)
        if len(guests := (self.is_claimed & ~self.is_touched & self.under(self.is_leaf)).nonzero()[0]):
            for lane, part in zip(lanes, parts, strict=True):
                guests = self._touch(items, lane, part, guests) if part.top_level else guests

    def under(self, flags: Mask) -> Mask:
        """The nodes that have a flagged ancestor."""
        found: Mask = flags[self._paths].any(axis=0) if flags.any() else flags  # type: ignore[assignment]
        return found

    def over(self, flags: Mask) -> Mask:
        """The nodes that have a flagged descendant."""
        return self._marked(self._paths[:, flags])

    def exposed(self, flags: Mask, shields: Mask) -> Mask:
        """The nodes that have a flagged descendant, with no shield in between."""
        paths = self._paths[:, flags]
        is_shielded = np.logical_or.accumulate(shields[paths[:-1]], axis=0)
        return self._marked(np.concatenate([paths[0], paths[1:][~is_shielded]]))

    def heads_of(self, nodes: Array, is_head: Mask) -> Array:
        """For each of these, itself or the ancestor that is flagged."""
        paths = np.vstack([nodes, self._paths[:, nodes]])
        heads: Array = paths[is_head[paths].argmax(axis=0), np.arange(len(nodes))]
        return heads

    def lanes_over(self, flags: Mask) -> Mask:
        """By lane: whether any of its own leaves is flagged."""
        found: Mask = np.bincount(self._end_owners[flags[self._ends]], minlength=len(self.lanes)) > 0
        return found

    def _marked(self, nodes: Array) -> Mask:
        flags = np.zeros(len(self.slots), bool)
        flags[nodes] = True
        flags[-1] = False
        return flags

    def _touch(self, items: Items, lane: Lane, part: Branches, nodes: Array) -> Array:
        """A lane's area also wants the quarters that others have split its leaves into. Returns those still left."""
        slots = self.slots[nodes]
        outside = footprints.distances(footprints.stacked(part.area), items.boxes[:, slots])
        is_own = (items.stream[slots] == lane.source.stream) & (items.level[slots] <= part.top_level)
        self.is_kept[nodes[is_own & (outside[0] <= lane.margin * 2.0 ** items.level[slots])]] = True
        self.is_touched[nodes] = is_own & (outside.min(axis=0) <= 0)
        left: Array = nodes[~self.is_touched[nodes]]
        return left


def _relics(items: Items, claimed: Array, roots: Mapping[int, int]) -> tuple[Array, Array]:
    """The chunks that the game holds and no lane claims, with their siblings and ancestors. And each one's parent."""
    shown = ((items.shown > 0) & (items.kind == CHUNK)).nonzero()[0]
    shown = shown[np.isin(items.stream[shown], list(roots)) & (items.places_in(shown, claimed) < 0)]
    parents: dict[ChunkKey, ChunkKey | None] = {}
    is_claimed = np.zeros(len(items.keys), bool)
    is_claimed[claimed] = True
    for slot in shown.tolist():
        key, root = items.keys[slot], roots[items.stream.item(slot)]
        while key not in parents and not is_claimed[items.slots.get(key, 0)]:
            if key.level >= root:
                parents[key] = None
                break
            key = ChunkKey(key.channel, key.cx >> 1, key.cz >> 1, key.level + 1)
            for dx, dz in QUARTERS.T.tolist():
                parents[ChunkKey(key.channel, 2 * key.cx + dx, 2 * key.cz + dz, key.level - 1)] = key
    slots = items.intern(list(parents))
    return slots, np.fromiter(map(items.slots.get, parents.values(), itertools.repeat(0)), np.intp, len(slots))
