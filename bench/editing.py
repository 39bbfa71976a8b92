"""What a commit costs as the world and its history grow, and how large a much-edited field gets."""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import streamer
from bench.measuring import Row, duration, race, terrain

FIELD_SAMPLES = 256
REWRITES = 10_000


def run(scratch: Path) -> Iterator[Row]:
    yield from _commits(scratch)
    yield from _rewrites(scratch / "many", blocks=256)
    yield from _rewrites(scratch / "few", blocks=2)


def _commits(scratch: Path) -> Iterator[Row]:
    with _world(scratch / "small", rows=1) as small, _world(scratch / "large", rows=10) as large:
        times = race({"small": _one_block(small), "large": _one_block(large)}, 300)
        ours, beside = duration(times["large"]), f"10 fields: {duration(times['small'])}"
        yield Row("Commit one block among 100 fields", ours, beside, times["large"] / times["small"], at_most=1.2)

        for commit in itertools.repeat(_one_block(small), 2700):
            commit()
        with _world(scratch / "young", rows=1) as young:
            times = race({"young": _one_block(young), "old": _one_block(small)}, 300)
        ours, beside = duration(times["old"]), f"a new world: {duration(times['young'])}"
        yield Row("Commit one block after 3,000 steps", ours, beside, times["old"] / times["young"], at_most=1.2)


def _world(folder: Path, rows: int) -> streamer.Editor:
    editor = streamer.create(folder, [streamer.Raster("height", "i2")])
    editor.write_samples("height", 0, 0, terrain(10 * FIELD_SAMPLES)[: rows * FIELD_SAMPLES])
    editor.commit()
    return editor


def _one_block(editor: streamer.Editor) -> Callable[[], None]:
    heights = itertools.count()

    def commit() -> None:
        editor.write_block("height", 5, 5, np.full((4, 4), next(heights)))
        editor.commit()

    return commit


def _rewrites(folder: Path, blocks: int) -> Iterator[Row]:
    """Noise, so that the live bytes are the blocks' own. At the end every block shrinks."""
    rng, live = random.Random(0), {}
    growing = [(rng.randrange(blocks), rng.randrange(2000, 40_000)) for _ in range(REWRITES - blocks)]
    worst = (0.0, 0, 0)
    with streamer.create(folder, [streamer.Records("bytes", "u1")]) as editor:
        for number, size_bytes in [*growing, *[(number, 2000) for number in range(blocks)]]:
            editor.write_block("bytes", number % 64, number // 64 * 8, rng.randbytes(size_bytes))
            editor.commit()
            live[number] = size_bytes
            file_bytes, live_bytes = (folder / "fields" / "0_0.field").stat().st_size, sum(live.values())
            worst = max(worst, (file_bytes / live_bytes, file_bytes, live_bytes))
    ratio, file_bytes, live_bytes = worst
    measure = f"A field at its loosest in {REWRITES:,} rewrites of {blocks} blocks"
    yield Row(measure, f"{file_bytes / 1000:,.1f} kB", f"live: {live_bytes / 1000:,.1f} kB", ratio, at_most=2)
