"""The flying games' frames, beside the same games with no streaming, and with the least that streaming could cost."""

import importlib.util
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

import streamer
from bench import city, game, levels, loaders
from bench.measuring import SHARED, Row, duration

ROUNDS, BUDGET_S = 3, 0.002
_HORIZON, _COARSE = "a 50 km horizon", "coarse"
_FLOOR = SHARED / "design/floor.py"

Way = Callable[[], AbstractContextManager[game.Step]]


def run(scratch: Path) -> Iterator[Row]:
    pack = city.build(scratch)
    loaders.write_city(scratch / "city.db")
    yardsticks: dict[str, Way] = {"none": _no_streaming} | ({"floor": _floor} if _FLOOR.exists() else {})
    with _served(scratch) as url:
        extras = {
            "over HTTP": partial(_streaming, f"{url}/{pack.name}"),
            'worker="thread"': partial(_streaming, pack, worker="thread"),
            "a blocking loader": partial(loaders.by_hand, scratch / "city.db", pooled=False),
            "a thread pool": partial(loaders.by_hand, scratch / "city.db", pooled=True),
        }
        for loop in game.LOOPS:
            ways = yardsticks | {"from disk": partial(_streaming, pack), _HORIZON: partial(_horizon, pack)}
            ways |= extras if loop is game.USUAL else {}
            yield from _frames(loop, ways)
    yield from _cost_of_an_event(pack)
    yield from _teleports(pack)


def _frames(loop: game.Loop, ways: dict[str, Way]) -> Iterator[Row]:
    """A ratio is the median over rounds, in each of which all ways fly once, since the machine's speed drifts."""
    rounds: dict[str, list[list[float]]] = defaultdict(list)
    grounded: dict[str, list[object]] = defaultdict(list)
    for number in range(ROUNDS):
        for name, way in random.Random(number).sample(list(ways.items()), len(ways)):
            with way() as step:
                rounds[name].append(loop.play(lambda x, z, log=grounded[name]: log.append(step(x, z)), 2 * game.LEG_S))
    frames = {name: [each for times in flights for each in times] for name, flights in rounds.items()}
    medians = {name: list(map(statistics.median, flights)) for name, flights in rounds.items()}
    ratio = {
        name: statistics.median(a / b for a, b in zip(each, medians["none"], strict=True))
        for name, each in medians.items()
    }
    late = {name: 100 * sum(each > loop.frame_s for each in times) / len(times) for name, times in frames.items()}
    least = "floor" if "floor" in ways else "none"
    for name in [name for name in ways if name not in ("none", "floor")]:
        has_target, label = name in ("from disk", "over HTTP", _HORIZON), f"{loop.name}, {name}"
        beside = f"no streaming: {duration(statistics.median(frames['none']))}"
        yield Row(
            f"Median frame, {label}",
            duration(statistics.median(frames[name])),
            beside + (f"; the floor: {ratio['floor']:.2f}×" if "floor" in ways else ""),
            ratio[name],
            round(max(1.1, ratio[least] + 0.05), 2) if has_target else None,
            samples={name: frames[name], "no streaming": frames["none"]} if loop is game.USUAL else None,
        )
        yield Row(
            f"Late frames, {label}, points more",
            f"{late[name]:.1f}% (worst {duration(max(frames[name]))})",
            f"{'the floor' if least == 'floor' else 'no streaming'}: {late[least]:.1f}%",
            late[name] - late[least],
            1 if has_target else None,
        )
        if name == _HORIZON:
            coarse = 100 * grounded[name].count(_COARSE) / len(grounded[name])
            yield Row(f"Frames with only coarse ground underfoot, {label}, %", f"{coarse:.1f}%", "", coarse)
        missing = 100 * grounded[name].count(False) / len(grounded[name])
        allowed = {"from disk": 5, _HORIZON: 5, "over HTTP": 25}.get(name)
        yield Row(f"Frames with no ground, {label}, %", f"{missing:.1f}%", "", missing, allowed)


