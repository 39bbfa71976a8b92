import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamer
from streamer import CorruptDataError, Raster, Records
from streamer.errors import is_passing
from streamer.files.storage.calls import CancellableCall
from streamer.formats import chunk_codec, field
from streamer.maps.field_store import FieldStore
from streamer.model import thinning
from tests import servers, worlds
from tests.maps.level_worlds import expected, listed, loaded, mounted, rank, write
from tests.test_golden import GOLDEN
from tests.worlds import KEY

HEIGHT = Raster("height", "<i2", samples=1, border=1, fill=-7)
SIDE = 512  # Eight fields by eight, from -256.
GROUND = np.random.default_rng(1).integers(0, 999, (SIDE, SIDE), "<i2")
EDGES = st.sampled_from([-129, -64, -9, -1, 0, 8, 63, 64, 128, 2**20])


@settings(max_examples=6)
@given(
    st.sampled_from(["?", "u1", ">i2", "f4", "u8"]),
    st.sampled_from([(1, 1), (3, 1), (4, 8), (1, 32), (3, 4), (9, 2)]),
    st.sampled_from([1, 3]),
    st.sampled_from([0, 2, 5]),
    st.sampled_from(["u1", ">u2", worlds.PLANT]),
    st.lists(st.tuples(EDGES, EDGES), min_size=1, max_size=3),
    st.sampled_from([3, 4, 7, 9, 40]),
)
def test_every_form_of_a_world_has_the_same_levels(tmp_path_factory, dtype, sizes, bands, border, kind, places, high):
    folder, rng = tmp_path_factory.mktemp("w"), np.random.default_rng(0)
    raster = Raster("r", dtype, samples=sizes[0], chunk_blocks=sizes[1], bands=bands, border=border, fill=1)
    records = Records("b", kind, chunk_blocks=sizes[1])
    shape = (raster.samples, raster.samples, bands)[: 2 + (bands > 1)]
    written = {(bx + x, bz + z) for bx, bz in places for x, z in ((0, 0), (1, 0), (0, 1), (-1, -1))}
    blocks = {
        raster: {block: rng.integers(0, 99, shape).astype(dtype) for block in written},
        records: {block: rng.integers(0, 3, block[0] % 5 * 162, "u1").view(kind) for block in written},
    }
    write(folder / "w", blocks)
    streamer.build(folder / "w", folder / "w.pak")
    streamer.build(folder / "w", folder / "bare.pak", levels=False)
    right = {(each, level): expected(each, blocks[each], level) for each in blocks for level in (high, 1, 2)}
    for source in ("w", "w", "w.pak", "bare.pak"):
        with mounted(folder / source, cache=folder / "cache") as store:
            assert {key: loaded(store, *key) for key in right} == right


@pytest.fixture(scope="module")
def built_land(tmp_path_factory):
    folder = tmp_path_factory.mktemp("land")
    with streamer.create(folder / "w", [HEIGHT]) as editor:
        editor.write_samples("height", -256, -256, GROUND)
    shutil.rmtree(folder / "w/.streamer")
    streamer.build(folder / "w", folder / "w.pak")
    streamer.build(folder / "w", folder / "bare.pak", levels=False)
    return folder


