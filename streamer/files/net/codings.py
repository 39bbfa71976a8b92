"""Undoing a reply's Content-Encoding, which a bucket sends as the file was uploaded, whatever was asked for.

httpx2's own decoders hand over a coding that they do not know as if it were the file, and take a Brotli or Deflate
stream that was cut short for a whole one.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import brotli
import zstandard

from streamer.errors import NetworkError, StreamerError, passing
from streamer.files.net import messages
from streamer.files.net.addresses import Address

ACCEPTED = "gzip, br, zstd"

# What upload tools leave in the header of a file that is stored as it is.
_NO_CODING = frozenset({"identity", "aws-chunked", "none", "binary", "utf-8", "utf8"})
_MOST_CODINGS = 2
_STEP_BYTES = 1024  # Zstandard can make 32 MiB of this, and cannot be told to stop sooner.


def applied(headers: Mapping[str, str]) -> list[str]:
    return [each for each in messages.tokens(headers, "content-encoding") if each not in _NO_CODING]


class Decoder:
    def __init__(self, headers: Mapping[str, str], name: Address) -> None:
        self._name, codings = name, applied(headers)
        if len(codings) > _MOST_CODINGS or not _STAGES.keys() >= set(codings):
            shown = ", ".join(codings)[:40]
            raise NetworkError(f"{name}: its Content-Encoding, {shown!r}, is not supported; use one of {ACCEPTED}")
        self._stages = [_STAGES[each]() for each in reversed(codings)]

    def decode(self, piece: bytes) -> Iterator[bytes]:
        pieces: Iterable[bytes] = [piece]
        for stage in self._stages:
            pieces = stage.decode(pieces)
        try:
            yield from pieces
        except (zlib.error, brotli.error, zstandard.ZstdError):
            raise self._error("is damaged, or is not in the Content-Encoding that it states") from None

    def finish(self) -> None:
        if not all(stage.is_whole for stage in self._stages):
            raise self._error("was cut short")

    def _error(self, problem: str) -> StreamerError:
        return passing(NetworkError(f"{self._name}: the compressed reply {problem}"))


class _Frames:
    """Any number of streams, one after another. `start` makes the decompressor for one from its first byte."""

    def __init__(self, start: Callable[[int], Any]) -> None:
        self.is_whole = True
        self._start = start

    def decode(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for rest in (piece[at : at + _STEP_BYTES] for piece in pieces for at in range(0, len(piece), _STEP_BYTES)):
            while rest:
                if self.is_whole:
                    self._stream = self._start(rest[0])
                yield self._stream.decompress(rest)
                self.is_whole = self._stream.eof
                rest = self._stream.unused_data if self.is_whole else b""


class _Brotli:
    def __init__(self) -> None:
        self.is_whole = True
        self._stream = brotli.Decompressor()

    def decode(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for rest in filter(None, pieces):
            while decoded := self._stream.process(rest, output_buffer_limit=2**20):
                yield decoded
                rest = b""
            self.is_whole = self._stream.is_finished()


def _gzip() -> _Frames:
    return _Frames(lambda first: zlib.decompressobj(16 + zlib.MAX_WBITS))


_STAGES: dict[str, Callable[[], _Frames | _Brotli]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    # Some servers leave out the zlib wrapper, whose first four bits are always 8.
    "deflate": lambda: _Frames(lambda first: zlib.decompressobj(zlib.MAX_WBITS * (1 if first % 16 == 8 else -1))),
    "zstd": lambda: _Frames(lambda first: zstandard.ZstdDecompressor().decompressobj()),
    "br": _Brotli,
}
