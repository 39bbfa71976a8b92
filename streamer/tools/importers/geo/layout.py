"""The spacing of an import, and the channel that it goes into."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamer.errors import InvalidInputError, LimitError
from streamer.model import limits
from streamer.model.channels import Channel, Raster
from streamer.tools.importers.geo.filling import CELL
from streamer.tools.importers.geo.projection import Placement
from streamer.tools.importers.heights import BORDER

NEW_BLOCK_SAMPLES = 8  # So a field is 512² samples, and a continent is tens of thousands of files.
PIECE_SAMPLES = 512

_LARGEST_PIECE_SAMPLES = 1024
_MOST_GROWTH, _SMALL_SAMPLES = 64, 2**26


def own_spacing(placements: Sequence[Placement]) -> float:
    """The finest file's: as its header has it, if that is in true metres, and otherwise a round number near it."""
    finest = min(placements, key=lambda each: each.pixel_m)
    a, _, _, d, _, _ = finest.source.transform
    stated = math.hypot(a, d)
    return float(f"{stated:.9g}" if math.isclose(stated, finest.pixel_m, rel_tol=0.02) else f"{finest.pixel_m:.2g}")


def channel_for(
    name: str,
    placements: Sequence[Placement],
    block_size: float,
    channels: Mapping[str, Channel],
    spacing: float | None,
    is_categories: bool,
    warnings: list[str],
) -> Raster:
    """The one of that name, if it can take these files, or else a new one."""
    first, existing, own = placements[0].source, channels.get(name), own_spacing(placements)
    bands = len(first.bands.indexes)
    for source in (each.source for each in placements):
        if len(source.bands.indexes) != bands:
            raise InvalidInputError(
                f"{source.name}: it has {len(source.bands.indexes)} bands and {first.name} has {bands}; "
                "import each kind with a --channel of its own"
            )
        if source.bands.has_palette and not is_categories:
            raise InvalidInputError(
                f"{source.name}: its values are indices into a palette, which cannot be blended; give --categories, "
                "or make it a picture with `gdal_translate -expand rgb`"
            )
    if existing is not None and not (isinstance(existing, Raster) and existing.bands == bands):
        raise _taken(name, f"is not a raster of {bands} band{'s' * (bands > 1)}")
    model = existing or next((each for each in channels.values() if isinstance(each, Raster)), None)
    if spacing is None:
        samples = model.samples if model else _nearest_samples(block_size / own)
        if own < block_size / samples / 2 and not existing:
            finer = block_size / _nearest_samples(block_size / own)
            warnings.append(f"the files are finer than this world; --spacing {finer:g} would keep their detail")
    else:
        samples = _nearest_samples(block_size / spacing)
        if not math.isclose(samples * spacing, block_size, rel_tol=1e-5):
            raise InvalidInputError(
                f"--spacing {spacing:g} does not divide this world's {block_size:g} m blocks; "
                f"the nearest that does is {block_size / samples:g}"
            )
    _check_size(placements, block_size / samples, is_chosen=spacing is not None)
    dtype = _dtype(placements, is_categories, is_enlarged=own > 2 * block_size / samples)
    if existing is None:
        nodata = first.bands.nodata[0]
        has_fill = is_categories and nodata is not None and (dtype.kind == "f" or _holds(dtype, nodata))
        fill = nodata if has_fill and nodata is not None else 0
        return Raster(name, dtype, samples=samples, bands=bands, fill=fill, border=0 if is_categories else BORDER)
    if existing.samples != samples or not _can_be_cut(samples):
        raise _taken(name, f"has a spacing of {block_size / existing.samples:g} m")
    if not np.can_cast(dtype, existing.dtype):
        if is_categories or existing.dtype.itemsize == 1:
            raise _taken(name, f"holds {existing.dtype}, which cannot take {dtype}")
        if dtype.kind == "f" and existing.dtype.kind != "f":
            warnings.append(f'the channel "{name}" holds {existing.dtype}, so the new values are rounded')
    return existing


def piece_blocks(channel: Raster) -> int:
    """Along the side of a piece: a power of two, which makes it a whole number of cells."""
    blocks = math.lcm(channel.samples, CELL) // channel.samples
    while 2 * blocks * channel.samples <= PIECE_SAMPLES:
        blocks *= 2
    return blocks


def _can_be_cut(samples: int) -> bool:
    return math.lcm(samples, CELL) <= _LARGEST_PIECE_SAMPLES


def _nearest_samples(wanted: float) -> int:
    return min(filter(_can_be_cut, range(1, _LARGEST_PIECE_SAMPLES + 1)), key=lambda each: abs(each - wanted))


def _dtype(placements: Sequence[Placement], is_categories: bool, is_enlarged: bool) -> np.dtype[Any]:
    """Whole numbers stay so, which halves the bytes, unless their steps would show as terraces."""
    all_bands = [each.source.bands for each in placements]
    dtype = np.result_type(*{each.dtype for each in all_bands})
    is_terraced = is_enlarged and dtype.itemsize > 1 and len(all_bands[0].indexes) == 1
    is_whole = dtype.kind in "iu" and not any(each.is_scaled for each in all_bands)
    return dtype if is_categories or (is_whole and not is_terraced) else np.dtype(np.float32)


def _holds(dtype: np.dtype[Any], value: float) -> bool:
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)


def _check_size(placements: Sequence[Placement], spacing: float, is_chosen: bool) -> None:
    pixels = sum(each.source.width * each.source.height for each in placements)
    boxes = np.array([each.box for each in placements])
    counts = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) / spacing**2
    said = f"{placements[counts.argmax()].source.name}: at a spacing of {spacing:g} m the import is {counts.sum():.2g}"
    if counts.sum() > limits.GEO_SAMPLES:
        raise LimitError(f"{said} samples, past the limit of {limits.GEO_SAMPLES:.2g}; give a wider --spacing")
    if not is_chosen and counts.sum() > max(_MOST_GROWTH * pixels, _SMALL_SAMPLES):
        raise InvalidInputError(f"{said} samples, from only {pixels:.2g} pixels; give --spacing, if only to confirm it")


def _taken(name: str, how: str) -> InvalidInputError:
    return InvalidInputError(f'this world\'s channel "{name}" {how}; choose another name with --channel')
