"""What 100,000 instanced trees cost in memory, and in Python while the camera flies through them."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import streamer
from bench import game, screen
from bench.measuring import Row, duration
from streamer.tools.island import landscape, models

RADIUS_M, SPEED, FRAMES = 512, 50, 480
TREES_PER_M2 = 0.125


def run(scratch: Path) -> Iterator[Row]:
    low, high = np.array([[-600, -600], [600 + FRAMES * game.FRAME_S * SPEED, 600]])
    trees, rng = np.zeros(int(np.prod(high - low) * TREES_PER_M2), landscape.PLANT), np.random.default_rng(0)
    trees["x"], trees["z"] = rng.uniform(low, high, (len(trees), 2)).T
    trees["scale"], trees["kind"] = 1, rng.integers(2, size=len(trees))
    with streamer.create(scratch / "forest", [streamer.Records("trees", landscape.PLANT)]) as editor:
        editor.add_records("trees", trees["x"], trees["z"], trees)
    streamer.build(scratch / "forest", pack := scratch / "forest.pak")
    count, grown, python_s, drawing_s = screen.in_child(fly, pack)
    assert count >= 100_000
    each = grown / count
    yield Row("A forest: bytes of the game's process for each tree", f"{each:.0f} B", f"{count:,} trees", each, 200)
    yield Row(
        f"The same at {SPEED} m/s: ms a frame on decoders, poll and stage",
        duration(python_s),
        f"Panda3D's own frame, {screen.SIZE}, null driver: {duration(drawing_s)}",
        python_s * 1000,
        2,
    )


def fly(pack: str) -> tuple[int, int, float, float]:
    """The memory includes the driver's buffers. The time is the processor's, on all threads, less that for drawing."""
    from streamer.engines import panda3d

    base, files, decode = screen.opened(2 * RADIUS_M), models.catalogue(), panda3d.asset_decoders()[".glb"]
    kinds = [decode(streamer.AssetFile("tree.glb", files[name], None)) for name in landscape.PLANT_KINDS]
    shaders, stage = panda3d.Shaders(base.win), panda3d.Stage(base.render)
    assert shaders.supported

    def settle() -> tuple[int, int]:
        count = 0
        for event in world.poll_until_settled():
            stage.handle(event)
            count += len(event.chunk.data)
        for heading in range(0, 360, 45):
            base.camera.set_pos_hpr((0, 0, 12), (heading, 0, 0))
            base.graphics_engine.render_frame()
        gc.collect()
        return count, psutil.Process().memory_info().rss

    with streamer.open(pack, chunk_decoders={"trees": panda3d.forest_decoder(kinds, shaders=shaders)}) as world:
        view = world.add_window(streamer.Circle(0, 0, 40))  # What is paid once is paid here.
        few, before = settle()
        view.area = streamer.Circle(0, 0, RADIUS_M)
        count, after = settle()
        begun, drawing_s = time.process_time(), 0.0
        for frame in screen.paced(range(FRAMES)):
            base.camera.set_pos_hpr((x := frame * game.FRAME_S * SPEED, 0, 12), (-90, 0, 0))
            view.move_to(x, 0)
            for event in world.poll():
                stage.handle(event)
            drawing_s -= time.thread_time()
            base.graphics_engine.render_frame()
            drawing_s += time.thread_time()
        return few + count, after - before, (time.process_time() - begun - drawing_s) / FRAMES, drawing_s / FRAMES
