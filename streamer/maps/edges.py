"""Where a raster's ground ends. `fill` is a value like any other, so only the masks of written blocks can say."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace

from streamer.errors import StreamerError
from streamer.maps.outcomes import Outcomes
from streamer.model import grid
from streamer.model.channels import Raster, Stored
from streamer.model.chunks import Blocks
from streamer.model.grid import Cell, Mask


def marked(
    found: Outcomes[Blocks], channel: Stored, side: int, written: Callable[[list[Cell]], Mapping[Cell, Mask]]
) -> Outcomes[Blocks]:
    """Padded chunks, with `bare` set. `written` gives the masks of squares of `side` blocks, less the empty ones.

    It is asked only about chunks in which `fill` appears, since the answer may cost a read.
    """
    if not isinstance(channel, Raster) or channel.bands > 1:
        return found
    fill, reach = np.array(channel.fill, channel.dtype), -(-channel.border // channel.samples)
    wide = channel.chunk_blocks + 2 * reach
    rectangles = {
        (cx, cz): (cx * channel.chunk_blocks - reach, cz * channel.chunk_blocks - reach, wide, wide)
        for (cx, cz), each in found.items()
        if isinstance(each, Blocks) and ((each.data == fill).any() if reach else 0 in each.present.tobytes())
    }
    squares = {cell: list(grid.cells_under(*rectangle, side)) for cell, rectangle in rectangles.items()}
    masks = written(list(set().union(*squares.values()))) if squares else {}
    for cell, rectangle in rectangles.items():
        bare = np.ones((wide, wide), bool)
        for square in filter(masks.__contains__, squares[cell]):
            in_square, in_rectangle = grid.overlap(square, side, *rectangle)
            bare[in_rectangle] = ~masks[square][in_square]
        if bare.any() and isinstance(blocks := found[cell], Blocks):
            found[cell] = replace(blocks, bare=bare)
    return found


def marked_by_sample(found: Outcomes[Blocks], channel: Stored) -> Outcomes[Blocks]:
    """Padded chunks above level 0, with `bare` set. A partly written cell would end in a cliff of `fill`."""
    if not isinstance(channel, Raster):
        return found
    for cell, blocks in found.items():
        if isinstance(blocks, StreamerError) or blocks.written is None:
            continue
        if blocks.written.all():
            found[cell] = replace(blocks, written=None)
        elif channel.bands == 1:
            starts = np.arange(-(-channel.border % channel.samples), len(blocks.written), channel.samples).clip(0)
            bare = np.logical_or.reduceat(np.logical_or.reduceat(~blocks.written, starts), starts, axis=1)
            found[cell] = replace(blocks, bare=bare)
    return found
