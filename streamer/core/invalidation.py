"""What a change to the world means for the table: which items go round again.

A notice says only what *may* have changed. What is read again and proves the same disturbs nothing, so a notice can be
as coarse as "everything".
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Final

import numpy as np

from streamer.core.items import ASSET, NO_SLOTS, NODE, PAGE, Items
from streamer.core.messages import Held
from streamer.core.pages import Page
from streamer.core.stages import ABSENT, DECODING, READ, READING, READY, Happened
from streamer.formats import saves
from streamer.formats.manifest import Manifest
from streamer.formats.saves import Edit
from streamer.model import paths
from streamer.model.channels import Raster, Scene, chunk_side, field_chunks
from streamer.model.footprints import FAR_AWAY
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.saves import ground
from streamer.saves.node_index import UNPLACED
from streamer.sources.requests import SAVED, Ground, Notice, PageKey, SurveyKey, page_id

STALE: Final = 1
"""A version that is on its way is still delivered, or a player who digs in every frame would never see a hole."""
USELESS: Final = 2
"""A window has come for it since it changed, and must not be given it as it was."""


def chunks_and_pages(
    items: Items, notice: Notice, channels: Mapping[str, Any], readers: Mapping[str, Iterable[str]]
) -> tuple[Array, list[int]]:
    """The slots that a notice names, and the pages whose lanes it concerns."""
    slots, pages, relisted = [NO_SLOTS], [], [SurveyKey(name) for name in notice.scenes]
    ranges = _at_all_levels(notice.ground, items.top_level, channels)
    ranges |= dict.fromkeys((reader, *rest) for name, *rest in ranges for reader in readers.get(name, ()))
    for channel, level, x0, z0, x1, z1 in ranges:
        side = field_chunks(channels[channel])
        fields = x0 // side, z0 // side, -(-x1 // side), -(-z1 // side)
        unlisted = (fields[2] - fields[0]) * (fields[3] - fields[1])
        for key in _known_pages(items, channel, level, *fields):
            pages.append(slot := items.slots[key])
            fx, fz = (each * side for each in key.id[:2])
            xs, zs = range(max(x0, fx), min(x1, fx + side)), range(max(z0, fz), min(z1, fz + side))
            found = np.array([items.slots.get(ChunkKey(channel, x, z, level), 0) for x in xs for z in zs], np.intp)
            slots.append(found[found > 0])
            page = items.contents[slot]
            unlisted -= isinstance(page, Page)
            may_have_gained = not isinstance(page, Page) or (items.places_in(found, page.entries) < 0).any()
            slots += [np.array([slot])] * bool(may_have_gained)
        relisted += [SurveyKey(channel)] * bool(unlisted and not level)
    named = [items.slots[key] for key in [*relisted, *notice.pages] if key in items.slots]
    return np.concatenate([*slots, np.array(named, np.intp)]), pages + named


def of_edits(edits: list[Edit], described: Manifest) -> Notice:
    notice = Notice()
    for edit in edits:
        if isinstance(edit, saves.ResetNodes):
            notice.all_nodes.append(edit.channel)
        elif isinstance(edit, saves.AddNodes | saves.ChangeNode):
            names = edit.names if isinstance(edit, saves.AddNodes) else [edit.name]
            notice.nodes += [NodeKey(edit.channel, name) for name in names]
        elif not isinstance(edit, saves.Put) and not isinstance(channel := described.channels[edit.channel], Scene):
            border = channel.border if isinstance(channel, Raster) else 0
            notice.ground.append((edit.channel, *ground.chunks_of(edit, channel, described.block_size, border)))
    # Reading this page has the save place the nodes, and say which other pages they have come to.
    for name in dict.fromkeys([*notice.all_nodes, *(key.channel for key in notice.nodes)]):
        notice.pages.append(PageKey(name, (SAVED, *UNPLACED)))
    return notice


def scene_pages(items: Items, notice: Notice) -> Array:
    """Those that list the notice's nodes, or are being read and may come to."""
    is_named = np.zeros(len(items.keys), bool)
    is_named[[items.slots.get(key, 0) for key in notice.nodes]] = True
    channels, slots = {*notice.all_nodes, *(key.channel for key in notice.nodes)}, []
    for slot in (items.is_used & (items.kind == PAGE) & (items.stage != ABSENT)).nonzero()[0].tolist():
        key, page = items.keys[slot], items.contents[slot]
        if type(key) is PageKey and key.channel in channels:
            is_listed = isinstance(page, Page) and is_named[page.entries].any()
            slots += [slot] * bool(is_listed or items.stage[slot] == READING or key.channel in notice.all_nodes)
    return np.array(slots, np.intp)


def assets(items: Items, files: list[str], files_read: Mapping[Any, set[str]]) -> Array:
    """Those that are made from these files. They are decoded again even if their own bytes are the same."""
    changed, slots = set(map(paths.fold, files)), []
    for slot in (items.kind == ASSET).nonzero()[0].tolist():
        key = items.keys[slot]
        if type(key) is AssetKey and (paths.fold(key.path) in changed or changed & files_read.get(key, set())):
            slots.append(slot)
    items.digest[slots] = items.shown_digest[slots] = 0
    return np.array(slots, np.intp)


