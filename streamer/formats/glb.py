"""The container of a glTF model, binary or not."""

import struct

from streamer.errors import InvalidInputError

_HEADER = struct.Struct("<4xIII4x")  # The file's version and size, then the size of its first chunk.
_CHUNK_HEADER_BYTES = 8


def split(data: bytes) -> tuple[bytes, bytes]:
    """The JSON, and a .glb's own buffer."""
    if not data.startswith(b"glTF"):
        if not data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise InvalidInputError("it is not a glTF file")
        return data, b""
    version, size_bytes, text_bytes = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    if version != 2 or size_bytes > len(data):
        raise InvalidInputError("it is not a whole glTF 2 file")
    text_end = _HEADER.size + text_bytes
    return data[_HEADER.size : text_end], data[text_end + _CHUNK_HEADER_BYTES : size_bytes]
