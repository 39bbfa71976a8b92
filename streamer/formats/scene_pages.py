"""A scene split by place, so that a window only ever looks at the nodes around it.

Each node lives in exactly one page: that of the field under its centre. A node that is wider than a field, or is seen
from afar, goes to a coarser grid, so that one sky dome does not stretch a page of pebbles across the world. Pages also
carry copies of their nodes' ancestors, and so stand alone.
"""

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, LimitError
from streamer.formats import frames, node_ranges, segments
from streamer.model import limits, paths
from streamer.model.grid import FIELD_BLOCKS, Array
from streamer.model.node_table import BOUNDS, NUMBERS, NodeTable

_PAGE_NODES = 2048
_COARSER = 8
_LARGEST = 1e40  # Above any bounds that scaled includes can give.

PageId: TypeAlias = tuple[int, ...]


class ScenePage(Struct, frozen=True):
    id: PageId
    """The grid's level, the square's x and z, a number within a crowded square, and a stamp of the contents."""
    ground: tuple[float, float, float, float]
    """The x0, z0, x1 and z1 around its own nodes, in metres."""
    view_distance: float
    """The greatest among them, or 0."""
    nodes: NodeTable


def split(nodes: NodeTable, block_size: float) -> Iterator[ScenePage]:
    if not nodes.names:
        return
    ground = nodes.ground()
    fields = ground / (FIELD_BLOCKS * block_size)
    centres = (fields[:2] + fields[2:]) / 2
    ranged, view_distances = node_ranges.ranges_by_row(nodes.properties), np.zeros(len(nodes.names))
    view_distances[list(ranged)] = [each.view_distance for each in ranged.values()]
    spans = np.maximum((fields[2:] - fields[:2]).max(axis=0), view_distances / (2 * FIELD_BLOCKS * block_size)).clip(1)
    levels = np.ceil(np.log(spans) / np.log(_COARSER))
    squares = np.vstack([levels, np.floor(centres / _COARSER**levels)]).astype(np.int64)
    order = np.lexsort(squares[::-1])
    starts = np.flatnonzero(np.diff(squares[:, order]).any(axis=0)) + 1
    for rows in np.split(order, starts):
        for number, part in enumerate(_halves(rows, centres)):
            (x0, z0), (x1, z1) = ground[:2, part].min(axis=1).tolist(), ground[2:, part].max(axis=1).tolist()
            level, x, z = squares[:, rows[0]].tolist()
            page = nodes.with_ancestors(part)
            id_ = stamped((level, x, z, number), segments.content_id(encode(page)))
            yield ScenePage(id_, (x0, z0, x1, z1), view_distances[part].max().item(), page)


def stamped(place: PageId, content_id: bytes) -> PageId:
    return *place, int.from_bytes(content_id[:7], "little")


def _halves(rows: Array, centres: Array) -> Iterator[Array]:
    """Halve a crowd along its longer side until each part fits a page."""
    if len(rows) <= _PAGE_NODES:
        yield rows
        return
    along = centres[np.ptp(centres[:, rows], axis=1).argmax(), rows]
    for half in np.array_split(rows[np.argsort(along, kind="stable")], 2):
        yield from _halves(half, centres)


class _Page(Struct, frozen=True, array_like=True):
    names: tuple[str, ...]
    paths: tuple[str | None, ...]
    sources: bytes
    includes: bytes
    parents: bytes
    numbers: bytes
    properties: tuple[str, ...]
    scripts: tuple[str, ...]


def encode(nodes: NodeTable) -> bytes:
    numbered = {path: number for number, path in enumerate(dict.fromkeys(nodes.sources))}
    page = _Page(
        nodes.names,
        tuple(numbered),
        np.array([numbered[path] for path in nodes.sources], "<u4").tobytes(),
        nodes.includes.tobytes(),
        nodes.parents.astype("<i4").tobytes(),
        nodes.numbers.T.astype("<f8").tobytes(),
        nodes.properties,
        nodes.scripts,
    )
    return msgspec.msgpack.encode(page)


def decode(data: bytes, name: str, *, is_trusted: bool = False) -> NodeTable:
    """Unless it `is_trusted`, it is held to all that a scene file is, so that no node fails later in a game's hands."""
    page = frames.unpack(data, _Page, name)
    count = len(page.names)
    try:
        nodes = NodeTable(
            page.names,
            tuple(map(page.paths.__getitem__, np.frombuffer(page.sources, "<u4").reshape(count).tolist())),
            np.frombuffer(page.includes, bool).reshape(count),
            np.frombuffer(page.parents, "<i4").reshape(count),
            np.frombuffer(page.numbers, "<f8").reshape(NUMBERS, count).T,
            page.properties,
            page.scripts,
        )
        if not is_trusted:
            _check(nodes, page.paths)
    except (ValueError, IndexError, RecursionError, msgspec.ValidationError, LimitError) as error:
        raise CorruptDataError(f"{name} is damaged: {error}") from None
    return nodes


def _check(nodes: NodeTable, sources: tuple[str | None, ...]) -> None:
    count, above = len(nodes.names), nodes.parents
    if not len(set(nodes.names)) == len(nodes.properties) == len(nodes.scripts) == count > 0:
        raise ValueError("its columns do not match")
    if not ((above >= -1) & (above < np.arange(count))).all():
        raise ValueError("a node comes before its parent")
    for _ in range(limits.NESTING):
        if not len(above := nodes.parents[above[above >= 0]]):
            break
    else:
        raise ValueError("its nodes nest too deeply")
    is_sound = np.abs(nodes.numbers) < _LARGEST
    if not (is_sound[:, : BOUNDS.start].all() and (is_sound.all(axis=1) | np.isnan(nodes.numbers[:, -1])).all()):
        raise ValueError("it holds an impossible number")
    if any(path is not None and paths.file_path(path) != path for path in sources):
        raise ValueError("it holds an impossible path")
    for texts, kind in ((nodes.properties, dict[str, Any]), (nodes.scripts, list[tuple[str, dict[str, Any]]])):
        for text in filter(None, set(texts)):
            msgspec.convert(json.loads(text), kind)
