"""What a game does with a tile map beyond drawing it: animation, parallax, sprites and collisions."""

import itertools
import re
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import streamer
from streamer.tools.importers.tiled.writing import import_tiled
from tests.engines.test_pygame import (
    BLACK,
    BLUE,
    DIAGONAL,
    GOLDEN,
    GREEN,
    IMAGES,
    RED,
    ROOT,
    X,
    Y,
    adapter,
    collection,
    pixels_of,
    pygame,
)
from tests.importers.test_tiled import object_layer, png, tile_layer, tmj, tmx
from tests.worlds import write_files

WHITE = [255, 255, 255]
SHAPED = ROOT / "tests/golden/tile-map-shapes"


class Game:
    """A screen of 64×64 pixels whose middle is at (0, 0)."""

    def __init__(self, world, tiles):
        self.world, self.tiles, self.screen = world, tiles, pygame.Surface((64, 64), depth=32)
        tiles.centre = 0, 0
        self.view = tiles.follow(world, self.screen)
        self.settle()

    def settle(self):
        self.view.update()
        for event in self.world.poll_until_settled(20):
            assert not isinstance(event, streamer.LoadFailed), event.error
            self.tiles.handle(event)

    def pixels(self, **options):
        self.screen.fill("black")
        self.tiles.draw(self.screen, **options)
        return pixels_of(self.screen)

    def at(self, *places, **options):
        self.settle()
        pixels = self.pixels(**options)
        return [pixels[32 + py, 32 + px].tolist() for px, py in places]


@pytest.fixture
def play(tmp_path):
    with ExitStack() as cleanup:
        numbers = itertools.count()

        def play(*layers, files=None, tiles=(), **more):
            """`tiles` says more of the red, green and tall tiles, whose gids are 10, 11 and 12."""
            art, folder = collection(), tmp_path / str(next(numbers))
            for tile, extra in zip(art["tiles"], tiles, strict=False):
                tile |= extra
            document = tmj(*layers, **{"tilewidth": 4, "tileheight": 4, "tilesets": [art]} | more)
            write_files(folder, files := (files or {"map.tmj": document}) | IMAGES)
            import_tiled(folder / next(iter(files)), folder / "world")
            tiles = adapter.TileMap(folder / "world")
            settings = {"chunk_decoders": tiles.chunk_decoders, "save": folder / "save", "worker": "thread"}
            return Game(cleanup.enter_context(streamer.open(folder / "world", **settings)), tiles)

        yield play


def layer_at(name, column, row, gids, **more):
    piece = {"x": column, "y": row, "width": len(gids[0]), "height": len(gids), "data": np.ravel(gids).tolist()}
    return {"type": "tilelayer", "name": name, "chunks": [piece], **more}


def listed(**properties):
    return [{"name": name, "type": type(value).__name__, "value": value} for name, value in properties.items()]


def sprite(left, top, height=4):
    (image := pygame.Surface((4, height))).fill(WHITE)
    return SimpleNamespace(image=image, rect=pygame.FRect(left, top, 4, height))


def solid(*shapes):
    return {"objectgroup": {"objects": list(shapes)}}


BLINKING = {"animation": [{"tileid": 0, "duration": 100}, {"tileid": 1, "duration": 50}]}


def test_the_clock_turns_tiles_and_objects_at_any_near_zoom_and_among_sprites(play):
    game = play(tile_layer("a", [[10, 12]]), object_layer("o", {"gid": 10, "x": -8, "y": 4}), tiles=[BLINKING])
    for time_ms, colour in (0, RED), (99, RED), (101, GREEN), (151, RED), (150e6 + 120, GREEN):
        for zoom, y_sort in (1, ()), (0.5, ()), (2, ["a", "o"]):
            game.tiles.time_ms, game.tiles.zoom = time_ms, zoom
            places = (0, 0), (int(-8 * zoom), 0), (int(4 * zoom), 0)
            assert game.at(*places, y_sort=y_sort) == [colour, colour, BLUE]


def test_a_frame_of_another_size_takes_the_tiles_place(play):
    growing = {"animation": [{"tileid": 0, "duration": 10}, {"tileid": 2, "duration": 10}]}
    game = play(tile_layer("a", [[10]]), tiles=[growing])
    game.tiles.time_ms = 15
    assert game.at((0, 0), (3, 3), (0, -1)) == [BLUE, BLUE, BLACK]


