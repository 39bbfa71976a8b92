"""Pages: what lies where. A page is a few *cells* of ground, each with all the items that it needs."""

import itertools

import msgspec
import numpy as np
from msgspec import Struct

from streamer.core.items import ASSET, NO_SLOTS, PAGE, SMALLEST_BYTES, Items
from streamer.core.stages import READING, READY
from streamer.model.grid import Array
from streamer.model.node_table import NodeTable
from streamer.sources.requests import Listing, Lods, PageKey

IDLE_SLOTS = 8192
"""Of pages that nothing needs, kept in case a window comes back."""
_PAGE_SLOTS = 8  # What a page itself counts as, so that empty ones are bounded too.


class Page(Struct, frozen=True):
    boxes: Array
    """Of its cells."""
    entries: Array
    """Slots, cell after cell. Within a cell each comes after its asset and ancestors, which many cells may repeat."""
    cell_of: Array
    views: Array | None = None
    """As in `Listing`."""
    lods: Lods | None = None
    """With slots for places."""


def listed(items: Items, listing: Listing, stream: int, read_at: int) -> Page:
    """Give a listing's items their slots."""
    slots = items.intern(listing.keys)
    is_new = items.size[slots] == 0
    items.size[slots[is_new]] = np.maximum(listing.sizes[is_new], SMALLEST_BYTES)
    items.recount(slots[is_new])
    items.stream[slots[is_new]], items.is_unlisted[slots] = stream, False
    items.boxes[:, slots] = listing.boxes[:, listing.box_of]
    if listing.nodes is None or listing.assets is None:
        return Page(listing.boxes, slots, listing.box_of)
    if (lods := listing.lods) is not None:
        lods = Lods(slots[lods.nodes], lods.boxes, lods.distances, np.append(slots, 0)[lods.assets])
        chosen = items.asset[lods.nodes]
    _house_nodes(items, slots, listing.nodes, listing.assets, read_at)
    if lods is not None:  # Lanes choose these.
        items.asset[lods.nodes] = chosen
    places, cell_of = _with_dependencies(listing.nodes.parents, listing.assets, listing.box_of)
    return Page(listing.boxes, slots[places], cell_of, listing.views, lods)


def gathered(items: Items, slots: Array, views: Array, with_views: bool) -> Page:
    """As one page, whose first cells are these pages themselves."""
    parts = [Page(views[:4], slots, np.arange(len(slots)), views)]
    parts += [page for page in map(items.contents.__getitem__, slots.tolist()) if type(page) is Page]
    starts = list(itertools.accumulate((page.boxes.shape[1] for page in parts), initial=0))
    boxes = np.ascontiguousarray(np.concatenate([page.boxes for page in parts], axis=1))  # Twice as quick to measure.
    all_views = np.pad(boxes, [(0, 1), (0, 0)]) if with_views else None
    for page, start in zip(parts, starts, strict=False):
        if all_views is not None and page.views is not None:
            all_views[:, start : start + page.views.shape[1]] = page.views
    entries = np.concatenate([page.entries for page in parts])
    cell_of = np.concatenate([page.cell_of + start for page, start in zip(parts, starts, strict=False)])
    return Page(boxes, entries, cell_of, all_views, _joined([page.lods for page in parts if page.lods]))


def packed_node(items: Items, slot: int) -> bytes:
    """Made when it is first offered, since many nodes of a page never are."""
    if items.contents[slot] is None:
        home = items.homes[slot]
        assert home is not None
        items.contents[slot] = msgspec.msgpack.encode(home.node(items.keys[slot], items.row.item(slot)))
    packed: bytes = items.contents[slot]
    return packed


def sweep(items: Items, in_reach: list[Array]) -> None:
    """Free the slots of ground left long ago, so that the table does not grow with the length of a flight."""
    is_needed = (items.held > 0) | (items.stage == READING) | (items.reported > 0) | (items.attempts > 0)
    is_needed |= (items.shown > 0) | (items.users > 0) | (items.offered != 0)
    in_memory = is_needed & (items.kind != ASSET)  # An asset says nothing of where a window has been.
    for slots in in_reach:
        is_needed[slots] = True
    pages, spare = np.flatnonzero((items.kind == PAGE) & items.is_used), IDLE_SLOTS
    for slot in pages[np.argsort(-items.last_wanted[pages])].tolist():
        page = items.contents[slot]
        entries = page.entries if isinstance(page, Page) else NO_SLOTS
        if isinstance(page, Page) and page.lods is not None:
            entries = np.append(entries, page.lods.assets)
        if type(items.keys[slot]) is not PageKey and not isinstance(page, Page):
            is_needed[slot] = True
        elif is_needed[slot] or in_memory[entries].any() or (spare := spare - len(entries) - _PAGE_SLOTS) > 0:
            is_needed[slot] = is_needed[entries] = True
    items.free(np.flatnonzero(items.is_used & ~is_needed))


def _joined(parts: list[Lods]) -> Lods | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    room = [[(0, max(len(each.distances) for each in parts) - len(part.distances)), (0, 0)] for part in parts]
    return Lods(
        np.concatenate([part.nodes for part in parts]),
        np.hstack([part.boxes for part in parts]),
        np.hstack([np.pad(part.distances, pad, constant_values=np.inf) for part, pad in zip(parts, room, strict=True)]),
        np.hstack([np.pad(part.assets, pad) for part, pad in zip(parts, room, strict=True)]),
    )


def _house_nodes(items: Items, slots: Array, nodes: NodeTable, assets: Array, read_at: int) -> None:
    """Several pages may list a node, and the latest to be read says what it is. One that differs gets a new ticket."""
    rows = np.flatnonzero(items.listed_at[slots[: len(assets)]] <= read_at)
    own, or_none, digests = slots[rows], np.append(slots, 0), nodes.digests()[rows]
    items.parent[own], items.asset[own] = or_none[nodes.parents[rows]], or_none[assets[rows]]
    items.row[own], items.listed_at[own] = rows, read_at
    for slot in own.tolist():
        items.homes[slot] = nodes
    for slot in own[(items.digest[own] != digests) & ((items.digest[own] != 0) | (items.ticket[own] > 0))].tolist():
        before, items.contents[slot] = items.contents[slot], None
        if before is not None and packed_node(items, slot) != before and items.stage[slot] == READY:
            items.ticket[slot] = items.new_ticket()
    items.digest[own] = digests


def _with_dependencies(parents: Array, assets: Array, box_of: Array) -> tuple[Array, Array]:
    """Pairs of a place in the listing and a cell, in the order of `Page.entries`."""
    count, nodes, cells = len(box_of), np.arange(len(parents)), box_of[: len(parents)]
    shift = count - len(parents)  # The listing has assets last, and parents before their children.
    pairs = []
    while len(nodes):
        has_asset, has_parent = assets[nodes] >= 0, parents[nodes] >= 0
        pairs += [cells * count + nodes + shift, cells[has_asset] * count + assets[nodes[has_asset]] - len(parents)]
        cells, nodes = np.divmod(_distinct(cells[has_parent] * count + parents[nodes[has_parent]]), count)
    cell_of, shifted = np.divmod(_distinct(np.concatenate(pairs)), count)
    return (shifted - shift) % count, cell_of


def _distinct(numbers: Array) -> Array:
    """`np.unique`, at a fraction of its cost for small arrays."""
    numbers = np.sort(numbers)
    distinct: Array = numbers[np.diff(numbers, prepend=-1) != 0]
    return distinct
