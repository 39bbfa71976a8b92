"""What a game holds to keep things in memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from streamer.core.messages import AddHold, AddWindow
from streamer.errors import InvalidInputError
from streamer.model import areas, checks, footprints, limits
from streamer.model.areas import Area
from streamer.model.events import Event, LoadFailed
from streamer.model.footprints import Footprint
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey, ChunkKey
from streamer.runtime.lattice import Lattice
from streamer.runtime.session import Session
from streamer.runtime.views import View

_FAR = limits.COORDINATE_M
_JUMP_BLOCKS = 32


class _Claim:
    def __init__(self, session: Session, view: View) -> None:
        self._session = session
        self._view = view
        session.views.add(view)

    def close(self) -> None:
        """Let go. The unloads arrive in later polls. Closing twice is harmless."""
        self._session.views.close(self._view)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Hold(_Claim):
    """Keeps one asset loaded until it is closed."""

    def __init__(self, session: Session, path: str) -> None:
        super().__init__(session, View(AssetKey(path), AddHold(session.views.new_number(), path)))


class Window(_Claim):
    """An area that the game wants in memory. Use it from the thread that polls; nothing here waits."""

    def __init__(self, session: Session, area: Area, opening: AddWindow, *, is_tracked: bool) -> None:
        block_size, channels = session.manifest.block_size, session.manifest.channels
        chunk_size = block_size * min((channels[name].chunk_blocks for name in opening.channels), default=1)
        self._channels = opening.channels
        self._jump_m = max(_JUMP_BLOCKS * block_size, chunk_size)
        self._shape = area
        self._x, self._z = areas.centre_of(area)
        self._seen_ready = False
        super().__init__(session, View(self, opening, chunk_size))
        self._reshape(area)
        self._client = session.clients.add(opening.channels) if is_tracked else None

    @property
    def area(self) -> Area:
        return areas.moved(self._shape, self._x, self._z)

    @area.setter
    def area(self, area: Area) -> None:
        x, z = areas.centre_of(checked_area(area))
        if self._shape is area or areas.moved(self._shape, x, z) == area:
            self.move_to(x, z)
        else:
            self._check_open()
            self._reshape(area)
        self._shape, self._x, self._z = area, x, z

    def move_to(self, x: float, z: float) -> None:
        """Centre the area on (x, z). Call it every frame: it does nothing until the window has moved a step."""
        if not (type(x) is float and type(z) is float and -_FAR <= x <= _FAR and -_FAR <= z <= _FAR):
            x, z = checks.number(x, "x"), checks.number(z, "z")
        view = self._view
        if view.is_closed or self._lattice.spot(x, z) not in view.spots:
            self._check_open()
            self._session.views.aim(view, self._lattice, x, z, is_jump=self._is_jump(x, z))
        self._x, self._z = x, z

    @property
    def ready(self) -> bool:
        """Whether all in the area is delivered, empty or reported as failed."""
        view = self._view
        ready = self._seen_ready = (view.ready_by is view.status is not None) or self._is_ready()
        return ready

    @property
    def progress(self) -> float:
        """An estimate from 0 to 1, for a loading screen. It is 1 exactly when the window is ready."""
        if self._is_ready():
            return 1.0
        status = self._view.status
        is_unplanned = status is None or status.serial < self._view.jumped_at or self._view.is_closed
        return 0.0 if status is None or is_unplanned else min(status.progress, 0.99)

    @property
    def waiting_for(self) -> Mapping[str, int]:
        """Why it is not ready: how many items wait for "reading", "decoding", "memory", "poll" and "retry"."""
        if self._is_ready() or self._view.is_closed:
            return {}
        status = self._view.status
        return dict(status.waiting_for if status and status.serial >= self._view.jumped_at else {}) or {"reading": 1}

    @property
    def failures(self) -> Sequence[LoadFailed]:
        """What has been reported as failed in the area, and has not recovered."""
        status = self._view.status
        return [] if status is None or self._view.is_closed else self._session.delivered.standing(status.failures)

    def poll(self, max_items: int | None = None, max_bytes: float | None = None) -> Iterator[Event]:
        """For a window with `track`: the events that bring one client into step with what the world has delivered here.

        A limit is passed only to finish a change, or to yield one event. Once the window is closed, all unloads.
        """
        if self._client is None:
            raise InvalidInputError("only a window that was added with track=True can be polled")
        if max_items is not None or max_bytes is not None:
            max_items = None if max_items is None else checks.whole(max_items, "max_items", 0)
            max_bytes = None if max_bytes is None else checks.number(max_bytes, "max_bytes", 0, math.inf)
        if self._session.is_closed:
            return iter(())
        return self._client.poll(None if self._view.is_closed else self._shape, self._x, self._z, max_items, max_bytes)

    def close(self) -> None:
        """Let go. The unloads arrive in later polls. Closing twice is harmless."""
        super().close()
        if self._client is not None:
            self._client.leave()

    def __repr__(self) -> str:
        return f"Window({self.area})"

    def _is_ready(self) -> bool:
        self._session.catch_up()
        return self._session.views.readiness(self._view) is not None

    def _knows_empty(self, channel: str, box: Footprint, x: Array, z: Array) -> Mask:
        """Which of these points, in a chunk that is not loaded, it shows to be on empty ground."""
        inside = areas.contains(self.area, x, z) if channel in self._channels else np.zeros(len(x), bool)
        if not inside.any() or (readiness := self._session.views.readiness(self._view)) is None:
            return np.zeros(len(x), bool)
        gaps = readiness.gaps.get(channel)
        return inside & (not gaps or footprints.nearest([box], gaps).min() > 0)

    def _reshape(self, area: Area) -> None:
        lattice, (x, z) = Lattice(area, self._view.chunk_size), areas.centre_of(area)
        self._session.views.aim(self._view, lattice, x, z, is_jump=self._is_jump(x, z), is_reshaped=True)
        self._lattice = lattice

    def _is_jump(self, x: float, z: float) -> bool:
        return math.hypot(x - self._x, z - self._z) > self._jump_m

    def _check_open(self) -> None:
        if self._view.is_closed:
            raise InvalidInputError(f"{self} is closed")


def checked_area(area: Area) -> Area:
    if not isinstance(area, Area):
        raise InvalidInputError(f"an area is a Circle or a Rect, not {area!r}")
    return area


def windows_of(session: Session) -> list[Window]:
    return [view.owner for view in session.views.by_number.values() if isinstance(view.owner, Window)]


def known_empty(session: Session, key: ChunkKey, x: Array, z: Array) -> Mask:
    """Which of these points, in a chunk that is not loaded, lie on empty ground inside a ready window."""
    size = session.manifest.block_size * session.manifest.channels[key.channel].chunk_blocks
    middle, is_empty = ((key.cx + 0.5) * size, (key.cz + 0.5) * size), np.zeros(len(x), bool)
    for view in session.views.near(*middle):
        is_empty |= view.owner._knows_empty(key.channel, Footprint(*middle, *middle), x, z)
    return is_empty
