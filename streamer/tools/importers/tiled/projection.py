"""Where tiles lie among pixels, for each of Tiled's orientations."""

from streamer.formats.tile_map import Projection
from streamer.tools.importers.tiled.schema import Map


def projection_of(tiled: Map) -> Projection:
    width, height = tiled.tilewidth, tiled.tileheight
    if tiled.orientation == "orthogonal":
        return Projection((width, 0), (0, height))
    if tiled.orientation == "isometric":
        return Projection((width / 2, height / 2), (-width / 2, height / 2), (-width / 2, 0))
    side = tiled.hexsidelength if tiled.orientation == "hexagonal" else 0
    is_even = tiled.staggerindex == "even"
    if tiled.staggeraxis == "x":
        half = height // 2
        corner, odd = ((0, half), (0, -half)) if is_even else ((0, 0), (0, half))
        return Projection((max(1, (width + side) // 2), 0), (0, height), corner, odd_column=odd)
    half = width // 2
    corner, odd = ((half, 0), (-half, 0)) if is_even else ((0, 0), (half, 0))
    return Projection((width, 0), (0, max(1, (height + side) // 2)), corner, odd_row=odd)
