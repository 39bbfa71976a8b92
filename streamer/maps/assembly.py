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
from streamer.model.channels import Raster, Records, Stored, border_chunks, chunk_side, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell, Mask

_Load: TypeAlias = Callable[[Stored, Sequence[Cell]], Outcomes[Blocks]]
_Slices: TypeAlias = tuple[slice, slice]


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


def load_padded(load: _Load, channel: Stored, chunks: Sequence[Cell], *, is_coarse: bool = False) -> Outcomes[Blocks]:
    """Chunks, with each raster's border taken from its neighbours."""
    if isinstance(channel, Records) or not channel.border:
        found = load(channel, chunks)
        return edges.marked_by_sample(found, channel) if is_coarse else _marked(found, channel, found)
    side, border = chunk_side(channel), channel.border
    reach = border_chunks(channel)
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
    written = _padded_masks(list(good.values()), neighbours, places, side, wide) if is_coarse else {}

    for number, (cell, square) in enumerate(zip(inner, padded, strict=True)):
        found[cell] = Blocks(good[cell].present, square, written=written.get(number))
        for other, (_, in_padded) in zip(around[cell], places, strict=True) if len(good) < len(loaded) else ():
            if isinstance(error := loaded.get(other), StreamerError):
                # The damaged chunk reports itself. Its neighbours repeat their edge: `fill` would be a cliff.
                widths = [(border, border)] * 2 + [(0, 0)] * (square.ndim - 2)
                square[in_padded] = np.pad(good[cell].data, widths, mode="edge")[in_padded]
                if number in written:
                    written[number][in_padded] = np.pad(_written(good[cell]), border, mode="edge")[in_padded]
                if is_passing(error):
                    found[cell] = error
    return edges.marked_by_sample(found, channel) if is_coarse else _marked(found, channel, loaded)


def _padded_masks(
    good: list[Blocks], neighbours: Array, places: list[tuple[_Slices, _Slices]], side: int, wide: int
) -> dict[int, Mask]:
    """For those rows of `neighbours` that may have a sample which is not written."""
    (chosen,) = np.nonzero(np.array([*(each.written is not None for each in good), True])[neighbours].any(axis=1))
    if not len(chosen):
        return {}
    masks = np.ones((len(good) + 1, side, side), bool)
    for number, each in enumerate(good):
        if each.written is not None:
            masks[number] = each.written
    masks[-1] = False
    padded = np.empty((len(chosen), wide, wide), bool)
    for column, (in_square, in_padded) in enumerate(places):
        padded[:, *in_padded] = masks[neighbours[chosen, column], *in_square]
    return dict(zip(chosen.tolist(), padded, strict=True))


def _written(blocks: Blocks) -> Mask:
    return np.ones(blocks.data.shape[:2], bool) if blocks.written is None else blocks.written


def _marked(found: Outcomes[Blocks], channel: Stored, loaded: Outcomes[Blocks]) -> Outcomes[Blocks]:
    def written(cells: list[Cell]) -> dict[Cell, Mask]:
        damaged = np.ones((channel.chunk_blocks,) * 2, bool)
        return {c: each.present if isinstance(each := loaded[c], Blocks) else damaged for c in cells if c in loaded}

    return edges.marked(found, channel, channel.chunk_blocks, written)
