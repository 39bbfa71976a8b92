"""Every item that the plan knows of, as a slot in parallel arrays."""

import itertools
from typing import Any, Final

import numpy as np
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.node_table import NodeTable
from streamer.planning.requests import Key, Listing

# Plain integers, not enums: numpy compares with them several times faster.

# Kinds, in the order in which a lane reads them.
PAGE: Final = 0
CHUNK: Final = 1
ASSET: Final = 2
NODE: Final = 3
_KINDS: Final[dict[type, int]] = {ChunkKey: CHUNK, AssetKey: ASSET, NodeKey: NODE}

# Stages: how far loading has come. From READING to READY an item's size counts as held.
ABSENT: Final = 0
RESTING: Final = 1  # Between quick attempts.
READING: Final = 2
DECODING: Final = 3
READ: Final = 4  # Waiting for a decoder.
READY: Final = 5
FAILING: Final = 6  # Between slow attempts.
BROKEN: Final = 7
SILENT: Final = 8  # Finished, with nothing to tell: a page that was read, or a chunk that proved empty.

# What the game was last told.
NOTHING: Final = 0
FAILURE: Final = 1
LOADED: Final = 2

# Which way an event is that the game has yet to take.
COMING: Final = 1
GOING: Final = 2

NO_SLOTS: Final = np.empty(0, np.intp)
_GROWTH_SLOTS, _FIRST_ROOM_SLOTS = 2048, 2**17
_SMALLEST_BYTES = 512  # Even a one-byte chunk is several Python objects.

_COLUMNS: Final = {
    "kind": np.uint8,
    "stage": np.uint8,
    "told": np.uint8,
    "lent": np.uint8,
    "refused": bool,
    "measured": bool,
    "outdated": bool,
    "size": np.int64,
    "wants": np.int32,
    "keeps": np.int32,
    "users": np.int32,
    "parent": np.intp,
    "asset": np.intp,
    "shown_parent": np.intp,
    "shown_asset": np.intp,
    "row": np.int32,
    "last_wanted": np.int64,
}


class Page(Struct, frozen=True):
    """A listing, once its items have slots."""

    slots: Array
    boxes: Array
    box_of: Array
    leaves: Array
    """The slots that belong to this place: not assets or ancestors, which other pages may list too."""
    depths: Array | None
    """0 for an asset, 1 for a root node, and so on. None if nothing depends on anything."""


