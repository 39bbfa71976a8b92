"""Finding the rasters among files and folders, and what each one's header says."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyproj
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError, NotFoundError, from_os
from streamer.files.storage import disk
from streamer.tools.importers import gdal
from streamer.tools.importers.destination import has_world

_FOOT, _SURVEY_FOOT = 0.3048, 1200 / 3937
_UNITS_M = {
    **dict.fromkeys(("m", "metre", "meter", "metres", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet", "international foot"), _FOOT),
    **dict.fromkeys(("us survey foot", "us survey feet", "ftus", "us-ft", "foot_us"), _SURVEY_FOOT),
    "km": 1000.0,
    "dm": 0.1,
    "cm": 0.01,
    "centimetre": 0.01,
    "mm": 0.001,
    "millimetre": 0.001,
}
_SIDECARS = (".ovr", ".msk", ".aux", ".rrd", ".aux.xml")


class Source(Struct, frozen=True):
    name: gdal.Name
    stamp: tuple[tuple[int, int], ...]
    """The size and time of each of its files."""
    width: int
    height: int
    bands: gdal.Bands
    """Its scales and offsets give metres."""
    crs: str
    transform: tuple[float, ...]
    """From the (column, row) of a pixel's corner to its own coordinates: two rows of three."""
    row_bytes: int
    """What one row of pixels takes in GDAL's cache, if the file is stored in whole rows. Otherwise 0."""


def find(given: Sequence[Path], on_found: Callable[[str], None], warnings: list[str]) -> list[Source]:
    """In the order given, and a folder's in the order of their names."""
    found: dict[str, Source] = {}
    for location in given:
        if not disk.exists(location):
            is_url = location.parts[0].endswith(":") or location.as_posix().startswith("/vsi")
            raise NotFoundError(f"{location}: there is no such file" + ("; only local files are read" * is_url))
        sources = _sources_in(location, on_found, warnings)
        if not sources:
            raise InvalidInputError(f"{location}: it holds no raster that GDAL reads")
        found |= {str(source.name): source for source in sources}
    return list(found.values())


def _sources_in(location: Path, on_found: Callable[[str], None], warnings: list[str]) -> list[Source]:
    is_folder = disk.is_folder(location)
    names = [name for file in (_files_under(location) if is_folder else [location]) for name in gdal.names_in(file)]
    if is_optional := is_folder or location.suffix.lower() == ".zip":
        names = [name for name in names if not str(name).lower().endswith(_SIDECARS)]
    outcomes: dict[str, Source | InvalidInputError] = {}
    parts: set[str] = set()
    for name, dataset in gdal.open_all(names, is_optional):
        on_found(name.file.name)
        if (key := os.path.normpath(name.for_gdal())) in parts:
            continue
        try:
            outcomes[key] = _described(name, dataset, warnings)
        except InvalidInputError as error:
            outcomes[key] = error
        # A VRT beside its tiles speaks for them, as one file of an ArcInfo grid does for the others.
        parts |= set(map(os.path.normpath, dataset.files)) - {key}
    sources = []
    for key, outcome in outcomes.items():
        if key not in parts:
            if isinstance(outcome, InvalidInputError):
                raise outcome
            sources.append(outcome)
    return sources


def _files_under(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise from_os(error, error.filename)

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not (name.startswith(".") or has_world(inner := Path(parent, name)) or os.path.realpath(inner) in seen)
        ]
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _described(name: gdal.Name, dataset: gdal.Dataset, warnings: list[str]) -> Source:
    bands = gdal.bands_of(name, dataset)
    if dataset.gcps[0] and not dataset.crs:
        raise InvalidInputError(f"{name}: it has control points but no projection; run it through gdalwarp first")
    crs, flat_m, upright_m = _system(dataset.crs.to_wkt(version="WKT2_2019")) if dataset.crs else (None, 1, None)
    if crs is None:
        raise InvalidInputError(
            f"{name}: it has no projection, so it has no place on Earth; put its .prj file beside it, "
            "or use `streamer import heightmap`"
        )
    transform = dataset.transform
    if transform.is_identity or transform.is_degenerate or not np.isfinite(transform[:6]).all():
        raise InvalidInputError(f"{name}: it has a projection but no position in it; is its world file missing?")
    if len(bands.indexes) == 1:
        unit_m = _UNITS_M.get((dataset.units[0] or "").strip().lower())
        if unit_m is None and upright_m is None and flat_m != 1 and np.dtype(bands.dtype).itemsize > 1:
            warnings.append(f"{name} is not laid out in metres and names no unit for its values; they are kept as is")
        factor = (unit_m or abs(upright_m or 1)) * (-1 if (upright_m or 1) < 0 else 1)
        bands = replace(bands, scales=(bands.scales[0] * factor,), offsets=(bands.offsets[0] * factor,))
    stamp = []
    for file in (name.file, *dataset.files):
        with suppress(OSError):  # Those inside an archive.
            status = os.stat(file)
            stamp.append((status.st_size, status.st_mtime_ns))
    in_rows = dataset.block_shapes[0][1] >= dataset.width
    row_bytes = in_rows * dataset.width * dataset.count * np.dtype(bands.dtype).itemsize
    return Source(name, tuple(stamp), dataset.width, dataset.height, bands, crs, tuple(transform[:6]), row_bytes)


@lru_cache(256)
def _system(wkt: str) -> tuple[str | None, float, float | None]:
    """Its horizontal part, if that is on the Earth; the metres in a unit of that; and those in a unit upwards."""
    try:
        whole = pyproj.CRS(wkt)
        flat = whole.to_2d()
    except pyproj.exceptions.CRSError:
        return None, 1, None
    if not (flat.is_geographic or flat.is_projected):
        return None, 1, None
    signs = {"up": 1, "down": -1}
    upright = [
        signs[axis.direction] * axis.unit_conversion_factor for axis in whole.axis_info if axis.direction in signs
    ]
    flat_m = flat.axis_info[0].unit_conversion_factor if flat.is_projected else 1
    return flat.to_wkt(), flat_m, upright[0] if upright else None
