"""Opening a world, and choosing where its core runs."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from streamer.errors import StreamerError
from streamer.files.net import addresses
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import DEFAULT_TIMEOUT_S
from streamer.files.storage.disk import Location
from streamer.files.vfs import mounts
from streamer.model import paths
from streamer.runtime import threads
from streamer.runtime.session import Session
from streamer.runtime.settings import (
    DEFAULT_MEMORY_BYTES,
    AssetDecoders,
    ChunkDecoders,
    Generators,
    Settings,
    Worker,
    sources_of,
)
from streamer.runtime.world import AsyncWorld, World
from streamer.sources.reader import open_reader

__all__ = ["Settings", "open", "open_async", "start"]


def open(
    source: mounts.Source,
    *,
    scene: paths.PathText | None = None,
    chunk_decoders: ChunkDecoders | None = None,
    asset_decoders: AssetDecoders | None = None,
    generators: Generators | None = None,
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES,
    worker: Worker = "auto",
    encryption_key: bytes | None = None,
    cache: Location | None = None,
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES,
    save: Location | None = None,
    watch: bool = False,
    compact: bool = False,
    mods: Sequence[Location] = (),
    on_evict: Callable[[Any], object] | None = None,
    trace: Location | None = None,
    network_timeout_s: float = DEFAULT_TIMEOUT_S,
) -> World:
    """Open a world for an ordinary game loop. Waits for world.json; all else loads in the background.

    `source` is the path or URL of a world's folder or pack, a list of them with later ones overriding earlier, or a
    `VFS`. `scene` names a scene file in it to stream as the channel "scene". Decoders run off the game's thread,
    several at a time. `worker` says whether planning and reading leave its process. Downloads are kept in `cache`.
    `generators` make the ground that is not stored, `save` is a folder for `world.changes`, and `watch` reloads what
    changes on disk. `mods` lie between `source` and `save`.
    With `compact`, some of a local pack's holes are closed in the background. `on_evict(value)` is
    called in `poll` or `close` before we let go of a decoded value. `trace` is a file for a Chrome trace.
    """
    return start(Settings(**locals()))


@asynccontextmanager
async def open_async(
    source: mounts.Source,
    *,
    scene: paths.PathText | None = None,
    chunk_decoders: ChunkDecoders | None = None,
    asset_decoders: AssetDecoders | None = None,
    generators: Generators | None = None,
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES,
    worker: Worker = "auto",
    encryption_key: bytes | None = None,
    cache: Location | None = None,
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES,
    save: Location | None = None,
    watch: bool = False,
    compact: bool = False,
    mods: Sequence[Location] = (),
    on_evict: Callable[[Any], object] | None = None,
    trace: Location | None = None,
    network_timeout_s: float = DEFAULT_TIMEOUT_S,
) -> AsyncIterator[AsyncWorld]:
    """Like `open`, as an async context manager for a trio or asyncio program."""
    session = await threads.result_of(threads.start(partial(_session, Settings(**locals()))))
    try:
        session.open()
        await threads.result_of(session.opened)
        await threads.result_of(threads.start(session.finish_opening), shield=True)
        yield AsyncWorld(session)
    finally:
        try:
            await threads.result_of(threads.start(session.stop), shield=True)
        finally:
            session.free()


def start(settings: Settings) -> World:
    session = _session(settings)
    try:
        session.open()
        session.wait_until(session.opened.done, math.inf)
        session.finish_opening()
        return World(session)
    except BaseException:
        session.stop()
        raise


def _session(settings: Settings) -> Session:
    """It has started nothing yet."""
    if isinstance(settings.source, mounts.VFS):
        return Session(settings, settings.source, in_child=False)
    listed = sources_of(settings.source)
    in_child = settings.worker == "process" or (settings.worker == "auto" and not _is_small(settings, listed))
    return Session(settings, listed, in_child=in_child)


def _is_small(settings: Settings, listed: list[str]) -> bool:
    """A child takes a moment to start, which is not worth it for a world that has little to stream."""
    if settings.generators or settings.mods or settings.save is not None or any(map(addresses.is_url, listed)):
        return False
    with suppress(StreamerError, OSError), ExitStack() as cleanup:
        return open_reader(listed, settings.order(), cleanup).is_small()
    return True  # A thread will say sooner what is wrong.
