"""One tracked window's client: the difference between what it has been told and what the world has delivered."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from streamer.model.areas import Area
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.runtime.interest import Due, Sight

if TYPE_CHECKING:
    from streamer.runtime.clients import Clients

_UNLOADS = frozenset({ChunkUnloaded, NodeUnloaded, AssetUnloaded})
_NOTHING: Iterator[Event] = iter(())


class Client:
    def __init__(self, world: "Clients", channels: tuple[str, ...]) -> None:
        self.shown: dict[Any, Any] = {}
        self.due = Due()
        self._order: list[Any] = []
        """The same, last first, unless they have grown since."""
        self._world = world
        grids = {name: world.grids[name] for name in channels}
        sights = {grid: Sight(grid, frozenset(channels), self.shown, self.due) for grid in grids.values()}
        self._sights = list(sights.values())
        self._sight_of = {name: sights[grid] for name, grid in grids.items()}
        self._at = 0.0, 0.0
        self._overlapping: dict[ChunkKey, list[ChunkKey]] = {}
        """For a chunk in `_order` that lies over or under others there: all of those, and itself."""
        self._children: dict[NodeKey, set[NodeKey]] = {}
        self._users: dict[AssetKey, int] = {}
        """These two are of the nodes shown."""
        self._rest: list[Event] = []
        """Of the change that is under way, last first."""

    def poll(
        self, shape: Area | None, x: float, z: float, max_items: int | None, max_bytes: float | None
    ) -> Iterator[Event]:
        self._world.catch_up()
        for sight in self._sights:
            sight.look(shape, x, z)
        if not (self.due or self._rest):
            return _NOTHING
        self._at = x, z
        return self._events(math.inf if max_items is None else max_items, math.inf if max_bytes is None else max_bytes)

    def leave(self) -> None:
        self.poll(None, 0, 0, None, None)

    def _events(self, items_left: float, bytes_left: float) -> Iterator[Event]:
        rest, is_first = self._rest, not self._rest
        while True:
            while rest:
                self._record(event := rest.pop())
                self.due[event.key] = None  # It came for another's sake, or the world may have moved on meanwhile.
                yield event
                items_left -= 1
            if (items_left <= 0 and not is_first) or not (step := self._next()):
                return
            if bytes_left < math.inf:
                bytes_left -= sum(self._world.size_of(each) for each in step if type(each) not in _UNLOADS)
                if bytes_left < 0 and not is_first:
                    return
            is_first = False
            if len(step) == 1 and (event := step[0]).key == self._order[-1]:
                del self.due[self._order.pop()]
                self._record(event)
                yield event
                items_left -= 1
            else:
                rest += reversed(step)

    def _next(self) -> Sequence[Event]:
        """The next event or change. Loads and unloads take turns, nearest first, whatever order the world had."""
        due = self.due
        while due:
            if due.has_grown or not self._order:
                self._line_up()
            if (key := self._order[-1]) in due:
                if step := (self._overlapping and self._swap(key)) or self._step(key):
                    return step
                del due[key]
            self._order.pop()
        return ()

    def _line_up(self) -> None:
        places, shown, at = self._world.places, self.shown, self._at
        ranked: tuple[list[Any], list[Any]] = [], []
        for key in self.due:
            distance = math.inf if (place := places.get(key)) is None else math.dist(place.point, at)
            ranked[key in shown].append((distance, getattr(key, "channel", ""), key))
        pairs = itertools.zip_longest(*map(sorted, ranked))
        self._order, self.due.has_grown = [each[2] for pair in pairs for each in pair if each][::-1], False
        if top_level := self._world.top_level:
            differing = {key for key in self.due if (key in shown) != (key in self._world.events)}
            self._overlapping = _overlapping(differing, top_level)

    def _swap(self, chunk: ChunkKey) -> list[Event]:
        """A split or a merge, if some of the chunks on its ground go and others come."""
        events, keys = self._world.events, self._overlapping.get(chunk, ())
        going = [key for key in keys if key in self.shown and key not in events]
        coming = [events[key] for key in keys if key in events and key not in self.shown and self._sees(key)]
        return [*(_unloaded(self.shown[key], replaced=True) for key in going), *coming] if going and coming else []

    def _step(self, key: Any) -> list[Event]:
        """The next thing to do about a key, or nothing if it is in step."""
        mine, theirs = self.shown.get(key), self._world.events.get(key)
        if theirs is None or not (self._sees(key) or key in self._children):
            if key in self._children:  # The world has unloaded them, or moved them on.
                return self._step(child := min(self._children[key])) or self._change(child)
            return [] if mine is None or key in self._users else [_unloaded(mine)]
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
        return place is not None and self._sight_of[key.channel].sees(key, place)

    def _record(self, event: Any) -> None:
        kind = type(event)
        if kind in _UNLOADS:
            del self.shown[event.key]
            if kind is NodeUnloaded:
                self._release(event.key, event.node.parent, event.asset_key)
        else:
            self.shown[event.key] = event
            if kind is NodeLoaded:
                self._use(event.key, event.node.parent, event.asset_key)

    def _use(self, key: NodeKey, parent: NodeKey | None, asset: AssetKey | None) -> None:
        if parent is not None:
            self._children.setdefault(parent, set()).add(key)
        if asset is not None:
            self._users[asset] = self._users.get(asset, 0) + 1
            self.due.pop(asset, None)

    def _release(self, key: NodeKey, parent: NodeKey | None, asset: AssetKey | None) -> None:
        if parent is not None:
            self._children[parent].remove(key)
            if not self._children[parent]:
                del self._children[parent]
                self.due[parent] = None
        if asset is not None:
            if users := self._users.pop(asset) - 1:
                self._users[asset] = users
            else:
                self.due[asset] = None  # It waits for the end of `_order`, in case another node comes that needs it.


def _overlapping(keys: set[Any], top_level: int) -> dict[ChunkKey, list[ChunkKey]]:
    groups: dict[ChunkKey, list[ChunkKey]] = {}
    for key in sorted(key for key in keys if type(key) is ChunkKey):
        for up in range(top_level - key.level, 0, -1):
            if (top := ChunkKey(key.channel, key.cx >> up, key.cz >> up, key.level + up)) in keys:
                groups[key] = groups.setdefault(top, [top])
                groups[key].append(key)
                break
    return groups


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
