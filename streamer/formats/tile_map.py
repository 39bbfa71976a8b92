"""tile-map/index.json: how to draw the channels that came from Tiled. Lengths are in pixels unless they say not.

The importer writes it and any engine may read it. Keys that a reader does not know are ignored, so `VERSION` changes
only when a key that it does know changes its meaning. Keys with defaults may be absent.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct, field

from streamer.errors import CorruptDataError, InvalidInputError

FOLDER = "tile-map"
PATH = f"{FOLDER}/index.json"
VERSION = 1

FLIP_X, FLIP_Y, FLIP_DIAGONAL = 1 << 31, 1 << 30, 1 << 29
TURN_120 = 1 << 28
"""On a hexagonal map, where `FLIP_DIAGONAL` turns a tile by 60° instead."""
TILE_ID = (1 << 28) - 1
"""The bits of a gid that are not flips."""

OBJECT_KEY = "tiled"
"""The property of a node that holds its `Object`."""

Pair: TypeAlias = tuple[float, float]
RenderOrder: TypeAlias = Literal["right-down", "right-up", "left-down", "left-up"]
DrawOrder: TypeAlias = Literal["topdown", "index"]
LayerKind: TypeAlias = Literal["tiles", "objects", "image"]
_Byte: TypeAlias = Annotated[int, Meta(ge=0, le=255)]
_Count: TypeAlias = Annotated[int, Meta(ge=0)]
_Side: TypeAlias = Annotated[int, Meta(ge=1)]
Rgba: TypeAlias = tuple[_Byte, _Byte, _Byte, _Byte]


class Image(Struct, frozen=True):
    path: str
    transparent: tuple[_Byte, _Byte, _Byte] | None
    """A colour that is not drawn."""


class Shape(Struct, frozen=True, kw_only=True):
    """From Tiled's collision editor."""

    shape: str
    points: Annotated[list[Pair], Meta(min_length=1)]
    """Its outline, from the top left of the tile's picture. Only a polyline's is open."""
    name: str
    kind: str = field(name="class")
    properties: dict[str, Any]


class Tile(Struct, frozen=True, kw_only=True):
    kind: str = field(name="class")
    properties: dict[str, Any]
    image: Image | None
    """Its own, in a tileset that is a collection of images."""
    area: tuple[_Count, _Count, _Count, _Count]
    """The left, top, width and height of its part of that image. A length of 0 reaches the edge."""
    animation: list[tuple[_Count, _Count]]
    """Each frame's tile number and milliseconds."""
    shapes: list[Shape] = []


