import json
import random
import shutil

import numpy as np
import pytest

import streamer
from streamer import InvalidInputError, Raster, Records, Scene
from tests import power, worlds

NESTED = np.dtype([("id", ">u2"), ("at", "<f4", (3,)), ("tag", [("name", "S4"), ("on", "?")])], align=True)


@pytest.fixture
def editor(tmp_path):
    channels = [Raster("h", "i2", fill=-1), Raster("f", "f4"), Records("p", worlds.PLANT), Records("b", "u1")]
    with streamer.create(tmp_path, [*channels, Scene("s", "s.json")]) as editor:
        yield editor


def snapshot(folder):
    return {path.name: path.read_bytes() for path in (folder / "fields").iterdir()}


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_agree_with_a_plain_model(tmp_path, seed):
    rng, chunk_blocks = random.Random(seed), [1, 2, 8, 8, 16, 64][seed]
    channels = [
        Raster("h", "i2", samples=2, fill=9, chunk_blocks=chunk_blocks),
        Records("b", "u1", chunk_blocks=chunk_blocks),
    ]
    editor = streamer.create(tmp_path, channels)
    samples, written, records = np.full((320, 320), 9), np.zeros((160, 160), bool), {}
    committed = samples.copy(), written.copy(), {}
    for _ in range(120):
        action, bx, bz = rng.random(), rng.choice([-66, -65, -64, -2, -1, 0, 1, 63, 64]), rng.randrange(-3, 3)
        if action < 0.3:
            x, z, width, depth = (
                bx * 2 + 160 + rng.randrange(2),
                rng.randrange(150, 165),
                *rng.choices(range(1, 20), k=2),
            )
            samples[z : z + depth, x : x + width] = data = worlds.heights(rng.randrange(99), 0, width, depth)
            written[z // 2 : (z + depth + 1) // 2, x // 2 : (x + width + 1) // 2] = True
            editor.write_samples("h", x - 160, z - 160, data)
        elif action < 0.55:
            records[bx, bz] = rng.randbytes(rng.choice([0, 1, 100, 3000]))
            editor.write_block("b", bx, bz, records[bx, bz])
        elif action < 0.75:
            editor.delete_block("b", bx, bz)
            editor.delete_block("h", bx, bz)
            records.pop((bx, bz), None)
            samples[bz * 2 + 160 : bz * 2 + 162, bx * 2 + 160 : bx * 2 + 162], written[bz + 80, bx + 80] = 9, False
        elif action < 0.8:
            editor.rollback()
            samples, written, records = (each.copy() for each in committed)
        else:
            editor.commit()
            committed = samples.copy(), written.copy(), records.copy()
            if action > 0.95:
                editor.close()
                editor = streamer.edit(tmp_path)
        zs, xs = np.nonzero(written)
        assert editor.extent("h") == ((xs.min() - 80, zs.min() - 80, xs.max() - 79, zs.max() - 79) if len(xs) else None)
        assert np.array_equal(editor.read_samples("h", -160, -12, 320, 40), samples[148:188])
        assert (editor.read_block("h", bx, bz) is not None) == written[bz + 80, bx + 80]
    editor.close()
    with streamer.open_map(tmp_path) as opened:
        for bx in range(-66, 66):
            block = opened.read_block("b", bx, 0)
            assert records.get((bx, 0)) == (None if block is None else block.tobytes())


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", ">u2", "u4", "i8", "u8", "f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize("bands", [1, 3])
def test_every_bit_of_every_dtype_comes_back(tmp_path, dtype, bands):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 50 * 37 * bands * 8, "u1")
    data = noise.view(dtype)[: 50 * 37 * bands].reshape(50, 37, bands).squeeze()
    with streamer.create(tmp_path, [Raster("r", dtype, bands=bands)]) as editor:
        editor.write_samples("r", -20, -3, data)
    with streamer.open_map(tmp_path) as opened:
        back = opened.read_samples("r", -20, -3, 37, 50)
    assert back.dtype == data.dtype and back.tobytes() == data.tobytes()


def test_channels_come_back_as_they_were_declared(tmp_path):
    channels = [
        Raster('../a/b: "c"\n', "f4", fill=np.nan, border=2),
        Raster("A", "f4", fill=0.1),
        Raster("a", "u1", bands=3, fill=(1, 2, 3), samples=7, chunk_blocks=2),
        Raster("", "u8", fill=2**64 - 1),
        Records("世界", NESTED),
        Records("when", "M8[s]"),
        Scene("s", "Scenes\\a.txt"),
    ]
    record = np.array([(7, (1, 2, 3), (b"oak", True))], NESTED)
    with streamer.create(tmp_path, channels, block_size=2.5) as editor:
        editor.write_block("世界", 2**40, -(2**40), record)
        editor.write_block("世界", 0, 0, [(7, (1, 2, 3), (b"oak", True))])
    with streamer.open_map(tmp_path) as opened:
        assert list(opened.channels.values()) == channels and opened.block_size == 2.5
        assert opened.read_block("世界", 2**40, -(2**40)) == record == opened.read_block("世界", 0, 0)
        assert opened.read_samples("a", 0, 0, 1, 1).tolist() == [[[1, 2, 3]]]


