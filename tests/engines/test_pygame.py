import gc
import io
import json
import re
import shutil
import subprocess
import sys
import wave
import weakref
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import streamer
from streamer.tools.importers.tiled.writing import import_tiled
from tests import servers
from tests.importers.test_tiled import object_layer, png, tile_layer, tmj
from tests.worlds import KEY, scene_of, write_files

pygame = pytest.importorskip("pygame")
adapter = import_module("streamer.engines.pygame")

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden/tile-map-1"
TILES = np.random.default_rng(1).integers(1, 255, (6, 4, 4, 3), "u1")
RED, GREEN, BLUE, BLACK = [255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]
X, Y, DIAGONAL = 1 << 31, 1 << 30, 1 << 29


def sheet():
    """Three tiles by two, with a margin of 2 and a spacing of 1."""
    pixels = np.zeros((13, 18, 3), "u1")
    for number, tile in enumerate(TILES):
        pixels[2 + number // 3 * 5 :, 2 + number % 3 * 5 :][:4, :4] = tile
    return png(pixels)


def collection(**more):
    tiles = [{"id": number, "image": f"{name}.png"} for number, name in enumerate(["red", "green", "tall"])]
    return {"firstgid": 10, "tilewidth": 4, "tileheight": 8, "tiles": tiles, **more}


SHEET = {"firstgid": 1, "tilewidth": 4, "tileheight": 4, "margin": 2, "spacing": 1, "image": "sheet.png"}
IMAGES = {
    "sheet.png": sheet(),
    "red.png": png([[RED] * 4] * 4),
    "green.png": png([[GREEN] * 4] * 4),
    "tall.png": png([[BLUE] * 4] * 8),
    "tower.png": png([[BLUE] * 4] * 600),
}


@pytest.fixture(autouse=True)
def offscreen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    yield
    pygame.quit()


@pytest.fixture
def make_pack(tmp_path):
    """Leaves nothing but the pack, which must be enough to draw from."""

    def make_pack(*layers, key=None, **more):
        document = tmj(*layers, **{"tilewidth": 4, "tileheight": 4, "tilesets": [SHEET, collection()]} | more)
        art = write_files(tmp_path / "art", {"map.tmj": document, **IMAGES})
        import_tiled(art / "map.tmj", art / "world")
        streamer.build(art / "world", pack := tmp_path / "world.pak", encryption_key=key)
        shutil.rmtree(art)
        return pack

    return make_pack


class Show:
    """A screen whose middle is at (0, 0)."""

    def __init__(self, world, tiles, side):
        self.world, self.tiles, self.screen = world, tiles, pygame.Surface((side, side), depth=32)
        tiles.centre = 0, 0
        self.view = world.add_window(tiles.area(self.screen))

    def pixels(self):
        for event in self.world.poll_until_settled(20):
            assert not isinstance(event, streamer.LoadFailed), event.error
            self.tiles.handle(event)
        self.screen.fill("black")
        self.tiles.draw(self.screen)
        return pixels_of(self.screen)

    def at(self, *places):
        pixels, middle = self.pixels(), self.screen.get_width() // 2
        return [pixels[middle + py, middle + px].tolist() for px, py in places]


def pixels_of(surface):
    return pygame.surfarray.array3d(surface).swapaxes(0, 1)


@pytest.fixture
def show(make_pack, tmp_path):
    with ExitStack() as cleanup:

        def show(*layers, side=64, **more):
            tiles = adapter.TileMap(pack := make_pack(*layers, **more))
            world = streamer.open(pack, chunk_decoders=tiles.chunk_decoders, save=tmp_path / "save")
            return Show(cleanup.enter_context(world), tiles, side)

        yield show


def around_origin(gids):
    half = len(gids) // 2
    piece = {"x": -half, "y": -half, "width": len(gids), "height": len(gids), "data": np.ravel(gids).tolist()}
    return {"type": "tilelayer", "name": "ground", "chunks": [piece]}


def test_tiles_are_cut_flipped_and_joined_exactly(show):
    # What Tiled's own commands to mirror and to turn clockwise write.
    moves = {
        0: lambda tile: tile,
        X: np.fliplr,
        Y: np.flipud,
        X | Y: lambda tile: np.rot90(tile, 2),
        DIAGONAL | X: lambda tile: np.rot90(tile, -1),
        DIAGONAL | Y: np.rot90,
        DIAGONAL: lambda tile: np.fliplr(np.rot90(tile, -1)),
        DIAGONAL | X | Y: lambda tile: np.flipud(np.rot90(tile, -1)),
    }
    rng = np.random.default_rng(2)
    numbers, flips = rng.integers(0, 6, (80, 80)), rng.choice(list(moves), (80, 80))
    rows = [np.hstack([moves[flips[z, x]](TILES[numbers[z, x]]) for x in range(80)]) for z in range(80)]
    shown = show(around_origin(numbers + 1 | flips), side=320)
    assert np.array_equal(shown.pixels(), np.vstack(rows))
    shown.tiles.zoom = 2
    assert np.array_equal(shown.pixels(), np.vstack(rows)[80:240, 80:240].repeat(2, 0).repeat(2, 1))


def test_no_seam_opens_at_any_zoom(show):
    shown = show(around_origin(np.full((128, 128), 10)), side=100)
    for zoom in (0.27, 0.5, 0.71, 1, 1.37, 3):
        shown.tiles.zoom, shown.tiles.centre = zoom, (0.37, -0.61)
        shown.view.area = shown.tiles.area(shown.screen)
        assert (shown.pixels() == RED).all(), zoom
        assert shown.tiles.to_ground(shown.screen, *shown.tiles.to_screen(shown.screen, 3, -7)) == pytest.approx(
            (3, -7)
        )


def test_layers_keep_their_order_visibility_opacity_and_offset(show):
    faint = {"type": "group", "name": "g", "opacity": 0.5, "offsetx": 4, "layers": [tile_layer("a", [[11]], offsetx=4)]}
    hidden = {"type": "group", "name": "h", "visible": False, "layers": [tile_layer("a", [[11]])]}
    shown = show(tile_layer("low", [[10, 10, 10]]), tile_layer("high", [[0, 11, 0]]), faint, hidden)
    first, second, third = shown.at((0, 0), (4, 0), (8, 0))
    assert (first, second, third) == (RED, GREEN, pytest.approx([127, 128, 0], abs=2))
    shown.tiles.layers = ["high", "low", "h/a"]
    assert shown.at((0, 0), (4, 0)) == [GREEN, RED]


def test_a_tall_tile_reaches_into_an_empty_chunk(show):
    shown = show(tile_layer("a", [[12]]), tilesets=[collection(tileoffset={"x": -2})])
    assert shown.at((-2, -4), (1, 3), (2, 3), (-2, -5)) == [BLUE, BLUE, BLACK, BLACK]


@pytest.mark.parametrize(
    ("gid", "cell", "settings"),
    [(10, (0, 140), {}), (10 | DIAGONAL, (-140, 0), {}), (10, (140, 140), {"orientation": "isometric"})],
)
def test_a_tile_shows_while_its_cell_is_far_off_the_screen(show, gid, cell, settings):
    piece = {"x": cell[0], "y": cell[1], "width": 1, "height": 1, "data": [gid]}
    tower = collection(tiles=[{"id": 0, "image": "tower.png"}])
    shown = show({"type": "tilelayer", "name": "a", "chunks": [piece]}, side=16, tilesets=[tower], **settings)
    assert shown.at((1, 1)) == [BLUE]


def test_a_backdrop_that_lies_on_no_tile_layer_loads_no_more_ground(show):
    art = collection(tiles=[{"id": 0, "image": "red.png"}, {"id": 1, "image": "tower.png"}])
    shown = show(tile_layer("a", [[10]]), object_layer("o", {"gid": 11, "y": 560}), side=16, tilesets=[art])
    assert shown.view.area == streamer.Rect(-6, -6, 6, 6) and shown.at((1, -4)) == [BLUE]


@pytest.mark.parametrize(
    ("mode", "on_grid", "as_object"),
    [("stretch", (2, 0, 4, 4), (20, -16, 16, 16)), ("preserve-aspect-fit", (2, 0, 2, 4), (16, -16, 8, 16))],
)
def test_a_scaled_tile_follows_the_fill_mode_and_so_does_its_offset(show, mode, on_grid, as_object):
    art = collection(tilerendersize="grid", fillmode=mode, tileoffset={"x": 2})
    thing = {"gid": 12, "x": 12 if mode == "stretch" else 8, "y": 0, "width": 16, "height": 16}
    shown = show(tile_layer("a", [[12]]), object_layer("o", thing), side=128, tilesets=[art])
    shown.pixels()
    boxes = pygame.mask.from_threshold(shown.screen, BLUE, (1, 1, 1)).get_bounding_rects()
    assert sorted(tuple(box.move(-64, -64)) for box in boxes) == [on_grid, as_object]


def test_isometric_objects_are_drawn_down_the_screen(show):
    near, far = {"id": 1, "gid": 10, "x": 5, "y": 0}, {"id": 2, "gid": 12, "x": 3, "y": 1}
    assert show(object_layer("o", near, far), orientation="isometric").at((1, 0)) == [RED]


def test_seams_keep_their_order_when_zoomed_and_stay_inside_the_clip(show):
    # The blue tile lies on its side, and reaches into the next chunk.
    art = collection(tiles=[{"id": n, "image": f"{name}.png"} for n, name in enumerate(["tall", "red"])])
    shown = show(around_origin([[0, 11], [10 | DIAGONAL, 11]]), tilesets=[art], renderorder="left-down")
    for zoom in (0.5, 1, 2):
        shown.tiles.zoom = zoom
        assert shown.at((1, 1), (1, -1), (-1, 1)) == [BLUE, RED, BLUE], zoom
    shown.tiles.zoom = 1
    shown.screen.fill("black")
    shown.screen.set_clip(clip := pygame.Rect(33, 33, 2, 2))
    shown.tiles.draw(shown.screen)
    assert pixels_of(shown.screen).any(axis=2).sum() == 4 and shown.screen.get_clip() == clip


def test_a_transparent_colour_is_cut_out_and_a_missing_image_stood_in_for(show):
    keyed = SHEET | {"transparentcolor": "#" + TILES[0, 0, 0].tobytes().hex()}
    gone = SHEET | {"firstgid": 20, "image": "gone.png"}
    shown = show(tile_layer("a", [[10]]), tile_layer("b", [[1, 20]]), tilesets=[keyed, collection(), gone])
    cut, kept, stand_in = shown.at((0, 0), (1, 0), (4, 0))
    assert (cut, kept) == (RED, TILES[0, 0, 1].tolist()) and stand_in != BLACK


@pytest.mark.parametrize(
    ("settings", "corner"),
    [
        ({"orientation": "isometric"}, (-4, 2)),
        ({"orientation": "staggered"}, (2, 2)),
        ({"orientation": "staggered", "staggerindex": "even"}, (0, 2)),
        ({"orientation": "hexagonal", "hexsidelength": 2}, (2, 3)),
        ({"orientation": "hexagonal", "hexsidelength": 2, "staggeraxis": "x", "staggerindex": "even"}, (0, 6)),
        ({"orientation": "oblique", "skewx": 3, "skewy": 1}, (6, 4)),
    ],
)
def test_other_orientations_place_their_second_row(show, settings, corner):
    drawn = np.argwhere(show(tile_layer("a", [[0], [10]]), **settings).pixels().any(axis=2)) - 32
    assert tuple(drawn.min(axis=0)[::-1]) == corner


def test_tile_objects_and_repeating_images_are_drawn(show):
    backdrop = {"type": "imagelayer", "name": "sky", "image": "green.png", "repeatx": True, "offsety": -20}
    turned = {"id": 1, "gid": 1, "x": -8, "y": 4, "width": 8, "height": 8, "rotation": 90}
    near, far = {"id": 2, "gid": 10, "x": 8, "y": 6}, {"id": 3, "gid": 12, "x": 8, "y": 4}
    shown = show(backdrop, object_layer("o", turned, near, far, far | {"id": 4, "x": 16, "visible": False}))
    assert np.array_equal(shown.pixels()[36:44:2, 24:32:2], np.rot90(TILES[0], -1))
    assert shown.at((8, 3), (8, 1), (16, 1)) == [RED, BLUE, BLACK]
    assert shown.at((-32, -20), (31, -17), (0, -16)) == [GREEN, GREEN, BLACK]


def test_changes_are_drawn_and_nothing_is_left_after_the_window_closes(show):
    shown = show(tile_layer("a", [[10]]), object_layer("o", {"gid": 11, "x": 8, "y": 4}))
    assert shown.at((0, 0), (8, 0)) == [RED, GREEN]
    shown.world.changes.write_samples("a", 0, 0, [[11]])
    shown.tiles.zoom = 0.5
    assert shown.at((0, 0)) == [GREEN]
    canvases = shown.tiles._canvases.values()
    held = [picture.surface for canvas in canvases for _, picture in canvas._shown.values()]
    held = list(map(weakref.ref, [*held, *(surface for canvas in canvases for surface in canvas._shrunk.values())]))
    shown.view.close()
    assert not shown.pixels().any()
    shown.world.close()
    shown.world = shown.view = None
    gc.collect()
    # The chunk's own surface is the world's to keep in its cache.
    assert len(held) == 4 and [each() for each in held[1:]] == [None] * 3


def test_a_game_can_add_a_tile_object_with_only_a_gid(show):
    shown = show(object_layer("o"))
    shown.world.changes.add_node("o", {"Name": "gem", "Position": [2, 0, 1], "tiled": {"gid": 11}})
    assert shown.at((8, 0), (11, 3), (12, 0)) == [GREEN, GREEN, BLACK]
    shown.world.changes.add_node("o", {"Name": "odd", "tiled": {"gid": "red"}})
    with pytest.warns(UserWarning, match='"odd" is not drawn'):
        shown.pixels()


def test_the_first_version_of_the_index_is_still_drawn():
    tiles = adapter.TileMap(GOLDEN)
    with streamer.open(GOLDEN, chunk_decoders=tiles.chunk_decoders) as world:
        shown = Show(world, tiles, 64)
        assert shown.at((0, 0), (4, 0), (8, 0), (16, 3), (-30, -8)) == [RED, BLUE, BLACK, GREEN, GREEN]
    assert tiles.layers == ["sky", "land/ground", "things"]
    assert (tiles.properties(), tiles.properties(2)) == ({"title": "Golden"}, {"solid": True})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"version": 2, "layers": None}, streamer.InvalidInputError, "upgrade world-streamer"),
        ({"tile_size": [0, 4]}, streamer.CorruptDataError, "tile_size"),
        ({"projection": {"across": [1, 1], "down": [2, 2]}}, streamer.CorruptDataError, "run the same way"),
    ],
)
def test_a_newer_or_damaged_index_is_refused_with_its_cause(tmp_path, change, error, message):
    index = json.loads((GOLDEN / "tile-map/index.json").read_bytes())
    with pytest.raises(error, match=message):
        adapter.TileMap(write_files(tmp_path, {"tile-map/index.json": index | change}))


