import shutil
import subprocess
import sys

import pytest

import streamer
from streamer.reading.process import ProcessReader
from tests import servers, worlds
from tests.game import wait_until

psutil = pytest.importorskip("psutil")


def child_of(game):
    return psutil.Process(game.world._scheduler.reader._child._process.pid)


def test_a_killed_reader_is_restarted_on_the_same_build(play, tmp_path, town_pack):
    shutil.copy(town_pack, tmp_path / "w.pak")
    with servers.FaultyHost(tmp_path).running() as host:
        game = play(f"{host.url}/w.pak")
        game.watch(0, 0, 20)
        game.settle()
        with streamer.Pack.open(tmp_path / "w.pak", "w") as pack:
            pack.write("town.json", b"{}")
        host.fault, host.visits = servers.times(1, servers.hanging), []
        game.watch(0, 0, 500)
        wait_until(lambda: host.visits)
        child_of(game).kill()
        game.settle()
        child = child_of(game)
        game.world.close()
    assert not game.failures and worlds.check_town_values(game) > 300 and not child.is_running()


GAME = """
import sys, streamer
print("started", flush=True)
world = streamer.open(sys.argv[1], worker="process")
world.add_window(streamer.Circle(0, 0, 50))
print(len(list(world.poll_until_settled())), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["killed", "never closed"])
def test_the_reader_needs_no_main_guard_and_ends_with_the_game(tmp_path, town_pack, end):
    (tmp_path / "game.py").write_text(GAME)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "game.py", town_pack], **pipes) as game:
        assert game.stdout.readline().strip() == b"started" and int(game.stdout.readline()) > 9
        child = psutil.Process(game.pid).children(recursive=True)[-1]
        game.kill() if end == "killed" else game.stdin.close()
        assert game.stdout.read() == b""

    def is_gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(is_gone)


def test_auto_takes_a_process_only_where_it_helps_and_can(play, tmp_path, town_folder, monkeypatch):
    def uses_process(source, **settings):
        return isinstance(play(source, **settings).world._scheduler.reader, ProcessReader)

    worlds.write_files(tmp_path, {"s.json": worlds.scene_of(*(worlds.node(str(n)) for n in range(20_000)))})
    assert uses_process(tmp_path, scene="s.json") and not uses_process(town_folder)
    with pytest.raises(streamer.InvalidInputError, match="VFS"):
        play(streamer.VFS(), worker="process")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert not uses_process(tmp_path, scene="s.json")