def test_a_block_can_be_rewritten_at_any_size_and_its_clusters_are_reused(editor, tmp_path):
    rng = random.Random(0)
    for size in [10, 300_000, 0, 50_000, *[rng.randrange(50_000) for _ in range(40)]]:
        editor.write_block("b", 3, 3, data := rng.randbytes(size))
        editor.commit()
        assert editor.read_block("b", 3, 3).tobytes() == data
    assert len(snapshot(tmp_path)["0_0.field"]) < 110_000


@pytest.mark.parametrize(("blocks", "chunk_blocks"), [(1, 8), (3, 1), (30, 2)])
def test_a_field_stays_within_twice_its_live_bytes(tmp_path, blocks, chunk_blocks):
    rng, live = random.Random(blocks), {}
    growing = [(rng.randrange(blocks), int(2 ** rng.uniform(12, 17))) for _ in range(60)]
    with streamer.create(tmp_path, [Records("b", "u1", chunk_blocks=chunk_blocks)]) as editor, power.fragile(tmp_path):
        for bx, size in [*growing, *[(bx, 4000) for bx in range(blocks)]]:
            live[bx] = rng.randbytes(size)
            editor.write_block("b", bx, 0, live[bx])
            editor.commit()
            assert len(snapshot(tmp_path)["0_0.field"]) <= 2 * sum(map(len, live.values()))
        assert {bx: editor.read_block("b", bx, 0).tobytes() for bx in live} == live


@pytest.fixture
def pull(editor, tmp_path, tmp_path_factory):
    """Makes a change in a copy of the world, and brings its files over as git would."""

    def pull(change):
        theirs = shutil.copytree(tmp_path, tmp_path_factory.mktemp("theirs") / "w", ignore=without_private_files)
        with streamer.edit(theirs) as other:
            change(other)
        shutil.rmtree(tmp_path / "fields", ignore_errors=True)
        shutil.copytree(theirs, tmp_path, ignore=without_private_files, dirs_exist_ok=True)

    without_private_files = shutil.ignore_patterns(".streamer")
    return pull


def test_uncommitted_samples_lie_over_a_pull_even_within_one_block(editor, pull):
    editor.write_samples("h", 0, 0, np.zeros((4, 8)))
    editor.commit()
    editor.write_samples("h", 1, 0, [[1]])
    editor.write_samples("h", 2, 0, [[2]])
    pull(lambda other: other.write_samples("h", 2, 0, [[7, 8, 9]]))
    editor.commit()
    assert editor.read_samples("h", 0, 0, 6, 1).tolist() == [[0, 1, 2, 8, 9, 0]]
    assert editor.undo() and editor.read_samples("h", 0, 0, 6, 1).tolist() == [[0, 0, 7, 8, 9, 0]]


def test_an_uncommitted_edit_does_not_bring_back_what_a_pull_deleted(editor, pull):
    editor.write_block("h", 1, 0, np.zeros((4, 4)))
    editor.commit()
    editor.write_samples("h", 3, 0, [[1]])
    pull(lambda other: other.delete_block("h", 1, 0))
    assert editor.read_samples("h", 2, 0, 3, 1).tolist() == [[-1, 1, -1]]


def test_channels_added_here_and_by_a_pull_are_all_kept(editor, pull, tmp_path):
    editor.add_channel(Records("ours", "u1"))
    editor.add_channel(Records("both", "u1"))
    pull(lambda other: (other.add_channel(Records("theirs", "u1")), other.add_channel(Records("both", "u1"))))
    editor.write_block("theirs", 0, 0, b"known without reopening")
    editor.commit()
    with streamer.open_map(tmp_path) as opened:
        assert list(opened.channels)[5:] == ["theirs", "both", "ours"] and opened.extent("theirs") == (0, 0, 1, 1)


def test_changes_to_a_channel_that_a_pull_redefined_wait_in_the_editor(editor, pull, tmp_path):
    before = (tmp_path / "world.json").read_bytes()
    editor.add_channel(Records("new", "u1"))
    editor.write_block("new", 0, 0, b"ours")
    pull(lambda other: other.add_channel(Raster("new", "f4")))
    with pytest.raises(InvalidInputError, match='from elsewhere, and its channel "new"'):
        editor.commit()
    (tmp_path / "world.json").write_bytes(before)
    editor.commit()
    assert editor.read_block("new", 0, 0).tobytes() == b"ours"


