"""Checking what a generator returns, and making it plain data for the core."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from streamer.errors import InvalidInputError
from streamer.formats import scene_file
from streamer.maps import edits
from streamer.model import checks
from streamer.model.areas import Region
from streamer.model.channels import Channel, Raster, Records, shape_of


def step_of(generator: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        step = inspect.signature(generator).parameters.get("step")
    except (TypeError, ValueError):  # A function from an extension module need not say.
        return None
    return step if step and step.kind in (step.POSITIONAL_OR_KEYWORD, step.KEYWORD_ONLY) else None


def checked(channel: Channel, region: Region, made: Any) -> object:
    if isinstance(channel, Raster):
        samples = edits.as_samples(channel, made)
        if samples.shape != (shape := shape_of(channel, region.depth, region.width)):
            raise InvalidInputError(f"it must return the shape {shape}, not {samples.shape}")
        return samples.copy()
    if isinstance(channel, Records):
        if not isinstance(made, Mapping):
            raise InvalidInputError(f"it must return a dict of records by (bx, bz), not a {type(made).__name__}")
        blocks = {}
        for (bx, bz), records in made.items():
            x = checks.whole(bx, "bx", region.sx, region.sx + region.width - 1)
            z = checks.whole(bz, "bz", region.sz, region.sz + region.depth - 1)
            blocks[x, z] = edits.as_block(channel, records).tobytes()
        return blocks
    if isinstance(made, Mapping | str | bytes) or not isinstance(made, Iterable):
        raise InvalidInputError(f"it must return a list of nodes, not a {type(made).__name__}")
    return scene_file.from_dicts(list(made))
