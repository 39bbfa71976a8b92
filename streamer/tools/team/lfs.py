"""Files that Git LFS took before `setup` kept it away from them. Git has only a pointer to each."""

from collections.abc import Mapping
from pathlib import Path

from streamer.files.storage import disk
from streamer.formats import field
from streamer.formats.lfs import POINTER_BYTES, is_pointer
from streamer.tools.team.git import Entry, Git, GitError, overriding

_SMALLEST_FIELD_BYTES = 2 * field.CLUSTER_BYTES  # A pointer has about half as many.


def expanded(git: Git, path: str, data: bytes) -> bytes:
    """The file that a pointer stands for, downloaded if need be. Any other bytes stand for themselves."""
    if not is_pointer(data):
        return data
    smudge = *overriding("lfs.fetchinclude=", "lfs.fetchexclude=", "lfs.skipdownloaderrors=false"), "lfs", "smudge"
    try:
        data = git.run(*smudge, "--", path, stdin=data, env={"GIT_LFS_SKIP_SMUDGE": "0"})
    except GitError as error:
        raise GitError(f"{path} is kept in Git LFS, which could not fetch it: {error}") from None
    if not data or is_pointer(data):
        raise GitError(f"{path} is kept in Git LFS, which did not fetch it")
    return data


def holds_pointer(location: Path) -> bool:
    return disk.is_file(location) and is_pointer(disk.read(location, POINTER_BYTES))


def pointers_among(git: Git, fields: Mapping[str, Entry]) -> list[str]:
    if not fields:
        return []
    oids = "".join(f"{entry.oid}\n" for entry in fields.values()).encode()
    sizes = map(int, git.text("cat-file", "--batch-check=%(objectsize)", stdin=oids).split())
    small = [path for path, size in zip(fields, sizes, strict=True) if size < _SMALLEST_FIELD_BYTES]
    return [path for path in small if is_pointer(git.contents(fields[path]))]