def test_a_write_touches_only_its_own_chunk_and_field(editor, tmp_path):
    editor.write_samples("h", 0, 0, np.random.default_rng(0).integers(0, 999, (256, 512)))
    editor.commit()
    before = snapshot(tmp_path)
    editor.write_block("h", 70, 5, np.zeros((4, 4)))
    editor.commit()
    after = snapshot(tmp_path)
    assert before.keys() == {"0_0.field", "1_0.field"} and after["0_0.field"] == before["0_0.field"]
    assert after["1_0.field"][128:].startswith(before["1_0.field"][128:])
    editor.write_block("h", 70, 5, np.zeros((4, 4)))
    editor.delete_block("b", 0, 0)
    editor.commit()
    assert snapshot(tmp_path) == after


def test_an_exception_rolls_back_and_others_see_only_commits(tmp_path):
    with pytest.raises(KeyError), streamer.create(tmp_path, [Records("b", "u1")]) as editor:
        editor.write_block("b", 0, 0, b"kept")
        editor.commit()
        editor.write_block("b", 0, 0, b"lost")
        editor.add_channel(Records("lost", "u1"))
        with streamer.open_map(tmp_path) as opened:
            assert opened.read_block("b", 0, 0).tobytes() == b"kept"
        raise KeyError
    with streamer.edit(tmp_path) as editor:
        assert editor.read_block("b", 0, 0).tobytes() == b"kept" and list(editor.channels) == ["b"]


def test_arrays_are_not_shared_with_the_caller(editor):
    block = np.ones((4, 4), "i2")
    editor.write_block("h", 0, 0, block)
    block[:] = editor.read_block("h", 0, 0)[:] = 2
    assert (editor.read_block("h", 0, 0) == 1).all()


def test_a_second_editor_or_world_is_refused(editor, tmp_path):
    with pytest.raises(streamer.LockedError):
        streamer.edit(tmp_path)
    editor.close()
    with pytest.raises(InvalidInputError, match="already holds a world"):
        streamer.create(tmp_path, [])
    with pytest.raises(InvalidInputError, match="closed"):
        editor.write_block("b", 0, 0, b"")


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("write_block", ("nope", 0, 0, b"")),
        ("write_block", ("s", 0, 0, b"")),
        ("write_block", ("h", 0.5, 0, np.zeros((4, 4)))),
        ("write_block", ("h", 2**50, 0, np.zeros((4, 4)))),
        ("write_block", ("h", 0, 0, np.zeros((4, 5)))),
        ("write_block", ("h", 0, 0, None)),
        ("write_block", ("b", 0, 0, [[1]])),
        ("write_block", ("b", 0, 0, [-1])),
        ("write_block", ("b", 0, 0, "text")),
        ("write_block", ("p", 0, 0, [(1, 2, 256)])),
        ("write_block", ("p", 0, 0, [(1, 2, 1.5)])),
        ("write_block", ("p", 0, 0, [(1, 2)])),
        ("write_block", ("p", 0, 0, np.zeros(3))),
        ("write_block", ("p", 0, 0, np.zeros(3, [("a", "f4"), ("b", "f4"), ("c", "u1")]))),
        ("write_samples", ("h", 0, 0, [[40000]])),
        ("write_samples", ("h", 0, 0, np.array([[40000]], "u2"))),
        ("write_samples", ("h", 0, 0, [[1.5]])),
        ("write_samples", ("h", 0, 0, np.array([[np.nan]]))),
        ("write_samples", ("h", 0, 0, [[np.nan]])),
        ("write_samples", ("h", 0, 0, [[1], [1, 2]])),
        ("write_samples", ("h", 0, 0, [1, 2])),
        ("write_samples", ("f", 0, 0, [[1e300]])),
        ("write_samples", ("f", 0, 0, [[1j]])),
        ("write_samples", ("f", 0, 0, [["1"]])),
        ("write_samples", ("f", 0, 0, [[None]])),
        ("write_samples", ("b", 0, 0, [[1]])),
        ("read_samples", ("h", 0, 0, -1, 1)),
        ("add_channel", (Records("h", "u1"),)),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(editor, method, arguments):
    with pytest.raises(InvalidInputError):
        getattr(editor, method)(*arguments)
    assert [editor.extent(name) for name in "hfpb"] == [None] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: Raster("h", "O"),
        lambda: Raster("h", "nonsense"),
        lambda: Raster("h", "u1", fill=-1),
        lambda: Raster("h", "u1", fill=np.nan),
        lambda: Raster("h", "u1", samples=0),
        lambda: Raster("h", "u1", chunk_blocks=3),
        lambda: Records("h", "u1", chunk_blocks=128),
        lambda: Records("h", [("a", "O")]),
        lambda: Records("h", None),
        lambda: Scene(5, "a"),
        lambda: Scene("s", "../a"),
    ],
)
def test_bad_channels_are_refused(make):
    with pytest.raises(InvalidInputError):
        make()