@pytest.mark.parametrize("zoom", [0.5, 1, 3])
def test_each_layer_scrolls_and_streams_by_its_own_factor(play, zoom):
    # The camera is 40,000 pixels from the origin, so Tiled moves a layer by (1 - factor) times that.
    half = {"type": "group", "name": "g", "parallaxx": 0.5, "layers": [layer_at("far", 5025, 0, [[10]])]}
    near = object_layer("near", {"gid": 11, "x": 80_100, "y": 8}, parallaxx=2)
    fixed = {"type": "imagelayer", "name": "sky", "image": "tall.png", "parallaxx": 0, "parallaxy": 0, "offsetx": 92}
    game = play(fixed, half, layer_at("a", 10_026, 0, [[11]]), near, parallaxoriginx=100)
    game.tiles.centre, game.tiles.zoom = (10_025, 0), zoom
    places = [(int(x * zoom), int(y * zoom)) for x, y in ((0, 0), (4, 0), (0, 4), (-8, 0))]
    assert game.at(*places) == [RED, GREEN, GREEN, BLUE] and game.view.ready
    assert game.tiles.to_screen(game.screen, 5025, 0, "g/far") == (32, 32)
    assert game.tiles.to_ground(game.screen, 32, 32, "near") == (20_025, 0)
    game.tiles.parallax = False
    assert game.at(*places) == [BLACK, GREEN, BLACK, BLACK]
    game.view.close()
    for event in game.world.poll_until_settled(20):
        game.tiles.handle(event)
    assert not game.pixels().any()


def test_an_image_in_a_world_scrolls_about_its_own_map(play):
    sky = {"type": "imagelayer", "name": "sky", "image": "red.png", "parallaxx": 0.5}
    document = tmj(sky, object_layer("o"), tilewidth=4)
    game = play(files={"a.world": {"maps": [{"fileName": "a.tmj", "x": 4000}]}, "a.tmj": document})
    game.tiles.centre = 1004, 0
    assert game.at((-8, 0), (-9, 0)) == [RED, BLACK]


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
def test_a_sprite_is_behind_what_stands_lower_and_before_the_rest(play, zoom):
    # The tall tile stands at y = 4, and the object, which is in another layer, at y = 2.
    layers = tile_layer("trees", [[12]]), object_layer("props", {"gid": 11, "x": 0, "y": 2})
    game = play(tile_layer("ground", [[10, 10]]), *layers, layer_at("roof", 1, -1, [[10]]))
    game.tiles.zoom = zoom

    def seen(*sprites, y_sort=("trees", "props")):
        return game.at((0, 0), (int(4 * zoom), 0), (int(4 * zoom), -1), sprites=sprites, y_sort=y_sort)

    assert seen(y_sort=()) == [GREEN, RED, RED] and seen() == [BLUE, RED, RED]
    assert seen(sprite(0, -2, 5), sprite(4, -2)) == [BLUE, WHITE, RED]
    assert seen(sprite(0, 0))[0] == WHITE
    assert seen(sprite(0, -2, 3), y_sort="props")[0] == GREEN
    assert seen(sprite(0, -2, 3), sprite(4, -2), y_sort=()) == [WHITE] * 3


def test_a_crown_sorts_with_its_trunk_and_a_diamond_by_its_middle(play):
    game = play(tile_layer("a", [[10], [11]]), tiles=[{"properties": listed(y_sort_origin=4)}])
    assert [game.at((0, 3), sprites=[sprite(0, top, 5)], y_sort="a") for top in (2, 3)] == [[RED], [WHITE]]
    game = play(tile_layer("a", [[12]]), orientation="isometric")
    assert [game.at((0, 0), sprites=[sprite(0, top)], y_sort="a") for top in (-3, -2)] == [[BLUE], [WHITE]]


def test_sorting_a_layer_with_no_sprites_draws_it_as_before(play):
    gids = np.random.default_rng(0).choice([0, 10, 11, 12, 12 | DIAGONAL], (20, 20))
    game = play(layer_at("a", -10, -10, gids))
    assert np.array_equal(game.pixels(), game.pixels(y_sort="a", sprites=pygame.sprite.Group()))


CORNER = {"x": 0, "y": 0, "width": 2, "height": 3}


