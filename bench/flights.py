"""The flying game's frames, beside the same game with no streaming."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import streamer
from bench import city, game
from bench.measuring import Row, duration

ROUNDS, FRAMES = 2, 3 * game.LEG_FRAMES


def run(scratch: Path) -> Iterator[Row]:
    pack = city.build(scratch)
    with _served(scratch) as url:
        loaders = {
            "none": _no_streaming,
            "from disk": partial(_streaming, pack),
            "over HTTP": partial(_streaming, f"{url}/{pack.name}"),
        }
        frames: dict[str, list[float]] = {name: [] for name in loaders}
        for _ in range(ROUNDS):
            for name, loader in loaders.items():
                with loader() as step:
                    frames[name] += game.play(step, FRAMES)
    median = {name: statistics.median(times) for name, times in frames.items()}
    late = {name: 100 * sum(each > game.FRAME_S for each in times) / len(times) for name, times in frames.items()}
    for name in list(loaders)[1:]:
        beside = f"no streaming: {duration(median['none'])}"
        yield Row(f"Median frame, {name}", duration(median[name]), beside, median[name] / median["none"], 1.1)
        beside = f"no streaming: {late['none']:.1f}%"
        yield Row(f"Late frames, {name}, points more", f"{late[name]:.1f}%", beside, late[name] - late["none"], 1)


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "bench.server", str(folder), "0.04"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


@contextmanager
def _no_streaming() -> Iterator[game.Step]:
    yield lambda x, z: None


@contextmanager
def _streaming(source: Path | str) -> Iterator[game.Step]:
    shown, behind = {}, []

    def receive(events: Iterator[streamer.Event]) -> None:
        for event in events:
            match event:
                case streamer.ChunkLoaded() | streamer.NodeLoaded():
                    shown[event.key] = event
                case streamer.ChunkUnloaded() | streamer.NodeUnloaded():
                    del shown[event.key]
                case streamer.LoadFailed():
                    raise event.error

    def step(x: float, z: float) -> None:
        view.move_to(x, z)
        receive(world.poll())
        behind.append(streamer.ChunkKey("height", int(x // 32), int(z // 32)) not in shown)

    with tempfile.TemporaryDirectory() as cache, streamer.open(source, cache=cache) as world:
        view = world.add_window(streamer.Circle(*game.position(0), game.RADIUS))
        receive(world.poll_until_settled())
        yield step
    assert sum(behind) < len(behind) / 5, "smooth frames mean nothing if the ground does not come"
