"""Games that do a fixed amount of work in each frame, fly at 250 m/s and teleport."""

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

FRAME_S = 1 / 60
SPEED, RADIUS, LEG_S = 250, 512, 5
_CALL = bytes(16_000)

Step = Callable[[float, float], object]


def position(seconds: float) -> tuple[float, float]:
    """Legs of `LEG_S`, each of which starts on new ground."""
    leg, along_s = divmod(seconds, LEG_S)
    x, z = [(600, 600), (2600, 2600), (600, 2600), (2600, 600)][int(leg) % 4]
    return x + along_s * SPEED * math.cos(0.5), z + along_s * SPEED * math.sin(0.5)


def draw(steps: int) -> None:
    """Native calls that each let go of the GIL, as a renderer's do."""
    for _ in range(steps):
        hashlib.sha256(_CALL)


def think(steps: int) -> None:
    """Python, which holds the GIL."""
    for _ in range(steps):
        total = 0
        for number in range(200):
            total += number * number


@cache
def steps_a_second(work: Callable[[int], None]) -> float:
    """Measured once, so that every flight of a run does the same work, however long that comes to take."""
    times = []
    for _ in range(41):
        begun = time.perf_counter()
        work(500)
        times.append(time.perf_counter() - begun)
    return 500 / sorted(times)[20]


@dataclass(frozen=True)
class Loop:
    name: str
    frame_s: float
    """A longer frame is late."""
    before_s: float
    after_s: float
    """Of work, before and after the poll."""
    work: Callable[[int], None] = draw
    rests: bool = True

    def play(self, step: Step, seconds: float) -> list[float]:
        """Each frame's seconds, less its wait for the display."""
        before, after = (round(each * steps_a_second(self.work)) for each in (self.before_s, self.after_s))
        times, started = [], time.perf_counter()
        due = started
        while (begun := time.perf_counter()) < started + seconds:
            self.work(before)
            step(*position(begun - started))
            self.work(after)
            times.append(time.perf_counter() - begun)
            due = max(due + self.frame_s, time.perf_counter())
            if self.rests:
                time.sleep(max(0, due - time.perf_counter()))
        return times


USUAL = Loop("60 Hz", FRAME_S, 0, 0.009)
IDLE = Loop("60 Hz, no work", FRAME_S, 0, 0)
LOOPS = [
    USUAL,
    Loop("never resting", FRAME_S, 0, 0.009, rests=False),
    Loop("120 Hz, poll last", 1 / 120, 0.0045, 0),
    Loop("pure Python", FRAME_S, 0.0045, 0.0045, think),
    Loop("30 Hz", 1 / 30, 0, 0.018),
]
