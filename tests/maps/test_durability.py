"""A commit is all or nothing, whatever the disk does and whoever is reading."""

import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import streamer
from streamer import Raster, Records
from streamer.formats import field, manifest
from tests import crashes, power, worlds

FIELD = 64
BALLAST_BYTES = 2000  # Enough that the holes beside it are not tidied away.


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
        editor.write_block("things", 9, 9, np.random.default_rng(0).bytes(BALLAST_BYTES))
        for seed in range(2):  # Twice, so that there are holes to reuse.
            editor.write_samples("h", 0, 0, worlds.heights(seed, 0, FIELD + 8, 2))
            for bx in (0, 1, 3 * FIELD):
                editor.write_block("things", bx, 0, bytes([seed]) * 9)
            editor.commit()
    return tmp_path / "original"


@pytest.fixture
def trial(tmp_path, original):
    def reopen(folder):
        with streamer.edit(folder) as editor:
            assert not editor.redo()
            if "new" in editor.channels:
                assert editor.undo() and observe(folder) == trial.old and editor.redo()

    trial = crashes.Trial(tmp_path, original, change, observe, reopen)
    assert trial.old != trial.new
    return trial


def test_a_commit_survives_a_failure_of_any_call(trial):
    trial.fail_each_call()


def test_a_commit_survives_a_power_cut_at_any_call(trial):
    trial.cut_power_at_each_call()


def test_the_harness_notices_the_removal_of_any_sync(trial):
    assert trial.syncs > 5 and trial.syncs_that_can_go() == []


def test_tidying_survives_any_failure_and_power_cut(tmp_path):
    def shrink(folder):
        with streamer.edit(folder) as editor:
            editor.write_block("b", 0, 0, noise[:3000])

    def observe(folder):
        with streamer.open_map(folder) as opened:
            return opened.read_block("b", 0, 0).tobytes()

    noise = np.random.default_rng(0).bytes(9000)
    with streamer.create(folder := tmp_path / "original", [Records("b", "u1")]) as editor:
        editor.write_block("b", 0, 0, noise)
    trial = crashes.Trial(tmp_path, folder, shrink, observe, lambda folder: streamer.edit(folder).close())
    trial.fail_each_call()
    trial.cut_power_at_each_call()
    shrink(folder)
    assert (folder / "fields" / "0_0.field").stat().st_size < 6000


def crash_before_the_journal_goes(folder):
    def before_call(system):
        if "new" in (folder / "world.json").read_text():
            raise OSError("the power went")

    with power.fragile(folder, before_call), pytest.raises(OSError, match="power"):
        change(folder)
    assert (folder / "world.journal").exists()


def test_recovery_leaves_alone_what_git_has_replaced_since_the_crash(original, tmp_path):
    with streamer.edit(theirs := shutil.copytree(original, tmp_path / "theirs")) as editor:
        editor.write_samples("h", -4, 0, np.full((2, 8), 77))
        editor.add_channel(Records("theirs", "u1"))
    crash_before_the_journal_goes(original)
    for path in ("world.json", "fields/0_0.field", "fields/-1_0.field"):
        shutil.copy(theirs / path, original / path)
    assert observe(original) == observe(theirs)
    with streamer.edit(original) as editor:
        assert list(editor.channels) == ["h", "things", "theirs"]
    assert observe(original) == observe(theirs)


def test_a_field_that_is_replaced_in_the_middle_of_a_commit_is_not_written_to(original, tmp_path):
    def pull(system):
        if system.calls == 1:
            shutil.copy(theirs / "fields/0_0.field", original / "fields/0_0.field")

    with streamer.edit(theirs := shutil.copytree(original, tmp_path / "theirs")) as editor:
        editor.write_block("things", 1, 0, b"theirs")
    with streamer.edit(original) as editor:
        editor.write_block("things", 0, 0, b"ours")
        with power.fragile(original, pull), pytest.raises(streamer.LockedError, match="replaced"):
            editor.commit()
    assert observe(original)[3][:2] == [b"ours", b"theirs"]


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

    with streamer.edit(original) as editor:
        editor.delete_block("things", 9, 9)
    right, errors = observe(original), 0
    # In place, because some file systems flush a file that is truncated and written again.
    with (original / "fields" / "0_0.field").open("r+b", buffering=0) as file:
        for offset, byte in enumerate(file.read()):
            file.seek(offset)
            file.write(bytes([byte ^ 0x5A]))
            try:
                assert observe(original) == right
            except streamer.CorruptDataError as error:
                errors += "0_0.field" in str(error)
            file.seek(offset)
            file.write(bytes([byte]))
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


