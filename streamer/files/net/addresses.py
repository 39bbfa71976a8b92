"""URLs, and the secrets that come with them. Only `str(address)` may go into a message."""

import base64
import hashlib
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit, urlunsplit

from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError, NetworkError

_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]+://")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
# Each way of signing a URL: the parameters that show it, and all those that change while the file stays the same.
# A lone `token` or `sig` is not here, because on some other server it picks the file.
_SIGNINGS = [
    (frozenset(marks.split()), frozenset(f"{marks} {others}".split()))
    for marks, others in {
        "X-Amz-Signature": "X-Amz-Algorithm X-Amz-Credential X-Amz-Date X-Amz-Expires X-Amz-SignedHeaders "
        "X-Amz-Security-Token",
        "X-Goog-Signature": "X-Goog-Algorithm X-Goog-Credential X-Goog-Date X-Goog-Expires X-Goog-SignedHeaders",
        "Signature Expires": "AWSAccessKeyId x-amz-security-token GoogleAccessId KeyName",
        "Signature Key-Pair-Id": "Expires Policy Hash-Algorithm",  # CloudFront.
        "sig sv": "se st sp spr sr si sip ss srt skoid sktid skt ske sks skv",  # Azure.
    }.items()
]


class Address(Struct, frozen=True):
    origin: str
    path: str
    query: str
    headers: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return self.origin + self.path

    def with_secrets(self) -> str:
        return f"{self}?{self.query}" if self.query else str(self)

    def identity(self) -> str:
        """The whole URL, but the same for each signing of it."""
        parts = [(part.partition("=")[0], part) for part in self.query.split("&")]
        names = {name for name, _ in parts}
        signing = {name for marks, changing in _SIGNINGS if marks <= names for name in changing}
        return f"{self}?" + "&".join(part for name, part in parts if name not in signing)

    def fingerprint(self) -> bytes:
        """The identity, in a form that may be written down."""
        return hashlib.sha256(self.identity().encode(errors="replace")).digest()

    def below(self, path: str) -> "Address":
        return replace(self, path=f"{self.path.rstrip('/')}/{quote(path)}")

    def redirected(self, location: str) -> "Address":
        """The headers go along only to the same server, or from its plain port to its secure one."""
        try:
            target = parse(urljoin(self.with_secrets(), location))
        except ValueError:
            raise NetworkError(f"{self}: it redirects to something that is not a web address") from None
        if self.origin.startswith("https:") and not target.origin.startswith("https:"):
            raise NetworkError(f"{self}: it redirects to {target.origin}, which is not encrypted")
        is_same = target.origin in (self.origin, self.origin.replace("http:", "https:", 1))
        return replace(target, headers=self.headers) if is_same else target


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def parse(url: str, headers: Mapping[str, str] | None = None) -> Address:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise InvalidInputError("a URL needs http:// or https://, a host, and a port from 1 to 65535 if any") from None
    sent = _checked(headers or {})
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        sent.setdefault("authorization", f"Basic {base64.b64encode(login).decode()}")
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return Address(urlunsplit((parts.scheme, host, "", "", "")), parts.path or "/", parts.query, tuple(sent.items()))


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise InvalidInputError(f"headers must be a dict, not a {type(headers).__name__}")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise InvalidInputError("headers: a name must be one word, such as Authorization")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise InvalidInputError(f"headers: the value of {name} must be one line of ASCII text")
    return {name.lower(): value.strip() for name, value in headers.items()}
