"""A world inside a git working tree, whose editor may be open.

A *path* is git's: from the repository's root, with forward slashes. A *location* is a place on this disk.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from streamer.errors import CorruptDataError, LockedError
from streamer.files.storage import disk
from streamer.formats import field, journal, manifest
from streamer.maps import editor, private
from streamer.model.grid import Cell
from streamer.tools.team import lfs, versions
from streamer.tools.team.git import Changes, Entry, Git, GitError
from streamer.tools.team.index import Index
from streamer.tools.team.versions import Version

PATIENCE_S = 10.0
_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_DEEPER = "--deepen=16", "--deepen=256", "--unshallow"


class Branch(Struct, frozen=True):
    """The current branch, and the one that it is shared through."""

    name: str
    remote: str
    upstream: str

    @property
    def tracking_ref(self) -> str:
        return f"refs/remotes/{self.remote}/{self.upstream}"


class Clone:
    def __init__(self, folder: Path) -> None:
        self.folder = editor.editable_folder(folder)
        here = Git(self.folder)
        here.check_version()
        try:
            # One at a time, since a name may hold a newline.
            asked = "--show-toplevel", "--absolute-git-dir", "--show-prefix"
            root, git_folder, self.prefix = (here.text("rev-parse", each) for each in asked)
        except GitError as error:
            raise GitError(f"{folder} must be inside a git working tree: {error}") from None
        self.git, self.git_folder = Git(Path(root)), Path(git_folder)
        self.index = Index(self.git)
        self.manifest_path = self.prefix + manifest.PATH

    def path_of(self, cell: Cell) -> str:
        return self.prefix + field.path_of(cell)

    def field_at(self, path: str) -> Cell | None:
        cell = field.field_named(path.rpartition("/")[2])
        return cell if cell and path == self.path_of(cell) else None

    def fields_among(self, paths: Iterable[str]) -> set[Cell]:
        return set(filter(None, map(self.field_at, paths)))

    def owns(self, path: str) -> bool:
        """Whether this is a file that editors write, which git must therefore not."""
        return path == self.manifest_path or self.field_at(path) is not None

    def version(self, cell: Cell, data: bytes) -> Version:
        return Version(cell, data, self.path_of(cell))

    def head(self) -> str | None:
        return self.git.commit_named("HEAD")

    def remote(self) -> str:
        remotes, name = self.git.text("remote").splitlines(), self._branch_name()
        for choice in (name and self.git.ask("config", f"branch.{name}.remote"), "origin"):
            if choice in remotes:
                return str(choice)
        if len(remotes) == 1:
            return remotes[0]
        way_out = "choose one with `git push -u REMOTE HEAD`" if remotes else "add one with `git remote add origin URL`"
        raise GitError(f"{self.folder}: locks are kept on a remote, and this branch has none; {way_out}")

    def branch(self) -> Branch:
        """Raises if git is in the middle of something. With no upstream, it is the remote's branch of that name."""
        for marker, action in _UNFINISHED.items():
            if self.git.commit_named(marker):
                raise GitError(f"{self.folder}: a {action} is under way; finish it, or run `git {action} --abort`")
        if (name := self._branch_name()) is None:
            raise GitError(f"{self.folder}: git is on no branch; finish any rebase, or run `git switch BRANCH`")
        if unmerged := self.index.unmerged():
            raise GitError(f"{min(unmerged)} has a conflict; resolve it first")
        remote = self.remote()
        is_tracking = self.git.ask("config", f"branch.{name}.remote") == remote
        upstream = is_tracking and self.git.ask("config", f"branch.{name}.merge")
        return Branch(name, remote, (upstream or name).removeprefix("refs/heads/"))

    def fetch(self, branch: Branch) -> str | None:
        """The remote's latest commit, or None if nobody has pushed the branch yet."""
        ref = f"refs/heads/{branch.upstream}"
        if ref not in self.git.talk("ls-remote", [], branch.remote, [ref]).split():
            return None
        refspec = f"+{ref}:{branch.tracking_ref}"
        self.git.fetch(branch.remote, refspec)
        for option in _DEEPER:
            if not self._is_too_shallow(branch):
                break
            self.git.fetch(branch.remote, refspec, option)
        return self.git.commit_named(branch.tracking_ref)

    def shared_commit(self, latest: str | None) -> str | None:
        """The newest commit that both this branch and `latest` have."""
        head = self.head()
        return self.git.ask("merge-base", head, latest) if head and latest else None

    def branching_point(self, branch: Branch) -> str | None:
        """For a branch that the remote lacks: its newest commit that is on another branch there."""
        if (head := self.head()) is None:
            return None
        commits = self.git.text("rev-list", "--boundary", head, "--not", f"--remotes={branch.remote}", "--").split()
        return next((each[1:] for each in commits if each.startswith("-")), None) if commits else head

    def unpushed_fields(self, branch: Branch) -> set[Cell]:
        """The fields changed by commits that were made here with git."""
        shared = self.shared_commit(self.git.commit_named(branch.tracking_ref)) or self.branching_point(branch)
        return self.fields_among(self.git.changes(shared, self.head()))

    def contents(self, path: str, entry: Entry | None) -> bytes:
        """A stored version, as it would be on disk. Empty for no file."""
        return lfs.expanded(self.git, path, self.git.contents(entry, as_path=None if versions.is_field(path) else path))

    def store(self, files: Mapping[str, bytes]) -> Changes:
        """Put files into the object store: fields to the byte, and text with the line endings that git wants."""
        fields = self.git.store({path: data for path, data in files.items() if data and versions.is_field(path)})
        return {
            path: fields.get(path) or (self.git.store_converted(path, data) if data else None)
            for path, data in files.items()
        }

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Files as they all were between two of the editor's commits. A missing one is empty."""
        return {path: self._from_disk(path, data) for path, data in self._read_still(paths).items()}

    def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        self._replace(path, lambda data: change(self._from_disk(path, data)))

    def put(self, path: str, data: bytes) -> None:
        self._replace(path, lambda _: data)

    def _branch_name(self) -> str | None:
        ref = self.git.ask("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def _is_too_shallow(self, branch: Branch) -> bool:
        """Whether this clone's history is cut off before the two branches meet."""
        if self.git.text("rev-parse", "--is-shallow-repository") != "true" or (head := self.head()) is None:
            return False
        return bool(self.git.text("rev-list", "--max-parents=0", f"{head}...{branch.tracking_ref}", "--"))

    def _from_disk(self, path: str, data: bytes | None) -> bytes:
        if data == b"" and self.owns(path):  # Or it would pass for a file that was removed on purpose.
            raise CorruptDataError(f"{self.git.folder / path} is damaged: it is empty")
        return lfs.expanded(self.git, path, data or b"")

    def _replace(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace a file whole. Git would remove it and then fill it, and a running game could see either."""
        while True:
            before = self._read_still([path])
            after = change(before[path]) or None
            with private.changing_fields(self.folder):
                if self._is_still(before):
                    if after != before[path]:
                        self._write(path, after)
                    return

    def _read_still(self, paths: Iterable[str]) -> dict[str, bytes | None]:
        deadline = time.monotonic() + PATIENCE_S
        files = {path: self._read(path) for path in paths}
        while not self._is_still(files):
            self._let_commit_end(deadline)
            files = {path: self._read(path) for path in files}
        return files

    def _is_still(self, files: dict[str, bytes | None]) -> bool:
        """Bytes that are the same before and after a moment with no journal are the bytes of that moment."""
        is_committing = disk.exists(self.folder / journal.PATH)
        return not is_committing and all(self._read(path) == data for path, data in files.items())

    def _let_commit_end(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise LockedError(f"{self.folder}: an editor is in the middle of a commit; let it finish, or close it")
        time.sleep(0.02)
        if disk.exists(self.folder / journal.PATH):
            with suppress(LockedError):  # If no editor is alive the commit never will end, and opening one undoes it.
                editor.edit(self.folder).close()

    def _read(self, path: str) -> bytes | None:
        return disk.read_if_there(self.git.folder / path)

    def _write(self, path: str, data: bytes | None) -> None:
        location = self.git.folder / path
        if data:
            disk.make_folder(location.parent)
            disk.write_whole(location, data)
        else:
            disk.remove(location)
