"""A 60 Hz game with 9 ms of work a frame, which flies at 250 m/s and teleports."""

import hashlib
import math
import time
from collections.abc import Callable

FRAME_S, WORK_S = 1 / 60, 0.009
SPEED, RADIUS, LEG_FRAMES = 250, 512, 300
_CALL = bytes(16_000)  # About 200 fit in a frame.

Step = Callable[[float, float], object]


def position(frame: int) -> tuple[float, float]:
    """Legs of 5 s, each of which starts on new ground."""
    leg, along = divmod(frame, LEG_FRAMES)
    metres = along * FRAME_S * SPEED
    x, z = [(600, 600), (2600, 2600), (600, 2600), (2600, 600)][leg % 4]
    return x + metres * math.cos(0.5), z + metres * math.sin(0.5)


def play(step: Step, frames: int) -> list[float]:
    """Each frame's seconds, less its wait for the display."""
    times, due = [], time.perf_counter()
    for frame in range(frames):
        begun = time.perf_counter()
        step(*position(frame))
        _render()
        times.append(time.perf_counter() - begun)
        due = max(due + FRAME_S, time.perf_counter())
        time.sleep(max(0, due - time.perf_counter()))
    return times


def _render() -> None:
    """Native calls that each let go of the GIL, as a renderer's do, for `WORK_S` of this thread's processor time.

    A fixed amount of work would not do: a shared machine's speed drifts by half between one flight and the next.
    """
    done_at = time.thread_time() + WORK_S
    while time.thread_time() < done_at:
        hashlib.sha256(_CALL)
