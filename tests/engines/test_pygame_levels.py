"""Zooming out from one screen to the whole map."""

import numpy as np
import pytest

import streamer
from tests.engines.test_pygame import BLACK, BLUE, GREEN, RED, pygame
from tests.engines.test_pygame_games import BLINKING, CORNER, WHITE, layer_at, play, solid, sprite  # noqa: F401
from tests.importers.test_tiled import object_layer

# ruff: noqa: F811


def halves(side):
    """Red to the left of the origin, and green to the right."""
    return layer_at("a", -side // 2, -side // 2, np.tile(np.repeat([10, 11], side // 2), (side, 1)))


def follow_levels(game):
    """Keeps `game.loaded` up to date."""
    game.loaded, handle = set(), game.tiles.handle

    def noting(event):
        handle(event)
        if isinstance(event, streamer.ChunkLoaded | streamer.ChunkUnloaded):
            (game.loaded.add if isinstance(event, streamer.ChunkLoaded) else game.loaded.discard)(event.key)

    game.tiles.handle = noting


def test_no_frame_has_a_hole_on_the_way_out_and_back(play):
    game = play(halves(512), tiles=[BLINKING])
    follow_levels(game)
    game.tiles.time_ms = 1
    for zoom, level in (0.3, 0), (0.2, 1), (1 / 9, 2), (1 / 30, 3), (1 / 128, 5), (1 / 20, 3), (1, 0):
        # The part of the map that was on the screen, and still is.
        reach = max(1, int(min(32 * min(zoom / game.tiles.zoom, 1), 1024 * zoom)) - 1)
        game.tiles.zoom = zoom
        game.view.update()
        while True:
            is_last = game.view.ready
            for event in game.world.poll(None):
                game.tiles.handle(event)
            pixels = game.pixels()[32 - reach : 32 + reach]
            assert (pixels[:, 32 - reach : 32] == RED).all() and (pixels[:, 32 : 32 + reach] == GREEN).all(), zoom
            if is_last:
                break
        game.settle()
        assert {key.level for key in game.loaded} == {level} and len(game.loaded) <= 36 and game.view.covered
        side = min(64, round(2048 * zoom))
        assert game.pixels().any(axis=2).sum() == side * side


@pytest.mark.parametrize("settings", [{}, {"orientation": "isometric"}, {"orientation": "staggered"}])
def test_coarse_ground_lies_where_fine_ground_does(play, settings):
    game = play(layer_at("a", 64, -128, np.full((128, 64), 10), offsetx=-160, offsety=96), **settings)
    game.tiles.zoom, game.screen = 1 / 8, pygame.Surface((200, 200), depth=32)
    game.settle()
    coarse = game.pixels().any(axis=2)
    game.world.add_window(game.tiles.area(game.screen))
    game.settle()
    fine = game.pixels().any(axis=2)
    assert fine.sum() > 900 and np.abs(np.argwhere(coarse).mean(axis=0) - np.argwhere(fine).mean(axis=0)).max() < 1.1
    assert (coarse != fine).sum() < 0.15 * fine.sum()


def test_coarse_ground_shows_beside_animated_and_sorted_tiles(play):
    game = play(halves(256), tiles=[BLINKING | solid(CORNER)])
    game.tiles.zoom = 1 / 64
    game.world.add_window(streamer.Circle(-16, -16, 0))
    game.settle()
    assert [len(game.tiles.collision_shapes((x, -4, 1, 1))) for x in (-4, -400)] == [1, 0]
    game.tiles.time_ms = 120
    for game.tiles.zoom in (1, 64):  # Before anything finer has come.
        for y_sort in (), "a":
            pixels = game.pixels(y_sort=y_sort)
            assert pixels.any(axis=2).all() and pixels[[8, 56], 8].tolist() == [GREEN, RED]


def test_far_out_sprites_changes_and_backdrops_show_and_objects_go(play):
    sky = {"type": "imagelayer", "name": "sky", "image": "tall.png", "repeatx": True}
    game = play(
        sky,
        layer_at("a", 0, 64, np.full((64, 64), 10)),
        object_layer("o", {"gid": 11, "y": -64, "width": 64, "height": 64}),
    )
    game.tiles.zoom = 1 / 16
    assert game.at((1, -6)) == [GREEN]
    game.world.changes.write_samples("a", 32, 64, np.full((64, 32), 11))
    game.tiles.zoom = 1 / 32
    places = (1, -3), (1, 9), (5, 9), (-30, 0), (2, 10)
    assert game.at(*places, sprites=[sprite(64, 320)], y_sort="a") == [BLACK, RED, GREEN, BLUE, WHITE]
    game.tiles.zoom = 1 / 16
    assert game.at((1, -6)) == [GREEN]
    game.view.close()
    with pytest.raises(streamer.InvalidInputError, match="closed"):
        game.view.update()
