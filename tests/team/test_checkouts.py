"""The commands, with real git and a bare remote."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamer
from streamer.files.storage import disk
from streamer.formats import field, journal
from streamer.maps import commits
from streamer.maps.checkouts import require_checked_out
from streamer.tools.team import clone, workflow
from streamer.tools.team.git import Git
from tests import worlds
from tests.team.conftest import CHANNELS, PLACE, Member, git


@pytest.fixture
def before_push(monkeypatch):
    """Runs something once, just before the next push leaves."""
    talk, waiting = Git.talk, []

    def gated(self, action, *arguments):
        if action == "push" and waiting:
            waiting.pop()()
        return talk(self, action, *arguments)

    monkeypatch.setattr(Git, "talk", gated)
    return waiting.append


def test_a_field_passes_from_one_holder_to_the_next(hub, artist, designer, command):
    artist.field("checkout", "-1,-2", "7,7")
    artist.field("checkout", "-1,-2")
    artist.paint(5, (-1, -65), (450, 450))
    assert artist.email in command("field", "checkout", f"designer/{PLACE}/.", "0,0", "-01,-2", fails=True)
    assert hub.locked() == ["-1_-2", "7_7"]
    assert artist.email in designer.field("status")
    assert '1 block: "height" (-1, -65)' in artist.field("status")

    message = "--amend $(touch pwned) `id` 'é'"
    artist.field("checkin", "-m", message)
    assert (hub.locked(), artist.git("status", "--porcelain")) == ([], "")
    assert hub.git("log", "-1", "--format=%s").strip() == message
    designer.field("checkout", "7,7")
    assert designer.heights((-1, -65), (450, 450)) == [5, 5]
    assert designer.git("status", "--porcelain") == ""


def test_of_two_racing_checkouts_one_gets_all_and_the_other_nothing(hub, artist, designer, monkeypatch):
    gate, talk, arrived = threading.Barrier(2), Git.talk, set()

    def together(self, action, *arguments):
        if action == "push" and self not in arrived:
            arrived.add(self)
            gate.wait(30)
        return talk(self, action, *arguments)

    def check_out(member, cells):
        with workflow.opened(member.world, pytest.fail) as team:
            team.check_out(cells)

    monkeypatch.setattr(Git, "talk", together)
    with ThreadPoolExecutor(2) as pool:
        runs = pool.submit(check_out, artist, [(0, 0), (1, 1)]), pool.submit(check_out, designer, [(0, 0), (2, 2)])
    (refusal,) = filter(None, (run.exception() for run in runs))
    winner, other_field = (designer, "2_2") if runs[0].exception() else (artist, "1_1")
    assert isinstance(refusal, streamer.LockedError) and winner.email in str(refusal)
    assert hub.locked() == ["0_0", other_field]


def test_a_lock_belongs_to_one_world_in_one_clone(hub, artist, command):
    artist.field("checkout", "0,0")
    laptop = hub.clone("laptop")
    laptop.git("config", "user.email", artist.email)
    assert "another clone" in laptop.field("checkout", "0,0", fails=True)
    other = Member(laptop.root, command, "maps/other")
    streamer.create(other.world, CHANNELS).close()
    other.field("checkout", "0,0")
    assert hub.locked() == ["0_0", "0_0"]


def test_the_fields_of_another_world_in_the_repository_merge_too(artist, command):
    other = Member(artist.root, command, "other")
    streamer.create(other.world, CHANNELS).close()
    other.paint(2, (0, 0))
    other.commit(push=True)
    artist.git("reset", "--hard", "HEAD~")
    streamer.create(other.world, CHANNELS).close()
    other.paint(3, (1, 0))
    other.commit()
    artist.field("checkout", "0,0")
    assert other.heights((0, 0), (1, 0)) == [2, 3]


def test_checkout_carries_local_work_onto_the_latest(artist, designer):
    designer.paint(2, (0, 0))
    (designer.root / "notes.txt").write_text("second\n")
    designer.commit(push=True)
    artist.paint(3, (1, 0))
    artist.commit()
    artist.paint(4, (2, 0))
    artist.field("checkout", "0,0")
    assert artist.heights((0, 0), (1, 0), (2, 0)) == [2, 3, 4]
    assert (artist.root / "notes.txt").read_text() == "second\n"
    assert artist.git("status", "--porcelain") == f' M "{PLACE}/fields/0_0.field"\n'
    artist.field("checkin", "-m", "All of it")
    designer.git("pull")
    assert designer.heights((0, 0), (1, 0), (2, 0)) == [2, 3, 4]


def test_a_checkout_that_cannot_update_changes_nothing_and_keeps_only_older_locks(hub, artist, designer):
    artist.field("checkout", "5,5")
    designer.paint(2, (1, 0))
    (designer.root / "notes.txt").write_text("second\n")
    designer.commit(push=True)
    artist.paint(3, (1, 0))
    assert '"height" (1, 0)' in artist.field("checkout", "0,0", "5,5", fails=True)
    assert (hub.locked(), artist.heights((1, 0))) == (["5_5"], [3])
    assert (artist.root / "notes.txt").read_text() == "first\n"
    assert "warning" in artist.field("checkout", "-1,-2")


def test_checkin_takes_only_held_fields_and_lands_on_a_remote_that_keeps_moving(hub, artist, designer, before_push):
    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0), (-1, -65))
    with streamer.edit(artist.world) as editor:
        editor.add_channel(streamer.Raster("water", "u1"))
    (artist.root / "staged.txt").write_text("mine")
    artist.git("add", "staged.txt")
    designer.paint(2, (0, 0))
    with streamer.edit(designer.world) as editor:
        editor.add_channel(streamer.Raster("snow", "u1"))
    before_push(lambda: designer.commit(push=True))
    assert "-1,-2" in artist.field("checkin", "-m", "Hill")

    assert hub.git("log", "--format=%s").splitlines() == ["Hill", "By hand", "By hand"]
    assert hub.git("show", "--name-only", "--format=").splitlines() == [
        f"{PLACE}/fields/0_0.field",
        f"{PLACE}/world.json",
    ]
    assert artist.git("status", "--porcelain") == f' M "{PLACE}/fields/-1_-2.field"\nA  staged.txt\n'
    assert artist.heights((0, 0), (1, 0), (-1, -65)) == [2, 3, 3]
    with streamer.open_map(artist.world) as world:
        assert list(world.channels) == ["height", "plants", "snow", "water"]


def test_an_unrelated_file_in_the_way_does_not_stop_a_checkin(hub, artist, designer):
    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    for member in (artist, designer):
        (member.root / "notes.txt").write_text(member.email)
    designer.commit(push=True)
    assert "notes.txt" in artist.field("checkin", "-m", "Hill")
    assert (artist.root / "notes.txt").read_text() == artist.email
    assert (hub.locked(), artist.git("log", "origin/main..")) == ([], "")
    designer.git("pull")
    assert designer.heights((1, 0)) == [3]


def test_a_refused_push_keeps_the_work_and_the_locks(hub, artist):
    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    hub.hook("update", 'test "$1" != refs/heads/main || { echo closed for the release; exit 1; }')
    assert "closed for the release" in artist.field("checkin", "-m", "Hill", fails=True)
    hub.folder.rename(away := hub.folder.with_name("away"))
    assert 'remote "origin"' in artist.field("checkin", "-m", "Hill", fails=True)
    assert "(1, 0)" in artist.field("status")
    away.rename(hub.folder)
    assert (hub.locked(), artist.heights((1, 0))) == (["0_0"], [3])
    hub.hook("update", "true")
    artist.field("checkin", "-m", "Hill")
    assert hub.git("log", "--format=%s").splitlines() == ["Hill", "By hand"]


def test_a_push_whose_reply_is_lost_counts(hub, artist, monkeypatch):
    talk = Git.talk

    def deaf(self, action, *arguments):
        answer = talk(self, action, *arguments)
        if action == "push":
            raise streamer.NetworkError("the remote hung up")
        return answer

    monkeypatch.setattr(Git, "talk", deaf)
    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    artist.field("checkin", "-m", "Hill")
    assert (hub.locked(), hub.git("log", "--format=%s").splitlines()) == ([], ["Hill", "By hand"])


def test_a_lock_broken_at_the_last_moment_stops_the_checkin_and_loses_nothing(hub, artist, designer, before_push):
    def take_over():
        assert artist.email in designer.field("break", "0,0")
        designer.field("checkout", "0,0")

    artist.field("checkout", "0,0", "5,5")
    artist.paint(3, (1, 0))
    before_push(take_over)
    for _ in range(2):
        assert designer.email in artist.field("checkin", "-m", "Hill", fails=True)
    assert (hub.locked(), hub.git("log", "--format=%s")) == (["0_0", "5_5"], "By hand\n")
    designer.paint(2, (0, 0))
    designer.field("checkin", "-m", "Dale")
    artist.field("checkout", "0,0")
    assert artist.heights((0, 0), (1, 0)) == [2, 3]


def test_checkin_does_not_push_a_commit_to_a_field_that_another_holds(hub, artist, designer):
    designer.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    artist.commit()
    artist.field("checkout", "5,5")
    assert designer.email in artist.field("checkin", "-m", "Hill", fails=True)
    assert hub.git("log", "--format=%s") == "By hand\n"


def test_the_first_checkin_on_a_branch_is_not_stopped_by_locks_on_fields_that_it_leaves_alone(hub, artist, designer):
    designer.field("checkout", "-1,-2")
    artist.git("switch", "-c", "dam")
    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    artist.field("checkin", "-m", "Hill")
    assert hub.git("log", "--format=%s", "main..dam") == "Hill\n"


def test_revert_discards_under_an_open_editor_and_releases_only_its_own(hub, artist, designer):
    designer.field("checkout", "-1,-2")
    artist.field("checkout", "0,0", "5,5")
    artist.paint(3, (1, 0), (320, 320), (-1, -65))
    artist.git("add", "--all")
    with streamer.edit(artist.world) as editor:
        assert editor.read_block("height", 1, 0)[0, 0] == 3
        editor.write_block("height", 2, 0, np.full((4, 4), 4))
        artist.field("revert", "0,0", "5,5", "-1,-2")
        assert (hub.locked(), artist.git("status", "--porcelain")) == (["-1_-2"], "")
    assert artist.heights((1, 0), (2, 0), (320, 320), (-1, -65)) == [1, 4, None, 1]


def test_a_world_in_the_middle_of_a_commit_is_checked_in_as_it_was_before(hub, artist, monkeypatch):
    remove, crashed = disk.system.remove, artist.root.with_name("crashed")

    def at_the_last_step(location):
        if location.name == journal.PATH:
            assert "middle of a commit" in artist.field("checkin", "-m", "Torn", fails=True)
            assert "journal" not in artist.git("status", "--porcelain")
            shutil.copytree(artist.root, crashed, ignore=shutil.ignore_patterns("*.lock"), dirs_exist_ok=True)
        remove(location)

    artist.field("checkout", "0,0")
    artist.paint(3, (1, 0))
    with monkeypatch.context() as patch:
        patch.setattr(clone, "PATIENCE_S", 0)
        patch.setattr(commits, "tidy", lambda *_: None)
        patch.setattr(disk.system, "remove", at_the_last_step)
        artist.paint(4, (9, 9))
    artist.world = crashed / PLACE
    artist.field("checkin", "-m", "Whole")
    assert hub.clone("later").heights((1, 0), (9, 9)) == [3, None]


def test_a_damaged_field_is_not_checked_in_and_can_be_reverted(artist):
    artist.field("checkout", "0,0")
    worlds.flip(artist.world / "fields/0_0.field", field.CLUSTER_BYTES + 9)
    assert "damaged" in artist.field("checkin", "-m", "Hill", fails=True)
    (artist.world / "fields/0_0.field").write_bytes(b"")
    assert "it is empty" in artist.field("checkin", "-m", "Hill", fails=True)
    artist.field("revert", "0,0")
    assert artist.heights((1, 0)) == [1]


def test_exclusive_travels_with_the_repository(hub, artist):
    require_checked_out(artist.world, [(0, 0)])
    artist.field("setup", "--exclusive")
    artist.field("checkin", "-m", "Ask first")
    later = hub.clone("later")
    later.field("setup")
    with pytest.raises(streamer.LockedError, match=r"field -1,-2 .*streamer field checkout .*big isle. -1,-2"):
        require_checked_out(later.world, [(-1, -2)])
    with pytest.raises(streamer.LockedError):
        later.paint(3, (-1, -65))
    later.field("checkout", "-1,-2")
    later.paint(3, (-1, -65))
    shutil.rmtree(later.world / ".streamer")
    later.field("checkout", "-1,-2")
    require_checked_out(later.world, [(-1, -2)])
    later.field("checkin", "-m", "Hill")
    with pytest.raises(streamer.LockedError):
        require_checked_out(later.world, [(-1, -2)])
    later.field("setup", "--no-exclusive")
    require_checked_out(later.world, [(-1, -2)])


def test_a_world_at_the_root_starts_an_empty_remote_and_survives_text_conversion(empty_hub):
    first = empty_hub.clone("first", "-c", "core.autocrlf=true", place="")
    streamer.create(first.world, CHANNELS).close()
    (first.root / ".gitattributes").write_bytes(b"* text eol=crlf")
    first.field("checkout", "0,0")
    first.paint(3, (1, 0))
    first.field("checkin", "-m", "Begin")
    first.git("pull")
    assert first.git("ls-files").split() == [".gitattributes", ".gitignore", "fields/0_0.field", "world.json"]
    second = empty_hub.clone("second", "-c", "core.autocrlf=true", place="")
    assert worlds.files_in(second.world / "fields") == worlds.files_in(first.world / "fields")
    with streamer.edit(first.world) as editor:
        editor.add_channel(streamer.Raster("water", "u1"))
    first.field("checkin", "-m", "Water")
    second.field("checkout", "0,0")
    assert "water" in (second.world / "world.json").read_text()
    assert second.git("status", "--porcelain") == ""


def test_what_cannot_work_says_why(artist, command, tmp_path):
    for word in ("1", "1,2,3", "a,b", "--force", "1" * 30 + ",0"):
        assert "FX,FZ" in artist.field("checkout", word, fails=True)
    assert "message" in artist.field("checkin", "-m", " ", fails=True)
    artist.paint(3, (1, 0))
    assert "nothing is checked out" in artist.field("checkin", "-m", "Hill", fails=True)
    artist.git("config", "--unset", "user.email")
    assert "user.email" in artist.field("checkout", "0,0", fails=True)
    artist.git("remote", "remove", "origin")
    assert "git remote add" in artist.field("checkout", "0,0", fails=True)
    git(artist.root, "switch", "--detach")
    assert "no branch" in artist.field("checkout", "0,0", fails=True)
    streamer.create(tmp_path / "alone", CHANNELS).close()
    assert "git working tree" in command("field", "setup", "alone", fails=True)
