"""Putting a new pack in the place of one that a game has open, on Windows.

Windows will not rename over an open file, but Python opens files so that others may write to them. So the new pack goes
in as a patch would, and the game follows it. It is first committed behind the old one. That frees the start of the
file for its own bytes, so the result is the same file that a rename would have left. A crash leaves old or new.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamer.errors import LockedError, StreamerError
from streamer.files.packs import commits
from streamer.files.packs.commits import Branch, Commit
from streamer.files.packs.reader import PackReader
from streamer.files.storage import disk
from streamer.formats import pack

_COPY_BYTES = 2**20


def overwrite(location: Path, key: bytes | None, source: disk.File) -> None:
    new = PackReader(source, key)
    with disk.File.open(location, writable=True) as file:
        if not file.try_lock():
            raise LockedError(f"{location} is being written by someone else")
        try:
            commit = Commit(file, old := PackReader(file, key))
            can_follow = old.snapshot().header.key_check == new.snapshot().header.key_check
        except StreamerError:
            can_follow = False
        if not can_follow:
            raise LockedError(
                f"{location} is open in another program, and is not a sound pack with this key; close that program"
            )
        try:
            _commit_behind(file, commit, new)
            Commit(file, old)  # It sees to it that both headers have left the old contents.
            file.fill(_body(new), pack.DATA_START)
            for slot in (0, pack.SLOT_BYTES):  # In between, either header may count. Both lead to the new contents.
                file.sync()
                file.write(slot, source.read(slot, pack.SLOT_BYTES))
        finally:
            file.sync()  # Nothing may be cut off while a header that needs it can come back.
            commits.trim(file, old)


def _commit_behind(file: disk.File, commit: Commit, new: PackReader) -> None:
    snapshot, size_bytes = new.snapshot(), new.blob.size_bytes()
    shift = max(commit.base.end, size_bytes) - pack.DATA_START
    file.fill(_body(new), pack.DATA_START + shift)
    branches: list[Branch] = []
    for first_key, leaf in zip(snapshot.first_keys, map(new.leaf, snapshot.leaves), strict=True):
        rows = leaf.rows()
        branches.append((first_key, leaf.with_offsets(np.where(rows["stored_bytes"], rows["offset"] + shift, 0))))
    commit.publish(branches, size_bytes + shift)


def _body(new: PackReader) -> Iterator[bytes]:
    return (new.blob.read(at, _COPY_BYTES) for at in range(pack.DATA_START, new.blob.size_bytes(), _COPY_BYTES))
