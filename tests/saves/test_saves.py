import math
import random
import shutil

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, NodeKey
from tests import worlds
from tests.game import Gate

HOUSE, TABLE, LAMP = (NodeKey("objects", name) for name in ("house 0", "table 0", "lamp 0"))


def at(game, x=0, z=0, radius=math.inf):
    view = game.watch(x, z, radius)
    game.settle()
    return view


def test_changes_show_as_events_and_survive_a_restart(play, town, save):
    game = play(town, save=save)
    at(game)
    changes, before = game.world.changes, game.shown[LAMP].node.position
    changes.write_samples("height", 10, 10, [[99]])
    assert [(type(e), e.key) for e in game.settle()] == [
        (kind, ChunkKey("height", 0, 0)) for kind in (streamer.ChunkUnloaded, streamer.ChunkLoaded)
    ]
    changes.delete_block("height", -1, 5)
    changes.write_block("plants", 999, 999, [(1, 2, 3)])
    changes.move_node(TABLE, (5000, 1, 5000))
    changes.remove_node(NodeKey("objects", "house 3"))
    changes.add_node("objects", worlds.node("tent", 7, 7, "MODELS/1.bin", worlds.node("bed")))
    with pytest.raises(streamer.LockedError):
        play(town, save=save)
    for _ in range(2):
        game.settle()
        assert game.world.sample("height", [10, 11, -2], [10, 10, 21]).tolist() == [99, 103, -7]
        assert game.shown[ChunkKey("height", 0, 0)].chunk.padded[22, 0] == -7
        assert game.shown[ChunkKey("plants", 249, 249)].value.tolist() == [(1, 2, 3)]
        assert game.shown[LAMP].node.position == pytest.approx((5000, before[1] + 1, 5000))
        assert {"tent", "bed"} <= game.names() and not {"house 3", "kite 3"} & game.names() and not game.failures
        assert game.shown[NodeKey("objects", "tent")].asset_key == streamer.AssetKey("models/1.bin")
        game.world.close()
        at(game := play(town, save=save))


def test_a_moved_node_exists_once_in_its_new_place_whatever_is_read_first(play, town, save):
    with play(town, save=save) as game:
        game.world.changes.move_node(HOUSE, np.array([9000, 0, 0]), (0, 90, 0))
    x, _, z = worlds.town_nodes()[0]["Position"]
    for places in ([(x, z), (9000, 0)], [(9000, 0), (x, z)]):
        with play(town, save=save) as game:
            for place in places:
                view = at(game, *place, 10)
                assert (HOUSE in game.shown) == (place == (9000, 0))
                if HOUSE in game.shown:
                    assert game.shown[LAMP].node.position == pytest.approx((9000, 0, -1))
                view.close()


def test_a_save_still_applies_after_the_world_is_patched_and_never_touches_it(play, town_folder, tmp_path, save):
    world = shutil.copytree(town_folder, tmp_path / "w")
    before = worlds.files_in(world)
    with play(world, save=save) as game:
        game.world.changes.write_samples("height", 1, 1, [[99]])
        game.world.changes.move_node(HOUSE, (1, 2, 3))
    assert worlds.files_in(world) == before
    with streamer.edit(world) as editor:
        editor.write_block("height", 0, 0, np.full((4, 4), 5))
    worlds.write_files(world, {"town.json": worlds.scene_of(worlds.node("house 0", -300, 300, "models/ship.bin"))})
    streamer.build(world, tmp_path / "w.pak")
    at(game := play(tmp_path / "w.pak", save=save), radius=9)
    assert game.world.sample("height", [1, 2], 1).tolist() == [99, 5]
    assert (game.shown[HOUSE].node.position, game.shown[HOUSE].node.source) == ((1, 2, 3), "models/ship.bin")


