import csv
import re

import numpy as np
import pytest
from PIL import Image

import streamer
from tests import power, worlds

NORTH_UP = np.array([[10, 20, 30, 40, 50], [11, 21, 31, 41, 51], [12, 22, 32, 42, 52]])


def imported(width, depth, channel="height"):
    """North up again, as the file had it."""
    with streamer.open_map("w") as opened:
        return opened.read_samples(channel, 0, 0, width, depth)[::-1]


@pytest.mark.parametrize(("mode", "dtype"), [("L", "u1"), ("I;16", "u2"), ("RGB", "u1"), ("P", "u1"), ("LA", "u1")])
def test_a_grey_png_keeps_its_values_with_its_last_row_south(command, mode, dtype):
    heights = (NORTH_UP * (1000 if dtype == "u2" else 1)).astype(dtype)
    Image.fromarray(heights).convert(mode).save("A.PNG")
    command("import", "heightmap", "A.PNG", "w")
    assert imported(5, 3).dtype == dtype and np.array_equal(imported(5, 3), heights)
    assert np.array_equal(imported(8, 4), np.pad(heights, [(1, 0), (0, 3)], mode="edge"))


def test_voids_are_filled_from_their_neighbours_and_counted(command):
    heights = np.full((9, 9), 100, ">i2")
    heights[:4, :5] = heights[8, 8] = -32768
    heights.tofile("a.hgt")
    assert "21 voids" in command("import", "heightmap", "a.hgt", "w")
    assert (imported(9, 9) == 100).all()


def test_spacing_scale_and_offset(command):
    Image.fromarray(NORTH_UP.astype("u1")).save("a.png")
    command("import", "heightmap", "a.png", "w", "--spacing", 30, "--scale", 0.5, "--offset", -7)
    command("import", "heightmap", "a.png", "w", "--spacing", 60, "--channel", "coarse")
    assert np.array_equal(imported(5, 3), NORTH_UP * 0.5 - 7)
    with streamer.open_map("w") as opened:
        assert opened.block_size == 120 and [each.samples for each in opened.channels.values()] == [4, 2]
    assert "does not divide" in command("import", "heightmap", "a.png", "w", "--spacing", 7, fails=True)
    assert "--channel" in command("import", "heightmap", "a.png", "w", "--spacing", 30, fails=True)


@pytest.mark.parametrize(
    ("encoding", "metres"), [("terrarium", 2523.25), ("terrain-rgb", -10000 + (137 * 65536 + 219 * 256 + 64) * 0.1)]
)
def test_a_coloured_png_needs_an_encoding(command, encoding, metres):
    Image.new("RGB", (2, 2), (137, 219, 64)).save("a.png")
    assert "--encoding" in command("import", "heightmap", "a.png", "w", fails=True)
    command("import", "heightmap", "a.png", "w", "--encoding", encoding)
    assert imported(1, 1) == pytest.approx(metres, abs=0.1)


@pytest.mark.parametrize(("name", "content"), [("a.hgt", b"123456"), ("a.hgt", b""), ("a.png", b"no"), ("a.doc", b"")])
def test_a_bad_file_is_named_and_makes_no_world(command, tmp_path, name, content):
    worlds.write_files(tmp_path, {name: content})
    assert name in command("import", "heightmap", name, "w", fails=True)
    assert not (tmp_path / "w").exists()


def test_an_import_onto_a_full_disk_leaves_no_world(command, tmp_path):
    np.zeros((9, 9), ">i2").tofile("a.hgt")
    with power.fragile(tmp_path, power.failing_at(22, for_good=False)):
        assert "space" in command("import", "heightmap", "a.hgt", "deep/w", fails=True)
    assert not (tmp_path / "deep").exists()


@pytest.mark.parametrize(
    "name", ["N44W072.hgt", "ogre_terrain.png", "panda3d_heightfield.png", "terrarium_grand_canyon_11_385_803.png"]
)
def test_public_heightmaps_match_an_independent_reader(command, shared, name):
    with (shared / "SOURCES.tsv").open(encoding="utf-8") as sources:
        (facts,) = (row["facts"] for row in csv.DictReader(sources, delimiter="\t") if row["file"].endswith(name))
    options = ["--encoding", "terrarium"] if "terrarium" in name else []
    command("import", "heightmap", shared / "heightmaps" / name, "w", *options)
    depth, width = map(int, re.search(r"cols\)=(\d+)x(\d+)", facts).groups())
    heights = imported(width, depth)
    assert heights.mean(dtype=float) == pytest.approx(float(re.search(r"mean=(\S+)", facts)[1]), abs=1e-3)
    for row, column, value in re.findall(r"\[(\d+),(\d+)\]=(\S+)", facts):
        assert heights[int(row), int(column)] == pytest.approx(float(value), abs=1e-3)
