"""Many nodes as columns. A `Node` object is made only when a game is about to receive it."""

import math

import numpy as np
from msgspec import Struct

from streamer.model.grid import Array
from streamer.model.keys import NodeKey
from streamer.model.nodes import Node
from streamer.model.transforms import Transform

POSITION, QUATERNION, SCALE, ROTATION, BOUNDS = slice(0, 3), slice(3, 7), slice(7, 10), slice(10, 13), slice(13, 19)
NUMBERS = 19
_WEIGHTS = np.array([pow(3, 41 * (column + 1), 2**63) for column in range(NUMBERS)])


class NodeTable(Struct, frozen=True, eq=False):
    """Every node's parent is in the table too, in an earlier row."""

    names: tuple[str, ...]
    sources: tuple[str | None, ...]
    includes: Array
    """Whether each source is a scene rather than an asset."""
    parents: Array
    """Rows, or -1."""
    numbers: Array
    """A row of `NUMBERS` floats for each node. Absent bounds are NaN."""
    properties: tuple[str, ...]
    scripts: tuple[str, ...]

    def node(self, key: NodeKey, row: int) -> Node:
        numbers = tuple(self.numbers[row].tolist())
        parent = parent_transform = None
        if (parent_row := self.parents.item(row)) >= 0:
            parent = NodeKey(key.channel, self.names[parent_row])
            outer = tuple(self.numbers[parent_row].tolist())
            parent_transform = Transform(outer[POSITION], outer[QUATERNION], outer[SCALE])
        return Node(
            key,
            self.sources[row],
            parent,
            numbers[POSITION],
            numbers[ROTATION],
            numbers[SCALE],
            None if math.isnan(numbers[-1]) else numbers[BOUNDS],
            numbers[QUATERNION],
            parent_transform,
            self.properties[row],
            self.scripts[row],
        )

    def assets(self) -> list[str | None]:
        return [None if include else path for path, include in zip(self.sources, self.includes.tolist(), strict=True)]

    def ground(self) -> Array:
        """Rows of x0, z0, x1 and z1: the metres under each node's bounds, or else its position."""
        bounds = self.numbers[:, BOUNDS][:, [0, 2, 3, 5]]
        return np.where(np.isnan(bounds), self.numbers[:, POSITION][:, [0, 2, 0, 2]], bounds).T

    def digests(self) -> Array:
        """For each node, a number that changes if it or its parent's place does. Only for use within one process."""
        texts = map(hash, zip(self.names, self.sources, self.properties, self.scripts, strict=True))
        bits = np.ascontiguousarray(self.numbers).view(np.int64)
        own = (bits ^ (bits >> 29)) @ _WEIGHTS + np.fromiter(texts, np.int64, len(self.names))
        digests: Array = (own + np.where(self.parents >= 0, own[self.parents] * _WEIGHTS[0], 0)) | 1
        return digests

    def with_ancestors(self, rows: Array) -> "NodeTable":
        """A table of these rows and all that stand above them."""
        levels = [rows]
        while len(levels[-1]):
            above = self.parents[levels[-1]]
            levels.append(np.unique(above[above >= 0]))
        rows = np.unique(np.concatenate(levels))
        parents, listed = self.parents[rows], rows.tolist()
        return NodeTable(
            names=tuple(map(self.names.__getitem__, listed)),
            sources=tuple(map(self.sources.__getitem__, listed)),
            includes=self.includes[rows],
            parents=np.where(parents < 0, -1, np.searchsorted(rows, parents)).astype(np.int32),
            numbers=self.numbers[rows],
            properties=tuple(map(self.properties.__getitem__, listed)),
            scripts=tuple(map(self.scripts.__getitem__, listed)),
        )
