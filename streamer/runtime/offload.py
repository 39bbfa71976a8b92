"""Running a decoder's or a generator's work in another process, where it takes no time from the game's frames."""

import functools
import logging
import os
import pickle
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from streamer import processes
from streamer.errors import InvalidInputError, StreamerError
from streamer.model.chunks import Chunk, Companions
from streamer.runtime.asset_file import AssetFile

_MARK = "_is_offloaded"

_workers: ContextVar["Workers | None"] = ContextVar("workers", default=None)
_log = logging.getLogger("streamer")


def offload(work: Callable[..., Any], *, finish: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
    """Wrap a decoder or a generator, so that a world runs `work` in another process.

    `work` is any function that cloudpickle can send, and it is sent as it is when first needed. `finish(result)` then
    runs on a thread of the game's process, to make engine objects. Called outside a world, both run on the spot.
    """
    if not callable(work) or not (finish is None or callable(finish)):
        raise InvalidInputError(f"offload needs functions, not {work!r} and finish={finish!r}")

    @functools.wraps(work, updated=())
    def offloaded(*arguments: Any, **keywords: Any) -> Any:
        workers = _workers.get()
        result = work(*arguments, **keywords) if workers is None else workers.call(work, arguments, keywords)
        return result if finish is None else finish(result)

    vars(offloaded)[_MARK] = True
    return offloaded


class _Worker(processes.Child):
    def __init__(self) -> None:
        super().__init__(__name__)
        self.known: dict[int, object] = {}
        """The functions that it has been sent, by id."""


class Workers:
    """One world's processes, started as they are needed. Each call has one to itself, so a crash fails nothing else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._can_start = True
        self._is_closed = False

    def prepare(self, functions: Iterable[object]) -> None:
        """If any is offloaded, start a process now. The first chunks then wait for one start, not for two in turn."""
        if any(getattr(each, _MARK, None) is True for each in functions) and (worker := self._take()) is not None:
            worker.known[0] = None  # If it has died by its first call, that does not show that none can start.
            self._give_back(worker)

    @contextmanager
    def at_hand(self) -> Iterator[None]:
        token = _workers.set(self)
        try:
            yield
        finally:
            _workers.reset(token)

    def call(self, work: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        import cloudpickle

        reads: list[Callable[[str], object]] = [each._read_file for each in arguments if isinstance(each, AssetFile)]
        reads += [each.read for each in arguments if isinstance(each, Chunk)]
        while (worker := self._take()) is not None:
            is_new, kind = not worker.known, None
            try:
                function = None if id(work) in worker.known else cloudpickle.dumps(work)
                worker.known[id(work)] = work
                worker.send((id(work), function, list(map(_sendable, arguments)), keywords))
                if (has_begun := worker.receive()) is not None:
                    while (message := worker.receive((None, None)))[0] == "read":
                        worker.send(_attempt(reads[0], message[1]))
                    kind, result = message
            except BaseException:
                self._give_back(worker)
                raise
            if kind is not None:
                self._give_back(worker)
                if kind == "error":
                    raise pickle.loads(result)
                return pickle.loads(result[0], buffers=result[1])
            code = self._end(worker)
            if has_begun:
                raise ChildProcessError(f"the process that it was offloaded to ended with code {code}")
            if is_new and not self._is_closed:
                self._give_up(f"a process ended with code {code} as it started")
        return work(*arguments, **keywords)

    def close(self) -> None:
        with self._lock:
            self._is_closed, idle, self._idle, busy = True, self._idle, [], list(self._busy)
        for worker in idle + busy:
            worker.kill()
        for worker in idle:
            worker.close()
        for worker in busy:
            worker.wait()

    def _take(self) -> _Worker | None:
        with self._lock:
            if self._is_closed:
                raise StreamerError("this world is closed")
            try:
                worker = self._idle.pop() if self._idle else _Worker() if self._can_start else None
            except processes.CannotStart as error:
                self._give_up(str(error))
                return None
            self._busy.update(filter(None, [worker]))
            return worker

    def _give_up(self, reason: str) -> None:
        self._can_start = False
        _log.warning("offloaded work runs on threads instead, because %s", reason)

    def _give_back(self, worker: _Worker) -> None:
        with self._lock:
            if not self._is_closed:
                self._busy.discard(worker)
                return self._idle.append(worker)
        self._end(worker)

    def _end(self, worker: _Worker) -> int:
        with self._lock:
            self._busy.discard(worker)
        return worker.close()


def _attempt(read: Callable[[str], object], name: str) -> object:
    try:
        return read(name)
    except StreamerError as error:
        return error


def _sendable(argument: Any) -> Any:
    """An `AssetFile` is given a way to read by the worker."""
    return AssetFile(argument.path, argument.data, str.encode) if isinstance(argument, AssetFile) else argument


def _connected(argument: Any, read: Callable[[str], Any]) -> Any:
    if isinstance(argument, Chunk):
        return replace(argument, _companions=Companions(read))
    return AssetFile(argument.path, argument.data, read) if isinstance(argument, AssetFile) else argument


def main() -> None:
    """The worker."""
    import cloudpickle

    game, reading = processes.parent(), threading.Lock()
    functions: dict[int, Any] = {}

    def read(name: str) -> Any:
        """A file beside an asset, or another channel's chunk."""
        with reading:
            game.send(("read", name))
            data = game.receive()
        if isinstance(data, StreamerError):
            raise data
        return data

    while (job := game.receive()) is not None:
        game.send(True)
        number, function, arguments, keywords = job
        try:
            functions[number] = functions.get(number, function)
            if isinstance(functions[number], bytes):
                functions[number] = pickle.loads(functions[number])
            arguments = [_connected(each, read) for each in arguments]
            # Arrays travel beside the pickle, so that the game reads them in place and without the GIL.
            buffers: list[pickle.PickleBuffer] = []
            result = cloudpickle.dumps(functions[number](*arguments, **keywords), 5, buffers.append)
            game.send(("value", (result, [pickle.PickleBuffer(each.raw()) for each in buffers])))
        except BaseException as error:
            game.send(("error", _pickled(error, cloudpickle.dumps)))
        job = arguments = result = None
        buffers = []
    os._exit(0)


def _pickled(error: BaseException, dumps: Callable[[object], bytes]) -> bytes:
    """With its traceback as a note. One that cannot be rebuilt is described instead."""
    details = "".join(traceback.format_exception(error))
    try:
        error.add_note(f"In the process that it was offloaded to:\n{details}")
        pickle.loads(pickled := dumps(error))
    except Exception:
        return dumps(RuntimeError(details))
    return pickled
