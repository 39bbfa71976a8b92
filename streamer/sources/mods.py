"""Opening the mods that lie between a world and the save."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.files.net import addresses
from streamer.files.net.web import Web
from streamer.files.storage import disk
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.files.vfs.layers import Layers
from streamer.formats import manifest
from streamer.formats.manifest import Manifest
from streamer.maps.mounted_store import MountedStore
from streamer.model.channels import Channel, Scene
from streamer.saves import folder
from streamer.saves.store import SaveStore


class WorldMod(Struct, frozen=True):
    files: Files
    store: MountedStore
    channels: dict[str, Channel]


class SaveMod(Struct, frozen=True):
    name: str
    store: SaveStore


Mod = WorldMod | SaveMod


class StackedFiles(Files):
    """Several views as one, later ones overriding earlier."""

    def __init__(self, parts: Sequence[Files]) -> None:
        super().__init__(parts[0]._vfs)
        self._parts = parts

    def count(self, size_bytes: int) -> None:
        self._parts[0].count(size_bytes)

    @property
    def _layers(self) -> Layers:
        return Layers(tuple(layer for part in reversed(self._parts) for layer in part.mounts()))


def opened(
    sources: Sequence[str], world: Manifest, key: bytes | None, web: Web, cleanup: ExitStack
) -> tuple[list[Mod], Manifest]:
    """With the world's channels and those that they add."""
    mods: list[Mod] = []
    channels = dict(world.channels)
    for source in sources:
        is_folder = not addresses.is_url(source) and disk.is_folder(source)
        if is_folder and _is_save(Path(source)):
            mods.append(SaveMod(source, SaveStore(cleanup.enter_context(folder.opened_to_read(Path(source))), deque())))
            continue
        files = Files(mounts.mounted(source, cleanup, key, web))
        own = (store := MountedStore(files, web.cache)).manifest() or manifest.make(world.block_size, [])
        if own.channels and own.block_size != world.block_size:
            raise InvalidInputError(
                f"the mod {files.name} has blocks of {own.block_size:g} m, not {world.block_size:g} m"
            )
        for name, channel in own.channels.items():
            if not _agree(channel, known := channels.setdefault(name, channel)):
                raise InvalidInputError(f'the mod {files.name} has the channel "{name}" as {channel}, not {known}')
        mods.append(WorldMod(files, store, dict(own.channels)))
    whole = manifest.make(world.block_size, channels.values())
    for mod in mods:
        if isinstance(mod, SaveMod):
            folder.joined(mod.store.manifest, whole, f"the mod {mod.name}")
    return mods, whole


def _is_save(location: Path) -> bool:
    found = folder.holds(location)
    return found is folder.Holds.SAVE or (found is folder.Holds.OLD_SAVE and disk.is_folder(location / "fields"))


def _agree(this: Channel, that: Channel) -> bool:
    """A mod's scene is a file of its own, whatever it is called."""
    if isinstance(this, Scene) and isinstance(that, Scene):
        return this.chunk_blocks == that.chunk_blocks
    return this == that
