"""Git's index, and the sparse patterns that go with it."""

import os
import tempfile
from collections.abc import Collection

from msgspec import Struct

from streamer.tools.team.git import Changes, Entry, Git, Stages, index_lines, overriding, stages, words

# Under the first git asks another program which files changed, and under the second it stops looking.
_LOOKING = overriding("core.fsmonitor=false", "core.ignoreStat=false")


class Staged(Struct, frozen=True):
    entry: Entry
    is_skipped: bool
    """Marked skip-worktree, by a sparse checkout or by hand. Git need not have written the file."""
    is_assumed: bool
    """Marked assume-unchanged. Git wrote the file, and does not look at it."""


class Index:
    def __init__(self, git: Git) -> None:
        self._git = git

    def entries(self) -> dict[str, Staged]:
        entries = {}
        for line in words(self._run("ls-files", "--stage", "-v", "-z")):
            about, _, path = line.partition("\t")
            tag, mode, oid, _ = about.split()
            entries[path] = Staged(Entry(oid, mode), tag in "Ss", tag.islower())
        return entries

    def unmerged(self) -> dict[str, Stages]:
        return stages(words(self._run("ls-files", "--unmerged", "-z")))

    def noticed(self) -> set[str]:
        """Every path that git knows to be changed, staged or untracked. It overlooks marked and ignored ones."""
        status = "--no-optional-locks", "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"
        return {word[3:] for word in words(self._run(*status))}

    def stage(self, changes: Changes) -> None:
        """The entries lose their marks, except where the file is left out and would then look deleted."""
        if not changes:
            return
        absent = [path for path, entry in changes.items() if entry and not os.path.lexists(self._git.folder / path)]
        before = self.entries() if absent else {}
        self._run("update-index", "-z", "--index-info", stdin=index_lines(changes, self._git.no_oid))
        if skipped := "".join(f"{path}\0" for path in absent if path in before and before[path].is_skipped):
            self._run("update-index", "--skip-worktree", "-z", "--stdin", stdin=os.fsencode(skipped))

    def refresh(self) -> None:
        """Entries staged by name have no time stamps, and git's plumbing would take their files for changed."""
        self._git.run(*_LOOKING, "update-index", "-q", "--refresh", may_decline=True)

    def check_out(self, head: str | None, changes: Changes) -> None:
        """Have git make these changes to the index and the files, with its filters and within its sparse patterns."""
        self.refresh()
        self._run("read-tree", "-m", "-u", self._git.tree_of(head), self._git.tree_with(head, changes))

    def outside_patterns(self, paths: Collection[str]) -> set[str]:
        """Those that a sparse checkout does not want. Before 2.41 git tells only by checking files out."""
        if not paths or self._git.ask("config", "--bool", "core.sparseCheckout") != "true":
            return set()
        empty = Entry(self._git.text("hash-object", "-w", "--stdin"))
        tree = self._git.tree_with(None, dict.fromkeys(paths, empty))
        with tempfile.TemporaryDirectory() as scratch:
            os.mkdir(files := os.path.join(scratch, "files"))
            env = {"GIT_INDEX_FILE": os.path.join(scratch, "index"), "GIT_WORK_TREE": files}
            aside = overriding("index.sparse=false", "core.splitIndex=false")
            self._git.run(*_LOOKING, *aside, "read-tree", "--no-recurse-submodules", "--reset", "-u", tree, env=env)
            return {path for path in paths if not os.path.lexists(os.path.join(files, path))}

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._git.run(*_LOOKING, *arguments, stdin=stdin)
