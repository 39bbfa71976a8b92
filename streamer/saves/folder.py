"""A save's folder: telling what it holds, and making, migrating and copying its database so that a kill loses nothing.

The database is made under another name and renamed. The marker is written after it, and only then does anything else
go. So a folder whose world.json is still the old one is migrated again from the start.
"""

import json
import shutil
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from streamer.errors import CorruptDataError, InvalidInputError, os_errors
from streamer.files.storage import disk
from streamer.formats import field, journal, manifest, saves
from streamer.formats.manifest import Manifest
from streamer.model.channels import Scene
from streamer.saves import migration
from streamer.saves.database import Database, sealed

_UNFINISHED = "save.db.new"


class Holds(Enum):
    NOTHING = auto()
    SAVE = auto()
    OLD_SAVE = auto()
    WORLD = auto()


def holds(folder: Path) -> Holds:
    has_database = disk.is_file(folder / saves.DATABASE)
    if not disk.is_file(described := folder / manifest.PATH):
        return Holds.SAVE if has_database else Holds.NOTHING
    with os_errors(described):
        data = described.read_bytes()
    marker = None
    with suppress(ValueError, RecursionError):
        marker = json.loads(data)
    if isinstance(marker, dict) and "save" in marker:
        if marker.get("format") != saves.VERSION:
            raise InvalidInputError(f"{folder}: a later release wrote this save; upgrade world-streamer")
        if not has_database:
            raise CorruptDataError(f"{folder} is damaged: {saves.DATABASE} is missing")
        return Holds.SAVE
    try:
        return Holds.OLD_SAVE if migration.is_old_save(manifest.decode(data, str(described))) else Holds.WORLD
    except InvalidInputError:
        if has_database:  # Only the marker is damaged.
            return Holds.SAVE
        raise


def prepare(folder: Path, block_size: float) -> None:
    """Make sure that it holds a database. Hold its lock."""
    found, is_whole = holds(folder), True
    if found is not Holds.SAVE:
        _remove_database(folder / _UNFINISHED)
        with Database(folder / _UNFINISHED, is_writable=True, is_new=True) as database, database.transaction():
            describe(database, manifest.make(block_size, []))
            is_whole = found is Holds.NOTHING or migration.copy(folder, database)
        _put_in_place(folder)
    with os_errors(folder):
        if not is_whole:  # Someone may yet mend it.
            shutil.copytree(folder / field.FOLDER, folder / "damaged fields", dirs_exist_ok=True)
        _mark(folder)
        if disk.is_folder(folder / field.FOLDER):
            disk.remove(folder / journal.PATH)
            shutil.rmtree(folder / field.FOLDER, ignore_errors=True)


def copy(database: Database, folder: Path) -> None:
    """Hold that folder's lock."""
    _remove_database(folder / _UNFINISHED)
    try:
        database.rows("VACUUM INTO ?", str(folder / _UNFINISHED))
        if holds(folder) is Holds.SAVE:
            with suppress(CorruptDataError), Database(folder / saves.DATABASE, is_writable=True) as old:
                old.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # So that it stays whole once its log has gone.
        _put_in_place(folder)
    finally:
        _remove_database(folder / _UNFINISHED)
    _mark(folder)


def opened_to_read(folder: Path) -> Database:
    """It writes nothing, even to a save of the old format."""
    if holds(folder) is Holds.SAVE:
        return Database(folder / saves.DATABASE)
    migration.copy(folder, database := Database(None, is_new=True))
    return database


def described(database: Database) -> Manifest:
    return manifest.decode(database.unsealed(database.meta("manifest"), "manifest"), database.name)


def describe(database: Database, described: Manifest) -> None:
    database.insert("meta", [("manifest", sealed(manifest.encode(described), "manifest"))])


def joined(saved: Manifest, world: Manifest, name: str) -> Manifest:
    """What a save of this world holds. It keeps channels that the world has lost, in case they come back."""
    if saved.block_size != world.block_size:
        raise InvalidInputError(f"{name} was saved on blocks of {saved.block_size:g} m, not {world.block_size:g} m")
    channels = dict(saved.channels)
    for channel in world.channels.values():
        if not isinstance(channel, Scene):
            was = manifest.layout_of(channels.setdefault(channel.name, channel))
            if was != manifest.layout_of(channel):
                raise InvalidInputError(
                    f'{name} was saved when "{channel.name}" was {was}, and the world has changed that'
                )
    return manifest.make(world.block_size, channels.values())


def _put_in_place(folder: Path) -> None:
    with disk.File.open(folder / _UNFINISHED, writable=True) as file:
        file.sync()
    for ending in ("-wal", "-shm"):  # Another database's log must never be played into this one.
        disk.remove(folder / f"{saves.DATABASE}{ending}")
    disk.sync_folder(folder)
    with os_errors(folder):
        disk.system.replace(folder / _UNFINISHED, folder / saves.DATABASE)
    disk.sync_folder(folder)


def _mark(folder: Path) -> None:
    with os_errors(folder):
        if not disk.is_file(folder / manifest.PATH) or (folder / manifest.PATH).read_bytes() != saves.MARKER:
            disk.write_whole(folder / manifest.PATH, saves.MARKER)


def _remove_database(location: Path) -> None:
    for ending in ("", "-journal"):
        disk.remove(location.with_name(location.name + ending))
