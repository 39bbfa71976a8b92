"""One version of a field, as git hands it over, and how two versions differ block by block.

Equal blocks do not make equal files: where the clusters lie depends on the order of past commits. And git hands over
no world.json, so each channel is rebuilt from the layout that the field keeps.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, InvalidInputError
from streamer.files.storage.blobs import Blob, BytesBlob
from streamer.formats import field, manifest
from streamer.maps.field_reader import FieldReader, Headers, layer_of
from streamer.maps.outcomes import checked
from streamer.model import channels, grid
from streamer.model.channels import Stored, field_chunks
from streamer.model.grid import Array, Cell

_NAMED_BLOCKS = 12


class Address(Struct, frozen=True, order=True):
    channel: str
    bx: int
    bz: int

    def __str__(self) -> str:
        return f'"{self.channel}" block ({self.bx}, {self.bz})'


class Change(Struct, frozen=True):
    address: Address
    kind: Literal["added", "changed", "deleted"]


class Version(FieldReader):
    """A field file in memory. No bytes at all are a field that does not exist."""

    def __init__(self, cell: Cell, data: bytes, name: str) -> None:
        super().__init__(name)
        self.cell, self.data, self.name = cell, data, name
        state = checked(self.states([cell])).get(cell)
        if state and field.end_bytes(state.header, state.index) > len(data):
            raise CorruptDataError(f"{name} is damaged: the file ends too early")
        self.layers = state.index if state else {}

    def channel(self, name: str) -> Stored:
        try:
            entry = msgspec.json.decode(self.layers[name].layout, type=dict) | {"name": name}
        except msgspec.DecodeError as error:
            raise CorruptDataError(f'{self.name}: the layout of "{name}" is damaged: {error}') from None
        world = manifest.decode(msgspec.json.encode({"channels": [entry]}), self.name)
        return channels.find_stored(world.channels, name)

    def chunks(self, name: str) -> dict[Cell, tuple[str, int, bytes]]:
        """A fingerprint of each of a channel's chunks, from the index alone."""
        if name not in self.layers:
            return {}
        channel = self.channel(name)
        layer = layer_of(self.states([self.cell])[self.cell], channel)
        assert layer is not None
        side, masks = field_chunks(channel), grid.split_squares(layer.mask(), channel.chunk_blocks)
        fingerprints = {}
        for number, extent in layer.chunks.items():
            row, column = divmod(number, side)
            chunk = self.cell[0] * side + column, self.cell[1] * side + row
            # The mask counts: a block of zeros, or of no records, is stored just like an absent one.
            fingerprints[chunk] = layer.layout, extent.digest, masks[row, column].tobytes()
        return fingerprints

    def blocks(self, name: str, chunks: Iterable[Cell]) -> Iterator[tuple[Address, Array]]:
        if name in self.layers:
            channel = self.channel(name)
            side = channel.chunk_blocks
            for (cx, cz), chunk in checked(self.load(channel, list(chunks))).items():
                for row, column in np.argwhere(chunk.present).tolist():
                    block = chunk.block(column, row)
                    assert block is not None
                    yield Address(name, cx * side + column, cz * side + row), block

    def check(self) -> None:
        """Raise if any chunk is damaged."""
        for name in self.layers:
            checked(self.load(self.channel(name), list(self.chunks(name))))

    def fields(self) -> list[Cell]:
        return [self.cell] if self.data else []

    def committed_headers(self, fields: Sequence[Cell] | None) -> Headers:
        return {cell: self.data[: field.HEADER_BYTES] for cell in self.fields() if fields is None or cell in fields}

    def _open(self, cell: Cell) -> Blob:
        return BytesBlob(self.name, self.data)


def changed_blocks(old: Version, new: Version) -> dict[Address, Array | None]:
    """What `new` holds wherever it differs from `old`. Only chunks whose fingerprints differ are decoded."""
    changed: dict[Address, Array | None] = {}
    for name in old.layers.keys() | new.layers.keys():
        these, those = old.chunks(name), new.chunks(name)
        chunks = [cell for cell in these.keys() | those.keys() if these.get(cell) != those.get(cell)]
        before, after = dict(old.blocks(name, chunks)), dict(new.blocks(name, chunks))
        for address in before.keys() | after.keys():
            if not same_block(before.get(address), after.get(address)):
                changed[address] = after.get(address)
    return changed


def changes(old: Version, new: Version) -> list[Change]:
    masks = {name: layer.mask() for name, layer in old.layers.items()}

    def kind(address: Address, block: Array | None) -> Literal["added", "changed", "deleted"]:
        place = address.bz % grid.FIELD_BLOCKS, address.bx % grid.FIELD_BLOCKS
        existed = address.channel in masks and masks[address.channel][place]
        return "deleted" if block is None else "changed" if existed else "added"

    return [Change(address, kind(address, block)) for address, block in sorted(changed_blocks(old, new).items())]


def same_block(one: Array | None, other: Array | None) -> bool:
    """By bits, so that NaN equals itself and 0.0 is not -0.0."""
    if one is None or other is None:
        return one is other
    return (one.dtype, one.shape) == (other.dtype, other.shape) and one.tobytes() == other.tobytes()


def summary(addresses: Sequence[Address]) -> str:
    """Short enough for one line."""
    places: dict[str, list[str]] = {}
    for address in addresses[:_NAMED_BLOCKS]:
        places.setdefault(address.channel, []).append(f"({address.bx}, {address.bz})")
    listed = ", ".join(f'"{channel}" {" ".join(blocks)}' for channel, blocks in places.items())
    rest = f" and {len(addresses) - _NAMED_BLOCKS:,} more" if len(addresses) > _NAMED_BLOCKS else ""
    return f"{len(addresses):,} block{'s' * (len(addresses) != 1)}: {listed}{rest}"


def is_field(path: str) -> bool:
    """Of any world: a repository may hold several."""
    folder, _, name = path.rpartition("/")
    return folder.rpartition("/")[2] == field.FOLDER and field.field_named(name) is not None


def cell_of(path: str) -> Cell:
    """The field that a file is named after. Git may put something in front of a temporary copy's name."""
    name = path.replace("\\", "/").rpartition("/")[2]
    if (cell := field.field_named("_".join(name.split("_")[-2:]))) is None:
        raise InvalidInputError(f"{path} is not named like a field file")
    return cell
