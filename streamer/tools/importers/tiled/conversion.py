"""A Tiled map, read and checked whole, as the channels and files that a world will hold."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from streamer.formats import tile_map
from streamer.model.grid import Array
from streamer.tools.importers.tiled import cells, documents
from streamer.tools.importers.tiled.artwork import Artwork
from streamer.tools.importers.tiled.layers import Placed, by_name
from streamer.tools.importers.tiled.objects import Objects
from streamer.tools.importers.tiled.projection import projection_of
from streamer.tools.importers.tiled.schema import Map, Piece, rgba

Tiles: TypeAlias = list[tuple[int, int, Array]]
"""Rectangles of gids, each after its sx and sz."""
Nodes: TypeAlias = list[dict[str, Any]]

_SURVEYED_SIDE = 256


class Converted(Struct, frozen=True):
    index: tile_map.Index
    rasters: dict[str, Tiles]
    scenes: dict[str, Nodes]
    images: dict[str, bytes]


def convert(file: Path, warn: Callable[[str], None]) -> Converted:
    document = documents.read(file, "map")
    with documents.blaming(file):
        tiled = documents.checked(document, Map)
        artwork = Artwork(tiled, file, warn)
        layers = by_name(tiled.layers, warn)
        rasters = _read_tiles(layers, tiled.infinite)
        scenes = _read_objects(layers, Objects(tiled, file, artwork, warn))
        places = _occupied_places(rasters, scenes)
        (x0, z0), (x1, z1) = (places.min(axis=0) - 0.5).tolist(), (places.max(axis=0) + 0.5).tolist()
        x, z = places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()].tolist()
        index = tile_map.Index(
            source=file.stem.encode(errors="replace").decode(),
            orientation=tiled.orientation,
            render_order=tiled.renderorder,
            tile_size=(tiled.tilewidth, tiled.tileheight),
            projection=projection_of(tiled),
            background=rgba(tiled.backgroundcolor) if tiled.backgroundcolor else None,
            properties=documents.values_of(tiled.properties),
            tilesets=artwork.tilesets(),
            layers=[placed.described(name, file, artwork) for name, placed in layers.items()],
            bounds=(x0, z0, x1, z1),
            heart=(x, z),
        )
    return Converted(index, rasters, scenes, artwork.files)


def count_of(tiles: Tiles) -> int:
    return sum(int(np.count_nonzero(gids)) for _, _, gids in tiles)


def _read_tiles(layers: dict[str, Placed], is_infinite: bool) -> dict[str, Tiles]:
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


def _read_objects(layers: dict[str, Placed], objects: Objects) -> dict[str, Nodes]:
    scenes = {}
    for name, placed in layers.items():
        if placed.layer.type == "objectgroup":
            with documents.blaming(f'layer "{name}"'):
                scenes[name] = objects.nodes(placed.layer.objects or [], placed.offset)
    return scenes


def _occupied_places(rasters: dict[str, Tiles], scenes: dict[str, Nodes]) -> Array:
    """Some (x, z) where the map has something to show. Its stored extent will not do: that is often mostly empty."""
    found = [np.array([node["Position"][::2] for nodes in scenes.values() for node in nodes], float).reshape(-1, 2)]
    for pieces in rasters.values():
        step = 1 + math.isqrt(count_of(pieces)) // _SURVEYED_SIDE
        found += [np.argwhere(gids[::step, ::step])[:, ::-1] * step + (sx + 0.5, sz + 0.5) for sx, sz, gids in pieces]
    places = np.concatenate(found)
    return places if len(places) else np.array([[0.5, 0.5]])
