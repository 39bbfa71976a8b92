"""What the plan asks a reader for, and what comes back."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.channels import Channel, Scene
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.model.node_table import NodeTable


class SurveyKey(Struct, frozen=True, gc=False):
    """Asks which pages a channel has."""

    channel: str

    def page(self, id_: tuple[int, ...]) -> "PageKey":
        return PageKey(self.channel, id_)


class PageKey(Struct, frozen=True, gc=False):
    """Asks what one page lists. A map's pages are its fields, and their ids are (fx, fz)."""

    channel: str
    id: tuple[int, ...]


class HoldKey(Struct, frozen=True, gc=False):
    """Asks for a page that lists only the asset at `path`, however that is spelled."""

    path: str


class DownloadKey(Struct, frozen=True, gc=False):
    """Asks what there is to download of these channels. Its pages are parcels."""

    channels: tuple[str, ...]

    def page(self, id_: tuple[int, ...]) -> "ParcelKey":
        return ParcelKey(self.channels, *id_)


class ParcelKey(Struct, frozen=True, gc=False):
    """Asks for one parcel to be put in the disk cache. It lists nothing."""

    channels: tuple[str, ...]
    number: int


class WatchKey(Struct, frozen=True, gc=False):
    """Asks for the next `Notice`, however long that takes."""


class RescanKey(Struct, frozen=True, gc=False):
    """Asks for a scene's survey as it is now, rather than as it was first read."""

    channel: str


class FindKey(Struct, frozen=True, gc=False):
    """Asks which of a scene's pages hold these nodes."""

    channel: str
    names: tuple[str, ...]


class Link(Struct, frozen=True):
    """How a reader is best asked."""

    is_remote: bool = False
    batches: int = 1
    """At a time, for each channel."""
    assets_per_batch: int = 16


RootKey: TypeAlias = SurveyKey | HoldKey | DownloadKey
ItemKey: TypeAlias = ChunkKey | NodeKey | AssetKey
Key: TypeAlias = ItemKey | RootKey | PageKey | ParcelKey | WatchKey | RescanKey | FindKey


class Survey(Struct, frozen=True):
    ids: Array
    """A row for each page."""
    boxes: Array
    """Rows of x0, z0, x1 and z1, in chunks, with a column for each page."""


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


class Content(Struct, frozen=True, gc=False):
    """A chunk or an asset that was read."""

    value: Any
    size_bytes: int


Ground: TypeAlias = tuple[str, int, int, int, int]
"""A channel, and cx0, cz0, cx1 and cz1."""


class Notice(Struct):
    """What may have changed."""

    ground: list[Ground] = []
    scenes: list[str] = []
    files: list[str] = []
    all_files: bool = False

    @classmethod
    def of_everything(cls, channels: Mapping[str, Channel]) -> "Notice":
        scenes, far = [name for name, channel in channels.items() if isinstance(channel, Scene)], 2**62
        return cls([(name, -far, -far, far, far) for name in channels if name not in scenes], scenes, [], True)

    def __bool__(self) -> bool:
        return bool(self.ground or self.scenes or self.files or self.all_files)

    def extend(self, other: "Notice") -> None:
        self.ground += other.ground
        self.scenes += other.scenes
        self.files += other.files
        self.all_files |= other.all_files


Answer: TypeAlias = Notice | Survey | Listing | Content | StreamerError | None
"""None means that there is nothing there."""
