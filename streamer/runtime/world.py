"""A world as the game sees it."""

import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import trio
from msgspec import Struct
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError
from streamer.model import areas, checks, paths
from streamer.model import channels as channel_model
from streamer.model.areas import Area, Rect
from streamer.model.channels import Channel, Scene
from streamer.model.events import AssetUnloaded, ChunkLoaded, ChunkUnloaded, Event, LoadFailed, NodeLoaded, NodeUnloaded
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.overlay.save import Save
from streamer.planning.lane import Source
from streamer.planning.requests import SurveyKey
from streamer.planning.view import WindowView
from streamer.runtime.player_changes import AsyncChanges, Changes
from streamer.runtime.sampling import Method, Sampler
from streamer.runtime.scheduler import Scheduler
from streamer.runtime.session import Session
from streamer.runtime.window import Hold, Window, checked_area

_QUICK_EVENTS = 24
_LONG_BUDGET_S = 0.05  # No frame is at stake, so events are made in longer runs, which costs less.
_UNLOADS = frozenset({ChunkUnloaded, NodeUnloaded, AssetUnloaded})


class Stats(Struct, frozen=True, kw_only=True):
    bytes_held: int
    """All that counts against `memory_limit_bytes`: cached, queued or loaded."""
    bytes_read: int
    """From the source, as stored, since the world was opened."""
    reads: int


