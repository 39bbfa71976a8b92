"""What the import of a Tiled map leaves in a world about how to draw it. Lengths are in pixels."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from streamer.errors import InvalidInputError, NotFoundError
from streamer.model import limits
from streamer.vfs.files import Files

PATH = "tile-map/index.json"

Pair = tuple[float, float]
Rgba = tuple[int, int, int, int]


class Image(Struct, frozen=True):
    path: str
    transparent: tuple[int, int, int] | None


class Tile(Struct, frozen=True):
    properties: dict[str, Any]
    image: Image | None
    area: tuple[int, int, int, int]


class Tileset(Struct, frozen=True):
    first_gid: int
    tile_size: tuple[int, int]
    margin: int
    spacing: int
    offset: Pair
    fits_grid: bool
    image: Image | None
    tiles: dict[int, Tile]


class Layer(Struct, frozen=True):
    name: str
    kind: Literal["tiles", "objects", "image"]
    visible: bool
    offset: Pair
    tint: Rgba
    """Its alpha is the layer's opacity."""
    properties: dict[str, Any]
    draw_order: Literal["topdown", "index"]
    image: Image | None
    repeat: tuple[bool, bool]


class Projection(Struct, frozen=True):
    across: Pair
    down: Pair
    corner: Pair
    odd_column: Pair
    odd_row: Pair

    def to_pixels(self, x: Any, z: Any) -> tuple[Any, Any]:
        """For numbers or arrays."""
        return x * self.across[0] + z * self.down[0], x * self.across[1] + z * self.down[1]

    def to_metres(self, px: float, py: float) -> Pair:
        (a, b), (c, d) = self.across, self.down
        return (px * d - py * c) / (a * d - b * c), (py * a - px * b) / (a * d - b * c)

    def box_of(self, column: Any, row: Any) -> tuple[Any, Any]:
        """The top left of the box around a tile."""
        px, py = self.to_pixels(column, row)
        return (
            px + self.corner[0] + column % 2 * self.odd_column[0] + row % 2 * self.odd_row[0],
            py + self.corner[1] + column % 2 * self.odd_column[1] + row % 2 * self.odd_row[1],
        )


class Index(Struct, frozen=True):
    version: Literal[1]
    render_order: str
    tile_size: tuple[int, int]
    projection: Projection
    background: Rgba | None
    properties: dict[str, Any]
    tilesets: list[Tileset]
    layers: list[Layer]
    bounds: tuple[float, float, float, float]
    """Around what the map shows, in metres."""
    heart: Pair
    """A place amid it that is not empty, in metres."""

    def images(self) -> set[Image]:
        tiles = [tile for tileset in self.tilesets for tile in tileset.tiles.values()]
        owners: list[Tileset | Tile | Layer] = [*self.tilesets, *tiles, *self.layers]
        return {each.image for each in owners if each.image}


def read(files: Files) -> Index:
    if files.find(PATH) is None:
        raise NotFoundError(f"{files.name} has no tile map; `streamer import tiled` brings one in")
    try:
        return msgspec.json.decode(files.read(PATH, limits.SCENE_BYTES), type=Index)
    except msgspec.MsgspecError as error:
        raise InvalidInputError(f"{files.name}: {PATH}: {error}; import the map again") from None
