"""A window or a hold, as the plan sees it: its lanes, where they are aimed, and whether they are ready."""

import math
from collections.abc import Sequence
from typing import Any

from streamer.model.areas import Area, Circle, centre_of
from streamer.model.events import LoadFailed
from streamer.model.grid import FIELD_BLOCKS
from streamer.planning.footprint import EVERYWHERE, Footprint, Lattice, Spot, adjoins
from streamer.planning.lane import Lane, Role, Source, Verdict
from streamer.planning.motion import Motion
from streamer.planning.plan import Plan
from streamer.planning.requests import DownloadKey, HoldKey

_JUMP_BLOCKS = 32
_FAST_CHUNKS_PER_S = 2  # Faster than this, a window plans a chunk ahead rather than at every step.
_LONGEST_LEAD_CHUNKS = 16
_AHEAD_STEP_CHUNKS = 2  # Wider strips cost less for each chunk.


class View:
    """The lanes that are ready together."""

    def __init__(self, plan: Plan, owner: Any, lanes: list[Lane]) -> None:
        self.owner = owner
        """The key of the `LoadFailed` that says it does not fit."""
        self.lanes = lanes
        self.shortfall: LoadFailed | None = None
        self.verdict = Verdict()
        for lane in lanes:
            lane.verdict = self.verdict
        self._plan = plan

    def is_on_show(self) -> bool:
        return any(lane.role is Role.DELIVER for lane in self.lanes)

    def is_settled(self) -> bool:
        return all(lane.is_settled() for lane in self.lanes)

    def is_short(self) -> bool:
        return self._plan.memory.is_tight and any(lane.is_short() for lane in self.lanes)

    def is_ready(self) -> bool:
        self._plan.refresh(self.lanes)
        ready = self.is_settled()
        if ready and not self.is_short():
            self.shortfall = None
        elif self.shortfall is None:
            ready = False
        self.verdict.is_ready = ready
        return ready

    def progress(self) -> float:
        if self.is_ready():
            return 1.0
        done, total = map(sum, zip(*(lane.progress() for lane in self.lanes), strict=True))
        return min(float(done / max(total, 1)), 0.99)

    def close(self) -> None:
        for lane in self.lanes:
            self._plan.aim(lane, ())


class HoldView(View):
    def __init__(self, plan: Plan, owner: Any, path: str) -> None:
        # The game asked for it by name, so it comes before any ground.
        super().__init__(plan, owner, [Lane(plan.table, Source("", HoldKey(path)), Role.DELIVER, math.inf)])
        plan.aim(self.lanes[0], [EVERYWHERE])


class Track:
    """A window's lanes that share a size of chunk, and so step together."""

    def __init__(self, lanes: list[Lane], ahead: list[Lane], area: Area, jump_m: float) -> None:
        self.lanes = lanes
        self.ahead = ahead
        self.chunk_size = lanes[0].source.chunk_size
        self.lattice = Lattice(area, self.chunk_size)
        self.spots: tuple[Spot, ...] = ()
        """Where it is, then the spots beside that where it has just been. Wobbling between them is free."""
        self.motion = Motion(jump_m)
        self.target: tuple[int, int] | None = None


class WindowView(View):
    def __init__(
        self,
        plan: Plan,
        owner: Any,
        area: Area,
        sources: Sequence[Source],
        *,
        block_size: float,
        priority: float,
        read_ahead_s: float,
        deliver: bool,
        is_remote: bool = False,
    ) -> None:
        role = Role.DELIVER if deliver else Role.PRELOAD
        own = [Lane(plan.table, source, role, priority) for source in sources]
        everything = Source("", DownloadKey(tuple(source.channel for source in sources)), FIELD_BLOCKS * block_size)
        self._download = [Lane(plan.table, everything, role, priority)] if is_remote and own and not deliver else []
        super().__init__(plan, owner, own + self._download)
        self._read_ahead_s = read_ahead_s
        self._area = area
        self.tracks = []
        for size in sorted({source.chunk_size for source in sources}):
            lanes = [lane for lane in own if lane.source.chunk_size == size]
            ahead = [Lane(plan.table, lane.source, Role.AHEAD, priority) for lane in lanes if read_ahead_s]
            self.tracks.append(Track(lanes, ahead, area, max(_JUMP_BLOCKS * block_size, size)))

    def reshape(self, area: Area, stride_m: float, now: float) -> None:
        self._area = area
        for track in self.tracks:
            track.lattice, track.spots = Lattice(area, track.chunk_size), ()
        self.move(*centre_of(area), stride_m, now)

    def move(self, x: float, z: float, stride_m: float, now: float, *, in_no_hurry: bool = False) -> None:
        """`in_no_hurry` lets a single step be planned later, in the background."""
        is_endless = isinstance(self._area, Circle) and math.isinf(self._area.radius)
        for track in self.tracks:
            spot = track.lattice.spot(x, z)
            if spot in track.spots:
                continue
            can_wait = in_no_hurry and any(adjoins(spot, other) for other in track.spots)
            track.spots = (spot, *(other for other in track.spots if adjoins(spot, other)))
            footprints = [track.lattice.footprint(each) for each in (track.spots[:1] if is_endless else track.spots)]
            track.motion.mark(x, z, stride_m, now)
            velocity = track.motion.velocity()
            is_fast = math.hypot(*velocity) > _FAST_CHUNKS_PER_S * track.chunk_size
            if is_fast and can_wait and isinstance(self._area, Circle) and not is_endless:
                track.spots, footprint = track.lattice.stride(spot, *velocity)
                footprints = [footprint]
            for lane in track.lanes:
                # An endless window that delivers nothing is there to fill the disk cache, not memory.
                aim = () if is_endless and lane.role is Role.PRELOAD else footprints
                self._plan.aim(lane, aim, x, z, can_wait=can_wait)
            for lane in self._download if track is self.tracks[-1] else ():
                self._plan.aim(lane, [EVERYWHERE] if is_endless else (), x, z, can_wait=can_wait)
            self._look_ahead(track, None if is_endless else footprints[0], x, z)

    def knows(self, channel: str) -> bool:
        """Whether being ready means knowing which of a channel's chunks are empty."""
        table = self._plan.table
        for lane in self.lanes:
            if lane.source.channel == channel and len(lane.candidates.slots):
                return lane.candidates.pages.isdisjoint(table.errors)
        return False

    def close(self) -> None:
        super().close()
        for track in self.tracks:
            self._look_ahead(track, None, 0, 0)

    def _look_ahead(self, track: Track, here: Footprint | None, x: float, z: float) -> None:
        dx, dz = (speed * self._read_ahead_s / track.chunk_size for speed in track.motion.velocity())
        lead = math.hypot(dx, dz)
        footprints, target = [], None
        if here is not None and lead >= 1:
            size = max(1, here.radius, min(here.x1 - here.x0, here.z1 - here.z0) / 2)
            share = min(1, max(_LONGEST_LEAD_CHUNKS, 2 * size) / lead)
            count = math.ceil(lead * share / size)
            dx, dz = dx * share, dz * share
            footprints = [here.shifted(dx * step / count, dz * step / count) for step in range(count, 0, -1)]
            target = math.floor((here.x0 + dx) / _AHEAD_STEP_CHUNKS), math.floor((here.z0 + dz) / _AHEAD_STEP_CHUNKS)
        if target != track.target:
            track.target = target
            for lane in track.ahead:
                self._plan.aim(lane, footprints, x, z)
