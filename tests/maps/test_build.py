import concurrent.futures
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamer
from streamer import Raster, Records, Scene
from tests import power, worlds
from tests.game import wait_until
from tests.vfs.test_archives import zipped
from tests.worlds import KEY, contents_of, node, scene_of

EDGES = st.sampled_from([-65, -64, -9, -1, 0, 7, 63, 64])


@settings(max_examples=40)
@given(
    st.sampled_from(["?", "u1", ">i2", "f2", "f4", "u8"]),
    st.fixed_dictionaries(
        {
            "samples": st.sampled_from([1, 3, 16]),
            "bands": st.sampled_from([1, 3]),
            "border": st.sampled_from([0, 2]),
            "chunk_blocks": st.sampled_from([1, 8, 64]),
        }
    ),
    st.lists(st.tuples(EDGES, EDGES, st.booleans()), min_size=1, max_size=3),
)
def test_a_built_map_answers_as_its_folder_does(tmp_path_factory, dtype, options, places):
    folder, rng = tmp_path_factory.mktemp("w"), np.random.default_rng(0)
    raster = Raster("r", dtype, fill=1, **options)
    shape = (raster.samples, raster.samples, raster.bands)[: 2 + (raster.bands > 1)]
    with streamer.create(folder, [raster, Records("b", "u1", chunk_blocks=raster.chunk_blocks)]) as editor:
        for bx, bz, is_noise in places:
            bits = rng.integers(0, 256 if is_noise and dtype != "?" else 2, (*shape, raster.dtype.itemsize), "u1")
            editor.write_block("r", bx, bz, bits.view(dtype).reshape(shape))
            editor.write_block("b", bx, bz, rng.bytes(bx % 3))
    streamer.build(folder, folder / "w.pak")

    def answers(source):
        with streamer.open_map(source) as opened, streamer.open(source) as world:
            yield dict(opened.channels), opened.extent("r"), opened.extent("b")
            for bx, bz, _ in places:
                blocks = [opened.read_block(name, bx + step, bz) for name in "rb" for step in (0, 1)]
                yield [block is not None and (block.dtype, block.tobytes()) for block in blocks]
                yield opened.read_samples("r", bx * raster.samples - 2, bz * raster.samples - 2, 9, 7).tobytes()
            world.add_window(streamer.Circle(0, 0, np.inf))
            chunks = [event.chunk for event in world.poll_until_settled(30)]
            yield {chunk.key: (chunk.padded.tobytes(), chunk.present.tobytes()) for chunk in chunks}

    assert list(answers(folder / "w.pak")) == list(answers(folder))


def dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client.get_executor()


def threads():
    with concurrent.futures.ThreadPoolExecutor(3) as executor:
        yield executor


def processes():
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.mark.parametrize("executors", [threads, processes, dask_cluster])
def test_the_same_folder_and_key_give_the_same_bytes_on_any_executor(town_folder, tmp_path, executors):
    streamer.build(town_folder, tmp_path / "a.pak", encryption_key=KEY)
    copy = shutil.copytree(town_folder, tmp_path / "copy", copy_function=shutil.copy)
    for executor in executors():
        streamer.build(copy, tmp_path / "b.pak", encryption_key=KEY, executor=executor)
    assert (tmp_path / "a.pak").read_bytes() == (tmp_path / "b.pak").read_bytes()


def test_a_build_leaves_out_litter_and_reports_broken_sources(command, tmp_path):
    streamer.create(tmp_path / "w", [Scene("objects", "s.json")]).close()
    litter = dict.fromkeys([".git/HEAD", "s.json~", "art/Thumbs.db", "art/a.blend1"], b"x")
    scene = scene_of(node("lost", 0, 0, "art/lost.glb"), node("found", 0, 0, "ART/a.glb"))
    worlds.write_files(tmp_path / "w", {"s.json": scene, "art/a.glb": b"a", "music.ogg": b"m", **litter})
    for _ in range(2):  # The second time, the output is in the folder already.
        assert 'node "lost": broken Source: there is no file "art/lost.glb"' in command("build", "w", "w/out.pak")
    names = {name for name in contents_of(tmp_path / "w/out.pak") if not name.startswith(".built/")}
    assert names == {"world.json", "s.json", "art/a.glb", "music.ogg"}
    assert "not an editable world" in command("build", "w/out.pak", "again.pak", fails=True)


