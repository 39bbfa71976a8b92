"""A world as the game sees it."""

import math
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from streamer.core.messages import AddWindow
from streamer.errors import InvalidInputError
from streamer.maps.earth import Placed
from streamer.model import areas, checks, paths
from streamer.model import channels as channel_model
from streamer.model.areas import Area, Rect
from streamer.model.channels import Channel
from streamer.model.events import Event
from streamer.model.interpolation import Method
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.transforms import Vector
from streamer.runtime import threads
from streamer.runtime.changes import AsyncChanges, Changes
from streamer.runtime.raycast import Raycaster
from streamer.runtime.sampling import Sampler
from streamer.runtime.session import Session
from streamer.runtime.window import Hold, Window, checked_area, known_empty, windows_of


class Stats(Struct, frozen=True, kw_only=True):
    bytes_held: int
    """All that counts against `memory_limit_bytes`: cached, queued or loaded."""
    bytes_read: int
    """From the source, as stored, since the world was opened."""
    reads: int
    bytes_by_channel: Mapping[str, int] = {}
    """`bytes_held` by channel. An asset counts where it was first wanted, and under "" if that was `hold_asset`."""

    def __hash__(self) -> int:
        return hash((self.bytes_held, self.bytes_read, self.reads))


class _Streaming(Placed):
    """What `World` and `AsyncWorld` share. One thread calls it."""

    def __init__(self, session: Session, make_changes: type[Changes | AsyncChanges]) -> None:
        session.changes = session.save and make_changes(session, session.save)
        self.channels: Mapping[str, Channel] = session.manifest.channels
        self.block_size: float = session.manifest.block_size
        self._session = session
        self._delivery = session.delivery
        self._samplers: dict[str, Sampler] = {}

    def add_window(
        self,
        area: Area,
        *,
        channels: Iterable[str] | None = None,
        priority: float = 0,
        read_ahead_s: float = 1.0,
        deliver: bool = True,
        track: bool = False,
        detail: float | None = None,
    ) -> Window:
        """Start loading an area, of all channels or of those named. A higher `priority` is served first.

        A moving window reads ahead by `read_ahead_s` of its own velocity. With `deliver=False` it only reads. With
        `track`, its own `poll` tells one client what to add and drop. With `detail`, ground farther than that from
        the eye comes at coarser levels, and nodes are left out unless their `ViewDistance` reaches it.
        """
        checked_area(area)
        names = self.channels if channels is None else [channels] if isinstance(channels, str) else channels
        if not isinstance(names, Iterable):
            raise InvalidInputError(f"channels must be a list of names, not {channels!r}")
        names = tuple(dict.fromkeys(channel_model.find(self.channels, name).name for name in names))
        priority = checks.number(priority, "priority", -math.inf, math.inf)
        read_ahead_s = checks.number(read_ahead_s, "read_ahead_s", 0)
        self._session.check_open()
        opening = AddWindow(self._session.views.new_number(), names, priority, read_ahead_s, bool(deliver))
        return Window(self._session, area, opening, detail, is_tracked=bool(track))

    def block_rect(self, bx0: int, bz0: int, bx1: int, bz1: int) -> Rect:
        """The ground of a range of blocks, which leaves out its upper end."""
        edges = {"bx0": bx0, "bz0": bz0, "bx1": bx1, "bz1": bz1}
        return Rect(*(checks.whole(value, name) * self.block_size for name, value in edges.items()))

    def hold_asset(self, path: paths.PathText) -> Hold:
        """Load an asset that no node places. It arrives as `AssetLoaded`, shared with any nodes that use it."""
        path = paths.file_path(path)
        self._session.check_open()
        return Hold(self._session, path)

    def poll(self, budget_ms: float | None = 2.0) -> Iterator[Event]:
        """The events that are ready, until `budget_ms` is spent, the caller's own time included. It waits for nothing.

        With None: all of them, after waiting up to 0.25 s for the plan to catch up with the latest moves.
        """
        if budget_ms is None:
            return self._session.all_events()
        if not (type(budget_ms) in (int, float) and budget_ms >= 0):
            budget_ms = checks.number(budget_ms, "budget_ms", 0, math.inf)
        delivery = self._delivery
        return delivery.events(budget_ms / 1000) if delivery.has_news or delivery.is_busy else iter(())

    def sample(
        self, channel: str, x: ArrayLike, z: ArrayLike, *, method: Method = "triangle", max_level: int | None = None
    ) -> Any:
        """A raster's value at (x, z), for numbers or arrays: `fill` on ground known to be empty, NaN if not loaded.

        It is taken from whichever level is loaded there. If that is above `max_level`, it is NaN too.
        """
        if not isinstance(channel, str) or channel not in self._samplers:
            raster, session = channel_model.find_raster(self.channels, channel), self._session
            is_known_empty = partial(known_empty, session, raster.name)
            self._samplers[channel] = Sampler(raster, self.block_size, session.delivered, is_known_empty)
        highest = math.inf if max_level is None else checks.whole(max_level, "max_level", 0)
        return self._samplers[channel].sample(x, z, method, highest)

    def raycast(self, channel: str, origin: ArrayLike, direction: ArrayLike, max_distance: float) -> Vector | None:
        """The (x, y, z) at which a ray meets the surface that `sample` describes, within `max_distance` metres."""
        raster = channel_model.find_raster(self.channels, channel)
        caster = Raycaster(raster, self.block_size, self._session.delivered, partial(self.sample, channel))
        return caster.cast(origin, direction, max_distance)

    def is_loaded(self, key: ChunkKey | NodeKey | AssetKey) -> bool:
        """Whether the last event for this key was a Loaded."""
        return key in self._session.delivered.tickets

    def stats(self) -> Stats:
        held, (reads, bytes_read) = self._session.summary.bytes_by_channel, self._session.counts()
        by_channel = dict.fromkeys(self.channels, 0) | held
        return Stats(bytes_held=sum(held.values()), bytes_read=bytes_read, reads=reads, bytes_by_channel=by_channel)

    def windows_at(self, x: float, z: float) -> list[Window]:
        """The open windows whose area holds (x, z), in the order in which they were added."""
        point = np.float64(checks.number(x, "x")), np.float64(checks.number(z, "z"))
        near = (view.owner for view in self._session.views.near(*point))
        return [window for window in near if areas.contains(window.area, *point)]  # type: ignore[arg-type]

    def _crs(self) -> str | None:
        return self._session.opened.result().crs

    def _changes(self) -> Any:
        if self._session.changes is None:
            raise InvalidInputError("world.changes needs a folder to keep them in; open the world with save=")
        return self._session.changes


