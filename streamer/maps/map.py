"""The map for tools: blocking reads of blocks and samples."""

from collections.abc import Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamer.errors import InvalidInputError
from streamer.files.vfs import mounts
from streamer.files.vfs.files import Files
from streamer.maps import earth, sampling
from streamer.maps.mounted_store import MountedStore
from streamer.maps.outcomes import checked
from streamer.maps.store import Store
from streamer.model import channels, checks, grid, interpolation, limits
from streamer.model.channels import Channel, Raster
from streamer.model.grid import FIELD_BLOCKS, Array, Mask
from streamer.model.interpolation import Method


class Map(earth.Placed):
    """A world's channels, read by block or by sample. Calls wait for the disk, and each sees one commit."""

    def __init__(self, files: Files, cleanup: ExitStack) -> None:
        self._files = files
        self._known_crs: str | None = None
        self._mounted = MountedStore(files)
        self._store: Store = self._mounted
        self._manifest = self._mounted.require_manifest()
        self._cleanup: ExitStack | None = cleanup.pop_all()

    @property
    def channels(self) -> Mapping[str, Channel]:
        self._refresh()
        return self._manifest.channels

    @property
    def block_size(self) -> float:
        return self._manifest.block_size

    def extent(self, channel: str) -> tuple[int, int, int, int] | None:
        """The bx0, bz0, bx1 and bz1 around the written blocks, or None if there are none."""
        boxes = []
        stored = channels.find_stored(self._channels_with(channel), channel)
        for (fx, fz), contents in checked(self._store.contents(stored, None)).items():
            columns = (np.flatnonzero(contents.blocks.any(axis=0)) + fx * FIELD_BLOCKS).tolist()
            rows = (np.flatnonzero(contents.blocks.any(axis=1)) + fz * FIELD_BLOCKS).tolist()
            if rows:
                boxes.append((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
        return grid.enclosing(boxes)

    def read_block(self, channel: str, bx: int, bz: int) -> Array | None:
        """A copy of one block, or None if it was never written."""
        stored = channels.find_stored(self._channels_with(channel), channel)
        cx, column = divmod(checks.whole(bx, "bx"), stored.chunk_blocks)
        cz, row = divmod(checks.whole(bz, "bz"), stored.chunk_blocks)
        blocks = checked(self._store.load(stored, [(cx, cz)])).get((cx, cz))
        block = blocks.block(column, row) if blocks else None
        return None if block is None else block.copy()

    def read_samples(self, channel: str, sx: int, sz: int, width: int, depth: int) -> Array:
        """A [z, x] array of any rectangle of a raster, with `fill` where nothing was written."""
        raster = channels.find_raster(self._channels_with(channel), channel)
        sx, sz = sample_origin(raster, sx, sz)
        width, depth = checks.whole(width, "width", 0), checks.whole(depth, "depth", 0)
        size_bytes = width * depth * raster.bands * raster.dtype.itemsize
        channels.check_bytes(f"a read of {width}×{depth} samples", size_bytes, limits.READ_SAMPLES_BYTES)
        return self._store.read_samples(raster, sx, sz, width, depth)

    def sample(self, channel: str, x: ArrayLike, z: ArrayLike, method: Method = "triangle") -> Any:
        """A raster's value at (x, z), for numbers or arrays, as `World.sample` gives it once all is loaded."""
        raster = channels.find_raster(self._channels_with(channel), channel)
        interpolation.check_method(method)
        xs, zs = checks.points(x, z)
        values = sampling.sample(self._store, raster, self.block_size, xs.ravel(), zs.ravel(), method)
        values = values.reshape(xs.shape if raster.bands == 1 else (*xs.shape, raster.bands))
        return values if values.ndim else float(values)

    def close(self) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup is not None:
            cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def _crs(self) -> str | None:
        """An import may give a world its place at any time, but never moves it."""
        if self._known_crs is None:
            self._check_open()
            self._known_crs = earth.crs_in(self._files, self._manifest)
        return self._known_crs

    def _refresh(self) -> None:
        """An editor may have added a channel."""
        if self._cleanup is not None:
            self._manifest = self._mounted.require_manifest()

    def _channels_with(self, name: str) -> Mapping[str, Channel]:
        self._check_open()
        if not isinstance(name, str) or name not in self._manifest.channels:
            self._refresh()
        return self._manifest.channels

    def _check_open(self) -> None:
        if self._cleanup is None:
            raise InvalidInputError(f"this {type(self).__name__} is closed")


def open_map(source: mounts.Source, *, encryption_key: bytes | None = None) -> Map:
    """Open the map of a folder or pack for reading. An editor or a patcher may be at work on it meanwhile."""
    with ExitStack() as cleanup:
        return Map(Files(mounts.mounted(source, cleanup, encryption_key)), cleanup)


def written_blocks(opened: Map, channel: Raster, bx: int, bz: int, width: int, depth: int) -> Mask:
    """A [z, x] mask of a rectangle of blocks."""
    written, fields = np.zeros((depth, width), bool), list(grid.cells_under(bx, bz, width, depth, FIELD_BLOCKS))
    for cell, contents in checked(opened._store.contents(channel, fields)).items():
        in_field, in_mask = grid.overlap(cell, FIELD_BLOCKS, bx, bz, width, depth)
        written[in_mask] = contents.blocks[in_field]
    return written


def sample_origin(channel: Raster, sx: int, sz: int) -> tuple[int, int]:
    limit = limits.BLOCK_COORDINATE * channel.samples
    return checks.whole(sx, "sx", -limit, limit), checks.whole(sz, "sz", -limit, limit)
