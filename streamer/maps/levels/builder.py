"""Building one node from its children as they are built. A job needs no file, so it may run anywhere."""

from collections.abc import Iterator

from msgspec import Struct

from streamer.formats import built, levels, segments, tile_codec
from streamer.formats.built import BuiltLayer
from streamer.formats.levels import Area, Tile
from streamer.formats.segments import Packed
from streamer.formats.tile_packer import TilePacker
from streamer.maps import built_tiles
from streamer.maps.built_tiles import Layer
from streamer.maps.field_builder import Entries
from streamer.maps.levels import halving
from streamer.maps.outcomes import checked
from streamer.model import grid
from streamer.model.channels import Records, Stored, chunk_side
from streamer.model.grid import Cell

_WHAT = "a tile that was just built"


class Job(Struct, frozen=True):
    channel: Stored
    level: int
    cell: Cell
    heads: dict[Cell, BuiltLayer]
    tiles: dict[tuple[Cell, Cell], Packed]
    """Of its children, by child and place."""


def build_node(job: Job) -> Entries:
    channel, packer = job.channel, TilePacker()
    below = {child: Layer(channel, head) for child, head in job.heads.items()}

    def parts(area: Area) -> Iterator[tuple[Area, Tile]]:
        for child, place in halving.tiles_under(area, below):
            inner, data = halving.area_of(job.level - 1, child, below[child], place), job.tiles[child, place]
            yield inner, _decoded(channel, inner, built_tiles.Tile(child, place, below[child]), segments.plain(data))

    layer = halving.head(channel, job.level, below)
    head = tile_codec.Form(built.encode_head({channel.name: layer.stored}))
    entries = [(built.level_path(job.level, job.cell, channel.name), packer.pack([head]))]
    for place in layer.tiles_in_order:
        area = halving.area_of(job.level, job.cell, layer, place)
        forms = levels.forms(channel, area, halving.tile(channel, area, parts(area)))
        entries.append((built.level_path(job.level, job.cell, channel.name, place), packer.pack(forms)))
    return entries


def _decoded(channel: Stored, area: Area, tile: built_tiles.Tile, data: bytes) -> Tile:
    if area.level:
        return levels.decode(channel, area, data, _WHAT)
    if isinstance(channel, Records):
        chunks = list(grid.cells_under(area.cx, area.cz, area.count, area.count, 1))
        written = built_tiles.by_tile(tile.layer, chunks)[tile.place]
        return halving.of_records(channel, area, checked(built_tiles.cut_records(channel, tile, data, written, _WHAT)))
    side, border = area.count * chunk_side(channel), channel.border
    encoded = tile_codec.checked(data, channel.dtype, side + 2 * border, channel.bands, _WHAT)
    (padded,) = tile_codec.decode([encoded], channel.dtype)
    return halving.of_samples(channel, area, tile.layer, padded[border : border + side, border : border + side])
