"""A .world file: which maps there are, and where."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from streamer.errors import os_errors
from streamer.files.storage import disk
from streamer.tools.importers.names import told_apart
from streamer.tools.importers.tiled.references import References
from streamer.tools.importers.tiled.schema import Pattern, World

_MAP_SUFFIXES = (".tmx", ".tmj", ".json", ".xml")


class Listed(Struct, frozen=True):
    name: str
    """Its path from the world's file, less the extension."""
    file: Path
    place: tuple[int, int] = (0, 0)
    """Of Tiled's pixel (0, 0) in this map."""


def maps_of(world: World, file: Path, references: References, warn: Callable[[str], None]) -> list[Listed]:
    """From the bottom up."""
    file = references.resolve(file, file.name)
    places = dict.fromkeys((references.resolve(file, each.file_name), (each.x, each.y)) for each in world.maps)
    seen = {location for location, _ in places}
    for pattern in world.patterns:
        for location, place in _matching(pattern, file, warn):
            if location not in seen:
                seen.add(location)
                places[location, place] = None
    if not places:
        raise ValueError("this world has no maps")
    names = told_apart([name_of(location, file.parent) for location, _ in places])
    return [Listed(name, *place) for name, place in zip(names, places, strict=True)]


def name_of(file: Path, folder: Path) -> str:
    near = Path(os.path.relpath(file, folder) if file.drive == folder.drive else file.name)
    return (near.parent / near.stem).as_posix().encode(errors="replace").decode()


def _matching(pattern: Pattern, world: Path, warn: Callable[[str], None]) -> Iterator[tuple[Path, tuple[int, int]]]:
    try:
        expression = re.compile(pattern.regexp)
    except (re.error, OverflowError) as error:
        raise ValueError(f'the pattern "{pattern.regexp}" is not a regular expression: {error}') from None
    if expression.groups != 2:
        raise ValueError(f'the pattern "{pattern.regexp}" needs two groups, for x and y, but has {expression.groups}')
    if not (pattern.multiplier_x and pattern.multiplier_y):
        raise ValueError(f'the pattern "{pattern.regexp}" has a multiplier of 0')
    with os_errors(world.parent):
        beside = sorted(world.parent.iterdir(), key=lambda location: (location.name.casefold(), location.name))
    found = [(each, match) for each in beside if each.name[0] != "." and (match := expression.search(each.name))]
    if not found:
        warn(f'no file matches the pattern "{pattern.regexp}"')
    for location, match in found:
        if location.suffix.lower() not in _MAP_SUFFIXES or not disk.is_file(location):
            warn(f"{location} matches a pattern but was left out: it is not named like a map")
            continue
        try:
            x, y = (int(number or 0) for number in match.groups())
        except ValueError:
            raise ValueError(f'the pattern "{pattern.regexp}" finds no two numbers in {location.name}') from None
        yield location, (x * pattern.multiplier_x + pattern.offset_x, y * pattern.multiplier_y + pattern.offset_y)
