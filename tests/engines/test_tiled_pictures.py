"""Our pictures of Tiled's maps against Tiled's own."""

from importlib import import_module

import numpy as np
import pytest
from PIL import Image

import streamer
from streamer.tools.importers.tiled.writing import import_tiled
from tests.engines.tiled_samples import HALF, PICTURES, SAMPLES, TIMES_MS
from tests.worlds import write_files

pygame = pytest.importorskip("pygame")
adapter = import_module("streamer.engines.pygame")

BACKGROUND = 40, 50, 60


@pytest.mark.parametrize("name", SAMPLES)
def test_a_map_is_drawn_as_tiled_draws_it(name, tmp_path):
    write_files(tmp_path, SAMPLES[name])
    import_tiled(tmp_path / next(iter(SAMPLES[name])), tmp_path / "world")
    tiles, screen = adapter.TileMap(tmp_path / "world"), pygame.Surface((2 * HALF, 2 * HALF), depth=32)
    # The box around an isometric map of three rows starts a row and a half from the corner of tile (0, 0).
    tiles.centre = (-1.5, 1.5) if "isometric" in name else (0, 0)
    with streamer.open(tmp_path / "world", chunk_decoders=tiles.chunk_decoders, worker="thread") as world:
        world.add_window(tiles.area(screen))
        for event in world.poll_until_settled(20):
            tiles.handle(event)
    screen.fill(BACKGROUND)
    tiles.time_ms = TIMES_MS.get(name, 0)
    tiles.draw(screen)
    with Image.open(PICTURES / f"{name}.png") as theirs:
        assert theirs.getbbox()
        wanted = Image.alpha_composite(Image.new("RGBA", theirs.size, BACKGROUND), theirs).convert("RGB")
    # Blends round differently.
    assert np.abs(pygame.surfarray.array3d(screen).swapaxes(0, 1) - np.array(wanted, int)).max() <= 5
