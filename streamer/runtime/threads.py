"""Running work on other threads, and waiting for it from trio or asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import trio

_T = TypeVar("_T")


def start(work: Callable[[], _T]) -> "Future[_T]":
    """On a daemon thread from trio's cache, which needs no trio run. A stuck one does not hold up an exit."""
    future: Future[_T] = Future()

    def deliver(result: Any) -> None:
        if hasattr(result, "error"):
            future.set_exception(result.error)
        else:
            future.set_result(result.unwrap())

    trio.lowlevel.start_thread_soon(work, deliver, "streamer worker")
    return future


async def result_of(future: "Future[_T]", *, shield: bool = False) -> _T:
    """Cancelling the wait leaves the work running. With `shield`, a cancellation comes only once it is done."""
    if trio.lowlevel.in_trio_task():
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        future.add_done_callback(lambda _: _unless_over(token.run_sync_soon, done.set))
        with trio.CancelScope(shield=shield):
            await done.wait()
    else:
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: _unless_over(loop.call_soon_threadsafe, event.set))
        try:
            await event.wait()
        except asyncio.CancelledError:
            while shield and not event.is_set():
                with suppress(asyncio.CancelledError):
                    await event.wait()
            raise
    return future.result()


def _unless_over(call_soon: Callable[[Callable[[], object]], object], function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop has ended.
        call_soon(function)
