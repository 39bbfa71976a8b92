"""The Panda3D game and the tutorial. Each runs in a process of its own, since a `ShowBase` is global."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.tools import island

ROOT = Path(__file__).parents[2]
FIRST_PROGRAM, *STEPS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)

OFFSCREEN = """
import numpy as np
from direct.showbase.ShowBase import ShowBase
from panda3d.core import load_prc_file_data
load_prc_file_data("", "load-display p3tinydisplay\\nwindow-type offscreen\\nwin-size 96 54\\naudio-library-name null")

def green_share(base):
    base.graphics_engine.render_frame()
    red, green, blue = np.frombuffer(base.win.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(-1, 3).T
    return ((green > red) & (green > blue)).mean()

ShowBase.run = lambda base: play(base)
"""

LOOK = """
def play(base):
    while not view.ready:
        base.task_mgr.step()
    base.task_mgr.step()
    assert green_share(base) > 0.2
    print("played")
"""

PLAY = """
def load(game):
    game.receive = lambda: None  # So that the first frame finds the ground missing, however fast it loads.
    game.task_mgr.step()
    del game.receive
    assert game.caption.text.startswith("Loading") and green_share(game) == 0
    while game.render.is_hidden():
        game.task_mgr.step()
    assert green_share(game) > 0.2

def play(game):
    keys = set()
    game.held = lambda key: key in keys
    load(game)
    first, (lamp, (x, z, _)) = game.village, next(iter(game.lamps.items()))
    keys.add("arrow_up")
    game.camera.set_pos(x, z - REACH_M - 1, 0)
    while lamp not in game.gathered:
        game.task_mgr.step()
    keys.clear()
    assert game.stage.shown[lamp].is_hidden()
    while game.world.is_loaded(lamp):
        game.messenger.send("t")
        load(game)
    game.villages = iter([first])
    game.messenger.send("t")
    game.camera.set_pos(x, z, 0)
    load(game)
    assert game.stage.shown[lamp].is_hidden() and lamp not in game.lamps
    print("played")
"""


@pytest.fixture(scope="module")
def beside_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    island.generate(folder / "demo-world", lambda share, note: None)
    return folder


@pytest.mark.parametrize("program", [LOOK + FIRST_PROGRAM, PLAY + "\n".join(STEPS)], ids=["first program", "game"])
def test_the_tutorials_code_plays(beside_the_demo, program):
    command = [sys.executable, "-c", OFFSCREEN + program]
    done = subprocess.run(command, cwd=beside_the_demo, capture_output=True, text=True, timeout=80)
    assert done.stdout.endswith("played\n"), done.stderr


def test_the_tutorials_steps_add_up_to_the_game():
    game = (ROOT / "scenes/lamplighter.py").read_text("utf-8").split('"""', 2)[2]
    assert [*filter(None, "".join(STEPS).splitlines())] == [*filter(None, game.splitlines())]