class Table:
    """Slot 0 stands for "no parent" and "no asset": it is always loaded, and nobody wants it."""

    kind: Array
    stage: Array
    told: Array
    lent: Array
    refused: Mask
    """Wanted, but there is no room for it."""
    measured: Mask
    """Its size is known from decoding it, and not estimated."""
    outdated: Mask
    """It changed after its reading began, or for a node, after it was made. What is there must not be used again."""
    size: Array
    wants: Array
    """How many lanes want it in memory."""
    keeps: Array
    """How many lanes would have the game keep it."""
    users: Array
    """How many loaded nodes have it as their parent or asset."""
    parent: Array
    asset: Array
    shown_parent: Array
    shown_asset: Array
    """What a loaded node was delivered with."""
    row: Array
    """A node's row in `homes[slot]`."""
    last_wanted: Array

    def __init__(self) -> None:
        self._room = {name: np.zeros(1, dtype) for name, dtype in _COLUMNS.items()}
        vars(self).update(self._room)
        self.told[0], self.stage[0] = LOADED, SILENT
        self.keys: list[Any] = [None]
        self.labels: list[Any] = [None]
        """The keys that the game knows, which for assets have a revision."""
        self.contents: list[Any] = [None]
        """What was read: a Page, Survey, Chunk, Node or an asset's bytes."""
        self.values: list[Any] = [None]
        """What the game receives."""
        self.homes: list[NodeTable | None] = [None]
        self.errors: dict[int, StreamerError] = {}
        self.attempts: dict[int, int] = {}
        self.slots: dict[Key, int] = {}
        self.version = 0
        """Goes up whenever an item may have become finished."""
        self.has_versions = False
        """Whether a scene has changed, so that a page may tell of a known node anew."""
        self.changed_nodes: list[int] = []
        self._revisions: dict[Key, AssetKey] = {}
        self._free: list[int] = []

    def intern(self, keys: list[Any]) -> Array:
        """The slots of these keys, which are made if need be."""
        fresh = list(itertools.filterfalse(self.slots.__contains__, keys))
        if fresh:
            while len(self._free) < len(fresh):
                self._grow()
            taken, self._free[-len(fresh) :] = self._free[: -len(fresh) - 1 : -1], []
            self.slots.update(zip(fresh, taken, strict=True))
            for slot, key in zip(taken, fresh, strict=True):
                self.keys[slot] = self.labels[slot] = key
            for key in self._revisions.keys() & fresh if self._revisions else ():
                self.labels[self.slots[key]] = self._revisions[key]
            slots = np.array(taken, np.intp)
            self.kind[slots] = np.frombuffer(bytes(map(_KINDS.get, map(type, fresh), itertools.repeat(PAGE))), np.uint8)
            if len(fresh) == len(keys):
                return slots
        return np.fromiter(map(self.slots.__getitem__, keys), np.intp, len(keys))

    def add_page(self, listing: Listing) -> Page:
        slots = self.intern(listing.keys)
        new = self.size[slots] == 0
        self.size[slots[new]] = np.maximum(listing.sizes[new], _SMALLEST_BYTES)
        if listing.nodes is None or listing.assets is None:
            return Page(slots, listing.boxes, listing.box_of, slots, None)
        nodes, or_none = slots[: len(listing.assets)], np.append(slots, 0)
        parents = listing.nodes.parents
        self.parent[nodes], self.asset[nodes] = or_none[parents], or_none[listing.assets]
        self.row[nodes] = np.arange(len(nodes))
        for slot in nodes.tolist():
            self.homes[slot] = listing.nodes
        for row, slot in enumerate(nodes.tolist()) if self.has_versions else ():
            if (known := self.contents[slot]) is not None:
                self.outdated[slot] = is_changed = listing.nodes.node(known.key, row) != known
                self.changed_nodes += [slot] * is_changed
        depths = np.zeros(len(slots), np.uint8)
        depths[: len(nodes)] = listing.nodes.depths() + 1
        return Page(slots, listing.boxes, listing.box_of, np.delete(nodes, parents[parents >= 0]), depths)

    def free(self, slots: Array) -> None:
        for name in _COLUMNS:
            getattr(self, name)[slots] = 0
        keys, contents, values, homes, listed = self.keys, self.contents, self.values, self.homes, slots.tolist()
        for slot in listed:
            del self.slots[keys[slot]]
            keys[slot] = self.labels[slot] = contents[slot] = values[slot] = homes[slot] = None
        for slot in self.errors.keys() & listed:
            self.forget_failure(slot)
        self._free += listed

    def clear(self) -> None:
        """Let go of every object at once. The columns stay, for lanes that still name slots."""
        for objects in (self.keys, self.labels, self.contents, self.values, self.homes):
            objects[:] = [None] * len(objects)
        self.slots.clear()
        self.errors.clear()

    def revise(self, slot: int) -> None:
        label = self.labels[slot]
        self.labels[slot] = self._revisions[self.keys[slot]] = AssetKey(label.path, label.revision + 1)

    def retire(self, slot: int) -> int:
        """Give a loaded asset its next revision, and return a new slot with the old one and its users."""
        former = self.intern([(self.labels[slot], "former")]).item()
        for column in (self.kind, self.stage, self.told, self.size, self.users, self.values, self.labels):
            column[former] = column[slot]
        self.shown_asset[self.shown_asset == slot] = former
        self.size[slot], self.users[slot], self.outdated[former] = 0, 0, True
        self.revise(slot)
        return int(former)

    def forget_failure(self, slot: int) -> None:
        self.errors.pop(slot, None)
        self.attempts.pop(slot, None)

    def is_empty(self, key: ChunkKey) -> bool:
        """Whether there is no such chunk, provided that its page has been read."""
        return bool(self.stage[self.slots.get(key, 0)] == SILENT)

    def in_use(self) -> Mask:
        used = np.ones(len(self.keys), bool)
        used[self._free] = False
        return used

    def _grow(self) -> None:
        """A little at a time, to stay within a frame, into room that costs no memory until it is touched."""
        old = len(self.keys)
        extra = _GROWTH_SLOTS
        for name, column in self._room.items():
            if len(column) < old + extra:
                self._room[name] = np.empty(max(8 * old, _FIRST_ROOM_SLOTS), column.dtype)
                self._room[name][:old] = column[:old]
            self._room[name][old : old + extra] = 0
            setattr(self, name, self._room[name][: old + extra])
        for objects in (self.keys, self.labels, self.contents, self.values, self.homes):
            objects += [None] * extra
        self._free[:0] = range(old + extra - 1, old - 1, -1)


def counted(size_bytes: int) -> int:
    return max(size_bytes, _SMALLEST_BYTES)
