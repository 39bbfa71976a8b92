"""Noticing what changes under a reader: files in folders, commits to packs, and mounts that come and go."""

import os
import threading
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from streamer.errors import DiskError, StreamerError
from streamer.files.storage import disk
from streamer.files.vfs.files import Files
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.volume import is_archive
from streamer.formats import field, frames, journal
from streamer.model import limits, paths
from streamer.model.channels import Channel, Raster, Scene, chunk_side, field_chunks
from streamer.model.grid import Cell
from streamer.sources.requests import Ground, Notice
from streamer.sources.scene_source import SceneSource

_QUIET_MS, _LONGEST_BURST_MS, _TICK_MS = 15, 100, 40
_CLOSE_WAIT_S = 0.3
_FAR = 2**62


class Watcher:
    def __init__(
        self,
        files: Files,
        channels: Mapping[str, Channel],
        scenes: Mapping[str, list[SceneSource]],
        tell: Callable[[Notice | BaseException], None],
    ) -> None:
        """Whatever changes after this returns is told, on any thread. So is a fault of our own."""
        self._tell = tell
        self._files = files
        self._channels = channels
        self._scenes = scenes
        self._read: dict[str, tuple[Hashable, int | None]] = {}
        """The stamp and the digest of each file as it was last handed out."""
        self._fields: set[Cell] = set()
        self._started, self._closing = threading.Event(), threading.Event()
        self._fault: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="streamer watcher", daemon=True)
        self._thread.start()
        self._started.wait()
        if self._fault is not None:
            raise DiskError(f"{files.name} cannot be watched: {self._fault}")

    def read(self, path: str) -> bytes:
        """Read a file, and watch it from now on, even if it is missing."""
        before = self._read.get(path)
        try:
            return self._read_and_note(path)
        finally:
            # This read came between a change and its event. Others may still hold what the file was.
            if before is not None and self._has_changed_since(path, *before):
                self._tell(Notice(files=[path]))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_WAIT_S)

    def _read_and_note(self, path: str) -> bytes:
        self._read[path] = stamp, _ = self._files.stamp(path), None
        data = self._files.read(path, limits.ASSET_BYTES)
        self._read[path] = stamp, frames.digest(data)
        return data

    def _run(self) -> None:
        try:
            state: object = self._archives()
            while not self._closing.is_set():
                watched = self._folders()
                with closing(self._bursts(list(watched))) as bursts:
                    for locations in bursts:
                        self._started.set()
                        if self._folders() != watched:
                            break
                        state, before = self._archives(), state
                        if locations or state != before:
                            self._look(locations, everywhere=state != before)
                state = None  # Anything may change before the next watch has begun.
        except Exception as fault:
            self._fault = fault
            if self._started.is_set():
                self._tell(fault)
        finally:
            self._started.set()

    def _bursts(self, folders: list[str]) -> Generator[list[Path], None, None]:
        """What changed in folders, and an empty list at each tick of quiet. It ends when one is deleted."""
        import watchfiles

        if not folders:
            while not self._closing.wait(_TICK_MS / 1000):
                yield []
            return
        for changes in watchfiles.watch(
            *folders,
            watch_filter=lambda _, name: not (name.endswith(disk.TEMPORARY_SUFFIX) or ".git" in Path(name).parts[-4:]),
            debounce=_LONGEST_BURST_MS,
            step=_QUIET_MS,
            rust_timeout=_TICK_MS,
            stop_event=self._closing,
            yield_on_timeout=True,
            raise_interrupt=False,
            ignore_permission_denied=True,
        ):
            if any((watchfiles.Change.deleted, folder) in changes for folder in folders):
                return
            yield [Path(name) for _, name in changes]

    def _folders(self) -> dict[str, int]:
        """With their inodes, because a watch stays with its folder when an export puts another in its place."""
        folders = {}
        for mount in self._files.mounts():
            if isinstance(mount._volume, Folder):
                with suppress(OSError):
                    folders[mount._volume.name] = os.stat(mount._volume.name).st_ino
        return folders

    def _archives(self) -> list[tuple[object, Hashable]]:
        """Changes with any mount, unmount, patch, or new file in the place of a mounted one."""
        state: list[tuple[object, Hashable]] = []
        for mount in self._files.mounts():
            generation = None
            with suppress(StreamerError, OSError):  # Half written, or closed under us. The next tick looks again.
                mount._follow_replacement()
                generation = mount._volume.generation()
            state.append((mount._volume, generation))
        return state

    def _look(self, locations: list[Path], *, everywhere: bool) -> None:
        names = {paths.fold(location.name) for location in locations}
        everywhere = everywhere or any(map(is_archive, names))
        # A folder that comes or goes is one event, whatever was in it.
        read = [path for path in list(self._read) if everywhere or not names.isdisjoint(paths.fold(path).split("/"))]
        self._fields.update(filter(None, map(field.field_named, names)))
        is_mid_commit = any(isinstance(m._volume, Folder) and _has_journal(m._volume) for m in self._files.mounts())
        notice = Notice(
            list(self._ground(everywhere=everywhere or field.FOLDER in names)),
            [name for name, layers in self._scenes.items() if any(each.has_changed() for each in layers)],
            list(filter(self._differs, read)),
        )
        if not is_mid_commit:  # Until its journal goes, a commit's fields read as they were.
            self._fields.clear()
        if notice:
            self._tell(notice)

    def _ground(self, *, everywhere: bool) -> Iterator[Ground]:
        for channel in self._channels.values():
            if everywhere and not isinstance(channel, Scene):
                yield channel.name, -_FAR, -_FAR, _FAR, _FAR
            elif not isinstance(channel, Scene):
                side = field_chunks(channel)
                reach = -(-channel.border // chunk_side(channel)) if isinstance(channel, Raster) else 0
                for x, z in ((fx * side, fz * side) for fx, fz in self._fields):
                    yield channel.name, x - reach, z - reach, x + side + reach, z + side + reach

    def _differs(self, path: str) -> bool:
        stamp, digest = self._read[path]
        if self._files.stamp(path) != stamp:
            with suppress(StreamerError):
                self._read_and_note(path)
            return self._has_changed_since(path, stamp, digest)
        return False

    def _has_changed_since(self, path: str, stamp: Hashable, digest: int | None) -> bool:
        """A file that was saved again as it was has not changed."""
        new_stamp, new_digest = self._read[path]
        return new_stamp != stamp and (digest is None or new_digest != digest)


def _has_journal(folder: Folder) -> bool:
    return os.path.exists(os.path.join(folder.name, journal.PATH))
