"""A streamed Tiled map on a pygame surface."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import pygame
from pygame.typing import RectLike

from streamer.engines import tile_maps
from streamer.engines.pygame import sorting
from streamer.engines.pygame.baking import Baked, Baker, Coarse
from streamer.engines.pygame.canvas import Canvas, Shot, TileObject
from streamer.engines.pygame.collisions import Colliders, Shape, box_of
from streamer.engines.pygame.sorting import Sprite
from streamer.engines.pygame.tilesets import Picture, Tilesets, in_box_of, nearest
from streamer.engines.pygame.view import View
from streamer.errors import InvalidInputError, LimitError, NotFoundError
from streamer.files.storage.disk import Location
from streamer.files.vfs import mounts
from streamer.formats.tile_map import TILE_ID, Layer, Object, Pair, object_of
from streamer.model import checks
from streamer.model.areas import Rect
from streamer.model.chunks import Chunk
from streamer.model.events import ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.nodes import Node
from streamer.runtime.settings import Settings
from streamer.runtime.world import World

_MARGIN_M = 4
"""Loaded beyond the screen, so that no tile is seen arriving."""
_LEAST_ZOOM, _MOST_ZOOM = 2**-20, 64


class TileMap:
    """Draws the map that `streamer import tiled` put in a world. The game's thread calls it.

    Making one waits for the tilesets. Give `chunk_decoders` to `streamer.open`, and every event to `handle`.
    """

    def __init__(
        self, source: mounts.Source, *, encryption_key: bytes | None = None, cache: Location | None = None
    ) -> None:
        with tile_maps.opened(Settings(source, encryption_key=encryption_key, cache=cache)) as files:
            if (index := tile_maps.index_in(files)) is None:
                raise NotFoundError(f"{files.name} has no tile map; `streamer import tiled` brings one in")
            self._index, self._tilesets = index, Tilesets(index, files)
        is_isometric = index.orientation == "isometric"
        self._canvases = {
            layer.name: Canvas(layer, Baker(index, layer, self._tilesets), is_isometric=is_isometric)
            for layer in index.layers
        }
        self.chunk_decoders: Mapping[str, Callable[[Chunk], Any]] = {
            name: canvas.baker.bake for name, canvas in self._canvases.items() if canvas.layer.kind == "tiles"
        }
        self.layers: list[str] = [layer.name for layer in index.layers if layer.visible]
        """What `draw` shows, from the bottom up. At first, the layers that are visible in Tiled."""
        self.centre: Pair = self._index.heart
        """The (x, z) in the middle of the screen."""
        self.zoom: float = 1
        self.time_ms: float = 0
        """The clock of animated tiles, such as `pygame.time.get_ticks()`."""
        self.parallax = False
        """Whether layers scroll by their parallax factors. They then need a window each, so `follow` turns it on."""
        self._reach = self._reach_of_layers()
        self._parts = {(layer.name, part.map): part for layer in index.layers for part in layer.parts}
        self._colliders = Colliders(index, self._tilesets, {name: each.baker for name, each in self._canvases.items()})
        for layer in index.layers:
            if layer.image:
                picture = Picture(self._tilesets.whole(layer.image, layer.tint), *map(nearest, layer.offset))
                self._canvases[layer.name].show(None, (0, 0), picture)

    def handle(self, event: Event) -> None:
        """Adds or drops a chunk or an object. All other events are ignored."""
        match event:
            case ChunkLoaded(key=key) if key.channel in self._canvases:
                self._colliders.add_chunk(event.chunk)
                if isinstance(event.value, Baked | Coarse):
                    canvas = self._canvases[key.channel]
                    canvas.show(key, canvas.baker.precedence(key.cx << key.level, key.cz << key.level), event.value)
            case NodeLoaded(key=key) if key.channel in self._canvases:
                try:
                    facts = object_of(event.node.properties)
                    self._colliders.add_object(event.node, facts)
                    self._show_object(event.node, facts)
                except (InvalidInputError, LimitError) as error:
                    warnings.warn(f'the object "{event.node.name}" is not drawn: {error}', stacklevel=2)
            case ChunkUnloaded() | NodeUnloaded() if event.key.channel in self._canvases:
                self._canvases[event.key.channel].drop(event.key)
                self._colliders.drop(event.key)

    def follow(self, world: World, screen: pygame.Surface, layers: Iterable[str] | None = None) -> View:
        """Streams what the camera sees of all layers, or those named, with parallax and at any zoom."""
        chosen = [each.layer for each in self._chosen(layers, self._canvases) if each.layer.kind != "image"]
        self.parallax = True
        return View(world, chosen, lambda name: self.area(screen, name), lambda: self.zoom)

    def area(self, screen: pygame.Surface, layer: str | None = None) -> Rect:
        """The ground that `draw` needs, for a window's `area`. Name the layer if it has parallax."""
        # A tile that reaches up is seen from above its cell, so the screen grows on the opposite side.
        left, up, right, down = (pixels * self.zoom for pixels in self._reach)
        corners = [
            self.to_ground(screen, px, py, layer)
            for px in (-right, screen.get_width() + left)
            for py in (-down, screen.get_height() + up)
        ]
        xs, zs = zip(*corners, strict=True)
        return Rect(min(xs) - _MARGIN_M, min(zs) - _MARGIN_M, max(xs) + _MARGIN_M, max(zs) + _MARGIN_M)

    def draw(
        self,
        screen: pygame.Surface,
        layers: Iterable[str] | None = None,
        *,
        sprites: Iterable[Sprite] = (),
        y_sort: Iterable[str] = (),
    ) -> None:
        """Draws `self.layers`, or those named, over what is on the screen.

        Sprites have an `image`, and a `rect` in the map's pixels. They and the tiles and objects of the `y_sort` layers
        are drawn from the top of the screen down, in the place of the last of those layers, or else over all.
        """
        time_ms = checks.number(self.time_ms, "time_ms", 0, 2**63)
        chosen, wanted = self._chosen(layers, self.layers), self._chosen(y_sort, ())
        mingled, sprites = [each for each in chosen if each in wanted], list(sprites)
        steps: list[tuple[tuple[int, int], Canvas | None]] = [
            (self._corner(screen, each.layer), None if each in mingled else each)
            for each in chosen
            if each not in mingled[:-1]
        ]
        if len({self._scrolling(each.layer) for each in mingled}) > 1:
            names = ", ".join(f'"{each.layer.name}"' for each in mingled)
            raise InvalidInputError(f"y_sort: the layers {names} cannot be sorted together, as their parallax differs")
        if sprites and not mingled:
            steps.append((self._corner(screen), None))
        for (left, top), together in itertools.groupby(steps, key=lambda step: step[0]):
            target, shot = screen, Shot(left, top, self.zoom, time_ms)
            if self.zoom > 1:
                # Enlarging the finished picture once is cheaper than enlarging each layer, and cannot open a seam.
                shot = Shot(math.floor(left / self.zoom), math.floor(top / self.zoom), 1, time_ms)
                target = pygame.Surface([math.ceil(side / self.zoom) + 1 for side in screen.size], pygame.SRCALPHA, 32)
            for _, canvas in together:
                if canvas:
                    canvas.draw(target, shot)
                else:
                    sorting.draw(target, mingled, sprites, shot)
            if target is not screen:
                enlarged = pygame.transform.scale(target, [round(side * self.zoom) for side in target.size])
                screen.blit(enlarged, (round(shot.left * self.zoom) - left, round(shot.top * self.zoom) - top))

    def collision_shapes(self, rect: RectLike, layers: Iterable[str] | None = None) -> list[Shape]:
        """The loaded shapes whose bounds overlap a rectangle of the map's pixels, in all layers or those named.

        They are the collision shapes of tiles and of tile objects, and the other objects themselves, hidden or not.
        """
        box = box_of(rect)
        chosen = self._chosen(layers, self._canvases)
        return [shape for each in chosen for shape in self._colliders.near(box, each.layer.name)]

    def to_pixels(self, x: float, z: float) -> Pair:
        """From metres to the map's pixels, in which sprites and collision shapes lie."""
        return self._index.projection.to_pixels(x, z)

    def to_metres(self, px: float, py: float) -> Pair:
        return self._index.projection.to_metres(px, py)

    def to_screen(self, screen: pygame.Surface, x: float, z: float, layer: str | None = None) -> Pair:
        """Name the layer if it has parallax."""
        (px, py), (left, top) = self.to_pixels(x, z), self._corner(screen, self._layer(layer))
        return px * self.zoom - left, py * self.zoom - top

    def to_ground(self, screen: pygame.Surface, px: float, py: float, layer: str | None = None) -> Pair:
        left, top = self._corner(screen, self._layer(layer))
        return self.to_metres((px + left) / self.zoom, (py + top) / self.zoom)

    def properties(self, of: float | str | None = None) -> dict[str, Any]:
        """The custom properties of a tile by its gid, of a layer or a world's map by its name, or else of the whole.

        The gid may come straight from `world.sample`. Empty ground has none, and nor has ground that is not loaded.
        """
        if of is None:
            return dict(self._index.properties)
        if isinstance(of, str):
            is_map = of in self._index.maps and of not in self._canvases
            return dict(self._index.maps[of] if is_map else self._canvas(of).layer.properties)
        tile = None if math.isnan(of) else self._tilesets.described.get(int(of) & TILE_ID)
        return dict(tile.properties) if tile else {}

    def _chosen(self, names: Iterable[str] | None, default: Iterable[str]) -> list[Canvas]:
        return list(map(self._canvas, default if names is None else [names] if isinstance(names, str) else names))

    def _layer(self, name: str | None) -> Layer | None:
        return None if name is None else self._canvas(name).layer

    def _canvas(self, name: str) -> Canvas:
        if name not in self._canvases:
            known = ", ".join(f'"{other}"' for other in self._canvases)
            raise InvalidInputError(f'there is no layer "{name}"; this map has {known}')
        return self._canvases[name]

    def _reach_of_layers(self) -> tuple[float, ...]:
        """As `Tilesets.reach`, with the layers' offsets."""
        layers = [layer for layer in self._index.layers if layer.kind == "tiles"]
        offsets = [layer.offset for layer in layers] + [part.offset for layer in layers for part in layer.parts]
        xs, ys = zip((0, 0), *offsets, strict=True)
        left, up, right, down = self._tilesets.reach()
        return left - min(xs), up - min(ys), right + max(xs), down + max(ys)

    def _scrolling(self, layer: Layer | None) -> tuple[Pair, Pair]:
        """Its parallax factors, and the pixel at which they have no effect."""
        if layer is None or not self.parallax or layer.parallax == (1, 1):
            return (1, 1), (0, 0)
        return layer.parallax, layer.parallax_origin

    def _corner(self, screen: pygame.Surface, layer: Layer | None = None) -> tuple[int, int]:
        """The screen's top left among the zoomed map's pixels. It is whole, so that all pictures move in step."""
        zoom = checks.number(self.zoom, "zoom", _LEAST_ZOOM, _MOST_ZOOM)
        left, top = (
            round((origin + (middle - origin) * factor) * zoom) - side // 2
            for middle, side, factor, origin in zip(
                self.to_pixels(*self.centre), screen.size, *self._scrolling(layer), strict=True
            )
        )
        return left, top

    def _show_object(self, node: Node, facts: Object) -> None:
        canvas, part = self._canvases[node.key.channel], self._parts.get((node.key.channel, facts.map))
        if not (facts.gid and facts.visible) or (part and not part.visible):
            return
        tilesets, look = self._tilesets, part or canvas.layer
        position, degrees = self.to_pixels(node.position[0], node.position[2]), -node.rotation[1]
        first = tilesets.of_object(facts, look.tint, position, degrees)

        def frame(number: int) -> pygame.Surface:
            return in_box_of(first, tilesets.of_object(facts, look.tint, position, degrees, number))

        # Rounded, so that objects which are level in Tiled are still level after their trip through metres.
        y, frames = round(position[1], 6), cache(frame) if tilesets.is_animated(facts.gid) else frame
        shown = TileObject(
            first.surface, first.left, first.top, facts.gid, y + tilesets.y_sort_origin(facts.gid), frames
        )
        canvas.show(node.key, (y if look.draw_order == "topdown" else 0, facts.order), shown)
