"""Choosing a world's projection, and finding where each file lies in it."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyproj
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.maps.earth import LONLAT, transform
from streamer.model.grid import Array
from streamer.tools.importers.geo.rasters import Source

_PROBES = 17  # Along each side of a file.
_LARGEST_SCALE = 4
_EARTH = pyproj.Geod(ellps="WGS84")


class Placement(Struct, frozen=True):
    """A file in the world's projection."""

    source: Source
    box: tuple[float, float, float, float]
    """x0, z0, x1 and z1, with a margin."""
    pixel_m: float
    """The side of a square as large as one pixel."""
    stretch: float
    """The most by which a distance on the map differs from the true one, as a share of it."""
    period: float
    """After how much of its own first coordinate the file's system comes round the globe, or 0."""

    def pixels(self, crs: str, x: Array, z: Array) -> Array:
        """The columns and rows at points of the world, with whole numbers at the centres of pixels."""
        source = self.source
        a, b, c, d, e, f = source.transform
        east, north = transform(crs, source.crs, x, z)
        with np.errstate(invalid="ignore"):
            if self.period:
                middle = _own(source, source.width / 2, source.height / 2)[0]
                east = east - self.period * np.round((east - middle) / self.period)
            east, north = east - c, north - f
            return np.array([e * east - b * north, a * north - d * east]) / (a * e - b * d) - 0.5


def named(text: str) -> str:
    """The WKT of a projection that the user gave."""
    try:
        crs = pyproj.CRS.from_user_input(text).to_2d()
    except pyproj.exceptions.CRSError:
        raise InvalidInputError(f"--crs {text!r} is not an EPSG code, PROJ string or WKT that PROJ knows") from None
    directions = [axis.direction for axis in crs.axis_info]
    if not crs.is_projected or any(axis.unit_conversion_factor != 1 for axis in crs.axis_info):
        raise InvalidInputError(f"--crs must be a projection in metres, such as EPSG:32632, and {crs.name} is not")
    if sorted(directions) != ["east", "north"] and len(set(directions)) > 1:  # About a pole, both point the same way.
        raise InvalidInputError(f"--crs must count east and north, and {crs.name} counts {' and '.join(directions)}")
    return crs.to_wkt()


def are_alike(first: str, second: str) -> bool:
    return _parsed(first).equals(_parsed(second), ignore_axis_order=True)


def centred_on(sources: Sequence[Source]) -> str:
    """A stereographic projection: it keeps shapes, and grows alike in whichever direction later imports go."""
    for source in sources:
        if cause := _global_cause(source):
            raise _cannot_hold(source, cause)
    lon, lat = np.concatenate([_lonlat(each, 3).reshape(2, -1) for each in sources], axis=1)
    mean = math.degrees(np.angle(np.exp(1j * np.radians(lon)).sum()))
    around = _wrapped(lon - mean)
    lon_0, lat_0 = (round(float(each), 4) for each in (_wrapped(mean + _midway(around)), _midway(lat)))
    method = pyproj.CRS(proj="sterea", lon_0=lon_0, lat_0=lat_0, datum="WGS84").coordinate_operation
    name = f"Stereographic at {abs(lon_0):.7g}{'EW'[lon_0 < 0]} {abs(lat_0):.7g}{'NS'[lat_0 < 0]}"
    return pyproj.crs.ProjectedCRS(method, name, geodetic_crs=pyproj.CRS(LONLAT)).to_wkt()


def place_all(sources: Sequence[Source], crs: str) -> list[Placement]:
    placements = [_place(source, crs) for source in sources]
    middles = np.array([_lonlat(each, 3)[:, 1, 1] for each in sources]).T
    for source, middle in zip(sources, middles.T, strict=True):
        if _is_torn(pair := np.column_stack([middles[:, 0], middle]), np.array(transform(LONLAT, crs, *pair))):
            raise _cannot_hold(source, f"the projection's edge runs between it and {sources[0].name}")
    return placements


def _place(source: Source, crs: str) -> Placement:
    own, lonlat = _probes(source, _PROBES), _lonlat(source, _PROBES)
    ground = np.array(transform(source.crs, crs, *own))
    factors = _factors(crs).get_factors(*lonlat)
    scales = np.array([factors.tissot_semimajor, factors.tissot_semiminor])
    period = _period(source, crs, own, ground, lonlat[1])
    if period is None or not ((scales > 1 / _LARGEST_SCALE) & (scales < _LARGEST_SCALE)).all():
        raise _cannot_hold(source, _global_cause(source) or "it lies too far from the projection's centre")
    if _is_torn(lonlat, ground) or _is_torn(lonlat.swapaxes(1, 2), ground.swapaxes(1, 2)):
        raise _cannot_hold(source, _global_cause(source) or "the projection's edge runs through it")
    corner = _own(source, source.width / 2 + np.array([0, 0.1, 0]), source.height / 2 + np.array([0, 0, 0.1]))
    sides = np.diff(np.array(transform(source.crs, crs, *corner))[:, [1, 0, 2]]) * 10
    low, high = ground.min(axis=(1, 2)), ground.max(axis=(1, 2))
    margin = 2 * np.abs(sides).sum() + 0.01 * (high - low).max()  # Edges bow out between the probes.
    x0, z0, x1, z1 = np.concatenate([low - margin, high + margin]).tolist()
    pixel_m = math.sqrt(abs(np.linalg.det(sides)))
    return Placement(source, (x0, z0, x1, z1), pixel_m, float(np.abs(scales - 1).max()), period)


