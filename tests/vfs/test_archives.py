import io
import os
import stat
import zipfile
import zlib

import pytest

import streamer
from tests import worlds
from tests.worlds import contents_of, make_pack


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


@pytest.fixture
def vfs():
    with streamer.VFS() as vfs:
        yield vfs


def test_a_path_walks_into_archives_in_the_stated_order(vfs, tmp_path):
    worlds.write_files(tmp_path, {"data/texture/a.dds": b"0", "data/texture.zip": zipped({"a.dds": b"2"})})
    worlds.write_files(tmp_path, {"data.pk3": zipped({"/texture/a.dds": b"4"})})
    make_pack(tmp_path / "data/texture.pak", {"A.dds": b"1"})
    make_pack(tmp_path / "data.pak", {"texture/a.dds": b"3"})
    vfs.mount(tmp_path)
    assert vfs.read("data.pak/texture/a.dds") == b"3"
    for number, place in enumerate(["data/texture/a.dds", "data/texture.pak", "data/texture.zip", "data.pak"]):
        assert vfs.read("Data\\texture/a.DDS") == b"%d" % number and str(tmp_path / place) in vfs.which(
            "data/texture/a.dds"
        )
        assert [name.lower() for name in vfs.listdir("data/texture")] == ["a.dds"] and vfs.exists("data/texture")
        (tmp_path / place).unlink()
    assert vfs.read("data/texture/a.dds") == b"4"


def test_archives_nest_up_to_a_limit(vfs, tmp_path):
    data = make_pack(tmp_path / "core.pak", {"x": b"deep"}).read_bytes()
    vfs.mount(make_pack(tmp_path / "outer.pak", {"a.zip": zipped({"b.pak": data})}))
    assert vfs.read("a/b/x") == b"deep"
    for _ in range(9):
        data = zipped({"n.zip": data})
    vfs.mount(make_pack(tmp_path / "deep.pak", {"n.zip": data}))
    with pytest.raises(streamer.LimitError, match="nested"):
        vfs.read("n/" * 10 + "x")


def test_writes_go_where_the_file_lives_else_to_the_top_writable_mount(vfs, tmp_path):
    worlds.write_files(tmp_path, {"mod.zip": zipped({"zipped": b"0"})})
    vfs.mount(make_pack(tmp_path / "base.pak", {"packed": b"0", "gone": b"0"}))
    vfs.mount(tmp_path / "mod.zip")
    vfs.write("PACKED", b"1")
    vfs.write("new", b"2")
    vfs.remove("gone")
    assert contents_of(tmp_path / "base.pak") == {"packed": b"1", "new": b"2"}
    with pytest.raises(streamer.InvalidInputError, match="read-only"):
        vfs.write("zipped", b"3")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_seeks_and_no_flipped_byte_is_misread(tmp_path, method):
    data = b"".join(b"%d," % number for number in range(60))
    (location := tmp_path / "z.zip").write_bytes(zipped({"f": data}, method))
    with streamer.VFS() as vfs, (vfs.mount(location), vfs.open("f"))[1] as file:
        assert [(file.seek(at), file.read(5))[1] for at in (90, 3)] == [data[90:95], data[3:8]]
    errors = 0
    for offset in range(location.stat().st_size):
        worlds.flip(location, offset)
        try:
            with streamer.VFS() as vfs:
                vfs.mount(location)
                assert vfs.read("f") == data
        except streamer.StreamerError:
            errors += 1
        worlds.flip(location, offset)
    assert errors > 80


def test_a_zip_bomb_is_refused_whole_but_can_be_read_in_parts(vfs, tmp_path):
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("f", "w") as file:
        for _ in range(257):
            file.write(bytes(2**20))
    vfs.mount(tmp_path / "z.zip")
    with pytest.raises(streamer.LimitError, match="bomb"):
        vfs.read("f")
    with vfs.open("f") as file:
        assert file.read(9) == bytes(9)


def all_files(vfs, folder=""):
    for name in vfs.listdir(folder):
        try:
            yield f"{folder}{name}", vfs.read(folder + name)
        except streamer.NotFoundError:
            if not any(vfs.exists(folder + name + suffix) for suffix in (".zip", ".pak")):
                yield from all_files(vfs, f"{folder}{name}/")


