"""What a format that names other files is read from."""

from typing import Protocol


class File(Protocol):
    """An `AssetFile` is one."""

    @property
    def path(self) -> str: ...

    @property
    def data(self) -> bytes: ...

    def read(self, relative_path: str) -> bytes: ...
