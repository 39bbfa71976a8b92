"""Starting and stopping a world: inside the caller's trio run, or on a thread of its own."""

import math
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from typing import TypeAlias

import trio
from msgspec import Struct

from streamer.errors import QUICK_WAITS_S, NetworkError, StreamerError, is_passing
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import DEFAULT_TIMEOUT_S
from streamer.files.storage.calls import CancellableCall
from streamer.files.storage.disk import Location, location_of
from streamer.files.vfs import mounts
from streamer.formats.cipher import checked_key
from streamer.model import checks, paths
from streamer.overlay.ground import Generator
from streamer.overlay.reader import OverlaidReader
from streamer.overlay.save import Save
from streamer.reading.choice import Worker, start_reader
from streamer.reading.reader import Order, Reader
from streamer.runtime.decoders import AssetDecoders, ChunkDecoders, Decoders, callables
from streamer.runtime.pacing import Pacer
from streamer.runtime.renewals import Renewals
from streamer.runtime.scheduler import Scheduler
from streamer.runtime.session import Session
from streamer.runtime.world import AsyncWorld, World

Generators: TypeAlias = Mapping[str, Generator]

DEFAULT_MEMORY_BYTES = 512 * 2**20
_CLOSE_WAIT_S = 0.9


class Settings(Struct, frozen=True):
    source: mounts.Source
    scene: paths.PathText | None = None
    chunk_decoders: ChunkDecoders | None = None
    asset_decoders: AssetDecoders | None = None
    generators: Generators | None = None
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES
    worker: Worker = "auto"
    encryption_key: bytes | None = None
    cache: Location | None = None
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES
    save: Location | None = None
    watch: bool = False
    compact: bool = False
    network_timeout_s: float = DEFAULT_TIMEOUT_S
    wrap_reader: Callable[[Reader], Reader] | None = None
    """Stands between the scheduler and storage, to slow it down or make it fail."""

    def order(self) -> Order:
        return Order(
            scene=None if self.scene is None else paths.file_path(self.scene),
            key=checked_key(self.encryption_key),
            cache=None if self.cache is None else os.fsencode(location_of(self.cache).absolute()),
            cache_limit_bytes=checks.number(self.cache_limit_bytes, "cache_limit_bytes", 0, math.inf),
            compact=bool(self.compact),
            watch=bool(self.watch),
            network_timeout_s=checks.number(self.network_timeout_s, "network_timeout_s", 0.001, math.inf),
        )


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
    network_timeout_s: float = DEFAULT_TIMEOUT_S,
) -> World:
    """Open a world for an ordinary game loop. Waits for world.json; all else loads in the background.

    `source` is the path or URL of a world's folder or pack, a list of them with later ones overriding earlier, or a
    `VFS`. `scene` names a scene file in it to stream as the channel "scene". Decoders run off the game's thread,
    several at a time. `worker` says whether reading leaves the game's process. Downloads are kept in `cache`.
    `generators` make the ground that is not stored, `save` is a folder for `world.changes`, and `watch` reloads what
    changes on disk. With `compact`, some of a local pack's holes are closed in the background.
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
    network_timeout_s: float = DEFAULT_TIMEOUT_S,
) -> AsyncIterator[AsyncWorld]:
    """Like `open`, as an async context manager whose tasks run in the caller's trio run."""
    async with running(Settings(**locals())) as session:
        try:
            yield AsyncWorld(session)
        finally:
            if session.save is not None:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(session.save.flush)


def start(settings: Settings) -> World:
    started: Future[Session] = Future()
    stopping = trio.Event()

    async def serve() -> None:
        try:
            async with running(settings) as session:
                started.set_result(session)
                await stopping.wait()
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    # A daemon, or a program that forgets to close would hang at exit.
    thread = threading.Thread(target=trio.run, args=(serve,), name="streamer", daemon=True)
    thread.start()
    session = started.result()

    def stop() -> None:
        session.scheduler.close()
        try:
            if session.save is not None:
                session.save.flush()
        finally:
            session.scheduler.call_soon(stopping.set)
            if thread is not threading.current_thread():
                thread.join(_CLOSE_WAIT_S)

    return World(session, stop)


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Session]:
    limit_bytes = int(min(checks.number(settings.memory_limit_bytes, "memory_limit_bytes", 1, math.inf), 2**60))
    decoders = Decoders(settings.chunk_decoders, settings.asset_decoders)
    generators = callables(settings.generators, "generators")
    with ExitStack() as cleanup:
        pacer = Pacer()
        reader = await _open_reader(settings, cleanup, pacer)
        decoders.check_channels(reader.manifest.channels)
        save = None
        if settings.save is not None:
            save = await trio.to_thread.run_sync(Save, location_of(settings.save).absolute(), reader.manifest, cleanup)
        if save or generators:
            reader = OverlaidReader(reader, save, generators)
        scheduler = Scheduler(reader, decoders, pacer, limit_bytes)
        renewals = Renewals(scheduler)
        tasks = [renewals.run, renewals.watch] if settings.watch else []
        if isinstance(reader, OverlaidReader):
            reader.on_notice, tasks = renewals.notice, tasks or [renewals.run]
        raised = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(scheduler.run, *tasks)
            try:
                yield Session(scheduler, renewals, save)
            except BaseException as error:  # Raised below, or the nursery would wrap the caller's error in a group.
                raised = error
            scheduler.close()
            nursery.cancel_scope.cancel()
        if raised is not None:
            raise raised


async def _open_reader(settings: Settings, cleanup: ExitStack, pacer: Pacer) -> Reader:
    order = settings.order()

    def attempt() -> Reader:
        with ExitStack() as on_error:
            reader = start_reader(settings.source, order, settings.worker, on_error, pacer.pause)
            cleanup.push(on_error.pop_all())
        return settings.wrap_reader(reader) if settings.wrap_reader else reader

    for wait_s in QUICK_WAITS_S:
        try:
            return await _cancellably(attempt)
        except StreamerError as error:
            if not is_passing(error) or isinstance(error, NetworkError):  # Requests have had their own attempts.
                raise
        await trio.sleep(wait_s)
    return await _cancellably(attempt)


async def _cancellably(attempt: Callable[[], Reader]) -> Reader:
    """A cancelled attempt is hurried to its end and not abandoned, so that it leaves nothing open."""
    call, running_now = CancellableCall(), threading.Lock()

    def run() -> Reader:
        with running_now:
            trio.from_thread.check_cancelled()
            return call.run(attempt)

    def wait() -> None:
        call.cancel()
        with running_now:
            pass

    try:
        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)
    except trio.Cancelled:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(wait)
        raise
