"""The heights in a GeoTIFF, or in any other raster that GDAL reads, pixel for pixel."""

import math
from pathlib import Path

import numpy as np

from streamer.errors import InvalidInputError
from streamer.tools.importers import gdal, pictures
from streamer.tools.importers.heights import Heights, check_size, degrees_warning
from streamer.tools.importers.pictures import Encoding


def read(file: Path, encoding: Encoding | None) -> Heights:
    with gdal.offline():
        names = gdal.names_in(file)
        if file.suffix.lower() == ".zip":
            names = [name for name, _ in gdal.open_all(names, is_optional=True) if name.looks_like_a_raster()]
            if len(names) != 1:
                raise InvalidInputError(f"{file}: it should hold one heightmap, and it holds {len(names)}")
        with gdal.open_raster(names[0]) as dataset:
            return _heights(file, names[0], dataset, encoding)


def _heights(file: Path, name: gdal.Name, dataset: gdal.Dataset, encoding: Encoding | None) -> Heights:
    check_size(file, dataset.width, dataset.height)
    bands, warning = gdal.bands_of(name, dataset), _check_shape(file, dataset)
    if len(bands.indexes) not in (1, 3):
        raise InvalidInputError(f"{file}: a heightmap has one band or is a picture, and this has {len(bands.indexes)}")
    values, is_void = gdal.read(name, dataset, bands)
    if bands.has_palette:
        palette = dataset.colormap(1)
        colours = np.array([palette.get(index, (0, 0, 0))[:3] for index in range(int(values.max()) + 1)], np.uint8)
        values = np.moveaxis(colours[values[0]], -1, 0)
    samples = pictures.heights_of(file, np.moveaxis(values, 0, -1), is_void, encoding)
    transform = dataset.transform
    is_south_up = transform.e > 0 and not transform.is_identity  # The identity stands for no position at all.
    upright = np.s_[:: 1 if is_south_up else -1, :: -1 if transform.a < 0 else 1]
    scale, offset = bands.scales[0], bands.offsets[0]
    return Heights(samples[upright], is_void[upright], None if scale == 1 else scale, offset or None, warning)


def _check_shape(file: Path, dataset: gdal.Dataset) -> str | None:
    """A heightmap's samples are as far apart eastwards as northwards. Returns a warning."""
    transform, (across, down) = dataset.transform, dataset.res
    latitude = transform.f + transform.e * dataset.height / 2
    is_degrees = bool(dataset.crs and dataset.crs.is_geographic)
    is_square_on_the_ground = is_degrees and math.isclose(across * math.cos(math.radians(latitude)), down, rel_tol=0.05)
    if is_square_on_the_ground:
        return None
    if not math.isclose(across, down, rel_tol=0.01):
        raise InvalidInputError(
            f"{file}: its pixels are {across:g} by {down:g}, not square, so the ground would be squashed; "
            "`streamer import geo` resamples it"
        )
    if transform.b or transform.d:
        return f"{file} is turned, so +z is not north; `streamer import geo` sets it straight"
    return degrees_warning(file, latitude) if is_degrees else None
