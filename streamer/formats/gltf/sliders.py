"""Morph targets as named sliders."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from streamer.formats.gltf import baked, tracks
from streamer.formats.gltf.document import Document, printable, unused_name
from streamer.formats.gltf.tracks import Track


class Sliders:
    """A group for each node whose mesh has targets.

    An engine knows a slider by its name alone. So two keep one name, as "smile" on a face and on its teeth, only if
    they always have the same weight.
    """

    def __init__(self, document: Document, animations: Sequence[Sequence[Track]]) -> None:
        self.groups: list[baked.SliderGroup] = []
        self.group_of: dict[int, int] = {}
        """By node."""
        self._document = document
        self._group_names: set[str] = set()
        self._behaviours: dict[str, Hashable] = {}
        self._tracks: defaultdict[int, list[tuple[int, Track]]] = defaultdict(list)
        for number, found in enumerate(animations):
            for track in found:
                if track.path == "weights":
                    self._tracks[track.node].append((number, track))

    def group(self, index: int) -> int | None:
        node = self._document.root.nodes[index]
        if index not in self.group_of and (count := tracks.count_targets(self._document, node)):
            self._document.spend(1024 * count)
            mesh = self._document.root.meshes[node.mesh or 0]
            given = mesh.extras.get("targetNames") if isinstance(mesh.extras, dict) else None
            names = [*(given if isinstance(given, list) else ()), *[""] * count]
            weights, defaults = [*(node.weights or mesh.weights or ()), *[0] * count], dict[str, float]()
            for target in range(count):
                name, behaviour = _plain(names[target]) or str(target), (weights[target], self._keys(index, target))
                while name in defaults or self._behaviours.setdefault(name, behaviour) != behaviour:
                    name = f"{name}.{index}.{target}"
                defaults[name] = weights[target]
            self.group_of[index] = len(self.groups)
            self._group_names.add(name := unused_name(f"mesh{node.mesh}", self._group_names, index))
            self.groups.append(baked.SliderGroup(name, defaults))
        return self.group_of.get(index)

    def _keys(self, index: int, target: int) -> Hashable:
        return tuple(
            (number, each.is_stepped, each.times_s.tobytes(), rows[:, target].tobytes())
            for number, each in self._tracks[index]
            for rows in (each.values, *(each.slopes or ()))
        )


def _plain(given: object) -> str:
    """Engines join the name to others with dots, and look for the word "morph" among them."""
    return ".".join("morph_" if part == "morph" else part for part in printable(str(given)).split(".") if part)
