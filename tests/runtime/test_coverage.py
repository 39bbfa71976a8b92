"""Rules 1 to 5: what loads, when, and in what order."""

import math

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, ChunkLoaded, Circle, Rect
from tests import worlds
from tests.game import Gate, Meddler, wait_until

ALL = ("height", "plants", "objects")
ITEMS = worlds.town_items()


def has_chunks(keys):
    return isinstance(keys[0], ChunkKey)


@pytest.mark.parametrize(
    "area",
    [Circle(0, 0, 100), Circle(-0.001, -0.001, 0), Circle(300, -310, 64), Rect(-70, 10, 200, 40), Circle(9, 9, 1e9)],
    ids=str,
)
def test_a_window_loads_what_it_touches_and_closing_it_unloads_all(play, town, area):
    game = play(town)
    window = game.world.add_window(area)
    assert not window.ready
    game.settle()
    assert window.ready and window.progress == 1 and not window.failures
    game.check_coverage(ITEMS, {window: ALL})
    window.close()
    game.settle()
    assert not game.shown


def test_an_endless_window_loads_all_stored_data_nearest_first(play, town):
    game = play(town)
    game.watch(16, 16, math.inf)
    events = game.settle()
    assert ITEMS.keys() <= game.shown.keys()
    order = [math.hypot(e.key.cx, e.key.cz) for e in events if getattr(e.key, "channel", None) == "height"]
    assert order[0] == 0
    assert max(order[:50]) < min(order[-50:])


