"""A scene file as a channel, with the scenes and assets that it needs."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from streamer.errors import InvalidInputError, NotFoundError, StreamerError
from streamer.files.storage import disk
from streamer.files.storage.blobs import read_whole
from streamer.files.vfs.files import Files
from streamer.files.vfs.mounts import VFS
from streamer.formats import built, field, glb, journal, manifest, node_ranges, scene_file, scene_tree
from streamer.maps import private
from streamer.model import limits, paths
from streamer.model.channels import Scene
from streamer.tools.importers.destination import Destination, importing

_RESERVED_FOLDERS = (built.FOLDER, private.FOLDER, ".git")


class Imported(Struct, frozen=True):
    nodes: int
    copied: int
    missing: list[str]


def import_scene(
    file: Path, world: Path, *, channel: str, assets: Path | None, on_progress: Callable[[float], None]
) -> Imported:
    """With `assets`, all of that folder comes in. Without, what the scene names is looked for around it."""
    data = read_whole(disk.File.open(file), limits.SCENE_BYTES)
    sources = {spec.source for spec in scene_file.parse(data, str(file)) if spec.source}
    file = file.resolve()
    root = assets.resolve() if assets else _likely_root(file, sources)
    is_inside = file.is_relative_to(root) and not _is_reserved(file.relative_to(root).as_posix())
    path = paths.file_path(file.relative_to(root).as_posix() if is_inside else f"scenes/{file.name}")
    with VFS() as around, importing(world) as destination, VFS() as existing:
        _claim(destination, channel, path, data)
        around.mount(root)
        existing.mount(world)

        def read(name: str) -> bytes:
            if paths.fold(name) == paths.fold(path):
                return data
            return Files(around if around.exists(name) else existing).read(name, limits.SCENE_BYTES)

        tree = scene_tree.load(path, read)
        if tree.errors:
            raise tree.errors[0]
        named = sorted(node_ranges.users_by_asset(tree.nodes))
        wanted = _everything(root, world.resolve()) if assets else _with_companions(around, [*tree.files, *named])
        found = {each.path for name in wanted if not _is_reserved(name) and (each := Files(around).find(name))} - {path}
        if root != world.resolve():
            for done, name in enumerate(sorted(found), 1):
                destination.write_file(name, around.read(name))
                on_progress(done / len(found))
        if file != world.resolve() / path:
            destination.write_file(path, data)
        missing = [name for name in named if not existing.exists(name)]
    return Imported(len(tree.nodes.names), len(found), missing)


def _claim(destination: Destination, channel: str, path: str, data: bytes) -> None:
    """Makes sure of a channel for the scene at `path`, and that writing it there replaces no other channel's scene."""
    users = [
        each.name
        for each in destination.editor.channels.values()
        if isinstance(each, Scene) and paths.fold(each.path) == paths.fold(path)
    ]
    if channel in users:
        return
    if destination.existing(channel):
        raise InvalidInputError(f'this world already has a channel "{channel}"; choose another with --channel')
    if users and destination.read_file(path) not in (data, None):
        raise InvalidInputError(
            f'the channel "{users[0]}" has a different scene at {path}; '
            f'rename this file, or replace that scene with --channel "{users[0]}"'
        )
    destination.editor.add_channel(Scene(channel, path))


def _likely_root(file: Path, sources: set[str]) -> Path:
    """Sources count from a project's root, and its scenes tend to lie a folder or two below that."""

    def hits(folder: Path) -> int:
        with VFS() as vfs:
            vfs.mount(folder)
            try:
                return sum(map(vfs.exists, sorted(sources)[:100]))
            except StreamerError:
                return 0

    return max(file.parents[:3], key=hits)


def _is_reserved(path: str) -> bool:
    """Whether a file there would be taken for part of the world's map or of its history."""
    path = paths.fold(path)
    is_own = path in (manifest.PATH, manifest.CRS_PATH, journal.PATH)
    return field.is_path(path) or is_own or path.partition("/")[0] in _RESERVED_FOLDERS


def _everything(root: Path, world: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and Path(folder, name) != world]
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names if not name.startswith("."))


def _with_companions(vfs: VFS, names: list[str]) -> Iterator[str]:
    """Each file, and the buffers and textures of those that are glTF models."""
    for name in names:
        yield name
        if name.lower().endswith((".gltf", ".glb")):
            try:
                model = json.loads(glb.split(vfs.read(name))[0])
                uris = [each.get("uri", "data:") for each in model.get("buffers", []) + model.get("images", [])]
                yield from [paths.beside(name, unquote(uri)) for uri in uris if not uri.startswith("data:")]
            except (NotFoundError, ValueError, TypeError, AttributeError, RecursionError):
                continue  # Whether it is a sound model is for the game's decoder to say.
