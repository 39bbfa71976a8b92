"""Maps that have been read, as the channels and files that a world will hold."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats import tile_map
from streamer.formats.tile_map import Layer, Pair, Part
from streamer.model.grid import Array
from streamer.tools.importers.tiled.maps import ReadMap, Source, Tiles
from streamer.tools.importers.tiled.merging import merged
from streamer.tools.importers.tiled.numbering import Numbering
from streamer.tools.importers.tiled.objects import Thing
from streamer.tools.importers.tiled.projection import fit, origin_of, projection_of
from streamer.tools.importers.tiled.schema import Map, rgba

_SURVEYED_SIDE = 256


class Converted(Struct, frozen=True):
    index: tile_map.Index
    rasters: dict[str, Tiles]
    """Where two rectangles overlap, the later one's tiles win."""
    scenes: dict[str, list[Thing]]


def convert(source: Source, earlier: tile_map.Index | None, warn: Callable[[str], None]) -> Converted:
    first = source.maps[0]
    settings, projection, origin = first.settings, projection_of(first.settings), origin_of(first.settings)
    tilesets = [replace(art.described, first_gid=first_gid) for first_gid, art in first.artwork.uses]
    numbering = None
    if source.is_world:
        _check_grids(source.maps, warn)
        if earlier and earlier.maps and earlier.projection == projection:
            origin = earlier.origin  # Or all ground would move from under the saves when another map came first.
        numbering = Numbering(source.maps, earlier.tilesets if earlier else [], warn)
        tilesets = numbering.tilesets
    maps = [_moved(each, projection, origin, numbering, warn) for each in source.maps]

    layers, rasters, scenes = [], {}, {}
    for name, numbered in merged([each.layers for each in maps], warn).items():
        members = [(maps[number], layer) for number, layer in numbered]
        layers.append(joined := _joined(name, members))
        if joined.kind == "tiles":
            rasters[name] = [piece for each, layer in members for piece in each.rasters[layer.name]]
        elif joined.kind == "objects":
            scenes[name] = [
                thing.moved(projection.to_metres(*layer.offset))
                for each, layer in members
                for thing in each.scenes[layer.name]
            ]

    places = _occupied_places(rasters, scenes)
    (x0, z0), (x1, z1) = (places.min(axis=0) - 0.5).tolist(), (places.max(axis=0) + 0.5).tolist()
    x, z = places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()].tolist()
    index = tile_map.Index(
        source=source.name,
        orientation=settings.orientation,
        render_order=settings.renderorder,
        tile_size=(settings.tilewidth, settings.tileheight),
        projection=projection,
        background=rgba(settings.backgroundcolor) if settings.backgroundcolor else None,
        properties=source.properties,
        tilesets=tilesets,
        layers=layers,
        bounds=(x0, z0, x1, z1),
        heart=(x, z),
        origin=origin,
        longest_tile=max(map(_longest_tile, source.maps)),
        maps={each.listed.name: each.properties for each in maps} if source.is_world else {},
    )
    return Converted(index, rasters, scenes)


def count_of(tiles: Tiles) -> int:
    return sum(int(np.count_nonzero(gids)) for _, _, gids in tiles)


def _check_grids(maps: Sequence[ReadMap], warn: Callable[[str], None]) -> None:
    first, *others = maps
    for each in others:
        if (grid := _grid_of(each.settings)) != (wanted := _grid_of(first.settings)):
            raise ValueError(
                f"{each.listed.file.name} is {grid}, but {first.listed.file.name} is {wanted}; a world has one grid"
            )
        if each.settings.renderorder != (order := first.settings.renderorder):
            warn(f"{each.listed.file} will be drawn in the first map's render order, {order}")


def _grid_of(tiled: Map) -> str:
    details = {
        "oblique": f", skewed by {tiled.skewx}×{tiled.skewy}",
        "staggered": f", along {tiled.staggeraxis}",
        "hexagonal": f", along {tiled.staggeraxis} with sides of {tiled.hexsidelength}",
    }
    return f"{tiled.orientation} with tiles of {tiled.tilewidth}×{tiled.tileheight}{details.get(tiled.orientation, '')}"


