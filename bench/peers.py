"""Other ways to keep a raster. Each writes it, and returns a function that opens the store and reads all of it."""

import itertools
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import lmdb
import numcodecs
import numpy as np
import tensorstore
import zarr
import zstandard

Read = Callable[[], np.ndarray]


def chunks_of(samples: np.ndarray, side: int) -> Iterator[tuple[int, int, bytes]]:
    for cz, cx in itertools.product(range(len(samples) // side), repeat=2):
        yield cx, cz, samples[cz * side : (cz + 1) * side, cx * side : (cx + 1) * side].tobytes()


def sqlite_zstd(folder: Path, samples: np.ndarray, side: int) -> Read:
    with closing(sqlite3.connect(folder / "db")) as db, db:
        db.execute("CREATE TABLE chunks (id INTEGER PRIMARY KEY, data BLOB)")
        rows = ((cz << 16 | cx, zstandard.compress(data)) for cx, cz, data in chunks_of(samples, side))
        db.executemany("INSERT INTO chunks VALUES (?, ?)", rows)

    def read() -> np.ndarray:
        inflate = zstandard.ZstdDecompressor().decompress
        with closing(sqlite3.connect(f"{(folder / 'db').as_uri()}?immutable=1", uri=True)) as db:
            return _joined(
                [inflate(data) for (data,) in db.execute("SELECT data FROM chunks ORDER BY id")], samples, side
            )

    return read


def lmdb_blosc(folder: Path, samples: np.ndarray, side: int) -> Read:
    codec = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
    with lmdb.open(str(folder), map_size=2**28, lock=False) as db, db.begin(write=True) as changes:
        for cx, cz, data in chunks_of(samples, side):
            changes.put((cz << 16 | cx).to_bytes(4), codec.encode(np.frombuffer(data, samples.dtype)), append=True)

    def read() -> np.ndarray:
        inflate = numcodecs.blosc.decompress
        with lmdb.open(str(folder), readonly=True, lock=False) as db, db.begin(buffers=True) as view:
            return _joined([inflate(data) for _, data in view.cursor()], samples, side)

    return read


def zarr_sharded(folder: Path, samples: np.ndarray, side: int) -> Read:
    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=5, shuffle="bitshuffle")
    zarr.create_array(folder, data=samples, chunks=(side, side), shards=samples.shape, compressors=codec)
    return lambda: zarr.open_array(folder, mode="r")[:]


def tensorstore_sharded(folder: Path, samples: np.ndarray, side: int) -> Read:
    codec = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    zarr.create_array(folder, data=samples, chunks=(side, side), shards=samples.shape, compressors=codec)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(folder)}}
    return lambda: tensorstore.open(spec, read=True).result().read().result()


def memory_map(folder: Path, samples: np.ndarray) -> Read:
    samples.tofile(folder / "raw")
    return lambda: np.array(np.memmap(folder / "raw", samples.dtype, "r", shape=samples.shape))


def _joined(chunks: list[bytes], like: np.ndarray, side: int) -> np.ndarray:
    """One copy for all the chunks, which is quicker than placing each."""
    count = len(like) // side
    stacked = np.frombuffer(b"".join(chunks), like.dtype).reshape(count, count, side, side)
    return stacked.swapaxes(1, 2).reshape(like.shape)


STORES = {
    "SQLite + zstd": sqlite_zstd,
    "LMDB + Blosc LZ4": lmdb_blosc,
    "TensorStore, sharded": tensorstore_sharded,
    "Zarr, sharded": zarr_sharded,
}
