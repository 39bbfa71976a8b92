"""What `import geo` makes of good files."""

import gzip
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyproj
import pytest

import streamer
from tests.importers.rasters import hills, lonlat_of, save, survey

UTM = "EPSG:32632"
ROUGH = np.random.default_rng(0).integers(200, 3000, (61, 81)).astype("f4")


def scatter(west, south, east, north, count=3000):
    return np.random.default_rng(1).uniform((west, south), (east, north), (count, 2)).T


def error_m(lon, lat, heights=hills, world="w"):
    with streamer.open_map(world) as opened:
        return np.abs(opened.sample("height", *opened.to_ground(lon, lat), "linear") - heights(lon, lat)).max()


def everything(world, channel="height"):
    with streamer.open_map(world) as opened:
        sx0, sz0, sx1, sz1 = np.multiply(opened.extent(channel), opened.channels[channel].samples).tolist()
        return opened.read_samples(channel, sx0, sz0, sx1 - sx0, sz1 - sz0)


def in_utm(command, pixels, *options, west=0, north=0, **file):
    """Imports them on the world's own grid, `west` and `north` samples before a corner of pieces. Returns them."""
    sx, sz = 15 * 1024 - west, 338 * 512 + north
    save("a.tif", pixels, UTM, (sx * 30 - 15, sz * 30 - 15), **file)
    said = command("import", "geo", "a.tif", "w", "--crs", UTM, *options)
    depth, width = pixels.shape[-2:]
    with streamer.open_map("w") as opened:
        return opened.read_samples("height", sx, sz - depth, width, depth)[::-1], said


def test_files_in_three_projections_and_formats_become_one_surface_in_true_metres(command):
    Path("in/deep").mkdir(parents=True)
    survey("in/a.tif", "EPSG:4326", (9.0, 47.03), (0.0004, 0.0003), (100, 60))
    survey("in/deep/b.img", UTM, (501_700, 5_208_600), (25, 25), (150, 80), driver="HFA")
    survey("in/c.asc", "EPSG:2056", (2_721_200, 1_210_600), (30, 30), (140, 90), driver="AAIGrid")
    Path("in/readme.txt").write_text("Three surveys.")
    said = command("import", "geo", "in", "w")
    assert "3 files" in said and "25 m apart" in said and "0.00%" in said and "warning" not in said
    assert error_m(*scatter(9.001, 47.001, 9.065, 47.029)) < 0.7
    with streamer.open_map("w") as opened:
        middle = opened.to_lonlat(0, 0)
        assert middle == pytest.approx((9.038, 47.015), abs=0.005)
        for bearing, ground in (0, (0, 2000)), (90, (2000, 0)):
            lon, lat, _ = pyproj.Geod(ellps="WGS84").fwd(*middle, bearing, 2000)
            assert opened.to_ground(lon, lat) == pytest.approx(ground, abs=0.01)
        assert opened.read_block("height", 0, 20) is None


@pytest.mark.parametrize("overlap", [0, 1, 6])
def test_tiles_give_the_same_ground_as_one_file_of_them_all(command, overlap):
    step = 0.001
    save("whole.tif", ROUGH, "EPSG:4326", (9, 47), (step, step))
    Path("tiles").mkdir()
    for row, column in (0, 0), (0, 40), (30, 0), (30, 40):
        tile = ROUGH[
            row : row + 31 + (overlap - 1 if row == 0 else 0),
            column : column + 41 + (overlap - 1 if column == 0 else 0),
        ]
        save(f"tiles/{row}-{column}.tif", tile, "EPSG:4326", (9 + column * step, 47 - row * step), (step, step))
    for name in "whole.tif", "tiles":
        command("import", "geo", name, f"{name}.world", "--spacing", 37)
    difference = np.abs(everything("whole.tif.world") - everything("tiles.world"))
    # Neighbouring pixels differ by a thousand metres here, so that a hundredth of a pixel shows.
    assert difference[8:-8, 8:-8].max() < 20 and np.median(difference) < 0.01


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_later_import_lines_up_and_leaves_no_step(command, order):
    survey("a.tif", "EPSG:4326", (9.0, 47.03), (0.0003, 0.0003), (100, 70))
    survey("b.tif", "EPSG:4326", (9.021, 47.03), (0.0003, 0.0003), (100, 50))
    command("import", "geo", f"{order[0]}.tif", "w")
    crs, first = Path("w/world.crs").read_text(), everything("w")
    command("import", "geo", f"{order[1]}.tif", "w")
    assert Path("w/world.crs").read_text() == crs and error_m(*scatter(9.001, 47.001, 9.035, 47.029)) < 0.7
    assert "already has the projection" in command("import", "geo", "a.tif", "w", "--crs", UTM, fails=True)
    with streamer.edit("w") as editor:
        assert editor.undo() and not editor.undo()
    assert np.array_equal(everything("w"), first)


