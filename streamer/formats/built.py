"""Where a built world keeps its map and its split scenes inside a pack, and the small records that describe them."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from streamer.errors import CorruptDataError
from streamer.formats import field, frames
from streamer.formats.scene_pages import PageId
from streamer.model import paths
from streamer.model.channels import Raster
from streamer.model.grid import Cell
from streamer.model.node_table import NUMBERS, NodeTable

FOLDER = ".built"
MAP_FOLDER = f"{FOLDER}/map"

_REGION_FIELDS = 4  # A region is one folder, and so about one leaf of the pack's index.
_HEAD_NAME = re.compile(r"(-?[0-9]+)_(-?[0-9]+)")
_HEAD = frames.Signature("built field", b"\x89WSBFD\r\n")
_SCENE = frames.Signature("built scene", b"\x89WSBSC\r\n")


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
    pages: list[tuple[tuple[int, int, int, int], tuple[float, float, float, float], bytes]]
    """Each page's id, ground and content id."""


class _Page(Struct, frozen=True, array_like=True):
    names: tuple[str, ...]
    paths: tuple[str | None, ...]
    sources: bytes
    includes: bytes
    parents: bytes
    numbers: bytes
    properties: tuple[str, ...]
    scripts: tuple[str, ...]


def head_path(cell: Cell) -> str:
    fx, fz = cell
    return f"{MAP_FOLDER}/{fx // _REGION_FIELDS}_{fz // _REGION_FIELDS}/{fx}_{fz}"


def field_named(name: str) -> Cell | None:
    match = _HEAD_NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def field_of(path: str) -> Cell | None:
    """The field of a head or a tile."""
    match = _HEAD_NAME.match(path.rpartition("/")[2]) if path.startswith(f"{MAP_FOLDER}/") else None
    return (int(match[1]), int(match[2])) if match else None


def is_needed_for(channels: Iterable[str], *, with_files: bool) -> Callable[[str], bool]:
    """Picks the paths of all heads and of these channels' tiles, and `with_files` all that is not the map."""
    marks = {xxh3_64_hexdigest(name.encode()) for name in channels}

    def is_needed(path: str) -> bool:
        parts = path.rpartition("/")[2].split("_")
        return with_files if field_of(path) is None else len(parts) == 2 or parts[2] in marks

    return is_needed


def tile_path(cell: Cell, channel: str, tile: Cell) -> str:
    """`tile` counts from the field's corner."""
    return f"{head_path(cell)}_{xxh3_64_hexdigest(channel.encode())}_{tile[0]}_{tile[1]}"


def fill_of(channel: Raster) -> bytes:
    return np.array(channel.fill, channel.dtype).tobytes()


def encode_head(head: Head) -> bytes:
    return _HEAD.seal(msgspec.msgpack.encode(head))


def decode_head(data: bytes, name: str) -> Head:
    return frames.unpack(_HEAD.unseal(data, name), dict[str, BuiltLayer], name)


def scene_path(scene: str, page: PageId | None = None) -> str:
    name = "index" if page is None else "_".join(map(str, page))
    return f"{FOLDER}/scenes/{xxh3_64_hexdigest(paths.fold(scene).encode())}/{name}"


def encode_scene(index: SceneIndex) -> bytes:
    return _SCENE.seal(msgspec.msgpack.encode(index))


def decode_scene(data: bytes, name: str) -> SceneIndex:
    return frames.unpack(_SCENE.unseal(data, name), SceneIndex, name)


def encode_page(nodes: NodeTable) -> bytes:
    numbered = {path: number for number, path in enumerate(dict.fromkeys(nodes.sources))}
    page = _Page(
        nodes.names,
        tuple(numbered),
        np.array([numbered[path] for path in nodes.sources], "<u4").tobytes(),
        nodes.includes.tobytes(),
        nodes.parents.astype("<i4").tobytes(),
        nodes.numbers.T.astype("<f8").tobytes(),
        nodes.properties,
        nodes.scripts,
    )
    return msgspec.msgpack.encode(page)


def decode_page(data: bytes, name: str) -> NodeTable:
    page = frames.unpack(data, _Page, name)
    count = len(page.names)
    try:
        nodes = NodeTable(
            page.names,
            tuple(map(page.paths.__getitem__, np.frombuffer(page.sources, "<u4").reshape(count).tolist())),
            np.frombuffer(page.includes, bool).reshape(count),
            np.frombuffer(page.parents, "<i4").reshape(count),
            np.frombuffer(page.numbers, "<f8").reshape(NUMBERS, count).T,
            page.properties,
            page.scripts,
        )
        if not len(set(page.names)) == len(page.properties) == len(page.scripts) == count > 0:
            raise ValueError("its columns do not match")
        if not ((nodes.parents >= -1) & (nodes.parents < np.arange(count))).all():
            raise ValueError("a node comes before its parent")
        if any(path is not None and paths.file_path(path) != path for path in page.paths):
            raise ValueError("it holds an impossible path")
    except (ValueError, IndexError) as error:
        raise CorruptDataError(f"{name} is damaged: {error}") from None
    return nodes
