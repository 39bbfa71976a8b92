"""The core in a process of its own."""

import logging
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

import streamer
from streamer.core import driver
from tests import servers, worlds
from tests.game import children, is_gone, wait_until


def test_a_killed_core_is_replaced_on_the_same_build(play, tmp_path, town_pack):
    shutil.copy(town_pack, tmp_path / "w.pak")
    with servers.FaultyHost(tmp_path).running() as host:
        game = play(f"{host.url}/w.pak", worker="process")
        game.watch(0, 0, 20)
        game.settle()
        with streamer.Pack.open(tmp_path / "w.pak", "w") as pack:
            pack.write("town.json", b"{}")
        host.fault, host.visits = servers.times(1, servers.hanging), []
        game.watch(0, 0, 500)
        wait_until(lambda: host.visits)
        children()[0].kill()
        game.settle()
        game.world.close()
    assert not game.failures and worlds.check_town_values(game) > 300 and not children()
    assert set(game.loads.values()) == {1}


@pytest.mark.parametrize("harm", ["kill", "suspend"])
def test_the_game_sees_nothing_of_a_core_that_dies_or_freezes(play, town_pack, harm, monkeypatch, caplog):
    monkeypatch.setattr("streamer.runtime.link._PATIENCE_PULSES", 2)
    game = play(town_pack, worker="process", asset_decoders={".bin": lambda file: len(file.data)})
    game.world.hold_asset("missing")
    view = game.watch(0, 200, 60)
    game.settle()
    view.move_to(20, 200)  # So that some of what it holds is only kept.
    game.settle()
    before, (first,) = game.world.stats(), children()
    getattr(first, harm)()
    wait_until(lambda: (game.poll(1), view.ready, is_gone(first))[-1])
    wait_until(lambda: "started again" in caplog.text)
    assert game.settle() == [] and view.ready and len(game.failures) == 1
    assert game.world.stats().reads > before.reads and game.world.stats().bytes_held == before.bytes_held
    view.close()
    game.settle()
    assert not game.shown


def test_what_changed_while_the_core_was_down_arrives_as_a_change(play, town_folder, tmp_path):
    game = play(folder := shutil.copytree(town_folder, tmp_path / "w"), worker="process", watch=True)
    game.watch(16, 16, 1, channels=["height"])
    game.settle()
    (child,) = children()
    child.suspend()
    with streamer.edit(folder) as editor:
        editor.write_block("height", 3, 3, np.full((4, 4), 99))
    child.kill()
    game.play_until(lambda: game.world.sample("height", 13, 13) == 99)
    assert [type(event) for event in game.events[1:]] == [streamer.ChunkUnloaded, streamer.ChunkLoaded]


GAME = """
import sys, threading, streamer
print("started", flush=True)
def stuck(chunk):
    print(flush=True)
    threading.Event().wait()
world = streamer.open(sys.argv[1], worker="process", chunk_decoders={"plants": streamer.offload(stuck)})
world.add_window(streamer.Circle(0, 0, 50), channels=["height"])
print(len(list(world.poll_until_settled())), flush=True)
world.add_window(streamer.Circle(0, 0, 99), channels=["plants"])
sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["killed", "never closed"])
def test_children_need_no_main_guard_and_end_with_the_game(tmp_path, town_pack, end):
    (tmp_path / "game.py").write_text(GAME)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "game.py", town_pack], **pipes) as game:
        assert game.stdout.readline().strip() == b"started" and int(game.stdout.readline()) > 9
        assert not game.stderr.readline().strip()  # A worker is at work, and what it prints goes here.
        family = psutil.Process(game.pid).children(recursive=True)
        game.kill() if end == "killed" else game.stdin.close()
        assert game.stdout.read() == b"" and len(family) >= 2
    wait_until(lambda: all(map(is_gone, family)))


def test_auto_takes_a_child_unless_the_world_is_small(play, tmp_path, town_folder):
    def has_child(source, **settings):
        with play(source, worker="auto", **settings):
            return bool(children())

    worlds.write_files(tmp_path, {"s.json": worlds.scene_of(*(worlds.node(str(n)) for n in range(20_000)))})
    with streamer.create(tmp_path / "wide", [streamer.Raster("h", "u1")]) as editor:
        editor.write_samples("h", 0, 0, np.ones((1, 256 * 17)))
    assert has_child(tmp_path, scene="s.json") and has_child(tmp_path / "wide") and not has_child(town_folder)
    with pytest.raises(streamer.InvalidInputError, match="VFS"):
        play(streamer.VFS(), worker="process")


@pytest.mark.parametrize("cause", ["frozen", "missing", "dies"])
def test_a_thread_takes_over_if_no_child_can_start_and_the_log_says_so(play, town_pack, monkeypatch, caplog, cause):
    if cause == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    elif cause == "missing":
        monkeypatch.setattr(sys, "executable", str(town_pack.with_name("python")))
    else:
        monkeypatch.setattr("streamer.processes._PROGRAM", "pass")
    game = play(town_pack, worker="process", chunk_decoders={"height": streamer.offload(lambda chunk: chunk.key.cx)})
    game.watch(48, 16, 1, channels=["height"])
    assert [event.value for event in game.settle()] == [1]
    assert "streaming runs on a thread" in caplog.text and "offloaded work runs on threads" in caplog.text


def test_the_childs_log_and_errors_reach_the_game(play, tmp_path, town_pack, caplog):
    caplog.set_level(logging.INFO, "streamer")
    with pytest.raises(streamer.NotFoundError, match="nowhere"):
        play(tmp_path / "nowhere", worker="process")
    game = play(town_pack, worker="process", memory_limit_bytes=3000)
    game.watch(0, 0, 99)
    game.settle()
    assert "memory is full" in caplog.text


def test_open_raises_if_the_core_cannot_run(town_pack, monkeypatch):
    monkeypatch.setattr(driver.trio, "run", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        streamer.open(town_pack, worker="thread")
