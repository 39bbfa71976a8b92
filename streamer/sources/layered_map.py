"""A map channel with mods and the save laid over it, and generated ground under it."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace

from streamer.errors import CorruptDataError, StreamerError
from streamer.formats import saves
from streamer.maps import assembly, edits
from streamer.maps.mounted_store import MountedStore
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents
from streamer.model import grid
from streamer.model.areas import Region
from streamer.model.channels import Raster, Records, Stored, chunk_side, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell
from streamer.saves import ground
from streamer.saves.coarse import Pyramid
from streamer.saves.ground import ChunkChanges, RasterChanges, RecordChanges
from streamer.saves.store import SaveStore
from streamer.sources import coarse_map

Generate = Callable[[list[Region], int], list[Any]]
"""For each region, at a step: an error, a raster's samples, or the records of each block."""


class Layer(Protocol):
    def chunks_in(self, channel: Stored, fields: Sequence[Cell] | None, level: int) -> set[Cell]:
        """Those that it changes. At level 0, None stands for all fields."""

    def changes(self, channel: Stored, chunks: Sequence[Cell], level: int) -> tuple[int, Outcomes[Any]]:
        """With the number of the last of the player's changes in them. Above level 0 each is a `Stratum`."""


class ModLayer:
    """Another world's blocks."""

    def __init__(self, store: MountedStore) -> None:
        self._store = store

    def chunks_in(self, channel: Stored, fields: Sequence[Cell] | None, level: int) -> set[Cell]:
        side, found = field_chunks(channel), set[Cell]()
        for (fx, fz), contents in self._store.level(level).contents(channel, fields).items():
            # Of a damaged field, all: each chunk will then report it.
            sizes = np.ones((side, side)) if isinstance(contents, StreamerError) else contents.chunk_bytes
            found.update((fx * side + x, fz * side + z) for z, x in np.argwhere(sizes).tolist())
        return found

    def changes(self, channel: Stored, chunks: Sequence[Cell], level: int) -> tuple[int, Outcomes[Any]]:
        found: Outcomes[Any] = self._store.level(level).load(channel, chunks)
        for cell, each in found.items():
            if isinstance(each, Blocks):
                found[cell] = (self._store, each) if level else _as_changes(channel, cell, each)
        return 0, found


class SaveLayer:
    def __init__(self, open_store: Callable[[], SaveStore], name: str) -> None:
        self._open_store, self._name = open_store, name
        self._pyramids: dict[str, Pyramid] = {}

    def chunks_in(self, channel: Stored, fields: Sequence[Cell] | None, level: int) -> set[Cell]:
        if level:
            return self._pyramid(channel).chunks_in(level, fields or (), field_chunks(channel))
        return self._open_store().changed_chunks(channel, fields, field_chunks(channel))

    def changes(self, channel: Stored, chunks: Sequence[Cell], level: int) -> tuple[int, Outcomes[Any]]:
        if level:
            last, coarse = self._pyramid(channel).load(level, chunks)
            return last, dict(coarse)
        last, loaded = self._open_store().load(channel, chunks)
        found: Outcomes[ChunkChanges] = dict(loaded)
        for cx, cz in [cell for cell, changes in loaded.items() if changes.unknown().any()]:
            what = f'{self._name} is damaged: the changes to chunk ({cx}, {cz}) of "{channel.name}" are lost'
            found[cx, cz] = CorruptDataError(f"{what}; reset that ground, or write all its blocks")
        return last, found

    def _pyramid(self, channel: Stored) -> Pyramid:
        return self._pyramids.setdefault(channel.name, Pyramid(self._open_store(), channel))


