"""All of a remote world, cut into parcels of about equal size, for a window that downloads it."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec import Struct

from streamer.errors import LimitError
from streamer.files.vfs.files import Files
from streamer.files.vfs.web_volumes import WebFolder, WebPack
from streamer.formats import built
from streamer.formats.pack import Record
from streamer.formats.segments import SEGMENT_BYTES
from streamer.model.grid import FIELD_BLOCKS, Cell
from streamer.sources.requests import DownloadKey, ParcelKey, Survey
from streamer.sources.scene_source import SceneSource

_PARCELS = 256
_SMALLEST_BYTES = 128 * 2**10
_LAST = 2**50, 2**50  # For what belongs to no field.


class _Parcel(Struct, frozen=True):
    field: Cell
    fetch: Callable[[], None]


class Downloads:
    def __init__(self, files: Files, scenes: dict[str, list[SceneSource]], block_size: float) -> None:
        self._field_size = FIELD_BLOCKS * block_size
        self._files = files
        self._scenes = scenes
        self._lock = threading.Lock()
        self._parcels: dict[tuple[str, ...], list[_Parcel]] = {}

    def survey(self, key: DownloadKey) -> Survey:
        fields = np.array([parcel.field for parcel in self._listed(key.channels)], float).reshape(-1, 2).T
        return Survey(np.arange(fields.shape[1])[:, None], np.concatenate([fields, fields + 1]) * self._field_size)

    def fetch(self, key: ParcelKey) -> None:
        self._listed(key.channels)[key.number].fetch()

    def _listed(self, channels: tuple[str, ...]) -> list[_Parcel]:
        with self._lock:
            if channels not in self._parcels:
                self._parcels[channels] = list(self._find(channels))
            return self._parcels[channels]

    def _find(self, channels: tuple[str, ...]) -> Iterator[_Parcel]:
        scenes = [source for name, layers in self._scenes.items() if name in channels for source in layers]
        volumes = [mount._volume for mount in self._files.mounts()]
        for volume in volumes:
            if isinstance(volume, WebPack):
                # Nothing tells which files an asset will ask for, so only a window with no scene leaves any out.
                wanted = built.is_needed_for(channels, with_files=bool(scenes) or not self._scenes)
                yield from _of_pack(volume, [record for record in volume.reader.files() if wanted(record.path)])
        if any(isinstance(volume, WebFolder) for volume in volumes):
            loose = list(dict.fromkeys(path for scene in scenes for path in scene.asset_paths()))
            step = -(-len(loose) // _PARCELS) or 1
            for start in range(0, len(loose), step):
                yield _Parcel(_LAST, partial(self._files.keep, loose[start : start + step]))
        yield _Parcel(_LAST, partial(self._files.keep, []))  # It looks over all that was kept before.


def _of_pack(volume: WebPack, records: list[Record]) -> Iterator[_Parcel]:
    stored = sorted({each.offset: each for each in records if each.size_bytes}.items())
    total_bytes, room_bytes = sum(record.stored_bytes for _, record in stored), volume.remote.cache.room_bytes
    if total_bytes > room_bytes:
        raise LimitError(f"{volume.name} has {total_bytes:,} bytes to download; raise cache_limit_bytes to keep them")
    parts: list[tuple[Record, int]] = []
    size_bytes = 0.0
    for _, record in stored:
        count = -(-record.size_bytes // SEGMENT_BYTES)
        for number in range(count):
            parts.append((record, number))
            if (size_bytes := size_bytes + record.stored_bytes / count) >= max(total_bytes / _PARCELS, _SMALLEST_BYTES):
                yield _Parcel(built.field_of(parts[0][0].path) or _LAST, partial(_keep, volume, parts))
                parts, size_bytes = [], 0
    yield _Parcel(_LAST, partial(_keep, volume, parts))


def _keep(volume: WebPack, parts: list[tuple[Record, int]]) -> None:
    tables = {record: volume.reader.table(record) for record in {record for record, _ in parts}}
    volume.remote.keep([tables[record][number] for record, number in parts])
