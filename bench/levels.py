"""What a far horizon costs: in chunks, time and memory, and cold over HTTP at 40 ms of latency."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import streamer
from bench.measuring import Row, duration, race, terrain
from bench.server import Host

HORIZON_M, DETAIL_M, SIDE_M = 50_000, 128, 4096
EYE = 1900, 2300


def hills(region: streamer.Region, step: int = 1) -> np.ndarray:
    x, z = region.sx + np.arange(region.width) * step, region.sz + np.arange(region.depth)[:, None] * step
    return (600 + sum(wave / 20 * np.sin(x / wave) * np.cos(z / wave) for wave in (40, 700, 6000))).astype("i2")


def run(scratch: Path) -> Iterator[Row]:
    streamer.create(bare := scratch / "bare", [streamer.Raster("height", "i2", border=2)]).close()
    yield from _horizons(bare)
    with streamer.create(scratch / "world", [streamer.Raster("height", "i2", border=2)]) as editor:
        editor.write_samples("height", 0, 0, terrain(SIDE_M))
    streamer.build(scratch / "world", pack := scratch / "world.pak")
    yield from _over_http(pack)


def _horizons(folder: Path) -> Iterator[Row]:
    found = {}

    def load(radius: float) -> None:
        with streamer.open(folder, generators={"height": hills}, worker="thread") as world:
            world.add_window(streamer.Circle(*EYE, radius), detail=DETAIL_M)
            kinds = [type(event) for event in world.poll_until_settled()]
            loads, unloads = kinds.count(streamer.ChunkLoaded), kinds.count(streamer.ChunkUnloaded)
            assert loads + unloads == len(kinds)
            found[radius] = loads - unloads, loads, world.stats().bytes_held

    seconds = race({radius: partial(load, radius) for radius in (HORIZON_M, 10 * HORIZON_M)}, 9)
    (count, loads, near_bytes), (_, _, far_bytes) = found[HORIZON_M], found[10 * HORIZON_M]
    yield Row("Chunks for a 50 km horizon at 1 m", f"{count} ({loads} loads on the way)", "1,100", count / 1100, 1)
    near, far = seconds[HORIZON_M], seconds[10 * HORIZON_M]
    yield Row("A 500 km horizon, time to ready", duration(far), f"50 km: {duration(near)}", far / near, 1.5)
    beside = f"50 km: {near_bytes / 1e6:.2f} MB"
    yield Row("A 500 km horizon, bytes held", f"{far_bytes / 1e6:.2f} MB", beside, far_bytes / near_bytes, 1.5)


def _over_http(pack: Path) -> Iterator[Row]:
    with Host(pack.parent, 0.04).running() as host:
        with streamer.open(f"{host.url}/{pack.name}", cache=pack.parent / "cache") as world:
            opening, host.visits = host.visits, []
            view = world.add_window(streamer.Circle(*EYE, HORIZON_M), detail=DETAIL_M)
            while not view.covered:
                assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll())
                time.sleep(1 / 120)
            trips = host.round_trips()
            assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll_until_settled())
        visits, pack_bytes = opening + host.visits, pack.stat().st_size
    yield Row("A cold horizon over HTTP, round trips to `covered`", str(trips), "12", trips / 12, 1)
    yield Row("The same, requests from `open` to ready", str(len(visits)), "80", len(visits) / 80, 1)
    sent = sum(visit.sent_bytes for visit in visits)
    yield Row("The same, bytes", f"{sent / 1e6:.2f} MB", f"the pack: {pack_bytes / 1e6:.1f} MB", sent / pack_bytes, 0.2)
