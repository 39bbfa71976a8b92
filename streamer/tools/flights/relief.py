"""A picture of the ground from above."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec import Struct

import streamer
from streamer.model import grid
from streamer.model.grid import Array

_LAND_STOPS = [0, 0.03, 0.2, 0.45, 0.68, 0.85, 1]
_LAND = np.array(
    [(214, 200, 150), (128, 168, 92), (78, 132, 72), (120, 132, 84), (140, 122, 102), (178, 172, 168), (250, 250, 252)]
)
_SHALLOW, _DEEP = np.array([92, 184, 196]), np.array([18, 58, 104])
NOTHING = (30, 35, 44)


class Frame(Struct, frozen=True):
    """A square of the world on a square of pixels, north up."""

    x0: float
    z0: float
    side_m: float
    pixels: int

    def to_pixel(self, x: float, z: float) -> tuple[float, float]:
        scale = self.pixels / self.side_m
        return (x - self.x0) * scale, self.pixels - (z - self.z0) * scale


def render(opened: streamer.Map, ground: streamer.Raster, frame: Frame) -> Array:
    """Shaded relief. Where a raster named "water" lies above the ground, that is drawn too."""
    water = opened.channels.get("water")
    sea = _resample(opened, water, frame) if isinstance(water, streamer.Raster) and water is not ground else None
    return _shaded(_resample(opened, ground, frame), sea)


def render_chunks(chunks: Sequence[streamer.Chunk], ground: streamer.Raster, frame: Frame) -> Array:
    """The same, of what is loaded, each part at its own level."""
    land, sea = ([each for each in chunks if each.key.channel == name] for name in (ground.name, "water"))
    has_sea = sea and sea != land and sea[0].data.ndim > 1
    return _shaded(_mosaic(land, frame), _mosaic(sea, frame) if has_sea else None)


def _shaded(heights: Array, sea: Array | None) -> Array:
    known = np.isfinite(heights)
    picture = np.full((*heights.shape, 3), NOTHING, float)
    if not known.any():
        return picture.astype(np.uint8)
    depths = np.zeros_like(heights) if sea is None else np.nan_to_num(sea - heights)
    dry = known & (depths <= 0)
    low, high = np.percentile(heights[dry if dry.any() else known], [0, 99.8])
    shares = (np.where(known, heights, low) - low) / max(high - low, 1e-9)
    colours = np.stack([np.interp(shares, _LAND_STOPS, channel) for channel in _LAND.T], axis=-1)
    north, east = np.gradient(shares)
    light = (east - north) / max(np.percentile(np.hypot(north, east)[known], 90), 1e-9)  # From the north-west.
    colours *= 0.92 + 0.3 * np.tanh(light * 0.7)[..., None]
    deepness = np.sqrt(np.clip(depths / max(depths.max(), 1e-9), 0, 1))[..., None]
    colours = np.where(dry[..., None], colours, _SHALLOW + (_DEEP - _SHALLOW) * deepness)
    picture[known] = colours[known]
    return picture.clip(0, 255).astype(np.uint8)[::-1]


def _resample(opened: streamer.Map, channel: streamer.Raster, frame: Frame) -> Array:
    """A value for each pixel, read a field at a time. NaN beyond the channel's extent, or where it is damaged."""
    values = np.full((frame.pixels, frame.pixels), math.nan)
    spacing = opened.block_size / channel.samples
    steps = (np.arange(frame.pixels) + 0.5) * frame.side_m / frame.pixels
    us, vs = (frame.x0 + steps) / spacing, (frame.z0 + steps) / spacing
    side = grid.FIELD_BLOCKS * channel.samples
    for (fx, fz), contents in opened._store.contents(channel, None).items():
        columns, rows = np.flatnonzero(us // side == fx), np.flatnonzero(vs // side == fz)
        if len(columns) and len(rows) and not isinstance(contents, streamer.StreamerError):
            with suppress(streamer.StreamerError):  # The flight has reported it.
                samples = opened.read_samples(channel.name, fx * side, fz * side, side, side).astype(float)
                samples = samples if channel.bands == 1 else samples.mean(axis=2)
                grid.split_squares(samples, channel.samples)[~contents.blocks] = math.nan
                values[np.ix_(rows, columns)] = _between(_between(samples, vs[rows] % side).T, us[columns] % side).T
    return values


def _mosaic(chunks: Sequence[streamer.Chunk], frame: Frame) -> Array:
    values = np.full((frame.pixels, frame.pixels), math.nan)
    steps = (np.arange(frame.pixels) + 0.5) * frame.side_m / frame.pixels
    for chunk in chunks:
        side, border = len(chunk.data), (len(chunk.padded) - len(chunk.data)) // 2
        us, vs = (
            (low + steps - at) * side / chunk.size for low, at in zip((frame.x0, frame.z0), chunk.origin, strict=True)
        )
        columns, rows = np.flatnonzero(us // side == 0), np.flatnonzero(vs // side == 0)
        us, vs, samples = us[columns], vs[rows], chunk.padded[border:, border:].astype(float)
        samples = samples if samples.ndim == 2 else samples.mean(axis=2)
        is_written = chunk.present[np.ix_(*(each.astype(int) * len(chunk.present) // side for each in (vs, us)))]
        values[np.ix_(rows, columns)] = np.where(is_written, _between(_between(samples, vs).T, us).T, math.nan)
    return values


def _between(rows: Array, places: Array) -> Array:
    before = places.astype(int)
    share = (places - before)[:, None]
    blended: Array = rows[before] * (1 - share) + rows[np.minimum(before + 1, len(rows) - 1)] * share
    return blended
