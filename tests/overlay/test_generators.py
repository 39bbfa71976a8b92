import numpy as np
import pytest

import streamer
from tests import worlds


def hills(region):
    return worlds.heights(region.sx, region.sz, region.width, region.depth) + 1000


@pytest.mark.parametrize("worker", ["thread", "process"])
def test_a_sample_comes_from_the_save_else_the_map_else_the_generator(play, tmp_path, worker):
    with streamer.create(tmp_path / "w", [streamer.Raster("h", "i2", border=2)]) as editor:
        editor.write_samples("h", -4, 0, np.full((4, 12), 5))
    game = play(tmp_path / "w", generators={"h": hills}, save=tmp_path / "save", worker=worker)
    game.world.changes.write_samples("h", -1, 3, [[7], [7]])
    game.world.changes.delete_block("h", 1, 0)
    view = game.watch(0, 0, 9)
    game.settle()
    expected = hills(streamer.Region(-2, -2, 36, 36))
    expected[2:6, :6], expected[5:7, 1] = 5, 7
    assert np.array_equal(game.shown[streamer.ChunkKey("h", 0, 0)].chunk.padded, expected)
    view.move_to(-1e6, 0)
    game.settle()
    assert game.world.sample("h", -1e6, 3) == hills(streamer.Region(-(10**6), 3, 1, 1))


@pytest.mark.parametrize("generator", [lambda region: 1 / 0, lambda region: np.zeros((1, 1))])
def test_a_generator_that_fails_is_reported(play, town_pack, generator):
    game = play(town_pack, generators={"height": generator})
    game.watch(0, 0, 9), game.watch(9000, 0, 1)
    game.settle()
    assert game.failures and all(isinstance(each.error, streamer.DecodeError) for each in game.failures)
    assert game.world.sample("height", 1, 0) == 3 and all(each.key.cx > 99 for each in game.failures)
    with pytest.raises(streamer.InvalidInputError, match="not a Raster"):
        play(town_pack, generators={"plants": generator})
