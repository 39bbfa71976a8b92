"""A scene with a mod's nodes laid over it, name by name."""

import threading
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct

from streamer.errors import StreamerError, is_passing
from streamer.formats import frames, scene_pages, scene_tree
from streamer.formats.saves import NodeChange
from streamer.formats.scene_pages import PageId
from streamer.model.node_table import NodeTable
from streamer.saves import nodes
from streamer.saves.node_index import WIDE, NodeIndex
from streamer.saves.nodes import Rows

Page = NodeTable | StreamerError | None
Grounds = Mapping[PageId, tuple[float, ...]]


class Pages(Protocol):
    """A scene, split by place. Safe across threads."""

    def grounds(self, *, is_fresh: bool = False) -> Grounds:
        """Each page's extent and greatest view distance.

        It is the same object until the scene changes, which `is_fresh` looks for.
        """

    def read(self, ids: Sequence[PageId]) -> Sequence[Page]: ...

    def homes(self, names: Sequence[str]) -> Sequence[Sequence[PageId]]:
        """For each name, the pages that may hold it, as a node or as an ancestor."""


class Underlay:
    """A scene as a save needs it."""

    def __init__(self, pages: Pages, read_file: Callable[[str], bytes]) -> None:
        self._pages, self._read_file = pages, read_file
        self._stamped: tuple[Grounds | None, bytes] = None, b""

    def stamp(self) -> bytes:
        if (grounds := self._pages.grounds()) is not self._stamped[0]:
            self._stamped = grounds, frames.digest(np.array(sorted(grounds), np.int64).tobytes()).to_bytes(8)
        return self._stamped[1]

    def families(self, names: Collection[str]) -> dict[str, Rows]:
        by_page: defaultdict[PageId, set[str]] = defaultdict(set)
        for name, homes in zip(names, self._pages.homes(list(names)), strict=True):
            for home in homes:
                by_page[home].add(name)
        families: defaultdict[str, Rows] = defaultdict(dict)
        for id_, sought in by_page.items():
            if isinstance(page := self._pages.read([id_])[0], StreamerError):
                raise page
            rows, members = nodes.rows_of(page) if page else {}, defaultdict[str, list[str]](list)
            for row in rows:
                for name in sought.intersection(nodes.with_ancestors(rows, [row])):
                    members[name].append(row)
            for name, own in members.items():
                families[name] |= nodes.with_ancestors(rows, own)
        return dict(families)

    def expand(self, spec: bytes, name: str = "an added node") -> Rows:
        """With the scenes that it includes."""
        tree = scene_tree.load(f"<{name}>", lambda path: spec if path == f"<{name}>" else self._read_file(path))
        for error in tree.errors:
            raise error
        return nodes.rows_of(tree.nodes)


class _Version(Struct):
    made_from: tuple[object, object]
    grounds: dict[PageId, tuple[float, ...]] = {}
    own: dict[PageId, Page] = {}
    below: dict[PageId, PageId] = {}
    """The id below of each page that is not the mod's own."""
    stamp: int = 0
    rows: Rows = {}
    changes: Mapping[str, NodeChange] = {}
    homes: dict[str, list[PageId]] = {}


class ModdedScene:
    """The mod is a world's scene or a save, and is read whole. The children of a node that it replaces stay."""

    def __init__(self, below: Pages, mod: Pages | NodeIndex, block_size: float) -> None:
        self._below, self._mod, self._block_size = below, mod, block_size
        self._lock = threading.Lock()
        self._version = _Version((None, None))

    def grounds(self, *, is_fresh: bool = False) -> Grounds:
        with self._lock:
            below = self._below.grounds(is_fresh=is_fresh)
            own = None if isinstance(self._mod, NodeIndex) else self._mod.grounds(is_fresh=is_fresh)
            if below is not self._version.made_from[0] or own is not self._version.made_from[1]:
                self._version = self._compose(below, own)
            return self._version.grounds

    def read(self, ids: Sequence[PageId]) -> Sequence[Page]:
        self.grounds()
        version = self._version
        lower = [id_ for id_ in ids if id_ in version.below]
        read = zip(lower, self._below.read([version.below[id_] for id_ in lower]), strict=True)
        pages = {id_: _modded(page, version) if isinstance(page, NodeTable) else page for id_, page in read}
        return [pages[id_] if id_ in pages else version.own.get(id_) for id_ in ids]

    def homes(self, names: Sequence[str]) -> Sequence[Sequence[PageId]]:
        self.grounds()
        version = self._version
        # A page below may come to hold a name as the new ancestor of a node that the mod replaces.
        kin = [[name, *nodes.under(version.rows, name)] if name in version.rows else [name] for name in names]
        below = iter(self._below.homes([name for each in kin for name in each]))
        return [
            [*{_restamped(id_, version.stamp) for _ in each for id_ in next(below)}, *version.homes.get(each[0], ())]
            for each in kin
        ]

    def _compose(self, below: Grounds, own: Grounds | None) -> _Version:
        version, listed = _Version((below, own)), dict[str, nodes.Row]()
        if isinstance(mod := self._mod, NodeIndex):
            with mod.lock:
                mod.catch_up(retry=True)
                if mod.error is not None:
                    raise mod.error
                for place in [*mod.fields(), WIDE]:
                    listed |= mod.listed_at(place)
                version.changes = mod.changes(mod.names())
        else:
            for id_, page in zip(own or (), mod.read(list(own or ())), strict=True):
                if isinstance(page, NodeTable):
                    listed |= nodes.rows_of(page)
                elif page is not None and is_passing(page):
                    raise page
                elif page is not None and own:
                    version.own[id_], version.grounds[id_] = page, own[id_]
            version.rows = listed
        for each in scene_pages.split(nodes.table_of(listed), self._block_size):
            version.own[each.id], version.grounds[each.id] = each.nodes, (*each.ground, each.view_distance)
            for name in each.nodes.names:
                version.homes.setdefault(name, []).append(each.id)
        version.stamp = frames.digest(repr(list(version.own)).encode()) >> 8 | 1
        for id_, ground in below.items():
            version.below[_restamped(id_, version.stamp)], version.grounds[_restamped(id_, version.stamp)] = id_, ground
        return version


def _restamped(id_: PageId, stamp: int) -> PageId:
    """A page's id ends in a stamp of its contents, which now depend on the mod's too."""
    return *id_[:-1], (id_[-1] * 3 + stamp) % 2**62


def _modded(page: NodeTable, version: _Version) -> NodeTable | None:
    if version.rows.keys().isdisjoint(page.names) and version.changes.keys().isdisjoint(page.names):
        return page
    rows, displaced = nodes.changed(nodes.rows_of(page), version.changes)
    staying = [name for name in rows if name not in displaced and name not in version.rows]
    return nodes.table_of(nodes.with_ancestors(ChainMap(version.rows, rows), staying)) if staying else None
