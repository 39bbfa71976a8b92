"""Stream a game world far larger than memory without dropping a frame."""

import logging

from streamer.errors import (
    CorruptDataError,
    DecodeError,
    DiskError,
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
from streamer.frozen import freeze_support
from streamer.maps.build import build
from streamer.maps.editor import Editor, create, edit
from streamer.maps.map import Map, open_map
from streamer.model.areas import Area, Circle, Rect, Region
from streamer.model.channels import Channel, Raster, Records, Scene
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
from streamer.model.transforms import Transform
from streamer.runtime.asset_file import AssetFile
from streamer.runtime.changes import AsyncChanges, Changes
from streamer.runtime.offload import offload
from streamer.runtime.opening import open, open_async
from streamer.runtime.window import Hold, Window
from streamer.runtime.world import AsyncWorld, Stats, World

__all__ = [
    "VFS",
    "Area",
    "AssetFile",
    "AssetKey",
    "AssetLoaded",
    "AssetUnloaded",
    "AsyncChanges",
    "AsyncWorld",
    "Changes",
    "Channel",
    "Chunk",
    "ChunkKey",
    "ChunkLoaded",
    "ChunkUnloaded",
    "Circle",
    "CorruptDataError",
    "DecodeError",
    "DiskError",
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
    "Transform",
    "Window",
    "World",
    "WrongKeyError",
    "build",
    "create",
    "edit",
    "freeze_support",
    "offload",
    "open",
    "open_async",
    "open_map",
]

logging.getLogger("streamer").addHandler(logging.NullHandler())
