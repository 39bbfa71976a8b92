"""What an editor must know about check-outs. It asks at every commit, so nothing here runs git or uses the network.

The locks themselves are on the remote. The `streamer field` commands keep a record of this clone's share of them.
"""

import shlex
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from streamer.errors import LockedError, NotFoundError
from streamer.files.storage import disk
from streamer.maps import private
from streamer.model.grid import Cell

EXCLUSIVE_PATH = ".streamer-exclusive"
"""While this file exists, fields must be checked out. It is committed, so the rule reaches every clone."""

_RECORD = "checkouts.json"


class Record(Struct, frozen=True):
    held: frozenset[Cell] = frozenset()
    """Locked by this clone, and up to date."""
    lost: frozenset[Cell] = frozenset()
    """Held until someone broke the lock."""


def require_checked_out(folder: Path, fields: Iterable[Cell]) -> None:
    """In a world set up with --exclusive, raise `LockedError` unless this clone has checked out all these fields."""
    if is_exclusive(folder) and (missing := set(fields) - read_record(folder).held):
        verb = "is" if len(missing) == 1 else "are"
        raise LockedError(f"{folder}: {named(missing)} {verb} not checked out; run {hint('checkout', folder, missing)}")


def is_exclusive(folder: Path) -> bool:
    return disk.exists(folder / EXCLUSIVE_PATH)


def read_record(folder: Path) -> Record:
    # It is only a copy of what the remote knows: checking out again restores a missing or damaged one.
    with suppress(NotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(disk.read(folder / private.FOLDER / _RECORD), type=Record)
    return Record()


def note(folder: Path, *, holding: Iterable[Cell] = (), dropping: Collection[Cell] = ()) -> None:
    """Record what a command has checked out or let go of."""
    record = read_record(folder)
    kept = record.held.union(holding).difference(dropping)
    _write_record(folder, Record(kept, record.lost.difference(kept, dropping)))


def note_locks(folder: Path, ours: Collection[Cell]) -> None:
    """Record which locks the remote says that this clone has. Any other that it held is lost."""
    record = read_record(folder)
    _write_record(folder, Record(record.held.intersection(ours), record.lost | record.held.difference(ours)))


def _write_record(folder: Path, record: Record) -> None:
    if record != read_record(folder):
        disk.write_whole(private.file(folder, _RECORD), msgspec.json.encode(record, order="sorted"))


def spelled(cell: Cell) -> str:
    return f"{cell[0]},{cell[1]}"


def named(fields: Iterable[Cell]) -> str:
    words = [spelled(cell) for cell in sorted(fields)]
    return " ".join(["field" if len(words) == 1 else "fields", *words])


def hint(action: str, folder: Path, fields: Iterable[Cell] = ()) -> str:
    """A command for a message, fit to be pasted into a shell."""
    world = f'"{folder}"' if sys.platform == "win32" else shlex.quote(str(folder))
    return "`" + " ".join(["streamer field", action, world, *map(spelled, sorted(fields))]) + "`"
