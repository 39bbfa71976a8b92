"""What git runs on field files, and the way out of a conflict."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamer.errors import InvalidInputError, StreamerError, os_errors
from streamer.files.storage import disk
from streamer.formats import field, frames
from streamer.maps import checkouts
from streamer.model.grid import Cell
from streamer.tools.team import lfs, merging, versions
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import Git, Stages
from streamer.tools.team.merging import ConflictError
from streamer.tools.team.versions import Address, Version


def merge(path: str, base: Path, ours: Path, theirs: Path) -> list[Address]:
    """Leave the merged field in `ours`, and return the conflicts. If there are any, git keeps both sides staged."""
    sides, cell = [_read(each) for each in (base, ours, theirs)], versions.cell_of(path)
    if (source := field.field_in(sides[0])) not in (cell, None):
        world = Path(path).parent.parent
        raise ConflictError(
            f"{path}: git took field {checkouts.spelled(source)} for renamed to this one; abort, run "
            f"{checkouts.hint('setup', world)} and try again, or go on with {checkouts.hint('resolve', world, [cell])}"
        )
    merged = merging.merge_field(path, *sides)
    with os_errors(ours):
        ours.write_bytes(merged.data or _blank(cell))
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
    unmerged, files = clone.index.unmerged(), {}
    if settled := [cell for cell in cells if clone.path_of(cell) not in unmerged]:
        raise InvalidInputError(f"{clone.folder}: {checkouts.named(settled[:1])} has no conflict")
    for cell in cells:
        for path, stages in _unrenamed(clone, cell, unmerged[clone.path_of(cell)]).items():
            base, ours, theirs = (clone.contents(path, entry) for entry in stages)
            files[path] = merging.merge_field(path, base, *((ours, theirs) if keep_ours else (theirs, ours))).data
    for path, data in files.items():
        clone.put(path, data)
    clone.index.stage(clone.store(files))


def _unrenamed(clone: Clone, cell: Cell, stages: Stages) -> dict[str, Stages]:
    """Where git took a field for renamed, it keeps the versions of the old one under the name of the new one."""
    path = clone.path_of(cell)
    cells = [field.field_in(clone.contents(path, entry)) for entry in stages]
    if (source := cells[0]) is None or source == cell:
        return {path: stages}
    return {
        clone.path_of(source): [entry if found == source else None for entry, found in zip(stages, cells, strict=True)],
        path: [None if found == source else entry for entry, found in zip(stages, cells, strict=True)],
    }


def _version(path: str, location: Path) -> Version:
    return Version(versions.cell_of(path), _read(location), path)


def _absent(version: Version) -> Version:
    return Version(version.cell, b"", version.name)


def _read(location: Path) -> bytes:
    data = b"" if location.as_posix() in ("/dev/null", os.devnull) else disk.read(location)
    return lfs.expanded(Git(Path()), location.name, data)  # Git runs a driver at the root of the working tree.


def _blank(cell: Cell) -> bytes:
    """A driver cannot remove its file, and a file of no bytes would read as damage."""
    return field.rewrite(cell, None, {}, {}).applied_to(b"")
