"""`import geo` on bad files, failing disks and other machines, and with the network in reach."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import distributed
import numpy as np
import pytest

from streamer.tools.importers.geo import importing, pieces, workers
from tests import power
from tests.importers.rasters import save
from tests.importers.test_geo import ROUGH, UTM, everything


def files_of(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def tiles(command, monkeypatch):
    """Three files in pieces of their own, with a commit after each, and the arguments that import them."""
    monkeypatch.setattr(importing, "_COMMIT_BYTES", 1)
    names = [save(f"{n}.tif", ROUGH + n, corner=(495_000 + n * 15_360, 5_200_000)) for n in range(3)]
    return "import", "geo", *names, "--crs", UTM


@pytest.fixture
def made(monkeypatch):
    """The pieces that are made from now on."""
    make, seen = pieces.make, []
    monkeypatch.setattr(pieces, "make", lambda job: seen.append(job.piece) or make(job))
    return seen


@pytest.mark.parametrize(
    ("place", "options", "cause"),
    [
        ((None,), [], "no projection"),
        (("EPSG:4326", (-180, 30), (360 / 81, 1)), [], "wraps the globe"),
        (("EPSG:4326", (10, 90), (0.01, 0.01)), [], "covers a pole"),
        (("EPSG:3031", (-1000, 1000)), [], "covers a pole"),
        (("EPSG:3031", (-1000, 1000)), ["--crs", "EPSG:3857"], "covers a pole"),
        (("EPSG:4326", (179.6, 10), (0.01, 0.01)), ["--crs", "EPSG:3857"], "edge runs through it"),
        (("EPSG:4326", (95, 1), (0.01, 0.01)), ["--crs", UTM], "too far"),
        (("EPSG:4326", (500_000, 5_200_000)), [], "projection"),
        (("IAU_2015:49900", (10, 10), (0.01, 0.01)), [], "not one of the Earth"),
        ((UTM,), ["--spacing", 0.001], "past the limit"),
    ],
)
def test_a_file_that_has_no_place_is_named_with_the_cause_and_makes_no_world(command, place, options, cause):
    said = command("import", "geo", save("odd.tif", ROUGH, *place), "w", *options, fails=True)
    assert "odd.tif" in said and cause in said and not Path("w").exists()


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (["--crs", "EPSG:4326"], "in metres"),
        (["--crs", "EPSG:2263"], "in metres"),
        (["--crs", "EPSG:2048"], "east and north"),
        (["--crs", "flat"], "PROJ"),
        (["--workers", 0], "--workers"),
        (["--spacing", "nan"], "--spacing"),
        (["none.tif"], "none.tif"),
        (["empty"], "no raster"),
    ],
)
def test_a_bad_argument_is_one_line(command, options, word):
    Path("empty").mkdir()
    assert word in command("import", "geo", save("a.tif", ROUGH), *options, "w", fails=True)


def test_a_file_of_voids_makes_no_world(command):
    assert "every pixel is a void" in command("import", "geo", save("a.tif", ROUGH * np.nan), "w", fails=True)
    assert not Path("w").exists()


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("a.tif", "GTiff"),
        ("a.png", "PNG"),
        ("a.jpg", "JPEG"),
        ("a.bil", "EHdr"),
        ("a.bsq", "ENVI"),
        ("a.asc", "AAIGrid"),
    ],
)
def test_a_truncated_tile_is_named_and_leaves_the_world_as_it_was(command, name, driver):
    command("import", "geo", save("first.tif", ROUGH), "w")
    before = files_of("w")
    Path("in").mkdir()
    file = Path(save(f"in/{name}", (ROUGH // 12).astype("u1"), driver=driver))
    os.truncate(file, file.stat().st_size * 2 // 3)
    said = command("import", "geo", "in", "w", "--channel", "more", fails=True)
    assert name in said and "cut short" in said and files_of("w") == before


def test_an_import_goes_on_from_a_tile_that_was_put_right(command, tiles, made):
    command(*tiles, "clean")
    whole, count = Path("0.tif").read_bytes(), len(made)
    Path("0.tif").write_bytes(whole[:9000])
    assert "goes on from there" in command(*tiles, "w", fails=True)
    Path("0.tif").write_bytes(whole)
    min(Path("w/fields").iterdir()).unlink()
    made.clear()
    assert "1 piece already done" in command(*tiles, "w")
    assert len(made) == count - 1 and files_of("w/fields") == files_of("clean/fields")
    assert files_of("w").keys() == files_of("clean").keys()


def test_a_disk_that_fills_up_at_any_point_leaves_an_import_that_can_be_finished(command, tiles, tmp_path):
    command(*tiles[:3], *tiles[5:], "clean")
    for step in range(3, 45, 7):
        with power.fragile(tmp_path, power.failing_at(step, for_good=True)):
            said = command(*tiles[:3], *tiles[5:], "w", fails=True)
        assert re.search(r"error: (.*[/\\])?w\b.*: No space", said)
        command(*tiles[:3], *tiles[5:], "w")
        assert np.array_equal(everything("w"), everything("clean"))
        shutil.rmtree("w")


def test_an_import_on_processes_is_killed_and_resumes_to_the_same_bytes(command, tiles):
    script = (
        "import os; from streamer.tools.importers.geo import importing, resuming, workers\n"
        "importing._COMMIT_BYTES = 1; workers._MOST_THREADS = 0; save = resuming.Log.save\n"
        "resuming.Log.save = lambda log: (save(log), os._exit(9))\n"
        "from streamer.cli.main import main; main()"
    )
    # The worker holds these pipes too, so this returns only if it ends with its parent.
    killed = subprocess.run([sys.executable, "-c", script, *tiles, "w", "--workers", "1"], capture_output=True)
    assert killed.returncode == 9, killed.stderr
    assert "1 piece already done" in command(*tiles, "w", "--workers", 3)
    command(*tiles, "clean", "--workers", 1)
    assert files_of("w/fields") == files_of("clean/fields")


def test_a_dask_cluster_makes_the_same_bytes(command, tiles, monkeypatch):
    command(*tiles, "clean")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        command(*tiles, "w", "--scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count >= 3
        os.truncate("1.tif", 9000)
        assert "1.tif: it is cut short" in command(*tiles, "x", "--scheduler", cluster.scheduler_address, fails=True)
    assert files_of("w/fields") == files_of("clean/fields")
    monkeypatch.setattr(workers, "_CONNECTING_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "no Dask scheduler" in command(*tiles, "y", "--scheduler", address, fails=True)


@pytest.fixture
def trap(monkeypatch):
    """A URL on loopback, and a list of whoever connected to it. The environment invites them."""
    callers = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = "http://{}:{}".format(*server.getsockname())

        def listen():
            while (request := (caller := server.accept()[0]).recv(200)) != b"stop":
                callers.append(request)
                caller.close()
            caller.close()

        (listener := threading.Thread(target=listen, daemon=True)).start()
        settings = {"no_proxy": "*", "PROJ_NETWORK": "ON", "PROJ_NETWORK_ENDPOINT": url, "AWS_HTTPS": "NO"}
        settings |= {"AWS_S3_ENDPOINT": url[7:], "AWS_NO_SIGN_REQUEST": "YES", "AWS_VIRTUAL_HOSTING": "FALSE"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield url, callers
        with socket.create_connection(server.getsockname()) as last:
            last.sendall(b"stop")
        listener.join()


def vrt(source, band="", rest=""):
    return (
        f'<VRTDataset rasterXSize="81" rasterYSize="61"><SRS>{UTM}</SRS>'
        "<GeoTransform>5e5,30,0,52e5,0,-30</GeoTransform>"
        f'<VRTRasterBand dataType="Float32" {band}>{rest}<SimpleSource><SourceFilename relativeToVRT="1">'
        f"{source.replace('&', '&amp;')}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )


SERVICE = """<GDAL_WMS><Service name="TMS"><ServerUrl>{url}/${{z}}/${{x}}/${{y}}.png</ServerUrl></Service><DataWindow>
<UpperLeftX>0</UpperLeftX><UpperLeftY>999</UpperLeftY><LowerRightX>999</LowerRightX><LowerRightY>0</LowerRightY>
<TileLevel>0</TileLevel><TileCountX>1</TileCountX><TileCountY>1</TileCountY></DataWindow>
<Projection>EPSG:3857</Projection><BandsCount>1</BandsCount></GDAL_WMS>"""


@pytest.mark.parametrize(
    "source",
    [
        "{url}/a.tif",
        "/vsicurl/{url}/a.tif",
        "/vsicurl_streaming/{url}/a.tif",
        "/vsicurl?proxy={url}&url={url}/a.tif",
        "/vsizip//vsicurl/{url}/a.zip/a.tif",
        "/vsis3/bucket/a.tif",
        'NETCDF:"{url}/a.nc":z',
        'NETCDF:"{url}/a.nc#mode=bytes":z',
        'ZARR:"/vsicurl?proxy={url}&url={url}/a.zarr"',
        "WMS:{url}/?",
        "service.xml",
    ],
)
def test_no_url_is_opened_whatever_a_vrt_says(command, trap, source):
    url, callers = trap
    Path("outer.vrt").write_text(vrt("inner.vrt"))
    Path("inner.vrt").write_text(vrt(source.format(url=url)))
    Path("service.xml").write_text(SERVICE.format(url=url))
    for kind, name in ("geo", "outer.vrt"), ("heightmap", "inner.vrt"):
        assert name in command("import", kind, name, "w", fails=True)
    assert not callers and not Path("w").exists() and os.environ["no_proxy"] == "*"


def test_nor_whatever_a_sidecar_or_an_argument_says(command, trap):
    url, callers = trap
    Path("service.xml").write_text(SERVICE.format(url=url))
    for name in "service.xml", f"{url}/a.tif", f"/vsicurl/{url}/a.tif":
        assert "only local files" in command("import", "geo", name, "w", fails=True)
    save("a.tif", ROUGH)
    is_mask = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
    Path("a.tif.msk").write_text(vrt(f"{url}/mask.tif").replace("<SRS>", is_mask + "<SRS>"))
    Path("a.tif.aux.xml").write_text(
        f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}/a.ovr</MDI></Metadata></PAMDataset>'
    )
    assert "only local files" in command("import", "geo", "a.tif", "w", fails=True)
    assert not callers


def test_a_local_vrt_speaks_for_its_tiles_and_runs_no_code(command, monkeypatch):
    Path("in").mkdir()
    save("in/a.tif", ROUGH, None)
    Path("in/b.vrt").write_text(vrt("a.tif"))
    assert "1 file" in command("import", "geo", "in", "w")
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    code = (
        "<PixelFunctionType>f</PixelFunctionType><PixelFunctionLanguage>Python</PixelFunctionLanguage>"
        "<PixelFunctionCode>def f(*a, **k): open('ran', 'w')</PixelFunctionCode>"
    )
    Path("in/b.vrt").write_text(vrt("a.tif", 'subClass="VRTDerivedRasterBand"', code))
    assert "b.vrt" in command("import", "geo", "in", "w", fails=True) and not Path("ran").exists()


def test_no_grid_is_fetched_and_the_package_alone_loads_no_geography(command, trap, tmp_path, monkeypatch):
    _, callers = trap
    monkeypatch.setenv("PROJ_USER_WRITABLE_DIRECTORY", str(tmp_path))
    save("a.tif", ROUGH, "EPSG:27700", (400_000, 300_000))
    script = """if True:
        import sys, streamer, streamer.cli.main
        assert not {"rasterio", "pyproj"} & sys.modules.keys()
        from pathlib import Path
        from streamer.tools.importers.geo.importing import import_geo
        import pyproj
        import_geo([Path("a.tif")], Path("centred"))
        import_geo([Path("a.tif")], Path("w"), crs="EPSG:27700")
        with streamer.open_map("w") as opened:
            print(*opened.to_lonlat(400_000, 300_000), flush=True)
        sys.stdin.readline()
        pyproj.Transformer.from_crs(27700, 4326).transform(400_000, 300_000)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        assert list(map(float, child.stdout.readline().split())) == pytest.approx([-2.0014, 52.5978], abs=1e-3)
        assert not callers
    assert b"OSTN15" in callers[0]  # The program's own use of PROJ still has the network, as it asked.
