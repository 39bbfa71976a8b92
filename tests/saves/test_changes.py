"""Batches, the game's own state, reading back, single records and bands, updates and resets."""

import random
import shutil
from collections import Counter

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, NodeKey
from streamer.saves import store
from tests import worlds

HOUSE, TABLE, LAMP = (NodeKey("objects", name) for name in ("house 0", "table 0", "lamp 0"))


def test_an_exception_undoes_a_batch_and_no_event_shows_it(resume):
    changes = (game := resume()).world.changes
    changes.put("gold", 1)
    with changes.batch():
        changes.write_samples("height", 0, 0, [[50]])
        with pytest.raises(KeyError), changes.batch():
            changes.put("gold", 2)
            changes.write_samples("height", 0, 0, [[60, 60]])
            changes.remove_node(HOUSE)
            changes.add_node("objects", {"Name": "tent"})
            changes.reset("height")
            assert changes.get("gold") == 2 and not game.settle()
            raise KeyError
        assert changes.read_samples("height", 0, 0, 2, 1).tolist() == [[50, 3]] and not game.settle()
        changes.add_node("objects", {"Name": "tent"})
    for _ in range(2):
        game.settle()
        assert game.world.sample("height", [0, 1], 0).tolist() == [50, 3] and {"tent", "house 0"} <= game.names()
        assert game.world.changes.get("gold") == 1
        game = resume()


def test_the_games_own_state_comes_back_as_it_was_put(resume):
    values = {"bag": {"axe": [1, 2.5, None]}, "": b"\0\xff", "ä/..": "", "zero": 0, "no": False, "big": 2**70}
    changes = resume(radius=1).world.changes
    for name, value in (values | {"gone": 1}).items():
        changes.put(name, value)
    changes.put("gone", None)
    changes.get("bag")["axe"].clear()
    for wrong in (object(), {1, 2}, [b"x"]):
        with pytest.raises(streamer.InvalidInputError):
            changes.put("bag", wrong)
    for _ in range(2):
        assert {name: changes.get(name) for name in values} == values and changes.get("gone", 7) == 7
        changes = resume(radius=1).world.changes


def test_reads_have_every_change_and_refuse_ground_that_is_not_loaded(resume):
    changes = (game := resume(radius=400)).world.changes
    changes.write_samples("height", 31, 0, [[1, 2]])
    changes.write_samples("height", 350, 0, [[9]])
    assert changes.read_samples("height", 30, 0, 3, 1).tolist() == [[90, 1, 2]]
    assert changes.read_samples("height", 349, 0, 2, 1).tolist() == [[-7, 9]]
    assert changes.read_block("height", 90, 9) is None
    changes.delete_block("height", 0, 0)
    for read in (lambda: changes.read_samples("height", 9000, 0, 1, 1), lambda: changes.read_block("height", 0, 0)):
        with pytest.raises(streamer.InvalidInputError, match="not loaded"):
            read()
    assert changes.pending and game.view.ready
    game.settle()
    assert not changes.pending and changes.read_block("height", 0, 0) is None


@pytest.mark.parametrize("seed", range(4))
def test_reads_and_events_agree_with_a_plain_model(resume, monkeypatch, seed):
    monkeypatch.setattr(store, "_OLDEST_S", 0.02)
    rng, world, town = random.Random(seed), worlds.heights(0, 0, 64, 64), worlds.town_plants()
    cells = [*[cell for cell in town if max(map(abs, cell)) < 20][:2], (3, 3)]
    own = {cell: Counter(town[cell].tolist() if cell in town else []) for cell in cells}
    ground, plants, game = world.copy(), dict(own), resume(radius=120)
    for step in range(300):
        changes, action, cell = game.world.changes, rng.randrange(12), rng.choice(cells)
        x, z, record = rng.randrange(60), rng.randrange(60), rng.choice([(1, 1, 1), (cell[0] * 4, cell[1] * 4, 1)])
        if action < 4:
            ground[z : z + 3, x : x + 4] += 1
            changes.write_samples("height", x, z, changes.read_samples("height", x, z, 4, 3) + 1)
        elif action < 6:
            changes.add_records("plants", *cell, [record])
            plants[cell] = plants[cell] + Counter([record])
        elif action < 8:
            changes.remove_records("plants", *cell, [record])
            plants[cell] = plants[cell] - Counter([record])
        elif action == 8 and step % 4 == 0:
            x, z = x // 4, z // 4
            ground[z * 4 : z * 4 + 4, x * 4 : x * 4 + 4] = world[z * 4 : z * 4 + 4, x * 4 : x * 4 + 4]
            changes.reset("height", game.world.block_rect(x, z, x + 1, z + 1))
            changes.reset("plants", streamer.Circle(cell[0] * 4 + 2, cell[1] * 4 + 2, 1))
            plants[cell] = own[cell]
            game.settle()
        elif action == 9 and step % 9 == 0:
            changes = (game := resume(radius=120)).world.changes
        else:
            game.poll(rng.choice([0, None]))
        assert np.array_equal(changes.read_samples("height", 0, 0, 64, 64), ground)
        block = changes.read_block("plants", *cell)
        assert Counter([] if block is None else block.tolist()) == plants[cell]
    game.settle()
    assert np.array_equal(game.world.sample("height", *np.mgrid[:64, :64][::-1]), ground)


