"""The channel that the 3-D viewer drapes over its ground."""

import numpy as np

import streamer
from streamer.engines.panda3d import Imagery


def channel_in(world: streamer.World) -> streamer.Raster | None:
    """In a world with no place on Earth, three bands are as likely to be normals or the weights of textures."""
    pictures = [
        each
        for each in world.channels.values()
        if isinstance(each, streamer.Raster) and each.bands in (3, 4) and (world.crs or each.name == "imagery")
    ]
    return min(pictures, key=lambda each: each.name != "imagery", default=None)


def paint_for(opened: streamer.Map, channel: streamer.Raster, x: float, z: float) -> Imagery:
    """Satellites use only a part of their range, so the brightness goes by the ground near (x, z)."""
    if channel.dtype == np.uint8:
        return Imagery(channel.name, fill=channel.fill)
    xs, zs = np.random.default_rng(0).normal((x, z), 32 * opened.block_size, (2000, 2)).T
    white = float(np.percentile(np.nan_to_num(opened.sample(channel.name, xs, zs)), 99.5))
    return Imagery(channel.name, white if white > 0 else 255, channel.fill)
