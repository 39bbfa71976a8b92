"""What the plan asks a reader for, and what comes back."""

from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from streamer.errors import StreamerError
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import DEFAULT_TIMEOUT_S, Web
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.node_table import NodeTable

SAVED, GENERATED = -3, -4
"""The first number in the id of a scene's page that is asked for by position: a field of the save, or a chunk."""


class Order(Struct, frozen=True):
    """How to read a source, as plain data that can be sent to another process."""

    scene: str | None = None
    key: bytes | None = None
    cache: str | None = None
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES
    compact: bool = False
    watch: bool = False
    network_timeout_s: float = DEFAULT_TIMEOUT_S
    generated: frozenset[str] = frozenset()
    """The channels that have a generator."""
    mods: tuple[str, ...] = ()
    save: str | None = None

    def web(self) -> Web:
        return Web(self.cache, self.cache_limit_bytes, self.network_timeout_s)


class SurveyKey(Struct, frozen=True, gc=False):
    """Asks which pages a channel has now."""

    channel: str
    part: int = 0
    """For a scene: 0 for the world's, or `SAVED` or `GENERATED`."""

    def page(self, id_: tuple[int, ...]) -> "PageKey":
        return PageKey(self.channel, id_)


class PageKey(Struct, frozen=True, gc=False):
    """Asks what one page lists. A map's pages are its fields, and their ids are (fx, fz) or (fx, fz, level)."""

    channel: str
    id: tuple[int, ...]


def page_id(fx: int, fz: int, level: int) -> tuple[int, ...]:
    return (fx, fz, level) if level else (fx, fz)


class HoldKey(Struct, frozen=True, gc=False):
    """Asks for a page that lists only the asset at `path`, however that is spelled."""

    path: str

    def page(self, id_: tuple[int, ...]) -> "HoldKey":
        return self


class DownloadKey(Struct, frozen=True, gc=False):
    """Asks what there is to download of these channels. Its pages are parcels."""

    channels: tuple[str, ...]

    def page(self, id_: tuple[int, ...]) -> "ParcelKey":
        return ParcelKey(self.channels, *id_)


class ParcelKey(Struct, frozen=True, gc=False):
    """Asks for one parcel to be put in the disk cache. It lists nothing."""

    channels: tuple[str, ...]
    number: int


class Link(Struct, frozen=True):
    """How a reader is best asked."""

    is_remote: bool = False
    batches: int = 1
    """At a time, for each channel."""
    assets_per_batch: int = 64


RootKey: TypeAlias = SurveyKey | HoldKey | DownloadKey
ItemKey: TypeAlias = ChunkKey | NodeKey | AssetKey
Key: TypeAlias = ItemKey | RootKey | PageKey | ParcelKey


class Survey(Struct, frozen=True):
    ids: Array
    """A row for each page."""
    boxes: Array
    """Rows of x0, z0, x1 and z1, in metres, with a column for each page."""
    view_distances: Array | None = None
    """For a scene: the greatest in each page."""


class Lods(Struct, frozen=True):
    """Of the nodes that have any. Each has a column."""

    nodes: Array
    boxes: Array
    """Their own ground, to the metre."""
    distances: Array
    """Rising, and infinite past a node's last."""
    assets: Array
    """One row more, since the first is the node's own. -1 for none."""


class Listing(Struct, frozen=True):
    """A page's items. It includes everything that they depend on."""

    keys: list[ItemKey]
    boxes: Array
    box_of: Array
    """Each item's column of `boxes`. Many nodes share a chunk, and a lane measures its distance only once."""
    sizes: Array
    """The bytes that each should take once it is read."""
    nodes: NodeTable | None = None
    """The first items, if they are nodes. They need no reading of their own."""
    assets: Array | None = None
    """Each node's asset, as a place in `keys`, or -1."""
    level: int = 0
    views: Array | None = None
    """If any node has a `ViewDistance`, five rows like `boxes`: the ground that it counts from, and it, or else 0."""
    lods: Lods | None = None
    """It names nodes and assets by their places in `keys`. Such a node has -1 in `assets`."""


class ChunkData(Struct, frozen=True, gc=False):
    """A chunk as plain bytes, which cross a pipe at the speed of a copy."""

    key: ChunkKey
    data: bytes
    present: bytes | None
    """None if every block is written."""
    counts: bytes | None
    size_bytes: int
    digest: int
    last_change: int = 0
    """The number of the last of the player's changes that it includes."""
    bare: bytes | None = None
    record_blocks: bytes | None = None


class AssetData(Struct, frozen=True, gc=False):
    key: AssetKey
    data: bytes
    size_bytes: int
    digest: int


Ground: TypeAlias = tuple[str, int, int, int, int]
"""A channel, and the cx0, cz0, cx1 and cz1 of level 0."""


class Notice(Struct):
    """What may have changed."""

    ground: list[Ground] = []
    scenes: list[str] = []
    files: list[str] = []
    pages: list[PageKey | SurveyKey] = []
    nodes: list[NodeKey] = []
    """Every page that lists one of these."""
    all_nodes: list[str] = []
    """Every page of these scenes."""

    def __bool__(self) -> bool:
        return any(astuple(self))

    def extend(self, other: "Notice") -> None:
        for own, more in zip(astuple(self), astuple(other), strict=True):
            own.extend(more)


Answer: TypeAlias = Survey | Listing | ChunkData | AssetData | StreamerError | None
"""None means that there is nothing there."""
