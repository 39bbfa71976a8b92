"""Seeded chaos with windows that have `detail`. Rule 11 is checked after every poll."""

import math
import random

import numpy as np
import pytest

import streamer
from streamer.core import outbox, pages
from streamer.model import areas
from tests import worlds
from tests.game import Game
from tests.levels import Ground
from tests.simulation import Simulation

# Chunks of 4 m and of 8 m, so that a small world has many levels.
CHANNELS = [
    streamer.Raster("height", "i2", samples=2, chunk_blocks=1, border=1),
    streamer.Records("trees", "u2", chunk_blocks=2),
]
HALF_BLOCKS = 40
LAKE = np.s_[10:26, 44:70]


def written_blocks():
    is_written = np.ones((2 * HALF_BLOCKS,) * 2, bool)
    is_written[LAKE] = False
    return np.argwhere(is_written.T) - HALF_BLOCKS


@pytest.fixture(scope="module")
def land(tmp_path_factory):
    with streamer.create(folder := tmp_path_factory.mktemp("land"), CHANNELS) as editor:
        for bx, bz in written_blocks().tolist():
            editor.write_block("height", bx, bz, worlds.heights(2 * bx, 2 * bz, 2, 2))
            if bx % 5 == 0 and bz % 3 == 0:
                editor.write_block("trees", bx, bz, np.arange(9, dtype="u2"))
    streamer.build(folder, pack := tmp_path_factory.mktemp("built") / "land.pak")
    return pack


