"""Which mount each node comes from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from streamer.files.vfs.pack_volume import PackVolume
from streamer.formats.cipher import Cipher
from streamer.maps.levels import halving
from streamer.maps.levels.stored import StoredLevels
from streamer.maps.store import MountStore
from streamer.model.grid import Cell

Node: TypeAlias = tuple[int, Cell]
"""A level, and a field of it."""


class Source(Struct, frozen=True):
    """One mount's map, at one moment."""

    store: MountStore
    fields: Sequence[Cell]
    levels: StoredLevels | None


class Census:
    """Safe across threads. It stays as it was made."""

    def __init__(self, sources: list[Source]) -> None:
        """Topmost first."""
        self.sources = sources
        volumes = [source.store.files.volume for source in sources]
        self.is_remote = any(volume.is_remote for volume in volumes)
        ciphers = [volume.reader.cipher for volume in volumes if isinstance(volume, PackVolume)]
        self.cipher = next((cipher for cipher in ciphers if cipher.overhead_bytes), Cipher(None))
        """For what is cached: whatever comes from an encrypted pack stays encrypted."""
        self._owners: dict[int, dict[Cell, Source | None]] = {
            0: {cell: source for source in reversed(sources) for cell in source.fields}
        }

    def owners(self, level: int) -> dict[Cell, Source | None]:
        """Each field of a level, with the source of all that lies under it, or None if there are several."""
        if (owners := self._owners.get(level)) is None:
            owners = {}
            for (fx, fz), source in self.owners(level - 1).items():
                if owners.setdefault((fx >> 1, fz >> 1), source) is not source:
                    owners[fx >> 1, fz >> 1] = None
            self._owners[level] = owners
        return owners

    def holder(self, level: int, cell: Cell) -> StoredLevels | None:
        """Where a node is stored, if it is."""
        owner = self.owners(level).get(cell)
        return owner.levels if owner and owner.levels and 0 < level <= owner.levels.index.top else None

    def children(self, level: int, cell: Cell) -> list[Cell]:
        return list(filter(self.owners(level - 1).__contains__, halving.children(cell)))

    def inputs(self, level: int, cells: Iterable[Cell]) -> Iterator[tuple[Node, Source]]:
        """What these fields are made from: the highest stored nodes under them, and elsewhere fields of level 0."""
        cells = list(filter(self.owners(level).__contains__, cells))
        while cells:
            owners, below = self.owners(level), []
            for cell in cells:
                if (owner := owners[cell]) and (not level or self.holder(level, cell)):
                    yield (level, cell), owner
                else:
                    below += self.children(level, cell)
            level, cells = level - 1, below
