import json
import math
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import streamer
from streamer.tools.flights import routes
from tests import worlds


def test_the_demo_leaves_a_sound_world_and_a_picture(play, tmp_path):
    result = subprocess.run([sys.executable, "-m", "streamer", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and "Late frames" in result.stdout
    with Image.open(tmp_path / "demo-world/flight.png") as picture:
        assert len(picture.getcolors(10**6)) > 5000

    def check_model(file):
        assert struct.unpack_from("<4sII", file.data) == (b"glTF", 2, len(file.data))

    game = play(tmp_path / "demo-world", asset_decoders={".glb": check_model})
    game.watch(0, 0, math.inf)
    game.settle()
    assert not game.failures and all(map(game.keys, game.world.channels))
    house = game.shown[streamer.NodeKey("objects", "Village 1 cottage 1/House")].node
    assert game.world.sample("height", *house.position[::2]) == pytest.approx(house.position[1], abs=0.05)


def test_the_demo_refuses_another_worlds_folder(command, town_folder):
    assert "another world" in command("demo", town_folder, fails=True)


def test_fly_reports_what_it_measured(command, town_pack):
    report = json.loads(command("fly", town_pack, "--seconds", 0.5, "--radius", 64, "--json", "--plot", "f.png"))
    assert report["frames"] == 30 and report["failures"] == []
    assert 0 < report["poll_ms"]["median"] <= report["poll_ms"]["p99"] <= report["poll_ms"]["worst"]
    assert report["bytes_read"] > 1000 and report["peak_bytes_held"] > 20 * 2048
    with Image.open("f.png") as picture:
        assert picture.size == (1400, 800)


def test_fly_with_detail_loads_levels_by_distance_and_plots_them(command, town_pack):
    low, high = (
        json.loads(command("fly", town_pack, "--seconds", 0.05, "--speed", 0, "--detail", 1, "--json", *more))
        for more in (["--plot", "f.png"], ["--height", 5000])
    )
    assert low["failures"] == [] and low["missing_ground_frames"] == high["missing_ground_frames"] == 0
    assert low["chunks_by_level"][0] > 0 and low["chunks_by_level"][1] > 0 and not any(high["chunks_by_level"][:3])
    assert 0 < low["time_to_covered_s"] <= low["time_to_ready_s"]
    with Image.open("f.png") as picture:
        assert (255, 236, 110) in {colour for _, colour in picture.crop((0, 0, 200, 200)).getcolors(40_000)}


def test_fly_writes_a_trace_of_its_reads_and_polls(command, town_pack, tmp_path):
    command("fly", town_pack, "--seconds", 0.1, "--radius", 64, "--trace", "t.json")
    names = [span["name"] for span in json.loads((tmp_path / "t.json").read_bytes())["traceEvents"]]
    assert {"read", "poll"} <= {name[:4] for name in names}


def test_a_slow_source_shows_as_missing_ground_after_a_teleport(command, town_pack, tmp_path):
    worlds.write_files(tmp_path, {"r": [[-250, -250], [-249, -250], "teleport", [250, 250], [260, 250]]})
    options = ["--route", "r", "--radius", 10, "--latency-ms", 150, "--bandwidth-mbit", 50, "--json"]
    report = json.loads(command("fly", town_pack, *options))
    assert report["time_to_ready_s"] >= 0.45 and report["missing_ground_frames"] > 0


@pytest.mark.parametrize("scene", [{}, worlds.scene_of(worlds.node("far", 1e6, -1e6, "gone.glb"))])
def test_fly_finds_a_lone_scene_and_lists_its_failures(command, tmp_path, scene):
    worlds.write_files(tmp_path, {"s": scene})
    output = command("fly", ".", "--scene", "s", "--seconds", 0.1, "--plot", "f.png")
    assert ("gone.glb" in output) == bool(scene)


def test_a_route_jumps_between_its_legs():
    route = routes.Route([np.array([[0, 0], [10, 0]]), np.array([[50, 50], [50, 60]])])
    assert [route.at(metres) for metres in (5, 10, 15, 99)] == [(5, 0), (50, 50), (50, 55), (50, 60)]


def test_info_gives_extents_and_counts(command, town):
    height, _, objects = json.loads(command("info", town, "--json"))["channels"]
    assert height["extent"] == [-80, -80, 80, 80] and (objects["nodes"], objects["assets"]) == (301, 13)


def test_names_are_printed_as_text(command):
    streamer.create("w", [streamer.Records("[red]a\x1b[2J[/x]", "u1")]).close()
    assert "[red]a\\x1b[2J[/x]" in command("info", "w")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["info", "nowhere"], "nowhere"),
        (["fly", "."], "world.json"),
        (["fly", ".", "--radius", "nan"], "--radius"),
        (["fly", ".", "--detail", "0"], "--detail"),
        (["fly", ".", "--detail", "9", "--height", "-1"], "--height"),
        (["fly", ".", "--trace", "none/t.json"], "--trace"),
        (["fly", ".", "--route", "none.json"], "none.json"),
        (["import", "scene", "none.json", "w"], "none.json"),
        (["import", "heightmap", "none.png", "w"], "none.png"),
    ],
)
def test_an_error_is_one_line(command, arguments, word):
    assert word in command(*arguments, fails=True)


def test_info_names_its_source_and_what_each_channel_holds(command, tmp_path):
    streamer.create(
        "w", [streamer.Records("r", [(("title", "a"), "u1"), ("b", "f4")]), streamer.Raster("h", "u2")]
    ).close()
    heading, _, records, raster = command("info", "w").splitlines()
    assert heading == f"{tmp_path / 'w'}: blocks of 4 m"
    assert records.split()[2:] == ["a,", "b", "empty"] and "4×4×1 uint16" in raster


def test_progress_shows_on_a_terminal_and_nowhere_else(command, tmp_path, monkeypatch):
    worlds.write_files(tmp_path, {"in/a": b"1"})
    assert "Packing" not in command("pack", "create", "in", "p.pak")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Packing" in command("pack", "create", "in", "p.pak")
