"""The game's side of windows and holds: where each is, and whether it can tell that it is ready."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from streamer.core.messages import AddHold, AddWindow, Aim, Close, Eye, Face, Readiness, Status
from streamer.model import footprints
from streamer.model.footprints import KEEP_MARGIN, NOWHERE, STRIDE_MARGIN
from streamer.model.grid import Array, Cell, Mask
from streamer.runtime.lattice import Lattice, Spot, adjoins

_LENDERS = 8
_WIDEST_SQUARES = 8


class View:
    def __init__(self, owner: Any, opening: AddWindow | AddHold, chunk_size: float = math.inf) -> None:
        self.owner = owner
        """The key of the `LoadFailed` that says it does not fit."""
        self.opening = opening
        self.number = opening.number
        self.chunk_size = chunk_size
        self.delivers = not isinstance(opening, AddWindow) or opening.deliver
        self.is_closed = False
        self.footprints = [NOWHERE]
        self.spots: tuple[Spot, ...] = ()
        """Where it is, then the spots beside that where it has just been. Wobbling between them is free."""
        self.detail: float | None = None
        self.heights = 0.0, math.inf
        """Those between which its eye may move for free. The core plans for the lower."""
        self.aim: Aim | None = None
        self.face: Face | None = None
        self.squares: list[Cell | None] = []
        self.aimed_at = 0
        self.anchor = math.inf, math.inf
        self.moved_at = 0
        """When it was last half a chunk from its anchor, or opened. Times here are the serials of commands."""
        self.jumped_at = 0
        self.changes_owed = 0
        """The last change that was made before it opened or jumped."""
        self.status: Status | None = None
        self.ready_by: Status | None = None
        """The status by which it was last found ready, until it moves."""

    def could_want(self, boxes: bytes, *, as_split: bool = False) -> Mask:
        """Which of these packed boxes it is near enough to want as a chunk of that size, or to want split."""
        is_near: Mask = footprints.nearest(self.footprints, boxes) <= 0
        if self.aim is None or (eye := self.aim.eye) is None:
            return is_near
        corners: Array = np.frombuffer(boxes).reshape(-1, 4)
        reach = max(eye.detail / self.chunk_size, 4) * (corners[:, 2] - corners[:, 0]) * (0.5 if as_split else 2)
        is_close: Mask = np.hypot(footprints.nearest(eye.places, boxes), eye.height) < reach
        return is_close & is_near if as_split else is_close


class Views:
    """For the game's thread, except `note_statuses`."""

    def __init__(self, command: Callable[[Any], int], taken: Mapping[int, Any]) -> None:
        self.by_number: dict[int, View] = {}
        self.last_change = self.last_move = 0
        self.has_room = False
        """Whether the windows are far from filling memory, so that they can ask for a little more than they need."""
        self.has_moved: Callable[[], None] = lambda: None
        self._command = command
        self._taken = taken
        self._numbers = itertools.count(1)
        self._moved: dict[int, View] = {}
        """In the order of `moved_at`."""
        self._just_closed: list[View] = []
        self._by_square: defaultdict[Cell | None, set[View]] = defaultdict(set)
        """Windows by the squares of ground that they reach, and under None those that reach too many."""
        self._unsorted: set[View] = set()
        self.square_size = 1.0

    def new_number(self) -> int:
        return next(self._numbers)

    def add(self, view: View) -> None:
        self.by_number[view.number] = view
        self._note_move(view, self._command(view.opening), is_jump=True)

    def close(self, view: View) -> None:
        if self.by_number.get(view.number) is view:
            self._command(Close(view.number))
            view.is_closed, view.ready_by = True, None
            self._just_closed = [view, *self._just_closed[:_LENDERS]]
            self._moved.pop(view.number, None)
            self._unsorted.discard(view)
            self._unsorted.update([view] if view.squares else ())
            del self.by_number[view.number]
            self.has_moved()

    def aim(
        self, view: View, lattice: Lattice, x: float, z: float, *, is_jump: bool, is_reshaped: bool = False
    ) -> None:
        spot = lattice.spot(x, z)
        if (stride := lattice.stride(spot, is_jump=is_jump)) is not None and self.has_room:
            spots, touched, margin = stride[0], [stride[1]], STRIDE_MARGIN
        else:
            recent = view.spots if view.aim and view.aim.margin == KEEP_MARGIN and not is_reshaped else ()
            spots, margin = (spot, *(other for other in recent if adjoins(spot, other))), KEEP_MARGIN
            touched = list(map(lattice.footprint, spots))
        aim = Aim(view.number, touched, margin, x, z, time.monotonic(), is_jump)
        if view.detail is not None:
            aim.eye = Eye(list(map(lattice.eye, spots, touched)), view.heights[0], view.detail)
        view.ready_by, view.spots = None, ()  # If Ctrl-C comes in between, the next move starts over.
        view.aim, view.footprints = aim, aim.footprints
        view.aimed_at = self._command(aim)
        self._unsorted.add(view)
        if is_reshaped or is_jump or math.dist((x, z), view.anchor) > view.chunk_size / 2:
            view.anchor = x, z
            self._note_move(view, view.aimed_at, is_jump=is_jump or is_reshaped)
        view.spots = spots
        self.has_moved()

    def face(self, view: View, direction: tuple[float, float] | None) -> None:
        if direction != (view.face and view.face.direction):
            view.face = Face(view.number, direction)
            self._command(view.face)

    def near(self, x: float, z: float) -> list[View]:
        """The open windows that may touch the field at (x, z), in the order in which they were added."""
        while self._unsorted:
            view = self._unsorted.pop()
            for square in view.squares:
                self._by_square[square].discard(view)
                if not self._by_square[square]:
                    del self._by_square[square]
            view.squares = [] if view.is_closed else self._squares_of(view)
            for square in view.squares:
                self._by_square[square].add(view)
        here = math.floor(x / self.square_size), math.floor(z / self.square_size)
        return sorted([*self._by_square.get(here, ()), *self._by_square.get(None, ())], key=lambda view: view.number)

    def moved_since(self, serial: int) -> Iterator[View]:
        """The delivering views that may be far from where the core had them then."""
        return itertools.takewhile(lambda view: view.moved_at > serial, reversed(self._moved.values()))

    def note_unloading(self) -> None:
        self._just_closed = []

    def note_statuses(self, statuses: Mapping[int, Status]) -> None:
        for number, status in statuses.items():
            if (view := self.by_number.get(number)) is not None:
                view.status = status

    def readiness(self, view: View) -> Readiness | None:
        """What shows that it is ready, if anything does: its own status, or that of a window whose ground it is on."""
        status = view.status
        if view.is_closed or not isinstance(view.opening, AddWindow):
            return None
        own = status and status.readiness
        is_current = status and own and (status.serial >= view.aimed_at or (not view.detail and _covers(own, view)))
        if own and is_current and self._is_met(own):
            view.ready_by = status
            return own
        if view.delivers and view.detail is None:
            for other in (*self._just_closed, *itertools.islice(reversed(self._moved.values()), _LENDERS)):
                lent = other.status.readiness if other.status and not other.status.failures else None
                if lent and other.delivers and _covers(lent, view) and self._is_met(lent):
                    assert isinstance(other.opening, AddWindow)
                    if set(view.opening.channels) <= set(other.opening.channels):
                        return lent
        return None

    def is_covered(self, view: View) -> bool:
        if (status := view.status) is None or status.cover is None or view.is_closed:
            return False
        return status.serial >= view.aimed_at or _covers(status.cover, view)

    def messages(self) -> list[AddWindow | AddHold | Aim | Face]:
        """What a new core must be told."""
        return [each for view in self.by_number.values() for each in (view.opening, view.aim, view.face) if each]

    def _squares_of(self, view: View) -> list[Cell | None]:
        here, size = view.footprints[0].grown(2 * view.chunk_size), self.square_size
        if max(here.x1 - here.x0, here.z1 - here.z0) + 2 * here.radius > _WIDEST_SQUARES * size:
            return [None]
        xs, zs = (
            range(math.floor((low - here.radius) / size), math.floor((high + here.radius) / size) + 1)
            for low, high in ((here.x0, here.x1), (here.z0, here.z1))
        )
        return list(itertools.product(xs, zs))

    def _is_met(self, readiness: Readiness) -> bool:
        awaited = readiness.awaited
        while awaited and awaited[-1] in self._taken:
            awaited.pop()
        return not awaited

    def _note_move(self, view: View, serial: int, *, is_jump: bool) -> None:
        view.moved_at = self.last_move = serial
        if is_jump:
            view.jumped_at, view.changes_owed = serial, self.last_change
        if view.delivers:
            self._moved.pop(view.number, None)
            self._moved[view.number] = view
        self.has_moved()


def _covers(readiness: Readiness, view: View) -> bool:
    if not readiness.region.contains(view.footprints[0]):
        return False
    return not readiness.holes or bool(footprints.nearest(view.footprints, readiness.holes).min() > 0)
