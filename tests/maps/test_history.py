"""Undo and redo give back exactly what was there, and never at the cost of someone else's change."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamer
from streamer import CorruptDataError, InvalidInputError, Raster, Records
from streamer.maps import checkouts, history
from tests import crashes, power, worlds

PLACES = [(-65, 0), (-1, -1), (0, 0), (1, 0), (0, 1), (64, 0)]
PADDED = np.dtype([("kind", "u1"), ("x", ">f4")], align=True)


@pytest.fixture
def editor(tmp_path):
    with streamer.create(tmp_path / "w", [Records("b", "u1"), Raster("h", "f4")]) as editor:
        yield editor


@pytest.fixture
def steps(tmp_path):
    return tmp_path / "w" / ".streamer" / "history"


def put(editor, data, bx=0, label=""):
    editor.write_block("b", bx, 0, data)
    editor.commit(label)


def get(opened, bx=0):
    block = opened.read_block("b", bx, 0)
    return None if block is None else block.tobytes()


def undo_all(editor):
    """What block (0, 0) holds after each undo."""
    return [get(editor) for _ in iter(editor.undo, False)]


def pull(folder, change):
    """Makes a change in a copy of the world, and brings its files over as git would."""
    ignore = shutil.ignore_patterns(".streamer")
    with streamer.edit(theirs := shutil.copytree(folder, folder.with_name("theirs"), ignore=ignore)) as other:
        change(other)
    shutil.copytree(theirs, folder, ignore=ignore, dirs_exist_ok=True)
    shutil.rmtree(theirs)


def size_of(folder):
    return sum(map(len, worlds.files_in(folder).values()))


@pytest.mark.parametrize("chunk_blocks", [1, 2, 8, 64])
def test_random_edits_undos_and_restarts_agree_with_a_plain_model(tmp_path, chunk_blocks):
    def plain(block):
        return block.tolist() if block.dtype.names else block.tobytes()

    def some_block(channel):
        if isinstance(channel, Raster):
            return np.array(rng.choices([0.0, -0.0, np.nan], k=2), "f4").reshape(1, 1, 2)
        return np.array([(rng.randrange(2), 1.5)] * rng.randrange(3), PADDED)

    def edit():
        for _ in range(rng.randrange(4)):
            name, place = rng.choice(list(state)), rng.choice(PLACES)
            if rng.random() < 0.7:
                editor.write_block(name, *place, block := some_block(editor.channels[name]))
                state[name][place] = plain(block)
            else:
                editor.delete_block(name, *place)
                state[name].pop(place, None)

    rng, settings = random.Random(chunk_blocks), {"chunk_blocks": chunk_blocks}
    channels = [Raster("r", "f4", samples=1, bands=2, fill=np.nan, **settings), Records("p", PADDED, **settings)]
    states, cursor = [{"r": {}, "p": {}}], 0
    with power.fragile(tmp_path):  # It skips the real syncs, which are slow.
        editor = streamer.create(tmp_path, channels)
        for turn in range(70):
            state, action = {name: dict(blocks) for name, blocks in states[cursor].items()}, rng.random()
            if action < 0.45:
                if action < 0.04:
                    editor.add_channel(Records(f"new {turn}", PADDED))
                    state[f"new {turn}"] = {}
                edit()
                editor.commit()
                if state != states[cursor]:
                    states[cursor + 1 :], cursor = [state], cursor + 1
            elif action < 0.7:
                assert editor.undo() is (cursor > 0)
                cursor = max(cursor - 1, 0)
            elif action < 0.9:
                assert editor.redo() is (cursor < len(states) - 1)
                cursor = min(cursor + 1, len(states) - 1)
            else:
                edit()
                editor.rollback()
                editor.close()
                editor = streamer.edit(tmp_path)
            read = {name: {at: editor.read_block(name, *at) for at in PLACES} for name in editor.channels}
            found = {name: {at: plain(b) for at, b in blocks.items() if b is not None} for name, blocks in read.items()}
            assert found == states[cursor]
        editor.close()


def test_undoing_a_new_channel_leaves_the_files_as_they_were(editor, tmp_path):
    before = (manifest := tmp_path / "w" / "world.json").read_text().replace("  ", "\t")
    manifest.write_text(before)
    editor.add_channel(Raster("new", "u1"))
    editor.write_samples("new", -3, -3, np.ones((9, 9)))
    editor.commit()
    assert editor.undo() and not editor.undo()
    assert manifest.read_text() == before and not any((tmp_path / "w" / "fields").iterdir())
    assert editor.redo() and editor.read_samples("new", -4, 0, 2, 1).tolist() == [[0, 1]]


def test_a_commit_that_changes_nothing_is_no_step_and_keeps_redo(editor):
    put(editor, b"1")
    put(editor, b"2")
    editor.undo()
    put(editor, b"1")
    assert editor.redo() and undo_all(editor) == [b"1", None]


def test_uncommitted_changes_are_not_lost_to_undo_or_redo(editor):
    put(editor, b"1")
    editor.write_block("b", 0, 0, b"2")
    for call in (editor.undo, editor.redo):
        with pytest.raises(InvalidInputError, match="uncommitted"):
            call()
    assert get(editor) == b"2"


def test_a_step_holds_only_the_blocks_that_differ(editor, steps):
    noise = np.random.default_rng(0).random((128, 128), "f4")
    editor.write_samples("h", 0, 0, noise)
    put(editor, noise.tobytes())
    before = size_of(steps)
    noise[5, 5] = 0
    editor.write_samples("h", 0, 0, noise)
    put(editor, b"beside a large block", bx=1)
    assert size_of(steps) - before < 1000


@pytest.mark.parametrize("verb", ["undo", "redo"])
def test_a_change_from_elsewhere_stops_only_the_steps_that_would_lose_it(editor, tmp_path, verb):
    put(editor, b"1", bx=-3)
    editor.write_block("b", 100, 0, b"in another field")
    put(editor, b"2", bx=-3, label="plant")
    pull(tmp_path / "w", lambda other: put(other, b"a neighbour", bx=-4))
    assert editor.undo() and (verb == "redo" or editor.redo()) and get(editor, -4) == b"a neighbour"
    pull(tmp_path / "w", lambda other: put(other, b"3", bx=-3))
    before = worlds.files_in(tmp_path / "w" / "fields")
    with pytest.raises(InvalidInputError, match=rf'cannot {verb} "plant": block \(-3, 0\) of "b" in fields/-1_0'):
        getattr(editor, verb)()
    assert worlds.files_in(tmp_path / "w" / "fields") == before


def test_undoing_a_new_channel_keeps_what_others_did(editor, tmp_path):
    editor.add_channel(Records("ours", "u1"))
    editor.commit()
    pull(tmp_path / "w", lambda other: other.add_channel(Records("theirs", "u1")))
    assert editor.undo() and list(editor.channels) == ["b", "h", "theirs"] and editor.redo()
    pull(tmp_path / "w", lambda other: other.write_block("ours", 70, -2, b"theirs"))
    with pytest.raises(InvalidInputError, match=r'block \(70, -2\) of "ours"'):
        editor.undo()


def test_a_step_is_not_replayed_into_a_channel_that_was_redefined(editor, tmp_path):
    put(editor, b"1234")
    editor.undo()
    world = json.loads((tmp_path / "w" / "world.json").read_text())
    world["channels"][0]["dtype"] = "<u4"
    worlds.write_files(tmp_path / "w", {"world.json": world})
    with pytest.raises(InvalidInputError, match='cannot redo: channel "b"'):
        editor.redo()


def test_nothing_is_written_to_a_field_that_is_not_checked_out(editor, tmp_path, monkeypatch):
    def refuse(folder, fields):
        raise streamer.LockedError(f"{folder.name} {list(fields)}")

    put(editor, b"1")
    put(editor, b"2")
    editor.undo()
    with monkeypatch.context() as patch:
        patch.setattr(checkouts, "require_checked_out", refuse)
        for call in (editor.undo, editor.redo, lambda: put(editor, b"3")):
            with pytest.raises(streamer.LockedError, match=r"w \[\(0, 0\)\]"):
                call()
    editor.commit()
    assert get(editor) == b"3" and undo_all(editor) == [b"1", None]


def test_the_oldest_steps_go_first_and_undone_ones_give_their_room_back(editor, steps, monkeypatch):
    monkeypatch.setattr(history, "LIMIT_BYTES", 35_000)
    values = [random.Random(seed).randbytes(5000) for seed in range(8)]  # A step holds two.
    for value in values[:6]:
        put(editor, value)
        assert size_of(steps) < 35_000
    assert editor.undo() and editor.undo()
    put(editor, values[6])
    assert len(list(steps.glob("*.step"))) == 2
    put(editor, values[7])
    assert undo_all(editor) == [values[6], values[3], values[2]]


def test_nothing_is_undone_from_under_a_step_that_was_too_large(editor, steps, monkeypatch):
    monkeypatch.setattr(history, "LIMIT_BYTES", 35_000)
    put(editor, b"1")
    put(editor, random.Random(0).randbytes(40_000), bx=99)
    assert not editor.undo() and size_of(steps) < 200
    put(editor, b"2")
    assert undo_all(editor) == [b"1"]


def test_nothing_is_undone_from_under_a_repair(editor, tmp_path):
    editor.write_samples("h", 0, 0, np.ones((32, 32)))
    editor.commit()
    put(editor, b"1", bx=99)
    worlds.flip(tmp_path / "w" / "fields" / "0_0.field", 130)
    editor.write_samples("h", 0, 0, np.zeros((32, 32)))
    editor.commit()
    assert not editor.undo() and get(editor, 99) == b"1"


@pytest.mark.parametrize("name", ["head", "1.step"])
@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda at: worlds.flip(at, 20), lambda at: shutil.copy(at.with_name("0.step"), at)],
    ids=["removed", "flipped", "swapped"],
)
def test_a_damaged_history_says_so_and_editing_goes_on(editor, steps, name, damage):
    put(editor, b"1")
    put(editor, b"2")
    damage(steps / name)
    with pytest.raises(CorruptDataError, match=rf"{name}.*undo history.*map is unharmed"):
        editor.undo()
    put(editor, b"3")
    assert editor.undo() and get(editor) == b"2"


def observe(opened):
    return list(opened.channels), get(opened), get(opened, 64)


@pytest.mark.parametrize("verb", ["commit", "undo", "redo"])
def test_map_and_history_agree_after_any_failure_or_power_cut(tmp_path, verb):
    def change(folder):
        with streamer.edit(folder) as editor:
            put(editor, b"a branch") if verb == "commit" else getattr(editor, verb)()

    def look(folder):
        with streamer.open_map(folder) as opened:
            return observe(opened)

    def reopen(folder):
        """The steps on either side are the right ones for whichever state the map is in."""
        with streamer.edit(folder) as editor:
            here = observe(editor)
            line = states if here in states else [*states[:2], here]
            place = line.index(here)
            for go, back, to in ((editor.undo, editor.redo, place - 1), (editor.redo, editor.undo, place + 1)):
                assert go() == (0 <= to < len(line))
                if 0 <= to < len(line):
                    assert observe(editor) == line[to] and back()

    with streamer.create(folder := tmp_path / "original", [Records("b", "u1")]) as editor:
        editor.write_block("b", 9, 9, random.Random(0).randbytes(4000))  # Enough that nothing is tidied.
        states = [observe(editor)]
        for value in (b"1", b"2"):
            editor.write_block("b", 64, 0, value)
            put(editor, value)
            states.append(observe(editor))
        editor.undo()
    trial = crashes.Trial(tmp_path, folder, change, look, reopen)
    assert trial.old != trial.new
    trial.fail_each_call()
    trial.cut_power_at_each_call()


PACER = """
import sys, streamer
with streamer.edit(sys.argv[1]) as editor:
    while True:
        count = editor.read_block("b", 0, 0)[0] + 1
        for bx in (0, 64):
            editor.write_block("b", bx, 0, [count])
        for call in (editor.commit, editor.undo, editor.redo, editor.undo, editor.redo):
            print(flush=True)
            call()
