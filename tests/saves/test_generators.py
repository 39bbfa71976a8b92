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
    with pytest.raises(streamer.InvalidInputError, match="weeds"):
        play(town_pack, generators={"weeds": generator})


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_generator_that_fails_at_one_spot_fails_one_chunk(play, town_pack, error):
    def holed(region):
        if 0 <= 9008 - region.sx < region.width and 0 <= 16 - region.sz < region.depth:
            raise error
        return np.ones((region.depth, region.width))

    game = play(town_pack, generators={"height": holed})
    game.watch(9008, 16, 100)
    game.settle()
    (failure,) = game.failures
    assert failure.key == streamer.ChunkKey("height", 281, 0) and isinstance(failure.error.__cause__, error)
    assert game.world.sample("height", [8976, 9040], 16).tolist() == [1, 1]


def test_a_world_with_nothing_stored_is_all_generated(play, tmp_path):
    streamer.create(tmp_path, [streamer.Raster("h", "f4", bands=2)]).close()
    game = play(tmp_path, generators={"h": lambda region: np.full((region.depth, region.width, 2), [1, 2])})
    game.watch(16, 16, 1)
    (event,) = game.settle()
    assert not event.chunk.present.any() and game.world.sample("h", 3, 3).tolist() == [1, 2]


@pytest.mark.parametrize(("radius", "is_short"), [(4200, False), (1e9, True)])
def test_a_wide_window_gets_generated_ground_or_hears_that_it_does_not_fit(play, tmp_path, radius, is_short):
    streamer.create(tmp_path, [streamer.Raster("h", "u1", samples=1, chunk_blocks=64)]).close()
    generators = {"h": lambda region: np.full((region.depth, region.width), 7)}
    game = play(tmp_path, generators=generators, memory_limit_bytes=4_500_000)
    view = game.watch(0, 0, radius)
    game.settle()
    assert game.world.sample("h", [0, 4199], 0).tolist() == [7, 7] and np.isnan(game.world.sample("h", 1e8, 0))
    assert [type(each.error) for each in view.failures] == [streamer.LimitError] * is_short


def test_changes_apply_to_generated_records_and_nodes(resume, tmp_path):
    def plants(region):
        return {(region.sx, region.sz): [1, 2]}

    def huts(region):
        return [worlds.node(f"hut {region.sx} {region.sz}", region.sx * 4 + 1, region.sz * 4 + 1, "hut.bin")]

    with streamer.create(tmp_path / "w", [streamer.Records("p", "u1"), streamer.Scene("o", "s")]) as editor:
        editor.write_block("p", 8, 0, [7])
    worlds.write_files(tmp_path / "w", {"s": worlds.scene_of(worlds.node("well")), "hut.bin": b"hut"})
    settings = {"source": tmp_path / "w", "radius": 40, "generators": {"p": plants, "o": huts}}
    changes = (game := resume(**settings)).world.changes
    changes.remove_records("p", 0, 0, [1])
    changes.remove_node(streamer.NodeKey("o", "hut 0 0"))
    changes.move_node(streamer.NodeKey("o", "hut 8 0"), (9000, 0, 0))
    for _ in range(2):
        game.settle()
        assert [game.shown[streamer.ChunkKey("p", cx, 0)].value.tolist() for cx in (-1, 0, 1)] == [[1, 2], [2], [7]]
        assert {"well", "hut -8 0"} <= game.names() and not {"hut 0 0", "hut 8 0"} & game.names()
        game = resume(**settings)
    (game := resume(**settings | {"radius": 1})).view.move_to(9000, 0)
    game.settle()
    assert game.shown[streamer.NodeKey("o", "hut 8 0")].asset == b"hut" and not game.failures


@pytest.mark.parametrize(
    ("channel", "made"),
    [("plants", [1]), ("plants", {(0, 0): []}), ("objects", {"Name": "x"}), ("objects", [{"Name": "far off"}])],
)
def test_records_and_nodes_outside_their_region_are_reported(play, town_pack, channel, made):
    game = play(town_pack, generators={channel: lambda region: made})
    game.watch(9000, 9000, 1)
    game.settle()
    assert game.failures and all(isinstance(each.error, streamer.DecodeError) for each in game.failures)
