"""A streamed Tiled map on a pygame surface."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pygame

from streamer.engines import tile_maps
from streamer.engines.pygame.baking import Baked, Baker
from streamer.errors import InvalidInputError, LimitError, NotFoundError
from streamer.files.storage.disk import Location
from streamer.files.vfs import mounts
from streamer.formats.tile_map import Layer, Pair, object_of
from streamer.model import checks
from streamer.model.areas import Rect
from streamer.model.chunks import Chunk
from streamer.model.events import ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.keys import ChunkKey, NodeKey
from streamer.model.nodes import Node
from streamer.runtime.settings import Settings

_MARGIN_M = 4
"""Loaded beyond the screen, for tiles that are larger than their cells and so that none is seen arriving."""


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
            self._index, self._baker = index, Baker(index, files)
        self._layers = {layer.name: layer for layer in self._index.layers}
        self.chunk_decoders: Mapping[str, Callable[[Chunk], Any]] = {
            name: partial(self._baker.chunk, layer) for name, layer in self._layers.items() if layer.kind == "tiles"
        }
        self.layers: list[str] = [name for name, layer in self._layers.items() if layer.visible]
        """What `draw` shows, from the bottom up. At first, the layers that are visible in Tiled."""
        self.centre: Pair = self._index.heart
        """The (x, z) in the middle of the screen."""
        self.zoom: float = 1
        self._shown: dict[str, dict[ChunkKey | NodeKey | None, tuple[tuple[float, float], Baked]]] = {
            name: {None: ((0, 0), self._baker.backdrop(layer, layer.image))} if layer.image else {}
            for name, layer in self._layers.items()
        }
        """For each layer: its pictures, each with its place in the order of drawing."""
        self._shrunk: dict[pygame.Surface, pygame.Surface] = {}

    def handle(self, event: Event) -> None:
        """Shows or drops a chunk or a tile object. All other events are ignored."""
        match event:
            case ChunkLoaded(key=key, value=Baked() as baked) if key.channel in self._shown:
                self._shown[key.channel][key] = self._baker.precedence(key.cx, key.cz), baked
            case NodeLoaded(key=key) if key.channel in self._shown:
                self._show_object(event.node)
            case ChunkUnloaded() | NodeUnloaded():
                if gone := self._shown.get(event.key.channel, {}).pop(event.key, None):
                    self._shrunk.pop(gone[1].surface, None)

    def area(self, screen: pygame.Surface) -> Rect:
        """The ground that `draw` needs, for a window's `area`."""
        shifts = {layer.offset for layer in self._index.layers if layer.kind == "tiles"} | {(0, 0)}
        corners = [
            self.to_ground(screen, px - dx * self.zoom, py - dy * self.zoom)
            for px in (0, screen.get_width())
            for py in (0, screen.get_height())
            for dx, dy in shifts
        ]
        xs, zs = zip(*corners, strict=True)
        return Rect(min(xs) - _MARGIN_M, min(zs) - _MARGIN_M, max(xs) + _MARGIN_M, max(zs) + _MARGIN_M)

    def draw(self, screen: pygame.Surface, layers: Iterable[str] | None = None) -> None:
        """Draws `self.layers`, or those named, over what is on the screen."""
        names = self.layers if layers is None else [layers] if isinstance(layers, str) else layers
        chosen = [self._layer(name) for name in names]
        left, top = self._corner(screen)
        if self.zoom <= 1:
            self._draw(screen, chosen, left, top, self.zoom)
            return
        # Enlarging the finished picture once is cheaper than enlarging each layer, and cannot open a seam.
        x, y = math.floor(left / self.zoom), math.floor(top / self.zoom)
        width, height = (math.ceil(side / self.zoom) + 1 for side in screen.get_size())
        canvas = pygame.Surface((width, height), pygame.SRCALPHA, 32)
        self._draw(canvas, chosen, x, y, 1)
        enlarged = pygame.transform.scale(canvas, (round(width * self.zoom), round(height * self.zoom)))
        screen.blit(enlarged, (round(x * self.zoom) - left, round(y * self.zoom) - top))

    def to_screen(self, screen: pygame.Surface, x: float, z: float) -> Pair:
        (px, py), (left, top) = self._index.projection.to_pixels(x, z), self._corner(screen)
        return px * self.zoom - left, py * self.zoom - top

    def to_ground(self, screen: pygame.Surface, px: float, py: float) -> Pair:
        left, top = self._corner(screen)
        return self._index.projection.to_metres((px + left) / self.zoom, (py + top) / self.zoom)

    def properties(self, of: float | str | None = None) -> dict[str, Any]:
        """The custom properties of a tile by its gid, of a layer by its name, or else of the map.

        The gid may come straight from `world.sample`. Empty ground has none, and nor has ground that is not loaded.
        """
        if of is None or isinstance(of, str):
            return dict((self._index if of is None else self._layer(of)).properties)
        tileset, number = self._baker.find(0 if math.isnan(of) else int(of))
        return dict(tileset.tiles[number].properties) if tileset and number in tileset.tiles else {}

    def _layer(self, name: str) -> Layer:
        if name not in self._layers:
            known = ", ".join(f'"{other}"' for other in self._layers)
            raise InvalidInputError(f'there is no layer "{name}"; this map has {known}')
        return self._layers[name]

    def _corner(self, screen: pygame.Surface) -> tuple[int, int]:
        """The screen's top left among the zoomed map's pixels. It is whole, so that all pictures move in step."""
        zoom = checks.number(self.zoom, "zoom", 1 / 64, 64)
        px, py = self._index.projection.to_pixels(*self.centre)
        return round(px * zoom) - screen.get_width() // 2, round(py * zoom) - screen.get_height() // 2

    def _show_object(self, node: Node) -> None:
        layer = self._layers[node.key.channel]
        try:
            facts = object_of(node.properties)
            if not (facts.gid and facts.visible):
                return
            sprite = self._baker.sprite(layer, facts, -node.rotation[1])
        except (InvalidInputError, LimitError) as error:
            warnings.warn(f'the object "{node.name}" is not drawn: {error}', stacklevel=3)
            return
        px, py = self._index.projection.to_pixels(node.position[0], node.position[2])
        placed = Baked(sprite.surface, sprite.left + round(px), sprite.top + round(py))
        self._shown[layer.name][node.key] = (py if layer.draw_order == "topdown" else 0, facts.order), placed

    def _draw(self, target: pygame.Surface, layers: list[Layer], left: int, top: int, zoom: float) -> None:
        width, height = target.get_size()
        for layer in layers:
            for _, baked in sorted(self._shown[layer.name].values(), key=lambda shown: shown[0]):
                # Each edge is rounded by itself, so that neighbours meet at any zoom.
                x, y = round(baked.left * zoom), round(baked.top * zoom)
                w = round((baked.left + baked.surface.get_width()) * zoom) - x
                h = round((baked.top + baked.surface.get_height()) * zoom) - y
                for px in _visible(x - left, w, width, layer.repeat[0]):
                    for py in _visible(y - top, h, height, layer.repeat[1]):
                        target.blit(self._at_size(baked.surface, (w, h)), (px, py))

    def _at_size(self, surface: pygame.Surface, size: tuple[int, int]) -> pygame.Surface:
        if size == surface.get_size():
            return surface
        if surface not in self._shrunk or self._shrunk[surface].get_size() != size:
            self._shrunk[surface] = pygame.transform.scale(surface, size)
        return self._shrunk[surface]


def _visible(start: int, length: int, screen_length: int, repeats: bool) -> Iterator[int]:
    """Where along one axis of the screen a picture is to be drawn."""
    if length and repeats:
        yield from range(-(-start % length), screen_length, length)
    elif length and -length < start < screen_length:
        yield start
