"""What an idle frame costs, and how fast a cold window becomes ready."""

import math
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import trio
import zstandard

import streamer
from bench import loaders, peers
from bench.measuring import Row, duration, race, terrain

SIDE, CENTRE, RADIUS = 1280, 640, 500
FRAMES = 20_000


def run(scratch: Path) -> Iterator[Row]:
    heights = terrain(SIDE)
    with streamer.create(scratch / "world", [streamer.Raster("height", "i2")]) as editor:
        editor.write_samples("height", 0, 0, heights)
    streamer.build(scratch / "world", scratch / "world.pak")
    yield from idle(scratch / "world.pak")
    yield from cold(scratch, heights)


def idle(folder: Path) -> Iterator[Row]:
    """The player strolls in a circle of 6 m, which crosses steps of the planner's lattice."""
    stroll = [(CENTRE + 3 + 3 * math.cos(n / 99), CENTRE + 3 + 3 * math.sin(n / 99)) for n in range(FRAMES)]

    def game(radius: float) -> Callable[[], None]:
        world = cleanup.enter_context(streamer.open(folder))
        window = world.add_window(streamer.Circle(CENTRE, CENTRE, radius))
        for x, z in stroll[:700]:
            window.move_to(x, z)
            list(world.poll_until_settled())

        def frames() -> None:
            for x, z in stroll:
                window.move_to(x, z)
                for event in world.poll():
                    raise AssertionError(event)
                assert window.ready

        return frames

    with ExitStack() as cleanup:
        near, far = (total / FRAMES for total in race({"near": game(64), "far": game(RADIUS)}, 15).values())
    yield Row("Idle frame, 500 m window", duration(far), "a 60 Hz frame", far * 60, at_most=0.001)
    yield Row("Idle frame, 500 m window", duration(far), f"64 m window: {duration(near)}", far / near, at_most=1.5)


def cold(scratch: Path, heights: np.ndarray) -> Iterator[Row]:
    """The baseline gets the cheapest read that we can give it: one seek into a flat, uncompressed file."""
    side = SIDE // 4
    (scratch / "blocks").write_bytes(heights.reshape(side, 4, side, 4).swapaxes(1, 2).tobytes())
    reach = np.maximum(np.abs(np.arange(side) * 4 + 2 - CENTRE) - 2, 0)
    blocks = np.argwhere(np.hypot(reach[:, None], reach) <= RADIUS).tolist()
    chunks: dict[streamer.ChunkKey, streamer.Chunk] = {}
    loaded: dict[tuple[int, int], np.ndarray] = {}
    looped: dict[tuple[int, int], np.ndarray] = {}

    def ours(worker: str = "thread") -> None:
        with streamer.open(scratch / "world.pak", worker=worker) as world:
            world.add_window(streamer.Circle(CENTRE, CENTRE, RADIUS))
            chunks.update((event.key, event.chunk) for event in world.poll_until_settled())

    def by_hand() -> None:
        inflate = zstandard.ZstdDecompressor().decompress
        with closing(sqlite3.connect(f"{(scratch / 'db').as_uri()}?immutable=1", uri=True)) as db:
            for cx, cz in loaders.cells_touched(CENTRE, CENTRE, RADIUS):
                (data,) = db.execute("SELECT data FROM chunks WHERE id = ?", (cz << 16 | cx,)).fetchone()
                looped[cx, cz] = np.ndarray((32, 32), "i2", inflate(data))

    async def per_block() -> None:
        lock, waiting = threading.Lock(), trio.Semaphore(8)

        def read(bx: int, bz: int) -> np.ndarray:
            with lock:
                file.seek((bz * side + bx) * 32)
                return np.frombuffer(file.read(32), "i2").reshape(4, 4)

        async def load(bx: int, bz: int) -> None:
            loaded[bx, bz] = await trio.to_thread.run_sync(read, bx, bz)
            waiting.release()

        with (scratch / "blocks").open("rb") as file:
            async with trio.open_nursery() as nursery:
                for bz, bx in blocks:
                    await waiting.acquire()  # A few tasks at a time is faster than all at once.
                    nursery.start_soon(load, bx, bz)

    peers.sqlite_zstd(scratch, heights, 32)
    fast, loop = race({"ours": ours, "loop": by_hand}, 201).values()
    assert all(np.array_equal(chunks[streamer.ChunkKey("height", *cell)].data, data) for cell, data in looped.items())
    beside = f"a blocking SQLite loop: {duration(loop)}"
    yield Row('Cold 500 m window, `worker="thread"`', duration(fast), beside, fast / loop, 2)
    auto = race({"": lambda: ours("auto")}, 9)[""]
    yield Row('The same, `worker="auto"`, which starts a child', duration(auto), beside, auto / loop)
    slow = race({"baseline": lambda: trio.run(per_block)}, 1)["baseline"]
    for (bx, bz), block in loaded.items():
        assert np.array_equal(chunks[streamer.ChunkKey("height", bx // 8, bz // 8)].block(bx, bz), block)
    beside = f"a task and a thread hop for each of {len(blocks):,} blocks: {duration(slow)}"
    yield Row("The same on a thread, times faster", duration(fast), beside, slow / fast, at_least=20)
