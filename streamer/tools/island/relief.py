"""Noise and erosion, on square arrays of 32-bit floats."""

import itertools

import numpy as np
from PIL import Image

from streamer.model.grid import Array


def resized(square: Array, side: int) -> Array:
    return np.array(Image.fromarray(square.astype(np.float32)).resize((side, side), Image.Resampling.BICUBIC))


def noise(rng: np.random.Generator, side: int, waves: int) -> Array:
    """Smooth, mostly from -1 to 1, with about `waves` hills and hollows across."""
    small = min(side, 2 ** int(np.ceil(np.log2(8 * waves))))
    frequencies = np.hypot(np.fft.fftfreq(small, 1 / small)[:, None], np.fft.rfftfreq(small, 1 / small)) / (waves / 2)
    spectrum = frequencies * np.exp(-(frequencies**2)) * np.exp(2j * np.pi * rng.random(frequencies.shape, np.float32))
    field = np.fft.irfft2(spectrum.astype(np.complex64))
    return resized(field / (2.5 * field.std()), side)


def fractal(rng: np.random.Generator, side: int, waves: int, octaves: int) -> Array:
    total: Array = np.sum([noise(rng, side, waves * 2**octave) * 0.52**octave for octave in range(octaves)], axis=0)
    return total


def ridges(rng: np.random.Generator, side: int, waves: int, octaves: int) -> Array:
    """Each octave is strongest along the crests of the last."""
    total, sharpness = np.zeros((side, side), np.float32), np.ones((side, side), np.float32)
    for octave in range(octaves):
        sharpness = (1 - np.abs(noise(rng, side, waves * 2**octave)).clip(0, 1)) ** 2 * (sharpness * 1.6).clip(0.2, 1)
        total += sharpness * 0.42**octave
    return total


def carve(rng: np.random.Generator, heights: Array, spacing_m: float, apart: int) -> None:
    """Cut gullies down every slope, `apart` samples from one another. Finer ones then branch from their sides."""
    cells, turn = len(heights) // apart, np.float32(2 * np.pi)
    north, east = (each.reshape(cells, apart, -1) for each in np.gradient(heights, spacing_m))
    steepness = np.hypot(north, east) + np.float32(1e-6)
    across_x, across_z = north * turn / steepness, -east * turn / steepness
    phases, within = rng.random((cells + 1, cells + 1), np.float32) * turn, np.arange(apart, dtype=np.float32) / apart
    shares = within**2 * (3 - 2 * within)
    # Each corner of a cell sends waves along the contours. They are blended as vectors, which keeps them whole.
    cosines, sines = np.zeros_like(steepness), np.zeros_like(steepness)
    for dz, dx in itertools.product((0, 1), repeat=2):
        phase = across_x * np.tile(within - dx, cells) + across_z * (within - dz)[:, None]
        phase += phases[dz : dz + cells, None, dx : dx + cells].repeat(apart, axis=2)
        weight = np.tile(shares if dx else 1 - shares, cells) * (shares if dz else 1 - shares)[:, None]
        cosines += np.cos(phase) * weight
        sines += np.sin(phase) * weight
    crests = (np.abs(np.arctan2(sines, cosines)) / turn - 0.25) * np.hypot(sines, cosines)
    depths = (steepness - 0.12).clip(0, 0.55) * (0.62 * apart * spacing_m)
    heights += (crests * depths).reshape(heights.shape)
