"""A world with no threads and a made-up clock, so that a seed decides every race, and a failure repeats."""

import pickle
from collections import deque
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np

from streamer.core import messages, stages
from streamer.core.planner import Planner
from streamer.errors import DiskError
from streamer.formats import manifest
from streamer.runtime import decoders, threads, views
from streamer.runtime.session import Session
from streamer.runtime.settings import Settings
from streamer.runtime.world import World
from streamer.saves.database import Database
from streamer.saves.store import SaveStore
from streamer.sources import reader as readers
from streamer.sources.requests import AssetKey
from tests.game import Game


def _fold(store, location):
    with Database(location, is_writable=True) as writer:
        store._fold(writer)


class Simulation(Game):
    """Stands in for the link and the driver. Messages wait, and reads and decodes finish in any order."""

    is_answering = False

    def __init__(self, source, rng, monkeypatch, *, is_pickled=False, **settings):
        self.rng, self.now, self.fault_rate = rng, 0.0, 0.0
        self._carry = (lambda message: pickle.loads(pickle.dumps(message))) if is_pickled else lambda message: message
        self._threads, self._cleanup = [], ExitStack()
        monkeypatch.setattr(threads, "start", self._threads.append)
        for module in (views, decoders):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, thread_time=float))
        monkeypatch.setattr(
            SaveStore,
            "keep_folding",
            lambda store, location, cleanup: setattr(self, "fold", partial(_fold, store, location)),
        )
        self.session = Session(settings := Settings(source, **settings), source, in_child=False, make_link=self._link)
        self._begin()
        self.session.finish_opening()
        self.start(World(self.session), settings.memory_limit_bytes)

    def post(self, message):
        if isinstance(message, messages.Request) and message.name == "companions":  # A decoder waits for these.
            keys = self.planner.companions.to_read(*message.arguments)
            self._receive(
                messages.Reply(message.number, dict(zip(keys, self.reader.answer([*keys.values()]), strict=True)))
            )
        elif isinstance(message, messages.Request):
            ticket, path = message.arguments
            self.planner.decoding.note_file(ticket, path)
            (answer,) = self.reader.answer([AssetKey(path)])
            self._receive(messages.Reply(message.number, getattr(answer, "data", answer)))
        else:
            self.to_core.append(self._carry(message))

    def close(self):
        self._cleanup.close()

    def notice(self, notice):
        """As the watcher would."""
        self.to_core.append(notice)

    def kill_core(self):
        """All that was on its way, in either direction, is lost with it."""
        self._cleanup.close()
        self._start.first_ticket += 2**44
        self._on_lost(self._start.first_ticket)
        self._begin()

    def work(self, share=1.0):
        """Each thing that is under way finishes with that chance. Returns whether there was any."""
        rng, was_busy = self.rng, bool(self.to_core or self.to_game or self.batches or self._threads)
        self.now += rng.expovariate(4)
        while self.to_core and rng.random() < share**0.2:
            self.planner.receive(self.to_core.popleft())
        for batch in [each for each in rng.sample(self.batches, len(self.batches)) if rng.random() < share]:
            self.batches.remove(batch)
            is_down = rng.random() < self.fault_rate
            answers = [DiskError("flaky")] * len(batch.keys) if is_down else self.reader.answer(batch.keys)
            self.planner.answer(batch, answers)
        if self.session.save and rng.random() < 0.03:
            self.session.save.flush()
            self.fold()
        step = self.planner.step(self.now)
        self.batches = [each for each in self.batches + step.started if each not in step.cancelled]
        self.to_game += [self._carry(step.update)] if step.update else []
        while self.to_game and rng.random() < share**0.2:
            self._receive(self.to_game.popleft())
        while self._threads and rng.random() < share:
            self._threads.pop(rng.randrange(len(self._threads)))()
        self.check_books()
        return was_busy or bool(step.update or step.started)

    def settle(self):
        self.fault_rate, start = 0, len(self.events)
        self.now += 60
        for _ in range(3000):
            if not (self.work() | bool(self.poll()) | self.work()):
                assert self.session.is_settled()
                return self.events[start:]
        raise AssertionError("it never came to rest")

    def check_books(self):
        items, memory = self.planner.items, self.planner.memory
        assert memory.held_bytes == memory.bytes_by_stream.sum() >= items.held.sum()
        assert memory.is_evicting() or memory.held_bytes == items.held.sum()
        is_in_memory = (items.stage >= stages.READING) & (items.stage <= stages.READY)
        assert not items.held[~is_in_memory & (items.shown == 0)].any()
        assert items.claimed_bytes == items.size @ (items.wants + items.keeps > 0)
        assert sorted(items.stale_slots.tolist()) == items.stale.nonzero()[0].tolist()

    def check_empty(self):
        items = self.planner.items
        assert not self.shown and not self.planner.selection.open_lanes() and not len(self.planner.backlog.slots)
        assert not np.any([items.wants, items.keeps, items.shown, items.reported, items.offered])
        assert not items.users[1:].any() and not self.session.delivered.events
        assert set(self.session.contents.read) == set(items.ticket[(items.ticket > 0) & (items.kind < 3)].tolist())

    def _link(self, start, receive, on_lost, in_child):
        self._start, self._receive, self._on_lost = start, receive, on_lost
        return self

    def _begin(self):
        self.to_core, self.to_game, self.batches, self.fold = deque(), deque(), [], lambda: None
        start, game = self._start, readers.Game(self._ask, self._tell, changes := deque())
        self.reader = readers.open_reader(start.source, start.order, self._cleanup, game=game)
        self.planner = Planner(start, self.reader.manifest, self.reader.link, changes)
        start.opened = messages.Opened(manifest.encode(self.reader.manifest), self.reader.link, {})
        self._receive(start.opened)

    def _tell(self, notice):
        self.planner.receive(notice)

    def _ask(self, name, *arguments):
        self.session._serve(messages.Request(0, name, arguments))
        return self.to_core.pop().result
