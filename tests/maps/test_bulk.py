"""Sampling a map, and adding records by where they stand."""

import math
from collections import defaultdict

import numpy as np
import pytest

import streamer
from streamer.maps import sampling

TREE = np.dtype([("kind", "u1"), ("id", "u4")], align=True)


@pytest.mark.parametrize(("border", "bands"), [(0, 1), (2, 1), (0, 3)])
def test_a_map_samples_what_a_game_does_once_all_is_loaded(tmp_path, monkeypatch, border, bands):
    rng = np.random.default_rng(0)
    channel = streamer.Raster("h", "i2", border=border, bands=bands, fill=-7, chunk_blocks=2)
    with streamer.create(tmp_path / "w", [channel], block_size=2.4) as editor:
        editor.write_samples("h", -16, -8, rng.integers(0, 999, (24, 29, bands)).squeeze())
    streamer.build(tmp_path / "w", tmp_path / "w.pak")
    x, z = rng.uniform(-12, 12, (2, 50, 40))
    monkeypatch.setattr(sampling, "_BATCH_BYTES", 1000)
    with streamer.open(tmp_path / "w") as world:
        world.add_window(streamer.Circle(0, 0, 30))
        list(world.poll_until_settled(20))
        for source in "w", "w.pak":
            with streamer.open_map(tmp_path / source) as opened:
                for method in "triangle", "linear", "nearest":
                    assert np.array_equal(opened.sample("h", x, z, method), world.sample("h", x, z, method=method))


def test_an_editor_samples_its_own_changes(tmp_path):
    with streamer.create(tmp_path, [streamer.Raster("h", "f4", fill=5)]) as editor:
        editor.write_samples("h", 31, 0, [[0, 0], [0, 8]])
        assert [editor.sample("h", 31.5, 0.5, method) for method in ("triangle", "linear", "nearest")] == [4, 2, 8]
        assert editor.sample("h", -1e9, 0) == 5 and editor.sample("h", [], []).shape == (0,)
        for arguments in (math.nan, 0), ([1, 2], [1, 2, 3]), (0, 0, "cubic"):
            with pytest.raises(streamer.InvalidInputError):
                editor.sample("h", *arguments)


def test_records_join_the_block_under_them_among_other_changes(tmp_path):
    rng, expected = np.random.default_rng(0), defaultdict(list)
    cells = [(bx, bz) for bx in range(-5, 5) for bz in range(-5, 5)]

    def check(opened):
        found = {cell: block.tolist() for cell in cells if (block := opened.read_block("t", *cell)) is not None}
        assert found == expected

    with streamer.create(tmp_path, [streamer.Records("t", TREE, chunk_blocks=4)]) as editor:
        for turn in range(6):
            x, z = rng.uniform(-20, 20, (2, 40))
            trees = np.array([(turn, number) for number in range(40)], TREE)
            editor.add_records("t", x, z, trees)
            for tree, *place in zip(trees.tolist(), x, z, strict=True):
                expected[tuple(math.floor(each / 4) for each in place)].append(tree)
            deleted, emptied, written = (cells[each] for each in rng.choice(100, 3, replace=False))
            editor.delete_block("t", *deleted)
            editor.write_block("t", *emptied, [])
            editor.write_block("t", *written, [(99, turn)])
            expected.pop(deleted, None)
            expected[emptied], expected[written] = [], [(99, turn)]
            check(editor)
            if turn % 3 == 2:
                editor.commit()
                assert editor.undo() and editor.redo()
    with streamer.open_map(tmp_path) as opened:
        check(opened)


def test_records_that_do_not_fit_add_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.model.limits.BLOCK_BYTES", 64)
    with streamer.create(tmp_path, [streamer.Records("r", "u1"), streamer.Raster("h", "u1")]) as editor:
        editor.add_records("r", -0.001, 0, b"abc")
        editor.add_records("r", [], [], [])
        for bad in (
            ("h", 0, 0, [1]),
            ("r", [0, 1], [0, 1], [1]),
            ("r", math.inf, 0, [1]),
            ("r", 0, 0, [256]),
            ("r", 1e14, 0, [1]),
        ):
            with pytest.raises(streamer.InvalidInputError):
                editor.add_records(*bad)
        with pytest.raises(streamer.LimitError):
            editor.add_records("r", [-99] + [-1] * 62, 0, bytes(63))
        assert editor.extent("r") == (-1, 0, 0, 1) and editor.read_block("r", -1, 0).tobytes() == b"abc"
