"""Choosing among the ways to store a tile, and compressing it. This is most of a build's time."""

import itertools
from collections.abc import Iterable

import zstandard

from streamer.formats import segments, tile_codec
from streamer.formats.segments import SEGMENT_BYTES, Packed

PRICE_OF_SPEED = 1.15
"""How much larger a tile of level 0 may be for being quicker to decode."""


class TilePacker:
    """For one thread."""

    def __init__(self) -> None:
        self._quick, self._thorough = zstandard.ZstdCompressor(1), zstandard.ZstdCompressor(9)

    def pack(self, quickest_first: Iterable[tile_codec.Form], price: float = 1.0) -> Packed:
        """The first form that is within `price` times the smallest. Only that one gets a thorough try."""
        tried = [(form, _squeezed(self._quick, form)) for form in quickest_first]
        sizes = [sum(map(len, stored)) for _, stored in tried]
        size_bytes = next(size for size in sizes if size <= price * min(sizes))
        form, stored = tried[sizes.index(size_bytes)]
        # A longer search finds only longer repeats, and differences have none unless they are mostly zero.
        if not form.is_noise or 4 * size_bytes < len(form.data):
            stored = [min(pair, key=len) for pair in zip(stored, _squeezed(self._thorough, form), strict=True)]
        return Packed(segments.content_id(form.data), len(form.data), tuple(stored))


def _squeezed(compressor: zstandard.ZstdCompressor, form: tile_codec.Form) -> list[bytes]:
    squeezed = []
    for start in range(0, len(form.data), SEGMENT_BYTES):
        segment = form.data[start : start + SEGMENT_BYTES]
        cuts = [0, *(cut - start for cut in form.cuts if start < cut < start + len(segment))]
        if len(cuts) == 1:
            frame = compressor.compress(segment)
        else:
            stream, flush = compressor.compressobj(len(segment)), zstandard.COMPRESSOBJ_FLUSH_BLOCK
            blocks = [stream.compress(segment[a:b]) + stream.flush(flush) for a, b in itertools.pairwise(cuts)]
            frame = b"".join([*blocks, stream.compress(segment[cuts[-1] :]), stream.flush()])
        squeezed.append(segments.shorter(segment, frame))
    return squeezed
