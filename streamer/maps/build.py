"""Making the release form of a world: one pack.

The pack is written in the order in which a game reads it, with neighbours together along a Hilbert curve, so that a
window is a few runs of bytes: world.json, the fields, the scenes' pages, their assets, all other files, and the levels.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streamer.errors import CorruptDataError, LockedError, NotFoundError
from streamer.files.packs import writer
from streamer.files.storage import disk
from streamer.files.vfs import mounts, packing
from streamer.files.vfs.files import Files, MountFiles
from streamer.files.vfs.volume import Entry
from streamer.formats import built, field, manifest
from streamer.formats.cipher import checked_key
from streamer.maps import build_inputs, earlier_build, sparse_checkout
from streamer.maps.editor import editable_folder
from streamer.maps.field_reader import Headers, same_headers
from streamer.maps.field_store import FieldStore, LocatedFields
from streamer.maps.map_plan import MapPlan
from streamer.maps.map_writer import MapWriter, Progress
from streamer.maps.outcomes import checked
from streamer.maps.scene_builder import BuiltScene, build_scene
from streamer.model import paths
from streamer.model.channels import Scene

_log = logging.getLogger("streamer")


def build(
    folder: disk.Location,
    output: disk.Location,
    *,
    encryption_key: bytes | None = None,
    executor: Executor | None = None,
    levels: bool = True,
) -> None:
    """Write a world's folder as one pack, which appears whole or not at all.

    The map is built on `executor`, whose workers must see `folder` at the same path. What has not changed is copied
    from the build at `output`, if there is one; the same folder and key give the same bytes either way. Without
    `levels`, a game that wants levels of detail works them out. A `Source` that names no file, and an earlier build
    that is left out, are warnings on the "streamer" logger.
    """
    for problem in build_pack(folder, output, encryption_key, executor, levels, lambda share, note: None):
        _log.warning("%s", problem)


def build_pack(
    folder: disk.Location,
    output: disk.Location,
    key: bytes | None,
    executor: Executor | None,
    has_levels: bool,
    on_progress: Callable[[float, str], None],
) -> list[str]:
    """Returns the warnings."""
    target, location, key = disk.location_of(output), editable_folder(folder), checked_key(key)
    warnings = sparse_checkout.check(location)
    # The commit comes last: it needs the memory that the rest has used, and on Windows the earlier build closed.
    with ExitStack() as committing, ExitStack() as cleanup:
        files = Files(mounts.mounted(location, cleanup, key))
        _Source(files, target, key, cleanup, warnings, on_progress).write(
            committing.enter_context(writer.replacing(target, key, built.GENERATION)), executor, has_levels
        )
    return warnings


class _Source:
    """A world, read as far as is needed to tell of any mistake in it before the long work begins."""

    def __init__(
        self,
        files: Files,
        target: Path,
        key: bytes | None,
        cleanup: ExitStack,
        warnings: list[str],
        on_progress: Callable[[float, str], None],
    ) -> None:
        self._own = own = MountFiles(files, files.mounts()[0])
        self._on_progress = on_progress
        others = build_inputs.listed(own.volume, target)
        self._store = LocatedFields(own)
        world, self._headers = self._store.manifest(), self._store.committed_headers(None)
        assert world is not None
        self._world = world
        with _unedited(self._store, self._headers):
            self._plan = _plan(self._store, world, self._headers)
        self._earlier = cleanup.enter_context(earlier_build.opened(target, key))
        listed = {paths.fold(each.path): each.path for each in world.channels.values() if isinstance(each, Scene)}
        self._scenes = []
        for path in listed.values():
            on_progress(0, path)
            self._scenes.append(build_scene(files, path, world.block_size, self._earlier, warnings))
        self._loose = _loose_files(files, own, self._scenes, others, key, warnings)

    def write(self, pack: writer.PackWriter, executor: Executor | None, has_levels: bool) -> None:
        plan, map_writer = self._plan, MapWriter(self._plan, pack, self._earlier, executor)
        pack.write(manifest.PATH, manifest.encode(self._world))
        with _unedited(self._store, self._headers):
            self._follow(map_writer.fields(self._store, self._world, checked(self._headers)), 0.1, 0.55, "the map")
        for path, packed in (entry for scene in self._scenes for entry in scene.entries):
            pack.write_packed(path, packed)
        for number, path in enumerate(self._loose, 1):
            packing.add(pack, self._own.volume, path, self._earlier.segment)
            self._on_progress(0.65 + 0.15 * number / len(self._loose), path)
        nodes = {each: list(plan.nodes(each)) for each in plan.channels} if has_levels and plan.fields else {}
        inputs = built.Inputs(earlier_build.BUILDER, plan.ids(nodes), [scene.inputs for scene in self._scenes])
        pack.write(built.INPUTS_PATH, built.encode_inputs(inputs))
        if nodes:
            self._follow(map_writer.levels(nodes), 0.8, 0.2, "the levels")

    def _follow(self, work: Progress, start: float, weight: float, note: str) -> None:
        with closing(work):
            for share in work:
                self._on_progress(start + weight * share, note)


def _loose_files(
    files: Files, own: MountFiles, scenes: list[BuiltScene], others: list[Entry], key: bytes | None, warnings: list[str]
) -> list[str]:
    """First what the scenes name, which goes in whatever it is."""
    needed = dict.fromkeys(path for scene in scenes for path in scene.needs())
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


def _plan(store: FieldStore, world: manifest.Manifest, headers: Headers) -> MapPlan:
    try:
        return MapPlan(store, world, checked(headers))
    except CorruptDataError:
        build_inputs.refuse_pointers(list(filter(None, (store.files.find(field.path_of(cell)) for cell in headers))))
        raise


@contextmanager
def _unedited(store: FieldStore, headers: Headers) -> Iterator[None]:
    """What looks like damage may be a commit that has reused the space of the one being built."""
    try:
        yield
    except (CorruptDataError, NotFoundError):
        if not same_headers(store.committed_headers(None), headers):
            raise LockedError(f"{store.files.name} was edited while it was being built; build it again") from None
        raise
