"""Check-out, check-in, revert and status.

A check-in makes its commit aside, pushes it together with the removal of its locks, and only then moves the local
branch. So the remote has the work and the fields are free, or nothing has changed anywhere.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from streamer.errors import InvalidInputError, LockedError, NetworkError, StreamerError
from streamer.formats import manifest
from streamer.maps import checkouts
from streamer.maps.checkouts import hint, named
from streamer.model.grid import Cell
from streamer.storage.locks import exclusive
from streamer.team import setup, updates, versions
from streamer.team.clone import Branch, Clone
from streamer.team.git import Changes, GitError
from streamer.team.locks import Lock, Locks, held
from streamer.team.merging import ConflictError

_PUSHES = 8
_MERGE_BY_HAND = "commit your work with git, run `git pull --no-rebase` and resolve the conflict"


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
        # Lock first: after that, the latest version stays the latest.
        taken = locks.take(cells)
        try:
            self._bring_up_to_date(cells, self._clone.fetch(branch))
            self._note(holding=cells)
        except BaseException:
            try:
                locks.release(taken)
            except NetworkError:
                self._warn(f"{named(lock.cell for lock in taken)} stayed locked; check out again to go on")
            raise

    def check_in(self, message: str) -> list[Cell] | None:
        """Returns the released fields, or None if there was nothing to do."""
        if not message.strip():
            raise InvalidInputError("a check-in needs a message")
        branch = self._clone.branch()
        locks = Locks(self._clone, branch.remote)
        seen = locks.fetch()
        ours, changed = held(seen), self._clone.fields_among(self._git.uncommitted())
        self._refuse_lost((changed | self._unpushed(branch)) - ours.keys(), seen)
        if left := changed - ours.keys():
            advice = f"changes to {named(left)} need a check-out first: {hint('checkout', self._folder, left)}"
            if not ours:
                raise InvalidInputError(f"nothing is checked out, and {advice}")
            self._warn(advice)
        head = self._clone.head()
        own = self._commit(head, ours, message)
        if own == head and not ours:
            return None
        assert own is not None
        published = self._publish(branch, locks, seen, head, own, message)
        self._note(dropping=ours.keys() | checkouts.read_record(self._folder).lost)
        try:
            updates.adopt(self._clone, head, own, self._git.changes(head, own))
            updates.advance(self._clone, own, published)
            self._track(branch)
        except StreamerError as error:
            self._warn(f"the check-in is done, but this clone is not up to date: {error}")
        return sorted(ours)

    def revert(self, cells: Collection[Cell]) -> None:
        """Put the fields back as they are in the last commit, and release those that this clone holds."""
        branch = self._clone.branch()
        locks = Locks(self._clone, branch.remote)
        ours, head = held(locks.fetch()), self._clone.head()
        committed = {path: self._git.entry(head, path) for path in map(self._clone.path_of, cells)}
        self._git.stage(committed)
        for path, entry in committed.items():
            self._clone.put(path, self._git.contents(entry))
        locks.release(ours[cell] for cell in cells if cell in ours)
        self._note(dropping=cells)
        if unpushed := self._unpushed(branch).intersection(cells):
            self._warn(f"commits that are not pushed still change {named(unpushed)}; only git can take those back")

    def break_locks(self, cells: Collection[Cell]) -> list[Lock]:
        """Remove locks, whoever holds them. Their holders keep their changes, and must check out again."""
        locks = Locks(self._clone, self._clone.remote())
        broken = [lock for cell, lock in sorted(locks.fetch().items()) if cell in cells]
        locks.release(broken)
        self._note(dropping=cells)
        return broken

    def status(self) -> list[FieldStatus]:
        try:
            seen = Locks(self._clone, self._clone.remote()).fetch()
        except (NetworkError, GitError) as error:
            self._warn(f"holders are unknown: {error}")
            seen = {}
        changed, lost = self._clone.fields_among(self._git.uncommitted()), checkouts.read_record(self._folder).lost
        return [
            FieldStatus(cell, seen.get(cell), cell in lost, self._describe(cell) if cell in changed else "")
            for cell in sorted(seen.keys() | changed | lost)
        ]

    def _bring_up_to_date(self, cells: Collection[Cell], latest: str | None) -> None:
        try:
            updates.catch_up(self._clone, latest)
        except ConflictError as error:
            news = self._git.changes(self._shared_commit(latest), latest)
            if stale := self._clone.fields_among(news).intersection(cells):
                raise ConflictError(f"cannot update {named(stale)}: {error}; {_MERGE_BY_HAND}") from None
            self._warn(f"what you checked out is up to date, but the rest of this clone is not: {error}")

    def _refuse_lost(self, unlocked: set[Cell], seen: Mapping[Cell, Lock]) -> None:
        if lost := unlocked & checkouts.read_record(self._folder).lost:
            holders = "".join(f", and {seen[cell]}" for cell in sorted(lost) if cell in seen)
            raise LockedError(
                f"your lock on {named(lost)} was broken{holders}; nothing was checked in, and your changes are still "
                f"here: {hint('checkout', self._folder, lost)} merges them with the latest"
            )

    def _commit(self, head: str | None, cells: Collection[Cell], message: str) -> str | None:
        """The held fields and what they cannot be read without, on top of `head`. No branch moves."""
        clone = self._clone
        if cells and not setup.is_marked(clone):
            setup.mark_files(clone)  # Without its attributes, the next clone might convert a field's line endings.
        files = clone.read([*map(clone.path_of, cells), clone.manifest_path, *setup.unshared(clone)])
        changes: Changes = {
            path: entry for path, entry in updates.stored(clone, files).items() if entry != self._git.entry(head, path)
        }
        # Damage is cheap to repair while it is in one clone only.
        manifest.decode(files[clone.manifest_path], clone.manifest_path)
        for cell in clone.fields_among(changes):
            clone.version(cell, files[clone.path_of(cell)]).check()
        return self._git.commit(self._git.tree_with(head, changes), [head], message) if changes else head

    def _publish(
        self, branch: Branch, locks: Locks, seen: dict[Cell, Lock], head: str | None, own: str, message: str
    ) -> str:
        """Push `own` on top of whatever the remote has by then. Returns the remote's new commit."""
        ours, latest = held(seen), self._clone.fetch(branch)
        for _ in range(_PUSHES):
            commit = self._on_top(latest, head, own, message)
            for cell in sorted(self._clone.fields_among(self._git.changes(latest, commit)) - ours.keys()):
                if cell in seen:
                    raise LockedError(f"{seen[cell]}, and a commit that you made with git changes it")
            try:
                refspec = None if commit == latest else f"{commit}:refs/heads/{branch.upstream}"
                locks.release(ours.values(), pushing=refspec)
                return commit
            except NetworkError as error:
                failure = NetworkError(f"{error}; your changes and locks are as they were")
            tried = latest
            try:
                latest, seen = self._clone.fetch(branch), locks.fetch()
            except NetworkError:
                break
            if self._git.contains(latest, commit) and not held(seen):
                return commit  # Only the reply was lost.
            self._refuse_lost(ours.keys() - held(seen).keys(), seen)
            if latest == tried:
                break
        raise failure

    def _on_top(self, latest: str | None, head: str | None, own: str, message: str) -> str:
        git = self._git
        if latest is None or git.contains(own, latest):
            return own
        if git.contains(latest, own):
            return latest
        try:
            tree = updates.merged_tree(self._clone, own, latest)
        except ConflictError as error:
            raise ConflictError(f"{error}; nothing was checked in: {_MERGE_BY_HAND}") from None
        # The history stays a line, unless this clone has commits of its own or may be unable to follow.
        is_in_the_way = git.uncommitted().intersection(git.changes(own, tree)).difference(git.changes(head, own))
        is_plain = git.contains(latest, head) and not is_in_the_way
        return git.commit(tree, [latest] if is_plain else [latest, own], message)

    def _unpushed(self, branch: Branch) -> set[Cell]:
        """The fields changed by commits that were made here with git."""
        shared = self._shared_commit(self._git.commit_named(branch.tracking_ref))
        return self._clone.fields_among(self._git.changes(shared, self._clone.head()))

    def _shared_commit(self, latest: str | None) -> str | None:
        head = self._clone.head()
        return self._git.ask("merge-base", head, latest) if head and latest else None

    def _track(self, branch: Branch) -> None:
        """As `git push -u` would, so that a plain `git pull` works after the first check-in."""
        if self._git.ask("config", f"branch.{branch.name}.merge") is None:
            self._git.run("config", f"branch.{branch.name}.remote", branch.remote)
            self._git.run("config", f"branch.{branch.name}.merge", f"refs/heads/{branch.upstream}")

    def _describe(self, cell: Cell) -> str:
        clone, path = self._clone, self._clone.path_of(cell)
        data, committed = clone.read([path])[path], self._git.contents(self._git.entry(clone.head(), path))
        try:
            blocks = versions.changed_blocks(clone.version(cell, committed), clone.version(cell, data))
        except StreamerError as error:
            return str(error)
        return versions.summary(sorted(blocks)) if blocks else ""

    def _note(self, *, holding: Iterable[Cell] = (), dropping: Iterable[Cell] = ()) -> None:
        record = checkouts.read_record(self._folder)
        kept = record.held.union(holding).difference(dropping)
        checkouts.write_record(self._folder, checkouts.Record(kept, record.lost.difference(kept, dropping)))


@contextmanager
def opened(folder: Path, warn: Callable[[str], None]) -> Iterator[Workflow]:
    """One command at a time on a world. Editors are not kept out."""
    clone = Clone(folder)
    with exclusive(checkouts.private_file(clone.folder, "team.lock"), f"{folder}: another field command is running"):
        yield Workflow(clone, warn)
