"""Merging by block: against a plain model, and through git's drivers."""

import os
import random
import shutil

import msgspec
import numpy as np
import pytest

import streamer
from streamer.formats import field
from streamer.tools.team import drivers, merging, versions
from tests import worlds
from tests.team.conftest import CHANNELS, PLACE

PATH = "fields/-1_0.field"
ADDRESSES = [(name, bx, bz) for name in ("height", "plants") for bx in (-64, -2, -1) for bz in (0, 1)]


def block(name, value):
    """Zeros and no records are stored like absent blocks, and NaN is not equal to itself."""
    if name == "height":
        return np.full((4, 4), [0, np.nan, 2][value], "f4")
    return np.array([(1, 2, value)] * value, worlds.PLANT)


def edited(folder, start, edits):
    streamer.create(folder, CHANNELS).close()
    worlds.write_files(folder, {PATH: start} if start else {})
    with streamer.edit(folder) as editor:
        for (name, bx, bz), value in edits.items():
            if value is None:
                editor.delete_block(name, bx, bz)
            else:
                editor.write_block(name, bx, bz, block(name, value))
    return (folder / PATH).read_bytes() if (folder / PATH).exists() else b""


@pytest.mark.parametrize("seed", range(16))
def test_a_merge_agrees_with_one_of_dictionaries(seed, tmp_path):
    rng = random.Random(seed)
    old, ours, theirs = (
        {address: rng.choice([None, 0, 1, 2]) for address in rng.sample(ADDRESSES, count)}
        for count in (seed % 4 * 4, 6, 6)
    )
    base = edited(tmp_path / "base", b"", old)
    merged = merging.merge_field(PATH, base, edited(tmp_path / "a", base, ours), edited(tmp_path / "b", base, theirs))

    ours, theirs = ({key: value for key, value in side.items() if value != old.get(key)} for side in (ours, theirs))
    conflicts = sorted(key for key in ours if theirs.get(key, ours[key]) != ours[key])
    assert [(each.channel, each.bx, each.bz) for each in merged.conflicts] == conflicts
    edited(tmp_path / "merged", merged.data, {})
    with streamer.open_map(tmp_path / "merged") as world:
        for address in ADDRESSES:
            found, value = world.read_block(*address), (old | theirs | ours).get(address)
            assert found is None if value is None else found.tobytes() == block(address[0], value).tobytes()


def test_a_field_emptied_by_both_sides_is_still_readable(tmp_path):
    one, other = ADDRESSES[:2]
    base = edited(tmp_path / "base", b"", {one: 2, other: 2})
    sides = [edited(tmp_path / name, base, {gone: None}) for name, gone in (("a", one), ("b", other))]
    assert all(sides)
    assert drivers.merge(PATH, *(tmp_path / name / PATH for name in ("base", "a", "b"))) == []
    with streamer.open_map(tmp_path / "a") as world:
        assert world.extent("height") is None


def test_one_channel_stored_two_ways_is_a_conflict(tmp_path):
    for number, dtype in enumerate(("i4", "f4")):
        with streamer.create(tmp_path / dtype, [streamer.Raster("height", dtype)]) as editor:
            editor.write_block("height", -1, number, np.ones((4, 4), int))
    with pytest.raises(merging.ConflictError, match='channel "height"'):
        merging.merge_file(PATH, b"", (tmp_path / "i4" / PATH).read_bytes(), (tmp_path / "f4" / PATH).read_bytes())


def test_git_merges_by_block_and_a_conflict_loses_neither_side(artist, designer, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(shutil.which("git")))
    artist.field("setup")
    worlds.write_files(artist.root, {"streamer/__init__.py": b"raise SystemExit('the game has its own')"})
    for member, value in ((designer, 2), (artist, 3)):
        member.paint(value, (0, 0), (value - 1, 0), (320 + value, 320))
        member.commit(push=member is designer)
    output = artist.git("pull", fails=True)
    assert [line for line in output.splitlines() if "both sides changed" in line] == [
        f'{PLACE}/fields/0_0.field: both sides changed "height" block (0, 0)'
    ]
    assert artist.heights((0, 0), (1, 0), (2, 0), (322, 320), (323, 320)) == [3, 2, 3, 2, 3]
    assert "merge is under way" in artist.field("checkin", "-m", "Too soon", fails=True)
    artist.field("resolve", "0,0", "--keep", "theirs")
    artist.git("commit", "--no-edit")
    assert artist.heights((0, 0), (1, 0), (2, 0)) == [2, 2, 3]
    assert artist.git("status", "--porcelain") == ""


def test_without_setup_git_reports_a_conflict_that_resolve_merges(artist, designer):
    for member, value in ((designer, 2), (artist, 3)):
        member.paint(value, (value - 1, 0))
        member.commit(push=member is designer)
    assert "binary" in artist.git("pull", fails=True)
    assert artist.heights((1, 0), (2, 0)) == [1, 3]
    artist.field("resolve", "0,0", "--keep", "ours")
    assert artist.heights((1, 0), (2, 0)) == [2, 3]


def test_git_lists_the_changed_blocks(artist):
    artist.field("setup")
    artist.paint(5, (1, 0), (9, 9))
    artist.paint(None, (2, 0))
    assert artist.git("diff").splitlines() == [
        f"{PLACE}/fields/0_0.field: 3 blocks differ",
        '  changed "height" block (1, 0)',
        '  deleted "height" block (2, 0)',
        '  added "height" block (9, 9)',
    ]
    artist.git("restore", ".")
    artist.paint(5, (-321, 320))
    artist.commit()
    assert '+"height" block (-321, 320)' in artist.git("show")


def test_a_diff_survives_removal_and_damage(artist):
    location = artist.world / "fields/0_0.field"
    arguments = ["fields/0_0.field", str(location), ".", ".", "/dev/null", ".", "."]
    assert '  deleted "height" block (2, 0)' in drivers.diff(arguments)
    worlds.flip(location, 20)
    assert "damaged" in "".join(drivers.diff(arguments))
    assert "damaged" in "".join(drivers.listing(location))


def test_a_field_that_names_clusters_past_its_end_is_not_merged(tmp_path):
    ours, theirs = (edited(tmp_path / name, b"", {address: 2}) for name, address in zip("ab", ADDRESSES, strict=False))
    header = field.decode_header(ours[: field.HEADER_BYTES], (-1, 0), PATH)
    index = versions.Version((-1, 0), ours, PATH).layers
    ((number, extent),) = index["height"].chunks.items()
    index["height"].chunks[number] = msgspec.structs.replace(extent, runs=((10**4, 1),))
    forged = field.rewrite((-1, 0), header, index, {}).applied_to(ours)[:5000]
    with pytest.raises(streamer.CorruptDataError, match=r"\(ours\) is damaged: the file ends too early"):
        merging.merge_field(PATH, b"", forged, theirs)
