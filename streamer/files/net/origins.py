"""How each server has behaved, and so how long the next request to it should wait.

A game that has a cached copy should not sit through the whole time-out, once for each file, to learn that the server
is gone. So such a request waits only briefly, and once one has got no answer the rest are not sent for a while. A
server that is merely slow would then never be heard again, so the cache remembers which ones have answered late.
"""

import time

import trio

from streamer.errors import NetworkError, StreamerError, is_passing, passing
from streamer.files.net.cache import Cache
from streamer.files.net.messages import Request, Silence, Unreachable

BRIEF_WAIT_S = 10.0
_LEFT_ALONE_S = 60.0
_LONGEST_PAUSE_S, _LONGEST_BAN_S = 10.0, 600.0


class Origins:
    """For the network's thread."""

    def __init__(self, cache: Cache, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._cache = cache
        self._not_before: dict[str, float] = {}
        self._failing: dict[str, float] = {}
        """Those that have not answered since a request gave up, each with the time until which it is left alone."""
        self._slow: dict[str, bool] = {}

    async def admit(self, request: Request) -> None:
        name, now = request.address, time.monotonic()
        if request.has_fallback and self._failing.get(name.origin, now) > now:
            raise passing(NetworkError(f"{name}: the server could not be reached a moment ago"))
        pause_s = self._not_before.get(name.origin, now) - now
        if pause_s > (1 if request.has_fallback else _LONGEST_PAUSE_S):
            raise passing(NetworkError(f"{name}: the server asked not to be called for another {pause_s:.0f} s"))
        await trio.sleep(max(pause_s, 0))

    def wait_s(self, request: Request) -> float:
        """For a reply to begin."""
        is_brief = request.has_fallback and not self._is_slow(request.address.origin)
        return min(self.timeout_s, BRIEF_WAIT_S) if is_brief else self.timeout_s

    def is_failing(self, request: Request) -> bool:
        return request.address.origin in self._failing

    def answered(self, request: Request, waited_s: float) -> None:
        self._failing.pop(origin := request.address.origin, None)

        if waited_s > BRIEF_WAIT_S / 2:
            self._remember(origin, is_slow=True)

    def asked_to_wait(self, request: Request, wait_s: float) -> None:
        self._not_before[request.address.origin] = time.monotonic() + min(wait_s, _LONGEST_BAN_S)

    def gave_up(self, request: Request, error: StreamerError) -> None:
        origin = request.address.origin
        if isinstance(error, Silence):
            self._remember(origin, is_slow=False)
        if isinstance(error, Silence) or (request.has_fallback and isinstance(error, Unreachable)):
            self._failing[origin] = time.monotonic() + _LEFT_ALONE_S
        elif request.has_fallback and is_passing(error):
            self._failing.setdefault(origin, 0)

    def _is_slow(self, origin: str) -> bool:
        if origin not in self._slow:
            self._slow[origin] = self._cache.read_record(f"slow {origin}") == b"1"
        return self._slow[origin]

    def _remember(self, origin: str, *, is_slow: bool) -> None:
        if is_slow != self._is_slow(origin):
            self._slow[origin] = is_slow
            self._cache.write_record(f"slow {origin}", b"%d" % is_slow)
