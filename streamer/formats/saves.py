"""The channels of a saved game, which is an editable map. docs/formats.md is the specification."""

import functools
import itertools

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.formats import frames, manifest
from streamer.formats.manifest import Manifest
from streamer.model.channels import Channel, Raster, Records, Scene, Stored
from streamer.model.grid import Cell
from streamer.model.transforms import Quaternion, Vector

WRITTEN, DELETED = np.uint8(1), np.uint8(2)
NODE_BLOCKS = list(itertools.product(range(16), range(16)))

_PREFIXES = "values:", "marks:", "nodes:"


class NodeChange(Struct, frozen=True, omit_defaults=True):
    """All that the player has done to the node of one name."""

    hides: bool = False
    """The world's own node of this name is gone."""
    added_with: str | None = None
    """The name at the top of the added nodes that this is one of."""
    spec: bytes | None = None
    """For that top node: the JSON that was added."""
    position: Vector | None = None
    rotation: tuple[Vector, Quaternion] | None = None


@functools.lru_cache(256)
def values_of(channel: Stored) -> Stored:
    name, blocks = f"values:{channel.name}", channel.chunk_blocks
    if isinstance(channel, Records):
        return Records(name, channel.dtype, chunk_blocks=blocks)
    return Raster(name, channel.dtype, samples=channel.samples, bands=channel.bands, chunk_blocks=blocks)


@functools.lru_cache(256)
def marks_of(channel: Stored) -> Raster:
    samples = channel.samples if isinstance(channel, Raster) else 1
    return Raster(f"marks:{channel.name}", "u1", samples=samples, chunk_blocks=channel.chunk_blocks)


@functools.lru_cache(256)
def nodes_of(channel: Scene) -> Records:
    return Records(f"nodes:{channel.name}", "u1", chunk_blocks=1)


def block_of(name: str) -> Cell:
    return NODE_BLOCKS[frames.digest(name.encode()) % len(NODE_BLOCKS)]


def manifest_for(world: Manifest, stored: Manifest | None, name: str) -> Manifest:
    """What a save of this world holds. It keeps channels that the world has lost, in case they come back."""
    channels: dict[str, Channel] = dict(stored.channels) if stored else {}
    if not all(each.startswith(_PREFIXES) for each in channels):
        raise InvalidInputError(f"{name} holds a world, not a saved game; give save= a folder of its own")
    if stored and stored.block_size != world.block_size:
        raise InvalidInputError(f"{name} was saved on blocks of {stored.block_size:g} m, not {world.block_size:g} m")
    for channel in world.channels.values():
        for own in [nodes_of(channel)] if isinstance(channel, Scene) else [values_of(channel), marks_of(channel)]:
            if channels.setdefault(own.name, own) != own:
                raise InvalidInputError(
                    f'{name} was saved when "{channel.name}" was {channels[own.name]}, and the world has changed that'
                )
    return manifest.make(world.block_size, channels.values())
