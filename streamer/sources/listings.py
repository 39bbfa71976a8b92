"""A scene's pages in the form that the plan takes."""

import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from streamer.model.channels import Scene
from streamer.model.footprints import FAR_AWAY
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, NodeKey
from streamer.model.node_table import NodeTable
from streamer.sources.requests import ItemKey, Listing, Survey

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
        return Survey(np.array(ids, np.int64).reshape(-1, 5), self._chunks_under(np.array(grounds).reshape(-1, 4).T))

    def listing(self, nodes: NodeTable) -> Listing:
        sources = nodes.assets()
        described = self._describe(dict.fromkeys(filter(None, sources)))
        sizes = dict(described.values())
        places = dict(zip(sizes, itertools.count(len(sources))))
        place_of: dict[str | None, int] = {None: -1} | {path: places[key] for path, (key, _) in described.items()}
        keys: list[ItemKey] = list(map(NodeKey, itertools.repeat(self._name), nodes.names))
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
        boxes: Array = np.floor(np.ascontiguousarray(ground) / self._chunk_size)
        boxes[2:] += 1
        return boxes * self._chunk_size


def _distinct(boxes: Array) -> tuple[Array, Array]:
    """`np.unique` of columns, and its inverse, at a fraction of its cost."""
    order, box_of = np.lexsort(boxes), np.empty(boxes.shape[1], np.intp)
    is_first = np.concatenate([[True], np.diff(boxes[:, order]).any(axis=0)])
    box_of[order] = np.cumsum(is_first) - 1
    return boxes[:, order[is_first]], box_of
