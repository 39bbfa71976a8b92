"""Decoded values: where they are made, and where they die."""

import os
import random
import threading
import weakref

import numpy as np
import pytest
import trio

import streamer
from streamer import ChunkKey, offload
from tests import worlds
from tests.game import PATIENCE_S, Gate, children, wait_until
from tests.simulation import Simulation

VALUE_BYTES = 100_000


class Texture:
    nbytes = VALUE_BYTES

    def __init__(self, chunk):
        self.key = chunk.key


def fly(game, view):
    for x in range(-300, 300, 64):
        view.move_to(x, 16)
        game.settle()
        game.events.clear()


def test_values_are_evicted_once_and_die_on_the_games_thread(play, town_pack):
    made, evicted, died_on = [], [], []

    def decode(chunk):
        weakref.finalize(value := Texture(chunk), lambda: died_on.append(threading.get_ident()))
        made.append(chunk.key)
        return value

    def evict(value):
        assert not game.world.is_loaded(value.key)
        evicted.append((value.key, threading.get_ident()))

    game = play(town_pack, chunk_decoders={"height": decode}, on_evict=evict, memory_limit_bytes=12 * VALUE_BYTES)
    fly(game, game.watch(-300, 16, 20, read_ahead_s=0))
    assert 0 < len(evicted) == len(died_on) < len(made)
    game.shown.clear()
    game.world.close()
    assert sorted(evicted) == sorted((key, threading.get_ident()) for key in made)
    assert died_on == [threading.get_ident()] * len(made)


def test_an_eviction_that_raises_loses_nothing(play, town_pack):
    def evict(value):
        evicted.append(value)
        raise KeyError

    evicted = []
    game = play(town_pack, chunk_decoders={"height": Texture}, on_evict=evict, memory_limit_bytes=VALUE_BYTES * 3 // 2)
    view = game.watch(16, 16, 1, channels=["height"])
    game.settle()
    view.move_to(208, 16)
    with pytest.raises(KeyError):
        game.settle()
    game.settle()
    assert game.shown.keys() == {ChunkKey("height", 6, 0)} and len(evicted) == 1
    with pytest.raises(KeyError):
        game.world.close()
    assert len(set(evicted)) == len(evicted) == 2


def test_a_value_counts_until_a_poll_frees_it(town_pack, monkeypatch):
    settings = {"chunk_decoders": {"height": Texture}, "memory_limit_bytes": VALUE_BYTES * 3 // 2}
    with Simulation(town_pack, random.Random(0), monkeypatch, **settings) as game:
        view = game.watch(16, 16, 1, channels=["height"], deliver=False)
        game.settle()
        view.move_to(208, 16)
        for _ in range(20):
            game.work()
        assert view.waiting_for == {"memory": 1} and game.world.stats().bytes_held > VALUE_BYTES
        assert game.settle() == [] and view.ready


async def test_wait_wakes_when_there_is_a_value_to_free(town_pack):
    evicted = []
    settings = {"chunk_decoders": {"height": Texture}, "memory_limit_bytes": VALUE_BYTES * 3 // 2}
    with trio.fail_after(PATIENCE_S):
        async with streamer.open_async(town_pack, on_evict=evicted.append, **settings) as world:
            view = world.add_window(streamer.Circle(16, 16, 1), channels=["height"], deliver=False)
            for x in (16, 208):
                view.move_to(x, 16)
                while not view.ready:
                    await world.wait()
                    assert not list(world.poll())
            assert [value.key.cx for value in evicted] == [0]
    assert [value.key.cx for value in evicted] == [0, 6]


def test_the_nearest_asset_is_decoded_once_when_a_farther_one_must_give_way(play, tmp_path):
    near, far, decoded = Gate(), Gate(), []

    def decode(file):
        decoded.append(file.path)
        return near.pass_through(np.zeros(800_000, "u1")) if file.path == "near.m" else far.pass_through()

    scene = worlds.scene_of(worlds.node("near", 1, 1, "near.m"), worlds.node("far", 90, 1, "far.m"))
    worlds.write_files(tmp_path, {"s": scene, "near.m": bytes(10_000), "far.m": bytes(400_000)})
    game = play(tmp_path, scene="s", asset_decoders={".m": decode}, memory_limit_bytes=1_000_000)
    view = game.watch(0, 0, 128)
    far.wait_for_arrival()
    near.open()
    game.play_until(lambda: view.ready)
    far.open()
    assert game.names() == {"near"} and sorted(decoded) == ["far.m", "near.m"]


def test_offloaded_work_runs_elsewhere_reads_files_and_fails_alone(play, tmp_path):
    class Oddity(Exception):
        def __init__(self, these, are_not_its_args):
            super().__init__("odd")

    def work(file):
        if file.data == b"die":
            os._exit(7)
        if file.data.startswith(b"raise"):
            raise KeyError("so") if file.data == b"raise" else Oddity(1, 2)
        return os.getpid(), file.read(file.data.decode())

    files = {"good.m": b"texture", "lost.m": b"gone", "die.m": b"die", "bad.m": b"raise", "odd.m": b"raise oddly"}
    worlds.write_files(tmp_path, files | {"s": {}, "texture": b"pixels"})
    decode = offload(work, finish=lambda result: (*result, os.getpid(), threading.get_ident()))
    game = play(tmp_path, scene="s", asset_decoders={".m": decode})
    for path in files:
        game.world.hold_asset(path)
    game.settle()
    worker, data, finisher, thread = game.shown[streamer.AssetKey("good.m")].value
    assert worker != finisher == os.getpid() and data == b"pixels" and thread != threading.get_ident()
    errors = {each.key.path: each.error for each in game.failures}
    assert all(isinstance(error, streamer.DecodeError) for error in errors.values()) and "code 7" in str(
        errors["die.m"]
    )
    causes = {"lost.m": streamer.NotFoundError, "die.m": ChildProcessError, "bad.m": KeyError, "odd.m": RuntimeError}
    assert {path: type(error.__cause__) for path, error in errors.items()} == causes
    assert children()
    game.world.close()
    assert not children()


def test_generators_and_chunk_decoders_can_be_offloaded_and_closing_ends_one_that_is_stuck(play, town_pack, tmp_path):
    def decode(chunk):
        if chunk.key.cx < 0:
            (tmp_path / "stuck").touch()
            threading.Event().wait()
        return int(chunk.padded.sum()), os.getpid()

    generate = offload(lambda region: np.full((region.depth, region.width), 3))
    game = play(town_pack, generators={"height": generate}, chunk_decoders={"height": offload(decode)})
    view = game.watch(9008, 16, 1, channels=["height"])
    ((total, process),) = (event.value for event in game.settle())
    assert total == 3 * 36 * 36 and process != os.getpid()
    view.move_to(-16, 16)
    wait_until((tmp_path / "stuck").exists)
    game.world.close()
    assert not children()


def test_a_process_for_offloaded_ground_starts_at_open_and_may_be_lost_unused(play, town_pack):
    game = play(town_pack, worker="thread", chunk_decoders={"height": offload(lambda chunk: os.getpid())})
    wait_until(children)
    (unused,) = children()
    unused.kill()
    game.watch(16, 16, 1, channels=["height"])
    assert [event.value not in (os.getpid(), unused.pid) for event in game.settle()] == [True]


def test_an_offloaded_function_is_still_a_function():
    assert offload(abs, finish=str)(-3) == "3"
    with pytest.raises(streamer.InvalidInputError):
        offload("abs")
