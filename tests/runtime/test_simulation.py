"""Seeded chaos, then calm, then a check that everything converged and nothing leaked.

The plan is driven with no threads and a made-up clock, so the seed decides every race, and a failure repeats.
"""

import math
import random
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import streamer
from streamer.errors import DiskError
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.planning import plan, table
from streamer.reading.reader import LocalReader, read_file
from streamer.runtime.decoders import Decoders
from streamer.runtime.pacing import Pacer
from streamer.runtime.renewals import Renewals
from streamer.runtime.scheduler import Scheduler
from streamer.runtime.session import Session
from streamer.runtime.world import AsyncWorld
from tests import worlds
from tests.game import Game, Meddler

CHANNELS = ["height", "plants", "objects"]
ITEMS = worlds.town_items()


class Player:
    """Opens, moves and closes windows at random."""

    def __init__(self, game, rng):
        self.game, self.rng = game, rng
        self.windows, self.others = {}, []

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
            self.windows[world.add_window(self.area(), channels=names, priority=rng.randrange(2))] = names
        elif roll < 0.1:
            window.close()
            del self.windows[window]
        elif roll < 0.13:
            self.others.append(world.add_window(self.area(), deliver=False))
        elif roll < 0.15:
            self.others.append(world.hold_asset(f"models/{rng.randrange(12)}.bin"))
        elif roll < 0.2 and self.others:
            self.others.pop(0).close()
        elif roll < 0.28:
            window.area = self.area()
        else:
            x, z = streamer.model.areas.centre_of(window.area)
            window.move_to(x + rng.uniform(-5, 20), z + rng.uniform(-12, 12))

    def check_calm(self):
        everything = [*self.windows, *(each for each in self.others if isinstance(each, streamer.Window))]
        assert all(window.ready for window in everything)
        failures = [failure for window in everything for failure in window.failures]
        assert all(isinstance(failure.error, streamer.LimitError) for failure in failures)
        if not failures:
            needed = self.game.check_coverage(ITEMS, self.windows)
            nodes = [self.game.shown[key] for key in needed if isinstance(key, streamer.NodeKey)]
            assert all((event.asset_key is None) == (event.node.source is None) for event in nodes)

    def leave(self):
        for each in [*self.windows, *self.others]:
            each.close()


class Simulation(Game):
    """Stands in for the scheduler's tasks, and finishes their work in any order."""

    def __init__(self, reader, rng, limit_bytes):
        self.decoders = Decoders({"height": lambda chunk: np.zeros(1000 + 900 * (chunk.key.cx % 5))}, {".bin": id})
        self.scheduler = Scheduler(reader, self.decoders, Pacer(), limit_bytes)
        self.scheduler.pacer.is_pacing = lambda: rng.random() < 0.5
        self.scheduler.pacer.note_poll = lambda: rng.random() < 0.1
        self.start(AsyncWorld(Session(self.scheduler, Renewals(self.scheduler))), limit_bytes)
        self.rng, self.now, self.jobs, self.fault_rate = rng, 0.0, [], 0.45

    def work(self, share):
        loading, reader = self.scheduler.loading, self.scheduler.reader
        self.now += self.rng.expovariate(4)
        gently = self.rng.random() < 0.5
        loading.prepare(self.now, gently=gently)
        self.jobs += [*iter(loading.next_decode, None), *iter(partial(loading.next_batch, gently=gently), None)]
        while self.scheduler.delivery.prepare() and self.rng.random() < 0.7:
            pass
        self.rng.shuffle(self.jobs)
        for job in [job for job in self.jobs if self.rng.random() < share]:
            self.jobs.remove(job)
            if hasattr(job, "decoder"):
                loading.finish_decode(
                    job, self.decoders.run(job.key, job.content, partial(read_file, reader)), self.now
                )
            elif not loading.is_wanted(job):
                loading.abandon(job)
            else:
                is_down = self.rng.random() < self.fault_rate
                answers = [DiskError("flaky") if is_down else answer for answer in reader.answer(job.keys)]
                loading.finish_batch(job, answers, self.now)
        self.check_books()

    def calm_down(self):
        self.fault_rate, quiet, version = 0, 0, None
        self.now += 60
        for _ in range(3000):
            self.work(0.999)
            is_busy = self.poll() or self.jobs or self.scheduler.plan.is_stale()
            quiet = 0 if is_busy or self.scheduler.plan.table.version != version else quiet + 1
            version = self.scheduler.plan.table.version
            if quiet == 3:
                return
        raise AssertionError("it never came to rest")

    def check_books(self):
        books, memory = self.scheduler.plan.table, self.scheduler.plan.memory
        held = (books.stage >= table.READING) & (books.stage <= table.READY)
        assert memory.held_bytes == books.size[held].sum() <= self.limit_bytes


@pytest.mark.parametrize("limit_bytes", [10**9, 600_000, 60_000])
@pytest.mark.parametrize("seed", range(8))
async def test_the_plan_converges_after_any_chaos(town_pack, seed, limit_bytes, monkeypatch):
    monkeypatch.setattr(plan, "_IDLE_SLOTS", 32)
    rng = random.Random(seed)
    with ExitStack() as cleanup:
        game = Simulation(LocalReader(Files(mounts.mounted(town_pack, cleanup)), None), rng, limit_bytes)
        player = Player(game, rng)
        for _ in range(2):
            game.fault_rate = 0.45
            for _ in range(120):
                player.act()
                game.work(rng.random())
                for _ in range(rng.choice([0, 0, 3, 40])):
                    game.poll(0)
            game.calm_down()
            player.check_calm()
        player.leave()
        game.calm_down()
    books = game.scheduler.plan.table
    assert not game.shown and not game.scheduler.plan.lanes and not game.scheduler.plan.busy
    assert not (books.wants.any() or books.keeps.any() or books.users.any() or books.told[1:].any())


@pytest.mark.parametrize("limit_bytes", [math.inf, 300_000])
@pytest.mark.parametrize("seed", range(3))
def test_real_threads_converge_too(play, town, seed, limit_bytes):
    rng, faults = random.Random(seed), random.Random(seed)
    reader = Meddler(fails=lambda key: faults.random() < 0.1)
    game = play(town, wrap_reader=reader, memory_limit_bytes=limit_bytes, chunk_decoders={"height": id})
    player = Player(game, rng)
    for step in range(300):
        player.act()
        game.settle() if step % 60 == 0 else game.poll(rng.choice([0, 1]))
    reader.fails = lambda key: False
    game.settle()
    game.play_until(lambda: not any(isinstance(f.error, DiskError) for w in player.windows for f in w.failures))
    for each in player.others:
        each.close()
    player.others = []
    game.settle()
    player.check_calm()
    player.leave()
    game.settle()
    assert not game.shown
