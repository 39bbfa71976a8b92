"""What is asked of a server, what it answered, and the ways in which it did not."""

from collections.abc import Callable, Mapping
from typing import IO

from msgspec import Struct

from streamer.errors import NetworkError, StreamerError, passing
from streamer.files.net.addresses import Address
from streamer.model import limits

START_BYTES = 8192


class Forbidden(NetworkError):
    """A 403, which is also how S3 and CloudFront say that there is no such file."""


class Unreachable(NetworkError):
    _passing = True


class Silence(Unreachable):
    """The time-out has passed."""


class Validator(Struct, frozen=True):
    """The header that asks whether a copy is current. It means nothing at any other URL, such as a new redirect's."""

    fingerprint: bytes
    """Of the address that the copy came from."""
    header: str
    value: str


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


class Request(Struct, frozen=True):
    address: Address
    span: tuple[int, int] | None = None
    """The start and end of the bytes that are wanted."""
    validator: Validator | None = None
    wants_whole: Callable[[Reply], bool] | None = None
    """For a file that need not fit in memory. If all of it comes, this sees its start and says whether to go on."""
    has_fallback: bool = False
    """The caller has a cached copy, so it would rather not wait long."""
    limit_bytes: int = limits.DOWNLOAD_BYTES


def tokens(headers: Mapping[str, str], name: str) -> list[str]:
    """The members of a header that is a list."""
    return [token for each in headers.get(name, "").lower().split(",") if (token := each.strip())]


def number(text: str) -> int | None:
    return int(text[:20]) if text.isascii() and text.isdigit() else None


def is_web_page(reply: Reply) -> bool:
    start = reply.body[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    says_so = reply.headers.get("content-type", "").lower().startswith("text/html") and start.startswith(b"<")
    return says_so or start.startswith((b"<!doctype html", b"<html"))


def web_page_error(address: Address) -> StreamerError:
    return passing(NetworkError(f"{address}: the server sent an HTML page instead of the file"))


def forbidden_error(address: Address) -> Forbidden:
    return Forbidden(f"{address}: the server answered 403 Forbidden: it has no such file, or refuses these credentials")
