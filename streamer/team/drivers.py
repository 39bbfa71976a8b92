"""What git runs on field files, and the way out of a conflict."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamer.errors import InvalidInputError, StreamerError, os_errors
from streamer.formats import field, frames
from streamer.maps import checkouts
from streamer.model.grid import Cell
from streamer.team import merging, updates, versions
from streamer.team.clone import Clone
from streamer.team.versions import Address, Version


def merge(path: str, base: Path, ours: Path, theirs: Path) -> list[Address]:
    """Leave the merged field in `ours`, and return the conflicts. If there are any, git keeps both sides staged."""
    merged = merging.merge_field(path, _read(base), _read(ours), _read(theirs))
    with os_errors(ours):
        ours.write_bytes(merged.data or _blank(versions.cell_of(path)))
    return merged.conflicts


def diff(arguments: Sequence[str]) -> Iterator[str]:
    """Git passes the path, then a file, an id and a mode for each side, then any new path. Unmerged: the path alone."""
    path = arguments[0]
    if len(arguments) < 7:
        yield f"{path}: unmerged"
        return
    new_path = arguments[7] if len(arguments) > 7 else path
    try:
        old, new = _version(path, Path(arguments[1])), _version(new_path, Path(arguments[4]))
        # Git takes a removed field and a new one for a rename if their bytes are alike.
        pairs = [(old, new)] if old.cell == new.cell else [(old, _absent(old)), (_absent(new), new)]
        for before, after in pairs:
            changes = versions.changes(before, after)
            yield f"{after.name}: {len(changes):,} block{' differs' if len(changes) == 1 else 's differ'}"
            yield from (f"  {change.kind} {change.address}" for change in changes)
    except StreamerError as error:  # If a driver fails, git drops the rest of the diff.
        yield str(error)


def listing(location: Path) -> Iterator[str]:
    """A line for each block, for `git show` and `git log -p`, which compare text and never call `diff`."""
    try:
        version = _version(location.name, location)
        for name in version.layers:
            for address, block in sorted(dict(version.blocks(name, version.chunks(name))).items()):
                yield f"{address} {frames.digest(block.tobytes()):016x}"
    except StreamerError as error:
        yield str(error)


def resolve(clone: Clone, cells: Sequence[Cell], *, keep_ours: bool) -> None:
    """Settle the conflicting blocks for one side, and keep both sides' other changes."""
    unmerged, files = clone.git.unmerged(), {}
    for cell in cells:
        if (path := clone.path_of(cell)) not in unmerged:
            raise InvalidInputError(f"{clone.folder}: {checkouts.named([cell])} has no conflict")
        base, ours, theirs = map(clone.git.contents, unmerged[path])
        files[path] = merging.merge_field(path, base, *((ours, theirs) if keep_ours else (theirs, ours))).data
    for path, data in files.items():
        clone.put(path, data)
    clone.git.stage(updates.stored(clone, files))


def _version(path: str, location: Path) -> Version:
    return Version(versions.cell_of(path), _read(location), path)


def _absent(version: Version) -> Version:
    return Version(version.cell, b"", version.name)


def _read(location: Path) -> bytes:
    with os_errors(location):
        return b"" if location.as_posix() in ("/dev/null", os.devnull) else location.read_bytes()


def _blank(cell: Cell) -> bytes:
    """A driver cannot remove its file, and a file of no bytes would read as damage."""
    return field.rewrite(cell, None, {}, {}).applied_to(b"")
