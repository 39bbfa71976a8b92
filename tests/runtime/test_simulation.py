"""Seeded chaos, then calm, then a check that everything converged and nothing leaked."""

import math
import random
import shutil

import numpy as np
import pytest

import streamer
from streamer import NodeKey
from streamer.core import outbox, pages
from streamer.errors import DiskError
from streamer.runtime import decoders
from streamer.sources.requests import Notice
from tests import worlds
from tests.game import Meddler, children
from tests.simulation import Simulation

CHANNELS = ["height", "plants", "objects"]
ITEMS = worlds.town_items()


class Player:
    """Opens, moves and closes windows at random."""

    def __init__(self, game, rng):
        self.game, self.rng = game, rng
        self.windows, self.others = {}, []
        self.items = dict(ITEMS)

    def area(self):
        x, z = self.rng.uniform(-400, 400), self.rng.uniform(-400, 400)
        if self.rng.random() < 0.3:
            return streamer.Rect(x, z, x + self.rng.uniform(1, 150), z + self.rng.uniform(1, 150))
        return streamer.Circle(x, z, self.rng.uniform(0, 110))

    def act(self):
        rng, world = self.rng, self.game.world
        roll, window = rng.random(), rng.choice([*self.windows] or [None])
        if window is None or (roll < 0.06 and len(self.windows) < 4):
            names = rng.sample(CHANNELS, rng.randint(1, 3))
            area = window.area if window and rng.random() < 0.3 else self.area()
            self.windows[world.add_window(area, channels=names, priority=rng.randrange(2))] = names
        elif roll < 0.1:
            window.close()
            del self.windows[window]
        elif roll < 0.13:
            self.others.append(world.add_window(self.area(), deliver=False))
        elif roll < 0.15:
            self.others.append(world.hold_asset(f"models/{rng.randrange(12)}.bin"))
        elif roll < 0.2 and self.others:
            self.others.pop(0).close()
        elif roll < 0.26:
            window.area = self.area()
        elif roll < 0.7:
            x, z = streamer.model.areas.centre_of(window.area)
            window.move_to(x + rng.uniform(-12, 20), z + rng.uniform(-12, 12))

    def check_truth(self):
        """Of all that the world has not moved."""
        for window, names in self.windows.items():
            if window.ready and not window.failures:
                steady = {key: ITEMS[key] for key in ITEMS.keys() & self.items.keys() if ITEMS[key] is self.items[key]}
                assert self.game.needed_by(steady, window.area, names) <= self.game.shown.keys()

    def check_calm(self):
        everything = [*self.windows, *(each for each in self.others if isinstance(each, streamer.Window))]
        assert all(window.ready and not window.waiting_for for window in everything)
        failures = [failure for window in everything for failure in window.failures]
        assert all(isinstance(failure.error, streamer.LimitError) for failure in failures)
        if not failures:
            needed = self.game.check_coverage(self.items, self.windows)
            nodes = [self.game.shown[key] for key in needed if isinstance(key, NodeKey)]
            assert all((event.asset_key is None) == (event.node.source is None) for event in nodes)

    def leave(self):
        for each in [*self.windows, *self.others]:
            each.close()


