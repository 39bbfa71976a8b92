"""A server's tick with hundreds of moving windows, beside the first release, which could not track them."""

import math
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import streamer
from bench import city
from bench.measuring import Row, duration, family_seconds

RELEASE, ROUNDS, TICKS = "6f9c7a0", 3, 240
SIDE_M = 6656


def run(scratch: Path) -> Iterator[Row]:
    pack, root = city.build(scratch, SIDE_M), Path(__file__).parents[1]
    (release := scratch / "release").mkdir()
    archive = subprocess.run(["git", "archive", RELEASE, "streamer"], cwd=root, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)

    def tick_s(folder: Path, count: int, *worker: str) -> float:
        command = [sys.executable, "-m", "bench.players", pack, str(count), *worker]
        return float(subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(root)}))

    rounds = [(tick_s(root, 500), tick_s(root, 500, "thread"), tick_s(release, 500)) for _ in range(ROUNDS)]
    ours, on_thread, before = map(statistics.median, zip(*rounds, strict=True))
    beside = f"release {RELEASE}, untracked: {duration(before)}"
    yield Row("Processor time of a tick, 500 tracked windows", duration(ours), beside, ours / before, 0.25)
    yield Row('The same with `worker="thread"`', duration(on_thread), beside, on_thread / before)
    each, beside = tick_s(root, 5000) / 5000, f"of 500: {duration(ours / 500)}"
    yield Row("Processor time for each of 5,000", duration(each), beside, each / (ours / 500), 1.3)


def serve(pack: Path, count: int, **options: str) -> float:
    """Of all threads and children for one tick, in which each player goes half a metre and all is settled."""
    rng, is_tracked = random.Random(0), hasattr(streamer.Window, "poll")
    players = [
        (rng.uniform(200, SIDE_M - 200), rng.uniform(200, SIDE_M - 200), rng.uniform(0, 7)) for _ in range(count)
    ]
    with streamer.open(pack, memory_limit_bytes=4 * 2**30, **options) as world:
        tracking = {"track": True} if is_tracked else {}
        views = [world.add_window(streamer.Circle(x, z, 64), **tracking) for x, z, _ in players]
        for tick in range(-1, TICKS):
            if tick == 0:
                begun = family_seconds()
            for view, (x, z, heading) in zip(views, players, strict=True):
                view.move_to(x + tick / 2 * math.cos(heading), z + tick / 2 * math.sin(heading))
            list(world.poll_until_settled())
            for view in views if is_tracked else ():
                list(view.poll())
        assert all(view.ready and not view.failures for view in views)
        return (family_seconds() - begun) / TICKS


if __name__ == "__main__":
    print(serve(Path(sys.argv[1]), int(sys.argv[2]), **dict(zip(["worker"], sys.argv[3:], strict=False))))
