"""A lane is one window's claim on one source of items."""

from typing import Final, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.core.items import NO_SLOTS
from streamer.core.messages import Eye
from streamer.core.pages import Page
from streamer.model.footprints import Footprint
from streamer.model.grid import Array, Mask
from streamer.sources.requests import PageKey, RootKey

# Roles.
DELIVER: Final = 0
PRELOAD: Final = 1  # A window with `deliver=False`.
AHEAD: Final = 2  # Where a moving window should be soon. It uses only spare time and memory, and reports nothing.
DOWNLOAD: Final = 3

NO_BOXES: Final = np.empty((4, 0))
ALL_GROUND: Final = np.array([[-np.inf], [-np.inf], [np.inf], [np.inf]])

Reach: TypeAlias = tuple[int, int, int, int]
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


class Branches(Struct, frozen=True):
    """A lane's part of its channel's quadtree, coarsest first: its roots, and all four quarters of what it splits."""

    area: list[Footprint]
    top_level: int
    region: Footprint
    edge: bytes
    """All the written ground in `region` that its area does not touch, as packed boxes."""
    slots: Array
    parents: Array
    is_touched: Mask
    """By its area, at a level that it would show."""
    is_split: Mask
    ranks: Array
    boxes: Array
    """The ground that each is wanted for."""


class Lane:
    def __init__(self, number: int, view: int, source: Source, role: int, priority: float) -> None:
        self.number, self.view, self.source, self.role, self.priority = number, view, source, role, priority
        self.margin = 0.0
        self.footprints: list[Footprint] = []
        self.centre = 0.0, 0.0
        self.eye: Eye | None = None
        self.facing: tuple[float, float] | None = None
        self.is_settled = False
        """Whether it had all that it waits for, and has not moved since."""
        self.is_clipped = False
        """Whether it leaves out generated ground that could never fit."""

        # All that is known in the fields that it reaches. The first cells are the pages themselves.
        self.reach: tuple[Reach, Reach] | None = None
        self.pages = NO_SLOTS
        self.page_views = np.empty((5, 0))
        """Their boxes, and the greatest `ViewDistance` in each."""
        self.known: Page | None = None

        self.boxes = NO_BOXES
        self.distances: Array = np.empty(0)
        self.ranks = self.distances
        """The order in which to load: `distances`, but with what lies ahead first."""
        self.is_touched: Array = np.empty(0, bool)
        """These four are by cell."""
        self.near = self.cell_of = NO_SLOTS
        """The entries of the cells that it touches or would keep."""
        self.wanted = self.kept = NO_SLOTS

        # With levels of detail.
        self.branches: Branches | None = None
        self.trails: Array | None = None
        self.is_covered = self.is_whole = False
        """Whether all that it touches is covered, and whether all of its leaves are, however others split them."""
        self.variants = np.empty((3, 0), np.intp)
        """For each wanted node with `Lods`: its slot, which of them, and that asset."""

    def detail(self) -> float:
        """Under four chunk sides, neighbours could differ by more than one level."""
        return np.inf if self.eye is None else max(self.eye.detail, 4 * self.source.chunk_size)

    def ranked(self, distances: Array, boxes: Array) -> Array:
        """What lies behind counts as four times as far."""
        if self.facing is None:
            return distances
        with np.errstate(invalid="ignore"):
            offsets = np.nan_to_num((boxes[:2] + boxes[2:]) / 2 - np.array(self.centre)[:, None])
        cosines = self.facing @ offsets / np.maximum(np.hypot(*offsets), 1e-9)
        ranks: Array = np.where(distances > 0, distances * (2.5 - 1.5 * cosines), distances)
        return ranks
