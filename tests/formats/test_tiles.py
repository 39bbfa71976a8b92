"""Every mode of a built tile gives back the same bits, whole or in part."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamer
from streamer.formats import tile_codec

DTYPES = ["?", "u1", "i1", "<i2", ">i2", "<u2", "<f2", "<u4", ">f4", "<i8", "<f8"]


def ground(rng, dtype, side, bands, slope):
    """Hills with a few cliffs, made in the dtype's own bits so that floats get NaNs too."""
    bits = np.dtype(f"i{dtype.itemsize}")
    hills = rng.integers(-slope, slope + 1, (side, side, bands)).cumsum(axis=0)
    hills[rng.random(hills.shape) < 0.004] = -(2**62) + 12_345
    if dtype.kind == "b":
        return hills % 2 == 0
    return hills.astype(bits).view(dtype.newbyteorder("=")).astype(dtype)


@given(st.sampled_from(DTYPES), st.integers(1, 70), st.sampled_from([1, 3]), st.integers(0, 2**32))
def test_a_strip_of_any_modes_decodes_to_the_same_bits_and_leaves_gaps_alone(dtype, side, bands, seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    rows = slice(*sorted(rng.choice(side + 1, 2, replace=False).tolist()))
    expected, parts = np.ones((rows.stop - rows.start, 0, bands), dtype), []
    for slope in (0, 20, 30_000):
        square = ground(rng, dtype, side, bands, slope)
        for data in tile_codec.candidates(square):
            assert len(data) <= tile_codec.largest_bytes(dtype, side, bands)
            tile = tile_codec.checked(data, dtype, side, bands, "tile")
            assert tile_codec.decode([tile, tile], dtype)[1].tobytes() == square.tobytes()
            columns, left = slice(*sorted(rng.choice(side + 1, 2, replace=False).tolist())), expected.shape[1]
            gap = np.ones((len(expected), rng.integers(2), bands), dtype)
            parts.append(tile_codec.Part(tile, rows, columns, left))
            expected = np.concatenate([expected, square[rows, columns], gap], axis=1, dtype=dtype)
    strip = np.ones_like(expected)
    tile_codec.decode_strip(parts, strip)
    assert strip.tobytes() == expected.tobytes()


def test_words_are_as_the_format_says():
    square = ground(np.random.default_rng(1), np.dtype("<i2"), 9, 1, 100)[:, :, 0].clip(-999)
    square[4, 4] = 30_000
    (data,) = (each for each in tile_codec.candidates(square) if each[0] == 3)
    count, *numbers = struct.unpack("<xI3x18Q9h2I2h", data)
    rises = []
    for word in numbers[:18]:
        rises += struct.unpack("<8b", (word * 0x0101010101010101 % 2**64).to_bytes(8, "little"))
    for place, rise in zip(numbers[27:29], numbers[29:], strict=True):
        rises[place] = rise
    assert count == 2
    assert np.array_equal(np.reshape(rises, (9, 16))[:, :9].cumsum(axis=0) + numbers[18:27], square)


@pytest.mark.parametrize("slope", [20, 30_000])
def test_a_tile_of_the_wrong_size_or_mode_is_damage(slope):
    dtype = np.dtype("i2")
    for data in tile_codec.candidates(ground(np.random.default_rng(0), dtype, 32, 1, slope)):
        for wrong in (data[:-1], data + b"\0", b"\4" + data[1:], data[:1] + b"\xff" * 4 + data[5:], b""):
            with pytest.raises(streamer.CorruptDataError):
                tile_codec.checked(wrong, dtype, 32, 1, "tile")


@pytest.mark.parametrize("border", [0, 3])
def test_a_large_read_of_mixed_and_missing_tiles_equals_the_folders(tmp_path, border):
    rng = np.random.default_rng(2)
    channel = streamer.Raster("h", "i2", samples=1, fill=-7, border=border)
    with streamer.create(tmp_path / "w", [channel]) as editor:
        for fx, fz in np.ndindex(5, 3):
            if slope := [0, 1, 20, 30_000][(fx + 2 * fz) % 4]:
                hills = ground(rng, channel.dtype, 64, 1, slope)[: 64 - fx, :, 0]
                editor.write_samples("h", fx * 64 - 128, fz * 64 - 64, hills if slope > 1 else hills % 2 * 999)
    streamer.build(tmp_path / "w", tmp_path / "w.pak")
    with streamer.open_map(tmp_path / "w") as folder, streamer.open_map(tmp_path / "w.pak") as pack:
        for _ in range(30):
            area = *rng.integers(-200, 60, 2).tolist(), *rng.integers(0, 400, 2).tolist()
            assert np.array_equal(pack.read_samples("h", *area), folder.read_samples("h", *area))


def test_a_field_whose_blocks_are_whole_tiles_may_have_any_of_them(tmp_path):
    with streamer.create(tmp_path / "w", [streamer.Raster("h", "u1", samples=48, chunk_blocks=1)]) as editor:
        for bz, bx in np.ndindex(64, 8):
            editor.write_block("h", bx * 8, bz, np.full((48, 48), 5))
    streamer.build(tmp_path / "w", tmp_path / "w.pak")
    with streamer.open_map(tmp_path / "w.pak") as pack:
        assert pack.read_samples("h", 0, 0, 8 * 48, 1).tolist() == [[5] * 48 + [0] * 7 * 48]
