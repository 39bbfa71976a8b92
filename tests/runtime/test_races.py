"""The core's answers come late. Here they are held back at chosen moments, with no threads."""

import itertools
import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import streamer
from streamer import Circle
from tests import worlds
from tests.simulation import Simulation

ALL = ("height", "plants", "objects")
ITEMS = worlds.town_items()


@pytest.fixture
def start(town_pack, monkeypatch):
    games = []

    def start(**settings):
        games.append(Simulation(town_pack, random.Random(0), monkeypatch, **settings))
        return games[-1]

    yield start
    for game in games:
        game.world.close()


def offer_all(game):
    """The core does all that it can with no poll."""
    while game.work():
        pass


@pytest.mark.parametrize(
    "leave", [lambda view: view.close(), lambda view: view.move_to(9000, 0)], ids=["close", "jump"]
)
def test_loads_that_were_offered_before_a_window_left_are_declined(start, leave):
    view = (game := start()).watch(0, 0, 100)
    offer_all(game)
    assert len(game.poll(0)) == 1
    leave(view)
    assert not any(isinstance(event, streamer.ChunkLoaded | streamer.NodeLoaded) for event in game.poll())
    game.settle()
    assert not game.shown


def test_unloads_that_were_offered_before_a_window_came_are_declined(start):
    game = start()
    player, scout, hold = game.watch(-5000, 0, 60), game.watch(200, 200, 60), game.world.hold_asset("models/ship.bin")
    game.settle()
    scout.close(), hold.close()
    offer_all(game)
    player.move_to(200, 200)
    game.world.hold_asset("models/ship.bin")
    assert player.ready and game.poll() == game.settle() == []


def test_a_window_that_jumps_in_every_frame_holds_up_no_other(start):
    game = start()
    restless, still = game.watch(9000, 0, 10), game.watch(0, 0, 60)
    for frame in range(30):
        game.work()
        restless.move_to(9000 + 500 * frame, 0)
        game.poll(1000)
    assert still.ready


def test_a_move_that_wants_nothing_new_is_ready_at_once_and_one_that_does_is_not(start):
    view = (game := start()).watch(16, 16, 1, channels=["height"])
    game.settle()
    for x, is_ready in ((24, True), (8, True), (31.9, False), (16, True), (-200, False)):
        view.move_to(x, 16)
        assert view.ready == is_ready


def test_a_window_does_not_take_anothers_word_for_ground_that_has_been_unloaded(start):
    game = start()
    player, scout = game.watch(-5000, 0, 60), game.watch(200, 200, 60)
    game.settle()
    scout.close()
    offer_all(game)
    game.poll(0)
    player.move_to(200, 200)
    assert not player.ready


def test_a_window_does_not_take_anothers_word_for_other_channels(start):
    game = start()
    game.watch(0, 0, 99, channels=["height"])
    game.settle()
    assert game.watch(0, 0, 9, channels=["height"]).ready and not game.watch(0, 0, 9).ready


def test_a_slow_game_gets_what_is_nearest_now_and_not_what_was(start):
    view = (game := start()).watch(0, 16, 300, channels=["height"], read_ahead_s=0)
    offer_all(game)
    for x in range(0, 200, 5):
        view.move_to(x, 16)
        game.work()
        game.poll(0)
    assert max(key.cx for key in game.shown) >= 5  # The forty that were nearest at first reach only to 3.


def test_a_window_that_comes_after_a_change_is_not_given_what_was_before(start, tmp_path):
    for stop in range(8):
        game = start(save=tmp_path / str(stop), chunk_decoders={"height": id})
        game.watch(16, 16, 1, channels=["height"])
        for _ in range(stop):
            game.work()
        game.world.changes.write_samples("height", 16, 16, [[99]])
        game.watch(16, 16, 1, channels=["height"])
        game.poll(1000)
        game.settle()
        assert [event.chunk.data[16, 16] for event in game.events] == [99]


