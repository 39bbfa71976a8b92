"""Timing, rows of results, and the terrain that the benchmarks share."""

import importlib
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

SHARED = Path(__file__).parents[2] / "shared"
_SRTM = SHARED / "data/heightmaps/N44W072.hgt"


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    beside: str
    ratio: float
    at_most: float | None = None
    at_least: float | None = None
    samples: dict[str, list[float]] | None = None
    """Frame times by label, for the plot."""

    def __str__(self) -> str:
        target, met = "", ""
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", "yes" if self.ratio <= self.at_most else "**no**"
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", "yes" if self.ratio >= self.at_least else "**no**"
        return f"| {self.measure} | {self.ours} | {self.beside} | {self.ratio:.3g} | {target} | {met} |"


def race(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each runner's median seconds.

    They take turns, so that a busy moment on the machine falls on them all. The order changes each round, since a
    runner inherits the processor's cache and the heap from the one before.
    """
    times: dict[str, list[float]] = {name: [] for name in runners}
    for number in range(rounds):
        for name, run in random.Random(number).sample(list(runners.items()), len(runners)):
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in times.items()}


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def terrain(side: int) -> np.ndarray:
    """Real int16 elevations, mirrored to the size asked for: SRTM's White Mountains, else matplotlib's sample."""
    if _SRTM.exists():
        heights = np.fromfile(_SRTM, ">i2").reshape(1201, 1201)[::-1]
    else:
        from matplotlib import cbook

        heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    mirrored = np.pad(heights, [(0, max(0, side - length)) for length in heights.shape], mode="symmetric")
    return np.ascontiguousarray(mirrored[:side, :side], np.int16)


def family_seconds() -> float:
    """The processor time of this process and its living children."""
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def family_bytes() -> int:
    """The resident memory of the same. Libraries that they share count in each."""
    return sum(each.memory_info().rss for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def peak_bytes_of(arguments: Sequence[object]) -> int:
    """The peak memory of a Python process. It is started by a small one, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", script, sys.executable, *map(str, arguments)]))
    return peak * (1 if sys.platform == "darwin" else 1024)


def rows_of(part: str, scratch: Path) -> list[Row]:
    """Run one part, and print each row as it comes."""
    rows = []
    for row in importlib.import_module(f"bench.{part}").run(scratch):
        print(row, flush=True)
        rows.append(row)
    return rows
