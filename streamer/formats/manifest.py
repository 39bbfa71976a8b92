"""world.json: the block size and the channels."""

import functools
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, LimitError
from streamer.formats import json_text
from streamer.model import channels, checks
from streamer.model.channels import Channel, Raster, Records, Scene, Stored

PATH = "world.json"
CRS_PATH = "world.crs"
VERSION = 1


class Manifest(Struct, frozen=True):
    block_size: float
    channels: Mapping[str, Channel]


class _Channel(Struct, tag_field="kind", forbid_unknown_fields=True, kw_only=True):
    name: str
    chunk_blocks: int = 8


class _Raster(_Channel, tag="raster", kw_only=True):
    dtype: str
    samples: int = 4
    bands: int = 1
    fill: Any = 0
    border: int = 0


class _Records(_Channel, tag="records", kw_only=True):
    dtype: Any


class _Scene(_Channel, tag="scene", kw_only=True):
    path: str


class _World(Struct, forbid_unknown_fields=True, kw_only=True):
    format: int = VERSION
    block_size: float = 4.0
    channels: list[_Raster | _Records | _Scene]


def make(block_size: float, listed: Iterable[Channel]) -> Manifest:
    return Manifest(checks.number(block_size, "block_size", 1e-3, 1e6), channels.by_name(listed))


def encode(manifest: Manifest) -> bytes:
    world = _World(block_size=manifest.block_size, channels=[_spec(each) for each in manifest.channels.values()])
    return msgspec.json.format(msgspec.json.encode(world), indent=2) + b"\n"


def decode(data: bytes, name: str) -> Manifest:
    document = json_text.parse(data, name)
    try:
        world = msgspec.convert(_plain(document), _World, strict=False)
        return make(world.block_size, [_channel(spec) for spec in world.channels])
    except LimitError as error:
        raise LimitError(f"{name}: {error}") from None
    except (msgspec.ValidationError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"{name}: {error}") from None


@functools.lru_cache(256)
def layout_of(channel: Stored) -> str:
    """All that decides what a channel's stored bytes mean. Each field keeps a copy, to catch edits to world.json."""
    layout = msgspec.to_builtins(_spec(channel))
    for key in ("name", "fill", "border"):
        layout.pop(key, None)
    return msgspec.json.encode(layout, order="sorted").decode()


def _plain(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    world = json_text.members(document)
    if world.get("format", VERSION) not in (VERSION, str(VERSION)):
        raise ValueError(f"this release reads format {VERSION}, not {world['format']!r}; upgrade world-streamer")
    if isinstance(world.get("channels"), list):
        world["channels"] = [json_text.members(each) if isinstance(each, dict) else each for each in world["channels"]]
    return world


def _spec(channel: Channel) -> _Raster | _Records | _Scene:
    common: dict[str, Any] = {"name": channel.name, "chunk_blocks": channel.chunk_blocks}
    if isinstance(channel, Scene):
        return _Scene(**common, path=channel.path)
    if isinstance(channel, Records):
        return _Records(**common, dtype=np.lib.format.dtype_to_descr(channel.dtype))
    return _Raster(
        **common,
        dtype=channel.dtype.str,
        samples=channel.samples,
        bands=channel.bands,
        fill=_written(channel.fill),
        border=channel.border,
    )


def _channel(spec: _Raster | _Records | _Scene) -> Channel:
    settings = msgspec.structs.asdict(spec)
    if isinstance(spec, _Scene):
        return Scene(**settings)
    if isinstance(spec, _Records):
        return Records(spec.name, _records_dtype(spec), chunk_blocks=spec.chunk_blocks)
    return Raster(**settings | {"fill": _read(spec.fill)})


def _records_dtype(spec: _Records) -> np.dtype[Any]:
    try:
        return np.lib.format.descr_to_dtype(_descr(spec.dtype))
    except (TypeError, ValueError, SyntaxError, OverflowError) as error:  # numpy parses "3f4,i2" as Python.
        raise ValueError(
            f'channel "{spec.name}": the dtype must be such as "u1" or [["x", "f4"], ["tint", "u1", [3]]]: {error}'
        ) from None


def _descr(value: Any) -> Any:
    """Put back the tuples that JSON made lists."""
    if isinstance(value, str):
        return value
    if not (isinstance(value, list) and all(isinstance(each, list) for each in value)):
        raise TypeError(f"found {reprlib.repr(value)}")  # "id" would unpack as a field "i" of type "d".
    return [
        (name if isinstance(name, str) else tuple(name), _descr(kind), *map(tuple, shape))
        for name, kind, *shape in value
    ]


def _written(fill: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text."""
    if isinstance(fill, tuple):
        return [_written(each) for each in fill]
    return fill if math.isfinite(fill) else str(fill)


def _read(fill: Any) -> Any:
    if isinstance(fill, list):
        return [_read(each) for each in fill]
    return float(fill) if isinstance(fill, str) else fill
