"""The kinds of data that lie over the ground plane."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from streamer.errors import InvalidInputError, LimitError
from streamer.model import checks, limits, paths
from streamer.model.grid import FIELD_BLOCKS


@dataclass(frozen=True, init=False, eq=False)
class Raster:
    """A regular grid of values: `samples` × `samples` in each block, each of `bands` numbers.

    Unwritten samples read as `fill`: one number, or one for each band. Streamed chunks carry `border` samples of
    their neighbours on every side.
    """

    name: str
    dtype: np.dtype[Any]
    samples: int
    bands: int
    fill: Any
    border: int
    chunk_blocks: int

    def __init__(
        self,
        name: str,
        dtype: DTypeLike,
        *,
        samples: int = 4,
        bands: int = 1,
        fill: ArrayLike = 0,
        border: int = 0,
        chunk_blocks: int = 8,
    ) -> None:
        what = _label(name)
        dtype = _dtype(dtype, what)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise InvalidInputError(f"{what}: a raster holds booleans, integers or floats, not {dtype}; use Records")
        samples = checks.whole(samples, f"{what}: samples", 1)
        bands = checks.whole(bands, f"{what}: bands", 1)
        chunk_blocks = _chunk_blocks(chunk_blocks, what)
        border = checks.whole(border, f"{what}: border", 0, limits.BORDER_CHUNKS * samples * chunk_blocks)
        check_bytes(f"{what}: a block", samples**2 * bands * dtype.itemsize, limits.BLOCK_BYTES)
        padded_side = samples * chunk_blocks + 2 * border
        check_bytes(f"{what}: a chunk", padded_side**2 * bands * dtype.itemsize, limits.CHUNK_BYTES)
        vars(self).update(
            name=name,
            dtype=dtype,
            samples=samples,
            bands=bands,
            fill=_fill(fill, dtype, bands, what),
            border=border,
            chunk_blocks=chunk_blocks,
        )

    def __eq__(self, other: object) -> bool:
        # From Python 3.13 a dataclass compares field by field, and a fill of NaN would differ from itself.
        return vars(self) == vars(other) if isinstance(other, Raster) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))


@dataclass(frozen=True, init=False)
class Records:
    """A list of any length in each block, of any plain or structured dtype. With "u1" it is free-form bytes."""

    name: str
    dtype: np.dtype[Any]
    chunk_blocks: int

    def __init__(self, name: str, dtype: DTypeLike, *, chunk_blocks: int = 8) -> None:
        what = _label(name)
        vars(self).update(name=name, dtype=_dtype(dtype, what), chunk_blocks=_chunk_blocks(chunk_blocks, what))


@dataclass(frozen=True, init=False)
class Scene:
    """The nodes of the scene file at `path`, which counts from the world's root."""

    name: str
    path: str
    chunk_blocks: int

    def __init__(self, name: str, path: paths.PathText, *, chunk_blocks: int = 8) -> None:
        what = _label(name)
        vars(self).update(name=name, path=paths.file_path(path), chunk_blocks=_chunk_blocks(chunk_blocks, what))


Stored: TypeAlias = Raster | Records
"""A channel that lives in the map's blocks."""

Channel: TypeAlias = Raster | Records | Scene


def by_name(channels: Iterable[Channel]) -> Mapping[str, Channel]:
    if not isinstance(channels, Iterable):
        raise InvalidInputError(f"channels must be a list of Raster, Records or Scene, not {channels!r}")
    named: dict[str, Channel] = {}
    for channel in channels:
        if not isinstance(channel, Channel):
            raise InvalidInputError(f"a channel must be a Raster, Records or Scene, not {channel!r}")
        if channel.name in named:
            raise InvalidInputError(f'there is already a channel named "{channel.name}"')
        named[channel.name] = channel
    return MappingProxyType(named)


def find(channels: Mapping[str, Channel], name: str) -> Channel:
    if not isinstance(name, str) or name not in channels:
        known = ", ".join(f'"{other}"' for other in channels) or "none"
        raise InvalidInputError(f'there is no channel "{name}"; this world has {known}')
    return channels[name]


def find_stored(channels: Mapping[str, Channel], name: str) -> Stored:
    channel = find(channels, name)
    if isinstance(channel, Scene):
        raise InvalidInputError(f'channel "{name}" is a scene and has no blocks; its nodes are in {channel.path}')
    return channel


def find_raster(channels: Mapping[str, Channel], name: str) -> Raster:
    channel = find(channels, name)
    if not isinstance(channel, Raster):
        raise InvalidInputError(f'channel "{name}" has no samples: it is a {type(channel).__name__}, not a Raster')
    return channel


def chunk_side(channel: Raster) -> int:
    """Samples along one side of a chunk."""
    return channel.samples * channel.chunk_blocks


def field_chunks(channel: Channel) -> int:
    """Chunks along one side of a field."""
    return FIELD_BLOCKS // channel.chunk_blocks


def border_chunks(channel: Channel) -> int:
    """How many chunks on each side its border reaches into."""
    return -(-channel.border // chunk_side(channel)) if isinstance(channel, Raster) else 0


def shape_of(channel: Raster, depth: int, width: int) -> tuple[int, ...]:
    return (depth, width) if channel.bands == 1 else (depth, width, channel.bands)


def check_bytes(what: str, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise LimitError(f"{what} takes {size_bytes:,} bytes; the limit is {limit_bytes // limits.MIB:,} MiB")


def _label(name: str) -> str:
    return f'channel "{checks.text(name, "a channel name")}"'


def _chunk_blocks(value: int, what: str) -> int:
    value = checks.whole(value, f"{what}: chunk_blocks", 1, FIELD_BLOCKS)
    if value.bit_count() != 1:
        raise InvalidInputError(f"{what}: chunk_blocks must be a power of two, not {value}")
    return value


def _dtype(value: DTypeLike | None, what: str) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(value)
        dtype.descr  # noqa: B018  Raises for overlapping fields, which cannot be described in world.json.
    except (TypeError, ValueError, SyntaxError) as error:
        raise InvalidInputError(f"{what}: {value!r} is not a dtype that can be stored: {error}") from None
    if value is None or dtype.hasobject or dtype.itemsize == 0 or dtype.shape:
        raise InvalidInputError(f"{what}: the dtype must be plain or structured data of a fixed size, not {value!r}")
    return dtype


def _fill(value: ArrayLike, dtype: np.dtype[Any], bands: int, what: str) -> Any:
    if isinstance(value, int | float) and not value and dtype.kind != "b":  # The usual fill fits every number.
        return float(value) if dtype.kind == "f" else 0
    fill = checks.fitted(value, dtype, f"{what}: fill")
    if fill.shape not in ((), (bands,)):
        raise InvalidInputError(f"{what}: fill must be one number, or one for each of {bands} bands")
    if dtype.kind == "f":
        fill = np.asarray(value, dtype=float)  # As given: 0.1 should not come back as 0.10000000149.
    # Always the same NaN object, so that two equal channels compare equal.
    numbers = tuple(math.nan if number != number else number for number in fill.ravel().tolist())
    return numbers if len(numbers) > 1 else numbers[0]