def test_a_world_with_no_tile_map_says_how_to_get_one(town_pack):
    with pytest.raises(streamer.NotFoundError, match="streamer import tiled"):
        adapter.TileMap(town_pack)


def test_properties_come_by_gid_layer_or_map(show):
    def listed(name):
        return [{"name": name, "type": "bool", "value": True}]

    tileset = SHEET | {"tiles": [{"id": 2, "properties": listed("solid")}]}
    shown = show(tile_layer("a", [[3 | X, 1]], properties=listed("wet")), tilesets=[tileset], properties=listed("dark"))
    shown.pixels()
    gids = [shown.world.sample("a", x, 0, method="nearest") for x in (0, 1, 2, 9999)]
    assert list(map(shown.tiles.properties, gids)) == [{"solid": True}, {}, {}, {}]
    assert (shown.tiles.properties("a"), shown.tiles.properties()) == ({"wet": True}, {"dark": True})


def test_each_map_of_a_world_keeps_its_properties(tmp_path):
    world = {"maps": [{"fileName": "caves/a.tmj"}], "properties": [{"name": "music", "value": "theme"}]}
    write_files(tmp_path, {"a.world": world, "caves/a.tmj": tmj(properties=[{"name": "music", "value": "drips"}])})
    import_tiled(tmp_path / "a.world", tmp_path / "world")
    tiles = adapter.TileMap(tmp_path / "world")
    assert (tiles.properties(), tiles.properties("caves/a")) == ({"music": "theme"}, {"music": "drips"})


