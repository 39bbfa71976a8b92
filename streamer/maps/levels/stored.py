"""The levels that a pack holds.

Whoever changes a pack's map need not know of levels: an earlier release does not, nor does `Pack.write`. So they count
only if the pack is still at the generation that a build gave it, or its entries add up to what they did then.
"""

import logging

from streamer.errors import CorruptDataError, InvalidInputError, LimitError
from streamer.files.packs.reader import PackReader, Snapshot
from streamer.files.storage.recent import Recent
from streamer.files.vfs.files import MountFiles
from streamer.files.vfs.pack_volume import PackVolume
from streamer.formats import built, levels
from streamer.formats.levels import Area, Tile
from streamer.formats.pack import Header
from streamer.maps.built_tiles import Layer, layer_in
from streamer.model import limits
from streamer.model.channels import Stored
from streamer.model.grid import Cell

_log = logging.getLogger("streamer")


class StoredLevels:
    """At one commit. Safe across threads."""

    def __init__(self, files: MountFiles, index: levels.Index, reader: PackReader, header: Header) -> None:
        self.index = index
        self.files = files
        self._reader = reader
        self._header = header
        self._heads = Recent(limits.MIB)  # Most are alike, and so are one entry.

    def is_current(self) -> bool:
        return self._reader.snapshot().header == self._header

    def is_stale(self) -> bool:
        def checksum(snapshot: Snapshot) -> int:
            total = 0
            for _, record in self._reader.items(snapshot):
                if not record.is_folder:
                    total = levels.checksum_with(total, record.path, record.content_id)
            return total

        return self._header.generation != built.GENERATION and self._reader.at_newest(checksum) != self.index.checksum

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


def usable(files: MountFiles) -> StoredLevels | None:
    """None if there are none that can be trusted. They are then worked out, which gives the same."""
    try:
        if (found := find(files)) is None or not found.is_stale():
            return found
        _log.warning("%s", stale_warning(files.name))
    except (CorruptDataError, InvalidInputError, LimitError) as error:
        _log.warning("%s; its levels will be worked out as they are needed", error)
    return None


def find(files: MountFiles) -> StoredLevels | None:
    volume = files.volume
    if not isinstance(volume, PackVolume):
        return None
    header = volume.reader.snapshot().header
    if (entry := files.find(built.LEVELS_INDEX)) is None:
        return None
    index = levels.decode_index(files.read(entry, limits.CHUNK_BYTES), entry.location)
    return StoredLevels(files, index, volume.reader, header)


def stale_warning(name: str) -> str:
    return f"{name}: its map was changed after it was built, so its levels are ignored and worked out; build it again"
