"""The player's edits to ground whose events may still be to come, so that reading it back never has to wait."""

import bisect
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from streamer.errors import InvalidInputError
from streamer.formats import saves
from streamer.formats.saves import GroundEdit
from streamer.model import channels
from streamer.model.channels import Records, Stored
from streamer.model.chunks import Blocks
from streamer.model.keys import ChunkKey
from streamer.runtime.session import Session
from streamer.runtime.window import known_empty
from streamer.saves import ground
from streamer.sources.layered_map import composed
from streamer.sources.requests import ChunkData

_Numbered: TypeAlias = tuple[int, int, GroundEdit]
"""The number of its change or batch, its place among all edits, and the edit."""

_SWEEP_EDITS, _MOST_EDITS_A_CHUNK = 4096, 2048


class _Chunk:
    __slots__ = ("changes", "dropped_through", "edits", "made_for", "next_place")

    def __init__(self) -> None:
        self.edits: list[_Numbered] = []
        self.changes: ground.ChunkChanges | None = None
        """The edits before `next_place`, that a chunk which includes change `made_for` does not."""
        self.made_for = self.next_place = self.dropped_through = 0


class Undelivered:
    """For the game's thread. Each delivered chunk says which changes it includes, and the rest are laid over it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._block_size = session.manifest.block_size
        self._chunks: defaultdict[ChunkKey, _Chunk] = defaultdict(_Chunk)
        self._resets: list[_Numbered] = []
        self._places = self._swept_at = 0

    def add(self, number: int, edit: GroundEdit, channel: Stored) -> Callable[[], None]:
        """Returns the way to take it back."""
        self._places += 1
        numbered, touched = (number, self._places, edit), []
        if isinstance(edit, saves.ResetGround):
            self._resets.append(numbered)
        else:
            x0, z0, x1, z1 = ground.chunks_of(edit, channel, self._block_size)
            touched = [self._chunks[ChunkKey(channel.name, x, z)] for z in range(z0, z1) for x in range(x0, x1)]
            for chunk in touched:
                chunk.edits.append(numbered)

        def undo() -> None:
            for edits in [each.edits for each in touched] or [self._resets]:
                del edits[len(edits) - (edits[-1:] == [numbered]) :]
            for each in touched or self._chunks.values():
                each.changes = None

        return undo

    def tidy(self) -> None:
        """Between batches."""
        if not self._session.is_changing():
            if self._chunks or self._resets:
                self._chunks, self._resets, self._swept_at = defaultdict(_Chunk), [], self._places
        elif self._places - self._swept_at > max(_SWEEP_EDITS, len(self._chunks)):
            self._swept_at = self._places
            for key, chunk in list(self._chunks.items()):
                self._sweep(key, chunk)

    def read(self, channel: Stored, cx: int, cz: int, blocks: tuple[slice, slice]) -> Blocks | None:
        """A chunk with every change so far. Only these of its blocks, as [z, x], need be known."""
        key, session = ChunkKey(channel.name, cx, cz), self._session
        loaded, stored = session.delivered.chunk(key), None
        if loaded is not None:
            stored = Blocks(loaded.present, loaded.data, loaded._counts)
        else:
            corners = (
                (at * channel.chunk_blocks + np.arange(s.start, s.stop) + 0.5)
                for at, s in zip((cz, cx), blocks, strict=True)
            )
            z, x = np.meshgrid(*(each * self._block_size for each in corners))
            is_coarse = session.delivered.chunk_over(key) is not None
            if is_coarse or not known_empty(session, channel.name, x.ravel(), z.ravel()).any():
                what = f'chunk ({cx}, {cz}) of "{channel.name}" is not loaded{" at level 0" * is_coarse}'
                raise InvalidInputError(f"{what}, so it cannot be read")
        if key not in self._chunks and not self._resets:
            return stored
        changes = self._changes(key, self._chunks[key], channel)
        if changes.unknown()[blocks].any():
            raise InvalidInputError(
                f'that ground of "{channel.name}" was uncovered, and is not loaded until its events come'
            )
        return composed(
            channel, stored, stored.data if stored and not isinstance(channel, Records) else None, [changes]
        )

    def _included(self, key: ChunkKey) -> int:
        read = self._session.contents.read.get(self._session.delivered.tickets.get(key, 0))
        return read.last_change if isinstance(read, ChunkData) else 0

    def _changes(self, key: ChunkKey, chunk: _Chunk, channel: Stored) -> ground.ChunkChanges:
        included = self._included(key)
        if chunk.changes is None or (included != chunk.made_for and included >= chunk.dropped_through):
            chunk.changes, chunk.next_place = ground.unchanged(channel, (key.cx, key.cz), self._block_size), 0
            chunk.changes.lost[:], chunk.made_for = included < chunk.dropped_through, included
        elif included != chunk.made_for and isinstance(channel, Records):  # Some of them would be added twice.
            chunk.changes.lost[:] = True
        due = [each for each in self._resets if each[2].channel == key.channel and each[1] >= chunk.next_place]
        due += chunk.edits[bisect.bisect_left(chunk.edits, chunk.next_place, key=lambda each: each[1]) :]
        for number, _, edit in sorted(due, key=lambda each: each[1]):
            if number > chunk.made_for:
                chunk.changes.apply(edit)
                if isinstance(edit, saves.ResetGround) or edit.data is None:
                    chunk.changes.lost |= chunk.changes.blocks_of(edit)
        chunk.next_place = self._places + 1
        return chunk.changes

    def _sweep(self, key: ChunkKey, chunk: _Chunk) -> None:
        """Ground that no window is near will have all its changes when it loads."""
        channel, included = channels.find_stored(self._session.manifest.channels, key.channel), self._included(key)
        size = self._block_size * channel.chunk_blocks
        chunk.edits = [each for each in chunk.edits if each[0] > included]
        is_near = key in self._session.delivered.tickets or self._session.views.near(key.cx * size, key.cz * size)
        if not is_near or (included >= chunk.dropped_through and not chunk.edits):
            del self._chunks[key]
        elif len(chunk.edits) > _MOST_EDITS_A_CHUNK:  # The game does not poll.
            self._changes(key, chunk, channel)
            chunk.dropped_through, chunk.edits = chunk.edits[-1][0], []
