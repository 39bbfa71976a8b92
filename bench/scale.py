"""Whether costs stay level in a larger world, and on a longer flight."""

import gc
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import streamer
from bench import city
from bench.measuring import Row, duration, peak_bytes_of, race

SMALL_M, LARGE_M = 2048, 6656  # 10.6 times the area.


def run(scratch: Path) -> Iterator[Row]:
    packs = {side_m: city.build(scratch, side_m) for side_m in (SMALL_M, LARGE_M)}
    ready = race({side_m: partial(fly, pack, 0) for side_m, pack in packs.items()}, 9)
    beside = f"the small world: {duration(ready[SMALL_M])}"
    yield Row(
        "A world ten times larger, time to ready",
        duration(ready[LARGE_M]),
        beside,
        ready[LARGE_M] / ready[SMALL_M],
        1.3,
    )
    yield _memory(
        "A world ten times larger, process memory", "the small world", (packs[LARGE_M], 0), (packs[SMALL_M], 0)
    )
    yield _memory(
        "A flight of 30 km in 16 MiB, process memory", "3 km", (packs[LARGE_M], 30_000), (packs[LARGE_M], 3000)
    )

    with streamer.open(packs[LARGE_M]) as world:
        idle = race({"": gc.collect}, 5)[""]
        world.add_window(streamer.Circle(LARGE_M / 2, LARGE_M / 2, 1600), channels=["objects"])
        shown = {event.key: event for event in world.poll_until_settled()}
        loaded = race({"": gc.collect}, 5)[""]
    yield Row(
        f"A full collection with {len(shown):,} nodes held", duration(loaded), f"none: {duration(idle)}", loaded / idle
    )


def fly(pack: Path, metres: float) -> None:
    """Back and forth across the world, always over new ground."""
    with streamer.open(pack, memory_limit_bytes=16 * 2**20) as world:
        view = world.add_window(streamer.Circle(1024, 1024, 256))
        for along in range(0, int(metres) + 1, 50):
            row, x = divmod(along, 5000)
            view.move_to(1024 + (5000 - x if row % 2 else x), 1024 + 800 * row)
            assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll_until_settled())


def _memory(measure: str, other: str, *flights: tuple[Path, int]) -> Row:
    ours, beside = (peak_bytes_of(["-m", "bench.scale", *flight]) for flight in flights)
    return Row(measure, f"{ours / 1e6:.0f} MB", f"{other}: {beside / 1e6:.0f} MB", ours / beside, 1.15)


if __name__ == "__main__":
    fly(Path(sys.argv[1]), float(sys.argv[2]))
