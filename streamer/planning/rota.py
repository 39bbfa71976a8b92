"""Whose turn it is."""

import itertools
from collections.abc import Iterable

from streamer.planning.lane import Lane


class Rota:
    """Lanes by priority. Equals take turns, so that none of them starves another."""

    def __init__(self) -> None:
        self._tiers: dict[tuple[int, float], dict[Lane, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._tiers)

    def add(self, lanes: Iterable[Lane]) -> None:
        """A lane that is already waiting keeps its place."""
        for lane in lanes:
            if lane.turn_order not in self._tiers:
                self._tiers = dict(sorted({**self._tiers, lane.turn_order: {}}.items()))
            self._tiers[lane.turn_order][lane] = None

    def discard(self, lane: Lane) -> None:
        if (tier := self._tiers.get(lane.turn_order)) is not None:
            tier.pop(lane, None)
            if not tier:
                del self._tiers[lane.turn_order]

    def first(self) -> Lane | None:
        for tier in self._tiers.values():
            for lane in tier:
                return lane
        return None

    def equals(self, count: int) -> list[Lane]:
        """The first few of the highest priority."""
        return list(itertools.islice(next(iter(self._tiers.values())), count))

    def in_order(self) -> list[Lane]:
        return [lane for tier in self._tiers.values() for lane in tier]

    def served(self, lane: Lane) -> None:
        tier = self._tiers[lane.turn_order]
        tier[lane] = tier.pop(lane)
