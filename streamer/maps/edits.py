"""Changes that are not yet committed, and how they lie over what is stored.

An edit remembers which blocks it touched and nothing else of its chunk. It is merged with the stored chunk only when
it is read or committed, so it never carries an old copy of its neighbours over a newer one. The same goes for the
other samples of a block that is written only in part.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamer.errors import InvalidInputError, StreamerError
from streamer.maps import assembly
from streamer.maps.outcomes import Outcomes, checked
from streamer.maps.store import Contents, Store
from streamer.model import checks, grid, interpolation, limits
from streamer.model.channels import Raster, Records, Stored, check_bytes, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask


class Edit:
    """The touched blocks of one chunk. One that is touched but not present was deleted."""

    def __init__(self, channel: Stored) -> None:
        self.channel = channel
        self.touched = np.zeros((channel.chunk_blocks,) * 2, bool)
        self.present = np.zeros_like(self.touched)
        self.records: dict[Cell, Array | None] = {}
        """Blocks of records that were written or deleted one at a time."""
        self.bulk: tuple[Mask, Blocks | None] | None = None
        """Under those: blocks of records that were replaced together, and what replaced them."""
        self.borrowed: Mask | None = None
        """The samples of touched blocks that were not written, only copied from the stored chunk."""
        if isinstance(channel, Raster):
            self.square = assembly.filled(channel, chunk_side(channel), chunk_side(channel))

    @classmethod
    def setting(cls, channel: Stored, touched: Mask, blocks: Blocks | None) -> Self:
        """The edit that makes the touched blocks as they are in `blocks`, which has no others."""
        edit = cls(channel)
        edit.touched = touched
        if blocks is not None:
            edit.present = blocks.present.copy()
        if isinstance(channel, Records):
            edit.bulk = touched.copy(), blocks
        elif blocks is not None:
            edit.square = blocks.data
        return edit

    def needs_base(self) -> bool:
        return not self.touched.all() or (self.borrowed is not None and bool(self.borrowed.any()))

    def put(self, column: int, row: int, block: Array | None) -> None:
        self.touched[row, column], self.present[row, column] = True, block is not None
        if isinstance(self.channel, Raster):
            blocks = grid.split_squares(self.square, self.channel.samples)
            blocks[row, column] = self.channel.fill if block is None else block
            if self.borrowed is not None:
                grid.split_squares(self.borrowed, self.channel.samples)[row, column] = False
        else:
            self.records[column, row] = block

    def over(self, base: Blocks | None) -> Blocks | None:
        """The chunk after this edit, or None if nothing is left of it."""
        present = np.where(self.touched, self.present, base.present if base else False)
        if not present.any():
            return None
        if isinstance(self.channel, Records):
            return self._records_over(base, present)
        if base is None and self.borrowed is None:
            return Blocks(present, self.square)
        side, samples = chunk_side(self.channel), self.channel.samples
        square = assembly.filled(self.channel, side, side) if base is None else base.data.copy()
        grid.split_squares(square, samples)[self.touched] = grid.split_squares(self.square, samples)[self.touched]
        if base is not None and self.borrowed is not None:
            stored = self.borrowed & grid.enlarged(base.present, samples)
            square[stored] = base.data[stored]
        return Blocks(present, square)

    def _records_over(self, base: Blocks | None, present: Array) -> Blocks:
        """Splices single blocks between stretches of the other records."""
        if self.bulk is not None:
            replaced, blocks = self.bulk
            base = _joined(self.channel, present, [_owned(base, ~replaced), _owned(blocks, replaced)])
        width = self.channel.dtype.itemsize
        counts = np.zeros(present.shape, np.int64) if base is None else np.array(base.counts, np.int64)
        stored = b"" if base is None else base.data.tobytes()
        ends = (np.cumsum(counts) * width).reshape(counts.shape)
        parts, start = [], 0
        for row, column in sorted(cell[::-1] for cell in self.records):
            block = self.records[column, row]
            end = int(ends[row, column])
            parts += [stored[start : end - int(counts[row, column]) * width], b"" if block is None else block.tobytes()]
            start, counts[row, column] = end, 0 if block is None else len(block)
        data = b"".join([*parts, stored[start:]])
        return Blocks(present, np.ndarray(len(data) // width, self.channel.dtype, data), counts)


class EditedStore(Store):
    """A store with edits laid over it. For one thread."""

    def __init__(self, base: Store) -> None:
        self.base = base
        self.edits: dict[str, dict[Cell, Edit]] = {}

    def write_block(self, channel: Stored, bx: int, bz: int, block: Array | None) -> None:
        (cx, column), (cz, row) = divmod(bx, channel.chunk_blocks), divmod(bz, channel.chunk_blocks)
        self._edit(channel, (cx, cz)).put(column, row, block)

    def write_samples(self, channel: Raster, sx: int, sz: int, data: Array) -> None:
        side, samples = chunk_side(channel), channel.samples
        depth, width = data.shape[:2]
        places = {
            cell: grid.overlap(cell, side, sx, sz, width, depth)
            for cell in grid.cells_under(sx, sz, width, depth, side)
        }
        # A block that is written only in part keeps its other samples. Read them first: reading can fail.
        ragged = {
            cell for cell, ((z, x), _) in places.items() if any(n % samples for n in (z.start, z.stop, x.start, x.stop))
        }
        current = checked(self.load(channel, list(ragged))) if ragged else {}
        for cell, (in_chunk, in_data) in places.items():
            edit = self._edit(channel, cell)
            if cell in current:
                edit.square = current[cell].data.copy()
            edit.square[in_chunk] = data[in_data]
            blocks = tuple(slice(span.start // samples, -(-span.stop // samples)) for span in in_chunk)
            if cell in ragged:
                fresh = np.zeros_like(edit.touched)
                fresh[blocks] = ~edit.touched[blocks]
                edit.borrowed = grid.enlarged(fresh, samples) | (False if edit.borrowed is None else edit.borrowed)
            if edit.borrowed is not None:
                edit.borrowed[in_chunk] = False
            edit.touched[blocks] = edit.present[blocks] = True

    def write_blocks(self, channel: Raster, bx: int, bz: int, data: Array, blocks: Mask) -> None:
        """Of a rectangle of whole blocks, write those in the mask."""
        squares, (depth, width) = grid.split_squares(data, channel.samples), blocks.shape
        for cell in grid.cells_under(bx, bz, width, depth, channel.chunk_blocks):
            in_chunk, in_data = grid.overlap(cell, channel.chunk_blocks, bx, bz, width, depth)
            if (wanted := blocks[in_data]).any():
                edit, chosen = self._edit(channel, cell), ... if wanted.all() else wanted
                grid.split_squares(edit.square, channel.samples)[in_chunk][chosen] = squares[in_data][chosen]
                if edit.borrowed is not None:
                    grid.split_squares(edit.borrowed, channel.samples)[in_chunk][wanted] = False
                edit.touched[in_chunk] |= wanted
                edit.present[in_chunk] |= wanted

    def add_records(self, channel: Records, bx: Array, bz: Array, records: Array) -> None:
        """Put each record after those that its block has. If this raises, none was added."""
        side, edits = channel.chunk_blocks, self.edits.get(channel.name, {})
        (cx, columns), (cz, rows) = np.divmod(bx, side), np.divmod(bz, side)
        owners, groups = rows * side + columns, dict(interpolation.by_chunk(cx, cz))
        current, added = checked(self.load(channel, list(groups))), {}
        for cell, chosen in groups.items():
            touched = edits[cell].touched.copy() if cell in edits else np.zeros((side, side), bool)
            grown = np.zeros_like(touched)
            grown.put(owners[chosen], True)
            touched |= grown
            present = grown | (touched & current[cell].present) if cell in current else grown
            parts = [_owned(current.get(cell), touched), (owners[chosen], _opaque(records)[chosen])]
            blocks = _joined(channel, present, parts)
            assert blocks.counts is not None
            largest_bytes = int(blocks.counts.max()) * channel.dtype.itemsize
            check_bytes(f'channel "{channel.name}": a block', largest_bytes, limits.BLOCK_BYTES)
            added[cell] = Edit.setting(channel, touched, blocks)
        if added:
            self.edits.setdefault(channel.name, {}).update(added)

    def clear(self, channel: Stored) -> None:
        """Goes by what is stored, since a channel's extent may be vast and nearly empty."""
        side, square = field_chunks(channel), (channel.chunk_blocks,) * 2
        for (fx, fz), contents in checked(self.contents(channel, None)).items():
            for row, column in np.argwhere(grid.any_in(contents.blocks, channel.chunk_blocks)).tolist():
                emptied = Edit.setting(channel, np.ones(square, bool), None)
                self.edits.setdefault(channel.name, {})[fx * side + column, fz * side + row] = emptied

    def fields(self) -> list[Cell]:
        return self.base.fields()

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        found = self.base.contents(channel, fields)
        edits, side = self.edits.get(channel.name, {}), field_chunks(channel)
        for field, cells in grid.by_square(edits, side).items():
            stored = found.get(field) or Contents(np.zeros((FIELD_BLOCKS,) * 2, bool), np.zeros((side, side), np.int64))
            if isinstance(stored, Contents) and (fields is None or field in fields):
                masks = grid.split_squares(stored.blocks, channel.chunk_blocks)
                for cx, cz in cells:
                    np.copyto(masks[cz % side, cx % side], edits[cx, cz].present, where=edits[cx, cz].touched)
                found[field] = stored
        return found

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        edits = self.edits.get(channel.name, {})
        # A chunk that is wholly rewritten needs nothing stored, which is also how a damaged one is repaired.
        needed = [cell for cell in chunks if cell not in edits or edits[cell].needs_base()]
        found = self.base.load(channel, needed) if needed else {}
        for cell in edits.keys() & chunks:
            if not isinstance(base := found.get(cell), StreamerError):
                found.pop(cell, None)
                if (blocks := edits[cell].over(base)) is not None:
                    found[cell] = blocks
        return found

    def _edit(self, channel: Stored, cell: Cell) -> Edit:
        edits = self.edits.setdefault(channel.name, {})
        if cell not in edits:
            edits[cell] = Edit(channel)
        return edits[cell]