class World(_Streaming):
    """A world that streams in the background. One thread calls it; only `poll_until_settled` and `close` wait."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, Changes)
        self._finalizer = weakref.finalize(self, _close_dropped, session, threading.current_thread())  # Also at exit.

    @property
    def changes(self) -> Changes:
        """What the player does to the world. It needs `save=`."""
        changes: Changes = self._changes()
        return changes

    def poll_until_settled(self, timeout_s: float | None = None) -> Iterator[Event]:
        """Events, waiting for them, until all windows are ready and none is due. Raises `TimeoutError`."""
        timeout_s = math.inf if timeout_s is None else checks.number(timeout_s, "timeout_s", 0, math.inf)
        return self._until_settled(timeout_s, time.monotonic() + timeout_s)

    def close(self) -> None:
        """Flush the save, and stop within a second, with no more events. Decoders that are running are abandoned."""
        _close(self._session)
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _until_settled(self, timeout_s: float, deadline: float) -> Iterator[Event]:
        session = self._session
        while True:
            yield from session.all_events(max(0, deadline - time.monotonic()))
            if session.is_closed or session.is_settled():
                return
            if time.monotonic() >= deadline:
                waiting = next((window for window in windows_of(session) if not window._is_ready()), None)
                what = "events are still due" if waiting is None else f"{waiting} is not ready"
                raise TimeoutError(f"{what} after {timeout_s:g} s")
            session.ask_to_catch_up()
            session.wait_until(lambda: session.has_work() or session.is_settled(), deadline)


class AsyncWorld(_Streaming):
    """A world for a trio or asyncio program."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, AsyncChanges)

    @property
    def changes(self) -> AsyncChanges:
        """What the player does to the world. It needs `save=`."""
        changes: AsyncChanges = self._changes()
        return changes

    async def wait(self) -> None:
        """Until `poll` has an event to give or a value to free, or `ready` or `pending` may have changed."""
        session = self._session
        seen = {window: window._seen_ready for window in windows_of(session)}
        was_changing = session.is_changing()
        while True:
            news: Future[None] = Future()
            listener = partial(_resolve, news)
            session.listeners.add(listener)
            try:
                now = {window: window.ready for window in windows_of(session)}
                is_over = session.has_work() or any(now.get(w) != seen.get(w, False) for w in now.keys() | seen.keys())
                if is_over := is_over or (was_changing and not session.is_changing()):
                    listener()
                await threads.result_of(news)
            finally:
                session.listeners.discard(listener)
            if is_over:
                return


def _resolve(future: "Future[None]") -> None:
    with suppress(InvalidStateError):
        future.set_result(None)


def _close(session: Session) -> None:
    try:
        session.stop()
    finally:
        session.free()


def _close_dropped(session: Session, opener: threading.Thread) -> None:
    """The collector may run on any thread, even one of ours that is in the middle of saving."""
    if threading.current_thread() in (opener, threading.main_thread()):
        _close(session)
    else:
        threading.Thread(target=_close, args=(session,), name="streamer closing", daemon=False).start()
