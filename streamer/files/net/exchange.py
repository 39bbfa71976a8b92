"""One request and its reply, on trio: redirects, statuses, and a body that is what was asked for."""

import email.utils
import re
import ssl
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import ExitStack, aclosing, suppress

import httpx2
import socksio
import trio
from msgspec.structs import replace

from streamer.errors import LimitError, NetworkError, StreamerError, os_errors, passing
from streamer.files.net import codings, messages
from streamer.files.net.addresses import Address
from streamer.files.net.messages import START_BYTES, Reply, Request, Silence, Unreachable
from streamer.files.net.origins import Origins
from streamer.files.net.routes import Routes
from streamer.model import limits
from streamer.model.channels import check_bytes

_SLOWEST_BYTES_PER_S = 500
_REDIRECTS = 10
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)


class Exchange:
    """Used once."""

    def __init__(self, request: Request, routes: Routes, origins: Origins) -> None:
        self._request = request
        self._name = request.address
        self._routes = routes
        self._origins = origins
        self._patience = trio.CancelScope()
        self._wait_s = origins.wait_s(request)
        self._waited_s = 0.0
        self._via = ""

    async def run(self) -> Reply:
        name = self._name
        try:
            with self._patience:
                reply = await self._follow()
                self._origins.answered(self._request, self._waited_s)
                return reply
        except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError):
            raise NetworkError(f"{name}: that is not a valid web address") from None
        except (httpx2.RemoteProtocolError, socksio.SOCKSError):  # Its text may quote the reply, and so the request.
            raise passing(
                NetworkError(f"{name}: the connection{self._via} was cut, or the reply was not HTTP")
            ) from None
        except (httpx2.HTTPError, ssl.SSLError) as error:
            failure = f"{name}: the connection{self._via} failed: {_root_cause(error)}"
            kind = Unreachable if isinstance(error, httpx2.ConnectError | httpx2.ProxyError) else NetworkError
            raise passing(kind(failure)) from None
        raise Silence(f"{name}: timed out{self._via}: the server was silent for {self._wait_s:g} s, or nearly so")

    async def _follow(self) -> Reply:
        address = self._name
        for _hop in range(_REDIRECTS):
            async with aclosing(await self._ask(address)) as response, aclosing(self._raw(response)) as raw:
                # A 203 is a 200 that has been through a proxy.
                reply = Reply(address, 200 if response.status_code == 203 else response.status_code, response.headers)
                if reply.status == 206:
                    return await _part(self._request, reply, raw)
                if reply.status == 200:
                    async with aclosing(_decoded(response, raw, self._name)) as pieces:
                        return await _all(self._request, reply, pieces)
                if _length(reply) <= START_BYTES:
                    async for _ in raw:  # Reading a short body keeps the connection.
                        if response.num_bytes_downloaded > START_BYTES:
                            break
            if not response.has_redirect_location:
                return self._without_body(reply)
            address = address.redirected(response.headers["location"])
        raise NetworkError(f"{self._name}: it redirects over {_REDIRECTS} times")

    async def _ask(self, address: Address) -> httpx2.Response:
        span, validator = self._request.span, self._request.validator
        headers = {"user-agent": "world-streamer", "accept": "*/*", **dict(address.headers)}
        headers["accept-encoding"] = "identity" if span else codings.ACCEPTED
        if span:
            headers["range"] = f"bytes={span[0]}-{span[1] - 1}"
        if validator and validator.fingerprint == address.fingerprint():
            headers[validator.header] = validator.value
        route = self._routes.to(address)
        self._via, begun = route.via, trio.current_time()
        self._patience.deadline = begun + self._wait_s
        response = await route.transport.handle_async_request(
            httpx2.Request("GET", address.with_secrets(), headers=headers)
        )
        self._waited_s = max(self._waited_s, trio.current_time() - begun)
        return response

    async def _raw(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        """A body may take any time, as long as it neither stops nor trickles."""
        timeout_s = self._wait_s = self._origins.timeout_s
        self._patience.relative_deadline = timeout_s
        earned = trio.current_time() + 3 * timeout_s
        async with aclosing(response.aiter_raw()) as stream:
            async for piece in stream:
                yield piece
                now = trio.current_time()
                earned = min(earned + len(piece) / _SLOWEST_BYTES_PER_S, now + 3 * timeout_s)
                self._patience.deadline = min(earned, now + timeout_s)

    def _without_body(self, reply: Reply) -> Reply:
        if reply.status in (304, 404, 410, 416):
            return replace(reply, status=404) if reply.status == 410 else reply
        if reply.status == 403:
            raise messages.forbidden_error(self._name)
        phrase = httpx2.codes.get_reason_phrase(reply.status)
        error: StreamerError = NetworkError(f"{self._name}: the server answered {reply.status} {phrase}{self._via}")
        if reply.status < 500 and reply.status not in (408, 425, 429):
            raise error
        if wait_s := _retry_after_s(reply.headers):
            self._origins.asked_to_wait(self._request, wait_s)
        raise passing(error)


async def _decoded(response: httpx2.Response, raw: AsyncIterator[bytes], name: Address) -> AsyncGenerator[bytes, None]:
    decoder, size_bytes = codings.Decoder(response.headers, name), 0
    async for encoded in raw:
        for piece in decoder.decode(encoded):
            size_bytes += len(piece)
            if size_bytes > max(limits.ZIP_BOMB_BYTES, limits.ZIP_BOMB_RATIO * response.num_bytes_downloaded):
                raise LimitError(f"{name} expands over {limits.ZIP_BOMB_RATIO} times, like a zip bomb")
            yield piece
    decoder.finish()


async def _part(request: Request, reply: Reply, pieces: AsyncIterator[bytes]) -> Reply:
    if request.span and codings.applied(reply.headers):
        # Hosts disagree on whether that is a slice of the gzip or the gzip of a slice. Treat it as having no ranges.
        return replace(reply, status=200)
    stated = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
    if not (request.span and stated and int(stated[1]) <= request.span[0] <= int(stated[2])):
        raise passing(NetworkError(f"{request.address}: the server sent another range than the one asked for"))
    start, (first, end) = int(stated[1]), request.span
    body, length = bytearray(), min(int(stated[2]) + 1, end) - start
    check_bytes(f"{request.address}: the reply", length, limits.DOWNLOAD_BYTES)
    async for piece in pieces:
        body += piece
        if len(body) > length:
            break
    if len(body) < length:
        raise passing(NetworkError(f"{request.address}: the connection was cut"))
    return replace(reply, body=bytes(body[first - start : length]))


async def _all(request: Request, reply: Reply, pieces: AsyncIterator[bytes]) -> Reply:
    name, body = str(request.address), bytearray()
    if not request.wants_whole:
        check_bytes(name, _length(reply), request.limit_bytes)
    async for piece in pieces:
        body += piece
        check_bytes(name, len(body), request.limit_bytes)
        if request.wants_whole and len(body) >= START_BYTES:
            break
    reply = replace(reply, body=bytes(body))
    if not (request.wants_whole and request.wants_whole(reply)):
        return reply
    check_bytes(name, _length(reply), limits.WHOLE_PACK_BYTES)
    with ExitStack() as on_error, os_errors(f"a temporary file for {name}"):
        whole = on_error.enter_context(tempfile.TemporaryFile())
        whole.write(body)
        async for piece in pieces:
            whole.write(piece)
            check_bytes(name, whole.tell(), limits.WHOLE_PACK_BYTES)
        whole.flush()
        on_error.pop_all()
    return replace(reply, whole=whole)


def _length(reply: Reply) -> int:
    return messages.number(reply.headers.get("content-length", "")) or 0


def _retry_after_s(headers: Mapping[str, str]) -> float:
    """It is a number of seconds, or a date by the server's clock."""
    if (seconds := messages.number(stated := headers.get("retry-after", ""))) is not None:
        return seconds
    then = _time_of(stated)
    return 0 if then is None else then - (_time_of(headers.get("date", "")) or time.time())


def _time_of(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := email.utils.parsedate_tz(date):
            return email.utils.mktime_tz(parts)
    return None


def _root_cause(error: BaseException) -> str:
    while True:
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
        if inner is None or isinstance(error, ssl.SSLError):
            return str(error) or type(error).__name__
        error = inner
