"""The game's side of a save. It holds the lock and writes the log, so no change depends on the core to be kept."""

import errno
import logging
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from streamer.errors import CorruptDataError, DiskError, InvalidInputError, LockedError, StreamerError, detached
from streamer.files.storage import disk, locks
from streamer.formats import saves
from streamer.formats.manifest import Manifest
from streamer.formats.saves import NodeChange
from streamer.model import limits
from streamer.saves import folder, node_index, store
from streamer.saves.database import Database, sealed

_GATHER_S, _RETRY_S = 0.1, 1.0
_LAG_S = 0.5
"""A change that is older than this and not yet on disk makes the next one wait."""
_ROW_BYTES = 16 * limits.MIB
_UNFOLDED_BYTES, _OVERHEAD_BYTES = 48 * limits.MIB, 3000
"""With more in the log, changes wait for the core to fold it. So little is left for `close`, or the next `open`."""
_FOLD_WAIT_S = 0.02
_CHECKED_BYTES = 2 * limits.MIB

_log = logging.getLogger("streamer")


class Save:
    """One thread appends. Any may flush or close."""

    def __init__(self, location: Path, world: Manifest, on_failure: Callable[[StreamerError], None]) -> None:
        self._location, self._on_failure = location, on_failure
        self._unwritten: deque[tuple[int, bytes, float]] = deque()
        self._unfolded: deque[tuple[int, int]] = deque()
        """The last number in each row of the log, and its weight: its bytes, and an overhead for each change."""
        self._unfolded_bytes = 0
        self._error: StreamerError | None = None
        self._writing = threading.RLock()
        self._wanted, self._written, self._closing = threading.Event(), threading.Event(), threading.Event()
        self.last = self._last_written = self.folded = 0
        """The numbers of the last change that was made, that is in the log, and that is in the tables."""
        self._owner = secrets.token_bytes(16)
        self._open: ExitStack | None = None
        with ExitStack() as on_error:
            on_error.callback(self._shut)
            self._take_over(world)
            threading.Thread(target=self._autosave, name="streamer save", daemon=True).start()
            on_error.pop_all()

    def append(self, data: bytes) -> int:
        """One change or batch, as encoded edits. Returns its number."""
        number = self.last + 1
        self._unwritten += [(number, data, time.monotonic())]
        self.last = number
        return number

    def keep_pace(self) -> None:
        """Call after `append`. It waits only if changes outrun the disk, or the fold."""
        if not self._wanted.is_set():
            self._wanted.set()
        while self._error is None and self._age_s() > _LAG_S:
            self._written.clear()
            self._written.wait(0.05)
        if self._unfolded_bytes > _UNFOLDED_BYTES:
            time.sleep(_FOLD_WAIT_S)

    def unwritten(self) -> list[tuple[int, bytes]]:
        return [(number, data) for number, data, _ in self._unwritten.copy()]

    def stored_value(self, name: str) -> bytes | None:
        for (data,) in self._reader.rows("SELECT data FROM state WHERE name = ?", name):
            return self._reader.unsealed(data, "state", name)
        return None

    def stored_change(self, channel: str, name: str) -> NodeChange | None:
        entry = node_index.stored_entries(self._reader, channel, [name]).get(name)
        return entry.change if entry else None

    def flush(self) -> None:
        """If it raises, the changes are still here for the next one, even after `close`."""
        with self._writing:
            if self._open is not None:
                self._write()
            elif self._unwritten:
                try:
                    self._reopen()
                    self._write()
                finally:
                    self._shut()

    def backup(self, target: Path) -> None:
        self.flush()
        _check_folder(target)
        if os.path.samefile(target, self._location):
            raise InvalidInputError(f"{target} is the save itself; back it up to another folder")
        with _locked(target), Database(self._location / saves.DATABASE, is_writable=True) as source:
            folder.copy(source, target)

    def close(self) -> None:
        """It lets go of the save whether or not the changes could be written."""
        self._closing.set()
        self._wanted.set()
        with self._writing:
            try:
                self.flush()
            finally:
                self._shut()

    def _take_over(self, world: Manifest) -> None:
        _check_folder(self._location)
        self._open = ExitStack()
        self._open.enter_context(_locked(self._location))
        disk.remove_abandoned(self._location)
        folder.prepare(self._location, world.block_size)
        database = self._connect()
        # A small file is checked whole. In a large one that would take too long, and only checksums find damage.
        if os.path.getsize(self._location / saves.DATABASE) <= _CHECKED_BYTES:
            for (problem,) in database.rows("PRAGMA integrity_check(1)"):
                if problem != "ok":
                    raise CorruptDataError(f"{self._location} is damaged: {' '.join(problem.split())}")
        database.rows("PRAGMA journal_mode = WAL")
        database.rows("PRAGMA synchronous = NORMAL")  # The first change will sync this too.
        with database.transaction():
            folder.describe(database, folder.joined(folder.described(database), world, str(self._location)))
            self.folded = database.meta("folded")
            self.unfolded = store.logged(database)
            """What an earlier game left in the log."""
            self.last = self._last_written = self.folded + len(self.unfolded)
            database.insert("meta", [("owner", self._owner)])
        database.rows("PRAGMA synchronous = FULL")

    def _connect(self) -> Database:
        assert self._open is not None
        self._database = self._open.enter_context(Database(self._location / saves.DATABASE, is_writable=True))
        self._reader = self._open.enter_context(Database(self._location / saves.DATABASE, is_writable=True))
        self._database.rows("PRAGMA fullfsync = ON")  # For macOS.
        return self._database

    def _reopen(self) -> None:
        self._open = ExitStack()
        self._open.enter_context(_locked(self._location))
        if self._connect().meta("owner") != self._owner:
            raise LockedError(f"{self._location} has been opened by another game since these changes were made")

    def _shut(self) -> None:
        opened, self._open = self._open, None
        if opened is not None:
            opened.close()

    def _age_s(self) -> float:
        try:
            return time.monotonic() - self._unwritten[0][2]
        except IndexError:
            return 0

    def _write(self) -> None:
        """Each row is one statement, and so one transaction."""
        while waiting := [each for each in self._unwritten.copy() if each[0] > self._last_written]:
            size_bytes, listed = 0, []
            for _, data, _ in waiting:
                listed.append(data)
                if (size_bytes := size_bytes + len(data)) > _ROW_BYTES:
                    break
            last = waiting[len(listed) - 1][0]
            self._database.insert("log", [(last, sealed(saves.encode(listed), "log", last))])
            self._last_written, self._error = last, None
            self._unfolded.append((last, size_bytes + _OVERHEAD_BYTES * len(listed)))
            while self._unwritten and self._unwritten[0][0] <= last:
                self._unwritten.popleft()
            self._written.set()
            if len(listed) == len(waiting):
                break

    def _autosave(self) -> None:
        while True:
            self._wanted.wait(_GATHER_S if self._unfolded else None)
            if self._closing.wait(_RETRY_S if self._error else _GATHER_S * (self._age_s() < _GATHER_S)):
                return
            self._wanted.clear()
            try:
                with self._writing:
                    if self._closing.is_set():
                        return
                    self._write()
                    self.folded = self._database.meta("folded")
                    while self._unfolded and self._unfolded[0][0] <= self.folded:
                        self._unfolded.popleft()
                    self._unfolded_bytes = sum(size_bytes for _, size_bytes in self._unfolded)
            except StreamerError as error:
                if self._error is None:
                    _log.warning("the game cannot be saved: %s", error)
                    self._on_failure(detached(error))
                self._error = error
                self._wanted.set()


def _check_folder(location: Path) -> None:
    """Before a lock file goes into a wrong one."""
    if disk.exists(location) and not disk.is_folder(location):
        raise InvalidInputError(f"{location} is a file; a save needs a folder")
    disk.make_folder(location)
    if folder.holds(location) is folder.Holds.WORLD:
        raise InvalidInputError(f"{location} holds a world, not a saved game; give the save a folder of its own")
    for each in (location, location / saves.DATABASE):
        if disk.exists(each) and not disk.is_writable(each):
            refusal = DiskError(f"{each} is read-only, so nothing could be saved there")
            refusal.errno = errno.EACCES
            raise refusal


def _locked(location: Path) -> AbstractContextManager[None]:
    return locks.exclusive(location / saves.LOCK, f"{location} is in use by another game")
