"""Rule 9."""

import math
import weakref

import numpy as np
import pytest

import streamer
from streamer import ChunkKey
from tests import worlds
from tests.game import Meddler, wait_until
from tests.worlds import node, scene_of

CHUNK_BYTES = 36 * 36 * 2


def shortfalls(game):
    return [failure.key for failure in game.failures if isinstance(failure.error, streamer.LimitError)]


def test_a_window_that_cannot_fit_gets_the_nearest_and_one_error_and_reading_rests(play, town):
    reader = Meddler()
    game = play(town, memory_limit_bytes=9 * CHUNK_BYTES + 100, wrap_reader=reader)
    window = game.watch(16, 16, 200, channels=["height"])
    game.settle()
    assert window.ready and shortfalls(game) == [window] and window.failures == game.failures
    assert game.shown.keys() == {ChunkKey("height", x, z) for x in (-1, 0, 1) for z in (-1, 0, 1)}
    for x in [8, 24, 16] * 5:
        window.move_to(x, 16)
        assert game.settle() == []
    assert sum(isinstance(key, ChunkKey) for key in reader.asked) == 9
    window.area = streamer.Circle(16, 16, 5)
    game.settle()
    assert window.ready and not window.failures


def test_a_higher_priority_takes_room_from_a_lower_and_gives_it_back(play, town):
    game = play(town, memory_limit_bytes=20 * CHUNK_BYTES)
    low = game.world.add_window(streamer.Rect(-256, 0, -128, 128), channels=["height"])
    game.settle()
    high = game.world.add_window(streamer.Rect(0, 0, 128, 128), channels=["height"], priority=1)
    game.settle()
    assert sum(key.cx >= 0 for key in game.shown) == 16 and len(game.shown) == 20
    assert shortfalls(game) == [low] and low.ready and not high.failures
    high.close()
    game.settle()
    assert len(game.shown) == 16 and not low.failures


def test_a_long_flight_under_a_tight_limit_fails_nothing(play, town):
    game = play(town, memory_limit_bytes=160_000)
    window = game.watch(-300, -300, 50)
    for step in range(-300, 300, 13):
        window.move_to(step, step)
        game.settle()
        game.check_coverage(worlds.town_items(), {window: ("height", "plants", "objects")})
    assert not game.failures


def test_loading_goes_on_without_polls_then_pauses_until_the_game_lets_go(play, town):
    game = play(town, memory_limit_bytes=20 * CHUNK_BYTES)
    window = game.world.add_window(streamer.Rect(-256, 0, -128, 128), channels=["height"])
    game.settle()
    window.move_to(64, 64)
    wait_until(lambda: game.world.stats().bytes_held == 20 * CHUNK_BYTES)
    assert not window.ready
    game.settle()
    assert len(game.shown) == 16 and not game.failures


def test_decoded_values_count_their_nbytes_and_are_let_go(play, town):
    alive = weakref.WeakValueDictionary()
    peak = []

    def decode(chunk):
        alive[object()] = value = np.zeros(100_000, "u1")
        peak.append(len(alive))
        return value

    game = play(town, memory_limit_bytes=1_050_000, chunk_decoders={"height": decode})
    window = game.watch(16, 16, 100, channels=["height"])
    game.settle()
    assert len(game.shown) == 10 and shortfalls(game) == [window]
    assert max(peak) <= 12
    assert max(math.hypot(key.cx, key.cz) for key in game.shown) <= 2


@pytest.mark.parametrize(("decode", "factor"), [(lambda chunk: chunk.data[::2], 1), (lambda chunk: object(), 2)])
def test_a_view_counts_once_and_an_unknown_value_counts_as_its_input(play, town, decode, factor):
    game = play(town, chunk_decoders={"height": decode})
    game.watch(16, 16, 1, channels=["height"])
    game.settle()
    assert game.world.stats().bytes_held == factor * CHUNK_BYTES


def test_an_asset_larger_than_the_limit_is_never_read_and_blocks_nothing_else(play, tmp_path):
    scene = scene_of(node("giant", 0, 0, "giant.bin", node("hat")), node("small", 60, 0, "small.bin"))
    worlds.write_files(tmp_path, {"s": scene, "giant.bin": bytes(300_000), "small.bin": b"s"})
    game = play(tmp_path, scene="s", memory_limit_bytes=100_000)
    window = game.watch(0, 0, 100)
    game.settle()
    assert game.names() == {"small"} and shortfalls(game) == [window]
    assert game.world.stats().bytes_read < 10_000
    game.world.hold_asset("giant.bin")
    game.settle()
    assert shortfalls(game) == [window, streamer.AssetKey("giant.bin")]


def test_an_asset_with_no_nbytes_counts_as_all_that_its_decoder_read(play, tmp_path):
    worlds.write_files(tmp_path, {"s": {}, "a.m": bytes(3000), "texture": bytes(5000)})
    game = play(tmp_path, scene="s", asset_decoders={".m": lambda file: len(file.read("texture"))})
    game.world.hold_asset("a.m")
    game.settle()
    assert game.world.stats().bytes_held == 8000
