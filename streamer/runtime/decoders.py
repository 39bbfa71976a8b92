"""The threads that run the game's own functions: its decoders and its generators."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamer.core.messages import UNREAD, Decode, Decoded
from streamer.errors import InvalidInputError, StreamerError
from streamer.formats import frames
from streamer.model import channels, checks, paths
from streamer.model.areas import Region
from streamer.model.channels import Channel, Scene
from streamer.model.chunks import Chunk, Companions
from streamer.model.keys import ChunkKey
from streamer.runtime import generated, threads
from streamer.runtime.asset_file import AssetFile
from streamer.runtime.causes import Causes
from streamer.runtime.contents import Contents, Value
from streamer.runtime.offload import Workers
from streamer.runtime.settings import Settings
from streamer.runtime.tracing import Trace
from streamer.sources.requests import AssetData, ChunkData

# The limit for a stream leaves room for others, so that one that is stuck or flooding holds up only itself.
_THREADS, _THREADS_PER_STREAM = 6, 2
_SLOW_S = 0.05

_log = logging.getLogger("streamer")


class Decoders:
    def __init__(
        self,
        settings: Settings,
        contents: Contents,
        post: Callable[[Decoded], None],
        ask: Callable[..., Any],
        trace: Trace | None,
    ) -> None:
        self.causes = Causes()
        self.for_chunks = dict(settings.chunk_decoders or {})
        by_ending = {
            "." + paths.fold(checks.text(ending, "an extension")).removeprefix("."): decode
            for ending, decode in (settings.asset_decoders or {}).items()
        }
        self.for_assets = dict(sorted(by_ending.items(), key=lambda item: -len(item[0])))  # ".tar.gz" before ".gz".
        self.generators: dict[str, Callable[..., Any]] = dict(settings.generators or {})
        self._steps = {name: step for name, each in self.generators.items() if (step := generated.step_of(each))}
        """The parameter `step` of the generators that serve levels."""
        self._contents, self._post, self._ask, self._trace = contents, post, ask, trace
        self._workers = Workers()
        self._lock = threading.Lock()
        self._queues: dict[int, deque[Decode]] = {}
        self._running: Counter[int] = Counter()
        self._threads = 0
        self._companions: dict[tuple[str, str], tuple[threading.Lock, dict[int, ChunkData | StreamerError | None]]] = {}
        """For a channel and one that its decoder reads: those chunks for the next few jobs, by ticket."""
        self._slow: set[str] = set()
        self._is_closed = False

    def open(self) -> None:
        threads.start(partial(self._workers.prepare, [*self.generators.values(), *self.for_chunks.values()]))

    def add(self, jobs: list[Decode]) -> None:
        with self._lock:
            for job in jobs:
                self._queues.setdefault(job.stream, deque()).append(job)
            could_run = sum(
                min(len(queue), _THREADS_PER_STREAM - self._running[s]) for s, queue in self._queues.items()
            )
            for _ in range(min(could_run - (self._threads - self._running.total()), _THREADS - self._threads)):
                self._threads += 1
                threads.start(self._work)

    def hand_back(self, is_handed_back: Callable[[Decode], bool]) -> None:
        """Of the jobs that have not begun."""
        with self._lock:
            for stream, queue in list(self._queues.items()):
                for job in list(filter(is_handed_back, queue)):
                    queue.remove(job)
                    self._post(Decoded(job.ticket, None))
                if not queue:
                    del self._queues[stream]

    def generate(self, channel: Channel, region: Region, step: int) -> object:
        begun, generator, parameter = time.monotonic(), self.generators[channel.name], self._steps.get(channel.name)
        if parameter is not None and (step > 1 or parameter.default is parameter.empty):
            generator = partial(generator, step=step)
        try:
            with self._workers.at_hand():
                return generated.checked(channel, region, generator(region))
        except BaseException as cause:  # As for a decoder.
            return self.causes.error(f'{region} of "{channel.name}": its generator failed:', cause)
        finally:
            if self._trace is not None:
                self._trace.add(f"generate {channel.name}", begun)

    def check_levels(self, channel: Channel) -> None:
        if channel.name in self.generators and channel.name not in self._steps and not isinstance(channel, Scene):
            raise InvalidInputError(f'for levels of detail, the generator of "{channel.name}" needs a parameter step')

    def close(self) -> None:
        """Decoders that are running are abandoned, and what they return is dropped."""
        with self._lock:
            self._is_closed = True
            self._queues.clear()
            self._companions = {}
        self._workers.close()
        self.causes.clear()

    def _work(self) -> None:
        job = None
        while (job := self._next(job)) is not None:
            begun, was_busy_s = time.monotonic(), time.thread_time()
            outcome = self._decode(job.ticket, companions := dict[str, int]())
            if isinstance(outcome, int) and outcome > job.allowed_bytes:
                self.hand_back(partial(lambda stream, other: other.stream == stream, job.stream))
            seconds, busy_s = time.monotonic() - begun, time.thread_time() - was_busy_s
            self._post(Decoded(job.ticket, outcome, seconds, companions, busy_s))

    def _next(self, finished: Decode | None) -> Decode | None:
        """Streams take turns."""
        with self._lock:
            if finished is not None:
                self._running[finished.stream] -= 1
            for stream, queue in self._queues.items():
                if self._running[stream] < _THREADS_PER_STREAM:
                    self._running[stream] += 1
                    job = self._queues.pop(stream).popleft()
                    self._queues.update({stream: queue} if queue else {})
                    return job
            self._threads -= 1
            return None

    def _decode(self, ticket: int, companions: dict[str, int]) -> int | StreamerError | None:
        """Returns the bytes that the item now takes. No reference to the value is left on this thread."""
        if (read := self._contents.read.get(ticket)) is None:
            return None
        begun, busy_s = time.monotonic(), time.thread_time()
        try:
            with self._workers.at_hand():
                decoded = [
                    self._chunk(ticket, read, companions) if isinstance(read, ChunkData) else self._asset(ticket, read)
                ]
        except BaseException as cause:  # Even `sys.exit()`, which here would end only the streaming, and in silence.
            return self.causes.error(f"{_name_of(read)}: its decoder raised", cause)
        finally:
            self._account(read, begun, time.thread_time() - busy_s)
        size_bytes = decoded[0].size_bytes
        with self._lock:
            if not self._is_closed:
                self._contents.values[ticket] = decoded.pop()
                if isinstance(read, AssetData):
                    self._contents.read[ticket] = replace(read, data=b"")
        return size_bytes

    def _chunk(self, ticket: int, read: ChunkData, digests: dict[str, int]) -> Value:
        companions = Companions(partial(self._companion, ticket, read.key, digests))
        chunk = self._contents.makers[read.key.channel].make(read, companions)
        try:
            value = self.for_chunks[read.key.channel](chunk)
        finally:
            companions.read = None
        is_view = isinstance(value, np.ndarray) and np.may_share_memory(value, chunk.padded)
        size_bytes = read.size_bytes + (0 if is_view else _size_of(value, read.size_bytes))
        return Value(value, chunk, size_bytes, read.digest, 0, digests)

    def _companion(self, ticket: int, key: ChunkKey, digests: dict[str, int], name: str) -> Chunk | None:
        own, other = (channels.find_stored(self._contents.channels, each) for each in (key.channel, name))
        if own.chunk_blocks != other.chunk_blocks:
            found = f'"{own.name}" has {own.chunk_blocks} and "{other.name}" has {other.chunk_blocks}'
            raise InvalidInputError(f"chunk.read needs channels with the same chunk_blocks, but {found}")
        if key.level:
            self.check_levels(other)
        is_first = other.name not in digests
        digests.setdefault(other.name, UNREAD)
        lock, answers = self._companions.setdefault((own.name, other.name), (threading.Lock(), {}))
        with lock:
            if ticket not in answers:
                fresh = self._ask("companions", ticket, key, other.name)
                answers.clear()
                answers.update(fresh)
            read = answers.pop(ticket)
        if isinstance(read, StreamerError):
            raise read
        if is_first:
            digests[other.name] = 0 if read is None else read.digest
        return None if read is None else self._contents.makers[other.name].make(read)

    def _asset(self, ticket: int, read: AssetData) -> Value:
        sizes, digests = [read.size_bytes], [read.digest]

        def read_file(path: str) -> bytes:
            data: bytes = self._ask("read", ticket, path)
            sizes.append(len(data))
            digests.append(frames.digest(data))
            return data

        decode = self.for_assets[next(filter(paths.fold(read.key.path).endswith, self.for_assets))]
        value = decode(AssetFile(read.key.path, read.data, read_file))
        return Value(value, None, _size_of(value, sum(sizes)), read.digest * (len(sizes) == 1), hash(tuple(digests)))

    def _account(self, read: ChunkData | AssetData, begun: float, busy_s: float) -> None:
        kind = read.key.channel if isinstance(read, ChunkData) else "." + read.key.path.rpartition(".")[2]
        if self._trace is not None:
            self._trace.add(f"decode {_name_of(read)}", begun)
        if (wall_s := time.monotonic() - begun) > _SLOW_S and kind not in self._slow:
            self._slow.add(kind)
            advice = "; if that is Python, it costs frames, and streamer.offload would move it" * (busy_s > _SLOW_S / 2)
            level = logging.WARNING if advice else logging.INFO
            _log.log(level, "slow decoder: %s took %.0f ms%s", _name_of(read), wall_s * 1000, advice)


def _name_of(read: ChunkData | AssetData) -> str:
    if isinstance(read, AssetData):
        return read.key.path
    level = f" at level {read.key.level}" * bool(read.key.level)
    return f'chunk ({read.key.cx}, {read.key.cz}){level} of "{read.key.channel}"'


def _size_of(value: Any, input_bytes: int) -> int:
    size_bytes = getattr(value, "nbytes", None)
    return min(int(size_bytes), 2**48) if isinstance(size_bytes, int | np.integer) and size_bytes >= 0 else input_bytes