def test_other_tools_zips_read_correctly_or_name_the_cause(shared):
    refusals = {
        "lorem-ipsum-deflate64.zip": "Deflate64",
        "local_encoding_in_name.zip": "name_encoding",
        "non_utf8.zip": "name_encoding",
        "utf8-7zip-test.zip": "name_encoding",  # One of its names is unmarked cp437.
    }
    names = set()
    for location in (shared / "archives").rglob("*.zip"):
        with streamer.VFS() as vfs, zipfile.ZipFile(location) as peer:
            if location.name in refusals:
                with pytest.raises(streamer.InvalidInputError, match=refusals[location.name]):
                    vfs.mount(location)
                    dict(all_files(vfs))
                continue
            vfs.mount(location)
            files = dict(all_files(vfs))
            assert sorted(map(zlib.crc32, files.values())) == sorted(
                i.CRC for i in peer.infolist() if i.orig_filename[-1] != "/"
            )
            names |= files.keys()
    unusual = {name for name in names if not name.isascii()}
    assert unusual == {"世界", "Ölfässer.txt", "€_for_Dollar.txt", "ä/³zip.zip", "ä/ü.txt"}
    with streamer.VFS() as vfs:
        vfs.mount(shared / "archives/jszip/local_encoding_in_name.zip", name_encoding="cp866")
        assert vfs.listdir() == ["Новая папка"]


def test_only_a_file_that_is_named_like_an_archive_is_listed_as_a_folder_too(vfs, tmp_path):
    worlds.write_files(tmp_path, {"real.zip": zipped({"a": b"1"}), "unpacked.zip/a": b"2"})
    vfs.mount(tmp_path)
    vfs.mount(tmp_path / "real.zip", at="point.pak")
    assert vfs.listdir() == ["point.pak", "real", "real.zip", "unpacked.zip"] and all(map(vfs.exists, vfs.listdir()))


def test_names_in_a_zip_that_differ_only_in_case_are_an_error(vfs, tmp_path):
    vfs.mount(worlds.write_files(tmp_path, {"z.zip": zipped({"a": b"1", "A": b"2", "b": b"3"})}) / "z.zip")
    with pytest.raises(streamer.InvalidInputError, match="differ only in case"):
        vfs.read("a")
    assert vfs.read("B") == b"3"


def test_a_damaged_archive_does_not_look_like_an_absent_file(vfs, tmp_path):
    vfs.mount(worlds.write_files(tmp_path, {"data.pak": b"cut short"}))
    for call in (vfs.read, vfs.exists, vfs.listdir):
        with pytest.raises(streamer.CorruptDataError, match=r"data\.pak"):
            call("data/a")


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be replaced")
def test_a_write_to_a_pack_that_was_built_anew_can_be_read_back(vfs, tmp_path):
    vfs.mount(make_pack(tmp_path / "p.pak", {"a": b"old"}))
    make_pack(tmp_path / "new.pak", {"a": b"rebuilt"}).replace(tmp_path / "p.pak")
    vfs.write("a", b"written")
    assert vfs.read("a") == b"written"


def link(name):
    info = zipfile.ZipInfo(name)
    info.create_system, info.external_attr = 3, (stat.S_IFLNK | 0o755) << 16
    return info


def test_links_in_a_zip_are_followed_as_in_a_folder(vfs, command, tmp_path):
    files = {"Art/v2/Rock.dds": b"rock", "Art/sky": b"sky"}
    links = {"Now": "art/v2", "a/Wall": "../now/rock.dds", "a/chain": "./wall", "up": "now/../sky"}
    broken = {"lost": "nothing", "out": "../z.zip", "rooted": "/art/sky", "loop": "loop"}
    worlds.write_files(tmp_path, {"z.zip": zipped(files | {link(name): to for name, to in (links | broken).items()})})
    vfs.mount(tmp_path / "z.zip")
    assert vfs.read("NOW/rock.dds") == b"rock" and vfs.listdir("now") == ["Rock.dds"] and not vfs.exists("lost")
    for name, problem in {"out": "outside", "rooted": "outside", "loop": "circle"}.items():
        with pytest.raises(streamer.InvalidInputError, match=f'"{name}" is a link that .*{problem}'):
            vfs.read(name)
    said = command("pack", "extract", "z.zip", "out")
    assert all(f'"{name}" is a link' in said for name in broken)
    rocks = dict.fromkeys(["Art/v2/Rock.dds", "Now/Rock.dds", "a/Wall", "a/chain"], b"rock")
    assert worlds.files_in(tmp_path / "out") == rocks | {"Art/sky": b"sky", "up": b"sky"}


def test_links_that_multiply_a_zip_are_refused(command, tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.model.limits.ZIP_BOMB_RATIO", 5)
    links = {link(f"{level}/{side}"): f"../{level + 1}" for level in range(30) for side in "ab"}
    worlds.write_files(tmp_path, {"z.zip": zipped(links | {"30/end": b""})})
    assert "zip bomb" in command("pack", "extract", "z.zip", "out", fails=True) and not (tmp_path / "out").exists()
