"""Files written by earlier releases. They are never regenerated: each must open, whole, for ever."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import streamer
from tests import worlds

GOLDEN = Path(__file__).parent / "golden"


def check_world(source, play):
    with streamer.open_map(source) as opened:
        assert opened.block_size == 2 and list(opened.channels) == ["height", "colour", "plants", "objects"]
        assert np.array_equal(opened.read_samples("height", -8, 0, 44, 8), worlds.heights(-8, 0, 44, 8))
        assert opened.extent("height") == (-2, 0, 9, 2)
        colour = opened.read_samples("colour", 0, 0, 2, 1)
        assert np.array_equal(colour, [[[0.5, -np.inf], [np.nan, np.nan]]], equal_nan=True)
        assert opened.read_block("plants", 3, 1).tolist() == [(6.5, 2.25, 1), (7, 3, 2)]
        assert len(opened.read_block("plants", 4, 1)) == 0
    game = play(source)
    game.watch(0, 0, 50)
    game.settle()
    lamp = game.shown[streamer.NodeKey("objects", "lamp")]
    assert (lamp.asset, lamp.node.parent.name, lamp.node.properties) == (b"a lamp", "table", {"Lumens": 400})
    padded = game.shown[streamer.ChunkKey("height", 0, 0)].chunk.padded
    assert np.array_equal(padded[1:9], worlds.heights(-1, 0, 34, 8)) and not game.failures


@pytest.mark.parametrize("name", ["world-1", "world-1-mid-commit"])
def test_an_editable_world_opens_and_can_be_edited(play, tmp_path, name):
    check_world(GOLDEN / name, play)
    with streamer.edit(shutil.copytree(GOLDEN / name, tmp_path / "w")) as editor:
        editor.write_block("plants", 9, 9, [(0, 0, 0)])
    check_world(tmp_path / "w", play)


@pytest.mark.parametrize(("name", "key"), [("world-1.pak", None), ("world-1-encrypted.pak", worlds.KEY)], ids=str)
def test_a_built_world_opens_and_takes_its_patch(play, command, tmp_path, name, key):
    with streamer.VFS() as vfs:
        vfs.mount(shutil.copy(GOLDEN / name, tmp_path / "w.pak"), encryption_key=key)
        check_world(vfs, play)
        assert vfs.read("long.txt") == b"over one segment\n" * 70_000
        (tmp_path / "key").write_bytes(worlds.KEY)
        command("pack", "apply", "w.pak", GOLDEN / "world-1.patch", *(["--key-file", "key"] if key else []))
        assert vfs.read("long.txt") == b"over one segment\n" * 70_000 + b"and patched"
        check_world(vfs, play)


def check_first_save(game):
    game.watch(0, 0, 50)
    game.settle()
    plants, table = (
        game.shown[streamer.ChunkKey("plants", 0, 0)].chunk,
        game.shown[streamer.NodeKey("objects", "table")],
    )
    assert game.shown[streamer.ChunkKey("height", 0, 0)].value[1, :2].tolist() == [7, 500]
    assert plants.block(3, 1) is None and plants.block(5, 1).tolist() == [(1, 2, 3)]
    assert (table.node.position, table.node.rotation) == ((20, 0, 20), (0, 90, 0)) and "flag" in game.names()


@pytest.mark.parametrize("name", ["save-1", "save-2"])
def test_a_saved_game_opens_and_serves_as_a_mod(play, tmp_path, name):
    before = worlds.files_in(save := shutil.copytree(GOLDEN / name, tmp_path / "save"))
    with play(GOLDEN / "world-1.pak", mods=[save]) as game:
        check_first_save(game)
    assert worlds.files_in(save) == before
    check_first_save(game := play(GOLDEN / "world-1.pak", save=save))
    if name == "save-2":  # It has one of each edit in its tables, and again in its log.
        changes = game.world.changes
        assert [changes.get("folded"), changes.get("logged")] == [{"gold": 1}, b"\0"]
        assert changes.read_block("plants", 6, 1)["x"].tolist() == [2, 4]
        assert changes.read_samples("colour", 0, 0, 1, 1).tolist() == [[[8, 9]]]
        assert game.shown[streamer.NodeKey("objects", "lamp")].node.properties == {"A": 1, "B": 2}
        assert {"folded", "logged"} <= game.names()


def tile_samples():
    """Four fields: labels, a smooth steep bowl, rough cliffs, and gentle hills with one spike."""
    z, x = np.mgrid[:64, :64]
    noise = np.frombuffer(hashlib.shake_128().digest(2 * 64 * 64), "<u2").reshape(64, 64).astype(int)
    hills = (noise % 61 - 30).cumsum(axis=0) + (noise[:, :1] % 21 - 10).cumsum(axis=0) + 9000 * (x * z == 49)
    cliffs = (noise[:, :1] % 3001).cumsum(axis=0) + (noise[:1] % 3001).cumsum(axis=1) + noise % 256
    return np.hstack([noise % 3 * 1000, 3 * x * x + 7 * z * z + x * z, cliffs, hills]).astype("i2")


def test_a_built_tile_opens_in_every_mode():
    with streamer.open_map(GOLDEN / "tiles-1.pak") as opened, streamer.Pack.open(GOLDEN / "tiles-1.pak") as pack:
        assert np.array_equal(opened.read_samples("h", 0, 0, 256, 64), tile_samples())
        assert [pack.read(name)[0] for name in sorted(pack.names()) if name.count("_") == 5] == [0, 1, 2, 3]
