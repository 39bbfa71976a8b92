"""A scene channel as the core asks for it: the world's pages, generated pages, and the pages of the player's nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamer.errors import DecodeError, StreamerError, detached, is_passing, passing
from streamer.formats.scene_pages import PageId
from streamer.model.areas import Region
from streamer.model.channels import Scene
from streamer.model.grid import FIELD_BLOCKS, Cell
from streamer.model.node_table import NodeTable
from streamer.saves import nodes
from streamer.saves.node_index import UNPLACED, NodeIndex
from streamer.saves.store import SaveStore
from streamer.sources.listings import Lister
from streamer.sources.modded_scene import Page, Pages, Underlay
from streamer.sources.requests import GENERATED, SAVED, Answer, Notice, PageKey, Survey, SurveyKey


class LayeredScene:
    def __init__(
        self,
        pages: Pages,
        channel: Scene,
        block_size: float,
        lister: Lister,
        read_file: Callable[[str], bytes],
        generate: Callable[[list[Region], int], list[Any]] | None = None,
        open_save: Callable[[], SaveStore] | None = None,
    ) -> None:
        self.pages = pages
        self._channel, self._block_size, self._lister = channel, block_size, lister
        self._underlay = Underlay(pages, read_file)
        self._generate, self._open_save = generate, open_save

    def attach(self, index: NodeIndex, tell: Callable[[Notice], None]) -> None:
        """Let the save find its nodes here, and have the core read again the pages that they move to and from."""

        def on_moved(places: set[Cell]) -> None:
            name = self._channel.name
            tell(Notice(pages=[SurveyKey(name, SAVED), *(PageKey(name, (SAVED, *place)) for place in places)]))

        index.scene, index.on_moved = self._underlay, on_moved

    def survey(self, part: int) -> Survey:
        if part == GENERATED:
            return Survey(np.empty((0, 3), np.int64), np.empty((4, 0)))
        if part == SAVED:
            with self._index() as index:
                fields = np.array(index.fields(), np.int64).reshape(-1, 2)
            boxes = np.concatenate([fields.T, fields.T + 1]) * (FIELD_BLOCKS * self._block_size)
            return Survey(np.insert(fields, 0, SAVED, axis=1), boxes)
        grounds = self.pages.grounds(is_fresh=True)
        if self._open_save is not None:
            with self._index():  # The moved nodes follow a patch.
                pass
        return self._lister.survey(list(grounds), list(grounds.values()))

    def listings(self, ids: Sequence[PageId]) -> Sequence[Answer]:
        stored = [id_ for id_ in ids if id_[0] not in (SAVED, GENERATED)]
        generated = [id_ for id_ in ids if id_[0] == GENERATED]
        pages = dict(zip(stored, self.pages.read(stored) if stored else (), strict=True))
        pages |= zip(generated, self._generated(generated) if generated else (), strict=True)
        if self._open_save is not None:
            with self._index(retry=(SAVED, *UNPLACED) in ids) as index:
                pages = {id_: _changed(page, index, is_generated=id_[0] == GENERATED) for id_, page in pages.items()}
                pages |= {id_: _saved(id_[1], id_[2], index) for id_ in ids if id_[0] == SAVED}
        return [self._lister.listing(page) if isinstance(page := pages[id_], NodeTable) else page for id_ in ids]

    @contextmanager
    def _index(self, *, retry: bool = False) -> Iterator[NodeIndex]:
        assert self._open_save is not None
        index = self._open_save().nodes(self._channel.name)
        with index.lock:
            index.catch_up(retry=retry)
            yield index

    def _generated(self, ids: list[PageId]) -> list[Page]:
        assert self._generate is not None
        side = self._channel.chunk_blocks
        regions = [Region(cx * side, cz * side, side, side) for _, cx, cz in ids]
        return [self._parsed(region, made) for region, made in zip(regions, self._generate(regions, 1), strict=True)]

    def _parsed(self, region: Region, made: bytes | StreamerError) -> Page:
        what = f'{region} of "{self._channel.name}": its generator'
        if isinstance(made, StreamerError):
            return made
        try:
            rows = self._underlay.expand(made, "its nodes")
        except StreamerError as cause:
            error = DecodeError(f"{what} failed: {detached(cause)}")
            return passing(error) if is_passing(cause) else error
        for row in rows.values():
            bx, bz = (each / self._block_size for each in row.transform.position[::2])
            if row.parent is None and not (0 <= bx - region.sx <= region.width and 0 <= bz - region.sz <= region.depth):
                return DecodeError(f'{what} made "{row.name}", which stands outside those blocks')
        return nodes.table_of(rows) if rows else None


def _changed(page: Page, index: NodeIndex, *, is_generated: bool) -> Page:
    """Less the nodes that were removed or moved away."""
    if not isinstance(page, NodeTable) or not (changes := index.changes(page.names)):
        return page
    index.offer(stored := nodes.rows_of(page), changes, is_generated=is_generated)
    rows, displaced = nodes.changed(stored, changes)
    staying = {name: row for name, row in rows.items() if name not in displaced}
    return nodes.table_of(staying) if staying else None


def _saved(fx: int, fz: int, index: NodeIndex) -> Page:
    if (fx, fz) == UNPLACED:  # It fails for as long as some node cannot be placed, and the rest goes on without.
        return index.error if index.names_at(UNPLACED) else None
    return nodes.table_of(rows) if (rows := index.listed_at((fx, fz))) else None
