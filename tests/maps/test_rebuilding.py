import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamer
from streamer import Raster, Records, Scene
from streamer.formats import scene_tree, segments
from streamer.maps import earlier_build
from streamer.tools import all_cores
from tests import worlds
from tests.game import wait_until
from tests.test_golden import GOLDEN
from tests.worlds import KEY, node, scene_of


class Counting(ThreadPoolExecutor):
    """Notes each field that is built as (0, fx, fz), and each node as (level, fx, fz)."""

    def __init__(self):
        super().__init__(2)
        self.built = set()

    def submit(self, work, job):
        self.built |= {(0, *cell) for cell in job.cells} if hasattr(job, "cells") else {(job.level, *job.cell)}
        return super().submit(work, job)


@pytest.fixture(scope="module")
def built_isle(tmp_path_factory):
    """Four fields by three."""
    folder = tmp_path_factory.mktemp("isle")
    channels = [Raster("h", "i2", samples=1, border=2, chunk_blocks=16), Records("r", "u1"), Scene("s", "s.json")]
    with streamer.create(folder / "w", channels) as editor:
        editor.write_samples("h", 0, 0, np.random.default_rng(0).integers(0, 99, (192, 256)))
        editor.write_block("r", 200, 5, bytes(range(99)))
    shutil.rmtree(folder / "w/.streamer")
    scene = scene_of(node("hut", 0, 0, "hut.glb"), node("lost", 9, 9, "lost.glb"), node("in", 0, 0, "in.json", Type=1))
    files = {"s.json": scene, "in.json": scene_of(node("a")), "hut.glb": b"hut" * 99, "film": b"frame" * 300_000}
    streamer.build(worlds.write_files(folder / "w", files), folder / "w.pak")
    return folder


@pytest.fixture
def isle(built_isle, tmp_path):
    return shutil.copytree(built_isle, tmp_path, dirs_exist_ok=True)


def rebuilt(isle, **options):
    """What was built again. The result must be what a clean build gives."""
    with Counting() as executor:
        streamer.build(isle / "w", isle / "w.pak", executor=executor, **options)
    (isle / "clean.pak").unlink(missing_ok=True)
    streamer.build(isle / "w", isle / "clean.pak", **options)
    assert (isle / "w.pak").read_bytes() == (isle / "clean.pak").read_bytes()
    return executor.built


def edit(isle, channel, bx, bz, data):
    with streamer.edit(isle / "w") as editor:
        editor.delete_block(channel, bx, bz) if data is None else editor.write_block(channel, bx, bz, data)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_build_redoes_only_changed_fields_the_borders_over_them_and_the_levels_above(isle, key):
    assert not rebuilt(isle, encryption_key=key)
    edit(isle, "h", 90, 90, [[500]])
    assert rebuilt(isle, encryption_key=key) == {(0, 1, 1), (1, 0, 0), (2, 0, 0)}
    edit(isle, "h", 127, 90, [[500]])
    assert rebuilt(isle, encryption_key=key) == {(0, 1, 1), (0, 2, 1), (1, 0, 0), (2, 0, 0)}


def test_a_build_follows_fields_that_come_and_go(isle):
    edit(isle, "r", -1, 0, b"new")
    assert rebuilt(isle) == {(0, -1, 0), (1, -1, 0), (2, -1, 0), (3, -1, 0), (3, 0, 0)}
    (isle / "w/fields/3_2.field").unlink()
    assert rebuilt(isle) == {(0, 2, 1), (0, 3, 1), (0, 2, 2), (1, 1, 1), (2, 0, 0), (3, 0, 0)}
    edit(isle, "r", -1, 0, None)
    assert not rebuilt(isle)


def test_edits_that_change_nothing_leave_the_same_bytes(isle):
    before = (isle / "w.pak").read_bytes()
    edit(isle, "r", 200, 5, b"other")
    edit(isle, "r", 200, 5, bytes(range(99)))
    assert not rebuilt(isle) and (isle / "w.pak").read_bytes() == before


@pytest.mark.parametrize("setting", [{"fill": 3}, {"border": 1}])
def test_a_new_setting_redoes_the_fields_but_not_the_levels(isle, setting):
    world = json.loads((isle / "w/world.json").read_text())
    world["channels"][0] |= setting
    worlds.write_files(isle / "w", {"world.json": world | {"block_size": 2}})
    assert rebuilt(isle) == {(0, x, z) for x in range(4) for z in range(3)}


def test_levels_come_and_go_without_redoing_the_fields(isle):
    assert not rebuilt(isle, levels=False)
    assert not any("levels" in name for name in worlds.contents_of(isle / "w.pak"))
    assert {level for level, _, _ in rebuilt(isle)} == {1, 2}


