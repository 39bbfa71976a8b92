"""One file inside a zip.

`zipfile` reads the directory, but its own streams cannot seek in a stored member without reading up to the place,
put no bound on what a piece of bzip2 or LZMA expands to, and share one file position between threads.
"""

import bz2
import lzma
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator

from streamer.errors import CorruptDataError, InvalidInputError, LimitError
from streamer.files.storage.blobs import Blob
from streamer.model import limits

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LZMA_HEADER = struct.Struct("<4xBI")
_PIECE_BYTES = 2**18
_KEPT_BYTES = 64 * limits.MIB
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}


class ZipMember:
    def __init__(self, archive: Blob, info: zipfile.ZipInfo, name: str) -> None:
        self.name = name
        if info.flag_bits & 1:
            raise InvalidInputError(f"{name} has a zip password, which is not supported; use an encrypted pack")
        if info.compress_type not in _METHODS:
            method = _OTHER_METHODS.get(info.compress_type, f"method {info.compress_type}")
            raise InvalidInputError(f"{name}: its compression, {method}, is not supported; zip it again with Deflate")
        header = (
            archive.read(info.header_offset, _LOCAL_HEADER.size) if 0 <= info.header_offset < limits.FILE_BYTES else b""
        )
        if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
            raise CorruptDataError(f"{name} is damaged: it has no header")
        self._start = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[1:])
        self._archive = archive
        self._info = info
        self._lock = threading.Lock()
        self._rewind()

    def size_bytes(self) -> int:
        return self._info.file_size

    def read(self, offset: int, length: int) -> bytes:
        info = self._info
        length = max(0, min(length, info.file_size - offset))
        if length > limits.ZIP_BOMB_BYTES and info.file_size > limits.ZIP_BOMB_RATIO * info.compress_size:
            raise LimitError(
                f"{self.name} expands from {info.compress_size:,} to {info.file_size:,} bytes, like a zip bomb; "
                "read it in parts with VFS.open"
            )
        with self._lock:
            is_next = 0 <= offset - self._position <= len(self._held)
            if info.compress_type == zipfile.ZIP_STORED and not is_next:  # The CRC can only vouch for a whole reading.
                return self._stored(offset, length)
            try:
                return self._read_on(offset, length)
            except BaseException:
                self._rewind()
                raise

    def close(self) -> None:
        self._rewind()

    def _rewind(self, *, keep_all: bool = False) -> None:
        self._pieces, self._held, self._position, self._keep_all = self._checked(), bytearray(), 0, keep_all

    def _read_on(self, offset: int, length: int) -> bytes:
        if offset < self._position:
            # Going back means starting again. An archive inside this one does so all the time, so keep it if we can.
            self._rewind(keep_all=self._info.file_size <= _KEPT_BYTES)
        while length and self._position + len(self._held) < offset + length:
            self._held += next(self._pieces)
            if not self._keep_all:
                passed = min(offset - self._position, len(self._held))
                del self._held[:passed]
                self._position += passed
        start = offset - self._position
        return bytes(memoryview(self._held)[start : start + length])

    def _checked(self) -> Iterator[bytes]:
        """The last piece is given only once the size and the CRC have proved right."""
        size_bytes, crc = 0, 0
        try:
            for piece in self._expanded():
                size_bytes, crc = size_bytes + len(piece), zlib.crc32(piece, crc)
                if size_bytes >= self._info.file_size and (size_bytes, crc) != (self._info.file_size, self._info.CRC):
                    break
                yield piece
        except (zlib.error, lzma.LZMAError, EOFError, struct.error) as error:
            raise CorruptDataError(f"{self.name} is damaged: {error}") from None
        raise CorruptDataError(f"{self.name} is damaged: it fails its checksum")

    def _expanded(self) -> Iterator[bytes]:
        method, end = self._info.compress_type, self._info.compress_size
        start = _LZMA_HEADER.size if method == zipfile.ZIP_LZMA else 0
        inputs = (self._stored(at, min(_PIECE_BYTES, end - at)) for at in range(start, end, _PIECE_BYTES))
        if method == zipfile.ZIP_STORED:
            yield from inputs
        elif method == zipfile.ZIP_DEFLATED:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            for data in inputs:
                while not inflater.eof and (piece := inflater.decompress(data, _PIECE_BYTES)):
                    yield piece
                    data = inflater.unconsumed_tail
        else:
            expander = bz2.BZ2Decompressor() if method == zipfile.ZIP_BZIP2 else self._lzma()
            while not expander.eof and (not expander.needs_input or (data := next(inputs, b""))):
                try:
                    piece = expander.decompress(data if expander.needs_input else b"", _PIECE_BYTES)
                except OSError as error:  # How bz2 reports bad data.
                    raise EOFError(error) from None
                yield piece

    def _lzma(self) -> lzma.LZMADecompressor:
        settings, window_bytes = _LZMA_HEADER.unpack(self._stored(0, _LZMA_HEADER.size))
        window_bytes = max(4096, min(window_bytes, self._info.file_size, 2**30))
        options = {"lc": settings % 9, "lp": settings // 9 % 5, "pb": settings // 45, "dict_size": window_bytes}
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])

    def _stored(self, offset: int, length: int) -> bytes:
        is_inside = self._start + offset + length <= self._archive.size_bytes()
        data = self._archive.read(self._start + offset, length) if is_inside else b""
        if len(data) != length:
            raise CorruptDataError(f"{self.name} is damaged: the file ends too early")
        return data
