"""Running git. Only plumbing, whose output no setting changes; never through a shell; never with a prompt."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from streamer.errors import NetworkError, NotFoundError, StreamerError

_OLDEST = (2, 38)  # The first that can merge without a working tree.
_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LC_ALL": "C"}
_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
_SSH = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=30"
_CHATTER = ("hint:", "To ", "From ", "error: failed to push", "error: atomic push failed", "Please make", "and the rep")


class GitError(StreamerError):
    """Git refused, or the repository is in no state for what was asked."""


class Entry(Struct, frozen=True):
    """A file in a tree."""

    oid: str
    mode: str = "100644"


Changes: TypeAlias = Mapping[str, Entry | None]
"""By path from the repository's root. None removes the file."""

Stages: TypeAlias = list[Entry | None]
"""A file that git could not merge: the base, ours and theirs."""


class Git:
    """Git, run in one folder. Wherever a commit is expected, None is the nothing before the first commit."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, may_decline: bool = False
    ) -> bytes:
        """With `may_decline`, exit status 1 is an answer rather than a failure."""
        inherited = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                input=stdin,
                capture_output=True,
                env={**_STALLED, **inherited, **_UNATTENDED, **(env or {})},
            )
        except FileNotFoundError:
            raise NotFoundError("git is needed, but it is not on the PATH") from None
        if done.returncode not in (0, int(may_decline)):
            raise GitError(f"git: {_one_line(done.stderr) or f'exit status {done.returncode}'}")
        return done.stdout

    def text(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin, env=env)).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """For the commands that answer "there is none" with exit status 1."""
        return os.fsdecode(self.run(*arguments, may_decline=True)).removesuffix("\n") or None

    def talk(self, action: str, options: Sequence[str], remote: str, refs: Sequence[str]) -> str:
        """Fetch from, push to or list a remote."""
        try:
            return self.text(action, *options, "--", remote, *refs, env=self._ssh)
        except GitError as error:
            raise NetworkError(f'remote "{remote}": {error}') from None

    def fetch(self, remote: str, refspec: str) -> None:
        # Without --refmap, git would also apply, and prune by, the remote's configured refspecs.
        quiet = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "--refmap="
        self.talk("fetch", [*quiet, "--prune"], remote, [refspec])

    def check_version(self) -> None:
        version = self.text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise GitError(f"git {_OLDEST[0]}.{_OLDEST[1]} or later is needed, but this is {version}")

    def commit_named(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def contains(self, commit: str | None, ancestor: str | None) -> bool:
        return ancestor is None or (commit is not None and self.ask("merge-base", commit, ancestor) == ancestor)

    def entry(self, commit: str | None, path: str) -> Entry | None:
        line = commit and self.text("--literal-pathspecs", "ls-tree", "-z", commit, "--", path)
        return Entry(line.split()[2], line.split()[0]) if line else None

    def contents(self, entry: Entry | None) -> bytes:
        """Empty for no file."""
        return self.run("cat-file", "blob", entry.oid) if entry else b""

    def store(self, data: bytes, *, as_path: str | None = None) -> Entry:
        """Bytes become an object as they are, or with the conversions that `as_path` has."""
        conversion = f"--path={as_path}" if as_path else "--no-filters"
        return Entry(self.text("hash-object", "-w", "--stdin", conversion, stdin=data))

    def changes(self, old: str | None, new: str | None) -> Changes:
        words = _words(self.run("diff-tree", "-r", "-z", "--no-renames", self.tree_of(old), self.tree_of(new)))
        rows = zip(map(str.split, words[::2]), words[1::2], strict=True)
        return {path: None if kind == "D" else Entry(oid, mode) for (_, mode, _, oid, kind), path in rows}

    def uncommitted(self) -> set[str]:
        """Every path that is changed, staged or untracked."""
        status = "--no-optional-locks", "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"
        return {word[3:] for word in _words(self.run(*status))}

    def unmerged(self) -> dict[str, Stages]:
        return _stages(_words(self.run("ls-files", "--unmerged", "-z")))

    def stage(self, changes: Changes, env: Mapping[str, str] | None = None) -> None:
        # Removing first also clears a path's conflict.
        lines = [f"0 {'0' * len(self._empty_tree)}\t{path}\0" for path in changes]
        lines += [f"{entry.mode} {entry.oid}\t{path}\0" for path, entry in changes.items() if entry]
        self.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)), env=env)

    def tree_of(self, commit: str | None) -> str:
        return commit or self._empty_tree

    def tree_with(self, base: str | None, changes: Changes) -> str:
        """Built in an index of its own, so that what the user has staged neither gets in nor is disturbed."""
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
            self.run("read-tree", self.tree_of(base), env=env)
            self.stage(changes, env)
            return self.text("write-tree", env=env)

    def merge_trees(self, ours: str, theirs: str, *, skipping_driver: str) -> tuple[str, dict[str, Stages]]:
        """The merged tree and its conflicts, which include every file that needs the skipped driver."""
        skip = "-c", f"merge.{skipping_driver}.driver=false", "-c", f"merge.{skipping_driver}.recursive=binary"
        merge = "merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs
        tree, *conflicts = _words(self.run(*skip, *merge, may_decline=True))
        return tree, _stages(conflicts)

    def commit(self, tree: str, parents: Sequence[str | None], message: str) -> str:
        """Makes the object, and moves no branch."""
        options = [word for parent in parents if parent for word in ("-p", parent)]
        if self.ask("config", "--bool", "commit.gpgSign") == "true":
            options.append("--gpg-sign")
        return self.text("commit-tree", *options, tree, stdin=f"{message}\n".encode(errors="replace"))

    @cached_property
    def _empty_tree(self) -> str:
        return self.text("mktree")

    @cached_property
    def _ssh(self) -> dict[str, str]:
        is_chosen = os.environ.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"} or self.ask("config", "core.sshCommand")
        return {} if is_chosen else {"GIT_SSH_COMMAND": _SSH}


def _words(output: bytes) -> list[str]:
    return [word for word in os.fsdecode(output).split("\0") if word]


def _stages(lines: list[str]) -> dict[str, Stages]:
    files: dict[str, Stages] = {}
    for line in lines:
        about, _, path = line.partition("\t")
        mode, oid, stage = about.split()
        files.setdefault(path, [None, None, None])[int(stage) - 1] = Entry(oid, mode)
    return files


def _one_line(complaint: bytes) -> str:
    lines = [" ".join(line.split()) for line in complaint.decode(errors="replace").splitlines()]
    telling = [line for line in lines if line and not line.startswith(_CHATTER)]
    return "; ".join(re.sub("^(fatal|error): ", "", line).rstrip(".") for line in telling[:4])
