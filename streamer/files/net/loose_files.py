"""Whole files behind URLs. A cached copy is used when the server says it is current, or cannot be reached."""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import NetworkError, StreamerError, is_passing
from streamer.files.net import messages
from streamer.files.net.addresses import Address
from streamer.files.net.keeping import not_kept
from streamer.files.net.messages import Forbidden, Reply, Request, Validator
from streamer.files.net.web import Web
from streamer.files.storage import calls
from streamer.files.storage.recent import Recent
from streamer.formats import frames
from streamer.model import limits

_ABSENT_S = 10.0
_HELD_BYTES = 8 * limits.MIB
_PAGE_ENDINGS = (".html", ".htm", ".xhtml")

_log = logging.getLogger("streamer")


class Copy(Struct, frozen=True):
    """What the server last said of a file. A size of -1 means that there was none."""

    size_bytes: int = -1
    digest: int = 0
    validator: Validator | None = None
    is_forbidden: bool = False
    asked_with: bytes = b""
    """A hash of the mount's headers."""
    varies: bool = False
    """The server said that other headers may get another file."""

    @property
    def exists(self) -> bool:
        return self.size_bytes >= 0


class LooseFiles:
    """Safe across threads. Each file is asked about once."""

    def __init__(self, web: Web, name: str) -> None:
        self.name = name
        self._web = web
        self._cache = web.cache
        self._known: dict[Address, Copy] = {}
        self._absent_until: dict[Address, float] = {}
        self._bodies = Recent(_HELD_BYTES)
        web.keeper.add(self)

    def find(self, address: Address, limit_bytes: int = limits.DOWNLOAD_BYTES) -> Copy:
        while True:
            for error in self.refresh([address], limit_bytes=limit_bytes):
                raise error
            if (copy := self._known.get(address)) is not None:
                return copy

    def is_forbidden(self, address: Address) -> bool:
        """As far as is known already."""
        return self._known.get(address, Copy()).is_forbidden

    def read(self, address: Address) -> bytes | None:
        for _ in range(3):
            if not (copy := self.find(address)).exists:
                return None
            if (body := self._body(address, copy)) is not None:
                return body
            self._known.pop(address, None)
        raise NetworkError(f"{address}: it was downloaded, but could not be kept in memory or in the cache")

    def keep(self, address: Address) -> None:
        """Bring a file into the cache, in the line's idle time."""
        for _ in range(2):
            for error in self.refresh([address], when_idle=True):
                raise error
            if self._store(address, self.find(address)):
                return
            self._known.pop(address, None)
        raise not_kept(address, self._cache)

    def kept_bytes(self) -> int:
        return sum(size for size, _ in {(each.size_bytes, each.digest) for each in self._known.copy().values()})

    def keep_again(self) -> None:
        for address, copy in self._known.copy().items():
            if not self._store(address, copy):
                try:
                    self.keep(address)
                finally:
                    self._known.setdefault(address, copy)  # Or a second attempt would not know to bring it.

    def refresh(
        self, addresses: Sequence[Address], *, when_idle: bool = False, limit_bytes: int = limits.DOWNLOAD_BYTES
    ) -> list[StreamerError]:
        """Download what is not known yet, all at once."""
        now, errors, limit_bytes = time.monotonic(), [], min(limit_bytes, limits.DOWNLOAD_BYTES)
        unknown = [each for each in addresses if each not in self._known or self._absent_until.get(each, now) < now]
        copies = list(map(self._cached, unknown))
        requests = [
            Request(address, None, copy.validator if copy else None, None, copy is not None, limit_bytes)
            for address, copy in zip(unknown, copies, strict=True)
        ]
        for request, copy, reply in zip(requests, copies, self._web.send(requests, when_idle=when_idle), strict=True):
            try:
                copy = self._newest(request, copy, reply)
            except StreamerError as error:
                errors.append(calls.current().failures.setdefault(request.address, error))
                continue
            self._absent_until[request.address] = float("inf") if copy.exists else time.monotonic() + _ABSENT_S
            self._known[request.address] = copy
        return errors

    def _cached(self, address: Address) -> Copy | None:
        copy = self._recorded(address)
        if copy is None or (copy.exists and self._body(address, copy) is None):
            return None
        if copy.asked_with == _headers_hash(address):
            return copy
        # A renewed token should cost no download. But two players' files may well have one date.
        is_tag = copy.validator is not None and copy.validator.header == "if-none-match"
        return None if copy.varies else copy if is_tag else replace(copy, validator=None)

    def _recorded(self, address: Address) -> Copy | None:
        with suppress(StreamerError):
            return frames.unpack(self._cache.read_record(_record_of(address)) or b"", Copy, "")
        return None

    def _newest(self, request: Request, cached: Copy | None, reply: Reply | StreamerError) -> Copy:
        address = request.address
        if isinstance(reply, Forbidden):
            _log.warning("%s: the server answered 403, which is taken to mean that it has no such file", address)
            self._store(address, copy := Copy(is_forbidden=True))
            return copy
        is_page = isinstance(reply, Reply) and messages.is_web_page(reply)
        if is_page and not address.path.lower().endswith(_PAGE_ENDINGS):
            reply = messages.web_page_error(address)
        if isinstance(reply, StreamerError):
            if cached is None or not is_passing(reply) or calls.current().is_cancelled:
                raise reply
            _log.warning("%s; using its cached answer", str(reply))
            return cached
        if reply.status == 304 and cached is not None and request.validator is not None:
            if _confirms(reply, request.validator):
                return cached
            return self._newest(plain := replace(request, validator=None), cached, self._web.send([plain])[0])
        if reply.status not in (200, 404):
            raise NetworkError(f"{address}: the server answered {reply.status}, which was not asked for")
        copy = _copy_of(address, reply)
        if copy.exists:
            self._bodies.put(_name_of(address, copy), reply.body, len(reply.body))
        if "no-store" in messages.tokens(reply.headers, "cache-control") and copy.exists:
            self._cache.discard(_record_of(address))
        else:
            if copy.exists:
                self._cache.write(_name_of(address, copy), [reply.body], len(reply.body))
            self._store(address, copy)
        return copy

    def _store(self, address: Address, copy: Copy) -> bool:
        """Returns whether the cache now has it."""
        if copy.exists and not self._cache.has(name := _name_of(address, copy), copy.size_bytes):
            if (body := self._bodies.get(name)) is not None:
                self._cache.write(name, [body], len(body))
            if not self._cache.has(name, copy.size_bytes):
                return False
        # A 403 may only mean that a signature has run out, which is no reason to lose the copy.
        if copy.is_forbidden and (self._recorded(address) or copy).exists:
            return True
        return self._cache.write_record(_record_of(address), msgspec.msgpack.encode(copy))

    def _body(self, address: Address, copy: Copy) -> bytes | None:
        body: bytes | None = self._bodies.get(name := _name_of(address, copy))
        if body is None and (body := self._cache.read(name, copy.size_bytes, copy.digest)) is not None:
            self._bodies.put(name, body, len(body))
        return body


