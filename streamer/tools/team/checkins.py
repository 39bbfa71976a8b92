"""Check-in.

The commit is made aside, and pushed together with the removal of its locks. Only then does the local branch move. So
the remote has the work and the fields are free, or nothing has changed anywhere. Locks past the number that one push
can name are removed straight after it.
"""

from collections.abc import Callable, Collection, Mapping

from streamer.errors import InvalidInputError, LockedError, NetworkError, StreamerError
from streamer.formats import manifest
from streamer.maps import checkouts
from streamer.maps.checkouts import hint, named
from streamer.model.grid import Cell
from streamer.tools.team import commit_merging, setup, updates
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import Changes, Entry
from streamer.tools.team.locks import Lock, Locks, held
from streamer.tools.team.merging import ConflictError
from streamer.tools.team.working_tree import WorkingTree

_PUSHES = 8


class CheckIn:
    """One check-in. What goes wrong without stopping it is passed to `warn`."""

    def __init__(self, clone: Clone, message: str, warn: Callable[[str], None]) -> None:
        if not message.strip():
            raise InvalidInputError("a check-in needs a message")
        self._clone, self._git, self._folder = clone, clone.git, clone.folder
        self._message, self._warn = message, warn
        self._branch, self._head = clone.branch(), clone.head()
        self._locks = Locks(clone, self._branch.remote)

    def run(self) -> list[Cell] | None:
        """Returns the released fields, or None if there was nothing to do."""
        seen, tree = self._locks.fetch(), WorkingTree(self._clone)
        tree.check()
        ours, changed = held(seen), tree.changed_fields()
        self._refuse_lost((changed | self._clone.unpushed_fields(self._branch)) - ours.keys(), seen)
        if left := changed - ours.keys():
            advice = f"changes to {named(left)} need a check-out first: {hint('checkout', self._folder, left)}"
            if not ours:
                raise InvalidInputError(f"nothing is checked out, and {advice}")
            self._warn(advice)
        self._refuse_gaps(ours, tree)
        own = self._commit(ours, tree)
        if own is None or (own == self._head and not ours):
            return None
        # The locks that matter most are those of the fields that change.
        written = self._clone.fields_among(self._git.changes(self._head, own))
        batches = self._locks.batches(sorted(ours, key=lambda cell: cell not in written))
        first = set(batches[0] if batches else ())
        published = self._publish(own, seen, first)
        kept = self._release(ours.keys() - first)
        checkouts.note(self._folder, dropping=(ours.keys() | checkouts.read_record(self._folder).lost) - kept)
        try:
            updates.adopt(self._clone, self._head, own, self._git.changes(self._head, own))
            updates.advance(self._clone, own, published)
            self._track()
        except StreamerError as error:
            self._warn(f"the check-in is done, but this clone is not up to date: {error}")
        return sorted(ours)

    def _refuse_lost(self, unlocked: set[Cell], seen: Mapping[Cell, Lock]) -> None:
        if lost := unlocked & checkouts.read_record(self._folder).lost:
            holders = "".join(f", and {seen[cell]}" for cell in sorted(lost) if cell in seen)
            raise LockedError(
                f"your lock on {named(lost)} was broken{holders}; nothing was checked in, and your changes are still "
                f"here: {hint('checkout', self._folder, lost)} merges them with the latest"
            )

    def _refuse_gaps(self, cells: Collection[Cell], tree: WorkingTree) -> None:
        if gaps := self._clone.fields_among(tree.with_gaps(map(self._clone.path_of, cells))):
            raise InvalidInputError(
                f"git may leave {named(gaps)} out of this clone, so the blocks that are missing may never have been "
                f"here; nothing was checked in: {hint('checkout', self._folder, gaps)} puts them back and keeps yours. "
                "If you did delete them, use `git sparse-checkout add` or `git update-index --no-skip-worktree` instead"
            )

    def _commit(self, cells: Collection[Cell], tree: WorkingTree) -> str | None:
        """The held fields and what they cannot be read without, on top of the branch, which does not move."""
        clone, head = self._clone, self._head
        if cells and not setup.is_marked(clone):
            setup.mark_files(clone)  # Without its attributes, the next clone might convert a field's line endings.
        settings = setup.unshared(clone, tree)
        fields = [path for path in map(clone.path_of, cells) if not tree.is_left_out(path)]
        files = {path: clone.contents(path, tree.committed[path]) for path in setup.leaving_lfs(clone, tree, settings)}
        files |= clone.read([*fields, clone.manifest_path, *settings])
        changes = _differing(clone.store(files), tree.committed)
        # Damage is cheap to repair while it is in one clone only.
        manifest.decode(files[clone.manifest_path], clone.manifest_path)
        for cell in clone.fields_among(changes):
            clone.version(cell, files[clone.path_of(cell)]).check()
        return self._git.commit(self._git.tree_with(head, changes), [head], self._message) if changes else head

    def _publish(self, own: str, seen: dict[Cell, Lock], releasing: set[Cell]) -> str:
        """Push `own` on top of whatever the remote has by then. Returns the remote's new commit."""
        branch, locks = self._branch, self._locks
        ours, latest = held(seen), self._clone.fetch(branch)
        for _ in range(_PUSHES):
            commit = self._on_top(latest, own)
            others = {cell: lock for cell, lock in seen.items() if cell not in ours}
            self._refuse_others(latest or self._clone.branching_point(branch), commit, others)
            try:
                refspec = None if commit == latest else f"{commit}:refs/heads/{branch.upstream}"
                locks.push(refspec, [ours[cell] for cell in releasing])
                return commit
            except NetworkError as error:
                failure = NetworkError(f"{error}; your changes and locks are as they were")
            tried = latest
            try:
                latest, seen = self._clone.fetch(branch), locks.fetch()
            except NetworkError:
                break
            if self._git.contains(latest, commit) and releasing.isdisjoint(held(seen)):
                return commit  # Only the reply was lost.
            self._refuse_lost(ours.keys() - held(seen).keys(), seen)
            if latest == tried:
                break
        raise failure

    def _refuse_others(self, shared: str | None, commit: str, locks: Mapping[Cell, Lock]) -> None:
        for cell, lock in sorted(locks.items()):
            path = self._clone.path_of(cell)
            old, new = (self._git.files(each).get(path) for each in (shared, commit))
            if old != new and self._clone.contents(path, old) != self._clone.contents(path, new):
                raise LockedError(f"{lock}, and a commit that you made with git changes it")

    def _release(self, cells: set[Cell]) -> set[Cell]:
        """The locks that did not fit in the commit's push. Returns those that may still be held."""
        try:
            if cells:
                self._locks.release_held(cells)
        except NetworkError as error:
            self._warn(f"the check-in is done, but some fields stayed locked; check in again to release them: {error}")
            return cells
        return set()

    def _on_top(self, latest: str | None, own: str) -> str:
        git, head = self._git, self._head
        if latest is None or git.contains(own, latest):
            return own
        if git.contains(latest, own):
            return latest
        try:
            tree = commit_merging.merged_tree(self._clone, own, latest)
        except ConflictError as error:
            raise ConflictError(f"{error}; nothing was checked in: {updates.MERGE_BY_HAND}") from None
        # The history stays a line, unless this clone has commits of its own or may be unable to follow.
        is_in_the_way = WorkingTree(self._clone).changed(git.changes(own, tree).keys() - git.changes(head, own).keys())
        is_plain = git.contains(latest, head) and not is_in_the_way
        return git.commit(tree, [latest] if is_plain else [latest, own], self._message)

    def _track(self) -> None:
        """As `git push -u` would, so that a plain `git pull` works after the first check-in."""
        branch = self._branch
        if self._git.ask("config", f"branch.{branch.name}.merge") is None:
            self._git.run("config", f"branch.{branch.name}.remote", branch.remote)
            self._git.run("config", f"branch.{branch.name}.merge", f"refs/heads/{branch.upstream}")


def _differing(stored: Changes, committed: Mapping[str, Entry]) -> Changes:
    """Files keep their executable bit, which some systems give to all."""
    changes = {}
    for path, new in stored.items():
        old = committed.get(path)
        entry = Entry(new.oid, old.mode) if new and old and old.mode == "100755" else new
        if entry != old:
            changes[path] = entry
    return changes
