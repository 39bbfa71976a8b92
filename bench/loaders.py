"""What a game would write by hand: chunks in SQLite, loaded in the frame or by a thread pool."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import zstandard

from bench import city, game, peers

SIDE = 32
Cell = tuple[int, int]


def write_city(location: Path) -> None:
    nodes: dict[Cell, list[dict]] = {}
    for node in city.nodes():
        nodes.setdefault((int(node["Position"][0] // SIDE), int(node["Position"][2] // SIDE)), []).append(node)
    layers = zip(*(peers.chunks_of(samples, SIDE) for samples in city.rasters().values()), strict=True)
    rows = (
        (cz << 16 | cx, zstandard.compress(height), zstandard.compress(ground), json.dumps(nodes.get((cx, cz), [])))
        for (cx, cz, height), (_, _, ground) in layers
    )
    with closing(sqlite3.connect(location)) as db, db:
        db.execute("CREATE TABLE chunks (id INTEGER PRIMARY KEY, height BLOB, ground BLOB, nodes TEXT)")
        db.execute("CREATE TABLE assets (path TEXT PRIMARY KEY, data BLOB)")
        db.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?)", rows)
        db.executemany(
            "INSERT INTO assets VALUES (?, ?)", ((f"models/{n}.bin", city.model(n)) for n in range(city.ASSETS))
        )


def cells_touched(x: float, z: float, radius: float) -> list[Cell]:
    """Nearest first."""
    cz, cx = np.mgrid[tuple(slice(int((at - radius) // SIDE), int((at + radius) // SIDE) + 1) for at in (z, x))]
    gaps = np.hypot(*(np.maximum(np.abs((c + 0.5) * SIDE - at) - SIDE / 2, 0) for c, at in ((cx, x), (cz, z)))).ravel()
    order = np.argsort(gaps)[: np.count_nonzero(gaps <= radius)]
    return list(zip(cx.ravel()[order].tolist(), cz.ravel()[order].tolist(), strict=True))


class _Store(threading.local):
    def __init__(self, location: Path, assets: dict[str, bytes]) -> None:
        self._db = sqlite3.connect(f"{location.as_uri()}?immutable=1", uri=True)
        self._inflate = zstandard.ZstdDecompressor().decompress
        self._assets = assets

    def load(self, cell: Cell) -> tuple | None:
        row = self._db.execute("SELECT * FROM chunks WHERE id = ?", (cell[1] << 16 | cell[0],)).fetchone()
        if row is None:
            return None
        nodes = json.loads(row[3])
        for path in {node["Source"] for node in nodes} - self._assets.keys():
            self._assets[path] = self._db.execute("SELECT data FROM assets WHERE path = ?", (path,)).fetchone()[0]
        height, ground = (np.ndarray((SIDE, SIDE), dtype, self._inflate(row[n])) for n, dtype in ((1, "i2"), (2, "u1")))
        return height, ground, nodes


@contextmanager
def by_hand(location: Path, *, pooled: bool) -> Iterator[game.Step]:
    """It looks again only on entering another chunk, and with a pool it takes results for 2 ms a frame."""
    store, loaded, coming, shown, home = _Store(location, {}), {}, {}, {}, None

    def show(cell: Cell, chunk: tuple | None) -> None:
        loaded[cell] = chunk
        for node in chunk[2] if chunk else ():
            shown[node["Name"]] = node

    def step(x: float, z: float) -> bool:
        nonlocal home
        deadline = time.perf_counter() + 0.002
        if home != (here := (int(x // SIDE), int(z // SIDE))):
            home, wanted = here, dict.fromkeys(cells_touched(x, z, game.RADIUS + SIDE))
            for cell in coming.keys() - wanted:
                coming.pop(cell).cancel()
            for cell in loaded.keys() - wanted:
                for node in (loaded.pop(cell) or [[]])[-1]:
                    del shown[node["Name"]]
            for cell in [cell for cell in wanted if cell not in loaded and cell not in coming]:
                if pooled:
                    coming[cell] = pool.submit(store.load, cell)
                else:
                    show(cell, store.load(cell))
        while coming and time.perf_counter() < deadline and coming[cell := next(iter(coming))].done():
            show(cell, coming.pop(cell).result())
        return here in loaded

    with ThreadPoolExecutor(1) as pool:  # More threads only fight over the GIL.
        yield step
