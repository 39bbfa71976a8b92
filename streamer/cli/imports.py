"""`streamer import`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import import_tiled, terminal
from streamer.importers.height_files import Encoding, RawLayout
from streamer.importers.heightmap import import_heightmap
from streamer.importers.scene import import_scene

app = typer.Typer(help="Bring a file into a world, which is created if there is none.", no_args_is_help=True)
app.command()(import_tiled.tiled)

_World = Annotated[Path, typer.Argument(help="The world's folder.")]
_Channel = Annotated[str, typer.Option(help="The channel's name.")]
_LISTED = 20


@app.command()
def heightmap(
    file: Annotated[Path, typer.Argument(help="A PNG, GeoTIFF, .hgt, .hgt.zip, .raw, .r16 or .r32.")],
    world: _World,
    channel: _Channel = "height",
    spacing: Annotated[float, typer.Option(help="Metres between samples.")] = 1,
    scale: Annotated[float | None, typer.Option(help="Multiply each value by this.")] = None,
    offset: Annotated[float | None, typer.Option(help="Then add this.")] = None,
    encoding: Annotated[Encoding | None, typer.Option(help="How a coloured PNG holds its heights.")] = None,
    width: Annotated[int | None, typer.Option(help="Samples in a row of a raw file that is not square.")] = None,
    dtype: Annotated[str | None, typer.Option(help='Of a raw file, such as uint8, float32 or ">u2".')] = None,
    nodata: Annotated[float | None, typer.Option(help="Another value that marks a void.")] = None,
) -> None:
    """Import terrain, with its south-west corner at (0, 0) and +z north."""
    with terminal.progress("Importing") as report:
        done = import_heightmap(
            file,
            world,
            channel=channel,
            spacing=spacing,
            scale=scale,
            offset=offset,
            encoding=encoding,
            raw=RawLayout(width, dtype),
            nodata=nodata,
            on_progress=report,
        )
    if done.warning:
        terminal.warn(done.warning)
    terminal.say(
        f"Imported {done.width}×{done.depth} {done.dtype} samples, from {done.lowest:g} to {done.highest:g}, "
        f'as "{channel}" in {world}.' + (f" Filled {done.voids} voids from their neighbours." if done.voids else "")
    )


@app.command()
def scene(
    file: Annotated[Path, typer.Argument(help="A scene file.")],
    world: _World,
    channel: _Channel = "objects",
    assets: Annotated[
        Path | None, typer.Option(help="The folder that Source paths count from. All of it is copied.")
    ] = None,
) -> None:
    """Import a scene, with the scenes and assets that it names."""
    done = import_scene(file, world, channel=channel, assets=assets)
    for path in done.missing[:_LISTED]:
        terminal.warn(f"{path} was not found; copy it into {world}, or give its root with --assets")
    if len(done.missing) > _LISTED:
        terminal.warn(f"{len(done.missing) - _LISTED} more assets were not found")
    terminal.say(f'Imported {done.nodes:,} nodes and {done.copied:,} other files as "{channel}" in {world}.')
