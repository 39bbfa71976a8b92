"""What a frozen game differs in: it is its own interpreter, and may lack libraries that Python has."""

import subprocess
import sys

import pytest

GAME = """
import os, sys
sys.frozen, sys.executable = True, sys.argv[0]
os.dup2(os.open(sys.argv[0] + ".log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)  # As build_apps' log_filename does.
import streamer
streamer.freeze_support()
import psutil
decoders = {"height": streamer.offload(lambda chunk: os.getpid())}
with streamer.open(sys.argv[1], worker="process", chunk_decoders=decoders) as world:
    print("cores:", sum("streamer.core.child" in each.cmdline() for each in psutil.Process().children()))
    world.add_window(streamer.Circle(16, 16, 1), channels=["height"])
    print("offloaded:", [event.value != os.getpid() for event in world.poll_until_settled(30)])
"""

CRIPPLED = """
import sys
sys.modules["_ssl"] = sys.modules["_sqlite3"] = None
import streamer
assert not {"ssl", "sqlite3"} & set(sys.modules)
with streamer.open(sys.argv[1], worker="thread") as world:
    world.add_window(streamer.Circle(16, 16, 1), channels=["height"])
    assert [type(event) for event in world.poll_until_settled(30)] == [streamer.ChunkLoaded]
try:
    streamer.open(sys.argv[1], worker="thread", save=sys.argv[2])
except streamer.StreamerError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a script stands for the executable")
def test_copies_of_a_frozen_game_serve_as_its_children_and_never_play(tmp_path, town_pack):
    (game := tmp_path / "game").write_text(f"#!{sys.executable}{GAME}")
    game.chmod(0o755)
    subprocess.run([game, town_pack], check=True, timeout=60)
    assert (tmp_path / "game.log").read_text() == "cores: 1\noffloaded: [True]\n"


def test_a_game_streams_where_ssl_and_sqlite_cannot_be_loaded(tmp_path, town_pack):
    said = subprocess.check_output([sys.executable, "-c", CRIPPLED, town_pack, tmp_path], text=True, timeout=60)
    assert said.startswith("a saved game needs the module sqlite3, which this program cannot load")


def test_the_http_client_imports_in_a_frozen_game_with_no_package_metadata():
    program = """
import importlib.machinery, sys
sys.frozen, importlib.machinery.PathFinder.find_distributions = True, lambda context: []
import streamer.files.net.client, httpx2, httpcore2
print(httpx2.__version__)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "0\n"
