"""One tracked window's client: the difference between what it has been told and what the world has delivered."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from streamer.model import footprints
from streamer.model.areas import Area
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.footprints import KEEP_MARGIN, Footprint
from streamer.model.grid import Cell
from streamer.model.keys import ChunkKey
from streamer.runtime.lattice import Lattice

if TYPE_CHECKING:
    from streamer.runtime.clients import Clients

Place: TypeAlias = tuple[int, int, int, int]
"""The first and the last chunk that something lies in: cx0, cz0, cx1, cz1."""

_MOST_CELLS = 16_384
"""A window that is wider follows everything, and sorts it out by distance."""
_MOST_CELLS_A_THING = 16


class Grid:
    """What lies in each chunk of one size, and who is looking at it."""

    def __init__(self) -> None:
        self.size = 1.0
        self.things: dict[Cell, dict[Any, None]] = {}
        self.wide: dict[Any, Place] = {}
        self.watchers: defaultdict[Cell | None, set[Client]] = defaultdict(set)
        """Under None, those that are vast."""
        self.all: set[Client] = set()

    def clients(self) -> set["Client"]:
        return self.all

    def add(self, key: Any, place: Place) -> None:
        if (cells := _cells_of(place)) is None:
            self.wide[key] = place
        for cell in cells or ():
            self.things.setdefault(cell, {})[key] = None
        for client in self._watching(cells):
            if key.channel in client.channels:
                client.due[key] = client.order = None

    def remove(self, key: Any, place: Place) -> None:
        if (cells := _cells_of(place)) is None:
            del self.wide[key]
        for cell in cells or ():
            del self.things[cell][key]
            if not self.things[cell]:
                del self.things[cell]
        for client in self._watching(cells):
            if key in client.shown:
                client.due[key] = client.order = None
            else:  # It came and went, so a client that is not polled has nothing piling up.
                client.due.pop(key, None)

    def _watching(self, cells: list[Cell] | None) -> Iterable["Client"]:
        watchers = self.watchers
        if cells is None:
            return self.all
        if len(cells) == 1 and None not in watchers:
            return watchers.get(cells[0], ())
        return set[Client]().union(*(watchers.get(cell, ()) for cell in (*cells, None)))


class _Sight:
    """What a client sees of one grid: the chunks that it has touched, and has not left far behind."""

    def __init__(self, client: "Client", grid: Grid) -> None:
        self.client, self.grid = client, grid
        self.cells: set[Cell] = set()
        self.touched: list[Footprint] = []
        """For a vast window, which has no cells."""
        self._shape: Area | None = None
        self._spot: tuple[int, ...] = ()

    def look(self, shape: Area | None, x: float, z: float) -> None:
        grid, client = self.grid, self.client
        if shape is not self._shape and shape is not None:
            self._lattice, self._spot = Lattice(shape, grid.size), ()
        self._shape, spot = shape, () if shape is None else self._lattice.spot(x, z)
        if spot == self._spot and shape is not None:
            return
        self._spot, was_vast, cells, self.touched = spot, bool(self.touched), set[Cell](), []
        if shape is not None:
            here = self._lattice.footprint(spot)
            if (here.x1 - here.x0 + 2 * here.radius) * (
                here.z1 - here.z0 + 2 * here.radius
            ) > _MOST_CELLS * grid.size**2:
                self.touched = [here]
            else:
                cells = self._cells_from(here)
        entered, left, self.cells = cells - self.cells, self.cells - cells, cells
        for cell in (*entered, *[None] * bool(self.touched)):
            grid.watchers[cell].add(client)
        for cell in (*left, *[None] * (was_vast and not self.touched)):
            grid.watchers[cell].discard(client)
            if not grid.watchers[cell]:
                del grid.watchers[cell]
        grid.all.discard(client) if shape is None else grid.all.add(client)
        changed: Iterable[Cell] = grid.things if was_vast or self.touched else entered | left
        if changed or was_vast or self.touched:
            keys = itertools.chain(grid.wide, *filter(None, map(grid.things.get, changed)))
            client.due.update((key, None) for key in keys if key.channel in client.channels)
            client.order = None

    def sees(self, place: Place, *, is_shown: bool, is_chunk: bool) -> bool:
        x0, z0, x1, z1 = place
        if self.touched:
            size, here = self.grid.size, self.touched[0]
            dx, dz = (
                max(x0 * size - here.x1, here.x0 - (x1 + 1) * size, 0),
                max(z0 * size - here.z1, here.z0 - (z1 + 1) * size, 0),
            )
            return (
                math.hypot(dx, dz)
                <= here.radius + KEEP_MARGIN * size * (min(x1 - x0, z1 - z0) * is_chunk + 1) * is_shown
            )
        if x0 == x1 and z0 == z1:
            return (x0, z0) in self.cells
        return any(x0 <= x <= x1 and z0 <= z <= z1 for x, z in self.cells)

    def _cells_from(self, here: Footprint) -> set[Cell]:
        size = self.grid.size
        cx, cz = math.floor(here.x0 / size), math.floor(here.z0 / size)
        edges = (here.x0 / size - cx, here.z0 / size - cz, here.x1 / size - cx, here.z1 / size - cz, here.radius / size)
        touched, margin = _pattern(*(round(each, 6) for each in edges))
        return {(cx + dx, cz + dz) for dx, dz in touched} | self.cells.intersection(
            [(cx + x, cz + z) for x, z in margin]
        )


class Client:
    def __init__(self, world: "Clients", channels: tuple[str, ...]) -> None:
        self.channels = frozenset(channels)
        self.shown: dict[Any, Any] = {}
        self.due: dict[Any, None] = {}
        """The keys that may need an event."""
        self.order: list[Any] | None = None
        """The same, last first, unless they have been added to since."""
        self._world = world
        self._sights = {grid: _Sight(self, grid) for grid in map(world.grids.__getitem__, channels)}
        self._at: tuple[Area | None, float, float] = None, 0, 0
        self._children: defaultdict[Any, dict[Any, None]] = defaultdict(dict)
        self._overlapping: dict[ChunkKey, list[ChunkKey]] = {}
        """For a chunk in `order` that lies over or under others there: all of those, and itself."""
        self._users: Counter[Any] = Counter()
        self._rest: list[Event] = []
        """Of the change that is under way, last first."""

    def poll(
        self, shape: Area | None, x: float, z: float, max_items: int | None, max_bytes: float | None
    ) -> Iterator[Event]:
        self._world.catch_up()
        if (shape, x, z) != self._at:
            self._at = shape, x, z
            for sight in self._sights.values():
                sight.look(shape, x, z)
        if not (self.due or self._rest):
            return iter(())
        return self._events(math.inf if max_items is None else max_items, math.inf if max_bytes is None else max_bytes)

    def leave(self) -> None:
        self.poll(None, 0, 0, None, None)

    def _events(self, items_left: float, bytes_left: float) -> Iterator[Event]:
        is_first = not self._rest
        while True:
            while self._rest:
                self._record(event := self._rest.pop())
                yield event
                items_left -= 1
            if (items_left <= 0 and not is_first) or not (step := self._next()):
                return
            if bytes_left < math.inf:
                bytes_left -= sum(self._world.size_of(each) for each in step if not hasattr(each, "replaced"))
                if bytes_left < 0 and not is_first:
                    return
            self._rest, is_first = step[::-1], False

    def _next(self) -> list[Event]:
        """The next event or change. Loads and unloads take turns, nearest first, whatever order the world had."""
        while self.due:
            if not self.order:
                self.order = self._sorted()
                if top_level := self._world.top_level:
                    differing = {key for key in self.due if (key in self.shown) != (key in self._world.events)}
                    self._overlapping = _overlapping(differing, top_level)
            key = self.order[-1]
            if key in self.due and (step := self._swap(self._overlapping.get(key, [])) or self._step(key)):
                return step
            self.due.pop(key, None)
            self.order.pop()
        return []

    def _sorted(self) -> list[Any]:
        (_, x, z), places, grids, ranked = self._at, self._world.places, self._world.grids, ([], [])  # type: ignore[var-annotated]
        for key in self.due:
            distance = math.inf
            if (place := places.get(key)) is not None:
                size = grids[key.channel].size
                distance = math.hypot((place[0] + 0.5) * size - x, (place[1] + 0.5) * size - z)
            ranked[key in self.shown].append((distance, type(key).__name__, key))
        loads, unloads = ([key for _, _, key in sorted(each)] for each in ranked)
        return [key for pair in itertools.zip_longest(loads, unloads) for key in pair if key is not None][::-1]

    def _swap(self, keys: list[ChunkKey]) -> list[Event]:
        """A split or a merge, if some of these go and others come."""
        if not keys:
            return []
        events = self._world.events
        going = [key for key in keys if key in self.shown and key not in events]
        coming = [events[key] for key in keys if key in events and key not in self.shown and self._sees(key)]
        return [*(_unloaded(self.shown[key], replaced=True) for key in going), *coming] if going and coming else []

    def _step(self, key: Any) -> list[Event]:
        """The next thing to do about a key, or nothing if it is in step."""
        mine, theirs = self.shown.get(key), self._world.events.get(key)
        if theirs is None or not (self._users[key] or self._sees(key)):
            if mine is None:
                return []
            for child in sorted(self._children.get(key, ())):  # The world has unloaded them, or moved them on.
                return self._step(child) or self._change(child)
            return [] if self._users[key] else [_unloaded(mine)]
        if mine is not None and not _is_same(mine, theirs):
            return self._change(key)
        if mine is not None:  # An ancestor may stand where the client does not look, and changes with its descendants.
            return self._step(mine.node.parent) if type(mine) is NodeLoaded and mine.node.parent else []
        if type(theirs) is NodeLoaded:
            parent, asset = theirs.node.parent, theirs.asset_key
            if parent is not None and not _is_same(self.shown.get(parent), self._world.events[parent]):
                return self._change(parent)
            if asset is not None and asset not in self.shown:
                return [self._world.events[asset]]
        return [theirs]

    def _change(self, key: Any) -> list[Event]:
        """Bring a chunk, or a node with its ancestors and descendants, up to date: out from the leaves, and back in."""
        events, going, coming = self._world.events, dict[Any, None](), dict[Any, None]()

        def take_out(key: Any) -> None:
            if key not in going:
                for child in sorted(self._children.get(key, ())):
                    take_out(child)
                going[key] = None

        def put_in(key: Any) -> None:
            if key not in coming and (key in going or not _is_same(self.shown.get(key), events[key])):
                if (parent := getattr(getattr(events[key], "node", None), "parent", None)) is not None:
                    put_in(parent)
                coming[key] = None

        count, wanted = -1, [key] * (key not in self.shown)
        while count != len(going):
            count = len(going)
            for each in [key, *coming]:
                if each in self.shown:
                    take_out(each)
            coming.clear()
            for each in [*wanted, *(k for k in going if k in events and self._sees(k))]:
                put_in(each)
            count -= any(each in self.shown and each not in going for each in coming)
        for each in coming:
            if (asset := getattr(events[each], "asset_key", None)) is not None and asset not in self.shown:
                return [events[asset]]
        if not going:
            return [events[next(iter(coming))]]
        return [
            *(_unloaded(self.shown[each], replaced=each in coming) for each in going),
            *map(events.__getitem__, coming),
        ]

    def _sees(self, key: Any) -> bool:
        place = self._world.places.get(key)
        return place is not None and self._sights[self._world.grids[key.channel]].sees(
            place, is_shown=key in self.shown, is_chunk=type(key) is ChunkKey
        )

    def _record(self, event: Any) -> None:
        key, step = event.key, -1 if hasattr(event, "replaced") else 1
        if step > 0:
            self.shown[key] = event
        else:
            del self.shown[key]
        if type(event) is NodeLoaded or type(event) is NodeUnloaded:
            if (parent := event.node.parent) is not None and step > 0:
                self._children[parent][key] = None
            elif parent is not None:
                del self._children[parent][key]
                if not self._children[parent]:
                    del self._children[parent]
            for used in filter(None, (parent, event.asset_key)):
                self._users[used] += step
                if not self._users[used]:
                    del self._users[used]
                    self.due[used] = None
        if step > 0 and type(event) is not ChunkLoaded and not self._sees(key):
            self.due[key] = None  # If the node that it came for does not, it must go again.


def _overlapping(keys: set[Any], top_level: int) -> dict[ChunkKey, list[ChunkKey]]:
    groups: dict[ChunkKey, list[ChunkKey]] = {}
    for key in sorted(key for key in keys if type(key) is ChunkKey):
        for up in range(top_level - key.level, 0, -1):
            if (top := ChunkKey(key.channel, key.cx >> up, key.cz >> up, key.level + up)) in keys:
                groups[key] = groups.setdefault(top, [top])
                groups[key].append(key)
                break
    return groups


def _cells_of(place: Place) -> list[Cell] | None:
    x0, z0, x1, z1 = place
    if x0 == x1 and z0 == z1:
        return [(x0, z0)]
    if (x1 - x0 + 1) * (z1 - z0 + 1) > _MOST_CELLS_A_THING:
        return None
    return list(itertools.product(range(x0, x1 + 1), range(z0, z1 + 1)))


@lru_cache(256)
def _pattern(x0: float, z0: float, x1: float, z1: float, radius: float) -> tuple[list[Cell], list[Cell]]:
    """The chunks that a footprint near the origin touches, and those in its margin. Lengths are in chunks."""
    reach = math.ceil(radius + KEEP_MARGIN) + 1
    x, z = np.mgrid[-reach : math.ceil(x1) + reach, -reach : math.ceil(z1) + reach].reshape(2, -1)
    (outside,) = footprints.distances(
        footprints.stacked([Footprint(x0, z0, x1, z1, radius)]), np.array([x, z, x + 1, z + 1])
    )
    touched, margin = (
        list(zip(x[each].tolist(), z[each].tolist(), strict=True))
        for each in (outside <= 0, (outside > 0) & (outside <= KEEP_MARGIN))
    )
    return touched, margin


def _is_same(mine: Any, theirs: Any) -> bool:
    """Whether the client need not hear that the world has loaded it again."""
    if mine is theirs or mine is None:
        return mine is theirs
    if type(mine) is NodeLoaded:
        return bool(mine.node == theirs.node and mine.asset_key == theirs.asset_key)
    if type(mine) is ChunkLoaded and mine.value is not theirs.value:
        arrays = (
            (each.chunk.padded.tobytes(), each.chunk.present.tobytes(), str(each.chunk._counts))
            for each in (mine, theirs)
        )
        return mine.value is mine.chunk.data and next(arrays) == next(arrays)
    return True


def _unloaded(event: Any, *, replaced: bool = False) -> Event:
    if type(event) is NodeLoaded:
        return NodeUnloaded(event.key, event.node, event.asset, event.asset_key, replaced)
    if type(event) is ChunkLoaded:
        return ChunkUnloaded(event.key, event.chunk, event.value, replaced)
    return AssetUnloaded(event.key, event.value)
