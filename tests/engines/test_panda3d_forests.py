import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines import panda3d
from streamer.engines.panda3d import Shaders, forest_decoder
from streamer.tools.island import models
from tests.engines.studio import BACKGROUND, Studio, is_colour

TREE = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("scale", "f4"), ("heading", "f4"), ("kind", "u1")])
GROVE = np.array([(-20, 0, 5, 1, 0, 0), (-8, 2, 9, 2, 30, 1), (9, -1, -7, 1.5, 200, 0), (20, 0, 3, 1, 90, 2)], TREE)


@pytest.fixture(scope="module")
def kinds():
    decode, files = panda3d.asset_decoders()[".glb"], models.catalogue()
    return [decode(streamer.AssetFile("a.glb", files[name], None)) for name in ("oak", "pine", "house")]


def plant(studio, folder, decoder, records=GROVE, **settings):
    with streamer.create(folder / "w", [streamer.Records("trees", records.dtype)]) as editor:
        editor.add_records("trees", records["x"], records["z"], records)
    return studio.open(folder / "w", chunk_decoders={"trees": decoder}, worker="thread", **settings)


def light(studio, fog):
    sun, sky, lamp = core.DirectionalLight("sun"), core.AmbientLight("sky"), core.PointLight("lamp")
    sun.direction, sun.color, sky.color = (1, 1, -1), (0.7, 0.6, 0.5, 1), (0.2, 0.2, 0.3, 1)
    lamp.attenuation = 1, 0, 0.01
    for each in (sun, sky, lamp):
        studio.scene.set_light(studio.root.attach_new_node(each))
    studio.root.find("lamp").set_pos(-8, -3, 9)
    haze = core.Fog("haze")
    haze.set_linear_range(400, 700) if fog == "linear" else haze.set_exp_density(0.001)
    studio.scene.set_fog(haze)


@pytest.mark.parametrize("fog", [None, "linear", "exponential"])
@pytest.mark.parametrize("is_instanced", [False, True])
def test_a_forest_looks_like_its_models_placed_one_by_one(card, kinds, tmp_path, is_instanced, fog):
    if fog:
        light(card, fog)
    by_hand = card.scene.attach_new_node("by hand")
    by_hand.set_attrib(core.RescaleNormalAttrib.make(core.RescaleNormalAttrib.M_normalize))
    for x, y, z, scale, heading, kind in GROVE.tolist():
        kinds[kind].copy_to(by_hand).set_pos_hpr_scale((x, z, y), (heading, 0, 0), scale)
    expected = card.from_the_south(0, 5, 50)
    by_hand.detach_node()
    plant(card, tmp_path, forest_decoder(kinds, shaders=Shaders(card.buffer) if is_instanced else None))
    assert (~is_colour(expected, BACKGROUND)).sum() > 500
    assert (~is_colour(card.from_the_south(0, 5, 50), expected)).sum() < 5


@pytest.mark.parametrize("is_instanced", [False, True])
def test_models_keep_their_textures_cut_outs_and_colours(card, tmp_path, is_instanced):
    (maker := core.CardMaker("leaf")).set_frame(-3, 3, 0, 6)
    leaves = [core.NodePath(maker.generate()) for _ in range(3)]
    (texture := core.Texture()).setup_2d_texture(2, 1, core.Texture.T_unsigned_byte, core.Texture.F_rgba)
    texture.set_ram_image_as(bytes([0, 255, 0, 255, 0, 0, 0, 0]), "RGBA")
    texture.magfilter = core.SamplerState.FT_nearest
    leaves[0].set_texture(texture)
    leaves[0].set_transparency(core.TransparencyAttrib.M_binary)
    leaves[1].set_color(0, 0, 1, 1)
    leaves[2].set_color_scale(1, 1, 0, 1)
    records = np.array([(x, 0, 1, 1, 0, kind) for kind, x in enumerate((4, 14, 24))], TREE)
    plant(card, tmp_path, forest_decoder(leaves, shaders=Shaders(card.buffer) if is_instanced else None), records)
    row = card.from_the_south(16, 3, 32)[64, [10, 22, 56, 96]]
    assert is_colour(row, [(0, 255, 0), BACKGROUND, (0, 0, 255), (255, 255, 0)]).all()


