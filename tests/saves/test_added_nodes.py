import math

import pytest

import streamer
from streamer import NodeKey
from tests.worlds import node, replace_file, scene_of, write_files

FILES = {"s": scene_of(node("table", 0, 0, None, node("lamp"))), "hut": scene_of(node("bed", 0, 1), node("stove"))}


@pytest.fixture
def start(play, tmp_path):
    def start():
        game = play(write_files(tmp_path / "w", FILES), scene="s", save=tmp_path / "save")
        game.view = game.watch(0, 0, math.inf)
        game.settle()
        return game

    return start


def places(game):
    game.settle()
    return {name: game.shown[NodeKey("scene", name)].node.position[::2] for name in game.names() - {"table", "lamp"}}


def test_an_added_node_may_include_a_scene_whose_nodes_change_like_any_other(start):
    game = start()
    home = game.world.changes.add_node("scene", node("home", 10, 0, "hut", Type=1))
    assert places(game) == {"home": (10, 0), "home/bed": (10, 1), "home/stove": (10, 0)}
    game.world.changes.remove_node(NodeKey("scene", "home/stove"))
    game.world.changes.move_node(NodeKey("scene", "home/bed"), (7, 0, 7))
    game.world.close()
    game = start()
    assert places(game) == {"home": (10, 0), "home/bed": (7, 7)}
    game.world.changes.remove_node(home)
    game.world.changes.add_node("scene", node("home", 20, 0, "hut", Type=1))
    assert places(game) == {"home": (20, 0), "home/bed": (20, 1), "home/stove": (20, 0)} and not game.failures


def test_an_added_node_whose_scene_is_missing_fails_alone_until_it_is_removed(start):
    game = start()
    broken = game.world.changes.add_node("scene", node("home", 0, 0, "gone", Type=1))
    game.world.changes.add_node("scene", node("tent", 1, 2))
    assert places(game) == {"tent": (1, 2)} and "table" in game.names()
    (failure,) = game.failures
    assert isinstance(failure.error, streamer.NotFoundError) and "gone" in str(failure.error)
    game.world.changes.remove_node(broken)
    assert game.settle() == [] and not game.view.failures


def test_an_added_name_is_free_as_soon_as_its_node_or_an_ancestor_is_removed(start):
    changes = (game := start()).world.changes
    changes.remove_node(changes.add_node("scene", node("a", 0, 0, None, node("b"))))
    changes.add_node("scene", node("a", 1, 1, None, node("c", 0, 0, None, node("d"))))
    with pytest.raises(streamer.InvalidInputError, match='"d"'):
        changes.add_node("scene", node("d"))
    changes.remove_node(NodeKey("scene", "c"))
    for name in ("b", "d"):
        changes.add_node("scene", node(name, 2, 2))
    assert places(game) == {"a": (1, 1), "b": (2, 2), "d": (2, 2)}


def test_a_players_change_does_not_clear_a_broken_scenes_failure(play, tmp_path):
    game = play(write_files(tmp_path / "w", FILES), scene="s", save=tmp_path / "save", watch=True)
    view = game.watch(0, 0, 99)
    game.settle()
    replace_file(tmp_path / "w" / "s", b"{")
    game.play_until(lambda: view.failures)
    game.world.changes.add_node("scene", node("tent"))
    game.settle()
    assert view.failures == game.failures and len(view.failures) == 1 and game.names() == {"table", "lamp", "tent"}
