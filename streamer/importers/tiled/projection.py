"""Where tiles lie among pixels, for each of Tiled's orientations."""

from msgspec import Struct

from streamer.importers.tiled.schema import Map

Pair = tuple[float, float]


class Projection(Struct, frozen=True):
    across: Pair
    """The pixels from one column to the next."""
    down: Pair
    """The pixels from one row to the next."""
    corner: Pair = (0, 0)
    """From a tile's sample to the top left of the box around the tile."""
    odd_column: Pair = (0, 0)
    """How far odd columns of a staggered map are shifted against even ones."""
    odd_row: Pair = (0, 0)

    def to_pixels(self, x: float, z: float) -> Pair:
        return x * self.across[0] + z * self.down[0], x * self.across[1] + z * self.down[1]

    def to_metres(self, px: float, py: float) -> Pair:
        (a, b), (c, d) = self.across, self.down
        return (px * d - py * c) / (a * d - b * c), (py * a - px * b) / (a * d - b * c)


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
