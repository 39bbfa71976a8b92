"""One scene file, checked and flattened into a list. The scenes that it includes are `scene_tree`'s job."""

import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, LimitError
from streamer.formats import json_census, json_text
from streamer.model import checks, limits, paths, transforms
from streamer.model.transforms import Box, Quaternion, Transform, Vector

KEYS = frozenset({"name", "source", "position", "rotation", "scale", "bounds", "assetlist", "type", "scripts"})
_ZERO, _ONE, _UPRIGHT = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), (0.0, 0.0, 0.0, 1.0)


class Spec(Struct, frozen=True, gc=False):
    """A node as its file gives it."""

    name: str
    source: str | None
    is_include: bool
    transform: Transform
    rotation: Vector
    bounds: Box | None
    properties: str
    scripts: str
    parent: int
    """A place in the same list, or -1."""
    depth: int
    file: str
    place: str


def parse(data: bytes, file: str, nodes_elsewhere: int = 0) -> list[Spec]:
    """Every node of the file, each after its parent. Those in the scene's other files count towards the limit."""
    document = _document(data, file, nodes_elsewhere)
    try:
        top = _top_level(document)
    except ValueError as error:
        raise InvalidInputError(f"{file}: {error}") from None
    specs: list[Spec] = []
    _add_nodes(specs, top, -1, file)
    check_names(specs)
    return specs


def from_dicts(nodes: list[Any]) -> bytes:
    """Nodes that a game gives as dicts, as a scene file."""
    try:
        return json.dumps({"AssetList": nodes}, default=plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"a node must be JSON: {error}") from None


