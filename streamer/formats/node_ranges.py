"""`ViewDistance` and `Lods`. They are properties too, since scenes may use those names for other things."""

import json
import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.model import limits, paths
from streamer.model.node_table import NodeTable

_MENTION = re.compile("viewdistance|lods", re.IGNORECASE)

_log = logging.getLogger("streamer")


class Ranges(Struct, frozen=True):
    view_distance: float = 0
    """0 if it has none."""
    lods: tuple[tuple[float, str], ...] = ()
    """Distances and sources, nearest first."""


_NONE = Ranges()


def ranges_by_row(properties: Sequence[str]) -> dict[int, Ranges]:
    """Of those nodes that have any."""
    found = {text: ranges for text in filter(_MENTION.search, set(properties)) if (ranges := _parsed(text)) != _NONE}
    return {row: found[text] for row, text in enumerate(properties) if text in found} if found else {}


def users_by_asset(nodes: NodeTable) -> dict[str, str]:
    """Every asset that they name, as a `Source` or among their `Lods`, with the name of the first that does."""
    users: dict[str, str] = {}
    for asset, name in zip(nodes.assets(), nodes.names, strict=True):
        if asset is not None:
            users.setdefault(asset, name)
    for row, ranges in ranges_by_row(nodes.properties).items():
        for _, asset in ranges.lods:
            users.setdefault(asset, nodes.names[row])
    return users


@lru_cache(1024)
def _parsed(properties: str) -> Ranges:
    members, view_distance, lods = _members(json.loads(properties or "{}")), 0.0, []
    try:
        view_distance = _distance(members["viewdistance"]) if "viewdistance" in members else 0
    except ValueError:
        _log.warning("a ViewDistance is ignored, since it is not a number above 0: %.200r", members["viewdistance"])
    try:
        if not isinstance(listed := members.get("lods", []), list) or len(listed) > limits.LODS:
            raise ValueError
        lods = [(_distance(each["distance"]), paths.file_path(each["source"])) for each in map(_members, listed)]
    except (ValueError, KeyError, InvalidInputError):
        what = f"a list of up to {limits.LODS} objects with a Distance and a Source"
        _log.warning("a Lods is ignored, since it is not %s: %.200r", what, members["lods"])
    return Ranges(view_distance, tuple(sorted(lods)))


def _members(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError
    return {key.strip().lower(): each for key, each in value.items() if each is not None}


def _distance(value: Any) -> float:
    if type(value) not in (int, float) or not value > 0:
        raise ValueError
    return float(min(value, limits.COORDINATE_M))
