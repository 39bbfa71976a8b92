"""`streamer view`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from streamer import extras
from streamer.cli import options
from streamer.engines import tile_maps
from streamer.errors import InvalidInputError, NotFoundError
from streamer.files.storage import disk
from streamer.runtime import opening
from streamer.tools import terminal


def view(
    source: options.Source,
    screenshot: Annotated[
        Path | None, typer.Option(help="Save the first view as this PNG file, with no window.")
    ] = None,
    scene: Annotated[str | None, typer.Option(help="A scene inside SOURCE to stream as well.")] = None,
    lonlat: options.LonLat = None,
    key_file: options.KeyFile = None,
) -> None:
    """Fly through a world with the keyboard and mouse."""
    if screenshot and screenshot.suffix.lower() != ".png":
        raise InvalidInputError(f"{screenshot}: the name for --screenshot must end in .png")
    if screenshot and not disk.is_folder(screenshot.parent):
        raise NotFoundError(f"{screenshot.parent}: there is no such folder for --screenshot")
    settings = opening.Settings(source, scene, encryption_key=options.key_in(key_file))
    with tile_maps.opened(settings) as files:
        index = tile_maps.index_in(files)
    start = options.ground_at(lonlat, source, settings.encryption_key)
    if index is None or start:
        with extras.needed("panda3d", "Viewing a 3-D world"):
            from streamer.tools.viewer import solid
        solid.show(settings, screenshot, start)
    else:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with extras.needed("pygame", "Viewing a tile map"):
            from streamer.tools.viewer import flat
        flat.show(settings, index, screenshot)
    if screenshot:
        terminal.say(f"The picture is {screenshot}")
