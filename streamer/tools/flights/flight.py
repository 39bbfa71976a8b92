"""A headless 60 Hz game that flies a route, and the record of how each frame went."""

import hashlib
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

import streamer
from streamer.runtime import opening
from streamer.tools.flights.routes import Route

FRAME_S = 1 / 60
WORK_S = 0.009
_CALL = bytes(16_000)
_REPORT_FRAMES = 10


class Flight(Struct):
    route: Route
    radius: float
    speed: float
    detail: float | None = None
    height: float = 0
    first_covered_s: float | None = None
    first_ready_s: float = 0
    frames_ms: list[float] = []
    polls_ms: list[float] = []
    missing: list[bool] = []
    """For each frame, whether the ground under the player had yet to arrive at any level."""
    held_bytes: list[int] = []
    events: int = 0
    failures: list[str] = []
    shown: dict[Any, Any] = {}
    """What is loaded at the end: a `Chunk` or a `Node` for each key."""
    stats: streamer.Stats | None = None
    position: tuple[float, float] = (0, 0)

    def summary(self) -> dict[str, Any]:
        assert self.stats is not None
        summary = {
            "time_to_ready_s": round(self.first_ready_s, 4),
            "poll_ms": _spread(self.polls_ms),
            "frame_ms": _spread(self.frames_ms),
            "frames": len(self.frames_ms),
            "late_frames": sum(each > FRAME_S * 1000 for each in self.frames_ms),
            "missing_ground_frames": sum(self.missing),
            "events": self.events,
            "reads": self.stats.reads,
            "bytes_read": self.stats.bytes_read,
            "peak_bytes_held": max(self.held_bytes),
            "peak_process_bytes": _peak_process_bytes(),
            "failures": self.failures,
        }
        if self.detail is not None:
            levels = [key.level for key in self.shown if isinstance(key, streamer.ChunkKey)]
            summary["time_to_covered_s"] = round(self.first_covered_s or self.first_ready_s, 4)
            summary["chunks_by_level"] = np.bincount(np.array(levels, int)).tolist()
        return summary


def fly(
    settings: opening.Settings, flight: Flight, seconds: float, ground: str | None, report: Callable[[float, str], None]
) -> None:
    """Wait behind a loading screen until the first window is ready, then fly."""
    started = time.perf_counter()
    with opening.start(settings) as world:
        start = flight.route.at(0)
        view, underfoot = windows = [
            world.add_window(streamer.Circle(*start, 0), detail=flight.detail),
            world.add_window(
                streamer.Circle(*start, 0), channels=ground and [ground], read_ahead_s=0, detail=flight.detail
            ),
        ]
        for window in windows:
            window.move_to(*start, flight.height)
        view.area = streamer.Circle(*start, flight.radius)
        for event in world.poll_until_settled():
            _show(flight, event)
            if flight.detail and flight.first_covered_s is None and view.covered:
                flight.first_covered_s = time.perf_counter() - started
            if flight.events % 100 == 0:
                report(0, f"loading, {view.progress:.0%}")
        flight.first_ready_s = time.perf_counter() - started
        frames, due = max(1, round(seconds / FRAME_S)), time.perf_counter()
        for frame in range(frames):
            flight.position = flight.route.at(frame * FRAME_S * flight.speed)
            begun = time.perf_counter()
            view.move_to(*flight.position, flight.height)
            underfoot.move_to(*flight.position, flight.height)
            for event in world.poll():
                _show(flight, event)
            is_there = underfoot.covered if flight.detail else underfoot.ready
            if flight.detail and ground and not is_there:  # Coarser ground may be there before the move is planned.
                is_there = not np.isnan(world.sample(ground, *flight.position, method="nearest")).all()
            flight.missing.append(not is_there)
            flight.polls_ms.append((time.perf_counter() - begun) * 1000)
            _render()
            flight.frames_ms.append((time.perf_counter() - begun) * 1000)
            flight.stats = world.stats()
            flight.held_bytes.append(flight.stats.bytes_held)
            if frame % _REPORT_FRAMES == 0:
                report(frame / frames, f"{len(flight.shown):,} loaded, {flight.stats.bytes_held / 1e6:.1f} MB")
            due = max(due + FRAME_S, time.perf_counter())
            time.sleep(max(0, due - time.perf_counter()))


def _show(flight: Flight, event: streamer.Event) -> None:
    flight.events += 1
    match event:
        case streamer.ChunkLoaded():
            flight.shown[event.key] = event.chunk
        case streamer.NodeLoaded():
            flight.shown[event.key] = event.node
        case streamer.ChunkUnloaded() | streamer.NodeUnloaded():
            del flight.shown[event.key]
        case streamer.LoadFailed():
            flight.failures.append(str(event.error))


def _render() -> None:
    """`WORK_S` of native calls that each let go of the GIL, as blits and GL calls do. Hashing stands in for them.

    It counts this thread's processor time, so waiting for the GIL makes a frame longer but a throttled machine does
    not. Windows counts that too coarsely, so there it adds up the quickest call.
    """
    quickest_s, begun = WORK_S, time.thread_time()
    for calls in itertools.count(1):
        started = time.perf_counter()
        hashlib.sha256(_CALL)
        quickest_s = min(quickest_s, time.perf_counter() - started)
        spent_s = calls * quickest_s if sys.platform == "win32" else time.thread_time() - begun
        if spent_s >= WORK_S:
            return


def _spread(values: list[float]) -> dict[str, float]:
    median, p99, worst = np.percentile(values, [50, 99, 100]).round(4).tolist()
    return {"median": median, "p99": p99, "worst": worst}


def _peak_process_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
