"""How soon an edit reaches a game that is watching."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import streamer
from bench import game
from bench.measuring import Row, duration, terrain


def run(scratch: Path) -> Iterator[Row]:
    waits = []
    with streamer.create(scratch, [streamer.Raster("height", "i2", border=2)]) as editor:
        editor.write_samples("height", 0, 0, terrain(1024))
        editor.commit()
        with streamer.open(scratch, watch=True) as world:
            world.add_window(streamer.Circle(512, 512, 256))
            list(world.poll_until_settled())
            for value in range(20):
                game.USUAL.play(lambda x, z: list(world.poll()), 0.16)
                editor.write_block("height", 130, 130, np.full((4, 4), value))
                editor.commit()
                begun = time.perf_counter()
                while world.sample("height", 521, 521) != value:
                    game.USUAL.play(lambda x, z: list(world.poll()), 0.001)
                waits.append(time.perf_counter() - begun)
    for name, wait_s in (("median", statistics.median(waits)), ("worst of 20", max(waits))):
        yield Row(f"From a commit to a watching 60 Hz game, {name}", duration(wait_s), "250 ms", wait_s / 0.25, 1)