@pytest.fixture
def land(built_land, tmp_path):
    return shutil.copytree(built_land, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def decoded(monkeypatch):
    """The number of chunks in each batch that is decoded from a field file."""
    counts, decode = [], chunk_codec.decode_rasters

    def counting(channel, plain, present):
        counts.append(len(plain))
        return decode(channel, plain, present)

    monkeypatch.setattr(chunk_codec, "decode_rasters", counting)
    return counts


def failures(store, level, ground=GROUND):
    """The chunks that are errors. All others must be right, borders too, unless they lie beside one that is."""
    found = store.level(level).load_padded(HEIGHT, listed(store.level(level), HEIGHT))
    right, half = np.pad(ground[:: 2**level, :: 2**level], 9, constant_values=-7), SIDE >> level + 1
    errors = {cell: each for cell, each in found.items() if isinstance(each, streamer.StreamerError)}
    assert len(found) == (2 * -(-half // 8)) ** 2
    for cx, cz in found.keys() - errors.keys():
        own = right[half + 8 * cz + 8 :, half + 8 * cx + 8 :][:10, :10]
        inner = slice(1, -1) if any(abs(cx - x) < 2 > abs(cz - z) for x, z in errors) else slice(None)
        assert np.array_equal(found[cx, cz].data[inner, inner], own[inner, inner])
    return errors


def crater(folder, sx=64, sz=64):
    with streamer.edit(folder) as editor:
        editor.write_samples("height", sx, sz, [[5000]])
    (ground := GROUND.copy())[256 + sz, 256 + sx] = 5000
    return ground


def damage(location, start):
    """Of the largest entry whose path starts so."""
    with streamer.Pack.open(location) as pack:
        records = [each for each in pack._reader.files() if each.path.startswith(start)]
    worlds.flip(location, max(records, key=lambda each: each.size_bytes).offset + 9)


def test_fields_of_many_tiles_and_of_unequal_tiles_have_the_same_levels(tmp_path):
    rng = np.random.default_rng(0)
    raster, records = Raster("r", "f8", samples=5, border=3, chunk_blocks=2), Records("b", "V400", chunk_blocks=2)
    counts = {(-1, 0): 700, (3, 40): 900, (40, 3): 5, (41, 4): 0, (70, 1): 9, (100, 50): 30}
    blocks = {
        raster: {(bx, bx % 7 * 9): rng.random((5, 5)) for bx in range(-20, 100, 15)},
        records: {block: np.frombuffer(rng.bytes(400 * count), "V400") for block, count in counts.items()},
    }
    streamer.build(write(tmp_path / "w", blocks), tmp_path / "w.pak")
    with mounted(tmp_path / "w") as folder, mounted(tmp_path / "w.pak") as pack:
        assert folder.level(0) is folder
        for channel, level in ((each, level) for each in blocks for level in (1, 2, 5)):
            right = expected(channel, blocks[channel], level)
            assert loaded(folder, channel, level) == loaded(pack, channel, level) == right
            sizes = [each.level(level).contents(channel, [(0, 0)])[0, 0].chunk_bytes for each in (folder, pack)]
            assert np.array_equal(*sizes)


@pytest.mark.parametrize("kind", ["distinct", "bytes", "identical", "one in each block"])
def test_each_level_keeps_about_a_quarter_of_the_records_below(kind):
    count, blocks = 2**17, (-3, 2**39)
    records = np.arange(count, dtype="<u4") if kind == "distinct" else np.zeros(count, "u1")
    if kind == "bytes":
        records = np.resize(np.frombuffer(b"free-form text", "u1"), count)
    elif kind == "one in each block":
        blocks = np.column_stack(np.divmod(np.arange(count), 256))
    ranks = thinning.ranks(records, blocks)
    for level in range(1, 6):
        assert abs((ranks >= level).sum() - count / 4**level) < 4 * (count / 4**level) ** 0.5


def test_a_records_rank_depends_on_nothing_else_in_its_block_nor_on_its_padding():
    dtype = np.dtype([("kind", "u1"), ("at", [("a", "u1"), ("b", "<u2")], 2), ("y", "<f8")], align=True)
    clean, dirty = (np.full(300 * dtype.itemsize, byte, "u1").view(dtype) for byte in (0, 255))
    for records in (clean, dirty):
        records["kind"], records["at"]["a"], records["at"]["b"], records["y"] = 1, 2, 3, np.arange(300)
    right = [rank(clean[n : n + 1].tobytes(), -5, 9, 0) for n in range(300)]
    assert dirty.tobytes() != clean.tobytes() and thinning.ranks(dirty[::-2], (-5, 9)).tolist() == right[::-2]


def test_listing_decodes_nothing_and_an_edit_redoes_only_what_lies_above_it(land, decoded):
    with mounted(land / "w", cache=land / "cache") as store:
        assert len(listed(store.level(3), HEIGHT)) == 64 and not decoded
        assert not failures(store, 3) and sum(decoded) == 64 * 64
        ground = crater(land / "w")
        decoded.clear()
        assert not failures(store, 3, ground) and sum(decoded) == 4 * 64
    decoded.clear()
    with mounted(shutil.copytree(land / "w", land / "moved"), cache=land / "cache") as store:
        assert not (failures(store, 2, ground) or failures(store, 5, ground) or decoded)
    assert {each.name for each in (land / "w").iterdir()} == {".streamer", "fields", "world.json"}


def test_a_patch_to_a_pack_without_levels_redoes_only_what_lies_above_it(land, command):
    ground = crater(land / "w", 80, 80)
    command("build", "w", shutil.copy("bare.pak", "next.pak"), "--no-levels")
    command("pack", "diff", "bare.pak", "next.pak", "up.patch")
    with mounted(land / "bare.pak", cache=land / "cache") as store:
        assert not failures(store, 3)
    command("pack", "apply", "bare.pak", "up.patch")
    with mounted(land / "bare.pak", cache=land / "cache") as store:
        assert not failures(store, 3, ground) and 0 < store.counts.bytes_read < 5 * 8192


@pytest.mark.parametrize("harm", ["flipped", "swapped", "not a folder", "small"])
def test_a_harmed_cache_costs_only_time(land, harm):
    limit_bytes = 20_000 if harm == "small" else 2**30
    with mounted(land / "bare.pak", cache=land / "cache", limit_bytes=limit_bytes) as store:
        assert not failures(store, 3)
    files = worlds.files_in(land / "cache")
    assert 0 < sum(map(len, files.values())) <= limit_bytes
    for name, other in zip(files, np.roll(list(files), 1), strict=True):
        if harm == "flipped":
            worlds.flip(land / "cache" / name, len(files[name]) // 2)
        elif harm == "swapped":
            (land / "cache" / name).write_bytes(files[other])
    if harm == "not a folder":
        shutil.rmtree(land / "cache")
        (land / "cache").touch()
    with mounted(land / "bare.pak", cache=land / "cache", limit_bytes=limit_bytes) as store:
        assert not failures(store, 3)


def test_levels_of_an_encrypted_pack_are_cached_encrypted(tmp_path):
    notes = Records("notes", "u1")
    write(tmp_path / "w", {notes: {(0, 0): b"a", (64, 0): b"b"}})
    for key in (KEY, None):
        streamer.build(tmp_path / "w", tmp_path / "w.pak", encryption_key=key, levels=False)
        with mounted(tmp_path / "w.pak", cache=tmp_path / f"{bool(key)}", key=key) as store:
            assert len(loaded(store, notes, 1)) == 2
        cached = worlds.files_in(tmp_path / f"{bool(key)}").values()
        assert {data.startswith(b"\x89WSLVC") for data in cached} == {not key}


@pytest.mark.parametrize("mod", ["mod", "mod.pak"])
def test_a_later_mount_shows_at_every_level_and_the_rest_is_still_read_from_the_pack(land, mod):
    write(land / "mod", {HEIGHT: {(64, 64): [[5000]]}})
    streamer.build(land / "mod", land / "mod.pak")
    (ground := GROUND.copy())[320:384, 320:384] = -7
    ground[320, 320] = 5000
    with mounted(land / "w.pak", land / mod) as store:
        found = store.level(3).load(HEIGHT, [(1, 1)])[1, 1]
        assert np.array_equal(found.data, ground[320:384:8, 320:384:8]) and found.written.sum() == 1
        assert store.counts.bytes_read < (land / "w.pak").stat().st_size / 8
        assert not (failures(store, 4, ground) or failures(store, 6, ground))


def test_stored_levels_take_the_fill_and_border_that_a_mod_gives(land):
    wider = Raster("height", "<i2", samples=1, border=3, fill=44)
    with mounted(land / "w.pak") as store:
        found = store.level(2).load_padded(wider, [(7, 0)])[7, 0]
    assert np.array_equal(found.data[:, :11], GROUND[244:300:4, 468::4]) and (found.data[:, 11:] == 44).all()
    assert found.bare.tolist() == [[False] * 11 + [True] * 3] * 14


@pytest.mark.parametrize("how", ["patched", "written over", "copied into a new pack", "extracted"])
def test_stale_levels_are_never_shown(land, command, how):
    ground, source = crater(land / "w"), land / "w.pak"
    streamer.build(land / "w", shutil.copy(source, land / "next.pak"), levels=how == "patched")
    with mounted(source) as store:
        assert not failures(store, 3)
        if how == "patched":
            command("pack", "diff", "w.pak", "next.pak", "up.patch")
            command("pack", "apply", "w.pak", "up.patch")
            command("pack", "compact", "w.pak")
        else:  # As a tool that knows nothing of levels might.
            with streamer.Pack.open(source, "w") as pack:
                for name, data in worlds.contents_of(land / "next.pak").items():
                    pack.write(name, data)
        assert not failures(store, 3, ground)
    if how == "copied into a new pack":
        source = worlds.make_pack(land / "copy.pak", worlds.contents_of(source))
    elif how == "extracted":
        command("pack", "extract", "w.pak", source := land / "out")
    with mounted(source) as store:
        assert not failures(store, 3, ground)
        assert (store.counts.bytes_read < 50_000) == (how == "patched")
    if how in ("patched", "written over"):
        assert ("its levels are ignored" in command("verify", source)) == (how != "patched")


def test_a_damaged_stored_level_fails_alone(land, command):
    damage(land / "w.pak", ".built/levels/2/0_0/0_0_")
    with mounted(land / "w.pak") as store:
        errors = failures(store, 2)
        assert errors.keys() == {(x, z) for x in range(8) for z in range(8)}
        assert isinstance(errors[0, 0], CorruptDataError) and 'channel "height", level 2' in str(errors[0, 0])
        assert not (failures(store, 1) or failures(store, 3))
        beside = store.level(2).load_padded(HEIGHT, [(-1, 0)])[-1, 0]
        assert np.array_equal(beside.data, GROUND[252:292:4, 220:260:4])
    assert "level 2" in command("verify", "w.pak", fails=True)


def test_levels_above_a_damaged_coarsest_one_come_from_below_it(land):
    damage(land / "w.pak", ".built/levels/3/0_0/0_0_")
    with mounted(land / "w.pak") as store:
        assert len(failures(store, 3)) == 16 and not failures(store, 4)


def test_a_damaged_index_of_levels_costs_only_time(land, command, caplog):
    damage(land / "w.pak", ".built/levels/index")
    with mounted(land / "w.pak") as store:
        assert not failures(store, 3) and "worked out" in caplog.text
    assert "levels/index" in command("verify", "w.pak", fails=True)


@pytest.mark.parametrize("part", ["chunk", "header"])
def test_a_damaged_field_spoils_only_the_coarse_chunks_that_hold_its_samples(land, part):
    location = land / "w/fields/1_1.field"
    sound = location.read_bytes()
    header = field.decode_header(sound[: field.HEADER_BYTES], (1, 1), "")
    index = field.decode_index(sound[header.index_cluster * 128 :][: header.index_bytes], header, "")
    worlds.flip(location, index["height"].chunks[9].runs[0][0] * 128 + 20 if part == "chunk" else 20)
    with mounted(land / "w", cache=land / "cache") as store:
        spoilt = {level: set(failures(store, level)) for level in (2, 3, 4, 7)}
        if part == "chunk":  # It holds samples 72 to 79 of each axis.
            assert spoilt == {2: {(2, 2)}, 3: {(1, 1)}, 4: set(), 7: set()}
        else:
            assert spoilt == {2: {(2, 2), (2, 3), (3, 2), (3, 3)}, 3: {(1, 1)}, 4: {(0, 0)}, 7: set()}
        location.write_bytes(sound)
        assert not failures(store, 3)


def test_a_commit_in_the_middle_of_a_read_neither_mixes_nor_stays_in_the_cache(land, monkeypatch):
    load, edits = FieldStore.load, []

    def interrupted(store, channel, chunks):
        if (8, 8) in chunks and not edits:
            edits.append(None)
            crater(land / "w")
        return load(store, channel, chunks)

    with mounted(land / "w", cache=land / "cache") as store:
        monkeypatch.setattr(FieldStore, "load", interrupted)
        assert store.level(3).load(HEIGHT, [(1, 1)])[1, 1].data[0, 0] == 5000
        with streamer.edit(land / "w") as editor:
            editor.undo()
        assert store.level(3).load(HEIGHT, [(1, 1)])[1, 1].data[0, 0] == GROUND[320, 320]


def test_levels_honour_the_journal_of_a_commit_that_was_cut_short():
    with mounted(GOLDEN / "world-1") as whole, mounted(GOLDEN / "world-1-mid-commit") as cut_short:
        height = whole.require_manifest().channels["height"]
        assert loaded(cut_short, height, 1) == loaded(whole, height, 1) != {}


def test_threads_share_the_work_and_a_cancelled_one_stops_at_once(land, decoded, monkeypatch):
    load, entered, gate = FieldStore.load, threading.Event(), threading.Event()

    def gated(store, channel, chunks):
        entered.set()
        gate.wait()
        return load(store, channel, chunks)

    monkeypatch.setattr(FieldStore, "load", gated)
    with mounted(land / "w", cache=land / "cache") as store, ThreadPoolExecutor(4) as threads:
        calls = [CancellableCall(), CancellableCall()]
        working = threads.submit(calls[0].run, store.level(3).load, HEIGHT, [(0, 0)])
        entered.wait()
        waiting = threads.submit(calls[1].run, store.level(4).load, HEIGHT, [(0, 0)])
        calls[1].cancel()
        error = waiting.exception()
        calls[0].cancel()
        gate.set()
        assert is_passing(error) and is_passing(working.exception()) and sum(decoded) == 64
        assert not any(threads.map(lambda level: failures(store, level), (5, 4, 3, 2)))
        assert sum(decoded) == 64 + 64 * 64


def test_lookups_at_many_levels_share_their_round_trips(land):
    wanted = {(HEIGHT, level): [(x, z) for x in range(2) for z in range(2)] for level in range(12)}
    with servers.FaultyHost(land).running() as host, mounted(f"{host.url}/w.pak", cache=land / "cache") as store:
        store.prefetch(fields={key: [(0, 0)] for key in wanted}, chunks=wanted)
        assert len(host.visits) <= 10 and host.sent_bytes() < (land / "w.pak").stat().st_size / 2
        for (_, level), chunks in wanted.items():
            assert store.level(level).load_padded(HEIGHT, chunks)[0, 0].data[1, 1] == GROUND[256, 256]
        assert not host.visits


def golden_blocks():
    places = [(-1, 0), (0, 0), (1, 0), (64, 1), (130, -2)]
    return {
        Raster("height", "i2", border=1, fill=-7, chunk_blocks=2): {
            (bx, bz): worlds.heights(4 * bx, 4 * bz, 4, 4) for bx, bz in places
        },
        Records("plants", worlds.PLANT, chunk_blocks=2): {
            (bx, bz): np.array([(bx, n // 2, 1) for n in range(50)], worlds.PLANT) for bx, bz in places
        },
    }


def test_the_first_form_of_stored_levels_opens(command):
    with mounted(GOLDEN / "levels-1.pak") as store:
        for channel, blocks in golden_blocks().items():
            for level in (1, 2, 3):
                assert loaded(store, channel, level) == expected(channel, blocks, level)
        assert store._sources()[0].levels.index.top == 2
    assert "is sound" in command("verify", GOLDEN / "levels-1.pak")
