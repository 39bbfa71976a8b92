"""What one window wants of one channel."""

import enum
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from streamer.model.grid import Array, Mask
from streamer.planning import candidates
from streamer.planning.candidates import Reach
from streamer.planning.footprint import Footprint
from streamer.planning.requests import DownloadKey, HoldKey, RootKey
from streamer.planning.table import FAILING, NO_SLOTS, NOTHING, PAGE, READY, SILENT, Table

_KEPT, _IGNORED = 1e200, 1e300  # Ranks, above any squared distance.
_ITEMS_PER_PAGE = 32  # A guess, for `progress`.


class Role(enum.IntEnum):
    DELIVER = 0
    PRELOAD = 1
    """A window with `deliver=False`."""
    AHEAD = 2
    """Where a moving window should be soon. It uses only spare time and memory, and reports nothing."""


class Source(Struct, frozen=True):
    """Where a lane's items come from."""

    channel: str
    root: RootKey
    chunk_size: float = 1.0
    field_chunks: int = 1
    is_grid: bool = False
    """Its pages are fields, which can be asked for by position without a survey."""


class Verdict:
    """A window's readiness, kept until one of its lanes has cause to doubt it. Read without the lock."""

    is_ready = False


class Lane:
    def __init__(self, table: Table, source: Source, role: Role, priority: float) -> None:
        self.verdict = Verdict()
        self.source = source
        self.role = role
        self.priority = priority
        self.is_download = isinstance(source.root, DownloadKey)
        self.turn_order = (2 if self.is_download else role is Role.AHEAD, -priority)
        self.stream: Hashable = HoldKey if isinstance(source.root, HoldKey) else source.root
        self.wanted = NO_SLOTS
        """Nearest first, and each after what it depends on."""
        self.ranks: Array = np.empty(0)
        """The squared distance of each wanted item, in chunks."""
        self.kept = NO_SLOTS
        self.candidates = candidates.none(table)
        self.due = NO_SLOTS
        """Items found ready to deliver, in order."""
        self._table = table
        self._footprints: Sequence[Footprint] = ()
        self._centre = (0.0, 0.0)
        self._reach: Reach | None = None
        self._settled = True
        self._checked_version = -1

    def aim(self, footprints: Sequence[Footprint], x: float, z: float) -> None:
        """Want all that the footprints touch, in order of distance from (x, z). Takes effect at `choose`."""
        self.verdict.is_ready = False
        self._footprints = footprints
        self._centre = x / self.source.chunk_size, z / self.source.chunk_size

    def notice_pages(self, slots: set[int]) -> bool:
        """Returns whether it must choose again now. A page that it is only near can wait for its next step."""
        if slots.isdisjoint(self.candidates.pages):
            return False
        self._reach = None
        if slots.isdisjoint(self.wanted[self._table.kind[self.wanted] == PAGE].tolist()):
            return False
        self.verdict.is_ready = False
        return True

    def choose(self) -> None:
        """Work out `wanted` and `kept`."""
        self.reconsider()
        self._gather()
        if not self._footprints:
            self.wanted, self.kept, self.ranks = NO_SLOTS, NO_SLOTS, np.empty(0)
            return
        slots, boxes = self.candidates.slots, self.candidates.boxes
        excess, margin = self._footprints[0].excess(boxes), self._footprints[0].keep_margin
        touched = excess <= 0
        ranks = np.where(excess <= margin, _KEPT, _IGNORED)
        if len(self._footprints) > 1:
            rest = np.flatnonzero(~touched if self.role is Role.AHEAD else ~touched & (excess <= margin))
            rest_boxes = np.take(boxes, rest, axis=1)
            for footprint in self._footprints[1:]:
                touched[rest[footprint.excess(rest_boxes) <= 0]] = True
        places = np.flatnonzero(touched)
        ranks[places] = _squared_distances(np.take(boxes, places, axis=1), *self._centre)
        farthest = ranks[places].max(initial=1)
        ranks = ranks[self.candidates.box_of]
        self.candidates.spread(ranks)
        places = np.flatnonzero(ranks < _KEPT)
        # numpy sorts 16-bit integers by radix, ten times as fast as floats.
        places = places[np.argsort((np.sqrt(ranks[places] / farthest) * 65535).astype(np.uint16), kind="stable")]
        self.wanted, self.ranks = slots[places], ranks[places]
        self.kept = slots[ranks <= _KEPT] if self.role is Role.DELIVER else NO_SLOTS

    def would_keep(self, boxes: Array) -> Mask:
        near = np.zeros(boxes.shape[1], bool)
        for footprint in self._footprints[:1]:
            near |= footprint.excess(boxes) <= footprint.keep_margin
        return near

    def reconsider(self) -> None:
        """Forget what was worked out from the table."""
        self._settled, self._checked_version, self.due = False, -1, NO_SLOTS
        self.verdict.is_ready = False

    def at_stage(self, stage: int) -> Array:
        """The wanted items at one stage that there is room for."""
        slots: Array = self.wanted[self._table.stage[self.wanted] == stage]
        return slots[~self._table.refused[slots]]

    def is_settled(self) -> bool:
        """Whether all that it wants is delivered, empty, reported as failed, or refused."""
        if not self._settled and self._checked_version != self._table.version:
            self._settled, self._checked_version = bool(self._done().all()), self._table.version
        return self._settled

    def is_short(self) -> bool:
        return bool(self._table.refused[self.wanted].any())

    def is_finished(self) -> bool:
        """Settled, with no second attempt under way either."""
        table = self._table
        if not self.is_settled():
            return False
        return not table.errors or not (table.stage[np.intersect1d(self.wanted, list(table.errors))] < FAILING).any()

    def progress(self) -> tuple[float, float]:
        """An estimate of the work done, and of all the work."""
        done, is_page = self._done(), self._table.kind[self.wanted] == PAGE
        if self.is_download:  # Less its root.
            return max(np.count_nonzero(done) - 1.0, 0), max(len(done) - 1.0, 0)
        waiting = ~done & (self._table.stage[self.wanted] == READY)
        finished = np.count_nonzero(done & ~is_page) + np.count_nonzero(waiting) / 2
        return float(finished), float(np.count_nonzero(~is_page) + np.count_nonzero(is_page & ~done) * _ITEMS_PER_PAGE)

    def _done(self) -> Mask:
        table, wanted = self._table, self.wanted
        stage = table.stage[wanted]
        done: Mask = (
            ((table.told[wanted] != NOTHING) & (table.lent[wanted] == 0)) | table.refused[wanted] | (stage == SILENT)
        )
        if self.role is not Role.DELIVER:
            done |= stage >= READY if self.role is Role.AHEAD else stage == READY
        return done

    def _gather(self) -> None:
        table, source = self._table, self.source
        if not self._footprints:
            self.candidates, self._reach = candidates.none(table), None
        elif (reach := candidates.reach_of(self._footprints, source.field_chunks)) != self._reach:
            self._reach = reach
            if source.is_grid and candidates.is_small(reach):
                self.candidates = candidates.of_fields(table, source.channel, reach, source.field_chunks)
            else:
                self.candidates = candidates.of_survey(table, source.root, reach, source.field_chunks)


def _squared_distances(boxes: Array, x: float, z: float) -> Array:
    dx = np.maximum(np.maximum(boxes[0] - x, x - boxes[2]), 0)
    dz = np.maximum(np.maximum(boxes[1] - z, z - boxes[3]), 0)
    squared: Array = dx * dx + dz * dz
    return squared
