"""Which nodes are coarser versions of which, going by their names.

`Tree_LOD1` belongs to `Tree` or `Tree_LOD0`. A scene has many trees, and editors number the copies each in its own way:
`Tree_LOD1.001` in Blender, `Tree_LOD12` in Godot, and `Tree_LOD1 (1)`, or no number at all, in Unity.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from typing import NamedTuple, TypeAlias

from streamer.tools.importers.gltf.hierarchy import Hierarchy

Levels: TypeAlias = dict[int, dict[int, int]]
"""By the place of the finest version, and then by level: the place of each coarser one."""

_LEVEL = re.compile(r"(.+)_LOD(\d)([._]?\d+| \(\d+\)|)", re.IGNORECASE | re.DOTALL | re.ASCII)
_COPY = re.compile(r"(.+)(\.\d+| \(\d+\))", re.DOTALL | re.ASCII)


class Name(NamedTuple):
    stem: str
    level: int
    copy: str


def parse(label: str) -> Name:
    if found := _LEVEL.fullmatch(label):
        return Name(found[1], int(found[2]), found[3])
    return Name(found[1], 0, found[2]) if (found := _COPY.fullmatch(label)) else Name(label, 0, "")


def find(tree: Hierarchy, joints: Container[int], warn: Callable[[str], None]) -> Levels:
    names = list(map(parse, tree.labels))
    if not any(name.level for name in names):
        return {}
    shows = list(map(tree.is_drawn, range(len(names))))
    for place, parent in reversed(list(enumerate(tree.parents))):
        if parent is not None and shows[place] and names[place].level <= names[parent].level:
            shows[parent] = True
    finder = _Finder(tree, names)
    # A mesh is a likelier match than the group of the same name around it.
    for place in sorted(range(len(names)), key=lambda place: (names[place].level, not tree.is_drawn(place))):
        level = names[place].level
        is_part = level and any(each in finder.taken and names[each].level == level for each in tree.above(place))
        if not shows[place] or place in joints or is_part:
            continue
        if not (level and finder.attach(place)):
            finder.offer(place)
            if level:
                warn(f'"{tree.labels[place]}" is a level of detail of nothing, so it is an object of its own')
    return finder.levels


class _Finder:
    def __init__(self, tree: Hierarchy, names: list[Name]) -> None:
        self.levels: Levels = {}
        self.taken: set[int] = set()
        self._tree, self._names = tree, names
        self._offers: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._unmatched: dict[tuple[Hashable, int], Iterator[int]] = {}

    def offer(self, place: int) -> None:
        """It may have coarser versions."""
        stem, _, copy = self._names[place]
        kinship = "child of a mesh" if self._tree.is_drawn(place) else "child of a group"
        for called in {stem, self._tree.labels[place]}:
            self._offers[called, kinship, place].append(place)
            for clue in self._clues(place, copy):
                self._offers[called, *clue].append(place)

    def attach(self, place: int) -> bool:
        (stem, level, copy), parent = self._names[place], self._tree.parents[place]
        clues = self._clues(place, copy)
        for clue in (("child of a mesh", parent), *clues[:3], ("child of a group", parent), *clues[3:]):
            for key in (stem + copy, *clue), (stem, *clue):
                for finest in self._unmatched.setdefault((key, level), iter(self._offers.get(key, ()))):
                    is_free = self._names[finest].level < level and level not in self.levels.get(finest, ())
                    if is_free and place not in self._tree.above(finest):
                        self.levels.setdefault(finest, {})[level] = place
                        self.taken.add(place)
                        return True
        return False

    def _clues(self, place: int, copy: str) -> list[tuple[Hashable, ...]]:
        """What two versions of one object may have in common, from the surest sign to none. Siblings come first."""
        parent, spot = self._tree.parents[place], tuple(round(each, 3) for each in self._tree.placed[place].position)
        return [(*kin, *sign) for kin in (("sibling", parent), ("any",)) for sign in ((spot,), (copy,), ())]
