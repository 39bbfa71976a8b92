"""Which files of a world's folder go into its pack."""

import re
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from streamer.errors import InvalidInputError, StreamerError
from streamer.files.storage import blobs
from streamer.files.vfs import packing
from streamer.files.vfs.archives import Archives
from streamer.files.vfs.volume import Entry, Volume, is_archive
from streamer.files.vfs.wrapped import unwrapped
from streamer.files.vfs.zip_volume import ZipVolume
from streamer.formats import field, journal, lfs, manifest, pack, patch
from streamer.model import paths

_LITTER = re.compile(
    r"\..*|#.*#|.*~|.*\.(sw[op]|bak|orig|rej|tmp|pyc|blend\d+)|thumbs\.db|desktop\.ini|__pycache__|__macosx|cvs", re.I
)


def listed(folder: Volume, target: Path) -> list[Entry]:
    """All but litter, the map and the output. What would spoil the build is refused here, before any work."""
    root, target = Path(folder.name).resolve(), target.resolve()
    inner = paths.fold(target.relative_to(root).as_posix()) if target.is_relative_to(root) else None
    if inner and (_is_ours(inner) or _is_content(folder.find(inner))):
        raise InvalidInputError(f"{target} is part of the world; name another file for the pack")

    def is_skipped(path: str) -> bool:
        return (folded := paths.fold(path)) == inner or field.is_path(folded) or is_litter(_name(path))

    entries = list(folder.walk(is_skipped))
    refuse_pointers(entries)
    return [entry for entry in entries if not _is_ours(paths.fold(entry.path))]


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def refuse_pointers(entries: Collection[Entry]) -> None:
    if pointers := [entry.location for entry in entries if packing.is_pointer(entry)]:
        others = f" (one of {len(pointers):,})" if len(pointers) > 1 else ""
        raise lfs.pointer_error(pointers[0] + others)


def reason_to_leave_out(entry: Entry, key: bytes | None) -> str | None:
    """Earlier releases are told by what they hold, whatever their names. Each would otherwise ship inside the next."""
    start = blobs.start_of(entry.open(), pack.DATA_START)
    if start == key:
        return "it is the pack's key"
    if not (pack.is_pack(start) or is_archive(entry.path)):
        return None
    try:
        with closing(Archives(key, "cp437").open(entry.open())) as archive:
            if archive.find(patch.RECIPE_PATH):
                return "it is a patch"
            return "it is an earlier build, or another world" if _holds_a_world(archive, key) else None
    except StreamerError:
        return "it is a pack that is damaged or has another key" if pack.is_pack(start) else None


def _holds_a_world(archive: Volume, key: bytes | None) -> bool:
    if not isinstance(archive, ZipVolume):
        return archive.find(manifest.PATH) is not None
    root = unwrapped(archive, is_lowest=True)
    for name in root.listdir("") or ():  # A build, zipped for a store.
        if name.lower().endswith(".pak") and (entry := root.find(name)):
            with suppress(StreamerError), closing(Archives(key, "cp437").open(entry.open())) as inner:
                if inner.find(manifest.PATH):
                    return True
    return root.find(manifest.PATH) is not None


def _is_ours(folded: str) -> bool:
    return folded in (manifest.PATH, journal.PATH) or field.is_path(folded)


def _is_content(entry: Entry | None) -> bool:
    """Whether writing the pack over it would lose something."""
    if entry is None or not entry.size_bytes or entry.path.lower().endswith(".pak"):
        return False
    return not pack.is_pack(blobs.start_of(entry.open(), pack.DATA_START))


def _name(path: str) -> str:
    return path.rpartition("/")[2]
