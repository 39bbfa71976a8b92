"""What the player's changes do to nodes, wherever those come from."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from streamer.formats.saves import NodeChange
from streamer.model import transforms
from streamer.model.node_table import NUMBERS, NodeTable
from streamer.model.transforms import Box, Transform, Vector

_NO_CHANGE = NodeChange()
_NO_BOUNDS = (math.nan,) * 6


class Row(Struct, frozen=True, array_like=True, gc=False):
    """One node, which names its parent, so that rows from anywhere can be put together."""

    name: str
    parent: str | None
    source: str | None
    is_include: bool
    transform: Transform
    rotation: Vector
    bounds: Box | None
    properties: str
    scripts: str

    def ground(self) -> tuple[float, float, float, float]:
        x0, _, z0, x1, _, z1 = self.bounds or self.transform.position * 2
        return x0, z0, x1, z1


Rows: TypeAlias = dict[str, Row]
"""By name, each after its parent."""


def rows_of(nodes: NodeTable) -> Rows:
    parents = [nodes.names[each] if each >= 0 else None for each in nodes.parents.tolist()]
    columns = nodes.names, parents, nodes.sources, nodes.includes.tolist(), nodes.properties, nodes.scripts
    rows = {}
    for (*head, properties, scripts), n in zip(
        zip(*columns, strict=True), map(tuple, nodes.numbers.tolist()), strict=True
    ):
        bounds = None if math.isnan(n[-1]) else n[13:]
        rows[head[0]] = Row(*head, Transform(n[:3], n[3:7], n[7:10]), n[10:13], bounds, properties, scripts)  # type: ignore[call-arg]
    return rows


def table_of(rows: Rows) -> NodeTable:
    places, listed = {name: place for place, name in enumerate(rows)}, rows.values()
    numbers = (
        (*(t := each.transform).position, *t.quaternion, *t.scale, *each.rotation, *(each.bounds or _NO_BOUNDS))
        for each in listed
    )
    return NodeTable(
        names=tuple(rows),
        sources=tuple(each.source for each in listed),
        includes=np.array([each.is_include for each in listed], bool),
        parents=np.array([-1 if each.parent is None else places[each.parent] for each in listed], np.int32),
        numbers=np.fromiter(numbers, np.dtype((float, NUMBERS)), len(rows)),
        properties=tuple(each.properties for each in listed),
        scripts=tuple(each.scripts for each in listed),
    )


def with_ancestors(rows: Mapping[str, Row], names: Iterable[str]) -> Rows:
    """`rows` may be in any order."""
    chosen: Rows = {}
    for name in names:
        line, above = [], rows.get(name)
        while above is not None and above.name not in chosen:
            line.append(above)
            above = None if above.parent is None else rows.get(above.parent)
        chosen.update((each.name, each) for each in reversed(line))
    return chosen


def under(rows: Rows, name: str) -> list[str]:
    """It and its descendants."""
    found = {name: None} if name in rows else {}
    for row in rows.values() if found else ():
        if row.parent in found:
            found[row.name] = None
    return list(found)


def merged(old: NodeChange | None, new: NodeChange) -> NodeChange:
    if old is None or new.hides:
        return new if old is None or new.added_with else replace(new, seen_at=new.seen_at or old.seen_at)
    given = {name: value for name, value in asdict(new).items() if value != getattr(_NO_CHANGE, name)}
    return replace(old, **given | {"properties": old.properties | new.properties})


def displaces(change: NodeChange) -> bool:
    """Whether the node and its descendants may now stand on other ground, or be seen from it."""
    is_moved = change.position is not None or change.rotation is not None or change.bounds is not UNSET
    return is_moved or any(key.strip().lower() == "viewdistance" for key in change.properties)


def changed(rows: Rows, changes: Mapping[str, NodeChange], added_with: str | None = None) -> tuple[Rows, set[str]]:
    """The world's own rows, or those that were added together, as they now are. Also returns those that are displaced.

    A node goes where it was put, or else rigidly with its nearest ancestor that was moved.
    """
    result: Rows = {}
    displaced: set[str] = set()
    motions: dict[str | None, tuple[Transform, Transform]] = {}
    for name, row in rows.items():
        change = changes.get(name, _NO_CHANGE)
        is_gone = change.hides and (added_with is None or change.added_with != added_with)
        if is_gone or (row.parent is not None and row.parent not in result):
            continue
        if displaces(change) or row.parent in displaced:
            displaced.add(name)
            row = _moved(row, change, motions)
        result[name] = row if change is _NO_CHANGE else _updated(row, change)
    return result, displaced


def _moved(row: Row, change: NodeChange, motions: dict[str | None, tuple[Transform, Transform]]) -> Row:
    bounds = change.bounds[0] if change.bounds and not change.bounds[1] else row.bounds
    here = Transform(row.transform.position, row.transform.quaternion, (1, 1, 1))
    carried = _carried(here, *motions[row.parent]) if row.parent in motions and change.position is None else here
    quaternion = change.rotation[1] if change.rotation else carried.quaternion
    after = Transform(carried.position if change.position is None else change.position, quaternion, here.scale)
    if after != here or change.position is not None:
        motions[row.name] = here, after
    if change.bounds is None or (change.bounds and change.bounds[1]):
        bounds = change.bounds and _shifted(change.bounds[0], after.position)
    elif bounds is not None and after.quaternion == here.quaternion:
        bounds = _shifted(bounds, tuple(np.subtract(after.position, here.position).tolist()))
    elif bounds is not None:
        bounds = transforms.apply_to_box(_carried(Transform((0, 0, 0), (0, 0, 0, 1), here.scale), here, after), bounds)
    is_turned = quaternion != here.quaternion
    rotation = change.rotation[0] if change.rotation else transforms.to_euler(quaternion) if is_turned else row.rotation
    return replace(row, transform=replace(after, scale=row.transform.scale), rotation=rotation, bounds=bounds)


def _carried(thing: Transform, before: Transform, after: Transform) -> Transform:
    if before.quaternion == after.quaternion:  # With no rounding from a turn that is none.
        shift = np.subtract(after.position, before.position)
        return replace(thing, position=tuple((shift + thing.position).tolist()))
    return transforms.combine(after, transforms.relative(before, thing))


def _shifted(box: Box, shift: Vector) -> Box:
    x0, y0, z0, x1, y1, z1 = (edge + by for edge, by in zip(box, shift * 2, strict=True))
    return x0, y0, z0, x1, y1, z1


def _updated(row: Row, change: NodeChange) -> Row:
    if change.scale is not None:
        row = replace(row, transform=replace(row.transform, scale=change.scale))
    if change.source is not UNSET:
        row = replace(row, source=change.source, is_include=False)
    if change.scripts is not None:
        row = replace(row, scripts=change.scripts)
    if change.properties:
        given = {key: text and json.loads(text) for key, text in change.properties.items()}
        properties = {k: v for k, v in (json.loads(row.properties or "{}") | given).items() if v is not None}
        row = replace(row, properties=json.dumps(properties, separators=(",", ":")) if properties else "")
    return row
