"""Turning the game's calls about nodes into edits, and refusing those that are plainly mistakes."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import UNSET

from streamer.errors import InvalidInputError
from streamer.formats import saves, scene_file
from streamer.formats.saves import NodeChange
from streamer.model.keys import NodeKey
from streamer.model.nodes import Node


def added(channel: str, spec: Mapping[str, Any]) -> saves.AddNodes:
    specs = scene_file.parse(text := scene_file.from_dicts([spec]), "add_node")
    if not specs:
        raise InvalidInputError("add_node needs a node, not None")
    return saves.AddNodes(channel, tuple(s.name for s in specs), tuple(s.name for s in specs if s.is_include), text)


def updated(call: str, name: str, spec: Mapping[str, Any], position_now: tuple[float, ...] | None) -> NodeChange:
    """Only what `spec` names. A scene key that is None goes back to its default."""
    if not isinstance(spec, Mapping) or not all(isinstance(key, str) for key in spec):
        raise InvalidInputError(f"{call} needs a dict of scene keys and properties, not {spec!r}")
    given = {key.strip().lower(): value for key, value in spec.items()}
    if given.keys() & {"name", "assetlist"}:
        raise InvalidInputError(
            f'{call}: "{name}" cannot be given another Name or AssetList; remove it and add another'
        )
    (node,) = scene_file.parse(scene_file.from_dicts([{"Name": name, **spec}]), call)
    if node.is_include:
        raise InvalidInputError(f'{call}: "{name}" cannot be made to include a scene; remove it and add another')
    position, bounds = node.transform.position, node.bounds and (node.bounds, False)
    origin = position if "position" in given or _is_size(given.get("bounds")) else position_now
    if node.bounds and origin:  # Then it goes with the node.
        bounds = tuple(edge - at for edge, at in zip(node.bounds, origin * 2, strict=True)), True  # type: ignore[assignment]
    values = json.loads(node.properties or "{}")
    own = [key for key in spec if key.strip().lower() not in scene_file.KEYS]
    return NodeChange(
        position=position if "position" in given else None,
        rotation=(node.rotation, node.transform.quaternion) if "rotation" in given else None,
        scale=node.transform.scale if "scale" in given else None,
        bounds=bounds if "bounds" in given else UNSET,
        source=node.source if "source" in given else UNSET,
        scripts=node.scripts if "scripts" in given else None,
        properties={key: json.dumps(values[key]) if key in values else None for key in own},
    )


def exists(key: NodeKey, change_of: Callable[[str], NodeChange | None], loaded: Callable[[str], Node | None]) -> bool:
    """As far as can be told without waiting."""
    change = change_of(key.name)
    if change is None or not change.hides:
        node = loaded(key.name)
        while node is not None and node.parent is not None:
            if (above := change_of(node.parent.name)) is not None and above.hides:
                return above.added_with is not None  # If it was removed, this is loaded only until the next poll.
            node = loaded(node.parent.name)
        return node is not None
    top = None if change.added_with is None else change_of(change.added_with)
    standing: list[str | None] = []
    for each in scene_file.parse(top.spec, "an added node") if top and top.spec else ():
        own = change_of(each.name)
        stands = own and own.added_with == change.added_with and (each.parent < 0 or standing[each.parent])
        standing.append(each.name if stands else None)
    return key.name in standing


def _is_size(bounds: Any) -> bool:
    return bounds is not None and len(bounds) == 3
