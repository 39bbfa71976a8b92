"""The Panda3D game at twice its top speed, beside the same flight with the clock stopped for loading and events.

Both have the same scene graph and draw the same pictures, tiny and in software so that no graphics card is needed.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from panda3d import core

import streamer
from bench.game import FRAME_S
from bench.measuring import Row, duration
from scenes import lamplighter
from streamer.tools import island

ROUNDS, FRAMES, SPEED = 3, 600, 2 * lamplighter.Game.speed_m_per_s
START_X, Z = -600, 300
_SETTINGS = """
load-display p3tinydisplay
window-type offscreen
win-size 64 36
audio-library-name null
print-pipe-types false
notify-level fatal
"""


class _Flown(lamplighter.Game):
    handling_s = 0.0

    def receive(self) -> None:
        begun = time.perf_counter()
        super().receive()
        self.handling_s = time.perf_counter() - begun

    def settle(self) -> None:
        self.view.move_to(self.camera.get_x(), self.camera.get_y())
        for event in self.world.poll_until_settled():
            self.stage.handle(event)
        self.render.get_bounds()

    def held(self, key: str) -> bool:
        return False


def run(scratch: Path) -> Iterator[Row]:
    island.generate(scratch / "island", lambda share, note: None)
    streamer.build(scratch / "island", pack := scratch / "island.pak")
    core.load_prc_file_data("bench", _SETTINGS)
    flights = [[_fly(pack, is_free) for is_free in (False, True)] for _ in range(ROUNDS)]
    # The median of the rounds, so that one busy moment on the machine does not decide it.
    (frame, handling), (still_frame, still_handling) = np.median(np.percentile(flights, 99, axis=2), axis=0)
    for measure, ours, beside in (("frame", frame, still_frame), ("event handling", handling, still_handling)):
        name = f"Panda3D game, 99th-percentile {measure}, ms more"
        yield Row(name, duration(ours), f"events free: {duration(beside)}", (ours - beside) * 1000, 3)


def _fly(pack: Path, is_free: bool) -> list[tuple[float, float]]:
    """Each frame's seconds, and its seconds on events."""
    game, times, length_m = _Flown(pack), [], FRAMES * FRAME_S * SPEED
    game.camLens.set_far(30)  # Software cannot draw more and hold 60 Hz, even with no streaming.
    game.camera.set_pos_hpr((START_X, Z, 0), (-90, 0, 0))
    if is_free:  # Reading ahead would go on while the clock runs.
        game.view.close()
        game.view = game.world.add_window(game.view.area, read_ahead_s=0)
    while game.render.is_hidden():
        game.task_mgr.step()
    due, blank = time.perf_counter(), 0
    for x in np.linspace(START_X, START_X + length_m, FRAMES).tolist():
        game.camera.set_x(x)
        if is_free:
            game.settle()
        begun = time.perf_counter()
        game.task_mgr.step()
        times.append((time.perf_counter() - begun, game.handling_s))
        blank += math.isnan(game.world.sample("height", x + 100, Z))
        due = max(due + FRAME_S, time.perf_counter())
        time.sleep(max(0, due - time.perf_counter()))
    game.task_mgr.remove("update")  # The task manager outlives the game.
    game.world.close()
    game.stage.clear()
    game.destroy()
    assert blank < FRAMES / 5, "smooth frames mean nothing if the ground does not come"
    return times
