"""The windows that keep loaded what a tile map's camera sees.

A window's levels go by distance from its eye, and a flat picture wants one level all over. So the eye is put far above
the screen's middle, where all that is in view is about as far away, and its height then chooses the level.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Self

from streamer.engines.pygame.canvas import LEAST_ZOOM_FOR_TILES
from streamer.errors import InvalidInputError
from streamer.formats.tile_map import Layer
from streamer.model import areas
from streamer.model.areas import Circle, Rect
from streamer.model.channels import find
from streamer.model.events import LoadFailed
from streamer.runtime.window import Window
from streamer.runtime.world import World

LEAST_ZOOM_FOR_OBJECTS = 1 / 16
_LEAST_ZOOM_FOR_PLAIN = 1 / 2
"""Further out, new ground is first covered coarsely, and stays so if memory is short."""
_DETAIL_CHUNKS = 64
"""More than any screen shows from its middle to its corner."""
_MARGIN = 1 / 32
"""Of the screen, at each side, when zoomed out."""


class View:
    """From `TileMap.follow`. It has windows for each way that layers scroll. The game's thread calls it."""

    def __init__(
        self, world: World, layers: Sequence[Layer], area_of: Callable[[str], Rect], zoom_of: Callable[[], float]
    ) -> None:
        self._world, self._area_of, self._zoom_of = world, area_of, zoom_of
        alike = defaultdict(list)
        for layer in layers:
            channel = find(world.channels, layer.name)
            scrolling = layer.parallax, layer.parallax != (1, 1) and layer.parallax_origin
            alike[channel.chunk_blocks if layer.kind == "tiles" else 0, scrolling].append(layer.name)
        self._groups = {tuple(names): blocks * world.block_size for (blocks, _), names in alike.items()}
        """The layers that share a window, and their chunks' side in metres, or 0 for objects."""
        self._windows: dict[tuple[str, ...], Window] = {}
        self._is_closed = False
        self.update()

    def update(self) -> None:
        """Call it each frame, after the camera has moved and before `world.poll`."""
        if self._is_closed:
            raise InvalidInputError("this view is closed")
        for names, chunk_m in self._groups.items():
            area, zoom = self._area_of(names[0]), self._zoom_of()
            if not chunk_m and zoom < LEAST_ZOOM_FOR_OBJECTS:
                if names in self._windows:
                    self._windows.pop(names).close()
                continue
            if names not in self._windows:
                # Small, since it is plain and on the ground until it is aimed.
                self._windows[names] = self._world.add_window(Circle(*areas.centre_of(area), 0), channels=names)
            if chunk_m and zoom < _LEAST_ZOOM_FOR_PLAIN:
                _look_from_above(self._windows[names], area, zoom, _DETAIL_CHUNKS * chunk_m)
            else:
                self._windows[names].area = area
                self._windows[names].detail = None

    @property
    def covered(self) -> bool:
        """Whether all tiles in view are there at some level."""
        return all(window.covered for names, window in self._windows.items() if self._groups[names])

    @property
    def ready(self) -> bool:
        """As a window's, and so are `progress` and `failures`."""
        return all(window.ready for window in self._windows.values())

    @property
    def progress(self) -> float:
        return min((window.progress for window in self._windows.values()), default=1.0)

    @property
    def failures(self) -> Sequence[LoadFailed]:
        return [failure for window in self._windows.values() for failure in window.failures]

    def close(self) -> None:
        """Let go. The unloads arrive in later polls. Closing twice is harmless."""
        self._is_closed = True
        for window in self._windows.values():
            window.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _look_from_above(window: Window, area: Rect, zoom: float, detail: float) -> None:
    level = max(0, math.ceil(math.log2(LEAST_ZOOM_FOR_TILES / zoom)))
    # A level is wanted from `detail` × 2^(level - 1) to twice that.
    height = 0.6 * detail * 2.0**level if level else 0.0
    dx, dz = _MARGIN * (area.x1 - area.x0), _MARGIN * (area.z1 - area.z0)
    area = Rect(area.x0 - dx, area.z0 - dz, area.x1 + dx, area.z1 + dz)
    # The planner may see each step, and none must ask for a wide area from low down.
    if isinstance(before := window.area, Rect) and before.x1 - before.x0 > area.x1 - area.x0:
        window.area = area
    window.detail = detail
    window.move_to(*areas.centre_of(area), height)
    window.area = area
