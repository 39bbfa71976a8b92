"""Whether costs stay level in a larger world, and on a longer flight."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import streamer
from bench import city
from bench.measuring import Row, duration, family_bytes, race

SMALL_M, LARGE_M = 2048, 6656  # 10.6 times the area.


def run(scratch: Path) -> Iterator[Row]:
    packs = {side_m: city.build(scratch, side_m) for side_m in (SMALL_M, LARGE_M)}
    small, large = packs[SMALL_M], packs[LARGE_M]
    for worker in ("thread", "auto"):
        ready = race({pack.name: partial(fly, pack, 0, worker) for pack in (small, large)}, 9)
        (beside, ours), note = ready.values(), f', `worker="{worker}"`'
        measure = "A world ten times larger, "
        yield Row(
            f"{measure}time to ready{note}", duration(ours), f"the small one: {duration(beside)}", ours / beside, 1.3
        )
        yield _memory(f"{measure}memory{note}", "the small one", (large, 0, worker), (small, 0, worker))
        yield _memory(
            f"A flight of 30 km in 16 MiB, memory{note}", "3 km", (large, 30_000, worker), (large, 3000, worker)
        )
    tiny = city.build(scratch, 256, assets=20)
    ready = race({worker: partial(fly, tiny, 0, worker, 128) for worker in ("process", "thread")}, 9)
    child, thread = ready.values()
    measure = "From `open` to ready with a child, small world, seconds more"
    yield Row(measure, duration(child), f"a thread: {duration(thread)}", child - thread, 0.5)

    with streamer.open(packs[LARGE_M]) as world:
        idle = race({"": gc.collect}, 5)[""]
        world.add_window(streamer.Circle(LARGE_M / 2, LARGE_M / 2, 1600), channels=["objects"])
        shown = {event.key: event for event in world.poll_until_settled()}
        loaded = race({"": gc.collect}, 5)[""]
    yield Row(
        f"A full collection with {len(shown):,} nodes held", duration(loaded), f"none: {duration(idle)}", loaded / idle
    )


def fly(pack: Path, metres: float, worker: str, start: float = 1024, note: Callable[[], object] = lambda: None) -> None:
    """Back and forth across the world, always over new ground."""
    with streamer.open(pack, memory_limit_bytes=16 * 2**20, worker=worker) as world:
        view = world.add_window(streamer.Circle(start, start, 256))
        for along in range(0, int(metres) + 1, 50):
            row, x = divmod(along, 5000)
            view.move_to(start + (5000 - x if row % 2 else x), start + 800 * row)
            assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll_until_settled())
            note()


def _memory(measure: str, other: str, *flights: tuple[Path, int, str]) -> Row:
    commands = ([sys.executable, "-m", "bench.scale", *map(str, flight)] for flight in flights)
    ours, beside = (int(subprocess.check_output(command)) for command in commands)
    return Row(measure, f"{ours / 1e6:.0f} MB", f"{other}: {beside / 1e6:.0f} MB", ours / beside, 1.15)


if __name__ == "__main__":
    sizes = []
    fly(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3], note=lambda: sizes.append(family_bytes()))
    print(max(sizes))