class Builder:
    """Changes the town, on disk and in the save, and keeps a plain model of what it should be."""

    def __init__(self, player, folder, notice=lambda notice: None):
        self.player, self.folder, self.notice = player, folder, notice
        self.stored = worlds.heights(-320, -320, 640, 640)
        self.dug = np.ma.masked_all((640, 640), "i2")
        self.nodes = worlds.town_nodes()
        self.models = {f"models/{name}.bin": f"model {name}".encode() * 200 for name in [*range(12), "ship"]}
        self.lone = [each for each in self.nodes if not each["AssetList"] and "Bounds" not in each]
        self.places = {}

    def act(self):
        rng, changes = self.player.rng, self.player.game.world.changes
        near = (
            streamer.model.areas.centre_of(rng.choice([*self.player.windows]).area) if self.player.windows else (0, 0)
        )
        x, z = (int(np.clip(each + rng.uniform(-60, 60), -318, 310)) for each in near)
        roll, value = rng.random(), rng.randrange(1000)
        if roll < 0.5:
            changes.write_samples("height", x, z, np.full((6, 6), value))
            self.dug[z + 320 : z + 326, x + 320 : x + 326] = value
        elif roll < 0.7:
            changes.move_node(key := NodeKey("objects", rng.choice(self.lone[:10])["Name"]), (x, 0, z))
            self.place(key, x, z)
        elif roll < 0.8:
            with streamer.edit(self.folder) as editor:
                editor.write_samples("height", x, z, np.full((6, 6), value))
            self.stored[z + 320 : z + 326, x + 320 : x + 326] = value
            self.notice(Notice([("height", x // 32 - 1, z // 32 - 1, x // 32 + 2, z // 32 + 2)]))
        elif roll < 0.9:
            self.models[path := rng.choice([*self.models])] = b"%d" % value * rng.randrange(100, 500)
            worlds.replace_file(self.folder / path, self.models[path])
            self.notice(Notice(files=[path]))
        else:
            node = rng.choice(self.lone[10:20])
            node.update(Position=[x, 0, z], Source=rng.choice([*self.models]))
            worlds.replace_file(self.folder / "town.json", worlds.scene_of(*self.nodes))
            self.place(NodeKey("objects", node["Name"]), x, z)
            self.notice(Notice(scenes=["objects"]))

    def place(self, key, x, z):
        self.places[key] = x, 0, z
        self.player.items[key] = (x // 32 * 32, z // 32 * 32, x // 32 * 32 + 32, z // 32 * 32 + 32), 32, None

    def is_as_shown(self):
        truth = np.pad(np.where(self.dug.mask, self.stored, self.dug.data), 2, constant_values=-7)
        for key, event in self.player.game.shown.items():
            if isinstance(key, streamer.AssetKey):
                is_right = event.value.data == self.models[key.path]
            elif key.channel == "height":
                is_right = np.array_equal(event.chunk.padded, truth[key.cz * 32 + 320 :, key.cx * 32 + 320 :][:36, :36])
            else:
                is_right = key not in self.places or event.node.position == self.places[key]
                is_right &= not getattr(event, "asset_key", None) or event.asset_key.path == event.node.source
            if not is_right:
                return False
        return True


class Values:
    """Decoders whose values are each evicted once, and never while they are loaded."""

    class Value:
        def __init__(self, data, nbytes):
            self.data, self.nbytes = data, nbytes

    def __init__(self):
        self.alive, self.game = set(), None
        self.settings = {
            "chunk_decoders": {"height": lambda chunk: self.make(None, 8000 + 7200 * (chunk.key.cx % 5))},
            "asset_decoders": {".bin": lambda file: self.make(file.data, len(file.data))},
            "on_evict": self.evict,
        }

    def make(self, data, nbytes):
        self.alive.add(value := self.Value(data, nbytes))
        return value

    def evict(self, value):
        self.alive.remove(value)
        loaded = (event for key, event in self.game.shown.items() if self.game.world.is_loaded(key))
        assert not any(getattr(event, "value", None) is value for event in loaded)


@pytest.fixture
def folder(town_folder, tmp_path):
    return shutil.copytree(town_folder, tmp_path / "town")


@pytest.mark.parametrize(
    ("seed", "limit_bytes"),
    [*enumerate([10**9, 600_000, 60_000, 300_000] * 3), (148, 300_000), (203, 10**9), (1097, 600_000)],
)
def test_the_core_converges_after_any_chaos(folder, tmp_path, seed, limit_bytes, monkeypatch):
    rng, values, changes = random.Random(seed), Values(), seed % 3 * 0.1
    monkeypatch.setattr(pages, "IDLE_SLOTS", 32)
    monkeypatch.setattr(outbox, "CREDIT", rng.choice([5, 2048]))
    settings = values.settings | {"memory_limit_bytes": limit_bytes, "save": tmp_path / "save"}
    with Simulation(folder, rng, monkeypatch, is_pickled=bool(seed % 2), **settings) as game:
        values.game, player = game, Player(game, rng)
        builder = Builder(player, folder, game.notice)
        game.limit_bytes += 40_000 * bool(changes)  # One change may exceed it.
        for _ in range(2):
            game.fault_rate = rng.choice([0, 0.45])
            for _ in range(120):
                player.act()
                if rng.random() < changes:
                    builder.act()
                if rng.random() < 0.015:
                    game.kill_core()
                for _ in range(rng.choice([1, 1, 4])):
                    game.work(rng.random())
                    for _ in range(rng.choice([0, 3, 40, 200])):
                        game.poll(0)
                player.check_truth()
            game.settle()
            player.check_calm()
            assert builder.is_as_shown() and game.world.stats().bytes_held <= limit_bytes
        player.leave()
        game.settle()
        game.check_empty()
    assert not values.alive


@pytest.mark.parametrize(("worker", "limit_bytes"), [("thread", math.inf), ("thread", 300_000), ("process", 10**7)])
def test_real_threads_and_children_converge_too(play, folder, tmp_path, worker, limit_bytes):
    rng, faults, values = random.Random(7), random.Random(7), Values()
    reader = Meddler(fails=lambda key: faults.random() < 0.1) if worker == "thread" else None
    settings = values.settings | {"memory_limit_bytes": limit_bytes, "save": tmp_path / "save", "watch": True}
    values.game = game = play(folder, worker=worker, wrap_reader=reader, **settings)
    game.limit_bytes += 40_000
    builder = Builder(player := Player(game, rng), folder)
    for step in range(300):
        player.act()
        if rng.random() < 0.1:
            builder.act()
        for child in children() if step % 120 == 30 else ():
            child.kill()
        game.settle() if step % 60 == 0 else game.poll(rng.choice([0, 1]))
    if reader:
        reader.fails = lambda key: False
    for each in player.others:
        each.close()
    player.others = []
    game.settle()
    game.play_until(lambda: not any(isinstance(f.error, DiskError) for w in player.windows for f in w.failures))
    game.play_until(builder.is_as_shown)
    game.settle()
    player.check_calm()
    player.leave()
    game.settle()
    game.world.close()
    assert not game.shown and not values.alive


def test_the_table_does_not_grow_with_the_length_of_a_flight(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "IDLE_SLOTS", 1024)
    with streamer.create(tmp_path, [streamer.Raster("h", "u1", samples=1, chunk_blocks=4)]) as editor:
        editor.write_samples("h", 0, 0, np.ones((64, 64 * 40)))
    with Simulation(tmp_path, random.Random(0), monkeypatch, memory_limit_bytes=20_000) as game:
        window, slots = game.watch(0, 128, 4), []
        for field in [*range(40), 0]:
            window.move_to(field * 256 + 128, 128)
            game.settle()
            assert streamer.ChunkKey("h", field * 16 + 8, 8) in game.shown
            slots.append(len(game.planner.items.slots))
    assert max(slots[20:]) < 1.15 * max(slots[:20]) < 20 * 256


def test_what_is_read_ahead_is_decoded_a_slice_at_a_time_and_the_rest_at_once(town_pack, monkeypatch):
    """Each decoder takes a millisecond of a made-up processor, and a step comes every 0.25 s or so."""
    decoded = []
    game = Simulation(town_pack, random.Random(0), monkeypatch, chunk_decoders={"height": decoded.append})
    decoders.time.thread_time = lambda: len(decoded) / 1000

    def decodes_by_step():
        counts = [len(decoded)]
        for _ in range(80):
            game.work(), game.poll()
            counts.append(len(decoded))
        return np.diff(counts)

    window = game.watch(-200, 0, 100, channels=["height"], read_ahead_s=1000)
    assert decodes_by_step().max() > 20
    for x in (-191, -183, -175):  # Only the last of these shows a heading.
        window.move_to(x, 0)
        while not window.ready:
            game.work(), game.poll()
    ahead = decodes_by_step()
    assert ahead.max() == 1 and ahead.sum() > 30
    game.close()


@pytest.mark.parametrize("x", [16, 50], ids=["onto it", "beside it"])
def test_a_node_that_a_window_comes_back_for_does_not_keep_an_old_asset(tmp_path, monkeypatch, x):
    """The window leaves between the new revision and the node's change, and returns once that revision has gone."""
    worlds.write_files(tmp_path, {"s": worlds.scene_of(worlds.node("hut", 16, 16, "hut.m"))})
    for polls in range(1, 6):
        worlds.write_files(tmp_path, {"hut.m": b"old"})
        with Simulation(tmp_path, random.Random(0), monkeypatch, scene="s") as game:
            window = game.watch(16, 16, 1, read_ahead_s=0)
            game.settle()
            worlds.write_files(tmp_path, {"hut.m": b"new"})
            game.notice(Notice(files=["hut.m"]))
            while not game.poll(0):
                game.work()
            window.move_to(5000, 16)
            for _ in range(polls):
                game.poll(0), game.work()
            window.move_to(16, 16)
            game.poll(0)
            window.move_to(x, 16)
            game.settle()
            assets = [event.asset for event in game.shown.values() if isinstance(event, streamer.NodeLoaded)]
            assert assets == [b"new"] or (x > 32 and not assets)
