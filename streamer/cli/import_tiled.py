"""`streamer import tiled`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import terminal
from streamer.importers.tiled.conversion import import_tiled

_LISTED = 20


def tiled(
    file: Annotated[Path, typer.Argument(help="A Tiled map, as TMX or JSON.")],
    world: Annotated[Path, typer.Argument(help="The world's folder.")],
) -> None:
    """Import a Tiled map with its tilesets: a channel for each layer, at one metre a tile."""
    with terminal.progress("Importing") as report:
        done = import_tiled(file, world, on_progress=report)
    for warning in done.warnings[:_LISTED]:
        terminal.warn(warning)
    if len(done.warnings) > _LISTED:
        terminal.warn(f"and {len(done.warnings) - _LISTED} more")
    terminal.say(
        f"Imported {_counted(done.tiles, 'tile')} in {_counted(done.tile_layers, 'layer')}, "
        f"{_counted(done.objects, 'object')} in {_counted(done.object_layers, 'layer')} "
        f"and {_counted(done.images, 'image')} into {world}."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
