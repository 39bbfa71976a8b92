"""The multiplayer sample, on loopback."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

import msgspec
import numpy as np
import pytest

import streamer
from tests.game import PATIENCE_S

pygame = pytest.importorskip("pygame")
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "scenes" / "diggers")
    client, protocol, server = map(import_module, ("client", "protocol", "server"))

SIGHT_M, CHUNK_M, WEST_M = 40, 32, -128
CORNERS, BESIDE_THE_PLAYER = [(9, 9), (230, 9), (9, 150), (230, 150)], (121, 71)  # In pixels.
LAND = np.fromfunction(lambda z, x: 6 + x / 64 + z / 1024, (256, 1024), dtype="f4")


@pytest.fixture(scope="module")
def land(tmp_path_factory):
    with streamer.create(folder := tmp_path_factory.mktemp("land"), [streamer.Raster("height", "f4")]) as editor:
        editor.write_samples("height", WEST_M, WEST_M, LAND)
    return folder


@pytest.fixture(autouse=True)
def quick_and_offscreen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for name, value in {"TICK_S": 0.001, "STEP_M": 4.0, "SIGHT_M": SIGHT_M}.items():
        monkeypatch.setattr(server, name, value)


class Running(server.Server):
    """Its sockets have small buffers, so that a client who does not read soon stalls."""

    async def serve(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        self.transports.append(writer.transport)
        await super().serve(reader, writer)

    async def until(self, condition):
        while not condition():
            await self.ticked.wait()

    async def join(self):
        """A connection that nobody reads, and its player."""
        count, connection = len(self.transports), self.sockets.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(self.address)
        await self.until(lambda: len(self.transports) > count)
        return connection, [*self.players.values()][-1]


@asynccontextmanager
async def running(land, save):
    async with asyncio.timeout(PATIENCE_S), streamer.open_async(land, save=save, worker="thread") as world:
        with socket.create_server((protocol.HOST, 0)) as listener, ExitStack() as sockets:
            game = Running(world)
            game.address, game.sockets, game.transports = listener.getsockname(), sockets, []
            async with asyncio.TaskGroup() as game.tasks:
                serving = game.tasks.create_task(game.run(listener))
                yield game
                serving.cancel()
            assert not game.players


def framed(value):
    data = value if isinstance(value, bytes) else msgspec.msgpack.encode(value)
    return len(data).to_bytes(4, "big") + data


def press(kind, key):
    pygame.event.post(pygame.event.Event(kind, key=key))


def test_a_stalled_client_holds_up_nobody_costs_nothing_more_and_catches_up(land, tmp_path):
    async def story():
        async with running(land, tmp_path) as game:
            connection, sleeper = await game.join()
            (transport,) = game.transports
            connection.sendall(framed({"east": 1}))
            await game.until(lambda: transport.get_protocol()._paused)  # Its buffer may since have shrunk a little.
            backlog_bytes, stalled_at = transport.get_write_buffer_size(), sleeper.position[0]
            await game.until(lambda: sleeper.position[0] > stalled_at + 8 * SIGHT_M)
            connection.sendall(framed({"east": -1}))
            await game.until(lambda: sleeper.position[0] <= 20)
            connection.sendall(framed({}))

            digger = client.Client(screen := pygame.display.set_mode((240, 160)))
            playing = game.tasks.create_task(digger.play(*game.address))
            await game.until(lambda: sleeper.position in digger.latest.players)
            await game.until(lambda: not any(is_water(screen.get_at(each)) for each in (*CORNERS, BESIDE_THE_PLAYER)))
            press(pygame.KEYDOWN, pygame.K_SPACE)
            await game.until(lambda: is_water(screen.get_at(BESIDE_THE_PLAYER)))
            press(pygame.KEYUP, pygame.K_SPACE)
            await game.until(lambda: not any(each.controls.is_digging for each in game.players.values()))
            assert screen.get_at((120, 80)) == client.YOU and not any(is_water(screen.get_at(each)) for each in CORNERS)
            pygame.event.post(pygame.event.Event(pygame.QUIT))
            await playing
            await game.until(lambda: len(game.players) == 1 and not game.world.changes.pending)
            assert transport.get_write_buffer_size() <= backlog_bytes < 2**16 + 2 * server.UPDATE_BYTES

            reader, writer = await asyncio.open_connection(sock=connection)
            known, update = {}, None
            while update is None or update.ground or update.you != sleeper.position or not is_dug(known.get((0, 0))):
                update = await protocol.receive(reader, protocol.Update, 2**20)
                assert all(x < stalled_at + 4 * SIGHT_M for x, _ in update.ground)
                known = {corner: ground for corner, ground in (known | update.ground).items() if ground}
            writer.close()
            return known, sleeper.position[0]

    def is_water(colour):
        return colour.b > colour.g > colour.r

    def is_dug(ground):
        return ground and np.frombuffer(ground.heights, "<f4")[0] < 0

    known, at_x = asyncio.run(story())
    with streamer.open(land, save=tmp_path, worker="thread") as world:
        world.add_window(streamer.Circle(0, 0, 9))
        list(world.poll_until_settled())
        scoops = round((LAND[128, 128] - world.sample("height", 0, 0)) / server.SCOOP_M[2, 2])
    expected = LAND.copy()
    expected[126:131, 126:131] -= scoops * server.SCOOP_M
    assert scoops > 8 and known.keys() >= {(-32, -32), (-32, 0), (0, -32), (0, 0)}
    for (x, z), ground in known.items():
        assert abs(x - at_x) <= SIGHT_M + 3 * CHUNK_M
        square = expected[int(z) - WEST_M :, int(x) - WEST_M :][:CHUNK_M, :CHUNK_M]
        assert ground.heights == square.astype("<f4").tobytes()


def test_a_bad_message_or_a_full_house_drops_only_that_client(land, tmp_path, monkeypatch):
    wrong = [{"east": 2}, {"east": float("nan")}, {"is_digging": "yes"}, [1], b"", b"\xc1", b"\x91" * 64]
    wrong += [b"\x81\xa4east\xa1\xff", b"\x81\xa1x\xdd\xff\xff\xff\xff", b"\x80\x80"]

    async def until_dropped(connection):
        connection.setblocking(False)
        with suppress(ConnectionError):
            while await asyncio.get_running_loop().sock_recv(connection, 2**16):
                pass

    async def story():
        async with running(land, tmp_path) as game:
            good, player = await game.join()
            for message in [*map(framed, wrong), b"\xff" * 4, b"GET / HTTP/1.1\r\n\r\n", framed({})[:-1]]:
                connection, _ = await game.join()
                connection.sendall(message)
                if message == framed({})[:-1]:
                    connection.shutdown(socket.SHUT_WR)
                await until_dropped(connection)
                assert [*game.players.values()] == [player]
            monkeypatch.setattr(server, "MOST_PLAYERS", 1)
            await until_dropped((await game.join())[0])
            good.sendall(framed({"north": 1}))
            await game.until(lambda: player.position[1] > 0)

    asyncio.run(story())


def test_a_flood_is_read_at_one_message_a_tick(land, tmp_path):
    async def story():
        async with running(land, tmp_path) as game:
            connection, player = await game.join()
            connection.sendall(framed({"east": 1}) + framed({"east": -1}) * 20 + framed({"north": 1}))
            await game.until(lambda: player.controls.east)
            for _ in range(15):
                await game.ticked.wait()
            assert player.controls.east == -1
            await game.until(lambda: player.controls.north)

    asyncio.run(story())
