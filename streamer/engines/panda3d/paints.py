"""Ways to colour terrain from another channel. Each makes a *painting*: one texture that covers one chunk.

They read that channel through `chunk.read`, so it needs the terrain's `chunk_blocks`, and an edit to it shows. It may
have more samples than the terrain or fewer. With a border of 1 or more, no seam shows between chunks.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from panda3d import core

from streamer.engines.panda3d import materials, meshes
from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.chunks import Chunk
from streamer.model.grid import Array, Mask

STAGE = core.TextureStage("painting")
STAGE.set_texcoord_name(core.InternalName.make("map"))

_MOST_LAYERS = 4


class Paint:
    def __init__(self, channel: str) -> None:
        self._channel = checks.text(channel, "a paint's channel")

    def _colours(self, samples: Array) -> tuple[Array, Mask | bool]:
        """[z, x, RGB] from 0 to 255 for [z, x, band], and where it has a colour."""
        raise NotImplementedError

    def _program(self, painting: core.Texture | None) -> tuple[str, dict[str, Any]]:
        return "painted", {"painting": painting}

    def _painting(self, chunk: Chunk, under: Array, is_shaded: bool) -> core.Texture:
        """`under` has the colours of the chunk's vertices, for where the channel has none."""
        samples, is_there = self._read(chunk)
        side = max(len(under), 0 if samples is None else len(samples))
        side = side if is_shaded else 2 ** math.ceil(math.log2(side))  # The software renderer takes no other.
        colours = under
        if samples is not None:
            own, is_known = self._colours(samples)
            is_known = np.broadcast_to(is_known & is_there, samples.shape[:2])[..., None]
            colours = _resized(own * is_known, side)
            if not is_known.all():
                colours = colours + _resized(under, side) * _resized(~is_known, side)
        return _texture(_with_parent(_resized(colours, side)) if is_shaded else _resized(colours, side))

    def _read(self, chunk: Chunk) -> tuple[Array | None, Mask | bool]:
        """[z, x, band] with the far edges, and which of them are ground."""
        if (other := chunk.read(self._channel)) is None:
            return None, False
        if other.data.ndim < 2:
            raise InvalidInputError(f'paint needs a raster, which "{self._channel}" is not')
        samples = np.atleast_3d(meshes.square_of(other))
        is_there = np.isfinite(samples).all(axis=-1) if samples.dtype.kind == "f" else True
        if (is_bare := meshes.bare_samples(other)) is not None:
            is_there &= ~meshes.square_of(other, is_bare)
        return np.nan_to_num(samples), is_there & self._is_written(other, samples)

    def _is_written(self, chunk: Chunk, samples: Array) -> Mask | bool:
        return True


class Imagery(Paint):
    """A raster of red, green and blue, or of one grey band. `white` is full brightness, and `fill` the channel's."""

    def __init__(self, channel: str, white: float = 255, fill: float = 0) -> None:
        super().__init__(channel)
        self._white, self._fill = checks.number(white, "white", 1e-30, 1e30), fill

    def _is_written(self, chunk: Chunk, samples: Array) -> Mask | bool:
        """`present` alone would leave out generated blocks, and says nothing of the far edges or of coarse samples."""
        is_fill: Mask = (samples == self._fill).all(axis=-1)
        if chunk.key.level or not is_fill.any():
            return ~is_fill
        inner = np.minimum(np.arange(len(samples)), len(samples) - 2)
        blocks = inner * len(chunk.present) // len(chunk.data)
        is_written: Mask = ~is_fill | (chunk.present[blocks[:, None], blocks] & is_fill[inner[:, None], inner])
        return is_written

    def _colours(self, samples: Array) -> tuple[Array, Mask | bool]:
        if samples.shape[2] == 2:
            raise InvalidInputError(f'imagery needs one band, or three or more, and "{self._channel}" has two')
        return np.broadcast_to(samples[..., :3] * np.float32(255 / self._white), (*samples.shape[:2], 3)), True


class Cover(Paint):
    """A raster of categories, with an RGB from 0 to 1 for each. Others keep the terrain's own colours."""

    def __init__(self, channel: str, colours: Mapping[int, ArrayLike]) -> None:
        super().__init__(channel)
        if not isinstance(colours, Mapping) or not colours:
            raise InvalidInputError(f"a Cover needs a dict of colours by category, not {colours!r}")
        self._categories = np.array(sorted(checks.whole(each, "a category", -(2**63), 2**63 - 1) for each in colours))
        self._table = np.array([_rgb(colours[each], f"category {each}") for each in self._categories.tolist()])

    def _colours(self, samples: Array) -> tuple[Array, Mask | bool]:
        if samples.shape[2] != 1:
            raise InvalidInputError(f'a Cover needs one band, and "{self._channel}" has {samples.shape[2]}')
        places = np.searchsorted(self._categories, samples[..., 0]).clip(max=len(self._table) - 1)
        return self._table[places], self._categories[places] == samples[..., 0]


