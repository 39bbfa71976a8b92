"""A zip of a world's folder. Finder, Explorer and GitHub put the folder itself in it, so all lies one level down."""

from msgspec.structs import replace

from streamer.files.vfs.volume import Entry, Volume
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats import manifest
from streamer.model import paths

_DEEPEST = 4


class Unwrapped(Volume):
    """Shows the folder's contents at the root. A path as the zip spells it still works, and comes first."""

    def __init__(self, archive: ZipVolume, folder: str) -> None:
        self.name = archive.name
        self._archive = archive
        self._folder = folder

    def find(self, path: str) -> Entry | None:
        if entry := self._archive.find(path):
            return entry
        entry = self._archive.find(paths.join(self._folder, path))
        return entry and replace(entry, path=paths.below(self._folder, entry.path) or "")

    def listdir(self, path: str) -> list[str] | None:
        inside = self._archive.listdir(paths.join(self._folder, path))
        return self._archive.listdir(path) if inside is None else inside

    def close(self) -> None:
        self._archive.close()


def unwrapped(archive: ZipVolume, *, is_lowest: bool) -> Volume:
    """Without a world.json to go by, a lone folder may be a mod's `models`, whose files must hide no others."""
    top = folder = _lone_folder(archive, "")
    if top is None or archive.find(manifest.PATH):
        return archive
    while folder is not None and folder.count("/") < _DEEPEST:
        if archive.find(paths.join(folder, manifest.PATH)):
            return Unwrapped(archive, folder)
        folder = _lone_folder(archive, folder)
    if not all(map(_is_litter, archive.files_in(""))):
        return archive
    is_named_after_it = paths.fold(archive.name.replace("\\", "/").rpartition("/")[2]).startswith(paths.fold(top))
    return Unwrapped(archive, top) if is_lowest or is_named_after_it else archive


def _lone_folder(archive: ZipVolume, parent: str) -> str | None:
    folders = [paths.join(parent, name) for name in archive.folders_in(parent) if not _is_litter(name)]
    return folders[0] if len(folders) == 1 else None


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
