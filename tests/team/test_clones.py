"""Clones whose files and settings are not git's defaults."""

import os
import shutil
import subprocess

import pytest

import streamer
from streamer.tools.team.git import Git
from tests import worlds
from tests.team.conftest import CHANNELS, PLACE, Member

HOME = f"{PLACE}/fields/0_0.field"
FAR = f"{PLACE}/fields/-1_-2.field"
LEAVING_OUT = {
    "patterns": ["sparse-checkout", "set", "--no-cone", "/*", "!*.field", "!.streamer-exclusive"],
    "sparse index": ["sparse-checkout", "set", "--cone", "--sparse-index", f"{PLACE}/scenes"],
    "skip-worktree": ["update-index", "--skip-worktree", HOME, FAR],
}


def leave_fields_out(member, how="patterns"):
    member.git(*LEAVING_OUT[how])
    shutil.rmtree(member.world / "fields", ignore_errors=True)


@pytest.mark.parametrize("how", LEAVING_OUT)
def test_a_field_that_git_leaves_out_is_never_taken_for_deleted(hub, artist, designer, how):
    designer.paint(2, (0, 0), (-1, -65), (450, 450))
    designer.commit(push=True)
    leave_fields_out(artist, how)
    artist.paint(3, (5, 5))  # On what looks like empty ground.
    assert "missing are back" in artist.field("checkout", "0,0")
    assert artist.heights((0, 0), (1, 0), (5, 5)) == [2, 1, 3]
    if how != "skip-worktree":
        assert os.listdir(artist.world / "fields") == ["0_0.field"]
    artist.field("checkout", "-1,-2")
    assert artist.heights((-1, -65)) == [2]
    artist.git("update-index", "--skip-worktree", FAR)
    (artist.root / FAR).unlink()
    artist.field("checkin", "-m", "Hill")
    assert hub.heights((0, 0), (1, 0), (5, 5), (-1, -65), (450, 450)) == [2, 1, 3, 2, 2]
    assert artist.git("status", "--porcelain") == ""


def test_blocks_missing_outside_the_sparse_patterns_are_deleted_only_on_the_users_word(hub, artist):
    artist.field("setup", "--exclusive")
    artist.commit(push=True)
    artist.field("checkout", "0,0")
    leave_fields_out(artist)
    artist.paint(3, (5, 5))
    assert "puts them back" in artist.field("checkin", "-m", "Hill", fails=True)
    artist.field("checkout", "0,0")
    artist.paint(None, (1, 0))
    artist.git("sparse-checkout", "add", f"/{HOME}")
    artist.field("checkin", "-m", "Hill")
    assert hub.git("show", "--name-status", "--format=") == f"M\t{HOME}\n"
    assert hub.heights((0, 0), (1, 0), (5, 5)) == [1, None, 3]


def test_a_clone_that_git_did_not_check_out_is_refused(hub):
    artist = hub.clone("artist", "--no-checkout")
    artist.git("checkout", "HEAD", "--", f"{PLACE}/world.json")
    assert "did not check out all" in artist.field("checkout", "0,0", fails=True)
    assert hub.locked() == []


def test_changes_that_git_overlooks_are_seen_and_kept(hub, designer):
    artist = hub.clone("artist", "-c", "core.ignoreStat=true")
    worlds.write_files(artist.root, {".git/info/exclude": b"*.field\n*.png\n", "sky.png": b"mine"})
    artist.paint(3, (1, 0), (450, 450))
    artist.paint(None, (-1, -65))
    assert artist.git("status", "--porcelain") == ""
    status = artist.field("status")
    assert all(block in status for block in ("(1, 0)", "(450, 450)", "(-1, -65)"))
    designer.paint(2, (0, 0), (451, 450))
    (designer.root / "sky.png").write_text("theirs")
    designer.commit(push=True)
    assert "sky.png" in artist.field("checkout", "0,0", fails=True)
    (artist.root / "sky.png").rename(artist.root / "my sky.png")
    artist.field("checkout", "0,0", "7,7", "-1,-2")
    artist.field("checkin", "-m", "Hill")
    assert hub.heights((0, 0), (1, 0), (450, 450), (451, 450), (-1, -65)) == [2, 3, 3, 2, None]


def test_setup_has_git_add_fields_that_a_rule_would_ignore(artist):
    (artist.root / ".gitignore").write_text("fields/\n")
    artist.field("setup")
    artist.paint(3, (450, 450))
    assert "7_7.field" in artist.git("status", "--porcelain")
    (artist.root / ".gitignore").write_text("maps/\n")
    assert "git ignores" in artist.field("setup")


def test_a_staged_version_of_a_field_survives_an_update(artist, designer):
    designer.paint(2, (0, 0))
    designer.commit(push=True)
    artist.paint(3, (1, 0))
    artist.git("add", "--all")
    artist.paint(4, (1, 0))
    artist.field("checkout", "0,0")
    assert artist.heights((0, 0), (1, 0)) == [2, 4]
    artist.git("restore", ".")
    assert artist.heights((0, 0), (1, 0)) == [2, 3]