def test_the_finer_file_wins_and_the_coarser_shows_through_its_voids(command):
    fine = np.full((40, 40), 700, "i2")
    fine[15:25, 15:25] = -1
    save("fine.tif", fine, corner=(500_600, 5_199_400), nodata=-1)
    save("coarse.tif", np.full((30, 30), 100, "i2"), pixel=(90, 90))
    command("import", "geo", "fine.tif", "coarse.tif", "w", "--crs", UTM)
    with streamer.open_map("w") as opened:
        assert opened.sample("height", [500_200, 500_800, 501_200], 5_198_800).tolist() == [100, 700, 100]


@pytest.mark.parametrize(
    ("crs", "corners", "pixel"),
    [
        ("EPSG:4326", [(179.97, -17), (-180, -17)], 0.0003),
        ("EPSG:4326", [(179.97, -17), (180, -17)], 0.0003),
        ("EPSG:3857", [(20_033_900, -1_920_000), (20_037_900, -1_920_000)], 40),
    ],
)
def test_ground_runs_on_across_the_180th_meridian(command, crs, corners, pixel):
    names = [survey(f"{n}.tif", crs, corner, (pixel, pixel), (100, 100)) for n, corner in enumerate(corners)]
    command("import", "geo", *names, "w")
    lon, lat = scatter(179.975, -17.02, 180.025, -17.001)
    assert error_m(lon, lat) < 1.5 and max(everything("w").shape) < 300
    assert re.search(r"longitudes 179\.9\d+ to -179\.9", command("info", "w"))


def test_a_pole_is_held_by_a_projection_that_is_made_for_it(command):
    def dome(lon, lat):
        return 3000 + 500 * (lat + 90) * np.cos(np.radians(lon))

    survey("a.tif", "EPSG:4326", (-180, -89), (1, 0.01), (100, 360), dome)
    assert "wraps the globe and covers a pole" in command("import", "geo", "a.tif", "w", fails=True)
    command("import", "geo", "a.tif", "w", "--crs", "EPSG:3031", "--spacing", 2000)
    assert error_m(*scatter(-180, -90, 180, -89.05), dome) < 1


def test_a_wide_area_warns_of_its_stretch(command):
    save("a.tif", np.ones((30, 80), "i2"), "EPSG:4326", (-40, 15), (1, 1))
    said = command("import", "geo", "a.tif", "w")
    farthest = np.arccos(np.cos(np.radians(39.5)) * np.cos(np.radians(14.5)))
    stretch = float(re.search(r"warning: .* up to (.*?)%", said)[1]) / 100
    assert stretch == pytest.approx(np.tan(farthest / 2) ** 2, abs=0.003)


@pytest.mark.parametrize(
    ("file", "metres"),
    [({"scales": [0.1], "offsets": [-20]}, 80), ({"units": ["ft"]}, 304.8), ({"units": ["US survey foot"]}, 304.8006)],
)
def test_heights_become_metres(command, file, metres):
    assert in_utm(command, np.full((9, 9), 1000, "i2"), **file)[0] == pytest.approx(metres, abs=1e-4)


def test_heights_in_a_compound_system_take_its_unit(command):
    save("a.tif", np.full((9, 9), 1000, "i2"), "EPSG:2263+6360", (1e6, 2e5), (100, 100))
    command("import", "geo", "a.tif", "w", "--spacing", 30)
    with streamer.open_map("w") as opened:
        assert opened.sample("height", 0, 0) == pytest.approx(304.8006, abs=1e-3)


def test_pixels_on_the_worlds_own_grid_are_kept_exactly(command):
    heights, said = in_utm(command, ROUGH.astype("i2"), west=40, north=30)
    assert heights.dtype == "i2" and np.array_equal(heights, ROUGH) and "30 m apart" in said


@pytest.mark.parametrize("side", [6, 40, 150])
def test_an_inner_void_is_filled_smoothly_across_pieces(command, side):
    rows, columns = np.indices((230, 230))
    plane, is_ground = (
        (1000 + rows + 2 * columns).astype("f4"),
        np.maximum(abs(rows - 115), abs(columns - 115)) > side / 2,
    )
    heights, said = in_utm(command, np.where(is_ground, plane, 0), west=110, north=120, mask=is_ground)
    assert np.array_equal(heights[is_ground], plane[is_ground]) and f"{(~is_ground).sum():,} voids" in said
    assert np.abs(heights - plane).max() < side / 5
    assert (
        max(
            np.abs(np.diff(heights, 2, axis)[inner]).max()
            for axis, inner in ((0, np.s_[117:121]), (1, np.s_[:, 107:111]))
        )
        < 0.5
    )


