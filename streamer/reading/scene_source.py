"""A scene channel, as the pages that the plan asks for."""

import itertools
import math
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from streamer.errors import NotFoundError, StreamerError
from streamer.formats import built, scene_pages, scene_tree
from streamer.model import limits, paths
from streamer.model.channels import Scene
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, NodeKey
from streamer.model.node_table import NodeTable
from streamer.planning.requests import Answer, ItemKey, Listing, Survey
from streamer.vfs.files import Files, MountFiles

NOWHERE = np.full((4, 1), 1e50)
"""An asset's box. It is wanted through its nodes."""

_NODE_BYTES = 1024  # A Node, its key, and the tuples and floats inside it.
_ALL_GROUND = (-math.inf, -math.inf, math.inf, math.inf)


class AssetNames:
    """One key for each file, however the scenes spell it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[str, tuple[AssetKey, int]] = {}
        self._by_location: dict[str, AssetKey] = {}

    def describe(self, wanted: Collection[str]) -> dict[str, tuple[AssetKey, int]]:
        """Each path's key and size in bytes. What is wrong with a file is left for reading it to report."""
        self._files.prefetch((path for path in wanted if paths.fold(path) not in self._known), contents=False)
        return {path: self._describe(path) for path in wanted}

    def _describe(self, path: str) -> tuple[AssetKey, int]:
        folded = paths.fold(path)
        if folded not in self._known:
            described = AssetKey(path), 0
            with suppress(StreamerError):
                if (entry := self._files.find(path, may_download=False)) is not None:
                    # "data/a" and "data.pak/a" may be one file.
                    described = self._by_location.setdefault(entry.location, AssetKey(entry.path)), entry.size_bytes
            self._known.setdefault(folded, described)
        return self._known[folded]


class _BuiltPage(Struct, frozen=True):
    files: MountFiles
    path: str
    content_id: bytes

    def read(self) -> NodeTable:
        entry = self.files.find(self.path)
        # Pages of two versions of a scene could disagree about a node, and show it twice or never.
        if entry is None or entry.stamp != self.content_id:
            raise NotFoundError(f"{self.files.name}: this part of a scene was replaced; open the world again to see it")
        return built.decode_page(self.files.read(entry, limits.SCENE_BYTES), entry.location)


_Pages: TypeAlias = list[tuple[tuple[int, ...], tuple[float, ...], NodeTable | _BuiltPage | StreamerError]]


class SceneSource:
    def __init__(self, files: Files, channel: Scene, block_size: float, assets: AssetNames) -> None:
        self._files = files
        self._channel = channel
        self._block_size = block_size
        self._assets = assets
        self._lock = threading.Lock()
        self._survey: Survey | None = None
        self._pages: dict[tuple[int, ...], NodeTable | _BuiltPage | StreamerError] = {}

    def survey(self) -> Survey:
        with self._lock:
            if self._survey is None:
                if (pages := self._built_pages()) is None:
                    pages = self._parsed_pages()
                self._pages = {id_: page for id_, _, page in pages}
                boxes = self._chunks_under(np.array([ground for _, ground, _ in pages]).reshape(-1, 4).T)
                self._survey = Survey(np.array(list(self._pages), np.int64).reshape(-1, 4), boxes)
            return self._survey

    def listings(self, ids: Sequence[tuple[int, ...]]) -> Sequence[Answer]:
        self.survey()
        pages = [self._pages.get(each) for each in ids]
        if stored := [page for page in pages if isinstance(page, _BuiltPage)]:
            stored[0].files.prefetch(page.path for page in stored)
        return [None if page is None else self._page(page) for page in pages]

    def asset_paths(self) -> Iterator[str]:
        self.survey()
        for page in self._pages.values():
            if not isinstance(page, StreamerError):
                yield from filter(None, (page.read() if isinstance(page, _BuiltPage) else page).assets())

    def bytes_to_parse(self) -> int:
        """Of the scene's own file, or 0 if it is built."""
        with suppress(StreamerError):
            if self._built_pages() is None and (entry := self._files.find(self._channel.path)) is not None:
                return entry.size_bytes
        return 0

    def _page(self, page: NodeTable | _BuiltPage | StreamerError) -> Answer:
        try:
            if isinstance(page, _BuiltPage):
                page = page.read()
        except StreamerError as error:
            return error
        return page if isinstance(page, StreamerError) else self._listing(page)

    def _built_pages(self) -> _Pages | None:
        """The scene as `build` split it, unless a mod or a patch has since replaced one of its files."""
        path = self._channel.path
        for mount in self._files.mounts():
            own = MountFiles(self._files, mount)
            if own.has_folder(built.FOLDER) and (entry := own.find(built.scene_path(path))) is not None:
                index = built.decode_scene(own.read(entry, limits.SCENE_BYTES), entry.location)
                found = (self._files.find(paths.clean(name)) for name, _ in index.files)
                if [each and each.stamp for each in found] == [content_id for _, content_id in index.files]:
                    return [
                        (id_, ground, _BuiltPage(own, built.scene_path(path, id_), stamp))
                        for id_, ground, stamp in index.pages
                    ]
        return None

    def _parsed_pages(self) -> _Pages:
        tree = scene_tree.load(self._channel.path, lambda path: self._files.read(path, limits.SCENE_BYTES))
        pages: _Pages = [(page.id, page.ground, page.nodes) for page in scene_pages.split(tree.nodes, self._block_size)]
        # A broken include could have been anywhere, so every window hears of it, as a page that fails.
        return pages + [((-1, 0, 0, number), _ALL_GROUND, error) for number, error in enumerate(tree.errors)]

    def _listing(self, nodes: NodeTable) -> Listing:
        sources = nodes.assets()
        described = self._assets.describe(dict.fromkeys(filter(None, sources)))
        sizes = dict(described.values())
        places = dict(zip(sizes, itertools.count(len(sources))))
        place_of: dict[str | None, int] = {None: -1} | {path: places[key] for path, (key, _) in described.items()}
        keys: list[ItemKey] = list(map(NodeKey, itertools.repeat(self._channel.name), nodes.names))
        text_bytes = sum(np.fromiter(map(len, each), np.int64) for each in (nodes.properties, nodes.scripts))
        boxes, box_of = _distinct(self._chunks_under(nodes.ground()))
        return Listing(
            keys + list(sizes),
            np.concatenate([boxes, NOWHERE], axis=1),
            np.concatenate([box_of, np.full(len(sizes), boxes.shape[1])]),
            np.concatenate([text_bytes + _NODE_BYTES, np.array(list(sizes.values()), np.int64)]),
            nodes,
            np.fromiter(map(place_of.__getitem__, sources), np.intp),
        )

    def _chunks_under(self, ground: Array) -> Array:
        boxes: Array = np.floor(np.ascontiguousarray(ground) / (self._block_size * self._channel.chunk_blocks))
        boxes[2:] += 1
        return boxes


def _distinct(boxes: Array) -> tuple[Array, Array]:
    """`np.unique` of columns, and its inverse, at a fraction of its cost."""
    order, box_of = np.lexsort(boxes), np.empty(boxes.shape[1], np.intp)
    is_first = np.concatenate([[True], np.diff(boxes[:, order]).any(axis=0)])
    box_of[order] = np.cumsum(is_first) - 1
    return boxes[:, order[is_first]], box_of
