"""Chunks whose decoders read other channels. A change there reloads them, and they are decoded again if it was real."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from streamer.core.backlog import Backlog
from streamer.core.items import Items
from streamer.core.messages import UNREAD
from streamer.core.stages import DECODING, READ
from streamer.errors import StreamerError
from streamer.formats.chunk_codec import raster_bytes
from streamer.model.channels import Channel, Raster
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey
from streamer.sources.requests import Answer

_AHEAD_CHUNKS, _AHEAD_RECORDS, _AHEAD_BYTES = 128, 16, 2**20  # They wait in the game's process, and are not counted.


class Companions:
    def __init__(self, items: Items, backlog: Backlog, channels: Mapping[str, Channel]) -> None:
        self.readers: dict[str, dict[str, None]] = {}
        """By channel: the channels whose decoders have read it."""
        self._digests: dict[int, dict[str, int]] = {}
        """By ticket, as in `Decoded`."""
        self._items, self._backlog, self._channels = items, backlog, channels

    def note_reader(self, reader: str, channel: str) -> None:
        self.readers.setdefault(channel, {})[reader] = None

    def to_read(self, ticket: int, key: ChunkKey, name: str) -> dict[int, ChunkKey]:
        """By ticket: what one decoder has asked of a channel, and what the next in line will ask too."""
        self.note_reader(key.channel, name)
        items, slots, channel = self._items, self._backlog.slots, self._channels[name]
        slots = slots[(items.stage[slots] == READ) | (items.stage[slots] == DECODING)]
        slots = slots[items.stream[slots] == items.stream[items.slots.get(key, 0)]]
        most = (
            min(_AHEAD_CHUNKS, _AHEAD_BYTES // raster_bytes(channel)) if isinstance(channel, Raster) else _AHEAD_RECORDS
        )
        coming = {items.ticket.item(slot): items.keys[slot] for slot in slots[:most].tolist()} | {ticket: key}
        return {ticket: replace(key, channel=name) for ticket, key in coming.items() if type(key) is ChunkKey}

    def note_value(self, ticket: int, digests: dict[str, int]) -> None:
        if digests:
            self._digests[ticket] = digests

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets if self._digests else ():
            self._digests.pop(ticket, None)

    def to_check(self, slots: Array) -> dict[ChunkKey, tuple[int, int]]:
        """What must be read with a batch, each with the slot that was made from it and the digest that it had."""
        items, found = self._items, dict[ChunkKey, tuple[int, int]]()
        for slot in slots[items.shown[slots] > 0].tolist() if self._digests else ():
            for channel, digest in self._digests.get(items.shown.item(slot), {}).items():
                found[replace(items.keys[slot], channel=channel)] = slot, digest
        return dict(sorted(found.items()))

    def check(self, expected: dict[ChunkKey, tuple[int, int]], answers: Sequence[Answer]) -> None:
        for (slot, digest), answer in zip(expected.values(), answers, strict=True):
            if digest != (UNREAD if isinstance(answer, StreamerError) else getattr(answer, "digest", 0)):
                self._items.shown_digest[slot] = 0
