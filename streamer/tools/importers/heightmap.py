"""A heightmap as a raster channel, with its south-west corner on sample (0, 0) or on another."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.maps import editor
from streamer.maps.map import sample_origin
from streamer.model import checks
from streamer.model.channels import Raster
from streamer.model.grid import FIELD_BLOCKS, Array, Cell
from streamer.tools.importers import height_files, voids
from streamer.tools.importers.destination import Destination, importing
from streamer.tools.importers.heights import BORDER
from streamer.tools.importers.pictures import Encoding

_NEW_BLOCK_SAMPLES = 4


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
    encoding: Encoding | None,
    raw: height_files.RawLayout,
    nodata: float | None,
    at: Cell | None,
    on_progress: Callable[[float], None],
) -> Imported:
    spacing = checks.number(spacing, "--spacing", 1e-3, 1e5)
    found = height_files.read(file, encoding, raw)
    heights, holes = found.samples, voids.find(found.samples)
    if found.is_void is not None:
        holes |= found.is_void
    if nodata is not None:
        holes |= voids.equal_to(heights, nodata)
    warnings = [found.warning] if found.warning else []
    for option, given, declared in ("--scale", scale, found.scale), ("--offset", offset, found.offset):
        if given is not None and declared is not None and not math.isclose(given, declared, rel_tol=1e-6):
            warnings.append(f"{option} {given:g} takes the place of the {declared:g} that {file} declares")
    scale, offset = found.scale if scale is None else scale, found.offset if offset is None else offset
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
        is_wider = bx1 > math.ceil(width / raster.samples) or bz1 > math.ceil(depth / raster.samples)
        if at is None and (is_wider or min(bx0, bz0) < 0):
            warnings.append(f'the channel "{channel}" keeps its earlier ground beyond the edges of this heightmap')
        _write(destination, raster, heights, at, on_progress)
        del heights  # The editor has its own copy, and the commit needs room.
    return Imported(width, depth, dtype, lowest, highest, count, warnings)


def _channel(destination: Destination, name: str, heights: Array, spacing: float) -> Raster:
    block_size = destination.editor.block_size
    samples = round(block_size / spacing)
    if not math.isclose(samples * spacing, block_size):
        raise InvalidInputError(f"--spacing {spacing:g} does not divide this world's {block_size:g} m blocks")
    match destination.existing(name):
        case None:
            destination.editor.add_channel(new := Raster(name, heights.dtype, samples=samples, border=BORDER))
            return new
        case Raster(bands=1) as existing if existing.dtype == heights.dtype and existing.samples == samples:
            return existing
    raise InvalidInputError(
        f'this world\'s channel "{name}" does not hold {heights.dtype} at a spacing of {spacing:g} m; '
        "choose another name with --channel"
    )


def _write(
    destination: Destination, channel: Raster, heights: Array, at: Cell | None, on_progress: Callable[[float], None]
) -> None:
    samples, (depth, width) = channel.samples, heights.shape
    sx, sz = sample_origin(channel, *at or (0, 0))
    sample_origin(channel, sx + width, sz + depth)
    across, step = (sx % samples, -(sx + width) % samples), FIELD_BLOCKS * samples
    for start in range(-(sz % step), depth, step):
        first, end = max(start, 0), min(start + step, depth)
        strip, margins = heights[first:end], [((sz + first) % samples, -(sz + end) % samples), across]
        # The outermost blocks repeat the edge. Left to `fill`, a map of 2ⁿ+1 samples would end in a cliff.
        padded = np.pad(strip, margins, mode="edge")
        is_own = None if at is None else np.pad(np.ones(strip.shape, bool), margins)  # The rest may be a neighbour's.
        blocks = np.ones([length // samples for length in padded.shape], bool)
        editor.write_ground(destination.editor, channel, sx // samples, (sz + first) // samples, padded, blocks, is_own)
        on_progress(end / depth)
