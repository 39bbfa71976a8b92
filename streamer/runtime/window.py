"""What a game holds to keep things in memory."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from streamer.errors import InvalidInputError
from streamer.model import areas, checks, limits
from streamer.model.areas import Area
from streamer.model.events import LoadFailed
from streamer.model.keys import AssetKey
from streamer.planning.view import HoldView, View, WindowView
from streamer.runtime.scheduler import Scheduler

_FAR = limits.COORDINATE_M


class _Claim:
    def __init__(self, scheduler: Scheduler, view: View) -> None:
        self._scheduler = scheduler
        self._claimed = view
        self._is_closed = False
        scheduler.delivery.add(view)

    def close(self) -> None:
        """Let go. The unloads arrive in later polls. Closing twice is harmless."""
        scheduler = self._scheduler
        with scheduler.settled():
            if not self._is_closed and not scheduler.is_closed:
                scheduler.delivery.remove(self._claimed)
            self._is_closed = True
        scheduler.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Hold(_Claim):
    """Keeps one asset loaded until it is closed."""

    def __init__(self, scheduler: Scheduler, path: str) -> None:
        super().__init__(scheduler, HoldView(scheduler.plan, AssetKey(path), path))


class Window(_Claim):
    """An area that the game wants in memory. Use it from the thread that polls; nothing here waits."""

    def __init__(self, scheduler: Scheduler, area: Area, make_view: Callable[["Window"], WindowView]) -> None:
        self._view = make_view(self)
        super().__init__(scheduler, self._view)
        self._handover = scheduler.delivery.handover
        self._shape = area
        self._x, self._z = areas.centre_of(area)
        self._seen_ready = False
        self._view.reshape(area, 0, time.monotonic())

    @property
    def area(self) -> Area:
        return areas.moved(self._shape, self._x, self._z)

    @area.setter
    def area(self, area: Area) -> None:
        x, z = areas.centre_of(checked_area(area))
        if self._shape is area or areas.moved(self._shape, x, z) == area:
            self.move_to(x, z)
        else:
            self._replan(partial(self._view.reshape, area), x, z)
        self._shape, self._x, self._z = area, x, z

    def move_to(self, x: float, z: float) -> None:
        """Centre the area on (x, z). Call it every frame: it does nothing until the window has moved a step."""
        if not (type(x) is float and type(z) is float and -_FAR <= x <= _FAR and -_FAR <= z <= _FAR):
            x, z = checks.number(x, "x"), checks.number(z, "z")
        if self._is_closed:
            raise InvalidInputError(f"{self} is closed")
        for track in self._view.tracks:
            if track.lattice.spot(x, z) not in track.spots:
                self._replan(partial(self._view.move, x, z, in_no_hurry=self._scheduler.pacer.is_pacing()), x, z)
                break
        self._x, self._z = x, z

    @property
    def ready(self) -> bool:
        """Whether all in the area is delivered, empty or reported as failed."""
        ready = self._seen_ready = self._is_ready()
        return ready

    @property
    def progress(self) -> float:
        """An estimate from 0 to 1, for a loading screen. It is 1 exactly when the window is ready."""
        if self._is_ready():
            return 1.0
        with self._scheduler.settled():
            return 0.0 if self._is_gone() else min(self._view.progress(), 0.99)

    @property
    def failures(self) -> Sequence[LoadFailed]:
        """What has been reported as failed in the area, and has not recovered."""
        with self._scheduler.settled():
            return [] if self._is_gone() else self._scheduler.delivery.failures(self._view)

    def __repr__(self) -> str:
        return f"Window({self.area})"

    def _is_ready(self) -> bool:
        if self._is_closed or (self._handover.unsent and self._handover.is_whole):
            return False
        if self._view.verdict.is_ready and not self._scheduler.is_closed:
            return True
        with self._scheduler.settled():
            return not self._is_gone() and self._view.is_ready()

    def _is_gone(self) -> bool:
        return self._is_closed or self._scheduler.is_closed

    def _replan(self, change: Callable[[float, float], None], x: float, z: float) -> None:
        with self._scheduler.settled():
            if self._is_gone():
                raise InvalidInputError(f"{self} is closed")
            change(math.hypot(x - self._x, z - self._z), time.monotonic())
        self._scheduler.wake()


def checked_area(area: Area) -> Area:
    if not isinstance(area, Area):
        raise InvalidInputError(f"an area is a Circle or a Rect, not {area!r}")
    return area
