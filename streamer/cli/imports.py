"""`streamer import`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer import extras
from streamer.cli import options
from streamer.maps import earth
from streamer.tools import terminal
from streamer.tools.importers.gltf.writing import import_gltf
from streamer.tools.importers.height_files import RawLayout
from streamer.tools.importers.heightmap import import_heightmap
from streamer.tools.importers.pictures import Encoding
from streamer.tools.importers.scene import import_scene
from streamer.tools.importers.tiled.writing import import_tiled

app = typer.Typer(help="Bring a file into a world, which is created if there is none.", no_args_is_help=True)

_World = Annotated[Path, typer.Argument(help="The world's folder.")]
_Channel = Annotated[str, typer.Option(help="The channel's name.")]
_LISTED = 20


@app.command()
def heightmap(
    file: Annotated[Path, typer.Argument(help="A PNG, EXR, .hgt, .raw, .r16 or .r32, or a raster that GDAL reads.")],
    world: _World,
    channel: _Channel = "height",
    spacing: Annotated[float, typer.Option(help="Metres between samples.")] = 1,
    scale: Annotated[float | None, typer.Option(help="Multiply each value by this.")] = None,
    offset: Annotated[float | None, typer.Option(help="Then add this.")] = None,
    encoding: Annotated[Encoding | None, typer.Option(help="How a coloured picture holds its heights.")] = None,
    width: Annotated[int | None, typer.Option(help="Samples in a row of a raw file that is not square.")] = None,
    dtype: Annotated[str | None, typer.Option(help='Of a raw file, such as uint8, float32 or ">u2".')] = None,
    nodata: Annotated[float | None, typer.Option(help="Another value that marks a void.")] = None,
    at: Annotated[str | None, typer.Option(metavar="SX,SZ", help="The sample for its south-west corner.")] = None,
) -> None:
    """Import terrain, with its south-west corner at (0, 0) and +z north."""
    corner = None if at is None else options.pair(at, int, "--at", "1024,-512")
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
            at=corner,
            on_progress=report,
        )
    _warn_of(done.warnings)
    terminal.say(
        f"Imported {done.width}×{done.depth} {done.dtype} samples, from {done.lowest:g} to {done.highest:g}, "
        f'as "{channel}" in {world}.' + (f" Filled {done.voids} voids from their neighbours." if done.voids else "")
    )


@app.command()
def geo(
    files: Annotated[list[Path], typer.Argument(help="Georeferenced rasters, or zips or folders of them.")],
    world: _World,
    channel: _Channel = "height",
    spacing: Annotated[
        float | None, typer.Option(help="Metres between samples. Default: the world's, or else the files' own.")
    ] = None,
    crs: Annotated[
        str | None, typer.Option(help="A new world's projection. Default: a conformal one centred on the files.")
    ] = None,
    categories: Annotated[bool, typer.Option("--categories", help="Keep values exact, as for land cover.")] = False,
    workers: Annotated[int | None, typer.Option(help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")] = None,
) -> None:
    """Import real terrain, land cover or imagery as one mosaic in metres. Run it again to resume."""
    with extras.needed("geo", "Importing georeferenced rasters"):
        from streamer.tools.importers.geo.importing import import_geo
    with terminal.progress("Importing") as report:
        done = import_geo(
            files,
            world,
            channel=channel,
            spacing=spacing,
            crs=crs,
            is_categories=categories,
            worker_count=workers,
            scheduler=scheduler,
            on_progress=report,
        )
    _warn_of(done.warnings)
    terminal.say(
        f'Imported {_counted(done.files, "file")} as "{channel}" in {world}: '
        f"{done.channel.dtype} samples, {done.spacing:g} m apart."
        + (f" Filled {_counted(done.voids, 'void')} from the ground around." if done.voids else "")
        + (f" Resumed with {_counted(done.resumed_pieces, 'piece')} already done." if done.resumed_pieces else "")
    )
    terminal.say(f'The projection, "{earth.name_of(done.crs)}", stretches the far edge by {done.stretch:.2%}.')


@app.command()
def tiled(
    file: Annotated[Path, typer.Argument(help="A Tiled map, as TMX or JSON, or a .world file of them.")],
    world: _World,
    project: Annotated[
        Path | None, typer.Option(help="The .tiled-project that holds its classes. Default: the nearest above it.")
    ] = None,
) -> None:
    """Import a Tiled map, or a world of them: a channel for each layer, at one metre a tile."""
    with terminal.progress("Importing") as report:
        done = import_tiled(file, world, project=project, on_progress=report)
    _warn_of(done.warnings)
    terminal.say(
        f"Imported {_counted(done.tiles, 'tile')} in {_counted(done.tile_layers, 'layer')}, "
        f"{_counted(done.objects, 'object')} in {_counted(done.object_layers, 'layer')} "
        f"and {_counted(done.images, 'image')}{f' from {done.maps:,} maps' if done.maps > 1 else ''} into {world}."
        + (f" Classes came from {done.project}." if done.project else "")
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
    with terminal.progress("Importing") as report:
        done = import_scene(file, world, channel=channel, assets=assets, on_progress=report)
    _warn_of([f"{path} was not found; copy it into {world}, or give its root with --assets" for path in done.missing])
    terminal.say(
        f'Imported {_counted(done.nodes, "node")} and {_counted(done.copied, "other file")} as "{channel}" in {world}.'
    )


@app.command()
def gltf(
    file: Annotated[Path, typer.Argument(help="A .glb or .gltf scene, as Blender, Godot or Unity exports it.")],
    world: _World,
    channel: _Channel = "objects",
) -> None:
    """Import an editor's scene: a node for each object, and an asset for each distinct mesh."""
    with terminal.progress("Importing") as report:
        done = import_gltf(file, world, channel=channel, on_progress=report)
    _warn_of(done.warnings)
    terminal.say(
        f"Imported {_counted(done.nodes, 'node')}, {_counted(done.assets, 'asset')} and "
        f'{_counted(done.textures, "texture")} as "{channel}" in {world}. Wrote {_counted(done.written, "file")}.'
    )


def _warn_of(warnings: list[str]) -> None:
    for warning in warnings[:_LISTED]:
        terminal.warn(warning)
    if len(warnings) > _LISTED:
        terminal.warn(f"and {len(warnings) - _LISTED:,} more")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