def test_a_game_reads_only_its_own_part_of_a_built_scene(play, tmp_path):
    streamer.create(tmp_path / "w", [Scene("objects", "s.json")]).close()
    nodes = [node(f"n{n}", n % 100 * 50, n // 100 * 50, Note=os.urandom(20).hex()) for n in range(10_000)]
    worlds.write_files(tmp_path / "w", {"s.json": scene_of(*nodes)})
    streamer.build(tmp_path / "w", tmp_path / "w.pak")
    game = play(tmp_path / "w.pak")
    game.watch(100, 100, 20)
    game.settle()
    assert "n202" in game.names() and game.world.stats().bytes_read < 30_000


def test_a_mod_overrides_fields_scenes_and_settings_of_a_built_world(play, tmp_path, town_pack):
    with streamer.open_map(town_pack) as base, streamer.create(tmp_path, base.channels.values()) as mod:
        mod.write_block("height", 0, 0, np.full((4, 4), 99))
    settings = json.loads((tmp_path / "world.json").read_text())
    settings["channels"][0] |= {"fill": 5, "border": 3}
    worlds.write_files(tmp_path, {"town.json": scene_of(node("only")), "world.json": settings})
    game = play([town_pack, tmp_path])
    game.watch(0, 0, 20)
    game.settle()
    padded = game.shown[streamer.ChunkKey("height", -1, 0)].chunk.padded
    assert game.names() == {"only"} and padded[3, -3] == 99 and padded[9, -3] == 5
    assert np.array_equal(padded[3:-3, 3:-3], worlds.heights(-32, 0, 32, 32))


def test_a_damaged_tile_fails_only_its_own_chunks(play, tmp_path, town_pack):
    with streamer.Pack.open(shutil.copy(town_pack, tmp_path / "w.pak")) as pack:
        tiles = [each for each in pack._reader.files() if each.path.startswith(".built/map/0_0/0_0_")]
    tile = max(tiles, key=lambda each: each.size_bytes)
    worlds.flip(tmp_path / "w.pak", tile.offset + 9)
    game = play(tmp_path / "w.pak")
    game.watch(0, 0, 40, channels=["height"])
    game.settle()
    assert game.failures and all(min(each.key.cx, each.key.cz) >= 0 for each in game.failures)
    assert streamer.ChunkKey("height", -1, 0) in game.shown


@pytest.mark.parametrize("state", ["free", "locked", "read-only", "not asked"])
def test_streaming_compacts_only_when_asked_and_able(play, tmp_path, town_pack, state):
    location = shutil.copy(town_pack, tmp_path / "w.pak")
    with streamer.Pack.open(location, "w") as pack:
        pack.write("junk", os.urandom(500_000))
        pack.write("last", os.urandom(20_000))
        pack.commit()
        pack.remove("junk")
    before = location.read_bytes()
    holder = streamer.Pack.open(location, "w" if state == "locked" else "r")
    location.chmod(0o444 if state == "read-only" else 0o644)
    with holder, play(location, compact=state != "not asked") as game:
        game.watch(0, 0, 100)
        game.settle()
        assert not game.failures
        if state == "free":
            wait_until(lambda: holder.wasted_bytes < 30_000)
    assert (location.read_bytes() == before) == (state != "free")


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"7" * 64 + b"\nsize 9000\n"


@pytest.fixture
def hamlet(tmp_path):
    with streamer.create(tmp_path / "w", [Raster("h", "u1"), Scene("objects", "s.json")]) as editor:
        editor.write_samples("h", 0, 0, [[7]])
    return worlds.write_files(
        tmp_path / "w", {"s.json": scene_of(node("hut", 0, 0, "art/hut.glb")), "art/hut.glb": b"hut"}
    )


def test_earlier_releases_stay_out_of_a_build_and_packs_of_assets_go_in(command, hamlet, tmp_path):
    worlds.write_files(hamlet, {"key": KEY, "dist/.keep": b""})
    worlds.make_pack(hamlet / "music.pak", {"a.ogg": b"a"})
    shutil.make_archive(hamlet / "sounds", "zip", hamlet, "art")
    streamer.build(hamlet, hamlet / "dist/v1.pak")
    shutil.make_archive(hamlet / "upload", "zip", hamlet, "dist")
    shutil.move(shutil.make_archive(tmp_path / "backup", "zip", tmp_path, "w"), hamlet)
    streamer.build(hamlet, hamlet / "v2.dat", encryption_key=bytes(32))
    command("pack", "diff", "w/dist/v1.pak", "w/music.pak", "w/up.patch")
    said = command("build", "w", "w/v3.pak", "--key-file", "w/key")
    assert all(
        f'"{name}" is left out' in said
        for name in ("dist/v1.pak", "upload.zip", "backup.zip", "v2.dat", "up.patch", "key")
    )
    names = {name for name in contents_of(hamlet / "v3.pak", KEY) if not name.startswith(".built/")}
    assert names == {"world.json", "s.json", "art/hut.glb", "music.pak", "sounds.zip"}


@pytest.mark.parametrize("source", ["inner.pak", "inner/art/hut.glb"])
def test_a_world_that_a_scene_names_goes_in(hamlet, tmp_path, source):
    streamer.build(hamlet, hamlet / "inner.pak")
    worlds.write_files(hamlet, {"s.json": scene_of(node("door", 0, 0, source))})
    streamer.build(hamlet, tmp_path / "w.pak")
    assert contents_of(tmp_path / "w.pak")["inner.pak"] == (hamlet / "inner.pak").read_bytes()


def test_a_build_never_takes_the_place_of_one_of_the_worlds_files(command, hamlet):
    assert "part of the world" in command("build", "w", "w/art/hut.glb", fails=True)
    assert (hamlet / "art/hut.glb").read_bytes() == b"hut"


@pytest.mark.parametrize("path", ["art/hut.glb", "art/roof.png", "s.json", "world.json", "fields/0_0.field"])
def test_a_git_lfs_pointer_is_named_by_each_command(command, hamlet, tmp_path, path):
    worlds.write_files(hamlet, {path: POINTER})
    said = f"{hamlet / path} is a Git LFS pointer"
    assert said in command("build", "w", "w.pak", fails=True) and not (tmp_path / "w.pak").exists()
    assert said in command("verify", "w", fails=True) and said in command("pack", "create", "w", "raw.pak")
    assert f"{path} is a Git LFS pointer" in command("verify", "raw.pak", fails=True)


def test_a_game_is_told_of_a_git_lfs_pointer(play, hamlet):
    worlds.write_files(hamlet, {"art/hut.glb": POINTER.replace(b"\n", b"\r\n"), "w.pak": POINTER})
    game = play(hamlet)
    game.watch(0, 0, 5)
    game.settle()
    assert ["hut.glb is a Git LFS pointer" in str(each.error) for each in game.failures] == [True]
    for opening in (streamer.open, streamer.Pack.open):
        with pytest.raises(streamer.InvalidInputError, match="LFS"):
            opening(hamlet / "w.pak")


def test_a_broken_scene_is_refused_before_the_map_is_built(hamlet, tmp_path):
    worlds.write_files(hamlet, {"s.json": b"{"})
    (executor := concurrent.futures.ThreadPoolExecutor()).shutdown()  # It would refuse any job.
    with pytest.raises(streamer.InvalidInputError, match=r"s\.json"):
        streamer.build(hamlet, tmp_path / "w.pak", executor=executor)


def test_a_file_that_is_saved_while_it_is_packed_fails_the_build(hamlet, tmp_path):
    film = worlds.write_files(hamlet, {"film": os.urandom(3 * 2**20)}) / "film"

    def save(system):
        if any(each.stat().st_size for each in tmp_path.glob(".*")) and system.calls > 2:
            film.write_bytes(b"shorter")

    with power.fragile(tmp_path, save), pytest.raises(streamer.LockedError, match='"film" changed'):
        streamer.build(hamlet, tmp_path / "w.pak")


def test_a_world_is_rebuilt_under_a_running_game_as_on_windows(play, hamlet, tmp_path, like_windows):
    streamer.build(hamlet, tmp_path / "w.pak")
    game = play(tmp_path / "w.pak", worker="thread", watch=True)
    game.watch(0, 0, 5)
    game.settle()
    with streamer.edit(hamlet) as editor:
        editor.write_samples("h", 0, 0, [[8]])
    for name in ("w.pak", "fresh.pak"):
        streamer.build(hamlet, tmp_path / name)
    game.play_until(lambda: game.world.sample("h", 0, 0) == 8)
    assert (tmp_path / "w.pak").read_bytes() == (tmp_path / "fresh.pak").read_bytes() and not game.failures
    with pytest.raises(streamer.LockedError, match="open in another program"):
        streamer.build(hamlet, tmp_path / "w.pak", encryption_key=KEY)
    assert sorted(os.listdir(tmp_path)) == ["fresh.pak", "w", "w.pak"]


def test_a_build_removes_what_a_killed_one_left_but_not_what_a_running_one_has(hamlet, tmp_path):
    script = "import sys; from pathlib import Path; from streamer.files.storage import disk\n"
    script += "with disk.replacing(Path(sys.argv[1])): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "other.pak"], stdin=PIPE, stdout=PIPE) as other:
        other.stdout.readline()
        streamer.build(hamlet, tmp_path / "w.pak")
        assert len(os.listdir(tmp_path)) == 3
        other.kill()
    streamer.build(hamlet, tmp_path / "w.pak")
    assert sorted(os.listdir(tmp_path)) == ["w", "w.pak"]


@pytest.mark.parametrize("folder", ["w", "Downloads/W"])
def test_a_zip_of_the_worlds_folder_is_the_world(play, command, hamlet, tmp_path, folder):
    files = {f"{folder}/{name}": data for name, data in worlds.files_in(hamlet).items()}
    worlds.write_files(tmp_path, {"x.zip": zipped(files | {"__MACOSX/w/._a.zip": b"\0\5", "README": b"hello"})})
    with streamer.VFS() as vfs:
        vfs.mount(tmp_path / "x.zip")
        assert not vfs.exists("world.json")
        for game in (play(tmp_path / "x.zip"), play(vfs)):
            game.watch(0, 0, 5)
            game.settle()
            assert game.world.sample("h", 0, 0) == 7 and game.shown[streamer.AssetKey("art/hut.glb")].value == b"hut"
    assert "is sound" in command("verify", "x.zip")


@pytest.mark.parametrize(
    ("name", "path", "asset"),
    [
        ("Red huts (1).zip", "red huts/art/hut.glb", b"red"),
        ("art.zip", "art/hut.glb", b"red"),
        ("x.zip", "old/art/hut.glb", b"hut"),
    ],
)
def test_a_zipped_mod_is_unwrapped_only_if_it_is_named_after_its_folder(play, hamlet, tmp_path, name, path, asset):
    game = play([hamlet, worlds.write_files(tmp_path, {name: zipped({path: b"red"})}) / name])
    game.watch(0, 0, 5)
    game.settle()
    assert game.shown[streamer.NodeKey("objects", "hut")].asset == asset
