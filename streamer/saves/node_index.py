"""The player's changes to one scene, and an index of where the nodes that were added or moved now stand.

The world's pages stay where they are, less the nodes that were removed or moved away. Added and moved nodes are listed
by the fields that they touch. So each node is found where it now stands and nowhere else, whatever is read first.

To be placed, a moved node needs its *family* from the world: its ancestors and descendants. A copy is kept with the
change, so that a save opens without looking each one up, and is fetched again when the scene is patched.
"""

import itertools
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import StreamerError, detached
from streamer.formats import node_ranges, saves
from streamer.formats.saves import NodeChange, NodeEdit
from streamer.model import areas
from streamer.model.grid import Cell
from streamer.saves import nodes
from streamer.saves.database import Database, sealed
from streamer.saves.nodes import Row, Rows

_Asked = TypeVar("_Asked")
_Found = TypeVar("_Found")

# Places that are no field.
_MARK = 2**62
WIDE = _MARK, 0
"""Of nodes that touch too many fields to be listed in each."""
UNPLACED = _MARK, 1
_BORROWED, _INCLUDING = (_MARK, 2), (_MARK, 3)
"""Of families that come from the scene, and from scenes that an added node includes."""

_MOST_FIELDS = 64
_STAMP = ""  # No node has this name. Its entry says which version of the scene the families are from.


class Scene(Protocol):
    """What lies under the save. Each call may wait, or raise."""

    def stamp(self) -> bytes: ...

    def families(self, names: Collection[str]) -> Mapping[str, Rows]: ...

    def expand(self, spec: bytes) -> Rows: ...


class Entry(Struct, frozen=True, array_like=True, gc=False):
    change: NodeChange
    family: tuple[Row, ...] = ()
    """As they are before any change."""
    places: frozenset[Cell] = frozenset()


_decode = msgspec.msgpack.Decoder(Entry).decode


def stored_entries(database: Database, channel: str, names: list[str]) -> dict[str, Entry]:
    rows = database.rows_in("SELECT name, data FROM nodes WHERE channel = ? AND name IN (%s)", channel, names)
    return {name: _decode(database.unsealed(data, "node", channel, name)) for name, data in rows}


