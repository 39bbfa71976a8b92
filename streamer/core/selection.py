"""What each window claims of each channel."""

import itertools
import math
from collections import defaultdict
from typing import Final, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.core import invalidation
from streamer.core.items import NO_SLOTS, Items
from streamer.core.pages import Page
from streamer.model import footprints
from streamer.model.footprints import KEEP_MARGIN, Footprint
from streamer.model.grid import Array
from streamer.sources.requests import PageKey, RootKey, Survey

# Roles.
DELIVER: Final = 0
PRELOAD: Final = 1  # A window with `deliver=False`.
AHEAD: Final = 2  # Where a moving window should be soon. It uses only spare time and memory, and reports nothing.
DOWNLOAD: Final = 3

_GUESSED_PAGES = 1024
_ALL_GROUND = np.array([[-math.inf], [-math.inf], [math.inf], [math.inf]])
_NO_BOXES = np.empty((4, 0))

_Reach: TypeAlias = tuple[int, int, int, int]
"""A range of fields: fx0, fz0, fx1, fz1."""


class Source(Struct, frozen=True):
    """Where a lane's items come from."""

    stream: int
    """Lanes of one stream share batches and decoders. Each channel is one, and all holds are another."""
    root: RootKey
    chunk_size: float = 1.0
    page_size: float = 1.0
    is_generated: bool = False
    """Whether reading its channel may mean waiting for the game's generator."""
    grid: str | None = None
    """The channel, if it is a raster or records."""
    prefix: tuple[int, ...] | None = None
    """If its pages can be asked for by position, with no survey: what comes before that in their ids."""
    always: tuple[PageKey, ...] = ()
    """Pages that are wanted from anywhere."""
    most_generated_pages: int = 0
    """Generated ground is in no survey, so a lane takes it by position: as much as could fit in memory."""


class Lane:
    def __init__(self, number: int, view: int, source: Source, role: int, priority: float) -> None:
        self.number, self.view, self.source, self.role, self.priority = number, view, source, role, priority
        self.margin = 0.0
        self.footprints: list[Footprint] = []
        self.centre = 0.0, 0.0
        self.is_settled = False
        """Whether it had all that it waits for, and has not moved since."""
        self.is_clipped = False
        """Whether it leaves out generated ground that could never fit."""

        # All that is known in the fields that it reaches. The first cells are the pages themselves.
        self.reach: _Reach | None = None
        self.pages = NO_SLOTS
        self.page_boxes = _NO_BOXES
        self.known: Page | None = None

        self.boxes = _NO_BOXES
        self.distances: Array = np.empty(0)
        self.is_touched: Array = np.empty(0, bool)
        """These three are by cell."""
        self.near = self.cell_of = NO_SLOTS
        """The entries of the cells that it touches or would keep."""
        self.wanted = NO_SLOTS


