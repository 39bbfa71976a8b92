"""The 2-D viewer, for tile maps."""

import io
import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import msgspec
import pygame

import streamer
from streamer.engines.pygame import TileMap
from streamer.engines.pygame.view import LEAST_ZOOM_FOR_OBJECTS
from streamer.errors import InvalidInputError, StreamerError, os_errors
from streamer.formats import tile_map, tile_shapes
from streamer.runtime import opening
from streamer.sources.reader import SCENE_CHANNEL
from streamer.tools.viewer.tally import Tally

_SIZE = 1280, 720
_ZOOMS = (*(2 ** (step / 2) for step in range(-40, 0)), 1, 1.5, 2, 3, 4, 6, 8)
_LEAST_HOME_ZOOM = 0.35
_SPEED_PIXELS_S = 700
_CHART_SIZE, _INSET, _LINE = (232, 120), 14, 21
_PANEL, _INK, _LOADED, _MARK = (14, 18, 26, 215), (235, 240, 245), (84, 190, 150), (255, 214, 102)
_HELP = (
    "WASD, arrows, drag: move     Shift: faster     Wheel, +, -: zoom     "
    "Home: back     M: whole map     Tab: overlay     Esc: quit"
)
_OFFSCREEN_DRIVERS = ("offscreen", "dummy")


def show(settings: opening.Settings, index: tile_map.Index, screenshot: Path | None) -> None:
    tiles = TileMap(settings.source, encryption_key=settings.encryption_key, cache=settings.cache)
    pygame.font.init()
    try:
        screen = pygame.Surface(_SIZE, depth=32) if screenshot else _open_window()
        with opening.start(msgspec.structs.replace(settings, chunk_decoders=tiles.chunk_decoders)) as world:
            viewer = _Viewer(world, index, tiles, screen)
            if screenshot:
                viewer.photograph(screenshot)
            else:
                viewer.run()
    finally:
        pygame.quit()


def _open_window() -> pygame.Surface:
    try:
        pygame.display.init()
        # With no display SDL quietly picks a driver that shows nothing, and the viewer would seem to hang.
        if pygame.display.get_driver() in _OFFSCREEN_DRIVERS and "SDL_VIDEODRIVER" not in os.environ:
            raise pygame.error("there is no display")
        pygame.display.set_caption("streamer view")
        return pygame.display.set_mode(_SIZE, pygame.RESIZABLE)
    except pygame.error as error:
        raise StreamerError(f"cannot open a window: {error}; --screenshot FILE.png needs none") from None


