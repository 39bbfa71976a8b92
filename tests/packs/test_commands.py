import os
import random
import re
import shutil
import zipfile

import numpy as np
import pytest

import streamer
from tests import worlds
from tests.vfs.test_archives import zipped
from tests.worlds import KEY, contents_of, make_pack

BIG = random.Random(0).randbytes(3_000_000)
OLD = {"same": b"1", "gone": b"2", "moved": BIG[::-1], "big": BIG, "turns/file": b"3"}
NEW = {"same": b"1", "new/file": b"4", "there": BIG[::-1], "big": BIG[:99] + b"inserted" + BIG[99:], "turns": b""}


@pytest.fixture(params=[None, KEY], ids=["plain", "encrypted"])
def key(request):
    return request.param


@pytest.fixture
def run(command, tmp_path, key):
    (tmp_path / "key").write_bytes(KEY)
    return lambda *arguments, **options: command(*arguments, *(["--key-file", "key"] if key else []), **options)


def test_a_patch_is_small_applies_after_compaction_and_only_to_its_base(run, tmp_path, key):
    make_pack(tmp_path / "old.pak", {"junk": BIG[5:], **OLD}, key)
    with streamer.Pack.open(tmp_path / "old.pak", "w", encryption_key=key) as pack:
        pack.remove("junk")
    make_pack(tmp_path / "new.pak", NEW, key)
    run("pack", "diff", "old.pak", "new.pak", "up.patch")
    patch = (tmp_path / "up.patch").read_bytes()
    assert len(patch) < 5_000 and (b"new/file" in patch or b"recipe" in patch) == (key is None)
    assert "0 bytes wasted" in run("pack", "compact", "old.pak")
    assert "Patched" in run("pack", "apply", "old.pak", "up.patch")
    assert "already" in run("pack", "apply", "old.pak", "up.patch")
    assert contents_of(tmp_path / "old.pak", key) == NEW
    before = make_pack(tmp_path / "other.pak", OLD | {"same": b"9"}, key).read_bytes()
    assert "another version" in run("pack", "apply", "other.pak", "up.patch", fails=True)
    assert "not a patch" in run("pack", "apply", "other.pak", "new.pak", fails=True)
    assert (tmp_path / "other.pak").read_bytes() == before


def test_a_damaged_patch_changes_nothing(command, tmp_path):
    before = make_pack(tmp_path / "old.pak", OLD).read_bytes()
    make_pack(tmp_path / "new.pak", NEW)
    command("pack", "diff", "old.pak", "new.pak", "up.patch")
    worlds.flip(tmp_path / "up.patch", 1030)
    assert "damaged" in command("pack", "apply", "old.pak", "up.patch", fails=True)
    assert (tmp_path / "old.pak").read_bytes() == before


def test_a_patched_world_reads_as_the_new_one_from_any_source(run, tmp_path, town_folder, key):
    run("build", shutil.copytree(town_folder, tmp_path / "w"), "old.pak")
    with streamer.edit(tmp_path / "w") as editor:
        editor.write_block("height", 0, 0, np.full((4, 4), 99))
    run("build", "w", "new.pak")
    run("pack", "diff", "old.pak", "new.pak", "up.patch")
    with streamer.open_map(tmp_path / "old.pak", encryption_key=key) as live:
        assert live.read_block("height", 0, 0)[0, 0] == 0
        run("pack", "apply", "old.pak", "up.patch")
        assert live.read_block("height", 0, 0)[0, 0] == 99
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as outer:
        outer.write(tmp_path / "old.pak", "inner.pak")
    with streamer.VFS() as vfs:
        vfs.mount(tmp_path / "outer.zip", encryption_key=key)
        assert vfs.read("inner/models/3.bin") == b"model 3" * 200
    assert "is sound" in run("verify", "outer.zip")


def test_a_folder_comes_back_from_a_pack_as_it_was(run, tmp_path):
    files = {"a b/[red]é.txt": b"1", ".hidden": b"", "big": BIG}
    worlds.write_files(tmp_path / "in", files)
    run("pack", "create", "in", "p.pak")
    assert sorted(run("pack", "list", "p.pak").splitlines()) == sorted(files)
    run("pack", "extract", "p.pak", "out")
    assert worlds.files_in(tmp_path / "out") == files


