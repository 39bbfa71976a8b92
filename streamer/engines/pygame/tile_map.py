"""A streamed Tiled map on a pygame surface."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pygame

from streamer.engines import tile_maps
from streamer.engines.pygame.baking import Baked, Baker
from streamer.engines.pygame.canvas import Canvas
from streamer.engines.pygame.tilesets import Picture, Tilesets, nearest
from streamer.errors import InvalidInputError, LimitError, NotFoundError
from streamer.files.storage.disk import Location
from streamer.files.vfs import mounts
from streamer.formats.tile_map import Image, Layer, Pair, object_of
from streamer.model import checks
from streamer.model.areas import Rect
from streamer.model.chunks import Chunk
from streamer.model.events import ChunkLoaded, ChunkUnloaded, Event, NodeLoaded, NodeUnloaded
from streamer.model.nodes import Node
from streamer.runtime.settings import Settings

_MARGIN_M = 4
"""Loaded beyond the screen, so that no tile is seen arriving."""
_REPEATED_PIXELS = 256
"""A repeating image is laid out this long beforehand, or a small one would take a blit for every few pixels."""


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
        self._reach = self._reach_of_layers()
        self._parts = {(layer.name, part.map): part for layer in index.layers for part in layer.parts}
        for layer in index.layers:
            if layer.image:
                self._show_image(layer, layer.image)

    def handle(self, event: Event) -> None:
        """Shows or drops a chunk or a tile object. All other events are ignored."""
        match event:
            case ChunkLoaded(key=key, value=Baked() as baked) if key.channel in self._canvases:
                canvas = self._canvases[key.channel]
                canvas.show(key, canvas.baker.precedence(key.cx, key.cz), baked)
            case NodeLoaded(key=key) if key.channel in self._canvases:
                self._show_object(event.node)
            case ChunkUnloaded() | NodeUnloaded() if event.key.channel in self._canvases:
                self._canvases[event.key.channel].drop(event.key)

    def area(self, screen: pygame.Surface) -> Rect:
        """The ground that `draw` needs, for a window's `area`."""
        # A tile that reaches up is seen from above its cell, so the screen grows on the opposite side.
        left, up, right, down = (pixels * self.zoom for pixels in self._reach)
        corners = [
            self.to_ground(screen, px, py)
            for px in (-right, screen.get_width() + left)
            for py in (-down, screen.get_height() + up)
        ]
        xs, zs = zip(*corners, strict=True)
        return Rect(min(xs) - _MARGIN_M, min(zs) - _MARGIN_M, max(xs) + _MARGIN_M, max(zs) + _MARGIN_M)

    def draw(self, screen: pygame.Surface, layers: Iterable[str] | None = None) -> None:
        """Draws `self.layers`, or those named, over what is on the screen."""
        names = self.layers if layers is None else [layers] if isinstance(layers, str) else layers
        chosen = [self._canvas(name) for name in names]
        left, top = self._corner(screen)
        if self.zoom <= 1:
            for canvas in chosen:
                canvas.draw(screen, left, top, self.zoom)
            return
        # Enlarging the finished picture once is cheaper than enlarging each layer, and cannot open a seam.
        x, y = math.floor(left / self.zoom), math.floor(top / self.zoom)
        width, height = (math.ceil(side / self.zoom) + 1 for side in screen.get_size())
        small = pygame.Surface((width, height), pygame.SRCALPHA, 32)
        for canvas in chosen:
            canvas.draw(small, x, y, 1)
        enlarged = pygame.transform.scale(small, (round(width * self.zoom), round(height * self.zoom)))
        screen.blit(enlarged, (round(x * self.zoom) - left, round(y * self.zoom) - top))

    def to_screen(self, screen: pygame.Surface, x: float, z: float) -> Pair:
        (px, py), (left, top) = self._index.projection.to_pixels(x, z), self._corner(screen)
        return px * self.zoom - left, py * self.zoom - top

    def to_ground(self, screen: pygame.Surface, px: float, py: float) -> Pair:
        left, top = self._corner(screen)
        return self._index.projection.to_metres((px + left) / self.zoom, (py + top) / self.zoom)

    def properties(self, of: float | str | None = None) -> dict[str, Any]:
        """The custom properties of a tile by its gid, of a layer or a world's map by its name, or else of the whole.

        The gid may come straight from `world.sample`. Empty ground has none, and nor has ground that is not loaded.
        """
        if of is None:
            return dict(self._index.properties)
        if isinstance(of, str):
            is_map = of in self._index.maps and of not in self._canvases
            return dict(self._index.maps[of] if is_map else self._canvas(of).layer.properties)
        tileset, number = self._tilesets.find(0 if math.isnan(of) else int(of))
        return dict(tileset.tiles[number].properties) if tileset and number in tileset.tiles else {}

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

    def _corner(self, screen: pygame.Surface) -> tuple[int, int]:
        """The screen's top left among the zoomed map's pixels. It is whole, so that all pictures move in step."""
        zoom = checks.number(self.zoom, "zoom", 1 / 64, 64)
        px, py = self._index.projection.to_pixels(*self.centre)
        return round(px * zoom) - screen.get_width() // 2, round(py * zoom) - screen.get_height() // 2

    def _show_image(self, layer: Layer, image: Image) -> None:
        across, down = (
            max(1, _REPEATED_PIXELS // side) if repeats else 1
            for side, repeats in zip(self._tilesets.size_of(image), layer.repeat, strict=True)
        )
        surface = self._tilesets.whole(image, layer.tint, (across, down))
        self._canvases[layer.name].show(None, (0, 0), Picture(surface, *map(nearest, layer.offset)))

    def _show_object(self, node: Node) -> None:
        canvas = self._canvases[node.key.channel]
        position = self._index.projection.to_pixels(node.position[0], node.position[2])
        try:
            facts = object_of(node.properties)
            part = self._parts.get((node.key.channel, facts.map))
            if not (facts.gid and facts.visible) or (part and not part.visible):
                return
            look = part or canvas.layer
            picture = self._tilesets.of_object(facts, look.tint, position, -node.rotation[1])
        except (InvalidInputError, LimitError) as error:
            warnings.warn(f'the object "{node.name}" is not drawn: {error}', stacklevel=3)
            return
        # Rounded, so that objects which are level in Tiled are still level after their trip through metres.
        canvas.show(node.key, (round(position[1], 6) if look.draw_order == "topdown" else 0, facts.order), picture)
