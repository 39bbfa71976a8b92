"""The game's own functions that turn chunks and files into what it draws."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from streamer.errors import DecodeError, InvalidInputError, StreamerError
from streamer.model import channels, checks, paths
from streamer.model.channels import Channel
from streamer.model.chunks import Chunk
from streamer.model.keys import AssetKey, ChunkKey
from streamer.planning.requests import Content, Key


class AssetFile:
    """What an asset decoder is given."""

    def __init__(self, path: str, data: bytes, read_file: Callable[[str], bytes]) -> None:
        self.path = path
        self.data = data
        self._read_file = read_file
        self._input_bytes = len(data)

    def read(self, relative_path: str) -> bytes:
        """Another file, such as a texture or a buffer, by its path from this one's folder. Waits for it."""
        data = self._read_file(paths.beside(self.path, relative_path))
        self._input_bytes += len(data)
        return data

    def __repr__(self) -> str:
        return f"<AssetFile {self.path!r}>"


ChunkDecoders: TypeAlias = Mapping[str, Callable[[Chunk], Any]]
AssetDecoders: TypeAlias = Mapping[str, Callable[[AssetFile], Any]]


class Decoders:
    def __init__(self, chunk_decoders: ChunkDecoders | None, asset_decoders: AssetDecoders | None) -> None:
        self.also_read: dict[AssetKey, tuple[str, ...]] = {}
        """The other files that each asset asked for, folded."""
        self._chunks = dict(callables(chunk_decoders, "chunk_decoders"))
        by_ending = {
            "." + paths.fold(checks.text(ending, "an extension")).removeprefix("."): decode
            for ending, decode in callables(asset_decoders, "asset_decoders").items()
        }
        self._assets = dict(sorted(by_ending.items(), key=lambda item: -len(item[0])))  # ".tar.gz" before ".gz".

    def check_channels(self, known: Mapping[str, Channel]) -> None:
        for name in self._chunks:
            channels.find_stored(known, name)

    def name_for(self, key: Key) -> tuple[type, str] | None:
        """Which decoder an item goes through, if any."""
        if isinstance(key, ChunkKey):
            return (ChunkKey, key.channel) if key.channel in self._chunks else None
        assert isinstance(key, AssetKey)
        ending = self._ending(key.path)
        return None if ending is None else (AssetKey, ending)

    def run(self, key: Key, read: Content, read_file: Callable[[str], bytes]) -> Content | StreamerError:
        """On a worker thread. The result's size is that of all that the item then holds."""
        assert isinstance(key, ChunkKey | AssetKey)
        try:
            if isinstance(key, ChunkKey):
                value = self._chunks[key.channel](read.value)
                is_view = isinstance(value, np.ndarray) and np.may_share_memory(value, read.value.padded)
                return Content(value, read.size_bytes + (0 if is_view else _size_of(value, read.size_bytes)))
            file = AssetFile(key.path, read.value, partial(self._read_for, key, read_file))
            self.also_read.pop(key, None)
            value = self._assets[self._ending(key.path) or ""](file)
            return Content(value, _size_of(value, file._input_bytes))
        except BaseException as cause:  # Even `sys.exit()`, which here would end only the streaming, and in silence.
            what = f'chunk ({key.cx}, {key.cz}) of "{key.channel}"' if isinstance(key, ChunkKey) else key.path
            error = DecodeError(f"{what}: its decoder raised {type(cause).__name__}: {cause}")
            error.__cause__ = cause
            return error

    def _read_for(self, key: AssetKey, read_file: Callable[[str], bytes], path: str) -> bytes:
        self.also_read[key] = (*self.also_read.get(key, ()), paths.fold(path))
        return read_file(path)

    def _ending(self, path: str) -> str | None:
        return next(filter(paths.fold(path).endswith, self._assets), None)


def callables(given: Mapping[str, Any] | None, what: str) -> Mapping[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and all(map(callable, given.values()))):
        raise InvalidInputError(f"{what} must be a dict of functions, not {given!r}")
    return given or {}


def _size_of(value: Any, input_bytes: int) -> int:
    size_bytes = getattr(value, "nbytes", None)
    return min(int(size_bytes), 2**48) if isinstance(size_bytes, int | np.integer) and size_bytes >= 0 else input_bytes
