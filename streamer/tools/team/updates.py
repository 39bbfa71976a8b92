"""Bringing in other people's commits.

`git pull` would stop at any field with uncommitted work, and leave a conflict in the working tree. Here the commits
are merged in the object store first. Only if that succeeds does the working tree move, with its work carried along.
"""

from functools import partial

from streamer.tools.team import commit_merging, merging
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import Changes
from streamer.tools.team.merging import ConflictError
from streamer.tools.team.working_tree import WorkingTree

MERGE_BY_HAND = "commit your work with git, run `git pull --no-rebase` and resolve the conflict"


def catch_up(clone: Clone, latest: str | None) -> None:
    """Merge the remote's latest commit into the branch and the working tree, or raise and change neither."""
    head = clone.head()
    if latest is None or clone.git.contains(head, latest):
        return
    if head is not None and not clone.git.contains(latest, head):
        tree = commit_merging.merged_tree(clone, head, latest)
        latest = clone.git.commit(tree, [head, latest], "Merge the latest from the remote")
    advance(clone, head, latest)


def advance(clone: Clone, head: str | None, target: str) -> None:
    """Move the branch, the index and the files to `target`, keeping uncommitted work.

    The branch moves last. Files that an interruption leaves ahead of it equal the target's, so trying again is safe.
    """
    if not (incoming := clone.git.changes(head, target)):
        return adopt(clone, head, target, {})
    tree = WorkingTree(clone)
    old, dirty = clone.git.files(head), tree.changed(incoming)
    own = set(filter(clone.owns, incoming))
    own -= tree.unwanted(own)
    staged = {path: tree.staged[path].entry for path in dirty if path in tree.staged}
    staged = {path: entry for path, entry in staged.items() if entry not in (old.get(path), incoming[path])}
    arrived = dirty - own
    if in_the_way := [path for path in sorted(arrived) if path in staged or not tree.holds(path, incoming[path])]:
        raise ConflictError(f"both sides changed {', '.join(in_the_way)}")
    if gaps := tree.with_gaps(own & dirty):
        raise ConflictError(f"git may have left out {', '.join(gaps)}, and blocks are missing; check that out too")
    if clone.manifest_path in own and incoming[clone.manifest_path] is None and tree.changed_fields():
        raise ConflictError(f"the other side moved or removed {clone.manifest_path}, and fields have changed here")

    def carried(path: str, work: bytes) -> bytes:
        theirs = clone.contents(path, incoming[path])
        if (base := old.get(path)) and clone.git.oid_of(work) == base.oid:
            return theirs
        return merging.merge_file(path, clone.contents(path, base), work, theirs)

    for path in own & dirty:
        carried(path, clone.read([path])[path])  # Find any conflict before the first file changes.
    not_for_git = {path: incoming[path] for path in own | arrived}
    for path, entry in staged.items():
        not_for_git[path] = commit_merging.merged_entry(clone, path, [old.get(path), entry, incoming[path]])
    if for_git := {path: entry for path, entry in incoming.items() if path not in not_for_git}:
        clone.index.check_out(head, for_git)
    for path in sorted(own, key=lambda path: (path != clone.manifest_path, path)):  # A channel before its blocks.
        clone.rewrite(path, partial(carried, path))
    adopt(clone, head, target, not_for_git)


def adopt(clone: Clone, head: str | None, commit: str, changes: Changes) -> None:
    """Move the branch to a commit whose changes are already in the files."""
    clone.index.stage(changes)
    clone.git.run("update-ref", "-m", "streamer field", "HEAD", commit, head or "")
    clone.index.refresh()
