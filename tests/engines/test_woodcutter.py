"""The sample game, played twice with no display. Its pictures are left in the test's folder."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

PLAYER = """
import math, sys
from pathlib import Path
import numpy as np
from panda3d.core import load_prc_file_data
load_prc_file_data("", "load-display p3tinydisplay\\nwindow-type offscreen\\nwin-size 160 90\\naudio-library-name null")
from scenes import woodcutter

game, keys = woodcutter.Game(Path("slot"), horizon_m=250, detail=64), set()
game.held = lambda key: key in keys
game.clock.mode, game.clock.dt = game.clock.M_non_real_time, 0.1
game.win.set_active(False)
game.world.poll = lambda budget_ms: game.world.poll_until_settled(60)

def play(frames=1):
    for _ in range(frames):
        game.task_mgr.step()
        assert not game.view.failures

def place():
    return game.stage.to_world(game.player)

def clearance():
    x, y, z = place()
    return y - 0.9 - game.world.sample("height", x, z)

def look(name):
    game.win.set_active(True)
    game.graphics_engine.render_frame()
    game.win.save_screenshot(f"{name}.png")
    game.win.set_active(False)
    return np.frombuffer(game.win.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(90, 160, 3).astype(int)

def changed(first, second):
    return (np.abs(first - second).max(axis=-1) > 25).mean()
"""

FIRST_DAY = """
play(12)
assert abs(clearance()) < 0.1
keys.add("arrow_up")
while math.dist(place()[::2], woodcutter.START[::2]) < 15 or not len(game.trees_in_reach()):
    play()
    assert clearance() > -0.15
keys.clear()
play(10)
(x, _, z), tree = place(), game.trees_in_reach()[0]
game.camera.set_h(math.degrees(math.atan2(x - tree["x"], tree["z"] - z)))
standing = look("standing")
game.messenger.send("f")
play()
assert changed(standing, felled := look("felled")) > 0.01 and game.caption.text == "Logs: 1"
for _ in range(2):
    game.dig((0, -0.5))
    play()
assert changed(felled, dug := look("dug")) > 0.02
np.savez("left", picture=dug, tree=tree, place=place())
game.messenger.send("escape")
raise AssertionError("it did not quit")
"""

SECOND_DAY = """
play(3)
left = np.load("left.npz")
assert math.dist(place(), left["place"]) < 0.1 and game.caption.text == "Logs: 1"
assert left["tree"].item() not in game.trees_in_reach().tolist()
assert changed(left["picture"], look("returned")) < 0.01
(x, _, z), (dz, dx) = place(), np.mgrid[-8:9, -8:9]
x, z = round(x) + dx, round(z) + dz
assert (game.world.sample("height", x, z) - woodcutter.height_at(x, z)).min() < -1
"""


def test_what_was_felled_and_dug_is_so_on_return(tmp_path):
    for day in FIRST_DAY, SECOND_DAY:
        command, settings = [sys.executable, "-c", PLAYER + day], os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True, timeout=80)
        assert not done.returncode, done.stderr


def test_the_game_is_short():
    assert len((ROOT / "scenes/woodcutter.py").read_text("utf-8").splitlines()) < 200
