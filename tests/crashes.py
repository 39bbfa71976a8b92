"""Puts one change through every failure and power cut, and checks that it is always wholly old or wholly new."""

import itertools
import random
import shutil
from contextlib import suppress

import streamer
from tests import power


class Trial:
    """`change(folder)` makes the change; `observe(folder)` reads all without writing; `reopen(folder)` recovers."""

    def __init__(self, scratch, original, change, observe, reopen):
        self.original, self.change, self.observe, self.reopen = original, change, observe, reopen
        self._folders = (scratch / f"trial {number}" for number in itertools.count())
        self.old = observe(original)
        with power.fragile(folder := self._copy()) as system:
            change(folder)
        self.new, self.calls, self.syncs = observe(folder), system.calls, system.syncs

    def fail_each_call(self):
        for call, for_good in itertools.product(range(1, self.calls + 1), (False, True)):
            folder, allowed = self._copy(), [self.old, self.new]
            with power.fragile(folder, power.failing_at(call, for_good=for_good)), suppress(streamer.StreamerError):
                self.change(folder)
                allowed = [self.new]
            if self._check(folder, allowed) == self.old:
                self.change(folder)
                assert self.observe(folder) == self.new

    def cut_power_at_each_call(self, *, cuts=6, skip_sync=None):
        rng, images = random.Random(1), []

        def cut(system, allowed=(self.old, self.new)):
            images.extend((system.write_out(next(self._folders), rng), allowed) for _ in range(cuts))

        with power.fragile(folder := self._copy(), cut, skip_sync) as system:
            self.change(folder)
        cut(system, [self.new])  # What was reported as done stays done.
        for image, allowed in images:
            self._check(image, allowed)
            shutil.rmtree(image)

    def syncs_that_can_go(self):
        """The syncs whose removal no power cut shows. A sound harness over lean code finds none."""
        unnoticed = []
        for sync in range(1, self.syncs + 1):
            with suppress(AssertionError, streamer.StreamerError):
                self.cut_power_at_each_call(cuts=10, skip_sync=sync)
                unnoticed.append(sync)
        return unnoticed

    def _copy(self):
        return shutil.copytree(self.original, next(self._folders))

    def _check(self, folder, allowed):
        seen = self.observe(folder)
        assert seen in allowed
        with power.fragile(folder):  # It skips the real syncs, which are slow.
            self.reopen(folder)
        assert self.observe(folder) == seen
        return seen
