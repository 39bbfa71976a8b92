"""The whole core as a pure machine: messages and answers go in, and each `step` gives an update and reads to start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.core import invalidation, messages, outbox, pages
from streamer.core.backlog import Backlog
from streamer.core.companions import Companions
from streamer.core.cuts import Cuts
from streamer.core.decoding import Decoding
from streamer.core.failures import Failures
from streamer.core.items import NO_SLOTS, PAGE, SMALLEST_BYTES, Items
from streamer.core.lanes import AHEAD, DELIVER, DOWNLOAD, Lane, Source
from streamer.core.loader import Batch, Loader
from streamer.core.memory import Memory
from streamer.core.messages import Command, Decoded, Start, Summary, Update
from streamer.core.selection import Selection
from streamer.core.stages import READY
from streamer.core.statuses import Statuses
from streamer.core.swaps import Swaps
from streamer.core.views import HoldView, View, WindowView
from streamer.formats import chunk_codec, saves
from streamer.formats.manifest import Manifest
from streamer.model import paths
from streamer.model.channels import Raster, Scene, field_chunks
from streamer.model.grid import FIELD_BLOCKS, Array
from streamer.model.keys import ChunkKey
from streamer.saves.node_index import UNPLACED, WIDE
from streamer.saves.store import Inbox
from streamer.sources.requests import GENERATED, SAVED, Answer, DownloadKey, Link, Notice, PageKey, SurveyKey

_MOST_GENERATED_CHUNKS = 2**20
_CHUNKS_A_SCENE_PAGE_COSTS = 16


class Step(Struct):
    update: Update | None
    started: list[Batch]
    cancelled: list[Batch]
    next_time: float | None
    """When to step again, if nothing else happens first."""


class Planner:
    def __init__(self, start: Start, manifest: Manifest, link: Link, changes: Inbox) -> None:
        self._changes = changes
        self._notice = Notice()
        self._start, self._manifest, self._link = start, manifest, link
        self._streams = {name: number for number, name in enumerate(manifest.channels, 1)}
        self._download_stream = len(self._streams) + 1
        self.items = items = Items(start.first_ticket)
        self.selection = selection = Selection(items)
        self.backlog = backlog = Backlog(items, selection)
        self.memory = memory = Memory(items, start.limit_bytes, self._download_stream + 1)
        self._failures = Failures(items, memory)
        self.companions = Companions(items, backlog, manifest.channels)
        self._loader = Loader(
            items, selection, backlog, memory, self._failures, self.companions, link, self._has_decoder
        )
        self.decoding = Decoding(items, selection, backlog, memory, self._failures)
        self._outbox = outbox.Outbox(items, selection, backlog, memory)
        self._swaps = Swaps(items, backlog, memory, self._outbox)
        self._cuts = Cuts(items, selection, memory, self._outbox)
        self._statuses = Statuses(items, selection, backlog, memory, self._failures, self._outbox)
        self._views: dict[int, View] = {}
        self._aimed: set[int] = set()
        self._closed: list[Lane] = []
        self._uncollected: list[Array] = []
        self._decoded: list[Decoded] = []
        self._answered: list[tuple[Batch, Sequence[Answer]]] = []
        self._seen = 0
        self._summary = Summary()
        self._is_listening = start.opened is None
        self._is_synced = self._has_polled = self._must_answer = self._is_changing = self._is_resuming = False
        self._sweep_at = 2 * pages.IDLE_SLOTS

    def receive(self, message: Command | Decoded | Notice) -> None:
        """A bare `Notice` is from the files, and not from the game."""
        if isinstance(message, Decoded):
            self._decoded.append(message)
            self.companions.note_value(message.ticket, message.companions)
        elif isinstance(message, Notice):
            self._notice.extend(message)
        elif self._is_listening or getattr(message.body, "first_ticket", None) == self._start.first_ticket:
            self._seen = message.serial
            self._obey(message.body)

    def answer(self, batch: Batch, answers: Sequence[Answer]) -> None:
        self._answered.append((batch, answers))

    def step(self, now: float, counts: tuple[int, int] = (0, 0)) -> Step:
        """`counts` are the reads so far, and their bytes."""
        memory, loader = self.memory, self._loader
        if self._notice:
            notice, self._notice = self._notice, Notice()
            self._invalidate(notice)
        self._select(is_final=False)  # First, so that results which nobody wants any more are not kept.
        for batch, answers in self._answered:
            loader.finish(batch, answers, now)
            self._outbox.may_unload(batch.slots)
        if self._decoded:
            self.decoding.finish(self._decoded, now)
        self._answered, self._decoded = [], []
        self._select()
        self._failures.wake(now)

        cancelled, cancelled_decodes = loader.cancel_unwanted(), self.decoding.cancel_unwanted()
        started, decodes, memory.is_starved = [], [], False
        while len(self.backlog.slots):
            decodes += self.decoding.start(now) if loader.admit_grown() else []
            started += loader.start_reads(now)
            if not memory.must_ration:
                break
            self._select()
        self._offer(self.backlog.prune(), is_reading=bool(loader.batches or self.decoding.is_busy()))
        self._tidy()

        statuses, self._aimed = self._statuses.update(self._views, self._aimed), set()
        update = Update(self._seen, loader.contents, decodes, cancelled_decodes, memory.take_evictions())
        update.recovered, update.statuses, update.runs = self._failures.recovered, statuses, self._outbox.runs
        loader.contents, self._failures.recovered, self._outbox.runs = {}, [], []
        for eviction in update.evictions:
            self.companions.forget(eviction.tickets)
        for run in update.runs:
            run.seen = self._seen
        update.summary = self._summarise(*counts)
        is_news = update != Update(self._seen, summary=self._summary) or self._must_answer
        self._summary, self._is_synced, self._must_answer = update.summary, False, False
        times = filter(None, [self._failures.next_time(), loader.next_time(now), self.decoding.next_time(now)])
        return Step(update if is_news else None, started, cancelled, min(times, default=None))

    def _obey(self, command: Any) -> None:
        match command:
            case messages.Receipt(runs, evictions):
                self._outbox.conclude(runs)
                for number in evictions:
                    self.memory.finish_eviction(number)
                self._has_polled = True
            case messages.Aim(number) if isinstance(view := self._views.get(number), WindowView):
                view.aim(command, self._seen)
                self._aimed.add(number)
            case messages.Face(number, direction) if isinstance(view := self._views.get(number), WindowView):
                view.face(direction)
            case messages.Sync():
                self._is_synced = self._has_polled = self._must_answer = True
            case messages.AddWindow(number, names) if number not in self._views:
                is_download = self._link.is_remote and names and not command.deliver
                size = FIELD_BLOCKS * self._manifest.block_size
                download = Source(self._download_stream, DownloadKey(names), size, size) if is_download else None
                self._views[number] = WindowView(
                    self.selection, command, [each for name in names for each in self._sources(name)], download
                )
            case messages.AddHold(number) if number not in self._views:
                self._views[number] = HoldView(self.selection, command)
            case messages.Close(number) if (closed := self._views.pop(number, None)) is not None:
                for lane in closed.lanes:
                    is_uncollected = (self.items.shown[lane.wanted] == 0) | (self.items.offered[lane.wanted] > 0)
                    self._uncollected.append(lane.wanted[is_uncollected] if lane.role == DELIVER else NO_SLOTS)
                closed.close()
                self._failures.recovered += closed.failures.values()
                self._closed += closed.lanes + closed.ahead
                self._has_polled = False
            case messages.Changed(number, data):
                self._changes.append((number, edits := saves.decode_edits(data)))
                self._notice.extend(invalidation.of_edits(edits, self._manifest))
                self._must_answer = True
            case messages.Resume(_, held, commands) if not self._is_listening:
                slots = invalidation.adopt(self.items, held, self._streams, self._manifest)
                self.items.is_decoded[slots] = [self._has_decoder(each.key) for each in held]
                self.items.is_measured[slots] = True
                self.memory.count(slots, self.items.size[slots])
                for one in held:
                    self.companions.note_value(one.ticket, one.companions)
                    for name in one.companions:
                        self.companions.note_reader(one.key.channel, name)  # type: ignore[union-attr]
                for each in commands:
                    self._obey(each)
                self.selection.review(self.selection.open_lanes(), is_change=True)
                self._is_listening = self._is_resuming = self._is_changing = self._must_answer = True
                self._swaps.may_swap_nodes = True
                self._outbox.may_unload(slots)

    def _invalidate(self, notice: Notice) -> None:
        items, selection = self.items, self.selection
        slots, concerned = invalidation.chunks_and_pages(
            items, notice, self._manifest.channels, self.companions.readers
        )
        if notice.nodes or notice.all_nodes:
            listing = invalidation.scene_pages(items, notice)
            slots, concerned = np.concatenate([slots, listing]), concerned + listing.tolist()
        lanes = selection.watching(concerned)
        if notice.files and len(assets := invalidation.assets(items, notice.files, self.decoding.files_read)):
            slots = np.concatenate([slots, assets])
            lanes += [lane for lane in selection.open_lanes() if lane.source.grid is None]
        invalidation.mark(items, slots)
        for lane in selection.watching(slots[items.kind[slots] == PAGE].tolist()):
            lane.known = None
        selection.review(lanes, is_change=True)
        self._is_changing = True

    def _select(self, *, is_final: bool = True) -> None:
        """Bring claims, refusals and the backlog up to date."""
        items, selection, memory = self.items, self.selection, self.memory
        roots, (due, released) = selection.roots, selection.refresh()
        self._outbox.may_unload(released)
        is_replanted = roots != selection.roots or any(
            lane.source.stream in roots and lane.role == DELIVER for lane in due
        )
        if is_replanted:
            self._cuts.replant()
        if due or memory.must_ration:
            self._add_claimants(refused := memory.ration(selection.lanes), due)
            self._outbox.may_unload(refused)
        if selection.roots and (is_final or is_replanted):
            woken, changed = self._cuts.plan()
            self._aimed.update(lane.view for lane in changed)
            invalidation.notice_claims(items, woken, NO_SLOTS)
            self._add_claimants(woken, due)
        if len(items.stale_slots):
            memory.discard(invalidation.to_renew(items, self.backlog.slots[self.backlog.roles() == DELIVER]))
        if due:
            self.backlog.requeue(due)
            self._aimed.update(lane.view for lane in due if lane.role != AHEAD)
        while self._closed:
            selection.remove(lane := self._closed.pop())
            if lane.role == DOWNLOAD:  # The cache may be deleted before the next one.
                parcels = ((items.kind == PAGE) & (items.stage == READY) & (items.wants == 0)).nonzero()[0]
                memory.discard(parcels[[hasattr(items.keys[slot], "channels") for slot in parcels.tolist()]])

    def _add_claimants(self, slots: Array, due: dict[Lane, bool]) -> None:
        for lane in self.selection.open_lanes() if len(slots) else ():
            if lane not in due and (self.items.places_in(lane.near, slots) >= 0).any():
                due[lane] = False

    def _tidy(self) -> None:
        items, memory = self.items, self.memory
        while self._has_polled and self._uncollected:  # Not worth caching. By now another window could have come.
            slots = self._uncollected.pop()
            slots = slots[items.are_first(slots)]
            memory.discard(slots[memory.is_cached(slots) & (items.wants[slots] == 0)])
        if len(items.slots) > self._sweep_at:
            in_reach = [lane.known.entries for lane in self.selection.open_lanes() if lane.known]
            in_reach += [self._cuts.forest.slots] if self._cuts.forest else []
            pages.sweep(items, in_reach + self._uncollected)
            self._sweep_at = len(items.slots) * 5 // 4 + pages.IDLE_SLOTS // 2

    def _offer(self, finished: Array, *, is_reading: bool) -> None:
        credit, lanes_in_doubt = 2**62 if self._is_synced else outbox.CREDIT, NO_SLOTS
        if self._is_changing:
            numbers = self.backlog.lanes_in_doubt()
            self._is_resuming &= bool(len(numbers))
            is_scene = [(lane := self.selection.lanes[n]) and lane.source.grid is None for n in numbers.tolist()]
            lanes_in_doubt = numbers[np.array(is_scene, bool)]
        is_ground_in_doubt = self._is_resuming or self.selection.is_surveying
        is_in_doubt = bool(len(lanes_in_doubt)) or is_ground_in_doubt
        self._failures.review(finished, is_in_doubt=is_in_doubt)
        if self.selection.roots and not is_ground_in_doubt:
            is_waiting = is_reading or self._outbox.offers or self.memory.is_evicting()
            self._cuts.offer(credit, is_stalled=self.memory.is_starved and not is_waiting)
        if len(nodes := self.selection.with_lods):
            is_other = (self.items.shown_asset[nodes] != self.items.asset[nodes]) & (self.items.shown[nodes] > 0)
            self._swaps.may_swap_nodes |= bool(is_other.any())
        self._swaps.offer(credit, is_in_doubt=is_in_doubt)
        if len(self.backlog.slots):
            self._outbox.offer_loads(credit, lanes_in_doubt)
        self._outbox.offer_unloads(credit, is_in_doubt=is_in_doubt)

    def _summarise(self, reads: int, bytes_read: int) -> Summary:
        items, slots = self.items, self.backlog.slots
        if self._is_changing:
            is_coming = items.is_changed[slots] & ~items.is_refused[slots] & (self.backlog.roles() != AHEAD)
            is_leaving = items.is_changed[leaving := self._outbox.leaving] & (items.keeps[leaving] == 0)
            self._is_changing = bool(is_coming.any() or is_leaving.any() or self._outbox.under_way(messages.CHANGES))
        is_busy = self._is_changing or self._outbox.offers or self.memory.is_evicting() or not self._is_listening
        names, held = ["", *self._streams, ""], self.memory.bytes_by_stream
        by_channel = {names[stream]: held.item(stream) for stream in held.nonzero()[0].tolist()}
        is_settled = self._statuses.is_settled and not is_busy
        return Summary(by_channel, reads, bytes_read, is_settled, self._is_changing, self.memory.has_room)

    def _sources(self, name: str) -> list[Source]:
        channel, block_size, order = self._manifest.channels[name], self._manifest.block_size, self._start.order
        chunk_bytes = max(chunk_codec.raster_bytes(channel) if isinstance(channel, Raster) else 0, SMALLEST_BYTES)
        most_chunks = min(2 * self._start.limit_bytes // chunk_bytes, _MOST_GENERATED_CHUNKS)
        chunk_size, is_generated = channel.chunk_blocks * block_size, name in order.generated
        source = Source(self._streams[name], SurveyKey(name), chunk_size, FIELD_BLOCKS * block_size, is_generated)
        if not isinstance(channel, Scene):
            most_pages = (most_chunks // field_chunks(channel) ** 2 + 1) * is_generated
            return [replace(source, grid=name, prefix=(), most_generated_pages=most_pages)]
        sources = [source]
        if order.save is not None:
            always = tuple(PageKey(name, (SAVED, *place)) for place in (UNPLACED, WIDE))
            sources.append(replace(source, root=SurveyKey(name, SAVED), prefix=(SAVED,), always=always))
        if is_generated:
            root, most_pages = SurveyKey(name, GENERATED), most_chunks // _CHUNKS_A_SCENE_PAGE_COSTS
            sources.append(
                replace(
                    source, root=root, prefix=(GENERATED,), page_size=chunk_size, most_generated_pages=most_pages + 1
                )
            )
        return sources

    def _has_decoder(self, key: Any) -> bool:
        if isinstance(key, ChunkKey):
            return key.channel in self._start.decoded_channels
        return hasattr(key, "path") and paths.fold(key.path).endswith(self._start.decoded_endings)
