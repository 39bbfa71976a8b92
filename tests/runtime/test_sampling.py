import numpy as np
import pytest

import streamer
from tests import worlds


def make_world(folder, samples, **settings):
    with streamer.create(folder, [streamer.Raster("h", samples.dtype, **settings)], block_size=8) as editor:
        editor.write_samples("h", -32, -32, samples)
    return folder


def expected(samples, x, z, method):
    u, v = x / 2 + 32, z / 2 + 32
    i, j, fx, fz = int(v), int(u), u % 1, v % 1
    (a, b), (c, d) = samples[i : i + 2, j : j + 2].astype(float)
    if method == "nearest":
        return samples[int(v + 0.5), int(u + 0.5)]
    if method == "linear":
        return (a + (b - a) * fx) * (1 - fz) + (c + (d - c) * fx) * fz
    return a + (b - a) * fx + (d - b) * fz if fx >= fz else a + (c - a) * fz + (d - c) * fx


@pytest.mark.parametrize("method", ["triangle", "linear", "nearest"])
@pytest.mark.parametrize("border", [0, 2])
@pytest.mark.parametrize("bands", [1, 3])
def test_samples_match_plain_interpolation_across_chunks(play, tmp_path, method, border, bands):
    rng = np.random.default_rng(1)
    samples = rng.integers(0, 255, (64, 64, bands), "u1").squeeze()
    game = play(make_world(tmp_path, samples, border=border, bands=bands))
    game.watch(0, 0, 100)
    game.settle()
    xs, zs = np.concatenate([rng.uniform(-64, 61, (2, 200)), rng.uniform(-2, 0, (2, 50))], axis=1)
    truth = np.array([expected(samples, x, z, method) for x, z in zip(xs, zs, strict=True)])
    assert np.allclose(game.world.sample("h", xs, zs, method=method), truth)
    assert np.allclose([game.world.sample("h", x, z, method=method) for x, z in zip(xs, zs, strict=True)], truth)
    assert game.world.sample("h", xs.reshape(10, 25), 0).shape[:2] == (10, 25)


def test_the_far_edge_repeats_until_its_neighbour_is_loaded(play, tmp_path):
    game = play(make_world(tmp_path, np.tile(np.arange(64, dtype="f4"), (64, 1))))
    game.watch(-32, -32, 1)
    game.settle()
    assert game.world.sample("h", -1, -1) == 31
    game.watch(32, -32, 1)
    game.settle()
    assert game.world.sample("h", -1, -1) == 31.5


def test_ground_is_nan_until_delivered_and_fill_only_where_known_to_be_empty(play, town):
    game = play(town)
    sample = game.world.sample
    window = game.watch(320, 0, 50, channels=["height"])
    assert np.isnan(sample("height", [300, 340], 0)).all()
    game.settle()
    assert sample("height", 300, 3) == worlds.heights(300, 3, 1, 1) and isinstance(sample("height", 300, 3), float)
    assert sample("height", 340, 0) == -7
    assert np.isnan(sample("height", [0, 400], 0)).all()
    window.close()
    game.settle()
    assert np.isnan(sample("height", [300, 340], 0)).all()


def test_a_nan_next_door_does_not_spoil_an_exact_sample(play, tmp_path):
    game = play(make_world(tmp_path, np.array([[5.0]]), fill=np.nan))
    game.watch(-64, -64, 1)
    game.settle()
    assert game.world.sample("h", -64, -64) == game.world.sample("h", -63.5, -64, method="nearest") == 5


@pytest.mark.parametrize(("block_size", "samples"), [(4, 4), (0.3, 3), (0.1, 7)])
def test_level_ground_is_exactly_level_from_a_chunks_origin_to_its_end(play, tmp_path, block_size, samples):
    channel = streamer.Raster("h", "f4", samples=samples, chunk_blocks=1)
    with streamer.create(tmp_path, [channel], block_size=block_size) as editor:
        for bx in range(-60, 60, 2):
            editor.write_block("h", bx, 0, np.full((samples, samples), 7.25))
    game = play(tmp_path)
    game.watch(0, 0, 1000)
    origins = np.array([event.chunk.origin[0] for event in game.settle()])
    ends = np.nextafter((np.round(origins / block_size) + 1) * block_size, -np.inf)
    xs = np.concatenate([origins, ends, origins + 0.37 * block_size])
    zs = np.random.default_rng(0).uniform(0, block_size, 180)
    for method in ("triangle", "linear", "nearest"):
        assert set(game.world.sample("h", xs, zs, method=method)) == {7.25}
        assert {game.world.sample("h", x, z, method=method) for x, z in zip(xs, zs, strict=True)} == {7.25}
    assert set(game.world.sample("h", np.nextafter(origins, -np.inf), 0)) == {0}


def test_the_far_edge_uses_the_border_before_its_neighbour_is_loaded(play, tmp_path):
    game = play(make_world(tmp_path, np.tile(np.arange(64, dtype="f4"), (64, 1)), border=1))
    game.watch(-32, -32, 1)
    assert len(game.settle()) == 1 and game.world.sample("h", -1, -1) == 31.5


def test_samples_agree_with_the_event_that_was_just_yielded(play, town_pack):
    game = play(town_pack)
    window, seen = game.watch(0, 0, 60, channels=["height"]), 0
    for _ in range(2):
        for event in game.world.poll_until_settled():
            assert np.isnan(game.world.sample("height", *event.chunk.origin)) == hasattr(event, "replaced")
            seen += 1 if hasattr(event, "replaced") else 0
        window.close()
    assert seen >= 16
