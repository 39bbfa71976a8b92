"""Everything known near a lane, gathered into arrays that last until the lane reaches another field."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from streamer.model.grid import Array
from streamer.planning.footprint import KEEP_MARGIN, Footprint
from streamer.planning.requests import HoldKey, PageKey, RootKey, Survey
from streamer.planning.table import NO_SLOTS, Page, Table

_GUESSED_FIELDS = 1024
_ALL_GROUND = np.array([[-math.inf], [-math.inf], [math.inf], [math.inf]])

Reach: TypeAlias = tuple[int, int, int, int]
"""A range of fields: fx0, fz0, fx1, fz1."""


class Candidates:
    """Pages and their items, each after all that it depends on."""

    def __init__(self, table: Table, pages: Array, page_boxes: Array) -> None:
        self.pages = set(pages.tolist())
        known = [page for slot in self.pages if isinstance(page := table.contents[slot], Page)]
        self.slots = np.concatenate([pages, *(page.slots for page in known)])
        self.boxes = np.concatenate([page_boxes, *(page.boxes for page in known)], axis=1)
        starts = itertools.accumulate((page.boxes.shape[1] for page in known), initial=len(pages))
        self.box_of = np.concatenate([np.arange(len(pages)), *map(np.add, (page.box_of for page in known), starts)])
        self._links: list[tuple[Array, Array]] = []
        if depths := [page.depths for page in known if page.depths is not None]:
            self._link(table, np.concatenate([np.zeros(len(pages), np.uint8), *depths]))

    def spread(self, ranks: Array) -> None:
        """Give each parent and asset the lowest rank of the nodes that need it."""
        for users, used in self._links:
            np.minimum.at(ranks, used, ranks[users])

    def _link(self, table: Table, depths: Array) -> None:
        # Pages repeat the ancestors and assets that they share.
        places, numbers = np.empty(len(table.keys), np.intp), np.arange(len(self.slots))
        places[self.slots] = numbers
        once = np.flatnonzero(places[self.slots] == numbers)
        chosen = once[np.argsort(depths[once], kind="stable")]
        self.slots, self.box_of, depths = self.slots[chosen], self.box_of[chosen], depths[chosen]
        places[self.slots] = numbers[: len(chosen)]

        def link(users: Array, column: Array) -> tuple[Array, Array]:
            return users, places[column[self.slots[users]]]

        self._links = [link(np.flatnonzero(depths == depth), table.parent) for depth in range(depths[-1], 1, -1)]
        self._links.append(link(np.flatnonzero(table.asset[self.slots]), table.asset))


def reach_of(footprints: Sequence[Footprint], field_chunks: int) -> Reach:
    def field(chunks: float) -> int:
        return math.floor(max(-1e18, min(chunks / field_chunks, 1e18)))

    margin = footprints[0].radius + KEEP_MARGIN
    return (
        field(min(each.x0 for each in footprints) - margin),
        field(min(each.z0 for each in footprints) - margin),
        field(max(each.x1 for each in footprints) + margin) + 1,
        field(max(each.z1 for each in footprints) + margin) + 1,
    )


def is_small(reach: Reach) -> bool:
    """Whether it is cheaper to ask for each field in reach than to list the world's."""
    return (reach[2] - reach[0]) * (reach[3] - reach[1]) <= _GUESSED_FIELDS


def of_fields(table: Table, channel: str, reach: Reach, field_chunks: int) -> Candidates:
    fields = list(itertools.product(range(reach[0], reach[2]), range(reach[1], reach[3])))
    corners = np.array(fields, float).T * field_chunks
    pages = table.intern([PageKey(channel, field) for field in fields])
    return Candidates(table, pages, np.concatenate([corners, corners + field_chunks]))


def of_survey(table: Table, root: RootKey, reach: Reach, field_chunks: int) -> Candidates:
    """The root, which is wanted from anywhere, and whichever pages in reach it names."""
    pages, boxes = table.intern([root]), _ALL_GROUND
    if isinstance(survey := table.contents[pages[0]], Survey) and not isinstance(root, HoldKey):
        x0, z0, x1, z1 = (float(edge) * field_chunks for edge in reach)
        near = Footprint(x0, z0, x1, z1, 0).excess(survey.boxes) <= 0
        keys = [root.page(tuple(each)) for each in survey.ids[near].tolist()]
        pages, boxes = np.concatenate([pages, table.intern(keys)]), np.concatenate([boxes, survey.boxes[:, near]], 1)
    return Candidates(table, pages, boxes)


def none(table: Table) -> Candidates:
    return Candidates(table, NO_SLOTS, np.empty((4, 0)))