def _copy_of(address: Address, reply: Reply) -> Copy:
    varies_by = set(messages.tokens(reply.headers, "vary")) - {"accept-encoding", "origin"}
    copy = Copy(asked_with=_headers_hash(address), varies=bool(varies_by))
    if reply.status == 404:
        return copy
    validator = None if "*" in varies_by else _validator_of(reply)
    return replace(copy, size_bytes=len(reply.body), digest=frames.digest(reply.body), validator=validator)


def _validator_of(reply: Reply) -> Validator | None:
    """A date counts in seconds, so it vouches only for a file that was older than that when it was sent."""
    if (tag := reply.headers.get("etag", "")) and tag.isascii():
        return Validator(reply.address.fingerprint(), "if-none-match", tag)
    modified = reply.headers.get("last-modified", "")
    is_settled = modified and modified.isascii() and modified != reply.headers.get("date", modified)
    return Validator(reply.address.fingerprint(), "if-modified-since", modified) if is_settled else None


def _confirms(reply: Reply, validator: Validator) -> bool:
    """A 304 also comes for a file that was rolled back to an older one. Only the date that it states tells."""
    stated = reply.headers.get("etag" if validator.header == "if-none-match" else "last-modified", validator.value)
    is_same = stated.removeprefix("W/") == validator.value.removeprefix("W/")
    return is_same and reply.address.fingerprint() == validator.fingerprint


def _headers_hash(address: Address) -> bytes:
    return hashlib.sha256(repr(sorted(address.headers)).encode()).digest()


def _record_of(address: Address) -> str:
    return f"file {address.identity()}"


def _name_of(address: Address, copy: Copy) -> str:
    return f"piece {address.origin} {copy.size_bytes} {copy.digest}"
