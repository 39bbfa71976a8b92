"""Where on Earth a world's ground lies, for the commands that say so or start there."""

import numpy as np

from streamer.errors import InvalidInputError
from streamer.maps.map import Map
from streamer.model import grid
from streamer.model.channels import Scene


def ground_at(opened: Map, lon: float, lat: float) -> tuple[float, float]:
    """Refuses a place off the map, as when the two are swapped."""
    x, z = opened.to_ground(lon, lat)
    bx, bz = int(x // opened.block_size), int(z // opened.block_size)
    # One block is far less to download than the extent.
    if all(opened.read_block(name, bx, bz) is None for name in _stored(opened)) and (whole := extent(opened)):
        bx0, bz0, bx1, bz1 = whole
        if not (bx0 <= bx < bx1 and bz0 <= bz < bz1):
            raise InvalidInputError(f"{lon:g},{lat:g} is off this world's map, which covers {degrees(opened, whole)}")
    return x, z


def extent(opened: Map) -> grid.Box | None:
    """Of all channels."""
    return grid.enclosing(filter(None, map(opened.extent, _stored(opened))))


def degrees(opened: Map, blocks: grid.Box) -> str:
    """The span of longitudes, eastwards and so perhaps across the 180th meridian, and that of latitudes."""
    x0, z0, x1, z1 = np.multiply(blocks, opened.block_size)
    lon, lat = opened.to_lonlat(*np.meshgrid(np.linspace(x0, x1, 33), np.linspace(z0, z1, 33)))
    around = (lon - lon[16, 16] + 180) % 360
    west, east = lon.flat[around.argmin()], lon.flat[around.argmax()]
    return f"longitudes {west:.3f} to {east:.3f} and latitudes {lat.min():.3f} to {lat.max():.3f}"


def _stored(opened: Map) -> list[str]:
    return [name for name, channel in opened.channels.items() if not isinstance(channel, Scene)]
