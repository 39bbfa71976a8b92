"""The undo history: a head, and a file for each step. docs/formats.md is the specification."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
import zstandard
from msgspec import Meta, Struct

from streamer.errors import CorruptDataError
from streamer.formats import chunk_codec, field, frames
from streamer.model import limits
from streamer.model.channels import Records, Stored
from streamer.model.chunks import Blocks
from streamer.model.grid import Cell

FOLDER = ".streamer/history"
HEAD_NAME = "head"
STEP_SUFFIX = ".step"
STAGED_SUFFIX = ".staged"

_HEAD = frames.Signature("undo history", b"\x89WSHIS\r\n")
_STEP = frames.Signature("step of the undo history", b"\x89WSSTP\r\n")
_Count: TypeAlias = Annotated[int, Meta(ge=0)]


class Head(Struct, frozen=True):
    """Steps from `first` up to `cursor` can be undone, and from there up to `end` redone."""

    first: _Count = 0
    cursor: _Count = 0
    end: _Count = 0
    size_bytes: _Count = 0
    serial: _Count = 0
    """How many steps were ever recorded. Unlike a step's number, it never comes round again."""


class Side(Struct, frozen=True, array_like=True, gc=False):
    """Some blocks of a chunk, stored as a field would store a chunk that had no others."""

    present: bytes
    plain_bytes: Annotated[int, Meta(ge=1, le=limits.CHUNK_BYTES)]
    frame: bytes


class Layer(Struct, frozen=True, array_like=True):
    """One channel's part of a step: the blocks that differ, by chunk. One that a side lacks is unwritten there."""

    layout: str
    before: dict[Cell, Side]
    after: dict[Cell, Side]


class Step(Struct, frozen=True):
    label: str
    layers: dict[str, Layer]
    manifests: tuple[bytes, bytes] | None
    """world.json before and after, if the step added channels."""

    def backwards(self) -> "Step":
        layers = {name: Layer(layer.layout, layer.after, layer.before) for name, layer in self.layers.items()}
        return Step(self.label, layers, self.manifests[::-1] if self.manifests else None)


def encode_head(head: Head) -> bytes:
    return _HEAD.seal(msgspec.msgpack.encode(head))


def decode_head(data: bytes, name: str) -> Head:
    head = frames.unpack(_HEAD.unseal(data, name), Head, f"{name}: the undo history")
    if not head.first <= head.cursor <= head.end:
        raise CorruptDataError(f"{name}: the undo history is damaged: its steps are out of order")
    return head


def encode_step(number: int, step: Step) -> bytes:
    return _STEP.seal(msgspec.msgpack.encode((number, step)))


def decode_step(data: bytes, number: int, name: str) -> Step:
    found, step = frames.unpack(_STEP.unseal(data, name), tuple[int, Step], f"{name}: the undo history")
    if found != number:
        raise CorruptDataError(f"{name}: the undo history is damaged: this file holds step {found}")
    return step


def encode_sides(channel: Stored, chunks: Mapping[Cell, Blocks]) -> dict[Cell, Side]:
    encoded = chunk_codec.encode(channel, list(chunks.values())) if chunks else []
    compressor = zstandard.ZstdCompressor()
    return {
        cell: Side(field.encode_mask(blocks.present), len(plain), compressor.compress(plain))
        for (cell, blocks), plain in zip(chunks.items(), encoded, strict=True)
    }


def decode_sides(channel: Stored, sides: Mapping[Cell, Side]) -> dict[Cell, Blocks]:
    what, inflater = f'the undo history of "{channel.name}"', frames.Inflater()
    masks = [field.decode_mask(side.present, channel.chunk_blocks) for side in sides.values()]
    if isinstance(channel, Records):
        return {
            cell: chunk_codec.decode_records(channel, inflater.inflate(side.frame, side.plain_bytes, what), mask, what)
            for (cell, side), mask in zip(sides.items(), masks, strict=True)
        }
    plain = [inflater.inflate(side.frame, chunk_codec.raster_bytes(channel), what) for side in sides.values()]
    squares = chunk_codec.decode_rasters(channel, plain, np.array(masks)) if sides else ()
    return dict(zip(sides, map(Blocks, masks, squares), strict=True))
