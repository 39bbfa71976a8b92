"""Kills, full disks, damage and other games: what is on disk is the state after some whole change or batch."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pytest

import streamer
from streamer import ChunkKey
from streamer.files.storage import disk
from streamer.saves import writer
from streamer.saves.database import Database
from tests import worlds
from tests.game import Gate, wait_until
from tests.test_golden import GOLDEN, check_first_save

PLAYER = """
import itertools, sys, streamer
from streamer.saves import store
store._OLDEST_S = 0.05
world = streamer.open(sys.argv[1], save=sys.argv[2], worker="thread")
for count in itertools.count(world.changes.get("count", 0) + 1):
    with world.changes.batch():
        world.changes.write_samples("height", -1, 0, [[count, count]])
        world.changes.add_records("plants", 900, 900, [(count, 0, 0)])
        world.changes.move_node(streamer.NodeKey("objects", "house 1"), (count / 100, 0, 0))
        world.changes.put("count", count)
    if count % 20 == 0:
        world.changes.flush()
        print(count, flush=True)
"""


def test_a_killed_game_leaves_whole_batches_and_all_that_it_flushed(resume, town_pack, save):
    for flushes in (1, 60, 25):
        with subprocess.Popen([sys.executable, "-c", PLAYER, town_pack, save], stdout=subprocess.PIPE) as player:
            flushed = [int(player.stdout.readline()) for _ in range(flushes)]
            player.kill()
        with resume() as game:
            assert (count := game.world.changes.get("count")) >= flushed[-1]
            assert game.world.sample("height", [-1, 0], 0).tolist() == [count, count]
            assert game.world.changes.read_block("plants", 900, 900)["x"].tolist() == list(range(1, count + 1))
            assert game.shown[streamer.NodeKey("objects", "house 1")].node.position[0] == count / 100


@pytest.fixture
def slow_disk(monkeypatch):
    gate, insert = Gate(), Database.insert
    monkeypatch.setattr(Database, "insert", lambda *given: insert(*gate.pass_through(given)))
    yield gate
    gate.open()


def test_changes_show_while_the_disk_is_slow(resume, request, monkeypatch):
    monkeypatch.setattr(writer, "_LAG_S", 99)
    game, gate = resume(radius=9), request.getfixturevalue("slow_disk")
    game.world.changes.write_samples("height", 1, 1, [[98]])
    gate.wait_for_arrival()
    game.world.changes.write_samples("height", 2, 1, [[99]])
    for x in (9000, 0):
        game.view.move_to(x, 0)
        game.settle()
    assert game.world.sample("height", [1, 2], 1).tolist() == [98, 99]


def test_a_change_waits_once_changes_have_outrun_the_disk(resume, request):
    changes, gate, made = resume(radius=9).world.changes, request.getfixturevalue("slow_disk"), []

    def play():
        while not is_over.wait(0.001):
            changes.put("count", len(made))
            made.append(None)

    is_over, player = threading.Event(), threading.Thread(target=play)
    player.start()
    wait_until(lambda: changes._save._age_s() > 0.7)
    count = len(made)
    wait_until(lambda: changes._save._age_s() > 0.9)
    assert len(made) == count
    gate.open()
    wait_until(lambda: len(made) > count)
    is_over.set()
    player.join()


@contextlib.contextmanager
def full_disk():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_reported_once_and_the_changes_are_kept(resume, capfd):
    game = resume(radius=9)
    with capfd.disabled(), full_disk():
        game.world.changes.write_samples("height", 1, 1, [[98]])
        game.play_until(lambda: game.failures)
        game.world.changes.put("gold", 5)
        with pytest.raises(streamer.DiskError, match="full"):
            game.world.changes.flush()
        game.settle()
    (failure,) = game.failures
    assert failure.key is game.world.changes and failure.will_retry and game.world.sample("height", 1, 1) == 98
    game = resume(radius=9)
    assert (game.world.sample("height", 1, 1), game.world.changes.get("gold")) == (98, 5)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_after_a_failed_close_a_flush_saves_or_says_why_not(resume, capfd, is_taken_over):
    world = resume(radius=9).world
    with capfd.disabled(), full_disk():
        world.changes.put("gold", 5)
        for attempt in (world.close, world.changes.flush):
            with pytest.raises(streamer.DiskError):
                attempt()
    if is_taken_over:
        writer.Save(world.changes._save._location, world._session.manifest, print).close()
        with pytest.raises(streamer.LockedError, match="another game"):
            world.changes.flush()
        world.changes._save._unwritten.clear()
    else:
        world.changes.flush()
        assert resume(radius=9).world.changes.get("gold") == 5


def test_a_save_that_cannot_be_used_is_refused_and_left_as_it_is(resume, play, town_pack, save, monkeypatch):
    resume(radius=9).world.changes.put("gold", 5)
    with pytest.raises(streamer.LockedError, match="another game"):
        play(town_pack, save=save)
    resume(radius=9).world.close()
    whole = worlds.files_in(save)

    def refused(error, match, files):
        worlds.write_files(save, files)
        before = worlds.files_in(save)
        with pytest.raises(error, match=match):
            play(town_pack, save=save)
        assert worlds.files_in(save) == before
        worlds.write_files(save, whole)

    refused(streamer.InvalidInputError, "later release", {"world.json": {"format": 3, "save": "x"}})
    newer = whole["save.db"][:60] + (3).to_bytes(4) + whole["save.db"][64:]
    refused(streamer.InvalidInputError, "later release", {"save.db": newer})
    for damaged in (b"", b"not a database" * 99, whole["save.db"][:5000]):
        refused(streamer.CorruptDataError, "damaged", {"save.db": damaged})
    with monkeypatch.context() as patch:
        patch.setattr(disk, "is_writable", lambda location: False)  # The tests may run as root.
        refused(streamer.DiskError, "read-only", {})
    (save / "save.db").unlink()
    refused(streamer.CorruptDataError, "missing", {})
    assert resume(radius=9).world.changes.get("gold") == 5


def test_a_damaged_chunk_fails_alone_and_can_be_mended(resume, save):
    with resume(radius=9) as game:
        game.world.changes.write_samples("height", 104, 104, np.full((8, 8), 5))
        game.world.changes.write_samples("height", 200, 200, [[6]])
        wait_until(lambda: game.world.changes._save.folded == 2)
    with contextlib.closing(sqlite3.connect(save / "save.db")) as database, database:
        database.execute("UPDATE chunks SET data = substr(data, 1, 20) WHERE cx = 3")
    game = resume()
    assert ChunkKey("height", 3, 3) in {each.key for each in game.failures}
    assert all("damaged" in str(each.error) for each in game.failures) and game.world.sample("height", 200, 200) == 6
    game.world.changes.write_block("height", 26, 26, np.ones((4, 4)))
    game.world.changes.flush()
    game.world.changes.write_samples("height", 0, 0, [[-5]])
    game = resume()
    assert game.world.sample("height", 0, 0) == -5 and game.view.failures
    game.world.changes.reset("height", streamer.Rect(96, 96, 128, 128))
    game.settle()
    assert not game.view.failures and game.world.sample("height", 104, 104) == worlds.heights(104, 104, 1, 1)


def test_no_flipped_byte_is_misread(resume, play, town_pack, save):
    def seen(game):
        game.watch(0, 0, 9), game.settle()
        if game.failures:
            raise game.failures[0].error
        return game.world.sample("height", 1, 1), game.world.changes.get("gold"), game.names()

    with resume(radius=9) as game:
        game.world.changes.write_samples("height", 1, 1, [[98]])
        game.world.changes.put("gold", 5)
        game.world.changes.add_node("objects", worlds.node("tent"))
        wait_until(lambda: game.world.changes._save.folded == 3)
        right = seen(game)
    whole = (save / "save.db").read_bytes()
    in_use = [place for place, byte in enumerate(whole) if byte and place > 4096]
    for place in random.Random(1).sample(in_use, 40):
        shutil.rmtree(save)
        worlds.flip(worlds.write_files(save, {"save.db": whole}) / "save.db", place)
        with contextlib.suppress(streamer.CorruptDataError), play(town_pack, save=save) as game:
            assert seen(game) == right


MIGRATOR = """
import itertools, os, pathlib, shutil, sys, streamer
from streamer.saves.writer import Save

