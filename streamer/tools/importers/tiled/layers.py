"""A map's tree of layers as a flat list, each under a name of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from streamer.formats import tile_map
from streamer.formats.tile_map import Pair
from streamer.tools.importers.names import told_apart
from streamer.tools.importers.tiled import documents
from streamer.tools.importers.tiled.artwork import Library
from streamer.tools.importers.tiled.images import Images
from streamer.tools.importers.tiled.schema import Layer, rgba

_KINDS: dict[str, tile_map.LayerKind] = {"tilelayer": "tiles", "objectgroup": "objects", "imagelayer": "image"}


class Placed(Struct, frozen=True):
    """A layer with all that its groups add to it."""

    layer: Layer
    path: str = ""
    visible: bool = True
    offset: Pair = (0, 0)
    tint: tuple[float, ...] = (1, 1, 1, 1)
    parallax: Pair = (1, 1)
    properties: dict[str, Any] = {}

    def described(self, name: str, file: Path, images: Images) -> tile_map.Layer:
        red, green, blue, alpha = (round(255 * each) for each in self.tint)
        return tile_map.Layer(
            name=name,
            kind=_KINDS[self.layer.type],
            visible=self.visible,
            offset=self.offset,
            tint=(red, green, blue, alpha),
            parallax=self.parallax,
            properties=self.properties,
            draw_order=self.layer.draworder,
            image=images.named(file, self.layer.image, self.layer.transparentcolor),
            repeat=(self.layer.repeatx, self.layer.repeaty),
        )


def by_name(tree: list[Layer], library: Library) -> dict[str, Placed]:
    """From the bottom up."""
    layers = list(_flattened(tree, None, library))
    # Image layers are no channels, so they must not take a name from a layer that is.
    order = sorted(range(len(layers)), key=lambda number: layers[number].layer.type == "imagelayer")
    names = dict(zip(order, told_apart([layers[number].path for number in order]), strict=True))
    for number, placed in enumerate(layers):
        if names[number] != placed.path:
            library.warn(f'more than one layer is called "{placed.path}"; one is now "{names[number]}"')
    return {names[number]: placed for number, placed in enumerate(layers)}


def _flattened(layers: list[Layer], group: Placed | None, library: Library) -> Iterator[Placed]:
    classes = library.classes
    for layer in layers:
        outer = group or Placed(layer)
        path = (f"{group.path}/" if group else "") + (layer.name or "unnamed")
        if (tint := layer.tintcolor or "#ffffff")[0] != "#":
            library.warn(f'the tint "{tint}" of the layer "{path}" lacks its "#", so it is ignored, as in Tiled')
        red, green, blue, alpha = (each / 255 for each in rgba(tint if tint[0] == "#" else "#ffffff"))
        with documents.blaming(f'layer "{path}"'):
            if {"group": layer.layers, "objectgroup": layer.objects}.get(layer.type, ()) is None:
                raise ValueError("it has no list of what it holds")
            placed = Placed(
                layer,
                path,
                outer.visible and layer.visible,
                (outer.offset[0] + layer.offsetx, outer.offset[1] + layer.offsety),
                tuple(a * b for a, b in zip(outer.tint, (red, green, blue, alpha * layer.opacity), strict=True)),
                (outer.parallax[0] * layer.parallaxx, outer.parallax[1] * layer.parallaxy),
                outer.properties | classes.defaults(layer.kind, "layer") | classes.values_of(layer.properties),
            )
        if layer.mode != "normal":
            library.warn(f'the layer "{path}" will be drawn without its blend mode, {layer.mode}')
        yield from _flattened(layer.layers or [], placed, library) if layer.type == "group" else [placed]
