"""The contract holds however a game uses its poll loop."""

import math
import random
import sys
import threading

import numpy as np
import pytest
import trio

import streamer
from streamer import AssetKey, ChunkKey, Circle, NodeKey
from tests import worlds
from tests.game import PATIENCE_S, wait_until

ALL = ("height", "plants", "objects")


@pytest.mark.parametrize("seed", range(3))
def test_a_game_may_do_anything_from_inside_its_poll_loop(play, town_pack, tmp_path, seed):
    rng = random.Random(seed)
    game = play(town_pack, save=tmp_path, memory_limit_bytes=400_000)
    windows, ground = [game.watch(0, 0, 50)], worlds.heights(-32, -32, 64, 64)

    def meddle(action, x, z):
        if action == 0:
            windows.append(game.watch(5 * x, 5 * z, 40))
            windows.pop(0).close()
        elif action == 1:
            windows[0].move_to(3 * x, 3 * z)
        elif action == 2:
            ground[z + 32, x + 32] = x
            game.world.changes.write_samples("height", x, z, [[x]])
        elif action == 3:
            game.poll()
        return action == 4

    for _ in range(25):
        meddle(rng.randrange(3), rng.randrange(-32, 32), rng.randrange(-32, 32))
        for event in game.world.poll_until_settled(PATIENCE_S):
            game.receive(event)
            if meddle(rng.randrange(100), rng.randrange(-32, 32), rng.randrange(-32, 32)):
                break
    windows[0].area = Circle(0, 0, 50)
    game.settle()
    game.check_coverage(worlds.town_items(), {windows[0]: ALL})
    z, x = np.mgrid[-32:32, -32:32]
    assert np.array_equal(game.world.sample("height", x, z), ground) and not game.failures


def test_closing_from_inside_the_loop_ends_it(play, town_pack):
    game = play(town_pack)
    game.watch(0, 0, 200)
    assert len([game.world.close() for _ in game.world.poll_until_settled(PATIENCE_S)]) == 1
    assert math.isnan(game.world.sample("height", 0, 0))


def test_windows_with_nothing_to_deliver_become_ready_with_no_poll(play, town_pack):
    game = play(town_pack)
    windows = [game.watch(9000, 0, 50), game.watch(0, 0, 50, deliver=False), game.watch(0, 0, 50, channels=[])]
    wait_until(lambda: all(window.ready and window.progress == 1 for window in windows))
    assert game.world.sample("height", 9000, 0) == -7 and math.isnan(game.world.sample("height", 0, 0))


def test_decoders_never_run_on_the_games_thread_even_for_its_own_changes(play, town_pack, tmp_path):
    def decode(_):
        return threading.get_ident()

    game = play(town_pack, chunk_decoders={"height": decode}, asset_decoders={".bin": decode}, save=tmp_path)
    game.watch(16, 200, 1, channels=["height", "objects"])
    game.settle()
    game.world.changes.write_samples("height", 16, 200, [[0]])
    game.settle()
    threads = [event.value for event in game.events if not isinstance(event.key, NodeKey)]
    assert game.loads[ChunkKey("height", 0, 6)] == 2 and len(threads) > 3 and threading.get_ident() not in threads


def test_a_decoder_that_exits_fails_only_its_item(play, town_pack):
    game = play(town_pack, asset_decoders={".bin": lambda file: sys.exit(3)})
    game.world.hold_asset("models/1.bin")
    game.watch(16, 16, 1, channels=["height"])
    game.settle()
    (failure,) = game.failures
    assert failure.error.__cause__.code == 3 and game.shown.keys() == {ChunkKey("height", 0, 0)}


def test_either_worker_gives_the_same_events_from_a_list_of_sources_and_writes_to_none(play, town_pack, tmp_path):
    mod = worlds.write_files(tmp_path, {"Models/SHIP.bin": b"mod"})
    before, seen = [worlds.files_in(each) for each in (town_pack.parent, mod)], []
    for worker in ("thread", "process"):
        with play([town_pack, mod], worker=worker) as game:
            game.watch(0, 200, 100)
            game.world.hold_asset("missing")
            seen.append({(type(each), each.key, type(getattr(each, "error", None))) for each in game.settle()})
            assert game.shown[NodeKey("objects", "ship")].asset == b"mod"
            assert game.world.stats().reads > 0 and game.world.stats().bytes_read > 1000
    assert seen[0] == seen[1] and (streamer.LoadFailed, AssetKey("missing"), streamer.NotFoundError) in seen[0]
    assert [worlds.files_in(each) for each in (town_pack.parent, mod)] == before


async def test_wait_wakes_for_a_failure_a_change_and_a_shortfall(town_pack, tmp_path):
    async def next_events():
        while not (events := list(world.poll(None))):
            await world.wait()
        return events

    with trio.fail_after(PATIENCE_S):
        async with streamer.open_async(town_pack, save=tmp_path, memory_limit_bytes=3000) as world:
            world.hold_asset("missing")
            assert [event.key for event in await next_events()] == [AssetKey("missing")]
            world.add_window(Circle(16, 16, 1), channels=["height"], priority=1)
            await next_events()
            world.changes.write_samples("height", 16, 16, [[1]])
            assert len(await next_events()) == 2 and world.sample("height", 16, 16) == 1
            short = world.add_window(Circle(80, 16, 1), channels=["height"])
            assert [event.key for event in await next_events()] == [short] and short.ready


def test_what_a_game_is_handed_is_frozen_and_is_no_tuple(play, town_pack):
    game = play(town_pack)
    window = game.watch(0, 200, 1)
    game.world.hold_asset("missing")
    game.settle()
    window.close()
    game.settle()
    assert len(set(map(type, game.events))) == 7
    handed = [(window.area, "x"), (game.world.block_rect(0, 0, 1, 1), "x0"), (game.world.stats(), "reads")]
    handed += [(event, "key") for event in game.events]
    handed += [(event.key, "path" if isinstance(event.key, AssetKey) else "channel") for event in game.events]
    for value, field in handed:
        assert not isinstance(value, tuple)
        unchanged = getattr(value, field)
        with pytest.raises(AttributeError):
            setattr(value, field, unchanged)
