"""How far the 3-D viewer sees, and the windows that follow its camera."""

import math

from msgspec import Struct

import streamer
from streamer.engines import panda3d
from streamer.model.channels import chunk_side
from streamer.tools.viewer.survey import Site

_FURTHEST_M = 200_000
_DETAIL_SAMPLES = 192
_TREE_LEVELS = 2
"""Beyond these, too few are left to look like a forest."""


class Outlook(Struct, frozen=True):
    distance_m: float
    detail_m: float | None = None
    """None where there is no terrain."""
    is_whole: bool = False
    """All of the world is within that distance, so the haze need not hide where it ends."""


def outlook_of(opened: streamer.Map, site: Site, sharpness: float) -> Outlook:
    ground = opened.channels.get(site.ground or "")
    if not isinstance(ground, streamer.Raster) or (extent := opened.extent(ground.name)) is None:
        return Outlook(site.radius_m)
    across_m = math.dist(extent[:2], extent[2:]) * opened.block_size
    chunk_m = ground.chunk_blocks * opened.block_size
    detail_m = chunk_m * max(4, min(_DETAIL_SAMPLES / chunk_side(ground), 8) * sharpness)
    distance_m = max(min(across_m, max(_FURTHEST_M, 8 * detail_m)), site.radius_m)
    return Outlook(distance_m, detail_m, distance_m >= across_m)


class Windows:
    def __init__(self, world: streamer.World, site: Site, outlook: Outlook, shaders: panda3d.Shaders) -> None:
        self._detail_m, self._shaders = outlook.detail_m, shaders
        (x, z, _), far_m, detail_m = site.eye, outlook.distance_m, outlook.detail_m
        surfaces = [name for name in (site.ground, site.water) if name]
        wanted = [
            (surfaces, far_m, detail_m),
            (site.forests, min(far_m, detail_m * 2**_TREE_LEVELS) if detail_m else far_m, detail_m),
            (site.scenes, far_m, detail_m and site.radius_m),  # A node with a `ViewDistance` shows from further away.
        ]
        self._all = [
            world.add_window(streamer.Circle(x, z, radius_m), channels=channels, detail=detail)
            for channels, radius_m, detail in wanted
            if channels
        ]

    def move_to(self, x: float, z: float, height: float, facing: tuple[float, float]) -> None:
        for each in self._all:
            each.move_to(x, z, height=height)
            each.facing = facing
        self._shaders.follow(self._detail_m, height)

    @property
    def ready(self) -> bool:
        return all(each.ready for each in self._all)

    @property
    def progress(self) -> float:
        return min((each.progress for each in self._all), default=1)
