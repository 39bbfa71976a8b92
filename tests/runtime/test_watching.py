"""Live reload: what changed arrives as rule 7 says, and nothing else is disturbed."""

import os
import shutil

import numpy as np
import pytest

import streamer
from streamer import AssetKey, ChunkKey, NodeKey
from tests import worlds
from tests.game import Gate
from tests.worlds import node, scene_of

ROOM = [node("table", 0, 0, "t.m", node("lamp", 1, 0, "l.m")), node("chair", 5, 0, "t.m"), node("rug", 9, 9)]


@pytest.fixture
def folder(tmp_path):
    channels = [streamer.Raster("h", "i2", border=2), streamer.Scene("o", "s.json")]
    with streamer.create(tmp_path / "w", channels) as editor:
        editor.write_samples("h", -64, -64, worlds.heights(-64, -64, 128, 128))
    return worlds.write_files(
        tmp_path / "w", {"s.json": scene_of(*ROOM), "t.m": b"table", "l.m": b"@tex", "tex": b"red"}
    )


def decode(file):
    return file.read(file.data[1:].decode()) if file.data.startswith(b"@") else file.data.decode("ascii")


@pytest.fixture(params=["thread", "process"])
def game(request, play, folder):
    return watching(play, folder, worker=request.param)


def watching(play, source, **settings):
    game = play(source, watch=True, asset_decoders={".m": decode}, **settings)
    game.view = game.watch(0, 0, 400)
    game.settle()
    return game


def save(folder, path, content):
    worlds.write_files(folder.parent, {"new": content})
    os.replace(folder.parent / "new", folder / path)


def brief(game, count):
    """The next events, once there are that many: + loaded, - unloaded, ~ replaced, ! failed."""

    def word(event):
        key, kind = event.key, type(event).__name__
        sign = "!" if kind == "LoadFailed" else "+" if kind.endswith("Loaded") else "~" if event.replaced else "-"
        if isinstance(key, AssetKey):
            return f"{sign}{key.path}@{key.revision}"
        return sign + (f"{key.cx},{key.cz}" if isinstance(key, ChunkKey) else getattr(key, "name", "scene"))

    start = len(game.events)
    game.play_until(lambda: len(game.events) >= start + count)
    game.settle()
    return " ".join(map(word, game.events[start:]))


def test_a_committed_block_reloads_its_chunk_and_only_the_neighbours_whose_border_changed(game, folder):
    with streamer.edit(folder) as editor:
        editor.write_block("h", 3, 3, np.full((4, 4), 99))
        editor.commit()
        assert brief(game, 2) == "~0,0 +0,0" and game.world.sample("h", 13, 13) == 99 and game.view.ready
        editor.write_block("h", 0, 3, np.full((4, 4), 99))
        editor.commit()
        assert sorted(brief(game, 4).split()) == ["+-1,0", "+0,0", "~-1,0", "~0,0"]
        editor.write_block("h", 75, 3, np.full((4, 4), 7))
        editor.commit()
        assert brief(game, 1) == "+9,0"
        editor.delete_block("h", 75, 3)
    assert brief(game, 1) == "-9,0" and game.world.sample("h", 301, 13) == 0


def test_a_saved_scene_changes_only_the_nodes_that_differ(game, folder):
    table, chair, rug = ROOM
    save(folder, "s.json", scene_of(table, chair | {"Position": [300, 0, 0]}, rug))
    assert brief(game, 2) == "~chair +chair"
    save(folder, "s.json", scene_of(table | {"Scale": 2}, node("vase"), chair | {"Position": [300, 0, 0]}))
    assert brief(game, 6).replace(" -rug", "").replace(" +vase", "") == "~lamp ~table +table +lamp"
    assert game.names() == {"table", "lamp", "vase", "chair"}
    save(folder, "s.json", scene_of(node("lamp", 1, 0, "tex", node("table", 0, 0, "t.m"))))
    game.play_until(lambda: game.names() == {"lamp", "table"} and AssetKey("l.m") not in game.shown)
    game.settle()
    assert game.shown[NodeKey("o", "table")].node.parent.name == "lamp"


def test_a_saved_asset_or_texture_changes_only_the_nodes_that_use_it(game, folder):
    save(folder, "t.m", b"table")
    save(folder, "tex", b"blue")
    assert brief(game, 4) == "+l.m@1 ~lamp +lamp -l.m@0" and game.shown[NodeKey("o", "lamp")].asset == b"blue"
    save(folder, "t.m", b"oak")
    events = brief(game, 8)
    assert events.startswith("+t.m@1 ") and events.endswith(" -t.m@0") and "~lamp ~table +table +lamp" in events
    game.view.close()
    game.settle()
    assert not game.shown


def test_a_broken_file_is_reported_and_the_old_content_stands(game, folder):
    save(folder, "s.json", b'{"AssetList": [{"Na')
    assert brief(game, 1) == "!scene"
    save(folder, "t.m", b"\xff")
    assert brief(game, 1) == "!t.m@0" and len(game.view.failures) == 2 and len(game.names()) == 4
    save(folder, "s.json", scene_of(*ROOM[:2]))
    assert brief(game, 1) == "-rug"
    save(folder, "t.m", b"pine")
    assert brief(game, 8).startswith("+t.m@1") and not game.view.failures


def test_a_missing_asset_that_appears_reaches_its_nodes(play, folder):
    (folder / "tex").unlink()
    game = watching(play, folder)
    save(folder, "tex", b"red")
    assert brief(game, 3) == "+l.m@0 ~lamp +lamp"