@pytest.mark.parametrize(
    ("settings", "tileset"),
    [
        ({}, {"tileoffset": {"x": 9, "y": -14}}),
        ({"orientation": "isometric", "tilewidth": 8}, {}),
        ({"orientation": "staggered", "tilewidth": 8, "staggerindex": "even"}, {}),
        ({"tilewidth": 8, "tileheight": 8}, {"tilerendersize": "grid"}),
    ],
)
def test_a_tiles_shape_lies_where_that_part_of_its_picture_is_drawn(play, settings, tileset):
    flips = [a | b | c for a in (0, X) for b in (0, Y) for c in (0, DIAGONAL)]
    gids = np.zeros((7, 7), int)
    gids[::3, ::3] = np.reshape([*flips, 0], (3, 3)) | 1
    (picture := np.zeros((8, 4, 4), "u1"))[:3, :2] = 255
    art = {"firstgid": 1, "tilewidth": 4, "tileheight": 8, "image": "a.png", "tiles": [{"id": 0} | solid(CORNER)]}
    thing = {"gid": 1 | X, "x": -30, "y": 22, "width": 8, "height": 8, "rotation": 90}
    layers = layer_at("a", -3, -3, gids, offsetx=3), object_layer("o", thing)
    document = tmj(*layers, **{"tilewidth": 4, "tileheight": 4, "tilesets": [art | tileset]} | settings)
    game = play(files={"map.tmj": document, "a.png": png(picture)})
    game.screen = pygame.Surface((160, 160), depth=32)
    game.settle()
    drawn = game.pixels().any(axis=2)
    game.screen.fill("black")
    for shape in (shapes := game.tiles.collision_shapes((-80, -80, 160, 160))):
        game.screen.fill("white", shape.rect.move(80, 80))
        (again,) = game.tiles.collision_shapes((shape.rect.topleft, (0.5, 0.5)), shape.layer)
        assert again.points == shape.points
    assert len(shapes) == 10 and np.array_equal(pixels_of(game.screen).any(axis=2), drawn)


def test_shapes_say_what_they_are_and_follow_changes_and_the_window(play):
    spike = CORNER | {"name": "tip", "type": "Hazard", "properties": listed(damage=3)}
    door = {"id": 1, "name": "door", "x": 0, "y": 0, "width": 4, "height": 4, "properties": listed(locked=True)}
    layers = layer_at("a", -1, 0, [[10, 11]], visible=False), object_layer("o", door, {"id": 2, "text": {"text": "a"}})
    game = play(*layers, tiles=[solid(spike) | {"properties": listed(damage=1, wet=True)}])
    tile, thing = game.tiles.collision_shapes(around := pygame.Rect(-8, -8, 16, 16))
    assert (tile.name, tile.type, tile.properties) == ("tip", "Hazard", {"damage": 3, "wet": True})
    assert (tile.layer, tile.gid, tile.cell, tile.rect) == ("a", 10, (-1, 0), (-4, 0, 2, 3))
    assert (thing.node.name, thing.properties, thing.rect) == ("door", {"locked": True}, (0, 0, 4, 4))
    assert pygame.Rect(1, 1, 1, 1).collidelist([tile, thing]) == 1
    assert not game.tiles.collision_shapes((-2, 0, 2, 4))  # It touches both.
    game.world.changes.write_samples("a", -1, 0, [[0, 10]])
    game.world.changes.remove_node(thing.node.key)
    game.settle()
    assert [shape.cell for shape in game.tiles.collision_shapes((-1e9, -1e9, 2e9, 2e9))] == [(0, 0)]
    game.tiles.centre = 9000, 0
    game.settle()
    assert not game.tiles.collision_shapes(around)


def test_shapes_far_out_are_found_to_the_pixel(play):
    wall = {"x": 400_000_001, "y": 0, "width": 1, "height": 4}
    game = play(layer_at("a", 100_000_000, 0, [[10]]), object_layer("o", wall), tiles=[solid(CORNER | {"width": 1})])
    game.tiles.centre = 100_000_000, 0
    game.settle()
    found = [game.tiles.collision_shapes(pygame.Rect(400_000_000 + x, 0, 1, 1)) for x in (-1, 0, 1, 2)]
    assert [[shape.layer for shape in each] for each in found] == [[], ["a"], ["o"], []]


def points(*pairs):
    return [{"x": x, "y": y} for x, y in pairs]


