"""What an asset decoder is given."""

from collections.abc import Callable

from streamer.model import paths


class AssetFile:
    """An asset's `path` from the world's root, and its bytes as `data`."""

    def __init__(self, path: str, data: bytes, read_file: Callable[[str], bytes]) -> None:
        self.path = path
        self.data = data
        self._read_file = read_file

    def read(self, relative_path: str) -> bytes:
        """Another file, such as a texture or a buffer, by its path from this one's folder. Waits for it."""
        return self._read_file(paths.beside(self.path, relative_path))

    def __repr__(self) -> str:
        return f"<AssetFile {self.path!r}>"