def test_cached_ground_and_nodes_are_not_shown_stale(game, folder):
    game.view.move_to(9000, 0)
    game.watch(0, 0, 1, channels=["h"])
    game.settle()
    save(folder, "s.json", scene_of(ROOM[1] | {"Colour": 1}))
    save(folder, "t.m", b"oak")
    with streamer.edit(folder) as editor:
        editor.write_samples("h", -64, -64, np.full((128, 128), 5))
    game.play_until(lambda: game.world.sample("h", 0, 0) == 5)
    game.settle()
    game.view.move_to(0, 0)
    game.settle()
    chair = game.shown[NodeKey("o", "chair")]
    assert game.world.sample("h", -60, 60) == 5 and (chair.asset, chair.node.properties) == ("oak", {"Colour": 1})


@pytest.mark.parametrize("how", ["patch", "rebuild", "mount"])
def test_patches_and_mounts_show_the_same_way(play, command, folder, tmp_path, how):
    streamer.build(folder, tmp_path / "w.pak")
    mod = shutil.copytree(folder, tmp_path / "mod")
    with streamer.edit(mod) as editor:
        editor.write_block("h", 3, 3, np.full((4, 4), 99))
    worlds.write_files(mod, {"s.json": scene_of(*ROOM[:2]), "tex": b"blue"})
    with streamer.VFS() as vfs:
        vfs.mount(tmp_path / "w.pak")
        game = watching(play, vfs)
        mount = vfs.mount(mod) if how == "mount" else command("build", mod, "w.pak" if how == "rebuild" else "new.pak")
        if how == "patch":
            command("pack", "diff", "w.pak", "new.pak", "p")
            command("pack", "apply", "w.pak", "p")
        assert sorted(brief(game, 7).split()) == ["+0,0", "+l.m@1", "+lamp", "-l.m@0", "-rug", "~0,0", "~lamp"]
        if how == "mount":
            mount.close()
            assert sorted(brief(game, 7).split()) == ["+0,0", "+l.m@2", "+lamp", "+rug", "-l.m@1", "~0,0", "~lamp"]


def test_a_texture_that_another_asset_reads_just_after_it_changed_still_reloads_the_first(play, folder):
    game = watching(play, worlds.write_files(folder, {"other.m": b"@tex"}))
    save(folder, "tex", b"blue")
    game.world.hold_asset("other.m")
    game.play_until(lambda: game.shown[NodeKey("o", "lamp")].asset == b"blue")


def test_a_folder_that_an_export_puts_in_the_worlds_place_is_watched_in_its_turn(play, folder, tmp_path):
    game = watching(play, folder)
    export = worlds.write_files(shutil.copytree(folder, tmp_path / "export"), {"tex": b"blue"})
    folder.rename(tmp_path / "old")
    export.rename(folder)
    game.play_until(lambda: game.shown[NodeKey("o", "lamp")].asset == b"blue")
    save(folder, "tex", b"green")
    game.play_until(lambda: game.shown[NodeKey("o", "lamp")].asset == b"green")


def test_a_scene_and_its_include_may_both_be_written_after_the_game_began(play, folder):
    (folder / "s.json").unlink()
    game = watching(play, folder)
    save(folder, "s.json", scene_of(node("hall", Type=1, Source="hall")))
    game.play_until(lambda: game.names() == {"hall"})
    for name in "ab":
        save(folder, "hall", scene_of(node(name)))
        game.play_until(lambda name=name: game.names() == {"hall", f"hall/{name}"})
    assert not game.view.failures and len(game.failures) == 2


def test_a_node_that_is_only_kept_does_not_outlast_its_source(play, tmp_path):
    game = play(worlds.write_files(tmp_path, {"s": scene_of(node("a", 5, 5, "x")), "x": b"x"}), scene="s", watch=True)
    view = game.watch(16, 16, 1)
    game.settle()
    view.move_to(48, 16)
    game.settle()
    assert game.names() == {"a"}
    worlds.write_files(tmp_path, {"y": b"y", "s": scene_of(node("a", 5, 5, "y"))})
    game.play_until(lambda: not game.names())
    view.move_to(16, 16)
    game.settle()
    assert game.shown[NodeKey("scene", "a")].asset == b"y"


def test_a_scene_returns_with_its_deleted_folder(play, tmp_path):
    game = play(worlds.write_files(tmp_path / "w", {"s": scene_of(node("a"))}), scene="s", watch=True)
    view = game.watch(0, 0, 9)
    game.settle()
    (tmp_path / "w").rename(tmp_path / "gone")
    game.play_until(lambda: view.failures)
    worlds.write_files(tmp_path / "w", {"s": scene_of(node("b"))})
    game.play_until(lambda: game.names() == {"b"})


def test_a_slow_reload_holds_up_none_of_the_players_changes(play, folder, tmp_path):
    gate = Gate()
    decoders = {".m": lambda file: file.data == b"slow" and gate.pass_through()}
    game = play(folder, watch=True, save=tmp_path / "save", asset_decoders=decoders)
    game.watch(0, 0, 9)
    game.settle()
    worlds.write_files(folder, {"t.m": b"slow"})
    gate.wait_for_arrival()
    game.world.changes.write_samples("h", 1, 1, [[1]])
    game.play_until(lambda: game.world.sample("h", 1, 1) == 1)
    gate.open()
