"""Tracked windows: each one's own stream keeps the contract, whatever the others do."""

import itertools
import json
import random

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, NodeKey
from tests import worlds
from tests.game import Game


class Client(Game):
    def __init__(self, world, x, z, radius, channels=("height", "plants", "objects")):
        self.start(world, np.inf)
        self.window, self.channels = self.watch(x, z, radius, channels=channels, track=True), channels

    def poll(self, **limits):
        return self._receive_all(self.window.poll(**limits))

    def receive(self, event):
        return super().receive(event, lambda key: key not in self.shown)

    def check(self, game, items):
        self.poll()
        if items:
            self.check_coverage(items, {self.window: self.channels})
        for key, event in self.shown.items():
            theirs = game.shown[key]
            assert getattr(event, "node", None) == getattr(theirs, "node", None)
            assert not isinstance(key, ChunkKey) or np.array_equal(event.chunk.padded, theirs.chunk.padded)
        assets = {key for key in self.shown if isinstance(key, streamer.AssetKey)}
        assert assets == {getattr(each, "asset_key", None) for each in self.shown.values()} - {None}


@pytest.mark.parametrize("seed", range(6))
def test_each_client_keeps_the_contract_and_ends_in_step(play, town_pack, tmp_path, seed):
    rng, game, is_changed = random.Random(seed), play(town_pack, save=tmp_path), seed % 2
    clients = [Client(game.world, 0, 0, radius) for radius in (20, 60, 90)]
    clients += [Client(game.world, 0, 0, 40, ["objects"]), Client(game.world, 0, 0, np.inf if seed > 3 else 9)]
    for step in range(200):
        client, (x, z) = rng.choice(clients), (rng.uniform(-300, 300) for _ in "xz")
        area, action = client.window.area, rng.randrange(6)
        if action < 3:
            client.window.move_to(*((area.x + x / 15, area.z + z / 15) if action else (x, z)))
        elif action == 3 and is_changed:
            game.world.changes.write_samples("height", int(area.x), int(area.z), [[step]])
        elif action == 4 and is_changed:
            name = f"{rng.choice(['house', 'table', 'kite'])} {rng.randrange(3) * 3}"
            spec = rng.choice([{"Position": (area.x, 0, area.z)}, {"Source": f"models/{step % 12}.bin"}])
            game.world.changes.update_node(NodeKey("objects", name), spec)
        game.poll(rng.choice([0, 1, None]))
        rng.choice(clients[1:]).poll(**rng.choice([{}, {"max_items": 2}, {"max_bytes": 3000}]))
        if step % 50 == 49:
            game.settle()
            for client in clients:
                client.check(game, None if is_changed else worlds.town_items())
                near = client.needed_by(worlds.town_items(), client.window.area, {"height"} & set(client.channels))
                assert near <= client.shown.keys()
    for client in clients:
        client.window.close()
        client.poll()
        assert not client.shown


def test_a_client_that_is_not_polled_never_hears_of_what_came_and_went(play, town_pack):
    client = Client((game := play(town_pack)).world, 0, 0, 20)
    game.settle(), client.poll()
    other = game.watch(0, 0, 20)
    for x in (100, 200, 300, 0):
        client.window.move_to(x, 0)
        game.settle()
    other.close()
    assert not client.poll() and not client.window._client.due


def test_limits_are_passed_only_to_finish_a_change_or_to_give_one_event(play, town_pack, tmp_path):
    client = Client((game := play(town_pack, save=tmp_path)).world, 16, 16, 60, ["height"])
    game.settle()
    assert [each.key for each in client.poll(max_bytes=1)] == [ChunkKey("height", 0, 0)]
    assert [len(client.poll(max_items=3)), len(client.poll(max_bytes=2.5 * 36 * 36 * 2))] == [3, 2]
    client.poll()
    game.world.changes.write_samples("height", 9, 9, [[0]])
    game.settle()
    assert [getattr(each, "replaced", None) for each in client.poll(max_items=1)] == [True, None]
    for wrong in (lambda: game.watch(0, 0, 1).poll(), lambda: client.poll(max_items=-1)):
        with pytest.raises(streamer.InvalidInputError):
            wrong()


def test_the_same_calls_give_the_same_order(play, town_pack):
    orders = []
    for worker in ("thread", "process"):
        client = Client((game := play(town_pack, worker=worker)).world, 0, 0, 90)
        for x in (0, 50, 200):
            client.window.move_to(x, 0)
            game.settle(), client.poll()
        orders.append([(type(each), each.key) for each in client.events])
    assert orders[0] == orders[1]


def test_windows_at_finds_those_whose_area_holds_the_point(play, town_pack):
    rng, game = random.Random(1), play(town_pack)
    windows = [game.watch(0, 0, radius, channels=[]) for radius in (0, 10, 300, 9000, np.inf) * 6]
    for _ in range(200):
        x, z = rng.uniform(-600, 600), rng.uniform(-600, 600)
        rng.choice(windows).move_to(z, x)
        if rng.random() < 0.05:
            windows.pop(rng.randrange(len(windows))).close()
        assert game.world.windows_at(x, z) == [
            w for w in windows if np.hypot(w.area.x - x, w.area.z - z) <= w.area.radius
        ]


def test_a_crowd_that_joins_at_once_is_read_in_a_few_batches(play, tmp_path):
    with streamer.create(tmp_path / "world", [streamer.Raster("height", "u1", chunk_blocks=1)]) as editor:
        editor.write_samples("height", 0, 0, np.ones((256, 256), "u1"))
    with play(tmp_path / "world", worker="thread", trace=tmp_path / "trace.json") as game:
        for x, z in itertools.product(range(8, 256, 16), repeat=2):
            game.world.add_window(streamer.Circle(x, z, 6), track=True)
        assert len(list(game.world.poll_until_settled())) == 64 * 64
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert 0 < sum("Chunk" in span["name"] for span in spans) <= 20
