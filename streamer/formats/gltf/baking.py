"""A glTF file as a `baked.Model`: all of the work of loading it that needs no engine."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from streamer.errors import LimitError
from streamer.formats.asset_file import File
from streamer.formats.gltf import baked, fittings, meshes, nodes, rigs, schema
from streamer.formats.gltf.document import Document, item, name_of, printable
from streamer.formats.gltf.materials import Materials
from streamer.formats.gltf.nodes import Placed
from streamer.model import limits
from streamer.model.grid import Array

_IDENTITY = baked.flat(np.eye(4))


def bake(file: File, *, pbr: bool) -> baked.Model:
    """Without `pbr`, materials are cut down to what draws with no shader."""
    document = Document(file)
    scene = nodes.main_scene(document)
    with np.errstate(all="ignore"):  # Every number that could go wrong is checked afterwards.
        baker = _Baker(document, scene, pbr)
        made = baker.nodes()
        rig = baker.rig.finish()
    if document.root.meshes and not any(each.mesh and each.mesh.primitives for each in made):
        document.warn("its scene has nothing to draw")
    scene_name = name_of(scene, f"scene{document.root.scene}")
    return baked.Model(printable(file.path), scene_name, made, rig, pbr, list(map(printable, document.warnings)))


class _Baker:
    """A *place* is an index into `_placed`."""

    def __init__(self, document: Document, scene: schema.Scene, pbr: bool) -> None:
        self._document = document
        self._pbr = pbr
        self._materials = Materials(document, pbr)
        self._meshes: dict[tuple[int, int | None, int | None, float], tuple[baked.Mesh, float]] = {}
        self._placed = nodes.walk(document, scene.nodes)
        self._shown = len(self._placed)
        self._skins = [each.node.skin if self._is_skinned(each.node) else None for each in self._placed]
        skins = sorted({each for each in self._skins if each is not None})
        joints = {joint for each in skins for joint in item(document.root.skins, each, "skin").joints}
        if not joints <= {each.index for each in self._placed}:  # Some exporters leave the skeleton out of the scene.
            self._placed = nodes.walk(document, [*scene.nodes, *nodes.tops(document)])
        self._matrices = baked.upright(nodes.local_matrices(self._placed))
        self._is_mirrored: list[bool] = (np.linalg.det(self._matrices) < 0).tolist()
        self.rig = rigs.RigBuilder(document, self._placed, self._matrices, skins)
        self._extents = self.rig.extents()
        self._growths = self._find_growths()
        self._bones_growth = max((self._growths[place] for place in self.rig.bones), default=1)
        self._made: list[baked.Node] = []

    def nodes(self) -> list[baked.Node]:
        numbers: dict[int | None, int | None] = {None: None}
        for place in sorted(self._kept()):
            add = self._add_rigid if self._skins[place] is None else self._add_skinned
            numbers[place] = add(place, self._node(place, numbers[self._placed[place].parent]))
        return self._made

    def _node(self, place: int, parent: int | None) -> baked.Node:
        """Without its mesh."""
        each = self._placed[place]
        extras = each.node.extras if isinstance(each.node.extras, dict) else {}
        return baked.Node(
            name_of(each.node, f"node{each.index}"),
            parent,
            baked.flat(self._matrices[place]),
            self._is_mirrored[place],
            joint=self.rig.joint_at[place] if place in self.rig.driven else None,
            fittings=fittings.of_node(self._document, each.node, self._pbr),
            tags=tuple((printable(key), printable(str(value))) for key, value in extras.items()),
            is_hidden=self._is_hidden(place),
        )

    def _add(self, node: baked.Node) -> int:
        self._made.append(node)
        return len(self._made) - 1

    def _add_rigid(self, place: int, node: baked.Node) -> int:
        given, growth = self._placed[place].node, self._growths[place]
        if given.mesh is None:
            return self._add(node)
        if (copies := nodes.instances(self._document, given)) is not None:
            nodes.check_count(len(self._made) + len(copies))
            _check(growth * _size(copies[:, 3]), growth * _size(copies[:, :3]))
            scale = nodes.take_out_extreme_scale(copies)
            mesh, number = self._mesh(place, scale, growth * _size(copies[:, :3])), self._add(node)
            for matrix, volume in zip(baked.upright(copies), np.linalg.det(copies).tolist(), strict=True):
                self._add(baked.Node("instance", number, baked.flat(matrix), volume < 0, mesh))
            return number
        matrices, is_leaf = self._matrices[place][None].copy(), not (given.children or node.fittings)
        scale = nodes.take_out_extreme_scale(matrices) if is_leaf and node.joint is None else 1
        return self._add(replace(node, matrix=baked.flat(matrices), mesh=self._mesh(place, scale, growth / scale)))

    def _add_skinned(self, place: int, node: baked.Node) -> int | None:
        """Only its joints may move the mesh, so it stands apart from the tree."""
        given, skin = self._placed[place].node, self.rig.skins[self._skins[place] or 0]
        if given.extensions.instancing:
            self._document.warn("EXT_mesh_gpu_instancing of a skinned mesh is not supported, so it is drawn once")
        _check(0, self._bones_growth * skin.stretch)
        mesh, line = self._mesh(place, skin.scale, self._bones_growth * skin.stretch), list(self._ancestry(place))
        is_mirrored, is_hidden = sum(self._is_mirrored[each] for each in line) % 2 == 1, any(map(self._is_hidden, line))
        self._add(baked.Node(node.name, None, _IDENTITY, is_mirrored, mesh, tags=node.tags, is_hidden=is_hidden))
        return self._add(node) if given.children or node.fittings else None

    def _kept(self) -> set[int]:
        """Bones with nothing on them need no nodes."""
        kept: set[int] = set()
        for place in reversed(range(self._shown)):
            each = self._placed[place]
            is_bare = (each.node.mesh, each.node.camera, each.node.extensions.lighting.light) == (None, None, None)
            if place in kept or place not in self.rig.bones or not is_bare:
                kept.update([place] if each.parent is None else [place, each.parent])
        return kept

    def _find_growths(self) -> list[float]:
        """For each place: the most that it can magnify what it carries, in any pose."""
        growths, shifts = list[float](), list[float]()
        scales = np.linalg.norm(self._matrices[:, :3, :3], axis=2).max(axis=1).tolist()
        moves = np.abs(self._matrices[:, 3, :3]).max(axis=1).tolist()
        for each, scale, move in zip(self._placed, scales, moves, strict=True):
            growth, shift = (1.0, 0.0) if each.parent is None else (growths[each.parent], shifts[each.parent])
            shifts.append(shift + growth * max(move, self._extents.get((each.index, "translation"), 0)))
            growths.append(growth * max(scale, self._extents.get((each.index, "scale"), 0)))
            _check(shifts[-1], growths[-1])
        return growths

    def _mesh(self, place: int, scale: float, growth: float) -> baked.Mesh:
        """With its positions multiplied by `scale`. They will be magnified by at most `growth`."""
        each, skin = self._placed[place], self._skins[place]
        index, group = each.node.mesh or 0, self.rig.sliders.group(each.index)
        if (key := (index, skin, group, scale)) not in self._meshes:
            given, bound = (
                item(self._document.root.meshes, index, "mesh"),
                None if skin is None else self.rig.skins[skin],
            )
            bake = partial(meshes.bake_primitive, self._document, self._materials, bound, scale, self._pbr)
            primitives = list(itertools.chain.from_iterable(map(bake, given.primitives)))
            mesh = baked.Mesh(name_of(given, f"mesh{index}"), primitives, group)
            self._meshes[key] = mesh, self._reach(mesh, each)
        mesh, reach = self._meshes[key]
        _check(reach * max(growth, 1), 0)
        return mesh

    def _reach(self, mesh: baked.Mesh, placed: Placed) -> float:
        """How far from its origin a vertex can be, however it is morphed."""
        weights = placed.node.weights or self._document.root.meshes[placed.node.mesh or 0].weights or ()
        weight = max(1, *map(abs, weights), self._extents.get((placed.index, "weights"), 0))
        if weight > limits.MORPH_WEIGHT:
            raise LimitError(f"node {placed.index} has a morph weight beyond the limit of {limits.MORPH_WEIGHT}")
        moves = [
            m.deltas["POSITION"]
            for each in mesh.primitives
            for m in each.morphs
            if "POSITION" in (m.deltas.dtype.names or ())
        ]
        size = max((_size(each.vertices["POSITION"][each.extremes]) for each in mesh.primitives), default=1)
        return size + weight * sum(map(_size, moves))

    def _is_skinned(self, node: schema.Node) -> bool:
        if node.skin is None or node.mesh is None:
            return False
        primitives = item(self._document.root.meshes, node.mesh, "mesh").primitives
        are_skinned = [{"JOINTS_0", "WEIGHTS_0"} <= each.attributes.keys() for each in primitives]
        if not all(are_skinned):
            self._document.warn(f"mesh {node.mesh} has a skin but lacks JOINTS_0 or WEIGHTS_0, so it does not bend")
        return any(are_skinned)

    def _is_hidden(self, place: int) -> bool:
        return not self._placed[place].node.extensions.visibility.visible

    def _ancestry(self, place: int | None) -> Iterator[int]:
        while place is not None:
            yield place
            place = self._placed[place].parent


def _size(values: Array | None) -> float:
    return 1 if values is None else float(np.abs(values).max(initial=1))


def _check(metres: float, scale: float) -> None:
    """An engine squares lengths and cubes scales, in 32 bits."""
    if not scale <= limits.MODEL_SCALE:
        raise LimitError(f"a part of it is scaled beyond the limit of {limits.MODEL_SCALE:g}")
    if not metres <= limits.MODEL_REACH_M:
        raise LimitError(f"its parts reach beyond the limit of {limits.MODEL_REACH_M:g} m")