def test_a_player_who_digs_in_every_frame_sees_the_hole_grow(start, tmp_path):
    game = start(save=tmp_path, chunk_decoders={"height": id})
    game.watch(16, 16, 1, channels=["height"])
    game.settle()
    for depth in range(1, 40):
        game.world.changes.write_samples("height", 16, 16, [[-depth]])
        game.work()
        game.poll(1000)
    assert game.world.sample("height", 16, 16) < -25


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # In a generator that is collected.
def test_ctrl_c_at_any_call_in_a_poll_or_a_move_loses_nothing(start, tmp_path):
    """Python raises it as a function begins or a call returns. Each such place in our code gets its turn."""

    def interrupt(frame, event, argument):
        place = frame.f_code, frame.f_lasti
        is_ours = Path(frame.f_code.co_filename).parts[-3:-1] == ("streamer", "runtime")
        if event in ("call", "c_return") and is_ours and place not in hit:
            hit.add(place)
            raise KeyboardInterrupt

    hit, game = set(), start(save=tmp_path, memory_limit_bytes=300_000, chunk_decoders={"height": id})
    view, places = game.watch(0, 0, 40), itertools.cycle([(0, 200), (30, 200), (200, 0)])
    for round_ in range(12):
        game.world.changes.write_samples("height", 1, 200, [[round_]])
        game.world.hold_asset(f"missing {round_}")
        x, z = next(places)
        for _ in range(40):
            events = []
            with suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                try:
                    view.area = Circle(x, z, 40)
                    for event in game.world.poll(1000):
                        events += [(event, game.world._session.delivered.tickets.copy())]
                finally:
                    sys.setprofile(None)
            for event, loaded in events:
                game.receive(event, is_loaded=loaded.__contains__)
            game.work()
        game.settle()
        game.check_coverage(ITEMS, {view: ALL})
    assert len(hit) > 50 and len(game.failures) == 12


def test_a_higher_priority_is_read_first_even_if_it_came_later_and_is_farther(start):
    game = start()
    game.watch(-200, -200, 90, channels=["height"])
    game.watch(1000, 200, 760, channels=["height"], priority=1)
    game.work(), game.work(), game.work()
    assert min(event.key.cx for event in game.poll()) > 0


def test_pacing_at_the_edge_of_what_fits_swaps_nothing(start):
    game = start(memory_limit_bytes=60_000)
    view = game.watch(0, 0, 200, channels=["height"])
    for lap in range(2):
        events = []
        for x in (14, 2):
            view.move_to(x, x / 2)
            events += game.settle()
        assert bool(events) == (lap == 0)


def test_new_versions_do_not_pile_up_for_a_game_that_does_not_poll(start, tmp_path):
    game = start(memory_limit_bytes=400_000, save=tmp_path)
    game.watch(0, 0, 160, channels=["height"])
    game.settle()
    loaded = len(game.shown)
    game.world.changes.write_samples("height", -320, -320, np.ones((640, 640)))
    offer_all(game)
    assert loaded > 100 and 0 < len(game.session.contents.read) - loaded < 25
    assert len(game.settle()) == 2 * loaded


def test_a_split_does_not_leave_out_ground_that_the_window_has_since_reached(start):
    game = start()
    view = game.watch(-250, -250, 3000, channels=["height"], detail=1)
    view.move_to(-250, -250, 2000)
    game.settle()
    view.area = Circle(-250, -250, 20)
    view.move_to(-250, -250)
    offer_all(game)
    view.area = Circle(-250, -250, 200)
    game.poll()
    assert not np.isnan(game.world.sample("height", -90, -250))


def test_a_merge_is_declined_by_a_window_that_has_come_back(start):
    game = start()
    view = game.watch(-250, -250, 3000, channels=["height"], detail=1)
    game.settle()
    view.move_to(-1500, -250)
    offer_all(game)
    view.move_to(-250, -250)
    assert game.poll() == game.settle() == []


def test_a_change_beside_a_coarse_chunk_reaches_its_border(start, tmp_path):
    game = start(save=tmp_path)
    game.watch(0, 0, 3000, channels=["height"], detail=1).move_to(0, 0, 2500)
    game.settle()
    game.world.changes.write_samples("height", 32, 0, [[999]])
    game.settle()
    assert game.shown[streamer.ChunkKey("height", -1, 0, 5)].chunk.padded[2, 35] == 999
