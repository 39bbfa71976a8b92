"""What crosses the pipe between a game and its reader process: MessagePack of plain data, never pickles."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import IO, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Raw, Struct

from streamer import errors
from streamer.errors import StreamerError
from streamer.formats import scene_pages
from streamer.model.chunks import Chunk
from streamer.model.grid import Array
from streamer.model.keys import AssetKey, ChunkKey, NodeKey
from streamer.planning import requests
from streamer.planning.requests import Answer, Content, ItemKey, Key, Link, Listing, Notice, Survey
from streamer.reading.map_source import ChunkMaker
from streamer.reading.reader import Order

_LENGTH = struct.Struct("<Q")
_KEYS: tuple[type[Key], ...] = (
    ChunkKey,
    AssetKey,
    requests.SurveyKey,
    requests.PageKey,
    requests.HoldKey,
    requests.DownloadKey,
    requests.ParcelKey,
    requests.WatchKey,
    requests.RescanKey,
    requests.FindKey,
)
_ERRORS = (
    errors.NotFoundError,
    errors.InvalidInputError,
    errors.CorruptDataError,
    errors.WrongKeyError,
    errors.LockedError,
    errors.NetworkError,
    errors.LimitError,
    errors.DiskError,
    StreamerError,
)


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Start(Message):
    sources: list[bytes]
    order: Order
    builds: dict[str, bytes]
    """Those that an earlier reader of this world had open."""


class Ask(Message):
    number: int
    keys: list[tuple[int, list[Any]]]
    is_retried: bool


class Cancel(Message):
    number: int


class Started(Message):
    manifest: bytes
    link: Link
    builds: dict[str, bytes]
    counts: tuple[int, int]


class Answered(Message):
    number: int
    answers: Raw
    """Left for the thread that asked, which knows when the game can spare the time."""
    counts: tuple[int, int]


class Fault(Message):
    """A bug of ours."""

    number: int
    traceback: str


class Failure(Message):
    kind: int
    message: str
    is_passing: bool
    errno: int | None


_Packed: TypeAlias = tuple[str, list[int], bytes]


class _Chunk(Message):
    data: bytes
    present: bytes
    counts: bytes | None


class _File(Message):
    data: bytes


class _Survey(Message):
    ids: _Packed
    boxes: _Packed


class _Listing(Message):
    chunks: list[ChunkKey]
    files: list[AssetKey]
    boxes: _Packed
    box_of: _Packed
    sizes: _Packed
    nodes: tuple[bytes, _Packed] | None


class _Notice(Message):
    notice: Notice


_Answer: TypeAlias = _Notice | _Chunk | _File | _Survey | _Listing | Failure | None

TO_CHILD = msgspec.msgpack.Decoder(Start | Ask | Cancel)
TO_GAME = msgspec.msgpack.Decoder(Started | Answered | Fault | Failure)
_ANSWERS = msgspec.msgpack.Decoder(list[_Answer])


def send(pipe: IO[bytes], message: Message) -> None:
    data = msgspec.msgpack.encode(message)
    pipe.write(_LENGTH.pack(len(data)))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes], decoder: "msgspec.msgpack.Decoder[Any]") -> Any:
    """None once the other side is gone."""
    if len(start := pipe.read(_LENGTH.size)) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(start)
    return decoder.decode(data) if len(data := pipe.read(length)) == length else None


def pack_keys(keys: Sequence[Key]) -> list[tuple[int, list[Any]]]:
    return [(_KEYS.index(type(key)), list(msgspec.structs.astuple(key))) for key in keys]


def unpack_keys(packed: list[tuple[int, list[Any]]]) -> list[Key]:
    kinds: Sequence[Any] = _KEYS
    return [kinds[kind](*[tuple(each) if isinstance(each, list) else each for each in parts]) for kind, parts in packed]


def pack_error(error: StreamerError) -> Failure:
    kind = next(number for number, each in enumerate(_ERRORS) if isinstance(error, each))
    message = str(error).encode(errors="backslashreplace").decode()  # A file's name need not be valid Unicode.
    return Failure(kind, message, errors.is_passing(error), getattr(error, "errno", None))


def unpack_error(failure: Failure) -> StreamerError:
    error = _ERRORS[failure.kind](failure.message)
    if isinstance(error, OSError):
        error.errno = failure.errno
    return errors.passing(error) if failure.is_passing else error


def pack_answers(answers: Sequence[Answer]) -> Raw:
    return Raw(msgspec.msgpack.encode(list(map(_pack_answer, answers))))


def unpack_answers(packed: Raw, keys: Sequence[Key], makers: Mapping[str, ChunkMaker]) -> list[Answer]:
    return [_unpack_answer(each, key, makers) for each, key in zip(_ANSWERS.decode(packed), keys, strict=True)]


def _pack_answer(answer: Answer) -> _Answer:
    match answer:
        case Content(Chunk(padded=padded, present=present, _counts=counts)):
            return _Chunk(padded.tobytes(), present.tobytes(), None if counts is None else counts.tobytes())
        case Content(data):
            return _File(data)
        case Survey(ids, boxes):
            return _Survey(_pack(ids), _pack(boxes))
        case Listing(keys, boxes, box_of, sizes, nodes, assets):
            chunks, files = [k for k in keys if isinstance(k, ChunkKey)], [k for k in keys if isinstance(k, AssetKey)]
            page = None if nodes is None or assets is None else (scene_pages.encode(nodes), _pack(assets))
            return _Listing(chunks, files, _pack(boxes), _pack(box_of), _pack(sizes), page)
        case Notice():
            return _Notice(answer)
        case StreamerError():
            return pack_error(answer)
    return None


def _unpack_answer(packed: _Answer, key: Any, makers: Mapping[str, ChunkMaker]) -> Answer:
    match packed:
        case _Chunk(data, present, counts):
            return makers[key.channel].from_bytes(key, data, present, counts)
        case _File(data):
            return Content(data, len(data))
        case _Survey(ids, boxes):
            return Survey(_unpack(ids), _unpack(boxes))
        case _Listing(chunks, files, boxes, box_of, sizes, (page, assets)):
            nodes = scene_pages.decode(page, "a page from the reader process", is_trusted=True)
            keys: list[ItemKey] = [*map(NodeKey, itertools.repeat(key.channel), nodes.names), *files]
            return Listing(keys, _unpack(boxes), _unpack(box_of), _unpack(sizes), nodes, _unpack(assets))
        case _Listing(chunks, files, boxes, box_of, sizes):
            return Listing([*chunks, *files], _unpack(boxes), _unpack(box_of), _unpack(sizes))
        case _Notice(notice):
            return notice
        case Failure():
            return unpack_error(packed)
    return None


def _pack(array: Array) -> _Packed:
    return array.dtype.str, list(array.shape), array.tobytes()


def _unpack(packed: _Packed) -> Array:
    return np.ndarray(packed[1], packed[0], packed[2])
