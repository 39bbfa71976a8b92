import json
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

import streamer
from streamer import InvalidInputError, LimitError, NodeKey
from streamer.formats import json_census, scene_pages, scene_tree
from streamer.model import limits
from tests.worlds import node, scene_of, write_files

HALF = math.sqrt(0.5)


@pytest.fixture
def load(play, tmp_path):
    """Streams all of a scene. Returns its nodes by name, and the errors."""

    def load(scene, **files):
        game = play(write_files(tmp_path, {"main": scene, **files}), scene="main")
        game.watch(0, 0, math.inf)
        game.settle()
        nodes = {key.name: event.node for key, event in game.shown.items() if isinstance(key, NodeKey)}
        return nodes, [failure.error for failure in game.failures]

    return load


def test_the_reference_scene_loads_as_it_is(play, shared, tmp_path):
    prefabs = ["Chair001", "vanity001", "writingTable001", "lamp001"]
    write_files(tmp_path, {f"Prefabs/{name}.unity3d": name.encode() for name in prefabs})
    game = play([shared / "unity", tmp_path], scene="Scenes/MyDemoSence.txt")
    game.watch(0, 0, 10)
    game.settle()
    assert game.names() == {"Chair 1", "Chair 2", "Vanity", "Writing Table", "Lamp"} and len(game.shown) == 9
    chair, lamp = game.shown[NodeKey("scene", "Chair 1")], game.shown[NodeKey("scene", "Lamp")].node
    assert (chair.asset, chair.node.position, chair.node.rotation) == (b"Chair001", (2, 0, -5), (0, 60, 0))
    assert lamp.parent.name == "Writing Table" and lamp.transform(local=True).position == approx((-0.5, 0.7, 0))


def test_children_are_in_world_space(load):
    nodes, _ = load(scene_of(node("table", 10, 0, None, node("lamp", 10, -4), Rotation=[0, 90, 0], Scale=2)))
    assert nodes["lamp"].position == nodes["lamp"].transform().position == (10, 0, -4)
    local = nodes["lamp"].transform(local=True)
    assert local.position + local.quaternion + local.scale == approx((2, 0, 0, 0, -HALF, 0, HALF, 0.5, 0.5, 0.5))


def test_an_included_scene_is_placed_relative_to_its_node(load):
    room = scene_of(node("bed", 0, 1, None, node("cat", 0, 2), Bounds=[2, 2, 4]))
    house = scene_of(node("room", 0, 1, "room", Type=1))
    main = scene_of(node("A", 100, 0, "HOUSE", node("sign", 7, 7), Type=1, Rotation=[0, 90, 0], Scale=2))
    nodes, errors = load(main, house=house, room=room)
    assert not errors and nodes.keys() == {"A", "sign", "A/room", "A/room/bed", "A/room/cat"}
    bed = nodes["A/room/bed"]
    assert bed.position + bed.rotation + bed.scale == approx((104, 0, 0, 0, 90, 0, 2, 2, 2))
    assert bed.bounds == approx((100, -2, -2, 108, 2, 2))
    assert [nodes[name].parent.name for name in ("A/room/cat", "A/room/bed", "sign")] == ["A/room/bed", "A/room", "A"]
    assert nodes["sign"].position == (7, 0, 7)


def test_a_mirrored_or_stretched_include_turns_and_stretches_its_nodes_as_matrices_would(load):
    room = scene_of(node("bed", 1, 0, Rotation=[0, 30, 0]), node("desk", 0, 1, Rotation=[0, 90, 0]))
    wings = [node(name, 0, 0, "room", Type=1, Scale=[x, 1, 1]) for name, x in (("mirrored", -1), ("long", 3))]
    nodes, _ = load(scene_of(*wings), room=room)
    bed, desk = nodes["mirrored/bed"], nodes["long/desk"]
    assert bed.position + bed.rotation + bed.scale == approx((-1, 0, 0, 0, -30, 0, -1, 1, 1))
    assert desk.position + desk.rotation + desk.scale == approx((0, 0, 1, 0, 90, 0, 1, 1, 3))
    for each, (x, z, half_turn) in {"bed": (1, 0, math.pi / 12), "desk": (0, 1, math.pi / 4)}.items():
        for local in (nodes[f"{wing}/{each}"].transform(local=True) for wing in ("mirrored", "long")):
            own = (x, 0, z, 0, math.sin(half_turn), 0, math.cos(half_turn), 1, 1, 1)
            assert local.position + local.quaternion + local.scale == approx(own)