def _owned(blocks: Blocks | None, wanted: Mask) -> tuple[Array, Array] | None:
    """The records of some blocks of a chunk, after the number of each one's block."""
    if blocks is None or blocks.counts is None:
        return None
    owners = np.repeat(np.arange(wanted.size), blocks.counts.ravel())
    is_wanted = wanted.ravel()[owners]
    return owners[is_wanted], _opaque(blocks.data)[is_wanted]


def _joined(channel: Stored, present: Mask, parts: list[tuple[Array, Array] | None]) -> Blocks:
    """A chunk of these records. In each block, those of an earlier part come first."""
    nothing = np.empty(0, np.intp), _opaque(np.empty(0, channel.dtype))
    owners, records = map(np.concatenate, zip(nothing, *filter(None, parts), strict=True))
    counts = np.bincount(owners, minlength=present.size).reshape(present.shape)
    return Blocks(present, records[np.argsort(owners, kind="stable")].view(channel.dtype), counts)


def _opaque(records: Array) -> Array:
    """numpy does not copy the padding of structured records, and is slow with their fields."""
    return records.view(f"V{records.itemsize}")


def as_block(channel: Stored, data: Any) -> Array:
    """A caller's block, checked, and copied so that later changes to it do not reach the map."""
    what = f'channel "{channel.name}"'
    if isinstance(channel, Records):
        block = as_records(channel, data)
        check_bytes(f"{what}: the block", block.nbytes, limits.BLOCK_BYTES)
    else:
        block = checks.fitted(data, channel.dtype, what)
        if block.shape != (shape := shape_of(channel, channel.samples, channel.samples)):
            raise InvalidInputError(f"{what}: a block has shape {shape}, found {block.shape}")
    return block if block.dtype.names else block.copy()  # Fitting has already copied structured records.


def as_records(channel: Records, data: Any) -> Array:
    if isinstance(data, bytes | bytearray | memoryview) and channel.dtype == "u1":
        data = np.frombuffer(bytes(data), np.uint8)
    records = checks.fitted(data, channel.dtype, f'channel "{channel.name}"')
    if records.ndim != 1:
        raise InvalidInputError(f'channel "{channel.name}": records are a 1-D array, found shape {records.shape}')
    return records


def as_samples(channel: Raster, data: Any) -> Array:
    samples = checks.fitted(data, channel.dtype, f'channel "{channel.name}"')
    if samples.ndim < 2 or samples.shape != shape_of(channel, *samples.shape[:2]):
        wanted = "(depth, width)" if channel.bands == 1 else f"(depth, width, {channel.bands})"
        raise InvalidInputError(f'channel "{channel.name}": samples have shape {wanted}, found {samples.shape}')
    return samples
