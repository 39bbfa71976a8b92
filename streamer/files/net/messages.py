"""What is asked of a server, and what it answered."""

from collections.abc import Callable, Mapping
from typing import IO

from msgspec import Struct

from streamer.errors import NetworkError, StreamerError, passing
from streamer.files.net.addresses import Address

START_BYTES = 8192


class Request(Struct, frozen=True):
    address: Address
    span: tuple[int, int] | None = None
    """The start and end of the bytes that are wanted."""
    conditions: Mapping[str, str] = {}
    wants_whole: Callable[[bytes], bool] | None = None
    """For a file that need not fit in memory. If all of it comes, this sees its start and says whether to go on."""
    has_fallback: bool = False
    """The caller has a cached copy, so one time-out is enough."""


class Reply(Struct, frozen=True):
    address: Address
    """After redirects."""
    status: int
    """200, 206, 304, 404 or 416. All others are errors."""
    headers: Mapping[str, str]
    body: bytes = b""
    """With `wants_whole` and a status of 200, only the start."""
    whole: IO[bytes] | None = None
    """A temporary file."""


def is_web_page(reply: Reply) -> bool:
    start = reply.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    says_so = reply.headers.get("content-type", "").startswith("text/html") and start.startswith(b"<")
    return says_so or start.startswith((b"<!doctype html", b"<html"))


def web_page_error(address: Address) -> StreamerError:
    return passing(NetworkError(f"{address}: the server sent an HTML page instead of the file"))