def test_shear_that_a_deeper_include_undoes_leaves_no_trace(load):
    room = scene_of(node("bed", 0, math.sqrt(2), Rotation=[0, -45, 0], Bounds=[0, 2, 0]))
    house = scene_of(node("room", 0, 0, "room", Type=1, Rotation=[0, 45, 0]))
    bed = load(scene_of(node("A", 0, 0, "house", Type=1, Scale=[3, 1, 1])), house=house, room=room)[0]["A/room/bed"]
    assert bed.position + bed.rotation + bed.scale == approx((3, 0, 1, 0, 0, 0, 3, 1, 1))
    assert bed.bounds == approx((3, -1, 1, 3, 1, 1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_scene_may_be_typed_and_saved_in_many_ways(load, encoding):
    typed = {
        "NAME": "Stühl",
        "position": {"Z": 3, "x": 1, "y": 2},
        "rotation": {"x": 0, "y": 2, "z": 0, "w": 2},
        "Scale": None,
        "source": "",
        "type": 2.0,
        "bounds": [0, 0, 0, 5, 6, 7],
        "Colour": {"r": [1, None]},
        "Unset": None,
    }
    text = ("\ufeff" if encoding == "utf-16-be" else "") + json.dumps({"assetlist": [typed]}, ensure_ascii=False)
    (chair,) = load(text.encode(encoding))[0].values()
    assert (chair.name, chair.position, chair.rotation, chair.scale) == ("Stühl", (1, 2, 3), (0, 90, 0), (1, 1, 1))
    assert (chair.source, chair.bounds, chair.properties) == (None, (0, 0, 0, 5, 6, 7), {"Colour": {"r": [1, None]}})


def test_scripts_are_made_only_by_the_games_factories(load):
    door = load(scene_of(node("door", Scripts=[{"type": "Door", "Locked": True}, {"Type": "os.system"}])))[0]["door"]
    factories = {"Door": lambda node, **settings: (node, settings)}
    with pytest.raises(InvalidInputError, match=r"os\.system"):
        door.make_scripts(factories)
    assert door.make_scripts(factories | {"os.system": lambda node: 1}) == [(door, {"Locked": True}), 1]


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        (scene_of(node("a", Position=[1, 2])), ['node "a"', "Position needs 3 numbers, found 2"]),
        (scene_of(node("a", Position=[1, "2", 3])), ['node "a"', "Position"]),
        (scene_of(node("a", Position=[1, True, 3])), ["Position"]),
        (scene_of(node("a", Position=[1, math.nan, 3])), ["Position", "nan"]),
        (scene_of(node("a", Position={"x": 1, "y": 2})), ["Position"]),
        (scene_of(node("a", position=[1, 2, 3])), ['node "a"', "twice"]),
        (scene_of(node("a", Rotation=[0, 0, 0, 0])), ["Rotation"]),
        (scene_of(node("a", Bounds=[1, -1, 1])), ["Bounds"]),
        (scene_of(node("a", Type=3)), ["Type"]),
        (scene_of(node("a", Type=1)), ["Source"]),
        (scene_of(node("a", Source="../up.glb")), ["Source", "outside"]),
        (scene_of(node("a", Scripts=[{"Locked": 1}])), ["Scripts"]),
        (scene_of(node("a", AssetList={})), ["AssetList"]),
        (scene_of(node("a"), {"Position": [0, 0, 0]}), ["AssetList[1]", "Name"]),
        (scene_of(node("a"), node("b", 0, 0, None, node("a"))), ['"a"', "AssetList[0] ", "AssetList[1].AssetList[0]"]),
        (scene_of(node("a", Type=1, Source="MAIN")), ["cycle", "main -> MAIN"]),
        ({"Assets": []}, ["no AssetList"]),
        ([], ["AssetList"]),
        (b'{"AssetList": [\n {"Name": "a", "Name": "b"}]}', ['"Name" appears twice']),
        (b'{"AssetList": [\n {"Name": "a"},\n]}', ["line ", "comma"]),
        (b'{"AssetList": [\n // chairs\n]}', ["line 2, column 2", "comments"]),
        (b'{"AssetList": [{"Name": "St\xfchl"}]}', ["line 1, column 28", "UTF-8"]),
        ('{\n "Ċ'.encode("utf-16") + b"x", ["line 2, column 4", "UTF-16"]),
        (b"", ["empty"]),
    ],
)
def test_a_mistake_is_one_error_that_says_where(load, scene, words):
    nodes, (error,) = load(scene)
    assert not nodes and isinstance(error, InvalidInputError)
    assert all(word in str(error) for word in ["main", *words]), error


def test_a_cycle_is_named(load):
    files = {name: scene_of(node("n", Type=1, Source=following)) for name, following in ("ab", "ba")}
    _, (error,) = load(scene_of(node("n", Type=1, Source="a")), **files)
    assert "main -> a -> b -> a" in str(error)


def test_a_missing_include_fails_once_and_the_rest_loads(load):
    nodes, (error,) = load(scene_of(node("a", Type=1, Source="gone"), node("b", Type=1, Source="gone"), node("c")))
    assert nodes.keys() == {"a", "b", "c"} and isinstance(error, streamer.NotFoundError) and "gone" in str(error)


