"""A scene channel with the player's added, moved and removed nodes laid over it.

The world's pages stay where they are, less the nodes that were removed or moved away. Moved and added nodes get pages
of their own, at their new places. So each node is listed where it now stands and nowhere else, whatever is read first.

Placing a change may need a part of the world that cannot be read, as when the server is gone. The rest of the scene
then goes on without it, and a *gap* stands in: a page that fails for as long as that part does.
"""

import math
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import TypeAlias

import msgspec
import numpy as np

from streamer.errors import StreamerError, detached
from streamer.formats import frames, scene_pages, scene_tree
from streamer.formats.saves import NodeChange
from streamer.formats.scene_pages import ScenePage
from streamer.model import transforms
from streamer.model.channels import Scene
from streamer.model.grid import Array
from streamer.model.node_table import BOUNDS, POSITION, QUATERNION, ROTATION, NodeTable
from streamer.model.transforms import Transform
from streamer.sources.requests import Answer, Listing, Survey
from streamer.sources.scene_source import SceneSource

_Id: TypeAlias = tuple[int, ...]
_Changes: TypeAlias = dict[str, NodeChange]
_Attempt: TypeAlias = Callable[[], object]

_ALL_GROUND = (-math.inf, -math.inf, math.inf, math.inf)
_GAP_LEVEL = -2
_ADDED = "<an added node>"


class OverlaidScene:
    def __init__(
        self,
        source: SceneSource,
        channel: Scene,
        block_size: float,
        read: Callable[[str], bytes],
        changes: Callable[[], _Changes],
        ask_for_rescan: Callable[[], None],
    ) -> None:
        self._ask_for_rescan = ask_for_rescan
        self._source, self._read, self._changes, self._block_size = source, read, changes, block_size
        self._channel = channel
        self._lister = source.lister
        self._lock = threading.Lock()
        self._base: Survey | None = None
        self._survey: Survey | None = None
        self._homes: dict[str, list[_Id]] = {}
        """For each changed name, the world's pages that hold it, as a node or as an ancestor."""
        self._own: dict[Hashable, list[ScenePage]] = {}
        """Pages of moved and added nodes, by all that they were made from."""
        self._pages: dict[_Id, NodeTable | tuple[_Id, frozenset[str]]] = {}
        """Those that are not the world's as they are: one of ours, or one of the world's and the names that left it."""
        self._listed: set[_Id] = set()
        """The world's pages that have been read, and so are likely to be in the cache."""
        self._families: dict[bytes, NodeTable] = {}
        """Added nodes with the scenes that they include, by their JSON."""
        self._gaps: dict[_Id, _Attempt] = {}
        self._gaps_closed = 0

    def survey(self) -> Survey:
        with self._lock:
            return self._compose()

    def listings(self, ids: Sequence[_Id]) -> Sequence[Answer]:
        pages = {id_: self._pages.get(id_, (id_, frozenset[str]())) for id_ in ids if id_[0] != _GAP_LEVEL}
        stored = self._stored([page[0] for page in pages.values() if isinstance(page, tuple)])
        self._listed.update(id_ for id_, page in stored.items() if isinstance(page, Listing))
        listed = {
            id_: self._less(stored[page[0]], page[1]) if isinstance(page, tuple) else self._lister.listing(page)
            for id_, page in pages.items()
        }
        return [listed[id_] if id_ in listed else self._try_gap(id_) for id_ in ids]

    def _compose(self) -> Survey:
        base = self._source.survey()
        if self._base is None or not np.array_equal(base.ids, self._base.ids):
            self._base, self._homes, self._listed = base, {}, set()
        changes = self._changes()
        gaps: dict[_Id, _Attempt] = {}
        touched = self._touched(changes, gaps)
        own = self._own = self._moved(touched, gaps) | self._added(changes, gaps)
        homeless = frozenset(changes.keys() - self._homes.keys())
        pages: dict[_Id, NodeTable | tuple[_Id, frozenset[str]]] = {}
        ids = list(map(tuple, base.ids.tolist()))
        for row, id_ in enumerate(ids):
            if homeless or id_ in touched:
                names = homeless.union(touched[id_]) if id_ in touched else homeless
                ids[row] = *id_[:-1], _stamp(id_, sorted(names))
                pages[ids[row]] = id_, names
        ours = {page.id: page for each in own.values() for page in each}
        self._pages, self._gaps = pages | {id_: page.nodes for id_, page in ours.items()}, gaps
        extra = self._lister.survey([*ours, *gaps], [page.ground for page in ours.values()] + [_ALL_GROUND] * len(gaps))
        all_ids = np.concatenate([np.array(ids, np.int64).reshape(base.ids.shape), extra.ids])
        self._survey = Survey(all_ids, np.concatenate([base.boxes, extra.boxes], axis=1))
        return self._survey

    def _touched(self, changes: _Changes, gaps: dict[_Id, _Attempt]) -> dict[_Id, _Changes]:
        """The changes to each of the world's pages."""
        touched: dict[_Id, _Changes] = {}
        if unknown := tuple(changes.keys() - self._homes.keys()):
            find = partial(self._source.homes, unknown)
            try:
                found = find()
            except StreamerError:
                # What the player has moved is most likely on a page that was read. The rest need only be left out.
                if any(changes[name].position and not changes[name].hides for name in unknown):
                    gaps[self._gap_id("names")] = find
                    for id_, page in self._stored(list(self._listed)).items():
                        if isinstance(page, Listing) and page.nodes and (here := set(unknown) & set(page.nodes.names)):
                            touched[id_] = {name: changes[name] for name in here}
            else:
                self._homes |= {name: [] for name in unknown}
                for number, *home in found.ids.tolist():
                    self._homes[unknown[number]].append(tuple(home))
        for name, change in changes.items():
            for id_ in self._homes.get(name, ()):
                touched.setdefault(id_, {})[name] = change
        return touched

    def _moved(self, touched: dict[_Id, _Changes], gaps: dict[_Id, _Attempt]) -> dict[Hashable, list[ScenePage]]:
        made_from = {
            id_: (id_, frozenset(changes.items()))
            for id_, changes in touched.items()
            if any(each.position and not each.hides for each in changes.values())
        }
        own: dict[Hashable, list[ScenePage]] = {key: self._own[key] for key in made_from.values() if key in self._own}
        for id_, page in self._stored([id_ for id_, key in made_from.items() if key not in own]).items():
            if isinstance(page, StreamerError):
                gaps[self._gap_id(id_)] = partial(self._require, id_)
            elif isinstance(page, Listing) and page.nodes:
                nodes, changes = page.nodes, touched[id_]
                gone = _under(nodes, {name for name, each in changes.items() if each.hides})
                own[made_from[id_]] = self._placed(nodes, _under(nodes, changes) & ~gone, changes)
        return own

    def _added(self, changes: _Changes, gaps: dict[_Id, _Attempt]) -> dict[Hashable, list[ScenePage]]:
        own: dict[Hashable, list[ScenePage]] = {}
        known, self._families = self._families, {}
        for top, change in changes.items():
            if (spec := change.spec) is None:
                continue
            try:
                nodes = self._families[spec] = known.get(spec) or self._expand(spec)
            except StreamerError:
                gaps[self._gap_id(spec)] = partial(self._expand, spec)
                continue
            family = {name: changes[name] for name in nodes.names if name in changes}
            if (key := frozenset(family.items())) not in self._own:
                gone = {name for name, each in family.items() if each.hides and each.added_with != top}
                self._own[key] = self._placed(nodes, ~_under(nodes, gone), family)
            own[key] = self._own[key]
        return own

    def _expand(self, spec: bytes) -> NodeTable:
        tree = scene_tree.load(_ADDED, lambda path: spec if path == _ADDED else self._read(path))
        for error in tree.errors:
            raise error
        return tree.nodes

    def _gap_id(self, what: object) -> _Id:
        return _GAP_LEVEL, 0, 0, self._gaps_closed, _stamp(what)

    def _try_gap(self, id_: _Id) -> Answer:
        if (attempt := self._gaps.get(id_)) is not None:
            try:
                attempt()
            except StreamerError as error:
                return detached(error)
            self._gaps_closed += 1  # Should it open again, it is a page that has not been read.
            self._ask_for_rescan()
        return None

    def _stored(self, ids: list[_Id]) -> dict[_Id, Answer]:
        return dict(zip(ids, self._source.listings(ids), strict=True))

    def _placed(self, nodes: NodeTable, rows: Array, changes: _Changes) -> list[ScenePage]:
        nodes = nodes.with_ancestors(np.flatnonzero(rows))
        _move(nodes, changes)
        return list(scene_pages.split(nodes, self._block_size))

    def _less(self, page: Answer, names: frozenset[str]) -> Answer:
        if not (names and isinstance(page, Listing) and page.nodes):
            return page
        rows = np.flatnonzero(~_under(page.nodes, names))
        return self._lister.listing(page.nodes.with_ancestors(rows)) if len(rows) else None

    def _require(self, id_: _Id) -> None:
        if isinstance(page := self._stored([id_])[id_], StreamerError):
            raise page


