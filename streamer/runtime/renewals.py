"""The trio tasks that read again what has changed, on disk or in the save.

A notice says only what *may* have changed. Whatever the game holds of that is read again and compared, so a notice can
be as coarse as "everything" and still disturb nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVarTuple

import trio

from streamer.errors import QUICK_WAITS_S, StreamerError, is_passing
from streamer.model import paths
from streamer.model.channels import field_chunks
from streamer.model.chunks import Chunk
from streamer.model.events import LoadFailed
from streamer.model.keys import AssetKey, ChunkKey, SceneKey
from streamer.planning import staleness
from streamer.planning.changes import Replacement
from streamer.planning.plan import Plan
from streamer.planning.requests import Answer, Content, Key, Notice, RescanKey, Survey, SurveyKey, WatchKey
from streamer.planning.table import LOADED
from streamer.reading.reader import read_file
from streamer.runtime.scheduler import Scheduler

_Arguments = TypeVarTuple("_Arguments")
_BATCH_CHUNKS = 64
_RETRY_S = 2.0
_POLL_WAIT_S = 0.01


class _Queue:
    """Changes that are dealt with in their order."""

    def __init__(self) -> None:
        self.notice = Notice()
        self.noticed = trio.Event()
        self.to_retry: list[Key] = []
        self.is_busy = False

    def wake(self) -> None:
        self.noticed.set()


class Renewals:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._plan = scheduler.plan
        self._changes = scheduler.delivery.changes
        # A model may take seconds to decode, and the player's own changes must not wait for that.
        self._assets, self._places = _Queue(), _Queue()

    def notice(self, notice: Notice) -> None:
        """From any thread."""
        self._add(self._places, Notice(notice.ground, notice.scenes))
        self._add(self._assets, Notice(files=notice.files, all_files=notice.all_files))

    async def watch(self) -> None:
        while True:
            (notice,) = await self._scheduler.on_worker(self._scheduler.reader.answer, [WatchKey()])
            if isinstance(notice, Notice):
                self.notice(notice)
            else:
                await trio.sleep(_RETRY_S)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._serve, self._assets)
            nursery.start_soon(self._serve, self._places)

    def _add(self, queue: _Queue, notice: Notice) -> None:
        if notice:
            with self._scheduler.lock:
                is_first = not queue.notice
                queue.notice.extend(notice)
                queue.is_busy = self._changes.is_expected = True
            if is_first:
                self._scheduler.call_soon(queue.wake)

    async def _serve(self, queue: _Queue) -> None:
        scheduler = self._scheduler
        while True:
            with trio.move_on_after(_RETRY_S if queue.to_retry else math.inf):
                await queue.noticed.wait()
            await scheduler.quiet_moment()
            with scheduler.lock:
                if scheduler.is_closed:
                    return
                notice, queue.notice, queue.noticed = queue.notice, Notice(), trio.Event()
                keys, queue.to_retry = list(dict.fromkeys(self._stale(notice) + queue.to_retry)), []
            scheduler.wake()
            await self._renew(keys)
            with scheduler.lock:
                queue.is_busy = bool(queue.notice)
                self._changes.is_expected = self._assets.is_busy or self._places.is_busy
                scheduler.announce()

    def _stale(self, notice: Notice) -> list[Key]:
        plan, channels = self._plan, self._scheduler.reader.manifest.channels
        keys: list[Key] = []
        for ground in set(notice.ground):
            keys += staleness.of_ground(plan, ground, field_chunks(channels[ground[0]]))
        if notice.files or notice.all_files:
            changed, also_read = set(map(paths.fold, notice.files)), self._scheduler.decoders.also_read
            assets = [key for key in plan.table.slots if type(key) is AssetKey]
            keys += staleness.of_assets(
                plan,
                (
                    k
                    for k in assets
                    if notice.all_files or not changed.isdisjoint({paths.fold(k.path), *also_read.get(k, ())})
                ),
            )
        return keys + list(map(RescanKey, notice.scenes))

    async def _renew(self, keys: list[Key]) -> None:
        chunks = [key for key in keys if isinstance(key, ChunkKey)]
        for start in range(0, len(chunks), _BATCH_CHUNKS):
            await self._reload(chunks[start : start + _BATCH_CHUNKS])
        pages: list[Key] = [key for key in keys if not isinstance(key, ChunkKey | AssetKey | RescanKey)]
        if pages:
            answers = dict(zip(pages, await self._ask(pages), strict=True))
            self._places.to_retry += [key for key, answer in answers.items() if _may_pass(answer)]
            await self._apply(
                staleness.relist, {key: each for key, each in answers.items() if not isinstance(each, StreamerError)}
            )
        for key in keys:
            if isinstance(key, AssetKey):
                await self._reload([key])
            elif isinstance(key, RescanKey):
                await self._rescan(key)

    async def _reload(self, keys: Sequence[ChunkKey | AssetKey]) -> None:
        scheduler, table = self._scheduler, self._plan.table
        for key, answer in zip(keys, await self._ask(keys), strict=True):
            with scheduler.lock:
                slot = table.slots.get(key, 0)
                held, label = None if self._changes.has_offer_for(key) else table.contents[slot], table.labels[slot]
                is_loaded = bool(slot and table.told[slot] == LOADED)
            outcome: Replacement | StreamerError | None
            if not is_loaded or answer is None:
                outcome = Replacement(key)
            elif not isinstance(answer, Content):
                assert isinstance(answer, StreamerError)
                outcome = answer
            elif isinstance(held, Chunk) and _is_same(held, answer.value):
                outcome = None
            else:
                # A game that does not poll must not make changes pile up.
                while self._changes.waiting_bytes > self._plan.memory.limit_bytes // 16:
                    await trio.sleep(_POLL_WAIT_S)
                outcome = await self._decoded(key, answer)
            self._conclude(key, label, outcome)

    async def _decoded(self, key: ChunkKey | AssetKey, read: Content) -> Replacement | StreamerError:
        scheduler, chunk = self._scheduler, read.value if isinstance(key, ChunkKey) else None
        if scheduler.decoders.name_for(key) is None:
            return Replacement(key, chunk, read.value if chunk is None else chunk.data, read.size_bytes)
        await scheduler.quiet_moment()
        result = await scheduler.on_worker(
            partial(scheduler.decoders.run, key, read), partial(read_file, scheduler.reader)
        )
        return result if isinstance(result, StreamerError) else Replacement(key, chunk, result.value, result.size_bytes)

    async def _rescan(self, key: RescanKey) -> None:
        (survey,) = await self._ask([key])
        if isinstance(survey, Survey):
            with self._scheduler.lock:
                needed = staleness.pages_needed(self._plan, key.channel, survey)
            await self._apply(staleness.replace_scene, key.channel, survey, needed, await self._ask(needed))
        error = survey if isinstance(survey, StreamerError) else None
        self._conclude(SurveyKey(key.channel), SceneKey(key.channel), error, retry=key)

    def _conclude(
        self, key: Key, label: Any, outcome: Replacement | StreamerError | None, retry: Key | None = None
    ) -> None:
        with self._scheduler.lock:
            if self._scheduler.is_closed:
                return
            if isinstance(outcome, StreamerError):
                queue = self._assets if isinstance(key, AssetKey) else self._places
                queue.to_retry += [retry or key] * is_passing(outcome)
                self._changes.fail(key, LoadFailed(label, outcome, is_passing(outcome)))
            else:
                self._changes.failures.pop(key, None)
                if outcome is not None:
                    self._changes.offer(outcome)
            self._scheduler.announce()

    async def _ask(self, keys: Sequence[Key]) -> Sequence[Answer]:
        scheduler = self._scheduler
        for wait_s in (*QUICK_WAITS_S, None):
            answers = await scheduler.on_worker(scheduler.reader.answer, keys) if keys else []
            if wait_s is None or not any(map(_may_pass, answers)):
                break
            await trio.sleep(wait_s)
        return answers

    async def _apply(self, change: Callable[[Plan, *_Arguments], None], *arguments: *_Arguments) -> None:
        await self._scheduler.quiet_moment()
        with self._scheduler.lock:
            if not self._scheduler.is_closed:
                change(self._plan, *arguments)
        self._scheduler.wake()


def _may_pass(answer: Answer) -> bool:
    return isinstance(answer, StreamerError) and is_passing(answer)


def _is_same(this: Chunk, that: Chunk) -> bool:
    pairs = (this.padded, that.padded), (this.present, that.present), (this._counts, that._counts)
    return all(a is None or b is None or a.tobytes() == b.tobytes() for a, b in pairs)
