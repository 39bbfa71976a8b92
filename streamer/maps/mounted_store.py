"""The map of a whole VFS. Each field comes from the topmost mount that has it, built or editable."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from types import MappingProxyType

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.files.net.cache import Cache
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.volume import Volume
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import built
from streamer.formats.levels import HIGHEST
from streamer.formats.manifest import CRS_PATH, PATH, Manifest
from streamer.maps.built_store import BuiltStore
from streamer.maps.field_store import FieldStore
from streamer.maps.levels import prefetching
from streamer.maps.levels.census import Source
from streamer.maps.levels.prefetching import Wanted
from streamer.maps.levels.store import Levels, LevelStore
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, MountStore, Store
from streamer.model import checks, grid
from streamer.model.channels import Raster, Scene, Stored, border_chunks, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell

_NOTHING: Wanted = MappingProxyType({})


class MountedStore(Store):
    def __init__(self, files: Files, cache: Cache | None = None) -> None:
        """Levels that have to be worked out are kept in `cache`."""
        self._levels = Levels(self._sources, cache)
        self._files = files
        self._stores: dict[Volume, tuple[FieldStore, BuiltStore]] = {}

    def manifest(self) -> Manifest | None:
        """None if there is no world.json."""
        self._files.prefetch([PATH, CRS_PATH, built.MAP_FOLDER, built.LEVELS_INDEX], contents=False)
        for mount, (editable, _) in zip(self._files.mounts(), self._by_mount(), strict=False):
            if (found := editable.manifest()) is not None:
                has_map = not all(isinstance(channel, Scene) for channel in found.channels.values())
                if has_map and isinstance(mount._volume, WebFolder) and not self._with_maps():
                    raise InvalidInputError(
                        f"{self._files.name}: a map behind a URL must be built; see `streamer build`"
                    )
                return found
        return None

    def require_manifest(self) -> Manifest:
        found = self.manifest()
        if found is None:
            raise self._files.refusal(PATH) or NotFoundError(f"{self._files.name} is not a world: it has no {PATH}")
        return found

    def level(self, level: int) -> Store:
        """The same channels with blocks 2^level times as wide."""
        return LevelStore(self._levels, level) if checks.whole(level, "a level", 0, HIGHEST) else self

    def prefetch(self, *, fields: Wanted = _NOTHING, chunks: Wanted = _NOTHING) -> None:
        """Before `contents` of these fields and `load_padded` of these chunks, so that they share their round trips.

        Each is by (channel, level). It costs nothing if no mount is remote, and reading reports any problem.
        """
        if self._files.is_remote():
            with suppress(StreamerError):
                census = self._levels.census()
                prefetching.heads(census, fields)
                prefetching.tiles(census, {key: _with_borders(*key, cells) for key, cells in chunks.items()})

    def fields(self) -> list[Cell]:
        return sorted({cell for store in self._with_maps() for cell in store.fields()})

    def contents(self, channel: Stored, fields: Sequence[Cell] | None) -> Outcomes[Contents]:
        if len(stores := self._with_maps()) == 1:
            return stores[0].contents(channel, fields)
        owned, errors = _share_out(stores, self.fields() if fields is None else fields)
        found: Outcomes[Contents] = dict(errors)
        for store, cells in owned.items():
            found |= store.contents(channel, cells)
        return found

    def load(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        if len(stores := self._with_maps()) == 1:
            return stores[0].load(channel, chunks)
        groups = grid.by_square(chunks, field_chunks(channel))
        owned, errors = _share_out(stores, list(groups))
        found: Outcomes[Blocks] = {chunk: error for cell, error in errors.items() for chunk in groups[cell]}
        for store, cells in owned.items():
            found |= store.load(channel, [chunk for cell in cells for chunk in groups[cell]])
        return found

    def load_padded(self, channel: Stored, chunks: Sequence[Cell]) -> Outcomes[Blocks]:
        # With more than one map, a built border may be of a neighbour that has since been overridden.
        stores = self._with_maps()
        return stores[0].load_padded(channel, chunks) if len(stores) == 1 else super().load_padded(channel, chunks)

    def read_samples(self, channel: Raster, sx: int, sz: int, width: int, depth: int) -> Array:
        if len(stores := self._with_maps()) == 1:
            return stores[0].read_samples(channel, sx, sz, width, depth)
        return super().read_samples(channel, sx, sz, width, depth)

    def _by_mount(self) -> list[tuple[FieldStore, BuiltStore]]:
        stores, mounts = self._stores, {mount._volume: mount for mount in self._files.mounts()}
        if list(stores) != list(mounts):
            views = {volume: MountFiles(self._files, mount) for volume, mount in mounts.items()}
            stores = {each: stores.get(each) or (FieldStore(view), BuiltStore(view)) for each, view in views.items()}
            self._stores = stores
        return list(stores.values())

    def _sources(self) -> list[Source]:
        sources = []
        for editable, packed in self._by_mount():
            if editable.has_map():
                sources.append(Source(editable, editable.committed_fields(), None))
            if packed.has_map():
                levels = packed.levels()
                sources.append(Source(packed, levels.index.fields if levels else packed.fields(), levels))
        return sources

    def _with_maps(self) -> list[MountStore]:
        return [store for pair in self._by_mount() for store in pair if store.has_map()]


def _with_borders(channel: Stored, level: int, chunks: Collection[Cell]) -> Collection[Cell]:
    """The tiles of level 0 hold their own."""
    if not (level and (reach := border_chunks(channel))):
        return chunks
    wide = 2 * reach + 1
    return {other for cx, cz in chunks for other in grid.cells_under(cx - reach, cz - reach, wide, wide, 1)}


def _share_out(
    stores: list[MountStore], fields: Sequence[Cell]
) -> tuple[dict[MountStore, list[Cell]], dict[Cell, StreamerError]]:
    owned: dict[MountStore, list[Cell]] = {}
    errors = {}
    for cell in fields:
        try:
            if (owner := next((store for store in stores if store.has_field(cell)), None)) is not None:
                owned.setdefault(owner, []).append(cell)
        except StreamerError as error:
            errors[cell] = error
    return owned, errors
