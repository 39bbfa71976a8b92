"""The folder inside a world where each copy keeps what is its own, such as locks. Git ignores it."""

from contextlib import AbstractContextManager
from pathlib import Path

from streamer.files.storage import disk, locks

FOLDER = ".streamer"
_PATIENCE_S = 30.0


def file(world: Path, name: str) -> Path:
    """Makes the folder if need be."""
    folder = world / FOLDER
    if not disk.exists(folder / ".gitignore"):
        disk.make_folder(folder)
        disk.write_whole(folder / ".gitignore", b"*\n")
    return folder / name


def changing_fields(world: Path) -> AbstractContextManager[None]:
    """Take turns at reading field files and then writing them, so that none is replaced in between."""
    return locks.exclusive(file(world, "fields.lock"), f"{world}: another program is changing the fields", _PATIENCE_S)
