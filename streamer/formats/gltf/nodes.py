"""The tree of nodes that a glTF scene places."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError, LimitError
from streamer.formats.gltf import schema
from streamer.formats.gltf.document import Document, item
from streamer.model import limits
from streamer.model.grid import Array

SOUND_SCALE = 1e-3
"""Below it, engines take a 32-bit matrix for one that cannot be inverted."""

_INSTANCE_DEFAULTS = {"TRANSLATION": (0, 0, 0), "ROTATION": (0, 0, 0, 1), "SCALE": (1, 1, 1)}


class Placed(Struct, frozen=True):
    """One use of a node. glTF allows a node one parent, but some exporters give it more."""

    index: int
    node: schema.Node
    parent: int | None
    """A place in the same list, before this one."""


def main_scene(document: Document) -> schema.Scene:
    """A file with no scene is a library of nodes, and we take them all."""
    root = document.root
    if root.scenes:
        return item(root.scenes, root.scene, "scene")
    return schema.Scene(tuple(tops(document)))


def tops(document: Document) -> list[int]:
    """The nodes that have no parent."""
    children = {child for node in document.root.nodes for child in node.children}
    return [index for index in range(len(document.root.nodes)) if index not in children]


def walk(document: Document, roots: Sequence[int]) -> list[Placed]:
    """Depth first, in the file's order."""
    placed: list[Placed] = []
    waiting: list[tuple[int, int | None, int]] = [(index, None, 1) for index in reversed(dict.fromkeys(roots))]
    while waiting:
        index, parent, depth = waiting.pop()
        node = item(document.root.nodes, index, "node")
        if depth > len(document.root.nodes):
            raise InvalidInputError("its nodes form a cycle: one is its own descendant")
        if depth > limits.MODEL_NESTING:
            raise LimitError(f"its nodes form a cycle, or nest deeper than the limit of {limits.MODEL_NESTING}")
        waiting += [(child, len(placed), depth + 1) for child in reversed(dict.fromkeys(node.children))]
        placed.append(Placed(index, node, parent))
        check_count(len(placed) + len(waiting))
    return placed


def check_count(count: int) -> None:
    if count > limits.MODEL_NODES:
        raise LimitError(f"it has more than the limit of {limits.MODEL_NODES:,} nodes and instances")


def local_matrices(placed: Sequence[Placed]) -> Array:
    poses = np.array([(*each.node.translation, *each.node.rotation, *each.node.scale) for each in placed], float)
    matrices = compose(*np.split(poses.reshape(-1, 10), [3, 7], axis=1))
    for place, each in enumerate(placed):
        if each.node.matrix is not None:
            matrices[place].flat = each.node.matrix
    if (is_wrong := np.abs(matrices[:, :, 3] - (0, 0, 0, 1)).max(axis=1) > 1e-3).any():
        raise InvalidInputError(f"the matrix of node {placed[is_wrong.argmax()].index} is not affine")
    matrices[:, :, 3] = 0, 0, 0, 1
    return matrices


def instances(document: Document, node: schema.Node) -> Array | None:
    """Where each copy of a node's mesh stands, relative to the node."""
    given = node.extensions.instancing.attributes if node.extensions.instancing else {}
    counts = {item(document.root.accessors, index, "accessor").count for index in given.values()}
    if not counts:
        return None
    if len(counts) > 1:
        raise InvalidInputError("the attributes of EXT_mesh_gpu_instancing differ in length")
    check_count(count := counts.pop())
    for name in sorted(given.keys() - _INSTANCE_DEFAULTS.keys()):
        document.warn(f"the attribute {name} of EXT_mesh_gpu_instancing is left out")
    parts = (
        document.bounded(given[name], [len(default)], name) if name in given else np.tile(default, (count, 1))
        for name, default in _INSTANCE_DEFAULTS.items()
    )
    return compose(*(each.astype(float) for each in parts))


def compose(translations: Array, rotations: Array, scales: Array) -> Array:
    x, y, z, w = unit_quaternions(rotations).T
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)],
        [2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)],
        [2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)],
    ]
    matrices = np.zeros((len(x), 4, 4))
    matrices[:, :3, :3] = np.moveaxis(np.array(rows), 2, 0) * scales[:, :, None]
    matrices[:, 3, :3], matrices[:, 3, 3] = translations, 1
    return matrices


def take_out_extreme_scale(matrices: Array) -> float:
    """Quantised meshes have a tiny scale in their matrices, which is safer in their vertices. Returns it, or 1."""
    scale = float(np.median(np.cbrt(np.abs(np.linalg.det(matrices))))) if len(matrices) else 1
    if not scale or SOUND_SCALE < scale < 1 / SOUND_SCALE:
        return 1
    matrices[:, :3] /= scale
    return scale


def pose_of(node: schema.Node) -> dict[str, Array]:
    """Its translation, rotation and scale, under the names that animations use."""
    if node.matrix is None:
        return {name: np.array(getattr(node, name), float) for name in ("translation", "rotation", "scale")}
    matrix = np.reshape(node.matrix, (4, 4)).astype(float)
    scale = np.linalg.norm(matrix[:3, :3], axis=1) * (-1 if np.linalg.det(matrix) < 0 else 1)
    turn = matrix[:3, :3] / np.where(scale, scale, 1)[:, None]
    # The nearest rotation's quaternion is this matrix's leading eigenvector, with no special case at half a turn.
    spin = turn[[1, 2, 0], [2, 0, 1]] - turn[[2, 0, 1], [1, 2, 0]]
    fit = np.block([[turn + turn.T - turn.trace() * np.eye(3), spin[:, None]], [spin, turn.trace()]])
    return {"translation": matrix[3, :3], "rotation": np.linalg.eigh(fit).eigenvectors[:, -1], "scale": scale}


def unit_quaternions(quaternions: Array) -> Array:
    """One of no length is no rotation."""
    lengths = np.linalg.norm(quaternions, axis=-1, keepdims=True)
    return np.where(lengths > 1e-12, quaternions / np.maximum(lengths, 1e-12), (0, 0, 0, 1))
