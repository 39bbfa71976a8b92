"""What a game holds to keep things in memory."""

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np

from streamer.core.messages import AddHold, AddWindow
from streamer.errors import InvalidInputError
from streamer.model import areas, checks, footprints, interpolation, limits
from streamer.model.areas import Area
from streamer.model.events import Event, LoadFailed
from streamer.model.footprints import Footprint
from streamer.model.grid import Array, Mask
from streamer.model.keys import AssetKey
from streamer.runtime.lattice import Lattice
from streamer.runtime.session import Session
from streamer.runtime.views import View

_FAR = limits.COORDINATE_M
_JUMP_BLOCKS = 32
_DIRECTIONS = 16  # Turning within one of these changes nothing.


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

    def __init__(
        self, session: Session, area: Area, opening: AddWindow, detail: float | None, *, is_tracked: bool
    ) -> None:
        detail = _checked_detail(session, detail, opening.channels)
        block_size, channels = session.manifest.block_size, session.manifest.channels
        chunk_size = block_size * min((channels[name].chunk_blocks for name in opening.channels), default=1)
        self._channels = opening.channels
        self._jump_m = max(_JUMP_BLOCKS * block_size, chunk_size)
        self._shape = area
        self._x, self._z = areas.centre_of(area)
        self._height = 0.0
        self._facing: tuple[float, float] | None = None
        self._seen_ready = False
        super().__init__(session, View(self, opening, chunk_size))
        self._reshape(area, detail)
        self._client = session.clients.add(opening.channels) if is_tracked else None

    @property
    def area(self) -> Area:
        return areas.moved(self._shape, self._x, self._z)

    @area.setter
    def area(self, area: Area) -> None:
        x, z = areas.centre_of(checked_area(area))
        if self._shape is area or areas.moved(self._shape, x, z) == area:
            self.move_to(x, z, self._height)
        else:
            self._check_open()
            self._reshape(area, self._view.detail)
        self._shape, self._x, self._z = area, x, z

    @property
    def detail(self) -> float | None:
        """How far from the eye ground is at level 0. Each doubling of that halves the resolution. None: all is."""
        return self._view.detail

    @detail.setter
    def detail(self, detail: float | None) -> None:
        if (detail := _checked_detail(self._session, detail, self._channels)) != self._view.detail:
            self._check_open()
            self._reshape(self.area, detail)

    @property
    def facing(self) -> tuple[float, float] | None:
        """A direction as (dx, dz), or None. What lies that way is loaded first, and nothing else changes."""
        return self._facing

    @facing.setter
    def facing(self, facing: tuple[float, float] | None) -> None:
        facing, direction = None if facing is None else _checked_facing(facing), None
        self._check_open()
        if facing is not None and any(facing):
            angle = round(math.atan2(facing[1], facing[0]) / math.tau * _DIRECTIONS) % _DIRECTIONS / _DIRECTIONS
            direction = math.cos(angle * math.tau), math.sin(angle * math.tau)
        self._session.views.face(self._view, direction)
        self._facing = facing

    def move_to(self, x: float, z: float, height: float = 0.0) -> None:
        """Centre the area on (x, z), with the eye `height` metres above the ground.

        Call it every frame: it does nothing until the window has moved a step.
        """
        if not (
            type(x) is type(z) is type(height) is float and -_FAR <= x <= _FAR >= z >= -_FAR and 0 <= height <= _FAR
        ):
            x, z, height = checks.number(x, "x"), checks.number(z, "z"), checks.number(height, "height", 0)
        view = self._view
        is_level = view.heights[0] <= height <= view.heights[1]
        if view.is_closed or not is_level or self._lattice.spot(x, z) not in view.spots:
            self._check_open()
            if not is_level:
                view.spots, view.heights = (), self._heights_around(height)
            self._session.views.aim(view, self._lattice, x, z, is_jump=self._is_jump(x, z, height))
        self._x, self._z, self._height = x, z, height

    @property
    def covered(self) -> bool:
        """Whether all ground in the area is delivered at some level, empty or reported as failed."""
        self._session.catch_up()
        return self._session.views.is_covered(self._view) or self._is_ready()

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

    def _knows_empty(self, channel: str, chunk_size: float, x: Array, z: Array) -> Mask:
        """Which of these points, where no chunk is loaded, it shows to be on empty ground."""
        inside = areas.contains(self.area, x, z) if channel in self._channels else np.zeros(len(x), bool)
        if not inside.any() or (readiness := self._session.views.readiness(self._view)) is None:
            return np.zeros(len(x), bool)
        if gaps := readiness.gaps.get(channel):
            cells = (interpolation.squares_at(each, chunk_size) for each in (x, z))
            for cell, points in interpolation.by_chunk(*cells):
                middle = [(each + 0.5) * chunk_size for each in cell]
                inside[points] &= footprints.nearest([Footprint(*middle, *middle)], gaps).min() > 0
        return inside

    def _reshape(self, area: Area, detail: float | None) -> None:
        view, (x, z) = self._view, areas.centre_of(area)
        lattice = Lattice(area, view.chunk_size, has_eye=detail is not None)
        view.detail, view.heights = detail, (0.0, math.inf) if detail is None else self._heights_around(self._height)
        self._session.views.aim(view, lattice, x, z, is_jump=self._is_jump(x, z, self._height), is_reshaped=True)
        self._lattice = lattice

    def _heights_around(self, height: float) -> tuple[float, float]:
        slack = max(self._view.chunk_size / 2, height / 16)
        return max(height - slack, 0), height + slack

    def _is_jump(self, x: float, z: float, height: float) -> bool:
        if self._view.detail is None:
            return math.hypot(x - self._x, z - self._z) > self._jump_m
        return math.hypot(x - self._x, z - self._z, height - self._height) > max(self._jump_m, height / 4)

    def _check_open(self) -> None:
        if self._view.is_closed:
            raise InvalidInputError(f"{self} is closed")


def checked_area(area: Area) -> Area:
    if not isinstance(area, Area):
        raise InvalidInputError(f"an area is a Circle or a Rect, not {area!r}")
    return area


def windows_of(session: Session) -> list[Window]:
    return [view.owner for view in session.views.by_number.values() if isinstance(view.owner, Window)]


def known_empty(session: Session, channel: str, x: Array, z: Array) -> Mask:
    """Which of these points, where no chunk is loaded, lie on empty ground inside a ready window."""
    views, is_empty = session.views, np.zeros(len(x), bool)
    size = session.manifest.block_size * session.manifest.channels[channel].chunk_blocks
    is_local = not (np.ptp(x // views.square_size) or np.ptp(z // views.square_size))
    for view in views.near(x[0], z[0]) if is_local else views.by_number.values():
        if isinstance(view.owner, Window):
            is_empty |= view.owner._knows_empty(channel, size, x, z)
    return is_empty


def _checked_detail(session: Session, detail: float | None, channels: tuple[str, ...]) -> float | None:
    if detail is None:
        return None
    if isinstance(detail, bool) or not checks.number(detail, "detail", 0) > 0:
        raise InvalidInputError(f"detail must be a distance above 0, in metres, or None; not {detail!r}")
    for name in channels:
        session.check_levels(name)
    return float(detail)


def _checked_facing(facing: Any) -> tuple[float, float]:
    try:
        dx, dz = (checks.number(each, "facing") for each in (() if isinstance(facing, bytes | Set) else facing))
    except (TypeError, ValueError, InvalidInputError):
        raise InvalidInputError(f"facing must be two numbers, (dx, dz), or None; not {reprlib.repr(facing)}") from None
    return dx, dz
