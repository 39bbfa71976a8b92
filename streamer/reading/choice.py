"""Where the reader runs."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Literal, TypeAlias

from streamer.errors import InvalidInputError
from streamer.files.net import addresses
from streamer.files.storage import disk
from streamer.files.vfs import mounts
from streamer.reading.process import CannotStart, ProcessReader
from streamer.reading.reader import Order, Reader, open_reader

Worker: TypeAlias = Literal["auto", "thread", "process"]


def start_reader(
    source: mounts.Source, order: Order, worker: Worker, cleanup: ExitStack, pause: Callable[[], None]
) -> Reader:
    if worker not in ("auto", "thread", "process"):
        raise InvalidInputError(f'worker must be "auto", "thread" or "process", not {worker!r}')
    if isinstance(source, mounts.VFS):
        if worker == "process":
            raise InvalidInputError('a VFS lives in this process; for worker="process", give paths or URLs instead')
    elif worker != "thread":
        if worker == "auto" and not any(map(addresses.is_url, mounts.listed(source))):
            with ExitStack() as local:
                if not (reader := open_reader(source, order, local, pause=pause)).has_large_scene():
                    cleanup.push(local.pop_all())
                    return reader
        # Absolute, because a restarted child must find the same files after the game has changed its folder.
        listed = [
            str(s) if addresses.is_url(s) else os.path.abspath(disk.location_of(s)) for s in mounts.listed(source)
        ]
        try:
            return cleanup.enter_context(closing(ProcessReader(listed, order, pause)))
        except CannotStart:
            if worker == "process":
                raise
    return open_reader(source, order, cleanup, pause=pause)
