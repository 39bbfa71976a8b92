"""A thousand million samples, imported, built, served by nginx at 40 ms and crossed at 2,500 m/s.

The ground is real: the six tiles of the Alps, mirrored to 720. The view at the end is saved as continent.png.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import streamer
from bench import game, tiles
from bench.measuring import Row, duration, peak_bytes_of
from tests import servers

COLUMNS, ROWS = 36, 20
SPEED, LENGTH_M, RADIUS_M, DETAIL_M, HEIGHT_M, LATENCY_S = 2500, 1_000_000, 200_000, 4000, 1000, 0.04
MEMORY_BYTES = 16 * 2**20
EUROPE_SAMPLES = 10.2e12 / 30**2


def run(scratch: Path) -> Iterator[Row]:
    folder, world, pack = tiles.repeated(scratch / "tiles", COLUMNS, ROWS), scratch / "world", scratch / "world.pak"
    costs = {}
    for verb, arguments in ("importing", ["import", "geo", folder, world]), ("building", ["build", world, pack]):
        started = time.perf_counter()
        peak_bytes = peak_bytes_of(["-m", "streamer", *arguments])
        costs[verb] = time.perf_counter() - started
        ours = f"{duration(costs[verb])}, {peak_bytes / 1e6:.0f} MB"
        yield Row(f"A continent, time and peak memory of {verb}", ours, "600 MB", peak_bytes / 600e6, 1)
    with streamer.open_map(pack) as opened:
        channel = opened.channels["height"]
        blocks = sum(int(each.blocks.sum()) for each in opened._store.contents(channel, None).values())
        samples, spacing, end = (
            blocks * channel.samples**2,
            opened.block_size / channel.samples,
            opened.to_lonlat(*_at(1)),
        )
    yield Row("A continent, samples", f"{samples:,} at {spacing:g} m", "a thousand million", samples / 1e9, at_least=1)

    log = scratch / "access.log"
    with servers.nginx(scratch, scratch, settings=f'access_log "{log}";') as near, _delayed(near) as url:
        yield from _flight(f"{url}/{pack.name}", scratch / "cache")
        sizes = [int(line.split('"')[2].split()[1]) for line in log.read_text().splitlines()]
    ours, pack_bytes = f"{sum(sizes) / 1e6:.1f} MB in {len(sizes):,} requests", pack.stat().st_size
    yield Row("Crossing it, downloaded", ours, f"the pack: {pack_bytes / 1e6:.0f} MB", sum(sizes) / pack_bytes)
    tiles.command("view", pack, "--lonlat={},{}".format(*end), "--screenshot", "continent.png")

    times = EUROPE_SAMPLES / samples
    ours = (
        f"{sum(costs.values()) * times / 3600:.1f} h to import and build, "
        f"{tiles.size_bytes(world) * times / 1e9:.1f} GB to edit, {pack_bytes * times / 1e9:.1f} GB to ship"
    )
    yield Row("Europe at 30 m, in proportion", ours, f"{EUROPE_SAMPLES:.3g} samples", times)


def _at(share: float) -> tuple[float, float]:
    along = (share - 0.5) * LENGTH_M
    return 0.8 * along, 0.6 * along


def _flight(url: str, cache: Path) -> Iterator[Row]:
    """The machine's speed drifts, so each tenth of the way is followed by some seconds with no streaming."""
    seconds, grounded, memory, alone = LENGTH_M / SPEED, [], [], []
    with streamer.open(url, cache=cache, memory_limit_bytes=MEMORY_BYTES) as world:
        view = world.add_window(streamer.Circle(*_at(0), RADIUS_M), detail=DETAIL_M)
        assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll_until_settled())
        frames = []

        def step(*_: float) -> None:
            view.move_to(*(place := _at(min((time.perf_counter() - started) / seconds, 1))), HEIGHT_M)
            assert not any(isinstance(event, streamer.LoadFailed) for event in world.poll())
            grounded.append(world.sample("height", *place, max_level=0) > 0)

        for leg in range(10):
            started = time.perf_counter() - leg * seconds / 10
            frames += game.USUAL.play(step, seconds / 10)
            memory.append(_memory_bytes())
            alone += game.USUAL.play(lambda *_: None, 10)
    ours, beside = statistics.median(frames), statistics.median(alone)
    yield Row("Crossing it, median frame", duration(ours), f"no streaming: {duration(beside)}", ours / beside, 1.1)
    ours, beside = (100 * sum(each > game.FRAME_S for each in times) / len(times) for times in (frames, alone))
    yield Row("Crossing it, late frames, points more", f"{ours:.1f}%", f"no streaming: {beside:.1f}%", ours - beside, 1)
    missing = 100 * grounded.count(False) / len(grounded)
    yield Row("Crossing it, frames with no ground of level 0, %", f"{missing:.1f}%", "", missing, 1)
    ours = f"{memory[-1] / 1e6:.0f} MB (peak {max(memory) / 1e6:.0f} MB)"
    beside = f"after a tenth: {memory[0] / 1e6:.0f} MB"
    yield Row("Crossing it, memory at the end", ours, beside, memory[-1] / memory[0], 1.15)


def _memory_bytes() -> int:
    """Of the game and of the streamer's own processes."""
    own = psutil.Process()
    children = [each for each in own.children() if any(word.startswith("streamer.") for word in each.cmdline())]
    return sum(each.memory_info().rss for each in (own, *children))


@contextmanager
def _delayed(url: str) -> Iterator[str]:
    """nginx cannot wait, so a relay on loopback holds each request back for a round trip."""
    arguments = [sys.executable, "-m", "bench.continent", url.rpartition(":")[2]]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
        yield f"http://127.0.0.1:{int(relay.stdout.readline())}"


async def _relay(port: int) -> None:
    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_s: float) -> None:
        with suppress(OSError):
            while data := await reader.read(2**20):
                await asyncio.sleep(delay_s)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def serve(from_game: asyncio.StreamReader, to_game: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.sleep(LATENCY_S)  # The handshake.
        await asyncio.gather(pass_on(from_game, to_server, LATENCY_S), pass_on(from_server, to_game, 0))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1])))
