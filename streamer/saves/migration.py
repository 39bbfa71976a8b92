"""Reading a save of format 1, which was an editable world whose channels held only what the player changed."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from streamer.errors import InvalidInputError, StreamerError
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files, MountFiles
from streamer.formats import frames, manifest, saves
from streamer.formats.manifest import Manifest
from streamer.formats.saves import NodeChange
from streamer.maps.field_store import FieldStore
from streamer.maps.outcomes import checked
from streamer.model import grid
from streamer.model.channels import Raster, Records, Scene, Stored, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Cell
from streamer.saves import ground, nodes
from streamer.saves.database import Database, place_of, sealed
from streamer.saves.node_index import UNPLACED, Entry, NodeIndex

_PREFIXES = "values:", "marks:", "nodes:"
_WRITTEN, _DELETED = 1, 2
_NODE_BLOCKS = list(grid.cells_under(0, 0, 16, 16, 1))


def is_old_save(described: Manifest) -> bool:
    return all(name.startswith(_PREFIXES) for name in described.channels)


def copy(folder: Path, database: Database) -> bool:
    """Into a new database. It writes nothing to the folder. Returns whether all of it could be read."""
    with ExitStack() as cleanup:
        files = Files(mounts.mounted(folder, cleanup))
        store = FieldStore(MountFiles(files, files.mounts()[0]))
        if (old := store.manifest()) is None or not is_old_save(old):
            raise InvalidInputError(f"{folder} holds a world, not a saved game; give save= a folder of its own")
        channels, is_whole = [], True
        for name, channel in old.channels.items():
            kind, _, own_name = name.partition(":")
            assert not isinstance(channel, Scene)
            if kind == "nodes":
                _copy_nodes(store, channel, own_name, database)
            elif kind == "values" and isinstance(marks := old.channels.get(f"marks:{own_name}"), Raster):
                channels.append(_renamed(channel, own_name))
                is_whole &= _copy_ground(store, channel, marks, channels[-1], old.block_size, database)
        described = manifest.encode(manifest.make(old.block_size, channels))
        database.insert("meta", [("manifest", sealed(described, "manifest"))])
        return is_whole


def _renamed(channel: Stored, name: str) -> Stored:
    if isinstance(channel, Records):
        return Records(name, channel.dtype, chunk_blocks=channel.chunk_blocks)
    return Raster(name, channel.dtype, samples=channel.samples, bands=channel.bands, chunk_blocks=channel.chunk_blocks)


def _copy_nodes(store: FieldStore, stored: Stored, channel: str, database: Database) -> None:
    entries = {}
    for block in checked(store.load(stored, _NODE_BLOCKS)).values():
        changes = frames.unpack(block.data.tobytes(), dict[str, NodeChange], f'the saved nodes of "{channel}"')
        for name, change in changes.items():
            needs_place = change.spec or (nodes.displaces(change) and not change.hides)
            entries[name] = Entry(change, places=frozenset({UNPLACED} if needs_place else ()))
    NodeIndex(database, channel, 1).write(database, entries)


def _copy_ground(
    store: FieldStore, values: Stored, marks: Raster, channel: Stored, block_size: float, database: Database
) -> bool:
    side, is_whole = field_chunks(channel), True
    for (fx, fz), contents in store.contents(marks, None).items():
        # Of a damaged field, all: each chunk will then report it.
        sizes = np.ones((side, side)) if isinstance(contents, StreamerError) else contents.chunk_bytes
        cells: list[Cell] = [(fx * side + x, fz * side + z) for z, x in np.argwhere(sizes).tolist()]
        written, rows = store.load(values, cells), []
        for cell, marked in store.load(marks, cells).items():
            changes, own = ground.unchanged(channel, cell, block_size), written.get(cell)
            for error in (marked, own):
                if isinstance(error, OSError):
                    raise error
            if isinstance(marked, StreamerError) or isinstance(own, StreamerError):
                changes.lost[:], is_whole = True, False
            else:
                _fill(changes, marked, own)
            rows.append((channel.name, place_of(*cell), *cell, sealed(changes.encode(), "chunk", channel.name, *cell)))
        database.insert("chunks", rows)
    return is_whole


def _fill(changes: ground.ChunkChanges, marks: Blocks, values: Blocks | None) -> None:
    side = len(changes.deleted)
    changes.deleted[:] = grid.split_squares(marks.data == _DELETED, len(marks.data) // side).any(axis=(2, 3))
    if values is not None and isinstance(changes, ground.RasterChanges):
        changes.written[:] = (marks.data == _WRITTEN)[..., None]
        changes.values[changes.written] = values.data.reshape(changes.values.shape)[changes.written]
    elif values is not None:
        for row, column in np.argwhere(marks.data == _WRITTEN).tolist():
            block = values.block(column, row)
            changes.apply(saves.WriteBlock("", column, row, None if block is None else block.tobytes()))
