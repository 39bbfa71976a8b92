"""The world that an import writes to. If the import fails, the world is left as it was."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from streamer.errors import InvalidInputError, LockedError, os_errors
from streamer.files.storage import disk
from streamer.files.vfs.folder import Folder
from streamer.formats import field, manifest
from streamer.maps import editor, private
from streamer.model.channels import Channel, Raster


class Destination:
    def __init__(self, folder: Path, opened: editor.Editor, unmake: ExitStack | None) -> None:
        self.editor = opened
        self.is_new = unmake is not None
        self._unmake = unmake
        self._folder = Folder(folder)
        self._copies, self._undo = ExitStack(), ExitStack()

    def read_file(self, path: str) -> bytes | None:
        return disk.read_if_there(self._folder.locate(path))

    def write_file(self, path: str, data: bytes) -> None:
        self.write_files({path: data})

    def write_files(
        self, files: Mapping[str, bytes], on_progress: Callable[[float], None] = lambda share: None
    ) -> None:
        """In order. Finding a place lists its folder anew after each change there, so all are found first."""
        locations = list(map(self._folder.locate, files))
        for folder in {location.parent for location in locations}:
            disk.remove_abandoned(folder)
        for done, (location, data) in enumerate(zip(locations, files.values(), strict=True), 1):
            with os_errors(location):
                if disk.exists(location):
                    aside = tempfile.TemporaryDirectory(dir=Path(self._folder.name, private.FOLDER))
                    kept = Path(self._copies.enter_context(aside), "file")
                    shutil.copy2(location, kept)
                    self._undo.callback(disk.system.replace, kept, location)
                else:
                    self._undo.callback(_remove, _first_missing(location))
                disk.make_folder(location.parent)
                disk.write_whole(location, data)
            on_progress(done / len(files))

    def existing(self, name: str) -> Channel | None:
        return self.editor.channels.get(name)

    def clear(self, channel: Raster) -> None:
        editor.clear_channel(self.editor, channel)

    def commit(self) -> None:
        """All so far stays, whatever fails later."""
        self.editor.commit("import")
        self._undo.pop_all()
        if self._unmake is not None:
            self._unmake.pop_all()

    def close(self) -> None:
        """Take back the files that were written since the last commit."""
        with self._copies:
            self._undo.close()


@contextmanager
def importing(folder: Path, block_size: float = 4.0) -> Iterator[Destination]:
    """Opens the world, or makes it with `block_size` if there is none, and commits at the end."""
    with ExitStack() as unmake:
        if exists := has_world(folder):
            opened = editor.edit(folder)
        else:
            made = [folder / manifest.PATH, folder / private.FOLDER, folder / field.FOLDER]
            missing = {_first_missing(each) for each in made if not disk.exists(each)}
            for each in missing:
                unmake.callback(_remove, each)
            try:
                opened = editor.create(folder, [], block_size=block_size)
            except (LockedError, InvalidInputError):  # Someone else has just made them.
                unmake.pop_all()
                raise
        with opened, closing(Destination(folder, opened, None if exists else unmake)) as destination:
            yield destination
            destination.commit()


def has_world(folder: Path) -> bool:
    return disk.is_folder(folder) and Folder(folder).find(manifest.PATH) is not None


def _first_missing(location: Path) -> Path:
    """The outermost of what writing to `location` will create."""
    location = location.absolute()
    while not disk.exists(location.parent):
        location = location.parent
    return location


def _remove(location: Path) -> None:
    with suppress(OSError):  # The error that stopped the import matters more.
        shutil.rmtree(location) if disk.is_folder(location) else location.unlink()