def test_assets_decode_to_what_pygame_takes(tmp_path):
    pygame.init()
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 22050, 0, "NONE", ""))
        writer.writeframes(bytes(22050))
    files = {
        "a.png": png([[[*RED, 128], [*GREEN, 0]]]),
        "a.txt": "héllo".encode("utf-16"),
        "a.json": {"a": 1},
        "a.wav": sound.getvalue(),
        "a.ttf": Path(pygame.__file__).with_name(pygame.font.get_default_font()).read_bytes(),
        "bad.png": b"no",
        "bad.ttf": b"no",
    }
    write_files(tmp_path, files | {"scene": scene_of(*({"Name": name, "Source": name} for name in files))})
    with streamer.open(tmp_path, scene="scene", asset_decoders=adapter.asset_decoders()) as world:
        view = world.add_window(streamer.Circle(0, 0, 1))
        got = {e.key.path: e.value for e in world.poll_until_settled(20) if isinstance(e, streamer.AssetLoaded)}
        assert sorted(failure.key.path for failure in view.failures) == ["bad.png", "bad.ttf"]
    assert (got["a.png"].get_at((0, 0)), got["a.png"].get_at((1, 0)).a, got["a.png"].nbytes) == ((*RED, 128), 0, 8)
    assert (got["a.txt"], got["a.json"]) == ("héllo", {"a": 1})
    assert (got["a.wav"].get_length(), got["a.wav"].nbytes) == (
        pytest.approx(0.5, abs=0.01),
        len(got["a.wav"].get_raw()),
    )
    assert got["a.ttf"](40).size("a") > got["a.ttf"](10).size("a")


