"""Windows with `detail`, over real threads and files."""

import math
import shutil

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, ChunkLoaded, ChunkUnloaded, InvalidInputError, NodeKey
from tests import worlds
from tests.game import Gate, Meddler, wait_until
from tests.levels import Ground
from tests.worlds import node, scene_of

SMALL = [streamer.Raster("h", "i4", samples=1, chunk_blocks=4, border=1)]  # Chunks of 16 m.


def slope(region, step=1):
    z, x = np.mgrid[: region.depth, : region.width] * step
    return 3 * (region.sx + x) + 5 * (region.sz + z)


@pytest.fixture
def endless(play, tmp_path):
    streamer.create(tmp_path / "endless", SMALL).close()
    return lambda **settings: play(tmp_path / "endless", **{"generators": {"h": slope}} | settings)


def ground_around(game, cells=40):
    return Ground(game, "h", [(x, z) for x in range(-cells, cells) for z in range(-cells, cells)], 16)


def town_ground(game):
    return Ground(game, "height", [(x, z) for x in range(-10, 10) for z in range(-10, 10)], 32)


def levels_of(game, channel="h"):
    return {key.level for key in game.keys(channel)}


def test_every_level_holds_real_samples_and_a_share_of_the_records(play, town):
    game = play(town)
    view = game.watch(-300, -300, 5000, detail=1, channels=["height", "plants"])
    game.settle()
    assert view.ready and view.covered and levels_of(game, "height") == {0, 1, 2, 3}
    town_ground(game).check_settled({view: 0})
    truth, plants = np.pad(worlds.heights(-320, -320, 640, 640), 1, constant_values=-7), worlds.town_plants()
    for key in game.keys("height"):
        chunk = game.shown[key].chunk
        assert (chunk.origin, chunk.size) == ((key.cx * 32 << key.level, key.cz * 32 << key.level), 32 << key.level)
        x, z = ((np.arange(-2, 34) * 2**key.level + int(at) + 321).clip(0, 641) for at in chunk.origin)
        assert np.array_equal(chunk.padded, truth[z][:, x])
    for key in game.keys("plants"):
        chunk = game.shown[key].chunk
        assert chunk.record_origins.tolist() == [[each["x"], each["z"]] for each in chunk.data]
        assert all(each in plants[each["x"] // 4, each["z"] // 4] for each in chunk.data)


def test_sample_takes_whichever_level_is_loaded(endless):
    game = endless()
    game.watch(0, 0, 50_000, detail=64)
    game.settle()
    x, z = np.random.default_rng(1).uniform(-30_000, 30_000, (2, 999)) * np.geomspace(1e-4, 1, 999)
    for count in (20, 999):
        assert np.allclose(game.world.sample("h", x[-count:], z[-count:]), (3 * x + 5 * z)[-count:] / 4)
    assert game.world.sample("h", 9001.5, -77) == pytest.approx((3 * 9001.5 - 5 * 77) / 4)
    assert math.isnan(game.world.sample("h", 9001.5, -77, max_level=3)) and math.isnan(game.world.sample("h", 1e6, 0))
    fine = game.world.sample("h", x, z, max_level=0)
    assert not np.isnan(fine[np.hypot(x, z) < 64]).any() and np.isnan(fine[np.hypot(x, z) > 200]).all()
    with pytest.raises(InvalidInputError, match="level 0"):
        game.shown[max(game.keys("h"), key=lambda key: key.level)].chunk.block(0, 0)


def test_a_horizon_ten_times_as_far_costs_a_few_more_rings(endless):
    game, counts = endless(), []
    view = game.watch(5, 5, 1, detail=64)
    for radius in (25_000, 250_000):
        view.area = streamer.Circle(5, 5, radius)
        game.settle()
        counts.append(len(game.shown))
    assert counts[0] < 720 and counts[0] < counts[1] < 1.45 * counts[0]


def test_height_and_detail_choose_the_levels(endless):
    game = endless()
    view, ground = game.watch(0, 0, 600, detail=64), ground_around(game)
    for height, detail, finest in (0, 64, 0), (300, 64, 3), (300, 400, 0), (5000, 64, 7), (0, 64, 0):
        view.detail = detail
        view.move_to(0, 0, height=height)
        game.play_until(lambda height=height: (ground.check_poll({view: height}), view.ready)[1])
        game.settle()
        ground.check_settled({view: height})
        assert min(levels_of(game)) == finest
    view.area, view.detail = streamer.Circle(0, 0, 200), None
    game.settle()
    assert levels_of(game) == {0} and view.detail is None


def test_pacing_and_turning_disturb_nothing(endless):
    game = endless()
    view = game.watch(0, 0, 3000, detail=64)
    for lap in range(3):
        events = []
        for step in [*range(9), *range(8, -1, -1)]:
            view.move_to(60 + step * 0.7, 30 + step * 0.7, 20 + step * 0.9)
            view.facing = math.cos(step), math.sin(step)
            events += game.settle()
        assert bool(events) == (lap == 0)


def test_bare_ground_is_covered_before_far_ground_is_refined(endless):
    gate = Gate()
    game = endless(
        wrap_reader=Meddler(lambda keys: any(getattr(key, "level", 9) < 3 for key in keys) and gate.pass_through())
    )
    view = game.watch(900, 900, 50_000, detail=64)
    game.play_until(lambda: view.covered)
    assert not view.ready and min(levels_of(game)) >= 3
    gate.open()
    game.settle()
    assert view.ready and not any(type(event) is ChunkUnloaded and not event.replaced for event in game.events[:8])


def test_the_ground_underfoot_needs_no_round_trip_for_each_level(endless):
    batches = []
    game = endless(wrap_reader=Meddler(batches.append))
    game.watch(900, 900, 50_000, detail=64)
    game.settle()
    assert [ChunkKey("h", 56, 56) in batch for batch in batches].index(True) <= 4


@pytest.mark.parametrize("detail", [None, 64])
def test_what_lies_ahead_comes_first(endless, detail):
    shares = []
    for facing in (1, 0), (-1, 0):
        gate = Gate()
        game = endless(wrap_reader=(reader := Meddler(lambda keys, gate=gate: gate.pass_through())))
        game.watch(8, 8, 200, detail=detail).facing = facing
        game.poll()
        gate.open()
        game.settle()
        asked = [key.cx >= 0 for key in reader.asked if type(key) is ChunkKey and not key.level]
        shares.append((np.mean(asked[: len(asked) // 2]), set(game.shown)))
    assert shares[0][0] > 0.7 and shares[1][0] < 0.4 and shares[0][1] == shares[1][1]


def test_a_plain_window_far_away_splits_the_horizon_and_gives_it_back(endless):
    game = endless()
    view, ground = game.watch(0, 0, 900, detail=64), ground_around(game)
    game.settle()
    before = set(game.shown)
    with game.watch(500, -400, 20) as body:
        game.play_until(lambda: (ground.check_poll({view: 0, body: 0}), body.ready)[1])
        game.settle()
        ground.check_settled({view: 0, body: 0})
        body.move_to(500.5, -400)
        assert body.ready and game.world.sample("h", 500, -400, max_level=0) == -125
    game.settle()
    assert set(game.shown) == before


def test_a_teleport_to_preloaded_ground_is_ready_after_one_poll(endless):
    game = endless()
    view, ahead = game.watch(0, 0, 2000, detail=64), game.watch(900, 0, 2000, detail=64, deliver=False)
    game.settle()
    reads = game.world.stats().reads
    view.move_to(900, 0)
    assert ahead.ready and not view.ready and view.covered is False
    game.play_until(lambda: view.ready)
    assert game.world.stats().reads == reads and ChunkKey("h", 56, 0) in game.shown


@pytest.mark.parametrize(("broken", "finest"), [({0}, 1), ({0, 1}, 2), ({3}, 0), (set(range(1, 9)), 0)])
def test_the_ground_stays_whole_around_a_level_that_fails(endless, broken, finest):
    game = endless(chunk_decoders={"h": lambda chunk: 1 / (chunk.key.level not in broken)})
    view = game.watch(8, 8, 600, detail=64)
    game.settle()
    assert view.ready and view.failures and {each.key.level for each in game.failures} <= broken
    ground = ground_around(game)
    assert ground.levels()[(ground.cx == 0) & (ground.cz == 0)] == finest
    assert (ground.levels()[ground.touched(view)] >= 0).all() == (len(broken) < 8)


@pytest.mark.parametrize("chunks", [30, 120, 260])
def test_short_memory_leaves_the_ground_coarse_and_whole_and_comes_to_rest(endless, chunks):
    game = endless(memory_limit_bytes=chunks * 512, wrap_reader=(reader := Meddler()))
    view, ground = game.watch(0, 0, 600, detail=64), ground_around(game)
    for x in (0, 300, -200, -180):
        view.move_to(x, 70)
        ground.note_moves({view: 0})
        game.play_until(lambda: (ground.check_poll({view: 0}), view.ready)[1])
        game.settle()
        (failure,) = view.failures
        assert isinstance(failure.error, streamer.LimitError) and (ground.levels()[ground.touched(view)] >= 0).all()
        asked = len(reader.asked)
        assert not game.settle() and len(reader.asked) == asked


def test_a_distant_crater_shows_at_every_level_and_after_a_restart(play, town_pack, tmp_path):
    for is_first in (True, False):
        game = play(town_pack, save=tmp_path)
        view = game.watch(256, 256, 5000, detail=1, channels=["height"])
        game.settle()
        if is_first:
            game.world.changes.write_samples("height", -300, -300, np.full((90, 90), -999))
        for x, height in (256, 0), (0, 0), (-150, 0), (-256, 0), (-256, 3000):
            view.move_to(x, x, height)
            game.settle()
            assert game.world.sample("height", -256, -256) == -999
        game.world.close()


def test_an_editors_change_reaches_coarse_ground(play, town_folder, tmp_path):
    game = play(folder := shutil.copytree(town_folder, tmp_path / "town"), watch=True)
    game.watch(2000, 2000, 9000, detail=1, channels=["height"])
    game.settle()
    with streamer.edit(folder) as editor:
        editor.write_samples("height", -4096, 0, np.full((4, 4), 55))
        editor.write_samples("height", 0, 0, [[66]])
    game.play_until(lambda: game.world.sample("height", [-4096, 0], 0).tolist() == [55, 66])


def test_an_endless_window_with_vast_detail_loads_what_is_stored(play, town_pack):
    game = play(town_pack)
    view = game.watch(0, 0, math.inf, detail=1e9, channels=["height"])
    game.settle()
    assert view.ready and len(game.shown) == 400 and levels_of(game, "height") == {0}
    view.area, view.detail = streamer.Circle(0, 0, 1e12), 1e11
    assert not game.settle() and view.ready and game.world.sample("height", 1e6, 0) == -7


def test_generated_ground_that_cannot_fit_is_reported(endless):
    game = endless(memory_limit_bytes=100_000)
    view = game.watch(0, 0, 1e6, detail=1e5)
    game.settle()
    assert view.ready and isinstance(view.failures[0].error, streamer.LimitError)
    assert game.world.sample("h", 4e5, 4e5) == 8e5


def test_a_records_generator_thins_its_own(play, tmp_path):
    def trees(region, step):
        assert region.width == region.depth == 2 * step and region.sx % region.width == 0
        return {(region.sx + step, region.sz): np.array([step], "u4")}

    streamer.create(tmp_path, [streamer.Records("trees", "u4", chunk_blocks=2)]).close()
    game = play(tmp_path, generators={"trees": trees})
    game.watch(0, 0, 500, detail=1)
    game.settle()
    assert len(levels_of(game, "trees")) > 3 and not game.failures
    for key, event in game.shown.items():
        assert event.value.tolist() == [2**key.level]
        assert event.chunk.record_origins.tolist() == [
            [event.chunk.origin[0] + 4 * 2**key.level, event.chunk.origin[1]]
        ]


def test_bad_arguments_raise_at_the_call_and_change_nothing(endless):
    game = endless()
    view = game.watch(0, 0, 100, detail=64)
    for bad in (0, -1, math.nan, math.inf, "64", True, [64]):
        with pytest.raises(InvalidInputError, match="detail"):
            game.watch(0, 0, 100, detail=bad)
        with pytest.raises(InvalidInputError, match="detail"):
            view.detail = bad
    for bad in (-1.0, math.nan, math.inf, "9", None):
        with pytest.raises(InvalidInputError, match="height"):
            view.move_to(900.0, 0.0, height=bad)
    for bad in (1, (1,), (1, 2, 3), (math.nan, 0), "ab", b"ab", (None, 1)):
        with pytest.raises(InvalidInputError, match="facing"):
            view.facing = bad
    with pytest.raises(InvalidInputError, match="max_level"):
        game.world.sample("h", 0, 0, max_level=-1)
    assert (view.area, view.detail, view.facing) == (streamer.Circle(0, 0, 100), 64, None)
    assert game.world.windows_at(0, 0) == [view]
    flat = endless(generators={"h": lambda region: slope(region)})
    with pytest.raises(InvalidInputError, match=r'"h".*step'):
        flat.watch(0, 0, 100, detail=64)
    with pytest.raises(InvalidInputError, match="step"):
        flat.watch(0, 0, 100).detail = 64


def test_coarse_ground_cannot_be_read_back(endless, tmp_path):
    game = endless(save=tmp_path / "save")
    game.watch(0, 0, 900, detail=64)
    game.settle()
    assert game.world.changes.read_samples("h", 1, 1, 1, 1) == 8
    with pytest.raises(InvalidInputError, match="level 0"):
        game.world.changes.read_samples("h", 150, 0, 1, 1)


def test_a_client_gets_each_split_whole(endless):
    game = endless()
    view, shown = game.watch(0, 0, 700, detail=64, track=True), set()
    for x in (0, 400):
        view.move_to(x, 0)
        game.settle()
        while events := list(view.poll(1)):
            assert len(events) == 1 or (
                type(events[0]) is ChunkUnloaded and events[0].replaced and type(events[-1]) is ChunkLoaded
            )
            shown ^= {event.key for event in events}
        assert {key for key in game.shown if key.level < 2} <= shown <= game.shown.keys()


@pytest.fixture(params=["folder", "pack"])
def skyline(request, tmp_path):
    lods = [{"Distance": 2000, "Source": "dot.bin"}, {"Distance": 300, "Source": "far.bin"}]
    nodes = [
        node("tower", 5000, 0, "near.bin", node("bell", 5000, 1, "near.bin"), ViewDistance=8000, Lods=lods),
        node("hut", 4900, 0, "near.bin"),
        node("pebble", 4900, 5, ViewDistance=10),
        node("odd", 4900, 9, ViewDistance="far", Lods=7),
        node("ghost", 5000, 50, ViewDistance=8000, Lods=lods[1:]),
    ]
    streamer.create(tmp_path / "w", [streamer.Scene("s", "s.json")]).close()
    worlds.write_files(
        tmp_path / "w", {"s.json": scene_of(*nodes)} | {f"{each}.bin": b"-" for each in ("near", "far", "dot")}
    )
    if request.param == "pack":
        streamer.build(tmp_path / "w", tmp_path / "w.pak")
    return tmp_path / ("w" if request.param == "folder" else "w.pak")


def test_nodes_follow_their_view_distance_and_lods(play, skyline):
    game, tower = play(skyline), NodeKey("s", "tower")
    view = game.watch(-9000, 0, 50_000, detail=200)

    def seen_from(x, height=0):
        view.move_to(x, 0, height)
        game.settle()
        assert {key.path for key in game.shown if type(key) is streamer.AssetKey} == {
            event.asset_key.path for event in game.shown.values() if getattr(event, "asset_key", None)
        }
        return game.names() - {"ghost"}, game.shown[tower].asset_key.path if tower in game.shown else None

    assert seen_from(-9000) == (set(), None)
    assert seen_from(-2900) == ({"tower"}, "dot.bin") and game.shown[tower].node.properties["ViewDistance"] == 8000
    assert seen_from(3100) == seen_from(2950) == ({"tower"}, "far.bin")
    assert seen_from(4810) == ({"tower", "bell", "hut", "odd"}, "near.bin")
    assert game.shown[NodeKey("s", "ghost")].asset_key is None
    assert seen_from(4900)[0] == {"tower", "bell", "hut", "odd", "pebble"}
    assert seen_from(4900, 900) == ({"tower"}, "far.bin")
    with game.watch(5000, 0, 10):
        view.move_to(0, 0)
        game.settle()
        assert game.shown[tower].asset_key.path == "near.bin"
    assert seen_from(0) == ({"tower"}, "dot.bin")
    assert seen_from(-5100) == (set(), None) and not game.failures
    assert game.loads[tower] == 1 + sum(event.key == tower and getattr(event, "replaced", 0) for event in game.events)


def test_a_scene_generator_is_asked_only_within_detail(play, tmp_path):
    asked = []
    streamer.create(tmp_path, [streamer.Scene("s", "s.json")]).close()
    worlds.write_files(tmp_path, {"s.json": scene_of()})
    game = play(
        tmp_path,
        generators={"s": lambda region: asked.append(region) or [node(str(region), region.sx * 4, region.sz * 4)]},
    )
    view = game.watch(0, 0, 50_000, detail=128)
    game.settle()
    assert view.ready and not view.failures and 50 < len(asked) == len(game.names()) < 90


def test_far_ground_is_not_refined_while_other_ground_is_bare(endless):
    gate, game = Gate(), endless(wrap_reader=(reader := Meddler()))
    game.watch(900, 900, 1500, detail=64, deliver=False)
    game.settle()
    reader.before = lambda keys: type(keys[0]) is ChunkKey and gate.pass_through()
    views = [game.watch(x, 900, 1500, detail=64) for x in (90_000, 900)]
    game.play_until(lambda: ChunkKey("h", 56, 56) in game.shown)
    assert not any(view.ready for view in views) and ChunkKey("h", -1, -1, 7) in game.shown
    gate.open()
    game.settle()
    assert max(levels_of(game)) < 7


def test_a_merge_gets_memory_first_when_its_chunk_is_no_longer_cached(endless, tmp_path):
    game = endless(memory_limit_bytes=330 * 512, save=tmp_path / "save")
    view, ground = game.watch(-400, 0, 600, detail=64), ground_around(game)
    game.limit_bytes *= 2
    game.settle()
    game.world.changes.write_samples("h", -260, -160, np.zeros((320, 320)))
    game.settle()
    ground.check_poll({view: 0})
    view.move_to(100, 0)
    ground.note_moves({view: 0})
    wait_until(lambda: (game.poll(0.5), ground.check_poll({view: 0}), view.ready)[2])
