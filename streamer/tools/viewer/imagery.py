"""Imagery, draped over the 3-D viewer's ground as a texture for each chunk."""

import math
from collections.abc import Callable

import numpy as np
from panda3d import core

import streamer
from streamer.engines import panda3d
from streamer.engines.panda3d.terrain import Colours
from streamer.maps.map import written_blocks
from streamer.model.grid import Array, Mask

_MOST_TEXELS = 256


def channel_in(world: streamer.World) -> streamer.Raster | None:
    """In a world with no place on Earth, three bands are as likely to be normals or the weights of textures."""
    pictures = [
        each
        for each in world.channels.values()
        if isinstance(each, streamer.Raster) and each.bands in (3, 4) and (world.crs or each.name == "imagery")
    ]
    return min(pictures, key=lambda each: each.name != "imagery", default=None)


class Drape:
    """Any thread may use it. It reads through a map, since the imagery's chunks need not match the ground's."""

    def __init__(self, opened: streamer.Map, channel: streamer.Raster, x: float, z: float) -> None:
        self._map, self._channel = opened, channel
        self._white = 255.0
        if channel.dtype != np.uint8:  # Satellites use only a part of their range, so go by the ground near (x, z).
            xs, zs = np.random.default_rng(0).normal((x, z), 32 * opened.block_size, (2000, 2)).T
            self._white = float(np.percentile(np.nan_to_num(opened.sample(channel.name, xs, zs)), 99.5)) or 255

    def under(self, colours: Colours) -> Colours:
        """White where there is imagery, since a texture multiplies the ground's own colours."""

        def whitened(x: Array, y: Array, z: Array, slope: Array) -> Array:
            # Only where all its squares have imagery, or a white line would run round the edge.
            dx, dz = (x[0, 1] - x[0, 0]) * np.array([[-1, 1, -1, 1], [-1, -1, 1, 1]])[..., None, None]
            return np.where(self._is_pictured(x + dx, z + dz)[..., None].all(axis=0), 1, colours(x, y, z, slope))

        return whitened

    def over(self, decode: Callable[[streamer.Chunk], panda3d.Model]) -> Callable[[streamer.Chunk], panda3d.Model]:
        def draped(chunk: streamer.Chunk) -> panda3d.Model:
            model = decode(chunk)
            self._lay(chunk, model)
            return model

        return draped

    def _lay(self, chunk: streamer.Chunk, model: panda3d.Model) -> None:
        samples = round(chunk.size / self._map.block_size) * self._channel.samples
        side = min(2 ** math.ceil(math.log2(samples + 1)), _MOST_TEXELS)
        # The outermost texels stand on the chunk's edges, so that neighbours agree there.
        x, z = np.meshgrid(*(np.linspace(start, start + chunk.size, side) for start in chunk.origin))
        if not (is_pictured := self._is_pictured(x, z)).any():
            return
        levels = np.nan_to_num(self._map.sample(self._channel.name, x, z, "linear")[..., :3]) * (255 / self._white)
        texels = np.where(is_pictured[..., None], levels.clip(0, 255).round(), 255).astype(np.uint8)
        texture = core.Texture("imagery")
        texture.setup_2d_texture(side, side, core.Texture.T_unsigned_byte, core.Texture.F_rgb8)
        texture.set_ram_image(texels[..., ::-1].tobytes())
        texture.wrap_u = texture.wrap_v = core.SamplerState.WM_clamp
        texture.minfilter, texture.anisotropic_degree = core.SamplerState.FT_linear_mipmap_linear, 8
        stage, scale = core.TextureStage.get_default(), (side - 1) / side / chunk.size
        model.set_texture(stage, texture)
        model.set_tex_gen(stage, core.TexGenAttrib.M_world_position)
        shift = [0.5 / side - start * scale for start in chunk.origin]
        model.set_tex_transform(
            stage, core.TransformState.make_pos_hpr_scale((*shift, 0), (0, 0, 0), (scale, scale, 1))
        )
        model.nbytes += texture.estimate_texture_memory()

    def _is_pictured(self, x: Array, z: Array) -> Mask:
        bx, bz = ((each // self._map.block_size).astype(int) for each in (x, z))
        left, near = int(bx.min()), int(bz.min())
        written = written_blocks(self._map, self._channel, left, near, int(np.ptp(bx)) + 1, int(np.ptp(bz)) + 1)
        return np.asarray(written[bz - near, bx - left])