def test_a_screenshot_finds_the_tiles_with_no_display(make_pack, tmp_path, monkeypatch, command):
    monkeypatch.setenv("SDL_VIDEODRIVER", "none")
    far = {"x": 50_000, "y": -70_000, "width": 40, "height": 40, "data": [10] * 1600}
    stray = {"x": 0, "y": 0, "width": 1, "height": 1, "data": [11]}
    pack = make_pack({"type": "tilelayer", "name": "a", "chunks": [far, stray]}, key=KEY)
    (tmp_path / "key").write_bytes(KEY)
    assert "view.png" in command("view", pack, "--key-file", "key", "--screenshot", "view.png")
    assert list(Image.open("view.png").getpixel((640, 360))[:3]) == RED
    assert "--screenshot" in command("view", pack, "--key-file", "key", fails=True)


def test_the_viewer_follows_the_mouse_and_keys(make_pack, command, monkeypatch):
    def press(key):
        return pygame.Event(pygame.KEYDOWN, key=key)

    def red_box():
        """Left, top and width, once the tile has arrived."""
        while not (found := pygame.mask.from_threshold(pygame.display.get_surface(), RED, (1, 1, 1))).count():
            yield None
        (box,) = found.get_bounding_rects()
        boxes.append((box.x, box.y, box.width))

    def script():
        drag = pygame.Event(pygame.MOUSEMOTION, rel=(40, -20), buttons=(1, 0, 0))
        for event in (drag, press(pygame.K_HOME), press(pygame.K_PLUS), press(pygame.K_ESCAPE)):
            yield from red_box()
            yield pygame.event.post(event)

    boxes, steps = [], script()
    monkeypatch.setattr(pygame.display, "flip", lambda: next(steps))
    command("view", make_pack(tile_layer("a", [[10]])))
    assert boxes == [(632, 352, 16), (672, 332, 16), (632, 352, 16), (628, 348, 24)]


