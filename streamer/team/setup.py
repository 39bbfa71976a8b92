"""Teaching git about fields.

Which files are fields, and what to ignore, is said in files that are committed. What to run on them is said in each
clone's configuration, because git rightly lets no repository name a program.
"""

import shlex
import sys
from pathlib import Path

from streamer.files.storage import disk
from streamer.formats import field, journal
from streamer.maps import checkouts
from streamer.team.clone import Clone

DRIVER = "streamer"

# Where the driver is not configured, git sees the zero bytes in every header and reports a conflict of binary files.
_ATTRIBUTES = f"-text -ident !filter !working-tree-encoding merge={DRIVER} diff={DRIVER}"
_LINES = {
    ".gitattributes": [f"/{field.FOLDER}/*.field {_ATTRIBUTES}"],
    ".gitignore": ["/.streamer/", f"/{journal.PATH}", f"*{disk.TEMPORARY_SUFFIX}"],
}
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
    }
    for key, value in settings.items():
        clone.git.run("config", "--local", "--replace-all", key, value)


def mark_files(clone: Clone) -> None:
    """Add our lines to the world's .gitattributes and .gitignore, and keep those that are there."""
    for name, lines in _LINES.items():
        location = clone.folder / name
        text = location.read_bytes() if disk.exists(location) else b""
        if missing := _missing(lines, text):
            newline = b"\r\n" if b"\r\n" in text else b"\n"
            start = text if not text or text.endswith(b"\n") else text + newline
            disk.write_whole(location, start + b"".join(line.encode() + newline for line in missing))


def is_marked(clone: Clone) -> bool:
    """Whether our attributes are in force, and not overridden by a later line."""
    answer = clone.git.text("check-attr", "-z", "text", "merge", "--", clone.path_of((0, 0)))
    return answer.split("\0")[2::3] == ["unset", DRIVER]


def set_exclusive(clone: Clone, exclusive: bool) -> None:
    if not exclusive:
        disk.remove(clone.folder / checkouts.EXCLUSIVE_PATH)
    elif not checkouts.is_exclusive(clone.folder):
        disk.write_whole(clone.folder / checkouts.EXCLUSIVE_PATH, _EXCLUSIVE_NOTE)


def unshared(clone: Clone) -> list[str]:
    """The paths where the last commit lacks something that setup wrote. Other edits to them are the user's own."""
    git, head = clone.git, clone.head()
    marker = clone.prefix + checkouts.EXCLUSIVE_PATH
    paths = [marker] if checkouts.is_exclusive(clone.folder) != bool(git.entry(head, marker)) else []
    for name, lines in _LINES.items():
        path = clone.prefix + name
        if _missing(lines, git.contents(git.entry(head, path))) and not _missing(lines, clone.read([path])[path]):
            paths.append(path)
    return paths


def _missing(lines: list[str], text: bytes) -> list[str]:
    return [line for line in lines if line.encode() not in text.splitlines()]
