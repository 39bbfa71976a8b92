"""Check-in.

The commit is made aside, and pushed together with the removal of its locks. Only then does the local branch move. So
the remote has the work and the fields are free, or nothing has changed anywhere.
"""

from collections.abc import Callable, Collection, Mapping

from streamer.errors import InvalidInputError, LockedError, NetworkError, StreamerError
from streamer.formats import manifest
from streamer.maps import checkouts
from streamer.maps.checkouts import hint, named
from streamer.model.grid import Cell
from streamer.team import setup, updates
from streamer.team.clone import Clone
from streamer.team.git import Changes
from streamer.team.locks import Lock, Locks, held
from streamer.team.merging import ConflictError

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
        seen = self._locks.fetch()
        ours, changed = held(seen), self._clone.uncommitted_fields()
        self._refuse_lost((changed | self._clone.unpushed_fields(self._branch)) - ours.keys(), seen)
        if left := changed - ours.keys():
            advice = f"changes to {named(left)} need a check-out first: {hint('checkout', self._folder, left)}"
            if not ours:
                raise InvalidInputError(f"nothing is checked out, and {advice}")
            self._warn(advice)
        own = self._commit(ours)
        if own is None or (own == self._head and not ours):
            return None
        published = self._publish(own, seen)
        checkouts.note(self._folder, dropping=ours.keys() | checkouts.read_record(self._folder).lost)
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

    def _commit(self, cells: Collection[Cell]) -> str | None:
        """The held fields and what they cannot be read without, on top of the branch, which does not move."""
        clone, head = self._clone, self._head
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
        return self._git.commit(self._git.tree_with(head, changes), [head], self._message) if changes else head

    def _publish(self, own: str, seen: dict[Cell, Lock]) -> str:
        """Push `own` on top of whatever the remote has by then. Returns the remote's new commit."""
        branch, locks = self._branch, self._locks
        ours, latest = held(seen), self._clone.fetch(branch)
        for _ in range(_PUSHES):
            commit = self._on_top(latest, own)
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

    def _on_top(self, latest: str | None, own: str) -> str:
        git, head = self._git, self._head
        if latest is None or git.contains(own, latest):
            return own
        if git.contains(latest, own):
            return latest
        try:
            tree = updates.merged_tree(self._clone, own, latest)
        except ConflictError as error:
            raise ConflictError(f"{error}; nothing was checked in: {updates.MERGE_BY_HAND}") from None
        # The history stays a line, unless this clone has commits of its own or may be unable to follow.
        is_in_the_way = git.uncommitted().intersection(git.changes(own, tree)).difference(git.changes(head, own))
        is_plain = git.contains(latest, head) and not is_in_the_way
        return git.commit(tree, [latest] if is_plain else [latest, own], self._message)

    def _track(self) -> None:
        """As `git push -u` would, so that a plain `git pull` works after the first check-in."""
        branch = self._branch
        if self._git.ask("config", f"branch.{branch.name}.merge") is None:
            self._git.run("config", f"branch.{branch.name}.remote", branch.remote)
            self._git.run("config", f"branch.{branch.name}.merge", f"refs/heads/{branch.upstream}")
