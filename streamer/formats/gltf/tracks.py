"""The keys of a glTF animation, and the values between them."""

import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.formats.gltf import nodes, schema
from streamer.formats.gltf.document import Document, item
from streamer.model import limits
from streamer.model.grid import Array

_WIDTHS = {"translation": 3, "rotation": 4, "scale": 3, "weights": 1}


class Track(Struct, frozen=True):
    """How one property of one node changes."""

    node: int
    path: str
    times_s: Array
    values: Array
    """A row for each key."""
    is_stepped: bool
    slopes: tuple[Array, Array] | None
    """Of a cubic spline: into each key, and out of it."""

    def at(self, times_s: Array) -> Array:
        """The first key holds before its time, and the last after."""
        reached = np.searchsorted(self.times_s, times_s, "right")
        before, after = np.maximum(reached - 1, 0), np.minimum(reached, len(self.times_s) - 1)
        start, end = self.values[before], self.values[after]
        span = (self.times_s[after] - self.times_s[before])[:, None]
        part = (times_s - self.times_s[before])[:, None] / np.where(span, span, np.inf)
        if self.is_stepped:
            values = start
        elif self.slopes is not None:
            bend = self.slopes[1][before] * (1 - part) - self.slopes[0][after] * part
            values = start + (end - start) * part**2 * (3 - 2 * part) + bend * span * part * (1 - part)
        elif self.path == "rotation":
            angle = np.arccos((start * end).sum(axis=1, keepdims=True).clip(0, 1)).clip(1e-6)
            values = start * np.sin((1 - part) * angle) + end * np.sin(part * angle)
        else:
            values = start + (end - start) * part
        return nodes.unit_quaternions(values) if self.path == "rotation" else values


def read(document: Document, animation: schema.Animation, name: str) -> list[Track]:
    """A channel that is at fault is left out, since the model still has its shape."""
    tracks = []
    for channel in animation.channels:
        try:
            tracks.append(_track(document, animation, channel))
        except InvalidInputError as error:
            document.warn(f'a channel of the animation "{name}" is left out: {error}')
    return tracks


def count_targets(document: Document, node: schema.Node) -> int:
    primitives = [] if node.mesh is None else item(document.root.meshes, node.mesh, "mesh").primitives
    return max((len(each.targets) for each in primitives), default=0)


def _track(document: Document, animation: schema.Animation, channel: schema.Channel) -> Track:
    index, path = channel.target.node, channel.target.path
    if index is None or path not in _WIDTHS:
        raise InvalidInputError(f'it does not move a node, but has the path "{path}"')
    node, sampler = item(document.root.nodes, index, "node"), item(animation.samplers, channel.sampler, "sampler")
    if sampler.interpolation not in ("LINEAR", "STEP", "CUBICSPLINE"):
        raise InvalidInputError(f"the interpolation {sampler.interpolation} is not one of glTF's")
    times_s = document.bounded(sampler.input, [1], "times")[:, 0].astype(float)
    if not len(times_s) or (np.diff(times_s) < 0).any():
        raise InvalidInputError("its times are missing or out of order")
    if times_s[-1] > limits.ANIMATION_S:
        raise InvalidInputError(f"it is longer than the limit of {limits.ANIMATION_S} seconds")
    stored = document.bounded(sampler.output, [_WIDTHS[path]], path).astype(float)
    is_cubic = sampler.interpolation == "CUBICSPLINE"
    shape = len(times_s), 3 if is_cubic else 1, count_targets(document, node) if path == "weights" else _WIDTHS[path]
    if not stored.size or stored.size != np.prod(shape):
        raise InvalidInputError(f"its {len(times_s)} keys need {np.prod(shape)} numbers, not {stored.size}")
    keys = stored.reshape(shape)
    if is_cubic:
        return Track(index, path, times_s, keys[:, 1], False, (keys[:, 0], keys[:, 2]))
    values = _the_short_way(keys[:, 0]) if path == "rotation" else keys[:, 0]
    return Track(index, path, times_s, values, sampler.interpolation == "STEP", None)


def _the_short_way(quaternions: Array) -> Array:
    """A quaternion and its negative are one rotation, so give each the sign that is nearer to the one before."""
    quaternions = nodes.unit_quaternions(quaternions)
    quaternions[1:] *= np.where((quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0, -1, 1).cumprod()[:, None]
    return quaternions
