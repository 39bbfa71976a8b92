"""Stands in for an artist: paints tilesets, lays out an infinite Tiled map, then imports and builds it.

To keep the files, and open the pack in `streamer view`:

    python scenes/isles/make_world.py FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import streamer

TILE, SIDE = 16, 128
ISLANDS = [(-64, -64), (20_000, -9_000), (-48_000, 30_000)]
"""The first column and row of each."""
GROUND = np.array([(38, 98, 160), (66, 160, 196), (238, 216, 156), (120, 188, 88), (78, 152, 82)])
EDGES = np.array([(38, 98, 160), (52, 128, 180), (236, 248, 250), (84, 148, 76), (98, 170, 84)])
SEA, SHALLOWS, SAND, GRASS, WOOD, SURF = range(6)
OAK, PINE, MAPLE, ROCK, DAISIES, POPPIES, CIRCLE, GEM = range(97, 105)
FLIP_X = 1 << 31


def paint_ground(rng: np.random.Generator) -> Image.Image:
    """A row for each kind of ground, and in it a tile for each set of corners that belong to the next kind.

    The last row is the shallows again, with a wave up the beach.
    """
    v, u = (np.mgrid[:TILE, :TILE] + 0.5) / TILE
    weights = [(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v]
    sheet = np.zeros((6, TILE, 16, TILE, 3))
    for row, corners in np.ndindex(6, 16):
        kind, shore = (SHALLOWS, 0.56) if row == SURF else (row, 0.42)
        share = sum(weight * (corners >> bit & 1) for bit, weight in enumerate(weights))
        share = (share + 0.06 * np.sin(4 * np.pi * u) * np.cos(4 * np.pi * v))[..., None]
        above = min(kind + 1, WOOD)
        tile = np.where(share > shore + 0.14, GROUND[above], np.where(share > shore, EDGES[above], GROUND[kind]))
        sheet[row, :, corners] = tile + rng.choice([0, 7, -6], (TILE, TILE // 2, 1), p=[0.9, 0.05, 0.05]).repeat(2, 1)
    return Image.fromarray(sheet.clip(0, 255).astype("u1").reshape(6 * TILE, 16 * TILE, 3))


def paint_props(gids: range) -> Image.Image:
    sheet = Image.new("RGBA", (len(gids) * 32, 32))
    for gid in gids:
        pen = ImageDraw.Draw(prop := Image.new("RGBA", (32, 32)))
        if gid in (OAK, PINE, MAPLE, ROCK):
            pen.ellipse((7, 25, 25, 31), (10, 40, 40, 70))
        if gid in (OAK, MAPLE):
            shades = ("#23593f", "#37824a", "#62b158") if gid == OAK else ("#9c4429", "#d9722f", "#f2ad4a")
            pen.rectangle((14, 20, 17, 28), "#6d4530")
            for inset, shade in enumerate(shades):
                for x, y in ((10, 16), (21, 16), (16, 9)):
                    pen.circle((x - inset, y - inset), 7 - 1.8 * inset, shade)
        elif gid == PINE:
            pen.rectangle((15, 22, 17, 28), "#5a3a2a")
            for top, half in ((11, 10), (5, 8), (0, 5)):
                pen.polygon([(16, top), (16 + half, top + half + 3), (16 - half, top + half + 3)], "#1b4d42")
                pen.polygon([(16, top), (16, top + half + 1), (17 - half, top + half + 1)], "#2f7a58")
        elif gid == ROCK:
            pen.polygon([(9, 28), (11, 21), (17, 18), (22, 22), (23, 28)], "#7c8594", "#525a6b")
            pen.polygon([(12, 22), (17, 19), (19, 22), (14, 25)], "#b4bcc6")
        elif gid in (DAISIES, POPPIES):
            for x, y in ((11, 21), (19, 19), (17, 27)):
                pen.line((x, y, x, y + 3), "#3d8044")
                pen.circle((x, y), 1, "#ffffff" if gid == DAISIES else "#e8504a")
                pen.point((x, y), "#ffd65a")
        elif gid == CIRCLE:
            for radius, colour in ((15, "#525a6b"), (14, "#a2abb8"), (10, "#3a3f78"), (8, "#7de8dc"), (6, "#5560c0")):
                pen.circle((16, 16), radius, colour)
            pen.circle((16, 16), 2, "white")
        else:
            pen.polygon([(13, 11), (19, 11), (22, 15), (16, 22), (10, 15)], "#f05fb0", "#7c2466")
            pen.polygon([(14, 12), (16, 12), (14, 15), (12, 15)], "#ffe0f4")
        sheet.paste(prop, (gids.index(gid) * 32, 0))
    return sheet


def paint_hero() -> Image.Image:
    pen = ImageDraw.Draw(hero := Image.new("RGBA", (14, 20)))
    pen.ellipse((1, 16, 12, 19), (10, 40, 40, 90))
    pen.polygon([(4, 9), (9, 9), (11, 17), (2, 17)], "#d8403c", "#5c1c28")
    pen.ellipse((3, 3, 10, 10), "#ffd9b0", "#5c1c28")
    pen.polygon([(0, 5), (6, 0), (7, 0), (13, 5)], "#f2c94c", "#7a5420")
    pen.point([(5, 7), (8, 7)], "#281820")
    return hero


def paint_clouds(rng: np.random.Generator) -> Image.Image:
    pen = ImageDraw.Draw(clouds := Image.new("RGBA", (720, 480)))
    for middle in (110, 90), (480, 200), (250, 380):
        for x, y in rng.uniform((-50, -10), (50, 10), (14, 2)) + middle:
            pen.circle((x, y), 22 - abs(x - middle[0]) / 4, "white")
    return clouds


def lay_out_island(rng: np.random.Generator, trees: list[int]) -> dict[str, np.ndarray]:
    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.uniform(-1, 1, (cells, cells)).astype("f4"))
        return np.array(coarse.resize((SIDE + 1, SIDE + 1), Image.Resampling.BICUBIC))

    distance = np.hypot(*(np.mgrid[: SIDE + 1, : SIDE + 1] - SIDE // 2))
    height = 3.9 - (distance / 25) ** 2 + 1.3 * noise(12) + 0.6 * noise(27)
    height += (GRASS + 0.5 - height) * np.clip((8 - distance) / 4, 0, 1)  # A meadow in the middle, to arrive on.
    kinds = np.clip(height, SEA, WOOD).astype(int)
    for _ in range(WOOD):  # A tile can join only two kinds, so wear down the steeper steps.
        kinds = np.minimum(kinds, np.lib.stride_tricks.sliding_window_view(np.pad(kinds, 1), (3, 3)).min((2, 3)) + 1)
    corners = np.stack([kinds[:-1, :-1], kinds[:-1, 1:], kinds[1:, :-1], kinds[1:, 1:]])
    kind, luck = corners.min(axis=0), rng.random((SIDE, SIDE))
    is_wild = distance[:-1, :-1] > 5
    growth = np.where(luck < np.choose(kind, [0, 0, 0, 0.045, 0.3]), rng.choice(trees, kind.shape), 0)
    flowers = rng.choice([DAISIES, POPPIES, DAISIES | FLIP_X, POPPIES | FLIP_X], kind.shape)
    return {
        "ground": 1 + 16 * kind + np.tensordot([1, 2, 4, 8], corners > kind, 1),
        "flowers": np.where((kind == GRASS) & (luck > 0.88), flowers, 0),
        "trees": np.where((kind == SAND) & (luck < 0.02), ROCK, growth) * is_wild,
    }


def listed(properties: dict[str, float]) -> list[dict]:
    return [{"name": name, "type": type(value).__name__, "value": value} for name, value in properties.items()]


def solid(number: int, *boxes: tuple[int, int, int, int]) -> dict:
    """A tile with rectangles from the collision editor."""
    shapes = [{"x": x, "y": y, "width": width, "height": height} for x, y, width, height in boxes]
    return {"id": number, "objectgroup": {"objects": shapes}}


def shore(corners: int) -> dict:
    """Its wet quarters are walls, and waves run up it."""
    wet = [(8 * (bit % 2), 8 * (bit // 2), 8, 8) for bit in range(4) if not corners >> bit & 1]
    waves = [{"tileid": 16 * row + corners, "duration": 700} for row in (SHALLOWS, SURF)]
    return solid(16 * SHALLOWS + corners, *wet) | ({"animation": waves} if corners else {})


def tileset(name: str, first_gid: int, side: int, tiles: list[dict], **more: object) -> dict:
    return dict(
        name=name, image=f"{name}.png", firstgid=first_gid, tilewidth=side, tileheight=side, tiles=tiles, **more
    )


def lay_out_map(rng: np.random.Generator) -> dict:
    chunks: dict[str, list[dict]] = {"ground": [], "flowers": [], "trees": []}
    objects: dict[str, list[dict]] = {"circles": [], "gems": []}
    middles = [(left + SIDE / 2, top + SIDE / 2) for left, top in ISLANDS]

    def place(layer: str, gid: int, x: float, z: float, **more: object) -> None:
        number = 1 + sum(map(len, objects.values()))
        objects[layer].append(dict(id=number, gid=gid, x=x * TILE, y=z * TILE, width=32, height=32, **more))

    for number, (left, top) in enumerate(ISLANDS):
        island = lay_out_island(rng, [[OAK, OAK, PINE, MAPLE], [PINE], [MAPLE, MAPLE, OAK]][number])
        for name, gids in island.items():
            chunks[name].append({"x": left, "y": top, "width": SIDE, "height": SIDE, "data": gids.ravel().tolist()})
        (x, z), (to_x, to_z) = middles[number], middles[(number + 1) % len(middles)]
        place("circles", CIRCLE, x + 3, z, properties=listed({"to x": to_x, "to z": to_z}))
        place("gems", GEM, x - 3, z)
        for row, column in rng.choice(np.argwhere((island["ground"] > 16 * SAND) & (island["trees"] == 0)), 40):
            place("gems", GEM, left + int(column) + 0.5, top + int(row) + 0.5)
    layers = [{"type": "tilelayer", "name": name, "chunks": each} for name, each in chunks.items()]
    layers[2:2] = [{"type": "objectgroup", "name": name, "objects": each} for name, each in objects.items()]
    sky = {"opacity": 0.3, "parallaxx": 1.4, "parallaxy": 1.4, "repeatx": True, "repeaty": True}
    layers.append({"type": "imagelayer", "name": "clouds", "image": "clouds.png", **sky})
    # Their pictures end in a shadow, so they stand a little above the foot of their cells.
    trunks = [solid(number, (12, 24, 8, 5)) | {"properties": listed({"y_sort_origin": -4})} for number in range(4)]
    tilesets = [
        tileset("ground", 1, TILE, [shore(corners) for corners in range(15)]),
        tileset("plants", OAK, 32, trunks, tileoffset={"x": -8}),
        tileset("things", CIRCLE, 32, [], objectalignment="center"),
    ]
    return {
        "type": "map",
        "orientation": "orthogonal",
        "infinite": True,
        "tilewidth": TILE,
        "tileheight": TILE,
        "backgroundcolor": "#2662a0",
        "properties": listed({"start x": middles[0][0], "start z": middles[0][1]}),
        "tilesets": tilesets,
        "layers": layers,
    }


def make_world(folder: Path) -> Path:
    rng, world, pack = np.random.default_rng(8), folder / "world", folder / "isles.pak"
    world.mkdir(parents=True, exist_ok=True)
    paint_ground(rng).save(folder / "ground.png")
    paint_props(range(OAK, CIRCLE)).save(folder / "plants.png")
    paint_props(range(CIRCLE, GEM + 1)).save(folder / "things.png")
    paint_hero().save(world / "hero.png")
    (folder / "isles.tmj").write_text(json.dumps(lay_out_map(rng)))
    paint_clouds(rng).save(folder / "clouds.png")
    subprocess.run([sys.executable, "-m", "streamer", "import", "tiled", folder / "isles.tmj", world], check=True)
    streamer.build(world, pack)
    return pack


if __name__ == "__main__":
    make_world(Path(sys.argv[1]))
