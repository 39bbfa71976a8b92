import io
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePath

import pytest

import streamer
from streamer import InvalidInputError, NotFoundError
from streamer.files.storage import disk
from tests.vfs.test_archives import zipped
from tests.worlds import contents_of, make_pack, write_files

CAFE = unicodedata.normalize("NFD", "Café.txt")


@pytest.fixture
def vfs(tmp_path):
    write_files(tmp_path, {"secret": b"s", "base/Data/A.txt": b"base", f"base/{CAFE}": b"c", "mod/data/a.TXT": b"mod"})
    with streamer.VFS() as vfs:
        vfs.mount(tmp_path / "base")
        yield vfs


@pytest.mark.parametrize("path", ["Data/A.txt", "DATA\\a.TXT", "/data//./a.txt", "other/../data/a.txt"])
def test_any_spelling_finds_the_file(vfs, path):
    assert vfs.read(path) == b"base" and vfs.exists(path)


def test_unicode_forms_match_and_listings_keep_the_stored_spelling(vfs):
    assert vfs.read("CAFÉ.TXT") == b"c"
    assert vfs.listdir() == [CAFE, "Data"]


def test_later_mounts_win_until_they_are_closed(vfs, tmp_path):
    with vfs.mount(tmp_path / "mod"):
        assert vfs.read("data/a.txt") == b"mod" and vfs.listdir("data") == ["a.TXT"]
        assert vfs.which("data/a.txt") == str(tmp_path / "mod" / "data" / "a.TXT")
    assert vfs.read("data/a.txt") == b"base"


def test_listdir_exists_and_read_agree_about_mount_points(vfs, tmp_path):
    vfs.mount(tmp_path / "mod", at="Mods/One")
    assert "Mods" in vfs.listdir() and vfs.listdir("mods") == ["One"] and vfs.exists("MODS")
    assert vfs.read("mods/one/data/a.txt") == b"mod"
    for call in (vfs.read, vfs.listdir, vfs.which, vfs.open, vfs.remove):
        with pytest.raises(NotFoundError, match="mods/two"):
            call("mods/two")
    assert not vfs.exists("mods/two") and not vfs.exists("data/a.txt/more")


def test_writes_go_where_the_file_lives_or_else_on_top(vfs, tmp_path):
    vfs.mount(tmp_path / "mod")
    vfs.write("café.txt", b"new")
    vfs.write("DATA/More/b.txt", b"b")
    assert (tmp_path / "base" / CAFE).read_bytes() == b"new"
    assert (tmp_path / "mod/data/More/b.txt").read_bytes() == b"b"
    vfs.remove("data/a.txt")
    assert vfs.read("data/a.txt") == b"base"
    with pytest.raises(InvalidInputError, match="in the way"):
        vfs.write("data", b"")


def test_files_are_seen_as_soon_as_they_appear_or_go(vfs, tmp_path):
    for number in range(50):
        location = tmp_path / "base" / f"{number}.txt"
        assert not vfs.exists(location.name)
        location.write_bytes(b"")
        assert vfs.exists(location.name)


@pytest.mark.parametrize("path", ["../secret", "data/../../secret", "..\\secret", "C:\\secret", "a\0b"])
def test_no_path_leaves_its_mount(vfs, path):
    assert not vfs.exists(path)
    with pytest.raises(InvalidInputError):
        vfs.read(path)
    with pytest.raises(InvalidInputError):
        vfs.write(path, b"")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_only_inside_the_mount(vfs, tmp_path):
    (tmp_path / "base/out").symlink_to(tmp_path)
    (tmp_path / "base/in").symlink_to("Data")
    assert vfs.read("in/a.txt") == b"base"
    for call in (lambda: vfs.read("out/secret"), lambda: vfs.write("out/new", b"")):
        with pytest.raises(InvalidInputError, match="outside"):
            call()


