"""Keeping background work out of the game's way.

Python runs one thread at a time, so whatever we do while the game is drawing is added to its frame. But a game that
polls at a steady rate spends the end of each frame waiting for the display, and work done then costs it nothing.
So while polls come like frames, background work starts only in that last stretch.
"""

import time
from collections import deque

_SHORTEST_FRAME_S, _LONGEST_FRAME_S = 0.004, 0.04
_OPENS, _CLOSES = 0.62, 0.9  # Shares of a frame. It closes early, because what has started runs on.


class Pacer:
    """The game's thread notes polls; any thread may ask. Nothing is locked, since a stale answer only costs time."""

    def __init__(self) -> None:
        self.is_enabled = False
        """Off until the first window is ready: behind a loading screen, speed matters more."""
        self._polls: deque[float] = deque(maxlen=6)
        self._last_poll = 0.0

    def note_poll(self) -> None:
        now = time.perf_counter()
        if now - self._last_poll > _SHORTEST_FRAME_S:
            self._polls.append(now)
        self._last_poll = now

    def note_wait(self) -> None:
        """The game is waiting for us, so there are no frames to protect."""
        self._polls.clear()

    def is_pacing(self) -> bool:
        return self._phase() is not None

    def delay_s(self) -> float:
        """How long background work should wait."""
        if (phase := self._phase()) is None:
            return 0
        elapsed, frame = phase
        if elapsed < _OPENS * frame:
            return _OPENS * frame - elapsed
        return 0 if elapsed < _CLOSES * frame else (1 + _OPENS) * frame - elapsed

    def pause(self) -> None:
        """For worker threads, between steps."""
        if delay_s := self.delay_s():
            time.sleep(delay_s)

    def _phase(self) -> tuple[float, float] | None:
        """The time since the frame began and the usual length of one, if the game is keeping a frame rate."""
        polls = tuple(self._polls)
        if not self.is_enabled or len(polls) < 3:
            return None
        frame = sorted(map(float.__sub__, polls[1:], polls))[(len(polls) - 2) // 2]
        elapsed = time.perf_counter() - polls[-1]
        return (elapsed, frame) if frame <= _LONGEST_FRAME_S and elapsed < 1.5 * frame else None
