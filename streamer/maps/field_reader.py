"""Reading chunks out of field files.

Later commits may reuse a commit's clusters under us. A checksum then fails, and the reader starts again at the new
headers, keeping the frames that it has verified. Only a failure under headers that did not move is damage.

Files are opened for one use and closed, because Windows cannot replace an open file and git will want to.
"""

import functools
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeAlias, TypeVar

import numpy as np
from msgspec import Struct

from streamer.errors import CorruptDataError, LockedError, StreamerError, passing
from streamer.files.storage import blobs
from streamer.files.storage.blobs import Blob
from streamer.formats import chunk_codec, field, frames
from streamer.formats.field import Extent, Header, Index, Layer
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, Store, check_layout
from streamer.model import grid
from streamer.model.channels import Records, Stored, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Cell, Mask

_T = TypeVar("_T")
Headers: TypeAlias = dict[Cell, bytes | StreamerError]

PATIENCE_S = 10.0
_CACHED_INDEXES = 128
_DECODE_BYTES = 2**18  # Within the processor's cache.


class FieldState(Struct, frozen=True):
    """One field at one commit."""

    name: str
    header_bytes: bytes
    header: Header
    index: Index


class _Plain(Struct, frozen=True):
    """A chunk that is decompressed but not yet decoded."""

    data: bytes
    present: Mask
    what: str


