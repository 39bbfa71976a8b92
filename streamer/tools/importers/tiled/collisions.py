"""The shapes that were drawn on a tile in Tiled's collision editor."""

from collections.abc import Callable, Iterator

from streamer.formats import tile_map, tile_shapes
from streamer.formats.tile_map import Projection
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.classes import Classes
from streamer.tools.importers.tiled.schema import Object, Tile, Tileset


def shapes_of(
    tile: Tile, height: int, tileset: Tileset, classes: Classes, warn: Callable[[str], None]
) -> Iterator[tile_map.Shape]:
    """`height` is that of the tile's picture."""
    projection, left, top = Projection((1, 0), (0, 1)), 0.0, 0.0
    if (grid := tileset.grid) and grid.orientation == "isometric" and grid.width and grid.height:
        # They are then measured along the slanted sides of one cell, at the picture's bottom left.
        slant = grid.width / grid.height / 2
        projection, left, top = Projection((slant, 0.5), (-slant, 0.5)), grid.width / 2, height - grid.height
    for written in tile.objectgroup.objects if tile.objectgroup else ():
        if written.get("template") or written.get("gid"):
            warn(f'tile {tile.id} of "{tileset.name}" has a template or a tile as a collision shape; it is left out')
            continue
        with documents.blaming(f"a collision shape of tile {tile.id}"):
            each = documents.checked(written, Object)
            kind, size = each.kind or each.type, (each.width, each.height)
            properties = classes.defaults(kind, "object") | classes.values_of(each.properties)
        outline = tile_shapes.outline(each.shape, size, each.points, projection, (each.x, each.y), each.rotation)
        points = [(round(left + x, 4) + 0.0, round(top + y, 4) + 0.0) for x, y in outline]
        yield tile_map.Shape(shape=each.shape, points=points, name=each.name, kind=kind, properties=properties)
