"""A map, or all maps of a world, read and checked before the world is touched. Each is still in its own terms."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats import tile_map
from streamer.formats.tile_map import TILE_ID
from streamer.model.grid import Array
from streamer.tools.importers.tiled import cells, documents, worlds
from streamer.tools.importers.tiled.artwork import Artwork, Library
from streamer.tools.importers.tiled.classes import Classes, classes_in, find_project
from streamer.tools.importers.tiled.layers import by_name
from streamer.tools.importers.tiled.objects import Objects, Thing
from streamer.tools.importers.tiled.references import References
from streamer.tools.importers.tiled.schema import Map, Piece, World
from streamer.tools.importers.tiled.worlds import Listed

Tiles: TypeAlias = list[tuple[int, int, Array]]
"""Rectangles of gids, each after its sx and sz."""


class ReadMap(Struct, frozen=True):
    listed: Listed
    settings: Map
    """Less its layers and tilesets."""
    properties: dict[str, Any]
    artwork: Artwork
    layers: list[tile_map.Layer]
    rasters: dict[str, Tiles]
    scenes: dict[str, list[Thing]]
    on_layers: set[int]
    """The gids on its tile layers, less their flips."""


class Source(Struct, frozen=True):
    name: str
    is_world: bool
    properties: dict[str, Any]
    maps: list[ReadMap]
    images: dict[str, bytes]
    project: Path | None


def read_source(
    file: Path, project: Path | None, warn: Callable[[str], None], on_progress: Callable[[float], None]
) -> Source:
    document, references = documents.read(file, "map", "world"), References()
    project = project or find_project(file, references, warn)
    library = Library(references, classes_in(project, references, warn) if project else Classes(), warn)
    name, reader = worlds.name_of(file, file.parent), _Reader(library)
    if document.get("type") != "world" and ("layers" in document or not document.keys() & {"maps", "patterns"}):
        only = reader.read(Listed(name, file), document)
        return Source(name, False, only.properties, [only], library.images.files, project)
    with documents.blaming(file):
        world = documents.checked(document, World)
        listed, maps = worlds.maps_of(world, file, references, warn), []
        for done, each in enumerate(listed, 1):
            maps.append(reader.read(each, documents.read(each.file, "map")))
            on_progress(done / len(listed))
        return Source(name, True, library.classes.values_of(world.properties), maps, library.images.files, project)


class _Reader:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._tiles = 0

    def read(self, listed: Listed, document: dict[str, Any]) -> ReadMap:
        library, file = self._library, listed.file
        with documents.blaming(file):
            tiled = documents.checked(document, Map)
            artwork = Artwork(tiled.tilesets, file, library)
            layers, objects = by_name(tiled.layers, library), Objects(tiled, listed.name, file, artwork, library)
            pieces: dict[str, list[Piece]] = {}
            scenes, rasters = {}, {}
            for name, placed in layers.items():
                with documents.blaming(f'layer "{name}"'):
                    if placed.layer.type == "tilelayer":
                        pieces[name] = cells.pieces_of(placed.layer, tiled.infinite)
                    elif placed.layer.type == "objectgroup":
                        scenes[name] = objects.things(placed.layer.objects or [])
            self._tiles = cells.checked_total(self._tiles, (piece for each in pieces.values() for piece in each))
            for name, each in pieces.items():
                with documents.blaming(f'layer "{name}"'):
                    rasters[name] = [(piece.x, piece.y, cells.decode(layers[name].layer, piece)) for piece in each]
            return ReadMap(
                listed,
                replace(tiled, layers=[], tilesets=[]),
                library.classes.defaults(tiled.kind, "map") | library.classes.values_of(tiled.properties),
                artwork,
                [placed.described(name, file, library.images) for name, placed in layers.items()],
                rasters,
                scenes,
                _ids_in(rasters),
            )


def _ids_in(rasters: dict[str, Tiles]) -> set[int]:
    ids: set[int] = set()
    for pieces in rasters.values():
        for _, _, gids in pieces:
            ids.update((np.unique(gids) & TILE_ID).tolist())
    return ids - {0}
