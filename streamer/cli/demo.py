"""`streamer demo`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import fly
from streamer.errors import InvalidInputError
from streamer.files.storage import disk
from streamer.formats import manifest
from streamer.tools import island, terminal
from streamer.tools.island.settlements import MAIN_SCENE


def demo(folder: Annotated[Path, typer.Argument(help="Where to leave the world.")] = Path("demo-world")) -> None:
    """Generate an island among mountains, fly over it, and leave the world and a picture of the flight in FOLDER."""
    if not disk.exists(folder / manifest.PATH):
        with terminal.progress("Generating") as report:
            island.generate(folder, report)
    elif not disk.exists(folder / MAIN_SCENE):
        raise InvalidInputError(f"{folder} already holds another world; name a new folder")
    terminal.say(f"Flying over the island in {folder}")
    fly.fly(str(folder), radius=12_000, detail=512, height=60, speed=200, seconds=4, plot_file=folder / "flight.png")
    terminal.say(f"The picture is {folder / 'flight.png'}")
