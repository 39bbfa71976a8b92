"""Worlds for tests, with the plain arithmetic that says what is in them."""

import json
import os
import random
from pathlib import Path

import numpy as np

import streamer

KEY = bytes(range(32))
CHUNK_M = 32
TOWN_M = 320  # It runs from -320 to 320 on both axes.
PLANT = np.dtype([("x", "<f4"), ("z", "<f4"), ("kind", "u1")])


def heights(sx, sz, width, depth):
    z, x = np.mgrid[sz : sz + depth, sx : sx + width]
    return (x * 3 + z * 7 + (x * z) % 11).astype("i2")


def write_files(folder, files):
    for path, content in files.items():
        location = Path(folder, path)
        location.parent.mkdir(parents=True, exist_ok=True)
        location.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def replace_file(location, content):
    """In one step, so that nobody reads half of it."""
    write_files(location.parent, {"new": content})
    os.replace(location.with_name("new"), location)


def make_pack(location, files, key=None):
    with streamer.Pack.create(location, encryption_key=key) as pack:
        for name, data in files.items():
            pack.write(name, data)
    return location


def contents_of(location, key=None):
    with streamer.Pack.open(location, encryption_key=key) as pack:
        return {name: pack.read(name) for name in pack.names()}


def scene_of(*nodes):
    return {"AssetList": list(nodes)}


def node(name, x=0, z=0, source=None, *children, **more):
    return {"Name": name, "Source": source, "Position": [x, 0, z], "AssetList": list(children), **more}


def town_nodes():
    rng = random.Random(5)

    def somewhere():
        return rng.uniform(-TOWN_M, TOWN_M), rng.uniform(-TOWN_M, TOWN_M)

    def model():
        return f"models/{rng.randrange(12)}.bin"

    nodes = []
    for number in range(150):
        x, z = somewhere()
        # The kite flies far from its house, so that ancestors are needed from other pages.
        kite = node(f"kite {number}", *somewhere(), model())
        table = node(f"table {number}", x + 1, z, None, node(f"lamp {number}", x + 1, z, model()), kite)
        nodes.append(node(f"house {number}", x, z, model(), *([table] if number % 3 == 0 else [])))
    return [*nodes, node("ship", 0, 200, "models/ship.bin", Bounds=[600, 10, 10])]


def town_plants():
    rng = random.Random(6)
    blocks = {(rng.randrange(-80, 80), rng.randrange(-80, 80)) for _ in range(200)}
    return {(bx, bz): np.array([(bx * 4, bz * 4, 1)] * (1 + bx % 5), PLANT) for bx, bz in sorted(blocks)}


def make_town(folder):
    channels = [
        streamer.Raster("height", "i2", border=2, fill=-7),
        streamer.Records("plants", PLANT, chunk_blocks=4),
        streamer.Scene("objects", "town.json"),
    ]
    with streamer.create(folder, channels) as editor:
        editor.write_samples("height", -TOWN_M, -TOWN_M, heights(-TOWN_M, -TOWN_M, 2 * TOWN_M, 2 * TOWN_M))
        for (bx, bz), plants in town_plants().items():
            editor.write_block("plants", bx, bz, plants)
    models = {f"models/{name}.bin": f"model {name}".encode() * 200 for name in [*range(12), "ship"]}
    return write_files(folder, {"town.json": scene_of(*town_nodes()), **models})


def town_items():
    """Each key, with the ground (x0, z0, x1, z1) of the chunks that it is in, its chunk size and its parent."""
    items = {}

    def add(key, size, x0, z0, x1, z1, parent=None):
        ground = (x0 // size * size, z0 // size * size, (x1 // size + 1) * size, (z1 // size + 1) * size)
        items[key] = ground, size, parent

    def add_nodes(nodes, parent):
        for each in nodes:
            (x, _, z), (width, _, depth) = each["Position"], each.get("Bounds", (0, 0, 0))
            key = streamer.NodeKey("objects", each["Name"])
            add(key, CHUNK_M, x - width / 2, z - depth / 2, x + width / 2, z + depth / 2, parent)
            add_nodes(each["AssetList"], key)

    for x in range(-TOWN_M, TOWN_M, CHUNK_M):
        for z in range(-TOWN_M, TOWN_M, CHUNK_M):
            add(streamer.ChunkKey("height", x // CHUNK_M, z // CHUNK_M), CHUNK_M, x, z, x, z)
    for bx, bz in town_plants():
        add(streamer.ChunkKey("plants", bx // 4, bz // 4), 16, bx * 4, bz * 4, bx * 4, bz * 4)
    add_nodes(town_nodes(), None)
    return items


def check_town_values(game):
    """Whatever a game holds of the town is right. Returns how many things that is."""
    plants = town_plants()
    for key, event in game.shown.items():
        if isinstance(key, streamer.AssetKey):
            assert event.value == f"model {Path(key.path).stem}".encode() * 200
        elif key.channel == "height":
            assert np.array_equal(event.value, heights(key.cx * CHUNK_M, key.cz * CHUNK_M, CHUNK_M, CHUNK_M))
        elif key.channel == "plants":
            own = [each for (bx, bz), each in plants.items() if (bx // 4, bz // 4) == (key.cx, key.cz)]
            assert sorted(event.value.tolist()) == sorted(np.concatenate(own).tolist())
    return len(game.shown)


def flip(location, offset):
    data = bytearray(location.read_bytes())
    data[offset] ^= 0x5A
    location.write_bytes(data)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
