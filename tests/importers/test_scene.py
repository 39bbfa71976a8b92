from pathlib import Path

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


def test_a_failed_import_leaves_the_world_as_it_was(command, tmp_path):
    write_files(tmp_path / "project", PROJECT)
    command("import", "scene", "project/Scenes/main.txt", "w")
    before = files_in("w")
    write_files(tmp_path / "project", {"Scenes/two.txt": PROJECT["Scenes/main.txt"], "Models/a b.bin": b"changed"})
    assert "--channel" in command("import", "scene", "project/Scenes/two.txt", "w", fails=True)
    assert files_in("w") == before


def test_the_sample_scene_imports(command):
    command("import", "scene", Path(__file__).parents[2] / "scenes/hamlet/hamlet.json", "w")
    assert "10 nodes, 5 assets" in command("info", "w")
