"""The trio tasks that carry out the plan.

Three kinds of thread meet here, under one lock that is never held across I/O or the game's code. The game's thread
aims windows and takes events. Trio's thread hands out work. Worker threads read batches and run decoders.
"""

import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import trio

from streamer.files.storage import calls
from streamer.files.storage.calls import CancellableCall
from streamer.planning.delivery import Delivery
from streamer.planning.loading import Batch, Decode, Loading
from streamer.planning.plan import Plan
from streamer.reading.reader import Reader, read_file
from streamer.runtime.decoders import Decoders
from streamer.runtime.pacing import MOST_WAITS, Pacer

_RUNS_A_ROUND = 2
_T = TypeVar("_T")
_Argument = TypeVar("_Argument")


class Scheduler:
    def __init__(self, reader: Reader, decoders: Decoders, pacer: Pacer, memory_limit_bytes: int) -> None:
        """On trio's thread."""
        self.reader = reader
        self.pacer = pacer
        self.plan = Plan(memory_limit_bytes)
        if not reader.link.is_remote:  # Otherwise it is the network that the ground waits for.
            pacer.is_hurried = lambda: bool(self.plan.hurry)
        self.loading = Loading(self.plan, decoders.name_for, reader.link)
        self.delivery = Delivery(self.plan)
        # Re-entrant, because dropping a game's value may run its finalizer, and that may call us.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.on_change: Callable[[], None] | None = None
        self.fault: BaseException | None = None
        self.is_closed = False
        self.is_ticking = False
        """Whether it will look for events to lend in the next frame without being woken."""
        self.decoders = decoders
        self._token = trio.lowlevel.current_trio_token()
        self._woken = trio.Event()
        self._wake_is_sent = False
        self._reading: dict[Batch, trio.CancelScope] = {}
        # The plan limits how many threads work. Trio's default limiter belongs to the caller's program.
        self._threads = trio.CapacityLimiter(math.inf)

    def wake(self) -> None:
        """From any thread. It costs a write to a socket, so at most one is ever on its way."""
        if not self._wake_is_sent:
            self._wake_is_sent = True
            self.call_soon(self._on_wake)

    def call_soon(self, function: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    @contextmanager
    def settled(self) -> Iterator[None]:
        """The lock, for the game's thread, with the plan brought up to what the game has been told.

        If the block moves a window far, or opens or closes one, events that were made ready before are taken back.
        """
        with self.lock:
            self.delivery.handover.commit()
            yield
            if self.plan.is_urgent:
                self.delivery.handover.recall()

    def announce(self) -> None:
        """Tell whoever waits that there may be news. Hold the lock."""
        self.changed.notify_all()
        if self.on_change is not None:
            self.on_change()

    async def run(self, *tasks: Callable[[], Awaitable[None]]) -> None:
        """Until cancelled. A fault of our own stops the work, and the next poll raises it."""
        try:
            async with trio.open_nursery() as nursery:
                for task in tasks:
                    nursery.start_soon(task)
                while True:
                    await self._step_by_step(self.plan.refresh_one, 1 + len(self.plan.lanes) // 8)
                    await self._step_by_step(self.plan.sweep, 1)
                    await self.quiet_moment()
                    self._woken, self._wake_is_sent = trio.Event(), False
                    with self.lock:
                        retry_time = self._hand_out(nursery)
                        self.announce()
                    await self._step_by_step(self.delivery.prepare, _RUNS_A_ROUND)
                    self.is_ticking = self.plan.news and self.pacer.is_pacing()
                    wait_s = math.inf if retry_time is None else max(0, retry_time - time.monotonic())
                    with trio.move_on_after(min(wait_s, self.pacer.next_stretch_s()) if self.is_ticking else wait_s):
                        await self._woken.wait()
        except ExceptionGroup as faults:
            fault: BaseException = faults
            while isinstance(fault, BaseExceptionGroup):
                fault = fault.exceptions[0]
            with self.lock:
                self.fault, self.plan.news = fault, True
                self.announce()

    def close(self) -> None:
        """From any thread. Workers that are still running find the door shut when they come back."""
        with self.lock:
            if not self.is_closed:
                self.is_closed = True
                self.delivery.handover.close()
                self.delivery.changes.close()
                self.plan.release()
            self.announce()

    def _on_wake(self) -> None:
        self._woken.set()

    async def quiet_moment(self) -> None:
        # Others that woke at the same moment may have used it up.
        for _ in range(MOST_WAITS):
            if not (delay_s := self.pacer.delay_s()):
                return
            await trio.sleep(delay_s)

    async def _step_by_step(self, step: Callable[[], bool], most: int) -> None:
        """Do in quiet moments what would otherwise be done all at once by whoever needs it first."""
        for _ in range(most):
            if not self.pacer.is_pacing():
                return
            await self.quiet_moment()
            with self.lock:
                if self.is_closed or not step():
                    return

    def _hand_out(self, nursery: trio.Nursery) -> float | None:
        if self.is_closed:
            return None
        gently = self.pacer.is_pacing()
        self.loading.prepare(time.monotonic(), gently=gently)
        if self.plan.is_stale():
            self._woken.set()
        for batch, scope in self._reading.items():
            if not self.loading.is_wanted(batch):
                scope.cancel()
        while (decode := self.loading.next_decode()) is not None:
            nursery.start_soon(self._decode, decode)
        while (next_batch := self.loading.next_batch(gently=gently)) is not None:
            self._reading[next_batch] = trio.CancelScope()
            nursery.start_soon(self._read, next_batch)
        return self.loading.next_retry_time()

    async def _read(self, batch: Batch) -> None:
        answers = None
        with self._reading[batch]:
            answers = await self.on_worker(self.reader.answer, batch.keys)
        del self._reading[batch]
        await self.quiet_moment()
        with self.lock:
            if self.is_closed:
                return
            if answers is None:
                self.loading.abandon(batch)
            else:
                self.loading.finish_batch(batch, answers, time.monotonic())
        self._woken.set()

    async def _decode(self, job: Decode) -> None:
        jobs = [job]  # In a list that the worker empties, so that this frame does not keep the first chunk alive.
        del job
        await self.on_worker(self._decode_while_any, jobs)
        self._woken.set()

    async def on_worker(self, work: Callable[[_Argument], _T], argument: _Argument) -> _T:
        call = CancellableCall(is_retried=True)
        try:
            return await trio.to_thread.run_sync(
                call.run, work, argument, abandon_on_cancel=True, limiter=self._threads
            )
        finally:
            call.cancel()

    def _decode_while_any(self, jobs: list[Decode]) -> None:
        """On a worker thread. It asks for each next job itself, so the order follows the windows without a hop."""
        job: Decode | None = jobs.pop()
        while job is not None:
            self.pacer.pause()
            calls.current().failures.clear()
            result = self.decoders.run(job.key, job.content, partial(read_file, self.reader))
            with self.lock:
                if self.is_closed:
                    return
                self.loading.finish_decode(job, result, time.monotonic())
                job = self.loading.next_decode()
                self.announce()
                if self.loading.is_starved or self.plan.to_read:
                    self.wake()
            del result
