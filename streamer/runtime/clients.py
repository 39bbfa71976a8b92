"""For tracked windows: what the world has delivered, by place, and which clients must hear when that changes."""

import math
from collections import defaultdict
from typing import Any, TypeAlias

from streamer.formats.manifest import Manifest
from streamer.model.events import AssetLoaded, ChunkLoaded, LoadFailed, NodeLoaded
from streamer.model.keys import AssetKey, ChunkKey
from streamer.runtime.client import Client, Grid, Place
from streamer.runtime.contents import Contents
from streamer.runtime.delivered import Delivered
from streamer.runtime.delivery import Delivery

_LOADS = frozenset({ChunkLoaded, NodeLoaded, AssetLoaded})
_NODE_BYTES, _SMALLEST_BYTES = 1024, 512

_Loaded: TypeAlias = tuple[Any, Place]


class Clients:
    """For the game's thread. It costs nothing until the first tracked window."""

    def __init__(self, described: Manifest, delivery: Delivery, delivered: Delivered, contents: Contents) -> None:
        self.events: dict[Any, Any] = {}
        """By key. They follow the world's events a whole change at a time."""
        self.places: dict[Any, Place] = {}
        self.top_level = 0
        grids: defaultdict[float, Grid] = defaultdict(Grid)
        self._sizes = {name: described.block_size * each.chunk_blocks for name, each in described.channels.items()}
        self.grids = {name: grids[size] for name, size in self._sizes.items()}
        """Channels with one size of chunk share one."""
        for name, size in self._sizes.items():
            self.grids[name].size = size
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
                    place = places[key] = self._place_of(event)
                    self.grids[key.channel].add(key, place)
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
            for client in grid.clients():
                client.shown.clear()

    def _place_of(self, event: Any) -> Place:
        if type(key := event.key) is ChunkKey:
            if level := key.level:
                self.top_level = max(self.top_level, level)
            return key.cx << level, key.cz << level, (key.cx + 1 << level) - 1, (key.cz + 1 << level) - 1
        size, node = self._sizes[key.channel], event.node
        if node.bounds is None:
            cx, cz = math.floor(node.position[0] / size), math.floor(node.position[2] / size)
            return cx, cz, cx, cz
        x0, _, z0, x1, _, z1 = node.bounds
        return math.floor(x0 / size), math.floor(z0 / size), math.floor(x1 / size), math.floor(z1 / size)