def _cost_of_an_event(pack: Path) -> Iterator[Row]:
    """With no work and no handler, once the first window has loaded and things unload too."""

    def cost_s(way: Way) -> float:
        with way() as step:
            game.IDLE.play(step, 3)
            events, begun = [], time.process_time()
            game.IDLE.play(lambda x, z: events.append(step(x, z)), 4)
            return (time.process_time() - begun) / sum(events)

    @contextmanager
    def ours() -> Iterator[game.Step]:
        with streamer.open(pack) as world:
            view, begun = world.add_window(streamer.Circle(*game.position(0), game.RADIUS)), time.perf_counter()

            def step(x: float, z: float) -> int:
                metres = (time.perf_counter() - begun) * game.SPEED
                view.move_to(600 + metres * math.cos(0.5), 600 + metres * math.sin(0.5))
                return sum(1 for _ in world.poll())

            yield step

    @contextmanager
    def floor() -> Iterator[game.Step]:
        with _started_floor() as started:
            yield lambda x, z: sum(1 for _ in started.poll())

    if _FLOOR.exists():
        costs, floors = zip(*((cost_s(ours), cost_s(floor)) for _ in range(5)), strict=True)
        cost, least = statistics.median(costs), statistics.median(floors)
        yield Row(
            "Processor time in the game's process, an event",
            duration(cost),
            f"the floor: {duration(least)}",
            cost / least,
            2,
        )


def _teleports(pack: Path) -> Iterator[Row]:
    """The game stands still until it is ready. The budget alone needs a frame for each 2 ms that the events take."""

    def teleport(x: float, z: float) -> tuple[int, int, float]:
        polls, grounded = [], []

        def step(*_: float) -> None:
            is_waiting, begun = not (polls and view.ready), time.perf_counter()
            view.move_to(x, z)
            _receive(world.poll(BUDGET_S * 1000), shown)
            polls.extend([time.perf_counter() - begun] * is_waiting)
            grounded.append(_underfoot(x, z) in shown)

        game.USUAL.play(step, 2.5)
        assert view.ready
        return grounded.index(True), len(polls), sum(polls) / BUDGET_S

    results = []
    for _ in range(3):
        with streamer.open(pack) as world:
            view, shown = world.add_window(streamer.Circle(600, 600, game.RADIUS)), {}
            _receive(world.poll_until_settled(), shown)
            results += [teleport(2600, 2600), teleport(600, 2600), teleport(2600, 600)]
    to_ground, to_ready, needed = zip(*results, strict=True)
    ready, budget = statistics.median(to_ready), statistics.median(needed)
    yield Row("Teleport to ready, frames", f"{ready:.0f}", f"the budget alone: {budget:.1f}", ready / budget, 1.5)
    yield Row(
        "Teleport to ground, frames",
        f"worst of {len(to_ground)}: {max(to_ground)}",
        "",
        statistics.median(to_ground),
        3,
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
def _started_floor() -> Iterator[object]:
    spec = importlib.util.spec_from_file_location("floor", _FLOOR)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with closing(module.Floor()) as floor:
        while not sum(1 for _ in floor.poll()):
            time.sleep(game.FRAME_S)
        yield floor


@contextmanager
def _floor() -> Iterator[game.Step]:
    """It is warmed until it unloads too."""
    shown = {}

    def step(x: float, z: float) -> bool:
        for event in floor.poll():
            if shown.pop(event.key, None) is None:
                shown[event.key] = event
        return True

    with _started_floor() as floor:
        game.IDLE.play(step, 2.5)
        yield step


@contextmanager
def _streaming(source: Path | str, **settings: str) -> Iterator[game.Step]:
    """From cold: the first frame follows `open`."""
    shown = {}

    def step(x: float, z: float) -> bool:
        view.move_to(x, z)
        _receive(world.poll(BUDGET_S * 1000), shown)
        return _underfoot(x, z) in shown

    with tempfile.TemporaryDirectory() as cache, streamer.open(source, cache=cache, **settings) as world:
        view = world.add_window(streamer.Circle(*game.position(0), game.RADIUS))
        yield step


@contextmanager
def _horizon(pack: Path) -> Iterator[game.Step]:
    """The same city, in generated hills."""
    shown = {}

    def step(x: float, z: float) -> object:
        view.move_to(x, z)
        _receive(world.poll(BUDGET_S * 1000), shown)
        return _underfoot(x, z) in shown or (_COARSE if math.isfinite(world.sample("height", x, z)) else False)

    with streamer.open(pack, generators={"height": streamer.offload(levels.hills)}) as world:
        view = world.add_window(streamer.Circle(*game.position(0), levels.HORIZON_M), detail=levels.DETAIL_M)
        yield step


def _receive(events: Iterator[streamer.Event], shown: dict) -> None:
    for event in events:
        match event:
            case streamer.ChunkLoaded() | streamer.NodeLoaded():
                shown[event.key] = event
            case streamer.ChunkUnloaded() | streamer.NodeUnloaded():
                del shown[event.key]
            case streamer.LoadFailed():
                raise event.error


def _underfoot(x: float, z: float) -> streamer.ChunkKey:
    return streamer.ChunkKey("height", int(x // 32), int(z // 32))
