"""Blocking requests for any thread, carried out by trio on a thread of their own."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress

import trio
from msgspec.structs import replace

from streamer import retries
from streamer.errors import NetworkError, StreamerError, passing
from streamer.files.net.cache import Cache
from streamer.files.net.exchange import Exchange
from streamer.files.net.messages import Reply, Request, Silence
from streamer.files.net.origins import Origins
from streamer.files.net.routes import Routes
from streamer.files.storage import calls

IN_FLIGHT = 8
_IDLE_IN_FLIGHT = 2
_THREAD = "streamer network"
_CLOSE_WAIT_S = 0.5

_log = logging.getLogger("streamer")

# httpcore2 logs each reply's headers, and a proxy's password.
for _name in ("httpcore2.http11", "httpcore2.proxy", "httpcore2.socks"):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD)


class Client:
    def __init__(self, cache: Cache, timeout_s: float) -> None:
        self._origins = Origins(cache, timeout_s)
        self._routes = Routes(2 * IN_FLIGHT)
        self._slots = trio.Semaphore(IN_FLIGHT)
        self._idle_slots = trio.Semaphore(_IDLE_IN_FLIGHT)
        self._urgent = 0
        self._calm = trio.Event()
        self._closing = trio.Event()
        started: Future[trio.lowlevel.TrioToken] = Future()
        self._thread = threading.Thread(target=trio.run, args=(self._serve, started), name=_THREAD, daemon=True)
        self._thread.start()
        self._token = started.result()

    def send(self, requests: Sequence[Request], *, when_idle: bool = False) -> list[Reply | StreamerError]:
        """All at once, as far as there is room in flight. `when_idle`: only while no other request is under way."""
        call, scope, done = calls.current(), trio.CancelScope(), Future[None]()
        results: list[Reply | StreamerError] = [
            call.failures.get(each.address) or passing(NetworkError(f"{each.address}: the request was called off"))
            for each in requests
        ]

        async def one(number: int, request: Request) -> None:
            try:
                results[number] = await self._persist(request, when_idle, call.is_retried)
            except StreamerError as error:
                results[number] = call.failures[request.address] = error

        async def all_of_them() -> None:
            try:
                with scope:
                    async with trio.open_nursery() as nursery:
                        for number, request in enumerate(requests):
                            if request.address not in call.failures and not call.is_cancelled:
                                nursery.start_soon(one, number, request)
            except Exception as fault:
                done.set_exception(fault)
            finally:
                if not done.done():
                    done.set_result(None)

        def begin() -> None:
            if self._closing.is_set():
                done.set_result(None)
            else:
                self._nursery.start_soon(all_of_them)

        def cancel() -> None:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(scope.cancel)

        with suppress(trio.RunFinishedError), call.on_cancel(cancel):
            self._token.run_sync_soon(begin)
            done.result()
        return results

    def close(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._closing.set)
        self._thread.join(_CLOSE_WAIT_S)

    async def _serve(self, started: "Future[trio.lowlevel.TrioToken]") -> None:
        async with aclosing(self._routes), trio.open_nursery() as self._nursery:
            started.set_result(trio.lowlevel.current_trio_token())
            await self._closing.wait()
            self._nursery.cancel_scope.cancel()

    async def _persist(self, request: Request, when_idle: bool, is_retried: bool) -> Reply:
        attempt, attempts = self._when_idle if when_idle else self._at_once, 0
        while True:
            try:
                return await attempt(request)
            except StreamerError as error:
                wait_s = retries.quick_wait_s(error, attempts := attempts + 1)
                # Whoever falls back on a copy does not try again, so the quick attempts are ours to make.
                is_hopeless = isinstance(error, Silence) or self._origins.is_failing(request)
                if wait_s is None or (is_hopeless if request.has_fallback else is_retried):
                    self._origins.gave_up(request, error)
                    raise
                _log.warning("%s; retrying in %g s", str(error), wait_s)
            await trio.sleep(wait_s)

    async def _at_once(self, request: Request) -> Reply:
        self._urgent += 1
        try:
            return await self._exchange(request)
        finally:
            self._urgent -= 1
            if not self._urgent:
                self._calm.set()
                self._calm = trio.Event()

    async def _when_idle(self, request: Request) -> Reply:
        async with self._idle_slots:
            while self._urgent:
                await self._calm.wait()
            return await self._exchange(request)

    async def _exchange(self, request: Request) -> Reply:
        await self._origins.admit(request)  # One that will be turned away need not queue.
        async with self._slots:
            await self._origins.admit(request)
            reply = await Exchange(request, self._routes, self._origins).run()
            # Some servers cap the size of a range.
            while reply.status == 206 and request.span and (got := request.span[0] + len(reply.body)) < request.span[1]:
                if reply.headers["content-range"].endswith(f"/{got}"):
                    break
                rest = await Exchange(replace(request, span=(got, request.span[1])), self._routes, self._origins).run()
                if rest.status == 200:
                    return rest
                if rest.status != 206:
                    break
                reply = replace(rest, body=reply.body + rest.body)
            return reply
