"""The world that an import writes to. If the import fails, the world is left as it was."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from streamer.errors import os_errors
from streamer.files.storage import disk
from streamer.files.vfs.folder import Folder
from streamer.formats import manifest
from streamer.maps import checkouts, editor
from streamer.model.channels import Channel, Raster


class Destination:
    def __init__(self, folder: Path, opened: editor.Editor, undo: ExitStack, keep: Path) -> None:
        self.editor = opened
        self._folder = Folder(folder)
        self._undo = undo
        self._keep = keep

    def read_file(self, path: str) -> bytes | None:
        location = self._folder.locate(path)
        with os_errors(location):
            return location.read_bytes() if disk.is_file(location) else None

    def write_file(self, path: str, data: bytes) -> None:
        location = self._folder.locate(path)
        with os_errors(location):
            if disk.exists(location):
                kept = Path(tempfile.mkdtemp(dir=self._keep), "file")
                shutil.copy2(location, kept)
                self._undo.callback(disk.system.replace, kept, location)
            else:
                self._undo.callback(_remove, _first_missing(location))
        self._folder.write(path, data)

    def existing(self, name: str) -> Channel | None:
        return self.editor.channels.get(name)

    def clear(self, channel: Raster) -> None:
        editor.clear_channel(self.editor, channel)


@contextmanager
def importing(folder: Path, block_size: float = 4.0) -> Iterator[Destination]:
    """Opens the world, or makes it with `block_size` if there is none, and commits at the end."""
    with ExitStack() as undo:
        if disk.is_folder(folder) and Folder(folder).find(manifest.PATH):
            opened = editor.edit(folder)
        else:
            made = [folder / manifest.PATH, folder / checkouts.PRIVATE_FOLDER]
            missing = {_first_missing(each) for each in made if not disk.exists(each)}
            opened = editor.create(folder, [], block_size=block_size)
            for each in missing:
                undo.callback(_remove, each)
        with (
            opened,
            tempfile.TemporaryDirectory(dir=folder / checkouts.PRIVATE_FOLDER) as keep,
            ExitStack() as undo_files,
        ):
            yield Destination(folder, opened, undo_files, Path(keep))
            opened.commit("import")
            undo_files.pop_all()
        undo.pop_all()


def _first_missing(location: Path) -> Path:
    """The outermost of what writing to `location` will create."""
    location = location.absolute()
    while not disk.exists(location.parent):
        location = location.parent
    return location


def _remove(location: Path) -> None:
    with suppress(OSError):  # The error that stopped the import matters more.
        shutil.rmtree(location) if disk.is_folder(location) else location.unlink()