def test_the_sea_around_the_ground_stays_unwritten_and_a_notch_in_its_edge_is_filled(command):
    heights = np.full((200, 200), 50, "i2")
    heights[:, 120:] = heights[:40, 30:70] = -32768
    found, _ = in_utm(command, heights, west=160, north=96)
    assert (found[:, :120] == 50).all() and (found[:, 128:] == 0).all()


@pytest.mark.parametrize("spacing", [41, 200])
def test_the_ground_is_whole_up_to_the_last_pixel_and_noise_there_makes_no_spike(command, spacing):
    heights = np.full((200, 200), 500, "i2")
    heights[0] = 480
    command("import", "geo", save("a.tif", heights, corner=(200_000, 5_200_000)), "w", "--spacing", spacing)
    along, ends = np.linspace(15, 5985, 500), np.repeat([[15], [5985]], 500, axis=1)
    east, south = np.hstack([[along, end] for end in ends] + [[end, along] for end in ends])
    with streamer.open_map("w") as opened:
        found = opened.sample("height", *opened.to_ground(*lonlat_of(UTM, 200_000 + east, 5_200_000 - south)))
    assert found.min() >= 480 and found.max() <= 500


def test_a_much_finer_file_is_averaged_and_not_aliased(command):
    save("a.tif", (np.indices((400, 400)).sum(axis=0) % 2 * 100).astype("f4"), pixel=(1, 1))
    command("import", "geo", "a.tif", "w", "--spacing", 7, "--crs", UTM)
    assert np.abs(everything("w")[12:-12, 12:-12] - 50).max() < 2


@pytest.mark.parametrize(("dtype", "classes"), [("u1", [10, 20, 80]), ("u4", [7, 2**24 + 1, 2**32 - 2])])
def test_categories_are_the_pixel_under_each_sample(command, dtype, classes):
    cover = np.random.default_rng(0).choice(np.array([*classes, 255], dtype), (50, 60))
    palette = {"palette": {index: (index, 0, 0) for index in range(256)}} if dtype == "u1" else {}
    save("a.tif", cover, "EPSG:4326", (9, 47), (0.001, 0.001), nodata=255, **palette)
    if palette:
        assert "--categories" in command("import", "geo", "a.tif", "w", fails=True)
    command("import", "geo", "a.tif", "w", "--categories", "--channel", "cover")
    with streamer.open_map("w") as opened:
        spacing, samples = opened.block_size / 8, opened.read_samples("cover", -20, -20, 40, 40)
        lon, lat = lonlat_of(opened.crs, *np.meshgrid(*[np.arange(-20, 20) * spacing] * 2))
    columns, rows = (lon - 9) * 1000, (47 - lat) * 1000
    is_clear = (np.abs(columns % 1 - 0.5) < 0.49) & (np.abs(rows % 1 - 0.5) < 0.49)
    assert samples.dtype == dtype and (samples == cover[rows.astype(int), columns.astype(int)])[is_clear].all()


def test_imagery_keeps_three_bands_and_its_black_and_may_be_finer_than_the_ground(command):
    save("ground.tif", np.ones((20, 20), "i2"))
    picture = np.zeros((3, 60, 60), "u1")
    picture[0, :30], picture[2, :, :30] = 200, 90
    save("picture.tif", picture, pixel=(10, 10), alpha=np.ones((60, 60), bool), photometric="rgb")
    command("import", "geo", "ground.tif", "w", "--crs", UTM)
    assert "--spacing 10 " in command("import", "geo", "picture.tif", "w", "--channel", "coarse")
    assert "nearest that does is 10" in command(
        "import", "geo", "picture.tif", "w", "--channel", "a", "--spacing", 9.9, fails=True
    )
    assert "--channel" in command("import", "geo", "picture.tif", "w", fails=True)
    command("import", "geo", "picture.tif", "w", "--channel", "imagery", "--spacing", 10)
    with streamer.open_map("w") as opened:
        assert [(each.samples, each.bands) for each in opened.channels.values()] == [(8, 1), (8, 3), (24, 3)]
        colours = opened.sample("imagery", [500_100, 500_500, 500_500], [5_199_900, 5_199_900, 5_199_500])
    assert colours.tolist() == [[200, 0, 90], [200, 0, 0], [0, 0, 0]]


