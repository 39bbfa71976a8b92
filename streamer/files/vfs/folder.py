"""A real folder under the one name rule.

Names are matched against listings and never handed to the system as typed. So a wrong-case path behaves alike on
every system, and nothing that a system would read into a name (a drive, a device, a stream) can be reached.
"""

import os
import re
import sys
import time
import unicodedata
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from streamer.errors import InvalidInputError, NotFoundError, from_os, os_errors
from streamer.files.storage import disk
from streamer.files.vfs.volume import Entry, Volume, twins_error
from streamer.model import paths

_NOT_FOR_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[ .]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


class _Name(Struct, frozen=True, gc=False):
    stored: str
    kind: Literal["file", "folder", "other"]
    is_link: bool
    twin: str | None = None


class _Listing(Struct, frozen=True):
    stamp: tuple[int, int] | None
    names: dict[str, _Name]


class _Walk(Struct, frozen=True):
    """How far a path exists."""

    location: str
    found: list[str]
    missing: list[str]
    kind: str


class Folder(Volume):
    def __init__(self, location: disk.Location) -> None:
        self.name = os.path.abspath(location)
        self._real = Path(os.path.realpath(location))
        self._listings: dict[str, _Listing] = {}

    def is_writable(self) -> bool:
        return disk.is_writable(self.name)

    def find(self, path: str) -> Entry | None:
        walk = self._walk(path)
        if walk.missing or walk.kind != "file":
            return None
        try:
            status = os.stat(walk.location)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise from_os(error, walk.location) from error
        stored, stamp = (
            unicodedata.normalize("NFC", "/".join(walk.found)),
            (status.st_ino, status.st_size, status.st_mtime_ns),
        )
        return Entry(
            stored, walk.location, status.st_size, status.st_size, stamp, partial(disk.File.open, walk.location)
        )

    def has_folder(self, path: str) -> bool:
        walk = self._walk(path)
        return not walk.missing and walk.kind == "folder"

    def listdir(self, path: str) -> list[str] | None:
        walk = self._walk(path)
        if walk.missing or walk.kind != "folder":
            return None
        names = self._names(walk.location).values()
        return [self._single(walk.location, name).stored for name in names if name.kind != "other"]

    def identity(self, folder: str) -> str:
        return os.path.realpath(self._walk(folder).location)

    def locate(self, path: str) -> Path:
        """Where the file is, or would be written."""
        walk = self._walk(path)
        if walk.kind != ("folder" if walk.missing else "file"):
            raise InvalidInputError(f'cannot write "{path}": {walk.location} is in the way')
        if sys.platform == "win32" and any(map(_NOT_FOR_WINDOWS.search, walk.missing)):
            raise InvalidInputError(f'cannot write "{path}": Windows does not allow that name')
        return Path(walk.location, *walk.missing)

    def write(self, path: str, data: bytes) -> None:
        location = self.locate(path)
        disk.make_folder(location.parent)
        disk.remove_abandoned(location.parent)
        with os_errors(location):
            disk.write_whole(location, data)

    def remove(self, path: str) -> None:
        location = self.locate(path)
        disk.remove(location)
        disk.sync_folder(location.parent)

    def close(self) -> None:
        self._listings = {}

    def _walk(self, path: str) -> _Walk:
        parts = path.split("/") if path else []
        location, kind = self.name, "folder"
        found: list[str] = []
        for part in parts:
            name = self._names(location).get(paths.fold(part)) if kind == "folder" else None
            if name is None:
                break
            location, kind = os.path.join(location, self._single(location, name).stored), name.kind
            if name.is_link and not Path(os.path.realpath(location)).is_relative_to(self._real):
                raise InvalidInputError(
                    f"{location} is a link that leads outside {self.name}; mount its target instead"
                )
            found.append(name.stored)
        return _Walk(location, found, parts[len(found) :], kind)

    def _single(self, location: str, name: _Name) -> _Name:
        if name.twin is not None:
            raise twins_error(location, name.twin, name.stored)
        return name

    def _names(self, location: str) -> dict[str, _Name]:
        try:
            status = os.stat(location)
            stamp = status.st_mtime_ns, status.st_ctime_ns
            listing = self._listings.get(location)
            if listing is None or listing.stamp != stamp:
                settled = has_settled(max(stamp))
                listing = self._listings[location] = _Listing(stamp if settled else None, _scan(location))
        except OSError as error:
            if isinstance(ours := from_os(error, location), NotFoundError) and location != self.name:
                return {}
            raise ours from error
        return listing.names


def has_settled(changed_ns: int) -> bool:
    """File clocks tick coarsely: within a tick of one change, a second change may leave the same time stamp."""
    tick_ns = 30_000_000 if changed_ns % 1_000_000_000 else 2_100_000_000
    return abs(time.time_ns() - changed_ns) > tick_ns


def _scan(location: str) -> dict[str, _Name]:
    names: dict[str, _Name] = {}
    with os.scandir(location) as entries:
        for entry in entries:
            if entry.name.endswith(disk.TEMPORARY_SUFFIX):
                continue
            folded = paths.fold(entry.name)
            # Before Python 3.12 nothing tells a Windows junction from a folder, so there each is checked like a link.
            is_link = entry.is_symlink() or (sys.platform == "win32" and entry.is_dir())
            twin = names[folded].stored if folded in names else None
            names[folded] = _Name(entry.name, _kind(entry), is_link, twin)
    return names


def _kind(entry: os.DirEntry[str]) -> Literal["file", "folder", "other"]:
    try:
        return "file" if entry.is_file() else "folder" if entry.is_dir() else "other"
    except OSError:  # A link that loops spoils only itself.
        return "other"
