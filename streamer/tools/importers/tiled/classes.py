"""Custom properties. A map holds only the values that were set; their classes' defaults are in the Tiled project."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from streamer.errors import LimitError
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.references import References
from streamer.tools.importers.tiled.schema import CustomType, ObjectType, Project, Properties, Property

_CLASS_VALUES = 10_000
_TYPES = {"int": int, "object": int, "float": float, "bool": bool}


class Classes:
    def __init__(self, types: Iterable[CustomType] = ()) -> None:
        types = [each for each in types if each.type == "class"]
        self._classes = {(each.name, use): each for each in reversed(types) for use in each.use_as}
        self._defaults: dict[tuple[str, str], dict[str, Any] | None] = {}
        """None while they are being worked out."""
        for key in self._classes:
            with documents.blaming(f'class "{key[0]}"'):
                self.defaults(*key)

    def defaults(self, name: str, use: str) -> dict[str, Any]:
        """`use` is what has the class: a "map", "layer", "tileset", "tile", "object" or "property"."""
        if (key := (name, use)) not in self._classes:
            return {}
        if key not in self._defaults:
            self._defaults[key] = None
            self._defaults[key] = _checked_size(self.values_of(self._classes[key].members))
        if (defaults := self._defaults[key]) is None:
            raise ValueError(f'the class "{name}" contains itself')
        return defaults

    def values_of(self, properties: Properties) -> dict[str, Any]:
        if isinstance(properties, dict):
            return properties
        return {each.name: self._value_of(each) for each in properties}

    def _value_of(self, written: Property) -> Any:
        with documents.blaming(f'property "{written.name}"'):
            if written.type == "list":
                return [self._value_of(each) for each in _listed(written.value)]
            if written.type == "class":
                name = written.propertytype or written.member_type
                given = written.value if isinstance(written.value, dict) else _listed(written.value or [])
                return self.defaults(name, "property") | self.values_of(self._typed(given, name))
            kind = _TYPES.get(written.type)
            return written.value if kind is None else documents.checked(written.value, kind)

    def _typed(self, given: Properties, name: str) -> Properties:
        """JSON leaves out the types of a class's members, so only the class says which are lists or classes too."""
        if isinstance(given, list) or (name, "property") not in self._classes:
            return given
        members = {each.name: each for each in self._classes[name, "property"].members}
        return [
            replace(members[key], value=value)
            if key in members and type(value) in (dict, list)
            else Property(value, key)
            for key, value in given.items()
        ]


def find_project(file: Path, references: References, warn: Callable[[str], None]) -> Path | None:
    """The nearest above the file that lists its folder, or else simply the nearest."""
    file = references.resolve(file, file.name)
    nearest: list[Path] = []
    for folder in file.parents:
        projects = sorted(folder / name for name in _names_in(folder) if name.lower().endswith(".tiled-project"))
        if listing := [each for each in projects if _lists(each, file, references)]:
            nearest = listing
            break
        nearest = nearest or projects
    if len(nearest) > 1:
        warn(f"{' and '.join(map(str, nearest))} could each be the project, so none was used; name one with --project")
    return nearest[0] if len(nearest) == 1 else None


def classes_in(file: Path, references: References, warn: Callable[[str], None]) -> Classes:
    project = _read_project(file)
    types = project.property_types
    if project.object_types_file:  # Where Tiled kept the classes of objects and tiles before 1.9.
        with documents.blaming(file):
            location = references.resolve(file, project.object_types_file)
        if location.is_file():
            written = documents.read(location, "objecttypes")
            with documents.blaming(location):
                old = documents.checked(written.get("objecttypes", []), list[ObjectType])
            types += [CustomType(each.name, "class", each.properties, ["object", "tile"]) for each in old]
        else:
            warn(f"the object types in {location} were not found, so their defaults are left out")
    with documents.blaming(file):
        return Classes(types)


def _listed(value: Any) -> list[Property]:
    return documents.checked(value, list[Property])


def _names_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith("._")]  # macOS leaves those beside files.
    except OSError:
        return []


def _lists(project: Path, file: Path, references: References) -> bool:
    return any(file.is_relative_to(references.resolve(project, folder)) for folder in _read_project(project).folders)


def _read_project(file: Path) -> Project:
    written = documents.read(file, "project")
    with documents.blaming(file):
        return documents.checked(written, Project)


def _checked_size(values: dict[str, Any]) -> dict[str, Any]:
    """Classes within classes multiply, and every object gets a copy."""
    found: list[Any] = [values]
    for value in found:
        if isinstance(value, dict | list):
            found += value.values() if isinstance(value, dict) else value
        if len(found) > _CLASS_VALUES:
            raise LimitError(f"it has more values than the limit of {_CLASS_VALUES:,}")
    return values
