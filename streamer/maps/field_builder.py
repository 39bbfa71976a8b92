"""Building one field. A job carries all that it needs, so it may run in any process that can see the world's folder."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from streamer.files.storage import disk
from streamer.files.storage.blobs import Blob
from streamer.formats import built, chunk_codec, manifest, tile_codec
from streamer.formats.segments import Packed, Packer
from streamer.maps.built_tiles import layer_for
from streamer.maps.field_reader import FieldReader, Headers
from streamer.maps.outcomes import checked
from streamer.model import grid
from streamer.model.channels import Records, Scene, Stored, chunk_side, field_chunks
from streamer.model.grid import Cell

_LEVELS = (1, 9)
_PRICE_OF_SPEED = 1.15  # How much larger a tile may be for being quicker to decode.


class Job(Struct, frozen=True):
    cell: Cell
    manifest: bytes
    around: dict[Cell, tuple[str, bytes]]
    """The location and header of this field and of those that its borders reach, all at one commit."""


class _PinnedFields(FieldReader):
    def __init__(self, job: Job) -> None:
        super().__init__(job.around[job.cell][0])
        self._around = job.around

    def fields(self) -> list[Cell]:
        return list(self._around)

    def committed_headers(self, fields: Sequence[Cell] | None) -> Headers:
        return {cell: self._around[cell][1] for cell in fields or () if cell in self._around}

    def _open(self, cell: Cell) -> Blob:
        return disk.File.open(self._around[cell][0])


def build_field(job: Job) -> list[tuple[str, Packed]]:
    """The field's entries in the pack: its head, then each channel's tiles."""
    store, packer = _PinnedFields(job), Packer(_LEVELS)
    head: built.Head = {}
    entries = []
    for channel in manifest.decode(job.manifest, manifest.PATH).channels.values():
        if isinstance(channel, Scene) or not (contents := checked(store.contents(channel, [job.cell])).get(job.cell)):
            continue
        layer = head[channel.name] = layer_for(channel, contents, is_padded=True)
        for tile in sorted(built.tiles_in(contents.chunk_bytes, layer.tile_chunks), key=grid.hilbert_index):
            cx, cz = (job.cell[axis] * field_chunks(channel) + tile[axis] * layer.tile_chunks for axis in (0, 1))
            forms = list(map(packer.pack, _encodings(store, channel, cx, cz, layer.tile_chunks)))
            entries.append((built.tile_path(job.cell, channel.name, tile), _best(forms)))
    return [(built.head_path(job.cell), packer.pack(built.encode_head(head))), *entries] if head else []


def _best(quickest_first: list[Packed]) -> Packed:
    sizes = [sum(map(len, packed.segments)) for packed in quickest_first]
    return next(each for each, size in zip(quickest_first, sizes, strict=True) if size <= _PRICE_OF_SPEED * min(sizes))


def _encodings(store: FieldReader, channel: Stored, cx: int, cz: int, count: int) -> Iterator[bytes]:
    if isinstance(channel, Records):
        cells = list(grid.cells_under(cx, cz, count, count, 1))
        chunks = checked(store.load(channel, cells))
        yield b"".join(chunk_codec.encode(channel, [chunks[cell] for cell in cells if cell in chunks]))
    else:
        side, border = chunk_side(channel), channel.border
        wide = count * side + 2 * border
        yield from tile_codec.candidates(
            store.read_samples(channel, cx * side - border, cz * side - border, wide, wide)
        )