def test_a_billion_included_nodes_are_refused_without_being_made(load):
    files = {f"s{n}": scene_of(*(node(f"n{i}", Type=1, Source=f"s{n + 1}") for i in range(10))) for n in range(9)}
    _, (error,) = load(files["s0"], s9={}, **files)
    assert isinstance(error, LimitError) and "nodes" in str(error)


@pytest.mark.parametrize(
    "scene",
    [
        b'{"AssetList": [' + b"".join(b'{"Name": "%d", "AssetList": [' % n for n in range(200)) + b"]}" * 201,
        b'{"AssetList": [{"Name": "a", "Deep": ' + b"[" * 300 + b"]" * 300 + b"}]}",
        b"[" * 1_000_000,
    ],
    ids=["nodes", "property", "brackets"],
)
def test_deep_nesting_is_refused(load, scene):
    _, (error,) = load(scene)
    assert isinstance(error, LimitError) and "nesting" in str(error)


def test_too_many_nodes_are_refused_before_any_is_parsed():
    text = '{"AssetList": [{"assetLIST": [' + "{}," * 2_000_000 + "this is not JSON"
    with pytest.raises(LimitError, match="2,000,000"):
        scene_tree.load("s", lambda path: text.encode("utf-16"))


def test_an_include_that_would_pass_the_node_limit_is_not_parsed(monkeypatch):
    monkeypatch.setattr(limits, "SCENE_NODES", 3)
    files = {"s": json.dumps(scene_of(node("a"), node("b", Type=1, Source="t"))), "t": '{"AssetList": [{}, {} no'}
    with pytest.raises(LimitError, match="nodes"):
        scene_tree.load("s", lambda path: files[path].encode())


TRAPS = st.sampled_from(["AssetList", " assetlist", "x", '"AssetList', "\\", '\\"', "],[", "é😀", '"AssetList": [1'])


@settings(max_examples=40)
@given(
    st.recursive(TRAPS, lambda inner: st.lists(inner) | st.dictionaries(TRAPS, inner), max_leaves=12),
    st.integers(1, 40),
)
@example({"AssetList": [{"x": [1, 2], "AssetList": ["\\", "],[", []]}, {"AssetList": []}], '"AssetList': [1, 2]}, 3)
def test_nodes_are_counted_as_the_parser_would_count_them(document, piece):
    def count(value, key=""):
        if isinstance(value, list):
            return len(value) * (key.strip().lower() == "assetlist") + sum(map(count, value))
        return sum(map(count, value.values(), value)) if isinstance(value, dict) else 0

    text, items = json.dumps(document, ensure_ascii=False), count(document)
    with mock.patch.object(json_census, "_PIECE_CHARACTERS", piece):
        assert not json_census.has_more_items(text, "assetlist", items)
        assert not items or json_census.has_more_items(text, "assetlist", items - 1)


def test_a_huge_file_is_refused_without_being_read(play, tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30)
    game = play(tmp_path, scene="huge")
    game.watch(0, 0, 1)
    (failure,) = game.settle()
    assert isinstance(failure.error, LimitError) and game.world.stats().bytes_read == 0


@pytest.mark.parametrize(
    "forged",
    [
        {"properties": ('{"a": ', "")},
        {"scripts": ("[1]", "")},
        {"numbers": np.full((2, 19), np.nan)},
        {"parents": np.array([1, 0])},
        {"sources": ("../outside", None)},
    ],
    ids=lambda forged: next(iter(forged)),
)
def test_a_built_page_is_held_to_the_rules_of_a_scene(forged):
    nodes = scene_tree.load("s", lambda path: b'{"AssetList": [{"Name": "a"}, {"Name": "b", "x": NaN}]}').nodes
    assert scene_pages.decode(scene_pages.encode(nodes), "page").names == ("a", "b")
    with pytest.raises(streamer.CorruptDataError):
        scene_pages.decode(scene_pages.encode(replace(nodes, **forged)), "page")


def test_a_bare_node_has_the_defaults_and_a_placed_one_speaks_each_engines_axes(load):
    placed = {"Name": "b", "Position": [1, 2, 3], "Rotation": [0, 90, 0], "Scale": [4, 5, 6]}
    nodes, _ = load(scene_of({"Name": "a"}, placed))
    bare = nodes["a"]
    assert (bare.position, bare.rotation, bare.scale) == ((0, 0, 0), (0, 0, 0), (1, 1, 1))
    assert (bare.source, bare.parent, bare.bounds, bare.properties, bare.make_scripts({})) == (None, None, None, {}, [])
    for axes, numbers in {
        "unity": (1, 2, 3, 0, HALF, 0, HALF, 4, 5, 6),
        "gltf": (-1, 2, 3, 0, -HALF, 0, HALF, 4, 5, 6),
        "panda3d": (1, 3, 2, 0, 0, -HALF, HALF, 4, 6, 5),
    }.items():
        transform = nodes["b"].transform(axes)
        assert transform.position + transform.quaternion + transform.scale == approx(numbers)
