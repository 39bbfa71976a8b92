"""Rule 10, and worlds inside a trio program."""

import _thread
import asyncio
import gc
import subprocess
import sys
import threading

import pytest
import trio
import trio.testing

import streamer
from tests import worlds
from tests.game import PATIENCE_S, Game, Gate, Meddler, children, wait_until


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


@pytest.mark.parametrize("worker", ["thread", "process"])
def test_an_asyncio_program_streams_flushes_and_can_be_cancelled(town_pack, tmp_path, worker):
    async def play(loaded):
        async with streamer.open_async(town_pack, save=tmp_path, worker=worker) as world:
            window = world.add_window(streamer.Circle(0, 0, 50))
            world.changes.write_samples("height", 1, 1, [[99]])
            await world.changes.flush()
            while not window.ready or world.sample("height", 1, 1) != 99:
                await world.wait()
                list(world.poll())
            loaded.set()
            while True:
                await world.wait()
                list(world.poll())

    async def main():
        task = asyncio.create_task(play(loaded := asyncio.Event()))
        await asyncio.wait_for(loaded.wait(), PATIENCE_S)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert not streamer_threads() and not children()


def test_a_world_that_is_collected_on_one_of_its_own_threads_keeps_its_changes(town_pack, tmp_path, play):
    def collect(chunk):
        gate.pass_through()
        holder.clear()

    gate, holder = Gate(), []
    holder.append(streamer.open(town_pack, save=tmp_path, worker="thread", chunk_decoders={"height": collect}))
    holder[0].changes.write_samples("height", 1, 1, [[99]])
    holder[0].add_window(streamer.Circle(16, 16, 1))
    gate.open()
    wait_until(
        lambda: (
            not holder
            and not any(each.name.startswith("streamer clos") for each in threading.enumerate())
            and not streamer_threads()
        )
    )
    (game := play(town_pack, save=tmp_path)).watch(0, 0, 9)
    game.settle()
    assert game.world.sample("height", 1, 1) == 99


def test_ctrl_c_while_opening_leaves_nothing_behind(town_pack, tmp_path):
    def interrupt(reader):
        _thread.interrupt_main()
        return reader

    with pytest.raises(KeyboardInterrupt):
        Game(town_pack, save=tmp_path, wrap_reader=interrupt).world.close()
    assert not streamer_threads()
    streamer.open(town_pack, save=tmp_path, worker="thread").close()


def test_a_world_with_no_window_is_settled(play, town_pack):
    assert play(town_pack).settle() == []
