"""The levels that a pack holds.

Whoever changes a pack's map need not know of levels: an earlier release does not, nor does `Pack.write`. So they count
only if the pack is still at the generation that a build gave it, or its entries add up to what they did then.
"""

import logging
from collections.abc import Hashable

from streamer.errors import CorruptDataError, InvalidInputError, LimitError
from streamer.files.packs.reader import Snapshot
from streamer.files.storage.recent import Recent
from streamer.files.vfs.files import MountFiles
from streamer.files.vfs.pack_volume import PackVolume
from streamer.formats import built, levels
from streamer.formats.levels import Area, Tile
from streamer.maps.built_tiles import Layer, layer_in
from streamer.model import limits
from streamer.model.channels import Stored
from streamer.model.grid import Cell

_log = logging.getLogger("streamer")


class StoredLevels:
    """At one commit. Safe across threads."""

    def __init__(self, files: MountFiles, index: levels.Index, generation: Hashable) -> None:
        self.index = index
        self.files = files
        self._generation = generation
        self._heads = Recent(limits.MIB)  # Most are alike, and so are one entry.

    def is_current(self) -> bool:
        return self.files.volume.generation() == self._generation

    def head(self, channel: Stored, level: int, cell: Cell) -> Layer | None:
        if (entry := self.files.find(built.level_path(level, cell, channel.name))) is None:
            return None
        layer: Layer | None = self._heads.get(key := (entry.stamp, channel))
        if layer is None:
            if (layer := layer_in(self.files.read(entry, limits.CHUNK_BYTES), channel, entry.location)) is None:
                raise CorruptDataError(f"{entry.location} is damaged: it is the head of another channel")
            self._heads.put(key, layer, layer.nbytes)
        return layer

    def tile(self, channel: Stored, area: Area, cell: Cell, place: Cell) -> Tile:
        path = built.level_path(area.level, cell, channel.name, place)
        try:
            if (entry := self.files.find(path)) is None:
                raise CorruptDataError(f"{self.files.name} is damaged: {path} is missing")
            return levels.decode(channel, area, self.files.read(entry, levels.TILE_LIMIT_BYTES), entry.location)
        except CorruptDataError as error:
            raise CorruptDataError(f'{error} (channel "{channel.name}", level {area.level})') from None


def find(files: MountFiles) -> StoredLevels | None:
    """None if there are none that can be used. They are then worked out, which gives the same."""
    try:
        return checked(files)
    except (CorruptDataError, InvalidInputError, LimitError) as error:
        _log.warning("%s; its levels will be worked out as they are needed", error)
        return None


def checked(files: MountFiles) -> StoredLevels | None:
    volume = files.volume
    generation = volume.generation()
    if not isinstance(volume, PackVolume) or (entry := files.find(built.LEVELS_INDEX)) is None:
        return None
    index = levels.decode_index(files.read(entry, limits.CHUNK_BYTES), entry.location)
    if volume.reader.snapshot().header.generation != built.GENERATION and _checksum(volume) != index.checksum:
        raise StaleLevels(f"{files.name}: the map was changed after its levels were built")
    return StoredLevels(files, index, generation)


class StaleLevels(InvalidInputError):
    pass


def _checksum(volume: PackVolume) -> int:
    def total(snapshot: Snapshot) -> int:
        checksum = 0
        for _, record in volume.reader.items(snapshot):
            if not record.is_folder:
                checksum = levels.checksum_with(checksum, record.path, record.content_id)
        return checksum

    return volume.reader.at_newest(total)
