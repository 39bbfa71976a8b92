"""The world that `streamer demo` generates: an island with forests, villages and ships, in a mountain lake."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

import streamer
from streamer.model.grid import Array
from streamer.tools.importers.destination import importing
from streamer.tools.island import landscape, models, settlements

_BLOCK_M, _CHUNK_BLOCKS = 32, 4


def generate(folder: Path, on_progress: Callable[[float, str], None]) -> None:
    rng = np.random.default_rng(11)
    height, woods = _BLOCK_M // landscape.SPACING_M, _BLOCK_M // landscape.WOODS_SPACING_M
    with importing(folder, _BLOCK_M) as world:
        editor = world.editor
        for channel in (
            streamer.Raster(
                "height", "f4", samples=height, border=2, fill=landscape.SEA_BED_M, chunk_blocks=_CHUNK_BLOCKS
            ),
            streamer.Raster("water", "f4", samples=1, border=1, fill=np.nan, chunk_blocks=16),
            streamer.Raster(landscape.WOODS, "u1", samples=woods, border=1, chunk_blocks=_CHUNK_BLOCKS),
            streamer.Records("plants", landscape.PLANT, chunk_blocks=_CHUNK_BLOCKS),
            streamer.Scene("objects", settlements.MAIN_SCENE, chunk_blocks=1),
        ):
            if world.existing(channel.name) is None:
                editor.add_channel(channel)
        on_progress(0.05, "raising the land")
        heights = landscape.terrain(rng)
        sites = settlements.choose_sites(heights, rng)
        landscape.level(heights, sites, settlements.VILLAGE_M)
        _write_centred(editor, "height", heights)
        _write_centred(editor, "water", np.zeros((2 * landscape.LAKE_M // _BLOCK_M,) * 2, np.float32))
        on_progress(0.4, "planting forests")
        is_wooded = landscape.woods(heights, sites, settlements.VILLAGE_M, rng)
        _write_centred(editor, landscape.WOODS, is_wooded.astype(np.uint8))
        plants = landscape.plants(heights, is_wooded, rng)
        editor.add_records("plants", plants["x"], plants["z"], plants)
        on_progress(0.7, "building villages")
        for path, scene in settlements.scenes(heights, sites, rng).items():
            world.write_file(path, json.dumps(scene, indent=1).encode())
        for name, model in models.catalogue().items():
            world.write_file(f"models/{name}.glb", model)
        on_progress(0.8, "saving")


def _write_centred(editor: streamer.Editor, channel: str, samples: Array) -> None:
    editor.write_samples(channel, -len(samples) // 2, -len(samples) // 2, samples)
