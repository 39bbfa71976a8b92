"""Merging two commits in the object store.

Git pairs a removed file with any new one that resembles it, and merges a file in whichever way this clone's attributes
say. But a field is known by its name alone. So fields and world.json are merged here, and git merges two stand-ins in
which neither side has touched them. Only a world that one side has moved is left for git to follow.
"""

from collections.abc import Sequence

from streamer.formats import field, manifest
from streamer.tools.team import merging, setup, versions
from streamer.tools.team.clone import Clone
from streamer.tools.team.git import Changes, Entry, GitError, Stages
from streamer.tools.team.merging import ConflictError


def merged_tree(clone: Clone, ours: str, theirs: str) -> str:
    """Touches no file, and works in a clone that has not run setup."""
    git = clone.git
    if not (bases := git.merge_bases(ours, theirs)):
        raise GitError(f"{clone.folder}: this branch and the remote's have no commit in common")
    old, one, other = git.files(bases[0]), git.files(ours), git.files(theirs)
    touched = {*git.changes(bases[0], ours), *git.changes(bases[0], theirs)}
    removed = (path for path in touched if path in old and not (path in one and path in other))
    may_have_moved = any(path.rpartition("/")[2] == manifest.PATH for path in removed)

    def is_by_name(path: str) -> bool:
        if (world := _manifest_of(clone, path)) is None:
            return False
        return (world in one and world in other) or (world not in old and not may_have_moved)

    by_name = sorted(filter(is_by_name, touched))
    untouched = {path: old.get(path) for path in by_name}
    sides = (_stand_in(clone, side, untouched) for side in (ours, theirs))
    tree, conflicts = git.merge_trees(*sides, skipping_driver=setup.DRIVER)
    conflicts |= {path: [_base(clone, bases, path), one.get(path), other.get(path)] for path in by_name}
    # A field that git could not follow to its world's new place would be left behind, in no world.
    worlds = {*git.files(tree), *by_name}
    if foreign := [path for path in conflicts if path not in by_name and _manifest_of(clone, path) not in worlds]:
        raise ConflictError(f"both sides changed {', '.join(foreign)}")
    return git.tree_with(tree, {path: merged_entry(clone, path, stages) for path, stages in conflicts.items()})


def merged_entry(clone: Clone, path: str, stages: Stages) -> Entry | None:
    base, ours, theirs = stages
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    return clone.store({path: merging.merge_file(path, *(clone.contents(path, each) for each in stages))})[path]


def _manifest_of(clone: Clone, path: str) -> str | None:
    """The path of its world's world.json, if this is a file that is merged here."""
    if versions.is_field(path):
        return path.rpartition(f"{field.FOLDER}/")[0] + manifest.PATH
    return path if path == clone.manifest_path else None


def _stand_in(clone: Clone, commit: str, changes: Changes) -> str:
    if not changes:
        return commit
    return clone.git.commit(clone.git.tree_with(commit, changes), [commit], "Stand in", is_shared=False)


def _base(clone: Clone, bases: Sequence[str], path: str) -> Entry | None:
    """Branches that have merged each other have several common ancestors. The base is then the merge of those."""
    git = clone.git
    entry = git.files(bases[0] if bases else None).get(path)
    for other in bases[1:]:
        if (theirs := git.files(other).get(path)) != entry:
            older = _base(clone, git.merge_bases(bases[0], other), path)
            try:
                entry = merged_entry(clone, path, [older, entry, theirs])
            except ConflictError:  # Taking either side would hide that conflict from the end.
                entry = older
    return entry
