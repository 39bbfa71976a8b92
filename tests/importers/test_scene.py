import struct
from pathlib import Path

import pytest

import streamer
from tests.worlds import files_in, node, scene_of, write_files

PROJECT = {
    "Scenes/main.txt": scene_of(node("a", source="models/A.gltf"), node("b", Type=1, Source="Scenes/part.txt")),
    "Scenes/part.txt": scene_of(node("c", source="gone.glb")),
    "Models/a.gltf": {"buffers": [{"uri": "a%20b.bin"}], "images": [{"uri": "data:,"}]},
    "Models/a b.bin": b"buffer",
    "Other/notes.txt": b"",
    ".git/HEAD": b"",
}


def test_a_scene_brings_what_it_names_and_warns_of_what_is_missing(command, play, tmp_path):
    write_files(tmp_path / "project", PROJECT)
    assert "gone.glb was not found" in command("import", "scene", "project/Scenes/main.txt", "w")
    assert files_in("w").keys() & PROJECT.keys() == set(list(PROJECT)[:4])
    game = play(tmp_path / "w")
    game.watch(0, 0, 5, channels=["objects"])
    game.settle()
    assert game.names() == {"a", "b", "b/c"} and len(game.failures) == 1


def test_an_assets_folder_comes_whole_less_hidden_files(command, tmp_path):
    write_files(tmp_path / "project", PROJECT | {"world.json": b"not ours"})
    write_files(tmp_path, {"loose.json": PROJECT["Scenes/main.txt"]})
    command("import", "scene", "loose.json", "w", "--assets", "project", "--channel", "props")
    assert files_in("w").keys() & PROJECT.keys() == set(list(PROJECT)[:5])
    assert "3 nodes" in command("info", "w")


def test_far_models_are_imported_and_verified_like_any_other_asset(command, tmp_path):
    lods = [{"Distance": 100, "Source": "far.gltf"}, {"Distance": 300, "Source": "gone.glb"}]
    project = {
        "main.json": scene_of(node("tower", source="near.glb", Lods=lods)),
        "near.glb": b"near",
        "far.gltf": {"buffers": [{"uri": "far.bin"}]},
        "far.bin": b"far",
    }
    write_files(tmp_path / "project", project)
    assert "gone.glb was not found" in command("import", "scene", "project/main.json", "w")
    assert files_in("w").keys() >= project.keys()
    assert 'there is no file "gone.glb"' in command("verify", "w")


def test_a_failed_import_leaves_the_world_as_it_was(command, tmp_path):
    write_files(tmp_path / "project", PROJECT)
    command("import", "scene", "project/Scenes/main.txt", "w")
    before = files_in("w")
    write_files(tmp_path / "project", {"Scenes/two.txt": PROJECT["Scenes/main.txt"], "Models/a b.bin": b"changed"})
    assert "--channel" in command("import", "scene", "project/Scenes/two.txt", "w", fails=True)
    assert files_in("w") == before


def test_a_scene_never_replaces_another_channels_scene_of_the_same_name(command, tmp_path):
    write_files(tmp_path, {"a/scene.json": scene_of(node("a")), "b/scene.json": scene_of(node("b"), node("c"))})
    command("import", "scene", "a/scene.json", "w", "--channel", "a")
    before = files_in("w")
    assert "rename this file" in command("import", "scene", "b/scene.json", "w", "--channel", "b", fails=True)
    assert files_in("w") == before
    command("import", "scene", "a/scene.json", "w", "--channel", "twin")
    command("import", "scene", "b/scene.json", "w", "--channel", "a")
    assert files_in("w")["scene.json"] == (tmp_path / "b/scene.json").read_bytes()


def test_a_source_cannot_land_on_the_worlds_own_files(command, tmp_path):
    names = [".built/a", ".streamer/history/head", ".git/config", "fields/0_0.field", "World.json"]
    scene = scene_of(*(node(name, source=name) for name in names))
    write_files(tmp_path / "project", dict.fromkeys(names, b"not ours") | {"scene.json": scene})
    assert "0 other files" in command("import", "scene", "project/scene.json", "w")
    with streamer.edit("w") as editor:
        assert editor.undo() and not editor.channels


def test_a_binary_model_brings_its_textures(command, tmp_path):
    text = b'{"images": [{"uri": "../skins/a.png"}]} '
    model = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text), len(text), b"JSON") + text
    files = {"models/a.glb": model, "models/cut.glb": model[:9], "skins/a.png": b"skin"}
    scene = scene_of(node("a", source="models/a.glb"), node("cut", source="models/cut.glb"))
    write_files(tmp_path / "project", files | {"scene.json": scene})
    command("import", "scene", "project/scene.json", "w")
    assert files_in("w").items() >= files.items()


def test_the_shared_unity_scene_keeps_its_lamp_on_its_table(command, play, shared, tmp_path):
    assert "5 nodes" in command("import", "scene", shared / "unity/Scenes/MyDemoSence.txt", "w")
    game = play(tmp_path / "w")
    game.watch(0, 0, 20)
    game.settle()
    lamp = game.shown[streamer.NodeKey("objects", "Lamp")].node
    assert (lamp.position, lamp.parent.name) == (pytest.approx((-0.5, 0.7, -7)), "Writing Table")


def test_the_sample_scene_imports(command):
    command("import", "scene", Path(__file__).parents[2] / "scenes/hamlet/hamlet.json", "w")
    assert "10 nodes, 5 assets" in command("info", "w")
