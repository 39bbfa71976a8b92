"""The editable map."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.formats import built, field, manifest
from streamer.maps import commits, edits
from streamer.maps.field_store import FieldStore
from streamer.maps.map import Map, sample_origin
from streamer.model import channels as channel_model
from streamer.model import checks
from streamer.model.channels import Channel
from streamer.storage import disk, locks
from streamer.vfs import mounts
from streamer.vfs.files import Files, MountFiles
from streamer.vfs.folder import Folder

PRIVATE_FOLDER = ".streamer"


class Editor(Map):
    """A map that can be changed, by one thread of one editor at a time.

    Changes stay in memory, where this editor's own reads see them, until `commit`. Leaving `with` commits; leaving
    it by an exception rolls back.
    """

    def __init__(self, folder: Folder, cleanup: ExitStack) -> None:
        self._folder = folder
        files = Files(mounts.mounted(folder.name, cleanup))
        self._fields = FieldStore(MountFiles(files, files.mounts()[0]))
        commits.recover(folder, self._fields)
        super().__init__(files, cleanup)
        self._committed_manifest = self._manifest
        self._store = self._edited = edits.EditedStore(self._fields)

    def add_channel(self, channel: Channel) -> None:
        self._check_open()
        self._manifest = manifest.make(self.block_size, [*self._manifest.channels.values(), channel])

    def write_block(self, channel: str, bx: int, bz: int, data: ArrayLike | bytes) -> None:
        """Replace one block: a raster's (samples, samples), or any number of records."""
        stored = channel_model.find_stored(self._channels_with(channel), channel)
        self._edited.write_block(stored, checks.whole(bx, "bx"), checks.whole(bz, "bz"), edits.as_block(stored, data))

    def delete_block(self, channel: str, bx: int, bz: int) -> None:
        """Make a block unwritten again. It is no error if it already is."""
        stored = channel_model.find_stored(self._channels_with(channel), channel)
        self._edited.write_block(stored, checks.whole(bx, "bx"), checks.whole(bz, "bz"), None)

    def write_samples(self, channel: str, sx: int, sz: int, data: ArrayLike) -> None:
        """Write a [z, x] array with its first sample at (sx, sz). It need not line up with blocks."""
        raster = channel_model.find_raster(self._channels_with(channel), channel)
        self._edited.write_samples(raster, *sample_origin(raster, sx, sz), edits.as_samples(raster, data))

    def commit(self, label: str = "") -> None:
        """Put all changes on disk, or none. If it raises, they are still here to be committed again."""
        self._check_open()
        checks.text(label, "label")
        commits.recover(self._folder, self._fields)
        writes = commits.prepare(self._fields, self._edited, self._manifest.channels)
        new_manifest = None if self._manifest is self._committed_manifest else manifest.encode(self._manifest)
        if writes or new_manifest:
            try:
                commits.commit(self._folder, writes, new_manifest)
            except BaseException:
                with suppress(StreamerError):  # The journal stays in force until a later attempt succeeds.
                    commits.recover(self._folder, self._fields)
                raise
        self._committed_manifest = self._manifest
        self._edited.edits.clear()

    def rollback(self) -> None:
        """Forget all changes since the last commit."""
        self._manifest = self._committed_manifest
        self._edited.edits.clear()

    def close(self) -> None:
        """Commit, and let the next editor in. To discard the changes instead, call `rollback` first."""
        try:
            if self._cleanup is not None:
                self.commit()
        finally:
            super().close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self.rollback()
            super().close()

    def _refresh(self) -> None:
        """Only this editor adds channels."""


def create(folder: disk.Location, channels: Iterable[Channel], *, block_size: float = 4.0) -> Editor:
    """Start a world in a folder, which may already hold scenes and assets but not another world."""
    new = manifest.make(block_size, channels)
    location = disk.location_of(folder)
    if location.exists() and not location.is_dir():
        raise InvalidInputError(f"{location} is a file, not a folder")
    disk.make_folder(location)
    with ExitStack() as cleanup:
        volume = _lock(location, cleanup)
        if volume.find(manifest.PATH) or any(map(field.field_named, volume.listdir(field.FOLDER) or ())):
            raise InvalidInputError(f"{location} already holds a world; open it with edit()")
        volume.write(manifest.PATH, manifest.encode(new))
        return Editor(volume, cleanup)


def edit(folder: disk.Location) -> Editor:
    """Open a world's folder for changes. Raises `LockedError` if another editor has it."""
    with ExitStack() as cleanup:
        return Editor(_lock(editable_folder(folder), cleanup), cleanup)


def editable_folder(folder: disk.Location) -> Path:
    location = disk.location_of(folder)
    if location.is_file() or (location / built.FOLDER).exists():
        raise InvalidInputError(f"{location} is not an editable world; use the folder that it was built from")
    if not location.is_dir() or Folder(location).find(manifest.PATH) is None:
        raise NotFoundError(f"{location} is not a world: it has no {manifest.PATH}")
    return location


def _lock(location: Path, cleanup: ExitStack) -> Folder:
    volume = Folder(location)
    if volume.find(f"{PRIVATE_FOLDER}/.gitignore") is None:
        volume.write(f"{PRIVATE_FOLDER}/.gitignore", b"*\n")
    lock = volume.locate(f"{PRIVATE_FOLDER}/editor.lock")
    cleanup.enter_context(locks.exclusive(lock, f"{location} is open in another editor"))
    return volume
