"""Georeferenced files for tests, and the heights that belong in them."""

import warnings

import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp
from rasterio.transform import Affine


def save(name, pixels, crs="EPSG:32632", corner=(500_000, 5_200_000), pixel=(30, 30), driver="GTiff", **options):
    """`corner` is the north-western one. `mask` and `alpha` say which pixels are not void."""
    bands = pixels.reshape(-1, *pixels.shape[-2:])
    mask, alpha, palette = (options.pop(key, None) for key in ("mask", "alpha", "palette"))
    later = {key: options.pop(key) for key in ("scales", "offsets", "units") if key in options}
    if alpha is not None:
        bands = np.concatenate([bands, [alpha * 255]]).astype(pixels.dtype)
        later["colorinterp"] = [ColorInterp.gray, ColorInterp.alpha] if len(bands) == 2 else None
        options |= {"alpha": "yes"} if driver == "GTiff" else {}
    transform = Affine(pixel[0], 0, corner[0], 0, -pixel[1], corner[1]) if crs else None
    shape = bands.shape[::-1]
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(name, "w", driver, *shape, crs, transform, pixels.dtype, **options) as dataset,
    ):
        for key, value in later.items():
            if value is not None:
                setattr(dataset, key, value)
        if palette is not None:
            dataset.write_colormap(1, palette)
        dataset.write(bands)
        if mask is not None:
            dataset.write_mask(mask)
    return name


def hills(lon, lat):
    """Smooth over tens of metres, and unlike itself when turned or moved."""
    return 900 + 200 * np.sin(np.radians(lon) * 9000) * np.cos(lat * 170) + 3000 * (lat % 1 - 0.5) ** 2


def survey(name, crs, corner, pixel, shape, heights=hills, **options):
    """A file of `heights`, taken at the centres of its pixels."""
    rows, columns = np.indices(shape) + 0.5
    lonlat = lonlat_of(crs, corner[0] + columns * pixel[0], corner[1] - rows * pixel[1])
    return save(name, heights(*lonlat).astype("f4"), crs, corner, pixel, **options)


def lonlat_of(crs, x, y):
    return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x, y)
