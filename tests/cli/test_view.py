"""The 3-D viewer, in a process of its own with no display."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import streamer
from tests import servers
from tests.engines.gltf_models import RED, box, glb
from tests.worlds import KEY, node, scene_of, write_files

FAR_M = 20_000
SOFTWARE_ONLY = "from streamer.cli.viewer import solid; every = solid._pipes; solid._pipes = lambda _: [*every(_)][-1:]"


def view(*arguments, prelude="pass"):
    command = [sys.executable, "-c", f"{prelude}\nfrom streamer.cli.main import main; main()", "view"]
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    return subprocess.run([*command, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=80)


def photograph(folder, *arguments, **options):
    """The shares of the picture below the overlay that are green and red, and the warnings."""
    done = view(*arguments, "--screenshot", folder / "shot.png", **options)
    assert done.returncode == 0, done.stderr
    red, green, blue = np.array(Image.open(folder / "shot.png"), int)[140:].transpose(2, 0, 1)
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
    assert green > 0.05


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
def test_no_display_is_one_line_that_offers_a_screenshot(town_pack):
    done = view(town_pack)
    assert done.returncode and len(done.stderr.splitlines()) == 1 and "--screenshot" in done.stderr


def test_without_the_engine_it_says_what_to_install(town_pack):
    done = view(town_pack, prelude="import sys; sys.modules['panda3d'] = sys.modules['direct'] = None")
    assert done.stderr == 'error: Viewing a 3-D world needs an extra: pip install "world-streamer[panda3d]"\n'


def test_a_screenshot_that_could_not_be_saved_is_refused_first(command, town_pack):
    assert "no such folder" in command("view", town_pack, "--screenshot", "absent/a.png", fails=True)
    assert "must end in .png" in command("view", town_pack, "--screenshot", "a.gif", fails=True)
