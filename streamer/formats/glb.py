"""The container of a glTF model, binary or not."""

import struct

from streamer.errors import InvalidInputError

_HEADER = struct.Struct("<4xII")  # The file's version and size.
_CHUNK_HEADER = struct.Struct("<I4s")  # The chunk's size and type.
_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # Byte-order marks and white space, in UTF-8 or UTF-16.


def split(data: bytes) -> tuple[bytes, memoryview]:
    """The JSON, and a .glb's own buffer."""
    if not data.startswith(b"glTF"):
        if not data.lstrip(_BEFORE_JSON).startswith(b"{"):
            raise InvalidInputError("it is not a glTF file")
        return data, memoryview(b"")
    version, size_bytes = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    if version == 1:
        raise InvalidInputError("it is glTF 1; export the model as glTF 2")
    text_type, text, rest = _chunk(memoryview(data)[_HEADER.size : size_bytes])
    if version != 2 or size_bytes > len(data) or text_type != b"JSON":
        raise InvalidInputError("it is not a whole glTF 2 file")
    buffer_type, buffer, _ = _chunk(rest)
    return bytes(text).rstrip(b"\0"), buffer if buffer_type == b"BIN\0" else memoryview(b"")


def join(text: bytes, buffer: bytes) -> bytes:
    chunks = [(b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", buffer + bytes(-len(buffer) % 4))]
    body = b"".join(_CHUNK_HEADER.pack(len(content), kind) + content for kind, content in chunks if content)
    return b"glTF" + _HEADER.pack(2, _HEADER.size + len(body))[4:] + body


def _chunk(data: memoryview) -> tuple[bytes, memoryview, memoryview]:
    """The first chunk's type and content, and what follows it."""
    size_bytes, kind = _CHUNK_HEADER.unpack(bytes(data[: _CHUNK_HEADER.size]).ljust(_CHUNK_HEADER.size, b"\0"))
    body = data[_CHUNK_HEADER.size :]
    return kind, body[:size_bytes], body[size_bytes:]
