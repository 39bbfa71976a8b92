"""`streamer info`."""

import json
from contextlib import ExitStack, suppress
from typing import Any

import streamer
from streamer.cli import options
from streamer.errors import InvalidInputError, StreamerError
from streamer.extras import MissingExtraError
from streamer.formats import manifest
from streamer.maps import earth
from streamer.model.channels import Channel, Raster, Scene
from streamer.model.keys import AssetKey, NodeKey
from streamer.sources.reader import LocalReader, open_reader
from streamer.sources.requests import Order
from streamer.tools import outline, places, terminal


def info(source: options.Source, as_json: options.AsJson = False, key_file: options.KeyFile = None) -> None:
    """Describe a world: its place on Earth, its channels, and how far each one reaches."""
    key = options.key_in(key_file)
    with ExitStack() as cleanup:
        reader = open_reader(source, Order(key=key), cleanup)
        opened = cleanup.enter_context(streamer.open_map(source, encryption_key=key))
        name, described = reader.files.name, json.loads(manifest.encode(reader.manifest))
        channels = reader.manifest.channels.values()
        for entry, channel in zip(described["channels"], channels, strict=True):
            if isinstance(channel, Scene):
                entry |= _count(reader, channel)
            else:
                entry["extent"] = opened.extent(channel.name)
        described["crs"] = opened.crs
        place = None if as_json or opened.crs is None else _place(opened, opened.crs)
    if as_json:
        print(json.dumps(described, indent=2))
        return
    block_size = described["block_size"]
    terminal.say(f"{name}: blocks of {block_size:g} m")
    if place:
        terminal.say(place)
    rows = [
        [channel.name, entry["kind"], _holds(channel), _reach(entry, block_size)]
        for entry, channel in zip(described["channels"], channels, strict=True)
    ]
    terminal.table(rows, ["channel", "kind", "holds", "contents"])


def _place(opened: streamer.Map, crs: str) -> str:
    said = f"Projection (crs): {earth.name_of(crs)}"
    with suppress(MissingExtraError, InvalidInputError):  # A corner of the extent may lie off the globe.
        if extent := places.extent(opened):
            said += f", over {places.degrees(opened, extent)}"
    return said


def _count(reader: LocalReader, channel: Scene) -> dict[str, int]:
    keys: set[object] = set()
    for listing in outline.listings(reader, channel):
        if isinstance(listing, StreamerError):
            raise listing
        keys.update(listing.keys)
    return {
        name: sum(isinstance(key, kind) for key in keys) for name, kind in (("nodes", NodeKey), ("assets", AssetKey))
    }


def _holds(channel: Channel) -> str:
    if isinstance(channel, Scene):
        return channel.path
    if isinstance(channel, Raster):
        return f"{channel.samples}×{channel.samples}×{channel.bands} {channel.dtype} a block"
    return ", ".join(channel.dtype.names or [str(channel.dtype)])


def _reach(entry: dict[str, Any], block_size: float) -> str:
    if entry["kind"] == "scene":
        return f"{entry['nodes']:,} nodes, {entry['assets']:,} assets"
    if entry["extent"] is None:
        return "empty"
    x0, z0, x1, z1 = (edge * block_size for edge in entry["extent"])
    return f"x {x0:.10g} to {x1:.10g} m, z {z0:.10g} to {z1:.10g} m"
