"""A scene together with the scenes that it includes, as one table in world space."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError, LimitError, StreamerError, detached, is_passing
from streamer.formats import scene_file
from streamer.formats.scene_file import Spec
from streamer.model import limits, paths, transforms
from streamer.model.channels import check_bytes
from streamer.model.node_table import NUMBERS, NodeTable
from streamer.model.transforms import Frame

_NO_BOUNDS = (math.nan,) * 6


class SceneTree(Struct, frozen=True):
    nodes: NodeTable
    files: list[str]
    """The paths of the scene and of all that it includes."""
    errors: list[StreamerError]
    """One for each included file that is missing or broken. The nodes that include it have no contents."""


class _File(Struct):
    """A parsed file, and its totals once its includes are counted in."""

    path: str
    specs: list[Spec]
    nodes: int = 0
    depth: int = 0
    size_bytes: int = 0


class _Cycle(Exception):
    """Not a `StreamerError`, so that it is not taken for the fault of one included file."""


def load(path: str, read: Callable[[str], bytes]) -> SceneTree:
    loader = _Loader(read)
    try:
        root = loader.load(path, [])
    except _Cycle as cycle:
        raise InvalidInputError(str(cycle)) from None
    specs = root.specs
    if root.nodes > len(specs):
        specs = []
        loader.expand(root, -1, (), specs)
        scene_file.check_names(specs)
    return SceneTree(table_of(specs), [file.path for file in loader.files.values()], loader.errors)


def table_of(specs: list[Spec]) -> NodeTable:
    rows = (
        (*(t := spec.transform).position, *t.quaternion, *t.scale, *spec.rotation, *(spec.bounds or _NO_BOUNDS))
        for spec in specs
    )
    return NodeTable(
        names=tuple(spec.name for spec in specs),
        sources=tuple(spec.source for spec in specs),
        includes=np.array([spec.is_include for spec in specs], bool),
        parents=np.array([spec.parent for spec in specs], np.int32),
        numbers=np.fromiter(rows, np.dtype((float, NUMBERS)), len(specs)),
        properties=tuple(spec.properties for spec in specs),
        scripts=tuple(spec.scripts for spec in specs),
    )


class _Loader:
    """Parses each file once and adds up totals first: a few small files can expand to billions of nodes."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self.files: dict[str, _File] = {}
        self.errors: list[StreamerError] = []
        self._nodes_parsed = self._bytes_read = 0

    def load(self, path: str, including: list[str]) -> _File:
        chain = [*including, path]
        if paths.fold(path) in map(paths.fold, including):
            raise _Cycle(f"{chain[0]}: scenes include each other in a cycle: {' -> '.join(chain)}")
        if len(chain) > limits.NESTING:
            raise LimitError(f"{chain[0]}: includes are nested past the limit of {limits.NESTING} levels")
        if (file := self.files.get(paths.fold(path))) is None:
            file = self.files[paths.fold(path)] = self._parse(path, including)
            for spec in file.specs:
                file.depth = max(file.depth, spec.depth)
                if spec.is_include and spec.source:
                    inner = self.load(spec.source, chain)
                    file.nodes += inner.nodes
                    file.size_bytes += inner.size_bytes + inner.nodes * len(spec.name)
                    file.depth = max(file.depth, spec.depth + inner.depth)
                    _check_totals(file, chain[0])
            _check_totals(file, chain[0])
        return file

    def expand(self, file: _File, holder: int, frame: Frame, placed: list[Spec]) -> None:
        """Append a file's nodes under `placed[holder]`, whose frame is given, or at the top if that is -1."""
        rows: list[int] = []
        for spec in file.specs:
            parent = rows[spec.parent] if spec.parent >= 0 else holder
            rows.append(len(placed))
            placed.append(replace(spec, parent=parent) if holder < 0 else _inside(placed[holder], frame, spec, parent))
            if spec.is_include and spec.source:
                inner = transforms.frame_inside(frame, spec.transform)
                self.expand(self.files[paths.fold(spec.source)], rows[-1], inner, placed)

    def _parse(self, path: str, including: list[str]) -> _File:
        try:
            data = self._read(path)
            self._bytes_read += len(data)  # Broken files too, which add nothing to the totals.
            check_bytes(f"{path}, with the scene's other files,", self._bytes_read, limits.EXPANDED_SCENE_BYTES)
            specs = scene_file.parse(data, path, self._nodes_parsed)
            self._nodes_parsed += len(specs)
        except StreamerError as error:
            if not including or is_passing(error) or isinstance(error, LimitError):
                raise
            error.args = (f"{error} (included by {including[-1]})",)
            self.errors.append(detached(error))
            return _File(path, [])
        return _File(path, specs, nodes=len(specs), size_bytes=len(data))


def _check_totals(file: _File, root: str) -> None:
    for total, limit, unit in (
        (file.nodes, limits.SCENE_NODES, "nodes"),
        (file.depth, limits.NESTING, "levels of nesting"),
        (file.size_bytes, limits.EXPANDED_SCENE_BYTES, "bytes"),
    ):
        if total > limit:
            raise LimitError(f"{root}: with its includes, {file.path} has {total:,} {unit}; the limit is {limit:,}")


def _inside(holder: Spec, frame: Frame, spec: Spec, parent: int) -> Spec:
    name = f"{holder.name}/{spec.name}"
    transform = transforms.place(frame, spec.transform)
    if not all(abs(number) <= limits.COORDINATE_M for number in (*transform.position, *transform.scale)):
        raise LimitError(f'{spec.file}: node "{name}": its Position or Scale comes to over {limits.COORDINATE_M:g}')
    is_turned_alike = transform.quaternion == spec.transform.quaternion
    return replace(
        spec,
        name=name,
        parent=parent,
        transform=transform,
        rotation=spec.rotation if is_turned_alike else transforms.to_euler(transform.quaternion),
        bounds=spec.bounds and transforms.place_box(frame, spec.bounds),
    )
