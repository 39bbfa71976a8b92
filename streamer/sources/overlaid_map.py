"""A map channel with saved changes over it and generated ground under it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamer.errors import StreamerError
from streamer.formats import saves
from streamer.maps import assembly, edits
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, Store
from streamer.model import grid
from streamer.model.areas import Region
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell


class OverlaidStore(Store):
    """Each sample comes from the save, else a stored block, else the generator, else `fill`."""

    def __init__(
        self, base: Store, channel: Stored, ask: Callable[..., Any], has_save: bool, is_generated: bool
    ) -> None:
        self._base = base
        self._channel = channel
        self._ask = ask
        self._has_save = has_save
        self._is_generated = is_generated

    def fields(self) -> list[Cell]:
        return sorted({*self._base.fields(), *grid.by_square(self._changed(), field_chunks(self._channel))})

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        """Only `chunk_bytes` is filled in, since that is all that a listing needs."""
        fields, side = self.fields() if fields is None else fields, field_chunks(channel)
        saved, no_blocks = grid.by_square(self._changed(), side), np.zeros((FIELD_BLOCKS, FIELD_BLOCKS), bool)
        stored = {} if self._is_generated else self._base.contents(channel, fields)
        found: Outcomes[Contents] = {}
        for cell in fields:
            sizes = np.full((side, side), self._is_generated, np.int64)
            for cx, cz in saved.get(cell, ()):
                sizes[cz % side, cx % side] = 1
            if isinstance(own := stored.get(cell), Contents):
                sizes = np.maximum(sizes, own.chunk_bytes)
            found[cell] = own if isinstance(own, StreamerError) else Contents(no_blocks, sizes)
        return found

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        """The world's own chunk is right as it is, border and all, unless there is a change beside it."""
        reach = -(-channel.border // chunk_side(channel)) if isinstance(channel, Raster) else 0
        changed, steps = self._changed(), list(itertools.product(range(-reach, reach + 1), repeat=2))
        plain = {(x, z) for x, z in chunks if changed.isdisjoint((x + dx, z + dz) for dx, dz in steps)}
        plain = set() if self._is_generated else plain
        found = self._base.load_padded(channel, [cell for cell in chunks if cell in plain]) if plain else {}
        rest = [cell for cell in chunks if cell not in plain]
        found |= super().load_padded(channel, rest) if rest else {}
        if self._is_generated:  # Then there is ground everywhere.
            return {
                cell: replace(each, bare=None) if isinstance(each, Blocks) else each for cell, each in found.items()
            }
        return found

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        found = self._base.load(channel, chunks)
        saved = self._ask("saved", channel.name, list(chunks)) if self._has_save else {}
        for cell, (marks, _) in saved.items():
            if (deleted := _per_block(marks == saves.DELETED, channel)).any():
                _edit(found, cell, channel, dict.fromkeys(map(tuple, np.argwhere(deleted).tolist())))
        if self._is_generated and isinstance(channel, Raster):
            self._generate(channel, found, chunks)
        for cell, (marks, values) in saved.items():
            if isinstance(values, StreamerError):
                found[cell] = values
            elif values is not None:
                _write(found, cell, channel, marks == saves.WRITTEN, values)
        return found

    def _changed(self) -> set[Cell]:
        return set(self._ask("changed", self._channel.name)) if self._has_save else set()

    def _generate(self, channel: Raster, found: Outcomes[Blocks], chunks: Sequence[Cell]) -> None:
        side, nothing = chunk_side(channel), np.zeros((channel.chunk_blocks,) * 2, bool)
        bare = [c for c in chunks if c not in found or (isinstance(b := found[c], Blocks) and not b.present.all())]
        runs = _rows(bare)
        regions = [Region(cx * side, cz * side, count * side, side) for cx, cz, count in runs]
        strips = list(zip(runs, self._ask("generate", channel.name, regions) if runs else (), strict=True))
        while strips:
            (cx, cz, count), strip = strips.pop()
            if isinstance(strip, StreamerError):
                if count == 1:
                    found[cx, cz] = strip
                else:  # One bad spot must not fail the chunks that were asked for with it.
                    regions = [Region((cx + step) * side, cz * side, side, side) for step in range(count)]
                    singles = self._ask("generate", channel.name, regions)
                    strips += [([cx + step, cz, 1], each) for step, each in enumerate(singles)]
                continue
            for step, square in enumerate(grid.split_squares(strip, side)[0]):
                if isinstance(stored := found.get((cx + step, cz)), Blocks):
                    blocks = grid.split_squares(square := square.copy(), channel.samples)
                    blocks[stored.present] = grid.split_squares(stored.data, channel.samples)[stored.present]
                found[cx + step, cz] = Blocks(stored.present if isinstance(stored, Blocks) else nothing, square)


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
