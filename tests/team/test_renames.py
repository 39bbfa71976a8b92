"""Git guesses that a file was renamed from its bytes. A field is known by its name."""

import numpy as np
import pytest

import streamer
from tests import worlds
from tests.team.conftest import PLACE

HILL = np.random.default_rng(0).random((64, 64), "f4")


def move_hill(member, source, target):
    """Between fields FX,9. Nothing else is in them, so git sees one file go and one like it come."""
    with streamer.edit(member.world) as editor:
        for bx, bz in np.ndindex(16, 16):
            editor.delete_block("height", source * 64 + bx, 9 * 64 + bz)
        editor.write_samples("height", target * 256, 9 * 256, HILL)


def hills(member):
    with streamer.open_map(member.world) as world:
        return [fx for fx in range(3) if np.array_equal(world.read_samples("height", fx * 256, 9 * 256, 64, 64), HILL)]


@pytest.fixture
def mover(hub, designer):
    """Has moved a hill from field 0,9 to 1,9 and committed. The designer still has it in 0,9."""
    move_hill(designer, 0, 0)
    designer.commit(push=True)
    mover = hub.clone("mover")
    move_hill(mover, 0, 1)
    mover.commit()
    assert mover.git("show", "--name-status", "--format=").startswith("R")
    return mover


def test_plain_git_merges_two_new_fields_that_resemble_a_removed_one(mover, designer):
    move_hill(designer, 0, 2)
    designer.commit(push=True)
    mover.field("setup")
    for how in ("--no-rebase", "--rebase"):
        mover.git("pull", "--no-edit", how)
        assert hills(mover) == [1, 2]
        mover.git("reset", "--hard", "ORIG_HEAD")


def test_a_field_that_git_takes_for_renamed_is_merged_under_its_own_name(mover, designer):
    designer.paint(2, (40, 600))
    designer.commit(push=True)
    mover.git("pull", fails=True)
    mover.field("resolve", "1,9", "--keep", "ours")
    assert (hills(mover), mover.heights((40, 600)), mover.git("ls-files", "--unmerged")) == ([1], [2], "")
    mover.git("reset", "--hard")
    mover.field("checkout", "0,9")
    assert (hills(mover), mover.heights((40, 600))) == ([1], [2])


def test_a_checkout_follows_other_renames_and_no_attribute_drops_a_side(artist, designer):
    designer.paint(2, (0, 0))
    designer.git("mv", "notes.txt", "readme.txt")
    designer.commit(push=True)
    artist.field("setup")
    artist.configure('[merge "mine"]\ndriver = true\n')
    worlds.write_files(artist.root, {".git/info/attributes": b"*.field merge=mine\n", "notes.txt": b"second\n"})
    artist.paint(3, (1, 0))
    artist.commit()
    artist.field("checkout", "0,0")
    assert (artist.heights((0, 0), (1, 0)), (artist.root / "readme.txt").read_text()) == ([2, 3], "second\n")


def test_a_checkin_follows_a_world_that_was_moved(hub, artist, designer):
    artist.field("checkout", "0,0", "7,7")
    artist.paint(3, (1, 0), (450, 450))
    designer.git("mv", PLACE, "isle")
    designer.commit(push=True)
    artist.field("checkin", "-m", "Hill")
    assert hub.heights((0, 0), (1, 0), (450, 450), place="isle") == [1, 3, 3]
    assert PLACE not in hub.git("ls-tree", "-r", "main")


def test_branches_that_have_merged_each_other_merge_again(artist, designer):
    for member, value in ((designer, 2), (artist, 3)):
        member.paint(value, (value - 2, 0))
        member.commit(push=member is designer)
    artist.git("push", "origin", "HEAD:other")
    designer.git("config", "branch.main.merge", "refs/heads/other")
    for member in (artist, designer):
        member.field("checkout", "5,5" if member is artist else "6,6")
    designer.paint(4, (0, 0), (1, 0))
    designer.commit()
    designer.git("push", "origin", "HEAD:main")
    artist.paint(5, (2, 0))
    artist.commit()
    artist.field("checkout", "0,0")
    assert artist.heights((0, 0), (1, 0), (2, 0)) == [4, 4, 5]
