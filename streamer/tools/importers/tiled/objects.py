"""Tiled's objects as the nodes of a scene."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamer.formats import tile_map
from streamer.formats.tile_map import Pair
from streamer.tools.importers.names import split_properties
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.artwork import Artwork, Library
from streamer.tools.importers.tiled.projection import projection_of
from streamer.tools.importers.tiled.schema import SHAPES, Map, Object, Template, TilesetUse

_INHERITED_IF_EMPTY = ("name", "type", "class", "gid")


class Thing(Struct, frozen=True):
    """An object that has yet to get its name. Lengths are in metres."""

    facts: tile_map.Object
    position: Pair
    degrees: float
    extent: tuple[float, float, float, float]
    """The x0, z0, x1 and z1 around it, from its position."""
    properties: dict[str, Any]

    def moved(self, shift: Pair) -> "Thing":
        return replace(self, position=(self.position[0] + shift[0], self.position[1] + shift[1]))

    def node(self, name: str) -> dict[str, Any]:
        (x0, z0, x1, z1), (x, z) = self.extent, self.position
        return {
            "Name": name,
            "Position": [x, 0, z],
            # Tiled turns x towards z, and a scene turns z towards x.
            "Rotation": [0, 0 - self.degrees, 0],
            "Bounds": [x + x0, 0, z + z0, x + x1, 0, z + z1],
            tile_map.OBJECT_KEY: msgspec.to_builtins(self.facts),
            **self.properties,
        }


class Objects:
    def __init__(self, tiled: Map, name: str, file: Path, artwork: Artwork, library: Library) -> None:
        self._name, self._file, self._artwork, self._library = name, file, artwork, library
        self._projection = projection = projection_of(tiled)
        self._tile_size = tiled.tilewidth, tiled.tileheight
        self._is_isometric = tiled.orientation == "isometric"
        # An isometric map measures its objects along both slanted axes in tile heights.
        self._metre = (tiled.tileheight,) * 2 if self._is_isometric else (projection.across[0], projection.down[1])
        self._templates: dict[str, dict[str, Any]] = {}

    def things(self, written: Sequence[dict[str, Any]]) -> list[Thing]:
        things = []
        for order, each in enumerate(written):
            with documents.blaming(f"object {each.get('id', order + 1)}"):
                things.append(self._thing(self._completed(each), order))
        return things

    def _completed(self, written: dict[str, Any]) -> Object:
        """An object says only how it differs from its template, that from its tile, and that from its class."""
        base = self._template(documents.checked(written["template"], str)) if written.get("template") else {}
        written = {key: value for key, value in written.items() if value or key not in _INHERITED_IF_EMPTY}
        if any(written.get(shape) for shape in SHAPES):
            base = {key: value for key, value in base.items() if key not in SHAPES}
        whole, classes = documents.checked(base | written, Object), self._library.classes
        whole.kind = whole.type if "type" in written else whole.kind or whole.type  # Only Tiled 1.9 says "class".
        properties = base.get("properties", {}) | classes.values_of(whole.properties)
        art, number = self._artwork.find(whole.gid)
        if art and (tile := art.tiles.get(number)):
            whole.kind = whole.kind or tile.kind or tile.type
            properties = classes.values_of(tile.properties) | properties
        whole.properties = classes.defaults(whole.kind, "object") | properties
        return whole

    def _template(self, reference: str) -> dict[str, Any]:
        if reference not in self._templates:
            file = self._library.references.resolve(self._file, reference)
            written = documents.read(file, "template")
            with documents.blaming(file):
                template = documents.checked(written, Template)
                base = {key: value for key, value in template.object.items() if key not in ("id", "x", "y")}
                whole = documents.checked(base, Object)
                base["properties"] = self._library.classes.values_of(whole.properties)
                if whole.gid:
                    use = documents.checked(template.tileset, TilesetUse)
                    base["gid"] = self._artwork.gid_in_map(whole.gid, use, file)
            self._templates[reference] = base
        return self._templates[reference]

    def _thing(self, each: Object, order: int) -> Thing:
        shape, outline = self._tile_shape(each) if each.gid else self._plain_shape(each)
        cos, sin = math.cos(math.radians(each.rotation)), math.sin(math.radians(each.rotation))
        turned = (self._projection.to_metres(px * cos - py * sin, px * sin + py * cos) for px, py in outline)
        xs, zs = zip((0.0, 0.0), *turned, strict=True)
        free, clashing = split_properties(self._library.classes.values_of(each.properties), [tile_map.OBJECT_KEY])
        for name in clashing:
            self._library.warn(f'the property "{name}" clashes with another key; it is in ["tiled"]["properties"]')
        facts = replace(
            shape,
            map=self._name,
            id=each.id,
            name=each.name,
            kind=each.kind,
            visible=each.visible,
            order=order,
            properties=clashing,
        )
        position = each.x / self._metre[0], each.y / self._metre[1]
        return Thing(facts, position, each.rotation, (min(xs), min(zs), max(xs), max(zs)), free)

    def _tile_shape(self, each: Object) -> tuple[tile_map.Object, list[Pair]]:
        """What the node says of its shape, and the outline in pixels from its position."""
        art, number = self._artwork.find(each.gid)
        own = art.size_of(number) if art else None
        width, height = each.width or (own or self._tile_size)[0], each.height or (own or self._tile_size)[1]
        dx = dy = 0.0
        if art and own:
            scale = art.described.scale_of(own, (width, height))
            dx, dy = art.described.offset[0] * scale[0], art.described.offset[1] * scale[1]
        ax, ay = anchor = self._anchor(art.written.objectalignment if art else "unspecified")
        size = each.width / self._tile_size[0], each.height / self._tile_size[1]
        outline = [((u - ax) * width + dx, (v - ay) * height + dy) for u in (0, 1) for v in (0, 1)]
        return tile_map.Object(shape="tile", gid=each.gid, size=size, anchor=anchor, opacity=each.opacity), outline

    def _anchor(self, alignment: str) -> Pair:
        if alignment == "unspecified":
            alignment = "bottom" if self._is_isometric else "bottomleft"
        return (
            0 if "left" in alignment else 1 if "right" in alignment else 0.5,
            0 if "top" in alignment else 1 if "bottom" in alignment else 0.5,
        )

    def _plain_shape(self, each: Object) -> tuple[tile_map.Object, list[Pair]]:
        width, depth = size = each.width / self._metre[0], each.height / self._metre[1]
        points = [(x / self._metre[0], y / self._metre[1]) for x, y in each.points]
        shape = tile_map.Object(
            shape=each.shape,
            size=size,
            points=points,
            text=each.text.text if each.text else "",
            opacity=each.opacity,
        )
        corners = points or [(0, 0), (width, 0), (width, depth), (0, depth)]
        return shape, [self._projection.to_pixels(*corner) for corner in corners]
