"""Rule 8: one bad item is one event, and the rest goes on."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

import streamer
from streamer import AssetKey, ChunkKey, Circle, InvalidInputError, NodeUnloaded, SceneKey
from streamer.errors import DiskError
from streamer.files.packs import writer
from streamer.formats.pack import Record
from tests import worlds
from tests.game import Meddler
from tests.worlds import node, scene_of


@pytest.fixture
def copy(town_folder, tmp_path):
    return shutil.copytree(town_folder, tmp_path / "copy")


def test_a_damaged_chunk_fails_alone(play, copy):
    worlds.flip(copy / "fields" / "0_0.field", 140)
    game = play(copy)
    window = game.watch(0, 0, 1000)
    game.settle()
    (failure,) = game.failures
    assert (failure.key, failure.will_retry) == (ChunkKey("height", 0, 0), False)
    assert isinstance(failure.error, streamer.CorruptDataError)
    assert "0_0.field" in str(failure.error) and "(0, 0)" in str(failure.error)
    assert window.ready and window.failures == [failure]
    assert len(game.keys("height")) == 399
    assert np.isnan(game.world.sample("height", 5, 5))
    beside = game.shown[ChunkKey("height", 1, 0)].chunk
    assert np.array_equal(beside.padded[2:-2, 0], beside.data[:, 0])


@pytest.mark.parametrize("keep_bytes", [0, 30, 5000])
def test_a_damaged_field_leaves_the_others_streaming(play, copy, keep_bytes):
    field = copy / "fields" / "0_0.field"
    field.write_bytes(field.read_bytes()[:keep_bytes])
    game = play(copy)
    game.watch(0, 0, 1000, channels=["height"])
    game.settle()
    assert sorted(f.key for f in game.failures) == [ChunkKey("height", x, z) for x in range(8) for z in range(8)]
    assert len(game.keys("height")) == 400 - 64


def test_a_missing_asset_is_asked_for_once_and_its_nodes_load_without_it(play, tmp_path):
    worlds.write_files(tmp_path, {"s": scene_of(node("a", source="gone.glb"), node("b", source="GONE.glb"), node("c"))})
    reader = Meddler()
    game = play(tmp_path, scene="s", wrap_reader=reader)
    window = game.watch(0, 0, 50)
    for x in range(20):
        window.move_to(x, 0)
        game.settle()
    (failure,) = game.failures
    assert failure.key == AssetKey("gone.glb") and isinstance(failure.error, FileNotFoundError)
    assert reader.asked.count(failure.key) == 1
    assert [(event.asset, event.asset_key) for event in game.shown.values()] == [(None, None)] * 3


@pytest.mark.parametrize("size_bytes", [2**33, 2**63 - 1, 2**64 - 1])
def test_an_asset_that_claims_a_vast_size_fails_alone(play, tmp_path, size_bytes):
    scene = scene_of(node("a", source="vast"), node("b", 30, source="small"))
    location = worlds.make_pack(tmp_path / "p.pak", {"s": json.dumps(scene).encode(), "small": b"1"})
    with writer.opened(location, None) as changes:
        changes._add(Record("vast", size_bytes=size_bytes, content_id=b"x" * 16))
        changes.commit()
    game = play(location, scene="s")
    game.watch(0, 0, 50)
    game.settle()
    (failure,) = game.failures
    assert failure.key == AssetKey("vast") and isinstance(failure.error, streamer.LimitError)
    assert sorted(game.names()) == ["a", "b"]


def test_a_decoders_exception_is_the_cause_of_one_failure(play, town):
    def decode(chunk):
        return 1 / (chunk.key != ChunkKey("height", 1, 1))

    game = play(town, chunk_decoders={"height": decode})
    game.watch(0, 0, 100, channels=["height"])
    game.settle()
    (failure,) = game.failures
    assert isinstance(failure.error, streamer.DecodeError) and isinstance(failure.error.__cause__, ZeroDivisionError)
    assert {event.value for event in game.shown.values()} == {1.0}


def test_a_decoder_reads_the_files_beside_its_asset(play, tmp_path):
    worlds.write_files(tmp_path, {"models/a.gltf": b"../Textures/a.png", "textures/A.png": b"pixels", "s": {}})
    game = play(tmp_path, scene="s", asset_decoders={".gltf": lambda file: file.read(file.data.decode())})
    game.world.hold_asset("models/a.gltf")
    assert [event.value for event in game.settle()] == [b"pixels"]


@pytest.mark.parametrize("content", [None, b"{", scene_of(node("a"), node("a"))])
def test_a_bad_scene_is_one_failure_and_the_map_streams_on(play, copy, content):
    (copy / "town.json").unlink()
    worlds.write_files(copy, {"town.json": content} if content else {})
    game = play(copy)
    windows = [game.watch(0, 0, 50), game.watch(200, 0, 50)]
    game.settle()
    (failure,) = game.failures
    assert failure.key == SceneKey("objects") and "town.json" in str(failure.error)
    assert all(window.ready and window.failures == [failure] for window in windows)
    assert game.keys("height")


def test_passing_faults_get_quick_attempts_before_the_game_hears(play, town):
    attempts = Counter()
    game = play(town, wrap_reader=Meddler(fails=lambda key: attempts.update([key]) or attempts[key] <= 3))
    window = game.watch(0, 0, 50)
    game.settle()
    assert not game.failures
    game.check_coverage(worlds.town_items(), {window: ("height", "plants", "objects")})


def test_open_gets_quick_attempts_too(play, town):
    attempts = []

    def flaky(reader):
        attempts.append(reader)
        if len(attempts) <= 3:
            raise DiskError("flaky")
        return reader

    assert "height" in play(town, wrap_reader=flaky).world.channels


def test_a_recovered_asset_changes_its_nodes_with_their_descendants(play, tmp_path):
    table = node("table", 0, 0, "table.bin", node("lamp", 0, 0, "lamp.bin", node("bulb")))
    worlds.write_files(tmp_path, {"s": scene_of(table, node("other")), "table.bin": b"t", "lamp.bin": b"l"})
    reader = Meddler(fails=lambda key: key == AssetKey("table.bin"))
    game = play(tmp_path, scene="s", wrap_reader=reader)
    window = game.watch(0, 0, 50)
    game.settle()
    assert [(f.key, f.will_retry) for f in window.failures] == [(AssetKey("table.bin"), True)]
    reader.fails = lambda key: False
    before = len(game.events)
    game.play_until(lambda: not window.failures)
    game.settle()
    after = [(isinstance(e, NodeUnloaded) and e.replaced, e.key.name) for e in game.events[before + 1 :]]
    names = ["bulb", "lamp", "table"]
    assert after == [(True, name) for name in names] + [(False, name) for name in reversed(names)]
    assert game.shown[streamer.NodeKey("scene", "table")].asset == b"t"
    assert len(game.failures) == 1


def test_a_fault_of_our_own_is_raised_by_the_next_poll(play, town):
    game = play(town, wrap_reader=Meddler(lambda keys: 1 / 0))
    game.watch(0, 0, 50)
    with pytest.raises(ZeroDivisionError):
        game.settle()
    with pytest.raises(ZeroDivisionError):
        game.poll()


@pytest.mark.parametrize(
    "call",
    [
        lambda world, window: Circle(float("nan"), 0, 1),
        lambda world, window: Circle(0, 0, -1),
        lambda world, window: Circle(0, 0, float("nan")),
        lambda world, window: Circle(10**400, 0, 1),
        lambda world, window: streamer.Rect(5, 0, 0, 5),
        lambda world, window: window.move_to(0, float("nan")),
        lambda world, window: window.move_to(float("inf"), 0),
        lambda world, window: window.move_to("1", 0),
        lambda world, window: setattr(window, "area", (0, 0, 5)),
        lambda world, window: world.add_window(Circle(0, 0, 1), channels=["nope"]),
        lambda world, window: world.add_window(Circle(0, 0, 1), read_ahead_s=-1),
        lambda world, window: world.add_window(Circle(0, 0, 1), priority=float("nan")),
        lambda world, window: world.poll(-1),
        lambda world, window: world.hold_asset("../secret"),
        lambda world, window: world.sample("plants", 0, 0),
        lambda world, window: world.sample("height", float("nan"), 0),
        lambda world, window: world.sample("height", [0, np.nan], 0),
        lambda world, window: world.sample("height", [0, 1], [0, 1, 2]),
        lambda world, window: world.sample("height", 0, 0, method="cubic"),
    ],
)
def test_bad_arguments_are_refused_at_the_call_and_change_nothing(play, town, call):
    game = play(town)
    window = game.watch(1, 2, 3)
    game.settle()
    with pytest.raises(InvalidInputError):
        call(game.world, window)
    assert window.area == Circle(1, 2, 3) and window.ready and game.settle() == []


@pytest.mark.parametrize(
    "settings",
    [{"chunk_decoders": {"nope": id}}, {"asset_decoders": {".a": 1}}, {"memory_limit_bytes": 0}, {"worker": "fibre"}],
)
def test_bad_settings_are_refused_by_open(town, settings):
    with pytest.raises(InvalidInputError):
        streamer.open(town, **settings)


def test_open_says_when_there_is_no_world(tmp_path):
    with pytest.raises(streamer.NotFoundError, match=r"world\.json"):
        streamer.open(tmp_path)
    with pytest.raises(streamer.NotFoundError, match="nowhere"):
        streamer.open(tmp_path / "nowhere")


def test_a_later_visit_tries_again_what_failed_for_good(play, town_pack):
    is_broken = [True]
    game = play(town_pack, chunk_decoders={"height": lambda chunk: 1 / (not is_broken)})
    view = game.watch(9, 9, 1, channels=["height"])
    game.settle()
    assert view.failures
    is_broken.clear()
    for x in (9000, 9):
        view.move_to(x, 9)
        game.settle()
    assert len(game.failures) == len(game.shown) == 1
