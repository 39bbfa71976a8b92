"""Maps written into a world, in place of those that were imported before."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.formats import json_text, scene_file, tile_map
from streamer.model.channels import Raster, Scene
from streamer.tools.importers.destination import Destination, importing
from streamer.tools.importers.names import portable, short_hash
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.conversion import convert, count_of
from streamer.tools.importers.tiled.maps import Tiles, read_source
from streamer.tools.importers.tiled.naming import Earlier, Given, Names
from streamer.tools.importers.tiled.objects import Thing

_T = TypeVar("_T")

_CHUNK_PIXELS = 512
_RETIRED_PATH = f"{tile_map.FOLDER}/objects/retired.json"


class Imported(Struct, frozen=True):
    tile_layers: int
    tiles: int
    object_layers: int
    objects: int
    images: int
    warnings: list[str]
    maps: int
    project: Path | None


class _Node(Struct, rename={"name": "Name", "position": "Position"}):
    name: str
    position: tuple[float, float, float] = (0, 0, 0)
    tiled: tile_map.Object = tile_map.Object()


class _Scene(Struct, rename="pascal"):
    asset_list: list[_Node]


def import_tiled(
    file: Path, world: Path, *, project: Path | None = None, on_progress: Callable[[float], None] = lambda share: None
) -> Imported:
    warnings: dict[str, None] = {}

    def warn(message: str) -> None:
        warnings[message] = None

    source = read_source(file, project, warn, lambda share: on_progress(share / 2))
    with importing(world) as destination:
        data = destination.read_file(tile_map.PATH)
        earlier = tile_map.decode(data, str(world / tile_map.PATH)) if data else None
        with documents.blaming(file):
            converted = convert(source, earlier, warn)
            index, rasters, scenes = converted.index, converted.rasters, converted.scenes
            files = source.images | {tile_map.PATH: tile_map.encode(index)}
        given = _names_given(destination, world, earlier.source if earlier else source.name, source.name)
        names = Names(given, scenes, {each.listed.name for each in source.maps}, warn)
        if earlier:
            _retire_layers(destination, earlier, index, warn)
        for done, (name, pieces) in enumerate(rasters.items(), 1):
            _empty_raster(destination, name, max(index.tile_size))
            if covered := _write_tiles(destination, name, pieces, may_overlap=source.is_world):
                warn(f'maps overlap, and later ones replace {covered:,} of the tiles in "{name}"')
            on_progress((1 + done / (len(rasters) + 1)) / 2)
        for name, things in scenes.items():
            called = names.give(name, [thing.facts for thing in things], is_world=source.is_world)
            _write_nodes(destination, name, list(map(Thing.node, things, called)))
        if (retired := names.retired()) or given.retired:
            files[_RETIRED_PATH] = f"{_lines(msgspec.to_builtins(retired))}\n".encode()
        destination.write_files(files)
    return Imported(
        tile_layers=len(rasters),
        tiles=sum(map(count_of, rasters.values())),
        object_layers=len(scenes),
        objects=sum(map(len, scenes.values())),
        images=len(source.images),
        warnings=list(warnings),
        maps=len(source.maps),
        project=source.project,
    )


def _names_given(destination: Destination, world: Path, last_source: str, source: str) -> Earlier:
    def read(path: str, kind: type[_T]) -> _T | None:
        try:
            data = destination.read_file(path)
            return None if data is None else msgspec.convert(json_text.parse(data, "its text"), kind)
        except (InvalidInputError, msgspec.ValidationError) as error:
            raise CorruptDataError(
                f"{world / path}: {error}; restore it, or delete it to forget which names saves know its objects by"
            ) from None

    live = {}
    for name, channel in destination.editor.channels.items():
        if isinstance(channel, Scene) and channel.path == _scene_path(name) and (scene := read(channel.path, _Scene)):
            for node in scene.asset_list:
                facts, (x, _, z) = node.tiled, node.position
                live[Given(name, facts.map or last_source, facts.id, node.name, facts.name)] = x, z
    return Earlier(live, read(_RETIRED_PATH, list[Given]) or [], last_source == source)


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


def _empty_raster(destination: Destination, name: str, tile_pixels: int) -> None:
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


def _write_tiles(destination: Destination, name: str, pieces: Tiles, *, may_overlap: bool) -> int:
    """Returns how many tiles took the place of others. An empty cell takes none's."""
    editor, covered = destination.editor, 0
    for sx, sz, gids in pieces:
        if gids.size:
            if may_overlap:
                below = editor.read_samples(name, sx, sz, gids.shape[1], gids.shape[0])
                covered += int(np.count_nonzero((below != 0) & (gids != 0) & (below != gids)))
                gids = np.where(gids, gids, below)
            editor.write_samples(name, sx, sz, gids)
    return covered


def _write_nodes(destination: Destination, name: str, nodes: list[dict[str, Any]]) -> None:
    path = _scene_path(name)
    if (channel := destination.existing(name)) is None:
        destination.editor.add_channel(Scene(name, path))
    elif not (isinstance(channel, Scene) and channel.path == path):
        raise _in_the_way(name)
    data = f'{{"AssetList": {_lines(nodes)}}}\n'.encode()
    scene_file.parse(data, f'layer "{name}"')  # What a game could not load should fail now.
    destination.write_file(path, data)


def _lines(items: list[Any]) -> str:
    """As JSON that git can compare."""
    return "[\n" + ",\n".join(map(json.dumps, items)) + "\n]"


def _scene_path(name: str) -> str:
    """The hash parts names that differ only in case or punctuation."""
    return f"{tile_map.FOLDER}/objects/{portable(name)}-{short_hash(name)}.json"


def _in_the_way(name: str) -> InvalidInputError:
    return InvalidInputError(f'this world already has a channel "{name}" of another kind; rename the layer in Tiled')