class _Streaming:
    """What `World` and `AsyncWorld` share. One thread calls it, and nothing here waits."""

    def __init__(self, session: Session) -> None:
        self._session, scheduler = session, session.scheduler
        self.channels: Mapping[str, Channel] = scheduler.reader.manifest.channels
        self.block_size: float = scheduler.reader.manifest.block_size
        self._scheduler = scheduler
        self._plan = scheduler.plan
        self._unsent = scheduler.delivery.handover.unsent
        self._shown: dict[Any, Any] = {}
        """The keys that the game holds, with their chunks and nodes."""
        self._samplers: dict[str, Sampler] = {}

    def add_window(
        self,
        area: Area,
        *,
        channels: Iterable[str] | None = None,
        priority: float = 0,
        read_ahead_s: float = 1.0,
        deliver: bool = True,
    ) -> Window:
        """Start loading an area, of all channels or of those named. A higher `priority` is served first.

        A moving window reads ahead by `read_ahead_s` of its own velocity. With `deliver=False` it only reads.
        """
        checked_area(area)
        names = self.channels if channels is None else [channels] if isinstance(channels, str) else channels
        if not isinstance(names, Iterable):
            raise InvalidInputError(f"channels must be a list of names, not {channels!r}")
        sources = list(dict.fromkeys(self._source(channel_model.find(self.channels, name)) for name in names))
        priority = checks.number(priority, "priority", -math.inf, math.inf)
        read_ahead_s = checks.number(read_ahead_s, "read_ahead_s", 0)

        def make_view(window: Window) -> WindowView:
            return WindowView(
                self._plan,
                window,
                area,
                sources,
                block_size=self.block_size,
                priority=priority,
                read_ahead_s=read_ahead_s,
                deliver=deliver,
                is_remote=self._scheduler.reader.link.is_remote,
            )

        with self._scheduler.settled():
            self._check_open()
            window = Window(self._scheduler, area, make_view)
        self._scheduler.wake()
        return window

    def block_rect(self, bx0: int, bz0: int, bx1: int, bz1: int) -> Rect:
        """The ground of a range of blocks, which leaves out its upper end."""
        edges = {"bx0": bx0, "bz0": bz0, "bx1": bx1, "bz1": bz1}
        return Rect(*(checks.whole(value, name) * self.block_size for name, value in edges.items()))

    def hold_asset(self, path: paths.PathText) -> Hold:
        """Load an asset that no node places. It arrives as `AssetLoaded`, shared with any nodes that use it."""
        path = paths.file_path(path)
        with self._scheduler.settled():
            self._check_open()
            hold = Hold(self._scheduler, path)
        self._scheduler.wake()
        return hold

    def poll(self, budget_ms: float | None = 2.0) -> Iterator[Event]:
        """The events that are ready, until `budget_ms` is spent, the caller's own time included. None: all of them."""
        if budget_ms is not None and not (type(budget_ms) in (int, float) and budget_ms >= 0):
            budget_ms = checks.number(budget_ms, "budget_ms", 0, math.inf)
        is_overdue = self._scheduler.pacer.note_poll()
        if (budget_ms is None or is_overdue) and (self._plan.news or self._plan.is_stale()):
            with self._scheduler.settled():  # Nothing that is ready may be left for the background to find.
                if not self._scheduler.is_closed:
                    self._scheduler.delivery.catch_up()
        if not (self._plan.news or self._unsent):
            return iter(())
        return self._events(math.inf if budget_ms is None else budget_ms / 1000)

    def sample(self, channel: str, x: ArrayLike, z: ArrayLike, *, method: Method = "triangle") -> Any:
        """A raster's value at (x, z), for numbers or arrays: `fill` on ground known to be empty, NaN if not loaded."""
        if not isinstance(channel, str) or channel not in self._samplers:
            raster = channel_model.find_raster(self.channels, channel)
            self._samplers[channel] = Sampler(raster, self.block_size, self._shown, _emptiness(self._scheduler))
        return self._samplers[channel].sample(x, z, method)

    def is_loaded(self, key: ChunkKey | NodeKey | AssetKey) -> bool:
        """Whether the last event for this key was a Loaded."""
        return key in self._shown

    def stats(self) -> Stats:
        reads, bytes_read = self._scheduler.reader.counts()
        with self._scheduler.lock:
            return Stats(bytes_held=self._plan.memory.held_bytes, bytes_read=bytes_read, reads=reads)

    def _events(self, budget_s: float) -> Iterator[Event]:
        deadline = (begun := time.perf_counter()) + budget_s
        scheduler, unsent, shown, clock = self._scheduler, self._unsent, self._shown, time.perf_counter
        handover, count = scheduler.delivery.handover, 0
        try:
            while not scheduler.is_closed:
                if scheduler.fault is not None:
                    raise scheduler.fault
                if not unsent and not self._refill(has_time=budget_s > _LONG_BUDGET_S):
                    return
                while unsent:
                    event = unsent.popleft()
                    if type(event) is NodeLoaded:
                        shown[event.key] = event.node
                    elif type(event) in _UNLOADS:
                        del shown[event.key]
                    elif type(event) is not LoadFailed:
                        shown[event.key] = event.chunk if type(event) is ChunkLoaded else None
                    count += 1
                    yield event
                    if clock() >= deadline and not (unsent and handover.is_whole):
                        return
        finally:
            is_slow = unsent and count < _QUICK_EVENTS  # At this rate the rest would be stale by their turn.
            if is_slow or (handover.is_under_way() and not scheduler.is_ticking):
                with scheduler.settled():
                    if is_slow:
                        handover.recall()
            scheduler.pacer.polling_s += clock() - begun
            if scheduler.loading.is_starved or scheduler.on_change is not None:
                scheduler.wake()

    def _refill(self, *, has_time: bool) -> bool:
        scheduler = self._scheduler
        if self._plan.is_calm and scheduler.delivery.is_routine() and scheduler.pacer.is_pacing():
            if not scheduler.is_ticking:
                scheduler.wake()
            return False
        with scheduler.lock:
            if not (self._unsent or scheduler.is_closed):
                scheduler.delivery.take(has_time=has_time)
            self._plan.news |= scheduler.fault is not None
        if not self._unsent:
            self._note_first_load()
        return bool(self._unsent)

    def _note_first_load(self) -> None:
        scheduler = self._scheduler
        if not scheduler.pacer.is_enabled and self._shown:
            with scheduler.lock:
                views = () if scheduler.is_closed else scheduler.delivery.views
                scheduler.pacer.is_enabled = all(view.is_ready() for view in views if view.is_on_show())

    def _source(self, channel: Channel) -> Source:
        return Source(
            channel.name,
            SurveyKey(channel.name),
            self.block_size * channel.chunk_blocks,
            channel_model.field_chunks(channel),
            is_grid=not isinstance(channel, Scene),
        )

    def _has_event(self) -> bool:
        """Hold the lock."""
        return self._scheduler.fault is not None or self._scheduler.delivery.has_event()

    def _save(self) -> Save:
        if self._session.save is None:
            raise InvalidInputError("world.changes needs a folder to keep them in; open the world with save=")
        return self._session.save

    def _check_open(self) -> None:
        if self._scheduler.is_closed:
            raise InvalidInputError("this world is closed")


