"""Ground that takes its colours from other channels."""

import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines.panda3d import Cover, Imagery, Shaders, Splat, forest_decoder, terrain_decoder
from tests.engines.studio import BACKGROUND, is_colour

RED, GREEN, BLUE = np.eye(3)


@pytest.fixture(params=["software", "fixed", "shaders"])
def drawing(request):
    """A studio, and the shaders to give its decoders."""
    studio = request.getfixturevalue("studio" if request.param == "software" else "card")
    return studio, Shaders(studio.buffer) if request.param == "shaders" else None


def open_painted(drawing, folder, samples, start=-32, each_block=4, **options):
    """Level green ground from -32 m to 32 m in 16 m chunks, and `samples` in the channel "paint"."""
    (studio, shaders), bands = drawing, np.atleast_3d(samples).shape[2]
    channels = [
        streamer.Raster("height", "f4", samples=2, border=2, chunk_blocks=4),
        streamer.Raster("paint", samples.dtype, samples=each_block, bands=bands, border=1, chunk_blocks=4),
    ]
    with streamer.create(folder / "w", channels) as editor:
        editor.write_samples("height", -16, -16, np.ones((34, 34)))
        editor.write_samples("paint", start, start, samples)
    decoders = {"height": terrain_decoder(GREEN, shaders=shaders, **options)}
    return studio.open(folder / "w", chunk_decoders=decoders, save=folder / "save", worker="thread")


def stripes(*colours):
    texture = core.Texture()
    texture.setup_2d_texture(len(colours), 1, core.Texture.T_unsigned_byte, core.Texture.F_rgb)
    texture.set_ram_image_as((np.array(colours) * 255).astype("u1").tobytes(), "RGB")
    texture.magfilter = texture.minfilter = core.SamplerState.FT_nearest
    return texture


def test_imagery_lies_where_its_samples_do_across_chunks(drawing, tmp_path):
    z, x = np.mgrid[-32:36, -32:36]
    open_painted(drawing, tmp_path, np.dstack([4000 + 100 * x, 0 * x, 4000 - 100 * z]), paint=Imagery("paint", 8000))
    z, x = np.mgrid[-31.75:32:0.5, -31.75:32:0.5]
    expected = np.dstack([4000 + 100 * x, 0 * x, 4000 - 100 * z]) * 255 / 8000
    assert np.abs(drawing[0].from_above(0, 0, 64) - expected).max() < 5


def test_imagery_keeps_its_own_black_and_leaves_the_ground_around_it(drawing, tmp_path):
    photo = np.zeros((24, 24, 3), "u1")
    photo[:, 12:] = BLUE * 255
    open_painted(drawing, tmp_path, photo, start=-8, paint=Imagery("paint"))
    seen = drawing[0].from_above(0, 0, 64)[70, 64 + 2 * np.array([-24, -12, -4, -1, 8, 24])]
    assert is_colour(seen, np.array([GREEN, GREEN, 0 * RED, 0 * RED, BLUE, GREEN]) * 255).all()


def test_cover_colours_its_categories_leaves_the_rest_and_follows_an_edit(drawing, tmp_path):
    categories, studio = np.tile(np.repeat([0, 7, 9], 8), (24, 1)).astype("u1"), drawing[0]
    open_painted(drawing, tmp_path, categories, start=-8, paint=Cover("paint", {0: RED, 9: BLUE}))
    columns = 64 + 2 * np.array([-24, -12, -4, 4, 12, 24])
    expected = np.array([GREEN, GREEN, RED, GREEN, BLUE, GREEN]) * 255
    assert is_colour(studio.from_above(0, 0, 64)[70, columns], expected).all()
    studio.world.changes.write_samples("paint", -28, 0, np.full((8, 8), 9))
    studio.settle()
    assert is_colour(studio.from_above(0, 0, 64)[70, columns[0]], BLUE * 255)


def test_splat_mixes_its_layers_by_their_shares(drawing, tmp_path):
    weights = np.tile(np.repeat([(9, 0), (40, 40), (0, 200), (0, 0)], 16, axis=0), (64, 1, 1)).astype("u1")
    open_painted(drawing, tmp_path, weights, paint=Splat("paint", [RED, stripes(GREEN, BLUE)]), uv_m=8)
    seen = drawing[0].from_above(0, 0, 64)[60, [16, 52, 68, 76, 112]]
    first, second = (GREEN, BLUE) if drawing[1] else [(GREEN + BLUE) / 2] * 2
    assert is_colour(seen, np.array([RED, (RED + first) / 2, first, second, RED]) * 255).all()


def test_a_games_own_texture_runs_on_across_chunks(drawing, tmp_path):
    open_painted(drawing, tmp_path, np.zeros((4, 4), "u1"), uv_m=7)
    drawing[0].scene.set_texture(stripes((1, 1, 1), (0, 0, 0)))
    is_lit = is_colour(drawing[0].from_above(0, 0, 64)[40], GREEN * 255)
    x = np.arange(-31.75, 32, 0.5)
    is_clear = np.abs(x % 3.5 - 1.75) < 1.4  # Renderers differ about the pixel on a stripe's edge.
    assert is_lit[is_clear].tolist() == (x[is_clear] % 7 < 3.5).tolist()


@pytest.mark.parametrize(
    ("paint", "words"),
    [(Splat("paint", [RED]), "1 layers, but"), (Cover("paint", {1: RED}), "one band"), (Imagery("absent"), "absent")],
)
def test_a_channel_that_does_not_fit_its_paint_is_named(studio, tmp_path, paint, words):
    events = open_painted((studio, None), tmp_path, np.zeros((4, 4, 2), "u1"), paint=paint)
    assert any(words in str(event.error) for event in events if isinstance(event, streamer.LoadFailed))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Splat("a", [RED] * 5),
        lambda: Splat("a", [core.Texture()]),
        lambda: Cover("a", {1: (255, 0, 0)}),
        lambda: Imagery("a", 0),
        lambda: terrain_decoder(paint="a"),
        lambda: terrain_decoder(uv_m=0),
        lambda: terrain_decoder(shaders=True),
        lambda: forest_decoder("oak.glb"),
        lambda: Shaders(None),
    ],
)
def test_bad_arguments_are_refused_at_the_call(make):
    with pytest.raises(streamer.InvalidInputError):
        make()


def test_trees_stand_on_the_ground_and_follow_digging(drawing, tmp_path):
    (studio, shaders), tree = drawing, np.dtype([("x", "f4"), ("z", "f4")])
    with streamer.create(tmp_path / "w", [streamer.Raster("height", "f4"), streamer.Records("trees", tree)]) as editor:
        editor.write_samples("height", 0, 0, np.tile(np.arange(16), (16, 1)))
        editor.add_records("trees", [6.5, 24], [3, 3], np.array([(6.5, 3), (24, 3)], tree))
    (maker := core.CardMaker("tree")).set_frame(-1, 1, -1, 1)
    decoder = forest_decoder([core.NodePath(maker.generate())], shaders=shaders, ground="height")
    studio.open(tmp_path / "w", chunk_decoders={"trees": decoder}, save=tmp_path / "save", worker="thread")

    def middle():
        """Of what is drawn. The second tree has no ground."""
        return (np.argwhere(~is_colour(studio.from_the_south(16, 0, 32), BACKGROUND)).mean(axis=0) + 0.5) / 4 - (16, 0)

    assert middle() == pytest.approx((6.5, 6.5), abs=0.2)
    studio.world.changes.write_samples("height", 4, 0, np.full((8, 8), -5))
    studio.settle()
    assert middle() == pytest.approx((-5, 6.5), abs=0.2)
