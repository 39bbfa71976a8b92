"""Small maps, and the pictures that Tiled's own tmxrasterizer makes of them. They lie where four chunks meet.

Tests only read the pictures. After changing a sample, install Tiled and run `python -m tests.engines.tiled_samples`.
"""

import base64
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.importers.test_tiled import object_layer, png, tmx
from tests.worlds import write_files

PICTURES = Path(__file__).parents[1] / "golden/tiled-pictures"
HALF = 80
"""A picture reaches this many pixels to each side of Tiled's pixel (0, 0)."""


def numbers(seed, below, *shape):
    """Python promises the same `random()` in every release, and numpy does not."""
    draw = random.Random(seed).random
    return np.reshape([int(draw() * below) for _ in range(np.prod(shape))], shape)


def sheet(width, height, alphas=(0, 255, 255, 255), seed=0):
    """Three tiles, each of four colours."""
    colours = np.dstack([numbers(seed, 256, 2, 6, 3), np.take(alphas, numbers(seed + 1, len(alphas), 2, 6))])
    return png(colours[np.arange(height) * 2 // height][:, np.arange(3 * width) * 2 // width])


def art(width, height, image="sheet.png", first=1, **more):
    return {"firstgid": first, "name": image, "image": image, "tilewidth": width, "tileheight": height, **more}


PLAIN = {"x": 0, "y": 0, "opacity": 1, "visible": True}


def tiles(name="a", flips=0, gids=3, side=6, **more):
    seed = ord(name)
    data = numbers(seed, gids + 1, side * side)
    data |= (numbers(seed + 2, 16, side * side) & flips) * (data > 0) << 28
    piece = {"x": -side // 2, "y": -side // 2, "width": side, "height": side, "data": data.tolist()}
    return {"type": "tilelayer", "name": name, "width": side, "height": side, "chunks": [piece]} | PLAIN | more


def things(*objects, **more):
    listed = [{"id": n, "gid": 1 + n % 3, "width": 8, "height": 12} | each for n, each in enumerate(objects, 1)]
    return object_layer("o", *listed, draworder="index", **PLAIN | more)


def picture(**more):
    return {"type": "imagelayer", "name": "i", "image": "sheet.png"} | PLAIN | more


def document(tilesets, *layers, grid=(8, 8), **more):
    settings = {"type": "map", "orientation": "orthogonal", "infinite": True, "width": 3, "height": 3}
    return settings | {"tilewidth": grid[0], "tileheight": grid[1], "tilesets": tilesets, "layers": layers} | more


def one(size, *layers, alphas=(0, 255, 255, 255), tileset=None, **more):
    return {"map.json": document([art(*size, **tileset or {})], *layers, **more), "sheet.png": sheet(*size, alphas)}


def world(size, *maps):
    """Each map is its x, its y and its document."""
    listed = [{"fileName": f"{number}.json", "x": x, "y": y} for number, (x, y, _) in enumerate(maps)]
    files = {f"{number}.json": each for number, (_, _, each) in enumerate(maps)}
    return {"all.world": {"maps": listed}, "sheet.png": sheet(*size), "other.png": sheet(*size, seed=5), **files}


ISO = {"orientation": "isometric", "grid": (8, 4)}
STAGGERED = {"orientation": "staggered", "grid": (8, 4)}
HEXAGONAL = {"orientation": "hexagonal", "hexsidelength": 4}
A, B = art(8, 8), art(8, 8, "other.png")
FLAT = [art(8, 4)]
INSIDE = f'<image format="png"><data encoding="base64">{base64.b64encode(sheet(4, 9)).decode()}</data></image>'
FRAMES = [{"tileid": 2, "duration": 100}, {"tileid": 1, "duration": 50}, {"tileid": 0, "duration": 70}]
STOPPING = [{"tileid": 0, "duration": 30}, {"tileid": 2, "duration": 0}, {"tileid": 1, "duration": 30}]
ANIMATED = {"tiles": [{"id": 0, "animation": FRAMES}, {"id": 1, "animation": STOPPING}]}
TIMES_MS = {"animated-flat": 150, "animated-overlapping": 331, "animated-isometric": 440}

SAMPLES = {
    **{
        order: one((14, 18), tiles(), renderorder=order) for order in ("right-down", "right-up", "left-down", "left-up")
    },
    "flips-and-offsets": one(
        (6, 12), tiles(flips=15, offsetx=2.7, offsety=-3.3), tileset={"tileoffset": {"x": -3, "y": 2}}
    ),
    "translucent": one((14, 14), tiles(), tiles("b", opacity=0.5), alphas=(60, 130, 255)),
    "tinted": one((12, 12), tiles(tintcolor="#ff8040", opacity=0.75), picture(offsetx=40, tintcolor="#4080ff")),
    "first-frame": one(
        (8, 8), tiles(), tileset={"tiles": {"0": {"animation": [{"tileid": 2, "duration": 9}]}}, "tileproperties": {}}
    ),
    "animated-flat": one(
        (8, 8), tiles(flips=15), things({"x": 40, "y": 0, "gid": 1, "rotation": 90}), tileset=ANIMATED
    ),
    "animated-overlapping": one((14, 18), tiles(opacity=0.5), tileset=ANIMATED, renderorder="left-up"),
    "animated-isometric": one((8, 16), tiles(), tileset=ANIMATED, **ISO),
    "sixteen-bit": one((8, 8), tiles()) | {"sheet.png": png(numbers(0, 256, 8, 24) * 257, "u2")},
    "objects": one(
        (8, 12),
        things(
            {"x": -40.4, "y": -20.6},
            {"x": -10, "y": -20, "width": 21.3, "height": 17.6},
            {"x": 30, "y": -20, "rotation": 90, "gid": 0x80000001},
            {"x": -20, "y": 30, "rotation": 33},
        ),
        tileset={"tileoffset": {"x": 3, "y": -2}, "objectalignment": "center"},
    ),
    "isometric-tall": one((8, 16), tiles(), picture(offsetx=40, offsety=7), renderorder="left-up", **ISO),
    "isometric-wide": one((20, 16), tiles(), things({"x": 30, "y": 2}, offsetx=5), **ISO),
    "staggered-y": one((9, 12), tiles(), renderorder="left-up", **STAGGERED | {"grid": (9, 5)}),
    "staggered-x": one((9, 12), tiles(), staggeraxis="x", staggerindex="even", **STAGGERED | {"grid": (9, 5)}),
    "hexagonal-y": one((9, 14), tiles(), staggerindex="even", grid=(9, 9), **HEXAGONAL),
    "hexagonal-turns": one((8, 8), tiles(flips=15), staggeraxis="x", **HEXAGONAL),
    "old-and-embedded": {
        "map.tmx": tmx(
            f'<imagelayer name="i" x="9" y="14">{INSIDE}</imagelayer>', orientation="orthogonal", width=1, height=1
        )
    },
    "world-of-tilesets": world(
        (8, 8),
        (-24, -24, document([A], tiles(), tiles("b"))),
        (24, -24, document([B, A | {"firstgid": 4}], tiles("b", 14, gids=6), things({"x": 0, "y": 9, "gid": 5}))),
        (-24, 24, document([B], tiles("b"), picture(), tiles())),
    ),
    "world-of-looks": world(
        (8, 8),
        (-24, -24, document([A], tiles(visible=False), things({"x": 0, "y": 0}))),
        (24, -24, document([A], tiles(), things({"x": 0, "y": 0}, tintcolor="#ff0000"))),
        (-27, 26, document([B], tiles(opacity=0.5), things({"x": 0, "y": 0}, visible=False))),
    ),
    "world-isometric": world(
        (8, 4), (0, 0, document(FLAT, tiles(), **ISO)), (16, 12, document(FLAT, tiles(), picture(), height=5, **ISO))
    ),
    "world-staggered": world(
        (8, 4),
        (0, 0, document(FLAT, tiles(), **STAGGERED)),
        (0, 14, document(FLAT, tiles(), staggerindex="even", **STAGGERED)),
        (0, -22, document(FLAT, tiles(), **STAGGERED)),
    ),
}
"""The first file of each is the one to import."""


def rasterize(name, folder):
    """As a world with a dot in two corners, so that the picture's edges are known."""
    first, files = next(iter(SAMPLES[name])), SAMPLES[name]
    maps = files[first]["maps"] if first.endswith(".world") else [{"fileName": first}]
    dots = [{"fileName": "dot.tmx", "x": at, "y": at} for at in (-3 * HALF, 3 * HALF - 1)]
    dot = tmx("", orientation="orthogonal", width=1, height=1, tilewidth=1, tileheight=1)
    write_files(folder, files | {"dot.tmx": dot, "framed.world": json.dumps({"maps": maps + dots}).encode()})
    command = ["tmxrasterizer", "--no-smoothing", folder / "framed.world", folder / "framed.png"]
    if name in TIMES_MS:
        command[1:1] = "--advance-animations", str(TIMES_MS[name])
    subprocess.run(command, check=True, env=os.environ | {"QT_QPA_PLATFORM": "offscreen"})
    Image.open(folder / "framed.png").crop((2 * HALF, 2 * HALF, 4 * HALF, 4 * HALF)).save(PICTURES / f"{name}.png")


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for sample in SAMPLES:
            rasterize(sample, Path(scratch, sample))
