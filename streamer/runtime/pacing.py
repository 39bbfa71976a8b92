"""Keeping background work out of the game's way.

Python runs one thread at a time, so whatever we do while the game is drawing is added to its frame. But a game that
polls at a steady rate spends the end of each frame waiting for the display, and work done then costs it nothing.
So while polls come like frames, background work starts only in that last stretch.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

MOST_WAITS = 24  # For one step. After that it runs regardless.

_SHORTEST_FRAME_S, _LONGEST_FRAME_S = 0.004, 0.04
# Shares of a frame. The stretch opens when the game's own work should be over, and closes early, because what has
# started runs on.
_OPENS_FROM, _OPENS_BY, _CLOSES = 0.6, 0.8, 0.8
_CLOSES_IN_A_HURRY = 0.9
_SPARE_S, _SHORTEST_STRETCH_S = 0.0006, 0.001


class Pacer:
    """The game's thread notes polls; any thread may ask. Nothing is locked, since a stale answer only costs time."""

    def __init__(self) -> None:
        self.is_hurried: Callable[[], bool] = lambda: False
        """After a jump, the ground matters more than a millisecond or two of the next frame."""
        self.is_enabled = False
        """Off until the first window is ready: behind a loading screen, speed matters more."""
        self.polling_s = 0.0
        """How long the game has spent on events so far."""
        self._frames: deque[tuple[float, float, float]] = deque(maxlen=8)
        """At the start of each: the time, the game's processor time, and `polling_s`."""
        self._last_poll = 0.0
        self._rhythm: tuple[float, float, float, float] = (0, 0, 0, 0)
        self._game_clock: int | None = None

    def note_poll(self) -> bool:
        """Returns whether it is longer than any frame since the last one."""
        now = time.perf_counter()
        gap_s, self._last_poll = now - self._last_poll, now
        if gap_s > _SHORTEST_FRAME_S:
            self._frames.append((now, time.thread_time(), self.polling_s))
            if sys.platform == "linux":
                self._game_clock = time.pthread_getcpuclockid(threading.get_ident())
        return gap_s > _LONGEST_FRAME_S

    def note_wait(self) -> None:
        """The game is waiting for us, so there are no frames to protect."""
        self._frames.clear()

    def is_pacing(self) -> bool:
        return self._phase() is not None

    def delay_s(self) -> float:
        """How long background work should wait."""
        if (phase := self._phase()) is None:
            return 0
        elapsed, opens, frame = phase
        if elapsed < opens:
            return opens - elapsed
        if (owed_s := self._drawing_left_s()) > _SPARE_S:
            return owed_s
        closes = max((_CLOSES_IN_A_HURRY if self.is_hurried() else _CLOSES) * frame, opens + _SHORTEST_STRETCH_S)
        return 0 if elapsed < closes else self.next_stretch_s()

    def next_stretch_s(self) -> float:
        """The soonest that the next frame's stretch could open. Its events may put that off."""
        elapsed, _, frame = self._phase() or (0, 0, 0)
        return max((1 + _OPENS_FROM) * frame - elapsed, _SPARE_S)

    def pause(self) -> None:
        """For worker threads, between steps."""
        for _ in range(MOST_WAITS):
            if not (delay_s := self.delay_s()):
                return
            time.sleep(delay_s)

    def _drawing_left_s(self) -> float:
        """A game that was kept off its core is still drawing when the stretch opens. Only Linux lets us see that."""
        if sys.platform == "linux" and self._game_clock is not None:
            with suppress(OSError, IndexError):  # Its thread has ended, or it has begun to wait.
                _, busy_s, polled_s = self._frames[-1]
                drawn_s = time.clock_gettime(self._game_clock) - busy_s - (self.polling_s - polled_s)
                return self._rhythm[3] - drawn_s
        return 0

    def _phase(self) -> tuple[float, float, float] | None:
        """The time since the frame began, when the stretch opens, and a frame's length, if there is a frame rate."""
        frames = tuple(self._frames)
        if not self.is_enabled or len(frames) < 3:
            return None
        begun, _, polled_s = frames[-1]
        if self._rhythm[0] != begun:
            spans = [[after - before for before, after in zip(*pair, strict=True)] for pair in pairwise(frames)]
            lengths, drawing = sorted(wall for wall, _, _ in spans), sorted(busy - polls for _, busy, polls in spans)
            self._rhythm = begun, lengths[(len(spans) - 1) // 2], drawing[len(spans) * 2 // 3], drawing[0]
        _, frame, drawing_s, _ = self._rhythm
        if (elapsed := time.perf_counter() - begun) > 2 * frame or frame > _LONGEST_FRAME_S:
            return None
        busy_s = drawing_s + self.polling_s - polled_s + _SPARE_S
        return elapsed, min(max(busy_s, _OPENS_FROM * frame), _OPENS_BY * frame), frame
