"""The Diggers server: it streams each player the ground around them, and saves what they all dig.

Run `streamer demo`, then `python scenes/diggers/server.py`.
"""

import argparse
import asyncio
import logging
import socket
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np
from protocol import HOST, PORT, Controls, Ground, Point, Update, receive, send

import streamer

TICK_S, STEP_M, SIGHT_M = 1 / 30, 1.0, 160
MOST_PLAYERS, CONTROLS_BYTES, UPDATE_BYTES = 64, 64, 32_000
SCOOP_M = np.outer([1, 3, 4, 3, 1], [1, 3, 4, 3, 1]) / 16

log = logging.getLogger("diggers")


@dataclass
class Player:
    window: streamer.Window
    controls: Controls = field(default_factory=Controls)
    in_sight: list[Point] = field(default_factory=list)

    @property
    def position(self) -> Point:
        return self.window.area.x, self.window.area.z


class Server:
    def __init__(self, world: streamer.AsyncWorld) -> None:
        self.world, self.height = world, world.channels["height"]
        self.players: dict[streamer.Window, Player] = {}
        self.ticked = asyncio.Event()

    async def run(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as connections:
            accepting = asyncio.start_server(lambda *ends: connections.create_task(self.serve(*ends)), sock=listener)
            with closing(await accepting):
                while True:
                    self.tick()
                    await asyncio.sleep(TICK_S)

    def tick(self) -> None:
        """It touches no socket, so no client can hold it up."""
        for event in self.world.poll(budget_ms=5):  # A window tells only of what the world's own poll has delivered.
            if isinstance(event, streamer.LoadFailed):
                log.warning("%s", event.error)
        for player in self.players.values():
            player.in_sight = []
            if player.window.ready:
                self.act(player)
        for player in self.players.values():
            for window in self.world.windows_at(*player.position):
                self.players[window].in_sight.append(player.position)
        self.ticked.set()
        self.ticked.clear()

    def act(self, player: Player) -> None:
        (x, z), controls = player.position, player.controls
        if controls.is_digging:
            sx, sz = (round(each * self.height.samples / self.world.block_size) - len(SCOOP_M) // 2 for each in (x, z))
            with suppress(streamer.InvalidInputError):  # Ground that failed to load cannot be dug.
                heights = self.world.changes.read_samples("height", sx, sz, *SCOOP_M.shape)
                self.world.changes.write_samples("height", sx, sz, heights - SCOOP_M)
        player.window.move_to(x + controls.east * STEP_M, z + controls.north * STEP_M)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.players) >= MOST_PLAYERS:
            return writer.close()
        with self.world.add_window(streamer.Circle(0, 0, SIGHT_M), channels=["height"], track=True) as window:
            player = self.players[window] = Player(window)
            try:
                async with asyncio.TaskGroup() as both:
                    both.create_task(self.listen(player, reader))
                    both.create_task(self.speak(player, writer))
            except* (EOFError, OSError, msgspec.DecodeError) as reasons:
                log.info("%s is gone: %r", writer.get_extra_info("peername"), reasons.exceptions[0])
            finally:
                del self.players[window]
                writer.transport.abort()  # `close` would wait for a stalled client to read.

    async def listen(self, player: Player, reader: asyncio.StreamReader) -> None:
        while True:
            player.controls = await receive(reader, Controls, CONTROLS_BYTES)
            await self.ticked.wait()  # One message a tick, so a client that floods us slows only itself.

    async def speak(self, player: Player, writer: asyncio.StreamWriter) -> None:
        while True:
            await self.ticked.wait()
            ground = {}
            for event in player.window.poll(max_bytes=UPDATE_BYTES):
                match event:
                    case streamer.ChunkLoaded(chunk=chunk):
                        heights = chunk.padded.astype("<f4").tobytes()
                        ground[chunk.origin] = Ground(chunk.size, len(chunk.data), self.height.border, heights)
                    case streamer.ChunkUnloaded(chunk=chunk):
                        ground[chunk.origin] = None
            send(writer, Update(player.position, player.in_sight, ground))
            # A client that stops reading stops here. Its window is a difference, not a queue, so nothing piles up.
            await writer.drain()


async def main(source: str, save: str, host: str, port: int) -> None:
    async with streamer.open_async(source, save=save) as world:
        with socket.create_server((host, port)) as listener:
            log.info("listening on %s, port %d", *listener.getsockname())
            await Server(world).run(listener)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="demo-world", help='a world with a float raster named "height"')
    parser.add_argument("--save", default="diggers-save")
    parser.add_argument("--host", default=HOST)
    parser.add_argument("--port", type=int, default=PORT)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(main(**vars(parser.parse_args())))
    except (streamer.StreamerError, OSError) as error:
        sys.exit(str(error))