def die(event, arguments):
    is_writing = event == "open" and arguments[2] & 3
    if (is_writing or event in ("os.rename", "os.remove", "os.rmdir", "sqlite3.connect")) and next(steps) == attempt:
        os._exit(9)

golden = pathlib.Path(sys.argv[1])
with streamer.open(golden / "world-1.pak") as world:
    described = world._session.manifest
for attempt in range(99):
    steps, folder = itertools.count(), shutil.copytree(golden / "save-1", pathlib.Path(sys.argv[2], str(attempt)))
    if not os.fork():
        sys.addaudithook(die)
        Save(folder, described, print).close()
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks for each kill")
def test_a_migration_survives_a_kill_at_any_step(play, tmp_path):
    subprocess.run([sys.executable, "-c", MIGRATOR, GOLDEN, tmp_path], check=True)
    folders = list(tmp_path.iterdir())
    assert 8 < len(folders) < 99
    for folder in folders:
        with play(GOLDEN / "world-1.pak", save=folder) as game:
            check_first_save(game)
        assert set(worlds.files_in(folder)) - {"save.lock"} == {"save.db", "world.json"}


def test_a_migration_that_fills_the_disk_keeps_the_old_save(play, save, capfd):
    before = worlds.files_in(shutil.copytree(GOLDEN / "save-1", save))
    with capfd.disabled(), full_disk(), pytest.raises(streamer.DiskError):
        play(GOLDEN / "world-1.pak", save=save)
    assert before.items() <= worlds.files_in(save).items()
    check_first_save(play(GOLDEN / "world-1.pak", save=save))


def test_a_backup_is_a_save_and_replaces_an_earlier_one(resume, save, town_folder, tmp_path):
    changes = resume(radius=9).world.changes
    for gold in (1, 2):
        changes.put("gold", gold)
        changes.write_samples("height", gold, 0, [[99]])
        changes.backup(tmp_path / "slot 1")
    changes.put("gold", 3)
    for wrong in (save, town_folder, town_folder / "town.json"):
        with pytest.raises(streamer.InvalidInputError):
            changes.backup(wrong)
    game = resume(radius=9, save=tmp_path / "slot 1")
    assert game.world.changes.get("gold") == 2 and game.world.sample("height", [1, 2], 0).tolist() == [99, 99]