def test_the_viewer_zooms_out_to_the_whole_map(make_pack, command, monkeypatch):
    def script():
        yield pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_m))
        while not all(pygame.display.get_surface().get_at((x, 360))[:3] == tuple(RED) for x in (160, 1120)):
            yield
        yield pygame.event.post(pygame.Event(pygame.QUIT))

    steps = script()
    monkeypatch.setattr(pygame.display, "flip", lambda: next(steps))
    # 16,384 pixels from end to end, which is 1,024 at a zoom of 1/16.
    ends = [{"x": x, "y": -32, "width": 256, "height": 64, "data": [10] * 256 * 64} for x in (0, 3840)]
    command("view", make_pack({"type": "tilelayer", "name": "a", "chunks": ends}))
    assert next(steps, "done") == "done"


def test_a_pack_on_a_server_is_drawn(make_pack, tmp_path):
    make_pack(tile_layer("a", [[10]]))
    with servers.FaultyHost(tmp_path).running() as host:
        tiles = adapter.TileMap(url := f"{host.url}/world.pak")
        with streamer.open(url, chunk_decoders=tiles.chunk_decoders, worker="thread") as world:
            assert Show(world, tiles, 16).at((0, 0)) == [RED]


def test_without_pygame_one_line_says_what_to_install(make_pack):
    program = "import sys; sys.modules['pygame'] = None; from streamer.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "view", make_pack()], capture_output=True, text=True)
    assert done.stderr == 'error: Viewing a tile map needs an extra: pip install "world-streamer[pygame]"\n'