def test_input_past_a_limit_is_refused(editor):
    with pytest.raises(streamer.LimitError):
        Raster("h", "f8", samples=10**5)
    with pytest.raises(streamer.LimitError):
        editor.write_block("b", 0, 0, np.zeros(64 * 2**20 + 1, "u1"))
    with pytest.raises(streamer.LimitError):
        editor.read_samples("h", 0, 0, 10**6, 10**6)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ({"dtype": "<f2"}, "was written as"),
        ({"chunk_blocks": 4}, "was written as"),
        ({"sample": 8}, "sample"),
        ({"Samples": 4}, "twice"),
        ({"dtype": "O"}, "dtype"),
    ],
)
def test_an_edit_to_world_json_is_never_misread(editor, tmp_path, edit, problem):
    editor.write_samples("h", 0, 0, [[-5]])
    editor.close()
    world = json.loads((tmp_path / "world.json").read_text())
    world["channels"][0] |= edit
    (tmp_path / "world.json").write_text(json.dumps(world))
    with pytest.raises(InvalidInputError, match=problem), streamer.open_map(tmp_path) as opened:
        opened.read_block("h", 0, 0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_world_json_may_be_saved_by_notepad_with_a_new_fill(editor, tmp_path, encoding):
    editor.write_samples("h", 0, 0, np.full((4, 4), 5))
    editor.close()
    text = (tmp_path / "world.json").read_text().replace('"fill": -1', '"Fill": 8').replace('"<i2"', '"int16"')
    (tmp_path / "world.json").write_text(text, encoding, newline="\r\n")
    with streamer.open_map(tmp_path) as opened:
        assert opened.read_samples("h", 3, 0, 2, 1).tolist() == [[5, 8]]


@pytest.mark.parametrize("kind", ["raster", "records"])
@pytest.mark.parametrize(
    "dtype", ["(2,f4", ",f4", [["x", "f4,,i2"]], {"id": "u4"}, ["id"], [["x"]], [["x", "f4", [2**70]]], 4], ids=str
)
def test_a_mistyped_dtype_in_world_json_is_named(tmp_path, kind, dtype):
    worlds.write_files(tmp_path, {"world.json": {"channels": [{"kind": kind, "name": "a", "dtype": dtype}]}})
    with pytest.raises(InvalidInputError, match=r"world\.json.*dtype"):
        streamer.open_map(tmp_path)


def test_a_world_from_a_later_release_says_so(tmp_path):
    worlds.write_files(tmp_path, {"world.json": {"format": 2, "planets": []}})
    with pytest.raises(InvalidInputError, match="upgrade"):
        streamer.open_map(tmp_path)


@pytest.mark.parametrize(
    "dtype",
    [">c8", ">U2", "V3", "m8[ms]", [(("title", "a"), ">i4")], [("a", [("x", "u1")], (2,)), ("é b", "f2", (2, 2))]],
    ids=str,
)
def test_records_of_any_dtype_come_back_from_a_folder_and_a_pack(tmp_path, dtype):
    name, records = "../CON\0😀", np.frombuffer(b"\0\0\0A" * 3 * np.dtype(dtype).itemsize, dtype)
    with streamer.create(str(tmp_path / "w"), [Records(name, dtype)]) as editor:
        editor.write_block(name, -1, -65, records[::2])
        editor.write_block(name, -2, -65, records[:0])
    streamer.build(str(tmp_path / "w"), str(tmp_path / "w.pak"))
    for source in ("w", "w.pak"):
        with streamer.open_map(str(tmp_path / source)) as opened:
            full, empty, absent = (opened.read_block(name, bx, -65) for bx in (-1, -2, -3))
            assert (full.dtype, full.tobytes(), len(empty), absent) == (records.dtype, records[::2].tobytes(), 0, None)


def test_a_closed_editor_says_so_and_touches_nothing(tmp_path):
    (editor := streamer.create(tmp_path / "w", [Raster("h", "u1")])).close()
    shutil.rmtree(tmp_path / "w")
    editor.close()
    for call in (editor.undo, editor.redo, editor.commit, lambda: editor.extent("h")):
        with pytest.raises(InvalidInputError, match="closed"):
            call()
    assert not (tmp_path / "w").exists()


def test_an_empty_rectangle_reads_and_writes_nothing(editor):
    editor.write_samples("h", -5, 1, np.zeros((3, 0)))
    assert editor.extent("h") is None and editor.read_samples("h", -5, 1, 0, 3).shape == (3, 0) and not editor.undo()
