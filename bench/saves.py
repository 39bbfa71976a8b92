"""What a kill loses, how fast changes can come, what they cost a frame, and whether a large save is as quick."""

import itertools
import random
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

import streamer
from bench import city, game
from bench.measuring import Row, duration, family_bytes, race

SIDE_M, MIDDLE = 2048, 1024
KEPT_UP_S, MILLION = 60, 1_000_000
_BRUSH, _DAB = np.ones((33, 33), "i2"), np.ones((2, 2), "i2")


def run(scratch: Path) -> Iterator[Row]:
    pack = city.build(scratch, SIDE_M)
    yield from _kills(pack, scratch)
    yield from _rate(pack, scratch)
    yield _frames(pack, scratch)
    yield from _large_save(pack, scratch)


def paint(pack: Path, save: Path, strokes_a_second: float) -> None:
    """Until it is killed. Each batch holds a stroke, and on either side of it the time."""
    place = random.Random(1).randrange
    with streamer.open(pack, save=save) as world:
        world.add_window(streamer.Circle(MIDDLE, MIDDLE, 256))
        print(begun := time.monotonic(), flush=True)
        for count in itertools.count():
            time.sleep(max(0, begun + count / strokes_a_second - time.monotonic()))
            with world.changes.batch():
                world.changes.put("before", now := time.monotonic())
                world.changes.write_samples("height", place(SIDE_M), place(SIDE_M), _BRUSH)
                world.changes.put("after", now)
            if count % 16 == 0:
                list(world.poll())


def _kills(pack: Path, scratch: Path) -> Iterator[Row]:
    for name, rate in (("1,000 strokes a second", 1000), ("strokes as fast as they can come", 1e9)):
        losses = []
        for number in range(5):
            save = scratch / f"killed {rate} {number}"
            command = [sys.executable, "-m", "bench.saves", pack, save, str(rate)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as painter:
                painter.stdout.readline()
                time.sleep(2 + 1.37 * number)
                painter.kill()
                killed_at = time.monotonic()
            with streamer.open(pack, save=save) as world:
                assert world.changes.get("before") == world.changes.get("after")
                losses.append(killed_at - world.changes.get("after"))
        yield Row(f"Seconds lost to a kill, {name}", f"worst of 5: {duration(max(losses))}", "", max(losses), 2)


def _rate(pack: Path, scratch: Path) -> Iterator[Row]:
    """2×2 samples each, anywhere in the world, with a window that is polled."""
    place, memory, count = random.Random(1).randrange, [], 0
    with streamer.open(pack, save=scratch / "busy") as world:
        world.add_window(streamer.Circle(MIDDLE, MIDDLE, 256))
        list(world.poll_until_settled())
        begun = time.perf_counter()
        while (elapsed_s := time.perf_counter() - begun) < KEPT_UP_S:
            for _ in range(200):
                world.changes.write_samples("height", place(SIDE_M), place(SIDE_M), _DAB)
            count += 200
            list(world.poll())
            if elapsed_s > len(memory):
                memory.append(family_bytes())
        world.changes.flush()
        rate = count / (time.perf_counter() - begun)
    with closing(sqlite3.connect(scratch / "bare.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE edits (sx, sz, data)")
        begun = time.perf_counter()
        for _ in range(200):
            with database:
                rows = [(place(SIDE_M), place(SIDE_M), _DAB.tobytes()) for _ in range(2000)]
                database.executemany("INSERT INTO edits VALUES (?, ?, ?)", rows)
        bare = 400_000 / (time.perf_counter() - begun)
    yield Row("Small edits a second, for a minute", f"{rate:,.0f}", "10,000", rate / 10_000, at_least=1)
    yield Row("The same", f"{rate:,.0f}", f"bare SQLite, appending 2,000 to a commit: {bare:,.0f}", rate / bare)
    early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
    yield Row("Its memory in the second half", f"{late / 1e6:.0f} MB", f"the first: {early / 1e6:.0f} MB", late / early)


def _frames(pack: Path, scratch: Path) -> Row:
    """The strokes fall inside the window, so each comes back as events."""
    place = random.Random(1).randrange

    def median_s(strokes_a_frame: int) -> float:
        calls_s = []

        def step(*_: float) -> None:
            begun = time.perf_counter()
            for _ in range(strokes_a_frame):
                x, z = place(MIDDLE - 180, MIDDLE + 150), place(MIDDLE - 180, MIDDLE + 150)
                world.changes.write_samples("height", x, z, _BRUSH * place(999))
            calls_s.append(time.perf_counter() - begun)
            list(world.poll())

        frames = game.USUAL.play(step, 5)
        list(world.poll_until_settled())
        time.sleep(1.5)  # The save's own work must not fall on the next flight.
        return statistics.median(np.subtract(frames, calls_s))

    with streamer.open(pack, save=scratch / "painted") as world:
        world.add_window(streamer.Circle(MIDDLE, MIDDLE, 256))
        list(world.poll_until_settled())
        busy, calm = zip(*((median_s(17), median_s(0)) for _ in range(5)), strict=True)
    ours, beside = duration(statistics.median(busy)), f"no strokes: {duration(statistics.median(calm))}"
    ratio = statistics.median(np.divide(busy, calm))
    return Row("Median frame at 1,000 strokes a second, less the calls", ours, beside, ratio, 1.15)


def _large_save(pack: Path, scratch: Path) -> Iterator[Row]:
    """Of ten changes, eight are to ground, one adds a node and one is the game's own. They lie evenly over 10 km."""
    place = random.Random(1).randrange
    with streamer.open(pack, save=scratch / "large") as world:
        for number in range(MILLION // 10):
            for _ in range(8):
                world.changes.write_samples("height", place(10_000), place(10_000), _DAB)
            world.changes.add_node("objects", {"Name": f"wall {number}", "Position": [place(10_000), 0, place(10_000)]})
            world.changes.put(f"chest {number}", [number])
    ready, change = ({name: [] for name in ("large", "empty")} for _ in range(2))
    for number, name in enumerate(["large", "empty"] * 7):
        begun = time.perf_counter()
        with streamer.open(pack, save=scratch / name) as world:
            world.add_window(streamer.Circle(MIDDLE, MIDDLE, 256))
            list(world.poll_until_settled())
            ready[name].append(time.perf_counter() - begun)
            values = itertools.count(100 * number)

            def dig(world: streamer.World = world, values: Iterator[int] = values) -> None:
                world.changes.write_samples("height", MIDDLE, MIDDLE, [[next(values)]])
                assert list(world.poll_until_settled())
                world.changes.flush()

            change[name].append(race({"": dig}, 21)[""])
    first, empty = ready["large"].pop(0), statistics.median(ready["empty"])
    beside = f"an empty save: {duration(empty)}"
    yield Row(
        "Open to ready, straight after a million changes in one flood", duration(first), beside, first / empty, 1.5
    )
    for measure, times in (("Open to ready", ready), ("One change, delivered and flushed,", change)):
        large, empty = map(statistics.median, times.values())
        beside = f"an empty save: {duration(empty)}"
        yield Row(f"{measure} in a save of a million changes", duration(large), beside, large / empty, 1.5)


if __name__ == "__main__":
    paint(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
