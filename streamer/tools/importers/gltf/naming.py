"""Names for nodes.

A save knows a node by its name, but glTF has no ids, and its names may repeat or be missing. So each import leaves the
traits of its objects behind, and the next gives each old name to the object that is most surely the same one.
"""

import itertools
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats.gltf.schema import Index
from streamer.model.transforms import Vector
from streamer.tools.importers.names import numbered, short_hash

_MOST_PAIRS = 2**20
_LONGEST_NAME = 200


class Traits(Struct, frozen=True, array_like=True, gc=False):
    """What an object is known by. Each comes after its parent in a list."""

    label: str
    """What the editor calls it, if anything."""
    parent: Index | None
    """A place in the same list."""
    source: str | None
    position: Vector
    """In the world."""
    offset: Vector
    """From its parent."""
    pose: str
    """A digest of its own transform."""


def give(
    objects: Sequence[Traits], stems: Sequence[str], earlier: Sequence[tuple[str, Traits]], *, is_from_godot: bool
) -> list[str]:
    """`stems` has what to call each one if it is new."""
    sides = objects, [traits for _, traits in earlier]
    matched = _Matcher(*(_uncounted(sides) if is_from_godot else sides)).match()
    names, taken = list[str](), {name for name, _ in earlier}
    labels = Counter(each.label for each in objects)
    siblings = Counter((stem, each.parent) for stem, each in zip(stems, objects, strict=True))
    namesakes, spare = Counter(stems), dict[str, Iterator[str]]()
    for place, (stem, each) in enumerate(zip(stems, objects, strict=True)):
        if place in matched:
            names.append(earlier[matched[place]][0])
            continue
        outer = "" if each.parent is None else names[each.parent]
        choices = [stem] if (labels[stem] if each.label else namesakes[stem]) == 1 else []
        if outer and siblings[stem, each.parent] == 1 and len(stem + outer) < _LONGEST_NAME:
            choices.append(f"{stem}@{outer}")
        # By its place and not its turn, so that one more in the file renames no other even in a new world.
        marked = f"{stem}#{short_hash(f'{outer} {each.pose}')}"
        rest = spare.setdefault(marked, numbered(marked))
        free = (name for name in itertools.chain(choices, rest) if name == each.label or name not in labels)
        names.append(name := next(name for name in free if name not in taken))
        taken.add(name)
    return names


def renamed(given: Iterable[tuple[str, Traits]], earlier: Iterable[tuple[str, Traits]]) -> list[tuple[str, str]]:
    """The old and new names of what seems to be one object, which the editor now calls something else."""
    now, before = dict(given), dict(earlier)
    gone = {(each.position, each.pose, each.source): name for name, each in before.items() if name not in now}
    new = ((name, (each.position, each.pose, each.source)) for name, each in now.items() if name not in before)
    return [(gone.pop(traits), name) for name, traits in new if traits in gone]


