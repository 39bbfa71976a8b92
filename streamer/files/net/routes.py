"""How each server is reached: directly, or through the proxy that the environment or the system names.

A setting is looked at only when a request needs it, so one that is broken stops no other request.
"""

import ipaddress
import ssl
import urllib.request
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

import httpx2
from msgspec import Struct

from streamer.errors import NetworkError
from streamer.files.net.addresses import Address


class Route(Struct, frozen=True):
    transport: httpx2.AsyncHTTPTransport
    via: str
    """For messages: nothing, or the words that name the proxy."""


class Routes:
    """For the network's thread."""

    def __init__(self, connections: int) -> None:
        self._limits = httpx2.Limits(max_keepalive_connections=connections, keepalive_expiry=30)
        self._by_origin: dict[str, Route] = {}

    def to(self, address: Address) -> Route:
        if address.origin not in self._by_origin:
            proxy = _proxy_for(address)
            # With no TLS, there is no call to load the certificates.
            trust = self._trust if address.origin.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            transport = httpx2.AsyncHTTPTransport(verify=trust, limits=self._limits, proxy=proxy)
            via = f" through the proxy {proxy.url.netloc.decode()}" if proxy else ""
            self._by_origin[address.origin] = Route(transport, via)
        return self._by_origin[address.origin]

    async def aclose(self) -> None:
        for route in self._by_origin.values():
            await route.transport.aclose()

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        try:
            return httpx2.create_ssl_context()
        except OSError as error:
            raise NetworkError(f"no certificates can be loaded; check SSL_CERT_FILE ({error.strerror})") from None


def _proxy_for(address: Address) -> httpx2.Proxy | None:
    target, settings = urlsplit(address.origin), urllib.request.getproxies()
    name = target.scheme if target.scheme in settings else "all"
    host, port = target.hostname or "", target.port or (443 if target.scheme == "https" else 80)
    exempt = settings.get("no", "").lower().replace(",", " ").split()
    # `proxy_bypass` knows the exceptions of Windows and macOS, but only the plainest forms of NO_PROXY.
    if name not in settings or any(_covers(each, host, port) for each in exempt) or urllib.request.proxy_bypass(host):
        return None
    scheme, _, place = settings[name].strip().rpartition("://")
    try:
        # GNOME writes socks://, which browsers take for version 5.
        return httpx2.Proxy(f"{'socks5' if scheme == 'socks' else scheme or 'http'}://{place}")
    except (ValueError, httpx2.InvalidURL):  # Its text would show the proxy's password.
        raise NetworkError(
            f"{address}: the proxy in {name.upper()}_PROXY is not an http://, https:// or socks5:// address; "
            f"correct it, or add {host} to NO_PROXY"
        ) from None


def _covers(exemption: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a host with all below it and perhaps a port."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption, strict=False)
    with suppress(ValueError):
        entry = urlsplit("//" + exemption.rpartition("://")[2].lstrip("*."))
        return exemption == "*" or (f".{host}".endswith(f".{entry.hostname}") and entry.port in (None, port))
    return False
