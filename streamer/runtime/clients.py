"""For tracked windows: what the world has delivered, by place, and which clients must hear when that changes."""

import math
from typing import Any

from streamer.formats.manifest import Manifest
from streamer.model.events import AssetLoaded, ChunkLoaded, LoadFailed, NodeLoaded
from streamer.model.keys import AssetKey, ChunkKey
from streamer.runtime.client import Client
from streamer.runtime.contents import Contents
from streamer.runtime.delivered import Delivered
from streamer.runtime.delivery import Delivery
from streamer.runtime.interest import Grid, Place

_LOADS = frozenset({ChunkLoaded, NodeLoaded, AssetLoaded})
_NODE_BYTES, _SMALLEST_BYTES = 1024, 512


class Clients:
    """For the game's thread. It costs nothing until the first tracked window."""

    def __init__(self, described: Manifest, delivery: Delivery, delivered: Delivered, contents: Contents) -> None:
        self.events: dict[Any, Any] = {}
        """By key. They follow the world's events a whole change at a time."""
        self.places: dict[Any, Place] = {}
        self.top_level = 0
        sizes = {name: described.block_size * each.chunk_blocks for name, each in described.channels.items()}
        grids = {size: Grid(size, [name for name in sizes if sizes[name] == size]) for size in sizes.values()}
        self.grids = {name: grids[size] for name, size in sizes.items()}
        self._delivery, self._delivered, self._contents = delivery, delivered, contents
        delivery.on_journal = self.catch_up

    def add(self, channels: tuple[str, ...]) -> Client:
        if self._delivery.journal is None:
            self._delivery.journal = list(self._delivered.events.values())
        return Client(self, channels)

    def catch_up(self) -> None:
        journal = self._delivery.journal
        if not journal or self._delivery.is_mid_change():
            return
        events, places = self.events, self.places
        for event in journal:
            key: Any = event.key
            if type(event) in _LOADS:
                events[key] = event
                if type(key) is not AssetKey:
                    places[key] = self._place(key, event)
            elif type(event) is not LoadFailed and events.pop(key, None) is not None and type(key) is not AssetKey:
                self.grids[key.channel].remove(key, places.pop(key))
        journal.clear()

    def size_of(self, event: Any) -> int:
        """As it counts against the memory limit."""
        if type(event) is NodeLoaded:
            return _NODE_BYTES + len(event.node._properties_json) + len(event.node._scripts_json)
        ticket = self._delivered.tickets.get(event.key, 0)
        held = self._contents.values.get(ticket) or self._contents.read.get(ticket)
        return max(held.size_bytes if held else 0, _SMALLEST_BYTES)

    def close(self) -> None:
        self._delivery.journal = None
        self.events.clear()
        for grid in self.grids.values():
            for sight in grid.sights:
                sight.shown.clear()

    def _place(self, key: Any, event: Any) -> Place:
        grid = self.grids[key.channel]
        if type(key) is ChunkKey:
            cx, cz, level = key.cx, key.cz, key.level
            if level > self.top_level:
                self.top_level = level
            return grid.add(key, cx << level, cz << level, (cx + 1 << level) - 1, (cz + 1 << level) - 1)
        size, node = grid.size, event.node
        x0, _, z0, x1, _, z1 = node.bounds or node.position * 2
        return grid.add(key, math.floor(x0 / size), math.floor(z0 / size), math.floor(x1 / size), math.floor(z1 / size))
