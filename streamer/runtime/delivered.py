"""What the game has been given. `is_loaded`, `sample` and `ready` answer from here, so they tell the truth."""

from typing import Any

import msgspec

from streamer.core.messages import Failure, Held
from streamer.errors import LimitError
from streamer.model.chunks import Chunk
from streamer.model.events import AssetLoaded, ChunkLoaded, LoadFailed, NodeLoaded
from streamer.model.keys import AssetKey, ChunkKey
from streamer.runtime.causes import Causes
from streamer.runtime.contents import Contents
from streamer.sources.requests import ChunkData

_NODE_BYTES = 1024


class Delivered:
    """For the game's thread."""

    def __init__(self, contents: Contents, causes: Causes) -> None:
        self.events: dict[int, Any] = {}
        """By ticket: each Loaded that has had no Unloaded, and each `LoadFailed` that stands."""
        self.tickets: dict[Any, int] = {}
        """By key, of what is loaded."""
        self.echoes: dict[tuple[Any, type], LoadFailed] = {}
        """Failures that a lost core reported. Its replacement will find them again."""
        self._contents = contents
        self._causes = causes
        self._revisions: dict[str, tuple[int, int]] = {}
        """By path: the last revision that was delivered, and its fingerprint."""

    def chunk(self, key: ChunkKey) -> Chunk | None:
        ticket = self.tickets.get(key)
        return None if ticket is None else self.events[ticket].chunk

    def top_level(self, channel: str) -> int:
        """No chunk has been above it."""
        return self._contents.makers[channel].top_level

    def chunk_over(self, key: ChunkKey) -> Chunk | None:
        """The coarser one that is loaded in its place, if there is one."""
        for up in range(1, self.top_level(key.channel) - key.level + 1):
            if (chunk := self.chunk(ChunkKey(key.channel, key.cx >> up, key.cz >> up, key.level + up))) is not None:
                return chunk
        return None

    def standing(self, tickets: list[int]) -> list[LoadFailed]:
        """Those of these failures that have been delivered, and whose items have not loaded since."""
        failures = ((ticket, self.events.get(ticket)) for ticket in dict.fromkeys(tickets))
        return [
            each for ticket, each in failures if type(each) is LoadFailed and self.tickets.get(each.key, 0) < ticket
        ]

    def forget_echoes(self, first_ticket: int) -> None:
        """Once the new core has found all that still fails."""
        self.echoes = {}
        for ticket in [t for t, event in self.events.items() if t < first_ticket and type(event) is LoadFailed]:
            del self.events[ticket]

    def loaded(self, ticket: int) -> ChunkLoaded | AssetLoaded:
        read, decoded = self._contents.read[ticket], self._contents.values.get(ticket)
        if type(read) is ChunkData:
            if decoded is not None and decoded.chunk is not None:
                return ChunkLoaded(read.key, decoded.chunk, decoded.value)
            chunk = self._contents.makers[read.key.channel].make(read)
            return ChunkLoaded(read.key, chunk, chunk.data)
        assert isinstance(read.key, AssetKey)
        path, fingerprint = read.key.path, read.digest if decoded is None else decoded.fingerprint
        revision, before = self._revisions.get(path, (0, fingerprint))
        revision += before != fingerprint or AssetKey(path, revision) in self.tickets
        self._revisions[path] = revision, fingerprint
        return AssetLoaded(AssetKey(path, revision), read.data if decoded is None else decoded.value)

    def failed(self, failure: Failure, owner: Any) -> LoadFailed:
        key, error = failure.key, self._causes.restored(failure.error)
        if isinstance(key, int):
            key = owner
            error = LimitError(f"{owner} {error}") if str(error).startswith("does not fit") else error
        elif isinstance(key, AssetKey) and key.path in self._revisions:
            key = AssetKey(key.path, self._revisions[key.path][0])
        return LoadFailed(key, error, failure.will_retry)

    def held(self, *, is_watched: bool) -> list[Held]:
        """What a new core must be told. The failures become echoes."""
        held = []
        for ticket, event in self.events.items():
            if type(event) is LoadFailed:
                self.echoes[event.key, type(event.error)] = event
            elif type(event) is NodeLoaded:
                node = event.node
                parent, asset = (self.tickets.get(each, 0) for each in (node.parent, event.asset_key))
                size_bytes = _NODE_BYTES + len(node._properties_json) + len(node._scripts_json)
                held.append(Held(ticket, event.key, size_bytes, 0, msgspec.msgpack.encode(node), parent, asset))
            else:
                read, decoded = self._contents.read[ticket], self._contents.values.get(ticket)
                # The new core would not know which other files to watch for an asset, until it is decoded again.
                digest = decoded.digest if decoded is not None and is_watched else read.digest
                held.append(Held(ticket, event.key, max((decoded or read).size_bytes, 512), digest))
                held[-1].companions = {} if decoded is None else decoded.companions
        return held

    def clear(self) -> None:
        self.events.clear()
        self.tickets.clear()
        self.echoes.clear()
