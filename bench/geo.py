"""Importing and building the Alps, beside GDAL warping them to a cloud-optimised GeoTIFF with overviews.

Both run as commands, on all cores, and make int16 samples of the same projection and spacing by bilinear resampling.
GDAL is judged by the better of DEFLATE and ZSTD, for time and for bytes separately.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyproj
import rasterio

import streamer
from bench import tiles
from bench.measuring import Row, duration, peak_bytes_of, race

CODECS = "deflate", "zstd"


def run(scratch: Path) -> Iterator[Row]:
    small, large = tiles.repeated(scratch / "small", 3, 2), tiles.repeated(scratch / "large", 9, 8)
    source, numbers = tiles.ALPS if tiles.ALPS.exists() else small, itertools.count()

    def ours() -> Path:
        tiles.command("import", "geo", source, world := scratch / f"world-{next(numbers)}")
        tiles.command("build", world, world.with_suffix(".pak"))
        return world

    with streamer.open_map(world := ours()) as opened:
        crs, spacing = opened.crs, opened.block_size / opened.channels["height"].samples
    peers = {
        codec: partial(tiles.command, source, scratch / f"{codec}.tif", crs, spacing, codec, module="bench.cog")
        for codec in CODECS
    }
    times = race({"ours": ours} | peers, 5)
    quickest = min(times[codec] for codec in CODECS)
    beside = f"GDAL to a COG: {duration(quickest)}"
    yield Row("Importing and building six survey tiles", duration(times["ours"]), beside, times["ours"] / quickest, 2)

    pack_bytes, cog_bytes = world.with_suffix(".pak").stat().st_size, min(_size(scratch, codec) for codec in CODECS)
    yield Row("Their pack", _mb(pack_bytes), f"the COG: {_mb(cog_bytes)}", pack_bytes / cog_bytes, 0.8)
    folder_bytes, raw_bytes = tiles.size_bytes(world), tiles.size_bytes(small)
    yield Row("Their editable world", _mb(folder_bytes), f"raw tiles: {_mb(raw_bytes)}", folder_bytes / raw_bytes, 2)
    yield from _errors(world, scratch / f"{CODECS[0]}.tif", spacing)

    for verb, arguments in (
        ("importing", lambda folder: ["import", "geo", folder, f"{folder}.world", "--workers", 2]),
        ("building", lambda folder: ["build", f"{folder}.world", f"{folder}.pak"]),
    ):
        less, more = (peak_bytes_of(["-m", "streamer", *arguments(folder)]) for folder in (small, large))
        measure = f"Twelve times the ground, peak memory of {verb}"
        yield Row(measure, _mb(more), f"six tiles: {_mb(less)}", more / less, 1.25)
        yield Row("The same, against the ceiling", _mb(more), "600 MB", more / 600e6, 1)


def _errors(world: Path, cog: Path, spacing: float) -> Iterator[Row]:
    """Against the tiles' own numbers, interpolated at each sample's exact place. Rounding alone costs 0.5 m."""
    steps = np.arange(-1400, 1400)
    with streamer.open_map(world) as opened:
        crs, samples = opened.crs, opened.read_samples("height", -1400, -1400, 2800, 2800)
    ours, is_seam = _error(samples, crs, steps * spacing, steps * spacing)
    with rasterio.open(cog) as peer:
        inner = np.s_[100:-100]
        xs, zs = (np.arange(peer.width) + 0.5) * spacing, (np.arange(peer.height) + 0.5) * -spacing
        theirs, _ = _error(
            peer.read(1)[inner, inner], crs, (peer.bounds.left + xs)[inner], (peer.bounds.top + zs)[inner]
        )
    worst, peers_worst = np.nanmax(ours), np.nanmax(theirs)
    yield Row("Their heights, the worst error", f"{worst:.2f} m", f"GDAL: {peers_worst:.2f} m", worst / peers_worst, 1)
    at, away = (np.sqrt(np.nanmean(ours[where] ** 2)) for where in (is_seam, ~is_seam))
    yield Row("Their heights, RMS error at the seams", f"{at:.3f} m", f"elsewhere: {away:.3f} m", at / away, 1.1)


def _error(samples: np.ndarray, crs: str, xs: np.ndarray, zs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NaN beside a void. Also which samples are within a pixel of a tile's edge."""
    source = np.where((raw := tiles.heights()) == -32768, np.nan, raw)
    lon, lat = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*np.meshgrid(xs, zs))
    places = np.array([49 - lat, lon - 8]) * tiles.SIDE
    (row, column), (v, u) = places.astype(int), places % 1
    a, b, c, d = (source[row + down, column + across] for down in (0, 1) for across in (0, 1))
    exact = (a + (b - a) * u) * (1 - v) + (c + (d - c) * u) * v
    return np.abs(samples - exact), ((places + 1) % tiles.SIDE < 2).any(axis=0)


def _size(scratch: Path, codec: str) -> int:
    return (scratch / f"{codec}.tif").stat().st_size


def _mb(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:.3g} MB"
