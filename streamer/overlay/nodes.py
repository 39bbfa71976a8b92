"""A scene channel with the player's added, moved and removed nodes laid over it.

The world's pages stay where they are, less the nodes that were removed or moved away. Moved and added nodes get pages
of their own, at their new places. So each node is listed where it now stands and nowhere else, whatever is read first.
"""

import threading
from collections.abc import Collection, Hashable, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from streamer.errors import StreamerError
from streamer.formats import frames, scene_file, scene_pages, scene_tree
from streamer.formats.saves import NodeChange
from streamer.formats.scene_pages import ScenePage
from streamer.model import transforms
from streamer.model.channels import Scene
from streamer.model.grid import Array
from streamer.model.keys import AssetKey
from streamer.model.node_table import BOUNDS, POSITION, QUATERNION, ROTATION, NodeTable
from streamer.model.transforms import Transform
from streamer.overlay.save import Save
from streamer.planning.requests import Answer, FindKey, HoldKey, Key, Listing, PageKey, RescanKey, Survey, SurveyKey
from streamer.reading.listings import Lister
from streamer.reading.reader import Reader

_Id: TypeAlias = tuple[int, ...]
_Changes: TypeAlias = dict[str, NodeChange]


class OverlaidScene:
    def __init__(self, reader: Reader, channel: Scene, save: Save) -> None:
        self._reader = reader
        self._channel = channel
        self._save = save
        self._lister = Lister(channel, reader.manifest.block_size, self._describe)
        self._lock = threading.Lock()
        self._base: Survey | None = None
        self._survey: Survey | None = None
        self._homes: dict[str, list[_Id]] = {}
        """For each changed name, the world's pages that hold it, as a node or as an ancestor."""
        self._own: dict[Hashable, list[ScenePage]] = {}
        """Pages of moved and added nodes, by all that they were made from."""
        self._pages: dict[_Id, NodeTable | tuple[_Id, frozenset[str]]] = {}
        """Those that are not the world's as they are: one of ours, or one of the world's and the names that left it."""

    def survey(self) -> Survey:
        with self._lock:
            return self._survey or self._compose(SurveyKey(self._channel.name))

    def rescan(self) -> Survey:
        with self._lock:
            return self._compose(RescanKey(self._channel.name))

    def listings(self, ids: Sequence[_Id]) -> Sequence[Answer]:
        pages = [self._pages.get(id_, (id_, frozenset[str]())) for id_ in ids]
        stored = iter(self._reader.answer([PageKey(self._channel.name, p[0]) for p in pages if isinstance(p, tuple)]))
        return [self._less(next(stored), p[1]) if isinstance(p, tuple) else self._lister.listing(p) for p in pages]

    def _compose(self, key: Key) -> Survey:
        (base,) = self._ask([key])
        if self._base is None or not np.array_equal(base.ids, self._base.ids):
            self._base, self._homes = base, {}
        changes = {
            name: each for block in list(self._save.nodes[self._channel.name].values()) for name, each in block.items()
        }
        if unknown := tuple(changes.keys() - self._homes.keys()):
            (found,) = self._ask([FindKey(self._channel.name, unknown)])
            self._homes |= {name: [] for name in unknown}
            for number, *id_ in found.ids.tolist():
                self._homes[unknown[number]].append(tuple(id_))
        touched: dict[_Id, _Changes] = {}
        for name, change in changes.items():
            for id_ in self._homes[name]:
                touched.setdefault(id_, {})[name] = change
        own = self._own = self._moved(touched) | self._added(changes)
        pages: dict[_Id, NodeTable | tuple[_Id, frozenset[str]]] = {}
        ids = list(map(tuple, base.ids.tolist()))
        for row, id_ in enumerate(ids):
            if id_ in touched:
                ids[row] = *id_[:-1], frames.digest(msgspec.msgpack.encode([id_, sorted(touched[id_])])) >> 1
                pages[ids[row]] = id_, frozenset(touched[id_])
        ours = {page.id: page for each in own.values() for page in each}
        self._pages = pages | {id_: page.nodes for id_, page in ours.items()}
        extra = self._lister.survey(list(ours), [page.ground for page in ours.values()])
        all_ids = np.concatenate([np.array(ids, np.int64).reshape(base.ids.shape), extra.ids])
        self._survey = Survey(all_ids, np.concatenate([base.boxes, extra.boxes], axis=1))
        return self._survey

    def _moved(self, touched: dict[_Id, _Changes]) -> dict[Hashable, list[ScenePage]]:
        made_from = {
            id_: (id_, frozenset(changes.items()))
            for id_, changes in touched.items()
            if any(each.position and not each.hides for each in changes.values())
        }
        own: dict[Hashable, list[ScenePage]] = {key: self._own[key] for key in made_from.values() if key in self._own}
        stale = [id_ for id_, key in made_from.items() if key not in own]
        for id_, page in zip(stale, self._ask([PageKey(self._channel.name, id_) for id_ in stale]), strict=True):
            nodes, changes = page.nodes, touched[id_]
            gone = _under(nodes, {name for name, each in changes.items() if each.hides})
            own[made_from[id_]] = self._placed(nodes, _under(nodes, changes) & ~gone, changes)
        return own

    def _added(self, changes: _Changes) -> dict[Hashable, list[ScenePage]]:
        families: dict[str, _Changes] = {}
        for name, change in changes.items():
            if change.added_with is not None:
                families.setdefault(change.added_with, {})[name] = change
        own: dict[Hashable, list[ScenePage]] = {}
        for top, family in families.items():
            if top in family and (spec := family[top].spec) is not None:
                if (key := frozenset(family.items())) not in self._own:
                    nodes = scene_tree.table_of(scene_file.parse(spec, "an added node"))
                    self._own[key] = self._placed(nodes, ~_under(nodes, set(nodes.names) - family.keys()), family)
                own[key] = self._own[key]
        return own

    def _placed(self, nodes: NodeTable, rows: Array, changes: _Changes) -> list[ScenePage]:
        nodes = nodes.with_ancestors(np.flatnonzero(rows))
        _move(nodes, changes)
        return list(scene_pages.split(nodes, self._reader.manifest.block_size))

    def _less(self, page: Answer, names: frozenset[str]) -> Answer:
        if not (names and isinstance(page, Listing) and page.nodes):
            return page
        rows = np.flatnonzero(~_under(page.nodes, names))
        return self._lister.listing(page.nodes.with_ancestors(rows)) if len(rows) else None

    def _describe(self, wanted: Collection[str]) -> dict[str, tuple[AssetKey, int]]:
        pages = self._ask(list(map(HoldKey, wanted)))
        return {path: (page.keys[0], int(page.sizes[0])) for path, page in zip(wanted, pages, strict=True)}

    def _ask(self, keys: Sequence[Key]) -> Sequence[Any]:
        answers = self._reader.answer(keys) if keys else []
        for answer in answers:
            if isinstance(answer, StreamerError):
                raise answer
        return answers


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
