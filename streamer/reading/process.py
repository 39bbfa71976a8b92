"""The game's side of the reader process.

Downloading and parsing are Python work, and on a thread they would take the GIL from the game many times a frame. The
child is a fresh interpreter that never imports the game, so a game needs no `__main__` guard.
"""

import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from streamer.errors import StreamerError, passing
from streamer.files.storage import calls
from streamer.formats import manifest
from streamer.model.channels import Scene
from streamer.planning.requests import Answer, Key, Notice, WatchKey
from streamer.reading import wire
from streamer.reading.map_source import ChunkMaker
from streamer.reading.reader import Order

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from streamer.reading.child import main; main()"
_WINDOWS_FLAGS = "CREATE_NO_WINDOW", "BELOW_NORMAL_PRIORITY_CLASS"
_EXIT_WAIT_S = 0.5


class CannotStart(StreamerError):
    pass


class _Child:
    """One life of the process."""

    def __init__(self) -> None:
        # In a frozen game, or one that embeds Python, sys.executable is the game itself.
        is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
        if getattr(sys, "frozen", False) or "__compiled__" in globals() or not is_python:
            raise CannotStart('this program has no Python interpreter to start a reader with; use worker="auto"')
        search = [each for each in sys.path if isinstance(each, str)] + [str(Path(__file__).parents[2])]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *search],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,  # Ctrl-C is for the game to handle.
                creationflags=sum(getattr(subprocess, name, 0) for name in _WINDOWS_FLAGS),
            )
        except OSError as error:
            raise CannotStart(f'the reader process cannot be started: {error}; use worker="auto"') from None
        self.counts = 0, 0
        self.is_dead = False
        self._lock, self._send_lock = threading.Lock(), threading.Lock()
        self._waiting: dict[int, Future[Any]] = {}
        self._listener = threading.Thread(target=self._listen, name="streamer reader", daemon=True)
        self._listener.start()

    def call(self, number: int, message: wire.Message, cancel: Callable[[], None]) -> Any:
        """The reply, or None if the process ended first."""
        with self._lock:
            if self.is_dead:
                return None
            reply = self._waiting[number] = Future()
        self.send(message)
        with calls.current().on_cancel(cancel):
            result = reply.result()
        if isinstance(result, wire.Fault):
            raise RuntimeError(f"a fault in the reader process:\n{result.traceback}")
        return result

    def send(self, message: wire.Message) -> None:
        with self._send_lock, suppress(OSError, ValueError):
            assert self._process.stdin is not None
            wire.send(self._process.stdin, message)

    def close(self) -> None:
        assert self._process.stdin is not None
        if self._send_lock.acquire(timeout=_EXIT_WAIT_S / 4):  # A stopped child may have left a write hanging.
            with suppress(OSError):
                self._process.stdin.close()
            self._send_lock.release()
            self._listener.join(_EXIT_WAIT_S)
        self._process.kill()
        self._listener.join(_EXIT_WAIT_S)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        try:
            while (message := wire.receive(self._process.stdout, wire.TO_GAME)) is not None:
                self.counts = max(self.counts, getattr(message, "counts", self.counts))
                with self._lock:
                    self._waiting.pop(getattr(message, "number", 0)).set_result(message)
        finally:
            self._process.kill()
            with suppress(OSError), self._send_lock, self._process:
                pass
            with self._lock:
                self.is_dead = True
                for reply in self._waiting.values():
                    reply.set_result(None)


class ProcessReader:
    def __init__(self, sources: Sequence[str], order: Order, pause: Callable[[], None]) -> None:
        self._start = wire.Start(list(map(os.fsencode, sources)), order, {})
        self._pause = pause
        self._numbers = itertools.count(1)
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._is_closed = False
        self._earlier_counts = 0, 0
        started = self._launch()
        self._watched = self._child
        self._start = wire.Start(self._start.sources, order, started.builds)
        self.manifest, self.link = manifest.decode(started.manifest, manifest.PATH), started.link
        self._makers = {
            name: ChunkMaker(channel, self.manifest.block_size)
            for name, channel in self.manifest.channels.items()
            if not isinstance(channel, Scene)
        }

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        for _ in range(2):
            try:
                child, number = self._living(), next(self._numbers)
            except StreamerError as error:
                return [passing(error)] * len(keys)
            if keys == [WatchKey()] and child is not self._watched:  # What the last one knew of the files is lost.
                self._watched = child
                return [Notice.of_everything(self.manifest.channels)]
            ask = wire.Ask(number, wire.pack_keys(keys), calls.current().is_retried)
            if (reply := child.call(number, ask, partial(child.send, wire.Cancel(number)))) is not None:
                with self._turn:  # Or all would wake together, and together run on into the next frame.
                    self._pause()
                    return wire.unpack_answers(reply.answers, keys, self._makers)
        return [passing(StreamerError(f"the reader process ended while it was reading {key}")) for key in keys]

    def counts(self) -> tuple[int, int]:
        (reads, bytes_read), now = self._earlier_counts, self._child.counts
        return reads + now[0], bytes_read + now[1]

    def close(self) -> None:
        self._is_closed = True
        self._child.close()

    def _living(self) -> _Child:
        with self._lock:
            if self._is_closed:
                raise StreamerError("this world is closed")
            if self._child.is_dead:
                self._earlier_counts, self._child.counts = self.counts(), (0, 0)
                calls.CancellableCall().run(self._launch)  # Not this batch's to cancel: all the others need it too.
                if self._is_closed:
                    self._child.close()
            return self._child

    def _launch(self) -> wire.Started:
        child = self._child = _Child()
        try:
            reply: wire.Started | wire.Failure | None = child.call(0, self._start, child.close)
            if reply is None:
                raise CannotStart('the reader process ended as it started; use worker="auto"')
            if isinstance(reply, wire.Failure):
                raise wire.unpack_error(reply)
        except BaseException:
            child.close()
            raise
        return reply
