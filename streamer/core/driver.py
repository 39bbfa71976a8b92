"""The trio tasks that carry out the plan: they feed it messages, run its reads on worker threads, and keep its time."""

import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import trio

from streamer import retries
from streamer.core import messages
from streamer.core.loader import Batch
from streamer.core.messages import Opened, Reply, Request, Start, ToCore, ToGame
from streamer.core.planner import Planner
from streamer.core.requests import Requests
from streamer.errors import NetworkError, StreamerError, detached, passing
from streamer.files.storage.calls import CancellableCall
from streamer.formats import manifest
from streamer.model.keys import AssetKey, ChunkKey
from streamer.saves.store import Inbox
from streamer.sources.reader import Game, Reader, open_reader
from streamer.sources.requests import Answer, AssetData, Key, Notice

PULSE_S = 1.0

_T = TypeVar("_T")


def run(receive: Callable[[], list[ToCore] | None], send: Callable[[ToGame], None]) -> None:
    """Until `receive`, which waits, gives None. The first message is a `Start`. Any thread may call `send`."""
    try:
        if (first := receive()) is not None:
            assert isinstance(first[0], Start)
            trio.run(_Driver(first[0], send).serve, first[1:], receive)
    except BaseException as fault:
        while isinstance(fault, BaseExceptionGroup):
            fault = fault.exceptions[0]
        send(messages.Stopped(fault))