def test_a_shallow_and_partial_clone_fetches_what_a_merge_needs_and_no_more(hub, designer):
    hub.git("config", "uploadpack.allowFilter", "true")
    artist = hub.clone("artist", "--no-local", "--depth=1", "--filter=blob:none", "--sparse")
    artist.git("sparse-checkout", "set", "--no-cone", "/*", f"!/{FAR}")
    artist.paint(3, (1, 0))
    artist.commit()
    for value in (5, 2):
        designer.paint(value, (0, 0))
        designer.commit(push=True)
    artist.git("fetch", "--depth=1")  # The two branches now seem to have nothing in common.
    artist.field("checkout", "0,0")
    artist.field("checkin", "-m", "Hill")
    assert hub.heights((0, 0), (1, 0), (-1, -65)) == [2, 3, 1]
    missing = artist.git("rev-list", "--objects", "--missing=print", "HEAD")
    assert f"?{hub.git('rev-parse', f'main:{FAR}')}" in missing


def test_a_linked_worktree_with_odd_names_and_settings_checks_in(hub, artist, command, monkeypatch):
    place = "-[é] #!%P 'x' $y" if os.name == "nt" else ':(top)-[é]* "%P"\n$y'
    artist.configure(
        "[core]\nautocrlf = true\nsafecrlf = true\n[i18n]\ncommitEncoding = latin1\n"
        "[push]\nrecurseSubmodules = only\ndefault = nothing\n[status]\nshowUntrackedFiles = no\n"
    )
    artist.git("worktree", "add", "--track", "-b", "side", linked := artist.root.with_name("linked"), "origin/main")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    other = Member(linked, command, place)
    streamer.create(other.world, CHANNELS).close()
    other.field("checkout", "0,0")
    assert hub.locked() == ["0_0"]
    other.paint(3, (1, 0))
    other.field("checkin", "-m", "Café")
    assert (hub.locked(), hub.git("log", "-1", "--format=%s")) == ([], "Café\n")
    assert hub.heights((1, 0), place=place) == [3]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_fields_that_were_in_lfs_leave_it_whole(empty_hub):
    hub, founder = empty_hub, empty_hub.clone("founder")
    founder.git("lfs", "install", "--local")
    (founder.root / ".gitattributes").write_text("*.field filter=lfs merge=lfs diff=lfs -text\n")
    streamer.create(founder.world, CHANNELS).close()
    founder.paint(1, (0, 0), (-1, -65))
    founder.commit(push=True)
    artist = hub.clone("artist")
    assert (artist.root / HOME).read_bytes().startswith(b"version ")
    artist.git("lfs", "install", "--local", "--skip-smudge")
    founder.paint(2, (1, 0))
    founder.commit(push=True)
    artist.field("checkout", "0,0")
    artist.paint(3, (2, 0))
    artist.field("checkin", "-m", "Hill")
    assert artist.git("status", "--porcelain") == ""
    assert hub.heights((0, 0), (1, 0), (2, 0), (-1, -65)) == [1, 2, 3, 1]


def test_a_file_that_git_will_not_store_is_not_passed_over(artist, command):
    other = Member(artist.root, command, "git~1")
    streamer.create(other.world, CHANNELS).close()
    other.field("checkout", "0,0")
    other.paint(3, (1, 0))
    assert "cannot store git~1/" in other.field("checkin", "-m", "Hill", fails=True)


@pytest.fixture
def short_commands(monkeypatch):
    """Windows starts no program whose command line is longer."""
    run = subprocess.run

    def limited(arguments, **options):
        if len(subprocess.list2cmdline(arguments)) >= 32_767:
            raise FileNotFoundError(206, "The filename or extension is too long")
        return run(arguments, **options)

    monkeypatch.setattr(subprocess, "run", limited)


MANY = [f"{fx},{fz}" for fx in range(-1_000_000, -999_980) for fz in range(1_000_000, 1_000_013)]


def test_more_fields_than_a_command_line_can_name_are_checked_out_and_in(hub, artist, short_commands):
    artist.field("checkout", *MANY, "0,0")
    assert len(hub.locked()) == len(MANY) + 1
    artist.paint(3, (1, 0))
    hub.hook("pre-receive", "cat >> pushes; echo >> pushes")
    artist.field("checkin", "-m", "Hill")
    first, second, _ = (hub.folder / "pushes").read_text().split("\n\n")
    assert "refs/heads/main" in first and "/0_0\n" in f"{first}\n" and "refs/heads" not in second
    assert (hub.locked(), hub.heights((1, 0))) == ([], [3])


def test_losing_the_last_of_many_locks_gives_back_the_others(hub, artist, designer, short_commands, monkeypatch):
    talk, pushes = Git.talk, []

    def overtaken(self, action, *arguments):
        pushes.extend([self] * (action == "push"))
        if action == "push" and len(pushes) == 2:
            designer.field("checkout", "0,0")
        return talk(self, action, *arguments)

    monkeypatch.setattr(Git, "talk", overtaken)
    assert designer.email in artist.field("checkout", *MANY, "0,0", fails=True)
    assert hub.locked() == ["0_0"]
