import numpy as np
import pytest

import streamer
from streamer import ChunkKey, NodeKey
from tests import servers, worlds

HEIGHT = streamer.Raster("height", "i2", border=2, fill=-7)


def mod(folder, height, *nodes, files=()):
    channels = [HEIGHT, streamer.Raster("snow", "u1"), streamer.Scene("objects", "town.json")]
    with streamer.create(folder, channels) as editor:
        editor.write_block("height", 0, 0, np.full((4, 4), height))
        editor.write_block("snow", height, 0, np.ones((4, 4)))
    return worlds.write_files(folder, {"town.json": worlds.scene_of(*nodes), **dict(files)})


@pytest.mark.parametrize("worker", ["thread", "process"])
def test_mods_lie_in_order_by_block_by_node_and_by_file(resume, tmp_path, worker):
    first = mod(tmp_path / "1", 1, worlds.node("house 0", 5000, 0), worlds.node("inn"), files={"models/ship.bin": b"1"})
    streamer.build(mod(tmp_path / "2", 2, worlds.node("inn", 7, 7)), tmp_path / "2.pak")
    with resume(save=tmp_path / "friend") as friend:
        friend.world.changes.write_samples("height", 1, 0, [[3, 3]])
        friend.world.changes.remove_node(NodeKey("objects", "house 1"))
    with servers.FaultyHost(tmp_path).running() as host:
        game = resume(mods=[first, f"{host.url}/2.pak", tmp_path / "friend"], worker=worker)
        game.world.changes.write_samples("height", 2, 0, [[4]])
        game.world.changes.update_node(NodeKey("objects", "inn"), {"Open": True})
        game.settle()
    assert game.world.sample("height", [0, 1, 2, 4], 0).tolist() == [2, 3, 4, 12] and not game.failures
    assert game.shown[ChunkKey("height", -1, 0)].chunk.padded[2, -2:].tolist() == [2, 3]
    assert game.world.sample("snow", [0, 4, 8], 0).tolist() == [0, 1, 1]
    inn, house = (game.shown[NodeKey("objects", name)].node for name in ("inn", "house 0"))
    assert (inn.position, inn.properties, house.position) == ((7, 0, 7), {"Open": True}, (5000, 0, 0))
    assert {"table 0", "house 2"} <= game.names() and "house 1" not in game.names()
    assert game.shown[NodeKey("objects", "ship")].asset == b"1"


def test_a_node_that_a_mod_moves_is_no_longer_in_its_old_place(resume, tmp_path):
    game = resume(radius=1, mods=[mod(tmp_path / "1", 1, worlds.node("house 1", 5000, 0))])
    x, _, z = worlds.town_nodes()[1]["Position"]
    for place, is_there in (((x, z), False), ((5000, 0), True)):
        game.view.move_to(*place)
        game.settle()
        assert ("house 1" in game.names()) == is_there


def test_a_mod_that_does_not_fit_is_refused_by_name(play, town_pack, tmp_path):
    streamer.create(tmp_path / "floats", [streamer.Raster("height", "f4")]).close()
    streamer.create(tmp_path / "large", [HEIGHT], block_size=8).close()
    for name, cause in (("floats", '"height"'), ("large", "blocks of 8"), ("absent", "")):
        with pytest.raises(streamer.StreamerError, match=f"{name}.*{cause}"):
            play(town_pack, mods=[tmp_path / name])