def test_swapped_chunks_are_refused(tmp_path):
    with streamer.create(tmp_path, [Records("b", "u1", chunk_blocks=1)]) as editor:
        editor.write_block("b", 0, 0, b"left")
        editor.write_block("b", 1, 0, b"rite")
    data, size = (location := tmp_path / "fields/0_0.field").read_bytes(), field.CLUSTER_BYTES
    location.write_bytes(data[:size] + data[2 * size : 3 * size] + data[size : 2 * size] + data[3 * size :])
    with streamer.open_map(tmp_path) as opened, pytest.raises(streamer.CorruptDataError, match=r"chunk \(1, 0\)"):
        opened.read_block("b", 1, 0)


@pytest.mark.parametrize("chunks", [[1], [0, 1], [0, 64]])
def test_an_index_whose_chunks_are_not_those_of_its_blocks_is_damage(tmp_path, chunks):
    streamer.create(tmp_path, [channel := Records("b", "u1")]).close()
    mask = np.zeros((FIELD, FIELD), bool)
    mask[0, 0] = True
    change = field.LayerChange(manifest.layout_of(channel), mask, dict.fromkeys(chunks, field.Frame(b"x", 1)))
    worlds.write_files(tmp_path, {"fields/0_0.field": field.rewrite((0, 0), None, {}, {"b": change}).applied_to(b"")})
    with streamer.open_map(tmp_path) as opened, pytest.raises(streamer.CorruptDataError, match="index"):
        opened.read_block("b", 0, 0)


def test_the_last_generation_of_a_field_is_followed_by_another(tmp_path):
    streamer.create(tmp_path, [Records("b", "u1")]).close()
    last = field.rewrite((0, 0), field.Header(0, 0, 2**64 - 2, 1, 1, 0), {}, {}).applied_to(b"")
    with streamer.edit(worlds.write_files(tmp_path, {"fields/0_0.field": last})) as editor:
        editor.write_block("b", 0, 0, b"more")
        editor.commit()
        assert editor.read_block("b", 0, 0).tobytes() == b"more"


def fails_at(call, folder, action):
    """Whether the action raises on a disk that is full from that call on."""
    try:
        with power.fragile(folder, power.failing_at(call, for_good=True)):
            action()
    except OSError:
        return True
    return False


def test_a_close_that_fails_at_any_call_can_be_tried_again(original):
    for call in itertools.count(1):
        editor = streamer.edit(original)
        editor.write_block("things", 0, 0, b"try %d" % call)
        if not fails_at(call, original, editor.close):
            break
        with pytest.raises(streamer.LockedError):
            streamer.edit(original)
        with power.fragile(original) as system:
            editor.close()
        assert observe(original)[3][0] == b"try %d" % call
        assert system.syncs  # Even where all that had failed was the last of them.
    assert call > 10


def test_leaving_with_on_a_full_disk_keeps_the_changes_and_lets_the_next_editor_in(original):
    with (
        power.fragile(original, power.failing_at(1, for_good=True)),
        pytest.raises(OSError, match="space"),
        streamer.edit(original) as editor,
    ):
        editor.write_block("things", 0, 0, b"precious")
    with streamer.edit(original) as later:
        later.write_block("things", 1, 0, b"later")
        with pytest.raises(streamer.LockedError):
            editor.close()
    editor.close()
    assert observe(original)[3][:2] == [b"precious", b"later"]


def test_changes_that_cannot_be_committed_can_be_given_up(original):
    before, editor = observe(original), streamer.edit(original)
    editor.write_block("things", 0, 0, b"too much")
    assert fails_at(1, original, editor.close)
    editor.rollback()
    assert not fails_at(1, original, editor.close)
    streamer.edit(original).close()
    assert observe(original) == before


def test_an_undo_or_a_redo_that_fails_at_any_call_and_is_tried_again_takes_one_step(original):
    with streamer.edit(original) as editor:
        for call in itertools.count(1):
            failures = 0
            for step, value in ((editor.undo, 0), (editor.redo, 1)):
                if fails_at(call, original, step):
                    failures += 1
                    with power.fragile(original):
                        assert step()
                assert editor.read_block("things", 0, 0).tolist() == [value] * 9
            if not failures:
                break
    assert call > 10
