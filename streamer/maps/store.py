"""What every form of a map answers. Problems come back as values, so that one bad chunk spoils no other."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.files.vfs.files import MountFiles
from streamer.formats import manifest
from streamer.maps import assembly
from streamer.maps.outcomes import Outcomes
from streamer.model.channels import Raster, Stored
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell, Mask


class Contents(Struct, frozen=True):
    """What one field holds of one channel."""

    blocks: Mask
    """Which of its 64×64 blocks are written."""
    chunk_bytes: Array
    """Each chunk's decoded size as [z, x], and 0 where it is empty."""


class Version(Struct, frozen=True, gc=False):
    """Of one channel in one field."""

    content_id: bytes
    commit: Hashable
    """Differs after any change, even one that has been undone."""


class Moved(Exception):
    """A commit came in the middle of a read, which should start again."""


class Store(ABC):
    """Safe across threads. Each call sees one commit."""

    is_coarse = False
    """Whether it is a level above 0, whose `Blocks` say sample by sample what is written."""

    @abstractmethod
    def fields(self) -> list[Cell]:
        """The fields that may hold anything."""

    @abstractmethod
    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        """What these fields hold; with None, all fields."""

    @abstractmethod
    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]: ...

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        """Like `load`, but each raster square comes with the channel's border around it."""
        return assembly.load_padded(self.load, channel, chunks, is_coarse=self.is_coarse)

    def read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        return assembly.read_samples(self.load, channel, sx, sz, width, depth)


class MountStore(Store):
    """The map in one mount."""

    files: MountFiles

    @abstractmethod
    def has_map(self) -> bool: ...

    @abstractmethod
    def has_field(self, cell: Cell) -> bool: ...

    @abstractmethod
    def versions(self, channel: Stored, fields: Sequence[Cell]) -> Outcomes[Version]:
        """Of those that hold any of the channel, with no sample read. It may raise `Moved`."""


def check_layout(layout: str, channel: Stored, name: str) -> None:
    """Stored bytes must mean what world.json says that they mean."""
    if layout != (current := manifest.layout_of(channel)):
        raise InvalidInputError(
            f'{name}: channel "{channel.name}" was written as {layout}, but {manifest.PATH} now says '
            f"{current}; change it back, and copy the data into a new channel instead"
        )
