import csv
import re
import sys
import zipfile

import numpy as np
import OpenEXR
import pytest
from PIL import Image

import streamer
from tests import power, worlds
from tests.importers.rasters import save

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


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_grey_pngs_transparent_value_is_a_void(command, dtype):
    heights = NORTH_UP.astype(dtype)
    heights[1, 2] = 255
    Image.fromarray(heights).save("a.png", transparency=255)
    assert "1 void" in command("import", "heightmap", "a.png", "w")
    assert np.array_equal(imported(5, 3), NORTH_UP)


def test_another_void_value_can_be_named(command):
    np.array([[7, 7], [7, 999]], ">i2").tofile("a.hgt")
    assert "1 void" in command("import", "heightmap", "a.hgt", "w", "--nodata", 999)
    assert (imported(2, 2) == 7).all()


def test_chunks_get_a_border_and_a_power_of_two_plus_one_ends_level(command, play, tmp_path):
    heights = (worlds.heights(0, 0, 33, 33) + 500).astype("<u2")
    heights.tofile("a.r16")
    command("import", "heightmap", "a.r16", "w")
    game = play(tmp_path / "w")
    game.watch(16, 16, 30)
    game.settle()
    padded = game.shown[streamer.ChunkKey("height", 0, 0)].chunk.padded
    assert np.array_equal(padded[2:, 2:], np.pad(heights, (0, 1), mode="edge"))


def test_a_smaller_heightmap_warns_of_the_ground_that_it_leaves_and_can_be_undone(command):
    np.full((9, 9), 1, ">i2").tofile("large.hgt")
    np.full((4, 4), 2, ">i2").tofile("small.hgt")
    for _ in range(2):
        assert "warning" not in command("import", "heightmap", "large.hgt", "w")
    assert "keeps its earlier ground" in command("import", "heightmap", "small.hgt", "w")
    assert imported(5, 1).tolist() == [[2, 2, 2, 2, 1]]
    with streamer.edit("w") as editor:
        assert editor.undo()
    assert (imported(9, 9) == 1).all()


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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.hgt", b"123456"),
        ("a.hgt", b""),
        ("a.png", b"no"),
        ("a.doc", b""),
        ("a.exr", b"no"),
        ("a.tif", b"II*\0"),
        ("a.zip", b"no"),
        ("a.raw", b""),
    ],
)
def test_a_bad_file_is_named_and_makes_no_world(command, tmp_path, name, content):
    worlds.write_files(tmp_path, {name: content})
    assert name in command("import", "heightmap", name, "w", fails=True)
    assert not (tmp_path / "w").exists()


def test_an_import_onto_a_full_disk_leaves_no_world(command, tmp_path):
    np.zeros((9, 9), ">i2").tofile("a.hgt")
    with power.fragile(tmp_path, power.failing_at(22, for_good=False)):
        assert "space" in command("import", "heightmap", "a.hgt", "deep/w", fails=True)
    assert not (tmp_path / "deep").exists()


def test_a_raw_file_starts_in_the_south_and_is_square_unless_told(command):
    square = worlds.heights(0, 0, 6, 6).astype("<u2") + 300
    square.tofile("a.r16")
    assert "warning" not in command("import", "heightmap", "a.r16", "w")
    assert np.array_equal(imported(6, 6)[::-1], square)
    square.byteswap().tofile("mac.raw")
    assert "big-endian" in command("import", "heightmap", "mac.raw", "w")
    NORTH_UP[::-1].astype(">f4").tofile("b.raw")
    assert "--width" in command("import", "heightmap", "b.raw", "w", fails=True)
    command("import", "heightmap", "b.raw", "w", "--channel", "b", "--width", 5, "--dtype", ">f4")
    assert np.array_equal(imported(5, 3, "b"), NORTH_UP)