class Flyer:
    def __init__(self, game, rng, most_windows, *, is_plain_too):
        self.game, self.rng, self.most_windows, self.is_plain_too = game, rng, most_windows, is_plain_too
        self.windows, self.headings, self.clients = {}, {}, {}
        blocks = written_blocks()
        trees = {(bx // 2, bz // 2) for bx, bz in blocks.tolist() if bx % 5 == 0 and bz % 3 == 0}
        self.grounds = [Ground(game, "height", map(tuple, blocks.tolist()), 4), Ground(game, "trees", trees, 8)]
        self.dug = worlds.heights(-2 * HALF_BLOCKS, -2 * HALF_BLOCKS, 4 * HALF_BLOCKS, 4 * HALF_BLOCKS)

    def area(self, detail):
        rng = self.rng
        x, z, size = rng.uniform(-200, 200), rng.uniform(-200, 200), rng.choice([20, 90, 200, 3000]) if detail else 14
        if rng.random() < 0.25:
            return streamer.Rect(x - size, z - size / 2, x + size, z + size / 2)
        return streamer.Circle(x, z, math.inf if size == 3000 and rng.random() < 0.5 else size * rng.uniform(0.5, 1))

    def act(self):
        rng = self.rng
        roll, window = rng.random(), rng.choice([*self.windows] or [None])
        if window is None or (roll < 0.06 and len(self.windows) < self.most_windows):
            detail = rng.choice([1, 20, 30, *[None] * 2 * self.is_plain_too])
            options = {"priority": rng.randrange(2) * self.is_plain_too, "track": rng.random() < 0.3}
            window = self.game.world.add_window(self.area(detail), detail=detail, **options)
            self.windows[window] = 0
            if options["track"]:
                (client := Game.__new__(Game)).start(self.game.world, math.inf)
                self.clients[window] = client
        elif roll < 0.08:
            window.close()
            del self.windows[window]
        elif roll < 0.12:
            window.area = self.area(window.detail)
        elif roll < 0.14 and window.detail:
            window.detail = rng.choice([1, 25, 40])
        elif roll < 0.18:
            window.facing = self.headings[window] = rng.uniform(-3, 3), rng.uniform(-3, 3)
        elif roll < 0.8:
            (x, z), (dx, dz) = areas.centre_of(window.area), self.headings.get(window, (1.1, 0.4))
            self.windows[window] = rng.choice([0, 15, 70, 500]) if roll < 0.22 else self.windows[window]
            window.move_to(x + dx, z + dz, self.windows[window])
        for ground in self.grounds:
            ground.note_moves(self.windows)

    def dig(self):
        x, z = (self.rng.randrange(-2 * HALF_BLOCKS, -2 * HALF_BLOCKS + 15) for _ in range(2))  # Clear of the lake.
        x += self.rng.randrange(130) * (self.rng.random() < 0.7)
        self.game.world.changes.write_samples("height", x, z, np.full((5, 5), value := self.rng.randrange(99)))
        self.dug[z + 2 * HALF_BLOCKS :, x + 2 * HALF_BLOCKS :][:5, :5] = value

    def poll_clients(self, most=None):
        for window, client in self.clients.items():
            for event in window.poll(most):
                client.receive(event, lambda key, event=event: not hasattr(event, "replaced"))
            assert not client._owed
            Ground(client, "height", [(0, 0)], 4).levels()

    def check_values(self):
        truth = self.dug.copy()
        truth.reshape(2 * HALF_BLOCKS, 2, -1, 2).swapaxes(1, 2)[LAKE] = 0
        truth = np.pad(truth, 1)
        for key in self.grounds[0].loaded():
            x, z = (
                np.clip((np.arange(-1, 3) + 2 * at << key.level) + 2 * HALF_BLOCKS + 1, 0, len(truth) - 1)
                for at in (key.cx, key.cz)
            )
            assert np.array_equal(self.game.shown[key].chunk.padded, truth[z][:, x]), key

    def check_calm(self):
        assert all(window.ready and window.covered for window in self.windows)
        failures = [failure for window in self.windows for failure in window.failures]
        assert all(isinstance(failure.error, streamer.LimitError) for failure in failures)
        for ground in self.grounds if not failures else ():
            ground.check_settled(self.windows)
        self.check_values()
        self.poll_clients()
        for window, client in self.clients.items():
            ground, seen = self.grounds[0], Ground(client, "height", map(tuple, written_blocks().tolist()), 4)
            inside = ground.touched(window) & (window in self.windows)
            assert client.shown.keys() <= self.game.shown.keys()
            assert np.array_equal(seen.levels()[inside], ground.levels()[inside])


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 12, 46, 49])
def test_levels_stay_whole_through_any_chaos(land, tmp_path, seed, monkeypatch):
    rng = random.Random(seed)
    limit_bytes, most_windows, is_plain_too = [
        (10**9, 1, False),
        (10**9, 3, True),
        (400_000, 1, False),
        (500_000, 3, True),
    ][seed % 4]
    monkeypatch.setattr(pages, "IDLE_SLOTS", 32)
    monkeypatch.setattr(outbox, "CREDIT", rng.choice([30, 2048]))
    settings = {"memory_limit_bytes": limit_bytes, "save": tmp_path / "save"}
    if seed % 3 == 0:
        settings["chunk_decoders"] = {"height": lambda chunk: np.zeros(100 + chunk.key.cx % 3 * 300, "u1")}
    with Simulation(land, rng, monkeypatch, is_pickled=bool(seed % 2), **settings) as game:
        flyer = Flyer(game, rng, most_windows, is_plain_too=is_plain_too)
        may_lose_ground = is_plain_too and limit_bytes < 10**9
        for _ in range(2):
            game.fault_rate = rng.choice([0, 0.55])
            for _ in range(60):
                flyer.act()
                if rng.random() < seed % 5 * 0.03:
                    flyer.dig()
                if rng.random() < 0.01:
                    game.kill_core()
                for _ in range(rng.choice([0, 1, 1, 3])):
                    game.work(rng.random())
                    for _ in range(rng.choice([0, 1, 10, 300])):
                        game.poll(0)
                    for ground in flyer.grounds:
                        ground.kept &= not may_lose_ground
                        ground.check_poll(flyer.windows)
                flyer.poll_clients(rng.choice([1, 50]))
            game.settle()
            flyer.check_calm()
        for window in flyer.windows:
            window.close()
        game.settle()
        game.check_empty()
        assert not game.planner.selection.roots and not game.planner.items.is_pinned.any()