class FieldReader(Store):
    """Reads field files at whichever headers its subclass says are committed."""

    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def _state(self) -> Callable[..., FieldState]:
        """Keyed by the header's bytes, which hold the index's checksum, so an entry is never out of date."""
        return functools.lru_cache(_CACHED_INDEXES)(self.state_at)

    @abstractmethod
    def committed_headers(self, fields: Sequence[Cell] | None) -> Headers: ...

    @abstractmethod
    def _open(self, cell: Cell) -> Blob: ...

    def states(self, fields: Sequence[Cell] | None) -> Outcomes[FieldState]:
        return self._at_one_commit(fields, self._states)

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        found: Outcomes[Contents] = {}
        for cell, state in self.states(fields).items():
            try:
                if (layer := layer_of(state, channel)) is not None:
                    chunk_bytes = np.zeros(field_chunks(channel) ** 2, np.int64)
                    chunk_bytes[list(layer.chunks)] = [extent.plain_bytes for extent in layer.chunks.values()]
                    found[cell] = Contents(layer.mask(), chunk_bytes.reshape(field_chunks(channel), -1))
            except StreamerError as error:
                found[cell] = error
        return found

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        groups = grid.by_square(chunks, field_chunks(channel))
        verified: dict[int, bytes] = {}

        def read(headers: Headers) -> Outcomes[_Plain]:
            found: Outcomes[_Plain] = {}
            for cell, state in self._states(headers).items():
                try:
                    found |= self._read_chunks(channel, cell, state, groups[cell], verified)
                except StreamerError as error:
                    found |= dict.fromkeys(groups[cell], error)
            return found

        plain = self._at_one_commit(list(groups), read)
        verified.clear()
        return _decode(channel, plain)

    def _at_one_commit(self, fields: Sequence[Cell] | None, read: Callable[[Headers], Outcomes[_T]]) -> Outcomes[_T]:
        headers = self.committed_headers(fields)
        deadline = time.monotonic() + PATIENCE_S
        while True:
            found = read(headers)
            if not any(isinstance(outcome, StreamerError) for outcome in found.values()):
                return found
            headers, tried = self.committed_headers(fields), headers
            if same_headers(headers, tried):
                return found
            self._check_deadline(deadline)

    def _check_deadline(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise passing(LockedError(f"{self._name}: the map keeps changing faster than it can be read"))

    def _states(self, headers: Headers) -> Outcomes[FieldState]:
        states: Outcomes[FieldState] = {}
        for cell, header in headers.items():
            try:
                states[cell] = header if isinstance(header, StreamerError) else self._state(cell, header)
            except StreamerError as error:
                states[cell] = error
        return states

    def state_at(self, cell: Cell, header_bytes: bytes) -> FieldState:
        with closing(self._open(cell)) as blob:
            header = field.decode_header(header_bytes, cell, blob.name)
            data = blob.read(header.index_cluster * field.CLUSTER_BYTES, min(header.index_bytes, blob.size_bytes()))
            return FieldState(blob.name, header_bytes, header, field.decode_index(data, header, blob.name))

    def _read_chunks(
        self, channel: Stored, cell: Cell, state: FieldState | StreamerError, chunks: list[Cell], kept: dict[int, bytes]
    ) -> Outcomes[_Plain]:
        if (layer := layer_of(state, channel)) is None:
            return {}
        side = field_chunks(channel)
        numbered = ((chunk, layer.chunks.get(chunk[1] % side * side + chunk[0] % side)) for chunk in chunks)
        extents = {chunk: extent for chunk, extent in numbered if extent is not None}
        name, fresh = self._read_frames(
            cell, {each.digest: each for each in extents.values() if each.digest not in kept}
        )
        masks, inflater = grid.split_squares(layer.mask(), channel.chunk_blocks), frames.Inflater()
        found: Outcomes[_Plain] = {}
        for (cx, cz), extent in extents.items():
            what = f'{name}: chunk ({cx}, {cz}) of "{channel.name}"'
            try:
                if extent.digest not in kept:
                    frames.check(fresh[extent.digest], extent.size_bytes, extent.digest, what)
                    kept[extent.digest] = fresh[extent.digest]
                size_bytes = extent.plain_bytes if isinstance(channel, Records) else chunk_codec.raster_bytes(channel)
                data = inflater.inflate(kept[extent.digest], size_bytes, what)
                found[cx, cz] = _Plain(data, masks[cz % side, cx % side], what)
            except CorruptDataError as error:
                found[cx, cz] = error
        return found

    def _read_frames(self, cell: Cell, extents: dict[int, Extent]) -> tuple[str, dict[int, bytes]]:
        pieces = [list(field.ranges_of(extent.runs, extent.size_bytes)) for extent in extents.values()]
        with closing(self._open(cell)) as blob:
            end = blob.size_bytes()
            ranges = [(offset, max(0, min(length, end - offset))) for each in pieces for offset, length in each]
            parts = iter(blobs.read_ranges(blob, ranges, field.CLUSTER_BYTES))
        joined = [b"".join([next(parts) for _ in each]) for each in pieces]
        return blob.name, dict(zip(extents, joined, strict=True))


def layer_of(state: FieldState | StreamerError, channel: Stored) -> Layer | None:
    """A field's part of a channel, once it is sure to mean what world.json says."""
    if isinstance(state, StreamerError):
        raise state
    layer = state.index.get(channel.name)
    if layer is None:
        return None
    check_layout(layer.layout, channel, state.name)
    written = grid.any_in(layer.mask(), channel.chunk_blocks)
    if np.flatnonzero(written).tolist() != sorted(layer.chunks):
        raise CorruptDataError(f"{state.name}: the index is damaged: its chunks are not those of its written blocks")
    return layer


def same_headers(these: Headers, those: Headers) -> bool:
    return these.keys() == those.keys() and all(
        header == those[cell] or not (isinstance(header, bytes) or isinstance(those[cell], bytes))
        for cell, header in these.items()
    )


def _decode(channel: Stored, found: Outcomes[_Plain]) -> Outcomes[Blocks]:
    decoded: Outcomes[Blocks] = {cell: each for cell, each in found.items() if isinstance(each, StreamerError)}
    good = [(cell, each) for cell, each in found.items() if isinstance(each, _Plain)]
    found.clear()
    if isinstance(channel, Records):
        for cell, each in good:
            try:
                decoded[cell] = chunk_codec.decode_records(channel, each.data, each.present, each.what)
            except CorruptDataError as error:
                decoded[cell] = error
        return decoded
    step = max(1, _DECODE_BYTES // chunk_codec.raster_bytes(channel))
    while good:
        batch, good[-step:] = good[-step:], []  # Each batch's bytes go as its samples come.
        present = np.array([each.present for _, each in batch])
        squares = chunk_codec.decode_rasters(channel, [each.data for _, each in batch], present)
        decoded.update(zip([cell for cell, _ in batch], map(Blocks, present, squares), strict=True))
    return decoded