class Splat(Paint):
    """A raster with a band of weights for each of up to four `layers`, which are textures or RGB from 0 to 1.

    Weights count by their shares, and with none the ground is the first layer. Textures repeat every `uv_m`. With no
    shaders, each texture is drawn as its mean colour.
    """

    def __init__(self, channel: str, layers: Sequence[core.Texture | ArrayLike]) -> None:
        super().__init__(channel)
        if not isinstance(layers, Sequence) or not 1 <= len(layers) <= _MOST_LAYERS:
            raise InvalidInputError(f"a Splat needs a list of 1 to {_MOST_LAYERS} layers, not {layers!r}")
        self._means = np.array([_mean(each, f"layer {number}") for number, each in enumerate(layers)])
        textures = [
            each if isinstance(each, core.Texture) else _texture(mean[None, None])
            for each, mean in zip(layers, self._means, strict=True)
        ]
        self._layers = {f"layer{number}": textures[number % len(textures)] for number in range(_MOST_LAYERS)}

    def _program(self, painting: core.Texture | None) -> tuple[str, dict[str, Any]]:
        return "splat", {"painting": painting, **self._layers}

    def _painting(self, chunk: Chunk, under: Array, is_shaded: bool) -> core.Texture:
        samples, is_there = self._read(chunk)
        count = len(self._means)
        if samples is None:
            samples = np.zeros((2, 2, count))
        if samples.shape[2] != count:
            raise InvalidInputError(f'the Splat has {count} layers, but "{self._channel}" has {samples.shape[2]} bands')
        weights = np.zeros((*samples.shape[:2], _MOST_LAYERS), np.float32)
        weights[..., :count] = samples.clip(0) * np.asarray(is_there)[..., None]
        weights[..., 0] += ~weights.any(axis=-1)
        weights /= weights.sum(axis=-1, keepdims=True)
        if is_shaded:
            return _texture(_with_parent(weights * 255))
        return _texture(_resized(weights[..., :count] @ self._means, 2 ** math.ceil(math.log2(len(weights)))))


def _rgb(given: ArrayLike, what: str) -> Array:
    colour = np.asarray(given)
    if colour.shape != (3,) or colour.dtype.kind not in "iuf" or not ((colour >= 0) & (colour <= 1)).all():
        raise InvalidInputError(f"the colour of {what} must be RGB from 0 to 1, not {given!r}")
    return colour.astype(np.float32) * 255


def _mean(layer: core.Texture | ArrayLike, what: str) -> Array:
    if not isinstance(layer, core.Texture):
        return _rgb(layer, what)
    if not (layer.might_have_ram_image() and layer.store(image := core.PNMImage())):
        raise InvalidInputError(f"the texture of {what} has no image")
    return np.array(image.get_average_xel(), np.float32) * 255


def _resized(square: Array, side: int) -> Array:
    """Its outermost samples stay where they are."""
    if len(square) == side:
        return square
    at = np.linspace(0, len(square) - 1, side, dtype=np.float32)
    low, high, share = at.astype(int), np.ceil(at).astype(int), at[:, None, None] % 1
    for _ in range(2):
        square = (square[low] * (1 - share) + square[high] * share).transpose(1, 0, 2)
    return square


def _with_parent(square: Array) -> Array:
    """Above it goes the next level's, for the shader to blend towards. It is mirrored, so that like rows meet."""
    parent = _resized(square[::2, ::2], len(square)) if len(square) % 2 else square
    return np.concatenate([square, parent[::-1]])


def _texture(texels: Array) -> core.Texture:
    order = [2, 1, 0, 3][: texels.shape[2]]
    pixels = np.ascontiguousarray((texels[..., order].clip(0, 255) + 0.5).astype(np.uint8))
    texture = materials.load_pixels(core.Texture("painting"), pixels)
    texture.wrap_u = texture.wrap_v = core.SamplerState.WM_clamp
    texture.minfilter, texture.anisotropic_degree = core.SamplerState.FT_linear_mipmap_linear, 8
    return texture
