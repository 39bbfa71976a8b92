import io
import os
import unicodedata

import pytest

import streamer
from streamer import InvalidInputError, NotFoundError
from tests.worlds import write_files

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