def test_all_that_a_change_did_not_name_follows_a_patch(resume, tmp_path):
    def release(colour, plants, **chair):
        channels = [streamer.Raster("c", "u1", bands=2), streamer.Records("p", "u1"), streamer.Scene("o", "s")]
        shutil.rmtree(tmp_path / "w", ignore_errors=True)
        with streamer.create(tmp_path / "w", channels) as editor:
            editor.write_samples("c", 0, 0, np.full((4, 4, 2), colour))
            editor.write_block("p", 0, 0, plants)
        files = {"s": worlds.scene_of({"Name": "chair"} | chair), "a": b"a", "b": b"b"}
        return worlds.write_files(tmp_path / "w", files)

    with resume(release(1, [5, 5, 6], Wood="oak", Legs=4, Source="a")) as game:
        game.world.changes.write_samples("c", 0, 0, [[9]], band=1)
        game.world.changes.remove_records("p", 0, 0, [5])
        game.world.changes.add_records("p", 0, 0, [8])
        game.world.changes.update_node(NodeKey("o", "chair"), {"Legs": None, "Worn": True, "Scale": [2, 2, 2]})
    game = resume(release(2, [5, 5, 7], Wood="ash", Legs=3, Source="b", Position=[5, 0, 5]))
    assert game.world.sample("c", [0, 1], 0).tolist() == [[2, 9], [2, 2]]
    assert game.shown[ChunkKey("p", 0, 0)].value.tolist() == [5, 7, 8]
    chair = game.shown[NodeKey("o", "chair")]
    assert (chair.node.properties, chair.asset) == ({"Wood": "ash", "Worn": True}, b"b")
    assert (chair.node.position, chair.node.scale) == ((5, 0, 5), (2, 2, 2))


def test_an_update_swaps_the_asset_and_refuses_what_it_cannot_do(resume):
    changes = (game := resume()).world.changes
    changes.update_node(LAMP, {"Source": "models/ship.bin", "Bounds": [900, 1, 1]})
    game.settle()
    assert game.shown[LAMP].asset_key.path == "models/ship.bin"
    for wrong in ({"Name": "x"}, {"assetlist": []}, {"Position": "here"}, {"A": object()}, [1]):
        with pytest.raises(streamer.InvalidInputError):
            changes.update_node(LAMP, wrong)
    x, _, z = game.shown[LAMP].node.position
    (game := resume(radius=0)).view.move_to(x + 440, z)
    game.settle()
    assert LAMP in game.shown


def test_a_reset_forgets_the_changes_to_the_nodes_that_stand_in_the_area(resume):
    changes = (game := resume()).world.changes
    before = {key: event.node for key, event in game.shown.items() if isinstance(key, NodeKey)}
    x, _, z = before[NodeKey("objects", "house 1")].position
    changes.remove_node(NodeKey("objects", "house 1"))
    changes.move_node(HOUSE, (x, 0, z))
    changes.add_node("objects", worlds.node("tent", x, z))
    changes.add_node("objects", worlds.node("far tent", 5000, 0))
    game = resume()
    game.world.changes.reset("objects", streamer.Circle(x, z, 3))
    game.settle()
    assert "far tent" in game.names() and "tent" not in game.names()
    game.world.changes.add_node("objects", worlds.node("tent", x, z))
    game.world.changes.reset("objects")
    for _ in range(2):
        game.settle()
        assert {key: event.node for key, event in game.shown.items() if isinstance(key, NodeKey)} == before
        game = resume()


def test_ground_that_was_changed_while_it_was_cached_never_loads_stale(resume):
    game = resume(radius=9)
    for step in range(20):
        game.view.move_to(-200, 0)
        game.settle()
        game.world.changes.write_samples("height", 8, 0, [[step]])
        game.view.move_to(0, 0)
        loads = [each for each in game.settle() if each.key == ChunkKey("height", 0, 0)]
        assert [each.value[0, 8] for each in loads] == [step]


def test_chunks_that_prove_the_same_do_not_hold_up_the_rest_when_memory_is_short(resume):
    game = resume(radius=30, memory_limit_bytes=30_000)
    ground = worlds.heights(-32, -32, 64, 64)
    ground[-9, -9] = 0
    game.world.changes.write_samples("height", -32, -32, ground)
    game.settle()
    assert not game.world.changes.pending and game.world.sample("height", 23, 23) == 0
