"""The one name rule: either slash, any letter case, Unicode NFC, and no way out of the root.

A *path* is virtual: it counts from the root of a VFS and uses "/". A place on a real disk is a *location*.
"""

import re
import unicodedata
from typing import Protocol, TypeAlias

from streamer.errors import InvalidInputError
from streamer.model import checks, limits

_PLAIN = re.compile(r"[\w-][\w. -]*+(?:/[\w-][\w. -]*+)*+", re.ASCII)  # Most paths, which are clean already.
_DRIVE = re.compile(r"[A-Za-z]:(/|$)")


class _PathLike(Protocol):
    def __fspath__(self) -> str: ...


PathText: TypeAlias = str | _PathLike


def clean(path: PathText) -> str:
    """The plain form of a path, in the caller's letter case. The root is ""."""
    if type(path) is str and _PLAIN.fullmatch(path) and len(path) <= limits.NAME_CHARACTERS:
        return path
    given = checks.text(path.__fspath__() if hasattr(path, "__fspath__") else path, "a path")
    spelled = unicodedata.normalize("NFC", given.replace("\\", "/"))
    if "\0" in spelled:
        raise InvalidInputError(f"the path {given!r} contains a NUL character")
    if _DRIVE.match(spelled):
        raise InvalidInputError(f'the path "{given}" names a drive; paths count from the root of the world')
    parts: list[str] = []
    for part in spelled.split("/"):
        if part == "..":
            if not parts:
                raise InvalidInputError(f'the path "{given}" leads outside the root')
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)


def file_path(path: PathText) -> str:
    cleaned = clean(path)
    if not cleaned:
        raise InvalidInputError(f'the path "{path}" names no file')
    return cleaned


def fold(name: str) -> str:
    """What all spellings of one name have in common."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def beside(path: str, relative: str) -> str:
    """The path of a file that the file at `path` refers to."""
    return file_path(f"{path}/../{checks.text(relative, 'a path')}")


def below(folder: str, path: str) -> str | None:
    """The rest of `path`, if it is `folder` or lies inside it."""
    if not folder:
        return path
    depth = folder.count("/") + 1
    parts = path.split("/")
    return "/".join(parts[depth:]) if fold("/".join(parts[:depth])) == fold(folder) else None
