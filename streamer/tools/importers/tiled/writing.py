"""A converted map written into a world, in place of the one that was imported before."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.formats import scene_file, tile_map
from streamer.model.channels import Raster, Scene
from streamer.tools.importers.destination import Destination, importing
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.artwork import portable
from streamer.tools.importers.tiled.conversion import Nodes, Tiles, convert, count_of

_CHUNK_PIXELS = 512


class Imported(Struct, frozen=True):
    tile_layers: int
    tiles: int
    object_layers: int
    objects: int
    images: int
    warnings: list[str]


def import_tiled(file: Path, world: Path, *, on_progress: Callable[[float], None] = lambda share: None) -> Imported:
    warnings: list[str] = []
    converted = convert(file, warnings.append)
    index, rasters, scenes = converted.index, converted.rasters, converted.scenes
    with documents.blaming(file):
        files = converted.images | {tile_map.PATH: tile_map.encode(index)}
    with importing(world) as destination:
        if data := destination.read_file(tile_map.PATH):
            _retire_layers(destination, tile_map.decode(data, str(world / tile_map.PATH)), index, warnings.append)
        for done, (name, pieces) in enumerate(rasters.items(), 1):
            _write_tiles(destination, name, pieces, max(index.tile_size))
            on_progress(done / (len(rasters) + 1))
        for name, nodes in scenes.items():
            _write_nodes(destination, name, nodes)
        for path, data in files.items():
            destination.write_file(path, data)
    return Imported(
        tile_layers=len(rasters),
        tiles=sum(map(count_of, rasters.values())),
        object_layers=len(scenes),
        objects=sum(map(len, scenes.values())),
        images=len(converted.images),
        warnings=list(dict.fromkeys(warnings)),
    )


def _retire_layers(
    destination: Destination, earlier: tile_map.Index, index: tile_map.Index, warn: Callable[[str], None]
) -> None:
    """Deals with the channels of the last import that this map does not have."""
    kept = {layer.name for layer in index.layers if layer.kind != "image"}
    for name in (layer.name for layer in earlier.layers if layer.kind != "image" and layer.name not in kept):
        if (channel := destination.existing(name)) is None:
            continue
        if earlier.source != index.source:
            warn(f'the channel "{name}" is from "{earlier.source}"; it stays, but only the latest map is drawn')
            continue
        warn(f'the map no longer has a layer "{name}"; its channel is now empty')
        if isinstance(channel, Raster):
            destination.clear(channel)
        elif isinstance(channel, Scene) and channel.path == _scene_path(name):
            _write_nodes(destination, name, [])


def _write_tiles(destination: Destination, name: str, pieces: Tiles, tile_pixels: int) -> None:
    editor = destination.editor
    samples = round(editor.block_size)
    if samples != editor.block_size:
        raise InvalidInputError(f"this world's blocks of {editor.block_size:g} m do not hold whole tiles of one metre")
    match destination.existing(name):
        case None:
            # A chunk is baked and drawn as one picture, so larger tiles call for fewer of them.
            blocks = max(1, min(max(_CHUNK_PIXELS // tile_pixels, 8), 32) // samples)
            editor.add_channel(Raster(name, "<u4", samples=samples, chunk_blocks=1 << blocks.bit_length() - 1))
        case Raster(bands=1, fill=0) as channel if channel.dtype == "<u4" and channel.samples == samples:
            destination.clear(channel)
        case _:
            raise _in_the_way(name)
    for sx, sz, gids in pieces:
        if gids.size:
            editor.write_samples(name, sx, sz, gids)


def _write_nodes(destination: Destination, name: str, nodes: Nodes) -> None:
    path = _scene_path(name)
    if (channel := destination.existing(name)) is None:
        destination.editor.add_channel(Scene(name, path))
    elif not (isinstance(channel, Scene) and channel.path == path):
        raise _in_the_way(name)
    data = ('{"AssetList": [\n' + ",\n".join(map(json.dumps, nodes)) + "\n]}\n").encode()
    scene_file.parse(data, f'layer "{name}"')  # What a game could not load should fail now.
    destination.write_file(path, data)


def _scene_path(name: str) -> str:
    """The hash parts names that differ only in case or punctuation."""
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{tile_map.FOLDER}/objects/{portable(name)}-{digest}.json"


def _in_the_way(name: str) -> InvalidInputError:
    return InvalidInputError(f'this world already has a channel "{name}" of another kind; rename the layer in Tiled')
