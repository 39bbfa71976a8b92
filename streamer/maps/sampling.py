"""Values between the samples of a stored raster: what a game finds once all the ground is loaded."""

import itertools

import numpy as np

from streamer.formats import chunk_codec
from streamer.maps import assembly
from streamer.maps.outcomes import checked
from streamer.maps.store import Store
from streamer.model import interpolation, limits
from streamer.model.channels import Raster, chunk_side
from streamer.model.grid import Array, Cell
from streamer.model.interpolation import Method

_BATCH_BYTES = 64 * limits.MIB
_BEYOND = (1, 0), (0, 1), (1, 1)


def sample(store: Store, channel: Raster, block_size: float, x: Array, z: Array, method: Method) -> Array:
    """[point, band] values. Each chunk under the points is read once, however they are ordered."""
    side = chunk_side(channel)
    scale = block_size * channel.chunk_blocks, block_size / channel.samples, side
    (cx, u), (cz, v) = interpolation.locate(x, *scale), interpolation.locate(z, *scale)
    values = np.full((len(x), channel.bands), np.array(channel.fill, channel.dtype), float)
    unwritten = assembly.filled(channel, side, side) if channel.border else None  # As a border would show it.
    groups, most = interpolation.by_chunk(cx, cz), max(1, _BATCH_BYTES // chunk_codec.raster_bytes(channel))
    while batch := dict(itertools.islice(groups, most)):
        wanted = set(batch)
        for cell, points in batch.items():
            if max(u[points].max(), v[points].max()) >= side - 1:
                wanted.update(_neighbours(cell))
        squares = {cell: blocks.data for cell, blocks in checked(store.load(channel, list(wanted))).items()}
        for cell in batch.keys() & squares:
            beyond, points = (squares.get(other, unwritten) for other in _neighbours(cell)), batch[cell]
            square = interpolation.with_far_edges(squares[cell], *beyond)
            values[points] = interpolation.within(square, side, u[points], v[points], method)
    return values


def _neighbours(cell: Cell) -> list[Cell]:
    return [(cell[0] + dx, cell[1] + dz) for dx, dz in _BEYOND]
