"""A disk that fails on command and can lose power, after the way SQLite is tested.

It stands in for `disk.system`. Every call still reaches the real disk, and is also noted, so that at any moment it can
give a folder's files as a power cut might have left them: what was synced is there, and each write, truncation or
change of name since then is kept, lost or torn, in any order.
"""

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from streamer.files.storage import disk


class Inode:
    def __init__(self, synced=b""):
        self.synced = synced
        self.pending = []  # (offset, data) for a write, (size, None) for a truncation.

    def contents(self, changes):
        data = bytearray(self.synced)
        for offset, written in changes:
            if written is None:
                data = data[:offset].ljust(offset, b"\0")
            elif written:
                data = data.ljust(offset, b"\0")
                data[offset : offset + len(written)] = written
        return bytes(data)

    def after_power_cut(self, rng):
        changes = []
        for offset, written in rng.sample(self.pending, len(self.pending)):
            fate = rng.choice(["kept", "lost", "torn"])
            if fate == "torn" and written:
                cut = rng.randrange(len(written))
                changes.append(rng.choice([(offset, written[:cut]), (offset + cut, written[cut:])]))
            elif fate != "lost":
                changes.append((offset, written))
        return self.contents(changes)


class FragileDisk(disk.System):
    def __init__(self, root, before_call, skip_sync=None):
        self.root, self.before_call, self.skip_sync = Path(root), before_call, skip_sync
        self.calls = self.syncs = 0
        files = [location for location in self.root.rglob("*") if location.is_file()]
        self.names = {location: Inode(location.read_bytes()) for location in files}
        self.synced_names = dict(self.names)
        self.renamings = []  # Each is one atomic change of names in a folder.

    def after_power_cut(self, rng):
        """The files that might be left, as sorted pairs of path and contents."""
        names = dict(self.synced_names)
        for change in self.renamings:
            names |= change if rng.random() < 0.5 else {}
        return tuple(
            (location.relative_to(self.root), inode.after_power_cut(rng))
            for location, inode in sorted(names.items())
            if inode is not None
        )

    def create(self, location):
        self._call()
        descriptor = super().create(location)
        self._rename({Path(location): Inode()})
        return descriptor

    def write(self, descriptor, offset, data):
        try:
            self._call()
        except OSError:  # A full disk takes part of a write before it refuses the rest.
            self._write(descriptor, offset, data[: len(data) // 2])
            raise
        self._write(descriptor, offset, data)

    def truncate(self, descriptor, size_bytes):
        self._call()
        super().truncate(descriptor, size_bytes)
        self._inode(descriptor).pending.append((size_bytes, None))

    def sync(self, descriptor):
        if self._sync_happens():
            inode = self._inode(descriptor)
            inode.synced, inode.pending = inode.contents(inode.pending), []

    def sync_folder(self, location):
        if self._sync_happens():
            for change in [each for each in self.renamings if next(iter(each)).parent == Path(location)]:
                self.synced_names |= change
                self.renamings.remove(change)

    def replace(self, source, target):
        self._call()
        super().replace(source, target)
        self._rename({Path(target): self.names[Path(source)], Path(source): None})

    def remove(self, location):
        self._call()
        super().remove(location)
        self._rename({Path(location): None})

    def _call(self):
        self.calls += 1
        self.before_call(self)

    def _sync_happens(self):
        self._call()
        self.syncs += 1
        return self.syncs != self.skip_sync

    def _write(self, descriptor, offset, data):
        super().write(descriptor, offset, data)
        self._inode(descriptor).pending.append((offset, bytes(data)))

    def _rename(self, change):
        self.names |= change
        self.renamings.append(change)

    def _inode(self, descriptor):
        status = os.fstat(descriptor)
        return next(inode for at, inode in self.names.items() if inode and os.path.samestat(status, at.stat()))


@contextmanager
def fragile(root, before_call=lambda system: None, skip_sync=None):
    with mock.patch.object(disk, "system", FragileDisk(root, before_call, skip_sync)) as system:
        yield system


def failing_at(call, *, for_good):
    """A `before_call` for a disk that is full at one call, or from that call on."""

    def before_call(system):
        if system.calls == call or (for_good and system.calls > call):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return before_call