def _stamp(*parts: object) -> int:
    return frames.digest(msgspec.msgpack.encode(parts)) >> 1


def _under(nodes: NodeTable, names: Collection[str]) -> Array:
    """Which rows have one of these names, or an ancestor that has."""
    marked = np.fromiter(map(names.__contains__, nodes.names), bool, len(nodes.names))
    while (more := marked[nodes.parents] & (nodes.parents >= 0) & ~marked).any():
        marked |= more
    return marked


def _move(nodes: NodeTable, changes: _Changes) -> None:
    """In place. A node goes where it was put, or else rigidly with its nearest ancestor that was moved."""
    motions: dict[int, tuple[Transform, Transform]] = {}
    for row, (name, parent) in enumerate(zip(nodes.names, nodes.parents.tolist(), strict=True)):
        numbers, change = nodes.numbers[row], changes.get(name)
        here = Transform(tuple(numbers[POSITION].tolist()), tuple(numbers[QUATERNION].tolist()), (1, 1, 1))
        if change is not None and change.position is not None:
            motions[row] = (
                here,
                Transform(change.position, change.rotation[1] if change.rotation else here.quaternion, here.scale),
            )
        elif parent in motions:
            motions[row] = motions[parent]
        else:
            continue
        before, after = motions[row]
        if before.quaternion == after.quaternion:
            shift = np.subtract(after.position, before.position)
            numbers[POSITION] += shift
            numbers[BOUNDS] += np.tile(shift, 2)
        else:
            origin = transforms.combine(
                after, transforms.relative(before, Transform((0, 0, 0), (0, 0, 0, 1), here.scale))
            )
            placed = transforms.combine(origin, here)
            numbers[POSITION], numbers[QUATERNION] = placed.position, placed.quaternion
            numbers[ROTATION] = transforms.to_euler(placed.quaternion)
            if not np.isnan(numbers[BOUNDS]).any():
                numbers[BOUNDS] = transforms.apply_to_box(origin, tuple(numbers[BOUNDS].tolist()))
        if before is here:  # Exactly as given, with no rounding.
            numbers[POSITION] = after.position
            if change is not None and change.rotation is not None:
                numbers[ROTATION], numbers[QUATERNION] = change.rotation
