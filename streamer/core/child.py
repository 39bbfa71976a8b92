"""The core as a process of its own. It serves its standard input, and ends when that closes."""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Callable

from streamer import processes
from streamer.core import driver
from streamer.core.messages import Log, Stopped, ToGame
from streamer.errors import StreamerError


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[ToGame], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Log(record.levelno, record.getMessage()))


def main() -> None:
    parent = processes.parent()

    def send(message: ToGame) -> None:
        if isinstance(message, Stopped) and not isinstance(message.error, StreamerError):
            details = "".join(traceback.format_exception(message.error))
            message = Stopped(RuntimeError(f"a fault in the streamer's process:\n{details}"))
        parent.send(message)

    log = logging.getLogger("streamer")
    log.setLevel(logging.DEBUG)
    log.addHandler(_Forwarder(send))
    sys.setswitchinterval(0.001)  # A move should not wait long for a read.
    gc.freeze()
    send(None)
    driver.run(parent.receive, send)
    os._exit(0)
