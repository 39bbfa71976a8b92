"""Where tiles lie among pixels, for each of Tiled's orientations."""

import math

from streamer.formats.tile_map import Pair, Projection
from streamer.tools.importers.tiled.schema import Map


def projection_of(tiled: Map) -> Projection:
    width, height = tiled.tilewidth, tiled.tileheight
    if tiled.orientation == "orthogonal":
        return Projection((width, 0), (0, height))
    if tiled.orientation == "oblique":
        return Projection((width, tiled.skewy), (tiled.skewx, height), (tiled.skewx, 0))
    if tiled.orientation == "isometric":
        # Tiled halves an odd height in whole numbers to find its first row, which leaves all rows half a pixel low.
        return Projection((width / 2, height / 2), (-width / 2, height / 2), (-width / 2, height % 2 / 2))
    side = tiled.hexsidelength if tiled.orientation == "hexagonal" else 0
    side_x, side_y = (side, 0) if tiled.staggeraxis == "x" else (0, side)
    # Tiled gives each slanted edge a whole number of pixels, so a cell can be a pixel smaller than the map says.
    slant_x, slant_y = math.trunc((width - side_x) / 2), math.trunc((height - side_y) / 2)
    column, row = max(1, slant_x + side_x), max(1, slant_y + side_y)
    foot, is_even = row + slant_y - height, tiled.staggerindex == "even"
    if tiled.staggeraxis == "x":
        corner, odd = ((0, foot + row), (0, -row)) if is_even else ((0, foot), (0, row))
        return Projection((column, 0), (0, 2 * row), corner, odd_column=odd)
    corner, odd = ((column, foot), (-column, 0)) if is_even else ((0, foot), (column, 0))
    return Projection((2 * column, 0), (0, row), corner, odd_row=odd)


def origin_of(tiled: Map) -> Pair:
    """Where Tiled's pixel (0, 0) lies among ours: at the top left of the box around the map."""
    return -(tiled.height * tiled.tilewidth // 2) if tiled.orientation == "isometric" else 0, 0


def fit(own: Projection, shift: Pair, world: Projection) -> tuple[tuple[int, int], Pair]:
    """The world's cell that is nearest to tile (0, 0) of a map moved by `shift`, and the pixels from it to the tile."""

    def remainder(cell: tuple[int, int], step: int = 0) -> Pair:
        (x, y), (to_x, to_y) = world.box_of(cell[0] + step, cell[1] + step), own.box_of(step, step)
        return to_x + shift[0] - x, to_y + shift[1] - y

    column, row = map(round, world.to_metres(*shift))
    near = [(column + across, row + down) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    # Shifted rows or columns must fall on shifted ones.
    in_step = [cell for cell in near if remainder(cell) == remainder(cell, 1)]
    cell = min(in_step, key=lambda each: math.hypot(*remainder(each)))
    return cell, remainder(cell)