class Selection:
    def __init__(self, items: Items) -> None:
        self.lanes: list[Lane | None] = [None]
        """By number. Numbers are reused, so that they can index arrays."""
        self.roles: Array = np.zeros(1, np.int8)
        self.streams: Array = np.zeros(1, np.int32)
        self.priorities: Array = np.zeros(1)
        self._items = items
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

    def aim(self, lane: Lane, touched: list[Footprint], x: float = 0, z: float = 0, margin: float = 0) -> None:
        """Want all that the footprints touch, nearest to (x, z) first. With none, the lane lets go of everything."""
        if touched or lane.footprints:
            lane.footprints, lane.centre, lane.is_settled = touched, (x, z), False
            lane.margin = margin * lane.source.chunk_size * (lane.role == DELIVER)
            self._due.setdefault(lane, False)

    def review(self, lanes: list[Lane], *, is_change: bool) -> None:
        for lane in lanes:
            self._due[lane] = is_change or self._due.get(lane, False)

    def watching(self, pages: list[int]) -> list[Lane]:
        return sorted({lane for page in pages for lane in self._watchers.get(page, ())}, key=lambda lane: lane.number)

    def notice_pages(self, pages: list[int], *, is_change: bool) -> None:
        """They have been read."""
        has_survey = any(isinstance(self._items.contents[page], Survey) for page in pages)
        for lane in (lanes := self.watching(pages)):
            lane.known, lane.reach = None, None if has_survey else lane.reach
        for lane in self.watching([page for page in pages if self._items.attempts[page]]):
            lane.is_settled = False  # It was ready without whatever that one lists.
        self.review(lanes, is_change=is_change)

    def refresh(self) -> dict[Lane, bool]:
        """Bring the claims up to date. It is put off until now so that a frame's moves count as one."""
        items, due, self._due = self._items, self._due, {}
        self._clock += 1
        has_stale = bool(due) and bool(items.stale.any())
        for lane, is_change in due.items():
            was_wanted, was_near = lane.wanted, lane.near
            self._choose(lane)
            # A slot that is repeated counts once.
            items.wants[lane.wanted] += 1
            items.wants[was_wanted] -= 1
            items.last_wanted[was_wanted] = self._clock
            if lane.role == DELIVER:
                items.keeps[lane.near] += 1
                items.keeps[was_near] -= 1
                if is_change:
                    items.is_changed[was_near[(items.keeps[was_near] == 0) & (items.shown[was_near] > 0)]] = True
            if has_stale and lane.role != AHEAD:
                invalidation.notice_claims(items, lane.wanted, was_wanted)
        return due

    def _choose(self, lane: Lane) -> None:
        reach = _reach_of(lane) if lane.footprints else None
        if reach != lane.reach or reach is None:
            self._find_pages(lane, reach)
        known = lane.known = lane.known or self._gathered(lane)
        centre = Footprint(*lane.centre, *lane.centre)
        outside = footprints.distances(footprints.stacked([*lane.footprints, centre]), known.boxes)
        lane.boxes, lane.distances, lane.is_touched = known.boxes, outside[-1], outside[:-1].min(axis=0, initial=1) <= 0
        places = (lane.is_touched | (outside[0] <= lane.margin))[known.cell_of].nonzero()[0]
        lane.near, lane.cell_of = known.entries[places], known.cell_of[places]
        lane.wanted = lane.near[lane.is_touched[lane.cell_of]]

    def _find_pages(self, lane: Lane, reach: _Reach | None) -> None:
        before, source = set(lane.pages.tolist()), lane.source
        lane.reach, lane.known, lane.is_clipped = reach, None, False
        if reach is None:
            lane.pages, lane.page_boxes = NO_SLOTS, _NO_BOXES
        elif source.prefix is not None and _count(reach) <= _GUESSED_PAGES:
            lane.pages, lane.page_boxes = self._by_position(source, reach)
        elif source.most_generated_pages and math.isfinite(lane.footprints[0].radius):
            nearest = _clipped(reach, lane, max(source.most_generated_pages, _GUESSED_PAGES))
            (lane.pages, lane.page_boxes), lane.is_clipped = self._by_position(source, nearest), nearest != reach
        else:
            lane.pages, lane.page_boxes = self._by_survey(source, reach)
        if source.always and reach is not None:
            lane.pages = np.concatenate([self._items.intern(list(source.always)), lane.pages])
            lane.page_boxes = np.concatenate([*[_ALL_GROUND] * len(source.always), lane.page_boxes], axis=1)
        now = set(lane.pages.tolist())
        for page in now - before:
            self._watchers[page].add(lane)
        for page in before - now:
            self._watchers[page].discard(lane)
            if not self._watchers[page]:
                del self._watchers[page]

    def _by_position(self, source: Source, reach: _Reach) -> tuple[Array, Array]:
        fields = list(itertools.product(range(reach[0], reach[2]), range(reach[1], reach[3])))
        corners = np.array(fields, float).T
        pages = self._items.intern(list(map(source.root.page, map((source.prefix or ()).__add__, fields))))
        return pages, np.concatenate([corners, corners + 1]) * source.page_size

    def _by_survey(self, source: Source, reach: _Reach) -> tuple[Array, Array]:
        """The root, which is wanted from anywhere, and whichever pages in reach it names."""
        root = self._items.intern([source.root])
        if not isinstance(survey := self._items.contents[root[0]], Survey):
            return root, _ALL_GROUND
        x0, z0, x1, z1 = (edge * source.page_size for edge in reach)
        boxes = survey.boxes
        is_near = (boxes[0] <= x1) & (boxes[2] >= x0) & (boxes[1] <= z1) & (boxes[3] >= z0)
        pages = self._items.intern([source.root.page(tuple(each)) for each in survey.ids[is_near].tolist()])
        return np.concatenate([root, pages]), np.concatenate([_ALL_GROUND, boxes[:, is_near]], axis=1)

    def _gathered(self, lane: Lane) -> Page:
        contents = map(self._items.contents.__getitem__, lane.pages.tolist())
        pages = [Page(lane.page_boxes, lane.pages, np.arange(len(lane.pages)))]
        pages += [page for page in contents if type(page) is Page]
        starts = itertools.accumulate((page.boxes.shape[1] for page in pages), initial=0)
        return Page(
            np.concatenate([page.boxes for page in pages], axis=1),
            np.concatenate([page.entries for page in pages]),
            np.concatenate([page.cell_of + start for page, start in zip(pages, starts, strict=False)]),
        )


def _reach_of(lane: Lane) -> _Reach:
    # The first is where it is, and the margin covers those beside it. Reading ahead, they lie along a line.
    first, last, size = lane.footprints[0], lane.footprints[-1], lane.source.page_size
    margin = min(first.radius + KEEP_MARGIN * lane.source.chunk_size, 1e30)
    return (
        math.floor((min(first.x0, last.x0) - margin) / size),
        math.floor((min(first.z0, last.z0) - margin) / size),
        math.floor((max(first.x1, last.x1) + margin) / size) + 1,
        math.floor((max(first.z1, last.z1) + margin) / size) + 1,
    )


def _count(reach: _Reach) -> int:
    return (reach[2] - reach[0]) * (reach[3] - reach[1])


def _clipped(reach: _Reach, lane: Lane, most_fields: int) -> _Reach:
    """The middle of it."""
    fx, fz = (math.floor(each / lane.source.page_size) for each in lane.centre)
    half = most_fields
    while _count(reach) > most_fields:
        x0, z0, x1, z1 = reach
        reach, half = (max(x0, fx - half), max(z0, fz - half), min(x1, fx + half), min(z1, fz + half)), half * 7 // 8
    return reach
