"""Teaching git about fields.

Which files are fields, and what to ignore, is said in files that are committed. What to run on them is said in each
clone's configuration, because git rightly lets no repository name a program.
"""

import os
import shlex
import sys
from pathlib import Path

from streamer.files.storage import disk
from streamer.formats import field, journal, manifest
from streamer.maps import checkouts
from streamer.tools.team import lfs
from streamer.tools.team.clone import Clone
from streamer.tools.team.working_tree import WorkingTree

DRIVER = "streamer"

# Where the driver is not configured, git sees the zero bytes in every header and reports a conflict of binary files.
_ATTRIBUTES = f"-text -ident !filter !working-tree-encoding merge={DRIVER} diff={DRIVER}"
_LINES = {
    ".gitattributes": [f"/{field.FOLDER}/*.field {_ATTRIBUTES}"],
    ".gitignore": ["/.streamer/", f"/{journal.PATH}", f"*{disk.TEMPORARY_SUFFIX}"],
}
_NOT_IGNORED = [f"!/{manifest.PATH}", f"!/{field.FOLDER}/", f"!/{field.FOLDER}/*.field"]
_EXCLUSIVE_NOTE = (
    b"While this file exists, an editor commits only to fields that `streamer field checkout` has locked.\n"
)


def install_drivers(clone: Clone) -> None:
    # This Python by its full path, since git may be started from anywhere. -P keeps the repository off sys.path.
    command = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m streamer field"
    settings = {
        f"merge.{DRIVER}.driver": f"{command.replace('%', '%%')} git-merge -- %P %O %A %B",
        f"merge.{DRIVER}.name": "merge fields block by block",
        # Between two common ancestors, a driver that kept "ours" in a conflict would hide that conflict from the end.
        f"merge.{DRIVER}.recursive": "binary",
        f"diff.{DRIVER}.command": f"{command} git-diff --",
        f"diff.{DRIVER}.textconv": f"{command} git-text --",
        # Git takes a removed field and a new one for a rename if their bytes are alike, and no attribute exempts a
        # file from that. Before 2.50 only the "recursive" strategy can be told not to.
        "merge.renames": "false",
        "pull.twohead": "recursive",
    }
    for key, value in settings.items():
        clone.git.run("config", "--local", "--replace-all", key, value)


def mark_files(clone: Clone) -> None:
    """Add our lines to the world's .gitattributes and .gitignore, and keep those that are there."""
    tree = WorkingTree(clone)
    tree.bring_in(clone.prefix + name for name in (*_LINES, checkouts.EXCLUSIVE_PATH, manifest.PATH))
    for name, lines in _LINES.items():
        _add_lines(clone.folder / name, lines)
    if is_ignored(clone):
        _add_lines(clone.folder / ".gitignore", _NOT_IGNORED)
    _leave_lfs(clone, tree)


def is_marked(clone: Clone) -> bool:
    """Whether our attributes are in force, and not overridden by a later line."""
    answer = clone.git.text("check-attr", "-z", "text", "merge", "filter", "--", clone.path_of((0, 0)))
    return answer.split("\0")[2::3] in (["unset", DRIVER, "unspecified"], ["unset", DRIVER, "unset"])


def is_ignored(clone: Clone) -> bool:
    """Whether `git add` would pass over a new field, and `git pull` overwrite it."""
    paths = os.fsencode(f"./{clone.path_of((0, 0))}\0./{clone.manifest_path}\0")
    return bool(clone.git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=paths, may_decline=True))


def set_exclusive(clone: Clone, exclusive: bool) -> None:
    if not exclusive:
        disk.remove(clone.folder / checkouts.EXCLUSIVE_PATH)
        # Where git may leave the file out, only the index can say that it was removed on purpose.
        clone.index.stage(dict.fromkeys(WorkingTree(clone).optional([clone.prefix + checkouts.EXCLUSIVE_PATH])))
    elif not checkouts.is_exclusive(clone.folder):
        disk.write_whole(clone.folder / checkouts.EXCLUSIVE_PATH, _EXCLUSIVE_NOTE)


def unshared(clone: Clone, tree: WorkingTree) -> list[str]:
    """The paths where the last commit lacks something that setup wrote. Other edits to them are the user's own."""
    marker, is_exclusive = clone.prefix + checkouts.EXCLUSIVE_PATH, checkouts.is_exclusive(clone.folder)
    paths = [marker] if is_exclusive != (marker in tree.committed) and not tree.optional([marker]) else []
    for name, lines in _LINES.items():
        path = clone.prefix + name
        old, new = clone.git.contents(tree.committed.get(path)), clone.read([path])[path]
        if any(_missing(each, old) and not _missing(each, new) for each in (lines, _NOT_IGNORED)):
            paths.append(path)
    return paths


def leaving_lfs(clone: Clone, tree: WorkingTree, settings: list[str]) -> list[str]:
    """The fields to commit along with these files. Under our attributes, a new clone would get their pointers."""
    fields = {path: entry for path, entry in tree.committed.items() if clone.field_at(path)}
    if f"{clone.prefix}.gitattributes" not in settings:
        fields = {path: fields[path] for path in tree.changed(fields)} if is_marked(clone) else {}
    return lfs.pointers_among(clone.git, fields)


def _leave_lfs(clone: Clone, tree: WorkingTree) -> None:
    """Put fields in the place of their pointers, and have git see that they are no longer what it has."""
    fields = {path: each.entry for path, each in tree.staged.items() if clone.field_at(path) and not each.is_skipped}
    if pointers := lfs.pointers_among(clone.git, fields):
        tree.bring_in(pointers)
        clone.index.stage({path: fields[path] for path in pointers})


def _add_lines(location: Path, lines: list[str]) -> None:
    text = disk.read_if_there(location) or b""
    if missing := _missing(lines, text):
        newline = b"\r\n" if b"\r\n" in text else b"\n"
        start = text if not text or text.endswith(b"\n") else text + newline
        disk.write_whole(location, start + b"".join(line.encode() + newline for line in missing))


def _missing(lines: list[str], text: bytes) -> list[str]:
    return [line for line in lines if line.encode() not in text.splitlines()]
