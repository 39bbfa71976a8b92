"""The game's side of one open world: it hears the core, and has what the game's thread needs ready for it."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from streamer.core import messages
from streamer.core.messages import Command, Eviction, Opened, Reply, Request, Start, Summary, ToGame, Update
from streamer.core.requests import Requests
from streamer.errors import InvalidInputError, StreamerError, passing
from streamer.formats import manifest
from streamer.model import channels
from streamer.model.events import Event
from streamer.model.grid import FIELD_BLOCKS
from streamer.runtime import threads
from streamer.runtime.clients import Clients
from streamer.runtime.contents import Contents
from streamer.runtime.decoders import Decoders
from streamer.runtime.delivered import Delivered
from streamer.runtime.delivery import Delivery
from streamer.runtime.link import Link
from streamer.runtime.settings import Settings, absolute
from streamer.runtime.tracing import Trace
from streamer.runtime.views import Views
from streamer.saves.writer import Save

_CATCH_UP_S = 0.25

_log = logging.getLogger("streamer")


class Session:
    manifest: manifest.Manifest

    def __init__(
        self, settings: Settings, source: Any, *, in_child: bool, make_link: Callable[..., Link] = Link
    ) -> None:
        self.opened: Future[Opened] = Future()
        self.is_closed = False
        self.summary = Summary(is_settled=True)
        self.seen = 0
        """The serial of the last command that the core has answered."""
        self.listeners: set[Callable[[], object]] = set()
        """Called on another thread whenever there may be news."""
        self.save: Save | None = None
        self.changes: object = None
        """The key of a failure to save."""
        self._order = settings.order()
        self._trace = Trace(location) if (location := absolute(settings.trace)) else None
        self._serial = self._synced = 0
        self._sync_deadline = 0.0
        self._fault: BaseException | None = None
        self._first_ticket = self._resumed_at = 1
        self._has_echoes = False
        self._earlier_counts = 0, 0
        self._stopping, self._process = threading.RLock(), os.getpid()

        self.contents = Contents(settings.on_evict)
        self._requests = Requests(self._post)
        self._decoders = Decoders(settings, self.contents, self._post, self._requests.ask, self._trace)
        self.delivered = Delivered(self.contents, self._decoders.causes)
        self.views = Views(self.command, self.delivered.events)
        self.delivery = Delivery(self.views, self.delivered, self.contents, self.command)
        self.delivery.before_attending = self._can_deliver
        self.delivery.on_poll = None if self._trace is None else partial(self._trace.add, "poll")
        start = Start(
            source=source,
            order=self._order,
            limit_bytes=settings.limit_bytes(),
            decoded_channels=frozenset(self._decoders.for_chunks),
            decoded_endings=tuple(self._decoders.for_assets),
            is_traced=self._trace is not None,
            wrap_reader=settings.wrap_reader,
        )
        self.opened.add_done_callback(lambda _: self._announce())
        self._link = make_link(start, self._receive, self._on_lost, in_child=in_child)

    def open(self) -> None:
        self._link.open()
        self._decoders.open()

    def finish_opening(self) -> None:
        """Once `opened` is done. It may wait for the disk."""
        self.manifest = manifest.decode(self.opened.result().manifest, manifest.PATH)
        self.contents.describe(self.manifest.channels, self.manifest.block_size)
        self.views.square_size = FIELD_BLOCKS * self.manifest.block_size
        self.clients = Clients(self.manifest, self.delivery, self.delivered, self.contents)
        for name in self._decoders.for_chunks:
            channels.find_stored(self.manifest.channels, name)
        for name in self._decoders.generators:
            channels.find(self.manifest.channels, name)
        if self._order.save is not None:
            self.save = Save(Path(self._order.save), self.manifest, self._on_save_failure)

    # On the game's thread.

    def command(self, body: Any) -> int:
        """Returns its serial."""
        self._serial = serial = self._serial + 1
        self._link.post(Command(serial, body))
        return serial

    def check_open(self) -> None:
        if self.is_closed:
            raise InvalidInputError("this world is closed")

    def counts(self) -> tuple[int, int]:
        return self._earlier_counts[0] + self.summary.reads, self._earlier_counts[1] + self.summary.bytes_read

    def all_events(self, budget_s: float = math.inf) -> Iterator[Event]:
        """With all that the plan makes due once it has caught up."""
        patience = [_CATCH_UP_S]

        def more() -> bool:
            begun = time.monotonic()
            self.ask_to_catch_up()
            if self._link.is_answering and self.seen < self._synced:
                self.wait_until(lambda: self.seen >= self._synced, min(begun + patience[0], self._sync_deadline))
                patience[0] -= time.monotonic() - begun
            return self.delivery.has_news and not self.is_closed

        return self.delivery.events(budget_s, more)

    def ask_to_catch_up(self) -> None:
        if self._synced < self._serial:
            if self.seen >= self._synced:  # A core that is frozen costs one wait, and not one in each poll.
                self._sync_deadline = time.monotonic() + _CATCH_UP_S
            self._synced = self.command(messages.Sync())

    def is_generated(self, channel: str) -> bool:
        return channel in self._order.generated

    def check_levels(self, channel: str) -> None:
        self._decoders.check_levels(self.manifest.channels[channel])

    def is_changing(self) -> bool:
        """Whether the events of some change are still to come."""
        is_unheard = self.seen < self.views.last_change
        return not self.is_closed and self.views.last_change > 0 and (is_unheard or self.summary.is_changing)

    def is_settled(self) -> bool:
        return self.seen >= self._serial and self.summary.is_settled and not self.has_work()

    def has_work(self) -> bool:
        """Whether a poll would do anything."""
        is_lost = self._resumed_at != self._first_ticket
        return self.is_closed or is_lost or self._fault is not None or self.delivery.is_due()

    def wait_until(self, condition: Callable[[], bool], deadline: float) -> None:
        doorbell: SimpleQueue[None] = SimpleQueue()
        ring = partial(doorbell.put, None)
        try:
            self.listeners.add(ring)
            while not (condition() or self.is_closed or self._fault) and (left_s := deadline - time.monotonic()) > 0:
                with suppress(Empty):
                    doorbell.get(timeout=min(left_s, 0.25))  # In slices, because Windows holds back Ctrl-C.
        finally:
            self.listeners.discard(ring)

    def catch_up(self) -> None:
        """If the core was lost, tell its replacement what the game holds."""
        if (first_ticket := self._first_ticket) == self._resumed_at or self.delivery.is_mid_change() or self.is_closed:
            return
        self.delivery.forget_runs(first_ticket)
        held = self.delivered.held(is_watched=self._order.watch)
        unwritten = [messages.Changed(*each) for each in self.save.unwritten()] if self.save else []
        self.command(messages.Resume(first_ticket, held, [*unwritten, *self.views.messages()]))
        kept = {each.ticket for each in held}
        cached = [
            ticket for ticket in (*self.contents.read.copy(), *self.contents.values.copy()) if ticket < first_ticket
        ]
        self.contents.evict(Eviction(0, [ticket for ticket in cached if ticket not in kept]))
        self._resumed_at, self._has_echoes = first_ticket, bool(self.delivered.echoes)

    def stop(self) -> None:
        """From any thread. It waits for the save and, briefly, for the core."""
        if os.getpid() != self._process:
            return
        with self._stopping, ExitStack() as steps:
            if self.save is not None:
                steps.callback(self.save.close)  # If it failed before, this tries again.
            if not self.is_closed:
                self.is_closed = self.delivery.has_news = True
                steps.callback(self._announce)
                if self._trace is not None:
                    steps.callback(self._trace.write)
                steps.callback(self._link.close)
                steps.callback(self._requests.close)
                steps.callback(self._decoders.close)
                if self.save is not None:  # First, so that the core can fold it as it stops.
                    with suppress(StreamerError):
                        self.save.flush()

    def free(self) -> None:
        """After `stop`, on the game's thread."""
        for view in self.views.by_number.values():
            view.is_closed, view.ready_by = True, None
        self.delivery.forget_runs(2**63)
        self.delivered.clear()
        if hasattr(self, "clients"):
            self.clients.close()
        self.summary = Summary(reads=self.summary.reads, bytes_read=self.summary.bytes_read)
        self.contents.close()

    def _can_deliver(self) -> bool:
        if self.is_closed:
            return False
        if self._fault is not None:
            raise self._fault
        self.catch_up()
        if self._has_echoes and self.summary.is_settled and not self.delivery.is_due():
            self.delivered.forget_echoes(self._resumed_at)
            self._has_echoes = False
        return True

    # On other threads.

    def _post(self, message: messages.ToCore) -> None:
        self._link.post(message)

    def _receive(self, message: ToGame) -> None:
        if type(message) is Update:
            self._apply(message)
            return
        match message:
            case Request():
                threads.start(partial(self._serve, message))
            case Reply():
                self._requests.receive(message)
            case messages.Span() if self._trace is not None:
                self._trace.spans.append(message)
            case messages.Log(level, text):
                _log.log(level, "%s", text)
            case Opened() if not self.opened.done():
                self.opened.set_result(message)
            case messages.Stopped(error) if not self.opened.done():
                self.opened.set_exception(error)
            case messages.Stopped(error):
                self._fault, self.delivery.has_news = error, True
                self._announce()

    def _apply(self, update: Update) -> None:
        if self.is_closed:
            return
        self.contents.read.update(update.contents)
        if update.decodes:
            self._decoders.add(update.decodes)
        if cancelled := set(update.cancelled_decodes):
            self._decoders.hand_back(lambda job: job.ticket in cancelled)
        self.views.note_statuses(update.statuses)
        for eviction in update.evictions:
            self.contents.evict(eviction)
        self.delivery.arrivals.extend(update.runs)
        self.delivery.recovered.extend(update.recovered)
        has_news = update.runs or update.recovered or self.contents.dying or self._has_echoes
        if has_news:
            self.delivery.has_news = True
        self.summary, self.seen, self.views.has_room = update.summary, update.seen, update.summary.has_room
        self._announce()

    def _serve(self, request: Request) -> None:
        try:
            name, regions, step = request.arguments
            result = [self._decoders.generate(self.manifest.channels[name], region, step) for region in regions]
        except BaseException as fault:
            return self._receive(messages.Stopped(fault))
        self._post(Reply(request.number, result))

    def _on_save_failure(self, error: StreamerError) -> None:
        failures = {0: messages.Failure(self.changes, error, True)}
        self.delivery.arrivals.append(
            messages.Run(2**62 + time.monotonic_ns(), messages.CHANGES, [0], failures=failures)
        )
        self.delivery.has_news = True
        self._announce()

    def _on_lost(self, first_ticket: int) -> None:
        self._earlier_counts = self.counts()
        self.summary = Summary(self.summary.bytes_by_channel, is_changing=self.summary.is_changing)
        self._decoders.hand_back(lambda job: True)
        self._requests.fail_all(passing(StreamerError("the streamer's process was lost")))
        self._first_ticket, self.delivery.has_news = first_ticket, True
        self._announce()

    def _announce(self) -> None:
        for listener in self.listeners.copy():
            listener()
