"""Ten minutes of flying, teleporting and digging at 60 Hz, to see that memory levels off."""

import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import streamer
from bench import city, game
from bench.measuring import Row, family_bytes

MINUTES = 10


def run(scratch: Path) -> Iterator[Row]:
    command = [sys.executable, "-m", "bench.soak", city.build(scratch), scratch / "save"]
    peaks = [int(line) / 1e6 for line in subprocess.check_output(command).split()]
    ours, half = f"by minute: {', '.join(f'{each:.0f}' for each in peaks)} MB", peaks[MINUTES // 2 - 1]
    yield Row("Memory after ten minutes with edits", ours, f"after five: {half:.0f} MB", peaks[-1] / half, 1.05)


def soak(pack: Path, save: Path) -> Iterator[int]:
    """The most memory in each minute. There is a stroke in every other frame, and a node is moved in every tenth."""
    rng, shown = random.Random(1), {}

    def step(x: float, z: float) -> None:
        view.move_to(x, z)
        if rng.random() < 0.5:
            sx, sz = (int(each + rng.uniform(-100, 100)) for each in (x, z))
            world.changes.write_samples("height", sx, sz, np.full((9, 9), rng.randrange(999)))
        if rng.random() < 0.1:
            world.changes.move_node(streamer.NodeKey("objects", f"node {rng.randrange(300)}"), (x, 0, z))
        for event in world.poll():
            assert not isinstance(event, streamer.LoadFailed), event.error
            if shown.pop(event.key, None) is None:
                shown[event.key] = event

    with streamer.open(pack, save=save, memory_limit_bytes=32 * 2**20) as world:
        view = world.add_window(streamer.Circle(*game.position(0), game.RADIUS))
        for _ in range(MINUTES):
            sizes = []
            for _ in range(3):
                game.IDLE.play(step, 4 * game.LEG_S)
                sizes.append(family_bytes())
            yield max(sizes)


if __name__ == "__main__":
    for peak in soak(Path(sys.argv[1]), Path(sys.argv[2])):
        print(peak, flush=True)