@pytest.mark.parametrize(
    ("written", "hits", "misses"),
    [
        ({"polygon": points((0, 20), (20, 0), (20, 20))}, [(9, 9), (16, 16)], [(2, 2), (8, 8)]),
        ({"polygon": points((0, 0), (20, 0), (20, 20), (10, 2), (0, 20))}, [(1, 5)], [(9, 12)]),
        ({"polyline": points((0, 0), (20, 0), (20, 20))}, [(5, -1), (19, 9)], [(14, 5)]),
        ({"ellipse": True, "width": 20, "height": 20}, [(9, 9), (2, 2)], [(0, 0), (18, 18)]),
        ({"capsule": True, "width": 40, "height": 20}, [(9, -1), (2, 2)], [(0, 0)]),
        ({"width": 20, "height": 2, "rotation": 45}, [(6, 6)], [(10, 2)]),
        ({"point": True}, [(-1, -1)], []),
    ],
)
def test_a_shape_collides_by_its_outline_and_not_by_its_bounds(play, written, hits, misses):
    game = play(tile_layer("a", [[10]]), object_layer("o", {"x": 0, "y": 0} | written), tiles=[solid(written)])
    for place in hits + misses:
        shapes = game.tiles.collision_shapes(rect := pygame.Rect(place, (2, 2)))
        assert [shape.colliderect(rect) for shape in shapes] == [place in hits] * 2, place


def test_the_shapes_of_an_isometric_tileset_in_xml_lie_on_its_diamond(play):
    art = """<tileset firstgid="1" name="t" tilewidth="4" tileheight="8"><image source="tall.png"/>
        <grid orientation="isometric" width="4" height="2"/>
        <tile id="0"><objectgroup><object id="1" x="0" y="0" width="2" height="2"/></objectgroup></tile></tileset>
        <layer name="a" width="1" height="1"><data encoding="csv">1</data></layer>"""
    settings = {"orientation": "isometric", "width": 1, "height": 1, "tilewidth": 4, "tileheight": 2}
    (shape,) = play(files={"a.tmx": tmx(art, **settings)}).tiles.collision_shapes((0, 0, 1, 1))
    assert shape.points == [(0, 0), (2, 1), (0, 2), (-2, 1)]


def test_an_index_with_shapes_and_a_parallax_origin_is_still_read():
    for folder, wanted in (SHAPED, [[(0, 4), (4, 0), (4, 4)]]), (GOLDEN, []):
        tiles = adapter.TileMap(folder)
        with streamer.open(folder, chunk_decoders=tiles.chunk_decoders, worker="thread") as world:
            game = Game(world, tiles)
            assert [shape.points for shape in tiles.collision_shapes((0, 0, 8, 4))] == wanted
            assert not wanted or game.at((-4, 0), (0, 0)) == [RED, BLACK]


def test_a_faulty_shape_is_named(play):
    with pytest.raises(streamer.InvalidInputError, match=r"collision shape of tile 0.*width"):
        play(tiles=[solid({"width": "wide"})])


def test_mistakes_are_named(play):
    game = play(tile_layer("a", [[10]]), tile_layer("far", [[10]], parallaxx=0.5))
    for message, call in {
        'no layer "b"': lambda: game.pixels(y_sort=["b"]),
        "parallax differs": lambda: game.pixels(y_sort=["a", "far"]),
        "needs a Surface": lambda: game.pixels(sprites=[pygame.sprite.Sprite()]),
        'no layer "walls"': lambda: game.tiles.collision_shapes((0, 0, 1, 1), "walls"),
        r"not \(1, 2\)": lambda: game.tiles.collision_shapes((1, 2)),
        "not .*nan": lambda: game.tiles.collision_shapes((float("nan"), 0, 1, 1)),
        "time_ms": lambda: (setattr(game.tiles, "time_ms", None), game.pixels()),
    }.items():
        with pytest.raises(streamer.InvalidInputError, match=message):
            call()


def test_the_manuals_sprite_is_drawn_and_stops_at_a_wall(play):
    game = play(
        *(tile_layer(name, [[0, 0, 10]]) for name in ("ground", "walls", "trees", "props")), tiles=[solid(CORNER)]
    )
    drawing, walking = re.findall(
        r"```python\n((?:hero|moved).*?)```", (ROOT / "docs/pygame.md").read_text("utf-8"), re.S
    )
    names = {"tiles": game.tiles, "screen": game.screen, "hero": sprite(0, 0), "monsters": [], "x": 0, "z": 0}
    names |= {"feet": pygame.FRect(0, 0, 2, 2), "velocity": pygame.Vector2(1, 0), "dt": 1}
    exec(drawing + walking * 20, names)
    assert names["feet"].right == 8 and game.screen.get_at((32, 30)) == (*WHITE, 255)
