"""What one lane claims of a channel that has levels, found from the top down. It takes no notice of other lanes.

A chunk is split while it is near the eye's *trail*: a rectangle around where the eye has just been, half as wide as
the chunk. So pacing splits and merges nothing, and since each level's trail holds the one below, neighbours still
differ by one level at most.
"""

import itertools
import math
from typing import Any

import numpy as np

from streamer.core.items import Items
from streamer.core.lanes import ALL_GROUND, DELIVER, Branches, Lane
from streamer.core.pages import Page
from streamer.core.stages import READY
from streamer.model import footprints
from streamer.model.footprints import KEEP_MARGIN, Footprint
from streamer.model.grid import Array, Mask
from streamer.model.keys import ChunkKey
from streamer.sources.requests import PageKey, Survey, page_id

QUARTERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])

_COVER_LEVELS = 2  # Above the coarsest that is wanted, so that a few chunks cover the whole area.
_GUESSED_SPLITS = 1024  # In a level whose pages are still to come. So all levels' pages share one round trip.
_TRAIL_CHUNKS = 2.0 ** np.arange(-1, 63)[:, None] + 0.25
_PAGE_RANK, _ROOT_RANK = -2.0, -1.0


def area_of(items: Items, lane: Lane) -> list[Footprint]:
    """An endless window's is that of the stored ground, and empty until its survey is read."""
    if not lane.footprints or math.isfinite(lane.footprints[0].radius):
        return lane.footprints
    survey = items.contents[items.slots.get(lane.source.root, 0)]
    if not isinstance(survey, Survey) or not len(survey.ids):
        return []
    inset = lane.source.chunk_size / 2
    return [Footprint(*(survey.boxes[:2].min(axis=1) + inset).tolist(), *(survey.boxes[2:].max(axis=1) - inset))]


def top_level(lane: Lane, area: list[Footprint]) -> int:
    """The coarsest that it would show."""
    if lane.eye is None or not area:
        return 0
    here, eye = area[0], lane.eye.places[0]
    dx, dz = max(here.x1 - eye.x1, eye.x0 - here.x0, 0), max(here.z1 - eye.z1, eye.z0 - here.z0, 0)
    farthest = math.hypot(math.hypot(dx, dz) + here.radius, lane.eye.height) / lane.detail()
    if farthest < 1:
        return 0
    return max(math.floor(math.log2(farthest)) + 1 + _COVER_LEVELS, _spanning_level(lane, here))


def root_level(lane: Lane, area: list[Footprint]) -> int:
    """The lowest from which it could start."""
    return max(top_level(lane, area), _spanning_level(lane, area[0])) if area else 0


def choose(items: Items, lane: Lane, area: list[Footprint], root: int) -> Array:
    """Fill in the lane's claims. Returns its pages."""
    top, source = top_level(lane, area), lane.source
    region, cells = _roots(area, source.chunk_size * 2**root)
    pages, columns = _descend(items, lane, area, cells, root, top)
    slots, parents, levels, boxes, ranks, parent_boxes, is_touched, is_near, is_wished, is_split, is_due = columns
    items.stream[slots], items.level[slots], items.boxes[:, slots] = source.stream, levels, boxes
    items.top_level = max(items.top_level, root)
    if math.isinf(lane.footprints[0].radius):
        pages = np.concatenate([items.intern([source.root]), pages])

    is_claimed = is_due & ((parents > 0) | is_touched | is_split)
    is_shown = is_touched & (levels <= top)
    wanted_for = np.where(is_touched, boxes, parent_boxes)
    is_wanted, is_kept = (is_claimed, is_near & (is_touched | ~is_wished)) if lane.role == DELIVER else [is_shown] * 2
    rows = ((is_wanted | is_kept) & (items.size[slots] > 0)).nonzero()[0]
    lane.near, lane.cell_of = np.concatenate([pages, slots[rows]]), np.arange(len(pages) + len(rows))
    lane.boxes = np.concatenate([ALL_GROUND.repeat(len(pages), axis=1), wanted_for[:, rows]], axis=1)
    lane.is_touched = np.concatenate([np.ones(len(pages), bool), is_wanted[rows]])
    lane.distances = np.concatenate([np.full(len(pages), _PAGE_RANK), ranks[rows]])
    ranks = lane.ranked(ranks, parent_boxes)
    lane.ranks = np.concatenate([lane.distances[: len(pages)], ranks[rows]])
    lane.wanted, lane.kept = lane.near[lane.is_touched], np.concatenate([pages, slots[is_kept]])
    lane.known = Page(lane.boxes, np.concatenate([pages, slots]), lane.cell_of)
    edge = footprints.packed(boxes[:, is_due & ~is_touched & ~items.is_unlisted[slots]])
    own: list[Any] = [each[..., is_claimed] for each in (slots, parents, is_shown, is_split, ranks, wanted_for)]
    lane.branches = Branches(area, top, region, edge, *own)
    return pages


def _spanning_level(lane: Lane, here: Footprint) -> int:
    """At which the area is at most four chunks wide."""
    span = max(here.x1 - here.x0, here.z1 - here.z0) + 2 * here.radius
    return math.ceil(math.log2(max(span / lane.source.chunk_size / 4, 1)))


