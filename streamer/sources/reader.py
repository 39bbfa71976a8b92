"""What the core needs of storage, and the reader that does the work."""

import itertools
import operator
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, StreamerError, detached
from streamer.files.net.web import Web
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import frames, manifest
from streamer.formats.manifest import Manifest
from streamer.maps.mounted_store import MountedStore
from streamer.model import limits
from streamer.model.channels import Scene
from streamer.model.keys import AssetKey, ChunkKey
from streamer.sources.compaction import BackgroundCompaction
from streamer.sources.downloads import Downloads
from streamer.sources.listings import NOWHERE
from streamer.sources.map_source import MapSource
from streamer.sources.overlaid_map import OverlaidStore
from streamer.sources.overlaid_scene import OverlaidScene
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

    def counts(self) -> tuple[int, int]:
        """Reads and bytes read so far. Never waits."""


class Game(Struct, frozen=True):
    """The way back to whoever is streaming, from any thread."""

    ask: Callable[..., Any]
    """Has the game's process do something by name, and waits for the result."""
    tell: Callable[[Notice | BaseException], None]


def open_reader(
    source: mounts.Source,
    order: Order,
    cleanup: ExitStack,
    web: Web | None = None,
    known: Manifest | None = None,
    game: Game | None = None,
) -> "LocalReader":
    """`known` is what an earlier reader found in world.json. With no `game` it reads the source as it is."""
    reader = LocalReader(Files(mounts.mounted(source, cleanup, order.key, web or order.web())), order, known)
    if game is not None:
        reader.serve(game, cleanup)
    return reader


class LocalReader:
    def __init__(self, files: Files, order: Order, known: Manifest | None = None) -> None:
        self.files = files
        self._order = order
        self._store = store = MountedStore(files)
        self.manifest = known or _manifest_of(store, order.scene)
        self.link = _link_to(files)
        self._assets, block_size = AssetNames(files), self.manifest.block_size
        self._maps: dict[str, MapSource] = {}
        self._stored_scenes: dict[str, SceneSource] = {}
        for name, channel in self.manifest.channels.items():
            if isinstance(channel, Scene):
                self._stored_scenes[name] = SceneSource(files, channel, block_size, self._assets)
            else:
                self._maps[name] = MapSource(store, channel, block_size)
        self._scenes: dict[str, SceneSource | OverlaidScene] = dict(self._stored_scenes)
        self._downloads = Downloads(files, self._stored_scenes, block_size)
        self._watcher: Watcher | None = None

    def serve(self, game: Game, cleanup: ExitStack) -> None:
        order, block_size = self._order, self.manifest.block_size
        for name, channel in self.manifest.channels.items():
            if not isinstance(channel, Scene) and (order.save or name in order.generated):
                store = OverlaidStore(self._store, channel, game.ask, bool(order.save), name in order.generated)
                self._maps[name] = MapSource(store, channel, block_size)
            elif isinstance(channel, Scene) and order.save:
                changes, rescan = partial(game.ask, "nodes", name), partial(game.tell, Notice(scenes=[name]))
                self._scenes[name] = OverlaidScene(
                    self._stored_scenes[name], channel, block_size, self._read, changes, rescan
                )
        if order.compact:
            cleanup.callback(BackgroundCompaction(self.files).close)
        if order.watch:
            self._watcher = Watcher(self.files, self.manifest.channels, self._stored_scenes, game.tell)
            cleanup.callback(self._watcher.close)

    def is_small(self) -> bool:
        """Whether a game would soon have all of it, so that there is little streaming to keep out of its way."""
        if any(os.path.getsize(mount._volume.name) > _SMALL_PACK_BYTES for mount in self.files.mounts()):
            return False  # Listing its fields would take a while.
        scene_bytes = sum(scene.size_bytes() for scene in self._stored_scenes.values())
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
        return self.files.reads, self.files.bytes_read

    def _answer_alike(self, keys: list[Any]) -> Sequence[Answer]:
        match keys[0]:
            case ChunkKey(channel):
                return self._maps[channel].chunks(keys)
            case AssetKey():
                self.files.prefetch(key.path for key in keys)
                return list(map(self._asset, keys))
            case HoldKey():
                described = self._assets.describe([key.path for key in keys])
                return [Listing([key], NOWHERE, np.array([0]), np.array([size])) for key, size in described.values()]
            case SurveyKey(channel):
                return [self._source(channel).survey()]
            case PageKey(channel):
                return self._source(channel).listings([key.id for key in keys])
            case DownloadKey():
                return list(map(self._downloads.survey, keys))
            case ParcelKey():
                return list(map(self._downloads.fetch, keys))
        raise AssertionError(keys[0])

    def _source(self, channel: str) -> MapSource | SceneSource | OverlaidScene:
        return self._maps.get(channel) or self._scenes[channel]

    def _read(self, path: str) -> bytes:
        return self._watcher.read(path) if self._watcher else self.files.read(path, limits.ASSET_BYTES)

    def _asset(self, key: AssetKey) -> Answer:
        try:
            data = bytes(self._read(key.path))
        except StreamerError as error:
            return error
        return AssetData(key, data, len(data), frames.digest(data) >> 1)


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
