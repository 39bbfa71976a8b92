"""A fake game that checks the event contract, and the gates and faults to play it against."""

import math
import threading
import time
from collections import Counter

import psutil

import streamer
from streamer.errors import DiskError
from streamer.runtime import opening

PATIENCE_S = 30
LOADS = (streamer.ChunkLoaded, streamer.NodeLoaded, streamer.AssetLoaded)


class Game:
    def __init__(self, source, **settings):
        settings.setdefault("worker", "thread")  # A child takes a while to start, so tests ask for one.
        self.start(opening.start(opening.Settings(source, **settings)), settings.get("memory_limit_bytes", math.inf))

    def start(self, world, limit_bytes):
        self.world = world
        self.limit_bytes = limit_bytes
        self.shown = {}
        self.events = []
        self.failures = []
        self.loads = Counter()
        self._users = Counter()
        self._owed = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.world.close()

    def watch(self, x, z, radius, **options):
        return self.world.add_window(streamer.Circle(x, z, radius), **options)

    def poll(self, budget_ms=None):
        return self._receive_all(self.world.poll(budget_ms))

    def settle(self):
        return self._receive_all(self.world.poll_until_settled(PATIENCE_S))

    def play_until(self, condition):
        wait_until(lambda: (self.poll(), condition())[1])

    def keys(self, channel):
        return {key for key in self.shown if getattr(key, "channel", None) == channel}

    def names(self):
        return {key.name for key in self.shown if isinstance(key, streamer.NodeKey)}

    def _receive_all(self, events):
        received = [self.receive(event) for event in events]
        assert not self._owed, "a change was split between polls"
        return received

    def receive(self, event, is_loaded=None):
        self.events.append(event)
        assert self.world.stats().bytes_held <= self.limit_bytes
        if isinstance(event, streamer.LoadFailed):
            assert isinstance(event.error, streamer.StreamerError)
            self.failures.append(event)
            return event
        key, is_load = event.key, isinstance(event, LOADS)
        assert (key in self.shown) != is_load, f"{key} does not alternate"
        assert (is_loaded or self.world.is_loaded)(key) == is_load
        if is_load:
            self.shown[key] = event
            self.loads[key] += 1
            self._owed -= {key} | {old for old in self._owed if overlap(old, key)}
        else:
            loaded = self.shown.pop(key)
            assert not self._users[key], f"{key} left before its nodes or children"
            for field in set(event.__struct_fields__) - {"key", "replaced"}:
                assert getattr(event, field) is getattr(loaded, field)
            if event.replaced:
                self._owed.add(key)
        if isinstance(key, streamer.NodeKey):
            for used in filter(None, (event.node.parent, event.asset_key)):
                assert used in self.shown, f"{key} came before {used}"
                self._users[used] += 1 if is_load else -1
            assert event.asset is (self.shown[event.asset_key].value if event.asset_key else None)
        return event

    def needed_by(self, items, area, channels):
        """Less the ancestors."""
        return {key for key, (ground, _, _) in items.items() if key.channel in channels and distance(area, ground) <= 0}

    def check_coverage(self, items, windows):
        """`windows` maps each delivering window to its channels; `items` is as from `worlds.town_items`."""
        needed, allowed = set(), set()
        for key, (ground, size, _) in items.items():
            gap = min((distance(w.area, ground) for w, names in windows.items() if key.channel in names), default=1e99)
            for keys, is_in in ((needed, gap <= 0), (allowed, gap <= 2 * size)):
                above = key
                while is_in and above is not None:
                    keys.add(above)
                    above = items[above][2]
        shown = {key for key in self.shown if not isinstance(key, streamer.AssetKey)}
        assert needed <= shown <= allowed
        return needed


def overlap(this, that):
    if not (type(this) is type(that) is streamer.ChunkKey and this.channel == that.channel):
        return False
    fine, coarse = sorted([this, that], key=lambda key: key.level)
    return (fine.cx >> coarse.level - fine.level, fine.cz >> coarse.level - fine.level) == (coarse.cx, coarse.cz)


def distance(area, ground):
    x0, z0, x1, z1 = ground
    if isinstance(area, streamer.Circle):
        return math.hypot(max(x0 - area.x, area.x - x1, 0), max(z0 - area.z, area.z - z1, 0)) - area.radius
    dx, dz = max(x0 - area.x1, area.x0 - x1), max(z0 - area.z1, area.z0 - z1)
    return 0 if max(dx, dz) < 0 else max(math.hypot(max(dx, 0), max(dz, 0)), 1e-9)


def wait_until(condition):
    """For what another thread or process does with nothing to wait on."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def children():
    """Ours: cores and offloaded workers."""
    found = psutil.Process().children()
    return [each for each in found if not is_gone(each) and any("streamer." in word for word in each.cmdline())]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Gate:
    """Holds back whoever passes through until it is opened."""

    def __init__(self):
        self._opened, self._reached = threading.Event(), threading.Event()

    def pass_through(self, value=None):
        self._reached.set()
        assert self._opened.wait(PATIENCE_S)
        return value

    def wait_for_arrival(self):
        assert self._reached.wait(PATIENCE_S)

    def open(self):
        self._opened.set()


class Meddler:
    """A `wrap_reader` that shows each batch to `before`, which may block, and fails the keys that `fails` picks."""

    def __init__(self, before=lambda keys: None, fails=lambda key: False):
        self.before, self.fails = before, fails
        self.asked = []

    def __call__(self, reader):
        self._reader = reader
        return self

    def __getattr__(self, name):
        return getattr(self._reader, name)

    def answer(self, keys):
        self.asked += keys
        self.before(keys)
        answers = self._reader.answer(keys)
        return [
            DiskError(f"{key}: flaky") if self.fails(key) else each for key, each in zip(keys, answers, strict=True)
        ]
