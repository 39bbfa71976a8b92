"""What lies under a point of the screen."""

import math
from typing import Any

from msgspec import Struct
from panda3d import core

from streamer.engines.panda3d.stage import KEY_TAG, Stage
from streamer.errors import InvalidInputError
from streamer.model import checks
from streamer.model.keys import NodeKey
from streamer.model.transforms import Vector
from streamer.runtime.world import AsyncWorld, World


class Hit(Struct, frozen=True):
    position: Vector
    """The world's (x, y, z). `stage.from_world` gives the point in the scene."""
    distance: float
    """In metres from the camera's near plane."""
    key: NodeKey | None
    """The node that was hit, or None for the ground."""


def pick(
    stage: Stage,
    world: World | AsyncWorld,
    camera: core.NodePath,
    point: Any = (0, 0),
    *,
    channel: str | None = "height",
    max_distance: float | None = None,
) -> Hit | None:
    """The nearest node or ground at `point`, which runs from -1 to 1 as the mouse does. On the game's thread.

    `camera` has the lens, as `base.cam` does. By default it reaches as far as that draws.
    """
    start, direction, length = _ray(stage.parent, camera, point)
    if max_distance is not None:
        length = checks.number(max_distance, "max_distance", 0, math.inf)
    origin, ground = stage.to_world(start), None
    if (
        channel is not None
        and (met := world.raycast(channel, origin, (direction.x, direction.z, direction.y), length)) is not None
    ):
        length = math.dist(met, origin)
        ground = Hit(met, length, None)

    probe, found, traverser = core.CollisionNode("pick"), core.CollisionHandlerQueue(), core.CollisionTraverser()
    probe.add_solid(core.CollisionRay(start, direction))
    probe.set_from_collide_mask(stage._pick_mask())
    probe.set_into_collide_mask(core.BitMask32.all_off())
    traverser.add_collider(attached := stage.parent.attach_new_node(probe), found)
    traverser.traverse(stage.parent)
    found.sort_entries()
    try:
        for entry in found.entries:
            path, place = entry.get_into_node_path(), entry.get_surface_point(stage.parent)
            if (distance := (place - start).length()) > length:
                break
            if not path.is_hidden() and (key := path.get_net_python_tag(KEY_TAG)) is not None:
                return Hit(stage.to_world(place), distance, key)
    finally:
        attached.detach_node()
    return ground


def _ray(parent: core.NodePath, camera: core.NodePath, point: Any) -> tuple[core.LPoint3, core.LVector3, float]:
    if not (isinstance(camera, core.NodePath) and camera and isinstance(camera.node(), core.LensNode)):
        raise InvalidInputError(f"picking needs the path of a camera with a lens, such as base.cam, not {camera!r}")
    try:
        across, up = point
    except (TypeError, ValueError):
        raise InvalidInputError(f"a point on the screen is two numbers, not {point!r}") from None
    lens, near, halfway = camera.node().get_lens(), core.LPoint3(), core.LPoint3()
    on_screen = checks.number(across, "the point's x"), checks.number(up, "the point's y")
    # The far plane is lost to rounding when it is 100,000 times as far as the near one.
    lens.extrude_depth((*on_screen, -1), near)
    lens.extrude_depth((*on_screen, 0), halfway)
    ahead, direction = core.LVector3.forward(lens.get_coordinate_system()), (halfway - near).normalized()
    length = (lens.get_far() - lens.get_near()) / direction.dot(ahead)
    return parent.get_relative_point(camera, near), parent.get_relative_vector(camera, direction).normalized(), length
