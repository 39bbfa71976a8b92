"""The programs of docs/panda3d-games.md. Each runs in a process of its own, since a `ShowBase` is global."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamer
from tests.engines.gltf_models import BLUE, RED, Draft, box, coloured, glb
from tests.engines.studio import drawn_corners
from tests.worlds import node, scene_of, write_files

ROOT = Path(__file__).parents[2]
PHYSICS, URSINA = re.findall(r"```python\n(from .*?)```", (ROOT / "docs/panda3d-games.md").read_text("utf-8"), re.S)

OFFSCREEN = """
from panda3d.core import load_prc_file_data
load_prc_file_data("", "load-display p3tinydisplay\\nwindow-type offscreen\\nwin-size 96 54\\naudio-library-name null")
"""

ROLL = """
base.clock.mode, base.clock.dt = base.clock.M_non_real_time, 1 / 30
import time
while colliders.is_held(ball) or not view.ready:
    time.sleep(0.02)
    base.task_mgr.step()
for _ in range(60):
    base.task_mgr.step()
assert abs(ball.get_z() - 5.5) < 0.03, ball.get_pos()
"""

WALK = """
import numpy as np
from streamer.engines.panda3d import pick
camera.position, camera.fov = (0, 0, -12), 60
while not view.ready:
    time.sleep(0.02)
    app.step()
app.step()
assert camera.y == 7
app.graphicsEngine.render_frame()
app.win.save_screenshot("ursina.png")
picture = np.frombuffer(app.win.get_screenshot().get_ram_image_as("RGB"), "u1").reshape(app.win.size[1], -1, 3)
_, columns = np.nonzero((picture == (255, 0, 0)).all(axis=-1))
assert len(columns) > 20 and columns.min() > picture.shape[1] / 2, "the crate is on the right"
assert picture[2, 48].argmax() == 1, "the ground is green"
assert pick(stage, world, app.cam, (0.3, 0)).key.name == "crate"
assert abs(pick(stage, world, app.cam, (0, -0.9)).position[1] - 5) < 1e-4
(actor := stage.actor(streamer.NodeKey("things", "flag"))).pose("act", 11)
actor.update(force=True)
low, high = stage.shown[streamer.NodeKey("things", "flag")].get_tight_bounds(root)
np.save("flag.npy", [list(low), list(high)])
"""


def flag():
    draft, turns = Draft(), np.array([(0.1, 0.2, 0.3, 0.9), (0.6, -0.3, 0.5, 0.4)])
    square = draft.node(mesh=draft.mesh(material=coloured(BLUE, doubleSided=True)))
    draft.animate(square, "rotation", [0, 1], turns / np.linalg.norm(turns, axis=1, keepdims=True))
    return draft


def run(program, folder):
    channels = [streamer.Raster("height", "f4", border=2), streamer.Scene("things", "things.json")]
    with streamer.create(folder / "demo-world", channels) as editor:
        editor.write_samples("height", -32, -32, np.full((64, 64), 5))
    crate = node("crate", source="box.glb", Position=[2, 5, 0], Scale=[2, 4, 2])
    things = scene_of(crate, node("flag", source="flag.glb", Position=[-3, 6, 0], Rotation=[10, 50, 20]))
    files = {"things.json": things, "box.glb": glb(*box(colour=RED)), "flag.glb": flag().glb()}
    write_files(folder / "demo-world", files)
    (folder / "game.py").write_text(OFFSCREEN + program, "utf-8")
    paths = {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "game.py"], cwd=folder, env=os.environ | paths, capture_output=True, timeout=80
    )
    assert not done.returncode, done.stderr.decode()


def test_the_ball_comes_to_rest_on_the_ground(tmp_path):
    run(PHYSICS.replace("base.run()", ROLL), tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("ursina"), reason="Ursina is not installed")
def test_ursina_shows_the_world_unmirrored_and_poses_actors_as_panda3d_does(tmp_path, studio):
    offscreen = 'Ursina(window_type="offscreen", size=(96, 54), editor_ui_enabled=False)'
    run(URSINA.replace("Ursina()", offscreen).replace("app.run()", WALK), tmp_path)
    studio.open(tmp_path / "demo-world")
    studio.stage.actor(key := streamer.NodeKey("things", "flag")).pose("act", 11)
    corners = drawn_corners(studio.stage.shown[key])[:, [0, 2, 1]] * (-1, 1, 1)
    assert np.load(tmp_path / "flag.npy") == pytest.approx(np.array([corners.min(0), corners.max(0)]), abs=1e-3)
