"""The layers of many maps as one list. Those of one name are one layer, and so one channel."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import TypeAlias

from streamer.formats.tile_map import Layer
from streamer.tools.importers.names import told_apart

Members: TypeAlias = list[tuple[int, Layer]]
"""Layers that became one, each after the number of its map."""


def merged(maps: Sequence[Sequence[Layer]], warn: Callable[[str], None]) -> dict[str, Members]:
    """By name, from the bottom up, in an order that agrees with that of every map."""
    channels: list[Members] = []
    below: dict[int, dict[int, None]] = {}
    alike: dict[tuple[str, str], list[int]] = {}
    images: dict[int | None, list[Members]] = {}
    """By the channel that they lie on. Each has a place of its own, so they are never merged."""
    for number, layers in enumerate(maps):
        last = None
        for layer in layers:
            if layer.kind == "image":
                images.setdefault(last, []).append([(number, layer)])
                continue
            candidates = alike.setdefault((layer.name, layer.kind), [])
            chosen = next((each for each in candidates if last is None or not _is_below(each, last, below)), None)
            if chosen is None:
                candidates.append(chosen := len(channels))
                channels.append([])
            channels[chosen].append((number, layer))
            below.setdefault(chosen, {}).update({} if last is None else {last: None})
            last = chosen

    # Channels come first, so that an image takes no name from one.
    groups = channels + [members for each in images.values() for members in each]
    names = dict(zip(map(id, groups), told_apart([members[0][1].name for members in groups]), strict=True))
    for members in channels:
        if (name := names[id(members)]) != (wanted := members[0][1].name):
            warn(f'the maps differ on the kind of "{wanted}", or its place among the layers; some have it as "{name}"')
    ordered = images.get(None, [])
    for channel in TopologicalSorter(below).static_order():
        ordered += [channels[channel], *images.get(channel, [])]
    return {names[id(members)]: members for members in ordered}


def _is_below(low: int, high: int, below: dict[int, dict[int, None]]) -> bool:
    if high in below[low]:  # As in all maps but the first, where they are alike.
        return False
    seen, waiting = {high}, [high]
    while waiting and low not in seen:
        found = below[waiting.pop()].keys() - seen
        seen |= found
        waiting += found
    return low in seen
