"""All that the game's side and the core say to each other. Between processes it is pickled, a list at a time."""

from collections.abc import Callable
from typing import Any, Final, TypeAlias

from msgspec import Struct

from streamer.errors import StreamerError
from streamer.model.footprints import Footprint
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.sources.requests import AssetData, ChunkData, Link, Order

UNLOADS: Final = -1
CHANGES: Final = -2
"""The two outboxes that belong to no lane. A lane's has its number, which is above 0."""
REPLACED: Final = -3
"""In place of an outbox, for a chunk that leaves in a split or a merge."""
UNREAD: Final = -1


# From the game's thread. Each travels in a `Command`.


class AddWindow(Struct):
    number: int
    channels: tuple[str, ...]
    priority: float
    read_ahead_s: float
    deliver: bool


class AddHold(Struct):
    number: int
    path: str


class Eye(Struct, frozen=True):
    """Of a window with `detail`."""

    places: list[Footprint]
    """Where it may be, for each of the window's footprints."""
    height: float
    detail: float


class Aim(Struct):
    number: int
    footprints: list[Footprint]
    """Where the window is, then the steps beside that where it has just been."""
    margin: float
    """In chunks: what is kept around the first."""
    x: float
    z: float
    time_s: float
    is_jump: bool
    eye: Eye | None = None


class Face(Struct):
    number: int
    direction: tuple[float, float] | None


class Close(Struct):
    number: int


class Receipt(Struct):
    """What a poll has done. Hearing it twice is harmless."""

    runs: dict[int, list[int]]
    """Those that are over, each with the tickets in it that were declined."""
    evictions: list[int]


class Sync(Struct):
    """The game waits for an answer, and will take all that is due."""


class Changed(Struct):
    """One change or batch of the player's."""

    number: int
    edits: bytes


class Held(Struct):
    """Something that the game has been given."""

    ticket: int
    key: ChunkKey | AssetKey | NodeKey
    size_bytes: int = 0
    digest: int = 0
    node: bytes | None = None
    parent: int = 0
    asset: int = 0
    companions: dict[str, int] = {}


class Resume(Struct):
    """The first command that a replacement for a lost core listens to."""

    first_ticket: int
    held: list[Held]
    commands: list[Changed | AddWindow | AddHold | Aim | Face]
    """The changes that are not yet on disk, and the views."""


class Command(Struct):
    serial: int
    """Counts up, so that the core can say how much it had heard."""
    body: AddWindow | AddHold | Aim | Face | Close | Changed | Receipt | Sync | Resume


# From the game's other threads.


class Opened(Struct):
    manifest: bytes
    link: Link
    builds: dict[str, bytes]
    """The remote packs that are open, which a later core must keep to."""
    crs: str | None = None


class Start(Struct, kw_only=True):
    source: Any
    order: Order
    limit_bytes: int
    decoded_channels: frozenset[str]
    decoded_endings: tuple[str, ...]
    is_traced: bool = False
    wrap_reader: Callable[[Any], Any] | None = None
    first_ticket: int = 1
    opened: Opened | None = None
    """From the core that this one replaces."""


class Decoded(Struct):
    ticket: int
    outcome: int | StreamerError | None
    """The bytes that the item now takes. None if its decoder was not run."""
    seconds: float = 0
    companions: dict[str, int] = {}
    """By channel: the digest of the chunk that its decoder read there, 0 if there was none, or `UNREAD`."""
    busy_s: float = 0
    """Of `seconds`, those that its thread spent on a processor."""


# In both directions.


class Request(Struct):
    number: int
    name: str
    arguments: tuple[Any, ...]


class Reply(Struct):
    number: int
    result: Any


# From the core.


class Failure(Struct):
    key: Any
    """A number stands for that window or hold."""
    error: StreamerError
    will_retry: bool


class Run(Struct):
    """Events for the game to take in order. It may decline any end of them, and any single unload."""

    number: int
    outbox: int
    tickets: list[int]
    """Negative for an unload."""
    boxes: bytes = b""
    """For each, the ground that it is wanted for, or that it leaves. With none, the run cannot be declined."""
    view: int = 0
    priority: float = 0
    nodes: dict[int, bytes] = {}
    assets: dict[int, int] = {}
    """By a node's ticket: the `Node` as MessagePack, and the ticket of its asset."""
    failures: dict[int, Failure] = {}
    needs: list[int] = []
    """Tickets of earlier runs that these depend on."""
    joined: frozenset[int] = frozenset()
    """The places of events that must come in the same poll as the one before."""
    replaced: frozenset[int] = frozenset()
    """The unloads for which a load follows."""
    seen: int = 0
    """The serial of the last command that the core had heard."""
    merged: bytes = b""
    """In a run of merges: for each event, the box of its coarse chunk."""
    uncovered: dict[int, bytes] = {}
    """By the place where a split begins: the quarters that it leaves out, since no window touched them."""


class Readiness(Struct):
    """Lets a window tell for itself that it is ready, also after a short move."""

    awaited: list[int]
    """Once the game has taken these tickets, all in `region` is delivered, except in `holes`."""
    region: Footprint
    holes: bytes
    gaps: dict[str, bytes]
    """By channel: the chunks that it is ready without, and that are not known to be empty."""


class Status(Struct):
    serial: int
    """Of the `Aim` that it answers."""
    readiness: Readiness | None
    progress: float
    waiting_for: dict[str, int]
    failures: list[int]
    cover: Readiness | None = None
    """Shows in the same way that all its ground is there at some level."""


class Decode(Struct):
    ticket: int
    stream: int
    allowed_bytes: int
    """If the result is larger, the stream's other jobs may not fit, and are handed back."""


class Eviction(Struct):
    """Tickets to forget. Decoded values among them count as held until a `Receipt` has this number."""

    number: int
    tickets: list[int]


class Summary(Struct, frozen=True):
    bytes_by_channel: dict[str, int] = {}
    reads: int = 0
    bytes_read: int = 0
    is_settled: bool = False
    is_changing: bool = False
    has_room: bool = False


class Update(Struct):
    """The result of one step of the core."""

    seen: int = 0
    """The serial of the last command."""
    contents: dict[int, ChunkData | AssetData] = {}
    decodes: list[Decode] = []
    cancelled_decodes: list[int] = []
    evictions: list[Eviction] = []
    recovered: list[int] = []
    """The tickets of failures that no longer stand."""
    statuses: dict[int, Status] = {}
    runs: list[Run] = []
    summary: Summary = Summary()


class Span(Struct):
    """For the trace. Times are by `time.monotonic`, which all processes share."""

    name: str
    begun_s: float
    ended_s: float
    process: int
    thread: int


class Log(Struct):
    level: int
    text: str


class Stopped(Struct):
    """The world could not be opened, or there is a fault in the streamer itself."""

    error: BaseException


ToCore: TypeAlias = Start | Command | Decoded | Request | Reply
ToGame: TypeAlias = Opened | Update | Request | Reply | Span | Log | Stopped | None
"""None only shows that the core is alive."""
