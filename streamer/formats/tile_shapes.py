"""Tiled's shapes as outlines."""

import math
from collections.abc import Sequence

from streamer.formats.tile_map import Pair, Projection

_ARC_SIDES = 6
"""Of each quarter of an ellipse. The outline then strays from it by under 1% of its radius."""


def outline(
    shape: str, size: Pair, points: Sequence[Pair], projection: Projection, position: Pair, degrees: float
) -> list[Pair]:
    """In pixels, from lengths that `projection` takes. Tiled turns a shape on the screen, and not on the ground."""
    (x, y), cos, sin = projection.to_pixels(*position), math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    pixels = (projection.to_pixels(*corner) for corner in points or _corners(shape, *size, projection))
    return [(x + px * cos - py * sin, y + px * sin + py * cos) for px, py in pixels]


def _corners(shape: str, width: float, depth: float, projection: Projection) -> list[Pair]:
    if shape == "point" or not (width or depth):
        return [(0, 0)]
    if shape not in ("ellipse", "capsule"):
        return [(0, 0), (width, 0), (width, depth), (0, depth)]
    a, b = width / 2, depth / 2
    if shape == "capsule":  # Its ends are round in pixels, whatever the shape of a tile.
        aspect = math.hypot(*projection.across) / math.hypot(*projection.down)
        a, b = min(a, b / aspect), min(b, a * aspect)
    corners: dict[Pair, None] = {}
    for quarter, (x, z) in enumerate([(width - a, depth - b), (a, depth - b), (a, b), (width - a, b)]):
        for step in range(_ARC_SIDES + 1):
            turn = (quarter + step / _ARC_SIDES) * math.pi / 2
            corners[round(x + a * math.cos(turn), 9), round(z + b * math.sin(turn), 9)] = None
    return list(corners)
