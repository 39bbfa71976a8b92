"""Puts one change through every failure and power cut, and checks that it is always wholly old or wholly new."""

import itertools
import random
import shutil
from contextlib import suppress

import streamer
from streamer.files.storage import disk
from tests import power, worlds


class Trial:
    """`change(folder)` makes the change; `observe(folder)` reads all without writing; `reopen(folder)` recovers."""

    def __init__(self, scratch, original, change, observe, reopen):
        self.original, self.change, self.observe, self.reopen = original, change, observe, reopen
        self._folders = (scratch / f"trial {number}" for number in itertools.count())
        self._outcomes = {}
        self.old = observe(original)
        with power.fragile(folder := self._copy()) as system:
            change(folder)
        self.new, self.calls, self.syncs = observe(folder), system.calls, system.syncs

    def fail_each_call(self):
        checked = set()
        for call, for_good in itertools.product(range(1, self.calls + 1), (False, True)):
            folder, allowed = self._copy(), [self.old, self.new]
            with power.fragile(folder, power.failing_at(call, for_good=for_good)), suppress(streamer.StreamerError):
                self.change(folder)
                allowed = [self.new]
            case = _essence(worlds.files_in(folder).items()), len(allowed)
            if case not in checked and self._check(folder, allowed) == self.old:
                with power.fragile(folder):
                    self.change(folder)
                assert self.observe(folder) == self.new
            checked.add(case)
            shutil.rmtree(folder)

    def cut_power_at_each_call(self, *, cuts=6, skip_sync=None):
        rng, images = random.Random(1), []

        def cut(system, allowed=(self.old, self.new)):
            if system.syncs >= (skip_sync or 0):  # Until then, this run is the same as one that skips nothing.
                images.extend((system.after_power_cut(rng), allowed) for _ in range(cuts))

        with power.fragile(folder := self._copy(), cut, skip_sync) as system:
            self.change(folder)
        cut(system, [self.new])  # What was reported as done stays done.
        for image, allowed in reversed(images):  # A missing sync shows soonest at the end.
            assert self._outcome(image) in allowed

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

    def _outcome(self, image):
        if (key := _essence(image)) not in self._outcomes:
            (folder := next(self._folders)).mkdir()
            self._outcomes[key] = self._check(worlds.write_files(folder, dict(image)), [self.old, self.new])
            shutil.rmtree(folder)
        return self._outcomes[key]

    def _check(self, folder, allowed):
        seen = self.observe(folder)
        assert seen in allowed
        with power.fragile(folder):  # It skips the real syncs, which are slow.
            self.reopen(folder)
        assert self.observe(folder) == seen
        return seen


def _essence(files):
    """Most crashes leave what another left, but for temporary files that nothing reads. Those are checked once."""
    return frozenset((path, data) for path, data in files if not str(path).endswith(disk.TEMPORARY_SUFFIX))
