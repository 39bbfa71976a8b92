"""The contract holds in a game that keeps a frame rate, and polls with a budget."""

import math
import random
import time

import pytest

import streamer
from tests import worlds
from tests.game import Gate, Meddler, wait_until

ITEMS = worlds.town_items()
CHANNELS = ["height", "plants", "objects"]


def frame(game, budget_ms=1):
    events = game.poll(budget_ms)
    time.sleep(0.008)  # The frame rate is what is under test.
    return events


def frames_until(game, condition):
    wait_until(lambda: (frame(game), condition())[1])


@pytest.mark.parametrize(("worker", "limit_bytes"), [("process", math.inf), ("thread", 500_000)])
def test_a_fast_flight_keeps_the_contract_and_needs_nothing_but_polls(play, town_url, worker, limit_bytes):
    rng, game = random.Random(0), play(town_url, worker=worker, memory_limit_bytes=limit_bytes)
    view, x, z = game.watch(0, 0, 70), 0.0, 0.0
    frames_until(game, lambda: view.ready)
    for _ in range(4):
        heading = math.atan2(-z, -x) + rng.uniform(-1, 1)
        for _ in range(40):
            view.move_to(x := x + 4 * math.cos(heading), z := z + 4 * math.sin(heading))
            frame(game, rng.choice([0, 1]))
            if view.ready:
                assert not math.isnan(game.world.sample("height", x + 69, z))
        frames_until(game, lambda: view.ready)
    game.settle()
    game.check_coverage(ITEMS, {view: CHANNELS})
    assert not game.failures


def test_a_poll_with_no_budget_gives_all_that_is_ready(play, town):
    game = play(town)
    game.watch(0, 0, 999, deliver=False)
    view = game.watch(0, 0, 60)
    game.settle()
    for x in range(0, 150, 5):
        view.move_to(x, 0)
        frame(game, None)
        assert view.ready


def test_a_poll_after_a_pause_gives_what_became_ready_meanwhile(play, town):
    gate, is_held = Gate(), False
    game = play(town, wrap_reader=Meddler(lambda keys: is_held and gate.pass_through()))
    view = game.world.add_window(streamer.Rect(0, 0, 32, 32), channels=["height"], read_ahead_s=0)
    game.settle()
    is_held = True
    view.move_to(20, 16)
    for _ in range(10):
        frame(game)
    gate.open()
    wait_until(lambda: view.waiting_for == {"poll": 1})
    assert len(game.poll(0)) == 1


def test_changes_and_failures_reach_a_game_that_only_polls(play, town_pack, tmp_path):
    is_down = False
    reader = Meddler(fails=lambda key: is_down and isinstance(key, streamer.ChunkKey))
    game = play(town_pack, save=tmp_path, wrap_reader=reader)
    view = game.watch(0, 0, 40, read_ahead_s=0)
    frames_until(game, lambda: view.ready)
    game.world.changes.write_samples("height", 1, 1, [[99]])
    game.world.changes.add_node("objects", {"Name": "new"})
    frames_until(game, lambda: game.world.sample("height", 1, 1) == 99 and "new" in game.names())
    is_down = True
    for x in range(40):
        view.move_to(x, 0)
        frame(game)
    frames_until(game, lambda: view.ready and view.failures)
    is_down = False
    frames_until(game, lambda: view.ready and not view.failures)


def test_the_ground_keeps_coming_while_another_channel_floods(play, tmp_path):
    with streamer.create(tmp_path, [streamer.Scene("crowd", "s"), streamer.Raster("h", "i2")]) as editor:
        editor.write_samples("h", 0, 0, worlds.heights(0, 0, 64, 64))
    game = play(worlds.write_files(tmp_path, {"s": worlds.scene_of(*(worlds.node(str(n)) for n in range(3000)))}))
    game.watch(0, 0, 99, deliver=False)
    game.settle()
    game.watch(0, 0, 99)
    assert sum(isinstance(event, streamer.ChunkLoaded) for event in game.settle()[:20]) == 4


def test_closing_leaves_no_process_socket_or_file_open(play, town, tmp_path):
    process = pytest.importorskip("psutil").Process()

    def held():
        files = {each.path for each in process.open_files() if not each.path.endswith("(deleted)")}
        ours = [each for each in process.net_connections() if each.raddr and str(each.raddr.port) in str(town)]
        return files, set(process.children()), ours

    before = held()
    game = play(town, save=tmp_path, watch=True, worker="process" if isinstance(town, str) else "thread")
    game.watch(0, 0, 200)
    game.play_until(lambda: game.shown)
    game.world.close()
    assert all(set(now) <= set(then) for now, then in zip(held(), before, strict=True))
