"""A commit is all or nothing, whatever the disk does and whoever is reading."""

import os
import subprocess
import sys

import numpy as np
import pytest

import streamer
from streamer import Raster, Records
from tests import crashes, power, worlds

FIELD = 64


def observe(folder):
    with streamer.open_map(folder) as opened:
        names = list(opened.channels)
        things = [opened.read_block("things", bx, 0) for bx in (0, 1, 3 * FIELD)]
        samples = opened.read_samples("h", -4, 0, 2 * FIELD + 8, 2).tobytes()
        return names, list(map(opened.extent, names)), samples, [None if t is None else t.tobytes() for t in things]


def change(folder):
    with streamer.edit(folder) as editor:
        editor.write_samples("h", -4, 0, worlds.heights(9, 9, FIELD + 8, 2))  # One new field and two old ones.
        editor.write_block("things", 0, 0, np.random.default_rng(0).bytes(700))
        editor.delete_block("things", 3 * FIELD, 0)  # Which empties its field.
        editor.add_channel(Records("new", "u1"))
        editor.write_block("new", 0, 0, b"new")


@pytest.fixture
def original(tmp_path):
    with streamer.create(tmp_path / "original", [Raster("h", "i2", samples=1), Records("things", "u1")]) as editor:
        for seed in range(2):  # Twice, so that there are holes to reuse.
            editor.write_samples("h", 0, 0, worlds.heights(seed, 0, FIELD + 8, 2))
            for bx in (0, 1, 3 * FIELD):
                editor.write_block("things", bx, 0, bytes([seed]) * 9)
            editor.commit()
    return tmp_path / "original"


@pytest.fixture
def trial(tmp_path, original):
    trial = crashes.Trial(tmp_path, original, change, observe, lambda folder: streamer.edit(folder).close())
    assert trial.old != trial.new
    return trial


def test_a_commit_survives_a_failure_of_any_call(trial):
    trial.fail_each_call()


def test_a_commit_survives_a_power_cut_at_any_call(trial):
    trial.cut_power_at_each_call()


def test_the_harness_notices_the_removal_of_any_sync(trial):
    assert trial.syncs > 5 and trial.syncs_that_can_go() == []


def test_changes_outlive_a_full_disk_and_can_be_committed_later(original):
    with streamer.edit(original) as editor:
        editor.write_block("things", 0, 0, b"precious")
        with power.fragile(original, power.failing_at(7, for_good=True)), pytest.raises(OSError, match="space"):
            editor.commit()
    assert observe(original)[3][0] == b"precious"


COUNTER = """
import sys, itertools, numpy as np, streamer
with streamer.edit(sys.argv[1]) as editor:
    for count in itertools.count(1):
        editor.write_samples("h", -4, 0, np.full((2, 136), count % 30000))
        editor.commit()
        print(count, flush=True)
"""


def test_a_reader_sees_whole_commits_while_an_editor_writes_and_after_it_is_killed(original):
    for commits in (1, 7, 40):
        with subprocess.Popen([sys.executable, "-c", COUNTER, original], stdout=subprocess.PIPE) as editor:
            try:
                editor.stdout.readline()
                with pytest.raises(streamer.LockedError):
                    streamer.edit(original)
                with streamer.open_map(original) as opened:
                    seen = set()
                    while len(seen) < commits:
                        (value,) = np.unique(opened.read_samples("h", -4, 0, 136, 2))
                        seen.add(value)
            finally:
                editor.kill()
        (value,) = np.unique(np.frombuffer(observe(original)[2], "i2"))
        assert value >= max(seen)


def test_a_flip_of_any_byte_gives_the_right_data_or_an_error(original):
    def observe(folder):
        with streamer.open_map(folder) as opened:
            return opened.read_samples("h", 0, 0, FIELD, 2).tobytes(), opened.read_block("things", 1, 0).tobytes()

    right, field = observe(original), original / "fields" / "0_0.field"
    errors = 0
    for offset in range(field.stat().st_size):
        worlds.flip(field, offset)
        try:
            assert observe(original) == right
        except streamer.CorruptDataError as error:
            errors += "0_0.field" in str(error)
        worlds.flip(field, offset)
    assert errors > 1000


def test_swapped_fields_are_refused(original):
    fields = original / "fields"
    (fields / "0_0.field").write_bytes((fields / "1_0.field").read_bytes())
    with pytest.raises(streamer.CorruptDataError, match="belongs to field 1,0"):
        observe(original)


def test_a_damaged_chunk_can_be_repaired_by_writing_all_of_it(tmp_path):
    samples = worlds.heights(0, 0, 32, 32)
    with streamer.create(tmp_path, [Raster("h", "i2")]) as editor:
        editor.write_samples("h", 0, 0, samples)
        editor.commit()
        worlds.flip(tmp_path / "fields" / "0_0.field", 140)
        with pytest.raises(streamer.CorruptDataError):
            editor.write_samples("h", 1, 1, [[5]])
        editor.write_samples("h", 0, 0, samples)
    with streamer.open_map(tmp_path) as opened:
        assert np.array_equal(opened.read_samples("h", 0, 0, 32, 32), samples)


def test_it_all_works_as_on_windows(trial, like_windows):
    assert not hasattr(os, "pread")
    with streamer.open_map(trial.original) as opened:
        opened.read_block("things", 3 * FIELD, 0)
        change(trial.original)
        assert opened.read_block("new", 0, 0).tobytes() == b"new"
    assert observe(trial.original) == trial.new
