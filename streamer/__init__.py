"""Stream a game world far larger than memory without dropping a frame."""

from streamer.errors import (
    CorruptDataError,
    DecodeError,
    InvalidInputError,
    LimitError,
    LockedError,
    NetworkError,
    NotFoundError,
    StreamerError,
    WrongKeyError,
)
from streamer.files.packs.pack import Pack
from streamer.files.vfs.mounts import VFS, Mount
from streamer.maps.build import build
from streamer.maps.editor import Editor, create, edit
from streamer.maps.map import Map, open_map
from streamer.model.areas import Circle, Rect
from streamer.model.channels import Raster, Records, Scene
from streamer.model.chunks import Chunk
from streamer.model.events import (
    AssetLoaded,
    AssetUnloaded,
    ChunkLoaded,
    ChunkUnloaded,
    Event,
    LoadFailed,
    NodeLoaded,
    NodeUnloaded,
)
from streamer.model.keys import AssetKey, ChunkKey, NodeKey, SceneKey
from streamer.model.nodes import Node
from streamer.overlay.ground import Region
from streamer.runtime.decoders import AssetFile
from streamer.runtime.opening import open, open_async
from streamer.runtime.window import Hold, Window
from streamer.runtime.world import AsyncWorld, Stats, World

__all__ = [
    "VFS",
    "AssetFile",
    "AssetKey",
    "AssetLoaded",
    "AssetUnloaded",
    "AsyncWorld",
    "Chunk",
    "ChunkKey",
    "ChunkLoaded",
    "ChunkUnloaded",
    "Circle",
    "CorruptDataError",
    "DecodeError",
    "Editor",
    "Event",
    "Hold",
    "InvalidInputError",
    "LimitError",
    "LoadFailed",
    "LockedError",
    "Map",
    "Mount",
    "NetworkError",
    "Node",
    "NodeKey",
    "NodeLoaded",
    "NodeUnloaded",
    "NotFoundError",
    "Pack",
    "Raster",
    "Records",
    "Rect",
    "Region",
    "Scene",
    "SceneKey",
    "Stats",
    "StreamerError",
    "Window",
    "World",
    "WrongKeyError",
    "build",
    "create",
    "edit",
    "open",
    "open_async",
    "open_map",
]
