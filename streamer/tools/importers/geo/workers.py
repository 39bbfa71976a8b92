"""Where pieces are made: on threads, in processes, or on a Dask cluster."""

import asyncio
import itertools
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from streamer import extras
from streamer.errors import InvalidInputError, NetworkError, StreamerError
from streamer.tools import all_cores
from streamer.tools.importers.geo import lakes, pieces, readers

_MOST_THREADS = 4  # numpy and GDAL let go of the GIL for most of a piece, and a process takes a second to start.
_CONNECTING_S = 10


class Workers:
    def __init__(self, executor: Executor, count: int, losses: tuple[type[BaseException], ...]) -> None:
        self._executor, self._count, self._losses = executor, count, losses

    def make(self, jobs: Iterable[pieces.Job]) -> Iterator[tuple[pieces.Job, pieces.Ground | lakes.Cells | None]]:
        """In order, and only a few ahead, so that finished pieces do not pile up."""
        submitted = ((job, self._executor.submit(_attempt, job)) for job in jobs)
        try:
            running = deque(itertools.islice(submitted, 4 * self._count))
            while running:
                job, future = running.popleft()
                running.extend(itertools.islice(submitted, 1))
                if isinstance(made := future.result(), str):
                    raise InvalidInputError(made)
                yield job, made
        except self._losses as error:
            raise StreamerError(f"a worker was lost, or lacks memory or the geo extra: {error!r:.200}") from None


@contextmanager
def local(count: int | None) -> Iterator[Workers]:
    count = count or all_cores.count()
    executor: Executor
    if count <= _MOST_THREADS:
        executor = ThreadPoolExecutor(count)
    else:
        count = min(count, 61) if os.name == "nt" else count  # The most that Windows can wait for.
        executor = all_cores.process_pool(count)
    try:
        yield Workers(executor, count, (BrokenExecutor,))
    finally:
        executor.shutdown(cancel_futures=True)
        readers.close_all()


@contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """Its workers need this package with the `geo` extra, and the files at the same paths."""
    with extras.needed("dask", "--scheduler"):
        import distributed
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # What matters reaches us as an error.

    async def knock() -> None:
        """A client would wait for ever on a port that listens and is no scheduler's."""
        settings = distributed.Security().get_connection_args("client")  # type: ignore[no-untyped-call]
        (await distributed.comm.core.connect(address, **settings)).abort()  # type: ignore[no-untyped-call]

    try:
        asyncio.run(asyncio.wait_for(knock(), _CONNECTING_S))
        client = distributed.Client(address, timeout=_CONNECTING_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise NetworkError(f"--scheduler {address}: no Dask scheduler answers there ({error!r:.200})") from None
    with client:
        count = sum(client.nthreads().values())  # type: ignore[no-untyped-call]
        losses = CancelledError, distributed.KilledWorker, OSError, ImportError
        try:
            yield Workers(client.get_executor(pure=False), max(count, 8), losses)  # type: ignore[no-untyped-call]
        finally:
            with suppress(Exception):  # The error that stopped the import matters more.
                client.run(readers.close_all)


def _attempt(job: pieces.Job) -> pieces.Ground | lakes.Cells | str | None:
    """A file's fault comes back as text, since Dask would turn our error into a plain `Exception`."""
    try:
        return pieces.make(job)
    except InvalidInputError as error:
        return str(error)
