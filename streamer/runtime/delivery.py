"""Turning the core's runs into events, on the game's thread. This is all that streaming costs a frame.

The core offered each run some time ago, so it is first checked against the moves made since. What no longer fits is
declined, and the core offers it again if it is still due.

Ctrl-C can come at any call. So an event is first made, which changes nothing, and is then recorded and yielded with no
call in between. All else here can be cut short and done again.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from streamer.core.messages import UNLOADS, Receipt, Run
from streamer.model import footprints
from streamer.model.events import (
    AssetUnloaded,
    ChunkLoaded,
    ChunkUnloaded,
    Event,
    LoadFailed,
    NodeLoaded,
    NodeUnloaded,
)
from streamer.model.footprints import KEEP_MARGIN
from streamer.model.grid import Mask
from streamer.model.keys import AssetKey
from streamer.model.nodes import Node
from streamer.runtime.contents import Contents
from streamer.runtime.delivered import Delivered
from streamer.runtime.views import View, Views

# A run that has waited this many polls while its window moved on is no longer in order of nearness.
_PATIENCE_POLLS = 8
_FEW_OUTBOXES = 16

_decode_node = msgspec.msgpack.Decoder(Node).decode


class _Turn:
    """A run, and how far the game has come in it."""

    __slots__ = ("checked_at", "declined", "end", "first_poll", "run", "taken", "tickets")

    def __init__(self, run: Run, first_poll: int) -> None:
        self.run, self.tickets, self.first_poll = run, run.tickets, first_poll
        self.taken, self.end = 0, len(run.tickets)
        self.declined: list[int] = []
        self.checked_at = -1

    def end_at(self, is_declined: Mask) -> None:
        """At the first of those still to come."""
        self.end = min(self.end, self.taken + [*is_declined[self.taken :].tolist(), True].index(True))


class Delivery:
    def __init__(self, views: Views, delivered: Delivered, contents: Contents, command: Callable[[Any], int]) -> None:
        self.arrivals: deque[Run] = deque()
        self.recovered: deque[int] = deque()
        """These two come from another thread, which then sets `has_news`."""
        self.has_news = False
        """Whether `_attend` has anything to do."""
        self.is_busy = False
        """Whether the last poll left anything."""
        self.journal: list[Event] | None = None
        """What has been yielded, while someone follows it."""
        self.on_journal: Callable[[], None] = lambda: None
        self.before_attending: Callable[[], bool] = lambda: True
        self.on_poll: Callable[[float], None] | None = None
        self._views, self._delivered, self._contents, self._command = views, delivered, contents, command
        self._queued: dict[int, _Turn] = {}
        self._turns: deque[_Turn] = deque()
        """The first run of each outbox that may go now. They give one event each, in turn."""
        self._current = _Turn(Run(0, 0, []), 0)
        self._over: dict[int, list[int]] = {}
        self._polls = 0
        views.has_moved = self._notice

    def is_mid_change(self) -> bool:
        return self._current.taken in self._current.run.joined

    def is_due(self) -> bool:
        return bool(self.arrivals or self._queued or self._contents.dying)

    def events(self, budget_s: float, more: Callable[[], bool] | None = None) -> Iterator[Event]:
        """`more` is asked whenever none is left, and says whether to look again."""
        clock, events, tickets = time.perf_counter, self._delivered.events, self._delivered.tickets
        begun, has_yielded, self.is_busy = time.monotonic(), False, True
        deadline = clock() + budget_s
        self._polls += 1
        event: Any
        try:
            while True:
                turn = self._current
                if turn.taken not in turn.run.joined:
                    if has_yielded and clock() >= deadline:
                        return
                    if self.has_news or turn.taken >= turn.end:
                        event = old = asset = None  # These must not outlive an eviction.
                        if not self._attend(deadline):
                            self._send_receipt()
                            if more is not None and more():
                                continue
                            return
                    self._turns.rotate(-1)
                    turn = self._current = self._turns[-1]
                run, ticket = turn.run, turn.tickets[turn.taken]
                if ticket < 0:
                    old, is_replaced = events[-ticket], ticket in run.replaced
                    if type(old) is NodeLoaded:
                        event = NodeUnloaded(old.key, old.node, old.asset, old.asset_key, is_replaced)
                    elif type(old) is ChunkLoaded:
                        event = ChunkUnloaded(old.key, old.chunk, old.value, is_replaced)
                    else:
                        event = AssetUnloaded(old.key, old.value)
                    del events[-ticket], tickets[old.key]
                elif ticket in run.nodes:
                    node = _decode_node(run.nodes[ticket])
                    if asset_ticket := run.assets[ticket]:
                        asset = events[asset_ticket]
                        event = NodeLoaded(node.key, node, asset.value, asset.key)
                    else:
                        event = NodeLoaded(node.key, node, None, None)
                    events[ticket], tickets[node.key] = event, ticket
                elif ticket not in run.failures:
                    event = self._delivered.loaded(ticket)
                    events[ticket], tickets[event.key] = event, ticket
                else:
                    event = self._failure(run, ticket)
                    echo = self._delivered.echoes.pop((event.key, type(event.error)), None)
                    events[ticket] = echo or event
                    if echo is not None:
                        turn.taken += 1
                        continue
                turn.taken += 1
                has_yielded = True
                if self.journal is not None:
                    self.journal += (event,)
                yield event
        finally:
            self._retire(self._current)
            self._send_receipt()
            self.is_busy = self.is_due()
            if self.journal:
                self.on_journal()
            if self.on_poll is not None:
                self.on_poll(begun)

    def forget_runs(self, before: int) -> None:
        """Those with lower numbers came from a core that is lost."""
        self._admit()
        self._queued = {number: turn for number, turn in self._queued.items() if number >= before}
        self._current, self._turns, self._over, self.has_news = _Turn(Run(0, 0, []), 0), deque(), {}, True

    def _notice(self) -> None:
        self.has_news = self.has_news or bool(self._queued)

    def _attend(self, deadline: float) -> bool:
        """Returns whether there is an event to give."""
        if not self.before_attending():
            return False
        had_news, self.has_news = self.has_news, False
        try:
            while self._contents.dying:
                self._contents.free_one()
                if time.perf_counter() >= deadline:
                    break
            if self.journal:  # It must not keep a value alive.
                self.on_journal()
            self._retire(self._current)
            recovered = len(self.recovered)
            self._admit()
            # With many outboxes, one whose run is over waits for the others' before it has another turn.
            while (had_news or len(self._turns) < _FEW_OUTBOXES) and not self._line_up():
                pass
            if recovered and not any(turn.run.failures for turn in self._queued.values()):
                for _ in range(recovered):
                    self._delivered.events.pop(self.recovered.popleft(), None)
        except BaseException:
            self.has_news = True
            raise
        return bool(self._turns)

    def _admit(self) -> None:
        while self.arrivals:
            run = self.arrivals[0]
            self._queued.setdefault(run.number, _Turn(run, self._polls))
            self.arrivals.popleft()

    def _line_up(self) -> bool:
        """Returns False if some run proved to be over, so that others may be first now."""
        firsts: dict[tuple[int, int], _Turn] = {}
        for turn in self._queued.values():
            firsts.setdefault((turn.run.view, turn.run.outbox), turn)
        over = [turn for turn in firsts.values() if not self._can_go_on(turn)]
        for turn in over:
            self._retire(turn)
        top = max((turn.run.priority for turn in firsts.values() if turn.run.outbox > 0), default=0)
        chosen = {turn: None for turn in firsts.values() if turn.run.outbox < 0 or turn.run.priority == top}
        self._turns = deque({turn: None for turn in self._turns if turn in chosen} | chosen)
        return not over

    def _can_go_on(self, turn: _Turn) -> bool:
        """Declines what no longer fits."""
        run, views = turn.run, self._views
        if run.outbox == UNLOADS:
            views.note_unloading()
            for view in views.moved_since(max(run.seen, turn.checked_at)):
                self._spare(turn, view)
        elif run.outbox > 0:
            if (view_ := views.by_number.get(run.view)) is None or (
                turn.checked_at < 0 and not all(map(self._delivered.events.__contains__, run.needs))
            ):
                turn.end = turn.taken
            elif run.boxes:
                self._trim(turn, view_)
                if run.merged or run.uncovered:
                    self._guard_levels(turn)
        turn.checked_at = views.last_move
        return turn.taken < turn.end

    def _spare(self, turn: _Turn, view: View) -> None:
        """Decline the unloads that a window has come back to."""
        run, channels = turn.run, getattr(view.opening, "channels", None)
        takes_nodes = view.detail is None or view.jumped_at > run.seen  # Or an eye in flight would keep all it passed.
        touched = itertools.compress(run.tickets, (footprints.nearest(view.footprints, run.boxes) <= 0).tolist())
        if spared := {
            ticket
            for ticket in touched
            if (event := self._delivered.events.get(-ticket)) is not None
            and (takes_nodes or type(event) is ChunkLoaded)
            and (channels is None or type(event.key) is AssetKey or event.key.channel in channels)
        }:
            rest = turn.tickets[turn.taken :]
            declined, rest = turn.declined + [t for t in rest if t in spared], [t for t in rest if t not in spared]
            turn.tickets, turn.declined, turn.taken, turn.end = rest, declined, 0, len(rest)

    def _trim(self, turn: _Turn, view: View) -> None:
        """Decline the loads from the first that its window has left, or that another must not be given unchanged."""
        run, since = turn.run, max(turn.run.seen, turn.checked_at)
        if view.moved_at > run.seen and self._polls - turn.first_poll > _PATIENCE_POLLS:
            turn.end = turn.taken
        elif view.moved_at > since:
            is_left = footprints.nearest(view.footprints[:1], run.boxes) > KEEP_MARGIN * view.chunk_size / 2
            turn.end_at(is_left | ~view.could_want(run.boxes) if view.detail and view.jumped_at > since else is_left)
        if self._views.last_change > run.seen:
            for other in self._views.moved_since(since):
                if other.changes_owed > run.seen and footprints.nearest(other.footprints, run.boxes).min() <= 0:
                    turn.end = turn.taken

    def _guard_levels(self, turn: _Turn) -> None:
        """Decline from the first change that would take ground, or its detail, from a window that has come to it."""
        run, since = turn.run, max(turn.run.seen, turn.checked_at)
        if run.merged:
            self._views.note_unloading()
        for view in self._views.moved_since(since) if run.merged else ():
            if view.detail is None or view.jumped_at > since:
                turn.end_at(view.could_want(run.merged, as_split=True))
        if moved := [
            each
            for view in (self._views.by_number.values() if run.uncovered else ())
            if view.aimed_at > since and view.delivers
            for each in view.footprints
        ]:
            for place, quarters in run.uncovered.items():
                if turn.taken <= place < turn.end and footprints.nearest(moved, quarters).min() <= 0:
                    turn.end = place

    def _retire(self, turn: _Turn) -> None:
        if turn.taken >= turn.end and (number := turn.run.number) in self._queued:
            self._over[number] = turn.declined + turn.tickets[turn.taken :]
            if self._turns and self._turns[-1] is turn:
                self._turns.pop()
            del self._queued[number]

    def _send_receipt(self) -> None:
        if self._over or self._contents.freed:
            self._command(Receipt(self._over, self._contents.freed))
            self._over, self._contents.freed = {}, []

    def _failure(self, run: Run, ticket: int) -> LoadFailed:
        view = self._views.by_number.get(run.view)
        return self._delivered.failed(run.failures[ticket], view and view.owner)
