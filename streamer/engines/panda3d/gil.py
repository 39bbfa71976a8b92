"""Sharing the GIL with the game. Few of Panda3D's calls let go of it, and the game waits for each one that does not."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from panda3d import core

from streamer.model.grid import Array

_T = TypeVar("_T")

_TURN_S = 0.0003  # Left to itself, Python would give each thread turns of 5 ms.


def in_turns(items: Iterable[_T]) -> Iterator[_T]:
    """For a long loop of short calls."""
    due = time.perf_counter() + _TURN_S
    for item in items:
        yield item
        if time.perf_counter() > due:
            time.sleep(0)
            due = time.perf_counter() + _TURN_S


def copy_into(buffer: object, rows: Array) -> None:
    """numpy lets go of the GIL while it copies."""
    np.copyto(np.frombuffer(memoryview(buffer).cast("B"), np.uint8), rows.reshape(-1).view(np.uint8))  # type: ignore[arg-type]


def fill(texture: core.Texture, pixels: Array) -> None:
    """`set_ram_image` would hold the GIL while it allocates and clears the image: for 4096², several frames."""
    # Loading a part of an image allocates the whole without the GIL, if the texture has any level at all.
    last_level = texture.get_expected_num_mipmap_levels() - 1
    texture.set_ram_mipmap_image(last_level, core.PTA_uchar.empty_array(texture.get_num_components()))
    texture.load_sub_image(core.PNMImage(1, 1, texture.get_num_components()), 0, 0)
    texture.clear_ram_mipmap_images()
    copy_into(texture.modify_ram_image(), pixels)


def find_bounds(path: core.NodePath) -> None:
    """`get_bounds` would hold the GIL while it poses and walks every vertex. A search for collisions does not."""
    probe = core.CollisionNode("probe")
    probe.add_solid(core.CollisionSphere(0, 0, 0, 1))
    probe.set_from_collide_mask(core.BitMask32.all_off())
    traverser = core.CollisionTraverser()
    traverser.add_collider(attached := path.attach_new_node(probe), core.CollisionHandlerQueue())
    traverser.traverse(path)
    attached.detach_node()
