"""The reader process. It serves its standard input, and ends when that closes."""

import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import IO

from streamer.errors import StreamerError
from streamer.files.storage.calls import CancellableCall
from streamer.formats import manifest
from streamer.reading import wire
from streamer.reading.reader import LocalReader, open_reader

_THREADS = 64  # The plan limits how many work. Some more may be on their way out of cancelled batches.


class _Server:
    def __init__(self, replies: IO[bytes]) -> None:
        self._replies = replies
        self._lock = threading.Lock()
        self._calls: dict[int, CancellableCall] = {}

    def serve(self, requests: IO[bytes], cleanup: ExitStack) -> None:
        pool = ThreadPoolExecutor(_THREADS)
        while (message := wire.receive(requests, wire.TO_CHILD)) is not None:
            match message:
                case wire.Start():
                    starting = pool.submit(self._start, message, cleanup)
                case wire.Ask(number, _, is_retried):
                    self._calls[number] = CancellableCall(is_retried=is_retried)
                    pool.submit(self._answer, starting.result(), message)
                case wire.Cancel(number) if (call := self._calls.get(number)) is not None:
                    call.cancel()

    def _start(self, start: wire.Start, cleanup: ExitStack) -> LocalReader:
        try:
            web = start.order.web()
            web.pinned = start.builds
            reader = open_reader(list(map(os.fsdecode, start.sources)), start.order, cleanup, web=web)
            self._send(wire.Started(manifest.encode(reader.manifest), reader.link, web.builds, reader.counts()))
        except StreamerError as error:
            self._send(wire.pack_error(error))
            raise
        except Exception:
            self._send(wire.Fault(0, traceback.format_exc()))
            raise
        return reader

    def _answer(self, reader: LocalReader, ask: wire.Ask) -> None:
        try:
            answers = self._calls[ask.number].run(reader.answer, wire.unpack_keys(ask.keys))
            self._send(wire.Answered(ask.number, wire.pack_answers(answers), reader.counts()))
        except Exception:
            self._send(wire.Fault(ask.number, traceback.format_exc()))
        finally:
            del self._calls[ask.number]

    def _send(self, message: wire.Message) -> None:
        with self._lock, suppress(OSError):
            wire.send(self._replies, message)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _give_way()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # So that a stray print cannot garble a reply.
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    with ExitStack() as cleanup:
        _Server(replies).serve(sys.stdin.buffer, cleanup)
    os._exit(0)


def _give_way() -> None:
    """With few cores, a frame matters more than a download. Windows is told so when the process is made."""
    with suppress(OSError):
        if sys.platform != "win32":
            os.nice(5)
        if sys.platform == "linux":  # Or each time we wake, we would push the game off its core.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _end_with(parent: int) -> None:
    """A fork of the game would keep our input open after the game has died."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
