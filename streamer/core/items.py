"""Every item that the core knows of, as a slot in parallel arrays."""

import itertools
from typing import Any, Final

import numpy as np

from streamer.core import stages
from streamer.core.stages import Happened
from streamer.errors import StreamerError
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.node_table import NodeTable

# Kinds, in the order in which they are best read.
PAGE: Final = 0
CHUNK: Final = 1
ASSET: Final = 2
NODE: Final = 3
_KINDS: Final[dict[type, int]] = {ChunkKey: CHUNK, AssetKey: ASSET, NodeKey: NODE}

NO_SLOTS: Final = np.empty(0, np.intp)
SMALLEST_BYTES: Final = 512  # Even a one-byte chunk is several Python objects.

_FIRST_SLOTS = 2048
_COLUMNS: Final = {
    np.uint8: "kind stage stale attempts level variant",
    bool: "is_used is_decoded is_measured is_changed is_refused is_unlisted is_in_tree is_idle is_spare is_pinned",
    np.int32: "stream wants keeps users offered row _first_place",
    np.int64: "size input_size held _claimed ticket digest shown shown_digest reported listed_at last_wanted "
    "parent asset shown_parent shown_asset",
}


class Items:
    """Slot 0 stands for "no parent" and "no asset". Nobody wants it, and it is never shown."""

    is_used: Mask
    kind: Array
    stream: Array
    """The number of the channel that first listed it."""
    boxes: Array
    """Its own ground."""

    # Loading.
    stage: Array
    ticket: Array
    """Of the version that is in memory, from READ to READY."""
    digest: Array
    is_decoded: Mask
    """Whether it goes through a decoder."""
    attempts: Array
    stale: Array
    """See `invalidation`."""
    is_changed: Mask
    """The world has changed it, and the game has not yet had the result."""

    # Claims and memory.
    wants: Array
    """How many claims want it in memory."""
    keeps: Array
    """How many claims would have the game keep it."""
    last_wanted: Array
    size: Array
    """The bytes that it should take."""
    input_size: Array
    """The bytes that were read for its decoder."""
    is_measured: Mask
    """Its size is known from decoding it."""
    held: Array
    """The bytes that are counted for it."""
    is_refused: Mask
    """Claimed, but there is no room for it."""

    # The game's side. A load counts from when it is offered, and an unload only once it has been taken.
    shown: Array
    """The ticket that the game holds."""
    shown_digest: Array
    reported: Array
    """The ticket of its `LoadFailed`."""
    offered: Array
    """The outbox that has an event for it under way."""
    users: Array
    """How many shown nodes have it as their parent or asset."""

    # Chunks of a channel that has levels. See `cuts`.
    level: Array
    is_unlisted: Mask
    """Its page has been read, and there is no such chunk."""
    is_in_tree: Mask
    is_idle: Mask
    """No delivering lane would show it, though one may claim it with its siblings."""
    is_spare: Mask
    """As things stand the game need not be given it, so it is not fetched for delivery."""
    is_pinned: Mask
    """The game must keep it until other chunks take its place."""

    # Nodes.
    parent: Array
    asset: Array
    shown_parent: Array
    shown_asset: Array
    variant: Array
    """With `Lods`: which of its assets it has, from 1."""
    row: Array
    """In `homes[slot]`."""
    listed_at: Array
    """When the read began that gave it that home."""

    _claimed: Array
    _first_place: Array

    def __init__(self, first_ticket: int) -> None:
        self.slots: dict[Any, int] = {}
        self.keys: list[Any] = []
        self.contents: list[Any] = []
        """A `Page`, a `Survey`, or a node as it is sent. All else is kept in the game's process."""
        self.homes: list[NodeTable | None] = []
        self.errors: dict[int, StreamerError] = {}
        self.top_level = 0
        """The highest that any has had."""
        self.first = NO_SLOTS
        """While there are any of these, only they are given memory."""
        self.claimed_bytes = 0
        """The size of all that is wanted or kept."""
        self.stale_slots = NO_SLOTS
        """All that are `stale`."""
        self._next_ticket = first_ticket
        self._free: list[int] = []
        self._columns = [name for names in _COLUMNS.values() for name in names.split()]
        self._grow(_FIRST_SLOTS)
        self._free.pop()

    def advance(self, slots: Array | int, happened: Happened) -> None:
        following = stages.NEXT_BY_HAPPENING[happened][self.stage[slots]]
        assert following.max(initial=0) != stages.IMPOSSIBLE, f"{happened.name} cannot follow {self.stage[slots]}"
        self.stage[slots] = following

    def new_ticket(self, count: int = 1) -> int:
        """The first of that many. Runs, batches and evictions are numbered from the same series."""
        self._next_ticket += count
        return self._next_ticket - count

    def give_tickets(self, slots: Array) -> None:
        self.ticket[slots] = self.new_ticket(len(slots)) + np.arange(len(slots))

    def is_claimed(self, slots: Array | slice) -> Mask:
        """What is only kept is not fetched, but it is held, and brought up to date."""
        is_held = (self.shown[slots] > 0) | (self.is_changed[slots] & (self.kind[slots] == PAGE))
        claimed: Mask = (self.wants[slots] > 0) | ((self.keeps[slots] > 0) & is_held)
        return claimed

    def recount(self, slots: Array) -> None:
        """After their claims or sizes have changed."""
        slots = slots[self.are_first(slots)]
        claimed = self.size[slots] * (self.wants[slots] + self.keeps[slots] > 0)
        self.claimed_bytes += int((claimed - self._claimed[slots]).sum())
        self._claimed[slots] = claimed

    def are_first(self, slots: Array) -> Mask:
        """Which are not repeats of an earlier one."""
        places = np.arange(len(slots), dtype=np.int32)
        self._first_place[slots[::-1]] = places[::-1]
        are_first: Mask = self._first_place[slots] == places
        return are_first

    def places_in(self, slots: Array, among: Array) -> Array:
        """Where each of `slots` stands in `among`, or -1. Of repeats, the last counts."""
        self._first_place[slots] = -1
        self._first_place[among] = np.arange(len(among), dtype=np.int32)
        places: Array = self._first_place[slots]
        return places

    def intern(self, keys: list[Any]) -> Array:
        """The slots of these distinct keys, which are made if need be."""
        if fresh := list(itertools.filterfalse(self.slots.__contains__, keys)):
            if len(self._free) < len(fresh):
                self._grow(max(len(fresh), len(self.keys) // 2))
            taken, self._free[-len(fresh) :] = self._free[: -len(fresh) - 1 : -1], []
            self.slots.update(zip(fresh, taken, strict=True))
            for slot, key in zip(taken, fresh, strict=True):
                self.keys[slot] = key
            slots = np.array(taken, np.intp)
            self.kind[slots] = np.frombuffer(bytes(map(_KINDS.get, map(type, fresh), itertools.repeat(PAGE))), np.uint8)
            self.is_used[slots] = True
            if len(fresh) == len(keys):
                return slots
        return np.fromiter(map(self.slots.__getitem__, keys), np.intp, len(keys))

    def retire(self, slot: int) -> int:
        """Move the shown revision of an asset to a slot that nobody wants, so that it leaves with its last node."""
        former = self.intern([("former", self.shown.item(slot))]).item()
        for column in (self.kind, self.stream, self.is_decoded, self.shown, self.users, self.held, self.boxes.T):
            column[former] = column[slot]
        self.shown_asset[self.shown_asset == slot] = former
        self.shown[slot] = self.users[slot] = self.held[slot] = 0
        return int(former)

    def free(self, slots: Array) -> None:
        for name in self._columns:
            getattr(self, name)[slots] = 0
        self.stale_slots, listed = self.stale_slots[self.stale[self.stale_slots] > 0], slots.tolist()
        for slot in listed:
            del self.slots[self.keys[slot]]
            self.keys[slot] = self.contents[slot] = self.homes[slot] = None
        self._free += listed

    def _grow(self, extra: int) -> None:
        old = len(self.keys)
        for dtype, names in _COLUMNS.items():
            for name in names.split():
                column = np.zeros(old + extra, dtype)
                column[:old] = getattr(self, name, 0)
                setattr(self, name, column)
        self.boxes = np.concatenate([self.boxes, np.zeros((4, extra))], axis=1) if old else np.zeros((4, extra))
        for objects in (self.keys, self.contents, self.homes):
            objects += [None] * extra
        self._free[:0] = range(old + extra - 1, old - 1, -1)