def _period(source: Source, crs: str, own: Array, ground: Array, lat: Array) -> float | None:
    """None unless the way back from the world leads to the same pixels, give or take a turn of the globe."""
    misses = (np.array(transform(crs, source.crs, *ground)) - own)[:, np.abs(lat) < 90 - 1e-6]
    if not (np.isfinite(ground).all() and np.isfinite(misses).all()):
        return None
    system, farthest = _parsed(source.crs), float(np.abs(misses[0]).max(initial=0))
    if system.is_geographic:
        period = round(math.tau / system.axis_info[0].unit_conversion_factor, 6)
    else:
        period = farthest if farthest > 1e7 else 0  # A Mercator file may run on past the 180th meridian.
    if period:
        misses[0] -= period * np.round(misses[0] / period)
    a, b, _, d, e, _ = source.transform
    # Changes of datum do not quite undo each other, so allow a few metres.
    slack = max(abs(a), abs(b), abs(d), abs(e), 1e-4 if system.is_geographic else 10)
    return period if (np.abs(misses) <= slack).all() else None


def _is_torn(lonlat: Array, ground: Array) -> bool:
    """Whether neighbours along the last axis land far apart."""
    _, _, true_m = _EARTH.inv(*lonlat[..., :-1], *lonlat[..., 1:])
    return bool((np.hypot(*np.diff(ground)) > _LARGEST_SCALE * true_m + 1).any())


def _global_cause(source: Source) -> str | None:
    lon, lat = _lonlat(source, _PROBES)
    sweep = max(np.abs(_wrapped(np.diff(lon, axis=axis)).sum(axis=axis)).max() for axis in (0, 1))
    poles = np.abs(lat).max() >= 90
    if not _parsed(source.crs).is_geographic:
        a, b, c, d, e, f = source.transform
        east, north = transform(LONLAT, source.crs, np.zeros(2), np.array([90.0, -90]))
        with np.errstate(invalid="ignore"):
            columns, rows = np.linalg.inv([[a, b], [d, e]]) @ [east - c, north - f]
        poles = ((columns >= 0) & (columns <= source.width) & (rows >= 0) & (rows <= source.height)).any()
    else:
        poles |= np.abs(_own(source, np.zeros(2), np.array([0, source.height]))[1]).max() >= 90 - 1e-9
    causes = ["wraps the globe"] * bool(sweep > 300) + ["covers a pole"] * bool(poles)
    return f"it {' and '.join(causes)}" if causes else None


def _cannot_hold(source: Source, cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"{source.name}: the world's projection cannot hold this file: {cause}; cut out the part that you need, "
        "or start a world with a --crs that suits it, such as EPSG:3031 or EPSG:3413 about a pole"
    )


def _lonlat(source: Source, count: int) -> Array:
    try:
        lonlat = np.array(transform(source.crs, LONLAT, *_probes(source, count)))
    except InvalidInputError:
        raise InvalidInputError(f"{source.name}: its projection is not one of the Earth that PROJ can undo") from None
    if not (np.isfinite(lonlat).all() and np.abs(lonlat[1]).max() <= 90 + 1e-6):
        raise InvalidInputError(
            f"{source.name}: its corners lie off the globe; it wraps the globe, or its projection is not the right one"
        )
    lonlat[1] = lonlat[1].clip(-90, 90)
    return lonlat


def _probes(source: Source, count: int) -> Array:
    """A lattice from the centre of its first pixel to that of its last, in its own coordinates."""
    return _own(source, *np.meshgrid(*(np.linspace(0.5, side - 0.5, count) for side in (source.width, source.height))))


def _own(source: Source, columns: Array | float, rows: Array | float) -> Array:
    a, b, c, d, e, f = source.transform
    return np.array([a * columns + b * rows + c, d * columns + e * rows + f])


def _wrapped(degrees: Array) -> Array:
    return np.asarray((degrees + 180) % 360 - 180)


def _midway(values: Array) -> Array:
    return np.asarray((values.min() + values.max()) / 2)


_parsed = lru_cache(256)(pyproj.CRS)
_factors = lru_cache(4)(pyproj.Proj)
