"""Opening a built map and reading 1024×1024 samples, and its size, beside other stores."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import streamer
from bench import peers
from bench.measuring import Row, duration, race, terrain

SIDE = 1024
CHUNK_SIDES = 32, 128, 256, 1024


def run(scratch: Path) -> Iterator[Row]:
    samples = terrain(SIDE)
    with streamer.create(scratch / "world", [streamer.Raster("height", "i2")]) as editor:
        editor.write_samples("height", 0, 0, samples)
    streamer.build(scratch / "world", scratch / "world.pak")

    def ours() -> np.ndarray:
        with streamer.open_map(scratch / "world.pak") as opened:
            return opened.read_samples("height", 0, 0, SIDE, SIDE)

    readers, sizes = {"ours": ours, "map": peers.memory_map(scratch, samples)}, {}
    for name, store in peers.STORES.items():
        for side in CHUNK_SIDES:
            (folder := scratch / f"{name} {side}").mkdir()
            readers[name, side] = store(folder, samples, side)
            sizes[name, side] = sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())
    assert all(np.array_equal(read(), samples) for read in readers.values())
    times = race(readers, 61)

    def speed(measure: str, label: str, key: object, target: float | None = None) -> Row:
        beside = f"{label}: {duration(times[key])}"
        return Row(measure, duration(times["ours"]), beside, times[key] / times["ours"], at_least=target)

    for name in peers.STORES:
        yield speed("Open and read 1024×1024, times faster", f"{name}, 32×32", (name, 32), 1.25)
    for name in peers.STORES:
        side = min(CHUNK_SIDES, key=lambda side: times[name, side])
        yield speed("The same, at the peer's best chunk size", f"{name}, {side}×{side}", (name, side))
    yield speed("The same, at the limit", "a raw memory-mapped copy", "map")
    streamer.build(scratch / "world", scratch / "bare.pak", levels=False)
    size_bytes = (scratch / "bare.pak").stat().st_size
    for measure, sides, target in (
        ("Bytes on disk, without levels", [32], 0.75),
        ("The same, at any chunk size", CHUNK_SIDES, None),
    ):
        name, side = min((key for key in sizes if key[1] in sides), key=sizes.get)
        beside = f"the smallest, {name}, {side}×{side}: {sizes[name, side] / 1000:,.0f} kB"
        yield Row(measure, f"{size_bytes / 1000:,.0f} kB", beside, size_bytes / sizes[name, side], target)
