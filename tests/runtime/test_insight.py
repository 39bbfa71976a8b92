"""Finding out what a world is doing: `waiting_for`, the log, the trace and the statistics."""

import json
import logging
import os
import subprocess
import sys
import time

import pytest

import streamer
from streamer import ChunkKey
from tests.game import Gate, Meddler, wait_until


def test_a_window_says_what_it_waits_for(play, town_pack):
    reading, decoding = Gate(), Gate()
    reader = Meddler(lambda keys: isinstance(keys[0], ChunkKey) and reading.pass_through())
    game = play(town_pack, wrap_reader=reader, chunk_decoders={"height": decoding.pass_through})
    view = game.world.add_window(streamer.Rect(0, 0, 64, 64), channels=["height"])
    assert view.waiting_for.keys() == {"reading"}
    for reason, gate in (("reading", reading), ("decoding", decoding), ("poll", Gate())):
        wait_until(lambda reason=reason: view.waiting_for == {reason: 4})
        gate.open()
    game.settle()
    assert view.waiting_for == {}


def test_retries_are_waited_for_and_logged(play, town_pack, caplog):
    caplog.set_level(logging.INFO, "streamer")
    game = play(town_pack, wrap_reader=Meddler(fails=lambda key: isinstance(key, ChunkKey)))
    view = game.watch(16, 16, 1, channels=["height"])
    wait_until(lambda: view.waiting_for == {"retry": 1})
    assert "again" in caplog.text and "flaky" in caplog.text


def test_a_node_does_not_wait_for_a_poll_while_its_asset_is_decoded(play, town_pack):
    gate = Gate()
    game = play(town_pack, asset_decoders={".bin": lambda file: "ship" in file.path and gate.pass_through()})
    view = game.watch(0, 200, 1, channels=["objects"])
    game.play_until(lambda: view.waiting_for == {"decoding": 1})
    gate.open()


def test_a_decoder_that_holds_a_thread_for_long_is_named_once(play, town_pack, caplog):
    def decode(chunk):
        until = time.thread_time() + 0.06
        while time.thread_time() < until:
            pass

    game = play(town_pack, chunk_decoders={"height": decode})
    game.watch(32, 16, 1, channels=["height"])
    assert len(game.settle()) == 2
    (record,) = caplog.records
    assert '"height"' in record.message and "offload" in record.message


def test_the_log_is_silent_unless_the_game_asks():
    program = "import logging, streamer; logging.getLogger('streamer').warning('hello')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""


def test_a_trace_has_the_spans_of_both_processes_on_one_clock(play, town_pack, tmp_path):
    with play(town_pack, worker="process", chunk_decoders={"height": id}, trace=tmp_path / "trace.json") as game:
        game.watch(16, 16, 1, channels=["height"])
        game.settle()
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    reads, decodes, polls = ([s for s in spans if s["name"].startswith(name)] for name in ("read", "decode", "poll"))
    assert {span["ph"] for span in spans} == {"X"} and len(decodes) == 1 and polls
    assert reads[-1]["pid"] != decodes[0]["pid"] == os.getpid() and 0 < reads[-1]["ts"] < decodes[0]["ts"]
    with pytest.raises(streamer.NotFoundError, match="nowhere"):
        play(town_pack, trace=tmp_path / "nowhere" / "trace.json")


def test_memory_is_told_by_channel(play, town_pack):
    game = play(town_pack)
    game.watch(16, 16, 1, channels=["height"])
    game.world.hold_asset("models/ship.bin")
    game.settle()
    stats = game.world.stats()
    assert stats.bytes_by_channel == {"height": 36 * 36 * 2, "plants": 0, "objects": 0, "": 2000}
    assert stats.bytes_held == 36 * 36 * 2 + 2000 and hash(stats) == hash(game.world.stats())
