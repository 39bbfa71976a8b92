"""A map channel with saved changes over it and generated ground under it."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from streamer.errors import DecodeError, InvalidInputError, StreamerError
from streamer.formats import saves
from streamer.maps import assembly, edits
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, Store
from streamer.model import grid
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks, shape_of
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell
from streamer.model.keys import ChunkKey
from streamer.overlay.save import Save
from streamer.planning.requests import Content, Listing, PageKey, Survey, SurveyKey
from streamer.reading.reader import Reader


class Region(Struct, frozen=True):
    """The samples that a generator is asked for. It returns them as a [z, x] array of (depth, width)."""

    sx: int
    sz: int
    width: int
    depth: int


Generator: TypeAlias = Callable[[Region], ArrayLike]


class OverlaidStore(Store):
    """Each sample comes from the save, else a stored block, else the generator, else `fill`."""

    def __init__(self, reader: Reader, channel: Stored, save: Save | None, generator: Generator | None) -> None:
        self._reader = reader
        self._channel = channel
        self._save = save
        self._changed = save.chunks[channel.name] if save else set()
        self._generator = generator

    def fields(self) -> list[Cell]:
        (survey,) = self._reader.answer([SurveyKey(self._channel.name)])
        if isinstance(survey, StreamerError):
            raise survey
        assert isinstance(survey, Survey)
        saved = grid.by_square(self._changed.copy(), field_chunks(self._channel))
        return sorted({(fx, fz) for fx, fz in survey.ids.tolist()} | saved.keys())

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        """Only `chunk_bytes` is filled in, since that is all that a listing needs."""
        fields, side = self.fields() if fields is None else fields, field_chunks(channel)
        saved, no_blocks = grid.by_square(self._changed.copy(), side), np.zeros((FIELD_BLOCKS, FIELD_BLOCKS), bool)
        keys = [PageKey(channel.name, cell) for cell in fields]
        found: Outcomes[Contents] = {}
        for cell, page in zip(
            fields, [None] * len(keys) if self._generator else self._reader.answer(keys), strict=True
        ):
            sizes = np.full((side, side), self._generator is not None, np.int64)
            for cx, cz in saved.get(cell, ()):
                sizes[cz % side, cx % side] = 1
            if isinstance(page, Listing):
                columns, rows = page.boxes[:2].astype(np.int64) % side
                sizes[rows, columns] = page.sizes
            found[cell] = page if isinstance(page, StreamerError) else Contents(no_blocks, sizes)
        return found

    def is_plain(self, key: ChunkKey) -> bool:
        """Whether the world's own chunk is right as it is, border and all."""
        channel = self._channel
        reach = -(-channel.border // chunk_side(channel)) if isinstance(channel, Raster) else 0
        around = itertools.product(*(range(at - reach, at + reach + 1) for at in (key.cx, key.cz)))
        return self._generator is None and (not self._changed or self._changed.isdisjoint(around))

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        found: Outcomes[Blocks] = {}
        for cell, answer in zip(chunks, self._reader.answer([ChunkKey(channel.name, *c) for c in chunks]), strict=True):
            if isinstance(answer, Content):
                found[cell] = Blocks(answer.value.present, answer.value.data, answer.value._counts)
            elif isinstance(answer, StreamerError):
                found[cell] = answer
        saved = self._saved(channel, [cell for cell in chunks if cell in self._changed])
        for cell, (marks, _) in saved.items():
            if (deleted := _per_block(marks == saves.DELETED, channel)).any():
                _edit(found, cell, channel, dict.fromkeys(map(tuple, np.argwhere(deleted).tolist())))
        if self._generator is not None and isinstance(channel, Raster):
            self._generate(channel, found, chunks)
        for cell, (marks, values) in saved.items():
            if isinstance(values, StreamerError):
                found[cell] = values
            elif values is not None:
                _write(found, cell, channel, marks == saves.WRITTEN, values)
        return found

    def _saved(self, channel: Stored, chunks: list[Cell]) -> dict[Cell, tuple[Array, Blocks | StreamerError | None]]:
        if self._save is None or not chunks:
            return {}
        saved: dict[Cell, tuple[Array, Blocks | StreamerError | None]] = {}
        with self._save.reading() as store:
            values = store.load(saves.values_of(channel), chunks)
            for cell, marks in store.load(saves.marks_of(channel), chunks).items():
                own = marks if isinstance(marks, StreamerError) else values.get(cell)
                if isinstance(own, Blocks):  # Copies, because the next change writes into these.
                    own = Blocks(own.present, own.data.copy(), own.counts)
                side = chunk_side(saves.marks_of(channel))
                saved[cell] = np.zeros((side, side)) if isinstance(marks, StreamerError) else marks.data.copy(), own
        return saved

    def _generate(self, channel: Raster, found: Outcomes[Blocks], chunks: Sequence[Cell]) -> None:
        side, nothing = chunk_side(channel), np.zeros((channel.chunk_blocks,) * 2, bool)
        bare = [c for c in chunks if c not in found or (isinstance(b := found[c], Blocks) and not b.present.all())]
        runs = _rows(bare)
        while runs:
            cx, cz, count = runs.pop()
            try:
                strip = self._call(channel, Region(cx * side, cz * side, count * side, side))
            except StreamerError as error:
                if count == 1:
                    found[cx, cz] = error
                else:  # One bad spot must not fail the chunks that were asked for with it.
                    runs += [[cx + step, cz, 1] for step in range(count)]
                continue
            for step, square in enumerate(grid.split_squares(strip, side)[0]):
                if isinstance(stored := found.get((cx + step, cz)), Blocks):
                    blocks = grid.split_squares(square := square.copy(), channel.samples)
                    blocks[stored.present] = grid.split_squares(stored.data, channel.samples)[stored.present]
                found[cx + step, cz] = Blocks(stored.present if isinstance(stored, Blocks) else nothing, square)

    def _call(self, channel: Raster, region: Region) -> Array:
        assert self._generator is not None
        try:
            samples = edits.as_samples(channel, self._generator(region))
            if samples.shape != (shape := shape_of(channel, region.depth, region.width)):
                raise InvalidInputError(f"it must return the shape {shape}, not {samples.shape}")
        except BaseException as cause:  # As for a decoder.
            error = DecodeError(f'{region} of "{channel.name}": its generator failed: {type(cause).__name__}: {cause}')
            raise error from cause
        return samples.copy()


def _rows(cells: list[Cell]) -> list[list[int]]:
    """Runs of neighbours along x, as [cx, cz, count], so that a generator is called for many chunks at once."""
    runs: list[list[int]] = []
    for cx, cz in sorted(cells, key=lambda cell: cell[::-1]):
        if runs and runs[-1][1] == cz and runs[-1][0] + runs[-1][2] == cx:
            runs[-1][2] += 1
        else:
            runs.append([cx, cz, 1])
    return runs


def _per_block(samples: Array, channel: Stored) -> Array:
    return np.asarray(grid.split_squares(samples, len(samples) // channel.chunk_blocks).any(axis=(2, 3)))


def _edit(found: Outcomes[Blocks], cell: Cell, channel: Stored, blocks: dict[tuple[int, ...], Array | None]) -> None:
    if not isinstance(base := found.get(cell), StreamerError):
        edit = edits.Edit(channel)
        for (row, column), block in blocks.items():
            edit.put(column, row, block)
        found.pop(cell, None)
        if (edited := edit.over(base)) is not None:
            found[cell] = edited


def _write(found: Outcomes[Blocks], cell: Cell, channel: Stored, written: Array, values: Blocks) -> None:
    if isinstance(channel, Records):
        _edit(found, cell, channel, {(z, x): values.block(x, z) for z, x in np.argwhere(written).tolist()})
    elif not isinstance(base := found.get(cell), StreamerError):
        square = base.data.copy() if base else assembly.filled(channel, *written.shape)
        square[written] = values.data[written]
        found[cell] = Blocks(_per_block(written, channel) | (base.present if base else False), square)
