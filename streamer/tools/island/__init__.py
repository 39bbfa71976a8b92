"""The world that `streamer demo` generates: an island with forests, villages and ships."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

import streamer
from streamer.model.grid import Array
from streamer.tools.importers.destination import importing
from streamer.tools.island import landscape, models, settlements

_BLOCK_M = 4


def generate(folder: Path, on_progress: Callable[[float, str], None]) -> None:
    rng = np.random.default_rng(11)
    corner, samples = -landscape.HALF_M // landscape.SPACING_M, _BLOCK_M // landscape.SPACING_M
    with importing(folder, _BLOCK_M) as world:
        editor = world.editor
        for channel in (
            streamer.Raster("height", "f4", samples=samples, border=2, fill=landscape.SEA_BED_M),
            streamer.Raster("water", "f4", samples=1, border=1, fill=np.nan),
            streamer.Records("plants", landscape.PLANT),
            streamer.Scene("objects", settlements.MAIN_SCENE),
        ):
            if world.existing(channel.name) is None:
                editor.add_channel(channel)
        on_progress(0.05, "raising the land")
        heights = landscape.terrain(rng)
        sites = settlements.choose_sites(heights, rng)
        landscape.level(heights, sites, settlements.VILLAGE_M)
        editor.write_samples("height", corner, corner, heights)
        editor.write_samples("water", corner // samples, corner // samples, landscape.sea(heights, samples))
        on_progress(0.4, "planting forests")
        _write_plants(editor, landscape.plants(heights, sites, settlements.VILLAGE_M, rng))
        on_progress(0.7, "building villages")
        for path, scene in settlements.scenes(heights, sites, rng).items():
            world.write_file(path, json.dumps(scene, indent=1).encode())
        for name, model in models.catalogue().items():
            world.write_file(f"models/{name}.glb", model)
        on_progress(0.8, "saving")


def _write_plants(editor: streamer.Editor, plants: Array) -> None:
    blocks = np.floor(np.column_stack([plants["x"], plants["z"]]) / _BLOCK_M).astype(int)
    order = np.lexsort(blocks.T)
    starts = np.flatnonzero(np.diff(blocks[order], axis=0).any(axis=1)) + 1
    for rows in np.split(order, starts):
        bx, bz = blocks[rows[0]].tolist()
        editor.write_block("plants", bx, bz, plants[rows])