def _moved(
    read: ReadMap,
    projection: tile_map.Projection,
    origin: Pair,
    numbering: Numbering | None,
    warn: Callable[[str], None],
) -> ReadMap:
    """At its place in the world, and with the world's gids. Objects still count from their layers' offsets."""
    corner = read.listed.place[0] + origin[0], read.listed.place[1] + origin[1]
    shift = corner[0] - origin_of(read.settings)[0], corner[1]
    (column, row), remainder = fit(projection_of(read.settings), shift, projection)
    if any(remainder) and read.rasters:
        warn(f"{read.listed.file} lies off the grid; it is drawn there, but its tiles take the nearest samples")
    shifts = {"tiles": remainder, "objects": shift, "image": corner}
    layers = [
        replace(
            layer,
            offset=(layer.offset[0] + shifts[layer.kind][0], layer.offset[1] + shifts[layer.kind][1]),
            parallax_origin=(corner[0] + read.settings.parallaxoriginx, corner[1] + read.settings.parallaxoriginy),
        )
        for layer in read.layers
    ]
    if numbering is None:
        return replace(read, layers=layers)
    renumbered = numbering.of(read.artwork)
    rasters = {
        name: [(sx + column, sz + row, renumbered(gids)) for sx, sz, gids in pieces]
        for name, pieces in read.rasters.items()
    }
    scenes = {}
    for name, things in read.scenes.items():
        gids = renumbered(np.array([thing.facts.gid for thing in things], np.uint32)).tolist()
        scenes[name] = [replace(t, facts=replace(t.facts, gid=gid)) for t, gid in zip(things, gids, strict=True)]
    return replace(read, layers=layers, rasters=rasters, scenes=scenes)


def _joined(name: str, members: Sequence[tuple[ReadMap, Layer]]) -> Layer:
    """It looks as in the first map that shows it, with a part for each map where it does not."""
    model = next((layer for _, layer in members if layer.visible), members[0][1])
    parts, properties = [], dict[str, Any]()
    for each, layer in members:
        properties = layer.properties | properties
        is_shifted = layer.kind == "tiles" and layer.offset != model.offset
        if is_shifted or (layer.visible, layer.tint, layer.draw_order) != (model.visible, model.tint, model.draw_order):
            pieces = each.rasters.get(layer.name, [])
            part = Part(
                map=each.listed.name,
                areas=[_area_of(*piece) for piece in pieces if piece[2].any()],
                visible=layer.visible == model.visible,
                offset=layer.offset,
                tint=layer.tint,
                draw_order=layer.draw_order,
            )
            parts.append(part)
    return replace(model, name=name, properties=properties, parts=parts)


def _area_of(sx: int, sz: int, gids: Array) -> tuple[int, int, int, int]:
    columns, rows = (np.flatnonzero(gids.any(axis=axis)).tolist() for axis in (0, 1))
    return sx + columns[0], sz + rows[0], sx + columns[-1] + 1, sz + rows[-1] + 1


def _longest_tile(read: ReadMap) -> int:
    found = map(read.artwork.find, read.on_layers)
    return max((max(art.size_of(number) or (0,)) for art, number in found if art), default=0)


def _occupied_places(rasters: dict[str, Tiles], scenes: dict[str, list[Thing]]) -> Array:
    """Some (x, z) where the map has something to show. Its stored extent will not do: that is often mostly empty."""
    found = [np.array([thing.position for things in scenes.values() for thing in things], float).reshape(-1, 2)]
    for pieces in rasters.values():
        step = 1 + math.isqrt(count_of(pieces)) // _SURVEYED_SIDE
        found += [np.argwhere(gids[::step, ::step])[:, ::-1] * step + (sx + 0.5, sz + 0.5) for sx, sz, gids in pieces]
    places = np.concatenate(found)
    return places if len(places) else np.array([[0.5, 0.5]])