def test_with_no_instancing_a_chunk_is_one_batch(studio, kinds, tmp_path):
    records = GROVE.copy()
    records["x"], records["z"] = (3, 10, 20, 28), 9
    shaders = Shaders(studio.buffer)
    (event,) = plant(studio, tmp_path, forest_decoder(kinds, shaders=shaders), records)
    assert not shaders.supported and event.value.node().get_num_geoms() == 1
    assert not is_colour(studio.from_above(16, 16, 32)[36, [12, 40, 80, 112]], BACKGROUND).any()


def test_an_instanced_tree_takes_few_bytes_and_frees_them(opengl, request, kinds, tmp_path):
    request.addfinalizer((card := Studio(opengl.buffer.pipe)).close)  # A context of its own, to count its buffers.
    records = np.zeros(2000, TREE)
    records["x"], records["z"] = np.random.default_rng(0).uniform(0, 64, (2, 2000))
    records["scale"] = 0.2
    events = plant(card, tmp_path, forest_decoder(kinds, shaders=Shaders(card.buffer)), records)
    before, buffers = card.from_above(32, 32, 64), card.buffer.get_gsg().get_prepared_objects()
    assert sum(event.value.nbytes for event in events) < 50 * len(records)
    assert buffers.get_num_prepared_vertex_buffers() == 4 + 1 and buffers.get_num_prepared_index_buffers() == 1
    for x, count in ((5000, 1), (0, 5)):
        card.view.move_to(x, 0)
        card.settle()
        after = card.from_above(32, 32, 64)
        assert buffers.get_num_prepared_vertex_buffers() == count
    assert np.array_equal(after, before)


def test_an_unknown_kind_fails_its_chunk_by_name_and_none_draws_nothing(studio, kinds, tmp_path):
    events = plant(studio, tmp_path, forest_decoder({0: kinds[0], 1: None}))
    (failure,) = (event for event in events if isinstance(event, streamer.LoadFailed))
    assert "kind 2 at (20, 3)" in str(failure.error) and "[0, 1]" in str(failure.error)
    picture = studio.from_above(0, 0, 64)
    assert [is_colour(picture[64 + 2 * z, 64 + 2 * x], BACKGROUND) for x, z in ((-20, 5), (-8, 9), (9, -7))] == [
        0,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("fields", "words"), [({"x": None}, 'field "x"'), ({"y": np.nan}, '"y" is nan'), ({"scale": [1] * 9}, "for each")]
)
def test_fields_that_do_not_fit_are_named(studio, kinds, tmp_path, fields, words):
    events = plant(studio, tmp_path, forest_decoder(kinds, fields=lambda chunk: fields))
    assert events and all(words in str(event.error) for event in events)


def test_a_felled_tree_leaves_the_picture(studio, kinds, tmp_path):
    plant(studio, tmp_path, forest_decoder(kinds), save=tmp_path / "save")
    before = studio.from_above(0, 0, 64)
    studio.world.changes.remove_records("trees", -5, 1, GROVE[:1])
    studio.settle()
    changed = np.argwhere((studio.from_above(0, 0, 64) != before).any(axis=-1))
    assert changed.mean(axis=0) == pytest.approx((64 + 10, 64 - 40), abs=1)


def test_trees_that_the_next_level_lacks_have_shrunk_away_before_the_swap(card, kinds, tmp_path):
    records = np.zeros(60, TREE)
    records["x"], records["z"] = np.random.default_rng(0).uniform(0, 64, (2, 60))
    records["scale"], shaders = 1, Shaders(card.buffer)
    plant(card, tmp_path, forest_decoder(kinds, shaders=shaders), records)
    whole = card.from_above(32, 32, 70)
    shaders.follow(128, height=130)
    before = card.from_above(32, 32, 70)
    card.view.close()
    card.settle()
    card.world.add_window(streamer.Circle(32, 32, 20), detail=128).move_to(32, 32, height=170)
    card.settle()
    assert [key.level for key in card.stage.shown] == [1]
    assert np.array_equal(card.from_above(32, 32, 70), before)
    assert 0.1 < (~is_colour(before, BACKGROUND)).sum() / (~is_colour(whole, BACKGROUND)).sum() < 0.5