def test_extract_never_writes_outside_its_folder(command, tmp_path):
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        for name in ("../escaped", "/rooted", "C:\\drive", "fine"):
            archive.writestr(name, b"x")
    command("pack", "extract", "z.zip", "deep/out")
    assert sorted(worlds.files_in(tmp_path / "deep")) == ["out/fine", "out/rooted"]
    (tmp_path / "deep/out/link").symlink_to(tmp_path)
    make_pack(tmp_path / "p.pak", {"link/escaped": b"x"})
    assert "leads outside" in command("pack", "extract", "p.pak", "deep/out", fails=True)
    assert not (tmp_path / "escaped").exists()


def test_verify_names_each_damaged_item(command, tmp_path, town_folder):
    location = make_pack(tmp_path / "p.pak", {name: name.encode() * 3 for name in ("first", "second", "third")})
    for name in (b"firstfirst", b"thirdthird"):
        worlds.flip(location, location.read_bytes().index(name))
    report = command("verify", "p.pak", fails=True)
    assert '"first"' in report and '"third"' in report and "second" not in report
    assert "is sound" in command("verify", shutil.copytree(town_folder, tmp_path / "w"))
    worlds.flip(tmp_path / "w/fields/-1_0.field", 200)
    assert "-1_0.field: chunk (" in command("verify", "w", fails=True)


@pytest.mark.parametrize(
    "part", [r"map/.*/-1_0", r"map/.*/-1_0_.*", r"scenes/.*/\d[-\d_]+"], ids=["head", "tile", "page"]
)
def test_verify_names_a_part_that_a_built_world_has_lost(command, tmp_path, town_folder, part):
    streamer.build(town_folder, tmp_path / "w.pak")
    assert "is sound" in command("verify", "w.pak")
    lost = next(path for path in contents_of(tmp_path / "w.pak") if re.fullmatch(rf"\.built/{part}", path))
    with streamer.Pack.open(tmp_path / "w.pak", "w") as pack:
        pack.remove(lost)
    assert f"{lost} is missing" in command("verify", "w.pak", fails=True)


def test_a_key_file_must_be_the_key_itself(command, tmp_path):
    make_pack(tmp_path / "p.pak", OLD, KEY)
    (tmp_path / "key").write_text(KEY.hex())
    assert "exactly 32 raw bytes" in command("pack", "list", "p.pak", "--key-file", "key", fails=True)
    assert "--key-file" in command("info", "p.pak", fails=True)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_that_lead_in_a_circle_are_refused(command, tmp_path):
    worlds.write_files(tmp_path / "in", {"a/1": b"", "b/2": b""})
    (tmp_path / "in/a/to b").symlink_to("../b")
    assert "Packed 3 files" in command("pack", "create", "in", "p.pak")
    (tmp_path / "in/b/to a").symlink_to("../a")
    assert '"a/to b/to a" is a link' in command("pack", "create", "in", "p.pak", fails=True)


def test_no_file_of_an_archive_is_passed_over(command, tmp_path):
    names = ["both", "both/inside", "d/" * 1100 + "deep"]
    worlds.write_files(tmp_path, {"z.zip": zipped(dict.fromkeys(names, b""))})
    assert command("pack", "list", "z.zip").splitlines() == names


def test_extract_gives_a_folder_one_spelling(command, tmp_path):
    make_pack(tmp_path / "p.pak", {"Data/More/a": b"1", "data/more/b": b"2"})
    command("pack", "extract", "p.pak", "out")
    assert worlds.files_in(tmp_path / "out") == {"Data/More/a": b"1", "Data/More/b": b"2"}


def test_compact_stops_at_its_budget(command, tmp_path):
    files = {str(number): BIG[number : number + 20_000] for number in range(20)}
    with streamer.Pack.open(make_pack(tmp_path / "p.pak", {"junk": BIG[:400_000], **files}), "w") as pack:
        pack.remove("junk")
    command("pack", "compact", "p.pak", "--budget-mb", 0.1)
    with streamer.Pack.open(tmp_path / "p.pak") as pack:
        assert 250_000 < pack.wasted_bytes < 350_000
    assert contents_of(tmp_path / "p.pak") == files
