"""Where a built world keeps its map and its split scenes inside a pack, and the small records that describe them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from streamer.errors import CorruptDataError
from streamer.formats import field, frames
from streamer.formats.scene_pages import PageId
from streamer.model import grid, paths
from streamer.model.channels import Raster
from streamer.model.grid import Array, Cell

FOLDER = ".built"
MAP_FOLDER = f"{FOLDER}/map"
LEVELS_FOLDER = f"{FOLDER}/levels"
LEVELS_INDEX = f"{LEVELS_FOLDER}/index"
INPUTS_PATH = f"{FOLDER}/inputs"
GENERATION = 2**32
"""Of a pack that is as `build` left it. Any commit, by any release, raises it, and none reaches it from below."""

_SCENES_FOLDER = f"{FOLDER}/scenes"
_REGION_FIELDS = 4  # A region is one folder, and so about one leaf of the pack's index.
_SHARD_NAMES = 4096
_HEAD_NAME = re.compile(r"(-?[0-9]+)_(-?[0-9]+)")
_HEAD = frames.Signature("built field", b"\x89WSBFD\r\n")
_SCENE = frames.Signature("built scene", b"\x89WSBSC\r\n")
_INPUTS = frames.Signature("list of a build's inputs", b"\x89WSBIN\r\n")


class BuiltLayer(Struct, frozen=True, array_like=True):
    """One channel's part of a built field."""

    layout: str
    present: field.MaskBytes
    tile_chunks: Annotated[int, Meta(ge=1, le=64)]
    """Chunks along one side of a tile."""
    border: Annotated[int, Meta(ge=0, le=2**16)] = 0
    fill: bytes = b""
    """With `border`: the settings that a raster's tiles were built with."""
    chunk_bytes: bytes = b""
    """For records: each chunk's size as a u32, row by row."""


Head: TypeAlias = dict[str, BuiltLayer]


class SceneIndex(Struct, frozen=True):
    files: list[tuple[str, bytes]]
    """The scene files that it was made from, with their content ids. If one differs now, it is out of date."""
    pages: list[tuple[Annotated[PageId, Meta(min_length=4, max_length=4)], tuple[float, float, float, float], bytes]]
    """Each page's place, ground and content id."""
    name_shards: Annotated[int, Meta(ge=1)]
    view_distances: list[float] = []
    """The greatest in each page. A page that has none here may hold any."""


class SceneInputs(Struct, frozen=True, array_like=True):
    path: str
    block_size: float
    files: dict[str, bytes]
    """The content id of each scene file."""
    assets: dict[str, str]
    """Each one's first node."""
    entries: list[str]


class Inputs(Struct, frozen=True, array_like=True):
    """What a pack was built from. Only the next build reads it."""

    builder: str
    ids: bytes = b""
    """A u64 for each field and each node of a level, ascending."""
    scenes: list[SceneInputs] = []


def encode_inputs(inputs: Inputs) -> bytes:
    return _INPUTS.seal(msgspec.msgpack.encode(inputs))


def decode_inputs(data: bytes, name: str) -> Inputs:
    return frames.unpack(_INPUTS.unseal(data, name), Inputs, name)


def head_path(cell: Cell) -> str:
    return f"{MAP_FOLDER}/{_place_of(cell)}"


def field_named(name: str) -> Cell | None:
    match = _HEAD_NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def field_of(path: str) -> Cell | None:
    """The field of a head or a tile."""
    match = _HEAD_NAME.match(path.rpartition("/")[2]) if path.startswith(f"{MAP_FOLDER}/") else None
    return (int(match[1]), int(match[2])) if match else None


def level_head_of(path: str) -> str | None:
    """The head that a level's tile belongs to."""
    is_tile = path.startswith(f"{LEVELS_FOLDER}/") and path.rpartition("/")[2].count("_") == 4
    return path.rsplit("_", 2)[0] if is_tile else None


