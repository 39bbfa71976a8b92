"""Reading all of a world or an archive, to name whatever is damaged."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from msgspec import Struct

from streamer.errors import CorruptDataError, LimitError, NotFoundError, StreamerError
from streamer.files.packs.reader import Snapshot
from streamer.files.storage import blobs
from streamer.files.vfs import archives, packing
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.folder import Folder
from streamer.files.vfs.mounts import VFS
from streamer.files.vfs.pack_volume import PackVolume
from streamer.files.vfs.volume import Entry, Volume, is_archive
from streamer.files.vfs.web_volumes import WebFolder
from streamer.formats import built, lfs, node_ranges, pack, scene_tree
from streamer.maps.levels import halving, stored
from streamer.maps.mounted_store import MountedStore
from streamer.model import grid, limits
from streamer.model.channels import Scene, Stored, field_chunks
from streamer.model.grid import Cell

_Check = Callable[[], object]


class Report(Struct):
    name: str
    checked: int = 0
    damage: dict[str, None] = {}
    warnings: list[str] = []


def verify_source(source: str, key: bytes | None, on_progress: Callable[[float], None]) -> Report:
    """With a cache of its own: a copy that was downloaded earlier says nothing of what the server has now."""
    with tempfile.TemporaryDirectory(prefix="streamer-") as cache, VFS(cache=cache) as vfs:
        mount = vfs.mount(source, encryption_key=key)
        return _Verifier(Files(vfs), mount._archives).run(mount._volume, on_progress)


class _Verifier:
    def __init__(self, files: Files, inside: archives.Archives) -> None:
        self._files = files
        self._archives = inside
        self._report = Report(files.name)

    def run(self, volume: Volume, on_progress: Callable[[float], None]) -> Report:
        checks: list[_Check] = []
        for listing in (self._of_volume(volume, 0), self._of_world(volume)):
            self._attempt(partial(checks.extend, listing))
        for number, check in enumerate(checks, 1):
            self._attempt(check)
            on_progress(number / len(checks))
        self._report.checked = len(checks)
        return self._report

    def _attempt(self, check: _Check) -> None:
        try:
            check()
        except StreamerError as error:
            self._report.damage[str(error)] = None

    def _of_volume(self, volume: Volume, depth: int) -> Iterator[_Check]:
        if isinstance(volume, PackVolume):
            yield from self._of_pack(volume, depth)
            return
        self._report.warnings += volume.left_out
        for entry in volume.walk(lambda path: isinstance(volume, Folder) and path.rpartition("/")[2].startswith(".")):
            yield partial(self._check_file, volume, entry, depth)

    def _check_file(self, volume: Volume, entry: Entry, depth: int) -> None:
        if not isinstance(volume, Folder):  # A loose file has no checksum to fail.
            for _ in blobs.pieces_of(entry.open()):
                pass
        self._check_contents(entry, depth)

    def _of_pack(self, volume: PackVolume, depth: int) -> Iterator[_Check]:
        reader = volume.reader
        snapshot = reader.snapshot()
        for slot in (0, 1):
            try:
                pack.decode_slot(snapshot.slots, slot, reader.name)
            except CorruptDataError:
                self._report.warnings.append(
                    f"{reader.name}: one of its two headers is torn; the next write repairs it"
                )
        for extent in snapshot.leaves:
            try:
                records = [record for _, record in reader.leaf(extent).items() if not record.is_folder]
            except CorruptDataError as error:
                lost = f"up to {pack.LEAF_ENTRIES} entries at byte {extent.offset} are lost"
                self._report.damage[f"{error}; {lost}"] = None
                continue
            for record in records:
                yield partial(self._check_entry, volume, record.path, depth)

    def _check_entry(self, volume: PackVolume, path: str, depth: int) -> None:
        def verify(snapshot: Snapshot) -> None:
            if (record := volume.reader.find(snapshot, path)) is not None:
                volume.reader.verify(record)

        volume.reader.at_newest(verify)
        for needed in _needed_by(volume, path):
            if volume.find(needed) is None:
                self._report.damage[f"{volume.name} is damaged: {needed} is missing"] = None
        if (entry := volume.find(path)) is not None:
            self._check_contents(entry, depth)

    def _check_contents(self, entry: Entry, depth: int) -> None:
        if packing.is_pointer(entry):
            raise lfs.pointer_error(entry.location)
        # macOS keeps the attributes of a.zip in ._a.zip.
        if not is_archive(entry.path) or entry.path.rpartition("/")[2].startswith("._"):
            return
        if depth == limits.ARCHIVE_NESTING:
            raise LimitError(f"{entry.location}: archives are nested past the limit of {depth}")
        with closing(self._archives.open(entry.open())) as inner:
            for check in self._of_volume(inner, depth + 1):
                self._attempt(check)

    def _of_world(self, volume: Volume) -> Iterator[_Check]:
        store = MountedStore(self._files)
        # A server's folder cannot be listed, so without a world there would be nothing to check.
        world = store.require_manifest() if isinstance(volume, WebFolder) else store.manifest()
        if world is None and isinstance(volume, Folder):
            self._report.warnings.append(f"{self._files.name} has no world.json, so only its archives were checked")
        for channel in world.channels.values() if world else ():
            if isinstance(channel, Scene):
                yield partial(self._check_scene, channel)
            else:
                yield from (partial(self._check_field, store, channel, cell) for cell in store.fields())
        if world and (levels := stored.find(MountFiles(self._files, self._files.mounts()[0]))):
            yield from self._of_levels(
                levels, [each for each in world.channels.values() if not isinstance(each, Scene)]
            )

    def _of_levels(self, levels: stored.StoredLevels, channels: list[Stored]) -> Iterator[_Check]:
        cells = set(levels.index.fields)
        for level in range(1, levels.index.top + 1):
            cells = set(grid.by_square(cells, 2))
            yield from (partial(self._check_node, levels, c, level, cell) for c in channels for cell in sorted(cells))
        if levels.is_stale():
            self._report.warnings.append(stored.stale_warning(self._files.name))

    def _check_node(self, levels: stored.StoredLevels, channel: Stored, level: int, cell: Cell) -> None:
        try:
            if (layer := levels.head(channel, level, cell)) is not None:
                for place in layer.tiles:
                    levels.tile(channel, halving.area_of(level, cell, layer, place), cell, place)
        except StreamerError:
            if levels.is_current():  # Otherwise a patch has landed, and these are no longer the pack's levels.
                raise

    def _check_field(self, store: MountedStore, channel: Stored, cell: Cell) -> None:
        side = field_chunks(channel)
        for row in range(side):
            chunks = list(grid.cells_under(cell[0] * side, cell[1] * side + row, side, 1, 1))
            errors = [each for each in store.load(channel, chunks).values() if isinstance(each, StreamerError)]
            self._report.damage |= dict.fromkeys(map(str, errors))

    def _check_scene(self, channel: Scene) -> None:
        tree = scene_tree.load(channel.path, lambda path: self._files.read(path, limits.SCENE_BYTES))
        self._report.damage |= dict.fromkeys(str(each) for each in tree.errors if not isinstance(each, NotFoundError))
        named = dict.fromkeys([*tree.nodes.sources, *node_ranges.users_by_asset(tree.nodes)])
        missing = [path for path in named if path and not self._has(path)]
        self._report.warnings += [f'{channel.path}: broken Source: there is no file "{path}"' for path in missing]

    def _has(self, path: str) -> bool:
        if (entry := self._files.find(path)) is not None and packing.is_pointer(entry):
            self._report.damage[str(lfs.pointer_error(entry.location))] = None  # A server's files are met only here.
        return entry is not None


def _needed_by(volume: Volume, path: str) -> list[str]:
    """The parts of a built world that this one makes no sense without. With no head, a field would read as empty."""
    if (cell := built.field_of(path)) is not None:
        return [built.head_path(cell)]
    if (head := built.level_head_of(path)) is not None:
        return [head, built.LEVELS_INDEX]
    if not built.is_scene_index(path) or (entry := volume.find(path)) is None:
        return []
    index = built.decode_scene(blobs.read_whole(entry.open(), limits.SCENE_BYTES), entry.location)
    return built.page_paths(path, index)
