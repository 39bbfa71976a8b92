"""All that moves in a model, as one skeleton: the joints of every skin, animated nodes, and morph targets."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.errors import InvalidInputError, LimitError
from streamer.formats.gltf import baked, clips, nodes, schema, tracks
from streamer.formats.gltf.document import Document, item, name_of, unused_name
from streamer.formats.gltf.nodes import Placed
from streamer.formats.gltf.sliders import Sliders
from streamer.model import limits
from streamer.model.grid import Array

_WEIGHT_STEPS = 256  # Vertices whose weights agree this closely share a blend.
_LEAST_SCALE = 1e-6


class Skin(Struct, frozen=True):
    joints: Array
    """The rig's joint for each of the skin's."""
    scale: float
    """What its vertices must be multiplied by."""
    stretch: float
    """The most that its bind poses magnify or move a vertex."""


class RigBuilder:
    """A *place* is an index into `placed`. `matrices` are the local ones, with z up."""

    def __init__(self, document: Document, placed: Sequence[Placed], matrices: Array, skins: Sequence[int]) -> None:
        self._document = document
        self._placed = placed
        self._places: defaultdict[int, list[int]] = defaultdict(list)
        for place, each in enumerate(placed):
            self._places[each.index].append(place)
        self._animations = []
        for number, animation in enumerate(document.root.animations):
            name = name_of(animation, f"anim{number}")
            if found := [each for each in tracks.read(document, animation, name) if each.node in self._places]:
                self._animations.append((name, found))

        self.bones = {place for skin in skins for place in self._places_of(skin)}
        """The places that skins follow."""
        self.driven = self._find_driven()
        """The places that a joint moves."""
        self.joint_at: dict[int, int] = {}
        self._joints: list[baked.Joint] = []
        self._joint_names: set[str] = set()
        self._add_joints(matrices)
        self._bindings: defaultdict[int, dict[bytes, int]] = defaultdict(dict)
        self.skins = {index: self._bind(index) for index in skins}
        self.sliders = Sliders(document, [found for _, found in self._animations])

    def extents(self) -> dict[tuple[int, str], float]:
        """By node and path: the largest number that any animation gives it."""
        largest: dict[tuple[int, str], float] = {}
        for track in itertools.chain.from_iterable(found for _, found in self._animations):
            swing = 0 if track.slopes is None else np.abs(track.slopes).max() * np.ptp(track.times_s)
            key = track.node, track.path
            largest[key] = max(largest.get(key, 0), float(np.abs(track.values).max() + swing))
        return largest

    def finish(self) -> baked.Rig | None:
        if not self._joints and not self.sliders.groups:
            return None
        most = limits.MODEL_CHANNELS // max(len(self._joints), 1)
        if len(self._animations) > most:
            self._document.warn(f"with {len(self._joints)} joints it may have {most} animations; the rest are left out")
        made, at_rest = dict[str, baked.Clip](), self._tables_at_rest() if self._animations else []
        for number, (name, found) in enumerate(self._animations[:most]):
            name = unused_name(name, made, number)
            made[name] = self._clip(name, clips.sample(self._document, found), at_rest)
        kinds = {each.is_stepped for _, found in self._animations for each in found if clips.is_moving(each)}
        return baked.Rig(self._joints, self.sliders.groups, list(made.values()), kinds == {True})

    def _places_of(self, skin: int) -> list[int]:
        joints = item(self._document.root.skins, skin, "skin").joints
        if lost := set(joints) - self._places.keys():
            raise InvalidInputError(f"skin {skin} has node {min(lost)} as a joint, which is in no tree of nodes")
        return [self._places[index][0] for index in joints]

    def _find_driven(self) -> set[int]:
        animated = {each.node for _, found in self._animations for each in found if each.path != "weights"}
        skeleton = set(self.bones)
        for place, each in enumerate(self._placed):  # An empty node under a bone is a socket, to hang things on.
            if each.parent in skeleton and each.node.mesh is None:
                skeleton.add(place)
        return skeleton.union(*(self._places[index] for index in animated))

    def _add_joints(self, matrices: Array) -> None:
        needed = set(self.driven)
        for place in reversed(range(len(self._placed))):
            if place in needed and (parent := self._placed[place].parent) is not None:
                needed.add(parent)
        for place in sorted(needed):
            each = self._placed[place]
            name = name_of(each.node, f"{'bone' if place in self.bones else 'node'}{each.index}")
            parent = None if each.parent is None else self.joint_at[each.parent]
            self.joint_at[place] = self._add_joint(name, parent, _invertible(matrices[place]))

    def _add_joint(self, name: str, parent: int | None, matrix: Array) -> int:
        if len(self._joints) == limits.MODEL_JOINTS:
            raise LimitError(f"it has more than the limit of {limits.MODEL_JOINTS:,} joints and animated nodes")
        self._joint_names.add(name := unused_name(name, self._joint_names, len(self._joints)))
        self._joints.append(baked.Joint(name, parent, baked.flat(matrix), baked.flat(np.linalg.inv(matrix))))
        return len(self._joints) - 1

    def _bind(self, index: int) -> Skin:
        places, accessor = self._places_of(index), self._document.root.skins[index].inverse_bind_matrices
        self._document.spend(1024 * len(places))
        inverses = np.tile(np.eye(4), (len(places), 1, 1))
        if accessor is not None:
            stored = self._document.bounded(accessor, [16], "inverseBindMatrices").reshape(-1, 4, 4)
            if len(stored) < len(places):
                raise InvalidInputError(f"skin {index} has {len(places)} joints but {len(stored)} inverseBindMatrices")
            inverses[:, :, :3] = stored[: len(places), :, :3]
        scale = nodes.take_out_extreme_scale(inverses)
        sizes = np.linalg.svd(inverses[:, :3, :3], compute_uv=False)
        if (is_flat := (sizes[:, -1] < _LEAST_SCALE) | (sizes[:, 0] > 1 / _LEAST_SCALE)).any():
            self._document.warn(f"skin {index} has inverseBindMatrices that cannot be inverted, which are left out")
            inverses[is_flat] = np.eye(4)
        poses = baked.upright(np.linalg.inv(inverses))
        joints = [self._bound(self.joint_at[place], pose) for place, pose in zip(places, poses, strict=True)]
        return Skin(np.array(joints), scale, float(np.abs(inverses).max(initial=1)))

    def _bound(self, joint: int, pose: Array) -> int:
        """A joint has one bind pose, so a skin that gives it another follows a child that never moves."""
        bindings, key = self._bindings[joint], (pose.round(6) + 0.0).tobytes()
        if key not in bindings:
            own = self._joints[joint]
            undo = np.reshape(own.bound_under, (4, 4))
            if bindings or np.abs(undo[:3, :3]).max() > 1 / nodes.SOUND_SCALE:
                joint, undo = self._add_joint(f"{own.name}.skin", joint, np.eye(4)), np.eye(4)
            self._joints[joint] = replace(self._joints[joint], bound_under=baked.flat(undo @ pose))
            bindings[key] = joint
        return bindings[key]

    def _clip(self, name: str, frames: clips.Frames, at_rest: list[tuple[bytes, ...]]) -> baked.Clip:
        joints = at_rest.copy()
        for index in {index for index, path in frames.values if path != "weights"}:
            rest = nodes.pose_of(self._document.root.nodes[index])
            tables = clips.joint_tables(**{path: frames.values.get((index, path), rest[path][None]) for path in rest})
            for place in self._places[index]:
                joints[self.joint_at[place]] = tables
        sliders = {
            self.sliders.group_of[index]: clips.tables(values)
            for (index, path), values in frames.values.items()
            if path == "weights" and index in self.sliders.group_of
        }
        return baked.Clip(name, frames.rate_hz, frames.count, joints, sliders)

    def _tables_at_rest(self) -> list[tuple[bytes, ...]]:
        stored = [self._placed[place].node for place in self.joint_at]
        stored += [schema.Node()] * (len(self._joints) - len(stored))
        return [clips.joint_tables(**{path: at[None] for path, at in nodes.pose_of(each).items()}) for each in stored]


def blends(attributes: dict[str, Array], skin: Skin) -> baked.Blends | None:
    sets = [name[7:] for name in attributes if name.startswith("JOINTS_") and f"WEIGHTS_{name[7:]}" in attributes]
    if not sets:
        return None
    joints, weights = (np.hstack([attributes[f"{kind}_{each}"] for each in sets]) for kind in ("JOINTS", "WEIGHTS"))
    weights = weights.clip(0)
    weights[~weights.any(axis=1), 0] = 1
    weights /= weights.sum(axis=1, keepdims=True)
    joints[weights == 0] = 0
    if not 0 <= joints.min() <= joints.max() < len(skin.joints):
        raise InvalidInputError(f"a mesh uses joint {joints.max():.0f} of a skin that has {len(skin.joints)}")
    keys = np.hstack([joints, np.rint(weights * _WEIGHT_STEPS)]).astype(np.uint32)
    _, firsts, of_vertex = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return baked.Blends(skin.joints[joints[firsts].astype(int)], weights[firsts], of_vertex.astype(np.uint32))


def _invertible(matrix: Array) -> Array:
    """Artists hide a part by scaling it to nothing. Next to nothing hides it as well."""
    left, sizes, right = np.linalg.svd(matrix[:3, :3])
    if sizes[-1] < _LEAST_SCALE * max(sizes[0], 1):
        matrix = matrix.copy()
        matrix[:3, :3] = left * sizes.clip(_LEAST_SCALE * max(sizes[0], 1)) @ right
    return matrix