class _Driver:
    def __init__(self, start: Start, send: Callable[[ToGame], None]) -> None:
        self._start = start
        self._send = send
        self._requests = Requests(send, start.first_ticket)
        self._inbox: list[Any] = []
        self._woken = trio.Event()
        self._reading: dict[Batch, CancellableCall] = {}
        self._reader: Reader | None = None
        self._builds = {} if start.opened is None else start.opened.builds
        self._crs: str | None = None
        self._opening = threading.Lock()
        self._cleanup = ExitStack()
        self._is_closed = False
        self._changes: Inbox = deque()
        self._is_save_open = False

    async def serve(self, first: list[ToCore], receive: Callable[[], list[ToCore] | None]) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._inbox += first
        try:
            async with trio.open_nursery() as self._nursery:
                threading.Thread(target=self._listen, args=(receive,), name="streamer inbox", daemon=True).start()
                await self._plan(self._start.opened or await self._open())
        finally:
            self._is_closed = True
            self._requests.close()
            for call in self._reading.values():
                call.cancel()
            with self._opening:  # A cancelled attempt is hurried to its end, so that it leaves nothing open.
                self._cleanup.close()

    def _listen(self, receive: Callable[[], list[ToCore] | None]) -> None:
        while (received := receive()) is not None:
            self._post(*received)
        self._soon(self._nursery.cancel_scope.cancel)

    def _post(self, *posted: Any) -> None:
        """From any thread."""
        self._soon(self._take, posted)

    def _soon(self, function: Callable[..., object], *arguments: Any) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *arguments)

    def _take(self, posted: Sequence[Any]) -> None:
        self._inbox += posted
        self._woken.set()

    async def _open(self) -> Opened:
        for attempts in itertools.count(1):
            try:
                reader = await self._on_worker(CancellableCall(), self._opened_reader)
                break
            except StreamerError as error:
                # Requests have had their own attempts.
                if (wait_s := retries.quick_wait_s(error, attempts)) is None or isinstance(error, NetworkError):
                    raise
            await trio.sleep(wait_s)
        return Opened(manifest.encode(reader.manifest), reader.link, self._builds, self._crs)

    def _opened_reader(self) -> Reader:
        """On a worker thread. After a restart, the first read opens it, and any read may find that it cannot."""
        start = self._start
        with self._opening, ExitStack() as on_error:
            if self._is_closed:
                raise StreamerError("this world is closed")
            if self._reader is None:
                web = start.order.web()
                web.pinned = self._builds
                described = manifest.decode(start.opened.manifest, manifest.PATH) if start.opened else None
                reader = open_reader(
                    start.source,
                    start.order,
                    on_error,
                    web,
                    described,
                    Game(self._requests.ask, self._post, self._changes),
                )
                self._reader = start.wrap_reader(reader) if start.wrap_reader else reader
                self._builds, self._crs = web.builds, reader.crs
                self._cleanup.push(on_error.pop_all())
            assert self._reader is not None
            return self._reader

    async def _plan(self, opened: Opened) -> None:
        described = self._reader.manifest if self._reader else manifest.decode(opened.manifest, manifest.PATH)
        planner, sent_at = Planner(self._start, described, opened.link, self._changes), time.monotonic()
        self._send(opened)
        next_time = math.inf
        while True:
            if not self._inbox:
                with trio.move_on_after(max(min(next_time, sent_at + PULSE_S) - time.monotonic(), 0)):
                    await self._woken.wait()
            inbox, self._inbox, self._woken = self._inbox, [], trio.Event()
            if inbox or time.monotonic() >= next_time:
                for message in inbox:
                    self._dispatch(planner, message)
                step = planner.step(time.monotonic(), self._reader.counts() if self._reader else (0, 0))
                if self._changes and not self._is_save_open:  # Its log is folded even if no window is reading.
                    self._is_save_open = True
                    self._in_background(self._open_save, lambda _: Notice())
                next_time = step.next_time or math.inf
                if step.update is not None:
                    self._send(step.update)
                    sent_at = time.monotonic()
                for batch in step.cancelled:
                    self._reading.pop(batch, CancellableCall()).cancel()
                for batch in step.started:
                    call = self._reading[batch] = CancellableCall(is_retried=True)
                    self._in_background(partial(call.run, self._read, batch.keys), partial(_Answered, batch))
                del step
            if time.monotonic() >= sent_at + PULSE_S:
                self._send(None)
                sent_at = time.monotonic()

    def _dispatch(self, planner: Planner, message: Any) -> None:
        match message:
            case _Answered():
                self._reading.pop(message.batch, None)
                planner.answer(message.batch, message.answers)
            case Reply():
                self._requests.receive(message)
            case Request(number, "read", (ticket, path)):
                planner.decoding.note_file(ticket, path)
                self._in_background(
                    partial(CancellableCall(is_retried=True).run, self._read_file, path), partial(_Fetched, number)
                )
            case Request(number, "companions", (ticket, key, channel)):
                keys = planner.companions.to_read(ticket, key, channel)
                self._in_background(partial(self._read_each, keys), partial(_Fetched, number))
            case _Fetched():
                self._send(Reply(message.number, message.result))
            case BaseException():
                raise message
            case _:
                planner.receive(message)

    def _in_background(self, work: Callable[[], _T], wrap: Callable[[_T], object]) -> None:
        """A task and `to_thread` for each would cost as much as a small read. The plan limits how many run."""
        trio.lowlevel.start_thread_soon(
            work, lambda result: self._post(result.error if hasattr(result, "error") else wrap(result.unwrap()))
        )

    async def _on_worker(self, call: CancellableCall, work: Callable[[], _T]) -> _T:
        try:
            return await trio.to_thread.run_sync(call.run, work, abandon_on_cancel=True)
        finally:
            call.cancel()

    def _read(self, keys: Sequence[Key]) -> Sequence[Answer]:
        begun = time.monotonic()
        try:
            reader = self._reader or CancellableCall().run(self._opened_reader)
        except StreamerError as error:
            return [passing(detached(error))] * len(keys)
        answers = reader.answer(keys)
        if self._start.is_traced:
            name = f"read {len(keys)} × {type(keys[0]).__name__.removesuffix('Key')} {getattr(keys[0], 'channel', '')}"
            self._send(messages.Span(name.strip(), begun, time.monotonic(), os.getpid(), threading.get_native_id()))
        return answers

    def _open_save(self) -> None:
        try:
            (self._reader or CancellableCall().run(self._opened_reader)).open_save()
        except StreamerError:
            self._is_save_open = False

    def _read_each(self, keys: dict[int, ChunkKey]) -> dict[int, Answer]:
        return dict(zip(keys, CancellableCall(is_retried=True).run(self._read, list(keys.values())), strict=True))

    def _read_file(self, path: str) -> bytes | Answer:
        (answer,) = self._read([AssetKey(path)])
        return answer.data if isinstance(answer, AssetData) else answer


class _Answered:
    def __init__(self, batch: Batch, answers: Sequence[Answer]) -> None:
        self.batch, self.answers = batch, answers


class _Fetched:
    def __init__(self, number: int, result: object) -> None:
        self.number, self.result = number, result
