"""What the core needs of storage, and the reader that does the work."""

import itertools
import operator
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, StreamerError, detached
from streamer.files.net.web import Web
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import frames, manifest, saves
from streamer.formats.manifest import Manifest
from streamer.maps import earth
from streamer.maps.mounted_store import MountedStore
from streamer.model import limits
from streamer.model.channels import Channel, Scene, Stored
from streamer.model.keys import AssetKey, ChunkKey
from streamer.saves.database import Database
from streamer.saves.store import Inbox, SaveStore
from streamer.sources import mods
from streamer.sources.compaction import BackgroundCompaction
from streamer.sources.downloads import Downloads
from streamer.sources.layered_map import Generate, Layer, LayeredMap, ModLayer, SaveLayer
from streamer.sources.layered_scene import LayeredScene
from streamer.sources.listings import NOWHERE, Lister
from streamer.sources.map_source import MapSource
from streamer.sources.modded_scene import ModdedScene, Pages, Underlay
from streamer.sources.mods import SaveMod, WorldMod
from streamer.sources.requests import (
    Answer,
    AssetData,
    DownloadKey,
    HoldKey,
    Key,
    Link,
    Listing,
    Notice,
    Order,
    PageKey,
    ParcelKey,
    SurveyKey,
)
from streamer.sources.scene_source import AssetNames, SceneSource
from streamer.sources.watching import Watcher

SCENE_CHANNEL = "scene"

_SMALL_FIELDS, _SMALL_SCENE_BYTES = 16, 256 * 2**10
_SMALL_PACK_BYTES = 16 * limits.MIB


class Reader(Protocol):
    """Any thread may call it."""

    manifest: Manifest
    link: Link

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        """Waits for one answer to each key. Problems with the data are answers too; an exception is a fault of ours."""

    def open_save(self) -> object: ...

    def counts(self) -> tuple[int, int]:
        """Reads and bytes read so far. Never waits."""


class Game(Struct, frozen=True):
    """The way back to whoever is streaming, from any thread."""

    ask: Callable[..., Any]
    """Has the game's process do something by name, and waits for the result."""
    tell: Callable[[Notice | BaseException], None]
    changes: Inbox
    """The player's, as they are made."""


def open_reader(
    source: mounts.Source,
    order: Order,
    cleanup: ExitStack,
    web: Web | None = None,
    known: Manifest | None = None,
    game: Game | None = None,
) -> "LocalReader":
    """`known` is what an earlier reader found in world.json. With no `game` it reads the source as it is."""
    web = web or order.web()
    return LocalReader(Files(mounts.mounted(source, cleanup, order.key, web)), order, cleanup, web, known, game)


