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
from bench import city, game, loaders
from bench.measuring import Row, duration

ROUNDS, FRAMES = 2, 3 * game.LEG_FRAMES


def run(scratch: Path) -> Iterator[Row]:
    pack = city.build(scratch)
    loaders.write_city(scratch / "city.db")
    with _served(scratch) as url:
        ways = {
            "none": _no_streaming,
            "from disk": partial(_streaming, pack),
            "over HTTP": partial(_streaming, f"{url}/{pack.name}"),
            "by a blocking loader": partial(loaders.by_hand, scratch / "city.db", pooled=False),
            "by a thread pool": partial(loaders.by_hand, scratch / "city.db", pooled=True),
        }
        frames: dict[str, list[float]] = {name: [] for name in ways}
        grounded: dict[str, list[bool]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, way in ways.items():
                with way() as step:
                    frames[name] += game.play(lambda x, z, log=grounded[name]: log.append(step(x, z)), FRAMES)
    median = {name: statistics.median(times) for name, times in frames.items()}
    late = {name: 100 * sum(each > game.FRAME_S for each in times) / len(times) for name, times in frames.items()}
    for name in list(ways)[1:]:
        is_ours = not name.startswith("by")
        yield Row(
            f"Median frame, {name}",
            duration(median[name]),
            f"no streaming: {duration(median['none'])}",
            median[name] / median["none"],
            1.1 if is_ours else None,
            samples=(name, frames[name]),
        )
        missing = 100 * grounded[name].count(False) / len(grounded[name])
        yield Row(
            f"Late frames, {name}, points more",
            f"{late[name]:.1f}% (worst {duration(max(frames[name]))}; no ground in {missing:.1f}%)",
            f"no streaming: {late['none']:.1f}%",
            late[name] - late["none"],
            1 if is_ours else None,
            samples=("no streaming", frames["none"]) if name == "by a thread pool" else None,
        )


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "bench.server", str(folder), "0.04"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


@contextmanager
def _no_streaming() -> Iterator[game.Step]:
    yield lambda x, z: True


@contextmanager
def _streaming(source: Path | str) -> Iterator[game.Step]:
    shown = {}

    def receive(events: Iterator[streamer.Event]) -> None:
        for event in events:
            match event:
                case streamer.ChunkLoaded() | streamer.NodeLoaded():
                    shown[event.key] = event
                case streamer.ChunkUnloaded() | streamer.NodeUnloaded():
                    del shown[event.key]
                case streamer.LoadFailed():
                    raise event.error

    def step(x: float, z: float) -> bool:
        view.move_to(x, z)
        receive(world.poll())
        return streamer.ChunkKey("height", int(x // 32), int(z // 32)) in shown

    with tempfile.TemporaryDirectory() as cache, streamer.open(source, cache=cache) as world:
        view = world.add_window(streamer.Circle(*game.position(0), game.RADIUS))
        receive(world.poll_until_settled())
        yield step
