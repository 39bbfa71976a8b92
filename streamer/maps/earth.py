"""A world's place on Earth: the projection whose eastings and northings are its x and z.

It is WKT in a file of its own, since the first release refuses a world.json with a key that it does not know. Only
the conversions need pyproj.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamer import extras
from streamer.errors import InvalidInputError
from streamer.files.vfs.files import Files
from streamer.formats.manifest import CRS_PATH, Manifest
from streamer.model import checks, limits
from streamer.model.channels import Scene
from streamer.model.grid import Array

if TYPE_CHECKING:
    import pyproj

LONLAT = "EPSG:4326"


class Placed:
    """What a map and a streaming world know of their place."""

    @property
    def crs(self) -> str | None:
        """The projection of (x, z), as WKT. None for a world with no place on Earth."""
        return self._crs()

    def to_ground(self, lon: ArrayLike, lat: ArrayLike) -> tuple[Any, Any]:
        """The (x, z) of a WGS 84 longitude and latitude in degrees, for numbers or arrays."""
        crs, (lon, lat) = self._required_crs(), checks.points(lon, lat, ("lon", "lat"))
        if (np.abs(lat) > 90).any():
            raise InvalidInputError("lat must be from -90 to 90; the longitude comes first")
        return _finite(*transform(LONLAT, crs, (lon + 180) % 360 - 180, lat), "lon and lat")

    def to_lonlat(self, x: ArrayLike, z: ArrayLike) -> tuple[Any, Any]:
        """The WGS 84 longitude, from -180 to 180, and latitude of (x, z), for numbers or arrays."""
        return _finite(*transform(self._required_crs(), LONLAT, *checks.points(x, z)), "x and z")

    def _crs(self) -> str | None:
        raise NotImplementedError

    def _required_crs(self) -> str:
        if (crs := self._crs()) is None:
            raise InvalidInputError("this world has no place on Earth; `streamer import geo` gives it one")
        return crs


def crs_in(files: Files, world: Manifest) -> str | None:
    # Scenes alone may lie loose on a server, which should not be asked for a file that only maps have.
    is_loose = files.is_remote() and all(isinstance(each, Scene) for each in world.channels.values())
    if is_loose or files.find(CRS_PATH, limit_bytes=limits.MANIFEST_BYTES) is None:
        return None
    return files.read(CRS_PATH, limits.MANIFEST_BYTES).decode("utf-8-sig", "replace").strip()


def name_of(crs: str) -> str:
    named = re.match(r'\w+\["((?:[^"]|"")*)"', crs)
    return named[1].replace('""', '"') if named else crs


def transform(source: str, target: str, x: Array, y: Array) -> tuple[Array, Array]:
    """Eastings or longitudes first. Points that either system cannot hold come out infinite."""
    with offline_proj():
        first, second = _transformer(source, target).transform(x, y)
    return np.asarray(first), np.asarray(second)


@contextmanager
def offline_proj() -> Iterator[None]:
    """PROJ downloads datum grids if the environment or the game has allowed that. Not on our account."""
    with extras.needed("geo", "A place on Earth"):
        from pyproj import network
    if not network.is_network_enabled():  # type: ignore[attr-defined]
        yield
        return
    network.set_network_enabled(False)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        network.set_network_enabled(True)  # type: ignore[attr-defined]


@lru_cache(64)
def _transformer(source: str, target: str) -> "pyproj.Transformer":
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        cause = " ".join(str(error).split())
        raise InvalidInputError(f"the projection in {CRS_PATH} cannot be used: {cause[-200:]}") from None


def _finite(first: Array, second: Array, what: str) -> tuple[Any, Any]:
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise InvalidInputError(f"{what} lie outside what this world's projection can hold")
    return (first, second) if first.ndim else (float(first), float(second))
