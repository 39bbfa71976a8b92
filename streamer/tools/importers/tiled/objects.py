"""Tiled's objects as the nodes of a scene."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from streamer.formats import tile_map
from streamer.formats.tile_map import Pair
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.artwork import Artwork
from streamer.tools.importers.tiled.layers import told_apart
from streamer.tools.importers.tiled.projection import projection_of
from streamer.tools.importers.tiled.schema import Map, Object, Property, Template, TilesetUse

_SHAPES = ("point", "ellipse", "capsule", "polygon", "polyline", "text")
_RESERVED = (
    "name",
    "source",
    "position",
    "rotation",
    "scale",
    "bounds",
    "assetlist",
    "type",
    "scripts",
    tile_map.OBJECT_KEY,
)


class Objects:
    def __init__(self, tiled: Map, file: Path, artwork: Artwork, warn: Callable[[str], None]) -> None:
        self._file, self._artwork, self._warn = file, artwork, warn
        self._projection = projection = projection_of(tiled)
        self._tile_size = tiled.tilewidth, tiled.tileheight
        # An isometric map measures its objects along both slanted axes in tile heights.
        is_isometric = tiled.orientation == "isometric"
        self._metre = (tiled.tileheight,) * 2 if is_isometric else (projection.across[0], projection.down[1])
        self._templates: dict[str, dict[str, Any]] = {}

    def nodes(self, written: Sequence[dict[str, Any]], offset: Pair) -> list[dict[str, Any]]:
        """`offset` is their layer's, in pixels."""
        objects = []
        for number, each in enumerate(written, 1):
            with documents.blaming(f"object {each.get('id', number)}"):
                objects.append(self._completed(each))
        counts = Counter(each.name for each in objects)
        # The id, unlike a running number, stays with an object as the map is edited, and saves go by name.
        names = told_apart([o.name if o.name and counts[o.name] == 1 else f"{o.name}#{o.id}" for o in objects])
        shift = self._projection.to_metres(*offset)
        return [self._node(each, names[order], order, shift) for order, each in enumerate(objects)]

    def _completed(self, written: dict[str, Any]) -> Object:
        """An object says only how it differs from its template, and that only how it differs from its tile."""
        base = self._template(documents.checked(written["template"], str)) if written.get("template") else {}
        if any(written.get(shape) for shape in _SHAPES):
            base = {key: value for key, value in base.items() if key not in _SHAPES}
        whole = documents.checked(base | written, Object)
        whole.kind = whole.type if "type" in written else whole.kind or whole.type  # Only Tiled 1.9 says "class".
        whole.properties = base.get("properties", {}) | documents.values_of(whole.properties)
        if whole.gid and (tile := self._artwork.tile(whole.gid)):
            whole.kind = whole.kind or tile.kind or tile.type
            whole.properties = documents.values_of(tile.properties) | whole.properties
        return whole

    def _template(self, reference: str) -> dict[str, Any]:
        if reference not in self._templates:
            file = documents.referred_to(self._file, reference)
            written = documents.read(file, "template")
            with documents.blaming(file):
                template = documents.checked(written, Template)
                base = {key: value for key, value in template.object.items() if key not in ("id", "x", "y")}
                base["properties"] = documents.values_of(documents.checked(base.get("properties", []), list[Property]))
                if gid := documents.checked(base.get("gid", 0), int):
                    base["gid"] = self._artwork.gid_in_map(gid, documents.checked(template.tileset, TilesetUse), file)
            self._templates[reference] = base
        return self._templates[reference]

    def _node(self, each: Object, name: str, order: int, shift: Pair) -> dict[str, Any]:
        x, z = each.x / self._metre[0] + shift[0], each.y / self._metre[1] + shift[1]
        shape, outline = self._tile_shape(each) if each.gid else self._plain_shape(each)
        cos, sin = math.cos(math.radians(each.rotation)), math.sin(math.radians(each.rotation))
        turned = (self._projection.to_metres(px * cos - py * sin, px * sin + py * cos) for px, py in outline)
        xs, zs = zip((0.0, 0.0), *turned, strict=True)
        free, clashing = self._split(documents.values_of(each.properties))
        facts = replace(
            shape, id=each.id, name=each.name, kind=each.kind, visible=each.visible, order=order, properties=clashing
        )
        return {
            "Name": name,
            "Position": [x, 0, z],
            # Tiled turns x towards z, and a scene turns z towards x.
            "Rotation": [0, 0 - each.rotation, 0],
            "Bounds": [x + min(xs), 0, z + min(zs), x + max(xs), 0, z + max(zs)],
            tile_map.OBJECT_KEY: msgspec.to_builtins(facts),
            **free,
        }

    def _tile_shape(self, each: Object) -> tuple[tile_map.Object, list[Pair]]:
        """What the node says of its shape, and the outline in pixels from its position."""
        width, height = each.width or self._tile_size[0], each.height or self._tile_size[1]
        ax, ay = anchor = self._artwork.anchor(each.gid)
        size = each.width / self._tile_size[0], each.height / self._tile_size[1]
        outline = [((u - ax) * width, (v - ay) * height) for u in (0, 1) for v in (0, 1)]
        return tile_map.Object(shape="tile", gid=each.gid, size=size, anchor=anchor, opacity=each.opacity), outline

    def _plain_shape(self, each: Object) -> tuple[tile_map.Object, list[Pair]]:
        width, depth = size = each.width / self._metre[0], each.height / self._metre[1]
        points = [(point.x / self._metre[0], point.y / self._metre[1]) for point in each.polygon or each.polyline or ()]
        shape = tile_map.Object(
            shape=next((name for name in _SHAPES if getattr(each, name)), "rectangle"),
            size=size,
            points=points,
            text=each.text.text if each.text else "",
            opacity=each.opacity,
        )
        corners = points or [(0, 0), (width, 0), (width, depth), (0, depth)]
        return shape, [self._projection.to_pixels(*corner) for corner in corners]

    def _split(self, properties: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A scene would take a property called "source" or "Type" for its own key, in any letter case."""
        taken = set(_RESERVED)
        free, clashing = {}, {}
        for name, value in properties.items():
            if (folded := name.strip().lower()) in taken:
                clashing[name] = value
                self._warn(f'the property "{name}" clashes with another key; it is in ["tiled"]["properties"]')
            else:
                free[name] = value
            taken.add(folded)
        return free, clashing
