"""A scene channel, as the pages that the plan asks for."""

import math
import threading
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from msgspec import Struct

from streamer.errors import CorruptDataError, NotFoundError, StreamerError, detached, is_passing
from streamer.files.vfs.files import Files, MountFiles
from streamer.formats import built, frames, node_ranges, scene_pages, scene_tree
from streamer.formats.scene_pages import PageId
from streamer.model import limits, paths
from streamer.model.channels import Scene
from streamer.model.keys import AssetKey
from streamer.model.node_table import NodeTable

_ALL_GROUND = (-math.inf, -math.inf, math.inf, math.inf, math.inf)


class AssetNames:
    """One key for each file, however the scenes spell it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[str, tuple[AssetKey, int]] = {}
        self._by_location: dict[str, AssetKey] = {}

    def describe(self, wanted: Collection[str]) -> dict[str, tuple[AssetKey, int]]:
        """Each path's key and size in bytes. What is wrong with a file is left for reading it to report."""
        self._files.prefetch((path for path in wanted if paths.fold(path) not in self._known), contents=False)
        return {path: self._describe(path) for path in wanted}

    def _describe(self, path: str) -> tuple[AssetKey, int]:
        folded = paths.fold(path)
        if folded not in self._known:
            described = AssetKey(path), 0
            with suppress(StreamerError):
                if (entry := self._files.find(path, may_download=False)) is not None:
                    # "data/a" and "data.pak/a" may be one file.
                    key = self._by_location.setdefault(entry.location, AssetKey(entry.path))
                    described = key, entry.size_bytes if entry.size_bytes <= limits.ASSET_BYTES else 0
            self._known.setdefault(folded, described)
        return self._known[folded]


class _BuiltPage(Struct, frozen=True):
    files: MountFiles
    path: str
    content_id: bytes
    name_shards: int

    def read(self) -> NodeTable:
        entry = self.files.find(self.path)
        # Pages of two versions of a scene could disagree about a node, and show it twice or never.
        if entry is None or entry.stamp != self.content_id:
            raise NotFoundError(
                f"{self.files.name}: this part of a scene was replaced; open the world again, or with watch=True"
            )
        return scene_pages.decode(self.files.read(entry, limits.SCENE_BYTES), entry.location)


_Pages: TypeAlias = list[tuple[PageId, tuple[float, ...], NodeTable | _BuiltPage | StreamerError]]


class _Version(Struct, frozen=True):
    grounds: dict[PageId, tuple[float, ...]]
    pages: dict[PageId, NodeTable | _BuiltPage | StreamerError]


