"""What the scheduler needs of storage, and the reader that does the work."""

import itertools
import operator
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, StreamerError, detached
from streamer.files.net.cache import DEFAULT_LIMIT_BYTES
from streamer.files.net.web import DEFAULT_TIMEOUT_S, Web
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import manifest
from streamer.maps.mounted_store import MountedStore
from streamer.model import limits
from streamer.model.channels import Scene
from streamer.model.keys import AssetKey, ChunkKey
from streamer.planning.requests import (
    Answer,
    Content,
    DownloadKey,
    FindKey,
    HoldKey,
    Key,
    Link,
    Listing,
    PageKey,
    ParcelKey,
    RescanKey,
    SurveyKey,
    WatchKey,
)
from streamer.reading.downloads import Downloads
from streamer.reading.listings import NOWHERE
from streamer.reading.map_source import MapSource
from streamer.reading.scene_source import AssetNames, SceneSource
from streamer.reading.turns import Turns
from streamer.reading.upkeep import Upkeep
from streamer.reading.watching import Watcher

SCENE_CHANNEL = "scene"
_LARGE_SCENE_BYTES = limits.MIB


class Reader(Protocol):
    """Any thread may call it."""

    manifest: manifest.Manifest
    link: Link

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        """Waits for one answer to each key. Problems with the data are answers too; an exception is a fault of ours."""

    def counts(self) -> tuple[int, int]:
        """Reads and bytes read so far. Never waits."""


class Order(Struct, frozen=True):
    """How to read a source, as plain data that can be sent to another process."""

    scene: str | None = None
    key: bytes | None = None
    cache: bytes | None = None
    cache_limit_bytes: float = DEFAULT_LIMIT_BYTES
    compact: bool = False
    watch: bool = False
    network_timeout_s: float = DEFAULT_TIMEOUT_S

    def web(self) -> Web:
        return Web(
            None if self.cache is None else os.fsdecode(self.cache), self.cache_limit_bytes, self.network_timeout_s
        )


def open_reader(
    source: mounts.Source,
    order: Order,
    cleanup: ExitStack,
    *,
    pause: Callable[[], None] = lambda: None,
    web: Web | None = None,
) -> "LocalReader":
    """`pause` is called between steps, and may hold them back."""
    files = Files(mounts.mounted(source, cleanup, order.key, web or order.web()), pause)
    scene = None if order.scene is None else Scene(SCENE_CHANNEL, order.scene)
    reader = LocalReader(files, scene, cleanup.enter_context(closing(Turns())))
    if order.compact:
        cleanup.callback(Upkeep(files, pause).close)
    if order.watch:
        cleanup.callback(reader.start_watching().close)
    return reader


def answer_by_kind(keys: Sequence[Key], answer_alike: Callable[[list[Any]], Sequence[Answer]]) -> list[Answer]:
    """Neighbouring keys of one type and channel are answered together. An error that is raised answers them all."""
    answers: list[Answer] = []
    for kind, of_kind in itertools.groupby(keys, type):
        for _, alike in itertools.groupby(
            of_kind, operator.attrgetter("channel") if hasattr(kind, "channel") else type
        ):
            group = list(alike)
            try:
                answers += answer_alike(group)
            except StreamerError as error:
                answers += [error] * len(group)
    if not any(issubclass(kind, StreamerError) for kind in set(map(type, answers))):
        return answers
    return [detached(each) if isinstance(each, StreamerError) else each for each in answers]


def read_file(reader: Reader, path: str) -> bytes:
    (answer,) = reader.answer([AssetKey(path)])
    if isinstance(answer, StreamerError):
        raise answer
    assert isinstance(answer, Content)
    return bytes(answer.value)


class LocalReader:
    def __init__(self, files: Files, scene: Scene | None, turns: Turns | None = None) -> None:
        self.files = files
        self._turns = turns
        store = MountedStore(files)
        self.manifest = store.require_manifest() if scene is None else _with_scene(store.manifest(), scene)
        self.link = _link_to(files)
        self._assets = AssetNames(files)
        self._maps: dict[str, MapSource] = {}
        self._scenes: dict[str, SceneSource] = {}
        for name, channel in self.manifest.channels.items():
            if isinstance(channel, Scene):
                self._scenes[name] = SceneSource(files, channel, self.manifest.block_size, self._assets)
            else:
                self._maps[name] = MapSource(store, channel, self.manifest.block_size)
        self._downloads = Downloads(files, self._scenes)
        self._watcher: Watcher | None = None

    def start_watching(self) -> Watcher:
        self._watcher = Watcher(self.files, self.manifest.channels, self._scenes)
        return self._watcher

    def has_large_scene(self) -> bool:
        return sum(scene.bytes_to_parse() for scene in self._scenes.values()) > _LARGE_SCENE_BYTES

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        if self._watcher is not None and keys == [WatchKey()]:
            return [self._watcher.next_notice()]
        if self._turns is None or self.files.is_remote():
            return self._answer_now(keys)
        return self._turns.take(partial(self._answer_now, keys))

    def counts(self) -> tuple[int, int]:
        return self.files.reads, self.files.bytes_read

    def _answer_now(self, keys: Sequence[Key]) -> Sequence[Answer]:
        self.files.pause()
        return answer_by_kind(keys, self._answer_alike)

    def _answer_alike(self, keys: list[Any]) -> Sequence[Answer]:
        match keys[0]:
            case ChunkKey(channel):
                return self._maps[channel].chunks(keys)
            case AssetKey():
                self.files.prefetch(key.path for key in keys)
                return [self._asset(key.path) for key in keys]
            case HoldKey():
                return [self._hold(key.path) for key in keys]
            case SurveyKey(channel):
                return [self._source(channel).survey()]
            case PageKey(channel):
                return self._source(channel).listings([key.id for key in keys])
            case RescanKey(channel):
                return [self._scenes[channel].rescan()]
            case FindKey(channel):
                return [self._scenes[channel].homes(key.names) for key in keys]
            case DownloadKey():
                return list(map(self._downloads.survey, keys))
            case ParcelKey():
                return list(map(self._downloads.fetch, keys))
        raise AssertionError(keys[0])

    def _source(self, channel: str) -> MapSource | SceneSource:
        return self._maps.get(channel) or self._scenes[channel]

    def _hold(self, path: str) -> Listing:
        key, size_bytes = self._assets.describe([path])[path]
        return Listing([key], NOWHERE, np.array([0]), np.array([size_bytes]))

    def _asset(self, path: str) -> Answer:
        try:
            data = self._watcher.read(path) if self._watcher else self.files.read(path, limits.ASSET_BYTES)
        except StreamerError as error:
            return error
        return Content(data, len(data))


def _link_to(files: Files) -> Link:
    if any(isinstance(mount._volume, WebFolder) for mount in files.mounts()):
        # Loose files cannot share a request, so in one batch they would only wait for the slowest.
        return Link(is_remote=True, batches=8, assets_per_batch=1)
    return Link(is_remote=True, batches=3) if files.is_remote() else Link()


def _with_scene(stored: manifest.Manifest | None, scene: Scene) -> manifest.Manifest:
    if stored is None:
        return manifest.make(4.0, [scene])
    if stored.channels.get(scene.name) == scene:
        return stored
    if scene.name in stored.channels:
        raise InvalidInputError(f'scene= streams as the channel "{scene.name}", but this world already has one')
    return manifest.make(stored.block_size, [*stored.channels.values(), scene])
