"""What we use of Tiled's files, under the names of its JSON format."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from streamer.formats.tile_map import TILE_ID, DrawOrder, Pair, RenderOrder, Rgba

SHAPES = ("point", "ellipse", "capsule", "polygon", "polyline", "text")

Gid: TypeAlias = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]
_Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31)]
_Place: TypeAlias = Annotated[int, Meta(ge=-(2**31), le=2**31)]
_Side: TypeAlias = Annotated[int, Meta(ge=1, le=2**14)]
_Number: TypeAlias = Annotated[float, Meta(ge=-1e12, le=1e12)]
_Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
_Colour: TypeAlias = Annotated[str, Meta(pattern=r"^#?([0-9a-fA-F]{2}){3,4}$")]
_Alignment: TypeAlias = Literal[
    "unspecified", "topleft", "top", "topright", "left", "center", "right", "bottomleft", "bottom", "bottomright"
]


class Property(Struct):
    value: Any
    name: str = ""
    type: str = "string"
    propertytype: str = ""
    member_type: str = field(default="", name="propertyType")
    """The same, as a project spells it."""


Properties: TypeAlias = list[Property] | dict[str, Any]


class _Described(Struct, kw_only=True, rename={"kind": "class"}):
    name: str = ""
    kind: str = ""
    properties: Properties = []


class Point(Struct):
    x: _Number = 0
    y: _Number = 0


class Text(Struct):
    text: str = ""


class Object(_Described, kw_only=True):
    x: _Number = 0
    y: _Number = 0
    id: _Count = 0
    type: str = ""
    width: _Number = 0
    height: _Number = 0
    rotation: _Number = 0
    opacity: _Share = 1
    visible: bool = True
    gid: Gid = 0
    point: bool = False
    ellipse: bool = False
    capsule: bool = False
    polygon: list[Point] | None = None
    polyline: list[Point] | None = None
    text: Text | None = None

    @property
    def shape(self) -> str:
        return next((name for name in SHAPES if getattr(self, name)), "rectangle")

    @property
    def points(self) -> list[Pair]:
        return [(point.x, point.y) for point in self.polygon or self.polyline or ()]


class Template(Struct):
    object: dict[str, Any]
    tileset: dict[str, Any] | None = None


class Frame(Struct):
    tileid: _Count
    duration: _Count


class Collisions(Struct):
    objects: list[dict[str, Any]] = []


class Grid(Struct):
    orientation: str = "orthogonal"
    width: _Count = 1
    height: _Count = 1


class Tile(_Described, kw_only=True):
    id: _Count
    type: str = ""
    image: str | None = None
    x: _Count = 0
    y: _Count = 0
    width: _Count = 0
    height: _Count = 0
    animation: list[Frame] = []
    objectgroup: Collisions | None = None


class Tileset(_Described, kw_only=True):
    tilewidth: _Count
    tileheight: _Count
    tilecount: _Count = 0
    margin: _Count = 0
    spacing: _Count = 0
    image: str | None = None
    transparentcolor: _Colour | None = None
    tileoffset: Point | None = None
    objectalignment: _Alignment = "unspecified"
    tilerendersize: Literal["tile", "grid"] = "tile"
    fillmode: Literal["stretch", "preserve-aspect-fit"] = "stretch"
    grid: Grid | None = None
    tiles: list[Tile] = []


class TilesetUse(Struct):
    firstgid: Annotated[int, Meta(ge=1, le=TILE_ID)]
    source: str | None = None


class Piece(Struct):
    """A rectangle of a tile layer. Tiled says "chunk", which here means something else."""

    x: _Place
    y: _Place
    width: _Count
    height: _Count
    data: str | list[Gid]


class Layer(_Described, kw_only=True):
    type: Literal["tilelayer", "objectgroup", "imagelayer", "group"]
    visible: bool = True
    opacity: _Share = 1
    mode: str = "normal"
    tintcolor: _Colour | None = None
    offsetx: _Number = 0
    offsety: _Number = 0
    parallaxx: _Number = 1
    parallaxy: _Number = 1
    x: _Place = 0
    y: _Place = 0
    width: _Count = 0
    height: _Count = 0
    encoding: Literal["csv", "base64"] = "csv"
    compression: Literal["", "zlib", "gzip", "zstd"] = ""
    data: str | list[Gid] | None = None
    chunks: list[Piece] | None = None
    objects: list[dict[str, Any]] | None = None
    """Unchecked until their templates have filled them in."""
    draworder: DrawOrder = "topdown"
    image: str | None = None
    transparentcolor: _Colour | None = None
    repeatx: bool = False
    repeaty: bool = False
    layers: "list[Layer] | None" = None


class Map(_Described, kw_only=True):
    layers: list[Layer]
    tilewidth: _Side
    tileheight: _Side
    height: _Count = 0
    tilesets: list[dict[str, Any]] = []
    infinite: bool = False
    orientation: Literal["orthogonal", "isometric", "staggered", "hexagonal", "oblique"] = "orthogonal"
    renderorder: RenderOrder = "right-down"
    staggeraxis: Literal["x", "y"] = "y"
    staggerindex: Literal["odd", "even"] = "odd"
    hexsidelength: _Count = 0
    skewx: _Place = 0
    skewy: _Place = 0
    parallaxoriginx: _Number = 0
    parallaxoriginy: _Number = 0
    backgroundcolor: _Colour | None = None


class WorldMap(Struct, rename="camel"):
    file_name: str
    x: _Place = 0
    y: _Place = 0


class Pattern(Struct, rename="camel"):
    regexp: str
    multiplier_x: _Place = 1
    multiplier_y: _Place = 1
    offset_x: _Place = 0
    offset_y: _Place = 0


class World(Struct):
    maps: list[WorldMap] = []
    patterns: list[Pattern] = []
    properties: Properties = []


class CustomType(Struct, rename="camel"):
    name: str
    type: str = "enum"
    members: list[Property] = []
    use_as: list[str] = field(default_factory=lambda: ["property", "map", "layer", "object", "tile", "tileset"])


class ObjectType(Struct):
    name: str
    properties: list[Property] = []


class Project(Struct, rename="camel"):
    folders: list[str] = []
    property_types: list[CustomType] = []
    object_types_file: str = ""


def rgba(colour: str) -> Rgba:
    """Tiled puts alpha first, or leaves it out."""
    alpha, red, green, blue = bytes.fromhex(colour.removeprefix("#").rjust(8, "f"))
    return red, green, blue, alpha
