"""The world that the benchmarks fly through: real terrain, a second raster, and evenly scattered nodes."""

import json
import random
from pathlib import Path

import numpy as np

import streamer
from bench.measuring import terrain

SIDE_M, NODES, ASSETS = 4096, 100_000, 600


def rasters(side_m: int = SIDE_M) -> dict[str, np.ndarray]:
    heights = terrain(side_m)
    return {"height": heights, "ground": (heights // 150).astype("u1")}


def nodes(side_m: int = SIDE_M, assets: int = ASSETS) -> list[dict]:
    """As dense in a world of any size."""
    rng = random.Random(1)
    return [
        {
            "Name": f"node {number}",
            "Source": f"models/{rng.randrange(assets)}.bin",
            "Position": [round(rng.uniform(0, side_m), 2), 0, round(rng.uniform(0, side_m), 2)],
            "Rotation": [0, rng.randrange(360), 0],
        }
        for number in range(NODES * side_m**2 // SIDE_M**2)
    ]


def model(number: int) -> bytes:
    return random.Random(number).randbytes(20_000)


def build(scratch: Path, side_m: int = SIDE_M, assets: int = ASSETS) -> Path:
    folder, layers = scratch / f"city {side_m} {assets}", rasters(side_m)
    channels = [streamer.Raster(name, samples.dtype) for name, samples in layers.items()]
    with streamer.create(folder, [*channels, streamer.Scene("objects", "city.json")]) as editor:
        for name, samples in layers.items():
            editor.write_samples(name, 0, 0, samples)
    (folder / "city.json").write_text(json.dumps({"AssetList": nodes(side_m, assets)}))
    (folder / "models").mkdir()
    for number in range(assets):
        (folder / f"models/{number}.bin").write_bytes(model(number))
    streamer.build(folder, pack := scratch / f"city-{side_m}-{assets}.pak")
    return pack
