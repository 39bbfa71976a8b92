"""The edits in a saved game's log, and what it keeps of each node. docs/formats.md is the specification."""

from typing import TypeAlias

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamer.model.transforms import Box, Quaternion, Vector

VERSION = 2
DATABASE, LOCK = "save.db", "save.lock"
MARKER = b'{"format": 2, "save": "save.db"}\n'
"""As world.json, where it makes earlier releases refuse the folder rather than take it for an empty save."""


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
    scale: Vector | None = None
    bounds: tuple[Box, bool] | UnsetType | None = UNSET
    """With whether it counts from the node's position."""
    source: str | UnsetType | None = UNSET
    scripts: str | None = None
    properties: dict[str, str | None] = {}
    """JSON, or None for one that was removed."""
    seen_at: tuple[float, float] | None = None
    """Where it stood when the game last had it loaded, for a node that cannot be looked up by name."""


class _Edit(Struct, frozen=True, array_like=True, gc=False):
    pass


class WriteSamples(_Edit, frozen=True, tag=1):
    channel: str
    sx: int
    sz: int
    width: int
    depth: int
    band: int | None
    data: bytes


class WriteBlock(_Edit, frozen=True, tag=2):
    channel: str
    bx: int
    bz: int
    data: bytes | None
    """None deletes it."""


class AddRecords(_Edit, frozen=True, tag=3):
    channel: str
    bx: int
    bz: int
    data: bytes


class RemoveRecords(_Edit, frozen=True, tag=4):
    channel: str
    bx: int
    bz: int
    data: bytes


class ResetGround(_Edit, frozen=True, tag=5):
    channel: str
    area: tuple[float, ...]
    """A circle's three numbers, a rectangle's four, or none for everywhere."""


class ResetNodes(_Edit, frozen=True, tag=6):
    channel: str
    area: tuple[float, ...]


class AddNodes(_Edit, frozen=True, tag=7):
    channel: str
    names: tuple[str, ...]
    """The top one first."""
    includes: tuple[str, ...]
    spec: bytes


class ChangeNode(_Edit, frozen=True, tag=8):
    channel: str
    name: str
    change: NodeChange
    """One that hides takes the place of all earlier ones. Any other adds to them."""


class Put(_Edit, frozen=True, tag=9):
    name: str
    value: bytes | None
    """b"b" and bytes, or b"j" and JSON."""


GroundEdit: TypeAlias = WriteSamples | WriteBlock | AddRecords | RemoveRecords | ResetGround
NodeEdit: TypeAlias = ResetNodes | AddNodes | ChangeNode
Edit: TypeAlias = GroundEdit | NodeEdit | Put

encode = msgspec.msgpack.Encoder().encode
decode_edits = msgspec.msgpack.Decoder(list[Edit]).decode