class LayeredMap:
    """Each sample comes from the topmost layer that has it, else a stored block, else the generator, else `fill`."""

    def __init__(self, base: MountedStore, layers: Sequence[Layer] = (), generate: Generate | None = None) -> None:
        self._base, self._layers, self._generate = base, layers, generate

    def fields(self, channel: Stored) -> list[Cell]:
        changed = (grid.by_square(layer.chunks_in(channel, None, 0), field_chunks(channel)) for layer in self._layers)
        return sorted(set(self._base.fields()).union(*changed))

    def prefetch(self, channel: Stored, **wanted: dict[int, list[Cell]]) -> None:
        """`fields` or `chunks`, by level, so that all levels share their round trips."""
        for kind, by_level in wanted.items():
            if any(by_level):
                self._base.prefetch(**{kind: {(channel, level): cells for level, cells in by_level.items()}})

    def chunk_bytes(self, channel: Stored, fields: Sequence[Cell], level: int) -> Outcomes[Array]:
        """For each field, an estimate of each chunk's size as [z, x], and 0 where there is none."""
        side = field_chunks(channel)
        if self._generate is not None:
            return dict.fromkeys(fields, np.ones((side, side), np.int64))
        stored = self._base.level(level).contents(channel, fields).items()
        found: Outcomes[Array] = {
            cell: each.chunk_bytes if isinstance(each, Contents) else each for cell, each in stored
        }
        changed = set[Cell]().union(*(layer.chunks_in(channel, fields, level) for layer in self._layers))
        for field, cells in grid.by_square(changed, side).items():
            if not isinstance(sizes := found.get(field, 0), StreamerError):
                is_changed = np.zeros((side, side), np.int64)
                is_changed[tuple(np.array(cells).T[::-1] % side)] = 1
                found[field] = np.maximum(sizes, is_changed)
        return found

    def load(self, channel: Stored, chunks: Sequence[Cell], level: int) -> tuple[int, Outcomes[Blocks]]:
        """With their borders, and the number of the last of the player's changes that they include."""
        base = self._base.level(level)
        if not self._layers and self._generate is None:
            return 0, base.load_padded(channel, chunks)
        reach = -(-channel.border // chunk_side(channel)) if isinstance(channel, Raster) else 0
        steps = list(itertools.product(range(-reach, reach + 1), repeat=2))
        around = {(x, z): [(x + dx, z + dz) for dx, dz in steps] for x, z in chunks}
        near = list(set(itertools.chain.from_iterable(around.values())))
        lasts, layers = zip((0, {}), *(layer.changes(channel, near, level) for layer in self._layers), strict=True)
        changed = set[Cell]().union(*layers)
        # The world's own chunk is right as it is, border and all, unless there is a change beside it.
        plain = {cell for cell in chunks if self._generate is None and changed.isdisjoint(around[cell])}
        found = base.load_padded(channel, [cell for cell in chunks if cell in plain]) if plain else {}
        if rest := [cell for cell in chunks if cell not in plain]:
            found |= assembly.load_padded(partial(self._composed, layers, level), channel, rest, is_coarse=level > 0)
        if self._generate is not None:  # Then there is ground everywhere.
            found = {
                cell: replace(each, bare=None) if isinstance(each, Blocks) else each for cell, each in found.items()
            }
        return lasts[-1], found

    def _composed(
        self, layers: Sequence[Outcomes[Any]], level: int, channel: Stored, chunks: Sequence[Cell]
    ) -> Outcomes[Blocks]:
        found = self._base.level(level).load(channel, chunks)
        changes: dict[Cell, list[Any]] = {cell: [each[cell] for each in layers if cell in each] for cell in chunks}

        def shows_floor(cell: Cell) -> bool:
            if not isinstance(stored := found.get(cell), Blocks) or not stored.present.all():
                return True
            is_partial = stored.written is not None or stored.record_blocks is not None
            return is_partial or any(np.any(getattr(each, "deleted", False)) for each in changes[cell])

        floors = self._floors(channel, list(filter(shows_floor, chunks)), 2**level) if self._generate else {}
        for cell in [cell for cell in chunks if changes[cell] or cell in floors]:
            stored, floor, own = found.pop(cell, None), floors.get(cell), changes[cell]
            try:
                for part in (stored, floor, *own):
                    if isinstance(part, StreamerError):
                        raise part
                assert not isinstance(stored, StreamerError)
                if level:
                    blocks = coarse_map.composed(channel, level, floor, [(self._base, stored), *own] if stored else own)
                else:
                    blocks = composed(channel, stored, floor, own)
            except StreamerError as error:
                found[cell] = error
            else:
                found.update({cell: blocks} if blocks else {})
        return found

    def _floors(self, channel: Stored, chunks: list[Cell], step: int) -> dict[Cell, Any]:
        """What the generator makes of each chunk."""
        assert self._generate is not None
        if isinstance(channel, Records):
            side = channel.chunk_blocks * step
            regions = [Region(x * side, z * side, side, side) for x, z in chunks]
            return dict(zip(chunks, self._generate(regions, step) if regions else (), strict=True))
        side, runs, floors = chunk_side(channel), _rows(chunks), dict[Cell, Any]()
        while runs:
            regions = [Region(cx * side * step, cz * side * step, count * side, side) for cx, cz, count in runs]
            tried, runs = zip(runs, self._generate(regions, step), strict=True), []
            for (cx, cz, count), strip in tried:
                if not isinstance(strip, StreamerError):
                    floors |= {(cx + dx, cz): each for dx, each in enumerate(grid.split_squares(strip, side)[0])}
                elif count == 1:
                    floors[cx, cz] = strip
                else:  # One bad spot must not fail the chunks that were asked for with it.
                    runs += [[cx + dx, cz, 1] for dx in range(count)]
        return floors


def composed(channel: Stored, stored: Blocks | None, floor: Any, layers: Sequence[Any]) -> Blocks | None:
    """One chunk, or None if there is nothing in it. `floor` is what the generator made, if it was asked."""
    if isinstance(channel, Records):
        return _records(channel, stored, floor, layers)
    side, samples = chunk_side(channel), channel.samples
    under = assembly.filled(channel, side, side) if floor is None else floor
    square, present = under.copy(), np.zeros((channel.chunk_blocks,) * 2, bool)
    if stored is not None:
        present = stored.present.copy()
        grid.split_squares(square, samples)[present] = grid.split_squares(stored.data, samples)[present]
    for changes in layers:
        if changes.deleted.any():
            grid.split_squares(square, samples)[changes.deleted] = grid.split_squares(under, samples)[changes.deleted]
        np.copyto(square.reshape(changes.values.shape), changes.values, where=changes.written)
        written = changes.written.reshape(len(present), samples, -1).any(axis=1)
        present = (present & ~changes.deleted) | written.reshape(*present.shape, -1).any(axis=2)
    return Blocks(present, square) if floor is not None or present.any() else None


def _records(channel: Records, stored: Blocks | None, floor: Any, layers: Sequence[RecordChanges]) -> Blocks | None:
    side, edit = channel.chunk_blocks, edits.Edit(channel)
    made = {(bx % side, bz % side): np.frombuffer(data, channel.dtype) for (bx, bz), data in (floor or {}).items()}
    blocks: dict[Cell, Array | None] = {
        (x, z): a for (x, z), a in made.items() if stored is None or not stored.present[z, x]
    }
    for changes in layers:
        blocks |= {(x, z): made.get((x, z)) for z, x in np.argwhere(changes.deleted).tolist()}
        for cell in changes.blocks:
            blocks[cell] = changes.over(*cell, blocks.get(cell, stored.block(*cell) if stored else None))
    for cell, block in blocks.items():
        edit.put(*cell, block)
    if (result := edit.over(stored)) is None and floor is not None:
        return Blocks(np.zeros((side, side), bool), np.empty(0, channel.dtype), np.zeros((side, side), np.int64))
    return result


def _as_changes(channel: Stored, cell: Cell, blocks: Blocks) -> ChunkChanges:
    changes = ground.unchanged(channel, cell, FIELD_BLOCKS)
    if isinstance(changes, RasterChanges):
        changes.values = blocks.data.reshape(changes.values.shape)
        grid.split_squares(changes.written, changes.channel.samples)[blocks.present] = True
    else:
        for row, column in np.argwhere(blocks.present).tolist():
            changes.apply(saves.WriteBlock("", column, row, np.asarray(blocks.block(column, row)).tobytes()))
    return changes


def _rows(cells: list[Cell]) -> list[list[int]]:
    """Runs of neighbours along x, as [cx, cz, count], so that a generator is called for many chunks at once."""
    runs: list[list[int]] = []
    for cx, cz in sorted(cells, key=lambda cell: cell[::-1]):
        if runs and runs[-1][1] == cz and runs[-1][0] + runs[-1][2] == cx:
            runs[-1][2] += 1
        else:
            runs.append([cx, cz, 1])
    return runs
