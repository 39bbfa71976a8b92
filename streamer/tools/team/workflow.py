"""The commands that take, release and show locks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from streamer.errors import NetworkError, StreamerError
from streamer.files.storage.locks import exclusive
from streamer.maps import checkouts, private
from streamer.maps.checkouts import named
from streamer.model.grid import Cell
from streamer.tools.team import updates, versions
from streamer.tools.team.checkins import CheckIn
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import GitError
from streamer.tools.team.locks import Lock, Locks, held
from streamer.tools.team.merging import ConflictError
from streamer.tools.team.working_tree import WorkingTree


class FieldStatus(Struct, frozen=True):
    cell: Cell
    lock: Lock | None
    is_lost: bool
    changes: str
    """Since the last commit, in words."""


class Workflow:
    """The commands, on one world. What goes wrong without stopping a command is passed to `warn`."""

    def __init__(self, clone: Clone, warn: Callable[[str], None]) -> None:
        self._clone, self._git, self._folder, self._warn = clone, clone.git, clone.folder, warn

    def check_out(self, cells: Collection[Cell]) -> None:
        branch = self._clone.branch()
        locks = Locks(self._clone, branch.remote)
        (tree := WorkingTree(self._clone)).check()
        # Lock first: after that, the latest version stays the latest.
        taken = locks.take(cells)
        try:
            latest = self._clone.fetch(branch)
            self._fill_gaps(cells, tree)
            self._bring_up_to_date(cells, latest)
            self._bring_in(cells)
            checkouts.note(self._folder, holding=cells)
        except BaseException:
            try:
                locks.release(taken)
            except NetworkError:
                self._warn(f"{named(lock.cell for lock in taken)} stayed locked; check out again to go on")
            raise

    def check_in(self, message: str) -> list[Cell] | None:
        """Returns the released fields, or None if there was nothing to do."""
        return CheckIn(self._clone, message, self._warn).run()

    def revert(self, cells: Collection[Cell]) -> None:
        """Put the fields back as they are in the last commit, and release those that this clone holds."""
        branch = self._clone.branch()
        locks = Locks(self._clone, branch.remote)
        ours, head = held(locks.fetch()), self._clone.head()
        committed = {path: self._git.files(head).get(path) for path in map(self._clone.path_of, cells)}
        for path, entry in committed.items():
            self._clone.put(path, self._clone.contents(path, entry))
        self._clone.index.stage(committed)
        locks.release(ours[cell] for cell in cells if cell in ours)
        checkouts.note(self._folder, dropping=cells)
        if unpushed := self._clone.unpushed_fields(branch).intersection(cells):
            self._warn(f"commits that are not pushed still change {named(unpushed)}; only git can take those back")

    def break_locks(self, cells: Collection[Cell]) -> list[Lock]:
        """Remove locks, whoever holds them. Their holders keep their changes, and must check out again."""
        locks = Locks(self._clone, self._clone.remote())
        broken = [lock for cell, lock in sorted(locks.fetch().items()) if cell in cells]
        locks.release(broken)
        checkouts.note(self._folder, dropping=cells)
        return broken

    def status(self) -> list[FieldStatus]:
        try:
            seen = Locks(self._clone, self._clone.remote()).fetch()
        except (NetworkError, GitError) as error:
            self._warn(f"holders are unknown: {error}")
            seen = {}
        tree = WorkingTree(self._clone)
        changed, lost = tree.changed_fields(), checkouts.read_record(self._folder).lost
        return [
            FieldStatus(cell, seen.get(cell), cell in lost, self._describe(cell, tree) if cell in changed else "")
            for cell in sorted(seen.keys() | changed | lost)
        ]

    def _fill_gaps(self, cells: Collection[Cell], tree: WorkingTree) -> None:
        if paths := tree.with_gaps(map(self._clone.path_of, cells)):
            tree.fill_gaps(paths)
            filled = named(self._clone.fields_among(paths))
            self._warn(f"git may have left {filled} out of this clone, so the blocks that were missing are back")

    def _bring_in(self, cells: Collection[Cell]) -> None:
        """With those held before, since git applies its sparse patterns afresh whenever it updates any file."""
        tree = WorkingTree(self._clone)
        earlier = filter(tree.is_left_out, map(self._clone.path_of, checkouts.read_record(self._folder).held))
        tree.bring_in({self._clone.manifest_path, *map(self._clone.path_of, cells), *earlier})

    def _bring_up_to_date(self, cells: Collection[Cell], latest: str | None) -> None:
        try:
            updates.catch_up(self._clone, latest)
        except ConflictError as error:
            news = self._git.changes(self._clone.shared_commit(latest), latest)
            if stale := self._clone.fields_among(news).intersection(cells):
                raise ConflictError(f"cannot update {named(stale)}: {error}; {updates.MERGE_BY_HAND}") from None
            self._warn(f"what you checked out is up to date, but the rest of this clone is not: {error}")

    def _describe(self, cell: Cell, tree: WorkingTree) -> str:
        clone, path = self._clone, self._clone.path_of(cell)
        try:
            committed = clone.contents(path, tree.committed.get(path))
            data = clone.contents(path, tree.staged[path].entry) if tree.is_left_out(path) else clone.read([path])[path]
            blocks = versions.changed_blocks(clone.version(cell, committed), clone.version(cell, data))
        except StreamerError as error:
            return str(error)
        return versions.summary(sorted(blocks)) if blocks else ""


@contextmanager
def opened(folder: Path, warn: Callable[[str], None]) -> Iterator[Workflow]:
    """One command at a time on a world. Editors are not kept out."""
    clone = Clone(folder)
    with exclusive(private.file(clone.folder, "team.lock"), f"{folder}: another field command is running"):
        yield Workflow(clone, warn)
