"""The reader answers the plan's batches from a VFS. It runs in worker threads and knows nothing of windows."""

import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from streamer.errors import InvalidInputError, StreamerError, detached
from streamer.formats import manifest
from streamer.maps.mounted_store import MountedStore
from streamer.model import limits
from streamer.model.channels import Scene
from streamer.model.keys import AssetKey, ChunkKey
from streamer.planning.requests import Answer, Content, HoldKey, Key, Listing, PageKey, SurveyKey
from streamer.runtime.map_source import MapSource
from streamer.runtime.scene_source import NOWHERE, AssetNames, SceneSource
from streamer.vfs.files import Files

SCENE_CHANNEL = "scene"
_TURN_S = 0.1


class Reader(Protocol):
    """All that the scheduler needs of storage. Its calls block, and any thread may make them."""

    manifest: manifest.Manifest

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        """One answer for each key. Problems with the data are answers too; an exception is a fault of ours."""

    def read_file(self, path: str) -> bytes: ...

    def counts(self) -> tuple[int, int]:
        """Reads and bytes read so far. Never waits."""


class LocalReader:
    def __init__(self, files: Files, scene: Scene | None) -> None:
        self.files = files
        self._turn = threading.Lock()
        store = MountedStore(files)
        self.manifest = store.require_manifest() if scene is None else _with_scene(store.manifest(), scene)
        self._assets = AssetNames(files)
        block_size = self.manifest.block_size
        self._sources: dict[str, MapSource | SceneSource] = {
            name: SceneSource(files, channel, block_size, self._assets)
            if isinstance(channel, Scene)
            else MapSource(store, channel, block_size)
            for name, channel in self.manifest.channels.items()
        }

    def answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        # Threads that trade the GIL at every system call take over twice the time of the same work done in turn.
        # The turn is only a courtesy, so that a read that hangs holds up no other.
        has_turn = self._turn.acquire(timeout=_TURN_S)
        try:
            return self._answer(keys)
        finally:
            if has_turn:
                self._turn.release()

    def _answer(self, keys: Sequence[Key]) -> Sequence[Answer]:
        groups: dict[tuple[type, str | None], list[Any]] = {}
        for key in keys:
            groups.setdefault((type(key), getattr(key, "channel", None)), []).append(key)
        answers: dict[Key, Answer] = {}
        for group in groups.values():
            try:
                answers.update(zip(group, self._answer_alike(group), strict=True))
            except StreamerError as error:
                answers.update(dict.fromkeys(group, error))
        return [detached(each) if isinstance(each := answers[key], StreamerError) else each for key in keys]

    def read_file(self, path: str) -> bytes:
        return self.files.read(path, limits.ASSET_BYTES)

    def counts(self) -> tuple[int, int]:
        return self.files.reads, self.files.bytes_read

    def _answer_alike(self, keys: list[Any]) -> Sequence[Answer]:
        match keys[0]:
            case AssetKey():
                return [self._asset(key.path) for key in keys]
            case HoldKey():
                return [self._hold(key.path) for key in keys]
            case SurveyKey(channel):
                return [self._sources[channel].survey()]
            case PageKey(channel):
                return self._sources[channel].listings([key.id for key in keys])
            case ChunkKey(channel) if isinstance(source := self._sources[channel], MapSource):
                return source.chunks(keys)
        raise AssertionError(keys[0])

    def _hold(self, path: str) -> Listing:
        key, size_bytes = self._assets.describe(path)
        return Listing([key], NOWHERE, np.array([size_bytes]))

    def _asset(self, path: str) -> Answer:
        try:
            data = self.read_file(path)
        except StreamerError as error:
            return error
        return Content(data, len(data))


def _with_scene(stored: manifest.Manifest | None, scene: Scene) -> manifest.Manifest:
    if stored is None:
        return manifest.make(4.0, [scene])
    if stored.channels.get(scene.name) == scene:
        return stored
    if scene.name in stored.channels:
        raise InvalidInputError(f'scene= streams as the channel "{scene.name}", but this world already has one')
    return manifest.make(stored.block_size, [*stored.channels.values(), scene])