def plain(value: object) -> object:
    """For arrays and the engines' own vectors."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, bytes):
        return [value[place] for place in range(len(value))]
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def check_names(specs: list[Spec]) -> None:
    named: dict[str, Spec] = {}
    for spec in specs:
        first = named.setdefault(spec.name, spec)
        if first is not spec:
            other = spec.place if spec.file == first.file else f"{spec.place} of {spec.file}"
            raise InvalidInputError(f'{first.file}: the Name "{spec.name}" is used at {first.place} and at {other}')


def _document(data: bytes, file: str, nodes_elsewhere: int) -> Any:
    text = json_text.decode(data, file)
    if json_census.has_more_items(text, "assetlist", limits.SCENE_NODES - nodes_elsewhere):
        raise _too_many(file)
    return json_text.parse(text, file)


def _too_many(file: str) -> LimitError:
    return LimitError(f"{file}: the scene has more nodes than the limit of {limits.SCENE_NODES:,}")


def _top_level(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        raise ValueError(f'a scene is an object such as {{"AssetList": [...]}}, found {_show(document)}')
    members = json_text.members(document)
    if members and not any(key.strip().lower() == "assetlist" for key in document):
        raise ValueError(f"there is no AssetList; the keys are {_show(list(document))}")
    return _list(members.get("assetlist", []), "AssetList")


def _add_nodes(specs: list[Spec], listed: list[Any], parent: int, file: str) -> None:
    prefix, depth = (f"{specs[parent].place}.", specs[parent].depth + 1) if parent >= 0 else ("", 1)
    if depth > limits.NESTING:
        raise LimitError(f'{file}: node "{specs[parent].name}": nesting is past the limit of {limits.NESTING} levels')
    if len(specs) + len(listed) > limits.SCENE_NODES:
        raise _too_many(file)
    for number, written in enumerate(listed):
        if written is None:
            continue
        place = f"{prefix}AssetList[{number}]"
        try:
            spec, children = _node(written, parent, depth, file, place)
        except (ValueError, LimitError) as error:
            kind = LimitError if isinstance(error, LimitError) else InvalidInputError
            raise kind(f"{file}: {_label(written, place)}: {error}") from None
        specs.append(spec)
        if children:
            _add_nodes(specs, children, len(specs) - 1, file)


def _node(written: Any, parent: int, depth: int, file: str, place: str) -> tuple[Spec, list[Any]]:
    if not isinstance(written, dict):
        raise ValueError(f"a node is an object, found {_show(written)}")
    members = json_text.members(written)
    if members.get("name", "") == "":
        raise ValueError("Name is missing")
    name = checks.text(members["name"], "Name")
    source = _source(members.get("source", ""))
    kind = members.get("type", 2)
    if kind not in (1, 2) or kind is True:
        raise ValueError(f"Type must be 1 (a scene) or 2 (an object), found {_show(kind)}")
    if kind == 1 and source is None:
        raise ValueError("Type 1 needs a Source that names the scene to include")
    position: Any = _numbers(members["position"], "Position", 3) if "position" in members else _ZERO
    rotation, quaternion = _rotation(members["rotation"]) if "rotation" in members else (_ZERO, _UPRIGHT)
    transform = Transform(position, quaternion, _scale(members["scale"]) if "scale" in members else _ONE)
    bounds = _bounds(members["bounds"], position) if "bounds" in members else None
    properties = "" if KEYS.issuperset(members) else _as_json(_without(written, KEYS))
    scripts = _scripts(members["scripts"]) if "scripts" in members else ""
    spec = Spec(name, source, kind == 1, transform, rotation, bounds, properties, scripts, parent, depth, file, place)
    return spec, _list(members.get("assetlist", []), "AssetList")


def _label(written: Any, place: str) -> str:
    for key, value in written.items() if isinstance(written, dict) else ():
        if key.strip().lower() == "name" and isinstance(value, str) and value:
            return f'node "{value[:200]}"'
    return f"the node at {place}"


def _source(value: Any) -> str | None:
    if value == "":
        return None
    try:
        return paths.file_path(value)
    except InvalidInputError as error:
        raise ValueError(f"Source: {error}") from None


def _numbers(value: Any, key: str, *counts: int) -> tuple[float, ...]:
    if isinstance(value, dict):
        axes = json_text.members(value)
        names = "xyzw" if "w" in axes else "xyz"
        if axes.keys() != set(names):
            raise ValueError(f"{key} needs the keys x, y and z, found {_show(list(value))}")
        value = [axes[name] for name in names]
    if not isinstance(value, list) or len(value) not in counts:
        found = len(value) if isinstance(value, list) else _show(value)
        raise ValueError(f"{key} needs {' or '.join(map(str, counts))} numbers, found {found}")
    for number in value:
        if type(number) not in (int, float) or not abs(number) <= limits.COORDINATE_M:
            raise ValueError(f"{key} needs numbers within ±{limits.COORDINATE_M:g}, found {_show(number)}")
    return tuple(map(float, value))


def _rotation(value: Any) -> tuple[Vector, Quaternion]:
    x, y, z, *rest = _numbers(value, "Rotation", 3, 4)
    if not rest:
        return (x, y, z), transforms.from_euler((x, y, z))
    length = math.hypot(x, y, z, *rest)
    if length == 0:
        raise ValueError("Rotation is a quaternion of four zeros; no rotation is [0, 0, 0, 1]")
    quaternion = x / length, y / length, z / length, rest[0] / length
    return transforms.to_euler(quaternion), quaternion


def _scale(value: Any) -> Vector:
    numbers = _numbers([value] if type(value) in (int, float) else value, "Scale", 1, 3)
    x, y, z = numbers * 3 if len(numbers) == 1 else numbers
    return x, y, z


def _bounds(value: Any, position: Vector) -> Box:
    numbers = _numbers(value, "Bounds", 3, 6)
    if len(numbers) == 3:
        numbers = tuple(at + sign * size for sign in (-0.5, 0.5) for at, size in zip(position, numbers, strict=True))
    x0, y0, z0, x1, y1, z1 = numbers
    if x1 < x0 or y1 < y0 or z1 < z0:
        raise ValueError(f"Bounds is a size that is not negative, or min x, y, z then max x, y, z; found {value}")
    return x0, y0, z0, x1, y1, z1


def _scripts(value: Any) -> str:
    scripts = []
    for script in _list(value, "Scripts"):
        if script is None:
            continue
        kind = json_text.members(script).get("type") if isinstance(script, dict) else None
        if not isinstance(kind, str):
            raise ValueError(
                f'each of Scripts is an object with a Type, as in {{"Type": "Door"}}; found {_show(script)}'
            )
        scripts.append([kind, _without(script, frozenset({"type"}))])
    return _as_json(scripts)


def _without(written: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if value is not None and key.strip().lower() not in known}


def _as_json(value: dict[str, Any] | list[Any]) -> str:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        for each in level:
            if isinstance(each, json_text.Repeating):
                raise ValueError(f'the key "{each.repeated}" appears twice')
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return json.dumps(value, separators=(",", ":"))
    raise LimitError(f"a value's nesting is past the limit of {limits.NESTING} levels")


def _list(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{key} must be a list, found {_show(value)}")
    return value


def _show(value: Any) -> str:
    return reprlib.repr(value)