class _Viewer:
    def __init__(self, world: streamer.World, index: tile_map.Index, tiles: TileMap, screen: pygame.Surface) -> None:
        self._world, self._index, self._tiles, self._screen = world, index, tiles, screen
        self._font = pygame.font.Font(None, 21)
        self._tally = Tally(world)
        self._shapes: dict[streamer.NodeKey, list[tile_map.Pair]] = {}
        self._frames_s: deque[float] = deque(maxlen=60)
        self._has_overlay = True
        self._go_home()
        self._view = tiles.follow(world, screen, tiles.layers)
        self._scene = None
        if SCENE_CHANNEL in world.channels and SCENE_CHANNEL not in tiles.layers:
            self._scene = world.add_window(tiles.area(screen), channels=[SCENE_CHANNEL])

    def run(self) -> None:
        clock, started = pygame.time.Clock(), time.perf_counter()
        while self._steer(min(clock.tick(60) / 1000, 0.1)):
            self._view.update()
            if self._scene and self._tiles.zoom >= LEAST_ZOOM_FOR_OBJECTS:
                self._scene.area = self._tiles.area(self._screen)
            self._tiles.time_ms = 1000 * (time.perf_counter() - started)
            self._frame()
            pygame.display.flip()

    def photograph(self, file: Path) -> None:
        self._receive(self._world.poll_until_settled())
        self._frames_s = deque(maxlen=1)
        for _ in range(3):  # The first frame fills caches, and the third shows the time that the second took.
            self._frame()
        pygame.image.save(self._screen, picture := io.BytesIO(), "png")
        with os_errors(file):
            file.write_bytes(picture.getvalue())

    def _go_home(self) -> None:
        """All of a map that fits the screen, else its heart."""
        self._show_all()
        if self._tiles.zoom < _LEAST_HOME_ZOOM:
            self._tiles.centre, self._tiles.zoom = self._index.heart, 1

    def _show_all(self) -> None:
        x0, z0, x1, z1 = self._index.bounds
        self._tiles.centre, self._tiles.zoom = ((x0 + x1) / 2, (z0 + z1) / 2), self._fitting_zoom()

    def _fitting_zoom(self) -> float:
        x0, z0, x1, z1 = self._index.bounds
        xs, ys = zip(*(self._tiles.to_pixels(x, z) for x in (x0, x1) for z in (z0, z1)), strict=True)
        fit = min(self._screen.get_width() / (max(xs) - min(xs)), self._screen.get_height() / (max(ys) - min(ys)), 4)
        return max((zoom for zoom in _ZOOMS if zoom <= fit), default=_ZOOMS[0])

    def _steer(self, elapsed_s: float) -> bool:
        """False when it is time to stop."""
        middle = self._screen.get_rect().center
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
                return False
            if event.type == pygame.MOUSEMOTION and any(event.buttons):
                self._pan(-event.rel[0], -event.rel[1])
            elif event.type == pygame.MOUSEWHEEL:
                self._zoom(event.y, pygame.mouse.get_pos())
            elif key in (pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS):
                self._zoom(1, middle)
            elif key in (pygame.K_MINUS, pygame.K_KP_MINUS):
                self._zoom(-1, middle)
            elif key == pygame.K_HOME:
                self._go_home()
            elif key == pygame.K_m:
                self._show_all()
            elif key == pygame.K_TAB:
                self._has_overlay = not self._has_overlay
        held = pygame.key.get_pressed()
        step = _SPEED_PIXELS_S * elapsed_s * (4 if pygame.key.get_mods() & pygame.KMOD_SHIFT else 1)
        right = (held[pygame.K_RIGHT] or held[pygame.K_d]) - (held[pygame.K_LEFT] or held[pygame.K_a])
        down = (held[pygame.K_DOWN] or held[pygame.K_s]) - (held[pygame.K_UP] or held[pygame.K_w])
        self._pan(right * step, down * step)
        return True

    def _pan(self, px: float, py: float) -> None:
        tiles = self._tiles
        dx, dz = self._index.projection.to_metres(px / tiles.zoom, py / tiles.zoom)
        tiles.centre = tiles.centre[0] + dx, tiles.centre[1] + dz

    def _zoom(self, steps: int, pivot: tuple[int, int]) -> None:
        """The ground under `pivot` stays there."""
        ground = self._tiles.to_ground(self._screen, *pivot)
        furthest = min(_ZOOMS.index(self._fitting_zoom()) - 2, _ZOOMS.index(0.25))
        self._tiles.zoom = _ZOOMS[min(max(_ZOOMS.index(self._tiles.zoom) + steps, furthest, 0), len(_ZOOMS) - 1)]
        px, py = self._tiles.to_screen(self._screen, *ground)
        self._pan(px - pivot[0], py - pivot[1])

    def _frame(self) -> None:
        begun = time.perf_counter()
        self._receive(self._world.poll())
        self._screen.fill((self._index.background or (28, 32, 40))[:3])
        self._tiles.draw(self._screen)
        if self._has_overlay:
            self._draw_shapes()
            self._draw_panels()
        self._frames_s.append(time.perf_counter() - begun)

    def _receive(self, events: Iterable[streamer.Event]) -> None:
        for event in events:
            self._tiles.handle(event)
            self._tally.note(event)
            match event:
                case streamer.NodeLoaded():
                    self._shapes[event.key] = _outline(event.node, self._index.projection)
                case streamer.NodeUnloaded():
                    del self._shapes[event.key]

    def _draw_shapes(self) -> None:
        for key, outline in self._shapes.items():
            layer = key.channel if key.channel in self._tiles.layers else None
            if not (points := [self._tiles.to_screen(self._screen, x, z, layer) for x, z in outline]):
                continue
            if len(set(points)) > 1:
                pygame.draw.aalines(self._screen, _MARK, False, points)
            elif self._screen.get_rect().collidepoint(points[0]):
                pygame.draw.circle(self._screen, _MARK, points[0], 5, 2)

    def _draw_panels(self) -> None:
        (x, z), zoom = self._tiles.centre, self._tiles.zoom
        scale = f"{zoom:.2g}" if zoom > 0.2 else f"1/{1 / zoom:,.0f}"
        lines = [f"x {x:z,.0f}   z {z:z,.0f}   zoom {scale}", *self._tally.lines(self._view, self._frames_s)]
        chart = pygame.Rect((_INSET, _INSET + _LINE * len(lines) + 6), _CHART_SIZE)
        panel = pygame.Surface((chart.right + _INSET, chart.bottom + _INSET), pygame.SRCALPHA)
        pygame.draw.rect(panel, _PANEL, panel.get_rect(), border_radius=8)
        for number, line in enumerate(lines):
            panel.blit(self._font.render(line, True, _INK), (_INSET, _INSET + _LINE * number))
        self._draw_chart(panel.subsurface(chart))
        self._screen.blit(panel, (12, 12))
        text = self._font.render(_HELP, True, _INK)
        strip = pygame.Surface((text.get_width() + 28, 30), pygame.SRCALPHA)
        pygame.draw.rect(strip, _PANEL, strip.get_rect(), border_radius=8)
        strip.blit(text, text.get_rect(center=strip.get_rect().center))
        self._screen.blit(strip, strip.get_rect(midbottom=self._screen.get_rect().move(0, -12).midbottom))

    def _draw_chart(self, chart: pygame.Surface) -> None:
        """The loaded chunks from above, and the screen among them."""
        (x, z), screen = self._tiles.centre, self._screen.get_rect()
        corners = screen.topleft, screen.topright, screen.bottomright, screen.bottomleft
        seen = [pygame.Vector2(self._tiles.to_ground(self._screen, *corner)) - (x, z) for corner in corners]
        squares = {((key.cx, key.cz), self._tally.chunk_m(key.channel) * 2**key.level) for key in self._tally.chunks}
        reach = max(abs(corner.y) for corner in seen) + 1.5 * max((size for _, size in squares), default=1)
        scale, middle = chart.get_height() / 2 / reach, pygame.Vector2(chart.get_rect().center)
        for cell, size in sorted(squares):
            corner = middle + (pygame.Vector2(cell) * size - (x, z)) * scale
            pygame.draw.rect(chart, _LOADED, (corner, (size * scale - 1,) * 2))
        pygame.draw.lines(chart, _INK, True, [middle + corner * scale for corner in seen], 2)


def _outline(node: streamer.Node, projection: tile_map.Projection) -> list[tile_map.Pair]:
    """An object's shape as a line on the ground. Tile objects need none."""
    try:
        facts = tile_map.object_of(node.properties)
    except InvalidInputError:  # `TileMap` has warned of it.
        return []
    if facts.gid or not facts.visible:
        return []
    place = node.position[0], node.position[2]
    pixels = tile_shapes.outline(facts.shape, facts.size, facts.points, projection, place, -node.rotation[1])
    points = [projection.to_metres(*point) for point in pixels]
    return points if facts.shape == "polyline" else [*points, points[0]]
