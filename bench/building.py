"""What levels add to a 4 km world's pack, and what one edit costs in a patch and in a rebuild."""

import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import streamer
from bench.measuring import Row, duration, race, terrain

SIDE_M = 4096
CORNER = SIDE_M // 8  # The worst block: four fields' borders hold it, and its first sample is in every level.


def run(scratch: Path) -> Iterator[Row]:
    folder, old, new, bare = (scratch / name for name in ("world", "old.pak", "new.pak", "bare.pak"))
    with streamer.create(folder, [streamer.Raster("height", "i2", border=2)]) as editor:
        editor.write_samples("height", 0, 0, terrain(SIDE_M))
    streamer.build(folder, old)
    streamer.build(folder, bare, levels=False)
    ours, beside = old.stat().st_size, bare.stat().st_size
    yield Row("A 4 km world with levels", f"{ours / 1e6:.1f} MB", f"without: {beside / 1e6:.1f} MB", ours / beside, 1.5)

    values, cleans = itertools.count(99), (scratch / f"clean {number}.pak" for number in itertools.count())

    def edit() -> None:
        with streamer.edit(folder) as editor:
            editor.write_block("height", CORNER, CORNER, np.full((4, 4), next(values)))

    edit()
    streamer.build(folder, new)
    command = [sys.executable, "-m", "streamer", "pack", "diff", old, new, patch := scratch / "update.patch"]
    subprocess.run(command, check=True, capture_output=True)
    size_bytes = patch.stat().st_size
    yield Row("Patch for one block of it, with levels", f"{size_bytes / 1000:.1f} kB", "100 kB", size_bytes / 1e5, 1)

    rounds = []
    for _ in range(5):
        edit()
        clean = next(cleans)
        runners = {"again": new, "clean": clean}
        rounds.append(race({name: lambda to=to: streamer.build(folder, to) for name, to in runners.items()}, 1))
        assert new.read_bytes() == clean.read_bytes()
    again, whole = (float(np.median([each[name] for each in rounds])) for name in ("again", "clean"))
    yield Row(
        "Building it again after that edit", duration(again), f"a clean build: {duration(whole)}", again / whole, 0.2
    )
