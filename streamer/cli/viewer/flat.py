"""The viewer for tile maps. This half needs no pygame, so that the command can ask which viewer a world is for."""

import os
from contextlib import ExitStack
from pathlib import Path

from streamer.cli import terminal
from streamer.importers.tiled.conversion import INDEX_PATH
from streamer.runtime import opening
from streamer.vfs import mounts
from streamer.vfs.files import Files


def is_tile_map(settings: opening.Settings) -> bool:
    order = settings.order()
    with ExitStack() as cleanup:
        files = Files(mounts.mounted(settings.source, cleanup, order.key, order.web()))
        return files.find(INDEX_PATH) is not None


def show(settings: opening.Settings, screenshot: Path | None) -> None:
    """Until the window is closed. With `screenshot`, saves the starting view instead, and needs no display."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from streamer.engines.pygame import viewer

    viewer.show(settings, screenshot, on_failure=lambda error: terminal.warn(str(error)))