class _Matcher:
    """Pairs the objects of now, side 0, with those of before, side 1."""

    def __init__(self, now: Sequence[Traits], before: Sequence[Traits]) -> None:
        self._sides = now, before
        self._partners: tuple[dict[int, int], dict[int, int]] = {}, {}
        paths: dict[tuple[int, str], int] = {}
        self._lineages = _lineages(now, paths), _lineages(before, paths)

    def match(self) -> dict[int, int]:
        everyone = [range(len(side)) for side in self._sides]
        named = [[place for place, each in enumerate(side) if each.label] for side in self._sides]
        # The only one of its name, or of its path, is the same wherever it went.
        self._pair(named, lambda each, lineage: each.label, _only)
        self._pair(named, lambda each, lineage: lineage, _only)
        # So is one that stands where it stood: in the world, or on its parent, or under another parent.
        self._pair(everyone, lambda each, lineage: (lineage, each.position, each.pose, each.source), zip)
        for family in self._families():
            self._pair(family, lambda each, lineage: (each.label, each.pose, each.source), zip)
        self._pair(everyone, lambda each, lineage: (each.label, each.position, each.source), _only)
        # The rest have another mesh, or have moved.
        for family in self._families():
            self._pair(family, lambda each, lineage: (each.label, each.pose, each.source), zip)
            self._pair(family, lambda each, lineage: (each.label, each.pose), zip)
            self._pair(family, lambda each, lineage: (each.label, each.source), self._nearest)
        return self._partners[0]

    def _families(self) -> Iterator[Sequence[list[int]]]:
        """The children of each pair of parents, from the top down, and so of pairs that are made meanwhile too."""
        now, before = map(_children, self._sides)
        for parent, children in now.items():
            if parent is None or parent in self._partners[0]:
                yield children, before.get(None if parent is None else self._partners[0][parent], [])

    def _pair(
        self,
        among: Sequence[Iterable[int]],
        key: Callable[[Traits, int], Hashable],
        choose: Callable[[list[int], list[int]], Iterable[tuple[int, int]]],
    ) -> None:
        """`choose` pairs those that have one key and no partner yet."""
        groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, places in enumerate(among):
            for place in places:
                if place not in self._partners[side]:
                    groups[key(self._sides[side][place], self._lineages[side][place])][side].append(place)
        for new, old in (pair for group in groups.values() if all(group) for pair in choose(*group)):
            self._partners[0][new], self._partners[1][old] = old, new

    def _nearest(self, new: list[int], old: list[int]) -> Iterator[tuple[int, int]]:
        """For those that moved. If they are very many they moved as one, and are still in their order."""
        if len(new) * len(old) > _MOST_PAIRS:
            yield from zip(new, old, strict=False)
            return
        here, there = (np.array([self._sides[side][p].offset for p in each]) for side, each in enumerate((new, old)))
        if len(new) == len(old):  # The shift that they have in common says nothing of which is which.
            here -= here.mean(axis=0) - there.mean(axis=0)
        distances = np.linalg.norm(here[:, None] - there, axis=2)
        rows, columns = np.array(new), np.array(old)
        while distances.size:  # Each round takes those that are each other's nearest.
            nearest = distances.argmin(axis=1)
            mutual = np.flatnonzero(distances.argmin(axis=0)[nearest] == np.arange(len(rows)))
            yield from zip(rows[mutual].tolist(), columns[nearest[mutual]].tolist(), strict=True)
            rows, columns = np.delete(rows, mutual), np.delete(columns, nearest[mutual])
            distances = np.delete(np.delete(distances, mutual, axis=0), nearest[mutual], axis=1)


def _uncounted(sides: Sequence[Sequence[Traits]]) -> list[list[Traits]]:
    """Godot counts up a name that repeats under several parents as it exports: one house less, and Door3 is Door2."""
    counted: set[str] = set()
    for side in sides:
        families = {(each.label.rstrip(string.digits), each.parent) for each in side}
        counted.update(stem for stem, count in Counter(stem for stem, _ in families).items() if count > 1)
    return [
        [replace(each, label=stem) if (stem := each.label.rstrip(string.digits)) in counted else each for each in side]
        for side in sides
    ]


def _only(new: list[int], old: list[int]) -> Iterable[tuple[int, int]]:
    return [(new[0], old[0])] if len(new) == len(old) == 1 else []


def _lineages(objects: Sequence[Traits], paths: dict[tuple[int, str], int]) -> list[int]:
    """A number for each, which is the same for those with the same labels all the way up."""
    found: list[int] = []
    for each in objects:
        found.append(paths.setdefault((-1 if each.parent is None else found[each.parent], each.label), len(paths)))
    return found


def _children(objects: Sequence[Traits]) -> dict[int | None, list[int]]:
    found = defaultdict(list)
    for place, each in enumerate(objects):
        found[each.parent].append(place)
    return found
