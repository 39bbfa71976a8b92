"""Where a window is heading."""

import itertools
import math
from collections import deque

_MARKS = 8
_STALE_S = 10.0


class Motion:
    """A velocity from a window's last few steps on the lattice."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, float, float]] = deque(maxlen=_MARKS)

    def mark(self, x: float, z: float, now: float, *, is_jump: bool) -> None:
        if is_jump or (self._marks and now - self._marks[-1][2] > _STALE_S):
            self._marks.clear()
        self._marks.append((x, z, now))

    def velocity(self) -> tuple[float, float]:
        """Zero after a jump, and for a window that only paces."""
        if len(self._marks) < 3:
            return 0.0, 0.0
        (x0, z0, then), (x1, z1, now) = self._marks[0], self._marks[-1]
        travelled = sum(math.dist(a[:2], b[:2]) for a, b in itertools.pairwise(self._marks))
        has_turned = (x1 - self._marks[-2][0]) * (x1 - x0) + (z1 - self._marks[-2][1]) * (z1 - z0) < 0
        if has_turned or math.hypot(x1 - x0, z1 - z0) < 0.7 * travelled:
            return 0.0, 0.0
        elapsed = max(now - then, 1e-3)
        return (x1 - x0) / elapsed, (z1 - z0) / elapsed
