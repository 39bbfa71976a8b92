"""A model ready for an engine to copy: plain values that pickle, with nothing left to check or work out.

The axes have z up: glTF's (x, y, z) is (x, -z, y). Texture coordinates count from an image's bottom left.
"""

from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.formats.gltf.materials import Material
from streamer.model.grid import Array

Matrix: TypeAlias = tuple[float, ...]
"""16 numbers, row by row."""

Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
FLIP_V = np.array([[1.0, 0, 0], [0, -1, 0], [0, 1, 1]])


class Blends(Struct, frozen=True):
    """The distinct mixtures of joints that a primitive's vertices follow, a row for each."""

    joints: Array
    weights: Array
    of_vertex: Array


class Morph(Struct, frozen=True):
    slider: int
    deltas: Array
    """A structured row for each vertex."""
    rows: range
    """The others do not move."""


class Primitive(Struct, frozen=True):
    vertices: Array
    """Structured, with glTF's names for the fields."""
    corners: Array
    """A row of vertex numbers for each point, line or triangle."""
    extremes: Array
    """The numbers of the six vertices that touch the bounding box."""
    material: Material
    is_lit: bool
    blends: Blends | None
    morphs: list[Morph]


class Mesh(Struct, frozen=True, eq=False):
    """Nodes that draw the same one share the object."""

    name: str
    primitives: list[Primitive]
    slider_group: int | None


class Camera(Struct, frozen=True):
    """It looks along +y, as lights do."""

    name: str
    near: float
    far: float
    is_orthographic: bool
    height: float
    """In degrees, or in metres if it is orthographic."""
    aspect_ratio: float | None


class Light(Struct, frozen=True):
    name: str
    kind: Literal["point", "directional", "spot"]
    colour: tuple[float, ...]
    """Times its intensity: candela, or lux if it is directional."""
    range_m: float
    cone_radians: tuple[float, float]
    """From the axis: where a spot begins to fade, and where it ends."""


class Node(Struct, frozen=True, gc=False):
    name: str
    parent: int | None
    """Parents come before their children."""
    matrix: Matrix
    is_mirrored: bool
    """Whether its triangles wind the other way from its parent's."""
    mesh: Mesh | None = None
    joint: int | None = None
    """The joint that moves it."""
    fittings: tuple[Camera | Light, ...] = ()
    tags: tuple[tuple[str, str], ...] = ()
    is_hidden: bool = False


class Joint(Struct, frozen=True):
    name: str
    parent: int | None
    matrix: Matrix
    """At rest."""
    bound_under: Matrix
    """The net transform of a parent under which the joint, at rest, would leave its vertices where they are."""


class SliderGroup(Struct, frozen=True):
    """The morph targets of one node."""

    name: str
    defaults: dict[str, float]


class Clip(Struct, frozen=True):
    """An animation as even frames. A table is 32-bit floats: one for each frame, or one for all."""

    name: str
    rate_hz: int
    frames: int
    joints: list[tuple[bytes, ...]]
    """For every joint, still ones too: tables of x, y, z, heading, pitch, roll and three scales."""
    sliders: dict[int, tuple[bytes, ...]]
    """By group: a table for each slider."""


class Rig(Struct, frozen=True):
    joints: list[Joint]
    slider_groups: list[SliderGroup]
    clips: list[Clip]
    is_stepped: bool
    """Whether all movement is in jumps, so that frames must not be blended."""


class Model(Struct, frozen=True):
    path: str
    scene_name: str
    nodes: list[Node]
    rig: Rig | None
    is_pbr: bool
    warnings: list[str]


def upright(matrices: Array) -> Array:
    """From glTF's axes."""
    turned: Array = Z_UP.T @ matrices @ Z_UP
    return turned


def flat(matrix: Array) -> Matrix:
    return tuple(matrix.ravel().tolist())