def test_scenes_and_files_are_redone_only_if_they_changed(isle, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        squeezed, squeeze = [], segments.Packer.squeeze
        patch.setattr(scene_tree, "load", None)
        patch.setattr(segments.Packer, "squeeze", lambda self, data: squeezed.append(data[:5]) or squeeze(self, data))
        streamer.build(isle / "w", isle / "w.pak")
        assert b"frame" not in squeezed and 'node "lost": broken Source' in caplog.text
    worlds.write_files(isle / "w", {"in.json": scene_of(node("b", 0, 0, "film")), "film": b"frame" * 299_999 + b"!"})
    assert not rebuilt(isle)


def test_a_file_with_the_bytes_of_a_tile_is_not_taken_for_it(isle):
    tiles = {name: data for name, data in worlds.contents_of(isle / "w.pak").items() if "map/0_0/3_0_" in name}
    worlds.write_files(isle / "w", {f"copy {number}": data for number, data in enumerate(tiles.values())})
    rebuilt(isle)
    (isle / "w/fields/3_0.field").unlink()
    assert rebuilt(isle)


def test_whatever_is_damaged_in_the_earlier_output_is_built_again(isle):
    sound = (isle / "w.pak").read_bytes()
    with streamer.Pack.open(isle / "w.pak") as pack:
        records = {each.path: each for each in pack._reader.files()}
    kinds = "map/0_0/1_1_", "map/0_0/3_0", "levels/1/0_0/1_0_", "scenes/", "film", "inputs"
    offsets = [max(each.offset for path, each in records.items() if kind in path) for kind in kinds]
    for offset in (*offsets, len(sound) - 99, len(sound) - 1):
        worlds.flip(isle / "w.pak", offset)
        with Counting() as executor:
            streamer.build(isle / "w", isle / "w.pak", executor=executor)
        assert (isle / "w.pak").read_bytes() == sound
        assert offset != offsets[0] or executor.built == {(0, 1, 1)}


@pytest.mark.parametrize("earlier", ["released", "another key", "patched", "another builder", "cut short", "junk"])
def test_an_earlier_output_that_cannot_be_relied_on_is_ignored(isle, earlier, monkeypatch):
    if earlier == "another key":
        streamer.build(isle / "w", isle / "w.pak", encryption_key=KEY)
    elif earlier == "patched":
        with streamer.Pack.open(isle / "w.pak", "w") as pack:
            pack.write("note", b"added")
    elif earlier == "another builder":
        monkeypatch.setattr(earlier_build, "BUILDER", "the next")
    else:
        others = {"released": (GOLDEN / "world-1.pak").read_bytes(), "junk": b"junk"}
        (isle / "w.pak").write_bytes(others.get(earlier) or (isle / "w.pak").read_bytes()[:9999])
    assert len(rebuilt(isle)) == 12 + 4 + 1


def test_the_commands_executor_moves_long_work_to_other_processes(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    with all_cores.executor() as executor:
        assert executor.submit(os.getpid).result() == os.getpid()
    monkeypatch.setattr(all_cores, "_ALONE_S", 0)
    with pytest.raises(streamer.StreamerError, match="worker process was lost"), all_cores.executor() as executor:
        wait_until(lambda: executor.submit(os.getpid).result() != os.getpid())
        executor.submit(os._exit, 1).result()


@pytest.mark.skipif(not shutil.which("git") and not os.environ.get("CI"), reason="git is absent")
def test_a_sparse_checkout_does_not_ship_with_holes(isle, command):
    def git(*arguments):
        settings = "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"
        subprocess.run(["git", *settings, *arguments], cwd=isle, check=True, capture_output=True)

    git("init")
    git("add", "w")
    git("commit", "-m", "A world")
    before = (isle / "w.pak").read_bytes()
    for patterns in (["--no-cone", "/*", "!1_?.field"], ["--cone", "--sparse-index", "w/other"]):
        git("sparse-checkout", "set", *patterns)
        said = command("build", "w", "w.pak", fails=True)
        assert "git has left out" in said and ('"fields/1_0.field" and 2 more' in said or "and 11 more" in said)
    assert (isle / "w.pak").read_bytes() == before
    git("sparse-checkout", "set", "--no-cone", "--no-sparse-index", "/*", "!film")
    assert 'warning: git has left out "film"' in command("build", "w", "w.pak")
    git("sparse-checkout", "disable")
    assert "left out" not in command("build", "w", "w.pak") and (isle / "w.pak").read_bytes() == before