class NodeIndex:
    """Hold `lock`, and call `catch_up`, before asking anything."""

    def __init__(self, database: Database, channel: str, field_size: float) -> None:
        self.lock = threading.RLock()
        self.edits: deque[tuple[int, NodeEdit]] = deque()
        self.scene: Scene | None = None
        """None if the world has lost the channel."""
        self.on_moved: Callable[[set[Cell]], None] = lambda places: None
        self.error: StreamerError | None = None
        """Why some node is not placed."""
        self.unsaved: dict[str, Entry | None] = {}
        self._unsaved_at: defaultdict[Cell, set[str]] = defaultdict(set)
        self._database, self._channel, self._field_size = database, channel, field_size
        self._has_stored = bool(database.rows("SELECT 1 FROM nodes WHERE channel = ? LIMIT 1", channel))
        self._to_place: dict[str, None] = {}
        self._moved: set[Cell] = set()
        self._stamp: bytes | None = None

    def catch_up(self, through: float = math.inf, *, retry: bool = False) -> None:
        """Apply the edits so far, and place what can be placed. `retry`: also what could not be, last time."""
        while self.edits and self.edits[0][0] <= through:
            self._apply(self.edits[0][1])
            self.edits.popleft()
        if self.scene is not None and (self._has_stored or self.unsaved):
            if retry:
                self._to_place |= dict.fromkeys(self.names_at(UNPLACED))
                self.error = None
            self._follow_scene(self.scene)
            self._place(self.scene)
        if self._moved:
            moved, self._moved = self._moved, set()
            self.on_moved(moved)

    def entries(self, names: Iterable[str]) -> dict[str, Entry]:
        listed = list(names)
        missing = [name for name in listed if name not in self.unsaved] if self._has_stored else []
        unsaved = {name: entry for name in self.unsaved.keys() & listed if (entry := self.unsaved[name]) is not None}
        return stored_entries(self._database, self._channel, missing) | unsaved

    def changes(self, names: Iterable[str]) -> dict[str, NodeChange]:
        return {name: entry.change for name, entry in self.entries(names).items()}

    def names(self) -> list[str]:
        return [name for name in self._names_from("") if name != _STAMP]

    def names_at(self, place: Cell) -> list[str]:
        statement = "SELECT name FROM places WHERE channel = ? AND fx = ? AND fz = ?"
        stored = self._database.rows(statement, self._channel, *place) if self._has_stored else []
        return sorted([name for (name,) in stored if name not in self.unsaved] + list(self._unsaved_at.get(place, ())))

    def fields(self) -> list[Cell]:
        stored = self._database.rows("SELECT DISTINCT fx, fz FROM places WHERE channel = ?", self._channel)
        return sorted(place for place in {*stored, *self._unsaved_at} if place[0] != _MARK)

    def listed_at(self, place: Cell) -> Rows:
        """The added and moved nodes there, as they now are, with their ancestors."""
        entries, found = self.entries(self.names_at(place)), dict[str, Row]()
        others = {row.name for entry in entries.values() for row in entry.family} - entries.keys()
        changes = {name: entry.change for name, entry in entries.items()} | self.changes(others)
        for name in sorted(entries):
            rows, own = self._as_now(name, entries[name], changes)
            here = own if len(own) == 1 else [each for each in own if place in self._places_of(rows[each])]
            found |= nodes.with_ancestors(rows, here)
        return found

    def offer(self, rows: Rows, changes: Mapping[str, NodeChange], *, is_generated: bool) -> None:
        """A page of the world. With no server, or from a generator, it is the only way to find a moved node in it."""
        moved = [name for name, change in changes.items() if nodes.displaces(change) and not change.hides]
        for name, entry in self.entries(moved).items():
            known = {row.name: row for row in entry.family}
            family = ({} if is_generated else known) | nodes.with_ancestors(rows, nodes.under(rows, name))
            if family != known and (is_generated or UNPLACED in entry.places):
                marks = frozenset() if is_generated else entry.places & {UNPLACED, _BORROWED}
                self._settle(name, entry, nodes.with_ancestors(family, family), marks)
        self.catch_up(0)

    def write(self, database: Database, entries: Mapping[str, Entry | None]) -> None:
        """For a fold, inside its transaction."""
        channel, kept = self._channel, {name: entry for name, entry in entries.items() if entry is not None}
        database.rows_in("DELETE FROM places WHERE channel = ? AND name IN (%s)", channel, list(entries))
        database.rows_in("DELETE FROM nodes WHERE channel = ? AND name IN (%s)", channel, list(entries.keys() - kept))
        database.insert("nodes", [(channel, n, sealed(saves.encode(e), "node", channel, n)) for n, e in kept.items()])
        database.insert("places", [(channel, *place, name) for name, entry in kept.items() for place in entry.places])

    def note_written(self, entries: Mapping[str, Entry | None]) -> None:
        self._has_stored |= bool(entries)
        for name, entry in entries.items():
            if self.unsaved[name] is entry:
                self._unlist(name)
                del self.unsaved[name]

    def _apply(self, edit: NodeEdit) -> None:
        if isinstance(edit, saves.ChangeNode):
            old = self.entries([edit.name]).get(edit.name)
            change = nodes.merged(old.change if old else None, edit.change)
            self._set(
                edit.name, Entry(change) if old is None or edit.change.hides else replace(old, change=change), old
            )
            if nodes.displaces(edit.change):
                self._to_place[self._top_of(edit.name, change)] = None
        elif isinstance(edit, saves.AddNodes):
            # What was done inside an earlier scene of the same name does not carry over.
            inside = self.entries(name for include in edit.includes for name in self._names_from(f"{include}/"))
            for name, old in inside.items():
                if not old.change.added_with:
                    self._set(name, None, old)
            before, top = self.entries(edit.names), edit.names[0]
            for name in edit.names:
                self._set(name, Entry(NodeChange(True, top, edit.spec if name == top else None)), before.get(name))
            self._to_place[top] = None
        else:
            self._reset(edit.area)
        if self.scene is None or len(self._to_place) > 4096:
            self._place(self.scene)

    def _reset(self, packed_area: tuple[float, ...]) -> None:
        self._place(self.scene)
        entries = self.entries(self.names())
        names = list(entries)
        if packed_area:
            places = self._positions(entries)
            x, z = np.array(list(places.values()), float).reshape(-1, 2).T
            names = list(itertools.compress(places, areas.contains(areas.unpacked(packed_area), x, z).tolist()))
        gone = set(names)
        for name, entry in entries.items():
            top = entry.change.added_with
            if top in gone or (name in gone and top is None):
                self._set(name, None, entry)
            elif name in gone:  # One of a family that stays.
                self._set(name, Entry(NodeChange(True, top)), entry)
        # A node that goes back to its place may go to ground that its relatives' entries do not have.
        relatives = (name for name, entry in entries.items() if len(entry.family) > 1)
        self._to_place |= dict.fromkeys(relatives if gone else ())

    def _positions(self, entries: dict[str, Entry]) -> dict[str, tuple[float, float]]:
        """Where each changed node stands, or stood when it was removed, as far as can be told."""
        places = {name: entry.change.seen_at for name, entry in entries.items() if entry.change.seen_at}
        changes = {name: replace(entry.change, hides=False) for name, entry in entries.items()}
        families = [{row.name: row for row in entry.family} for entry in entries.values() if entry.family]
        try:
            unknown = [name for name, entry in entries.items() if not entry.family and not entry.change.added_with]
            families[:0] = self.scene.families(unknown).values() if self.scene else ()
        except StreamerError:
            pass
        for family in families:
            rows = nodes.changed(family, changes)[0]
            places |= {name: rows[name].transform.position[::2] for name in rows.keys() & entries.keys()}
        return places | {name: each.position[::2] for name, each in changes.items() if each.position is not None}

    def _follow_scene(self, scene: Scene) -> None:
        if self._stamp is None:
            self._forget_families(_INCLUDING)
            self._stamp = self.changes([_STAMP]).get(_STAMP, NodeChange()).spec or b""
        try:
            stamp = scene.stamp()
        except StreamerError:  # The scene reports that itself.
            return
        if stamp != self._stamp:
            self._forget_families(_BORROWED)
            self._set(_STAMP, Entry(NodeChange(spec=stamp)), None)
            self._stamp = stamp

    def _forget_families(self, place: Cell) -> None:
        """They serve until the new ones have been fetched."""
        for name, entry in self.entries(self.names_at(place)).items():
            self._set(name, replace(entry, places=entry.places | {UNPLACED}), None)
            self._to_place[name] = None

    def _place(self, scene: Scene | None) -> None:
        entries, self._to_place = self.entries(self._to_place), {}
        entries = {
            n: e for n, e in entries.items() if e.change.spec or (nodes.displaces(e.change) and not e.change.hides)
        }
        unknown = {name for name, entry in entries.items() if not entry.family or UNPLACED in entry.places}
        moved = [name for name in unknown if entries[name].change.spec is None]
        found = self._attempt(scene.families, moved) if scene and moved else None
        for name, entry in entries.items():
            family, marks = {row.name: row for row in entry.family}, entry.places & {_BORROWED, _INCLUDING}
            if name in unknown and entry.change.spec is not None:
                if (added := self._attempt(scene.expand, entry.change.spec) if scene else None) is None:
                    marks |= {UNPLACED}
                else:
                    family, marks = added, frozenset([_INCLUDING] * any(row.is_include for row in added.values()))
            elif name in unknown and found is None:
                marks |= {UNPLACED}
            elif found is not None and name in unknown and (name in found or _BORROWED in marks or not family):
                family, marks = found.get(name, {}), frozenset({_BORROWED})  # A patch may bring one that is not found.
            self._settle(name, entry, family, marks)

    def _attempt(self, fetch: Callable[[_Asked], _Found], asked: _Asked) -> _Found | None:
        try:
            return fetch(asked)
        except StreamerError as error:
            self.error = detached(error)
            return None

    def _settle(self, name: str, entry: Entry, family: Rows, marks: frozenset[Cell]) -> None:
        placed = replace(entry, family=tuple(family.values()))
        changes = {name: entry.change} | self.changes(family.keys() - {name})
        rows, own = self._as_now(name, placed, changes)
        self._set(name, replace(placed, places=marks.union(*(self._places_of(rows[each]) for each in own))), entry)

    def _as_now(self, name: str, entry: Entry, changes: Mapping[str, NodeChange]) -> tuple[Rows, list[str]]:
        """An entry's family with the changes made, and which of them are its own to list."""
        rows = nodes.changed({row.name: row for row in entry.family}, changes, entry.change.added_with)[0]
        return rows, nodes.under(rows, name)

    def _places_of(self, row: Row) -> set[Cell]:
        """Those that it touches, or can be seen from."""
        far = sum(each.view_distance for each in node_ranges.ranges_by_row([row.properties]).values())
        edges = (edge + side * far for edge, side in zip(row.ground(), (-1, -1, 1, 1), strict=True))
        x0, z0, x1, z1 = (math.floor(edge / self._field_size) for edge in edges)
        if (x1 - x0 + 1) * (z1 - z0 + 1) > _MOST_FIELDS:
            return {WIDE}
        return set(itertools.product(range(x0, x1 + 1), range(z0, z1 + 1)))

    def _top_of(self, name: str, change: NodeChange) -> str:
        """The entry that lists it. Inside a scene that an added node includes, only its name tells."""
        holders = ["/".join(name.split("/")[:count]) for count in range(1, name.count("/") + 1)]
        tops = [each.added_with for each in self.changes(holders).values() if each.added_with]
        entries = self.entries(tops)
        inside = (top for top in tops if top in entries and any(row.name == name for row in entries[top].family))
        return change.added_with or next(inside, name)

    def _names_from(self, prefix: str) -> list[str]:
        statement = "SELECT name FROM nodes WHERE channel = ? AND name >= ? AND name < ?"
        stored = self._database.rows(statement, self._channel, prefix, prefix + "\U0010ffff")
        return sorted({name for (name,) in stored} | {name for name in self.unsaved if name.startswith(prefix)})

    def _set(self, name: str, entry: Entry | None, old: Entry | None) -> None:
        self._unlist(name)
        self.unsaved[name] = entry
        for place in entry.places if entry else ():
            self._unsaved_at[place].add(name)
        self._moved.update(*(each.places - {_BORROWED, _INCLUDING, UNPLACED} for each in (entry, old) if each))

    def _unlist(self, name: str) -> None:
        for place in old.places if (old := self.unsaved.get(name)) else ():
            self._unsaved_at[place].discard(name)
            if not self._unsaved_at[place]:
                del self._unsaved_at[place]
