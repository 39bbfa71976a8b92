"""What all of one VFS's web mounts share."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from streamer.errors import NetworkError, StreamerError
from streamer.files.net.cache import Cache
from streamer.files.net.keeping import Keeper
from streamer.files.net.messages import Reply, Request
from streamer.files.storage import disk
from streamer.model import checks

if TYPE_CHECKING:
    from streamer.files.net.client import Client

DEFAULT_TIMEOUT_S = 30.0


class Web:
    """Nothing is started, or even imported, until a URL is mounted."""

    def __init__(
        self, cache: disk.Location | None, cache_limit_bytes: float, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        self._timeout_s = timeout_s
        self.builds: dict[str, bytes] = {}
        """The header of each pack that is open, by its address's identity."""
        self.pinned: dict[str, bytes] = {}
        """Builds to carry on with, whatever the server has now."""
        self._folder = None if cache is None else disk.location_of(cache).absolute()
        self._limit_bytes = int(min(checks.number(cache_limit_bytes, "cache_limit_bytes", 0, float("inf")), 2**60))
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._is_closed = False

    @cached_property
    def cache(self) -> Cache:
        import platformdirs

        return Cache(self._folder or platformdirs.user_cache_path("world-streamer", False), self._limit_bytes)

    @cached_property
    def keeper(self) -> Keeper:
        return Keeper(self.cache)

    def send(self, requests: Sequence[Request], *, when_idle: bool = False) -> list[Reply | StreamerError]:
        if not requests:
            return []
        from streamer.files.net.client import Client

        with self._lock:
            if self._is_closed:
                raise NetworkError(f"{requests[0].address}: its VFS is closed")
            client = self._client = self._client or Client(self.cache, self._timeout_s)
        return client.send(requests, when_idle=when_idle)

    def get(self, request: Request) -> Reply:
        (reply,) = self.send([request])
        if isinstance(reply, StreamerError):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            client, self._client, self._is_closed = self._client, None, True
        if client is not None:
            client.close()
            self.keeper.forget()
