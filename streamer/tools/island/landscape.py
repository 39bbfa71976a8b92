"""The island's ground, sea and forests."""

import numpy as np

from streamer.model.grid import Array

HALF_M = 1024
SPACING_M = 2
SEA_BED_M = -30
PLANT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("scale", "<f2"), ("kind", "u1")])
PLANT_KINDS = ("oak", "pine")
"""The model of each `kind`."""

_SIDE = 2 * HALF_M // SPACING_M
_AXIS = np.arange(-HALF_M, HALF_M, SPACING_M, dtype=np.float32)


def terrain(rng: np.random.Generator) -> Array:
    from_centre = np.hypot(_AXIS[None], _AXIS[:, None]) / HALF_M
    land = 1 - (from_centre * 1.12) ** 2.4 + 0.42 * _fractal(rng, 4, 7)
    ridges = np.zeros((_SIDE, _SIDE))
    sharpness = np.ones_like(ridges)
    for octave in range(6):  # Each octave is strongest along the crests of the last, as eroded ranges are.
        sharpness = (1 - np.abs(_noise(rng, 5 * 2**octave))) ** 2 * np.clip(sharpness * 1.6, 0, 1)
        ridges += sharpness * 0.48**octave
    inland = np.clip((land - 0.55) / 0.6, 0, 1)
    heights = (land - 0.22) * 36 + inland**1.5 * ridges * 105
    shelf = np.clip((1 - from_centre) * 10, 0, 1)
    heights = SEA_BED_M + np.maximum(heights - SEA_BED_M, 0) * shelf
    in_steps: Array = np.round(heights * 32) / 32  # Finer than anyone sees, and it compresses far better.
    return in_steps.astype(np.float32)


def level(heights: Array, sites: Array, radius_m: float) -> None:
    """Flatten the ground for each village."""
    for x, z in sites.tolist():
        rows, columns = np.ix_(np.abs(_AXIS - z) < 2 * radius_m, np.abs(_AXIS - x) < 2 * radius_m)
        share = np.clip((1.7 - np.hypot(_AXIS[columns] - x, _AXIS[rows] - z) / radius_m) / 0.7, 0, 1)
        heights[rows, columns] += (height_at(heights, x, z) - heights[rows, columns]) * share**2 * (3 - 2 * share)


def sea(heights: Array, samples: int) -> Array:
    """The water's level for each block, and NaN well above the shore."""
    return np.where(heights[::samples, ::samples] < 2, np.float32(0), np.float32(np.nan))


def plants(heights: Array, sites: Array, clearing_m: float, rng: np.random.Generator) -> Array:
    x, z = rng.uniform(-HALF_M, HALF_M - SPACING_M, (2, 60_000))
    y, forest, steepness = (height_at(each, x, z) for each in (heights, _fractal(rng, 9, 3), slopes(heights)))
    in_the_open = np.hypot(x[:, None] - sites[:, 0], z[:, None] - sites[:, 1]).min(axis=1) > clearing_m
    grows = (y > 2) & (y < rng.normal(85, 12, len(y))) & (steepness < 0.8) & (forest > rng.normal(0, 0.15, len(y)))
    grown = np.zeros(len(x), PLANT)
    grown["x"], grown["y"], grown["z"], grown["scale"] = x, y, z, rng.uniform(0.7, 1.4, len(x))
    grown["kind"] = y > rng.normal(28, 10, len(y))
    return np.compress(grows & in_the_open, grown)


def slopes(heights: Array) -> Array:
    north, east = np.gradient(heights, SPACING_M)
    steepness: Array = np.hypot(north, east)
    return steepness


def height_at(heights: Array, x: Array | float, z: Array | float) -> Array:
    rows, columns = (np.clip(np.rint((each + HALF_M) / SPACING_M).astype(int), 0, _SIDE - 1) for each in (z, x))
    return np.asarray(heights[rows, columns])


def _fractal(rng: np.random.Generator, waves: int, octaves: int) -> Array:
    total: Array = np.sum([_noise(rng, waves * 2**octave) * 0.52**octave for octave in range(octaves)], axis=0)
    return total


def _noise(rng: np.random.Generator, waves: int) -> Array:
    """Smooth noise, mostly from -1 to 1, with about `waves` hills and hollows across the world."""
    frequencies = np.hypot(np.fft.fftfreq(_SIDE, 1 / _SIDE)[:, None], np.fft.rfftfreq(_SIDE, 1 / _SIDE)) / (waves / 2)
    spectrum = frequencies * np.exp(-(frequencies**2)) * np.exp(2j * np.pi * rng.random(frequencies.shape, np.float32))
    noise: Array = np.fft.irfft2(spectrum.astype(np.complex64))
    return noise / (2.5 * float(noise.std()))
