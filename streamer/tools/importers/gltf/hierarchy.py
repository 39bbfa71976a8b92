"""The nodes of a file's main scene, and where each stands."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from streamer.errors import InvalidInputError
from streamer.formats.gltf import geometry, nodes, schema
from streamer.formats.gltf.document import Document, item, name_of
from streamer.formats.gltf.nodes import Placed
from streamer.model import transforms
from streamer.model.grid import Array
from streamer.model.transforms import Transform

_CORNERS = np.array(list(itertools.product((0, 3), (1, 4), (2, 5))))
_SHEAR = 0.01  # As a share of a node's size.


class Hierarchy:
    """Each list has an item for each place, and a parent comes before its children."""

    def __init__(self, document: Document, warn: Callable[[str], None]) -> None:
        self.document = document
        placed = _with_instances(document, _main_scene(document, warn))
        self.nodes = [each.node for each in placed]
        self.indices = [each.index for each in placed]
        self.parents = [each.parent for each in placed]
        self.labels = [name_of(node, "") for node in self.nodes]
        """What the editor calls them."""
        self.own = list(map(_transform_of, self.nodes))
        self.placed = self.own.copy()
        """In the world, as a scene has it."""
        self.matrices = nodes.local_matrices(placed)
        """In the world, with any shear."""
        self.is_hidden = [not node.extensions.visibility.visible for node in self.nodes]
        self.children: list[list[int]] = [[] for _ in placed]
        for place, parent in enumerate(self.parents):
            if parent is not None:
                self.children[parent].append(place)
                self.placed[place] = transforms.combine(self.placed[parent], self.own[place])
                self.matrices[place] = self.matrices[place] @ self.matrices[parent]
                self.is_hidden[place] |= self.is_hidden[parent]
        self._first_places = {index: place for place, index in reversed(list(enumerate(self.indices)))}
        self._drawn: dict[int | None, list[schema.Primitive]] = {}
        self._corners: dict[tuple[int | None, tuple[float, ...]], Array] = {}

    def mesh(self, place: int) -> schema.Mesh:
        index = self.nodes[place].mesh
        return schema.Mesh() if index is None else item(self.document.root.meshes, index, "mesh")

    def primitives(self, place: int) -> list[schema.Primitive]:
        """Those that have anything to draw."""
        if (index := self.nodes[place].mesh) not in self._drawn:
            given = self.mesh(place).primitives
            self._drawn[index] = [each for each in given if geometry.has_vertices(self.document, each)]
        return self._drawn[index]

    def is_drawn(self, place: int) -> bool:
        return bool(self.primitives(place))

    def joints(self, place: int) -> list[int]:
        """The places that its mesh follows, if it bends."""
        skin = self.nodes[place].skin
        if skin is None or not any(map(_is_skinned, self.primitives(place))):
            return []
        joints = item(self.document.root.skins, skin, "skin").joints
        self.document.spend(64 * len(joints))
        if lost := [index for index in joints if index not in self._first_places]:
            raise InvalidInputError(f"skin {skin} has node {min(lost)} as a joint, which is in no tree of nodes")
        return [self._first_places[index] for index in joints]

    def below(self, place: int) -> Iterator[int]:
        """Itself too."""
        waiting = [place]
        while waiting:
            yield (place := waiting.pop())
            waiting += reversed(self.children[place])

    def above(self, place: int) -> Iterator[int]:
        while (parent := self.parents[place]) is not None:
            yield (place := parent)

    def relative(self, place: int | None, frame: int) -> Array:
        """The matrix of a place, or of the world, as seen from another place."""
        own = np.eye(4) if place is None else self.matrices[place]
        if np.array_equal(own, outer := self.matrices[frame]):
            return np.eye(4)
        matrix, undo = np.eye(4), np.linalg.pinv(outer[:3, :3])
        matrix[:3, :3], matrix[3, :3] = own[:3, :3] @ undo, (own[3, :3] - outer[3, :3]) @ undo
        return matrix

    def box(self, places: Iterable[int]) -> Array:
        """The min x, y, z and max x, y, z around the meshes of these places, in the world."""
        return _box_around(np.vstack([self._outline(place) for place in places]))

    def sheared(self) -> list[int]:
        """The places whose matrix no position, rotation and scale can give."""
        rows = np.array([(*each.position, *each.quaternion, *each.scale) for each in self.placed])
        exact = self.matrices[:, :3, :3]
        errors = np.abs(nodes.compose(*np.split(rows, [3, 7], axis=1))[:, :3, :3] - exact).max(axis=(1, 2))
        return [int(place) for place in np.flatnonzero(errors > _SHEAR * np.abs(exact).max(axis=(1, 2)))]

    def _outline(self, place: int) -> Array:
        node, mesh = self.nodes[place], self.mesh(place)
        weights = tuple(node.weights or mesh.weights or ())
        drawn = self.primitives(place)
        if joints := self.joints(place):
            bends = self._unbinding(node.skin or 0, len(joints)) @ self.matrices[joints]
            return np.vstack([self._bent(each, weights, bends) for each in drawn])
        if (key := (node.mesh, weights)) not in self._corners:
            self._corners[key] = _box_around(np.vstack([self._vertices(each, weights)[1] for each in drawn]))[_CORNERS]
        corners: Array = self._corners[key] @ self.matrices[place, :3, :3] + self.matrices[place, 3, :3]
        return corners

    def _vertices(self, primitive: schema.Primitive, weights: tuple[float, ...]) -> tuple[Array, Array]:
        """The numbers of those that it uses, and their morphed positions."""
        used, _ = geometry.used_vertices(self.document, primitive)
        positions = self.document.bounded(primitive.attributes["POSITION"], [3], "POSITION", used).astype(float)
        for weight, target in zip(weights, primitive.targets, strict=False):
            if weight and "POSITION" in target:
                positions += weight * self.document.bounded(target["POSITION"], [3], "POSITION", used)
        return used, positions

    def _bent(self, primitive: schema.Primitive, weights: tuple[float, ...], bends: Array) -> Array:
        used, positions = self._vertices(primitive, weights)
        sums, given = np.zeros((len(used), 4)), primitive.attributes
        for number in itertools.takewhile(lambda number: _is_skinned(primitive, number), itertools.count()):
            shares = self.document.floats(given[f"WEIGHTS_{number}"], [4], "WEIGHTS", used)
            joints = np.where(shares > 0, self.document.floats(given[f"JOINTS_{number}"], [4], "JOINTS", used), 0)
            if not 0 <= joints.min() <= joints.max() < len(bends):
                raise InvalidInputError(f"a mesh uses joint {joints.max():.0f} of a skin that has {len(bends)}")
            for joint, share in zip(joints.T.astype(int), np.where(shares > 0, shares, 0).T, strict=True):
                sums += share[:, None] * (np.einsum("ni,nij->nj", positions, bends[joint, :3]) + bends[joint, 3])
        is_bound = sums[:, 3:] > 0
        unbound = positions @ bends[0, :3, :3] + bends[0, 3, :3]
        return np.where(is_bound, sums[:, :3] / np.where(is_bound, sums[:, 3:], 1), unbound)

    def _unbinding(self, skin: int, count: int) -> Array:
        if (accessor := self.document.root.skins[skin].inverse_bind_matrices) is None:
            return np.eye(4)
        stored = self.document.bounded(accessor, [16], "inverseBindMatrices").reshape(-1, 4, 4)
        if len(stored) < count:
            raise InvalidInputError(f"skin {skin} has {count} joints but {len(stored)} inverseBindMatrices")
        return stored[:count]


def _main_scene(document: Document, warn: Callable[[str], None]) -> list[Placed]:
    root = document.root
    if not root.scenes:
        raise InvalidInputError("it has no scene; export one from the editor")
    scene = nodes.main_scene(document)
    called = f'"{scene.name}"' if scene.name else root.scene
    if not scene.nodes:
        raise InvalidInputError(f"its scene {called} has no objects; see that the editor exports more than a selection")
    if len(root.scenes) > 1:
        warn(f"it has {len(root.scenes)} scenes, and only the main one, {called}, is imported")
    placed = nodes.walk(document, scene.nodes)
    skins = {each.node.skin for each in placed if each.node.skin is not None}
    joints = {joint for skin in skins for joint in item(root.skins, skin, "skin").joints}
    if not (strays := joints - {each.index for each in placed}):
        return placed
    # Some exporters leave the skeleton out of the scene.
    tops: list[int] = []
    everything = nodes.walk(document, nodes.tops(document))
    for each in everything:
        tops.append(each.index if each.parent is None else tops[each.parent])
    needed = [top for top, each in zip(tops, everything, strict=True) if each.index in strays]
    return nodes.walk(document, [*scene.nodes, *needed])


def _with_instances(document: Document, placed: list[Placed]) -> list[Placed]:
    """Each instance becomes a child, so that a forest streams tree by tree. It has no index in the file."""
    for place, each in enumerate(placed.copy()):
        node = each.node
        if node.mesh is not None and node.skin is None and (copies := nodes.instances(document, node)) is not None:
            nodes.check_count(len(placed) + len(copies))
            placed[place] = replace(each, node=replace(node, mesh=None))
            for matrix in copies.reshape(-1, 16).tolist():
                placed.append(
                    Placed(-1, schema.Node(matrix=tuple(matrix), mesh=node.mesh, weights=node.weights), place)
                )
    return placed


def _transform_of(node: schema.Node) -> Transform:
    position, turn, scale = nodes.pose_of(node).values()
    if node.matrix is not None and turn[3] < 0:
        turn = -turn
    return Transform(*(tuple(each.tolist()) for each in (position, nodes.unit_quaternions(turn), scale)))


def _is_skinned(primitive: schema.Primitive, number: int = 0) -> bool:
    return {f"JOINTS_{number}", f"WEIGHTS_{number}"} <= primitive.attributes.keys()


def _box_around(points: Array) -> Array:
    return np.concatenate([points.min(axis=0), points.max(axis=0)])