def test_a_zipped_hgt(command):
    with zipfile.ZipFile("a.hgt.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tiles/A.HGT", NORTH_UP[:, :3].astype(">i2").tobytes())
        archive.writestr("__MACOSX/tiles/._A.HGT", b"stub")
    command("import", "heightmap", "a.hgt.zip", "w")
    assert np.array_equal(imported(3, 3), NORTH_UP[:, :3])


@pytest.mark.parametrize(
    ("name", "dtype", "void", "options"),
    [
        ("a.tif", "i2", -9999, {"nodata": -9999, "compress": "lzw"}),
        ("a.tif", "u2", 0, {"nodata": 0, "endianness": "big", "bigtiff": "yes"}),
        ("a.tif", "f4", np.nan, {"compress": "lerc"}),
        ("a.tif", "f4", -3.4028235e38, {"nodata": -3.40282e38, "compress": "zstd", "predictor": 3}),
        ("a.tif", "f8", -32768, {}),
        ("a.tif", "f4", 0, {"mask": True}),
        ("a.tif", "f4", 0, {"alpha": True}),
        ("a.asc", "f4", -9999, {"driver": "AAIGrid", "nodata": -9999}),
        ("a.bil", "i2", -1, {"driver": "EHdr", "nodata": -1}),
        ("a.img", "f4", -5, {"driver": "HFA", "nodata": -5}),
        ("a.png", "u2", 0, {"driver": "PNG", "alpha": True}),
        ("a.png", "u1", 0, {"driver": "PNG", "alpha": True}),
    ],
)
def test_voids_are_filled_however_a_format_marks_them(command, name, dtype, void, options):
    heights = NORTH_UP.astype(dtype)
    heights[1, 2] = void
    save(name, heights, **{key: heights != 0 if value is True else value for key, value in options.items()})
    assert "1 void" in command("import", "heightmap", name, "w")
    assert imported(5, 3).dtype == dtype and np.array_equal(imported(5, 3), NORTH_UP)


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.png", "PNG")])
def test_a_declared_scale_applies_unless_another_is_given(command, name, driver):
    save(name, NORTH_UP.astype("u2"), driver=driver, scales=[0.5], offsets=[-20])
    command("import", "heightmap", name, "w")
    assert "warning" not in command("import", "heightmap", name, "w", "--channel", "same", "--scale", 0.5)
    assert "0.5" in command("import", "heightmap", name, "w", "--channel", "other", "--scale", 2)
    for channel, scale in ("height", 0.5), ("same", 0.5), ("other", 2):
        assert np.array_equal(imported(5, 3, channel), NORTH_UP * scale - 20)


@pytest.mark.parametrize(("across", "down"), [(1, -1), (-1, 1), (-1, -1)])
def test_a_raster_that_is_stored_from_another_corner_comes_out_north_up(command, across, down):
    save("a.tif", NORTH_UP.astype("i2")[::down, ::across], pixel=(across, down))
    command("import", "heightmap", "a.tif", "w")
    assert np.array_equal(imported(5, 3), NORTH_UP)


def test_pixels_that_are_not_square_on_the_ground_point_to_import_geo(command):
    save("oblong.tif", NORTH_UP.astype("i2"), pixel=(10, 30))
    assert re.search("not square.*import geo", command("import", "heightmap", "oblong.tif", "w", fails=True))
    save("degrees.tif", NORTH_UP.astype("i2"), "EPSG:4326", (9, 60), (0.001, 0.001))
    assert re.search("50% narrower.*import geo", command("import", "heightmap", "degrees.tif", "w"))
    save("northern.tif", NORTH_UP.astype("i2"), "EPSG:4326", (9, 60), (0.002, 0.001))
    assert "warning" not in command("import", "heightmap", "northern.tif", "w")


