"""One thing that a scene places."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.model import transforms
from streamer.model.keys import NodeKey
from streamer.model.transforms import Axes, Box, Quaternion, Transform, Vector

_T = TypeVar("_T")


class Node(Struct, frozen=True, gc=False):
    """A node of a scene. Its numbers are in world space and Unity's axes, for children too.

    It holds only numbers and text, so that the garbage collector never has to walk a loaded scene.
    """

    key: NodeKey
    source: str | None
    parent: NodeKey | None
    position: Vector
    rotation: Vector
    """Euler degrees, applied z, x, y."""
    scale: Vector
    bounds: Box | None
    """Min x, y, z, then max x, y, z."""
    _quaternion: Quaternion
    _parent_transform: Transform | None
    _properties_json: str
    _scripts_json: str

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def properties(self) -> dict[str, Any]:
        """A copy of the keys that the scene format does not know."""
        return dict(json.loads(self._properties_json)) if self._properties_json else {}

    def transform(self, axes: Axes = "unity", *, local: bool = False) -> Transform:
        """Where the node stands in an engine's axes: in the world, or with `local` relative to its parent."""
        transform = Transform(self.position, self._quaternion, self.scale)
        if local and self._parent_transform is not None:
            transform = transforms.relative(self._parent_transform, transform)
        return transforms.in_axes(transform, axes)

    def make_scripts(self, factories: Mapping[str, Callable[..., _T]]) -> list[_T]:
        """Call `factories[Type](node, **settings)` for each of the node's scripts, on the caller's thread."""
        scripts = json.loads(self._scripts_json) if self._scripts_json else []
        for kind, _ in scripts:
            if kind not in factories:
                raise InvalidInputError(f'node "{self.name}": there is no factory for the script Type "{kind}"')
        return [factories[kind](self, **settings) for kind, settings in scripts]

    def __repr__(self) -> str:
        return f"<Node {self.name!r} of {self.key.channel!r} at {self.position}>"
