"""`chunk.read`: a decoder that looks at other channels."""

import pickle
import random

import numpy as np
import pytest

import streamer
from streamer import ChunkKey, DecodeError, InvalidInputError, Raster
from tests.simulation import Simulation


@pytest.fixture
def painted(tmp_path):
    channels = [Raster("h", "i2"), Raster("paint", "u1", samples=2, border=1), Raster("odd", "u1", chunk_blocks=2)]
    with streamer.create(
        tmp_path / "w", [*channels, streamer.Records("trees", "u1"), streamer.Scene("s", "s.json")]
    ) as editor:
        editor.write_samples("h", 0, 0, np.ones((512, 512)))
        editor.write_samples("paint", 0, 0, np.full((256, 128), 7))
    return tmp_path / "w"


def paint_of(chunk):
    if (paint := chunk.read("paint")) is None:
        return None
    assert (paint.origin, paint.size, paint.key.level) == (chunk.origin, chunk.size, chunk.key.level)
    assert paint.read("trees") is None
    return int(paint.padded[1, 1]), int(paint.padded[1, 0])


@pytest.mark.parametrize("worker", ["thread", "process"])
def test_a_decoder_reads_another_channel_at_its_own_level_and_follows_changes(play, painted, tmp_path, worker):
    decode = paint_of if worker == "thread" else streamer.offload(paint_of)
    game = play(painted, chunk_decoders={"h": decode}, save=tmp_path / "save", worker=worker)
    game.watch(0, 0, 9000, detail=1, channels=["h"])
    game.settle()
    assert not game.failures and {key.level for key in game.shown} == {0, 1, 2}
    assert all(
        (event.value or [None])[0] == (7 if event.chunk.origin[0] < 256 else None) for event in game.shown.values()
    )
    game.world.changes.write_samples("paint", 0, 0, [[8]])
    game.world.changes.write_samples("paint", 192, 192, [[9]])
    game.world.changes.write_samples("paint", 33, 33, [[7]])
    changed = {event.key: event.value for event in game.settle()}
    assert changed == {ChunkKey("h", 0, 0): (8, 0), ChunkKey("h", 3, 3, 2): (9, 0)}


def test_a_new_core_knows_what_each_chunk_was_made_from(painted, tmp_path, monkeypatch):
    settings = {"chunk_decoders": {"h": paint_of}, "save": tmp_path / "save"}
    with Simulation(painted, random.Random(0), monkeypatch, **settings) as game:
        game.watch(40, 40, 30, channels=["h"])
        game.settle()
        game.kill_core()
        assert not game.settle()
        game.world.changes.write_samples("paint", 15, 16, [[3]])
        assert {event.key: event.value for event in game.settle()}[ChunkKey("h", 1, 1)] == (7, 3)


@pytest.mark.parametrize(
    ("name", "why"), [("odd", "chunk_blocks"), ("s", '"s"'), ("weeds", "weeds"), ("paint", "step")]
)
def test_a_channel_that_cannot_be_read_fails_the_chunk_by_name(play, painted, name, why):
    game = play(painted, chunk_decoders={"h": lambda chunk: chunk.read(name)}, generators={"paint": lambda region: 0})
    game.watch(2000, 0, 1600, detail=1, channels=["h"])
    game.settle()
    assert game.failures and all(
        isinstance(each.error, DecodeError) and why in str(each.error) for each in game.failures
    )


def test_a_chunk_reads_nothing_outside_its_decoder(play, painted):
    for decoders in {}, {"h": paint_of}:
        game = play(painted, chunk_decoders=decoders)
        game.watch(9, 9, 1, channels=["h"])
        (event,) = game.settle()
        for chunk in event.chunk, pickle.loads(pickle.dumps(event.chunk)):
            with pytest.raises(InvalidInputError, match="inside the decoder"):
                chunk.read("paint")
