"""A pack is wholly old or wholly new, whatever the disk does, and damage is never data."""

import itertools
import random
import shutil
import subprocess
import sys
import tracemalloc

import pytest
import zstandard

import streamer
from streamer import Pack
from streamer.files.packs import writer
from streamer.files.storage import disk
from streamer.formats.pack import Record
from streamer.formats.segments import Packed
from tests import crashes, power, worlds
from tests.worlds import KEY, contents_of, make_pack


def noise(seed, size_bytes=900):
    return random.Random(seed).randbytes(size_bytes)


def patch(folder):
    with Pack.open(folder / "p.pak", "w") as pack:
        pack.write("0", noise(20))
        pack.write("new/file", noise(21, 5000))
        if "5" in pack.names():
            pack.remove("5")


def compact(folder):
    with Pack.open(folder / "p.pak", "w") as pack:
        pack.compact()


@pytest.fixture
def original(tmp_path):
    (folder := tmp_path / "original").mkdir()
    make_pack(folder / "p.pak", {str(number): noise(number, 500 + 300 * number) for number in range(6)})
    with Pack.open(folder / "p.pak", "w") as pack:
        pack.remove("1")
        pack.remove("3")
    return folder


def trial_of(change, tmp_path, original):
    return crashes.Trial(tmp_path, original, change, lambda folder: contents_of(folder / "p.pak"), compact)


@pytest.mark.parametrize("change", [patch, compact])
def test_a_change_survives_a_failure_or_a_power_cut_at_any_call(tmp_path, original, change):
    trial = trial_of(change, tmp_path, original)
    assert trial.calls > 5 and (trial.old == trial.new) == (change is compact)
    trial.fail_each_call()
    trial.cut_power_at_each_call()


def test_the_harness_notices_the_removal_of_either_sync(tmp_path, original):
    trial = trial_of(patch, tmp_path, original)
    assert trial.syncs == 2 and trial.syncs_that_can_go() == []


@pytest.mark.parametrize("finish", [Pack.commit, Pack.close, Pack.compact])
def test_changes_outlive_a_failure_of_any_call_and_can_be_committed_later(tmp_path, original, finish):
    wanted = contents_of(original / "p.pak") | {"0": noise(20), "new/file": noise(21, 5000), "later": noise(22)}
    del wanted["5"]
    for call in itertools.count(1):
        folder = shutil.copytree(original, tmp_path / str(call))
        with power.fragile(folder) as system, Pack.open(folder / "p.pak", "w") as pack:
            pack.write("0", wanted["0"])
            pack.write("new/file", wanted["new/file"])
            pack.remove("5")
            system.before_call = power.failing_at(system.calls + call, for_good=True)
            try:
                finish(pack)
                break
            except OSError:
                system.before_call = lambda system: None
            pack.write("later", wanted["later"])
        assert contents_of(folder / "p.pak") == wanted
    assert call > 4


def test_contents_that_a_failed_sync_lost_are_not_committed(original):
    location, before = original / "p.pak", contents_of(original / "p.pak")

    def lose_what_was_written(system):
        if noise(20) in (stored := location.read_bytes()):
            location.write_bytes(stored.replace(noise(20), bytes(900)))
            raise OSError("the device is gone")

    with Pack.open(location, "w") as pack:
        pack.write("0", noise(20))
        with power.fragile(original, lose_what_was_written), pytest.raises(OSError, match="gone"):
            pack.commit()
        with pytest.raises(streamer.CorruptDataError, match='"0"'):
            pack.commit()
        assert contents_of(location) == before
        pack.write("0", noise(20))
    assert contents_of(location) == before | {"0": noise(20)}


def test_a_close_after_leaving_with_lost_the_changes_does_not_report_success(original):
    with (
        power.fragile(original, power.failing_at(1, for_good=True)),
        pytest.raises(OSError, match="space"),
        Pack.open(original / "p.pak", "w") as pack,
    ):
        pack.write("0", noise(20))
    with pytest.raises(OSError, match="space"):
        pack.close()
    patch(original)