def test_files_are_read_as_they_are_downloaded_whatever_their_names(command):
    save("a.tif", ROUGH)
    command("import", "geo", "a.tif", "w")
    with zipfile.ZipFile("a {1}.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.tif", "données/a.tif")
        archive.writestr("__MACOSX/données/._a.tif", b"stub")
        archive.writestr("licence.txt", b"Free to use.")
    Path("a.tif.gz").write_bytes(gzip.compress(Path("a.tif").read_bytes()))
    for number, name in enumerate(["a {1}.ZIP", "a.tif.gz", shutil.copy("a.tif", "höhe #1!%20[a].TIF")]):
        command("import", "geo", name, f"w{number}")
        assert np.array_equal(everything(f"w{number}"), everything("w"))


def test_a_place_reaches_folders_packs_and_games(command, tmp_path):
    save("a.tif", ROUGH)
    command("import", "geo", "a.tif", "w", "--crs", UTM)
    streamer.build("w", "w.pak")
    for opener, source in (streamer.open_map, "w"), (streamer.open_map, "w.pak"), (streamer.open, "w.pak"):
        with opener(source) as opened:
            assert pyproj.CRS(opened.crs).to_epsg() == 32632
            x, z = opened.to_ground(9, 0)
            assert type(x) is float and (x, z) == pytest.approx((500_000, 0), abs=1e-6)
            lon, lat = opened.to_lonlat(*opened.to_ground([[8], [9]], [46, 47, 48]))
            assert np.allclose(lon, [[8], [9]]) and np.allclose(lat, [46, 47, 48]) and lon.shape == (2, 3)
            with pytest.raises(streamer.InvalidInputError, match="longitude comes first"):
                opened.to_ground(47, 120)
    assert "UTM zone 32N" in command("info", "w.pak") and "32632" in json.loads(command("info", "w", "--json"))["crs"]
    # The first release refuses any other key.
    assert json.loads((tmp_path / "w/world.json").read_bytes()).keys() == {"format", "block_size", "channels"}


def test_a_world_with_no_place_says_so(command, town_pack):
    for opener in streamer.open_map, streamer.open:
        with opener(town_pack) as opened:
            assert opened.crs is None
            with pytest.raises(streamer.InvalidInputError, match="no place on Earth"):
                opened.to_lonlat(0, 0)
    assert "no place on Earth" in command("fly", town_pack, "--lonlat", "9,47", fails=True)


def test_a_flight_starts_at_a_longitude_and_latitude(command, monkeypatch):
    flights = []
    monkeypatch.setattr("streamer.tools.flights.flight._show", lambda flight, event: flights.append(flight))
    save("a.tif", ROUGH)
    command("import", "geo", "a.tif", "w", "--crs", UTM)
    command("fly", "w", "--lonlat", "{},{}".format(*lonlat_of(UTM, 500_300, 5_199_700)), "--seconds", 0.01)
    assert flights[0].position == pytest.approx((500_300, 5_199_700))
    assert "off this world's map" in command("fly", "w", "--lonlat", "46.95,9", fails=True)
    assert "two numbers" in command("view", "w", "--lonlat", "9", fails=True)


def test_two_survey_tiles_match_their_own_numbers_up_to_the_seam(command, shared):
    tiles = []
    for name in "N48E009", "N48E010":
        with zipfile.ZipFile(shutil.copy(shared / f"alps/{name}.hgt.zip", ".")) as archive:
            tiles.append(np.frombuffer(archive.read(f"{name}.hgt"), ">i2").reshape(1201, 1201))
    raw = np.hstack([tiles[0][:, :-1], tiles[1]]).astype(float)
    raw[raw == -32768] = np.nan
    assert "int16 samples, 76 m apart" in command("import", "geo", ".", "w")
    with streamer.open_map("w") as opened:
        heights = opened.read_samples("height", -200, -700, 400, 1400)
        lon, lat = lonlat_of(opened.crs, *np.meshgrid(np.arange(-200, 200) * 76, np.arange(-700, 700) * 76))
    (column, u), (row, v) = (divmod(each * 1200, 1) for each in (lon - 9, 49 - lat))
    a, b, c, d = (raw[row.astype(int) + down, column.astype(int) + across] for down in (0, 1) for across in (0, 1))
    assert (
        np.nanmax(np.abs(heights - (a + (b - a) * u) * (1 - v) - (c + (d - c) * u) * v)) < 0.8 and heights.min() > 200
    )