def test_names_that_differ_only_in_case_are_an_error(vfs, tmp_path):
    write_files(tmp_path, {"base/Data/a.txt": b"twin", "base/Data/b.txt": b"b"})
    if len(os.listdir(tmp_path / "base/Data")) == 2:
        pytest.skip("this file system cannot hold both")
    with pytest.raises(InvalidInputError, match="differ only in case"):
        vfs.read("Data/A.txt")
    assert vfs.read("Data/b.txt") == b"b"


def test_an_open_file_seeks_past_four_gibibytes(vfs, tmp_path):
    with (tmp_path / "base/big").open("wb") as sparse:
        sparse.seek(2**32 - 2)
        sparse.write(b"abcdef")
    with vfs.open("BIG") as file:
        assert file.seek(-5, io.SEEK_END) == 2**32 - 1
        assert (file.read(2), file.tell(), file.read(), file.read()) == (b"bc", 2**32 + 1, b"def", b"")


@pytest.mark.parametrize("form", ["folder", "pack", "zip"])
def test_a_folder_a_pack_and_a_zip_answer_alike(tmp_path, form):
    files = {"Data/Straße/Café.txt": b"1", "Data/empty": b"", "top": b"2"}
    write_files(tmp_path / "folder", files)
    make_pack(tmp_path / "pack", files)
    (tmp_path / "zip").write_bytes(zipped(files))
    with streamer.VFS() as vfs:
        vfs.mount(str(tmp_path / form), at=PurePath("At"))
        assert vfs.read(f"at\\DATA/STRASSE/{CAFE.upper()}") == b"1" and vfs.read(PurePath("at", "data", "empty")) == b""
        assert [vfs.listdir(path) for path in ("at", "at/data/")] == [["Data", "top"], ["Straße", "empty"]]
        assert vfs.exists("at/data/straße") and not vfs.exists("at/top/more")
        for call, path in ((vfs.read, "at/data"), (vfs.listdir, "at/top")):
            with pytest.raises(NotFoundError):
                call(path)


@pytest.mark.skipif(os.name == "nt", reason="a folder has no read-only mode")
def test_nothing_is_written_to_or_removed_from_a_read_only_folder(vfs, tmp_path):
    vfs.mount(tmp_path / "mod")
    (tmp_path / "mod").chmod(0o555)
    try:
        vfs.write("new", b"1")
        for call in (lambda: vfs.write("data/a.txt", b""), lambda: vfs.remove("data/a.txt")):
            with pytest.raises(InvalidInputError, match="read-only"):
                call()
    finally:
        (tmp_path / "mod").chmod(0o755)
    assert vfs.read("data/a.txt") == b"mod" and (tmp_path / "base/new").read_bytes() == b"1"


@pytest.mark.parametrize(("method", "answer"), [("read", b"base"), ("exists", True)])
def test_a_call_that_another_thread_unmounts_under_goes_on_below(vfs, tmp_path, monkeypatch, method, answer):
    mod, read = vfs.mount(make_pack(tmp_path / "mod.pak", {"data/a.txt": b"mod"})), disk.File.read

    def after_unmounting(*arguments):
        monkeypatch.setattr(disk.File, "read", read)
        mod.close()
        return read(*arguments)

    monkeypatch.setattr(disk.File, "read", after_unmounting)
    assert getattr(vfs, method)("data/a.txt") == answer


def test_threads_that_write_to_one_pack_all_get_their_way(tmp_path):
    def write(name):
        vfs.write(name, name.encode())
        return vfs.read(name)

    names = [f"d/{number}" for number in range(12)]
    with streamer.VFS() as vfs, ThreadPoolExecutor(4) as pool:
        vfs.mount(make_pack(tmp_path / "p.pak", {}))
        assert list(pool.map(write, names)) == [name.encode() for name in names]
    assert sorted(contents_of(tmp_path / "p.pak")) == sorted(names)


def test_a_closed_vfs_says_so_rather_than_that_files_are_absent(vfs, tmp_path):
    vfs.close()
    for call in (
        vfs.read,
        vfs.open,
        vfs.exists,
        vfs.listdir,
        vfs.which,
        vfs.remove,
        vfs.mount,
        partial(vfs.write, data=b""),
    ):
        with pytest.raises(InvalidInputError, match="closed"):
            call("data")
