"""An editor's scene written into a world, in place of the one that was imported before."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from streamer.errors import LimitError, StreamerError
from streamer.formats import scene_file
from streamer.formats.gltf.document import Document, name_of
from streamer.model import limits, transforms
from streamer.model.transforms import Vector
from streamer.tools.importers.destination import importing
from streamer.tools.importers.gltf import extraction, lods, naming
from streamer.tools.importers.gltf.extraction import Library
from streamer.tools.importers.gltf.folder import ImportFolder
from streamer.tools.importers.gltf.hierarchy import Hierarchy
from streamer.tools.importers.gltf.models import Models, Version
from streamer.tools.importers.gltf.naming import Traits
from streamer.tools.importers.gltf.source import Source
from streamer.tools.importers.names import short_hash, split_properties

_OWN_KEY = "gltf"
_NOT_LOST = ("EXT_mesh_gpu_instancing", "GODOT_single_root", "KHR_xmp", "KHR_xmp_json_ld")
_LOD_DIAGONALS = 20  # That far away, a model is about 50 pixels across on a screen that is 1,080 high.


class Imported(Struct, frozen=True):
    nodes: int
    assets: int
    textures: int
    written: int
    warnings: list[str]


def import_gltf(file: Path, world: Path, *, channel: str, on_progress: Callable[[float], None]) -> Imported:
    warnings: list[str] = []
    with _blaming(file):
        tree = Hierarchy(Document(Source(file)), warnings.append)
        splitter = _Splitter(tree, warnings.append)
    with importing(world) as destination:
        folder = ImportFolder(destination, world, channel, warnings.append)
        if folder.earlier.source not in ("", file.name):
            warnings.append(f'this replaces what came from "{folder.earlier.source}"; to have both, use --channel')
        with _blaming(file):
            textures, assets = splitter.extract(folder, lambda share: on_progress(share / 2))
            objects = splitter.name(folder.earlier.objects)
            scene = splitter.scene([name for name, _ in objects])
            scene_file.parse(scene, "as a scene")  # What a game could not load should fail now.
        written = folder.write(scene, file.name, objects, lambda share: on_progress((1 + share) / 2))
    return Imported(len(objects), assets, textures, written, list(dict.fromkeys(warnings)))


class _Splitter:
    """Call its methods once each, in order."""

    def __init__(self, tree: Hierarchy, warn: Callable[[str], None]) -> None:
        self._tree, self._warn = tree, warn
        self._library, self._models = Library(tree), Models(tree, warn)
        self._sources: dict[int, str] = {}
        self._coarser: dict[int, list[tuple[int, str]]] = {}
        """By object: the place and the asset of each level."""

    def extract(self, folder: ImportFolder, on_progress: Callable[[float], None]) -> tuple[int, int]:
        """Returns how many textures and assets there are."""
        shown = [Version(place, model) for place, model in self._models.shown.items()]
        levels = [(place, each) for place, found in self._models.coarser.items() for each in found]
        wanted = shown + [each for _, each in levels]
        textures = self._library.textures([each.model for each in wanted])
        images = folder.add("textures", [(each.data, each.stem, each.suffix) for each in textures.values()])
        uris = {index: f"../{images[each.data]}" for index, each in textures.items()}
        files, distinct = [], dict[bytes, bytes]()
        for done, each in enumerate(wanted, 1):
            data = self._library.extract(each.model, uris)
            files.append((distinct.setdefault(data, data), self._asset_stem(each, data), ".glb"))
            on_progress(done / len(wanted))
        assets = folder.add("meshes", files)
        sources = [f"{folder.path}/{assets[data]}" for data, _, _ in files]
        self._sources = dict(zip(self._models.shown, sources, strict=False))
        for (place, each), source in zip(levels, sources[len(shown) :], strict=True):
            self._coarser.setdefault(place, []).append((each.place, source))
        self._share_levels()
        self._report_losses()
        return len(images), len(assets)

    def name(self, earlier: Sequence[tuple[str, Traits]]) -> list[tuple[str, Traits]]:
        tree, places = self._tree, self._models.objects
        numbers: dict[int | None, int] = {place: number for number, place in enumerate(places)}
        objects = [
            Traits(
                tree.labels[place],
                numbers.get(tree.parents[place]),
                self._sources.get(place),
                _rounded(tree.placed[place].position),
                offset := _rounded((own := tree.own[place]).position),
                short_hash(f"{offset} {_rounded(transforms.to_euler(own.quaternion), 1)} {_rounded(own.scale)}"),
            )
            for place in places
        ]
        stems = [tree.labels[place] or name_of(tree.mesh(place), "node") for place in places]
        is_from_godot = str(tree.document.written.get("asset", {}).get("generator")).startswith("Godot")
        given = list(zip(naming.give(objects, stems, earlier, is_from_godot=is_from_godot), objects, strict=True))
        for old, new in naming.renamed(given, earlier):
            self._warn(f'"{old}" is gone and "{new}" stands in its place; saves know it only by the old name')
        return given

    def scene(self, names: list[str]) -> bytes:
        """With a line for each node, so that git can compare it."""
        tree, name_at = self._tree, dict(zip(self._models.objects, names, strict=True))

        def listed(places: list[int], depth: int) -> str:
            if depth > limits.NESTING:
                raise LimitError(f"its objects nest deeper than the limit of {limits.NESTING} levels")
            lines = []
            for place in places:
                line = json.dumps(self._node(place, name_at[place]))
                if children := [each for each in tree.children[place] if each in name_at]:
                    line = f'{line[:-1]}, "AssetList": {listed(children, depth + 1)}}}'
                lines.append(line)
            return "[\n" + ",\n".join(lines) + "\n]"

        return f'{{"AssetList": {listed([each for each in name_at if tree.parents[each] is None], 1)}}}\n'.encode()

    def _node(self, place: int, name: str) -> dict[str, Any]:
        placed = transforms.in_axes(self._tree.placed[place], "gltf")  # The change of axes is its own inverse.
        node: dict[str, Any] = {"Name": name, "Position": _tidy(placed.position)}
        if placed.quaternion != (0, 0, 0, 1):
            node["Rotation"] = _tidy(placed.quaternion)
        if placed.scale != (1, 1, 1):
            node["Scale"] = _tidy(placed.scale)
        if place in self._sources:
            x0, y0, z0, x1, y1, z1 = box = self._tree.box(self._models.shown[place].meshes).tolist()
            node |= {"Source": self._sources[place], "Bounds": _tidy((-x1, y0, z0, -x0, y1, z1))}
            if place in self._coarser:
                node["Lods"] = list(self._lods(place, math.dist(box[:3], box[3:])))
        return node | self._properties(place, {key.lower() for key in node})

    def _lods(self, place: int, diagonal: float) -> Iterator[dict[str, Any]]:
        distance, default = 0.0, max(float(f"{_LOD_DIAGONALS * diagonal:.2g}"), 1)
        for level, source in self._coarser[place]:
            extras = self._tree.nodes[level].extras
            stated = {key.lower(): each for key, each in extras.items()} if isinstance(extras, dict) else {}
            given = stated.get("distance", default)
            if type(given) not in (int, float) or not distance < given <= limits.COORDINATE_M:
                self._warn(f'the Distance of "{self._tree.labels[level]}" is not a number above {distance:g}')
                given = default
            distance, default = given, 2 * given
            yield {"Distance": distance, "Source": source}

    def _properties(self, place: int, keys: set[str]) -> dict[str, Any]:
        node, document = self._tree.nodes[place], self._tree.document
        free, extras = dict[str, Any](), node.extras
        if isinstance(node.extras, dict):
            free, clashing = split_properties(node.extras, [*keys, _OWN_KEY])
            for key in clashing:
                self._warn(f'the extra "{key}" clashes with another key; it is in ["{_OWN_KEY}"]["extras"]')
            extras = clashing or None
        own = {"extras": extras, "camera": extraction.camera_of(document, node)}
        own["light"] = extraction.light_of(document, node)
        own = {key: value for key, value in own.items() if value is not None}
        return free | {_OWN_KEY: own} if own else free

    def _asset_stem(self, version: Version, data: bytes) -> str:
        """With no name at all, nothing says that a new mesh is an old one edited, so it takes no old one's place."""
        own = name_of(self._tree.mesh(version.place), "") if version.model.meshes == [version.place] else ""
        return own or self._tree.labels[version.place] or f"mesh-{short_hash(data)}"

    def _share_levels(self) -> None:
        """An artist makes the levels of one tree, and then plants copies of the tree alone."""
        kinds = {place: (lods.parse(self._tree.labels[place]).stem, path) for place, path in self._sources.items()}
        known = {kinds[place]: levels for place, levels in reversed(self._coarser.items())}
        self._coarser = {place: known[kind] for place, kind in kinds.items() if kind in known} | self._coarser

    def _report_losses(self) -> None:
        tree, library, root = self._tree, self._library, self._tree.document.root
        for name in root.extensions_used:
            if not (extraction.is_kept(name) or name in _NOT_LOST):
                self._warn(f"the glTF extension {name} is left out")
        channels = (each for index in {None, *tree.indices} for each in library.channels.get(index, ()))
        if lost := sorted({number for number, channel in channels if (number, channel) not in library.kept_channels}):
            names = ", ".join(f'"{name_of(root.animations[number], str(number))}"' for number in lost[:3])
            self._warn(
                f"animations that move whole objects are left out: {names}{' and more' if lost[3:] else ''}; "
                "to keep them, place the file as one model with `import scene`"
            )
        for place in sorted(self._sources.keys() & tree.sheared()):
            self._warn(
                f'"{tree.labels[place] or tree.indices[place]}" is sheared by an uneven scale above it, '
                "which a node cannot be; apply that scale in the editor"
            )


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # The scene's parser refuses numbers that went wrong.
            yield
    except StreamerError as error:
        if not str(error).startswith(str(file)):
            error.args = (f"{file}: {error}",)
        raise
    except RecursionError:
        raise LimitError(f"{file}: the nesting is deeper than the limit of {limits.NESTING} levels") from None


def _tidy(numbers: Sequence[float]) -> list[float]:
    return [each + 0.0 for each in numbers]  # No minus before a zero.


def _rounded(vector: Vector, digits: int = 3) -> Vector:
    x, y, z = _tidy([round(each, digits) for each in vector])
    return x, y, z