def test_a_build_never_leaves_half_an_output(tmp_path):
    def observe(folder):
        return contents_of(folder / "out.pak") if (folder / "out.pak").exists() else None

    with streamer.create(tmp_path / "original" / "w", [streamer.Raster("h", "i2")]) as editor:
        editor.write_samples("h", 0, 0, worlds.heights(0, 0, 9, 9))
    trial = crashes.Trial(
        tmp_path, tmp_path / "original", lambda at: streamer.build(at / "w", at / "out.pak"), observe, observe
    )
    trial.fail_each_call()
    trial.cut_power_at_each_call()


PATCHER = """
import itertools, sys, streamer
with streamer.Pack.open(sys.argv[1], "w") as pack:
    for count in itertools.count(1):
        for name in "ab":
            pack.write(name, b"%d %s " % (count, name.encode()) * (count % 50 + 1))
        pack.compact(count % 3 * 1000)
        print(count, flush=True)
"""


@pytest.mark.parametrize("commits", [1, 9, 40])
def test_a_killed_patcher_leaves_a_whole_commit_and_no_lock(original, commits):
    with subprocess.Popen([sys.executable, "-c", PATCHER, original / "p.pak"], stdout=subprocess.PIPE) as patcher:
        try:
            with Pack.open(original / "p.pak") as pack:
                for _ in range(commits):
                    count = int(patcher.stdout.readline())
                    assert int(pack.read("a").split()[0]) >= count
        finally:
            patcher.kill()
    compact(original)
    files = contents_of(original / "p.pak")
    assert files["a"].split()[0] == files["b"].split()[0] and files["0"] == noise(0, 500)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_flip_of_any_byte_or_a_cut_at_any_gives_the_right_data_or_an_error(tmp_path, key):
    files = {"a": b"words " * 50, "d/b": noise(0, 40), "empty": b""}
    location = make_pack(tmp_path / "p.pak", files, key)
    stored, errors = location.read_bytes(), 0
    tracemalloc.start()
    for at in range(len(stored)):
        for damaged in (stored[:at] + bytes([stored[at] ^ 0x5A]) + stored[at + 1 :], stored[:at]):
            location.write_bytes(damaged)
            try:
                assert contents_of(location, key) == files
            except streamer.CorruptDataError:
                errors += 1
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert errors > len(stored) and peak_bytes < 20e6


def test_an_entry_that_expands_past_its_stated_size_is_refused(tmp_path):
    with writer.replacing(tmp_path / "p.pak", None) as changes:
        changes.write_packed("bomb", Packed(b"x" * 16, 50_000, [zstandard.compress(bytes(2**28))]))
    with pytest.raises(streamer.CorruptDataError, match="does not hold the 50,000 bytes"):
        contents_of(tmp_path / "p.pak")


@pytest.mark.parametrize(("offset", "stored_bytes"), [(2**40, 0), (1030, 900), (2**64 - 9, 99), (9, 9)])
def test_a_writer_refuses_an_impossible_index(original, offset, stored_bytes):
    with writer.opened(original / "p.pak", None) as changes:
        changes._add(Record("forged", offset, stored_bytes, content_id=b"x" * 16))
        changes.commit()
    with pytest.raises(streamer.CorruptDataError, match="impossible"):
        compact(original)
    with Pack.open(original / "p.pak") as pack:
        assert pack.read("0") == noise(0, 500)


def test_patching_under_a_reader_works_as_on_windows(original, like_windows):
    with Pack.open(original / "p.pak") as pack:
        patch(original)
        compact(original)
        assert pack.read("0") == noise(20)


@pytest.mark.parametrize("size_bytes", [100, 9000], ids=["smaller", "larger"])
def test_a_pack_that_cannot_be_renamed_over_is_wholly_old_or_wholly_new(tmp_path, original, monkeypatch, size_bytes):
    files = {"0": noise(30, size_bytes), "a/empty": b"", "a/b": noise(31, 50)}

    def rebuild(folder):
        with writer.replacing(folder / "p.pak", None) as changes:
            for name, data in files.items():
                changes.write(name, data)

    def refuse(system, source, target):
        raise PermissionError("the file is being used by another process")

    monkeypatch.setattr(disk.System, "replace", refuse)
    monkeypatch.setattr(disk, "_UNCLAIMED_S", 0)
    trial = trial_of(rebuild, tmp_path, original)
    assert trial.new == files
    trial.fail_each_call()
    trial.cut_power_at_each_call(cuts=4)
