"""The ground, water and forests: an island in a lake, with mountains all round."""

import numpy as np

from streamer.model import interpolation
from streamer.model.grid import Array, Mask
from streamer.tools.island import relief

HALF_M, ISLAND_M, LAKE_M = 6144, 1024, 4096
"""How far from the middle the world, the island and the water can reach."""
SPACING_M = 4
SEA_BED_M = -30
PLANT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("scale", "<f2"), ("kind", "u1")])
PLANT_KINDS = ("oak", "pine")
"""The model of each `kind`."""
WOODS = "woods"
"""The raster that is 1 under forest, which still shows where the levels have thinned its trees away."""
WOODS_SPACING_M = 8

_SIDE = 2 * HALF_M // SPACING_M
_AXIS = np.arange(-HALF_M, HALF_M, SPACING_M, dtype=np.float32)


def terrain(rng: np.random.Generator) -> Array:
    """Each finer scale is worked on a larger array, so that only the last costs much."""
    side = _SIDE // 4
    axis = np.linspace(-HALF_M, HALF_M, side, dtype=np.float32)
    from_centre = np.hypot(axis[None], axis[:, None])
    island = 1 - (from_centre / ISLAND_M * 1.12).clip(0, 2) ** 2.4 + 0.42 * relief.fractal(rng, side, 24, 3)
    hill = ((island - 0.55) / 0.6).clip(0, 1) ** 1.5 * relief.ridges(rng, side, 24, 2) * 14
    ashore = (from_centre - 2100 + 900 * relief.fractal(rng, side, 7, 4)).clip(max=(from_centre - 1250) * 2)
    ashore = np.maximum(ashore, from_centre - LAKE_M + 600) / 3800
    ranges = ashore.clip(0, 1) ** 1.15 * (0.36 + relief.ridges(rng, side, 6, 3)) * 620
    heights = np.maximum(
        ((island - 0.22) * 36).clip(max=9 + 8 * island) + hill, (ashore * 300).clip(max=30) + ranges
    ).clip(SEA_BED_M)
    for size, gullies in ((side, (32, 16, 8)), (2 * side, (8, 4))):
        heights = relief.resized(heights, size)
        for apart in gullies:
            relief.carve(rng, heights, 2 * HALF_M / size, apart)
    # Finer than anyone sees, and it compresses far better.
    in_steps: Array = np.round(relief.resized(heights, _SIDE) * 16) / 16
    return in_steps


def level(heights: Array, sites: Array, radius_m: float) -> None:
    """Flatten the ground for each village."""
    for x, z in sites.tolist():
        rows, columns = np.ix_(np.abs(_AXIS - z) < 2 * radius_m, np.abs(_AXIS - x) < 2 * radius_m)
        share = np.clip((1.7 - np.hypot(_AXIS[columns] - x, _AXIS[rows] - z) / radius_m) / 0.7, 0, 1)
        heights[rows, columns] += (height_at(heights, x, z) - heights[rows, columns]) * share**2 * (3 - 2 * share)


def woods(heights: Array, sites: Array, clearing_m: float, rng: np.random.Generator) -> Mask:
    step = WOODS_SPACING_M // SPACING_M
    y, axis = heights[::step, ::step], _AXIS[::step]
    patches = relief.resized(relief.fractal(rng, len(y) // 2, 56, 3), len(y))
    steepness = np.hypot(*np.gradient(y, WOODS_SPACING_M))
    grows: Mask = (y > 3.5) & (steepness < 0.95) & (patches > np.maximum(0.06 - y / 150, (y - 380) / 200).clip(-0.45))
    for x, z in sites.tolist():
        rows, columns = np.ix_(np.abs(axis - z) < 2 * clearing_m, np.abs(axis - x) < 2 * clearing_m)
        grows[rows, columns] &= np.hypot(axis[columns] - x, axis[rows] - z) > 1.3 * clearing_m
    return grows


def plants(heights: Array, is_wooded: Mask, rng: np.random.Generator) -> Array:
    """Thickest on the island, where the games are played."""
    near = rng.uniform(-ISLAND_M, ISLAND_M, (2, 60_000))
    far = rng.uniform(-HALF_M, HALF_M - 2 * WOODS_SPACING_M, (2, 400_000))
    x, z = np.concatenate([near, far], axis=1).astype(np.float32)
    rows, columns = (np.rint((each + HALF_M) / WOODS_SPACING_M).astype(int) for each in (z, x))
    grows = is_wooded[rows, columns]
    x, z = x[grows], z[grows]
    grown, (u, v) = np.zeros(len(x), PLANT), (np.array([x, z], float) + HALF_M) / SPACING_M
    grown["x"], grown["y"], grown["z"] = x, interpolation.within(heights, _SIDE - 1, u, v, "triangle")[:, 0], z
    grown["scale"] = rng.uniform(0.9, 1.7, len(x)) * np.where(np.hypot(x, z) > 1.3 * ISLAND_M, 1.6, 1)
    grown["kind"] = grown["y"] > rng.normal(22, 12, len(x))
    return grown


def slope_at(heights: Array, x: Array, z: Array) -> Array:
    east, north = (height_at(heights, x + dx, z + dz) - height_at(heights, x - dx, z - dz) for dx, dz in np.eye(2) * 8)
    steepness: Array = np.hypot(east, north) / 16
    return steepness


def height_at(heights: Array, x: Array | float, z: Array | float) -> Array:
    rows, columns = (np.clip(np.rint((each + HALF_M) / SPACING_M).astype(int), 0, _SIDE - 1) for each in (z, x))
    return np.asarray(heights[rows, columns])
