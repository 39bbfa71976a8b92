"""The arguments of `open`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.files.net import addresses
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import DEFAULT_TIMEOUT_S
from streamer.files.storage.disk import Location, location_of
from streamer.files.vfs import mounts
from streamer.formats.cipher import checked_key
from streamer.model import checks, paths
from streamer.model.areas import Region
from streamer.model.chunks import Chunk
from streamer.runtime.asset_file import AssetFile
from streamer.sources.reader import Reader
from streamer.sources.requests import Order

Worker: TypeAlias = Literal["auto", "thread", "process"]
ChunkDecoders: TypeAlias = Mapping[str, Callable[[Chunk], Any]]
AssetDecoders: TypeAlias = Mapping[str, Callable[[AssetFile], Any]]
Generators: TypeAlias = Mapping[str, Callable[[Region], Any]]

DEFAULT_MEMORY_BYTES = 512 * 2**20


class Settings(Struct, frozen=True):
    source: mounts.Source
    scene: paths.PathText | None = None
    chunk_decoders: ChunkDecoders | None = None
    asset_decoders: AssetDecoders | None = None
    generators: Generators | None = None
    memory_limit_bytes: float = DEFAULT_MEMORY_BYTES
    worker: Worker = "auto"
    encryption_key: bytes | None = None
    cache: Location | None = None
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES
    save: Location | None = None
    watch: bool = False
    compact: bool = False
    mods: Sequence[Location] = ()
    on_evict: Callable[[Any], object] | None = None
    trace: Location | None = None
    network_timeout_s: float = DEFAULT_TIMEOUT_S
    wrap_reader: Callable[[Reader], Reader] | None = None
    """Stands between the core and storage, to slow it down or make it fail. For a child it must be picklable."""

    def __post_init__(self) -> None:
        if self.worker not in ("auto", "thread", "process"):
            raise InvalidInputError(f'worker must be "auto", "thread" or "process", not {self.worker!r}')
        if self.worker == "process" and isinstance(self.source, mounts.VFS):
            raise InvalidInputError('a VFS lives in this process; for worker="process", give paths or URLs instead')
        for name in ("chunk_decoders", "asset_decoders", "generators"):
            given = getattr(self, name)
            if given is not None and not (isinstance(given, Mapping) and all(map(callable, given.values()))):
                raise InvalidInputError(f"{name} must be a dict of functions, not {given!r}")
        if not (self.on_evict is None or callable(self.on_evict)):
            raise InvalidInputError(f"on_evict must be a function, not {self.on_evict!r}")

    def limit_bytes(self) -> int:
        return int(min(checks.number(self.memory_limit_bytes, "memory_limit_bytes", 1, math.inf), 2**60))

    def order(self) -> Order:
        return Order(
            scene=None if self.scene is None else paths.file_path(self.scene),
            key=checked_key(self.encryption_key),
            cache=absolute(self.cache),
            cache_limit_bytes=checks.number(self.cache_limit_bytes, "cache_limit_bytes", 0, math.inf),
            compact=bool(self.compact),
            watch=bool(self.watch),
            network_timeout_s=checks.number(self.network_timeout_s, "network_timeout_s", 0.001, math.inf),
            generated=frozenset(self.generators or ()),
            mods=tuple(sources_of(self.mods or ())),
            save=absolute(self.save),
        )


def sources_of(source: Location | Sequence[Location]) -> list[str]:
    return [
        str(each) if addresses.is_url(each) else os.path.abspath(location_of(each)) for each in mounts.listed(source)
    ]


def absolute(location: Location | None) -> str | None:
    """A core that is started later must find the same files, after the game has changed its folder."""
    return None if location is None else os.path.abspath(location_of(location))
