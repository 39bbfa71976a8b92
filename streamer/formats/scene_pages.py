"""A scene split by place, so that a window only ever looks at the nodes around it.

Each node lives in exactly one page: that of the field under its centre. A node wider than a field goes to a coarser
grid, so that one sky dome does not stretch a page of pebbles across the world. Pages also carry copies of their
nodes' ancestors, and so stand alone.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from streamer.model.grid import FIELD_BLOCKS, Array
from streamer.model.node_table import NodeTable

_PAGE_NODES = 2048
_COARSER = 8

PageId: TypeAlias = tuple[int, int, int, int]


class ScenePage(Struct, frozen=True):
    id: PageId
    """The grid's level, the square's x and z, and a number among the pages of a crowded square."""
    ground: tuple[float, float, float, float]
    """The x0, z0, x1 and z1 around its own nodes, in metres."""
    nodes: NodeTable


def split(nodes: NodeTable, block_size: float) -> Iterator[ScenePage]:
    if not nodes.names:
        return
    ground = nodes.ground()
    fields = ground / (FIELD_BLOCKS * block_size)
    centres = (fields[:2] + fields[2:]) / 2
    spans = np.maximum((fields[2:] - fields[:2]).max(axis=0), 1)
    levels = np.ceil(np.log(spans) / np.log(_COARSER))
    squares = np.vstack([levels, np.floor(centres / _COARSER**levels)]).astype(np.int64)
    order = np.lexsort(squares[::-1])
    starts = np.flatnonzero(np.diff(squares[:, order]).any(axis=0)) + 1
    for rows in np.split(order, starts):
        for number, part in enumerate(_halves(rows, centres)):
            (x0, z0), (x1, z1) = ground[:2, part].min(axis=1).tolist(), ground[2:, part].max(axis=1).tolist()
            level, x, z = squares[:, rows[0]].tolist()
            yield ScenePage((level, x, z, number), (x0, z0, x1, z1), nodes.with_ancestors(part))


def _halves(rows: Array, centres: Array) -> Iterator[Array]:
    """Halve a crowd along its longer side until each part fits a page."""
    if len(rows) <= _PAGE_NODES:
        yield rows
        return
    along = centres[np.ptp(centres[:, rows], axis=1).argmax(), rows]
    for half in np.array_split(rows[np.argsort(along, kind="stable")], 2):
        yield from _halves(half, centres)
