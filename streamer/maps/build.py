"""Making the release form of a world: one pack.

The pack is written in the order in which a game reads it, with neighbours together along a Hilbert curve, so that a
window is a few runs of bytes: world.json, the fields, the scenes' pages, their assets, and then all else.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing

from msgspec import Struct

from streamer.errors import CorruptDataError, LockedError, NotFoundError
from streamer.files.packs import writer
from streamer.files.packs.writer import PackWriter
from streamer.files.storage import disk
from streamer.files.vfs import mounts, packing
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.volume import Entry
from streamer.formats import built, field, manifest, scene_pages, scene_tree, segments
from streamer.formats.cipher import checked_key
from streamer.formats.segments import Packed
from streamer.maps import build_inputs
from streamer.maps.editor import editable_folder
from streamer.maps.field_builder import Job, build_field
from streamer.maps.field_store import FieldStore
from streamer.maps.outcomes import checked
from streamer.model import grid, limits, paths
from streamer.model.channels import Raster, Scene
from streamer.model.grid import FIELD_BLOCKS, Cell

_JOBS_AHEAD = 32

_log = logging.getLogger("streamer")


class _Scene(Struct, frozen=True):
    path: str
    pages: list[scene_pages.ScenePage] | None
    """None if an include is missing. A game then parses the scene itself, and so reports that."""
    ids: dict[str, bytes]
    """The content id of each of its files."""
    needs: list[str]
    """In the order of its pages."""


def build(
    folder: disk.Location,
    output: disk.Location,
    *,
    encryption_key: bytes | None = None,
    executor: Executor | None = None,
) -> None:
    """Write a world's folder as one pack, which appears whole or not at all.

    Fields are built on `executor`, whose workers must see `folder` at the same path. The same folder and key give
    the same bytes. A `Source` that names no file, and an earlier build that is left out, are
    warnings on the "streamer" logger.
    """
    for problem in build_pack(folder, output, encryption_key, executor, lambda share, note: None):
        _log.warning("%s", problem)


def build_pack(
    folder: disk.Location,
    output: disk.Location,
    key: bytes | None,
    executor: Executor | None,
    on_progress: Callable[[float, str], None],
) -> list[str]:
    """Returns the warnings."""
    target = disk.location_of(output)
    with ExitStack() as cleanup:
        files = Files(mounts.mounted(editable_folder(folder), cleanup, key))
        own = MountFiles(files, files.mounts()[0])
        others = build_inputs.listed(own.volume, target)
        store = FieldStore(own)
        world, headers = store.manifest(), checked(store.committed_headers(None))
        assert world is not None
        # The scenes come before the map, so that a mistake in one is told at once.
        warnings: list[str] = []
        listed = {paths.fold(each.path): each.path for each in world.channels.values() if isinstance(each, Scene)}
        scenes = []
        for path in listed.values():
            on_progress(0, path)
            scenes.append(_read_scene(files, path, world.block_size, warnings))
        loose = _loose_files(files, own, scenes, others, key, warnings)
        pack = cleanup.enter_context(writer.replacing(target, checked_key(key)))
        pack.write(manifest.PATH, manifest.encode(world))
        try:
            with closing(_in_order(executor, _jobs(own, world, headers))) as results:
                for number, entries in enumerate(results, 1):
                    for path, packed in entries:
                        pack.write_packed(path, packed)
                    on_progress(0.1 + 0.7 * number / len(headers), "the map")
        except (CorruptDataError, NotFoundError):
            if store.committed_headers(None) != headers:
                raise LockedError(f"{files.name} was edited while it was being built; build it again") from None
            raise
        for scene in scenes:
            _write_scene(pack, scene)
        for number, path in enumerate(loose, 1):
            packing.add(pack, own.volume, path)
            on_progress(0.8 + 0.2 * number / len(loose), path)
    return warnings


def _loose_files(
    files: Files, own: MountFiles, scenes: list[_Scene], others: list[Entry], key: bytes | None, warnings: list[str]
) -> list[str]:
    """First what the scenes name, which goes in whatever it is."""
    needed = dict.fromkeys(path for scene in scenes for path in scene.needs)
    named = {entry.path: entry for entry in filter(None, map(own.find, needed))}
    build_inputs.refuse_pointers(named.values())
    in_archives = [entry.location for path in needed if own.find(path) is None and (entry := files.find(path))]
    for entry in others:
        reason = None if entry.path in named else build_inputs.reason_to_leave_out(entry, key)
        if reason and not any(each.startswith(f"{entry.location}/") for each in in_archives):
            warnings.append(f'"{entry.path}" is left out: {reason}')
        else:
            named[entry.path] = entry
    return [path for path in named if paths.fold(path) != manifest.PATH]


def _jobs(own: MountFiles, world: manifest.Manifest, headers: dict[Cell, bytes]) -> Iterator[Job]:
    encoded = manifest.encode(world)
    rasters = [each for each in world.channels.values() if isinstance(each, Raster)]
    reach = max((-(-each.border // (FIELD_BLOCKS * each.samples)) for each in rasters), default=0)
    for fx, fz in sorted(headers, key=grid.hilbert_index):
        around = {}
        for cell in headers.keys() & grid.cells_under(fx - reach, fz - reach, 2 * reach + 1, 2 * reach + 1, 1):
            entry = own.find(field.path_of(cell))
            around[cell] = entry.location if entry else os.path.join(own.name, field.path_of(cell)), headers[cell]
        yield Job((fx, fz), encoded, around)


def _in_order(executor: Executor | None, jobs: Iterable[Job]) -> Generator[list[tuple[str, Packed]], None, None]:
    """`Executor.map` would submit every job at once, and hold every result that came early."""
    if executor is None:
        yield from map(build_field, jobs)
        return
    running: deque[Future[list[tuple[str, Packed]]]] = deque()
    try:
        for job in jobs:
            running.append(executor.submit(build_field, job))
            if len(running) == _JOBS_AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def _read_scene(files: Files, path: str, block_size: float, warnings: list[str]) -> _Scene:
    ids = {}

    def read(name: str) -> bytes:
        data = files.read(name, limits.SCENE_BYTES)
        ids[name] = segments.content_id(data)
        return data

    tree = scene_tree.load(path, read)
    for error in tree.errors:
        if not isinstance(error, NotFoundError):
            raise error
        warnings.append(f"{path}: broken Source: {error}")
    users: dict[str, str] = {}
    pages = list(scene_pages.split(tree.nodes, block_size))
    pages.sort(key=lambda page: (page.id[0], grid.hilbert_index(page.id[1:3])))
    for page in pages:
        for asset, name in zip(page.nodes.assets(), page.nodes.names, strict=True):
            if asset is not None:
                users.setdefault(asset, name)
    missing = [asset for asset in users if files.find(asset) is None]
    warnings += [f'{path}: node "{users[asset]}": broken Source: there is no file "{asset}"' for asset in missing]
    return _Scene(path, None if tree.errors else pages, ids, [*users, *ids])


def _write_scene(pack: PackWriter, scene: _Scene) -> None:
    if scene.pages is None:
        return
    listed = []
    for page in scene.pages:
        pack.write(built.scene_path(scene.path, page.id), data := scene_pages.encode(page.nodes))
        listed.append((page.id[:4], page.ground, segments.content_id(data)))
    shards = built.encode_names([page.nodes.names for page in scene.pages])
    index = built.SceneIndex(list(scene.ids.items()), listed, len(shards))
    pack.write(built.scene_path(scene.path), built.encode_scene(index))
    for number, shard in enumerate(shards):
        pack.write(built.names_path(scene.path, number), shard)