def test_the_manuals_game_runs(make_pack, tmp_path, monkeypatch):
    make_pack(around_origin(np.full((8, 8), 10)))
    monkeypatch.chdir(tmp_path)
    (program,) = re.findall(r"```python\n(import .*?)```", (ROOT / "docs/pygame.md").read_text("utf-8"), re.DOTALL)
    names = {}

    def quit_once_loaded():
        if names["view"].ready:
            pygame.event.post(pygame.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", quit_once_loaded)
    exec(program, names)
    assert names["screen"].get_at(names["screen"].get_rect().center) == (*RED, 255)


def test_the_sample_game_loads_gathers_and_teleports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scenes" / "isles")
    play = import_module("play")
    pygame.init()
    screen, tiles = pygame.display.set_mode((480, 320)), adapter.TileMap(pack := play.make_world(tmp_path))
    decoders = {"chunk_decoders": tiles.chunk_decoders, "asset_decoders": adapter.asset_decoders()}
    with streamer.open(pack, save=tmp_path / "save", **decoders) as world:
        game = play.Game(world, tiles, screen)

        def walk_until(heading, is_done):
            while not is_done():
                game.frame(pygame.Vector2(heading), 1 / 30)
            return len(np.unique(pixels_of(screen)[::4, ::4, 1]))

        walk_until((0, 0), lambda: not game.is_loading)
        walk_until((-1, 0), lambda: game.gathered)
        walk_until((0, 0), lambda: not game.gathered & game.things.keys())
        walk_until((1, 0), lambda: game.is_loading)
        assert screen.get_at((0, 0)) == pygame.Color("#14202e")
        assert walk_until((0, 0), lambda: not game.is_loading) > 15
        assert tiles.centre[0] > 20_000 and not (pixels_of(screen) == (0x14, 0x20, 0x2E)).all(axis=2)[100:].any()