class LocalReader:
    def __init__(
        self, files: Files, order: Order, cleanup: ExitStack, web: Web, known: Manifest | None, game: Game | None
    ) -> None:
        self._order, self._game = order, game
        self._own_files, self._store = files, MountedStore(files, web.cache)
        own = known if known and not order.mods else _manifest_of(self._store, order.scene)
        self._mods, self.manifest = mods.opened(order.mods, own, order.key, web, cleanup) if order.mods else ([], own)
        self.manifest = known or self.manifest
        self._worlds = [WorldMod(files, self._store, dict(own.channels))]
        self._worlds += [mod for mod in self._mods if isinstance(mod, WorldMod)]
        self.files = _stacked([each.files for each in self._worlds])
        self.crs = None if known else earth.crs_in(files, own)
        self.link = _link_to(self.files)
        self._save: SaveStore | None = None
        self._save_cleanup: ExitStack | None = ExitStack()
        self._opening_save = threading.Lock()
        cleanup.callback(self._close_save)
        self._assets = AssetNames(self.files)
        self._scene_files: dict[str, list[SceneSource]] = {}
        self._sources = {
            name: self._scene(channel) if isinstance(channel, Scene) else self._map(channel)
            for name, channel in self.manifest.channels.items()
        }
        self._downloads = Downloads(self.files, self._scene_files, self.manifest.block_size)
        self._watcher: Watcher | None = None
        if game is not None and order.compact:
            cleanup.callback(BackgroundCompaction(files).close)
        if game is not None and order.watch:
            self._watcher = Watcher(self.files, self.manifest.channels, self._scene_files, game.tell)
            cleanup.callback(self._watcher.close)

    def open_save(self) -> SaveStore:
        """When it is first needed, by which time the game's side has locked it and brought it up to date."""
        with self._opening_save:
            if (cleanup := self._save_cleanup) is None:
                raise InvalidInputError("this world is closed")
            if self._save is None:
                assert self._game is not None and self._order.save is not None
                location = Path(self._order.save, saves.DATABASE)
                save = SaveStore(cleanup.enter_context(Database(location, is_writable=True)), self._game.changes)
                for name, source in self._sources.items():
                    if isinstance(source, LayeredScene):
                        source.attach(save.nodes(name), self._game.tell)
                save.keep_folding(location, cleanup)
                self._save = save
            return self._save

    def is_small(self) -> bool:
        """Whether a game would soon have all of it, so that there is little streaming to keep out of its way."""
        if any(os.path.getsize(mount._volume.name) > _SMALL_PACK_BYTES for mount in self.files.mounts()):
            return False  # Listing its fields would take a while.
        scene_bytes = sum(scene.size_bytes() for layers in self._scene_files.values() for scene in layers)
        return scene_bytes <= _SMALL_SCENE_BYTES and len(self._store.fields()) <= _SMALL_FIELDS

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        """Neighbouring keys of one type and channel are answered together. An error that is raised answers them all."""
        answers: list[Answer] = []
        for kind, of_kind in itertools.groupby(keys, type):
            channel_of = operator.attrgetter("channel") if hasattr(kind, "channel") else type
            for alike in (list(group) for _, group in itertools.groupby(of_kind, channel_of)):
                try:
                    answers += self._answer_alike(alike)
                except StreamerError as error:
                    answers += [error] * len(alike)
        if not any(issubclass(kind, StreamerError) for kind in set(map(type, answers))):
            return answers
        return [detached(each) if isinstance(each, StreamerError) else each for each in answers]

    def counts(self) -> tuple[int, int]:
        return sum(each.files.reads for each in self._worlds), sum(each.files.bytes_read for each in self._worlds)

    def _close_save(self) -> None:
        with self._opening_save:
            cleanup, self._save_cleanup = self._save_cleanup, None
        if cleanup is not None:
            cleanup.close()

    def _answer_alike(self, keys: list[Any]) -> Sequence[Answer]:
        match keys[0]:
            case ChunkKey(channel) if isinstance(source := self._sources[channel], MapSource):
                return source.chunks(keys)
            case AssetKey():
                self.files.prefetch(key.path for key in keys)
                return list(map(self._asset, keys))
            case HoldKey():
                described = self._assets.describe([key.path for key in keys])
                return [Listing([key], NOWHERE, np.array([0]), np.array([size])) for key, size in described.values()]
            case SurveyKey(channel):
                return [self._sources[channel].survey(key.part) for key in keys]
            case PageKey(channel):
                return self._sources[channel].listings([key.id for key in keys])
            case DownloadKey():
                return list(map(self._downloads.survey, keys))
            case ParcelKey():
                return list(map(self._downloads.fetch, keys))
        raise AssertionError(keys[0])

    def _map(self, channel: Stored) -> MapSource:
        layers: list[Layer] = []
        for mod in self._mods:
            if isinstance(mod, WorldMod) and channel.name in mod.channels:
                layers.append(ModLayer(mod.store))
            elif isinstance(mod, SaveMod) and channel.name in mod.store.manifest.channels:
                layers.append(SaveLayer(lambda store=mod.store: store, mod.name))  # type: ignore[misc]
        if self._game is not None and self._order.save is not None:
            layers.append(SaveLayer(self.open_save, self._order.save))
        return MapSource(LayeredMap(self._store, layers, self._generator(channel)), channel, self.manifest.block_size)

    def _scene(self, channel: Scene) -> LayeredScene:
        block_size, own_files = self.manifest.block_size, self._scene_files.setdefault(channel.name, [])
        pages: Pages | None = None
        for layer in [self._worlds[0], *self._mods]:
            if isinstance(layer, SaveMod) and pages is not None:
                (index := layer.store.nodes(channel.name)).scene = Underlay(pages, self._read)
                pages = ModdedScene(pages, index, block_size)
            elif (
                isinstance(layer, WorldMod)
                and isinstance(own := layer.channels.get(channel.name), Scene)
                and (pages is None or layer.files.find(own.path) is not None)
            ):
                # A later mod with nodes of its own has them laid over these. Any other's files take their place.
                place = self._worlds.index(layer)
                seen = [w.files for n, w in enumerate(self._worlds) if n <= place or channel.name not in w.channels]
                own_files.append(source := SceneSource(_stacked(seen), own, block_size))
                pages = source if pages is None else ModdedScene(pages, source, block_size)
        assert pages is not None
        lister, has_save = Lister(channel, block_size, self._assets.describe), self._game and self._order.save
        open_save = self.open_save if has_save else None
        return LayeredScene(pages, channel, block_size, lister, self._read, self._generator(channel), open_save)

    def _generator(self, channel: Channel) -> Generate | None:
        is_generated = self._game is not None and channel.name in self._order.generated
        return partial(self._game.ask, "generate", channel.name) if self._game and is_generated else None

    def _read(self, path: str) -> bytes:
        return self._watcher.read(path) if self._watcher else self.files.read(path, limits.ASSET_BYTES)

    def _asset(self, key: AssetKey) -> Answer:
        try:
            data = bytes(self._read(key.path))
        except StreamerError as error:
            return error
        return AssetData(key, data, len(data), frames.digest(data) >> 1)


def _stacked(parts: list[Files]) -> Files:
    return parts[0] if len(parts) == 1 else mods.StackedFiles(parts)


def _link_to(files: Files) -> Link:
    if any(isinstance(mount._volume, WebFolder) for mount in files.mounts()):
        # Loose files cannot share a request, so in one batch they would only wait for the slowest.
        return Link(is_remote=True, batches=8, assets_per_batch=1)
    return Link(is_remote=True, batches=3, assets_per_batch=16) if files.is_remote() else Link()


def _manifest_of(store: MountedStore, scene_path: str | None) -> Manifest:
    if scene_path is None:
        return store.require_manifest()
    stored, scene = store.manifest(), Scene(SCENE_CHANNEL, scene_path)
    if stored is None:
        return manifest.make(4.0, [scene])
    if stored.channels.get(scene.name) == scene:
        return stored
    if scene.name in stored.channels:
        raise InvalidInputError(f'scene= streams as the channel "{scene.name}", but this world already has one')
    return manifest.make(stored.block_size, [*stored.channels.values(), scene])
