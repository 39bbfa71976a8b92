"""A folder's files into a pack, and an archive's files into a folder."""

from collections.abc import Callable
from pathlib import Path

from streamer.errors import LockedError, NotFoundError
from streamer.files.packs import writer
from streamer.files.storage import blobs, disk
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.volume import Entry, Volume
from streamer.formats import lfs
from streamer.model import paths


def create(
    folder: Path, output: Path, key: bytes | None, on_progress: Callable[[float, str], None]
) -> tuple[int, list[str]]:
    """Every file, as it is. Returns how many there were, and the warnings."""
    if not disk.is_folder(folder):
        raise NotFoundError(f"{folder}: there is no such folder")
    source, own = Folder(folder), output.resolve()
    entries = [entry for entry in source.walk() if Path(entry.location).resolve() != own]
    with writer.replacing(output, key) as pack:
        for number, entry in enumerate(entries, 1):
            add(pack, source, entry.path)
            on_progress(number / len(entries), entry.path)
    return len(entries), [str(lfs.pointer_error(entry.location)) for entry in entries if is_pointer(entry)]


def add(pack: writer.PackWriter, source: Volume, path: str, earlier: writer.Earlier | None = None) -> None:
    """A file that is saved while it is read would be packed as half of each version, under a checksum that holds."""
    if (entry := source.find(path)) is not None:
        pack.write_pieces(entry.path, blobs.pieces_of(entry.open()), earlier)
        if (after := source.find(path)) is not None and after.stamp == entry.stamp:
            return
    raise LockedError(f'{source.name}: "{path}" changed while it was being packed; try again')


def is_pointer(entry: Entry) -> bool:
    return entry.size_bytes < lfs.POINTER_BYTES and lfs.is_pointer(blobs.start_of(entry.open(), lfs.POINTER_BYTES))


def extract(archive: Volume, folder: Path, on_progress: Callable[[float, str], None]) -> int:
    """Never writes outside `folder`. Returns how many files there were."""
    entries = list(archive.walk())
    disk.make_folder(folder)
    target = Folder(folder)
    # All places first: a fresh listing after each new file would make this quadratic.
    locations = [target.locate(entry.path) for entry in entries]
    for parent in {location.parent for location in locations}:
        disk.remove_abandoned(parent)
    spellings: dict[str, Path] = {}
    for number, (entry, location) in enumerate(zip(entries, locations, strict=True), 1):
        parent = _make_folders(Path(target.name), location.parent, spellings)
        with disk.replacing(parent / location.name, durably=False) as file:
            file.fill(blobs.pieces_of(entry.open()))
        on_progress(number / len(entries), entry.path)
    return len(entries)


def _make_folders(root: Path, folder: Path, spellings: dict[str, Path]) -> Path:
    """Make `folder` below `root`. A pack may hold "Data/a" and "data/b", which on disk must share a folder."""
    made = root
    for name in folder.relative_to(root).parts:
        if (folded := paths.fold(str(made / name))) not in spellings:
            spellings[folded] = made / name
            disk.make_folder(made / name)
        made = spellings[folded]
    return made
