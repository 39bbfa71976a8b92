"""A scene channel, as the pages that the plan asks for."""

import itertools
import math
import threading
from collections.abc import Sequence

import numpy as np

from streamer.errors import StreamerError
from streamer.formats import scene_pages, scene_tree
from streamer.model import limits, paths
from streamer.model.channels import Scene
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, NodeKey
from streamer.model.node_table import NodeTable
from streamer.planning.requests import Answer, ItemKey, Listing, Survey
from streamer.vfs.files import Files

NOWHERE = np.full((4, 1), 1e50)
"""An asset's box. It is wanted through its nodes."""

_NODE_BYTES = 1024  # A Node, its key, and the tuples and floats inside it.
_ALL_GROUND = (-math.inf, -math.inf, math.inf, math.inf)


class AssetNames:
    """One key for each file, however the scenes spell it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[str, tuple[AssetKey, int]] = {}

    def describe(self, path: str) -> tuple[AssetKey, int]:
        """The key and the size in bytes. What is wrong with a file is left for reading it to report."""
        folded = paths.fold(path)
        if folded not in self._known:
            try:
                found = self._files.find(path)
                described = (AssetKey(found.path), found.entry.size_bytes()) if found else (AssetKey(path), 0)
            except StreamerError:
                described = AssetKey(path), 0
            self._known.setdefault(folded, described)
        return self._known[folded]


class SceneSource:
    def __init__(self, files: Files, channel: Scene, block_size: float, assets: AssetNames) -> None:
        self._files = files
        self._channel = channel
        self._block_size = block_size
        self._assets = assets
        self._lock = threading.Lock()
        self._survey: Survey | None = None
        self._pages: dict[tuple[int, ...], NodeTable | StreamerError] = {}

    def survey(self) -> Survey:
        with self._lock:
            if self._survey is None:
                self._survey = self._parse()
            return self._survey

    def listings(self, ids: Sequence[tuple[int, ...]]) -> Sequence[Answer]:
        pages = [self._pages[each] for each in ids]
        return [page if isinstance(page, StreamerError) else self._listing(page) for page in pages]

    def _parse(self) -> Survey:
        tree = scene_tree.load(self._channel.path, lambda path: self._files.read(path, limits.SCENE_BYTES))
        ground: list[tuple[float, ...]] = []
        for page in scene_pages.split(tree.nodes, self._block_size):
            self._pages[page.id] = page.nodes
            ground.append(page.ground)
        # A broken include could have been anywhere, so every window hears of it, as a page that fails.
        for number, error in enumerate(tree.errors):
            self._pages[-1, 0, 0, number] = error
            ground.append(_ALL_GROUND)
        ids = np.array(list(self._pages), np.int64).reshape(-1, 4)
        return Survey(ids, self._chunks_under(np.array(ground).reshape(-1, 4).T))

    def _listing(self, nodes: NodeTable) -> Listing:
        sources = nodes.assets()
        described = {path: self._assets.describe(path) for path in dict.fromkeys(sources) if path is not None}
        sizes = dict(described.values())
        places = dict(zip(sizes, itertools.count(len(sources))))
        place_of: dict[str | None, int] = {None: -1} | {path: places[key] for path, (key, _) in described.items()}
        keys: list[ItemKey] = list(map(NodeKey, itertools.repeat(self._channel.name), nodes.names))
        text_bytes = sum(np.fromiter(map(len, each), np.int64) for each in (nodes.properties, nodes.scripts))
        return Listing(
            keys + list(sizes),
            np.concatenate([self._chunks_under(nodes.ground()), np.repeat(NOWHERE, len(sizes), axis=1)], axis=1),
            np.concatenate([text_bytes + _NODE_BYTES, np.array(list(sizes.values()), np.int64)]),
            nodes,
            np.fromiter(map(place_of.__getitem__, sources), np.intp),
        )

    def _chunks_under(self, ground: Array) -> Array:
        boxes: Array = np.floor(np.ascontiguousarray(ground) / (self._block_size * self._channel.chunk_blocks))
        boxes[2:] += 1
        return boxes
