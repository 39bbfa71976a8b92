"""A window or a hold, as the core sees it: its lanes, and where they are aimed."""

import math

from streamer.core.lanes import AHEAD, DELIVER, DOWNLOAD, PRELOAD, Lane, Source
from streamer.core.messages import AddHold, AddWindow, Aim, Eye
from streamer.core.motion import Motion
from streamer.core.selection import Selection
from streamer.model.footprints import EVERYWHERE, Footprint
from streamer.sources.requests import HoldKey

HOLDS_STREAM = 0

_LONGEST_LEAD_CHUNKS = 16
_AHEAD_STEP_CHUNKS = 2  # Wider strips cost less for each chunk.


class View:
    """The lanes that are ready together."""

    def __init__(self, selection: Selection, number: int, lanes: list[Lane]) -> None:
        self.number = number
        self.lanes = lanes
        self.ahead: list[Lane] = []
        self.serial = 0
        self.failures: dict[str, int] = {}
        """The tickets of those that are its own and no item's, by their cause."""
        self._selection = selection

    def close(self) -> None:
        for lane in self.lanes + self.ahead:
            self._selection.aim(lane, [])


class HoldView(View):
    def __init__(self, selection: Selection, hold: AddHold) -> None:
        # The game asked for it by name, so it comes before any ground.
        lane = selection.add(hold.number, Source(HOLDS_STREAM, HoldKey(hold.path)), DELIVER, math.inf)
        super().__init__(selection, hold.number, [lane])
        selection.aim(lane, [EVERYWHERE])


class WindowView(View):
    def __init__(self, selection: Selection, window: AddWindow, sources: list[Source], download: Source | None) -> None:
        role = DELIVER if window.deliver else PRELOAD
        lanes = [selection.add(window.number, source, role, window.priority) for source in sources]
        if download is not None:
            lanes.append(selection.add(window.number, download, DOWNLOAD, window.priority))
        super().__init__(selection, window.number, lanes)
        self._window, self._sources = window, sources
        self._chunk_size = min((source.chunk_size for source in sources), default=math.inf)
        self._motion = Motion()
        self._target: tuple[int, int] | None = None

    def aim(self, aim: Aim, serial: int) -> None:
        self.serial, is_endless = serial, math.isinf(aim.footprints[0].radius)
        for lane in self.lanes:
            # An endless window that delivers nothing is there to fill the disk cache, not memory.
            is_in_use = lane.role == DELIVER or (lane.role == DOWNLOAD) == is_endless
            eye = aim.eye if is_in_use and lane.role != DOWNLOAD else None
            self._selection.aim(lane, aim.footprints if is_in_use else [], aim.x, aim.z, aim.margin, eye)
        self._motion.mark(aim.x, aim.z, aim.time_s, is_jump=aim.is_jump or (is_endless and aim.eye is None))
        self._look_ahead(aim.footprints[0], aim.x, aim.z, aim.eye)

    def face(self, direction: tuple[float, float] | None) -> None:
        for lane in self.lanes:
            lane.facing = direction
        self._selection.review(
            [lane for lane in self.lanes if lane.footprints and not lane.is_settled], is_change=False
        )

    def _look_ahead(self, here: Footprint, x: float, z: float, eye: Eye | None) -> None:
        dx, dz = (speed * self._window.read_ahead_s for speed in self._motion.velocity())
        path, target = [], None
        if (lead := math.hypot(dx, dz)) >= self._chunk_size:
            size = max(self._chunk_size, here.radius, min(here.x1 - here.x0, here.z1 - here.z0) / 2)
            share = min(1, max(_LONGEST_LEAD_CHUNKS * self._chunk_size, 2 * size) / lead)
            count, step = math.ceil(lead * share / size), _AHEAD_STEP_CHUNKS * self._chunk_size
            if eye is not None:  # One eye, near enough that its finest ground joins the window's own.
                count, share = 1, min(1, 1.5 * max(eye.detail, 4 * self._chunk_size) / lead)
                eye = Eye([eye.places[0].shifted(dx * share, dz * share)], eye.height, eye.detail)
            dx, dz = dx * share, dz * share
            path = [here.shifted(dx * number / count, dz * number / count) for number in range(1, count + 1)]
            target = math.floor((here.x0 + dx) / step), math.floor((here.z0 + dz) / step)
        if target != self._target:
            self._target, add = target, self._selection.add
            self.ahead = self.ahead or [add(self.number, each, AHEAD, self._window.priority) for each in self._sources]
            for lane in self.ahead:
                self._selection.aim(lane, path, x, z, eye=eye if path else None)
