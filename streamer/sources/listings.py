"""A scene's pages in the form that the plan takes."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from streamer.formats import node_ranges
from streamer.model.channels import Scene
from streamer.model.footprints import FAR_AWAY
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, NodeKey
from streamer.model.node_table import NodeTable
from streamer.sources.requests import ItemKey, Listing, Lods, Survey

NOWHERE = np.full((4, 1), FAR_AWAY)
"""An asset's box. It is wanted through its nodes."""

_NODE_BYTES = 1024  # A Node, its key, and the tuples and floats inside it.


class Lister:
    def __init__(
        self, channel: Scene, block_size: float, describe: Callable[[Collection[str]], dict[str, tuple[AssetKey, int]]]
    ) -> None:
        self._name = channel.name
        self._chunk_size = block_size * channel.chunk_blocks
        self._describe = describe

    def survey(self, ids: Sequence[tuple[int, ...]], grounds: Sequence[tuple[float, ...]]) -> Survey:
        extents = np.array(grounds).reshape(-1, 5).T
        return Survey(np.array(ids, np.int64).reshape(-1, 5), self._chunks_under(extents[:4]), extents[4])

    def listing(self, nodes: NodeTable) -> Listing:
        sources, ground, ranged = nodes.assets(), nodes.ground(), node_ranges.ranges_by_row(nodes.properties)
        lods = {row: each.lods for row, each in ranged.items() if each.lods and not nodes.includes[row]}
        far_sources = (path for each in set(lods.values()) for _, path in each)
        described = self._describe(dict.fromkeys([*filter(None, sources), *sorted(far_sources)]))
        sizes = dict(described.values())
        places = dict(zip(sizes, itertools.count(len(sources))))
        place_of: dict[str | None, int] = {None: -1} | {path: places[key] for path, (key, _) in described.items()}
        keys: list[ItemKey] = list(map(NodeKey, itertools.repeat(self._name), nodes.names))
        text_bytes = sum(np.fromiter(map(len, each), np.int64) for each in (nodes.properties, nodes.scripts))
        boxes, box_of = _distinct(self._chunks_under(ground))
        assets, views = np.fromiter(map(place_of.__getitem__, sources), np.intp), None
        if far := {row: each.view_distance for row, each in ranged.items() if each.view_distance}:  # A cell for each.
            rows, own = list(far), np.arange(len(far)) + boxes.shape[1]
            boxes, box_of[rows] = np.concatenate([boxes, boxes[:, box_of[rows]]], axis=1), own
            views = np.pad(np.concatenate([boxes, NOWHERE], axis=1), [(0, 1), (0, 0)])
            views[:4, own], views[4, own] = ground[:, rows], list(far.values())
        tabled = _tabled(lods, ground, assets, place_of) if lods else None
        assets[list(lods)] = -1
        return Listing(
            keys + list(sizes),
            np.concatenate([boxes, NOWHERE], axis=1),
            np.concatenate([box_of, np.full(len(sizes), boxes.shape[1])]),
            np.concatenate([text_bytes + _NODE_BYTES, np.array(list(sizes.values()), np.int64)]),
            nodes,
            assets,
            views=views,
            lods=tabled,
        )

    def _chunks_under(self, ground: Array) -> Array:
        boxes: Array = np.floor(np.ascontiguousarray(ground) / self._chunk_size)
        boxes[2:] += 1
        return boxes * self._chunk_size


def _tabled(
    lods: dict[int, tuple[tuple[float, str], ...]], ground: Array, assets: Array, place_of: dict[str | None, int]
) -> Lods:
    rows, most = list(lods), max(map(len, lods.values()))
    padded = [(*each, *[(math.inf, None)] * (most - len(each))) for each in lods.values()]
    distances = np.array([[distance for distance, _ in each] for each in padded]).T
    far_assets = np.array([[place_of[path] for _, path in each] for each in padded]).T
    return Lods(np.array(rows), ground[:, rows], distances, np.vstack([assets[rows], far_assets]))


def _distinct(boxes: Array) -> tuple[Array, Array]:
    """`np.unique` of columns, and its inverse, at a fraction of its cost."""
    order, box_of = np.lexsort(boxes), np.empty(boxes.shape[1], np.intp)
    is_first = np.concatenate([[True], np.diff(boxes[:, order]).any(axis=0)])
    box_of[order] = np.cumsum(is_first) - 1
    return boxes[:, order[is_first]], box_of
