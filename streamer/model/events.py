"""What `poll` yields. Later releases may add events and fields; a game ignores what it does not know."""

from typing import Any, TypeAlias

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.chunks import Chunk
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.nodes import Node


class ChunkLoaded(Struct, frozen=True):
    key: ChunkKey
    chunk: Chunk
    value: Any
    """What the channel's decoder returned, or `chunk.data`."""


class ChunkUnloaded(Struct, frozen=True):
    key: ChunkKey
    chunk: Chunk
    value: Any
    replaced: bool = False
    """True when a Loaded for the same thing follows in this poll."""


class AssetLoaded(Struct, frozen=True):
    key: AssetKey
    value: Any
    """What the decoder for its extension returned, or the file's bytes."""


class AssetUnloaded(Struct, frozen=True):
    key: AssetKey
    value: Any
    replaced: bool = False


class NodeLoaded(Struct, frozen=True):
    key: NodeKey
    node: Node
    asset: Any
    """The value of its asset, shared with other nodes. None if it has no asset, or the asset failed."""
    asset_key: AssetKey | None


class NodeUnloaded(Struct, frozen=True):
    key: NodeKey
    node: Node
    asset: Any
    asset_key: AssetKey | None
    replaced: bool = False


class LoadFailed(Struct, frozen=True):
    key: Any
    """A `ChunkKey`, `AssetKey` or `SceneKey`, a `Window` that cannot fit or download, or `world.changes`."""
    error: StreamerError
    will_retry: bool


Event: TypeAlias = ChunkLoaded | ChunkUnloaded | AssetLoaded | AssetUnloaded | NodeLoaded | NodeUnloaded | LoadFailed