class World(_Streaming):
    """A world that streams in the background. One thread calls it; only `poll_until_settled` and `close` wait."""

    def __init__(self, session: Session, stop: Callable[[], None]) -> None:
        super().__init__(session)
        self._stop = weakref.finalize(self, stop)  # Also runs at exit, and if the game just drops the world.

    @property
    def changes(self) -> Changes:
        """What the player does to the world. It needs `save=`."""
        return Changes(self._session, self._save(), self._shown)

    def poll_until_settled(self, timeout_s: float | None = None) -> Iterator[Event]:
        """Events, waiting for them, until all windows are ready and none is due. Raises `TimeoutError`."""
        timeout_s = math.inf if timeout_s is None else checks.number(timeout_s, "timeout_s", 0, math.inf)
        return self._until_settled(timeout_s, time.monotonic() + timeout_s)

    def close(self) -> None:
        """Flush the save, and stop within a second, with no more events. Decoders that are running are abandoned."""
        self._shown.clear()
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _until_settled(self, timeout_s: float, deadline: float) -> Iterator[Event]:
        scheduler = self._scheduler
        while not scheduler.is_closed:
            yield from self.poll(max(0, deadline - time.monotonic()) * 1000)
            with scheduler.lock:
                if scheduler.is_closed:
                    return
                has_event = self._has_event()
                waiting = None if has_event else next((v for v in scheduler.delivery.views if not v.is_ready()), None)
                if not (has_event or waiting or scheduler.delivery.changes.is_one_coming()):
                    return
                if (left_s := deadline - time.monotonic()) <= 0:
                    what = "events are still due" if waiting is None else f"{waiting.owner} is not ready"
                    raise TimeoutError(f"{what} after {timeout_s:g} s")
                if not has_event:
                    scheduler.pacer.note_wait()
                    scheduler.changed.wait(min(left_s, 0.25))  # In slices, because Windows holds back Ctrl-C.


class AsyncWorld(_Streaming):
    """A world that streams inside the caller's trio run."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._waiters = trio.lowlevel.ParkingLot()

    @property
    def changes(self) -> AsyncChanges:
        """What the player does to the world. It needs `save=`."""
        return AsyncChanges(self._session, self._save(), self._shown)

    async def wait(self) -> None:
        """Until `poll` has an event, or a window's `ready` may have changed."""
        scheduler = self._scheduler
        seen = {window: window._seen_ready for window in _windows(scheduler)}
        await trio.lowlevel.checkpoint()
        while True:
            with scheduler.lock:
                if scheduler.is_closed or self._has_event():
                    return
                now = {window: window.ready for window in _windows(scheduler)}
                if any(now.get(window) != seen.get(window, False) for window in now.keys() | seen.keys()):
                    return
                scheduler.on_change = self._unpark_soon
                scheduler.pacer.note_wait()
            await self._waiters.park()

    def _unpark_soon(self) -> None:
        self._scheduler.on_change = None
        self._scheduler.call_soon(self._waiters.unpark_all)


def _windows(scheduler: Scheduler) -> list[Window]:
    return [view.owner for view in scheduler.delivery.views if isinstance(view.owner, Window)]


def _emptiness(scheduler: Scheduler) -> Callable[[ChunkKey, Array, Array], Mask]:
    def is_known_empty(key: ChunkKey, x: Array, z: Array) -> Mask:
        """Which of these points in a chunk that is not loaded lie on empty ground inside a ready window."""
        inside = np.zeros(len(x), bool)
        with scheduler.settled():
            if scheduler.is_closed or not scheduler.plan.table.is_empty(key):
                return inside
            for window in _windows(scheduler):
                if window._view.knows(key.channel) and (here := areas.contains(window.area, x, z)).any():
                    inside |= here & window._is_ready()
        return inside

    return is_known_empty
