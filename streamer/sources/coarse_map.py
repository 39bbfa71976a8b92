"""A level above 0 of a map channel, with mods and the save laid over it, and generated ground under it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.maps import assembly
from streamer.maps.mounted_store import MountedStore
from streamer.maps.outcomes import checked
from streamer.model import grid, interpolation, thinning
from streamer.model.channels import Raster, Records, Stored, chunk_side
from streamer.model.chunks import Blocks
from streamer.model.grid import FIELD_BLOCKS, Array, Cell, Mask
from streamer.saves import ground
from streamer.saves.coarse import CoarseRaster, CoarseRecords

Stratum = tuple[MountedStore, Blocks] | CoarseRaster | CoarseRecords
"""What one world, or one save, has in a chunk."""


def composed(channel: Stored, level: int, floor: Any, strata: Sequence[Stratum]) -> Blocks | None:
    """Lowest first. `floor` is what the generator made, if it was asked. It may raise, since it may have to read."""
    present = _present(channel, level, strata)
    if floor is None and not present.any():
        return None
    if isinstance(channel, Raster):
        return _raster(channel, present, floor, strata)
    assert isinstance(channel, Records)
    rows, blocks = _records(channel, floor, strata)
    x, z = ((blocks >> level) % channel.chunk_blocks).T
    numbers = z * channel.chunk_blocks + x
    order = np.lexsort((*blocks.T, numbers))
    counts = np.bincount(numbers, minlength=present.size).reshape(present.shape)
    return Blocks(present, rows[order].reshape(-1).view(channel.dtype), counts, record_blocks=blocks[order])


def _raster(channel: Raster, present: Mask, floor: Any, strata: Sequence[Any]) -> Blocks:
    side = chunk_side(channel)
    under = assembly.filled(channel, side, side) if floor is None else floor
    square, written = under.copy(), np.zeros((side, side), bool)
    for each in strata:
        if isinstance(each, CoarseRaster):
            square[each.deleted] = under[each.deleted]
            np.copyto(square.reshape(each.values.shape), each.values, where=each.written)
            written = (written & ~each.deleted) | each.written.any(axis=2)
        else:
            own = slice(None) if each[1].written is None else each[1].written
            square[own], written[own] = each[1].data[own], True
    return Blocks(present, square, written=written if floor is None and not written.all() else None)


def _records(channel: Records, floor: Any, strata: Sequence[Any]) -> tuple[Array, Array]:
    """The bytes of each record, and its block."""
    width, made = channel.dtype.itemsize, floor or {}
    counts = np.array([len(data) // width for data in made.values()], np.intp)
    floor_rows = np.frombuffer(b"".join(made.values()), np.uint8).reshape(-1, width)
    floor_blocks = np.array(list(made), np.int64).reshape(-1, 2).repeat(counts, axis=0)
    rows, blocks = floor_rows, floor_blocks
    for each in strata:
        if isinstance(each, CoarseRecords):
            stays = ~_among(blocks, np.concatenate([each.deleted_blocks, each.replaced_blocks]))
            uncovered = _among(floor_blocks, each.deleted_blocks)
            rows = np.concatenate([rows[stays], floor_rows[uncovered]])
            blocks = np.concatenate([blocks[stays], floor_blocks[uncovered]])
            rows, blocks = _without(rows, blocks, each.removed) if each.removed else (rows, blocks)
            added, added_blocks = each.added, each.added_blocks
        else:
            stays = ~_are_written(each[0], channel, blocks)
            rows, blocks = rows[stays], blocks[stays]
            added, added_blocks = thinning.bytes_of(each[1].data), each[1].record_blocks
        rows, blocks = np.concatenate([rows, added]), np.concatenate([blocks, added_blocks])
    return rows, blocks


def _without(rows: Array, blocks: Array, removed: dict[Cell, bytes]) -> tuple[Array, Array]:
    is_concerned = _among(blocks, np.array(list(removed)))
    own_rows, own_blocks = rows[is_concerned], blocks[is_concerned]
    parts = [(rows[~is_concerned], blocks[~is_concerned])]
    for block, places in interpolation.by_chunk(*own_blocks.T):
        kept = np.frombuffer(ground.without(own_rows[places].tobytes(), removed[block], rows.shape[1])[0], np.uint8)
        parts.append((kept := kept.reshape(-1, rows.shape[1]), own_blocks[places[: len(kept)]]))
    return np.concatenate([each for each, _ in parts]), np.concatenate([each for _, each in parts])


def _present(channel: Stored, level: int, strata: Sequence[Any]) -> Mask:
    side = channel.chunk_blocks
    present, worlds = np.zeros((side, side), bool), list[MountedStore]()
    saved = np.zeros_like(present)
    for each in strata:
        if isinstance(each, tuple):
            present |= each[1].present
            worlds.append(each[0])
        else:
            for square, places in interpolation.by_chunk(*(each.deleted_blocks >> level).T):
                if present[at := (square[1] % side, square[0] % side)] and not each.cells[at]:
                    present[at] = _has_other_blocks(worlds, channel, level, square, each.deleted_blocks[places])
            saved |= each.cells
    present |= saved
    return present


def _has_other_blocks(worlds: list[MountedStore], channel: Stored, level: int, square: Cell, gone: Array) -> bool:
    """Under one cell. It is seldom far to the first."""
    size = 2**level
    x, z = square[0] * size, square[1] * size
    for world in worlds:
        fields = [(x // FIELD_BLOCKS, z // FIELD_BLOCKS)]
        if size > FIELD_BLOCKS:
            fields = grid.by_square(world.fields(), size // FIELD_BLOCKS).get(square, [])
        for field in fields:
            for contents in checked(world.contents(channel, [field])).values():
                written = np.argwhere(contents.blocks.T) + np.array(field) * FIELD_BLOCKS
                if ((written >> level == square).all(axis=1) & ~_among(written, gone)).any():
                    return True
    return False


def _are_written(world: MountedStore, channel: Stored, blocks: Array) -> Mask:
    are_written, groups = np.zeros(len(blocks), bool), dict(interpolation.by_chunk(*(blocks // FIELD_BLOCKS).T))
    for field, contents in checked(world.contents(channel, list(groups))).items() if groups else ():
        are_written[groups[field]] = contents.blocks[tuple(blocks[groups[field]].T[::-1] % FIELD_BLOCKS)]
    return are_written


def _among(blocks: Array, others: Array) -> Mask:
    """Both have rows of (bx, bz). A double holds any block's coordinate exactly."""
    among: Mask = np.isin(blocks @ [1, 1j], others @ [1, 1j])
    return among
