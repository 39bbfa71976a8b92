"""Which nodes are objects, and what each of those shows.

As a rule a node is an object and shows its own mesh. But what bends with one skeleton must stay in one asset with it,
and so must a group that gives way to a coarser version as a whole. One object then *carries* the meshes of several.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import numpy as np
from msgspec import Struct

from streamer.tools.importers.gltf import lods
from streamer.tools.importers.gltf.hierarchy import Hierarchy


class Model(Struct, frozen=True):
    """What goes into one asset."""

    frame: int
    """The place that is its origin."""
    meshes: list[int]
    bones: list[int]
    """With all that hangs on them."""


class Version(Struct, frozen=True):
    """A model at one level of detail, and the place that it is named after."""

    place: int
    model: Model


class Models:
    def __init__(self, tree: Hierarchy, warn: Callable[[str], None]) -> None:
        self._tree = tree
        places = range(len(tree.nodes))
        self._rig_of, self._bones = _rigs(tree)
        bones = {place for each in self._bones.values() for place in each}
        self._levels = lods.find(tree, {joint for place in places for joint in tree.joints(place)}, warn)
        self._level_of: list[int | None] = [None] * len(places)
        """The coarser version that each place is a part of."""
        self._group_of: list[int | None] = [None] * len(places)
        """The outermost group around it that has coarser versions."""
        self._mark_levels()
        drawn = [place for place in places if tree.is_drawn(place) and self._level_of[place] is None]
        self._owners = self._find_owners(drawn, bones)
        meshes, versioned = self._by_carrier(drawn), self._by_carrier(self._levels)

        self.shown = {carrier: self._model(carrier, each) for carrier, each in meshes.items()}
        self.coarser = {each: self._coarser(each, versioned[each]) for each in meshes if each in versioned}
        self.objects = [p for p in places if p in meshes or (p not in bones and self._level_of[p] is None)]

    def _mark_levels(self) -> None:
        coarser = {place for levels in self._levels.values() for place in levels.values()}
        for place, parent in enumerate(self._tree.parents):
            if parent is not None:
                self._level_of[place], self._group_of[place] = self._level_of[parent], self._group_of[parent]
            if place in coarser:
                self._level_of[place] = place
            is_group = place in self._levels and not self._tree.is_drawn(place) and place not in self._rig_of
            if is_group and self._group_of[place] is None:
                self._group_of[place] = place

    def _find_owners(self, drawn: list[int], bones: set[int]) -> dict[int, int]:
        """By rig: the armature around its bones, else its first mesh, else its first bone."""
        tree, owners, taken = self._tree, dict[int, int](), set[int]()
        for place in sorted(drawn, key=bones.__contains__):
            if (rig := self._rig_of.get(place)) is None or rig in owners:
                continue
            parent, *others = {tree.parents[bone] for bone in self._bones[rig]}.difference(self._bones[rig])
            is_armature = parent is not None and self._level_of[parent] is None and not tree.is_drawn(parent)
            if parent is not None and is_armature and not others and parent not in taken:
                owners[rig] = parent
            else:
                owners[rig] = [place, *filter(bones.__contains__, tree.above(place))][-1]
            taken.add(owners[rig])
        return owners

    def _by_carrier(self, places: Iterable[int]) -> dict[int, list[int]]:
        found = defaultdict(list)
        for place in places:
            owner = self._owners.get(self._rig_of.get(place, -1), place)
            found[owner if (group := self._group_of[owner]) is None else group].append(place)
        return found

    def _model(self, frame: int, meshes: Collection[int]) -> Model:
        rigs = {self._rig_of[place] for place in meshes if place in self._rig_of}
        return Model(frame, sorted(meshes), sorted(bone for rig in rigs for bone in self._bones[rig]))

    def _coarser(self, carrier: int, versioned: list[int]) -> list[Version]:
        """A part that lacks a level stays as it was at the level before."""
        meshes, made = set(self.shown[carrier].meshes), list[Version]()
        showing = {finest: self._meshes_of(finest) for finest in versioned}
        for level in sorted({level for finest in versioned for level in self._levels[finest]}):
            changing = {each: self._levels[each][level] for each in versioned if level in self._levels[each]}
            for finest, place in changing.items():
                meshes.difference_update(showing[finest])
                showing[finest] = self._meshes_of(place)
                meshes.update(showing[finest])
            is_aside = list(changing) == [carrier] and self._is_aside(showing[carrier], self.shown[carrier].meshes)
            made.append(Version(place, self._model(place if is_aside else carrier, meshes)))
        return made

    def _meshes_of(self, version: int) -> list[int]:
        tree, level = self._tree, self._level_of[version]
        if level is None and tree.is_drawn(version):  # Its children are objects of their own.
            return [version]
        return [place for place in tree.below(version) if tree.is_drawn(place) and self._level_of[place] == level]

    def _is_aside(self, coarse: list[int], fine: list[int]) -> bool:
        """Artists lay the versions of a model in one spot, or else side by side."""
        if not coarse:
            return False
        (low, high), middle = self._tree.box(fine).reshape(2, 3), self._tree.box(coarse).reshape(2, 3).mean(axis=0)
        slack = 0.1 * (high - low).min() + 0.01 * (high - low).max()
        return bool(np.any(middle < low - slack) or np.any(middle > high + slack))


def _rigs(tree: Hierarchy) -> tuple[dict[int, int], dict[int, list[int]]]:
    """The rig of each bone and skinned mesh, and the bones of each rig. Skins that touch one skeleton are one rig."""
    skinned = {place: joints for place in range(len(tree.nodes)) if (joints := tree.joints(place))}
    all_joints = {joint for each in skinned.values() for joint in each}
    top_of: dict[int, int] = {}
    for place, parent in enumerate(tree.parents):
        if parent in top_of or place in all_joints:
            top_of[place] = top_of.get(-1 if parent is None else parent, place)
    joined = {top: [top] for top in top_of.values()}
    for place, followed in skinned.items():
        for top in {top_of[each] for each in (place, *followed) if each in top_of}:
            small, large = sorted((joined[top], joined[top_of[followed[0]]]), key=len)
            if small is not large:
                large += small
                joined |= dict.fromkeys(small, large)
    rig_of = {place: joined[top][0] for place, top in top_of.items()}
    bones = defaultdict(list)
    for place, rig in rig_of.items():
        bones[rig].append(place)
    return rig_of | {place: rig_of[followed[0]] for place, followed in skinned.items()}, bones
