"""A pack behind a URL, as the pieces that its index names.

The header is fetched once, and it fixes the build: every other piece is reached from it by a chain of digests. So no
ETag has to be trusted, two builds can never mix, and the cache can keep each piece under its digest, where the next
build finds whatever it did not change.
"""

import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from msgspec.structs import replace

from streamer.errors import CorruptDataError, NetworkError, StreamerError, is_passing
from streamer.files.net import messages
from streamer.files.net.addresses import Address
from streamer.files.net.keeping import not_kept
from streamer.files.net.messages import START_BYTES, Forbidden, Reply, Request
from streamer.files.net.web import Web
from streamer.files.packs.reader import PackReader
from streamer.files.storage import blobs, calls, disk
from streamer.formats import frames, pack
from streamer.formats.pack import Extent
from streamer.model import limits

ZIP_START = b"PK\3\4"

_GAP_BYTES, _WIDEST_GAP_BYTES = 8 * 2**10, 64 * 2**10
_FEW_REQUESTS = 6
_REQUEST_BYTES = limits.MIB
_HELD_BYTES, _HELD_REPLIES = 8 * limits.MIB, 64
_WHOLE_INDEX_BYTES = limits.MIB
_INDEX_BYTES_PER_ROOT_BYTE = 360  # A branch of 40 bytes names a leaf of up to 128 entries.
_SMALL_PACK_BYTES = limits.MIB
_STRAY_REPLIES = 3  # A CDN's edge may ignore ranges until it has the file.

_log = logging.getLogger("streamer")

_Span: TypeAlias = tuple[int, int]


class NotAPack(Exception):
    def __init__(self, start: bytes, status: int | None) -> None:
        """With no status, it is what the URL was when its server could last be reached."""
        self.start, self.status = start, status


def open_pack(web: Web, address: Address, key: bytes | None) -> "tuple[PackReader, RemotePack]":
    """Two round trips, or one if the cache has this build's index."""
    remote = RemotePack(web, address)
    try:
        reader = PackReader(remote, key, remote)
        root, leaves = reader.snapshot().header.root, reader.snapshot().leaves
        if sum(leaf.size_bytes for leaf in leaves) <= _WHOLE_INDEX_BYTES:
            remote.prefetch(leaves)
    except BaseException:
        remote.close()
        raise
    remote.remember([root, *leaves] if leaves else [])
    return reader, remote


