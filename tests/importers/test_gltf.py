import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamer
from streamer.cli.main import main
from streamer.files.storage import disk
from streamer.formats import glb
from tests.engines.gltf_models import BLUE, GREEN, QUAD, RED, Draft, box, coloured, gltf, png, textured
from tests.worlds import files_in, write_files

FOLDER = "gltf/objects"
RIGID = {"JOINTS_0": np.zeros((4, 4), "u1"), "WEIGHTS_0": [(1, 0, 0, 0)] * 4}


def nodes_of(source, **settings):
    with streamer.open(source, worker="thread", **settings) as world:
        world.add_window(streamer.Circle(0, 0, 3000))
        events = list(world.poll_until_settled(30))
    assert not [each for each in events if isinstance(each, streamer.LoadFailed)]
    return {each.key.name: each.node for each in events if isinstance(each, streamer.NodeLoaded)}


@pytest.fixture
def bring(command):
    """Imports a draft, and returns the nodes that a game then gets. `bring.said` is the command's output."""

    def bring(draft, world="w", *options):
        Path("level.glb").write_bytes(draft.glb())
        bring.said = command("import", "gltf", "level.glb", world, *options)
        return nodes_of(world)

    return bring


def asset(source):
    return json.loads(glb.split(Path("w", source).read_bytes())[0])


