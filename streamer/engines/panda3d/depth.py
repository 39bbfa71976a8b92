"""A depth range that holds both the grass and the horizon."""

import math

from panda3d import core

from streamer.errors import InvalidInputError

_FAR_LENS, _NEAR_LENS = 1, 2
# A vertex some kilometres off is rounded by about this much, which moves the far plane by that share of the near.
_ROUNDING_M, _MOST_OVERLAP = 0.0015, 0.1


def split_depth(camera: core.NodePath) -> None:
    """Make a camera such as `base.cam` draw the far part of its range and then the near, each with a whole buffer.

    From 0.1 m to 100 km, one 24-bit buffer cannot tell apart things that lie 1.5 km apart at 50 km. Two can to 1.5 m.
    They meet at the geometric mean of the lens's near and far. The lens stays as it is, and changes to it are followed.
    """
    node = camera.node() if isinstance(camera, core.NodePath) and camera else None
    if not isinstance(node, core.Camera) or not node.get_num_display_regions():
        raise InvalidInputError(f"split_depth needs a camera that draws to a window, such as base.cam, not {camera!r}")
    if node.get_lens(_NEAR_LENS) is not None:
        return
    follower = _Follower()
    follower.follow(node)
    for far in list(node.display_regions):
        near = far.window.make_display_region(far.dimensions)
        near.sort, near.camera = far.sort + 1, camera
        near.set_clear_depth_active(True)
        far.lens_index, near.lens_index = _FAR_LENS, _NEAR_LENS
        far.set_cull_callback(core.PythonCallbackObject(follower.cull))


class _Follower:
    def __init__(self) -> None:
        self._seen: tuple[core.Lens, int] | None = None  # Held, so that no new lens can take its address.

    def cull(self, data: core.DisplayRegionCullCallbackData) -> None:
        scene = data.get_scene_setup()
        self.follow(scene.get_camera_node())
        scene.set_lens(scene.get_camera_node().get_lens(_FAR_LENS))
        data.upcall()

    def follow(self, camera: core.Camera) -> None:
        lens = camera.get_lens()
        if self._seen and (self._seen[0].this, self._seen[1]) == (lens.this, lens.get_last_change().seq):
            return
        self._seen = lens, lens.get_last_change().seq
        if not 0 < lens.near < lens.far < math.inf:
            raise InvalidInputError(f"split_depth needs a finite range above 0, not {lens.near:g} to {lens.far:g}")
        middle = math.sqrt(lens.near * lens.far)
        overlap = 1 + min(_ROUNDING_M / lens.near, _MOST_OVERLAP)  # Or a line of sky would show between them.
        for index, ends in ((_FAR_LENS, (middle, lens.far)), (_NEAR_LENS, (lens.near, middle * overlap))):
            (part := lens.make_copy()).set_near_far(*ends)
            camera.set_lens(index, part)
