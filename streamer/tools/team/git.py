"""Running git. Only plumbing, whose output no setting changes; never through a shell; never with a prompt."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from streamer.errors import NetworkError, NotFoundError, StreamerError, os_errors
from streamer.maps.sparse_checkout import SET_BY_HOOKS

_OLDEST = (2, 38)  # The first that can merge without a working tree.
_PATH_RULES = ("GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS")
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LC_ALL": "C"}
_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
_SSH = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=30"
_CHATTER = ("hint:", "To ", "From ", "error: failed to push", "error: atomic push failed", "Please make", "and the rep")
_PLAIN_INDEX = ("core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false", "core.fsmonitor=false")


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
        self._trees: dict[str, dict[str, Entry]] = {}

    def run(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, may_decline: bool = False
    ) -> bytes:
        """With `may_decline`, exit status 1 is an answer rather than a failure."""
        inherited = {name: value for name, value in os.environ.items() if name not in SET_BY_HOOKS + _PATH_RULES}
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

    def fetch(self, remote: str, refspec: str, *options: str) -> None:
        # Without --refmap, git would also apply, and prune by, the remote's configured refspecs.
        quiet = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "--refmap="
        self.talk("fetch", [*quiet, "--prune", *options], remote, [refspec])

    def check_version(self) -> None:
        version = self.text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise GitError(f"git {_OLDEST[0]}.{_OLDEST[1]} or later is needed, but this is {version}")

    def commit_named(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def contains(self, commit: str | None, ancestor: str | None) -> bool:
        return ancestor is None or (commit is not None and self.ask("merge-base", commit, ancestor) == ancestor)

    def merge_bases(self, one: str, other: str) -> list[str]:
        return (self.ask("merge-base", "--all", one, other) or "").split()

    def files(self, commit: str | None) -> Mapping[str, Entry]:
        """All of a commit or a tree, which must be given by its id."""
        if (key := self.tree_of(commit)) not in self._trees:
            rows = (line.partition("\t") for line in words(self.run("ls-tree", "-r", "-z", key)))
            self._trees[key] = {path: Entry(about.split()[2], about.split()[0]) for about, _, path in rows}
        return self._trees[key]

    def contents(self, entry: Entry | None, *, as_path: str | None = None) -> bytes:
        """As stored, or as git would write them to `as_path`. Empty for no file."""
        form = ["--filters", f"--path={as_path}"] if as_path else ["blob"]
        return self.run("cat-file", *form, entry.oid) if entry else b""

    def oid_of(self, data: bytes) -> str:
        algorithm = "sha1" if len(self.no_oid) == 40 else "sha256"
        return hashlib.new(algorithm, b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()

    def store(self, files: Mapping[str, bytes]) -> dict[str, Entry]:
        """Bytes become objects as they are."""
        if not files:
            return {}
        with tempfile.TemporaryDirectory() as scratch, os_errors(scratch):
            locations = [Path(scratch, str(number)) for number in range(len(files))]
            for location, data in zip(locations, files.values(), strict=True):
                location.write_bytes(data)
            listed = os.fsencode("".join(f"{location}\n" for location in locations))
            oids = self.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
        return dict(zip(files, map(Entry, oids), strict=True))

    def store_converted(self, path: str, data: bytes) -> Entry:
        # Editors write LF on every system, which core.safecrlf would refuse.
        store = *overriding("core.safecrlf=false"), "hash-object", "-w", "--stdin", f"--path={path}"
        return Entry(self.text(*store, stdin=data))

    def changes(self, old: str | None, new: str | None) -> Changes:
        before, after = self.files(old), self.files(new)
        return {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}

    def tree_of(self, commit: str | None) -> str:
        return commit or self._empty_tree

    def tree_with(self, base: str | None, changes: Changes) -> str:
        """Built in an index of its own, so that what the user has staged neither gets in nor is disturbed."""
        plain = overriding(*_PLAIN_INDEX)
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
            self.run(*plain, "read-tree", self.tree_of(base), env=env)
            self.run(*plain, "update-index", "-z", "--index-info", stdin=index_lines(changes, self.no_oid), env=env)
            tree = self.text(*plain, "write-tree", "--missing-ok", env=env)  # Or a partial clone fetches every file.
        # Git skips a path that it dislikes, and removes a link or a file that stands where a folder is needed.
        wanted = {path: entry for path, entry in {**self.files(base), **changes}.items() if entry}
        if wrong := wanted.items() ^ self.files(tree).items():
            raise GitError(f"git cannot store {min(path for path, _ in wrong)}: check its name, and for links")
        return tree

    def merge_trees(self, ours: str, theirs: str, *, skipping_driver: str) -> tuple[str, dict[str, Stages]]:
        """The merged tree and its conflicts, which include every file that needs the skipped driver."""
        skip = f"merge.{skipping_driver}.driver=false", f"merge.{skipping_driver}.recursive=binary"
        settings = overriding(*skip, "merge.renames=true", "merge.directoryRenames=conflict")
        merge = "merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs
        if not (answer := words(self.run(*settings, *merge, may_decline=True))):
            raise GitError(f"git could not merge {ours} with {theirs}")
        return answer[0], stages(answer[1:])

    def commit(self, tree: str, parents: Sequence[str | None], message: str, *, is_shared: bool = True) -> str:
        """Makes the object, and moves no branch."""
        options = [word for parent in parents if parent for word in ("-p", parent)]
        if is_shared and self.ask("config", "--bool", "commit.gpgSign") == "true":
            options.append("--gpg-sign")
        make = *overriding("i18n.commitEncoding=UTF-8"), "commit-tree", *options, tree
        return self.text(*make, stdin=f"{message}\n".encode(errors="replace"))

    @property
    def no_oid(self) -> str:
        return "0" * len(self._empty_tree)

    @cached_property
    def _empty_tree(self) -> str:
        return self.text("mktree")

    @cached_property
    def _ssh(self) -> dict[str, str]:
        is_chosen = os.environ.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"} or self.ask("config", "core.sshCommand")
        return {} if is_chosen else {"GIT_SSH_COMMAND": _SSH}


def overriding(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def index_lines(changes: Changes, no_oid: str) -> bytes:
    """For `update-index -z --index-info`. Removing first also clears a path's conflict."""
    lines = [f"0 {no_oid}\t{path}\0" for path in changes]
    lines += [f"{entry.mode} {entry.oid}\t{path}\0" for path, entry in changes.items() if entry]
    return os.fsencode("".join(lines))


def words(output: bytes) -> list[str]:
    return [word for word in os.fsdecode(output).split("\0") if word]


def stages(lines: list[str]) -> dict[str, Stages]:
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
