"""Worlds held as plain dictionaries of blocks, and what their levels must be, worked out sample by sample."""

import itertools
from collections import Counter, defaultdict
from contextlib import contextmanager

import numpy as np

import streamer
from streamer.files.net.cache import Cache
from streamer.files.vfs.files import Files
from streamer.maps.mounted_store import MountedStore

GOLDEN_RATIO, WORD = 0x9E37_79B9_7F4A_7C15, 2**64


def mixed(value):
    value %= WORD
    value = (value ^ value >> 30) * 0xBF58_476D_1CE4_E5B9 % WORD
    value = (value ^ value >> 27) * 0x94D0_49BB_1331_11EB % WORD
    return value ^ value >> 31


def rank(record, bx, bz, copy):
    """As docs/formats.md tells it."""
    words = [int.from_bytes(record[at : at + 8], "little") for at in range(0, len(record), 8)]
    total = sum(mixed(word + number * GOLDEN_RATIO) for number, word in enumerate(words, 1))
    own = mixed(mixed(mixed(bx + GOLDEN_RATIO) + bz) + total)
    return min((64 - mixed(own + copy * GOLDEN_RATIO).bit_length()) // 2, 31)


def write(folder, blocks):
    """`blocks` is {channel: {(bx, bz): array}}."""
    with streamer.create(folder, list(blocks)) as editor:
        for channel, own in blocks.items():
            for (bx, bz), data in own.items():
                editor.write_block(channel.name, bx, bz, data)
    return folder


@contextmanager
def mounted(*sources, cache=None, key=None, limit_bytes=2**30):
    with streamer.VFS(cache=cache) as vfs:
        for source in sources:
            vfs.mount(source, encryption_key=key)
        store = MountedStore(files := Files(vfs), cache and Cache(cache, limit_bytes))
        store.counts = files
        yield store


def listed(store, channel):
    """The chunks that exist, as a planner finds them."""
    side = 64 // channel.chunk_blocks
    return sorted(
        (fx * side + x, fz * side + z)
        for (fx, fz), contents in store.contents(channel, store.fields()).items()
        for z, x in np.argwhere(contents.chunk_bytes).tolist()
    )


def plain(blocks):
    """As values that compare."""
    if isinstance(blocks, streamer.StreamerError):
        return blocks
    rest = blocks.counts, blocks.record_blocks, blocks.written, blocks.bare
    return blocks.present.tolist(), blocks.data.tobytes(), *(None if each is None else each.tolist() for each in rest)


def loaded(store, channel, level, chunks=None):
    store = store.level(level)
    return {cell: plain(each) for cell, each in store.load_padded(channel, chunks or listed(store, channel)).items()}


def expected(channel, blocks, level):
    side, cells = channel.chunk_blocks, defaultdict(list)
    for bx, bz in sorted(blocks, key=lambda block: block[::-1]):
        cells[bx >> level, bz >> level].append((bx, bz))
    chunks = {}
    for cx, cz in {(x // side, z // side) for x, z in cells}:
        rows = [[cells.get((cx * side + x, cz * side + z), []) for x in range(side)] for z in range(side)]
        if isinstance(channel, streamer.Raster):
            rest = _raster(channel, blocks, level, cx, cz)
        else:
            rest = _records(blocks, level, rows)
        chunks[cx, cz] = [list(map(bool, row)) for row in rows], *rest
    return chunks


def _raster(channel, blocks, level, cx, cz):
    samples, border = channel.samples, channel.border
    side = samples * channel.chunk_blocks
    xs, zs = (range(each * side - border, (each + 1) * side + border) for each in (cx, cz))
    data = np.full((len(zs), len(xs), channel.bands), channel.fill, channel.dtype)
    written, reach = np.zeros(data.shape[:2], bool), -(-border // samples)
    bare = np.zeros((channel.chunk_blocks + 2 * reach,) * 2, bool)
    for (row, z), (column, x) in itertools.product(enumerate(zs), enumerate(xs)):
        (bx, inner_x), (bz, inner_z) = divmod(x << level, samples), divmod(z << level, samples)
        if (bx, bz) in blocks:
            data[row, column], written[row, column] = blocks[bx, bz][inner_z, inner_x], True
        else:
            bare[(z - cz * side) // samples + reach, (x - cx * side) // samples + reach] = True
    masks = (None, None) if written.all() else (written.tolist(), None if channel.bands > 1 else bare.tolist())
    return data.tobytes(), None, None, *masks


def _records(blocks, level, rows):
    def kept(cell):
        for block in cell:
            copies, data, size = Counter(), blocks[block].tobytes(), blocks[block].itemsize
            for record in (data[at : at + size] for at in range(0, len(data), size)):
                if rank(record, *block, copies[record]) >= level:
                    yield record, list(block)
                copies[record] += 1

    found = [[list(kept(cell)) for cell in row] for row in rows]
    every = [each for row in found for cell in row for each in cell]
    counts = [list(map(len, row)) for row in found]
    return b"".join(record for record, _ in every), counts, [block for _, block in every], None, None