@pytest.mark.parametrize(("name", "driver"), [("a.png", "PNG"), ("a.tif", "GTiff")])
def test_grey_in_three_bands_of_16_bits_keeps_them_all(command, name, driver):
    heights = (NORTH_UP * 1001).astype("u2")
    save(name, np.array([heights] * 3), None, driver=driver)
    command("import", "heightmap", name, "w")
    assert np.array_equal(imported(5, 3), heights)
    save(name, np.array([heights, heights // 2, heights]), None, driver=driver)
    assert "coloured" in command("import", "heightmap", name, "w", fails=True)


def test_a_zipped_geotiff_is_found_among_its_notes(command):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(save("a.tif", NORTH_UP.astype("i2")), "survey/a.tif")
        archive.writestr("survey/readme.txt", "Heights in metres.")
    command("import", "heightmap", "a.zip", "w")
    assert np.array_equal(imported(5, 3), NORTH_UP)


@pytest.mark.parametrize(("names", "dtype"), [("Y", "f4"), ("R", "f2"), ("RGB", "f4"), ("ABGR", "f2"), (["a.Z"], "f4")])
def test_an_exr_keeps_its_floats(command, tmp_path, names, dtype):
    heights = (NORTH_UP + 0.123).astype(dtype)
    OpenEXR.File({}, dict.fromkeys(names, heights)).write("a.exr")
    command("import", "heightmap", "a.exr", "w")
    assert imported(5, 3).dtype == "f4" and np.array_equal(imported(5, 3), heights)
    (tmp_path / "a.exr").write_bytes((tmp_path / "a.exr").read_bytes()[:-9])
    assert "a.exr: not an EXR file, or a damaged" in command("import", "heightmap", "a.exr", "w", fails=True)


def test_tiles_placed_with_at_join_in_any_order(command):
    whole = worlds.heights(0, 0, 14, 10).astype("<u2")
    for sx, sz in (7, 5), (0, 0), (7, 0), (0, 5):
        whole[sz : sz + 5, sx : sx + 7].tofile("a.r16")
        assert "warning" not in command("import", "heightmap", "a.r16", "w", "--width", 7, f"--at={sx - 9},{sz + 253}")
    with streamer.open_map("w") as opened:
        assert opened.extent("height") == (-3, 63, 2, 66)
        assert np.array_equal(opened.read_samples("height", -9, 253, 14, 10), whole)
        assert (opened.read_samples("height", -12, 252, 3, 2) == whole[0, 0]).all()
    assert "--at" in command("import", "heightmap", "a.r16", "w", "--at", "1.5,2", fails=True)


def test_a_missing_extra_is_one_line(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "streamer.tools.importers.gdal_heights", None)
    monkeypatch.delattr("streamer.tools.importers.gdal_heights", raising=False)
    assert "world-streamer[geotiff]" in command("import", "heightmap", "a.tif", "w", fails=True)


def test_public_heightmaps_match_an_independent_reader(command, shared):
    with (shared / "SOURCES.tsv").open(encoding="utf-8") as sources:
        rows = [row for row in csv.DictReader(sources, delimiter="\t") if row["file"].startswith("heightmaps/")]
    assert len(rows) == len(list((shared / "heightmaps").iterdir()))
    for name, facts in ((row["file"], row["facts"]) for row in rows):
        options = ["--encoding", "terrarium"] if "terrarium" in name else []
        said = command("import", "heightmap", shared / name, "w", "--channel", name, *options)
        depth, width = map(int, re.search(r"cols\)=(\d+)x(\d+)", facts).groups())
        heights = imported(width, depth, name)[:: -1 if name.endswith(".r16") else 1]
        stated = {key: float(value) for key, value in re.findall(r"(min|max|mean|nodata_cells)=(\S+)", facts)}
        assert heights.max() == pytest.approx(stated["max"], abs=1e-3) and heights.min() > -10_000
        if stated["nodata_cells"]:
            assert f"{stated['nodata_cells']:.0f} voids" in said
        elif stated["min"] != -32768:
            assert heights.mean(dtype=float) == pytest.approx(stated["mean"], abs=1e-3)
        for row, column, value in re.findall(r"\[(\d+),(\d+)\]=(\S+)", facts):
            assert float(value) <= -32768 or heights[int(row), int(column)] == pytest.approx(float(value), abs=1e-3)
