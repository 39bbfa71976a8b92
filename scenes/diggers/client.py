"""A Diggers client: arrow keys walk, and the space bar digs. It has no world of its own, only what the server sends.

Start the server, then run `python scenes/diggers/client.py` once for each player.
"""

import argparse
import asyncio
import sys

import numpy as np
import pygame
from protocol import HOST, PORT, Controls, Ground, Point, Update, receive, send

FRAME_S, PIXELS_PER_M, UPDATE_LIMIT_BYTES = 1 / 60, 4, 2**24
SEA, YOU, OTHERS = (24, 70, 120), (255, 255, 255), (230, 50, 60)
COLOURS = {-30: SEA, 0: (70, 150, 190), 1: (225, 210, 155), 6: (115, 165, 80), 70: (80, 125, 70), 130: (165, 155, 140)}


def painted(ground: Ground) -> pygame.Surface:
    """Coloured by height, and lit from the north-west."""
    heights = np.frombuffer(ground.heights, "<f4").reshape(ground.samples + 2 * ground.border, -1)
    rise_north, rise_east = np.gradient(heights, ground.size_m / ground.samples)
    light = 1 + 0.4 * np.tanh(rise_east - rise_north)
    colours = np.dstack([light * np.interp(heights, list(COLOURS), band) for band in np.transpose([*COLOURS.values()])])
    inside = slice(ground.border, ground.border + ground.samples)
    picture = pygame.surfarray.make_surface(np.rot90(colours[inside, inside].clip(0, 255).astype("u1"), -1))
    return pygame.transform.scale(picture, [ground.size_m * PIXELS_PER_M] * 2)


class Client:
    def __init__(self, screen: pygame.Surface) -> None:
        self.screen = screen
        self.latest = Update((0, 0), [], {})
        self.pictures: dict[Point, pygame.Surface] = {}

    async def play(self, host: str, port: int) -> None:
        reader, writer = await asyncio.open_connection(host, port)
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self.listen(reader))
                await self.run_frames(writer)
                listening.cancel()
        finally:
            writer.close()

    async def listen(self, reader: asyncio.StreamReader) -> None:
        while True:
            self.latest = await receive(reader, Update, UPDATE_LIMIT_BYTES)
            for corner, ground in self.latest.ground.items():
                if ground is None:
                    self.pictures.pop(corner, None)
                else:
                    self.pictures[corner] = painted(ground)

    async def run_frames(self, writer: asyncio.StreamWriter) -> None:
        held, sent = set(), Controls()
        while True:
            for event in pygame.event.get():
                match event.type:
                    case pygame.QUIT:
                        return
                    case pygame.KEYDOWN:
                        held.add(event.key)
                    case pygame.KEYUP:
                        held.discard(event.key)
            east = (pygame.K_RIGHT in held) - (pygame.K_LEFT in held)
            north = (pygame.K_UP in held) - (pygame.K_DOWN in held)
            if (controls := Controls(east, north, pygame.K_SPACE in held)) != sent:
                send(writer, sent := controls)
            self.draw()
            pygame.display.flip()
            await asyncio.sleep(FRAME_S)

    def draw(self) -> None:
        self.screen.fill(SEA)
        for corner, picture in self.pictures.items():
            self.screen.blit(picture, picture.get_rect(bottomleft=self.on_screen(corner)))
        for colour, positions in ((OTHERS, self.latest.players), (YOU, [self.latest.you])):
            for position in positions:
                pygame.draw.circle(self.screen, "black", self.on_screen(position), 8)
                pygame.draw.circle(self.screen, colour, self.on_screen(position), 6)

    def on_screen(self, position: Point) -> pygame.Vector2:
        east, north = (pygame.Vector2(position) - self.latest.you) * PIXELS_PER_M
        return pygame.Vector2(east, -north) + self.screen.get_rect().center


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default=HOST)
    parser.add_argument("--port", type=int, default=PORT)
    address = parser.parse_args()
    pygame.display.set_caption("Diggers")
    try:
        asyncio.run(Client(pygame.display.set_mode((960, 600))).play(address.host, address.port))
    except* (EOFError, OSError):
        sys.exit(f"no connection to a server at {address.host}, port {address.port}")