"""


def test_map_and_history_agree_after_the_editor_is_killed(tmp_path):
    with streamer.create(tmp_path, [Records("b", "u1")]) as editor:
        for bx in (0, 64):
            editor.write_block("b", bx, 0, [0])
    for calls in (6, 7, 8):
        with subprocess.Popen([sys.executable, "-c", PACER, tmp_path], stdout=subprocess.PIPE) as pacer:
            try:
                assert all(pacer.stdout.readline() for _ in range(calls))
                while not (tmp_path / "world.journal").exists():
                    assert pacer.poll() is None
            finally:
                pacer.kill()
        with streamer.edit(tmp_path) as editor:
            (count,) = get(editor)
            assert get(editor, 64) == get(editor)
            assert undo_all(editor) == [*[bytes([each]) for each in reversed(range(count))], None]
            assert all(editor.redo() for _ in range(count + 1))


def test_a_history_written_by_an_earlier_release_recovers_and_replays(tmp_path):
    """It is never regenerated. Its editor crashed at the end of a commit, with one step undone."""
    folder = shutil.copytree(Path(__file__).parents[1] / "golden" / "history-1-mid-commit", tmp_path / "w")
    (folder / "private").rename(folder / ".streamer")  # Under its own name, tools leave it out.
    with streamer.edit(folder) as editor:
        assert observe(editor) == (["b"], b"first", None)
        assert editor.redo() and not editor.redo()
        assert observe(editor) == (["b", "h"], b"second", b"")
        assert np.array_equal(editor.read_samples("h", -4, 0, 8, 4), worlds.heights(-4, 0, 8, 4))
        assert undo_all(editor) == [b"first", None] and list(editor.channels) == ["b"]
