"""Gids for a world of maps. Each map numbers its tiles in its own way, and a channel needs one way for all."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from streamer.errors import LimitError
from streamer.formats import tile_map
from streamer.formats.tile_map import TILE_ID
from streamer.model.grid import Array
from streamer.tools.importers.names import told_apart
from streamer.tools.importers.tiled.artwork import Art, Artwork
from streamer.tools.importers.tiled.maps import ReadMap

_SPARE_GIDS = 1024


class Numbering:
    """A tileset keeps the gids of the last import, since saves hold them. Failing that, those of its first map."""

    def __init__(
        self, maps: Sequence[ReadMap], earlier: Sequence[tile_map.Tileset], warn: Callable[[str], None]
    ) -> None:
        counts, own = _counts_in(maps, warn), dict[Art, int]()
        for each in maps:
            for first_gid, art in each.artwork.uses:
                own.setdefault(art, first_gid)
        sources = dict(zip(own, told_apart([art.described.source for art in own]), strict=True))
        before = {tileset.source: tileset.first_gid for tileset in earlier}
        known = {art: before[source] for art, source in sources.items() if source in before}
        self._first_gids: dict[Art, int] = {}
        taken: list[tuple[int, int]] = []

        def claim(art: Art, start: int) -> None:
            place, end = bisect.bisect(taken, (start, 0)), start + counts[art]
            if all(end <= other[0] or other[1] <= start for other in taken[max(place - 1, 0) : place + 1]):
                taken.insert(place, (start, end))
                self._first_gids[art] = start

        # From the top, so that a tileset which has grown into the next is the one to move.
        for art in sorted(known, key=known.__getitem__, reverse=True):
            claim(art, known[art])
        for art in own:
            if art not in known:
                claim(art, own[art])
        for art in own:
            if art not in self._first_gids:
                claim(art, taken[-1][1] + _SPARE_GIDS)
                if art in known:
                    warn(f'the tileset "{art.described.name}" has outgrown its gids; saves still hold the old ones')
        if taken and taken[-1][1] > TILE_ID + 1:
            raise LimitError(f"its tilesets take {taken[-1][1] - 1:,} gids; the limit is {TILE_ID:,}")
        self.tilesets = [
            replace(art.described, first_gid=first_gid, source=sources[art])
            for art, first_gid in sorted(self._first_gids.items(), key=lambda pair: pair[1])
        ]

    def of(self, artwork: Artwork) -> Callable[[Array], Array]:
        """From one map's gids to the world's, with their flips."""
        starts = [first_gid for first_gid, _ in artwork.uses]
        shifts = np.array([0, *(self._first_gids[art] - first_gid for first_gid, art in artwork.uses)]).astype("u4")
        return lambda gids: gids + shifts[np.searchsorted(starts, gids & TILE_ID, "right")] if shifts.any() else gids


def _counts_in(maps: Sequence[ReadMap], warn: Callable[[str], None]) -> dict[Art, int]:
    """A map may use more of a tileset than it has, and those gids must not run into the next."""
    counts = {art: art.count for each in maps for _, art in each.artwork.uses}
    for each in maps:
        on_objects = {thing.facts.gid for things in each.scenes.values() for thing in things} - {0}
        for gid in each.on_layers | on_objects:
            art, number = each.artwork.find(gid)
            if art is None:
                warn(f"{each.listed.file} has tiles that are in none of its tilesets; they keep their gids")
            else:
                counts[art] = max(counts[art], number + 1)
    return counts
