"""Whole files behind URLs. A cached copy is used when the server says it is current, or cannot be reached."""

import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from streamer.errors import NetworkError, StreamerError, is_passing
from streamer.files.net import messages
from streamer.files.net.addresses import Address
from streamer.files.net.messages import Reply, Request
from streamer.files.net.web import Web
from streamer.files.storage import calls
from streamer.files.storage.recent import Recent
from streamer.formats import frames
from streamer.model import limits

_ABSENT_S = 10.0
_HELD_BYTES = 8 * limits.MIB
_PAGE_ENDINGS = (".html", ".htm", ".xhtml")


class Copy(Struct, frozen=True):
    """What the server last said of a file. A size of -1 means that there was none."""

    size_bytes: int = -1
    digest: int = 0
    conditions: dict[str, str] = {}


class LooseFiles:
    """Safe across threads. Each file is asked about once."""

    def __init__(self, web: Web) -> None:
        self._web = web
        self._known: dict[Address, Copy] = {}
        self._absent_until: dict[Address, float] = {}
        self._bodies = Recent(_HELD_BYTES)

    def find(self, address: Address) -> Copy | None:
        for error in self.refresh([address]):
            raise error
        return self._known.get(address)

    def read(self, address: Address) -> bytes | None:
        for _ in range(3):
            if (copy := self.find(address)) is None:
                return None
            if (body := self._body(address, copy)) is not None:
                return body
            self._known.pop(address, None)
        raise NetworkError(f"{address}: it was downloaded, but could not be kept in memory or in the cache")

    def is_kept(self, address: Address) -> bool:
        copy = self._known.get(address)
        return copy is None or self._web.cache.has(_name_of(address, copy), copy.size_bytes)

    def refresh(self, addresses: Sequence[Address], *, when_idle: bool = False) -> list[StreamerError]:
        """Download what is not known yet, all at once."""
        now, errors = time.monotonic(), []
        unknown = [each for each in addresses if each not in self._known and self._absent_until.get(each, 0) <= now]
        copies = list(map(self._cached, unknown))
        requests = [
            Request(address, None, copy.conditions if copy else {}, None, copy is not None)
            for address, copy in zip(unknown, copies, strict=True)
        ]
        for address, copy, reply in zip(unknown, copies, self._web.send(requests, when_idle=when_idle), strict=True):
            try:
                copy = self._newest(address, copy, reply)
            except StreamerError as error:
                errors.append(calls.current().failures.setdefault(address, error))
                continue
            if copy.size_bytes < 0:
                self._absent_until[address] = time.monotonic() + _ABSENT_S
            else:
                self._known[address] = copy
        return errors

    def _cached(self, address: Address) -> Copy | None:
        with suppress(StreamerError):
            copy = frames.unpack(self._web.cache.read_record(f"file {address.identity()}") or b"", Copy, "")
            if copy.size_bytes < 0 or self._body(address, copy) is not None:
                return copy
        return None

    def _newest(self, address: Address, cached: Copy | None, reply: Reply | StreamerError) -> Copy:
        if (
            isinstance(reply, Reply)
            and messages.is_web_page(reply)
            and not address.path.lower().endswith(_PAGE_ENDINGS)
        ):
            reply = messages.web_page_error(address)
        if isinstance(reply, StreamerError):
            if cached is None or not is_passing(reply) or calls.current().is_cancelled:
                raise reply
            return cached
        if reply.status == 304 and cached is not None:
            return cached
        if reply.status not in (200, 404):
            raise NetworkError(f"{address}: the server answered {reply.status}, which was not asked for")
        copy = Copy()
        if reply.status == 200:
            copy = Copy(len(reply.body), frames.digest(reply.body), _conditions(reply))
            self._bodies.put(name := _name_of(address, copy), reply.body, len(reply.body))
            self._web.cache.write(name, [reply.body], len(reply.body))
        self._web.cache.write_record(f"file {address.identity()}", msgspec.msgpack.encode(copy))
        return copy

    def _body(self, address: Address, copy: Copy) -> bytes | None:
        body: bytes | None = self._bodies.get(name := _name_of(address, copy))
        if body is None and (body := self._web.cache.read(name, copy.size_bytes, copy.digest)) is not None:
            self._bodies.put(name, body, len(body))
        return body


def _conditions(reply: Reply) -> dict[str, str]:
    """A date counts in seconds, so it vouches only for a file that was older than that when it was sent."""
    if (tag := reply.headers.get("etag", "")) and tag.isascii():
        return {"if-none-match": tag}
    modified = reply.headers.get("last-modified", "")
    is_settled = modified and modified.isascii() and modified != reply.headers.get("date", modified)
    return {"if-modified-since": modified} if is_settled else {}


def _name_of(address: Address, copy: Copy) -> str:
    return f"piece {address.origin} {copy.size_bytes} {copy.digest}"
