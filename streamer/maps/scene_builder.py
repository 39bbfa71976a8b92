"""A scene as a pack holds it: split by place into pages."""

from contextlib import suppress

from msgspec import Struct

from streamer.errors import NotFoundError, StreamerError
from streamer.files.vfs.files import Files
from streamer.formats import built, node_ranges, scene_pages, scene_tree, segments
from streamer.maps.earlier_build import EarlierBuild
from streamer.maps.field_builder import Entries
from streamer.model import grid, limits


class BuiltScene(Struct, frozen=True):
    inputs: built.SceneInputs
    entries: Entries
    """Empty if an include is missing. A game then parses the scene itself, and so reports that."""

    def needs(self) -> list[str]:
        """The files that it names, in the order of its pages."""
        return [*self.inputs.assets, *self.inputs.files]


def build_scene(files: Files, path: str, block_size: float, earlier: EarlierBuild, warnings: list[str]) -> BuiltScene:
    scene = _kept(files, path, block_size, earlier) or _split(files, path, block_size, warnings)
    for asset, user in scene.inputs.assets.items():
        if files.find(asset) is None:
            warnings.append(f'{path}: node "{user}": broken Source: there is no file "{asset}"')
    return scene


def _kept(files: Files, path: str, block_size: float, earlier: EarlierBuild) -> BuiltScene | None:
    with suppress(StreamerError):  # Parsing it will say what is wrong.
        for inputs in earlier.inputs.scenes:
            if (inputs.path, inputs.block_size) == (path, block_size) and inputs.entries:
                ids = {name: segments.content_id(files.read(name, limits.SCENE_BYTES)) for name in inputs.files}
                if ids == inputs.files and (entries := earlier.entries(inputs.entries)):
                    return BuiltScene(inputs, entries)
    return None


def _split(files: Files, path: str, block_size: float, warnings: list[str]) -> BuiltScene:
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
        for asset, name in node_ranges.users_by_asset(page.nodes).items():
            users.setdefault(asset, name)
    entries = [] if tree.errors else _entries(path, pages, ids)
    return BuiltScene(built.SceneInputs(path, block_size, ids, users, [name for name, _ in entries]), entries)


def _entries(path: str, pages: list[scene_pages.ScenePage], ids: dict[str, bytes]) -> Entries:
    pack = segments.Packer().pack
    entries = [(built.scene_path(path, page.id), pack(scene_pages.encode(page.nodes))) for page in pages]
    listed = [(page.id[:4], page.ground, packed.content_id) for page, (_, packed) in zip(pages, entries, strict=True)]
    distances = [page.view_distance for page in pages]
    shards = built.encode_names([page.nodes.names for page in pages])
    index = built.encode_scene(built.SceneIndex(list(ids.items()), listed, len(shards), distances))
    names = [(built.names_path(path, number), pack(shard)) for number, shard in enumerate(shards)]
    return [*entries, (built.scene_path(path), pack(index)), *names]
