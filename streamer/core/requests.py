"""Asking the other side for something and waiting for it: a file for a decoder, or ground from a generator."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from streamer.core.messages import Reply, Request
from streamer.errors import StreamerError


class Requests:
    """Safe across threads."""

    def __init__(self, send: Callable[[Request], None], first_number: int = 1) -> None:
        self._send = send
        self._numbers = itertools.count(first_number)
        self._waiting: dict[int, Future[Any]] = {}
        self._refusal: StreamerError | None = None

    def ask(self, name: str, *arguments: Any) -> Any:
        """Waits. An error that is the answer is raised."""
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        if self._refusal is not None:
            self.fail_all(self._refusal)
        self._send(Request(number, name, arguments))
        if isinstance(result := reply.result(), StreamerError):
            raise result
        return result

    def receive(self, reply: Reply) -> None:
        if (waiting := self._waiting.pop(reply.number, None)) is not None:
            waiting.set_result(reply.result)

    def fail_all(self, error: StreamerError) -> None:
        for number in list(self._waiting):
            self.receive(Reply(number, error))

    def close(self) -> None:
        self._refusal = StreamerError("this world is closed")
        self.fail_all(self._refusal)
