from contextlib import closing

import numpy as np
import pytest
from panda3d import core

import streamer
from streamer.engines.panda3d import meshes, terrain_decoder
from tests.engines.studio import BACKGROUND, PIPES, Studio, drawn_corners, is_colour

ROUGH = np.random.default_rng(3).uniform(0, 5, (32, 32)).astype("f4")


def open_ground(studio, folder, heights=ROUGH, border=2, decoder=None, **settings):
    """Chunks of 8 samples and 16 m, with the first sample at (-32, -32)."""
    with streamer.create(
        folder / "w", [streamer.Raster("height", "f4", samples=2, border=border, chunk_blocks=4)]
    ) as editor:
        editor.write_samples("height", -16, -16, heights)
    return studio.open(folder / "w", chunk_decoders={"height": decoder or terrain_decoder()}, **settings)


def drawn_vertices(studio):
    pieces = []
    for path in studio.stage.shown.values():
        array = path.node().get_geom(0).get_vertex_data().get_array(0)
        pieces.append(np.frombuffer(array.get_handle().get_data(), meshes.VERTEX).copy())
        pieces[-1]["position"] += path.get_pos()
    return np.concatenate(pieces)


def drawn_height(studio, x, z):
    ray = core.CollisionNode("ray")
    ray.add_solid(core.CollisionRay(x, z, 100, 0, 0, -1))
    ray.set_from_collide_mask(core.GeomNode.get_default_collide_mask())
    traverser, hits = core.CollisionTraverser(), core.CollisionHandlerQueue()
    traverser.add_collider(path := studio.root.attach_new_node(ray), hits)
    traverser.traverse(studio.scene)
    path.remove_node()
    return hits.entries[0].get_surface_point(studio.root).z


@pytest.mark.parametrize("border", [0, 1, 2, 3])
def test_neighbours_agree_on_their_shared_vertices(studio, tmp_path, border):
    open_ground(studio, tmp_path, border=border)
    vertices = drawn_vertices(studio)
    inner = vertices[(np.abs(vertices["position"][:, :2]) < 32).all(axis=1)]
    assert len(inner) > len({each.tobytes() for each in inner}) == 31 * 31


@pytest.mark.parametrize("border", [0, 2])
def test_sample_gives_the_height_of_the_drawn_surface(studio, tmp_path, border):
    open_ground(studio, tmp_path, border=border)
    for area in (streamer.Circle(0, 0, 100), streamer.Rect(-100, -100, -40, 100), streamer.Circle(0, 0, 100)):
        studio.view.area = area
        studio.settle()
        # With a border, the ground ends at its last sample. Without one, that sample's height runs on for a square.
        xs, zs = np.random.default_rng(1).uniform(-32, 30 if border else 32, (2, 200))
        heights = studio.world.sample("height", xs, zs)
        known = np.isfinite(heights)
        drawn = [drawn_height(studio, x, z) for x, z in zip(xs[known], zs[known], strict=True)]
        assert drawn == pytest.approx(heights[known], abs=1e-3)


@pytest.mark.parametrize("border", [0, 1, 2])
def test_a_lit_slope_shows_no_crack_or_seam(studio, tmp_path, border):
    z, x = np.mgrid[-16:16, -16:16]
    open_ground(studio, tmp_path, (2 * z + x / 2).astype("f4"), border, terrain_decoder((1, 1, 1)))
    sun = core.DirectionalLight("sun")
    sun.direction = (0, 0, -1)
    studio.scene.set_light(studio.root.attach_new_node(sun))
    lit = 255 / np.linalg.norm([1, 0.25, 1])
    assert is_colour(studio.from_the_south(0, 0, 36), lit).all()


def test_holes_and_unwritten_blocks_can_be_left_out(studio, tmp_path):
    heights = np.ones((4, 4), "f4")
    heights[1, 1] = np.nan
    open_ground(studio, tmp_path, heights, decoder=terrain_decoder((0, 1, 0), written_only=True))
    squares = is_colour(studio.from_above(-24, -24, 16), (0, 255, 0))[8::16, 4::16]
    expected = np.zeros((8, 8), bool)
    expected[:3, :3] = True
    expected[:2, :2] = [[False, False], [True, False]]  # The points looked at lie in each square's far triangle.
    assert squares.tolist() == expected.tolist()


@pytest.mark.parametrize("border", [0, 1, 2])
def test_a_slope_keeps_its_shading_beside_a_hole(studio, tmp_path, border):
    heights = np.mgrid[-16:16, -16:16][1].astype("f4")
    heights[11, 11] = np.nan
    open_ground(studio, tmp_path, heights, border)
    vertices = drawn_vertices(studio)
    near = vertices[np.abs(vertices["position"][:, :2] + 10).max(axis=1) == 2]
    assert near["normal"] == pytest.approx(np.tile(np.divide([-1, 0, 2], 5**0.5), (8, 1)), abs=1e-6)


