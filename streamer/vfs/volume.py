"""What can be mounted. Every path given to a volume is already clean."""

from typing import Protocol

from streamer.vfs.blobs import Blob


class Entry(Protocol):
    """A file that was found."""

    @property
    def path(self) -> str:
        """Its stored spelling inside the volume."""

    @property
    def location(self) -> str: ...

    def size_bytes(self) -> int: ...

    def open(self) -> Blob: ...


class Volume(Protocol):
    """A tree of files under the one name rule. Safe across threads."""

    name: str

    @property
    def writable(self) -> bool: ...

    def find(self, path: str) -> Entry | None: ...

    def listdir(self, path: str) -> list[str] | None:
        """The stored names of a folder's files and folders, or None if there is no such folder."""

    def write(self, path: str, data: bytes) -> None: ...

    def remove(self, path: str) -> None: ...

    def close(self) -> None: ...