def _roots(area: list[Footprint], size: float) -> tuple[Footprint, Array]:
    here = area[0].grown(KEEP_MARGIN * size)
    xs, zs = (
        np.arange(math.floor((low - here.radius) / size), math.floor((high + here.radius) / size) + 1)
        for low, high in ((here.x0, here.x1), (here.z0, here.z1))
    )
    return here, np.stack([np.tile(xs, len(zs)), zs.repeat(len(xs))])


def _descend(
    items: Items, lane: Lane, area: list[Footprint], cells: Array, root: int, top: int
) -> tuple[Array, list[Array]]:
    """The pages, and columns of all chunks in or near the area. Those that are *due* have a parent that is split."""
    source, count = lane.source, cells.shape[1]
    trails, height = _follow(lane, area), lane.eye.height if lane.eye else 0
    outlines = footprints.stacked([*area, area[0], area[0]])
    outlines[-2, :4, 0], outlines[-1, 4] = trails[0], 0
    most_splits = source.most_generated_pages * round(source.page_size / source.chunk_size) ** 2 // 4
    parents, is_due, ranks = np.zeros(count, np.intp), np.ones(count, bool), np.full(count, _ROOT_RANK)
    pages, found, parent_boxes, lane.is_clipped = [], [], None, False
    for level in range(root, -1, -1):
        scale = 2.0**level
        boxes = np.concatenate([cells, cells + 1]) * (source.chunk_size * scale)
        outlines[-1, :4, 0] = trails[level]
        outside = footprints.distances(outlines, boxes)
        is_touched, distances = outside[:-2].min(axis=0) <= 0, np.hypot(outside[-1], height) / (scale / 2)
        is_near = is_touched | (outside[0] <= lane.margin * scale)
        slots, own_pages, is_known = _look_up(items, lane, level, cells)
        is_wished = (distances < lane.detail()) | (level > top) if level else np.zeros(len(slots), bool)
        is_split = is_wished & is_due & (is_touched | (outside[-2] <= 0)) & ~items.is_unlisted[slots]
        goes_on = is_split | (is_wished & is_near & ~items.is_unlisted[slots])
        if np.count_nonzero(goes_on) > _GUESSED_SPLITS:
            goes_on &= is_known
            if np.count_nonzero(goes_on) > most_splits > 0:
                left_out = np.where(goes_on, distances, np.inf).argsort(kind="stable")[most_splits:]
                lane.is_clipped |= bool((is_split & goes_on)[left_out].any())
                is_split[left_out] &= ~goes_on[left_out]
                goes_on[left_out] = False
        pages.append(own_pages)
        parent_boxes = boxes if parent_boxes is None else parent_boxes
        flags = is_touched, is_near, is_wished, is_split, is_due
        found.append((slots, parents, np.full(len(slots), level), boxes, ranks, parent_boxes, *flags))
        if not len(rows := goes_on.nonzero()[0].repeat(4)):
            break
        cells = 2 * cells[:, rows] + np.tile(QUARTERS, len(rows) // 4)
        parents, is_due, parent_boxes = slots[rows], is_split[rows], boxes[:, rows]
        ranks = np.full(len(rows), _ROOT_RANK) if level > top > 0 else distances[rows]
    return np.concatenate(pages), [np.concatenate(column, axis=-1) for column in zip(*found, strict=True)]


def _look_up(items: Items, lane: Lane, level: int, cells: Array) -> tuple[Array, Array, Mask]:
    """The chunks' slots, their pages, and whether it is known if each exists."""
    channel, side = lane.source.grid or "", round(lane.source.page_size / lane.source.chunk_size)
    slots = items.intern(list(map(ChunkKey, itertools.repeat(channel), *cells.tolist(), itertools.repeat(level))))
    fields, field_of = np.unique([1, 1j] @ (cells // side), return_inverse=True)
    pages = items.intern([PageKey(channel, page_id(int(at.real), int(at.imag), level)) for at in fields.tolist()])
    is_read = (items.stage[pages] == READY) | [items.contents[page] is not None for page in pages.tolist()]
    is_listed = items.size[slots] > 0
    items.is_unlisted[slots] = is_read[field_of] & ~is_listed
    return slots, pages, is_read[field_of] | is_listed


def _follow(lane: Lane, area: list[Footprint]) -> Array:
    """A rectangle for each level. Level 0 is never split, so its row is the trail of the area itself."""
    now = np.empty((len(_TRAIL_CHUNKS), 4))
    now[0], now[1:] = _around(area), _around(lane.eye.places) if lane.eye else lane.centre * 2
    trails = now
    if lane.trails is not None:
        (before, old), widths = lane.trails, _TRAIL_CHUNKS * lane.source.chunk_size
        lows, highs = now[:, :2], now[:, 2:]
        trails = np.hstack([old[:, :2].clip(lows - widths, lows), old[:, 2:].clip(highs, highs + widths)])
        has_jumped = (abs(now - before) > widths).any(axis=1)
        trails[has_jumped] = now[has_jumped]
    lane.trails = np.stack([now, trails])
    return trails


def _around(places: list[Footprint]) -> tuple[float, ...]:
    x0, z0, x1, z1 = zip(*((each.x0, each.z0, each.x1, each.z1) for each in places), strict=True)
    return min(x0), min(z0), max(x1), max(z1)