class SceneSource:
    def __init__(self, files: Files, channel: Scene, block_size: float) -> None:
        self._files = files
        self._channel = channel
        self._block_size = block_size
        self._lock = threading.Lock()
        self._version: _Version | None = None
        self._sound: _Version | None = None
        """The last version that was not broken."""
        self._stamps: dict[str, Hashable] = {}
        """Of the files that were last read, or tried."""
        self._parsed_homes: dict[str, list[PageId]] = {}

    def has_changed(self) -> bool:
        return any(self._files.stamp(path) != stamp for path, stamp in list(self._stamps.items()))

    def grounds(self, *, is_fresh: bool = False) -> dict[PageId, tuple[float, ...]]:
        return self._current(is_fresh=is_fresh).grounds

    def homes(self, names: Sequence[str]) -> Sequence[Sequence[PageId]]:
        pages = {id_: page for id_, page in self._current().pages.items() if not isinstance(page, StreamerError)}
        if stored := next((page for page in pages.values() if isinstance(page, _BuiltPage)), None):
            return _built_homes(stored, self._channel.path, list(pages), names)
        with self._lock:
            if not self._parsed_homes:
                for id_, page in pages.items():
                    for name in page.names if isinstance(page, NodeTable) else ():
                        self._parsed_homes.setdefault(name, []).append(id_)
            return [self._parsed_homes.get(name, []) for name in names]

    def read(self, ids: Sequence[PageId]) -> Sequence[NodeTable | StreamerError | None]:
        pages = list(map(self._current().pages.get, ids))
        if stored := [page for page in pages if isinstance(page, _BuiltPage)]:
            stored[0].files.prefetch(page.path for page in stored)
        return [_attempt(page) if isinstance(page, _BuiltPage) else page for page in pages]

    def asset_paths(self) -> Iterator[str]:
        for page in self._current().pages.values():
            if not isinstance(page, StreamerError):
                nodes = page.read() if isinstance(page, _BuiltPage) else page
                yield from filter(None, nodes.assets())
                for ranges in set(node_ranges.ranges_by_row(nodes.properties).values()):
                    yield from (path for _, path in ranges.lods)

    def size_bytes(self) -> int:
        """Of the scene's own file."""
        entry = self._files.find(self._channel.path)
        return 0 if entry is None else entry.size_bytes

    def _current(self, *, is_fresh: bool = False) -> _Version:
        """If the files have come to be broken, the old version stands, beside a page that fails."""
        with self._lock:
            if self._version is None or (is_fresh and self.has_changed()):
                try:
                    self._version = self._sound = self._load(self._sound)
                    self._parsed_homes = {}
                except StreamerError as error:
                    if self._sound is None or is_passing(error):
                        self._stamps = dict.fromkeys(self._stamps, self)  # So that it is tried again.
                        raise
                    id_, sound = _id_of(error), self._sound
                    self._version = _Version(sound.grounds | {id_: _ALL_GROUND}, sound.pages | {id_: detached(error)})
            return self._version

    def _load(self, old: _Version | None) -> _Version:
        self._stamps = {self._channel.path: self._files.stamp(self._channel.path)}
        if (pages := self._built_pages()) is None:
            pages = self._parsed_pages()
        for id_, _, page in pages:
            if old is not None and isinstance(page, StreamerError) and id_ not in old.pages:
                raise page
        return _Version({id_: ground for id_, ground, _ in pages}, {id_: page for id_, _, page in pages})

    def _read(self, path: str) -> bytes:
        self._stamps[path] = self._files.stamp(path)
        return self._files.read(path, limits.SCENE_BYTES)

    def _built_pages(self) -> _Pages | None:
        """The scene as `build` split it, unless a mod or a patch has since replaced one of its files."""
        path = self._channel.path
        for mount in self._files.mounts():
            own = MountFiles(self._files, mount)
            if own.has_folder(built.FOLDER) and (entry := own.find(built.scene_path(path))) is not None:
                index = built.decode_scene(own.read(entry, limits.SCENE_BYTES), entry.location)
                found = (self._files.find(paths.clean(name)) for name, _ in index.files)
                if [each and each.stamp for each in found] == [content_id for _, content_id in index.files]:
                    watched = [built.scene_path(path), *(name for name, _ in index.files)]
                    self._stamps = {name: self._files.stamp(name) for name in watched}
                    view_distances = iter(index.view_distances)
                    return [
                        (
                            scene_pages.stamped(id_, content_id),
                            (*ground, next(view_distances, math.inf)),
                            _BuiltPage(own, built.scene_path(path, id_), content_id, index.name_shards),
                        )
                        for id_, ground, content_id in index.pages
                    ]
        return None

    def _parsed_pages(self) -> _Pages:
        tree = scene_tree.load(self._channel.path, self._read)
        split = scene_pages.split(tree.nodes, self._block_size)
        pages: _Pages = [(page.id, (*page.ground, page.view_distance), page.nodes) for page in split]
        # A broken include could have been anywhere, so every window hears of it, as a page that fails.
        return pages + [(_id_of(each), _ALL_GROUND, each) for each in tree.errors]


def _attempt(page: _BuiltPage) -> NodeTable | StreamerError:
    try:
        return page.read()
    except StreamerError as error:
        return error


def _id_of(error: StreamerError) -> PageId:
    return -1, 0, 0, 0, frames.digest(ascii(str(error)).encode()) >> 1


def _built_homes(stored: _BuiltPage, scene: str, ids: list[PageId], names: Sequence[str]) -> list[list[PageId]]:
    """By a hash of the name, so now and then there is a page too many."""
    hashes = list(map(built.name_hash, names))
    shard_paths = {each % stored.name_shards: built.names_path(scene, each % stored.name_shards) for each in hashes}
    stored.files.prefetch(shard_paths.values())
    shards = {}
    for number, path in shard_paths.items():
        if (entry := stored.files.find(path)) is None:
            raise CorruptDataError(f"{stored.files.name} is damaged: {path} is missing")
        shards[number] = built.decode_names(stored.files.read(entry, limits.SCENE_BYTES), len(ids), entry.location)
    rows = (shards[each % stored.name_shards] for each in hashes)
    return [
        [ids[page] for page in pages[keys == each].tolist()] for each, (keys, pages) in zip(hashes, rows, strict=True)
    ]
