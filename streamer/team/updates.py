"""Bringing in other people's commits.

`git pull` would stop at any field with uncommitted work, and leave a conflict in the working tree. Here the commits
are merged in the object store first. Only if that succeeds does the working tree move, with its work carried along.
"""

from collections.abc import Mapping
from functools import partial

from streamer.files.storage import disk
from streamer.team import merging, setup, versions
from streamer.team.clone import Clone
from streamer.team.git import Changes, Entry, GitError
from streamer.team.merging import ConflictError

MERGE_BY_HAND = "commit your work with git, run `git pull --no-rebase` and resolve the conflict"


def merged_tree(clone: Clone, ours: str, theirs: str) -> str:
    """Touches no file. Fields are merged in this process, so it works in a clone that has not run setup."""
    git = clone.git
    if git.ask("merge-base", ours, theirs) is None:
        raise GitError(f"{clone.folder}: this branch and the remote's have no commit in common")
    tree, conflicts = git.merge_trees(ours, theirs, skipping_driver=setup.DRIVER)
    if foreign := [path for path in conflicts if path != clone.manifest_path and not versions.is_field(path)]:
        raise ConflictError(f"both sides changed {', '.join(foreign)}")
    files = {path: merging.merge_file(path, *map(git.contents, stages)) for path, stages in conflicts.items()}
    return git.tree_with(tree, stored(clone, files))


def catch_up(clone: Clone, latest: str | None) -> None:
    """Merge the remote's latest commit into the branch and the working tree, or raise and change neither."""
    head = clone.head()
    if latest is None or clone.git.contains(head, latest):
        return
    if head is not None and not clone.git.contains(latest, head):
        latest = clone.git.commit(merged_tree(clone, head, latest), [head, latest], "Merge the latest from the remote")
    advance(clone, head, latest)


def advance(clone: Clone, head: str | None, target: str) -> None:
    """Move the branch, the index and the files to `target`, keeping uncommitted work.

    The branch moves last. Files that an interruption leaves ahead of it equal the target's, so trying again is safe.
    """
    git = clone.git
    incoming, dirty = git.changes(head, target), git.uncommitted()
    own = [path for path in incoming if clone.owns(path)]
    arrived = [path for path in incoming if path in dirty and path not in own]
    if in_the_way := [path for path in arrived if not _is_on_disk(clone, path, incoming[path])]:
        raise ConflictError(f"both sides changed {', '.join(in_the_way)}")

    def carried(path: str, work: bytes) -> bytes:
        return merging.merge_file(path, git.contents(git.entry(head, path)), work, git.contents(incoming[path]))

    for path in dirty.intersection(own):
        carried(path, clone.read([path])[path])  # Find any conflict before the first file changes.
    not_for_git = {path: incoming[path] for path in (*own, *arrived)}
    if for_git := {path: entry for path, entry in incoming.items() if path not in not_for_git}:
        git.run("update-index", "-q", "--refresh", may_decline=True)
        git.run("read-tree", "-m", "-u", git.tree_of(head), git.tree_with(head, for_git))
    for path in sorted(own, key=lambda path: path != clone.manifest_path):  # A channel comes before its blocks.
        clone.rewrite(path, partial(carried, path))
    adopt(clone, head, target, not_for_git)


def adopt(clone: Clone, head: str | None, commit: str, changes: Changes) -> None:
    """Move the branch to a commit whose changes are already in the files."""
    clone.git.stage(changes)
    clone.git.run("update-ref", "-m", "streamer field", "HEAD", commit, head or "")
    # Entries staged by name have no time stamps, and git's plumbing would take their files for changed.
    clone.git.run("update-index", "-q", "--refresh", may_decline=True)


def stored(clone: Clone, files: Mapping[str, bytes]) -> Changes:
    """Put files into the object store: fields to the byte, and text with the line endings that git wants."""
    return {
        path: clone.git.store(data, as_path=None if versions.is_field(path) else path) if data else None
        for path, data in files.items()
    }


def _is_on_disk(clone: Clone, path: str, entry: Entry | None) -> bool:
    location = clone.git.folder / path
    if entry is None:
        return not disk.exists(location)
    return disk.is_file(location) and clone.git.text("hash-object", "--", path) == entry.oid
