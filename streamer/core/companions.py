"""Chunks whose decoders read other channels. A change there reloads them, and they are decoded again if it was real."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamer.core.items import Items
from streamer.core.messages import UNREAD
from streamer.errors import StreamerError
from streamer.model.grid import Array
from streamer.model.keys import ChunkKey
from streamer.sources.requests import Answer


class Companions:
    def __init__(self, items: Items) -> None:
        self.readers: dict[str, dict[str, None]] = {}
        """By channel: the channels whose decoders have read it."""
        self._digests: dict[int, dict[str, int]] = {}
        """By ticket, as in `Decoded`."""
        self._items = items

    def note_reader(self, reader: str, channel: str) -> None:
        self.readers.setdefault(channel, {})[reader] = None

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