def is_needed_for(channels: Iterable[str], *, with_files: bool) -> Callable[[str], bool]:
    """Picks the paths of all heads, of these channels' tiles and levels, and `with_files` all that is not the map."""
    marks = {xxh3_64_hexdigest(name.encode()) for name in channels}

    def is_needed(path: str) -> bool:
        parts = path.rpartition("/")[2].split("_")
        if path.startswith((f"{MAP_FOLDER}/", f"{LEVELS_FOLDER}/")):
            return len(parts) < 3 or parts[2] in marks
        return with_files

    return is_needed


def tiles_in(chunk_bytes: Array, tile_chunks: int) -> list[Cell]:
    """A field's tiles that are not empty."""
    rows, columns = np.nonzero(grid.split_squares(chunk_bytes, tile_chunks).any(axis=(2, 3)))
    return list(zip(columns.tolist(), rows.tolist(), strict=True))


def tile_path(cell: Cell, channel: str, tile: Cell) -> str:
    """`tile` counts from the field's corner."""
    return f"{head_path(cell)}_{xxh3_64_hexdigest(channel.encode())}_{tile[0]}_{tile[1]}"


def level_path(level: int, cell: Cell, channel: str, tile: Cell | None = None) -> str:
    """Of one channel's head in a field of a level above 0, or of one of its tiles."""
    head = f"{LEVELS_FOLDER}/{level}/{_place_of(cell)}_{xxh3_64_hexdigest(channel.encode())}"
    return head if tile is None else f"{head}_{tile[0]}_{tile[1]}"


def fill_of(channel: Raster) -> bytes:
    return np.array(channel.fill, channel.dtype).tobytes()


def encode_head(head: Head) -> bytes:
    return _HEAD.seal(msgspec.msgpack.encode(head))


def decode_head(data: bytes, name: str) -> Head:
    return frames.unpack(_HEAD.unseal(data, name), dict[str, BuiltLayer], name)


def scene_path(scene: str, page: PageId | None = None) -> str:
    name = "index" if page is None else _page_name(page)
    return f"{_SCENES_FOLDER}/{xxh3_64_hexdigest(paths.fold(scene).encode())}/{name}"


def is_scene_index(path: str) -> bool:
    return path.startswith(f"{_SCENES_FOLDER}/") and path.endswith("/index")


def page_paths(index_path: str, index: SceneIndex) -> list[str]:
    return [paths.beside(index_path, _page_name(page)) for page, _, _ in index.pages]


def encode_scene(index: SceneIndex) -> bytes:
    return _SCENE.seal(msgspec.msgpack.encode(index))


def decode_scene(data: bytes, name: str) -> SceneIndex:
    return frames.unpack(_SCENE.unseal(data, name), SceneIndex, name)


def names_path(scene: str, shard: int) -> str:
    return f"{scene_path(scene)}_names_{shard}"


def name_hash(name: str) -> int:
    return xxh3_64_intdigest(name.encode()) >> 32


def encode_names(pages: Sequence[Sequence[str]]) -> list[bytes]:
    """Which pages hold each name, in shards. A saved game needs it to find a node that the player moved far away."""
    rows = [(name_hash(name), number) for number, names in enumerate(pages) for name in names]
    table, count = np.array(rows, "<u4").reshape(-1, 2), len(rows) // _SHARD_NAMES + 1
    shards = table[:, 0] % count
    ends = np.cumsum(np.bincount(shards, minlength=count))
    return [part.T.tobytes() for part in np.split(table[np.argsort(shards, kind="stable")], ends[:-1])]


def decode_names(data: bytes, pages: int, name: str) -> Array:
    """A row of hashes, and a row of page numbers."""
    table = np.frombuffer(data, "<u4", len(data) // 8 * 2).reshape(2, -1)
    if len(data) % 8 or (table[1] >= pages).any():
        raise CorruptDataError(f"{name} is damaged: it does not fit its scene")
    return table


def _place_of(cell: Cell) -> str:
    fx, fz = cell
    return f"{fx // _REGION_FIELDS}_{fz // _REGION_FIELDS}/{fx}_{fz}"


def _page_name(page: PageId) -> str:
    return "_".join(map(str, page[:4]))