@pytest.mark.parametrize("seed", range(4))
def test_random_play_agrees_with_a_plain_model(play, town_pack, save, seed):
    rng, ground = random.Random(seed), worlds.heights(-64, -64, 128, 128)
    places = {each["Name"]: tuple(each["Position"]) for each in worlds.town_nodes() if not each["AssetList"]}
    names, game = [*list(places)[:6], "new 1", "new 2"], play(town_pack, save=save)
    view = game.watch(0, 0, 100)
    for step in range(150):
        changes, action, name = game.world.changes, rng.randrange(8), rng.choice(names)
        x, z, place = rng.randrange(-64, 55), rng.randrange(-64, 55), (rng.uniform(-400, 400), 0, rng.uniform(-99, 99))
        if action == 0:
            ground[z + 64 : z + 69, x + 64 : x + 73] = step
            changes.write_samples("height", x, z, np.full((5, 9), step))
        elif action == 1:
            ground[(z + 64) // 4 * 4 :, (x + 64) // 4 * 4 :][:4, :4] = -7
            changes.delete_block("height", x // 4, z // 4)
        elif action in (2, 3) and name in places:
            changes.move_node(NodeKey("objects", name), places.__setitem__(name, place) or place)
        elif action in (2, 3):
            places[name] = place
            changes.add_node("objects", {"Name": name, "Position": place, "Source": "models/2.bin"})
        elif action == 4 and places.pop(name, None):
            changes.remove_node(NodeKey("objects", name))
        elif action == 5:
            view.move_to(place[0], place[2])
        elif action == 6 and step % 5 == 0:
            game.world.close()
            view = (game := play(town_pack, save=save)).watch(0, 0, 100)
        game.settle() if step % 7 == 0 else game.poll(0)
    at(game)
    z, x = np.mgrid[-64:64, -64:64]
    assert np.array_equal(game.world.sample("height", x, z), ground) and not game.failures
    shown = {name: game.shown[NodeKey("objects", name)].node.position for name in game.names() & set(names)}
    assert shown == {name: places[name] for name in names if name in places}


async def test_a_trio_program_awaits_its_flush(play, town_pack, save):
    async with streamer.open_async(town_pack, save=save) as world:
        world.changes.write_block("height", 0, 0, np.ones((4, 4)))
        await world.changes.flush()
        await world.changes.backup(save.with_name("copy"))
    at(game := play(town_pack, save=save.with_name("copy")), radius=9)
    assert game.world.sample("height", 1, 1) == 1


def test_mistakes_are_refused_at_the_call(play, town_pack, town_folder, save, tmp_path):
    at(game := play(town_pack, save=save))
    changes = game.world.changes
    changes.remove_node(LAMP)
    for mistake in (
        lambda: play(town_pack).world.changes,
        lambda: play(town_pack, save=town_folder),
        lambda: changes.write_block("height", 0, 0, [[1]]),
        lambda: changes.add_node("height", {"Name": "x"}),
        lambda: changes.add_node("objects", {"Name": "house 0"}),
        lambda: changes.add_node("objects", {"Name": "x", "Thing": object()}),
        lambda: changes.move_node(HOUSE, (math.nan, 0, 0)),
        lambda: changes.move_node(LAMP, (0, 0, 0)),
    ):
        with pytest.raises(streamer.InvalidInputError):
            mistake()
    game.world.close()
    streamer.create(tmp_path / "other", [streamer.Raster("height", "f4")]).close()
    with pytest.raises(streamer.InvalidInputError, match="the world has changed"):
        play(tmp_path / "other", save=save)


def test_every_kind_of_channel_is_saved_as_it_was_at_the_call(play, tmp_path, save):
    channels = [streamer.Raster("colour", "u1", bands=3, fill=(1, 2, 3)), streamer.Records("notes", "u1")]
    streamer.create(tmp_path / "w", channels).close()
    colours, note = np.full((4, 4, 3), 9, "u1"), np.array([4, 5], "u1")
    with streamer.open(tmp_path / "w", save=save) as world:
        world.changes.write_block("colour", 0, 0, colours)
        world.changes.write_samples("colour", 4, 0, colours[:1, :1])
        for bx, block in enumerate([note, b"abc", b""]):
            world.changes.write_block("notes", bx, 0, block)
        colours[:] = note[:] = 0
    at(game := play(tmp_path / "w", save=save), radius=9)
    assert game.world.sample("colour", [0, 4, 5], 0).tolist() == [[9, 9, 9], [9, 9, 9], [1, 2, 3]]
    notes = game.shown[ChunkKey("notes", 0, 0)].chunk
    assert [bytes(notes.block(bx, 0)) for bx in range(3)] == [b"\4\5", b"abc", b""] and notes.block(3, 0) is None


def test_a_change_disturbs_only_what_it_changed_and_empty_ground_comes_and_goes(play, town_pack, save):
    at(game := play(town_pack, save=save))
    game.world.changes.move_node(TABLE, (1, 2, 3))
    events = game.settle()
    assert sorted(event.key.name for event in events) == sorted(["table 0", "lamp 0", "kite 0"] * 2)
    assert all(event.replaced for event in events[:3])
    game.world.changes.write_samples("height", 9000, 0, [[1]])
    assert [event.key for event in game.settle()] == [ChunkKey("height", 281, 0)]
    game.world.changes.delete_block("height", 2250, 0)
    assert [event.replaced for event in game.settle()] == [False] and game.world.sample("height", 9000, 0) == -7


def test_the_world_settles_only_once_a_mended_chunk_has_loaded(play, town_pack, save):
    gate = Gate()

    def decode(chunk):
        assert chunk.data[0, 0] == 9
        gate.pass_through()

    game = play(town_pack, save=save, chunk_decoders={"height": decode})
    view = game.watch(16, 16, 1, channels=["height"])
    game.settle()
    assert view.failures
    game.world.changes.write_samples("height", 0, 0, [[9]])
    gate.wait_for_arrival()
    with pytest.raises(TimeoutError):
        list(game.world.poll_until_settled(0.05))
    gate.open()
    assert [event.key for event in game.settle()] == [ChunkKey("height", 0, 0)]


def test_a_family_can_be_picked_up_and_put_down_between_two_polls(play, tmp_path, save):
    def table(x):
        return worlds.node("table", x, 0, None, worlds.node("lamp", x))

    game = play(worlds.write_files(tmp_path / "w", {"s": worlds.scene_of(table(0))}), scene="s", save=save)
    at(game)
    game.world.changes.remove_node(NodeKey("scene", "table"))
    game.world.changes.add_node("scene", table(7))
    game.settle()
    assert [event.node.position[0] for event in game.shown.values()] == [7, 7]