class Tileset(Struct, frozen=True, kw_only=True):
    name: str
    first_gid: int
    tile_size: tuple[_Count, _Count]
    margin: _Count
    spacing: _Count
    offset: Pair
    fits_grid: bool
    """Its tiles are scaled to the map's `tile_size`."""
    image: Image | None
    properties: dict[str, Any]
    tiles: dict[int, Tile]
    """By number, and only those of which there is more to say."""
    keeps_aspect: bool = False
    """A tile that is scaled keeps its shape, in the middle of the space that it was given."""
    source: str = ""
    """In a world of maps, what the next import knows it by."""

    def __post_init__(self) -> None:
        if self.image and not all(self.tile_size):
            raise ValueError(f'the tiles of "{self.name}" have no width or no height')

    def grid_of(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """The columns and rows of a sheet. As in Tiled, the image decides, whatever the file said when it was saved."""
        columns, rows = (
            max(0, (whole - self.margin + self.spacing) // (side + self.spacing))
            for whole, side in zip(image_size, self.tile_size, strict=True)
        )
        return columns, rows

    def scale_of(self, own: Pair, wanted: Pair) -> Pair:
        """What a tile, and `offset` with it, is scaled by to take a space of the wanted size."""
        x, y = wanted[0] / own[0], wanted[1] / own[1]
        return (min(x, y), min(x, y)) if self.keeps_aspect else (x, y)


class Part(Struct, frozen=True, kw_only=True):
    """How a layer looks in one map of a world, where that is not how it looks in the rest."""

    map: str
    areas: list[tuple[int, int, int, int]]
    """The sx0, sz0, sx1 and sz1 of rectangles that hold its tiles. A later one wins."""
    visible: bool
    offset: Pair
    tint: Rgba
    draw_order: DrawOrder


class Layer(Struct, frozen=True, kw_only=True):
    """With all that its groups add to it. Unless it is an image, it is the channel of the same name."""

    name: str
    kind: LayerKind
    visible: bool
    offset: Pair
    tint: Rgba
    """Its alpha is the layer's opacity."""
    parallax: Pair
    properties: dict[str, Any]
    draw_order: DrawOrder
    image: Image | None
    repeat: tuple[bool, bool]
    parts: list[Part] = []
    parallax_origin: Pair = (0, 0)
    """With this in the middle of the screen, parallax moves the layer nowhere."""


class Projection(Struct, frozen=True):
    """Where tiles lie among pixels, in any orientation."""

    across: Pair
    """From one column to the next."""
    down: Pair
    """From one row to the next."""
    corner: Pair = (0, 0)
    """From a tile's sample to the top left of the box around the tile."""
    odd_column: Pair = (0, 0)
    """How far odd columns of a staggered map are shifted against even ones."""
    odd_row: Pair = (0, 0)

    def __post_init__(self) -> None:
        if self.across[0] * self.down[1] == self.across[1] * self.down[0]:
            raise ValueError("its rows and columns run the same way")

    def to_pixels(self, x: Any, z: Any) -> tuple[Any, Any]:
        """For numbers or arrays."""
        return x * self.across[0] + z * self.down[0], x * self.across[1] + z * self.down[1]

    def to_metres(self, px: float, py: float) -> Pair:
        (a, b), (c, d) = self.across, self.down
        return (px * d - py * c) / (a * d - b * c), (py * a - px * b) / (a * d - b * c)

    def box_of(self, column: Any, row: Any) -> tuple[Any, Any]:
        """The top left of the box around a tile. For numbers or arrays."""
        px, py = self.to_pixels(column, row)
        return (
            px + self.corner[0] + column % 2 * self.odd_column[0] + row % 2 * self.odd_row[0],
            py + self.corner[1] + column % 2 * self.odd_column[1] + row % 2 * self.odd_row[1],
        )


class Index(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    source: str
    """The name of the map's file or the world's, less its extension."""
    orientation: str
    render_order: RenderOrder
    tile_size: tuple[_Side, _Side]
    projection: Projection
    background: Rgba | None
    properties: dict[str, Any]
    tilesets: list[Tileset]
    """In the order of their `first_gid`."""
    layers: list[Layer]
    """From the bottom up."""
    bounds: tuple[float, float, float, float]
    """The x0, z0, x1 and z1 around what the map shows, in metres."""
    heart: Pair
    """A place amid it that is not empty, in metres."""
    origin: Pair = (0, 0)
    """Where Tiled's own pixel (0, 0) lies. On an isometric map that is not the corner of tile (0, 0)."""
    longest_tile: _Count = 0
    """The longest side of any tile that lies on a tile layer."""
    maps: dict[str, dict[str, Any]] = {}
    """The properties of each map of a world, by its name."""

    @property
    def has_render_order(self) -> bool:
        """Maps of the other orientations are drawn down the screen, and from left to right."""
        return self.orientation in ("orthogonal", "oblique")

    def images(self) -> set[Image]:
        tiles = [tile for tileset in self.tilesets for tile in tileset.tiles.values()]
        owners: list[Tileset | Tile | Layer] = [*self.tilesets, *tiles, *self.layers]
        return {each.image for each in owners if each.image}


class Object(Struct, frozen=True, kw_only=True):
    """What a node keeps of its object, beyond its place. Lengths are in metres, before rotation."""

    map: str = ""
    id: int = 0
    name: str = ""
    kind: str = field(default="", name="class")
    visible: bool = True
    order: int = 0
    """Its place in its layer."""
    shape: str = "point"
    size: Pair = (0, 0)
    """For a tile, a length of 0 is that of its picture."""
    points: list[Pair] = []
    text: str = ""
    gid: _Count = 0
    anchor: Pair = (0, 1)
    """Where in a tile's picture the position lies, as shares of its width and height."""
    opacity: Annotated[float, Meta(ge=0, le=1)] = 1
    properties: dict[str, Any] = {}
    """Custom properties that cannot be the node's own, because their names are taken."""


class _Versioned(Struct):
    version: int


def encode(index: Index) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index), indent=1) + b"\n"


def decode(data: bytes, name: str) -> Index:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) == VERSION:
            return msgspec.json.decode(data, type=Index)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptDataError(f"{name}: {error}; delete it, and import the map again") from None
    raise InvalidInputError(f"{name}: this release reads version {VERSION}, not {version}; upgrade world-streamer")


def object_of(properties: Mapping[str, Any]) -> Object:
    """From a node's properties. A game may have added the node, so every key is optional."""
    try:
        return msgspec.convert(properties.get(OBJECT_KEY, {}), Object)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f'its property "{OBJECT_KEY}" is not valid: {error}') from None
