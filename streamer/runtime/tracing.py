"""A Chrome trace of what the streamer did, for Perfetto or chrome://tracing."""

import os
import threading
import time
from collections import deque

import msgspec

from streamer.core.messages import Span
from streamer.errors import os_errors

_MOST_SPANS = 1_000_000  # The latest are kept.


class Trace:
    """Safe across threads."""

    def __init__(self, location: str) -> None:
        self.spans: deque[Span] = deque(maxlen=_MOST_SPANS)
        self._location = location
        self._begun_s = time.monotonic()
        self.write()  # A wrong path is an error now, and not after the game.

    def add(self, name: str, begun_s: float) -> None:
        """A span of this thread that ends now."""
        self.spans.append(Span(name, begun_s, time.monotonic(), os.getpid(), threading.get_native_id()))

    def write(self) -> None:
        events = [
            {
                "name": span.name,
                "ph": "X",
                "ts": round((span.begun_s - self._begun_s) * 1e6, 1),
                "dur": round((span.ended_s - span.begun_s) * 1e6, 1),
                "pid": span.process,
                "tid": span.thread,
            }
            for span in self.spans.copy()
        ]
        with os_errors(self._location), open(self._location, "wb") as file:
            file.write(msgspec.json.encode({"traceEvents": events}))
