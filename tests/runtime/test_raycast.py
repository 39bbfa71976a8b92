import math

import numpy as np
import pytest

import streamer


def opened(play, folder, samples, radius=200, block_size=8, **settings):
    channels = [streamer.Raster("h", samples.dtype, **settings), streamer.Raster("rgb", "u1", bands=3)]
    with streamer.create(folder, channels, block_size=block_size) as editor:
        editor.write_samples("h", -32, -32, samples)
    game = play(folder)
    game.watch(0, 0, radius)
    game.settle()
    return game


def by_triangles(samples, spacing, origin, direction):
    """The nearest of all triangles, each met by solving for its own coordinates."""
    z, x = (np.indices(samples.shape) - 32) * spacing
    points = np.dstack([x, samples, z])
    first, last = points[:-1, :-1].reshape(-1, 3), points[1:, 1:].reshape(-1, 3)
    nearest = math.inf
    for third in points[:-1, 1:].reshape(-1, 3), points[1:, :-1].reshape(-1, 3):
        a, b, offset = last - first, third - first, origin - first
        volume = np.cross(a, b) @ direction
        s, t = np.cross(offset, b) @ direction / volume, np.cross(a, offset) @ direction / volume
        along = -(np.cross(a, b) * offset).sum(axis=1) / volume
        nearest = min(nearest, along[(s >= 0) & (t >= 0) & (s + t <= 1) & (along >= 0)].min(initial=math.inf))
    return None if nearest == math.inf else origin + nearest * direction


@pytest.mark.parametrize(("border", "block_size"), [(0, 8), (2, 0.7)])
def test_rays_meet_the_same_triangles_as_a_search_of_them_all(play, tmp_path, border, block_size):
    rng, spacing = np.random.default_rng(1), block_size / 4
    samples = rng.uniform(0, 5 * spacing, (64, 64))
    samples[rng.random((64, 64)) < 0.05] = samples[-1] = samples[:, -1] = np.nan
    world = opened(play, tmp_path, samples, block_size=block_size, border=border, fill=np.nan).world
    hits = 0
    for _ in range(120):
        origin = rng.uniform((-60, -3, -60), (60, 12, 60)) * spacing
        direction = (rng.uniform((-32, 0, -32), (32, 8, 32)) * spacing - origin) * rng.uniform(0.01, 100)
        hit, truth = world.raycast("h", origin, direction, math.inf), by_triangles(samples, spacing, origin, direction)
        assert hit is None if truth is None else hit == pytest.approx(truth, abs=1e-8)
        if hit:
            hits += 1
            assert world.raycast("h", origin, direction, math.dist(hit, origin) - 1e-6) is None
            assert world.raycast("h", origin, direction, math.dist(hit, origin) + 1e-6) == pytest.approx(hit)
    assert 60 < hits < 120


@pytest.mark.parametrize("way", [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (0, 0), (-1e-17, 0)])
def test_rays_along_edges_and_through_corners_hit(play, tmp_path, way):
    world = opened(play, tmp_path, np.full((64, 64), 3, "i2")).world
    for x in 0, 10:
        origin, direction = (x - 20 * way[0], 23, -20 * way[1]), (way[0], -1, way[1])
        assert world.raycast("h", origin, direction, 20 * math.hypot(*direction)) == pytest.approx((x, 3, 0), abs=1e-9)


def test_only_loaded_ground_and_ground_known_to_be_empty_are_hit(play, tmp_path):
    game = opened(play, tmp_path, np.full((64, 64), 10, "f4"), fill=-5)
    cast = game.world.raycast
    assert cast("h", (100, 5, 0), (1, -1, 0), 99) == pytest.approx((110, -5, 0))
    assert cast("h", (300, 5, 0), (1, -1, 0), 99) is cast("h", (300, 5, 0), (0, -1, 0), 99) is None
    assert cast("h", (-1e6, 0, 1), (1, 0, 0), math.inf) == pytest.approx((-64, 0, 1)), "the step up from empty ground"
    assert cast("h", (-1e6, 1e6 + 10, 1), (1, -1, 0), math.inf) == pytest.approx((0, 10, 1), abs=1e-6)
    assert cast("h", (0, 11, 0), (1, 0, 0.3), math.inf) is cast("h", (0, 11, 0), (0, 1, 0), math.inf) is None
    assert cast("h", (0, 0, 0), (0, 1e-300, 0), 10) == cast("h", (0, 10, 0), (1, 1, 1), 0) == (0, 10, 0)
    game.world.windows_at(0, 0)[0].close()
    game.settle()
    assert cast("h", (0, 20, 0), (1, -1, 0), math.inf) is None


def ridges(region, step=1):
    z, x = np.ogrid[: region.depth, : region.width]
    return 40 * np.sin((region.sx + x * step) / 70) * np.cos((region.sz + z * step) / 110)


@pytest.mark.parametrize("border", [0, 2])
def test_long_rays_stop_where_sample_first_says_so_at_any_level(play, tmp_path, border):
    streamer.create(tmp_path, [streamer.Raster("h", "f4", border=border, chunk_blocks=2)]).close()
    game = play(tmp_path, generators={"h": ridges})
    game.watch(0, 0, 50_000, detail=32)
    game.settle()
    rng, world, origin, reaches = np.random.default_rng(2), game.world, np.array([3, 45, -2]), []
    for turn, drop in zip(rng.uniform(0, 7, 30), np.geomspace(1e-3, 1, 30), strict=True):
        hit = np.array(world.raycast("h", origin, (math.cos(turn), -drop, math.sin(turn)), 50_000))
        x, y, z = (origin + (hit - origin) * np.r_[np.linspace(0, 1 - 1e-9, 2000), 1 + 1e-9][:, None]).T
        over = y - world.sample("h", x, z)
        assert (over[:-1] > 0).all() and over[-1] < 0
        reaches.append(math.dist(hit, origin))
    assert min(reaches) < 100 and max(reaches) > 5000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("h", (0, 0, 0), (0, 0, 0), 1), "needs a direction"),
        (("h", (0, 0, 0), (0, math.nan, 1), 1), "direction must be three numbers"),
        (("h", (0, 0, 0), None, 1), "direction must be three numbers"),
        (("h", (0, 0), (0, 0, 1), 1), "origin must be three numbers"),
        (("h", (0, math.inf, 0), (0, 0, 1), 1), "origin must be three numbers"),
        (("h", (0, 0, 0), (0, 0, 1), math.nan), "max_distance"),
        (("h", (0, 0, 0), (0, 0, 1), -1), "max_distance"),
        (("rgb", (0, 0, 0), (0, 0, 1), 1), '"rgb" has 3'),
        (("absent", (0, 0, 0), (0, 0, 1), 1), "absent"),
    ],
)
def test_a_bad_ray_is_refused_by_name(play, tmp_path, arguments, message):
    with pytest.raises(streamer.InvalidInputError, match=message):
        opened(play, tmp_path, np.zeros((1, 1)), 1).world.raycast(*arguments)