class RemotePack:
    """Safe across threads. As a `Blob` it is only the header."""

    def __init__(self, web: Web, address: Address) -> None:
        self.name = str(address)
        self.cache = web.cache
        self._web = web
        self._address = address
        self._direct = address
        """Where it last redirected to."""
        self._has_ranges = False
        self._ignored = 0
        """How many times in a row the server has ignored ranges."""
        self._kept: set[Extent] = set()
        self._lock, self._whole_lock = threading.Lock(), threading.Lock()
        self._replies: deque[tuple[int, bytes]] = deque(maxlen=_HELD_REPLIES)
        self._coming: dict[threading.Event, list[_Span]] = {}
        self._whole: disk.File | None = None
        """All of the file, from a server that does not serve ranges."""
        self._is_whole_fresh = False
        self._header = web.pinned.get(address.identity()) or self._greet()
        self._whole = self._whole or self.cache.open(self._whole_name())
        self._fetch_index()

    def size_bytes(self) -> int:
        return len(self._header)

    def read(self, offset: int, length: int) -> bytes:
        return self._header[offset : offset + length]

    def close(self) -> None:
        self._web.keeper.remove(self)
        self._replies.clear()
        if self._whole is not None:
            self._whole.close()

    def remember(self, index: Iterable[Extent]) -> None:
        """This is the build to play when the server cannot be reached."""
        self._web.builds[self._address.identity()] = self._header
        self.cache.write_record(self._record_name(), self._header)
        self._kept.update(index)
        self._web.keeper.add(self)

    def piece(self, extent: Extent, what: str) -> bytes:
        for _ in range(3):  # Whoever we waited for may have been called off.
            if (data := self._at_hand(extent)) is not None:
                return data
            self._download([extent], when_idle=False)
        if (data := self._at_hand(extent)) is None:
            with self._whole_lock:
                self._take_whole((0, pack.DATA_START))  # Which also tells another build from damage.
        if (data := data or self._at_hand(extent)) is not None:
            return data
        raise CorruptDataError(f"{what} is damaged on the server: it fails its checksum")

    def prefetch(self, extents: Iterable[Extent]) -> None:
        """Reading each piece will tell what went wrong with it."""
        with suppress(StreamerError):
            self._download([each for each in extents if not self._is_at_hand(each)], when_idle=False)

    def keep(self, extents: Sequence[Extent]) -> None:
        """Bring pieces into the cache, in the line's idle time."""
        self._keep(extents)
        self._kept.update(extents)
        self._web.keeper.check()

    def kept_bytes(self) -> int:
        return sum(each.size_bytes for each in self._kept.copy())

    def keep_again(self) -> None:
        if not self.cache.write_record(self._record_name(), self._header):
            raise not_kept(self.name, self.cache)
        self._keep(list(self._kept.copy()))

    def _keep(self, extents: Sequence[Extent]) -> None:
        if not self.cache.has(self._whole_name(), self._whole.size_bytes() if self._whole else -1):
            self._download([each for each in extents if not self._is_at_hand(each)], when_idle=True)
            for extent in extents:
                if not self._is_cached(extent):
                    self._store(extent, self.piece(extent, self.name))
                    if not self._is_cached(extent):
                        raise not_kept(self.name, self.cache)

    def _greet(self) -> bytes:
        """The cache notes what the URL was: a pack's header, a zip's first bytes, or nothing for a folder."""
        last = self.cache.read_record(self._record_name())

        def wants_whole(reply: Reply) -> bool:
            """One 200 does not prove that there are no ranges. The request for the index will tell."""
            is_new = pack.is_pack(reply.body) and reply.body[: pack.DATA_START] != last
            return is_new and (_is_small(reply) or "none" in messages.tokens(reply.headers, "accept-ranges"))

        may_be_folder = last is None and not self._address.path.lower().endswith(".pak")
        try:
            reply = self._get(Request(self._address, (0, START_BYTES), None, wants_whole, last is not None))
            if last and messages.is_web_page(reply):  # A hotel's login page.
                raise messages.web_page_error(self._address)
        except NetworkError as error:
            if isinstance(error, Forbidden) and may_be_folder:  # As nginx and S3 answer for one.
                self.cache.write_record(self._record_name(), b"")
            if last is None or not is_passing(error) or calls.current().is_cancelled:
                raise
            if not pack.is_pack(last):
                raise NotAPack(last, None) from None
            _log.warning("%s; using the cached build", str(error))
            return last
        if not pack.is_pack(reply.body):
            if (is_zip := reply.body.startswith(ZIP_START)) or may_be_folder:
                self.cache.write_record(self._record_name(), ZIP_START * is_zip)
            raise NotAPack(reply.body, reply.status)
        self._header, self._direct = reply.body[: pack.DATA_START], reply.address
        self._has_ranges = reply.status == 206 or "bytes" in messages.tokens(reply.headers, "accept-ranges")
        self._ignored = int(reply.status == 200)
        self._replies.append((0, reply.body))
        self._adopt(reply)
        return self._header

    def _fetch_index(self) -> None:
        """A build ends with its leaves and then its root, so one guess usually gets them all."""
        root = pack.newest_header(self._header, self.name).root
        guess_bytes = root.size_bytes * _INDEX_BYTES_PER_ROOT_BYTE
        if 0 < guess_bytes <= _WHOLE_INDEX_BYTES and not self._is_at_hand(root):
            self._request([(max(0, root.offset - guess_bytes), root.offset + root.size_bytes)], [root], when_idle=False)

    def _at_hand(self, extent: Extent) -> bytes | None:
        data = self._in_replies(extent) or self.cache.read(self._name_of(extent), extent.size_bytes, extent.digest)
        if data is None and (whole := self._whole) is not None and extent.offset < limits.FILE_BYTES:
            if frames.digest(data := whole.read(extent.offset, extent.size_bytes)) == extent.digest:
                return data
            if not self._is_whole_fresh:  # Otherwise the damage is the server's, and a second copy would be no better.
                self._whole = None
                self.cache.discard(self._whole_name())
            return None
        return data

    def _is_at_hand(self, extent: Extent) -> bool:
        return self._whole is not None or self._is_cached(extent) or self._in_replies(extent) is not None

    def _is_cached(self, extent: Extent) -> bool:
        return self.cache.has(self._name_of(extent), extent.size_bytes)

    def _in_replies(self, extent: Extent) -> bytes | None:
        for offset, body in tuple(self._replies):
            if 0 <= (start := extent.offset - offset) <= len(body) - extent.size_bytes:
                data = body[start : start + extent.size_bytes]
                if frames.digest(data) == extent.digest:
                    self._store(extent, data)
                    return data
        return None

    def _store(self, extent: Extent, data: bytes) -> None:
        if not self._is_cached(extent):
            self.cache.write(self._name_of(extent), [data], len(data))

    def _download(self, extents: list[Extent], *, when_idle: bool) -> None:
        """What lies in a range that is already on its way, even in its gaps, is waited for instead."""
        done = threading.Event()
        with self._lock:
            bringing = {each: self._bringer_of(each) for each in extents}
            ours = sorted((each for each, other in bringing.items() if other is None), key=lambda each: each.offset)
            waves = [(wave, _merged(wave)) for wave in _waves(ours)]
            # Nothing urgent should wait for idle time.
            self._coming[done] = [] if when_idle else [span for _, spans in waves for span in spans]
        try:
            for wave, spans in waves:
                self._request(list(spans), wave, when_idle=when_idle)
        finally:
            with self._lock:
                del self._coming[done]
            done.set()
        for other in filter(None, bringing.values()):
            other.wait()

    def _bringer_of(self, extent: Extent) -> threading.Event | None:
        for done, spans in self._coming.items():
            if any(start <= extent.offset <= end - extent.size_bytes for start, end in spans):
                return done
        return None

    def _request(self, spans: list[_Span], extents: Sequence[Extent], *, when_idle: bool) -> None:
        while spans and self._whole is None:
            if self._is_out_of_patience():
                with self._whole_lock:
                    if self._is_out_of_patience():
                        self._take_whole(spans.pop())
            elif spans := self._ranges(spans, extents, when_idle=when_idle):
                _log.warning("%s: the server ignored a range; retrying", self.name)
                self._ignored += 1

    def _is_out_of_patience(self) -> bool:
        return self._ignored >= (_STRAY_REPLIES if self._has_ranges else 1)

    def _ranges(self, spans: list[_Span], extents: Sequence[Extent], *, when_idle: bool) -> list[_Span]:
        """Returns those that the server ignored."""
        ignored: list[_Span] = []
        problems: dict[_Span, Reply | StreamerError] = {}
        for address in dict.fromkeys([self._direct, self._address]):
            if earlier := problems:
                _log.warning("%s: the link that it redirected to has failed; asking for a new one", self.name)
            requests, problems = [Request(address, span, wants_whole=_never) for span in spans], {}
            for span, reply in zip(spans, self._web.send(requests, when_idle=when_idle), strict=True):
                if isinstance(reply, Reply) and reply.status == 206:
                    self._hold(span[0], reply.body)
                    found = [self._in_replies(each) for each in extents if span[0] <= each.offset < span[1]]
                    if any(found) and address == self._address:
                        self._direct = reply.address
                    elif isinstance(before := earlier.get(span), StreamerError) and is_passing(before):
                        problems[span] = before  # The new link leads to a newer build, and ours may yet come back.
                elif isinstance(reply, Reply) and reply.status == 200 and not messages.is_web_page(reply):
                    ignored.append(span)
                else:
                    problems[span] = reply
            if not (spans := list(problems)) or calls.current().is_cancelled:
                break
        for problem in problems.values():
            if isinstance(problem, StreamerError):
                raise problem
            if problem.status != 416:
                self._check_build(problem)
        return ignored

    def _hold(self, offset: int, body: bytes) -> None:
        with self._lock:
            self._has_ranges, self._ignored = True, 0
            self._replies.appendleft((offset, body))
            while sum(len(each) for _, each in self._replies) > _HELD_BYTES and len(self._replies) > 1:
                self._replies.pop()

    def _take_whole(self, span: _Span) -> None:
        """Ask for a range once more, and if all of the file comes instead, take it."""
        if self._whole is None:
            request = Request(self._address, span, wants_whole=lambda reply: reply.body.startswith(self._header))
            # A window's call gets one of its own: the window may move on, but the next needs this file too.
            call = calls.CancellableCall(is_retried=True) if calls.current().is_retried else calls.current()
            reply = call.run(self._get, request)
            if reply.status not in (206, 416) or span[0] == 0:
                self._check_build(reply)
            if reply.status == 206:
                self._hold(span[0], reply.body)
            self._adopt(reply)

    def _adopt(self, reply: Reply) -> None:
        if reply.whole is not None:
            _log.warning("%s: the server does not serve ranges, so the whole pack was downloaded", self.name)
            with reply.whole:
                self._is_whole_fresh = True
                self._whole = disk.File(self.name, os.dup(reply.whole.fileno()))
                copy = disk.File(self.name, os.dup(reply.whole.fileno()))
            self.cache.write(self._whole_name(), blobs.pieces_of(copy), copy.size_bytes())

    def _get(self, request: Request) -> Reply:
        reply = self._web.get(request)
        compresses_ranges = request.span and reply.status == 200 and not reply.body
        return self._web.get(replace(request, span=None)) if compresses_ranges else reply

    def _check_build(self, reply: Reply) -> None:
        if reply.body.startswith(self._header):
            return
        if reply.status == 404:
            error: StreamerError = NetworkError(f"{self.name}: the server answered 404: the pack is no longer there")
        elif messages.is_web_page(reply):
            error = messages.web_page_error(self._address)
        else:
            error = NetworkError(f"{self.name} was replaced by another build; open the world again to play that one")
        calls.current().failures[self._address] = error
        raise error

    def _name_of(self, extent: Extent) -> str:
        # The digest is quick rather than strong, so one site's pieces must not stand in for another's.
        return f"piece {self._address.origin} {extent.size_bytes} {extent.digest}"

    def _record_name(self) -> str:
        return f"pack {self._address.identity()}"

    def _whole_name(self) -> str:
        return f"whole {self._address.origin} {self._header.hex()}"


def _never(reply: Reply) -> bool:
    return False


def _is_small(reply: Reply) -> bool:
    return 0 < (messages.number(reply.headers.get("content-length", "")) or 0) <= _SMALL_PACK_BYTES


def _waves(extents: list[Extent]) -> Iterator[list[Extent]]:
    """As many at a time as can be held until they are read."""
    totals = itertools.accumulate(extent.size_bytes for extent in extents)
    for _, wave in itertools.groupby(zip(totals, extents, strict=True), lambda pair: pair[0] // (_HELD_BYTES // 2)):
        yield [extent for _, extent in wave]


def _merged(extents: list[Extent]) -> list[_Span]:
    """Join neighbours. When that leaves more requests than fly at once, wider gaps cost less than round trips."""
    gap_bytes = _GAP_BYTES
    while True:
        spans: list[_Span] = []
        for extent in extents:
            end = extent.offset + extent.size_bytes
            if spans and extent.offset - spans[-1][1] <= gap_bytes and end - spans[-1][0] <= _REQUEST_BYTES:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((extent.offset, end))
        if len(spans) <= _FEW_REQUESTS or (gap_bytes := 2 * gap_bytes) > _WIDEST_GAP_BYTES:
            return spans
