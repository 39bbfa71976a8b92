"""The SQLite file of a save. Every value in it carries a checksum, since SQLite keeps none."""

import errno
import itertools
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from streamer.errors import CorruptDataError, DiskError, InvalidInputError, LockedError, StreamerError, passing
from streamer.formats import frames, saves

_APPLICATION = 0x57535356
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {saves.VERSION};
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE log (last INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE state (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE chunks (channel TEXT, place BLOB, cx INTEGER, cz INTEGER, data BLOB, UNIQUE (channel, place, cx, cz));
CREATE TABLE nodes (channel TEXT, name TEXT, data BLOB, UNIQUE (channel, name));
CREATE TABLE places (channel TEXT, fx INTEGER, fz INTEGER, name TEXT, PRIMARY KEY (channel, fx, fz, name))
  WITHOUT ROWID;
CREATE INDEX places_by_name ON places (channel, name);
CREATE TABLE damaged (what TEXT, data BLOB);
INSERT INTO meta VALUES ('folded', 0), ('owner', NULL);
"""
_VARIABLES = 999  # The fewest that any SQLite allows in a statement.
_BUSY_S = 20
_ORIGIN = 2**41


class Database:
    """One connection. Safe across threads."""

    def __init__(self, location: Path | None, *, is_writable: bool = False, is_new: bool = False) -> None:
        """With no location, it is in memory."""
        self.name = str(location.parent) if location else "the save"
        self._lock = threading.RLock()
        target = ":memory:"
        if location is not None:
            # With no log beside it nobody is writing, and it can be read in a folder that is read-only.
            is_still = not is_writable and not os.path.exists(f"{location}-wal")
            target = f"{location.as_uri()}?{'immutable=1' if is_still else 'mode=' + ('rwc' if is_new else 'rw')}"
        with self._errors():
            # Without the GIL, a statement that another thread has cached would keep the file open after `close`.
            self._connection = sqlite3.connect(
                target, timeout=_BUSY_S, isolation_level=None, check_same_thread=False, cached_statements=0, uri=True
            )
        try:
            self._check_or_create(is_new=is_new)
        except BaseException:
            self.close()
            raise

    def rows(self, statement: str, *arguments: Any) -> list[Any]:
        with self._lock, self._errors():
            return self._connection.execute(statement, arguments).fetchall()

    def rows_in(self, statement: str, first: Any, values: Sequence[Any]) -> list[Any]:
        """For a statement with one argument and then `IN (%s)`."""
        return [
            row
            for part in _parts(values, _VARIABLES - 1)
            for row in self.rows(statement % ",".join("?" * len(part)), first, *part)
        ]

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Many to a statement: each statement lets go of the GIL, and may wait 5 ms to have it back."""
        for part in _parts(rows, _VARIABLES // len(rows[0])) if rows else ():
            one = f"({','.join('?' * len(part[0]))})"
            self.rows(f"INSERT OR REPLACE INTO {table} VALUES {','.join([one] * len(part))}", *itertools.chain(*part))

    def meta(self, name: str) -> Any:
        for (value,) in self.rows("SELECT value FROM meta WHERE name = ?", name):
            return value
        raise CorruptDataError(f'{self.name} is damaged: it has lost its "{name}"')

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        with self._lock:
            self.rows(f"BEGIN {kind}")
            try:
                yield
                if self._connection.in_transaction:
                    self.rows("COMMIT")
            except BaseException:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                raise

    def unsealed(self, data: Any, *key: Any) -> bytes:
        if not isinstance(data, bytes) or data[:8] != sealed(data[8:], *key)[:8]:
            raise CorruptDataError(f"{self.name} is damaged: {' '.join(map(str, key))} fails its checksum")
        return data[8:]

    def close(self) -> None:
        with self._lock, suppress(sqlite3.Error):
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_or_create(self, *, is_new: bool) -> None:
        self.rows("PRAGMA trusted_schema = OFF")
        if is_new:
            with self._errors():
                self._connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
        elif self.rows("PRAGMA application_id") != [(_APPLICATION,)]:
            raise CorruptDataError(f"{self.name} is damaged: {saves.DATABASE} is not a saved game")
        elif self.rows("PRAGMA user_version") != [(saves.VERSION,)]:
            raise InvalidInputError(f"{self.name}: a later release wrote this save; upgrade world-streamer")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise _ours(error, self.name) from None


def sealed(data: bytes, *key: Any) -> bytes:
    """The checksum covers the key, so that a value in the wrong place is damage too."""
    return frames.digest(data, frames.digest(saves.encode(key))).to_bytes(8, "little") + data


def place_of(cx: int, cz: int) -> bytes:
    """A Morton code, so that any aligned square of chunks is one range."""
    return (int(f"{cx + _ORIGIN:b}", 4) + 2 * int(f"{cz + _ORIGIN:b}", 4)).to_bytes(11, "big")


def _parts(values: Sequence[Any], size: int) -> Iterable[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _ours(error: Exception, name: str) -> StreamerError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if isinstance(error, sqlite3.ProgrammingError):
        return InvalidInputError(f"{name} is closed")
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        return passing(LockedError(f"{name} is in use by another program"))
    causes = {
        sqlite3.SQLITE_FULL: (errno.ENOSPC, "the disk is full"),
        sqlite3.SQLITE_IOERR: (errno.EIO, "the disk is full, or failing"),
        sqlite3.SQLITE_READONLY: (errno.EROFS, "it is read-only"),
        sqlite3.SQLITE_CANTOPEN: (errno.EACCES, "it cannot be opened; it may be read-only"),
        sqlite3.SQLITE_PERM: (errno.EACCES, "permission is denied"),
    }
    if code not in causes:
        return CorruptDataError(f"{name} is damaged: {error}")
    refusal = DiskError(f"{name}: {causes[code][1]} ({error})")
    refusal.errno = causes[code][0]
    return refusal