def matrix(translation=(0, 0, 0), rotation=(0, 0, 0, 1), scale=(1, 1, 1)):
    (x, y, z, w), made = rotation, np.eye(4)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    made[:3, :3], made[:3, 3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * scale, translation
    return made


def box_in_scene(points):
    points = np.array(points)[:, :3] * (-1, 1, 1)
    return pytest.approx([*points.min(axis=0), *points.max(axis=0)], abs=1e-5)


def level(*objects, **tree):
    """Each object is its name, its x, the size of its mesh or None, and any children. `id` tells them apart."""
    draft = Draft(**tree)

    def add(name, x, size, *children, **extras):
        mesh = {} if size is None else {"mesh": draft.mesh(POSITION=QUAD * size)}
        inner = [add(*each[:-1], id=each[-1]) for each in children]
        return draft.node(
            **({"name": name} if name else {}), translation=[x, 0, 0], children=inner, extras=extras, **mesh
        )

    for each in objects:
        add(*each[:-1], id=each[-1])
    return draft


def names_by_id(nodes):
    return {node.properties["id"]: name for name, node in nodes.items()}


def test_each_node_gives_back_its_own_transform_and_has_the_bounds_of_its_mesh(bring):
    random, draft, poses = np.random.default_rng(1), Draft(), []
    mesh = draft.mesh()
    for number in range(12):
        turn = random.normal(size=4)
        scale = random.uniform(0.5, 2, 3) * random.choice([-1, 1], 3) if number % 3 == 2 else [(-1) ** number * 1.5] * 3
        poses.append(
            {"translation": random.normal(size=3) * 9, "rotation": turn / np.linalg.norm(turn), "scale": scale}
        )
        written = {key: list(value) for key, value in poses[-1].items()}
        if number % 4 == 3:
            written = {"matrix": matrix(**poses[-1]).T.ravel().tolist()}
        draft.node(name=f"n{number}", mesh=mesh, children=[number + 1][: 2 - number % 3], **written)
    nodes = bring(draft)
    assert len(nodes) == 12 and "warning" not in bring.said
    for number, pose in enumerate(poses):
        node, own = nodes[f"n{number}"], nodes[f"n{number}"].transform("gltf", local=True)
        assert (node.parent and node.parent.name) == (f"n{number - 1}" if number % 3 else None)
        assert matrix(own.position, own.quaternion, own.scale) == pytest.approx(matrix(**pose), abs=1e-9)
        if number % 4 != 3:
            assert [*own.quaternion, *own.scale] == pytest.approx([*pose["rotation"], *pose["scale"]])
        net = np.linalg.multi_dot([np.eye(4), *(matrix(**each) for each in poses[number // 3 * 3 : number + 1])])
        assert node.bounds == box_in_scene(np.column_stack([QUAD, np.ones(4)]) @ net.T)


def test_shear_is_reported_and_leaves_the_own_transform_whole(bring):
    draft, turn = Draft(), [0, 0, 0.6, 0.8]
    draft.node(name="wide", scale=[3, 1, 1], children=[draft.node(name="tilted", mesh=draft.mesh(), rotation=turn)])
    own = bring(draft)["tilted"].transform("gltf", local=True)
    assert [*own.quaternion, *own.scale] == pytest.approx([*turn, 1, 1, 1]) and '"tilted" is sheared' in bring.said


def test_equal_meshes_share_an_asset_and_a_texture_is_stored_once(bring):
    draft, image = Draft(), png([RED])
    for name, size in ("a", 1), ("copy", 1), ("large", 2):
        draft.node(name=name, mesh=draft.mesh(POSITION=QUAD * size, material=textured(draft.texture(image))))
    draft.node(name="blue", mesh=draft.mesh(material=coloured(BLUE)))
    draft.node(name="empty")
    draft.texture(png([GREEN]))
    sources = {name: node.source for name, node in bring(draft).items()}
    assert sources["a"] == sources["copy"] and sources["empty"] is None and len(set(sources.values())) == 4
    assert list(files_in(f"w/{FOLDER}/textures").values()) == [image]


def test_a_mesh_takes_only_its_own_part_of_a_shared_list_of_vertices(bring):
    draft = Draft()
    shared = draft.rows(np.vstack([np.add(QUAD, (0, 0, z)) for z in range(500)]))
    for z in 3, 70:
        corners = np.array([0, 1, 2, 0, 2, 3]) + 4 * z
        primitive = {"attributes": {"POSITION": shared}, "indices": draft.rows(corners.astype("u2"))}
        draft.node(name=f"at{z}", mesh=draft.put("meshes", primitives=[primitive]))
    node = bring(draft)["at70"]
    assert node.bounds == (-1, 0, 70, 0, 1, 70) and asset(node.source)["accessors"][0]["count"] == 4


def test_extras_are_properties_and_never_scene_keys(bring):
    extras = {"hp": 3, "HP": 4, "loot": {"gold": [1]}, "type": 1, "Source": "../../key", "ViewDistance": 900}
    draft = Draft(cameras=[{"type": "perspective"}], extensions={"KHR_lights_punctual": {"lights": [{"type": "spot"}]}})
    draft.node(name="chest", extras=extras)
    draft.node(name="note", extras="words", camera=0, extensions={"KHR_lights_punctual": {"light": 0}})
    nodes = bring(draft)
    clashing = {key: extras.pop(key) for key in ("HP", "type", "Source")}
    assert (nodes["chest"].source, nodes["chest"].properties) == (None, extras | {"gltf": {"extras": clashing}})
    fitted = {"extras": "words", "camera": {"type": "perspective"}, "light": {"type": "spot"}}
    assert nodes["note"].properties == {"gltf": fitted} and 'the extra "type" clashes' in bring.said


def test_any_names_become_unique_and_no_file_leaves_the_folder(bring, tmp_path):
    names = ["../../up", "CON", "con", "a", "A", "a", None, None, "木", "森", ".hidden", "\ud800", "a@p", "[red]"]
    objects = [(name, 0, 1 + number, number) for number, name in enumerate(names)]
    nodes = bring(level(*objects, ("p", 0, None, ("a", 0, 1, "inner"), "outer")))
    assert len(nodes) == 16 and {"../../up", "A", "木", "a@p"} < nodes.keys()
    sources = {node.source.lower() for node in nodes.values() if node.source}
    assert len(sources) == 14 and {each.rpartition("/")[0] for each in sources} == {f"{FOLDER}/meshes"}
    streamer.build("w", "w.pak")
    assert nodes_of("w.pak").keys() == nodes.keys()


def test_instances_become_nodes_that_share_an_asset(bring):
    draft = Draft(extensionsUsed=["EXT_mesh_gpu_instancing"])
    copies = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": draft.rows([(1, 0, 0), (900, 0, 4)])}}}
    draft.node(name="wood", mesh=draft.mesh(), translation=[0, 2, 0], extensions=copies)
    trees = [node for node in bring(draft).values() if node.source]
    assert sorted(each.position for each in trees) == [(-900, 2, 4), (-1, 2, 0)] and trees[0].source == trees[1].source
    assert trees[0].parent.name == "wood" and "warning" not in bring.said


def sizes_of_levels(node):
    return [asset(each["Source"])["accessors"][1]["max"][0] for each in node.properties.get("Lods", ())]


@pytest.mark.parametrize(
    "objects",
    [
        [("T", 0, 8, "a"), ("T_LOD2", 0, 2, 0), ("T_LOD1", 0, 1, 0), ("T.001", 50, 9, "b"), ("T_LOD1.001", 50, 3, 0)],
        [
            ("T_LOD1.001", 9, 3, 0), ("T_LOD0", 0, 8, "a"), ("T_lod1", 20, 1, 0), ("T_LOD2", 40, 2, 0),
            ("T_LOD0.001", 50, 9, "b"),
        ],
        [("T.004", 0, 8, ("T_LOD1", 0, 1, ("T_LOD2", 0, 2, 0), 0), "a"), ("T", 50, 9, ("T_LOD1.007", 0, 3, 0), "b")],
        [("T", 50, 9, "b"), ("T", 0, 8, "a"), ("T_LOD1", 0, 1, 0), ("T_LOD1", 50, 3, 0), ("T_LOD2", 0, 2, 0)],
        [
            ("T", 0, None, ("T_LOD0", 0, 8, "a"), ("T_LOD1", 0, 1, 0), ("T_LOD2", 0, 2, 0), "group"),
            ("T2", 50, None, ("T_LOD02", 0, 9, "b"), ("T_LOD12", 0, 3, 0), "other"),
        ],
    ],
    ids=["siblings", "side by side", "children", "namesakes", "groups"],
)  # fmt: skip
def test_levels_of_detail_join_their_object_however_an_editor_lays_them_out(bring, objects):
    nodes = bring(level(*objects))
    names = names_by_id(nodes)
    assert 0 not in names and "warning" not in bring.said
    assert (sizes_of_levels(nodes[names["a"]]), sizes_of_levels(nodes[names["b"]])) == ([1, 2], [3])
    assert [each["Distance"] for each in nodes[names["a"]].properties["Lods"]] == [230, 460]
    assert all("matrix" not in asset(each["Source"])["nodes"][0] for each in nodes[names["a"]].properties["Lods"])


def test_a_level_keeps_its_distance_and_its_place_and_serves_copies_of_its_object(bring):
    draft = level(("T", 5, 4, 1), ("T_LOD1", 6, 3, 2), ("T.001", 30, 4, 3), ("Other", 60, 4, 4), ("Rock_LOD1", 0, 1, 5))
    draft.tree["nodes"][1]["extras"] = {"distance": 75}
    nodes = bring(draft)
    (far,) = nodes["T"].properties["Lods"]
    assert far["Distance"] == 75 and asset(far["Source"])["nodes"][0]["matrix"][12:15] == [1, 0, 0]
    assert nodes["T.001"].properties["Lods"] == [far] and "Lods" not in nodes["Other"].properties
    assert nodes["Rock_LOD1"].source and '"Rock_LOD1" is a level of detail of nothing' in bring.said


def test_a_window_with_detail_swaps_in_an_imported_level(bring):
    draft = level(("T", 0, 4, 1), ("T_LOD1", 0, 3, 2))
    draft.tree["nodes"][0]["extras"] = {"ViewDistance": 5000}
    node = bring(draft)["T"]
    with streamer.open("w", worker="thread") as world:
        view, shown = world.add_window(streamer.Circle(0, 0, 5000), detail=128), []
        for x in 0, 3000:
            view.move_to(x, 0)
            shown += [each.asset for each in world.poll_until_settled(30) if isinstance(each, streamer.NodeLoaded)]
    assert shown == [Path("w", each).read_bytes() for each in (node.source, node.properties["Lods"][0]["Source"])]


def test_a_group_gives_way_to_its_coarser_version_as_a_whole(bring):
    fine = "House_LOD0", 0, None, ("Wall_LOD0", 0, 4, 1), ("Roof", 2, 3, 2), 3
    nodes = bring(level(fine, ("House_LOD1", 0, None, ("Wall_LOD1", 0, 5, 4), 5)))
    assert {name: bool(node.source) for name, node in nodes.items()} == {"House_LOD0": 1, "Wall_LOD0": 0, "Roof": 0}
    house = nodes["House_LOD0"]
    assert len(asset(house.source)["meshes"]) == 2 and house.bounds == (-5, 0, 0, 0, 4, 0)
    assert sizes_of_levels(house) == [5]


def add_character(draft, name, x, *, has_armature=True):
    sword = draft.node(name="sword", mesh=draft.mesh(material=coloured(BLUE)), translation=[0, 0.5, 0], scale=[0.3] * 3)
    hand = draft.node(name="hand", children=[sword], translation=[0 if has_armature else x, 0.5, 0])
    skin = draft.put("skins", joints=[hand])
    parts = [
        draft.node(name=f"{name} body{suffix}", mesh=draft.mesh(POSITION=QUAD * size, **RIGID), skin=skin)
        for suffix, size in (("", 0.5), ("_LOD1", 0.4))
    ]
    for part in parts:
        draft.tree["meshes"][draft.tree["nodes"][part]["mesh"]]["name"] = "body"
    draft.tree["nodes"][parts[0]]["translation"] = [0, 0, 9]  # A skinned mesh ignores it.
    draft.animate(hand, "scale", [0, 1], [(1, 1, 1), (2, 2, 2)], name="wave")
    if has_armature:
        draft.node(name=name, children=[hand, *parts], translation=[x, 0, 0])


def test_a_character_stays_one_asset_with_its_skeleton_clips_and_levels(bring):
    draft = Draft()
    add_character(draft, "Ann", 10), add_character(draft, "Bob", 20), add_character(draft, "Cy", 30, has_armature=False)
    draft.animate(draft.node(name="door", mesh=draft.mesh()), "rotation", [0], [(0, 1, 0, 0)], name="swing")
    nodes = bring(draft)
    assert {name for name, node in nodes.items() if node.source} == {"Ann", "Bob", "Cy body", "door"}
    assert nodes["Ann"].source == nodes["Bob"].source and nodes["Ann body"].parent.name == "Ann"
    for name, x in ("Bob", 20), ("Cy body", 30):
        assert nodes[name].bounds == box_in_scene([(x, 0.5, 0), (x + 0.5, 1.3, 0)])
        for model in asset(nodes[name].source), asset(nodes[name].properties["Lods"][0]["Source"]):
            assert len(model["meshes"]) == 2 and [each["name"] for each in model["animations"]] == ["wave"]
    assert 'left out: "swing";' in bring.said


def test_the_imported_scene_is_drawn_as_the_file_is(bring):
    from streamer.engines import panda3d
    from tests.engines.studio import BACKGROUND, Studio, is_colour

    draft, studio = Draft(), Studio()
    flag = draft.mesh(material=textured(draft.texture(png([RED, GREEN], [BLUE, RED]))))
    child = draft.node(mesh=flag, translation=[1, 0.5, 0], rotation=[0, 0, 0.6, 0.8], scale=[1, 0.5, 1])
    draft.node(mesh=flag, children=[child], translation=[-0.5, -1.5, 0], scale=[-0.75, 0.75, 0.75])
    draft.node(mesh=draft.mesh(targets=[{"POSITION": QUAD * -0.5}]), weights=[1], translation=[1, -1, 0])
    draft.node(children=[draft.node(mesh=flag)], extensions={"KHR_node_visibility": {"visible": False}})
    add_character(draft, "Ann", -1.5), add_character(draft, "Cy", 1, has_armature=False)
    try:
        whole = studio.from_the_front(draft)
        bring(draft)
        decode = panda3d.asset_decoders()[".glb"]
        studio.open("w", worker="thread", asset_decoders={".glb": lambda file: decode(file)})  # In this process.
        split = studio._picture((0, 500, 0), (180, 0, 0), 4)
    finally:
        studio.close()
    assert (~is_colour(whole, BACKGROUND)).sum() > 1500 and (whole != split).any(axis=2).sum() < 20


def test_every_shared_model_keeps_its_nodes_and_its_triangles(command, shared):
    files = sorted((shared / "models").rglob("*.gl*"))
    for file in files:
        command("import", "gltf", file, "w", "--channel", file.stem)
    with streamer.open("w", worker="thread") as world:
        world.add_window(streamer.Circle(0, 0, 50))
        loaded = {
            (each.key.channel, each.key.name): each for each in world.poll_until_settled(30) if hasattr(each, "node")
        }

    def corners(tree, mesh):
        return [tree["accessors"][each["indices"]]["count"] for each in tree["meshes"][mesh]["primitives"]]

    for file in files:
        tree = json.loads(glb.split(file.read_bytes())[0])
        for given in tree["nodes"]:
            node = loaded.pop((file.stem, given["name"])).node
            assert node.transform("gltf", local=True).position == pytest.approx(given.get("translation", (0, 0, 0)))
            assert "mesh" not in given or corners(asset(node.source), 0) == corners(tree, given["mesh"])
    assert len(files) >= 16 and not loaded


def house(name, x, door="Door", number=0):
    return name, x, 5, (door, 1, 2, f"door {number}"), (None, 3, 1, f"step {number}"), f"house {number}"


TREES = [("Tree", 10 * number, 1, f"tree {number}") for number in range(4)]
NEW_TREE = "Tree", -50, 1, "new"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (TREES, [NEW_TREE, *reversed(TREES)]),
        (TREES, [("Tree", 33, 1, "tree 3"), ("Tree", 12, 1, "tree 1"), TREES[2]]),
        (TREES, [("Tree", x + 7, size, id) for _, x, size, id in reversed(TREES)]),
        (TREES, [("Wood", 0, None, *TREES[:2], "wood"), *TREES[2:]]),
        (TREES, [(name, x, 6, id) for name, x, _, id in reversed(TREES)]),
        (TREES[:1], [NEW_TREE, TREES[0]]),
        (TREES, TREES[2:3]),
        ([house("A", 0), house("B", 20, number=1)], [house("B", 0, number=1), house("A", 20)]),
        ([house("A", 0), house("B", 20, number=1)], [house("C", 40, number=2), house("B", 25, number=1)]),
        ([house("H", 0), house("H", 20, number=1)], [house("H", 23, number=1), house("H", 0), NEW_TREE]),
        ([(None, 0, 1, "rock"), (None, 9, 2, "well")], [(None, 11, 2, "well"), (None, 1, 3, "bench")]),
    ],
)
def test_names_stay_with_their_objects_and_pass_to_no_other(bring, before, after):
    old, new = names_by_id(bring(level(*before))), names_by_id(bring(level(*after)))
    kept = old.keys() & new.keys()
    assert kept and {id: new[id] for id in kept} == {id: old[id] for id in kept}
    assert {new[id] for id in new.keys() - kept}.isdisjoint(old.values())


def test_names_stay_though_godot_counts_its_repeats_afresh(bring):
    made_by = {"asset": {"version": "2.0", "generator": "Godot Engine v4.3.stable.official"}}
    houses = house("H", 0), house("H2", 20, "Door2", 1), house("H3", 40, "Door3", 2)
    old = names_by_id(bring(level(*houses, **made_by)))
    new = names_by_id(bring(level(house("H2", 45, "Door", 1), house("H3", 25, "Door2", 2), **made_by)))
    assert new.items() < old.items() and new["door 2"] == "Door3"


def test_one_more_namesake_renames_no_other_even_in_a_new_world(bring):
    assert names_by_id(bring(level(*TREES))).items() < names_by_id(bring(level(NEW_TREE, *TREES), "other")).items()


def test_a_renamed_object_is_reported(bring):
    bring(level(("Cube", 0, 1, 1)))
    assert bring(level(("Chest", 0, 1, 1))).keys() == {"Chest"} and '"Cube" is gone and "Chest" stands' in bring.said


def test_a_save_applies_after_the_artists_change_and_the_patch_is_small(bring, command):
    random = np.random.default_rng(0)
    rocks = [random.random((3000, 3)) for _ in range(8)]

    def export(order, *trees):
        draft = level(*trees)
        for number in order:
            draft.node(name=f"rock{number}", mesh=draft.mesh(None, POSITION=rocks[number], NORMAL=None))
        return draft

    felled = names_by_id({k: v for k, v in bring(export(range(8), *TREES)).items() if v.properties})["tree 1"]
    with streamer.open("w", save="save", worker="thread") as world:
        world.changes.remove_node(streamer.NodeKey("objects", felled))
    streamer.build("w", "old.pak")
    before, rocks[3][5] = files_in(f"w/{FOLDER}"), (2, 2, 2)
    bring(export(reversed(range(8)), NEW_TREE, *TREES))
    changed = {path for path, data in files_in(f"w/{FOLDER}").items() if data != before[path]}
    assert changed == {"scene.json", ".import.json", "meshes/rock3.glb"}
    streamer.build("w", "new.pak")
    command("pack", "diff", "old.pak", "new.pak", "update")
    assert Path("update").stat().st_size < 15_000 < Path("new.pak").stat().st_size / 15
    ids = {node.properties.get("id") for node in nodes_of("new.pak", save="save").values()}
    assert ids == {None, "new", "tree 0", "tree 2", "tree 3"}


def test_importing_again_writes_nothing_even_after_git_changed_the_ends_of_lines(bring):
    bring(level(*TREES))
    for file in Path("w", FOLDER).glob("*.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    before = files_in("w")
    bring(level(*TREES))
    assert files_in("w") == before and "Wrote 0 files" in bring.said


def test_no_file_of_the_users_is_lost(bring):
    bring(level(("a", 0, 1, 1), ("b", 0, 2, 2)))
    own = {"meshes/a.glb": b"reworked", "meshes/c.glb": b"mine", "notes.txt": b"notes", "scene.json": b"{}"}
    write_files(f"w/{FOLDER}", own)
    before = files_in(f"w/{FOLDER}")
    assert bring(level(("a", 0, 1, 1), ("c", 5, 3, 3))).keys() == {"a", "c"}
    del before[".import.json"]
    assert set(before.values()) < set(files_in(f"w/{FOLDER}").values())
    assert bring.said.count("it is kept as") == 3 and "may name them: meshes/b.glb" in bring.said


def test_channels_keep_apart_and_one_of_another_kind_is_refused(bring, command):
    for number, channel in enumerate(("props", "Props", "../props"), 1):
        bring(level((channel, 0, number, number)), "w", "--channel", channel)
    assert {name: node.bounds[4] for name, node in nodes_of("w").items()} == {"props": 1, "Props": 2, "../props": 3}
    shutil.copy("level.glb", "other.glb")
    assert 'replaces what came from "level.glb"' in command("import", "gltf", "other.glb", "w", "--channel", "props")
    with streamer.edit("w") as editor:
        editor.add_channel(streamer.Scene("objects", "mine.json"))
    assert "--channel" in command("import", "gltf", "level.glb", "w", fails=True)


def test_a_full_disk_leaves_the_world_as_it_was(bring, command, monkeypatch):
    bring(level(("a", 0, 1, 1)))
    before, write = files_in("w"), disk.write_whole

    def filling(location, data):
        if location.name == "scene.json":
            raise OSError(28, "No space left on device")
        write(location, data)

    monkeypatch.setattr(disk, "write_whole", filling)
    Path("level.glb").write_bytes(level(("a", 0, 2, 1), ("b", 0, 3, 2)).glb())
    assert "No space left" in command("import", "gltf", "level.glb", "w", fails=True) and files_in("w") == before


def test_a_damaged_record_is_refused_and_not_taken_for_none(bring, command):
    bring(level(*TREES))
    Path("w", FOLDER, ".import.json").write_text("<<<<<<< HEAD")
    assert "restore it" in command("import", "gltf", "level.glb", "w", fails=True)


def test_names_that_the_first_version_recorded_are_kept(bring):
    shutil.copytree(Path(__file__).parents[1] / "golden/gltf-import-1", Path("w", FOLDER))
    assert names_by_id(bring(level(TREES[1], TREES[0]))) == {"tree 0": "Tree", "tree 1": "Tree#aa69fade"}


def test_files_are_found_as_windows_names_them_and_images_above_the_folder_too(command):
    document, buffer = box(texture="..\\Art/wood%20GRAIN.png")
    files = {"levels/a.gltf": gltf(document, buffer, "Data/A.bin"), "levels/data/a.bin": buffer}
    write_files("project", files | {"art/Wood grain.png": png([RED])})
    command("import", "gltf", "project/levels/a.gltf", "w")
    (node,) = nodes_of("w").values()
    assert Path("w", node.source, "..").resolve().joinpath(asset(node.source)["images"][0]["uri"]).read_bytes() == png(
        [RED]
    )


@pytest.mark.parametrize(
    ("buffer_uri", "image_uri", "said"),
    [
        ("../secret", None, "only images may lie outside"),
        ("data/%2E%2E/%2E%2E/secret", None, "only images may lie outside"),
        ("link", None, "leads outside"),
        ("{secret}", None, "relative paths"),
        ("%2F{secret}", None, "too far"),
        ("file://{secret}", None, "relative paths"),
        ("gone.bin", None, '"gone.bin", which was not found'),
        (None, "../secret", "only images may lie outside"),
        (None, "../../../far.png", "too far"),
        (None, "https://example.invalid/a.png", "relative paths"),
        (None, "a.gltf", "is not a whole PNG"),
        (None, "pointer.png", "git lfs pull"),
    ],
)
def test_what_a_scene_may_not_name_is_refused(command, tmp_path, buffer_uri, image_uri, said):
    document, buffer = box(texture=image_uri)
    text = gltf(document, buffer, buffer_uri and buffer_uri.format(secret=(tmp_path / "a/b/secret").as_posix()))
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    write_files(".", {"a/b/secret": buffer, "far.png": png([RED]), "a/b/c/a.gltf": text, "a/b/c/pointer.png": pointer})
    Path("a/b/c/link").symlink_to(tmp_path / "a/b/secret")
    error = command("import", "gltf", "a/b/c/a.gltf", "w", fails=True)
    assert said in error and "a.gltf" in error and not Path("w").exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"scenes": []}, "it has no scene"),
        ({"scenes": [{"name": "Level"}]}, 'its scene "Level" has no objects'),
        ({"nodes": [{"children": [1]}, {"children": [0]}]}, "cycle"),
        ({"nodes": [{"mesh": 4}]}, "mesh 4"),
        ({"nodes": [{"children": [number + 1]} for number in range(200)] + [{}]}, "limit of 128"),
        ({"nodes": [{"scale": [1e9] * 3, "children": [1]}, {"scale": [1e9] * 3}]}, "Scale needs numbers within"),
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "KHR_draco_mesh_compression"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 8}] * 2}, "too short"),
        ({"materials": [{"extensions": {"KHR_materials_sheen": {"sheenColorTexture": {}}}}]}, "not valid glTF"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(bring, command, change, said):
    bring(level(*TREES))
    before, (document, buffer) = files_in("w"), box()
    Path("bad.gltf").write_bytes(gltf(document | change, buffer))
    error = command("import", "gltf", "bad.gltf", "w", fails=True)
    assert said in error and "bad.gltf" in error and files_in("w") == before


def test_the_textures_of_a_materials_extensions_come_along_and_other_extensions_are_reported(bring):
    draft = Draft(extensionsUsed=["KHR_materials_sheen", "OMI_physics_body"], scenes=[{"nodes": [0]}, {}])
    draft.texture(png([RED]))
    sheen = {"sheenColorTexture": draft.texture(png([BLUE]), sampler=draft.put("samplers", wrapS=33071))}
    draft.node(name="a", mesh=draft.mesh(material={"extensions": {"KHR_materials_sheen": sheen, "ACME": {"at": 3}}}))
    model = asset(bring(draft)["a"].source)
    assert model["materials"] == [{"extensions": {"KHR_materials_sheen": {"sheenColorTexture": {"index": 0}}}}]
    assert (model["samplers"], model["extensionsUsed"]) == ([{"wrapS": 33071}], ["KHR_materials_sheen"])
    assert list(files_in(f"w/{FOLDER}/textures").values()) == [png([BLUE])]
    assert "OMI_physics_body is left out" in bring.said and "2 scenes" in bring.said


def test_it_needs_no_engine(tmp_path):
    (tmp_path / "a.gltf").write_bytes(gltf(*box()))
    program = f"import sys; sys.modules.update(panda3d=None, pygame=None); from {main.__module__} import main; main()"
    subprocess.run([sys.executable, "-c", program, "import", "gltf", "a.gltf", "w"], cwd=tmp_path, check=True)
    assert nodes_of(tmp_path / "w").keys() == {"node"}
