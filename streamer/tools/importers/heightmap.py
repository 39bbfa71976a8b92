"""A heightmap as a raster channel, with its south-west corner on sample (0, 0)."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.channels import Raster
from streamer.model.grid import FIELD_BLOCKS, Array
from streamer.tools.importers import height_files, voids
from streamer.tools.importers.destination import Destination, importing

_NEW_BLOCK_SAMPLES = 4
_BORDER = 2  # One sample closes the mesh, and a second gives its last row the same normals as the neighbour's first.


class Imported(Struct, frozen=True):
    width: int
    depth: int
    dtype: str
    lowest: float
    highest: float
    voids: int
    warnings: list[str]


def import_heightmap(
    file: Path,
    world: Path,
    *,
    channel: str,
    spacing: float,
    scale: float | None,
    offset: float | None,
    encoding: height_files.Encoding | None,
    raw: height_files.RawLayout,
    nodata: float | None,
    on_progress: Callable[[float], None],
) -> Imported:
    spacing = checks.number(spacing, "--spacing", 1e-3, 1e5)
    found = height_files.read(file, encoding, raw)
    heights, holes = found.samples, voids.find(found.samples, [found.nodata, nodata])
    warnings = [found.warning] if found.warning else []
    if count := int(holes.sum()):
        if count == holes.size:
            raise InvalidInputError(f"{file}: every sample is a void")
        voids.fill(heights := np.require(heights, requirements="W"), holes)
    del found, holes
    if scale is not None or offset is not None:
        heights = heights.astype(np.float64 if heights.dtype == np.float64 else np.float32)
        heights *= checks.number(1 if scale is None else scale, "--scale")
        heights += checks.number(offset or 0, "--offset")
    depth, width = heights.shape
    dtype, lowest, highest = heights.dtype.name, float(heights.min()), float(heights.max())
    with importing(world, spacing * _NEW_BLOCK_SAMPLES) as destination:
        raster = _channel(destination, channel, heights, spacing)
        bx0, bz0, bx1, bz1 = destination.editor.extent(channel) or (0, 0, 0, 0)
        if min(bx0, bz0) < 0 or bx1 > math.ceil(width / raster.samples) or bz1 > math.ceil(depth / raster.samples):
            warnings.append(f'the channel "{channel}" keeps its earlier ground beyond the edges of this heightmap')
        _write(destination, raster, heights, on_progress)
        del heights  # The editor has its own copy, and the commit needs room.
    return Imported(width, depth, dtype, lowest, highest, count, warnings)


def _channel(destination: Destination, name: str, heights: Array, spacing: float) -> Raster:
    block_size = destination.editor.block_size
    samples = round(block_size / spacing)
    if not math.isclose(samples * spacing, block_size):
        raise InvalidInputError(f"--spacing {spacing:g} does not divide this world's {block_size:g} m blocks")
    match destination.existing(name):
        case None:
            destination.editor.add_channel(new := Raster(name, heights.dtype, samples=samples, border=_BORDER))
            return new
        case Raster(bands=1) as existing if existing.dtype == heights.dtype and existing.samples == samples:
            return existing
    raise InvalidInputError(
        f'this world\'s channel "{name}" does not hold {heights.dtype} at a spacing of {spacing:g} m; '
        "choose another name with --channel"
    )


def _write(destination: Destination, channel: Raster, heights: Array, on_progress: Callable[[float], None]) -> None:
    step = FIELD_BLOCKS * channel.samples
    for sz in range(0, len(heights), step):
        strip = heights[sz : sz + step]
        # The last blocks repeat the edge. Left to `fill`, a map of 2ⁿ+1 samples would end in a cliff.
        whole_blocks = np.pad(strip, [(0, -length % channel.samples) for length in strip.shape], mode="edge")
        destination.editor.write_samples(channel.name, 0, sz, whole_blocks)
        on_progress((sz + len(strip)) / len(heights))
