"""Keeping a core running: on a thread, or in a child that is replaced if it dies or freezes."""

import itertools
import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

from msgspec.structs import replace

from streamer import processes
from streamer.core import driver
from streamer.core.messages import Opened, Start, Stopped, ToCore, ToGame

_PATIENCE_PULSES = 5
_STARTING_PULSES = 30
_TICKETS_PER_CORE = 2**44
_CLOSE_WAIT_S = 0.75

_log = logging.getLogger("streamer")


class Link:
    """`receive` and `on_lost` are called on other threads, and never at the same time."""

    def __init__(
        self, start: Start, receive: Callable[[ToGame], None], on_lost: Callable[[int], None], *, in_child: bool
    ) -> None:
        self.is_answering = False
        """False while a core is starting."""
        self._start, self._receive, self._on_lost = start, receive, on_lost
        self._queue: SimpleQueue[ToCore | None] = SimpleQueue()
        self._closing = threading.Event()
        self._child: processes.Child | None = None
        self._patience = _PATIENCE_PULSES
        self._heard = 0
        # A daemon, or a program that forgets to close would hang at exit.
        self._thread = threading.Thread(target=self._run, args=(in_child,), name="streamer", daemon=True)

    def open(self) -> None:
        self._queue.put(self._start)
        self._thread.start()

    def post(self, message: ToCore) -> None:
        """From any thread. It neither waits nor lets go of the GIL, so a frame's messages travel together."""
        self._queue.put(message)

    def close(self) -> None:
        self._closing.set()
        self._queue.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_WAIT_S)
            if (child := self._child) is not None:
                child.kill()
                self._thread.join(0.2)

    def _run(self, in_child: bool) -> None:
        try:
            if in_child:
                self._run_children()
            if not self._closing.is_set():
                queue = self._queue
                driver.run(lambda: _drained(queue), self._hear)
                queue.put(None)
        except BaseException as fault:
            self._receive(Stopped(fault))

    def _run_children(self) -> None:
        """Returns when the world closes, or no child can be had."""
        stillborn = quick_deaths = 0
        for number in itertools.count(1):
            try:
                child = self._child = processes.Child("streamer.core.child")
            except processes.CannotStart as error:
                return _log.warning("streaming runs on a thread, which costs frames, because %s", error)
            self._heard = 0
            pulses = self._watch(child)
            self._child = None
            if self._closing.is_set():
                return None
            stillborn, quick_deaths = (stillborn + 1) * (not self._heard), (quick_deaths + 1) * (pulses < 2)
            self._replace_core(number * _TICKETS_PER_CORE)
            if stillborn > 1:
                return _log.warning("streaming runs on a thread, which costs frames, because its process cannot start")
            _log.warning("the streamer's process was lost, and is being started again")
            if self._closing.wait(min(0.01 * (2**quick_deaths - 1), 2)):
                return None
        raise AssertionError

    def _watch(self, child: processes.Child) -> int:
        """Until it ends. Silence is counted in pulses, so that a laptop that slept or a debugger's stop is no cause."""
        queue = self._queue
        listener = threading.Thread(target=self._listen, args=(child,), name="streamer listener", daemon=True)
        speaker = threading.Thread(target=_speak, args=(child, queue), name="streamer speaker", daemon=True)
        listener.start()
        speaker.start()
        pulses = silent = 0
        while listener.is_alive():
            heard = self._heard
            listener.join(driver.PULSE_S)
            pulses, silent = pulses + 1, (silent + 1) * (heard == self._heard)
            if silent >= (self._patience if self._heard else _STARTING_PULSES):
                _log.warning("the streamer's process has been silent for %g s", silent * driver.PULSE_S)
                self._patience *= 2  # It may only have been parsing something vast.
                child.kill()
        child.kill()
        queue.put(None)
        speaker.join()
        child.close()
        return pulses

    def _listen(self, child: processes.Child) -> None:
        try:
            while (message := child.receive(self)) is not self:
                self._hear(message)
                del message
        except BaseException as fault:
            self._hear(Stopped(fault))

    def _hear(self, message: ToGame) -> None:
        self._heard += 1
        if type(message) is Opened:
            self._start, self.is_answering = replace(self._start, opened=message), True
        elif type(message) is Stopped:
            self._closing.set()
        self._receive(message)

    def _replace_core(self, first_ticket: int) -> None:
        self.is_answering, self._start = False, replace(self._start, first_ticket=first_ticket)
        queue: SimpleQueue[ToCore | None] = SimpleQueue()
        queue.put(self._start)
        self._queue = queue
        if self._closing.is_set():
            queue.put(None)
        if self._start.opened is not None:
            self._on_lost(first_ticket)


def _speak(child: processes.Child, queue: "SimpleQueue[ToCore | None]") -> None:
    while (messages := _drained(queue)) is not None:
        child.send(messages)
        del messages
    child.send(None)


def _drained(queue: "SimpleQueue[ToCore | None]") -> list[ToCore] | None:
    """Waits for at least one."""
    messages = [queue.get()]
    while not queue.empty():
        messages.append(queue.get())
    posted = [message for message in messages if message is not None]
    return posted if len(posted) == len(messages) else None
