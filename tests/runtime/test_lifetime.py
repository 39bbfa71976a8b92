"""Rule 10, and worlds inside a trio program."""

import gc
import subprocess
import sys
import threading

import pytest
import trio
import trio.testing

import streamer
from tests import worlds
from tests.game import Gate, Meddler


def streamer_threads():
    return [thread for thread in threading.enumerate() if thread.name == "streamer"]


@pytest.mark.parametrize("stuck", ["reader", "decoder"])
def test_close_abandons_stuck_work_and_emits_nothing(play, town, stuck):
    gate = Gate()
    if stuck == "reader":
        game = play(town, wrap_reader=Meddler(gate.pass_through))
    else:
        game = play(town, chunk_decoders={"height": gate.pass_through})
    window = game.watch(0, 0, 100)
    gate.wait_for_arrival()
    game.world.close()
    assert not streamer_threads()
    gate.open()
    assert game.poll() == game.settle() == [] and not window.ready
    window.close()
    with pytest.raises(streamer.InvalidInputError, match="closed"):
        game.watch(0, 0, 1)


def test_closing_lets_go_of_all_that_was_loaded(play, town):
    game = play(town)
    window = game.watch(0, 0, 100)
    game.settle()
    game.world.close()
    assert game.world.stats().bytes_held == 0 and not window.ready


def test_a_world_that_is_dropped_stops(town):
    streamer.open(town).add_window(streamer.Circle(0, 0, 100))
    gc.collect()
    assert not streamer_threads()


def test_a_program_that_forgets_to_close_still_exits_and_imports_little(town):
    program = """
import sys, threading, streamer
assert not {*"typer rich PIL cryptography httpx2 filelock watchfiles panda3d pygame".split()} & set(sys.modules)
entered = threading.Event()
world = streamer.open(sys.argv[1], chunk_decoders={"height": lambda chunk: (entered.set(), threading.Event().wait())})
world.add_window(streamer.Circle(0, 0, 100))
entered.wait()
"""
    result = subprocess.run([sys.executable, "-c", program, town], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_callers_vfs_outlives_the_world(town):
    with streamer.VFS() as vfs:
        vfs.mount(town)
        streamer.open(vfs).close()
        assert vfs.exists("world.json")


def test_waiting_for_a_window_can_time_out(play, town):
    gate = Gate()
    game = play(town, wrap_reader=Meddler(gate.pass_through))
    game.watch(0, 0, 100)
    with pytest.raises(TimeoutError, match="not ready"):
        list(game.world.poll_until_settled(0.01))
    gate.open()


@pytest.mark.parametrize("wait_first", [True, False])
@pytest.mark.parametrize("deliver", [True, False])
async def test_a_trio_program_waits_and_polls_in_either_order(town, wait_first, deliver):
    async with streamer.open_async(town) as world:
        window = world.add_window(streamer.Circle(0, 0, 1000), deliver=deliver)
        keys = set()
        while not window.ready:
            if wait_first:
                await world.wait()
            keys |= {event.key for event in world.poll()}
            if not wait_first:
                await world.wait()
        assert worlds.town_items().keys() <= keys if deliver else not keys
        assert not streamer_threads()


async def test_wait_sleeps_while_nothing_happens_and_wakes_for_a_move(town):
    async with streamer.open_async(town) as world, trio.open_nursery() as nursery:
        window = world.add_window(streamer.Circle(0, 0, 10))
        while not window.ready:
            await world.wait()
            list(world.poll(None))
        nursery.start_soon(world.wait)
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert len(nursery.child_tasks) == 1
        window.move_to(200, 0)


async def test_the_callers_exception_comes_out_as_itself(town):
    with pytest.raises(KeyError):
        async with streamer.open_async(town):
            raise KeyError
    with trio.CancelScope() as scope:
        async with streamer.open_async(town):
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught


def test_a_closed_window_cannot_move_however_little(play, town_pack):
    (view := play(town_pack).watch(0, 0, 9)).close()
    with pytest.raises(streamer.InvalidInputError, match="closed"):
        view.move_to(0, 0)
