"""The map of a whole VFS. Each field comes from the topmost mount that has it, built or editable."""

from collections.abc import Sequence

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.volume import Volume
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import built
from streamer.formats.manifest import PATH, Manifest
from streamer.maps.built_store import BuiltStore
from streamer.maps.field_store import FieldStore
from streamer.maps.outcomes import Outcomes
from streamer.maps.store import Contents, MountStore, Store
from streamer.model import grid
from streamer.model.channels import Raster, Scene, Stored, field_chunks
from streamer.model.chunks import Blocks
from streamer.model.grid import Array, Cell


class MountedStore(Store):
    def __init__(self, files: Files) -> None:
        self._files = files
        self._stores: dict[Volume, tuple[FieldStore, BuiltStore]] = {}

    def manifest(self) -> Manifest | None:
        """None if there is no world.json."""
        self._files.prefetch([PATH, built.MAP_FOLDER], contents=False)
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

    def _with_maps(self) -> list[MountStore]:
        return [store for pair in self._by_mount() for store in pair if store.has_map()]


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
