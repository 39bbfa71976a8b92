"""The names of things that load and unload."""

from msgspec import Struct


class ChunkKey(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """At level L a chunk covers 2^L × 2^L chunks of level 0, from (cx << L, cz << L)."""

    channel: str
    cx: int
    cz: int
    level: int = 0


class AssetKey(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """`path` has one spelling for each file, however the scenes spell it."""

    path: str
    revision: int = 0


class NodeKey(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    channel: str
    name: str


class SceneKey(Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """A scene channel as a whole. Only `LoadFailed` carries it."""

    channel: str
