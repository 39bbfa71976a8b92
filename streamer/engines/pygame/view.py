"""The windows that keep loaded what a tile map's camera sees."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Self

from streamer.formats.tile_map import Layer
from streamer.model.areas import Rect
from streamer.model.events import LoadFailed
from streamer.runtime.window import Window
from streamer.runtime.world import World


class View:
    """From `TileMap.follow`. It has a window for each way that layers scroll. The game's thread calls it."""

    def __init__(
        self, world: World, layers: Sequence[Layer], area_of: Callable[[str], Rect], zoom_of: Callable[[], float]
    ) -> None:
        self._area_of, self._zoom_of = area_of, zoom_of
        alike = defaultdict(list)
        for layer in layers:
            alike[layer.parallax, layer.parallax != (1, 1) and layer.parallax_origin].append(layer.name)
        self._windows: dict[str, Window] = {
            names[0]: world.add_window(area_of(names[0]), channels=names) for names in alike.values()
        }

    def update(self) -> None:
        """Call it each frame, after the camera has moved and before `world.poll`."""
        for name, window in self._windows.items():
            window.area = self._area_of(name)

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
        for window in self._windows.values():
            window.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
