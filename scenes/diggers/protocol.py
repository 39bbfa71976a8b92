"""What the server and its clients say. Each message is its length in four bytes, then MessagePack of a known type."""

import asyncio
from typing import Literal, TypeVar

import msgspec

HOST, PORT = "127.0.0.1", 7654

Message = TypeVar("Message")
Point = tuple[float, float]


class Controls(msgspec.Struct):
    """From a client, when its keys change. It says what the player tries to do, and the server decides what happens."""

    east: Literal[-1, 0, 1] = 0
    north: Literal[-1, 0, 1] = 0
    is_digging: bool = False


class Ground(msgspec.Struct):
    size_m: float
    samples: int
    border: int
    heights: bytes
    """A [z, x] square of little-endian float32: `samples` wide, with `border` more on each side."""


class Update(msgspec.Struct):
    """From the server, at most once a tick."""

    you: Point
    players: list[Point]
    """All those in sight, you included."""
    ground: dict[Point, Ground | None]
    """By their lowest corners, the chunks that are new or changed, and None for those to forget."""


def send(writer: asyncio.StreamWriter, message: Controls | Update) -> None:
    data = msgspec.msgpack.encode(message)
    writer.write(len(data).to_bytes(4, "big") + data)


async def receive(reader: asyncio.StreamReader, kind: type[Message], limit_bytes: int) -> Message:
    """Raises `EOFError` or `OSError` if the other side is gone, and `msgspec.DecodeError` if it talks nonsense."""
    size_bytes = int.from_bytes(await reader.readexactly(4), "big")
    if size_bytes > limit_bytes:
        raise msgspec.DecodeError(f"a message of {size_bytes} bytes is over the limit of {limit_bytes}")
    return msgspec.msgpack.decode(await reader.readexactly(size_bytes), type=kind)
