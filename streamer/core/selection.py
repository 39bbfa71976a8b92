"""What each window claims of each channel."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streamer.core import invalidation, pages, quadtree, ranges
from streamer.core.items import NO_SLOTS, Items
from streamer.core.lanes import AHEAD, ALL_GROUND, DELIVER, Lane, Reach, Source
from streamer.core.messages import Eye
from streamer.core.stages import ABSENT, READING, RESTING
from streamer.model import footprints
from streamer.model.footprints import KEEP_MARGIN, Footprint
from streamer.model.grid import Array
from streamer.sources.requests import Survey

_GUESSED_PAGES = 1024
_NO_VIEWS, _EVERY_VIEW = np.empty((5, 0)), np.vstack([ALL_GROUND, [[np.inf]]])


class Selection:
    def __init__(self, items: Items) -> None:
        self.lanes: list[Lane | None] = [None]
        """By number. Numbers are reused, so that they can index arrays."""
        self.roles: Array = np.zeros(1, np.int8)
        self.streams: Array = np.zeros(1, np.int32)
        self.priorities: Array = np.zeros(1)
        self.roots: dict[int, int] = {}
        """For each stream that has levels now: the one at which all its delivering lanes start."""
        self.is_surveying = False
        """Whether an endless window has yet to learn what ground it is on."""
        self.with_lods = NO_SLOTS
        """The wanted nodes that have any."""
        self._items = items
        self._has_eyes = self._has_lods = False
        self._free: list[int] = []
        self._due: dict[Lane, bool] = {}
        """Those that must choose again, and whether that is because the world changed."""
        self._watchers: defaultdict[int, set[Lane]] = defaultdict(set)
        """By page."""
        self._clock = 0

    def open_lanes(self) -> list[Lane]:
        return list(filter(None, self.lanes))

    def add(self, view: int, source: Source, role: int, priority: float) -> Lane:
        if not self._free:
            count = len(self.lanes)
            self._free += range(4 * count - 1, count - 1, -1)
            self.lanes += [None] * 3 * count
            self.roles, self.streams, self.priorities = (
                np.concatenate([column] * 4) for column in (self.roles, self.streams, self.priorities)
            )
        number = self._free.pop()
        lane = self.lanes[number] = Lane(number, view, source, role, priority)
        self.roles[number], self.streams[number], self.priorities[number] = role, source.stream, priority
        return lane

    def remove(self, lane: Lane) -> None:
        """Once it has let go of everything."""
        self.lanes[lane.number] = None
        self._free.append(lane.number)

    def aim(
        self,
        lane: Lane,
        touched: list[Footprint],
        x: float = 0,
        z: float = 0,
        margin: float = 0,
        eye: Eye | None = None,
    ) -> None:
        """Want all that the footprints touch, nearest to (x, z) first. With none, the lane lets go of everything."""
        if touched or lane.footprints:
            if (eye and eye.detail) != (lane.eye and lane.eye.detail):
                lane.reach = None
            lane.footprints, lane.centre, lane.eye, lane.is_settled = touched, (x, z), eye, False
            lane.margin = margin * lane.source.chunk_size * (lane.role == DELIVER)
            self._has_eyes |= eye is not None
            self._due.setdefault(lane, False)

    def review(self, lanes: list[Lane], *, is_change: bool) -> None:
        for lane in lanes:
            self._due[lane] = is_change or self._due.get(lane, False)

    def watching(self, slots: list[int]) -> list[Lane]:
        return sorted({lane for page in slots for lane in self._watchers.get(page, ())}, key=lambda lane: lane.number)

    def notice_pages(self, slots: list[int], *, is_change: bool) -> None:
        """These pages have been read."""
        has_survey = any(isinstance(self._items.contents[page], Survey) for page in slots)
        for lane in (lanes := self.watching(slots)):
            lane.known, lane.reach = None, None if has_survey else lane.reach
        for lane in self.watching([page for page in slots if self._items.attempts[page]]):
            lane.is_settled = False  # It was ready without whatever that one lists.
        self.review(lanes, is_change=is_change)

    def refresh(self) -> tuple[dict[Lane, bool], Array]:
        """Bring the claims up to date. It is put off until now so that a frame's moves count as one.

        Returns the lanes that have chosen again, and the items that no lane keeps any more.
        """
        if self._has_eyes or self._items.top_level:
            self._find_roots()
        items, due, self._due = self._items, self._due, {}
        if not due:
            return due, NO_SLOTS
        self._clock += 1
        delivering = [lane for lane in due if lane.role == DELIVER]
        was_wanted, was_kept = _wanted_by(due), _kept_by(delivering)
        was_changed = _kept_by(lane for lane in delivering if due[lane])
        for lane in due:
            before = lane.wanted
            self._choose(lane)
            if len(items.stale_slots) and lane.role != AHEAD:
                invalidation.notice_claims(items, lane.wanted, before)
        wanted, kept, one = _wanted_by(due), _kept_by(delivering), np.int32(1)
        for column, gained, lost in ((items.wants, wanted, was_wanted), (items.keeps, kept, was_kept)):
            np.add.at(column, gained, one)
            np.subtract.at(column, lost, one)
        items.last_wanted[was_wanted] = self._clock
        items.is_changed[was_changed[(items.keeps[was_changed] == 0) & (items.shown[was_changed] > 0)]] = True
        released = was_kept[items.keeps[was_kept] == 0]
        items.recount(np.concatenate([wanted, kept, was_wanted[items.wants[was_wanted] == 0], released]))
        if self._has_lods:
            self.with_lods = ranges.choose_assets(items, self.open_lanes())
        return due, released

    def _find_roots(self) -> None:
        """A stream has levels while a lane would show a chunk above level 0, or the game holds one."""
        items = self._items
        coarse = ((items.level > 0) & (items.shown > 0)).nonzero()[0]
        streams = items.stream[coarse]
        roots = {stream: int(items.level[coarse[streams == stream]].max()) for stream in set(streams.tolist())}
        grids = (lane for lane in self.open_lanes() if lane.role == DELIVER and lane.source.grid and lane.footprints)
        areas = {lane: quadtree.area_of(items, lane) for lane in grids}
        for lane, area in areas.items():
            if quadtree.top_level(lane, area):
                roots.setdefault(lane.source.stream, 0)
        for lane, area in areas.items():
            if (stream := lane.source.stream) in roots:
                roots[stream] = max(roots[stream], quadtree.root_level(lane, area))
        for lane in areas if roots != self.roots else ():
            if roots.get(lane.source.stream) != self.roots.get(lane.source.stream):
                self._due.setdefault(lane, lane.is_settled)  # One that is ready stays so.
        surveys = [items.slots.get(lane.source.root, 0) for lane, area in areas.items() if not area]
        self.roots, self.is_surveying = roots, any(items.stage[slot] in (ABSENT, READING, RESTING) for slot in surveys)

    def _choose(self, lane: Lane) -> None:
        items, root = self._items, None
        if lane.source.grid is not None and (lane.eye or self.roots) and (area := quadtree.area_of(items, lane)):
            if lane.role == DELIVER:
                root = self.roots.get(lane.source.stream)
            elif quadtree.top_level(lane, area):
                root = quadtree.root_level(lane, area)
        if root is None:
            self._choose_from_pages(lane)
        else:
            self._watch(lane, quadtree.choose(items, lane, area, root))
            lane.reach = None

    def _choose_from_pages(self, lane: Lane) -> None:
        reach = _reach_of(lane) if lane.footprints else None
        if reach != lane.reach or reach is None:
            self._find_pages(lane, reach)
        has_range = lane.eye is not None and lane.source.grid is None
        known = lane.known = lane.known or pages.gathered(self._items, lane.pages, lane.page_views, has_range)
        centre = Footprint(*lane.centre, *lane.centre)
        outside = footprints.distances(footprints.stacked([*lane.footprints, centre]), known.boxes)
        is_touched, is_near = outside[:-1].min(axis=0, initial=1) <= 0, outside[0] <= lane.margin
        if has_range:
            is_in_range, is_nearly = ranges.within_range(lane, known)
            is_touched, is_near = is_touched & is_in_range, is_near & is_nearly
        lane.boxes, lane.distances, lane.is_touched = known.boxes, outside[-1], is_touched
        lane.ranks, places = lane.ranked(outside[-1], known.boxes), (is_touched | is_near)[known.cell_of].nonzero()[0]
        lane.near, lane.cell_of, lane.variants = known.entries[places], known.cell_of[places], lane.variants[:, :0]
        if known.lods is not None:
            ranges.add_assets(self._items, lane, known.lods)
            self._has_lods = True
        lane.wanted, lane.kept = lane.near[is_touched[lane.cell_of]], lane.near

    def _find_pages(self, lane: Lane, reaches: tuple[Reach, Reach] | None) -> None:
        source, found = lane.source, NO_SLOTS
        lane.reach, lane.known, lane.is_clipped = reaches, None, False
        lane.branches = lane.trails = None
        if reaches is None:
            lane.page_views = _NO_VIEWS
        elif source.prefix is not None and _count(reach := reaches[0]) <= _GUESSED_PAGES:
            found, lane.page_views = self._by_position(source, reach)
        elif source.most_generated_pages and (math.isfinite(lane.footprints[0].radius) or reach != reaches[1]):
            nearest = _clipped(reach, lane, max(source.most_generated_pages, _GUESSED_PAGES))
            (found, lane.page_views), lane.is_clipped = self._by_position(source, nearest), nearest != reach
        else:
            found, lane.page_views = self._by_survey(source, *reaches)
        if source.always and reaches is not None:
            found = np.concatenate([self._items.intern(list(source.always)), found])
            lane.page_views = np.concatenate([*[_EVERY_VIEW] * len(source.always), lane.page_views], axis=1)
        self._watch(lane, found)

    def _watch(self, lane: Lane, found: Array) -> None:
        before, now, lane.pages = set(lane.pages.tolist()), set(found.tolist()), found
        for page in now - before:
            self._watchers[page].add(lane)
        for page in before - now:
            self._watchers[page].discard(lane)
            if not self._watchers[page]:
                del self._watchers[page]

    def _by_position(self, source: Source, reach: Reach) -> tuple[Array, Array]:
        fields = list(itertools.product(range(reach[0], reach[2]), range(reach[1], reach[3])))
        corners = np.array(fields, float).reshape(-1, 2).T
        found = self._items.intern(list(map(source.root.page, map((source.prefix or ()).__add__, fields))))
        return found, np.concatenate([corners, corners + 1, 0 * corners[:1]]) * source.page_size

    def _by_survey(self, source: Source, close: Reach, whole: Reach) -> tuple[Array, Array]:
        """The root, which is wanted from anywhere, and whichever pages it names that are close, or seen from afar."""
        root = self._items.intern([source.root])
        if not isinstance(survey := self._items.contents[root[0]], Survey):
            return root, _EVERY_VIEW
        seen_from = np.zeros(len(survey.ids)) if survey.view_distances is None else survey.view_distances
        reaches = footprints.stacked(Footprint(*(edge * source.page_size for edge in each)) for each in (close, whole))
        gaps = footprints.distances(reaches, survey.boxes)
        is_near = (gaps[0] <= 1.25 * seen_from) & (gaps[1] <= 0)
        found = self._items.intern([source.root.page(tuple(each)) for each in survey.ids[is_near].tolist()])
        views = np.vstack([survey.boxes[:, is_near], seen_from[is_near]])
        return np.concatenate([root, found]), np.concatenate([_EVERY_VIEW, views], axis=1)


def _wanted_by(lanes: Iterable[Lane]) -> Array:
    return np.concatenate([NO_SLOTS, *(lane.wanted for lane in lanes)])


def _kept_by(lanes: Iterable[Lane]) -> Array:
    return np.concatenate([NO_SLOTS, *(lane.kept for lane in lanes)])


def _reach_of(lane: Lane) -> tuple[Reach, Reach]:
    """The fields that are close enough for any node, and all that the area reaches."""
    # The first is where it is, and the margin covers those beside it. Reading ahead, they lie along a line.
    whole = _fields_near(lane, lane.footprints[0], lane.footprints[-1], lane.footprints[0].radius)
    if lane.eye is None or lane.source.grid is not None:
        return whole, whole
    close = _fields_near(lane, lane.eye.places[0], lane.eye.places[-1], 1.125 * lane.detail())
    x0, z0, x1, z1 = *map(max, close[:2], whole[:2]), *map(min, close[2:], whole[2:])
    return (x0, z0, x1, z1), whole


def _fields_near(lane: Lane, first: Footprint, last: Footprint, radius: float) -> Reach:
    margin, size = min(radius + KEEP_MARGIN * lane.source.chunk_size, 1e30), lane.source.page_size
    return (
        math.floor((min(first.x0, last.x0) - margin) / size),
        math.floor((min(first.z0, last.z0) - margin) / size),
        math.floor((max(first.x1, last.x1) + margin) / size) + 1,
        math.floor((max(first.z1, last.z1) + margin) / size) + 1,
    )


def _count(reach: Reach) -> int:
    return (reach[2] - reach[0]) * (reach[3] - reach[1])


def _clipped(reach: Reach, lane: Lane, most_fields: int) -> Reach:
    """The middle of it."""
    fx, fz = (math.floor(each / lane.source.page_size) for each in lane.centre)
    half = most_fields
    while _count(reach) > most_fields:
        x0, z0, x1, z1 = reach
        reach, half = (max(x0, fx - half), max(z0, fz - half), min(x1, fx + half), min(z1, fz + half)), half * 7 // 8
    return reach
