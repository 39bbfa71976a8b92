"""Starting and stopping a world: inside the caller's trio run, or on a thread of its own."""

import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from typing import Literal, TypeAlias

import trio
from msgspec import Struct

from streamer.errors import InvalidInputError, StreamerError, is_passing
from streamer.model import checks, paths
from streamer.model.channels import Scene
from streamer.planning.loading import QUICK_WAITS_S
from streamer.runtime.decoders import AssetDecoders, ChunkDecoders, Decoders
from streamer.runtime.pacing import Pacer
from streamer.runtime.reader import SCENE_CHANNEL, LocalReader, Reader
from streamer.runtime.scheduler import Scheduler
from streamer.runtime.upkeep import Upkeep
from streamer.runtime.world import AsyncWorld, World
from streamer.vfs import mounts
from streamer.vfs.files import Files

Worker: TypeAlias = Literal["auto", "thread"]

DEFAULT_MEMORY_BYTES = 512 * 2**20
_CLOSE_WAIT_S = 0.9


class Settings(Struct, frozen=True):
    source: mounts.Source
    scene: paths.PathText | None = None
    chunk_decoders: ChunkDecoders | None = None
    asset_decoders: AssetDecoders | None = None
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES
    worker: Worker = "auto"
    encryption_key: bytes | None = None
    compact: bool = False
    wrap_reader: Callable[[Reader], Reader] | None = None
    """Stands between the scheduler and storage, to slow it down or make it fail."""


def open(
    source: mounts.Source,
    *,
    scene: paths.PathText | None = None,
    chunk_decoders: ChunkDecoders | None = None,
    asset_decoders: AssetDecoders | None = None,
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES,
    worker: Worker = "auto",
    encryption_key: bytes | None = None,
    compact: bool = False,
) -> World:
    """Open a world for an ordinary game loop. Waits for world.json; all else loads in the background.

    `source` is a world's folder or pack, a list of them with later ones overriding earlier, or a `VFS`. `scene` names a
    scene file in it to stream as the channel "scene". Decoders run off the game's thread, several at a time.
    With `compact`, some of a local pack's holes are closed in the background.
    """
    return start(Settings(**locals()))


@asynccontextmanager
async def open_async(
    source: mounts.Source,
    *,
    scene: paths.PathText | None = None,
    chunk_decoders: ChunkDecoders | None = None,
    asset_decoders: AssetDecoders | None = None,
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES,
    worker: Worker = "auto",
    encryption_key: bytes | None = None,
    compact: bool = False,
) -> AsyncIterator[AsyncWorld]:
    """Like `open`, as an async context manager whose tasks run in the caller's trio run."""
    async with running(Settings(**locals())) as scheduler:
        yield AsyncWorld(scheduler)


def start(settings: Settings) -> World:
    started: Future[Scheduler] = Future()
    stopping = trio.Event()

    async def serve() -> None:
        try:
            async with running(settings) as scheduler:
                started.set_result(scheduler)
                await stopping.wait()
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    # A daemon, or a program that forgets to close would hang at exit.
    thread = threading.Thread(target=trio.run, args=(serve,), name="streamer", daemon=True)
    thread.start()
    scheduler = started.result()

    def stop() -> None:
        scheduler.close()
        scheduler.call_soon(stopping.set)
        if thread is not threading.current_thread():
            thread.join(_CLOSE_WAIT_S)

    return World(scheduler, stop)


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Scheduler]:
    if settings.worker not in ("auto", "thread"):
        raise InvalidInputError(f'worker must be "auto" or "thread", not {settings.worker!r}')
    limit_bytes = int(min(checks.number(settings.memory_limit_bytes, "memory_limit_bytes", 1, float("inf")), 2**60))
    decoders = Decoders(settings.chunk_decoders, settings.asset_decoders)
    with ExitStack() as cleanup:
        pacer = Pacer()
        reader = await _open_reader(settings, cleanup, pacer)
        decoders.check_channels(reader.manifest.channels)
        scheduler = Scheduler(reader, decoders, pacer, limit_bytes)
        raised = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(scheduler.run)
            try:
                yield scheduler
            except BaseException as error:  # Raised below, or the nursery would wrap the caller's error in a group.
                raised = error
            scheduler.close()
            nursery.cancel_scope.cancel()
        if raised is not None:
            raise raised


def local_reader(settings: Settings, cleanup: ExitStack, pause: Callable[[], None] | None = None) -> LocalReader:
    scene = None if settings.scene is None else Scene(SCENE_CHANNEL, settings.scene)
    return LocalReader(Files(mounts.mounted(settings.source, cleanup, settings.encryption_key), pause), scene)


async def _open_reader(settings: Settings, cleanup: ExitStack, pacer: Pacer) -> Reader:
    def attempt() -> Reader:
        with ExitStack() as on_error:
            reader = local_reader(settings, on_error, pacer.pause)
            if settings.compact:
                on_error.callback(Upkeep(reader.files, pacer.pause).close)
            cleanup.push(on_error.pop_all())
        return settings.wrap_reader(reader) if settings.wrap_reader else reader

    for wait_s in QUICK_WAITS_S:
        try:
            return await trio.to_thread.run_sync(attempt)
        except StreamerError as error:
            if not is_passing(error):
                raise
        await trio.sleep(wait_s)
    return await trio.to_thread.run_sync(attempt)
