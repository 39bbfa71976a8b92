"""The 3-D viewer. It draws in a process of its own, with no display."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from panda3d import core
from PIL import Image

import streamer
from streamer.tools.viewer.pilot import Pilot
from streamer.tools.viewer.tally import Tally
from tests import servers
from tests.engines.gltf_models import RED, box, glb
from tests.importers.rasters import save
from tests.worlds import KEY, node, scene_of, write_files

FAR_M = 20_000
SOFTWARE_ONLY = (
    "from streamer.tools.viewer import solid; every = solid._pipes; solid._pipes = lambda _: [*every(_)][-1:]"
)
SMALL = "from streamer.tools.viewer import solid; solid._STILL = 'win-size 640 360'"


def view(*arguments, prelude="pass"):
    command = [sys.executable, "-c", f"{prelude}\nfrom streamer.cli.main import main; main()", "view"]
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    return subprocess.run([*command, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=80)


def photograph(folder, *arguments, prelude=SMALL):
    """The shares of the picture below the overlay that are green and red, and the warnings."""
    done = view(*arguments, "--screenshot", folder / "shot.png", prelude=prelude)
    assert done.returncode == 0, done.stderr
    picture = np.array(Image.open(folder / "shot.png"), int)
    red, green, blue = picture[len(picture) * 140 // 720 :].transpose(2, 0, 1)
    return ((green > red + 10) & (green > blue + 10)).mean(), (red > 2 * green + 50).mean(), done.stderr


def make_hill(folder, scale=1, with_box=False):
    z, x = np.mgrid[-48:48, -48:48]
    scenes = [streamer.Scene("objects", "scene.json")] if with_box else []
    with streamer.create(folder, [streamer.Raster("height", "f4"), *scenes]) as editor:
        editor.write_samples("height", FAR_M - 48, -FAR_M - 48, 900 + scale * (np.cos(x / 9) + np.cos(z / 7)))
    crate = {"Name": "crate", "Source": "box.glb", "Position": [FAR_M, 902, -FAR_M], "Scale": 3}
    return write_files(folder, {"scene.json": scene_of(crate), "box.glb": glb(*box(colour=RED))})


def test_it_finds_distant_terrain_in_arbitrary_units_with_no_driver(tmp_path):
    green, _, _ = photograph(tmp_path, make_hill(tmp_path / "world", scale=3000), prelude=SOFTWARE_ONLY)
    assert green > 0.05 and Image.open(tmp_path / "shot.png").size == (1280, 720)


def test_it_shows_terrain_and_nodes_from_an_encrypted_pack_behind_a_url(tmp_path):
    streamer.build(make_hill(tmp_path / "world", with_box=True), tmp_path / "world.pak", encryption_key=KEY)
    (tmp_path / "key").write_bytes(KEY)
    with servers.FaultyHost(tmp_path).running() as host:
        green, red, _ = photograph(tmp_path, f"{host.url}/world.pak", "--key-file", tmp_path / "key")
    assert green > 0.3 and red > 0.01


def test_it_frames_a_scene_alone_and_warns_of_what_is_missing(tmp_path):
    scene = scene_of(node("crate", 700, 700, "box.glb"), node("lost", 701, 700, "absent.glb"))
    write_files(tmp_path, {"scene.json": scene, "box.glb": glb(*box(colour=RED))})
    green, red, warnings = photograph(tmp_path, tmp_path, "--scene", "scene.json")
    assert green == 0 and red > 0.02 and "absent.glb" in warnings


def test_an_empty_world_is_a_picture_of_the_sky(tmp_path):
    streamer.create(tmp_path / "world", [streamer.Raster("height", "f4")]).close()
    assert photograph(tmp_path, tmp_path / "world")[:2] == (0, 0)


@pytest.mark.skipif(sys.platform in ("win32", "darwin"), reason="these always have a display")
def test_no_display_is_one_line_that_offers_a_screenshot(command, monkeypatch, town_pack):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "--screenshot" in command("view", town_pack, fails=True)


def test_without_the_engine_it_says_what_to_install(town_pack):
    done = view(town_pack, prelude="import sys; sys.modules['panda3d'] = sys.modules['direct'] = None")
    assert done.stderr == 'error: Viewing a 3-D world needs an extra: pip install "world-streamer[panda3d]"\n'


def test_a_screenshot_that_could_not_be_saved_is_refused_first(command, town_pack):
    assert "no such folder" in command("view", town_pack, "--screenshot", "absent/a.png", fails=True)
    assert "must end in .png" in command("view", town_pack, "--screenshot", "a.gif", fails=True)


def test_the_overlay_counts_what_is_loaded_and_lists_only_the_first_failures(tmp_path, capsys):
    make_hill(tmp_path, with_box=True)
    write_files(tmp_path, {"scene.json": scene_of(*(node(str(n), FAR_M, -FAR_M, f"{n}.glb") for n in range(25)))})
    with streamer.open(tmp_path) as world:
        tally, window = Tally(world), world.add_window(streamer.Circle(FAR_M, -FAR_M, 100))
        assert "loading, 0%" in tally.lines(window, [])
        for event in world.poll_until_settled(20):
            tally.note(event)
        counts, _, *rest = tally.lines(window, [0.002, 0.003, 0.01])
    assert counts == "16 chunks, 25 nodes"
    assert rest == ["3.0 ms a frame, 10.0 at worst", "25 failed; see the terminal"]
    assert len(capsys.readouterr().err.splitlines()) == 20


def test_the_pilot_flies_where_the_mouse_turns_the_camera():
    held, pointer = {"mouse1"}, SimpleNamespace(x=0, y=0)
    base = MagicMock(camera=core.NodePath("camera"))
    base.win.get_pointer.return_value, base.mouseWatcherNode.is_button_down = pointer, held.__contains__
    pilot = Pilot(base, speed_m_per_s=10)
    pilot.fly(1)
    pointer.x = 500  # A quarter turn to the right.
    held |= {"w", "shift"}
    pilot.fly(0.5)
    assert tuple(base.camera.get_pos()) == pytest.approx((20, 0, 0), abs=1e-4)


def test_it_starts_at_a_place_on_earth_and_drapes_the_imagery_there(command, tmp_path):
    save("ground.tif", np.full((80, 4), 500, "i2"), "EPSG:4326", (9.002, 47.04), (0.0005, 0.0005))
    scarlet = np.broadcast_to(np.array([230, 20, 20], "u1")[:, None, None], (3, 30, 4))
    save("picture.tif", scarlet, "EPSG:4326", (9.002, 47.015), (0.0005, 0.0005))
    command("import", "geo", "ground.tif", "w", "--spacing", 2)
    command("import", "geo", "picture.tif", "w", "--channel", "photo", "--spacing", 8)
    green, red, _ = photograph(tmp_path, tmp_path / "w", "--lonlat", "9.003,47.002")
    assert red > 0.05 and green < 0.01
