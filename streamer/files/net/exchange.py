"""One request and its reply, on trio: redirects, statuses, and a body that is what was asked for."""

import email.utils
import re
import ssl
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import ExitStack, aclosing, suppress

import httpx2
import trio
from msgspec.structs import replace

from streamer.errors import LimitError, NetworkError, os_errors, passing
from streamer.files.net.addresses import Address
from streamer.files.net.messages import START_BYTES, Reply, Request
from streamer.model import limits
from streamer.model.channels import check_bytes

_SLOWEST_BYTES_PER_S = 500
_REDIRECTS = 10
_LONGEST_WAIT_S, _LONGEST_BAN_S = 10.0, 600.0
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)")


class Silence(NetworkError):
    _passing = True


class Exchanges:
    def __init__(self, client: httpx2.AsyncClient, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._client = client
        self._not_before: dict[str, float] = {}

    async def respect_retry_after(self, address: Address) -> None:
        wait_s = self._not_before.get(address.origin, 0) - time.monotonic()
        if wait_s > _LONGEST_WAIT_S:
            raise passing(NetworkError(f"{address}: the server asked not to be called for another {wait_s:.0f} s"))
        await trio.sleep(max(wait_s, 0))

    async def send(self, request: Request) -> Reply:
        name = request.address
        try:
            with trio.fail_after(3 * self._timeout_s) as patience:
                return await self._follow(request, patience)
        except (httpx2.TimeoutException, trio.TooSlowError):
            raise Silence(f"{name}: timed out: the server was silent for {self._timeout_s:g} s, or nearly so") from None
        except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError):
            raise NetworkError(f"{name}: that is not a valid web address") from None
        except httpx2.RemoteProtocolError:  # Its text may quote the reply, and that may quote the request.
            raise passing(NetworkError(f"{name}: the connection was cut, or the reply was not HTTP")) from None
        except (httpx2.HTTPError, ssl.SSLError) as error:
            raise passing(NetworkError(f"{name}: the connection failed: {_root_cause(error)}")) from None

    async def _follow(self, request: Request, patience: trio.CancelScope) -> Reply:
        address = request.address
        for _hop in range(_REDIRECTS):
            headers = {**dict(address.headers), **request.conditions}
            headers["accept-encoding"] = "identity" if request.span else "gzip"
            if request.span:
                headers["range"] = f"bytes={request.span[0]}-{request.span[1] - 1}"
            asked = httpx2.Request("GET", address.with_secrets(), headers={"user-agent": "world-streamer", **headers})
            asked.extensions["timeout"] = httpx2.Timeout(self._timeout_s).as_dict()
            async with aclosing(await self._client.send(asked, stream=True)) as response:
                reply = Reply(address, response.status_code, response.headers)
                if reply.status in (200, 206):
                    async with aclosing(_pieces(response, request.address, patience, self._timeout_s)) as pieces:
                        return await (_part if reply.status == 206 else _all)(request, reply, pieces)
                if _number(response.headers.get("content-length", "0")) <= START_BYTES:
                    async with aclosing(_pieces(response, request.address, patience, self._timeout_s)) as pieces:
                        async for _ in pieces:  # Reading a short body keeps the connection.
                            if response.num_bytes_downloaded > START_BYTES:
                                break
            if not response.has_redirect_location:
                return self._without_body(request.address, reply)
            address = address.redirected(response.headers["location"])
        raise NetworkError(f"{request.address}: it redirects over {_REDIRECTS} times")

    def _without_body(self, name: Address, reply: Reply) -> Reply:
        if reply.status in (304, 404, 410, 416):
            return replace(reply, status=404) if reply.status == 410 else reply
        error = NetworkError(
            f"{name}: the server answered {reply.status} {httpx2.codes.get_reason_phrase(reply.status)}"
        )
        if reply.status < 500 and reply.status not in (408, 425, 429):
            raise error
        if wait_s := _seconds(reply.headers.get("retry-after", "")):
            self._not_before[name.origin] = time.monotonic() + min(wait_s, _LONGEST_BAN_S)
        raise passing(error)


async def _pieces(
    response: httpx2.Response, name: Address, patience: trio.CancelScope, timeout_s: float
) -> AsyncGenerator[bytes, None]:
    size_bytes = 0
    stream = response.aiter_bytes() if response.status_code == 200 else response.aiter_raw()
    async with aclosing(stream):
        async for piece in stream:
            size_bytes += len(piece)
            if size_bytes > max(limits.ZIP_BOMB_BYTES, limits.ZIP_BOMB_RATIO * response.num_bytes_downloaded):
                raise LimitError(f"{name} expands over {limits.ZIP_BOMB_RATIO} times, like a zip bomb")
            earned = patience.deadline + len(piece) / _SLOWEST_BYTES_PER_S
            patience.deadline = min(earned, trio.current_time() + 3 * timeout_s)
            yield piece


async def _part(request: Request, reply: Reply, pieces: AsyncIterator[bytes]) -> Reply:
    if request.span and _is_encoded(reply.headers):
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
    limit_bytes = limits.WHOLE_PACK_BYTES if request.wants_whole else limits.DOWNLOAD_BYTES
    check_bytes(name, _number(reply.headers.get("content-length", "")), limit_bytes)
    async for piece in pieces:
        body += piece
        check_bytes(name, len(body), limit_bytes)
        if request.wants_whole and len(body) >= START_BYTES:
            break
    reply = replace(reply, body=bytes(body))
    if not (request.wants_whole and request.wants_whole(reply.body)):
        return reply
    with ExitStack() as on_error, os_errors(f"a temporary file for {name}"):
        whole = on_error.enter_context(tempfile.TemporaryFile())
        whole.write(body)
        async for piece in pieces:
            whole.write(piece)
            check_bytes(name, whole.tell(), limit_bytes)
        whole.flush()
        on_error.pop_all()
    return replace(reply, whole=whole)


def _is_encoded(headers: Mapping[str, str]) -> bool:
    return headers.get("content-encoding", "identity").lower() != "identity"


def _number(text: str) -> int:
    return int(text[:20]) if text.isascii() and text.isdigit() else 0


def _seconds(retry_after: str) -> float:
    """It is a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        return _number(retry_after) or email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _root_cause(error: BaseException) -> str:
    while True:
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
        if inner is None or isinstance(error, ssl.SSLError):
            return str(error) or type(error).__name__
        error = inner
