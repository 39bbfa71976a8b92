"""A Panda3D game over the demo's world, with the adapter's own decoders for ground, water, forests and models.

Beside it is the same flight with the clock stopped for loading and events, so both draw the same scene graph.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import streamer
from bench import game, screen
from bench.measuring import Row, duration
from streamer.tools import island
from streamer.tools.island import landscape, models

ROUNDS, FRAMES, SPEEDS = 3, 200, (50, 250)
VIEW_M, DETAIL_M, HEIGHT_M, WORK_S = 12_000, 512, 40, 0.0045
START_X, Z = -700, 300
TRIANGLES = 100_000


def run(scratch: Path) -> Iterator[Row]:
    island.generate(folder := scratch / "island", lambda share, note: None)
    tube = models.Part((1, 1, 1), (0, 0, 0), 10, (5, 5), sides=TRIANGLES // 4)
    (folder / "models/large.glb").write_bytes(models._glb([tube]))
    streamer.build(folder, pack := scratch / "island.pak")
    steps = round(WORK_S * game.steps_a_second(game.draw))
    for speed in SPEEDS:
        flights = [[screen.in_child(fly, pack, speed, steps, is_free) for is_free in (0, 1)] for _ in range(ROUNDS)]
        name = f"Panda3D game, {screen.SIZE}, {VIEW_M // 1000} km view, {speed} m/s, null driver"
        # The median of the rounds, so that one busy moment on the machine does not decide it.
        ours, free = np.median(np.median(flights, axis=2), axis=0)
        yield Row(f"{name}: median frame", duration(ours), f"no streaming: {duration(free)}", ours / free, 1.15)
        ours, free = np.median(np.percentile(flights, 99, axis=2), axis=0)
        beside = f"no streaming: {duration(free)}"
        yield Row(f"{name}: 99th-percentile frame, ms more", duration(ours), beside, (ours - free) * 1000, 3)
    loads = [screen.in_child(load_a_large_model, pack, steps) for _ in range(ROUNDS)]
    late = [sum(each > game.FRAME_S for each in times) for times in loads]
    yield Row(
        f"Late frames while a model of {TRIANGLES:,} triangles loads and shows, {screen.SIZE}, null driver",
        f"{np.median(late):g} of {np.median(list(map(len, loads))):g}",
        f"the worst frame: {duration(np.median(list(map(max, loads))))}",
        np.median(late),
        0,
    )


def ground_colours(x: np.ndarray, y: np.ndarray, z: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.array([(0.9, 0.8, 0.6), (0.4, 0.6, 0.3), (0.5, 0.5, 0.5)])[
        np.where(y < 2, 0, np.where(slope < 0.8, 1, 2))
    ]


def fly(pack: str, speed: float, steps: int, is_free: bool) -> list[float]:
    from streamer.engines import panda3d

    base, trees = screen.opened(VIEW_M), {}
    panda3d.split_depth(base.cam)
    shaders, stage = panda3d.Shaders(base.win), panda3d.Stage(base.render)
    assert shaders.supported
    shaders.follow(DETAIL_M, HEIGHT_M)
    decoders = {
        "height": panda3d.terrain_decoder(ground_colours, shaders=shaders),
        "water": panda3d.terrain_decoder((0.1, 0.45, 0.65, 0.8), shaders=shaders),
        "plants": panda3d.forest_decoder(trees, shaders=shaders),
    }
    with streamer.open(pack, chunk_decoders=decoders, asset_decoders=panda3d.asset_decoders()) as world:
        holds = {world.hold_asset(f"models/{name}.glb") for name in landscape.PLANT_KINDS}
        loaded = {event.key.path: event.value for event in world.poll_until_settled()}
        trees.update(enumerate(loaded[f"models/{name}.glb"] for name in landscape.PLANT_KINDS))
        ahead_s = 0 if is_free else 1  # Reading ahead would go on while the clock runs.
        views = [
            world.add_window(streamer.Circle(START_X, Z, radius), channels=names, detail=DETAIL_M, read_ahead_s=ahead_s)
            for radius, names in ((VIEW_M, ["height", "water", "objects"]), (4 * DETAIL_M, ["plants"]))
        ]
        times, blank = [], 0
        for frame in screen.paced(range(-10, FRAMES)):
            x = START_X + max(frame, 0) * game.FRAME_S * speed
            base.camera.set_pos_hpr((x, Z, 20 + HEIGHT_M), (-90, -5, 0))
            begun = time.perf_counter()
            for view in views:
                view.move_to(x, Z, height=HEIGHT_M)
            is_stopped = is_free or frame < 0
            for event in world.poll_until_settled() if is_stopped else world.poll():
                assert not isinstance(event, streamer.LoadFailed), event.error
                stage.handle(event)
            begun = time.perf_counter() if is_stopped else begun
            game.draw(steps)
            base.graphics_engine.render_frame()
            times.append(time.perf_counter() - begun)
            blank += math.isnan(world.sample("height", x + 100, Z, max_level=0))
    assert holds and blank < FRAMES / 5, "smooth frames mean nothing if the ground does not come"
    return times[-FRAMES:]


def load_a_large_model(pack: str, steps: int) -> list[float]:
    """Each frame from asking for it until it has been drawn ten times. That includes starting a process for it."""
    from streamer.engines import panda3d

    base, times, drawn = screen.opened(VIEW_M), [], 0
    base.camera.set_y(-40)
    with streamer.open(pack, asset_decoders=panda3d.asset_decoders()) as world:
        for frame in screen.paced(range(10_000)):
            begun = time.perf_counter()
            if not frame:
                world.hold_asset("models/large.glb")
            for event in world.poll():
                event.value.instance_to(base.render)
                drawn = 1
            game.draw(steps)
            base.graphics_engine.render_frame()
            times.append(time.perf_counter() - begun)
            if (drawn := drawn and drawn + 1) > 10:
                return times
    raise TimeoutError("the model did not come")
