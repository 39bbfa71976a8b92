"""What both viewers keep count of."""

import statistics
from collections.abc import Sequence
from typing import Protocol

import streamer
from streamer.tools import terminal

_LISTED_FAILURES = 20


class Loading(Protocol):
    @property
    def ready(self) -> bool: ...

    @property
    def progress(self) -> float: ...


class Tally:
    """Give it every event. It warns of the first failures, and counts the rest."""

    def __init__(self, world: streamer.World) -> None:
        self.chunks: set[streamer.ChunkKey] = set()
        self._world = world
        self._nodes = self._failures = 0

    def note(self, event: streamer.Event) -> None:
        match event:
            case streamer.ChunkLoaded():
                self.chunks.add(event.key)
            case streamer.ChunkUnloaded():
                self.chunks.remove(event.key)
            case streamer.NodeLoaded():
                self._nodes += 1
            case streamer.NodeUnloaded():
                self._nodes -= 1
            case streamer.LoadFailed():
                self._failures += 1
                if self._failures <= _LISTED_FAILURES:
                    terminal.warn(str(event.error))

    def chunk_m(self, channel: str) -> float:
        return self._world.block_size * self._world.channels[channel].chunk_blocks

    def lines(self, view: Loading, frames_s: Sequence[float]) -> list[str]:
        """For an overlay."""
        frames_ms = [1000 * each for each in frames_s] or [0]
        lines = [
            f"{len(self.chunks):,} chunks, {self._nodes:,} nodes",
            f"{terminal.size(self._world.stats().bytes_held)} held",
            f"{statistics.median(frames_ms):.1f} ms a frame, {max(frames_ms):.1f} at worst",
        ]
        if not view.ready:
            lines.append(f"loading, {view.progress:.0%}")
        if self._failures:
            lines.append(f"{self._failures:,} failed; see the terminal")
        return lines