def test_chunks_hold_the_stored_values_with_their_borders(play, town):
    game = play(town)
    game.watch(0, 0, math.inf, channels=["height", "plants"])
    game.settle()
    truth = np.pad(worlds.heights(-320, -320, 640, 640), 2, constant_values=-7)
    for key in game.keys("height"):
        event = game.shown[key]
        x, z = key.cx * 32 + 320, key.cz * 32 + 320
        assert np.array_equal(event.chunk.padded, truth[z : z + 36, x : x + 36])
        assert np.array_equal(event.chunk.data, event.chunk.padded[2:-2, 2:-2]) and event.value is event.chunk.data
        assert (event.chunk.origin, event.chunk.size) == ((key.cx * 32, key.cz * 32), 32)
        assert event.chunk.present.all() and not event.chunk.data.flags.writeable
    for (bx, bz), plants in worlds.town_plants().items():
        chunk = game.shown[ChunkKey("plants", bx // 4, bz // 4)].chunk
        assert np.array_equal(chunk.block(bx, bz), plants) and chunk.present[bz % 4, bx % 4]
        assert not chunk.data.flags.writeable


def test_a_range_of_blocks_loads_exactly_its_chunks(play, town):
    game = play(town)
    game.world.add_window(game.world.block_rect(-8, 0, 8, 8), channels=["height"])
    game.settle()
    assert game.shown.keys() == {ChunkKey("height", -1, 0), ChunkKey("height", 0, 0)}


def test_a_thing_loads_once_however_many_windows_want_it(play, town):
    decoded = []
    game = play(town, asset_decoders={".BIN": lambda file: decoded.append(file.path)})
    windows = {game.watch(x, 0, 150): ALL for x in (0, 40, 80)}
    game.settle()
    game.check_coverage(ITEMS, windows)
    assert set(game.loads.values()) == {1}
    assert len(decoded) == len(set(decoded)) > 5


@pytest.mark.parametrize("shape", [Circle(0, 0, 70), Rect(-64, -64, 64, 64)], ids=str)
@pytest.mark.parametrize("centre", [(0, 0), (32, 16), (4, 4), (-19.3, 59.9)])
def test_pacing_is_silent_after_the_first_pass(play, town, shape, centre):
    game = play(town)
    window = game.world.add_window(shape, channels=["height", "objects"])

    def pace():
        events = []
        for dx, dz in [(0, 0), (16, 0), (-16, 0), (11, 11), (-11, -11), (0.1, -0.1), (-0.1, 0.1), (0, 16)]:
            window.move_to(centre[0] + dx, centre[1] + dz)
            events += game.settle()
        return events

    assert pace()
    assert pace() == pace() == []


@pytest.mark.parametrize("heading", [0, 0.3, math.pi / 4, 2, 4])
def test_a_walker_on_any_heading_is_planned_for_in_strides_and_can_still_pace(play, town, heading):
    game = play(town)
    window, aims = game.world.add_window(Circle(0, 0, 40), channels=["height"]), []

    def walk(distances):
        events = []
        for distance in distances:
            window.move_to(distance * math.cos(heading), distance * math.sin(heading))
            events += game.settle()
            aims.append(window._view.aimed_at)
        game.check_coverage(ITEMS, {window: ["height"]})
        return events

    walk(range(0, 80, 2))
    aims.clear()
    walk(range(80, 240, 2))  # Twenty steps of the lattice or more.
    assert len(set(aims)) <= 8
    there_and_back = [*range(240, 224, -2), *range(224, 240, 2)]
    walk(there_and_back)
    assert not walk(there_and_back * 2)


def test_coming_back_to_cached_ground_reads_nothing(play, town):
    game = play(town)
    window = game.watch(-200, -200, 60)
    for place in [(-200, -200), (5000, 200), (200, 200)]:
        window.move_to(*place)
        game.settle()
    before = game.world.stats()
    for place in [(-200, -200), (5000, 200), (200, 200)]:
        window.move_to(*place)
        game.settle()
        game.check_coverage(ITEMS, {window: ALL})
    assert game.world.stats() == before


def test_a_preloaded_teleport_is_ready_on_its_first_frame(play, town):
    game = play(town)
    player, preload = game.watch(-200, -200, 60), game.watch(200, 200, 60, deliver=False)
    game.settle()
    game.check_coverage(ITEMS, {player: ALL})
    assert preload.ready
    preload.close()
    player.move_to(200, 200)
    assert not player.ready
    game.poll()
    assert player.ready
    game.check_coverage(ITEMS, {player: ALL})


def test_handing_ground_from_one_window_to_another_disturbs_nothing(play, town):
    game = play(town)
    player, scout = game.watch(-5000, 0, 60), game.watch(200, 200, 60)
    game.settle()
    scout.close()
    player.move_to(200, 200)
    assert player.ready
    assert game.settle() == []


def test_a_window_is_ready_only_once_the_game_has_taken_the_events(play, town):
    game = play(town)
    game.watch(0, 0, 60, deliver=False)
    game.settle()
    window = game.watch(0, 0, 60)
    states = []
    for event in game.world.poll(None):
        game.receive(event)
        states.append((window.ready, window.progress))
    assert [ready for ready, _ in states] == [False] * (len(states) - 1) + [True]
    assert states == sorted(states) and states[-1][1] == 1


def test_leaving_a_poll_early_loses_nothing(play, town):
    game = play(town)
    window = game.watch(0, 0, 100)

    def take_one():
        for event in game.world.poll():
            game.receive(event)
            break
        return window.ready

    wait_until(take_one)
    game.check_coverage(ITEMS, {window: ALL})


def test_leaving_mid_read_delivers_nothing_and_holds_nothing(play, town):
    gate = Gate()
    game = play(town, wrap_reader=Meddler(lambda keys: has_chunks(keys) and gate.pass_through()))
    window = game.watch(0, 0, 60, channels=["height"])
    gate.wait_for_arrival()
    window.close()
    wait_until(lambda: game.world.stats().bytes_held == 0)  # The stale read is dropped without waiting for it.
    gate.open()
    assert game.settle() == []


def test_a_closed_window_leaves_no_uncollected_load_behind(play, town):
    game = play(town)
    window = game.watch(0, 0, 60, channels=["height"])
    wait_until(lambda: window.progress >= 0.5)
    window.close()
    assert game.settle() == []
    assert game.world.stats().bytes_held == 0


def test_after_a_move_the_nearest_is_read_next(play, town):
    gate = Gate()
    reader = Meddler(lambda keys: has_chunks(keys) and keys[0].cx < 0 and gate.pass_through())
    game = play(town, wrap_reader=reader)
    window = game.watch(-200, -200, 100, channels=["height"])
    gate.wait_for_arrival()
    window.move_to(208, 208)
    assert game.settle()[0].key == ChunkKey("height", 6, 6)  # While the stale read is still stuck.
    gate.open()


@pytest.mark.parametrize("stage", ["page", "read", "decode"])
def test_leaving_and_returning_at_any_stage_loads_once(play, town, stage):
    gate = Gate()
    game = play(
        town,
        wrap_reader=Meddler(lambda keys: stage == ("read" if has_chunks(keys) else "page") and gate.pass_through()),
        chunk_decoders={"height": gate.pass_through if stage == "decode" else id},
    )
    window = game.watch(0, 0, 60, channels=["height"])
    gate.wait_for_arrival()
    for x in (9000, 0, 9000, 0):
        window.move_to(x, 0)
        game.poll()
    gate.open()
    game.settle()
    game.check_coverage(ITEMS, {window: ["height"]})
    assert set(game.loads.values()) == {1}


def test_a_higher_priority_is_delivered_first_and_equals_take_turns(play, town):
    game = play(town)
    game.watch(0, 0, 500, channels=["height"], deliver=False)
    game.settle()
    for x, priority in [(-240, 0), (0, 0), (240, 5)]:
        game.watch(x, 0, 50, channels=["height"], priority=priority)
    owners = [round(event.chunk.origin[0] / 240) for event in game.poll()]
    urgent = owners.count(1)
    assert owners[:urgent] == [1] * urgent
    assert owners[urgent : urgent + 6] == [-1, 0] * 3


def test_the_ground_keeps_coming_while_another_channel_is_stuck(play, town):
    gate = Gate()
    game = play(town, asset_decoders={".bin": gate.pass_through}, chunk_decoders={"plants": gate.pass_through})
    game.watch(0, 0, 300)
    gate.wait_for_arrival()
    ground = game.watch(0, 0, 300, channels=["height"])
    game.play_until(lambda: ground.ready)
    assert not game.keys("plants")
    gate.open()


def test_channels_that_no_window_names_are_never_read(play, town):
    reader = Meddler()
    game = play(town, wrap_reader=reader)
    game.watch(0, 0, 200, channels=["plants"])
    game.settle()
    assert {key.channel for key in reader.asked} == {"plants"}


def test_a_long_ship_stays_loaded_from_either_end(play, town):
    game = play(town)
    window = game.watch(-295, 200, 4, channels=["objects"])
    for x in (-295, 295, 0):
        window.move_to(x, 200)
        game.settle()
        assert "ship" in game.names()
    assert game.loads[streamer.NodeKey("objects", "ship")] == 1


def test_a_node_wider_than_the_world_costs_no_more_than_another(play, tmp_path):
    scene = worlds.scene_of(worlds.node("sky", Bounds=[1e12, 1e12, 1e12]), worlds.node("far", 1e9))
    game = play(worlds.write_files(tmp_path, {"s": scene}), scene="s")
    game.watch(-7e10, 3e10, 10)
    game.settle()
    assert game.names() == {"sky"}


def test_a_moving_window_reads_ahead_without_events_until_it_jumps(play, town):
    reader = Meddler()
    game = play(town, wrap_reader=reader)
    window = game.watch(-300, 16, 20, channels=["height"], read_ahead_s=1000)
    for x in range(-300, -240, 10):
        window.move_to(x, 16)
        game.settle()
    wait_until(lambda: ChunkKey("height", 0, 0) in reader.asked)
    game.settle()
    game.check_coverage(ITEMS, {window: ["height"]})
    window.move_to(-240, -250)
    game.settle()
    window.move_to(-230, -250)
    game.settle()
    assert max(key.cx for key in reader.asked if isinstance(key, ChunkKey) and key.cz < -2) < -5


def test_the_budget_counts_the_games_time_and_always_allows_one_event(play, tmp_path, monkeypatch):
    crowd = worlds.scene_of(*(worlds.node(f"n{number}", 5, 5) for number in range(5000)))
    game = play(worlds.write_files(tmp_path, {"s": crowd}), scene="s")
    game.watch(0, 0, 10, deliver=False)
    game.settle()
    game.watch(0, 0, 10)
    wait_until(lambda: game.poll(0))
    assert len(game.events) == 1
    monkeypatch.setattr("streamer.runtime.delivery.time.perf_counter", lambda: len(game.events) / 1024)
    assert len(game.poll(3.5)) == 4
    assert len(game.poll(None)) == 4995


def test_an_area_can_be_assigned_and_a_rectangle_moves_by_its_centre(play, town):
    game = play(town)
    window = game.watch(0, 0, 200)
    for area in (Circle(0, 0, 10), Rect(100, 100, 140, 120), Rect(0, 100, 40, 120), Circle(5, 5, 90)):
        window.area = area
        assert window.area == area
        game.settle()
        game.check_coverage(ITEMS, {window: ALL})
    window.area = Rect(0, 0, 40, 20)
    window.move_to(-100, 50)
    assert window.area == Rect(-120, 40, -80, 60)


def test_a_held_asset_is_shared_with_nodes_and_outlives_them(play, town):
    game = play(town)
    key = streamer.AssetKey("models/ship.bin", 0)
    hold, window = game.world.hold_asset("MODELS\\Ship.bin"), game.watch(0, 200, 4)
    game.settle()
    window.close()
    game.settle()
    assert game.shown.keys() == {key} and game.loads[key] == 1
    assert game.shown[key].value == b"model ship" * 200
    hold.close()
    game.settle()
    assert not game.shown


@pytest.mark.parametrize("chunk_blocks", [1, 8, 64])
@pytest.mark.parametrize("form", ["", "w.pak"])
def test_negative_positions_round_down(play, tmp_path, chunk_blocks, form):
    with streamer.create(tmp_path, [streamer.Raster("id", "i4", samples=1, chunk_blocks=chunk_blocks)]) as editor:
        editor.write_samples("id", -70, 0, [np.arange(-70, 1)])
    streamer.build(tmp_path, tmp_path / "w.pak")
    game = play(tmp_path / form)
    for x, bx in [(-0.001, -1), (-4, -1), (-4.001, -2), (-256, -64), (-256.001, -65)]:
        with game.watch(x, 1, 0):
            game.settle()
            assert game.shown[ChunkKey("id", bx // chunk_blocks, 0)].chunk.block(bx, 0) == bx


def test_ground_that_an_editor_adds_is_there_when_the_game_arrives(play, tmp_path):
    with streamer.create(tmp_path, [streamer.Raster("h", "u1")]) as editor:
        game = play(tmp_path)
        window = game.watch(0, 0, 10)
        game.settle()
        editor.write_block("h", 1000, 0, np.ones((4, 4)))
        editor.commit()
        window.move_to(4000, 0)
        assert [type(event) for event in game.settle()] == [ChunkLoaded]
