"""A Tiled map written into a world: a channel for each layer, the images, and the index that says how to draw them."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from streamer.errors import InvalidInputError
from streamer.formats import scene_file
from streamer.importers.destination import Destination, importing
from streamer.importers.tiled import cells, documents
from streamer.importers.tiled.artwork import FOLDER, Artwork, portable
from streamer.importers.tiled.objects import Objects, told_apart
from streamer.importers.tiled.projection import Pair, projection_of
from streamer.importers.tiled.schema import Layer, Map, Piece, rgba
from streamer.maps.editor import Editor
from streamer.maps.outcomes import checked
from streamer.model.channels import Raster, Scene
from streamer.model.grid import FIELD_BLOCKS, Array

INDEX_PATH = f"{FOLDER}/index.json"
_VERSION = 1
_CHUNK_PIXELS = 512
_SURVEYED_SIDE = 256


class Imported(Struct, frozen=True):
    tile_layers: int
    tiles: int
    object_layers: int
    objects: int
    images: int
    warnings: list[str]


class _Placed(Struct, frozen=True):
    """A layer with all that its groups add to it."""

    layer: Layer
    name: str = ""
    visible: bool = True
    offset: Pair = (0, 0)
    tint: tuple[float, ...] = (1, 1, 1, 1)
    parallax: Pair = (1, 1)
    properties: dict[str, Any] = {}


class _EarlierLayer(Struct):
    name: str


class _Earlier(Struct):
    version: int
    source: str
    layers: list[_EarlierLayer]


def import_tiled(file: Path, world: Path, *, on_progress: Callable[[float], None] = lambda share: None) -> Imported:
    warnings: list[str] = []
    document = documents.read(file, "map")
    with documents.blaming(file):
        tiled = documents.checked(document, Map)
        artwork = Artwork(tiled, file, warnings.append)
        layers = _named(list(_flattened(tiled.layers, None)), warnings.append)
        rasters = _read_tiles(layers, tiled.infinite)
        scenes = _read_objects(layers, Objects(tiled, file, artwork, warnings.append))
        index = msgspec.json.encode(_index(tiled, file, layers, artwork) | _whereabouts(rasters, scenes))
    with importing(world) as destination:
        _retire_layers(destination, world, file, rasters.keys() | scenes.keys(), warnings.append)
        for done, (name, pieces) in enumerate(rasters.items()):
            on_progress(done / (len(rasters) + 1))
            _write_tiles(destination, name, pieces, max(tiled.tilewidth, tiled.tileheight))
        on_progress(len(rasters) / (len(rasters) + 1))
        for name, nodes in scenes.items():
            _write_nodes(destination, name, nodes)
        for path, data in artwork.files.items():
            destination.write_file(path, data)
        destination.write_file(INDEX_PATH, msgspec.json.format(index, indent=1))
    tiles = sum(int(np.count_nonzero(gids)) for pieces in rasters.values() for _, _, gids in pieces)
    objects = sum(map(len, scenes.values()))
    return Imported(len(rasters), tiles, len(scenes), objects, len(artwork.files), list(dict.fromkeys(warnings)))


_Tiles = list[tuple[int, int, Array]]
_Nodes = list[dict[str, Any]]


def _flattened(layers: list[Layer], group: _Placed | None) -> Iterator[_Placed]:
    """From the bottom up."""
    for layer in layers:
        outer = group or _Placed(layer)
        name = (f"{group.name}/" if group else "") + (layer.name or "unnamed")
        red, green, blue, alpha = (each / 255 for each in rgba(layer.tintcolor or "ffffff"))
        with documents.blaming(f'layer "{name}"'):
            if (layer.type == "group" and layer.layers is None) or (
                layer.type == "objectgroup" and layer.objects is None
            ):
                raise ValueError("it has no list of what it holds")
            placed = _Placed(
                layer,
                name,
                outer.visible and layer.visible,
                (outer.offset[0] + layer.offsetx, outer.offset[1] + layer.offsety),
                tuple(a * b for a, b in zip(outer.tint, (red, green, blue, alpha * layer.opacity), strict=True)),
                (outer.parallax[0] * layer.parallaxx, outer.parallax[1] * layer.parallaxy),
                outer.properties | documents.values_of(layer.properties),
            )
        yield from _flattened(layer.layers or [], placed) if layer.type == "group" else [placed]


def _named(layers: list[_Placed], warn: Callable[[str], None]) -> dict[str, _Placed]:
    # Image layers are no channels, so they must not take a name from a layer that is.
    order = sorted(range(len(layers)), key=lambda number: layers[number].layer.type == "imagelayer")
    names = dict(zip(order, told_apart([layers[number].name for number in order]), strict=True))
    for number, placed in enumerate(layers):
        if names[number] != placed.name:
            warn(f'more than one layer is called "{placed.name}"; one is now "{names[number]}"')
    return {names[number]: placed for number, placed in enumerate(layers)}


def _read_tiles(layers: dict[str, _Placed], is_infinite: bool) -> dict[str, _Tiles]:
    pieces: dict[str, list[Piece]] = {}
    for name, placed in layers.items():
        if placed.layer.type == "tilelayer":
            with documents.blaming(f'layer "{name}"'):
                pieces[name] = cells.pieces_of(placed.layer, is_infinite)
    cells.check_size(piece for listed in pieces.values() for piece in listed)
    rasters = {}
    for name, listed in pieces.items():
        with documents.blaming(f'layer "{name}"'):
            rasters[name] = [(piece.x, piece.y, cells.decode(layers[name].layer, piece)) for piece in listed]
    return rasters


def _read_objects(layers: dict[str, _Placed], objects: Objects) -> dict[str, _Nodes]:
    scenes = {}
    for name, placed in layers.items():
        if placed.layer.type == "objectgroup":
            with documents.blaming(f'layer "{name}"'):
                scenes[name] = objects.nodes(placed.layer.objects or [], placed.offset)
    return scenes


def _index(tiled: Map, file: Path, layers: dict[str, _Placed], artwork: Artwork) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "source": _label(file),
        "orientation": tiled.orientation,
        "render_order": tiled.renderorder,
        "tile_size": (tiled.tilewidth, tiled.tileheight),
        "projection": projection_of(tiled),
        "background": rgba(tiled.backgroundcolor) if tiled.backgroundcolor else None,
        "properties": documents.values_of(tiled.properties),
        "tilesets": artwork.tilesets(),
        "layers": [
            {
                "name": name,
                "kind": {"tilelayer": "tiles", "objectgroup": "objects", "imagelayer": "image"}[placed.layer.type],
                "visible": placed.visible,
                "offset": placed.offset,
                "tint": [round(255 * each) for each in placed.tint],
                "parallax": placed.parallax,
                "properties": placed.properties,
                "draw_order": placed.layer.draworder,
                "image": artwork.image(file, placed.layer.image, placed.layer.transparentcolor),
                "repeat": (placed.layer.repeatx, placed.layer.repeaty),
            }
            for name, placed in layers.items()
        ],
    }


def _whereabouts(rasters: dict[str, _Tiles], scenes: dict[str, _Nodes]) -> dict[str, Any]:
    """Roughly where the map has something to show. Its stored extent will not do: that is often mostly empty."""
    found = [np.array([node["Position"][::2] for nodes in scenes.values() for node in nodes], float).reshape(-1, 2)]
    for pieces in rasters.values():
        step = 1 + math.isqrt(sum(int(np.count_nonzero(gids)) for _, _, gids in pieces)) // _SURVEYED_SIDE
        found += [np.argwhere(gids[::step, ::step])[:, ::-1] * step + (sx + 0.5, sz + 0.5) for sx, sz, gids in pieces]
    places = np.concatenate(found)
    if not len(places):
        return {"bounds": (0, 0, 1, 1), "heart": (0.5, 0.5)}
    heart = places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()]
    return {
        "bounds": [*(places.min(axis=0) - 0.5).tolist(), *(places.max(axis=0) + 0.5).tolist()],
        "heart": heart.tolist(),
    }


def _retire_layers(
    destination: Destination, world: Path, file: Path, kept: set[str], warn: Callable[[str], None]
) -> None:
    """Deals with the layers of the last import that this map does not have."""
    if not (location := world / INDEX_PATH).is_file():
        return
    try:
        earlier = msgspec.json.decode(location.read_bytes(), type=_Earlier)
    except msgspec.MsgspecError as error:
        raise InvalidInputError(f"{location} is not the index of a tile map ({error}); move it away") from None
    for name in (layer.name for layer in earlier.layers if layer.name not in kept):
        if (channel := destination.existing(name)) is None:
            continue
        if earlier.source != _label(file):
            warn(f'the channel "{name}" is from "{earlier.source}"; it stays, but only the latest map is drawn')
            continue
        warn(f'the map no longer has a layer "{name}"; its channel is now empty')
        if isinstance(channel, Raster):
            _clear(destination.editor, channel)
        elif isinstance(channel, Scene) and channel.path == _scene_path(name):
            _write_nodes(destination, name, [])


def _write_tiles(destination: Destination, name: str, pieces: _Tiles, tile_pixels: int) -> None:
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
            _clear(editor, channel)
        case _:
            raise _in_the_way(name)
    for sx, sz, gids in pieces:
        if gids.size:
            editor.write_samples(name, sx, sz, gids)


def _clear(editor: Editor, channel: Raster) -> None:
    """Goes by what is stored, since the extent of an infinite map may be vast and nearly empty."""
    for (fx, fz), contents in checked(editor._store.contents(channel, None)).items():
        for row, column in np.argwhere(contents.blocks).tolist():
            editor._edited.write_block(channel, fx * FIELD_BLOCKS + column, fz * FIELD_BLOCKS + row, None)


def _write_nodes(destination: Destination, name: str, nodes: _Nodes) -> None:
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
    return f"{FOLDER}/objects/{portable(name)}-{digest}.json"


def _label(file: Path) -> str:
    """The same for a map's TMX and for its export as JSON."""
    return file.stem.encode(errors="replace").decode()


def _in_the_way(name: str) -> InvalidInputError:
    return InvalidInputError(f'this world already has a channel "{name}" of another kind; rename the layer in Tiled')