def make_stale(items: Items, slots: Array) -> None:
    fresh = slots[(items.stale[slots] == 0) & items.are_first(slots)]
    items.stale[fresh], items.stale_slots = STALE, np.concatenate([items.stale_slots, fresh])


def mark(items: Items, slots: Array) -> None:
    make_stale(items, slots)
    items.is_measured[slots] = items.is_unlisted[slots] = False
    items.attempts[slots] = np.minimum(items.attempts[slots], 1)
    is_near = (items.wants[slots] > 0) | (items.keeps[slots] > 0)
    is_known = (items.shown[slots] > 0) | (items.kind[slots] == PAGE)
    items.is_changed[slots[is_near & (is_known | (items.wants[slots] > 0))]] = True
    for slot in slots[~is_near & (items.kind[slots] == PAGE)].tolist():
        items.contents[slot] = None


def notice_claims(items: Items, wanted: Array, was_wanted: Array) -> None:
    stale = wanted[items.stale[wanted] > 0]
    items.stale[stale[items.places_in(stale, was_wanted) < 0]] = USELESS


def to_renew(items: Items, owed: Array) -> Array:
    """The stale items that can start afresh now. `owed` are those that some window is to deliver."""
    slots = items.stale_slots
    stage, is_undelivered = items.stage[slots], items.ticket[slots] != items.shown[slots]
    is_coming = (stage == READ) | (stage == DECODING) | ((stage == READY) & is_undelivered)
    is_coming &= (items.stale[slots] == STALE) & (items.places_in(slots, owed) >= 0) & items.is_claimed(slots)
    slots = slots[(stage != READING) & ~is_coming]
    items.stale[slots] = 0
    items.stale_slots = items.stale_slots[items.stale[items.stale_slots] > 0]
    renewed: Array = slots[items.stage[slots] != ABSENT]
    return renewed


def adopt(items: Items, held: list[Held], streams: Mapping[str, int], described: Manifest) -> Array:
    """Take over what an earlier core gave the game. Chunks and assets are read again, to see if they are the same."""
    slot_of = {0: 0}
    for each in sorted(held, key=lambda each: -each.ticket):
        key = AssetKey(each.key.path) if isinstance(each.key, AssetKey) else each.key
        slot = slot_of[each.ticket] = items.intern([("former", each.ticket) if key in items.slots else key]).item()
        items.kind[slot] = ASSET if isinstance(key, AssetKey) else items.kind[slot]
        items.stream[slot] = 0 if isinstance(key, AssetKey) else streams[key.channel]
        items.shown[slot], items.shown_digest[slot], items.size[slot] = each.ticket, each.digest, each.size_bytes
        items.contents[slot], items.boxes[:, slot] = each.node, FAR_AWAY
        if isinstance(key, ChunkKey):
            size = described.block_size * described.channels[key.channel].chunk_blocks * 2**key.level
            items.boxes[:, slot] = key.cx * size, key.cz * size, (key.cx + 1) * size, (key.cz + 1) * size
            items.level[slot], items.top_level = key.level, max(items.top_level, key.level)
    slots = np.array([slot_of[each.ticket] for each in held], np.intp)
    items.parent[slots] = items.shown_parent[slots] = [slot_of[each.parent] for each in held]
    items.asset[slots] = items.shown_asset[slots] = [slot_of[each.asset] for each in held]
    np.add.at(items.users, np.concatenate([items.parent[slots], items.asset[slots]]), 1)
    nodes = slots[items.kind[slots] == NODE]
    items.ticket[nodes] = items.shown[nodes]
    items.advance(nodes, Happened.FINISHED)
    return slots


def _at_all_levels(ground: list[Ground], top: int, channels: Mapping[str, Any]) -> dict[tuple[Any, ...], None]:
    """Distinct ranges of chunks, each after its channel and level. A border is as many samples wide at any level."""
    found: dict[tuple[Any, ...], None] = {}
    for name, x0, z0, x1, z1 in dict.fromkeys(ground):
        found[name, 0, x0, z0, x1, z1] = None
        border = channel.border / chunk_side(channel) if isinstance(channel := channels[name], Raster) else 0
        for level in range(1, top + 1):
            rim = math.ceil(border * (2**level - 1))
            lows, highs = ((x0 - rim) >> level, (z0 - rim) >> level), (-((-x1 - rim) >> level), -((-z1 - rim) >> level))
            found[name, level, *lows, *highs] = None
    return found


def _known_pages(items: Items, channel: str, level: int, x0: int, z0: int, x1: int, z1: int) -> list[PageKey]:
    """The pages that are known in a range of fields, which may be vast."""
    if (x1 - x0) * (z1 - z0) <= 64:
        keys = [PageKey(channel, page_id(x, z, level)) for x in range(x0, x1) for z in range(z0, z1)]
        return [key for key in keys if key in items.slots]
    known = map(items.keys.__getitem__, (items.is_used & (items.kind == PAGE)).nonzero()[0].tolist())
    pages = [key for key in known if type(key) is PageKey and key.channel == channel and sum(key.id[2:]) == level]
    return [key for key in pages if x0 <= key.id[0] < x1 and z0 <= key.id[1] < z1]
