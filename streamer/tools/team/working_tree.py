"""What the user changed, which is neither what is on disk nor what `git status` says.

Git overlooks files that are ignored or marked, so those are compared here. And it does not write every file. One that
is marked skip-worktree and absent is *left out*, not deleted. An editor takes it for empty ground, and may start a new
file in its place. So wherever git may have left a field out, the blocks that its file lacks are *gaps*: nothing tells
whether they were deleted or were never there.
"""

import os
from collections.abc import Collection, Iterable
from functools import cached_property, partial

from streamer.errors import InvalidInputError, os_errors
from streamer.files.storage import disk
from streamer.formats import field
from streamer.maps import checkouts
from streamer.model import paths as names
from streamer.model.grid import Cell
from streamer.tools.team import lfs, merging, versions
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import Entry, GitError

_SUBMODULE = "160000"


class WorkingTree:
    """The files, against the index and the last commit as they were when this was made."""

    def __init__(self, clone: Clone) -> None:
        self._clone, self._git = clone, clone.git
        self.committed = clone.git.files(clone.head())
        self.staged = clone.index.entries()

    def check(self) -> None:
        """Raise where the fields on disk cannot be taken for this clone's."""
        clone = self._clone
        for path in self._on_disk:
            if (cell := field.field_named(path.rpartition("/")[2])) and path != clone.path_of(cell):
                raise InvalidInputError(f"{path} is another file to git than {clone.path_of(cell)}; rename it")
        absent = [path for path in self.committed.keys() - self.staged.keys() if not self._exists(path)]
        settings = clone.manifest_path, f"{clone.prefix}.gitattributes"
        matters = clone.fields_among(absent) or clone.prefix + checkouts.EXCLUSIVE_PATH in absent
        if matters and any(path in self.committed and path not in self.staged for path in settings):
            raise GitError(
                f"{clone.folder}: git did not check out all of this world, and takes the rest for deleted; "
                "`git status` lists the files, and `git checkout HEAD -- FILE...` brings them"
            )

    def changed(self, paths: Iterable[str]) -> set[str]:
        """Those that differ from the last commit, on disk or in the index."""
        return {path for path in paths if path in self._noticed or self._has_overlooked_change(path)}

    def changed_fields(self) -> set[Cell]:
        clone = self._clone
        changed = self.changed(map(clone.path_of, clone.fields_among({*self.committed, *self.staged, *self._on_disk})))
        old = {path: self.committed[path] for path in changed if path in self.committed}
        for path in lfs.pointers_among(self._git, old):
            if self._exists(path) and self._bytes(path) == clone.contents(path, old[path]):
                changed.remove(path)
        return clone.fields_among(changed)

    def holds(self, path: str, entry: Entry | None) -> bool:
        """Whether this version is on disk."""
        location = self._git.folder / path
        if entry is None or not self._exists(path):
            return entry is None and not self._exists(path)
        if location.is_symlink():
            return self._git.oid_of(os.fsencode(os.readlink(location))) == entry.oid
        if versions.is_field(path) and self._git.oid_of(self._bytes(path)) == entry.oid:
            return True
        return self._git.text("hash-object", "--", path) == entry.oid

    def is_left_out(self, path: str) -> bool:
        return path in self.staged and self.staged[path].is_skipped and not self._exists(path)

    def unwanted(self, paths: Iterable[str]) -> set[str]:
        """Those that git has left out, or would if they were added."""
        absent = [path for path in paths if not self._exists(path)]
        new = [path for path in absent if path not in self.committed and path not in self.staged]
        return set(filter(self.is_left_out, absent)) | self._clone.index.outside_patterns(new)

    def optional(self, paths: Iterable[str]) -> set[str]:
        """Those of the last commit that git may have left out at some time."""
        known = {path for path in paths if path in self.committed and path in self.staged}
        marked = {path for path in known if self.staged[path].is_skipped}
        return marked | self._clone.index.outside_patterns(known - marked)

    def with_gaps(self, paths: Iterable[str]) -> list[str]:
        clone, found = self._clone, []
        for path in sorted(self.optional(paths)):
            if (cell := clone.field_at(path)) and not (
                self.is_left_out(path) or self.holds(path, self.committed[path])
            ):
                old, new = clone.contents(path, self.committed[path]), clone.read([path])[path]
                changes = versions.changes(clone.version(cell, old), clone.version(cell, new))
                if any(change.kind == "deleted" for change in changes):
                    found.append(path)
        return found

    def fill_gaps(self, paths: Collection[str]) -> None:
        """Add the committed blocks that these files lack. Those that they have are the user's, and stay."""

        def filled(path: str, work: bytes) -> bytes:
            return merging.merge_field(path, b"", work, self._clone.contents(path, self.committed[path])).data

        for path in paths:
            self._clone.rewrite(path, partial(filled, path))

    def bring_in(self, paths: Iterable[str]) -> None:
        """Write those that are left out or are only pointers, and have git watch them all again."""
        clone, entries = self._clone, {}
        for path in paths:
            if (staged := self.staged.get(path)) is None:
                continue
            if self.is_left_out(path):
                clone.rewrite(path, partial(self._or_staged, path))
            elif lfs.holds_pointer(self._git.folder / path):
                clone.rewrite(path, lambda expanded: expanded)
            elif not (staged.is_skipped or staged.is_assumed):
                continue
            entries[path] = staged.entry
        if entries:
            clone.index.stage(entries)
            clone.index.refresh()

    def _or_staged(self, path: str, work: bytes) -> bytes:
        staged = self._clone.contents(path, self.staged[path].entry)
        # An editor may have started a file a moment ago.
        return merging.merge_field(path, b"", work, staged).data if work and versions.is_field(path) else work or staged

    def _has_overlooked_change(self, path: str) -> bool:
        staged = self.staged.get(path)
        if staged and (staged.entry.mode == _SUBMODULE or not (staged.is_skipped or staged.is_assumed)):
            return False
        return not self.is_left_out(path) and not self.holds(path, self.committed.get(path))

    def _exists(self, path: str) -> bool:
        location = self._git.folder / path
        return disk.is_file(location) or location.is_symlink()

    def _bytes(self, path: str) -> bytes:
        return disk.read(self._git.folder / path)

    @cached_property
    def _noticed(self) -> set[str]:
        return self._clone.index.noticed()

    @cached_property
    def _on_disk(self) -> list[str]:
        """What lies in the folder of fields, which an editor finds in any letter case."""
        with os_errors(self._clone.folder):
            folders = [each for each in self._clone.folder.iterdir() if names.fold(each.name) == field.FOLDER]
            files = [file for folder in filter(disk.is_folder, folders) for file in folder.iterdir()]
        return [f"{self._clone.prefix}{file.parent.name}/{file.name}" for file in files]