@pytest.mark.parametrize("border", [0, 2])
def test_bounds_fit_what_is_drawn_even_after_the_game_changes_it(studio, tmp_path, border):
    def check():
        for path in studio.stage.shown.values():
            box = path.node().get_geom(0).get_bounds()
            assert (box.get_min(), box.get_max()) == path.get_tight_bounds(path)

    open_ground(studio, tmp_path, ROUGH[:26, :22], border, terrain_decoder(written_only=True))
    check()
    edited = studio.stage.shown[streamer.ChunkKey("height", -2, -2)].node()
    core.GeomVertexWriter(edited.modify_geom(0).modify_vertex_data(), "vertex").set_data3(-32, -32, 70)
    for x in 5000, 0:
        studio.view.move_to(x, 0)
        studio.settle()
    check()
    assert edited.get_geom(0).get_bounds().get_max().z == 70


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(("border", "samples"), [(0, 26), (1, 32), (2, 26), (2, 32), (3, 16)])
def test_ground_ends_at_its_last_sample_with_its_own_shading(studio, tmp_path, border, samples, is_built):
    """It is a slope that passes through `fill`. With 16 samples, it ends where its field does."""
    with streamer.create(
        source := tmp_path / "w", [streamer.Raster("height", "f4", samples=2, border=border)]
    ) as editor:
        editor.write_samples("height", -16, -16, np.tile(np.arange(-8, samples - 8), (samples, 1)))
    if is_built:
        streamer.build(source, source := tmp_path / "w.pak")
    studio.open(source, chunk_decoders={"height": terrain_decoder()})
    corners, normals, last = drawn_corners(studio.scene), drawn_corners(studio.scene, "normal"), 2 * samples - 34
    assert len(corners) == 6 * (samples - 1) ** 2
    assert np.array(studio.scene.get_tight_bounds()).tolist() == [[-32, -32, -8], [last, last, samples - 9]]
    assert normals == pytest.approx(np.tile(np.divide([1, 2, 0], 5**0.5), (len(normals), 1)), abs=1e-6)
    assert studio.world.sample("height", last + 3, -20) == 0


def test_ground_that_a_player_adds_at_the_fill_value_joins_the_edge(studio, tmp_path):
    open_ground(studio, tmp_path, np.zeros((8, 8)), save=tmp_path / "save")
    assert studio.scene.get_tight_bounds()[1].x == -18
    studio.world.changes.write_samples("height", -8, -16, np.zeros((8, 2)))
    studio.settle()
    assert len(drawn_corners(studio.scene)) == 6 * 9 * 7


def test_written_ground_runs_on_into_generated_ground_at_the_fill_value(studio, tmp_path):
    generators = {"height": lambda region: np.zeros((region.depth, region.width))}
    open_ground(studio, tmp_path, ROUGH[:6, :6], decoder=terrain_decoder((0, 1, 0)), generators=generators)
    assert is_colour(studio.from_above(-24, -24, 40), (0, 255, 0)).all()


def test_generated_ground_is_drawn_and_coloured_by_its_place(studio, tmp_path):
    decoder = terrain_decoder(lambda x, y, z, slope: np.stack([x > 60, y == 7, z > 60], axis=-1))
    generators = {"height": lambda region: np.full((region.depth, region.width), 7)}
    open_ground(studio, tmp_path, decoder=decoder, generators=generators)
    picture = studio.from_above(60, 60, 16)
    assert is_colour(picture[10, 120], (255, 255, 0)) and is_colour(picture[120, 10], (0, 255, 255))


def test_cached_ground_leaves_the_scene_and_comes_back_whole(studio, tmp_path):
    events = open_ground(studio, tmp_path)
    before = studio.from_above(0, 0, 80)
    assert all(event.value.nbytes > 81 * meshes.VERTEX.itemsize for event in events)
    studio.view.move_to(5000, 0)
    studio.settle()
    assert studio.scene.get_num_children() == 0 and is_colour(studio.from_above(0, 0, 80), BACKGROUND).all()
    studio.view.move_to(0, 0)
    assert {id(event.value) for event in studio.settle()} == {id(event.value) for event in events}
    assert np.array_equal(studio.from_above(0, 0, 80), before)


def test_unloading_frees_the_graphics_cards_buffers(tmp_path):
    if not ((pipe := PIPES.make_module_pipe("p3headlessgl")) and pipe.is_valid()):
        pytest.skip("there is no OpenGL without a display here")
    with closing(Studio(pipe)) as studio:
        open_ground(studio, tmp_path)
        before, card = studio.from_above(0, 0, 80), studio.buffer.get_gsg().get_prepared_objects()
        assert card.get_num_prepared_vertex_buffers() == card.get_num_prepared_index_buffers() == 16
        studio.view.move_to(5000, 0)
        studio.settle()
        studio.from_above(0, 0, 80)
        assert card.get_num_prepared_vertex_buffers() == card.get_num_prepared_index_buffers() == 0
        studio.view.move_to(0, 0)
        studio.settle()
        assert np.array_equal(studio.from_above(0, 0, 80), before)


def test_an_edit_replaces_the_chunk_and_moves_its_neighbours_edge(studio, tmp_path):
    open_ground(studio, tmp_path, border=0, save=tmp_path / "save")
    studio.world.changes.write_samples("height", 0, 0, np.full((2, 2), 40))
    studio.settle()
    assert studio.scene.get_num_children() == 16
    assert drawn_height(studio, -0.01, 1) == pytest.approx(40, abs=0.3)


def test_colours_of_the_wrong_shape_are_a_failure_that_says_so(studio, tmp_path):
    events = open_ground(studio, tmp_path, decoder=terrain_decoder((1, 1)))
    assert "must be RGB or RGBA" in str(events[0].error)
