"""Stored blocks put together into what callers ask for: rectangles of samples, and chunks with borders."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from streamer.errors import StreamerError, is_passing
from streamer.formats import chunk_codec
from streamer.maps import edges
from streamer.maps.outcomes import Outcomes, checked
from streamer.model import grid
from streamer.model.channels import Raster, Records, Stored, chunk_side, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell, Mask

_Load: TypeAlias = Callable[[Stored, Sequence[Cell]], Outcomes[Blocks]]


def read_samples(load: _Load, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
    side = chunk_side(channel)
    samples = filled(channel, depth, width)
    for cell, blocks in checked(load(channel, list(grid.cells_under(sx, sz, width, depth, side)))).items():
        in_chunk, in_samples = grid.overlap(cell, side, sx, sz, width, depth)
        samples[in_samples] = blocks.data[in_chunk]
    return samples


def filled(channel: Raster, depth: int, width: int) -> Array:
    if channel.fill == 0 and math.copysign(1, channel.fill) > 0:  # Untouched until it is written.
        return np.zeros(shape_of(channel, depth, width), channel.dtype)
    return np.full(shape_of(channel, depth, width), np.array(channel.fill, channel.dtype))


def load_padded(load: _Load, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
    """Chunks, with each raster's border taken from its neighbours."""
    if isinstance(channel, Records) or not channel.border:
        found = load(channel, chunks)
        return _marked(found, channel, found)
    side, border = chunk_side(channel), channel.border
    reach = -(-border // side)
    steps = [(dx, dz) for dz in range(-reach, reach + 1) for dx in range(-reach, reach + 1)]
    around = {(cx, cz): [(cx + dx, cz + dz) for dx, dz in steps] for cx, cz in chunks}
    loaded = load(channel, list(set(itertools.chain.from_iterable(around.values()))))
    good = {cell: each for cell, each in loaded.items() if isinstance(each, Blocks)}
    found = {cell: loaded[cell] for cell in chunks if cell in loaded}
    inner = [cell for cell in found if cell in good]
    if not inner:
        return found

    squares = chunk_codec.stack(channel, [*(each.data for each in good.values()), filled(channel, side, side)])
    rows = dict(zip(good, itertools.count()))
    neighbours = np.array([[rows.get(other, -1) for other in around[cell]] for cell in inner])
    wide = side + 2 * border
    padded = np.empty((len(inner), *shape_of(channel, wide, wide)), channel.dtype)
    places = [grid.overlap(step, side, -border, -border, wide, wide) for step in steps]
    for column, (in_square, in_padded) in enumerate(places):
        padded[:, *in_padded] = squares[neighbours[:, column], *in_square]

    for cell, square in zip(inner, padded, strict=True):
        found[cell] = Blocks(good[cell].present, square)
        for other, (_, in_padded) in zip(around[cell], places, strict=True) if len(good) < len(loaded) else ():
            if isinstance(error := loaded.get(other), StreamerError):
                # The damaged chunk reports itself. Its neighbours repeat their edge: `fill` would be a cliff.
                widths = [(border, border)] * 2 + [(0, 0)] * (square.ndim - 2)
                square[in_padded] = np.pad(good[cell].data, widths, mode="edge")[in_padded]
                if is_passing(error):
                    found[cell] = error
    return _marked(found, channel, loaded)


def _marked(found: Outcomes[Blocks], channel: Stored, loaded: Outcomes[Blocks]) -> Outcomes[Blocks]:
    def written(cells: list[Cell]) -> dict[Cell, Mask]:
        damaged = np.ones((channel.chunk_blocks,) * 2, bool)
        return {c: each.present if isinstance(each := loaded[c], Blocks) else damaged for c in cells if c in loaded}

    return edges.marked(found, channel, channel.chunk_blocks, written)
