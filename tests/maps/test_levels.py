import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import streamer
from streamer import Raster, Records
from tests import worlds
from tests.maps.level_worlds import expected, loaded, mounted, write

EDGES = st.sampled_from([-129, -64, -9, -1, 0, 8, 63, 64, 128, 2**20])


@settings(max_examples=12)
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
    right = {(each, level): expected(each, blocks[each], level) for each in blocks for level in (high, 1, 2)}
    for source in ("w", "w", "w.pak"):
        with mounted(folder / source, cache=folder / "cache") as store:
            assert {key: loaded(store, *key) for key in right} == right
